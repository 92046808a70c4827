"""Solving one large system for many vectors that are nearly combinations of the first few."""

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.linalg.matrices import System

# What is left of a vector beside the known ones is solved for, unless it is under this share.
_NEGLIGIBLE = 1e-12
_MAX_KNOWN = 60


class RecycledSolutions:
    """Keeps a `system`'s solutions for some orthonormal vectors, from which others follow."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._known: list[tuple[Floats, Floats]] = []

    def solve(self, b: Floats) -> Floats:
        """Return S⁻¹b, for a vector or a single column."""
        left = np.array(b)
        solved = np.zeros(b.shape)
        # The second round takes out what rounding left of the first.
        for vector, solution in 2 * self._known:
            along = np.vdot(vector, left)
            left -= along * vector
            solved += along * solution
        size = np.linalg.norm(left)
        if size <= _NEGLIGIBLE * np.linalg.norm(b):
            return solved
        solution = self._system.solve(left / size)
        if len(self._known) < _MAX_KNOWN:
            self._known.append((left / size, solution))
        return np.asarray(solved + size * solution)
