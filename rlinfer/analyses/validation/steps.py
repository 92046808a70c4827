"""Where each transition stands in its episode, and the rows of a long table that are shown."""

import numpy as np

from rlinfer.arrays import Ints
from rlinfer.data import Transitions
from rlinfer.data.runs import run_firsts, running_sums

_MAX_SHOWN = 24


def steps(part: Transitions) -> Ints:
    """Return the step from 0 of each of a partition's transitions, or −1 where it is not known.

    A table with stages or terminal events has counted them, with late entry and across gaps. In any
    other they are counted from the subject's first transition, up to its first gap.
    """
    if part.states.step is not None:
        return part.states.step[part.current].astype(int)
    first = run_firsts(part.subject)
    is_gap = ~part.joined & (np.arange(len(part)) > first)
    is_after_gap = is_gap | (running_sums(part.subject, is_gap.astype(float)) > 0)
    return np.where(is_after_gap, -1, part.position.astype(int) - part.position[first])


def some_steps(count: int, most: int = _MAX_SHOWN) -> Ints:
    """Return the positions of all the steps, or of the `most` that are evenly spread."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))
