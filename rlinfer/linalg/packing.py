"""Features that are nearly all zero, as those of many levels or stages are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from rlinfer.arrays import Floats, Ints
from rlinfer.linalg.factored import Factored

# Up to so many columns are multiplied one at a time.
_FEW_COLUMNS = 4


@dataclass(frozen=True, eq=False)
class Packed:
    """A matrix of `size` functions by some states, stored without its zeros.

    A state's column of `values` holds all that may be other than zero, and its column of `rows`
    says where they lie. It has the few operations that estimators use on an array of features.
    Products are dense.
    """

    rows: Ints
    values: Floats
    size: int

    # So that an array on the left leaves a product to this class.
    __array_ufunc__ = None

    @classmethod
    def of(cls, features: Floats) -> "Packed":
        """Store a dense array (functions, states) in this form, with all its entries."""
        rows = np.arange(len(features))[:, None].repeat(features.shape[1], axis=1)
        return cls(rows, features, len(features))

    @classmethod
    def marking(cls, positions: Ints, size: int) -> "Packed":
        """Return indicators. A position outside their range marks none."""
        rows = positions.clip(0, size - 1)[None]
        return cls(rows, 1.0 * (rows == positions), size)

    @classmethod
    def stacked(cls, parts: Sequence["Packed"]) -> "Packed":
        """Return the functions of all the parts, one part beneath another."""
        starts = np.cumsum([0, *(part.size for part in parts)])
        rows = np.vstack([part.rows + start for part, start in zip(parts, starts, strict=False)])
        return cls(rows, np.vstack([part.values for part in parts]), int(starts[-1]))

    def placed(self, start: int, size: int) -> "Packed":
        """Return the same functions as those from `start` on, among `size` in all."""
        return Packed(self.rows + start, self.values, size)

    def outer(self, other: "Packed") -> "Packed":
        """Return the product of each function with each of the other's."""
        shape = len(self.rows) * len(other.rows), self.shape[1]
        rows = self.rows[:, None] * other.size + other.rows
        values = self.values[:, None] * other.values
        return Packed(rows.reshape(shape), values.reshape(shape), self.size * other.size)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of functions and of states."""
        return self.size, self.values.shape[1]

    @property
    def arrays(self) -> list[Any]:
        """The rows and the values, in the form that a chunk can cache."""
        return [self.rows, self.values]

    @cached_property
    def T(self) -> Any:
        """The transpose, as a sparse matrix."""
        starts = len(self.rows) * np.arange(self.shape[1] + 1)
        values = self.values.T.flatten()
        return sparse.csr_array((values, self.rows.T.flatten(), starts), self.shape[::-1])

    def take(self, at: Any, axis: int, mode: str = "clip") -> "Packed":
        """Return some states' columns, as `ndarray.take` does along axis 1."""
        assert axis == 1
        return Packed(self.rows[:, at], self.values[:, at], self.size)

    def __getitem__(self, key: int | tuple[slice, slice]) -> Any:
        """Return one function's values, or a slice of the states."""
        if isinstance(key, tuple):
            return self.take(key[1], axis=1)
        return np.sum(self.values * (self.rows == key), axis=0)

    def __mul__(self, by_state: Any) -> "Packed":
        return replace(self, values=self.values * by_state)

    def __pow__(self, power: int) -> "Packed":
        return replace(self, values=self.values**power)

    def __matmul__(self, other: Any) -> Floats:
        product = self.T.T @ other
        return np.asarray(product.toarray() if sparse.issparse(product) else product)

    def __rmatmul__(self, other: Floats) -> Floats:
        return np.asarray((self.T @ other.T).T)


Columns: TypeAlias = Floats | Packed | Factored


def forms(left: Columns, matrix: Floats, right: Columns) -> Floats:
    """Return leftᵀ·`matrix`·right for each state."""
    if not (isinstance(left, Packed) or isinstance(right, Packed)):
        return np.asarray(np.einsum("ij,ij->j", np.asarray(left), matrix @ np.asarray(right)))
    left = packed(left)
    right = packed(right)
    total = np.zeros(left.shape[1])
    for rows, values in zip(left.rows, left.values, strict=True):
        total += values * np.einsum("ij,ij->j", matrix[rows, right.rows], right.values)
    return total


def outer_sum(left: Columns, right: Columns, among: Ints | slice, weights: Floats) -> Floats:
    """Return Σ weight·left·rightᵀ over the states `among` them, given the weights of those."""
    first = picked(left, among)
    second = first if left is right else picked(right, among)
    if isinstance(first, Factored) and not isinstance(second, Packed):
        return first.outer_sum(second, weights)
    first, second = (np.asarray(x) if isinstance(x, Factored) else x for x in (first, second))
    if left is right and weights.min(initial=0) >= 0:
        # The product of an array with itself takes half the work.
        first = first if (weights == 1).all() else first * np.sqrt(weights)
        return np.asarray(first @ first.T)
    first = first if (weights == 1).all() else first * weights
    return np.asarray(first @ second.T)


def picked(features: Columns, among: Ints | slice) -> Any:
    """Return some states' columns, in the form that they came in. A slice is not copied."""
    if isinstance(among, slice):
        return features[:, among]
    if isinstance(features, np.ndarray) and np.isfortran(features):
        # `take` would first copy the whole of an array that lies by columns.
        return features[:, among]
    return features.take(among, axis=1, mode="clip")


def concatenated(parts: Sequence[Any]) -> Any:
    """Join one sieve's columns for several sets of states, dense or packed as they came."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if not isinstance(first, Packed):
        return np.concatenate(parts, axis=1)
    rows = np.concatenate([part.rows for part in parts], axis=1)
    return Packed(rows, np.concatenate([part.values for part in parts], axis=1), first.size)


def rows_of(values: Any, rows: Ints | slice) -> Any:
    """Return some rows of a vector, or of dense or sparse columns."""
    if isinstance(rows, slice):
        return values if rows == slice(None) else values[rows]
    if sparse.issparse(values):
        return values.tocsr()[rows]
    # `take` is the quicker, but would first copy the whole of an array that lies by columns.
    return values.take(rows, axis=0) if values.flags.c_contiguous else values[rows]


def times_columns(features: Any, values: Any) -> Floats:
    """Return `features` @ `values` as an array, for a vector or for dense or sparse columns."""
    is_narrow = isinstance(values, np.ndarray) and values.ndim == 2
    is_narrow = is_narrow and 1 < values.shape[1] <= _FEW_COLUMNS
    if is_narrow and isinstance(features, np.ndarray):
        # A product of matrices first copies the features, which costs more than a few of vectors.
        return np.asarray((features @ values.T[:, :, None])[:, :, 0].T)
    product = features @ values
    return np.asarray(product.toarray() if sparse.issparse(product) else product)


def scattered(parts: Sequence[tuple[Columns, int, Ints]], shape: tuple[int, int]) -> Any:
    """Add some features into a sparse matrix. Each comes with its first row, and its columns."""
    values = []
    rows = []
    columns = []
    for features, first_row, at in parts:
        own = packed(features)
        values.append(own.values.ravel())
        rows.append(own.rows.ravel() + first_row)
        columns.append(np.tile(at, len(own.rows)))
    places = np.concatenate(rows), np.concatenate(columns)
    return sparse.csr_array((np.concatenate(values), places), shape)


def packed(features: Columns) -> Packed:
    """Return the features in packed form, whichever they have."""
    return features if isinstance(features, Packed) else Packed.of(np.asarray(features))
