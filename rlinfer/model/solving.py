"""Estimating and diagnosing one outcome: by the sieve, or with boosted trees if it will not do."""

from dataclasses import dataclass, replace

from rlinfer.diagnostics.of_model.basis import doubted
from rlinfer.model.diagnosis import Diagnosis, basis_evidence, diagnose
from rlinfer.model.estimation import Estimation, estimate
from rlinfer.model.problem import Problem
from rlinfer.selection.boosting import (
    BoostedSieve,
    BoostingReason,
    boosted,
    may_boost,
    reason_at_outset,
)


@dataclass(frozen=True)
class Solution:
    """A `problem` as it was solved in the end, with its `estimation` and its `diagnosis`."""

    problem: Problem
    estimation: Estimation
    diagnosis: Diagnosis


def solve(problem: Problem) -> Solution:
    """Estimate the values, and turn to the trees if the call, the state or the basis check asks."""
    sieve = problem.specification.sieve
    reason = reason_at_outset(problem.design, problem.options, sieve)
    if reason is not None:
        return _solved(_with_trees(problem, reason))
    if not may_boost(problem.design, problem.options, sieve):
        return _solved(problem)

    # The check decides a number here, so it is run whether or not the call has `checks`.
    estimation = estimate(problem)
    evidence = basis_evidence(problem, estimation)
    has_misfit = any(own.shows_misfit for own in evidence.values())
    if has_misfit or doubted(evidence, estimation.overlaps):
        turned = _with_trees(problem, BoostingReason.STIFF_BASIS)
        trees = turned.specification.sieve
        # If the trees find nothing in the returns, they have nothing to mend the basis with.
        if isinstance(trees, BoostedSieve) and trees.predictions.returns:
            return _solved(turned)
    return Solution(problem, estimation, diagnose(problem, estimation, evidence))


def _solved(problem: Problem) -> Solution:
    estimation = estimate(problem)
    return Solution(problem, estimation, diagnose(problem, estimation))


def _with_trees(problem: Problem, reason: BoostingReason) -> Problem:
    options = problem.options
    specification = problem.specification
    propensity = problem.request.propensity
    design, sieve = boosted(
        problem.design, specification.sieve, options, reason, options.seed, propensity
    )
    return replace(problem, design=design, specification=replace(specification, sieve=sieve))
