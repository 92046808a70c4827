"""The matrices of a Bellman equation, each stored so that its products and inverse are quick."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab, lgmres

from rlinfer.arrays import Floats, Ints
from rlinfer.errors import RLInferError
from rlinfer.linalg.convolution import convolved
from rlinfer.linalg.span import Span, inverse_on, inverted

# Past this many states, a discrete state's system is solved by iteration and not inverted.
MAX_INVERTED = 2_500
# Past this many, one column is first tried by an iteration that is quick if the chain mixes well.
_ALWAYS_INVERTED = 1_000
_ACCURACY = 1e-12
# Rounding leaves a residual of about this share of the solution, which may be far larger than b.
_ROUNDING = 1e-14
_RESTARTS = 10
_MAX_ROUNDS = 500
_MAX_COLUMNS = 256

# A dense or sparse array, or one of the classes below. They share no type, but only operators.
Matrix: TypeAlias = Any


@dataclass(frozen=True)
class Operator:
    """A matrix that is known only by what it, and its transpose, do to columns."""

    times: Callable[[Any], Any]
    transposed_times: Callable[[Any], Any]

    def __matmul__(self, other: Any) -> Floats:
        if other.ndim == 1:
            vector: Floats = self.times(other[:, None])[:, 0]
            return vector
        product: Floats = self.times(other)
        return product

    @property
    def T(self) -> "Operator":
        """The transpose."""
        return Operator(self.transposed_times, self.times)


@dataclass(frozen=True)
class Unwritten:
    """A matrix X with a row for each transition, which is known only by its sum Σ weight·ξXᵀ.

    It stands on the right of Zᵀ·X, for an instrument Z = weight·ξ. The sum can then skip the zeros
    of both, and share its work among policies.
    """

    summed_with_xi: Callable[[Floats | float], Matrix]
    ndim: ClassVar[int] = 2


@dataclass(frozen=True)
class Cross:
    """C as the product AΠ: A sums what the next states hold, and Π turns that into U(X′)."""

    A: Any
    Pi: Any

    def __matmul__(self, columns: Matrix) -> Matrix:
        return self.A @ (self.Pi @ columns)

    @property
    def T(self) -> "Cross":
        """The transpose ΠᵀAᵀ, which is also kept as a product."""
        return Cross(self.Pi.T, self.A.T)

    @property
    def matrix(self) -> Any:
        """The product written out, which is sparse if both factors are."""
        A = dense(self.A) if isinstance(self.Pi, Operator) else self.A
        return (self.Pi.T @ A.T).T


class System(ABC):
    """S = G − C, ready to be solved for a vector or for columns."""

    @abstractmethod
    def solve(self, b: Floats) -> Floats:
        """Return S⁻¹b."""

    @abstractmethod
    def solve_transposed(self, u: Matrix) -> Floats:
        """Return S⁻ᵀu."""

    @property
    def T(self) -> "System":
        """The transpose, which is solved from the same inverse."""
        return _Transposed(self)


@dataclass(frozen=True)
class _Transposed(System):
    system: System

    def solve(self, b: Floats) -> Floats:
        return self.system.solve_transposed(b)

    def solve_transposed(self, u: Matrix) -> Floats:
        return self.system.solve(u)


def solve(S: Floats | System, b: Matrix) -> Floats:
    """Return S⁻¹b, for a plain array or for a system that is ready to be solved."""
    return np.linalg.solve(S, b) if isinstance(S, np.ndarray) else S.solve(b)


@dataclass(frozen=True)
class BlockGram:
    """A Gram matrix with a dense block for each action."""

    blocks: list[Floats]

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        """The span of each action's rows."""
        return tuple(map(Span.of, self.blocks))

    @property
    def matrix(self) -> Floats:
        """The block-diagonal matrix, written out."""
        return _block_diagonal(self.blocks)

    @property
    def whitening(self) -> Floats:
        """B, whose columns span the data and make BᵀGB the identity."""
        return _block_diagonal([span.basis for span in self.spans])

    @property
    def pseudo_inverse(self) -> Floats:
        """The inverse of each block on its span."""
        return _block_diagonal([span.inverse for span in self.spans])

    def __rmul__(self, factor: float) -> "BlockGram":
        return BlockGram([factor * block for block in self.blocks])

    def __sub__(self, C: Cross) -> "DenseSystem":
        return BlockSystem(self, C.matrix, C.Pi)


