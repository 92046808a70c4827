"""Valuing more policies after a fit, under the specification that it chose."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rlinfer.model.diagnosis import diagnose
from rlinfer.model.estimation import estimate
from rlinfer.model.footprint import Footprint, explaining_memory
from rlinfer.model.handover import hand_over
from rlinfer.model.problem import Problem, Scope
from rlinfer.model.request import Request
from rlinfer.policies import Behavior
from rlinfer.progress import progress_bar
from rlinfer.results import ValueResults

# The estimates, their covariance and the diagnostics move the progress bar so many times.
_TICKS = 4


@dataclass(frozen=True)
class FurtherPolicies:
    """A fit's `problem`, kept without the user's table and variables so that it can be pickled."""

    problem: Problem

    @classmethod
    def of(cls, problem: Problem) -> "FurtherPolicies | None":
        """Keep what is needed, if the action has a dose. A fit can name all of a few labels."""
        if not problem.design.space.actions.doses:
            return None
        request = problem.request
        fixed = {name: own for name, own in request.policies.items() if name not in request.learned}
        kept = replace(
            problem,
            request=Request(fixed, learned={}, propensity=None),
            reader=replace(problem.reader, context={}),
            scope=Scope(),
            learned=None if problem.is_main else {},
            starts=problem.reference,
        )
        return cls(kept)

    @explaining_memory
    def __call__(self, written: Mapping[str, Any]) -> ValueResults:
        """Estimate and diagnose some policies that read no column but the fit's, as `fit` would."""
        problem = self.problem
        design = problem.design
        options = problem.options
        reader = problem.reader
        policies = {
            name: Behavior() if reader.keyword(policy) else reader.read(name, policy)
            for name, policy in written.items()
        }
        request = Request(policies, learned={}, propensity=None)
        sieve = problem.specification.sieve
        Footprint.of(options, request).check(sieve.basis(design.sample), design.sample, sieve.panel)
        request = request.settled(design, options.horizon.steps)

        with progress_bar(options.progress, "Fitting", _TICKS) as bar:
            problem = replace(problem, request=request, scope=Scope(tick=bar.update))
            estimation = estimate(problem)
            return hand_over(problem, estimation, diagnose(problem, estimation), self)
