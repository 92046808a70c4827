"""The features of a large tensor product, kept as its two factors.

Written out, they do not fit in the processor's cache, and reading them costs more than the
arithmetic. The first factor is a spline. Between two knots, all its functions are mixtures of the
same four cubics, so sums of products are made with those four, and mixed afterwards.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from rlinfer.arrays import Floats, Ints

CUBICS = 4
# More columns than this are multiplied with the features written out.
_FEW_COLUMNS = 8
_MIN_STATES_IN_A_PIECE = 50


class PiecewiseCubic(Protocol):
    """Some functions of x, and the constant before them."""

    @property
    def mixtures(self) -> Floats:
        """Each as a mixture of the `cubics`, in an array (pieces, functions, 4)."""

    def pieces(self, x: Floats) -> Ints:
        """Return the piece in which each x lies."""

    def cubics(self, x: Floats, pieces: Ints) -> Floats:
        """Return the four cubics of its piece, at each x."""


@dataclass(frozen=True, eq=False)
class Factored:
    """A matrix of functions by states, each of which is one of `left` times one of `right`.

    It has the few operations that estimators use on an array of features, and numpy writes it out
    for any other.

    Attributes
    ----------
    spline, x
        The functions on the left, and their argument in each state.
    left, right : arrays of shape (functions, states)
    places : int array
        The position of each function among all the products, with the right factor running fastest.
    """

    spline: PiecewiseCubic
    x: Floats
    left: Floats
    right: Floats
    places: Ints

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of functions and of states."""
        return len(self.places), len(self.x)

    @property
    def T(self) -> "_Transposed":
        """The transpose."""
        return _Transposed(self)

    def __len__(self) -> int:
        return len(self.places)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self._written.copy() if copy else self._written

    def take(self, at: Ints, axis: int, mode: str = "clip") -> "Factored":
        """Return some states' columns, as `ndarray.take` does along axis 1."""
        assert axis == 1
        left = self.left.take(at, axis=1, mode="clip")
        right = self.right.take(at, axis=1, mode="clip")
        return replace(self, x=self.x.take(at), left=left, right=right)

    def __getitem__(self, key: int | tuple[slice, slice]) -> Any:
        """Return one function's values, or a slice of the states."""
        if not isinstance(key, tuple):
            return self._written[key]
        return replace(self, x=self.x[key[1]], left=self.left[key], right=self.right[key])

    def __mul__(self, by_state: Floats) -> "Factored":
        return replace(self, right=self.right * by_state)

    def __pow__(self, power: int) -> Floats:
        return self._written**power

    def __matmul__(self, values: Any) -> Any:
        if not _is_narrow(values):
            return self._written @ values
        totals = [((self.left * own) @ self.right.T).take(self.places) for own in values.T]
        return np.column_stack(totals)

    def combined(self, coefficients: Floats) -> Floats:
        """Return the sum of the functions times their `coefficients`, in each state."""
        table = np.zeros((len(self.left), len(self.right)))
        table.flat[self.places] = coefficients
        return np.asarray(np.einsum("ij,ij->j", self.left, table @ self.right))

    def outer_sum(self, other: Any, weights: Floats) -> Floats:
        """Return Σ weight·features·otherᵀ. It is quick if the states of each piece lie together."""
        pieces = self.spline.pieces(self.x)
        starts = np.flatnonzero(np.diff(pieces, prepend=-1))
        if len(pieces) < _MIN_STATES_IN_A_PIECE * len(starts):
            return np.asarray((self._written * weights) @ np.asarray(other).T)
        cubics = self.spline.cubics(self.x, pieces)
        local = _products(cubics, self.right)
        weighted = local if (weights == 1).all() else local * weights
        mixtures = self.spline.mixtures

        # Each piece's sums are of its cubics times the right factor, with the other's products.
        is_gram = other is self
        left, right = _factors(local if is_gram else other)
        totals = np.zeros((len(mixtures), len(local), len(left) * len(right)))
        for start, stop in zip(starts, [*starts[1:], len(pieces)], strict=True):
            run = np.s_[:, start:stop]
            totals[pieces[start]] += weighted[run] @ _products(left[run], right[run]).T

        if is_gram:
            totals = mixtures[:, None] @ totals.reshape(*totals.shape[:2], CUBICS, -1)
        mixed = np.hstack(list(mixtures)) @ totals.reshape(len(mixtures) * CUBICS, -1)
        total = mixed.reshape(len(self.left) * len(self.right), -1)[self.places]
        return np.asarray(total[:, other.places] if isinstance(other, Factored) else total)

    @cached_property
    def _written(self) -> Floats:
        left, right = np.divmod(self.places, len(self.right))
        features = self.left[left]
        features *= self.right[right]
        return features


@dataclass(frozen=True)
class _Transposed:
    features: Factored

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self.features.__array__(dtype, copy).T

    def __matmul__(self, columns: Any) -> Any:
        if not _is_narrow(columns):
            return np.asarray(self) @ columns
        return np.array([self.features.combined(own) for own in columns.T]).T


def _is_narrow(columns: Any) -> bool:
    is_matrix = isinstance(columns, np.ndarray) and columns.ndim == 2
    return is_matrix and 0 < columns.shape[1] <= _FEW_COLUMNS


def _factors(features: Any) -> tuple[Floats, Floats]:
    """Return the two factors of any features. Those of an array are a constant and itself."""
    if isinstance(features, Factored):
        return features.left, features.right
    return np.ones((1, features.shape[1])), features


def _products(left: Floats, right: Floats) -> Floats:
    return np.asarray((left[:, None] * right).reshape(-1, left.shape[1]))
