"""The within transformation M on one chunk, and the sums from which its products follow.

A chunk holds whole subjects, so their fixed effects are taken out by demeaning. The other groups
have dummies T, and W holds the sampling weights. R sums each run of rows that share a subject's
effect, scaled so that demeaning turns W into W − RRᵀ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise
from math import prod
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.data import Transitions
from rlinfer.data.runs import Runs, in_second_half, traced
from rlinfer.estimators.sieve.panel.effects import Effects
from rlinfer.linalg.blocks import products_with
from rlinfer.linalg.matrices import Matrix, dense

# TᵀR is written out if it has at most so many entries for each row of the chunk.
_MAX_WRITTEN = 4


@dataclass(frozen=True, eq=False)
class Within:
    """Some fixed `effects`, as they lie among the rows of a chunk.

    Attributes
    ----------
    trajectories, runs
        The rows that count as one subject, and those that share its effect.
    is_forward : array of shape (n,), or None
        Whether each row's trajectory uses forward deviations, if any does.
    codes : list of arrays of shape (n,)
        For each grouping, the column of T in which each row has its 1.
    weight : array of shape (n,), or float
        W.
    """

    effects: Effects
    trajectories: Runs
    runs: Runs
    is_forward: Bools | None
    codes: list[Ints]
    weight: Floats | float

    @classmethod
    def of(cls, effects: Effects, chunk: Transitions) -> "Within":
        """Find where the effects lie, once for all policies and passes."""
        return chunk.cached(effects, partial(cls._of, effects, chunk))

    @classmethod
    def _of(cls, effects: Effects, chunk: Transitions) -> "Within":
        labels = effects.trajectories(chunk)
        trajectories = Runs.of(labels)
        is_forward = trajectories.spread(trajectories.lengths < effects.forward_below)
        runs = trajectories
        if effects.halves:
            runs = Runs.of(2 * labels.astype(np.intp) + (in_second_half(labels) & ~is_forward))
        codes = chunk.cached(effects.groupings, partial(effects.codes, chunk))
        forward = is_forward if is_forward.any() else None
        return cls(effects, trajectories, runs, forward, codes, chunk.weight)

    @property
    def arrays(self) -> list[Array]:
        """What a cache should count of it."""
        return [self.trajectories.edges, self.runs.edges, *self.codes]

    def weighted(self, columns: Floats) -> Floats:
        """Return W times some columns."""
        if isinstance(self.weight, np.ndarray):
            return self.weight[:, None] * columns
        return columns if self.weight == 1 else self.weight * columns

    def demeaned(self, columns: Floats) -> Floats:
        """Take each subject's mean out of the columns."""
        if not self.effects.subjects:
            return columns
        means = self.runs.sums(self.weighted(columns)) / self._run_weights[:, None]
        return np.asarray(columns - self.runs.spread(means))

    def forward(self, z: Floats) -> Floats:
        """Return the instruments that set each residual against the mean of the later ones.

        That removes the subject's effect, and unlike demeaning it never looks ahead in `z`.
        """
        ends = self.trajectories.spread(self.trajectories.edges[1:])
        later = ends - 1 - np.arange(len(z))
        goes_on = 1.0 * (later > 0)
        so_far = traced(z * (goes_on / (later + 1))[:, None], np.roll(goes_on, 1))
        return np.asarray(z * goes_on[:, None] - so_far)

    def shares(self) -> Floats:
        """Return ω, which makes each subject count once."""
        if not self.effects.subjects:
            return np.ones(self.runs.size)
        return self.trajectories.spread(1 / self.trajectories.lengths)

    def at_groups(self, of_groups: Floats) -> Floats | float:
        """Return T times some columns, which have a row for each group."""
        each = [of_groups.take(own, axis=0) for own in self.codes]
        return reduce(add, each) if each else 0.0

    def by_group(self, values: Floats | float = 1.0) -> Floats:
        """Return TᵀW times a vector."""
        weighted = self._weights * values
        totals = np.zeros(self.effects.groups)
        for own in self.codes:
            totals += np.bincount(own, weighted, len(totals))
        return totals

    def T_M_T(self) -> Floats:
        """Return TᵀWMT."""
        count = self.effects.groups
        T_T = np.zeros(count * count)
        for left in self.codes:
            for right in self.codes:
                T_T += np.bincount(left * count + right, self._weights, len(T_T))
        return T_T.reshape(count, count) - dense(self.T_R @ self.T_R.T)

    @property
    def run_count(self) -> int:
        """The number of R's columns."""
        return len(self.runs) * self.effects.subjects

    def R_entries(self) -> tuple[Ints, Floats]:
        """Return the column of R in which each row has its entry, and that entry."""
        columns = self.runs.spread(np.arange(len(self.runs)))
        return columns, self.weight * self.runs.spread(self._run_weights**-0.5)

    @cached_property
    def T_R(self) -> Any:
        """TᵀR, which is sparse unless most runs meet most groups."""
        shape = self.effects.groups, self.run_count
        if not all(shape):
            return np.zeros(shape)
        runs, entries = self.R_entries()
        groups = np.concatenate(self.codes)
        runs = np.tile(runs, len(self.codes))
        entries = np.tile(entries, len(self.codes))
        if prod(shape) > _MAX_WRITTEN * self.runs.size:
            return sparse.csr_array((entries, (groups, runs)), shape)
        return np.bincount(groups * shape[1] + runs, entries, prod(shape)).reshape(shape)

    @property
    def _weights(self) -> Floats:
        return np.full(self.runs.size, self.weight)

    @cached_property
    def _run_weights(self) -> Floats:
        return self.runs.sums(self._weights)