@dataclass(frozen=True)
class DiagonalGram:
    """The Gram matrix of indicators, which holds their `counts`."""

    counts: Floats

    @property
    def matrix(self) -> Any:
        """The diagonal matrix, which is sparse."""
        return sparse.diags_array(self.counts, format="csr")

    @property
    def whitening(self) -> Floats:
        """B, which makes BᵀGB the identity."""
        return np.diag(self.counts**-0.5)

    @property
    def pseudo_inverse(self) -> Any:
        """The reciprocals of the counts, with 0 where there is no row."""
        return sparse.diags_array(1 / np.where(self.counts > 0, self.counts, np.inf), format="csr")

    def __rmul__(self, factor: float) -> "DiagonalGram":
        return DiagonalGram(factor * self.counts)

    def __sub__(self, C: Cross) -> "SparseSystem":
        return SparseSystem(self.counts, C)


class DenseSystem(System):
    """S inverted on the span of the data, so that terms may overlap."""

    def __init__(self, S: Floats, span: Floats, Pi: Any) -> None:
        self.inverse = inverse_on(span, S)
        self.Pi = Pi

    def solve(self, b: Floats) -> Floats:
        """Return S⁻¹b."""
        return self.inverse @ b

    def solve_transposed(self, u: Any) -> Floats:
        """Return S⁻ᵀu."""
        return np.asarray(self.inverse.T @ u)

    def onward(self, rows: slice, columns: slice) -> Floats:
        """Return a block of ΠS⁻¹. But for its last row, Π only repeats the coefficients."""
        size = len(self.inverse)
        if rows.stop == self._height:
            return self._last_row[:, columns]
        return self.inverse[rows.start % size : (rows.stop - 1) % size + 1, columns]

    def first_onward(self, count: int) -> Floats:
        """Return the first `count` rows of ΠS⁻¹, where Π does more than repeat the coefficients."""
        if count not in self._first_rows:
            self._first_rows[count] = (self.Pi @ self.inverse)[:count].copy()
        return self._first_rows[count]

    @cached_property
    def _first_rows(self) -> dict[int, Floats]:
        return {}

    @cached_property
    def _height(self) -> int:
        return len(self.Pi @ self.inverse[:, 0])

    @cached_property
    def _last_row(self) -> Floats:
        last = np.eye(1, self._height, self._height - 1).T
        return np.asarray((self.Pi.T @ last).T @ self.inverse)


class BlockSystem(DenseSystem):
    """G − C, where C has no columns for an action that the policy never goes on to.

    Only the other actions' part is inverted. The rest follows from it by least squares.
    """

    def __init__(self, G: BlockGram, C: Floats, Pi: Any) -> None:
        sizes = [len(block) for block in G.blocks]
        is_reached = C.any(axis=0)
        ends = np.cumsum([0, *sizes])
        taken = np.logical_or.reduceat(is_reached, ends[:-1])
        self.Pi = Pi
        own = np.repeat(taken, sizes)
        if taken.all():
            self.inverse = _joined(G.spans).inverse_of(G.matrix - C)
            return
        self.inverse = G.pseudo_inverse
        if taken.any():
            blocks = list(compress(G.blocks, taken))
            spans = list(compress(G.spans, taken))
            C = C[:, own]
            inner = _joined(spans).inverse_of(_block_diagonal(blocks) - C[own])
            columns = np.empty(C.shape)
            for span, (start, stop), is_own in zip(G.spans, pairwise(ends), taken, strict=True):
                if not is_own:
                    columns[start:stop] = span.inverse @ (C[start:stop] @ inner)
            columns[own] = inner
            self.inverse[:, own] = columns


