"""The natural action: the one that was taken in a state, before any policy stepped in.

It is carried in columns of the states, so that it follows them into chunks and references. Its
label's code is under `NATURAL`, and each of its doses under `Dose.key`.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from rlinfer.arrays import Bools, Floats
from rlinfer.data.coding import Coding, Contents
from rlinfer.data.states import States
from rlinfer.formula import Input
from rlinfer.table.natural_actions import NATURAL as NATURAL


def natural_actions(states: States) -> Floats:
    """Return the code of the action that was taken in each state, or NaN where it is not known."""
    if NATURAL in states.columns:
        return states.columns[NATURAL]
    return np.full(len(states), np.nan)


def has_natural(states: States) -> Bools:
    """Tell whether each state's natural action is known, with all its doses."""
    return np.asarray(~np.isnan(natural_actions(states)) & ~np.isnan(states.doses).any(axis=1))


def where_known(states: States) -> States:
    """Return the states whose natural action is known."""
    is_known = has_natural(states)
    return states if is_known.all() else states.take(np.flatnonzero(is_known))


def with_natural(states: States, codes: Floats) -> States:
    """Return the same states with other natural actions. NaN stands for one that is not known."""
    return states.with_columns({NATURAL: codes})


def with_action_column(states: States, natural: Floats, key: Input) -> States:
    """Write out an action that is one column, in states that hold it only as a code or a dose."""
    actions = states.space.actions
    if actions.doses:
        coding = Coding(key.name, "float")
        values = states.doses[:, 0]
    else:
        labels = pd.Series(list(actions.labels))
        coding = Contents.of(labels).coding(key.name, "category")
        values = coding.encode(labels).take(natural.astype(int))
    space = replace(states.space, codings={**states.space.codings, key: coding})
    return States(space, {**states.columns, key: values}, len(states))
