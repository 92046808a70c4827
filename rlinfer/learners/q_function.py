"""A fitted Q-function, and the policy that is greedy for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.design.formula.rewriting import Input
from rlinfer.design.table.states import States, StateSpace
from rlinfer.learners.regressions import Regression
from rlinfer.policies.base import Policy, certain


@dataclass(frozen=True, eq=False)
class QFunction:
    """The mean of some fitted `models`. Differences below `resolution` count as ties."""

    regression: Regression
    models: Sequence[Any]
    converged: bool
    resolution: float

    def __call__(self, states: States) -> Floats:
        """Return Q for each state and action, with NaN where the data say nothing."""
        predict = self.regression.predictor(states)
        each = np.array([predict(model) for model in self.models])
        known = ~np.isnan(each)
        with np.errstate(invalid="ignore"):
            mean: Floats = np.where(known, each, 0.0).sum(axis=0) / known.sum(axis=0)
        return mean


def best_actions(q_values: Floats, available: Bools | None, resolution: float) -> Ints:
    """Return the first available action that is as good as any, preferring those with data."""
    scores = np.where(np.isnan(q_values), -np.finfo(float).max / 2, q_values)
    if available is not None:
        scores = np.where(available, scores, -np.inf)
    best: Ints = (scores >= scores.max(axis=1, keepdims=True) - resolution).argmax(axis=1)
    return best


@dataclass(frozen=True, eq=False)
class Greedy(Policy):
    name: str
    space: StateSpace
    q_function: QFunction

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.space.inputs

    def propose(self, states: States) -> Floats:
        q_function = self.q_function
        best = best_actions(q_function(states), states.available(), q_function.resolution)
        return certain(best, len(self.space.actions))
