"""Keeping a rule short: a question or a slope must earn its place against the scores' noise.

`columns` has a row for each variable and `scores` a row for each action; both have a column for
each state.
"""

from dataclasses import replace

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.learners.rules.tree_search import EXACT_DEPTH, Split, best_tree, tree_actions

# However sure it is, a gain must be this share of what any rule could gain over a constant one.
_LEAST_GAIN = 0.002
# A search tries many splits, so the best of them passes the usual 2 by chance.
ERRORS_FOR_A_SPLIT = 3.0
ERRORS_FOR_A_SLOPE = 2.0


def least_gain(scores: Floats) -> float:
    return float(_LEAST_GAIN * (scores.max(axis=0).sum() - scores.sum(axis=1).max()))


def is_clearly_better(one: Ints, other: Ints, scores: Floats, least: float, errors: float) -> bool:
    """Whether `one` set of actions gains more than `least`, and than so many standard `errors`."""
    states = np.arange(scores.shape[1])
    gains = scores[one, states] - scores[other, states]
    return bool(gains.sum() > max(least, errors * np.linalg.norm(gains)))


def short_tree(columns: Floats, scores: Floats, depth: int, least: float) -> Split | int:
    """Return the best tree in which every part is clearly better than a shallower one."""
    tree: Split | int = int(scores.sum(axis=1).argmax())
    for levels in range(1, depth + 1):
        if levels <= EXACT_DEPTH:
            root = best_tree(columns, scores, levels, least)
        if not isinstance(root, Split):
            continue
        is_low = columns[root.column] <= root.threshold
        low, high = (
            short_tree(columns[:, side], scores[:, side], levels - 1, least)
            for side in (is_low, ~is_low)
        )
        deeper = replace(root, low=low, high=high)
        both = tree_actions(deeper, columns), tree_actions(tree, columns)
        tree = deeper if is_clearly_better(*both, scores, least, ERRORS_FOR_A_SPLIT) else tree
    return tree
