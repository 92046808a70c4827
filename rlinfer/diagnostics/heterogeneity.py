"""Whether subjects differ for good, and whether the process drifts: tests of the table itself.

They use one stand-in policy, so that no policy's answer depends on the others in its call.
"""

from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy import special

from rlinfer.arrays import Bools, Floats
from rlinfer.design import Basis, Cells, Sample, Transitions
from rlinfer.design.basis.richer import richer_basis
from rlinfer.design.table.groupings import run_firsts
from rlinfer.diagnostics.markov import (
    SUBJECT_TERMS,
    moments_of,
    running_means,
    subject_p,
    time_ranks,
)
from rlinfer.diagnostics.scores import BENEFIT_OF_DOUBT, Candidates, Scaled, Scores
from rlinfer.estimators.absorption import MOST_COEFFICIENTS, coefficients_of
from rlinfer.estimators.sieve_estimator import SieveEstimator
from rlinfer.policies import Policy
from rlinfer.policies.base import Customary

# Each is the chance that a healthy table gets the remedy, which costs it a little length.
DIFFERENCE_LEVEL, DRIFT_LEVEL, RESPONSE_LEVEL = 0.01, 0.015, 0.003
# A finding this clear is not given up unless something else explains it.
BEYOND_DOUBT = 1e-4
# A time needs so many transitions for an effect of its own to be estimated.
ROWS_FOR_A_TIME = 10
# With shorter trajectories than these, the jackknife leaves too much of the bias.
LEAST_ROWS_OF_A_SUBJECT = 5
# Residuals this large, beside the range of the rewards, come from a fit too unstable to test.
_WILD = 0.5
# The obstacles to absorbing that the call itself can remove.
LEFT_OUT, NOT_THE_SIEVE = "`absorb` leaves them out", "only the sieve absorbs effects"
LIKE_A_MEMORY = "a memory of the last step would look the same"


@dataclass(frozen=True)
class Heterogeneity:
    """The p-values against lasting differences between subjects, and against effects of time.

    `responses` is against subjects who differ in what the action does for them. `persistence` is
    that of `subjects` before a memory of the last step is allowed for.
    """

    subjects: float
    time: float
    responses: float
    persistence: float

    @classmethod
    def of(cls, sample: Sample, sieve: SieveEstimator) -> "Heterogeneity":
        """Test what is left once `sieve` has absorbed whatever it does."""
        part, basis = sample.gathered(), sieve.basis(sample)
        if isinstance(basis, Cells) and len(part) < len(sample):
            basis = Cells.of(basis.variables, part) or basis
        policy, unit = Customary.of(sample), sample.census.spread
        found = cls._on_basis(part, sieve, policy, basis, unit)
        is_open = found.persistence < BEYOND_DOUBT and not found.differ
        # A trait that one reward reveals looks just like a memory, until it is absorbed.
        if is_open and _forgets_within_subjects(part, sieve, policy, basis, unit):
            return replace(found, subjects=found.persistence)
        return found

    @classmethod
    def _on_basis(
        cls, part: Sample, sieve: SieveEstimator, policy: Policy, basis: Basis | Cells, unit: float
    ) -> "Heterogeneity":
        rows = part.gather(len(part))
        solutions = sieve.solutions(part, policy, basis)
        found = cls._of_fit(solutions, rows, unit)
        if isinstance(basis, Cells):
            return found
        if found.differ or found.drifts or found.respond_differently:
            # What a coarse basis misses persists along a trajectory too, but a richer one ends it.
            richer = sieve.solutions(part, policy, richer_basis(basis, part, sieve.formula))
            if _misfit(richer, rows) < _misfit(solutions, rows):
                again = cls._of_fit(richer, rows, unit)
                pairs = zip(astuple(found), astuple(again), strict=True)
                return cls(*(max(p, q / BENEFIT_OF_DOUBT) for p, q in pairs))
        elif _misfit(solutions, rows) > _WILD * unit and (steadier := sieve.steadier(basis, part)):
            return cls._of_fit(sieve.solutions(part, policy, steadier), rows, unit)
        return found

    @property
    def differ(self) -> bool:
        return self.subjects < DIFFERENCE_LEVEL

    @property
    def drifts(self) -> bool:
        return self.time < DRIFT_LEVEL

    @property
    def respond_differently(self) -> bool:
        return self.responses < RESPONSE_LEVEL

    @classmethod
    def _of_fit(cls, solutions: Scaled, rows: Transitions, unit: float) -> "Heterogeneity":
        time = time_ranks(rows)

        def candidates(residuals: Floats, values: Floats) -> Candidates:
            means, response = running_means(rows, residuals, values)[0], _response(rows, residuals)
            z = np.vstack([means, time, time * time, time * time * time, response])
            return Candidates(z, z, z, np.zeros(len(z)))

        scores = Scores.of(solutions, rows, unit, candidates)
        subjects, degree = subject_p(scores), np.arange(len(scores.total)) + 1 - SUBJECT_TERMS
        persistence = subjects
        if subjects < DIFFERENCE_LEVEL and rows.follows.mean() >= 1 - 1 / LEAST_ROWS_OF_A_SUBJECT:
            subjects = max(subjects, _beyond_memory_p(solutions, rows, unit) / BENEFIT_OF_DOUBT)
        linear, curved = scores.p_value(degree == 1), scores.p_value((degree > 0) & (degree < 4))
        responses = scores.p_value(degree == 4) / 2 if scores.total[-1] > 0 else 1.0
        shocks = _shocks_p(rows, _residuals(solutions, rows) / unit)
        # A steady trend is the likeliest, so it gets half of the level.
        return cls(subjects, min(2 * linear, 4 * curved, 4 * shocks, 1.0), responses, persistence)


