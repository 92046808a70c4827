"""The search for the decision tree with the highest total score.

`columns` has the shape (variables, states), and `scores` the shape (actions, states). A rule's
*total* is the sum, over the states, of the score of the action that it takes.

This is the problem that R's policytree solves (Sverdrup, Kanodia, Zhou, Athey and Wager, 2020,
doi:10.21105/joss.02232). Trying every pair of splits would take n² steps for each pair of
variables. Here the best second split is found for every first split at once, in n·log n.
Among many variables, that is done only for the pairs on a `shortlist`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.learners.rules.shortlist import SecondSplits, shortlist

# The search is exact up to this depth, and among so many variables.
EXACT_DEPTH = 2
MAX_EXACT_COLUMNS = 8
# As shares of the scores' total size: a gain that is only rounding, and a difference that is a tie.
_ROUNDING = 1e-12
_TIED = _ROUNDING / 10


@dataclass(frozen=True)
class Split:
    """A node of a tree: states whose `column` is at most `threshold` go `low`, and others `high`.

    A leaf is not a `Split` but an action's code.
    """

    column: int
    threshold: float
    low: "Split | int"
    high: "Split | int"


def best_tree(columns: Floats, scores: Floats, depth: int, min_gain: float = 0.0) -> Split | int:
    """Return the best tree up to `EXACT_DEPTH`. A deeper one looks that far ahead at each split.

    A split is kept only if it adds more than `min_gain` to the total.
    """
    advantages = scores - scores.max(axis=0)
    if not any(len(np.unique(values)) == len(values) for values in columns):
        # Equal states get the same action, so each distinct state is searched once.
        columns, position = np.unique(columns, axis=1, return_inverse=True)
        advantages = np.array([np.bincount(position.ravel(), weights=row) for row in advantages])
    penalty = max(min_gain, -_ROUNDING * advantages.sum())
    _, tree = _grow(columns, advantages, depth, penalty)
    return tree


def tree_actions(tree: Split | int, columns: Floats) -> Ints:
    """Return the code of the action that a tree takes in each state."""
    if not isinstance(tree, Split):
        return np.full(columns.shape[1], tree)
    is_low = columns[tree.column] <= tree.threshold
    return np.where(is_low, tree_actions(tree.low, columns), tree_actions(tree.high, columns))


def short_number(low: float, high: float) -> float:
    """Return the number with the fewest digits that is at least `low` and is below `high`."""
    middle = float(low / 2 + high / 2)
    coarsest = -math.floor(math.log10(max(abs(low), abs(high)))) - 1
    for digits in range(coarsest, coarsest + 18):
        for number in (round(middle, digits), round(float(low), digits)):
            if low <= number < high:
                # Adding 0.0 turns −0.0 into 0.0.
                return number + 0.0
    return float(low)


def _grow(columns: Floats, scores: Floats, depth: int, penalty: float) -> tuple[float, Split | int]:
    """Return the best total, less a `penalty` for each split, and the tree that has it."""
    totals = scores.sum(axis=1)
    leaf_total = totals.max()
    leaf = int(totals.argmax())
    if depth == 0 or scores.max(axis=0).sum() - penalty <= leaf_total:
        return leaf_total, leaf
    first_split = _first_split(columns, scores, looks_ahead=depth > 1, penalty=penalty)
    if first_split is None:
        return leaf_total, leaf

    column, is_low = first_split
    low_total, low = _grow(columns[:, is_low], scores[:, is_low], depth - 1, penalty)
    high_total, high = _grow(columns[:, ~is_low], scores[:, ~is_low], depth - 1, penalty)
    total = low_total + high_total - penalty
    if not total > leaf_total:
        return leaf_total, leaf
    threshold = short_number(columns[column, is_low].max(), columns[column, ~is_low].min())
    return total, Split(column, threshold, low, high)


def _first_split(
    columns: Floats, scores: Floats, looks_ahead: bool, penalty: float
) -> tuple[int, Bools] | None:
    """Return the best column to split on and the states that go low, or None if nothing varies."""
    ranks = {}
    for column, values in enumerate(columns):
        distinct, rank = np.unique(values, return_inverse=True)
        if len(distinct) > 1:
            # NumPy sorts small integers in linear time.
            ranks[column] = rank.astype(np.min_scalar_type(len(distinct)))
    if not ranks:
        return None
    later = list(ranks) if looks_ahead else []
    tried = dict.fromkeys(ranks, SecondSplits(later, later))
    if len(later) > MAX_EXACT_COLUMNS:
        tried = shortlist(ranks, scores, penalty)
    totals = {
        column: _totals_by_cut(ranks[column], seconds, ranks, scores, penalty)
        for column, seconds in tried.items()
    }
    # Cuts tie if a state between them gets one action either way. Rounding must not choose, so the
    # first of the tied cuts is taken.
    enough = max(each.max() for each in totals.values()) - _TIED * np.abs(scores).sum()
    best = next(column for column in totals if totals[column].max() >= enough)
    cut = np.argmax(totals[best] >= enough)
    return best, ranks[best] <= cut


def _totals_by_cut(
    rank: Ints, seconds: SecondSplits, ranks: Mapping[int, Ints], scores: Floats, penalty: float
) -> Floats:
    """Return the total of each cut in `rank`, if each side may be split once more."""

    def best_of_first(arrivals: Ints, later: Sequence[int]) -> Floats:
        """Return, for each t, the best total of the first t states to arrive."""
        arrived = scores.take(arrivals, axis=1)
        best: Floats = arrived.cumsum(axis=1).max(axis=0)
        for column in later:
            best = np.maximum(best, _best_split_so_far(ranks[column][arrivals], arrived) - penalty)
        return best

    order = np.argsort(rank, kind="stable")
    low_side = best_of_first(order, seconds.low)
    high_side = best_of_first(order[::-1], seconds.high)[::-1]
    cuts = np.flatnonzero(np.diff(rank[order]))
    totals: Floats = low_side[cuts] + high_side[cuts + 1]
    return totals


def _best_split_so_far(rank: Ints, scores: Floats) -> Floats:
    """Return, for each t, the total of the best split on `rank` of the first t states.

    For two actions, that comes from the highest and the lowest running sum of their difference,
    in the order of `rank`. A segment tree keeps those as states arrive. It is built one level at
    a time for all t, with each state holding what its node held just after it arrived.
    """
    order = np.argsort(rank, kind="stable")
    first_of_tie = np.searchsorted(rank[order], rank[order])
    levels = list(_children(rank))
    so_far = scores.cumsum(axis=1)
    best = np.full(len(rank), -np.inf)
    for action in range(len(scores) - 1):
        # Each row compares this action with one of the later ones.
        gains = (scores[action] - scores[action + 1 :]).take(order, axis=1)
        running = gains.cumsum(axis=1)
        # A leaf sums the gains of one rank. The last column stands for a node that is still empty.
        total = np.zeros((len(gains), len(rank) + 1))
        total[:, order] = running - (running - gains).take(first_of_tie, axis=1)
        highest = np.maximum(total, 0)
        lowest = np.minimum(total, 0)
        for left, right in levels:
            before = total.take(left, axis=1)
            highest = np.maximum(highest.take(left, axis=1), before + highest.take(right, axis=1))
            lowest = np.minimum(lowest.take(left, axis=1), before + lowest.take(right, axis=1))
            total = before + total.take(right, axis=1)
        action_goes_low = so_far[action + 1 :] + highest[:, :-1]
        action_goes_high = so_far[action] - lowest[:, :-1]
        best = np.maximum(best, np.maximum(action_goes_low, action_goes_high).max(axis=0))
    return best


def _children(rank: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Yield the left and the right child of each state's node, for each level of the segment tree.

    A child is named by the latest state to have arrived in it, or by n if it is still empty.
    """
    empty = len(rank)
    own = np.arange(empty + 1)
    for level in range(int(rank.max()).bit_length()):
        child = rank >> level
        # Within each parent the states stay in their order of arrival, in runs from one child.
        order = np.argsort(child >> 1, kind="stable")
        lined_up = child[order]
        run_ends = np.flatnonzero(lined_up[1:] != lined_up[:-1])
        run_lengths = np.diff(run_ends, prepend=-1, append=empty - 1)
        # The latest arrival in the other child ends the run before, if that has the same parent.
        is_sibling = lined_up[run_ends] >> 1 == lined_up[run_ends + 1] >> 1
        before_run = np.append(empty, np.where(is_sibling, order[run_ends], empty))
        other = np.full(empty + 1, empty)
        other[order] = before_run.repeat(run_lengths)
        is_right = np.append(child & 1, 0)
        left = np.where(is_right, other, own)
        right = own + other - left
        yield left, right
