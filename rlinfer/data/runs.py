"""Runs of equal labels, such as a subject's rows, and sums within them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from rlinfer.arrays import Array, Bools, Floats, Ints

# Past so many columns, a sparse product adds up the runs sooner than a reduction does.
_FEW_TO_SUM = 8
# LAPACK traces a column an entry at a time. Past so many columns and entries, it is quicker to
# trace a stretch of rows by a small matrix product.
_FEW_TO_TRACE = 3
_FEW_ENTRIES = 12_000
_STRETCH = 8


@dataclass(frozen=True, eq=False)
class Runs:
    """Runs of rows. The `edges` are the position at which each begins, and then the last's end."""

    edges: Ints

    @classmethod
    def of(cls, labels: Ints) -> "Runs":
        """Find the runs of equal labels."""
        is_edge = np.ones(len(labels) + 1, dtype=bool)
        is_edge[1:-1] = labels[1:] != labels[:-1]
        return cls(is_edge.nonzero()[0])

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def size(self) -> int:
        """The number of rows."""
        return int(self.edges[-1])

    @cached_property
    def lengths(self) -> Ints:
        """The length of each run."""
        return self.edges[1:] - self.edges[:-1]

    def sums(self, columns: Floats) -> Floats:
        """Return the sum over each run of a vector, or of some columns."""
        if columns.size <= _FEW_TO_SUM * len(columns):
            return np.asarray(np.add.reduceat(columns, self.edges[:-1]))
        rows = np.ones(self.size), np.arange(self.size), self.edges
        return np.asarray(sparse.csr_array(rows, (len(self), self.size)) @ columns)

    def spread(self, by_run: Array) -> Array:
        """Repeat each run's value, or its row of values, for all of its rows."""
        return by_run.repeat(self.lengths, axis=0)


def run_starts(labels: Ints) -> Ints:
    """Return the position at which each run of equal labels begins."""
    return Runs.of(labels).edges[:-1]


def run_firsts(labels: Ints) -> Ints:
    """Return, for each label, the position at which its run begins."""
    runs = Runs.of(labels)
    return runs.spread(runs.edges[:-1])


def run_lengths(labels: Ints) -> Ints:
    """Return, for each label, the length of its run."""
    runs = Runs.of(labels)
    return runs.spread(runs.lengths)


def run_means(labels: Ints, columns: Floats) -> Floats:
    """Replace each row of `columns`, of shape (n, k), by the mean over its run of equal labels."""
    runs = Runs.of(labels)
    return runs.spread(runs.sums(columns) / runs.lengths[:, None])


def running_sums(labels: Ints, columns: Floats) -> Floats:
    """Replace each row by the sum of the earlier rows in its run of equal labels."""
    runs = Runs.of(labels)
    before = np.cumsum(columns, axis=0)
    before -= columns
    before -= runs.spread(before[runs.edges[:-1]])
    return before


def in_second_half(labels: Ints) -> Bools:
    """Whether each row lies in the second half of its run of equal labels."""
    index = np.arange(len(labels)) - run_firsts(labels)
    return np.asarray(2 * index >= run_lengths(labels))


def lagged(columns: Floats, kept: Floats) -> Floats:
    """Return the row before each row, times the share of it that is `kept`."""
    earlier = np.empty_like(columns)
    earlier[:1] = 0.0
    np.multiply(columns[:-1], kept[1:, None], out=earlier[1:])
    return earlier


def traced(columns: Floats, kept: Floats) -> Floats:
    """Return the eligibility trace z, where z[t] = columns[t] + kept[t]·z[t − 1]."""
    if not (columns.size and kept.any()):
        return columns
    if columns.size > max(_FEW_TO_TRACE * len(columns), _FEW_ENTRIES):
        return _traced_by_stretch(columns, kept)
    bands = np.zeros((2, len(kept)), order="F")
    np.negative(kept[1:], out=bands[1, :-1])
    return np.asarray(lapack.dtbtrs(bands, columns, uplo="L", diag="U")[0])


def _traced_by_stretch(columns: Floats, kept: Floats) -> Floats:
    """Trace each short stretch of rows by a triangular matrix, with what the one before left."""
    size, width = columns.shape
    spare = -size % _STRETCH
    x = np.empty((size + spare, width))
    x[:size] = columns
    x[size:] = 0.0
    x = x.reshape(-1, _STRETCH, width)
    kept = np.append(kept, np.zeros(spare)).reshape(-1, _STRETCH).T

    # Entry (i, j) is the share of a stretch's row j that is left at its row i.
    shares = np.zeros((_STRETCH, _STRETCH, len(x)))
    for row in range(_STRETCH):
        shares[row, :row] = kept[row] * shares[row - 1, :row]
        shares[row, row] = 1.0
    triangles = np.ascontiguousarray(shares.transpose(2, 0, 1))

    # The stretches' last rows are themselves a trace.
    if len(x) > 1:
        last = traced((triangles[:, -1:] @ x)[:, 0], kept[0] * shares[-1, 0])
        x[1:, 0] += kept[0, 1:, None] * last[:-1]
    return np.asarray((triangles @ x).reshape(-1, width)[:size])
