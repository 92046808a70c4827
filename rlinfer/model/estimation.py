"""The step that gives the numbers: each policy's estimate, if it has one, and their covariance."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.diagnostics.notes import text_of
from rlinfer.errors import RLInferError
from rlinfer.estimators.beyond_doses import Beyond, beyond_doses
from rlinfer.estimators.existence import Absence, OverlapStatistics, has_diverged, uninformative
from rlinfer.estimators.methods import MethodCall
from rlinfer.estimators.save.orderings import Learned
from rlinfer.estimators.save.revaluation import Revaluation
from rlinfer.estimators.sieve import may_never_end, share_without_positivity
from rlinfer.finding import Finding
from rlinfer.formula.action import CONTINUOUS
from rlinfer.inference.bounds import Bounds
from rlinfer.inference.contrasts import Inference
from rlinfer.inference.estimate import Estimate, Estimator
from rlinfer.inference.ranges import RewardScale
from rlinfer.inference.variance import Joint
from rlinfer.model.advising import refusal
from rlinfer.model.learning import Learning
from rlinfer.model.problem import Problem
from rlinfer.selection.bends import with_bends
from rlinfer.selection.boosting import with_local_errors
from rlinfer.selection.boundaries import WithBoundaries


@dataclass(frozen=True)
class Estimation:
    """Every number of one outcome's fit.

    Attributes
    ----------
    estimates : mapping
        Each policy's value and influence function, by its name.
    overlaps : mapping
        The statistics of each policy that could be fitted, which say whether it is reported.
    inference : Inference
        The reported values, with their joint covariance.
    joint : Joint
        The pass that gave that covariance, from which that with other outcomes follows.
    """

    estimates: Mapping[str, Estimate]
    overlaps: Mapping[str, OverlapStatistics]
    inference: Inference
    joint: Joint

    @property
    def reported(self) -> dict[str, Estimate]:
        """The estimates that exist."""
        overlaps = self.overlaps.items()
        return {name: self.estimates[name] for name, overlap in overlaps if overlap.has_estimate}

    @property
    def learned(self) -> dict[str, Learned]:
        """The estimates of the learned policies."""
        return {name: item for name, item in self.estimates.items() if isinstance(item, Learned)}


def estimate(problem: Problem) -> Estimation:
    """Estimate every policy's value, and refuse the call if there is nothing to report."""
    problem.scope.tick()
    found = _of_fixed_policies(problem)
    found |= _of_learned_policies(problem, found)
    estimates = _finite_only(problem, {name: found[name] for name in problem.estimands})
    beyond = _beyond_the_doses(problem, estimates)
    estimates |= _of_extrapolated_policies(problem, estimates, beyond)
    problem.scope.tick()
    estimation = _jointly(problem, estimates, beyond)
    problem.scope.tick()
    return estimation


def _of_fixed_policies(problem: Problem) -> dict[str, Estimate]:
    """Give each estimator all of its estimands at once, so that they share its passes."""
    options = problem.options
    sieve = problem.specification.sieve
    fixed = [name for name in problem.estimands if name not in problem.request.learned]
    by_method = []
    work: list[tuple[Estimator, list[str]]] = []
    if options.method is not None:
        call = MethodCall(problem.design, problem.reader, sieve, options.seed, options.progress)
        by_method = [name for name in fixed if problem.estimands[name].policy.is_stated]
        work.append((options.method._within(call), by_method))
    work.append((WithBoundaries(sieve), [name for name in fixed if name not in by_method]))

    estimates: dict[str, Estimate] = {}
    for estimator, names in work:
        if names:
            estimands = [problem.estimands[name] for name in names]
            found = estimator.estimate(problem.design.sample, estimands)
            estimates.update(zip(names, found, strict=True))
    return estimates


