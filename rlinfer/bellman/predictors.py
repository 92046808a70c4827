"""The columns E that predict a censored next state, beside the basis.

They are the reward, since it may be why a subject left. For the same reason a further outcome keeps
the formula's reward among them.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import STAGE, Transitions
from rlinfer.formula import Input
from rlinfer.table import Design

Predictors = Callable[[Transitions], Floats]


class _Carried(Enum):
    """Names a column of the states, as no table's column can."""

    REWARD = "reward"


_MAIN_REWARD = Input(_Carried.REWARD)


def for_outcome(design: Design, index: int) -> Design:
    """Return the design of a further outcome, with the formula's reward if imputing needs it."""
    summary = design.sample.summary
    if summary.censored:
        middle = (summary.lowest_reward + summary.highest_reward) / 2
        design = replace(design, parts=design.parts.view(partial(_carrying_reward, middle)))
    return design.of_outcome(index)


def known_rewards(chunk: Transitions) -> Floats:
    """Return the reward as a column; and the formula's beside it, if this is a further outcome."""
    main = chunk.states.columns.get(_MAIN_REWARD)
    if main is None:
        return chunk.reward[:, None]
    return np.column_stack([chunk.reward, main[chunk.current]])


def by_stage(chunk: Transitions, columns: Floats) -> Floats:
    """Give each stage a slope of its own."""
    if STAGE not in chunk.states.columns:
        return columns
    is_at = chunk.stage[:, None] == np.arange(chunk.states.space.stages)
    return np.hstack([column[:, None] * is_at for column in columns.T])


def rewards_alone(chunk: Transitions) -> Floats:
    """Return the default predictors E: the rewards, with a slope for each stage."""
    return by_stage(chunk, known_rewards(chunk))


def _carrying_reward(stand_in: float, part: Any) -> Any:
    """Put each row's reward beside its state.

    A row with no reward gets a `stand_in`, since a sensitivity analysis puts such rows back.
    """
    rewards = np.full(len(part.states), stand_in)
    rewards[part.current] = part.reward
    return replace(part, states=part.states.with_columns({_MAIN_REWARD: rewards}))
