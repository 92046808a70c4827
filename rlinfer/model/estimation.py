"""One fit, from a design and a request to results."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.design.basis import Basis, build_basis
from rlinfer.design.table.build import Design
from rlinfer.diagnostics.adequacy import Evidence, adequacy_notes, gather_evidence
from rlinfer.diagnostics.clocks import clock_notes
from rlinfer.diagnostics.data import data_notes, smaller_basis_note
from rlinfer.diagnostics.health import Health, health_notes, unsupported
from rlinfer.diagnostics.notes import ASSUMPTION, SMOOTH_BEHAVIOR, Note
from rlinfer.diagnostics.weighting import method_notes
from rlinfer.errors import RLInferError
from rlinfer.estimators.bellman import solve
from rlinfer.estimators.covariance import covariance_of
from rlinfer.estimators.estimate import Estimate, Piece, average
from rlinfer.estimators.reference import read_reference
from rlinfer.estimators.sequential import Evaluator
from rlinfer.estimators.weighting import Weighting
from rlinfer.learners import Trainer
from rlinfer.learners.training import as_learner
from rlinfer.model.facts import header
from rlinfer.model.learning import MOST_BLOCKS, Learning, blocks_table, learn_and_evaluate
from rlinfer.model.options import Options
from rlinfer.model.request import Request
from rlinfer.policies import Reader
from rlinfer.progress import progress_bar
from rlinfer.results import ValueResults
from rlinfer.results.functions import Functions
from rlinfer.results.inference import Inference
from rlinfer.results.record import Record


def estimate(design: Design, request: Request, reader: Reader, options: Options) -> ValueResults:
    if options.cov_type == "cluster" and design.sample.census.subjects < 2:
        raise RLInferError(
            f"Clustering by subject, as IPW and AIPW also do, needs at least 2 subjects, and "
            f'`{design.formula.id}` has 1. Use the sieve with cov_type="HC2".'
        )
    steps = 3 + sum(item.orderings * (MOST_BLOCKS - 1) for item in request.learned.values())
    with progress_bar(options.progress, "Fitting", steps, "step") as bar:
        return _Fit(design, request, options).run(reader, bar.update)


class _Fit:
    def __init__(self, design: Design, request: Request, options: Options) -> None:
        self.design, self.request, self.options, self.sample = (
            design,
            request,
            options,
            design.sample,
        )
        self.reference = read_reference(options.reference, design, request.policy_inputs)
        build = partial(build_basis, design.formula, exponent=options.exponent)
        self.settings = Evaluator(
            build, self.reference, options.gamma, options.ridge, options.cov_type
        )
        self.basis = build(self.sample)
        self.learnings: dict[str, Learning] = {}

    def run(self, reader: Reader, tick: Any) -> ValueResults:
        design, request, options = self.design, self.request, self.options
        estimates = self._fixed()
        tick()
        for name, optimal in request.learned.items():
            trainer = Trainer(
                as_learner(optimal.learner), design, reader, options.gamma, options.seed
            )
            self.learnings[name] = learning = learn_and_evaluate(
                optimal, trainer, self.settings, tick
            )
            estimates[name] = [ordering.estimate for ordering in learning.orderings]
        if not any(estimates.values()):
            name, learning = next(iter(self.learnings.items()))
            raise RLInferError(f"There is no estimate for `{name}`. {learning.failure}")
        inference, healths = self._jointly(estimates)
        tick()
        usable = [name for name, health in healths.items() if health.is_supported]
        if len(request.names) == 1 and not usable:
            raise RLInferError(unsupported(healths))
        varying = [name for name in usable if healths[name].has_variation]
        evidence = self._evidence(varying) if options.checks else {}
        tick()
        record = Record(
            inference=inference,
            formula=design.formula.text,
            reward=design.formula.reward.text,
            gamma=options.gamma,
            cov_type=options.cov_type,
            nobs=design.account.used,
            subjects=self.sample.census.subjects,
            baseline=next((name for name, policy in request.fixed.items() if policy is None), None),
            facts=header(design, self.basis, self.reference, options, self.learnings),
            notes=sorted(self._notes(healths, evidence), key=lambda note: not note.failed),
            diagnostics=_diagnostics(request.names, healths, evidence),
            blocks=blocks_table(self.learnings, options.gamma),
        )
        pieces = {name: self._pieces(name) for name in request.names}
        learned = {name: learning.policy for name, learning in self.learnings.items()}
        return ValueResults(
            record, Functions(self.sample, self.basis, self.settings, pieces, learned)
        )

    def _fixed(self) -> dict[str, Sequence[Estimate]]:
        options, fixed = self.options, self.request.fixed
        solutions = solve(
            self.sample, self.basis, list(fixed.values()), options.gamma, options.ridge
        )
        self.on_sieve = dict(zip(fixed, average(solutions, self.reference), strict=True))
        estimates: dict[str, Sequence[Estimate]] = {k: [v] for k, v in self.on_sieve.items()}
        if options.method is not None:
            weighting = Weighting(
                self.design,
                self.basis,
                self.settings,
                options.method,
                self.request.propensity,
                options.seed,
            )
            for name, policy in fixed.items():
                if policy is not None:
                    estimates[name] = [weighting.estimate(policy, self.on_sieve[name].support)]
        return estimates

    def _jointly(
        self, estimates: dict[str, Sequence[Estimate]]
    ) -> tuple[Inference, dict[str, Health]]:
        """Make the pass for the influences, and judge each policy by its first ordering."""
        names, gamma = self.request.names, self.options.gamma
        flat = [estimate for name in names for estimate in estimates[name]]
        covariance, sums = covariance_of(
            flat, self.sample, gamma, self.options.cov_type, self.reference
        )
        orderings = max(map(len, estimates.values()))
        columns, healths, first = np.full((orderings, len(names)), -1), {}, 0
        for position, name in enumerate(names):
            if count := len(estimates[name]):
                healths[name] = Health.of(
                    first, flat[first], covariance, sums, self.sample.census, gamma
                )
                if healths[name].is_supported:
                    columns[:, position] = first + np.arange(orderings) % count
                first += count
        values = np.array([estimate.value for estimate in flat])
        return Inference(names, columns, values, covariance), healths

    def _evidence(self, usable: list[str]) -> dict[str, Evidence]:
        census, method = self.sample.census, self.options.method
        unit = (census.highest_reward - census.lowest_reward) or abs(census.highest_reward) or 1.0
        gather = partial(gather_evidence, settings=self.settings, unit=unit)
        rests_on_sieve = method is None or method.rests_on_sieve
        names = [
            name
            for name, policy in self.request.fixed.items()
            if name in usable and (policy is None or rests_on_sieve)
        ]
        found = gather(self.sample, [self.on_sieve[name] for name in names])
        evidence = dict(zip(names, found, strict=True))
        for name in (name for name in self.learnings if name in usable):
            ordering = self.learnings[name].orderings[0]
            evaluations = [block.evaluation for block in ordering.blocks]
            blocks = [gather(item.sample, item.estimates)[0] for item in evaluations]
            evidence[name] = Evidence.combine(blocks, [p.share for p in ordering.estimate.pieces])
        return evidence

    def _notes(self, healths: dict[str, Health], evidence: dict[str, Evidence]) -> Iterator[Note]:
        options, fixed = self.options, self.request.fixed
        yield ASSUMPTION
        yield from self.request.remarks
        yield from health_notes(healths)
        std_errors = {name: health.std_error for name, health in healths.items()}
        yield from adequacy_notes(evidence, std_errors, options.cov_type == "cluster")
        yield from clock_notes(self.sample, self.reference, options.gamma)
        yield from data_notes(self.design, self.basis, self.reference)
        for name, item in self.on_sieve.items():
            if isinstance(self.basis, Basis) and item.solution.basis is not self.basis:
                yield smaller_basis_note(name, item.solution.basis)
        for name, learning in self.learnings.items():
            yield from learning.notes(name)
        if options.method is not None:
            least = min((std_errors[n] for n, p in fixed.items() if p is not None), default=np.inf)
            yield from method_notes(options.method, self.sample, options.gamma, least)
        if self.reference.size == 1 and None in fixed.values() and self.design.space.variables:
            yield SMOOTH_BEHAVIOR
        if not options.checks:
            yield Note("checks", "The basis and Markov checks were switched off.", failed=False)

    def _pieces(self, name: str) -> Sequence[Sequence[Piece]] | str:
        if name in self.learnings:
            learning = self.learnings[name]
            return [ordering.estimate.pieces for ordering in learning.orderings] or learning.failure
        if self.options.method is not None and self.request.fixed[name] is not None:
            method = type(self.options.method).__name__
            return f'{method} estimates the average alone. Fit with method="sieve" to predict.'
        return [self.on_sieve[name].pieces]


def _diagnostics(
    names: Sequence[str], healths: dict[str, Health], evidence: dict[str, Evidence]
) -> pd.DataFrame:
    sources: dict[str, Any] = dict.fromkeys(
        ("support", "effective_n", "extrapolation", "df"), healths
    )
    sources |= dict.fromkeys(("basis_p", "markov_p"), evidence)
    rows = [
        [getattr(source.get(name), column, np.nan) for column, source in sources.items()]
        for name in names
    ]
    return pd.DataFrame(np.array(rows), pd.Index(names, name="policy"), list(sources))