def _of_learned_policies(problem: Problem, fixed: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """Learn and evaluate each, or for a further outcome evaluate what was learned before."""
    learning = Learning(problem.design, problem.reader, problem.options, problem.specification)
    known = {problem.estimands[name].policy: estimate for name, estimate in fixed.items()}
    if problem.options.method is not None:
        known = {policy: estimate for policy, estimate in known.items() if not policy.is_stated}
    estimates = {}
    for name, optimal in problem.request.learned.items():
        estimator: Estimator
        if problem.learned is not None and name in problem.learned:
            estimator = Revaluation(problem.learned[name], problem.evaluator)
        else:
            estimator = learning.estimator(optimal, problem.reference, problem.scope.tick, known)
        (estimates[name],) = estimator.estimate(problem.design.sample, [problem.estimands[name]])
    return estimates


def _finite_only(problem: Problem, estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """Withhold each value that is not finite, and refuse a named policy that may never end."""
    endless = [name for name, item in estimates.items() if may_never_end(item)]
    if endless and not problem.request.is_default:
        raise RLInferError(text_of(*(Finding("never ends", name) for name in endless)))

    sample = problem.design.sample
    kept = dict(estimates)
    for name, item in estimates.items():
        if name in endless:
            kept[name] = Estimate(np.nan, findings=(Finding("never ends", name),))
        elif has_diverged(item, sample):
            finding = uninformative(name, problem.options.horizon.allowed(sample.summary))
            kept[name] = Estimate(np.nan, findings=(finding,))
    return kept


def _beyond_the_doses(problem: Problem, estimates: Mapping[str, Estimate]) -> dict[str, Beyond]:
    """Measure how far each fixed policy leaves the doses that were seen, if there are doses."""
    formula = problem.design.formula
    return {
        name: beyond_doses(item.fits[0], formula)
        for name, item in estimates.items()
        if formula.doses and item.fits and not isinstance(item, Learned)
    }


def _of_extrapolated_policies(
    problem: Problem, estimates: Mapping[str, Estimate], beyond: Mapping[str, Beyond]
) -> dict[str, Estimate]:
    """Estimate again, with room for a bend, the policies that borrow from other states."""
    if not _is_automatic(problem):
        return {}
    far = {name: estimates[name] for name, own in beyond.items() if own.is_extrapolated}
    bent = with_bends(problem.specification.sieve, problem.design.sample, far)
    kept = {name: replace(own, findings=far[name].findings) for name, own in bent.items()}
    return _finite_only(problem, kept)


def _jointly(
    problem: Problem, estimates: Mapping[str, Estimate], beyond: Mapping[str, Beyond]
) -> Estimation:
    """Make the pass for the covariance, and judge each policy by its first ordering."""
    sample = problem.design.sample
    versions = {name: item.versions for name, item in estimates.items()}
    flat = [version for each in versions.values() for version in each]
    if not flat:
        first_estimate = next(iter(estimates.values()))
        raise refusal(problem, first_estimate.findings[:1])
    references = [problem.reference] * len(flat)
    joint = Joint.of(flat, sample, problem.specification.sandwich, references)
    joint = with_local_errors(joint, problem.reference, problem.specification.sieve)

    # A policy has a version for each ordering of its blocks, and a fixed policy has one.
    # Each ordering has a row, with the place of each policy in `joint`, or −1 for no estimate.
    orderings = max(map(len, versions.values()))
    columns = np.full((orderings, len(versions)), -1)
    overlaps = {}
    first = 0
    for position, (name, each) in enumerate(versions.items()):
        if not each:
            continue
        overlap = OverlapStatistics.of(joint, problem.estimands[name], first)
        overlap = _with_basis_statistics(overlap, estimates[name], problem)
        overlap = replace(overlap, beyond=beyond.get(name, Beyond()))
        if overlap.has_estimate:
            # A policy with fewer versions than there are orderings repeats them.
            columns[:, position] = first + np.arange(orderings) % len(each)
        elif len(versions) == 1 and overlap.absence is Absence.NO_SUPPORT:
            raise refusal(problem, overlap.refusals(name))
        overlaps[name] = overlap
        first += len(each)

    values = np.array([version.value for version in flat])
    rewards = RewardScale.of(problem.design)
    allowed = rewards.over(problem.options.horizon, problem.reference)
    bounds = Bounds.of_policies(flat, allowed, rewards.event, sample)
    inference = Inference(tuple(versions), columns, values, joint.covariance, bounds)
    return Estimation(estimates, overlaps, inference, joint)


def _with_basis_statistics(
    overlap: OverlapStatistics, estimate: Estimate, problem: Problem
) -> OverlapStatistics:
    """Add whether the sieve chose its own basis, and how much that stands in for data."""
    if not estimate.fits:
        return overlap
    overlap = replace(overlap, is_automatic=_is_automatic(problem))
    if isinstance(estimate, Learned) or problem.design.formula.doses:
        return overlap
    share = share_without_positivity(estimate.fits[0], problem.specification.sieve)
    return replace(overlap, without_positivity=share)


def _is_automatic(problem: Problem) -> bool:
    """Tell whether the call leaves the basis and the penalty to the data."""
    formula = problem.design.formula
    is_written = bool(formula.terms) and not formula.plain
    is_written |= any(part.wrapper != CONTINUOUS for part in formula.doses)
    return problem.options.penalty is None and not is_written