@dataclass(frozen=True)
class Totals:
    """The sums from which the products of some X follow, after the within transformation.

    `of_groups` is TᵀWX with X demeaned by subject, and `of_runs` is RᵀX.
    """

    of_groups: Floats
    of_runs: Floats


class Totalling:
    """Gives the `Totals` of matrices under several `fits`, which have the same groups.

    WT and each fit's R lie side by side in one sparse matrix, so one product serves them all.
    """

    def __init__(self, fits: Sequence[Within]) -> None:
        first = fits[0]
        self.fits = fits
        self._ends = list(accumulate([first.effects.groups, *(own.run_count for own in fits)]))
        parts = [(codes, first.weight) for codes in first.codes]
        for own, start in zip(fits, self._ends, strict=False):
            if own.run_count:
                columns, entries = own.R_entries()
                parts.append((start + columns, entries))
        self._adding = _with_entries(parts, (first.runs.size, self._ends[-1]))

    @classmethod
    def of(cls, fits: Sequence[Effects], chunk: Transitions) -> "Totalling":
        """Return that of a chunk, which all instruments and passes share."""
        return chunk.cached((cls, *fits), lambda: cls([Within.of(own, chunk) for own in fits]))

    @property
    def arrays(self) -> list[Array]:
        """What a cache should count of it."""
        adding = self._adding
        return [adding.data, adding.indices] if sparse.issparse(adding) else []

    def sums(self, matrices: Sequence[Matrix]) -> Floats:
        """Return the products of some matrices with WT and each R, one beneath another."""
        return np.vstack(products_with(matrices, self._adding))

    def totals(self, sums: Floats) -> list[Totals]:
        """Return each fit's totals of some matrices side by side, given their `sums`."""
        of_groups = sums.T[: self._ends[0]]
        by_fit = (sums.T[start:stop] for start, stop in pairwise(self._ends))
        return [
            Totals(of_groups - own.T_R @ of_runs, of_runs)
            for own, of_runs in zip(self.fits, by_fit, strict=True)
        ]


def _with_entries(parts: Sequence[tuple[Ints, Floats | float]], shape: tuple[int, int]) -> Matrix:
    """Return a matrix in which each row has an entry from each part, at that part's column."""
    if not parts:
        # With no effects there is nothing to add up, and a dense matrix says so far sooner.
        return np.zeros(shape)
    columns = np.empty((shape[0], len(parts)), dtype=np.int32)
    entries = np.empty(columns.shape)
    for index, (column, entry) in enumerate(parts):
        columns[:, index] = column
        entries[:, index] = entry
    starts = np.arange(0, columns.size + 1, len(parts), dtype=np.int32)
    return sparse.csr_array((entries.ravel(), columns.ravel(), starts), shape)
