"""Columns that are worked out along a partition's episodes, and then put beside its states."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rlinfer.arrays import Array, Bools, Floats
from rlinfer.data.transitions import Partition
from rlinfer.formula import Input


def begins_episode(part: Partition) -> Bools:
    """Tell whether each transition begins an episode, even after an ending that was left out."""
    episode = np.searchsorted(part.starts, part.current, side="right")
    return np.asarray(part.is_first | (np.diff(episode, prepend=-1) != 0))


def at_states(part: Partition, before: Array, after: Array, otherwise: float) -> Floats:
    """Return a column of the states, given its value `before` and `after` each transition.

    A state that no transition leaves or reaches has the value `otherwise`.
    """
    column = np.full(len(part.states), float(otherwise))
    column[part.following[part.has_next]] = after[part.has_next]
    column[part.current] = before
    return column


def with_columns(part: Partition, columns: Mapping[Input, Floats]) -> Partition:
    """Return the partition with more columns in its states, which its unused rows share."""
    states = part.states.with_columns(columns)
    dropped = None if part.dropped is None else replace(part.dropped, states=states)
    unrewarded = None if part.unrewarded is None else replace(part.unrewarded, states=states)
    return replace(part, states=states, dropped=dropped, unrewarded=unrewarded)
