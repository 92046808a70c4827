"""Fixed effects of subjects, and of times or other groups, which have dummies T."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Floats, Ints
from rlinfer.data import Transitions
from rlinfer.data.groupings import Grouping

# A function with less than this share of its variation left has none but rounding.
NOTHING_LEFT = 1e-9
# The jackknife needs trajectories of at least so many transitions, however few the subjects are.
MIN_FOR_JACKKNIFE = 5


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

    def codes(self, chunk: Transitions) -> list[Ints]:
        """Return, for each grouping, the column of T in which each row has its 1."""
        firsts = accumulate(map(len, self.groupings), initial=0)
        each = zip(self.groupings, firsts, strict=False)
        return [first + grouping.of_rows(chunk) for grouping, first in each]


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