def _response(rows: Transitions, residuals: Floats) -> Floats:
    """Return what the subject's earlier rows say of this action's effect, beyond the usual."""
    taken = rows.action == np.bincount(rows.action).argmax()
    contrast, first = taken - taken.mean(), run_firsts(rows.subject)
    before = np.cumsum(contrast * residuals) - contrast * residuals
    return np.asarray(contrast * (before - before[first]) / (np.arange(len(rows)) - first + 10))


def _beyond_memory_p(solutions: Scaled, rows: Transitions, unit: float) -> float:
    """Test the running means given the last step, whose effect would pass for a lasting one."""
    scores, means = _means_and_last_step(solutions, rows, unit)
    return scores.p_value(means, given=~means)


def _forgets_within_subjects(
    part: Sample, sieve: SieveEstimator, policy: Policy, basis: Basis | Cells, unit: float
) -> bool:
    """Whether the subjects can be absorbed, and the last step then says nothing."""
    rows, absorption = part.gather(len(part)), sieve.absorption
    is_even = np.ptp(rows.discount) == 0 and coefficients_of(basis, part) <= MOST_COEFFICIENTS
    if absorption.subjects or not is_even:
        return False
    within, rows = replace(absorption, subjects=True), replace(rows, whole=True)
    solutions = replace(sieve, absorption=within).solutions(Sample.of(rows), policy, basis)
    scores, means = _means_and_last_step(solutions, rows, unit)
    return scores.p_value(~means) > BEYOND_DOUBT


def _means_and_last_step(solutions: Scaled, rows: Transitions, unit: float) -> tuple[Scores, Bools]:
    """Return the scores of both, and which are of the running means."""

    def candidates(residuals: Floats, values: Floats) -> Candidates:
        actions = rows.action == np.argsort(np.bincount(rows.action))[-3:, None]
        step = np.vstack([residuals, values, rows.reward / unit, actions])
        step = np.roll(step - step.mean(axis=1, keepdims=True), 1, axis=1) * rows.follows
        z = np.vstack([running_means(rows, residuals, values)[0], step])
        return Candidates(z, z, z, np.zeros(len(z)))

    scores = Scores.of(solutions, rows, unit, candidates)
    return scores, np.arange(len(scores.total)) < SUBJECT_TERMS


def _residuals(solutions: Scaled, rows: Transitions) -> Floats:
    return np.concatenate([solutions[0][1].residuals(chunk) for chunk in rows.chunks()])


def _misfit(solutions: Scaled, rows: Transitions) -> float:
    """Return the size of the residuals, with generalised cross-validation's price for the basis."""
    unexplained = max(1 - len(solutions[0][1].beta) / len(rows), 1e-3)
    return float(_residuals(solutions, rows).std() / unexplained)


def _shocks_p(rows: Transitions, residuals: Floats) -> float:
    """Test whether the residuals of one time move together, as on a holiday."""
    moment, counts = moments_of(rows)
    sums, squares = np.bincount(moment, residuals), np.bincount(moment, np.square(residuals))
    kept = (counts >= ROWS_FOR_A_TIME) & (squares > 1e-18 * counts)
    if kept.sum() < 2:
        return 1.0
    # With skewed residuals either variance alone can be far too small.
    variances = squares, counts * np.mean(np.square(residuals))
    statistic = min(np.sum(sums[kept] ** 2 / variance[kept]) for variance in variances)
    return float(special.chdtrc(kept.sum() - 1, statistic))
