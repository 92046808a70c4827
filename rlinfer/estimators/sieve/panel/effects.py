"""Fixed effects of subjects, times or other groups, and the within transformation M.

A chunk holds whole subjects, so their fixed effects are taken out by demeaning. The other groups
have dummies T, and W holds the sampling weights.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import Transitions
from rlinfer.data.groupings import Grouping
from rlinfer.data.runs import (
    in_second_half,
    run_firsts,
    run_lengths,
    run_means,
    run_starts,
    running_sums,
)
from rlinfer.linalg.matrices import dense

# A function with less than this share of its variation left has none but rounding.
NOTHING_LEFT = 1e-9
# The jackknife needs trajectories of at least so many transitions, however few the subjects are.
MIN_FOR_JACKKNIFE = 5


@dataclass(frozen=True)
class WithinTotals:
    """The sums from which the products of X follow, after the within transformation.

    `of_groups` is TᵀWX with X demeaned by subject, and `of_runs` is RᵀX. R sums each run of rows
    that share a fixed effect, scaled so that demeaning turns W into W − RRᵀ.
    """

    of_groups: Floats
    of_runs: Floats


@dataclass(frozen=True)
class Effects:
    """Which fixed effects there are, and how the Nickell bias of the subjects' is removed.

    Attributes
    ----------
    subjects, groupings
        Whether each subject has a fixed effect, and the other groups that have one.
    jackknife
        Whether to correct by the half-panel jackknife (Dhaene and Jochmans, 2015).
    forward_below
        Shorter trajectories use forward deviations instead (Arellano and Bover, 1995).
    is_rollout, has_feedback
        Whether no subject goes back to an earlier action, and whether its residuals foretell a
        change. If they do not, forward deviations take a rollout's action as strictly exogenous.
    by_arm
        Whether a subject that changes its action counts as a new one. The actions are then
        compared between subjects alone.
    halves
        Whether each half of a trajectory has its own effect, as in the jackknife's second fit.
    """

    subjects: bool = False
    groupings: tuple[Grouping, ...] = ()
    jackknife: bool = False
    forward_below: float = 0
    is_rollout: bool = False
    has_feedback: bool = False
    by_arm: bool = False
    halves: bool = False

    def __bool__(self) -> bool:
        return self.subjects or bool(self.groupings)

    @property
    def has_time(self) -> bool:
        """Whether there are time fixed effects."""
        return any(grouping.is_time for grouping in self.groupings)

    @property
    def groups(self) -> int:
        """The number of T's columns."""
        return sum(map(len, self.groupings))

    @cached_property
    def is_time(self) -> Floats:
        """Which of T's columns are for time."""
        flags = [float(grouping.is_time) for grouping in self.groupings]
        return np.repeat(flags, [len(grouping) for grouping in self.groupings])

    def fits(self) -> list[tuple[float, "Effects"]]:
        """List the fits whose scaled sum is the estimate: two, for the half-panel jackknife.

        A subject's mean holds its later states, which its earlier errors have moved. That bias is
        of order 1/T, and twice as large if each half of a trajectory has a fixed effect of its own.
        """
        if self.jackknife:
            return [(2.0, self), (-1.0, replace(self, halves=True))]
        return [(1.0, self)]

    def trajectories(self, chunk: Transitions) -> Ints:
        """Label the runs of rows that count as one subject."""
        if not self.by_arm:
            return chunk.subject
        is_new = (np.diff(chunk.subject) != 0) | (np.diff(chunk.distinct_action) != 0)
        return np.concatenate([[0], np.cumsum(is_new)])

    def is_forward(self, chunk: Transitions) -> Bools:
        """Whether each row's trajectory uses forward deviations."""
        return run_lengths(self.trajectories(chunk)) < self.forward_below

    def demeaned(self, chunk: Transitions, columns: Floats) -> Floats:
        """Apply the within transformation: take each subject's mean out of the columns."""
        if not self.subjects:
            return columns
        runs = self._runs(chunk)
        if not np.ndim(chunk.weight):
            return columns - run_means(runs, columns)
        weight = weights_of(chunk)
        return columns - run_means(runs, weight * columns) / run_means(runs, weight)

    def forward(self, chunk: Transitions, z: Floats) -> Floats:
        """Return the instruments that set each residual against the mean of the later ones.

        That removes the subject's effect, and unlike demeaning it never looks ahead in `z`.
        """
        labels = self.trajectories(chunk)
        last = run_firsts(labels) + run_lengths(labels) - 1
        later = (last - np.arange(len(chunk)))[:, None]
        spread = z * (later > 0) / (later + 1)
        return np.asarray(later * spread - running_sums(labels, spread))

    def shares(self, chunk: Transitions) -> Floats:
        """Return ω as a column, which makes each subject count once."""
        if not self.subjects:
            return np.ones((len(chunk), 1))
        return np.asarray(1 / run_lengths(self.trajectories(chunk))[:, None])

    def dummies(self, chunk: Transitions) -> Any:
        """Return T as a sparse matrix."""

        def indicators() -> Any:
            rows = len(chunk)
            first = np.cumsum([0, *map(len, self.groupings)])
            codes = np.array([item.of_rows(chunk) for item in self.groupings], int)
            columns = (codes.reshape(-1, rows).T + first[:-1]).ravel()
            ends = len(self.groupings) * np.arange(rows + 1)
            return sparse.csr_array((np.ones(len(columns)), columns, ends), (rows, self.groups))

        return chunk.cached(self.groupings, indicators)

    def totals(self, chunk: Transitions, X: Any) -> WithinTotals:
        """Return the sums of X from which its demeaned products follow, without writing it out."""
        sums, T_R = chunk.cached(self, lambda: self._sums(chunk))
        if not sums.shape[1]:
            # With no effects there is nothing to add up, and a dense matrix says so far sooner.
            sums = sums.toarray()
        totals = dense(sums.T @ X) if isinstance(X, np.ndarray) else dense(X.T @ sums).T
        of_runs = totals[self.groups :]
        return WithinTotals(totals[: self.groups] - T_R @ of_runs, of_runs)

    def _sums(self, chunk: Transitions) -> tuple[Any, Any]:
        """Return WT and R side by side, and TᵀR."""
        T = self.dummies(chunk)
        weight = weights_of(chunk)
        R = sparse.csc_array((len(chunk), 0))
        if self.subjects:
            runs = self._runs(chunk)
            ends = np.append(run_starts(runs), len(chunk))
            entries = weight[:, 0] / np.sqrt(run_lengths(runs) * run_means(runs, weight)[:, 0])
            R = sparse.csc_array((entries, np.arange(len(chunk)), ends))
        return sparse.hstack([weight * T, R], format="csr"), T.T @ R

    def _runs(self, chunk: Transitions) -> Ints:
        """Label the runs of rows that share an effect."""
        labels = self.trajectories(chunk)
        if not self.halves:
            return labels
        return np.asarray(2 * labels + (in_second_half(labels) & ~self.is_forward(chunk)))


def weights_of(chunk: Transitions) -> Floats:
    """Return W as a column."""
    return chunk.row_weights[:, None]


def inverse_of_groups(T_T: Floats, sizes: Floats) -> Any:
    """Invert TᵀWMT on its span. It is diagonal if one grouping is all that is absorbed."""
    own = np.diag(T_T)
    if np.count_nonzero(T_T) == np.count_nonzero(own) > 0:
        return sparse.diags_array(1 / np.where(own > NOTHING_LEFT * sizes, own, np.inf))
    scale = 1 / np.sqrt(sizes)
    variances, directions = np.linalg.eigh(T_T * scale * scale[:, None])
    kept = variances > NOTHING_LEFT
    root = scale[:, None] * directions[:, kept]
    return (root / variances[kept]) @ root.T
