"""The tree whose leaves' actions have the highest total score.

`columns` has a row for each variable and `scores` a row for each action; both have a column for
each state. Trying every pair of splits would take n² steps for each pair of variables. Here the
best second split is found for every first split at once, in n·log n.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Floats, Ints

EXACT_DEPTH = 2
_ROUNDING = 1e-12
_TIED = _ROUNDING / 10


@dataclass(frozen=True)
class Split:
    """States whose `column` is at most `threshold` go `low`. A leaf is an action's code."""

    column: int
    threshold: float
    low: "Split | int"
    high: "Split | int"


def best_tree(columns: Floats, scores: Floats, depth: int, least_gain: float = 0.0) -> Split | int:
    """Return the best tree up to `EXACT_DEPTH`. A deeper one looks that far ahead at each split.

    A split is kept only if it adds more than `least_gain` to the total.
    """
    columns, position = np.unique(columns, axis=1, return_inverse=True)
    scores = scores - scores.max(axis=0)
    scores = np.array([np.bincount(position.ravel(), row) for row in scores])
    return _grown(columns, scores, depth, max(least_gain, -_ROUNDING * scores.sum()))[1]


def tree_actions(tree: Split | int, columns: Floats) -> Ints:
    if not isinstance(tree, Split):
        return np.full(columns.shape[1], tree)
    sides = (tree_actions(side, columns) for side in (tree.low, tree.high))
    return np.where(columns[tree.column] <= tree.threshold, *sides)


def _grown(columns: Floats, scores: Floats, depth: int, charge: float) -> tuple[float, Split | int]:
    """Return a tree, after its total less a `charge` for each split."""
    totals = scores.sum(axis=1)
    best: tuple[float, Split | int] = totals.max(), int(totals.argmax())
    if depth == 0 or scores.max(axis=0).sum() - charge <= best[0]:
        return best
    ranks = [np.unique(column, return_inverse=True)[1] for column in columns]
    varying = {number: rank for number, rank in enumerate(ranks) if rank.any()}
    later = list(varying.values()) * (depth > 1)
    by_cut = {n: _totals_by_cut(rank, later, scores, charge) for n, rank in varying.items()}
    if not by_cut:
        return best
    # Cuts tie if a state between them gets one action either way. Rounding must not choose.
    enough = max(each.max() for each in by_cut.values()) - _TIED * np.abs(scores).sum()
    number = next(n for n, each in by_cut.items() if each.max() >= enough)
    column = columns[number]
    is_low = ranks[number] <= np.argmax(by_cut[number] >= enough)
    (low_total, low), (high_total, high) = (
        _grown(columns[:, side], scores[:, side], depth - 1, charge) for side in (is_low, ~is_low)
    )
    total = low_total + high_total - charge
    threshold = short_number(column[is_low].max(), column[~is_low].min())
    return (total, Split(number, threshold, low, high)) if total > best[0] else best


def _totals_by_cut(rank: Ints, later: Sequence[Ints], scores: Floats, charge: float) -> Floats:
    """Return the total of each cut in `rank`, if each side may be split once on any of `later`."""
    order = np.argsort(rank, kind="stable")
    sides = []
    for arrivals in (order, order[::-1]):
        arrived = scores.take(arrivals, axis=1)
        best = arrived.cumsum(axis=1).max(axis=0)
        for other in later:
            best = np.maximum(best, _best_split_so_far(other[arrivals], arrived) - charge)
        sides.append(best)
    cuts = np.flatnonzero(np.diff(rank[order]))
    totals: Floats = sides[0][cuts] + sides[1][::-1][cuts + 1]
    return totals


def _best_split_so_far(rank: Ints, scores: Floats) -> Floats:
    """Return, for each t, the total of the best split on `rank` of the first t states.

    For two actions, that comes from the highest and the lowest running sum of their difference,
    in the order of `rank`. A segment tree keeps those as states arrive. It is built one level at
    a time for all t, with each state holding what its node held just after it arrived.
    """
    rank = rank.astype(np.min_scalar_type(rank.max()))
    order = np.argsort(rank, kind="stable")
    first_of_tie = np.searchsorted(rank[order], rank[order])
    levels, so_far = list(_children(rank)), scores.cumsum(axis=1)
    best = np.full(len(rank), -np.inf)
    for action in range(len(scores) - 1):
        gains = (scores[action] - scores[action + 1 :]).take(order, axis=1)
        running = gains.cumsum(axis=1)
        # The last column stands for a node that is still empty.
        total = np.zeros((len(gains), len(rank) + 1))
        total[:, order] = running - (running - gains).take(first_of_tie, axis=1)
        highest, lowest = np.maximum(total, 0), np.minimum(total, 0)
        for left, right in levels:
            before = total.take(left, axis=1)
            highest = np.maximum(highest.take(left, axis=1), before + highest.take(right, axis=1))
            lowest = np.minimum(lowest.take(left, axis=1), before + lowest.take(right, axis=1))
            total = before + total.take(right, axis=1)
        either = np.maximum(so_far[action + 1 :] + highest[:, :-1], so_far[action] - lowest[:, :-1])
        best = np.maximum(best, either.max(axis=0))
    return best


def _children(rank: Ints) -> Iterator[tuple[Ints, Ints]]:
    """For each level, yield the latest arrival in each half of each state's node, or else n."""
    size = len(rank)
    own = np.arange(size + 1)
    for level in range(int(rank.max()).bit_length()):
        half = rank >> level
        order = np.argsort(half >> 1, kind="stable")
        lined_up = half[order]
        turns = np.flatnonzero(lined_up[1:] != lined_up[:-1])
        is_sibling = lined_up[turns] >> 1 == lined_up[turns + 1] >> 1
        before_run = np.append(size, np.where(is_sibling, order[turns], size))
        other = np.full(size + 1, size)
        other[order] = before_run.repeat(np.diff(turns, prepend=-1, append=size - 1))
        left = np.where(np.append(half & 1, 0), other, own)
        yield left, own + other - left


def short_number(low: float, high: float) -> float:
    """Return the number with the fewest digits that is at least `low` and is below `high`."""
    middle = float(low / 2 + high / 2)
    coarsest = -math.floor(math.log10(max(abs(low), abs(high)))) - 1
    for digits in range(coarsest, coarsest + 18):
        for number in (round(middle, digits), round(float(low), digits)):
            if low <= number < high:
                return number + 0.0
    return float(low)
