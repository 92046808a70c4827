"""Whether subjects differ for good, and whether the process drifts: tests of the table itself.

They use one stand-in policy, so that no policy's answer depends on the others in its call.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from rlinfer.arrays import Floats
from rlinfer.design import Cells, Sample, Transitions
from rlinfer.diagnostics.markov import running_means, subject_p, time_ranks
from rlinfer.diagnostics.scores import Candidates, Scores
from rlinfer.estimators.sieve_estimator import SieveEstimator
from rlinfer.policies.base import Commonest

# Each is the chance that a healthy table gets the remedy, which costs it a little length.
DIFFERENCE_LEVEL, DRIFT_LEVEL = 0.01, 0.015
# A time needs so many transitions for an effect of its own to be estimated.
ROWS_FOR_A_TIME = 10
# The obstacles to absorbing that the call itself can remove.
LEFT_OUT, NOT_THE_SIEVE = "`absorb` leaves them out", "only the sieve absorbs effects"


@dataclass(frozen=True)
class Heterogeneity:
    """The p-values against lasting differences between subjects, and against effects of time."""

    subjects: float
    time: float

    @classmethod
    def of(cls, sample: Sample, sieve: SieveEstimator) -> "Heterogeneity":
        """Test what is left once `sieve` has absorbed whatever it does."""
        rows, basis = sample.gather(), sieve.basis(sample)
        part = Sample.of(rows)
        if isinstance(basis, Cells) and len(rows) < len(sample):
            basis = Cells.of(basis.variables, part) or basis
        solutions = sieve.solutions(part, Commonest.of(sample), basis)
        time = time_ranks(rows)

        def candidates(residuals: Floats) -> Candidates:
            z = np.array([running_means(rows, residuals)[0], time, time**2, time**3])
            return Candidates(z, z, z, np.zeros(4))

        scores = Scores.of(solutions, rows, sample.census.spread, candidates)
        linear, curved = (scores.p_value(np.array(at, bool)) for at in ([0, 1, 0, 0], [0, 1, 1, 1]))
        residuals = np.concatenate([solutions[0][1].residuals(chunk) for chunk in rows.chunks()])
        shocks = _shocks_p(rows, residuals / sample.census.spread)
        # A steady trend is the likeliest, so it gets half of the level.
        return cls(subject_p(scores), min(2 * linear, 4 * curved, 4 * shocks, 1.0))


def _shocks_p(rows: Transitions, residuals: Floats) -> float:
    """Test whether the residuals of one time move together, as on a holiday."""
    _, moment, counts = np.unique(rows.when, return_inverse=True, return_counts=True)
    sums, squares = np.bincount(moment, residuals), np.bincount(moment, np.square(residuals))
    kept = (counts >= ROWS_FOR_A_TIME) & (squares > 1e-18 * counts)
    if kept.sum() < 2:
        return 1.0
    # With skewed residuals either variance alone can be far too small.
    variances = squares, counts * np.mean(np.square(residuals))
    statistic = min(np.sum(sums[kept] ** 2 / variance[kept]) for variance in variances)
    return float(special.chdtrc(kept.sum() - 1, statistic))
