"""Who stays under observation, so that an observed curve can be weighted for censoring.

The model takes the censored to be like those who stayed in the same state. An observed curve must
assume the same, or the two would differ whenever the state predicts who leaves.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from rlinfer.analyses.validation.terms import Terms
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis.logistic import logistic_coefficients
from rlinfer.data import Transitions
from rlinfer.data.transitions import by_chunk
from rlinfer.policies.base import Behavior

# The precision of a normal prior on each standardised coefficient, which keeps it finite.
_RIDGE = 1.0
# No one step multiplies a weight by more than this.
_MAX_FACTOR = 10.0


@dataclass(frozen=True)
class Staying:
    """A logistic regression of being lost after a step, on the step, the state and the action.

    Attributes
    ----------
    terms : Terms
        The regressors are their linear ones.
    shares : array of shape (steps,)
        The share that was lost after each step, of those whose process went on.
    coefficients : array
        What the regressors add to the log odds of those shares.
    """

    terms: Terms
    shares: Floats
    coefficients: Floats

    @classmethod
    def of(cls, rows: Transitions, step: Ints, is_lost: Bools, length: int) -> "Staying | None":
        """Fit it for a curve of some `length`, or return None if nobody was lost along it."""
        could_stay = rows.continues & (step >= 0) & (step < length - 1)
        weight = rows.weight * could_stay
        at = step * could_stay
        mass = np.bincount(at, weight, length)
        shares = np.bincount(at, weight * is_lost, length) / np.where(mass > 0, mass, 1.0)
        used = np.flatnonzero(could_stay & (shares[at] > 0) & (shares[at] < 1))
        if not len(used):
            return None

        terms = Terms.of(rows, Behavior())
        regressors = _regressors(terms, rows.take(used))
        scale = np.sqrt(np.mean(np.square(regressors), axis=0))
        scale[scale == 0] = 1.0
        coefficients = logistic_coefficients(
            (regressors / scale).T,
            is_lost[used],
            weights=weight[used],
            offset=special.logit(shares[step[used]]),
            prior=_RIDGE * np.eye(len(scale)),
        )
        return cls(terms, shares, coefficients / scale)

    def factors(self, rows: Transitions, step: Ints) -> Floats:
        """Return the stabilised weights: each step's chance of staying, over the row's own."""
        if not len(rows):
            return np.zeros(0)
        shares = np.where(self.shares < 1, self.shares, 0.0)[step.clip(0, len(self.shares) - 1)]
        added = by_chunk(rows, lambda chunk: _regressors(self.terms, chunk) @ self.coefficients)
        # This is (1 − s)/(1 − p), where the odds of p are those of s times exp(added).
        factors = 1 - shares + shares * np.exp(added.clip(max=50))
        return np.asarray(factors.clip(max=_MAX_FACTOR))


def _regressors(terms: Terms, rows: Transitions) -> Floats:
    return terms.linear(rows.here, terms.taken(rows) - terms.centres)
