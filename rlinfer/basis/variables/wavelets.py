"""Haar and Daubechies sieves: the scaling functions of one resolution level."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis.variables.marginals import OUTER_KNOT
from rlinfer.basis.variables.scales import Scale, quantiles
from rlinfer.data.states import States, Variable
from rlinfer.extras import require


@dataclass(frozen=True)
class Wavelet:
    """The span of all wavelets below a level, on cells whose boundaries are `edges`.

    Haar's cells hold equal shares of the data. Daubechies' are of equal width, and go on in
    straight lines outside the edges, so that they reproduce a linear function everywhere.
    """

    scale: Scale
    edges: tuple[float, ...]
    family: str

    @classmethod
    def learn(cls, scale: Scale, ordered: Floats, level: int, family: str) -> "Wavelet":
        """Divide the range of the `ordered` values into 2 ** `level` cells."""
        family = "haar" if family == "db1" else family
        _scaling_function(family)
        shares = np.linspace(0, 1, 2**level + 1)
        if family == "haar":
            return cls(scale, tuple(np.unique(scale.apply(quantiles(ordered, shares)))), family)
        low, high = scale.apply(quantiles(ordered, [OUTER_KNOT, 1 - OUTER_KNOT]))
        return cls(scale, tuple(low + ((high - low) or 1.0) * shares), family)

    @property
    def variable(self) -> Variable:
        """The variable on the scale."""
        return self.scale.variable

    @property
    def names(self) -> list[str]:
        """The numbered scaling functions."""
        return [f"wavelet({self.variable.name})[{index + 1}]" for index in range(len(self))]

    def __len__(self) -> int:
        return max(len(self._shifts) - 1, 0)

    def evaluate(self, states: States) -> Floats:
        """Return an array (functions, states). One is left out, as they add up to 1."""
        values = self.scale.read(states)
        cells = len(self.edges) - 1
        if self.family == "haar":
            cell = np.searchsorted(self.edges[1:-1], values, side="right")
            return np.asarray(self._shifts[1:, None] == cell, dtype=float)
        position = cells * (values - self.edges[0]) / (self.edges[-1] - self.edges[0])
        inside = np.clip(position, 0, cells)
        first, second, penultimate, last = self._at(np.array([0, 1, cells - 1, cells])).T
        slope = np.where(position < 0, (second - first)[:, None], (last - penultimate)[:, None])
        functions: Floats = self._at(inside) + slope * (position - inside)
        return np.delete(functions, len(self) // 2, axis=0)

    @property
    def _shifts(self) -> Floats:
        support = 1 if self.family == "haar" else 2 * int(self.family[2:]) - 1
        return np.arange(1.0 - support, len(self.edges) - 1)

    def _at(self, position: Floats) -> Floats:
        grid, heights = _scaling_function(self.family)
        return np.interp(position - self._shifts[:, None], grid, heights, left=0.0, right=0.0)


@lru_cache
def _scaling_function(family: str) -> tuple[Floats, Floats]:
    heights, _, grid = require("pywt", "ml", "wavelet()").Wavelet(family).wavefun(level=12)
    return grid, heights
