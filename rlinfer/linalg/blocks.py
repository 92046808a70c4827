"""Matrices with a row for each transition that are zero outside a few blocks.

ξ is one: a row fills only the slot of its action. So is F(X′). Their products skip the zeros, and
a block that several matrices have in common is multiplied once for all of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rlinfer.arrays import Floats, Ints
from rlinfer.linalg.matrices import Cross, Matrix, Operator, dense
from rlinfer.linalg.packing import Packed, concatenated, picked, rows_of, times_columns

EVERY_ROW = slice(None)
# A product with a sparse matrix is slow to start, so more blocks than this are joined first.
_MAX_APART = 8
# Each policy has rows of its own, so only so many picks of rows are kept for others to share.
_MAX_PICKS = 16


@dataclass(frozen=True, eq=False)
class Block:
    """Some `rows` of a matrix, `at` some of its columns.

    Each row there is a column of `values`, which may be any matrix, times the row's `share`.
    """

    rows: Ints | slice
    at: slice
    values: Matrix
    share: Floats | None = None

    def times(self, columns: Floats) -> Floats:
        """Return its rows of the product with the whole matrix's `columns`."""
        product = self.values.T @ columns[self.at]
        return np.asarray(product if self.share is None else product * self.share[:, None])

    def transposed_times(self, own: Matrix) -> Floats:
        """Return its part of XᵀZ, given its `own` rows of Z."""
        if self.share is None:
            return times_columns(self.values, own)
        is_array = isinstance(self.values, np.ndarray)
        is_narrower = is_array and (sparse.issparse(own) or len(self.values) <= own.shape[1])
        if is_narrower or isinstance(self.values, Packed):
            return times_columns(self.values * self.share, own)
        return times_columns(self.values, own * self.share[:, None])

    def equals(self, other: "Block") -> bool:
        """Tell whether it has the very same values as the other, with equal shares."""
        is_same = self.values is other.values and self.rows is other.rows
        return is_same and np.array_equal(self.share, other.share)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Blocks:
    """The sum of some `blocks`, of this `shape`. If they `are_apart`, no two share a row."""

    blocks: Sequence[Block]
    shape: tuple[int, int]
    are_apart: bool = False

    @classmethod
    def of(cls, matrix: Matrix, shape: tuple[int, int]) -> "Blocks":
        """Return any matrix in this form."""
        if isinstance(matrix, Blocks):
            return matrix
        return cls([Block(EVERY_ROW, slice(0, shape[1]), matrix.T)], shape, are_apart=True)

    def __matmul__(self, columns: Floats) -> Floats:
        if columns.ndim == 1:
            return (self @ columns[:, None])[:, 0]
        product = np.zeros((self.shape[0], columns.shape[1]))
        for block in self.blocks:
            if self.are_apart:
                product[block.rows] = block.times(columns)
            else:
                product[block.rows] += block.times(columns)
        return product

    @property
    def T(self) -> Operator:
        """The transpose."""
        return Operator(lambda right: products_with([self], right)[0], self.__matmul__)

    def beside(self, right: Floats) -> "Blocks":
        """Return the matrix with some more columns on its right."""
        size, width = self.shape
        if not right.shape[1]:
            return self
        added = Block(EVERY_ROW, slice(width, width + right.shape[1]), right.T)
        return Blocks([*self.blocks, added], (size, added.at.stop))

    def __getitem__(self, rows: Ints) -> "Blocks":
        """Return some distinct rows."""
        places = np.full(self.shape[0], -1)
        places[rows] = np.arange(len(rows))
        blocks = []
        for block in self.blocks:
            own = places[block.rows]
            (kept,) = (own >= 0).nonzero()
            share = None if block.share is None else block.share[kept]
            blocks.append(Block(own[kept], block.at, picked(block.values, kept), share))
        return Blocks(blocks, (len(rows), self.shape[1]), self.are_apart)

    def written(self) -> Floats:
        """Return it as an array, if its blocks have no shares and do not overlap."""
        matrix = np.zeros(self.shape)
        for block in self.blocks:
            matrix[block.rows, block.at] = dense(block.values.T)
        return matrix


def scaled(matrix: Matrix, by_row: Floats) -> Matrix:
    """Return any matrix with each of its rows times a factor."""
    if not isinstance(matrix, Blocks):
        factor = by_row[:, None]
        return Operator(lambda v: factor * (matrix @ v), lambda z: matrix.T @ (factor * z))
    blocks = []
    for block in matrix.blocks:
        share = by_row[block.rows] if block.share is None else by_row[block.rows] * block.share
        blocks.append(Block(block.rows, block.at, block.values, share))
    return Blocks(blocks, matrix.shape, matrix.are_apart)


def products_with(matrices: Sequence[Matrix], right: Matrix) -> list[Floats]:
    """Return Xᵀ·`right` for each X. Blocks share their picks of its rows, and their products."""
    products = _Products(right)
    return [products.of(X) for X in matrices]


class _Products:
    """Products with one matrix on the `right`, and those of the blocks that were met so far."""

    def __init__(self, right: Matrix) -> None:
        self.right = right
        self._picks: dict[int, Matrix] = {}
        self._of_arrays: dict[int, tuple[Floats, Floats]] = {}
        self._known: dict[int, list[tuple[Block, Floats]]] = {}

    def of(self, X: Matrix) -> Floats:
        if isinstance(X, Cross):
            return np.asarray(X.Pi.T @ self.of(X.A))
        if isinstance(X, np.ndarray):
            if id(X) not in self._of_arrays:
                self._of_arrays[id(X)] = X, times_columns(X.T, self.right)
            return self._of_arrays[id(X)][1]
        if not isinstance(X, Blocks):
            return dense(X.T @ self.right)
        blocks = X.blocks
        if len(blocks) > _MAX_APART and sparse.issparse(self.right):
            blocks = _joined(blocks)
        product = np.zeros((X.shape[1], self.right.shape[1]))
        for block in blocks:
            product[block.at] += self._of_block(block)
        return product

    def _of_block(self, block: Block) -> Floats:
        alike = self._known.setdefault(id(block.values), [])
        for other, product in alike:
            if block.equals(other):
                return product
        if id(block.rows) not in self._picks:
            if len(self._picks) >= _MAX_PICKS:
                self._picks.clear()
            self._picks[id(block.rows)] = rows_of(self.right, block.rows)
        product = block.transposed_times(self._picks[id(block.rows)])
        # Holding the block keeps the ids of its rows and values from being used again.
        alike.append((block, product))
        return product


def _joined(blocks: Sequence[Block]) -> list[Block]:
    """Join the blocks that lie at the same columns."""
    alike: dict[tuple[int, type], list[Block]] = {}
    for block in blocks:
        alike.setdefault((block.at.start, type(block.values)), []).append(block)
    joined = []
    for each in alike.values():
        if len(each) > 1:
            rows = np.concatenate([block.rows for block in each])
            values = concatenated([_with_share(block) for block in each])
            joined.append(Block(rows, each[0].at, values))
        else:
            joined += each
    return joined


def _with_share(block: Block) -> Matrix:
    return block.values if block.share is None else block.values * block.share
