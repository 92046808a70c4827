"""The scale on which a numeric state variable is smoothed."""

import math
from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.data.states import States, Variable

_VERY_SKEWED = 4.0


@dataclass(frozen=True)
class Scale:
    """Hold a variable between two fences, standardise it, and take asinh if it is `compressed`."""

    variable: Variable
    center: float = 0.0
    spread: float = 1.0
    fences: tuple[float, float] = (-math.inf, math.inf)
    compressed: bool = False
    exempt: float = math.inf

    @classmethod
    def standard(cls, variable: Variable, values: Floats) -> "Scale":
        """Centre and rescale, which changes no span but keeps the arithmetic accurate."""
        return cls(variable, float(values.mean()), float(values.std()) or 1.0)

    @classmethod
    def guarded(cls, variable: Variable, ordered: Floats) -> "Scale":
        """Learn the automatic sieve's scale from sorted values that are not all equal."""
        low, lower, median, upper, high = quantiles(ordered, [0.05, 0.25, 0.5, 0.75, 0.95])
        # Ties may leave no distance between the quartiles, and then a wider range serves.
        spread = (upper - lower) or (high - low) or (ordered[-1] - ordered[0]) or 1.0
        shorter, longer = sorted([median - low, high - median])
        skewed = bool(longer > _VERY_SKEWED * shorter * (1 + 1e-9) and longer > 1.5 * spread)
        bulk = (high - low) or spread
        fences = (
            median - _reach(median - ordered[::-1], bulk, spread, skewed),
            median + _reach(ordered - median, bulk, spread, skewed),
        )
        return cls(variable, float(median), float(spread), fences, skewed)

    def apply(self, values: Floats) -> Floats:
        """Put raw values on the scale."""
        standard: Floats = (values.clip(*self.fences) - self.center) / self.spread
        return np.arcsinh(standard) if self.compressed else standard

    def read(self, states: States) -> Floats:
        """Return the variable's scaled value in each state."""
        return self.apply(states.values(self.variable))

    def held(self, states: States) -> Bools:
        """Whether each state is beyond a fence, other than at the `exempt` value or in a gap."""
        values = states.values(self.variable)
        beyond = (values < self.fences[0]) | (values > self.fences[1])
        held: Bools = beyond & (values != self.exempt) & ~states.is_filled(self.variable)
        return held


def quantiles(ordered: Floats, shares: Floats | list[float]) -> Floats:
    """Interpolate quantiles in values that are sorted already."""
    at = np.asarray(shares) * (len(ordered) - 1)
    below = ordered[np.floor(at).astype(int)]
    found: Floats = below + (at % 1) * (ordered[np.ceil(at).astype(int)] - below)
    return found


def _reach(distances: Floats, bulk: float, spread: float, skewed: bool) -> float:
    """How far from the median one fence stands, given the rising distances on its side.

    An outlier lies several times further out than the value before it, or absurdly far from the
    bulk. Ordinary tails do neither, and their fence stands well beyond the last of them.
    """
    jump, far = (6.0, 200.0) if skewed else (3.0, 10.0)
    tail = distances[int(0.8 * (len(distances) - 1)) :]
    outlying = (tail[1:] > jump * np.maximum(tail[:-1], 2 * spread)) | (tail[1:] > far * bulk)
    if outlying.any():
        return float(max(tail[outlying.argmax()], spread) * 1.25)
    return float(max(tail[-1], 2 * spread) * jump)