class SparseSystem(System):
    """The system of a table, S = diag(n) − AΠ, solved through one that is smaller.

    S has a row for each state and action, but M = I − Π·diag(1/n)·A has one for each state alone.
    So S⁻¹ comes from M⁻¹, by Woodbury's identity. Above its last row, Π has at most one entry in
    each column. It may be given as a product of which the second factor has that form.
    """

    def __init__(self, counts: Floats, C: Cross) -> None:
        self._placing = None
        if isinstance(C.Pi, Cross):
            self._placing = C.Pi.A
            C = Cross(C.A @ self._placing, C.Pi.Pi)
        self.scale = sparse.diags_array(1 / counts)
        self.Pi = C.Pi
        self.step = (self.scale @ C.A).tocsr()
        self.M = sparse.eye_array(C.Pi.shape[0], format="csr") - C.Pi @ self.step
        self.is_diagonal = not self.step.count_nonzero()

    @cached_property
    def inverse(self) -> Floats | None:
        """M⁻¹, unless it is too large or not needed."""
        is_small = self.M.shape[0] <= MAX_INVERTED and not self.is_diagonal
        return inverted(self.M.toarray()) if is_small else None

    def solve(self, b: Floats) -> Floats:
        """Return S⁻¹b."""
        means = self.scale @ b
        return np.asarray(means + self.step @ self._solve(self.Pi @ means, transposed=False))

    def solve_transposed(self, u: Any) -> Floats:
        """Return S⁻ᵀu."""
        u = dense(u)
        by_state = self._solve(self.step.T @ u, transposed=True)
        return np.asarray(self.scale @ (u + self.Pi.T @ by_state))

    def leverage(self, own: Ints, ahead: Any, discount: Floats) -> Floats:
        """Return (ξ − `discount`·ΠᵀF)ᵀS⁻¹ξ, for rows whose ξ marks their `own` coefficient.

        Each has its F as a row of the sparse matrix `ahead`. Where M is too large to invert, only
        a row's own coefficient counts.
        """
        scale: Floats = self.scale.diagonal()[own]
        if self.inverse is None:
            return scale
        onward = self._visits(ahead if self._placing is None else ahead @ self._placing, own)
        return np.asarray(scale * (1 + self._returns[own] - discount * onward))

    @cached_property
    def _returns(self) -> Floats:
        """The expected discounted returns to each coefficient's state and action."""
        return self._visits(self.step, np.arange(self.step.shape[0]))

    def _visits(self, starts: Any, targets: Ints) -> Floats:
        """Return the expected discounted visits to each target from its row of `starts`: FM⁻¹Π."""
        assert self.inverse is not None
        state, share, pooled = self._columns_of_Pi
        row = np.repeat(np.arange(len(targets)), np.diff(starts.indptr))
        target = targets[row]
        direct = self.inverse[starts.indices, state[target]] * share[target]
        each = direct + self.inverse[starts.indices, -1] * pooled[target]
        return np.asarray(np.bincount(row, starts.data * each, len(targets)))

    @cached_property
    def _columns_of_Pi(self) -> tuple[Ints, Floats, Floats]:
        """For each column of Π: the row of its one entry, that entry, and its last."""
        entries = self.Pi[:-1].tocoo()
        state = np.zeros(self.Pi.shape[1], dtype=np.intp)
        state[entries.col] = entries.row
        share = np.bincount(entries.col, entries.data, len(state))
        return state, np.asarray(share, dtype=float), self.Pi[[-1]].toarray()[0]

    def _solve(self, columns: Floats, transposed: bool) -> Floats:
        """Apply M⁻¹ or its transpose, by whichever way is quickest for M's size."""
        if self.is_diagonal:
            return columns
        M = self.M.T if transposed else self.M
        is_one = len(columns) == columns.size > _ALWAYS_INVERTED
        start = None
        if is_one and vars(self).get("inverse") is None:
            b = columns.ravel()
            with np.errstate(all="ignore"):
                solved = bicgstab(M, b, rtol=_ACCURACY / 10, maxiter=200)[0]
                left = np.linalg.norm(M @ solved - b)
                whole = np.linalg.norm(b)
            if left <= _ACCURACY * whole:
                return np.asarray(solved.reshape(columns.shape))
            # It often stops just short, and the slower iteration then has only to finish.
            start = solved if left < whole else None
        if self.inverse is not None:
            return np.asarray((self.inverse.T if transposed else self.inverse) @ columns)
        if columns.ndim == 2:
            return np.column_stack([self._solve(column, transposed) for column in columns.T])
        return _iterated(M, columns, start)


