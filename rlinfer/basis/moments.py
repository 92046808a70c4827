"""The sums over transitions from which every regression on a basis is made.

With ξ the basis at a transition's state and action, and w any weight, they are

    the Gram matrix Σ w·ξξᵀ,    the totals Σ ξ·y,    the cross moment Σ w·ξΦ(X′)ᵀ.

The sieve estimator and fitted Q-iteration both rest on them. ξ is zero but for the action that was
taken, so splines are summed one action at a time, and a table one pair of a cell and an action.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Floats, Ints
from rlinfer.linalg.packing import Columns, picked, rows_of, times_columns


@dataclass(frozen=True, eq=False)
class ActionRows:
    """Some transitions that took one action, on that action's sieve.

    Attributes
    ----------
    rows : array of shape (n,)
        Their positions among all the transitions.
    here : array of shape (functions, n)
        Φ(X) for each.
    following : array of shape (n,)
        The position of each X′ among the states.
    """

    rows: Ints
    here: Columns
    following: Ints

    def gram(self, weight: Floats | float) -> Floats:
        """Return Σ w·Φ(X)Φ(X)ᵀ, given the `weight` of all the transitions."""
        if isinstance(weight, np.ndarray):
            return np.asarray((self.here * weight[self.rows]) @ self.here.T)
        return weight * self._unweighted_gram

    def totals(self, values: Any) -> Floats:
        """Return Σ Φ(X)·y, given the `values` of all the transitions as a vector or as columns."""
        return times_columns(self.here, rows_of(values, self.rows))

    def cross(self, among: Ints | slice, weight: Floats, ahead: Columns) -> Floats:
        """Return Σ w·Φ(X)Φ(X′)ᵀ over some of these rows.

        Parameters
        ----------
        among : array of shape (m,), or slice
            Which of these rows to sum over.
        weight : array of shape (m,)
            The weight of each.
        ahead : array of shape (functions, m)
            Φ(X′) for each, on the sieve of the action that is taken next.
        """
        here = picked(self.here, among)
        if not (weight == 1).all():
            here = here * weight
        return np.asarray(here @ ahead.T)

    @cached_property
    def _unweighted_gram(self) -> Floats:
        return np.asarray(self.here @ self.here.T)


@dataclass(frozen=True, eq=False)
class CellRows:
    """Transitions on a table. Each has one `pair` of a cell and an action, among `pairs` in all."""

    pair: Ints
    pairs: int

    def totals(self, values: Floats) -> Floats:
        """Return Σ ξ·y. For the weights, that is the diagonal of the Gram matrix."""
        return np.asarray(np.bincount(self.pair, values, self.pairs), dtype=float)

    def cross(self, weight: Floats, next_cell: Ints, cells: int) -> sparse.csr_array:
        """Return Σ w·ξΦ(X′)ᵀ: the weight that leads from each pair to each of the `cells`."""
        return sparse.csr_array((weight, (self.pair, next_cell)), (self.pairs, cells))
