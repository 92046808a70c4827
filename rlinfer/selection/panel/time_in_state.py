"""Recognising a clock among the state variables, such as the day of the study."""

import numpy as np

from rlinfer.data import Sample, Transitions
from rlinfer.data.states import Variable

# A clock rises on more than this share of the transitions.
_MIN_RISING = 0.05


def is_clock(rows: Transitions, variable: Variable) -> bool:
    """Tell whether a variable takes many values, never falls, and rises often."""
    if variable.levels is not None:
        return False
    values = rows.states.values(variable)
    change = values[rows.following] - values[rows.current]
    return bool((change >= 0).all() and np.mean(change > 0) > _MIN_RISING)


def holds_a_clock(rows: Transitions) -> bool:
    """Tell whether the state of these transitions holds a clock, other than the stage."""
    space = rows.states.space
    if space.stages:
        return False
    return any(is_clock(rows, variable) for variable in space.variables.values())


def state_tells_time(sample: Sample) -> bool:
    """Tell whether a sample's state holds a clock, judging by the gathered rows."""
    return holds_a_clock(sample.gather())
