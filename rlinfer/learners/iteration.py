"""Iterating Bellman backups with a regression until they settle."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.design.horizons import value_range
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.learners.q_function import QFunction
from rlinfer.learners.regressions import CellRegression, Regression

_MEMORY = 4
_MOST_STEPS = 3_000
# Given Q at some states, from this estimate and from the other one, returns V at those states.
Backup = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class Iteration:
    """Stops when V moves by less than `tolerance` standard deviations of the reward."""

    regression: Regression
    gamma: float
    tolerance: float
    max_iter: int | None

    def run(self, folds: Sequence[Transitions], backup_at: Callable[[States], Backup]) -> QFunction:
        """Keep one estimate for each of one or two `folds`, each the other's second opinion."""
        gamma, regression = self.gamma, self.regression
        rewards = np.concatenate([fold.reward for fold in folds])
        can_end = not all(fold.continues.all() for fold in folds)
        low, high = value_range(rewards.min(), rewards.max(), gamma, can_end)
        # Starting from the mean's value makes every iterate shift with the rewards.
        prior = rewards.mean() / (1 - np.mean([fold.discount.mean() for fold in folds]))
        unit = float(rewards.std()) or 1.0
        fitters = [regression.fitter(fold) for fold in folds]
        tables, positions = zip(*map(self._next_states, folds), strict=True)
        predictors = [regression.predictor(states) for states in tables]
        backups = [backup_at(states) for states in tables]

        ahead = [np.full(len(states), prior) for states in tables]
        history = deque([np.concatenate(ahead)], maxlen=_MEMORY + 1)
        models: list[Any] = []
        converged, first_move = False, math.inf
        most = self.max_iter or min(2 * self._steps_to(self.tolerance) + 20, _MOST_STEPS)
        for step in range(1, most + 1):
            models = [
                fit(fold.reward + fold.discount * values[at])
                for fit, fold, values, at in zip(fitters, folds, ahead, positions, strict=True)
            ]
            if converged := gamma == 0:
                break
            for index, (predict, backup) in enumerate(zip(predictors, backups, strict=True)):
                own = predict(models[index])
                values = backup(own, predict(models[1 - index]) if len(folds) == 2 else own)
                ahead[index] = np.where(np.isnan(values), prior, values).clip(low, high)
            history.append(np.concatenate(ahead))
            move = _distance(history[-1], history[-2])
            first_move = move if step == 1 else first_move
            # Trees, and a maximiser that flips, never come to rest: they jitter about one place.
            jitters = step >= max(self._steps_to(0.02), _MEMORY + 1) and (
                _distance(history[-1], history[0]) < 2 * move < first_move
            )
            if converged := gamma * move <= self.tolerance * unit or jitters:
                break
        return QFunction(regression, models, converged, 1e-9 * unit)

    def _steps_to(self, error: float) -> int:
        return math.ceil(math.log(error) / math.log(self.gamma)) if self.gamma else 1

    def _next_states(self, fold: Transitions) -> tuple[States, Ints]:
        """Return the states at which V is needed, and the position of each X′ among them."""
        if not isinstance(self.regression, CellRegression):
            return fold.states, fold.following
        cells = self.regression.table.cells(fold.states)
        _, first, position = np.unique(cells, return_index=True, return_inverse=True)
        return fold.states.take(first), position[fold.following]


def _distance(left: Floats, right: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(left - right))))
