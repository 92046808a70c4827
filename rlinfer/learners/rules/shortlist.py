"""Which pairs of variables deserve the exact search for a tree, when there are too many for all.

Every pair is tried, but only with cuts at some quantiles. The totals then come from a table of the
scores by the two variables' bins, in n steps for a pair.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Floats, Ints

_BINS = 32
# So many variables are kept for the first split, each with so many for either second split.
_FIRSTS = 4
_SECONDS = 2


@dataclass(frozen=True)
class SecondSplits:
    """The columns on which the `low` and the `high` side of a first split may be split again."""

    low: list[int]
    high: list[int]


def shortlist(ranks: Mapping[int, Ints], scores: Floats, penalty: float) -> dict[int, SecondSplits]:
    """Return the most promising columns for the first split, in order, with their second splits.

    Parameters
    ----------
    ranks : mapping
        For each column, the rank of each state's value among the distinct ones.
    scores : array of shape (actions, states)
    penalty : float
        What each split costs.
    """
    columns = np.array(list(ranks))
    bins = np.array([_binned(rank) for rank in ranks.values()])
    cells = bins + _BINS**2 * np.arange(len(columns))[:, None]
    # Only the differences between the actions matter, so the first needs no table.
    gains = np.tile(scores[1:] - scores[0], len(columns))
    totals = []
    seconds = []
    for first in bins:
        at = (cells + _BINS * first).ravel()
        tables = np.array([np.bincount(at, own, len(columns) * _BINS**2) for own in gains])
        below = tables.reshape(len(gains), -1, _BINS, _BINS).cumsum(axis=2).cumsum(axis=3)
        low = _best_second_split(below, penalty)
        high = _best_second_split(below[:, :, -1:] - below, penalty)
        by_cut = (low.max(axis=0) + high.max(axis=0))[: first.max()]
        cut = by_cut.argmax()
        totals.append(by_cut[cut])
        on_low = columns[_highest(low[:, cut], _SECONDS)]
        on_high = columns[_highest(high[:, cut], _SECONDS)]
        seconds.append(SecondSplits(on_low.tolist(), on_high.tolist()))
    return {int(columns[at]): seconds[at] for at in _highest(np.array(totals), _FIRSTS)}


def _binned(rank: Ints) -> Ints:
    """Put the states in bins of about equal size. Each of a few values has a bin to itself."""
    if rank.max() < _BINS:
        return rank.astype(np.intp)
    counts = np.bincount(rank)
    middles = counts.cumsum() - counts / 2
    return np.asarray((middles * _BINS / len(rank)).astype(np.intp)[rank])


def _best_second_split(below: Floats, penalty: float) -> Floats:
    """Return the best total of one side, for each second column and each first cut.

    `below` has the side's gains over the first action, by action, second column, first cut and
    second cut. The last of the second cuts has the whole side below it, and so is no split.
    """
    above = below[..., -1:] - below
    totals = below.max(axis=0, initial=0) + above.max(axis=0, initial=0)
    return np.asarray(np.maximum(totals.max(axis=-1) - penalty, totals[..., -1]))


def _highest(totals: Floats, count: int) -> Ints:
    """Return the positions of the highest totals, in their own order."""
    return np.sort(np.argsort(-totals, kind="stable")[:count])