def _iterated(M: Any, b: Floats, start: Floats | None) -> Floats:
    """Return M⁻¹b by an iteration that is slow but sure."""
    solved = np.zeros(len(b)) if start is None else start
    directions: list[Any] = []
    for _ in range(_MAX_ROUNDS):
        least = _ROUNDING * np.linalg.norm(solved)
        solved, failed = lgmres(
            M, b, solved, rtol=_ACCURACY, atol=least, maxiter=_RESTARTS, outer_v=directions
        )
        if not failed:
            return np.asarray(solved)
    raise RLInferError(
        "The equation over this many discrete states could not be solved accurately. "
        "Lower `gamma`, or group the states."
    )


def _joined(spans: Sequence[Span]) -> Span:
    if len(spans) == 1:
        return spans[0]
    return Span(
        basis=_block_diagonal([span.basis for span in spans]),
        null=_block_diagonal([span.null for span in spans]),
        scale=np.concatenate([span.scale for span in spans]),
    )


def _block_diagonal(blocks: Sequence[Floats]) -> Floats:
    matrix = np.zeros((sum(map(len, blocks)), sum(block.shape[1] for block in blocks)))
    top = left = 0
    for block in blocks:
        bottom = top + len(block)
        right = left + block.shape[1]
        matrix[top:bottom, left:right] = block
        top = bottom
        left = right
    return matrix


def beside(left: Any, right: Floats) -> Operator:
    """Return a matrix or an operator with some more columns on its right."""

    def times(columns: Floats) -> Floats:
        own = len(columns) - right.shape[1]
        product = np.asarray(left @ columns[:own])
        return product + right @ columns[own:] if right.size else product

    return Operator(times, lambda z: np.vstack([dense(left.T @ z), right.T @ z]))


def dense(matrix: Any) -> Floats:
    """Return a sparse or dense matrix as an array."""
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def joined(blocks: Sequence[Any]) -> Any:
    """Put some matrices side by side. The whole is sparse if any of them is."""
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
    return np.hstack(blocks)


def stacked(blocks: Sequence[Any]) -> Any:
    """Put some matrices one beneath another. The whole is sparse if any of them is."""
    if any(map(sparse.issparse, blocks)):
        return sparse.vstack(list(map(sparse.csr_array, blocks)), format="csr")
    return np.vstack(blocks)


def plus_last_column(matrix: Any, values: Floats) -> Any:
    """Return a dense or sparse matrix with some values added to its last column."""
    if not sparse.issparse(matrix):
        return np.column_stack([matrix[:, :-1], matrix[:, -1] + values])
    where = np.arange(len(values)), np.full(len(values), matrix.shape[1] - 1)
    return matrix + sparse.csr_array((values, where), matrix.shape)


def paired(rows: Any, d: Floats, factors: Floats) -> Floats:
    """Return Σₖ (`rows` · d[:, k]) × `factors`[:, k], a few k at a time.

    The last axis of d is for several estimates. If it has only the first two, the estimates are the
    running totals over k, in which the `factors` count back from each total's own end.
    """
    if d.ndim == 2:
        return convolved(rows @ d, factors)
    size, terms, columns = d.shape
    total = np.zeros((len(factors), columns))
    step = max(_MAX_COLUMNS // columns, 1)
    for first in range(0, terms, step):
        some = slice(first, first + step)
        products = (rows @ d[:, some].reshape(size, -1)).reshape(len(factors), -1, columns)
        total += np.einsum("ikj,ik->ij", products, factors[:, some])
    return total
