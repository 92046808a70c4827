"""Bellman backups with a regression: to their fixed point, or backwards from a last step."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.design.horizons import value_range
from rlinfer.design.table.sample import Census
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.learners.q_function import QFunction
from rlinfer.learners.regressions import CellRegression, Regression

_MEMORY = 4
MOST_STEPS = 3_000
# Small moves that set no new low in so many steps are a cycle among near ties, and no progress.
_LONGEST_CYCLE = 50
# With no discount, values are held within what so many times the usual length could give.
_LONGEST = 20
# Given Q at some states, from this estimate and from the other one, returns V at those states.
Backup = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class Iteration:
    """Stops when V moves by less than `tolerance` standard deviations of the reward.

    It keeps one estimate for each of one or two folds, each the other's second opinion.
    """

    regression: Regression
    gamma: float
    tolerance: float
    max_iter: int | None

    def run(self, folds: Sequence[Transitions], backup_at: Callable[[States], Backup]) -> QFunction:
        """Return the fixed point."""
        sweeps = _Sweeps(self.regression, folds, backup_at)
        census, usual = sweeps.census, float(np.mean([fold.discount.mean() for fold in folds]))
        usual = min(usual, 1 - 1 / MOST_STEPS) if self.gamma == 1 else usual
        rate = self.gamma if self.gamma < 1 and np.ndim(folds[0].gamma) == 0 else usual
        bounds = census.total_range(_LONGEST / (1 - usual))
        if (highest := census.discount) < 1:
            bounds = value_range(
                census.lowest_reward, census.highest_reward, highest, census.has_terminal
            )
        # Starting from the mean's value makes every iterate shift with the rewards.
        prior = sweeps.rewards.mean() / (1 - usual)
        history = deque([np.full(sweeps.size, prior)], maxlen=_MEMORY + 1)
        models: list[Any] = []
        converged, first_move, earlier = False, math.inf, history[0]
        enough = _steps_to(self.tolerance, rate) + 10
        # A policy may last far longer than the data's trajectories, if only an ending discounts.
        most = 2 * enough if self.gamma < 1 else MOST_STEPS
        for step in range(1, (self.max_iter or min(most, MOST_STEPS)) + 1):
            models = sweeps.fitted(history[-1])
            if converged := rate == 0:
                break
            history.append(np.nan_to_num(sweeps.values(models), nan=prior).clip(*bounds))
            move = _distance(history[-1], history[-2])
            first_move = move if step == 1 else first_move
            jitters = step >= _steps_to(0.02, rate) and _jitters(history, first_move)
            if converged := rate * move <= self.tolerance * sweeps.unit or jitters:
                break
            if step % enough == 0:
                # Small moves that lead nowhere for so long are a cycle among near ties.
                drift, earlier = _distance(history[-1], earlier), history[-1]
                if converged := step > enough and drift < 2 * move and move < sweeps.unit:
                    break
        return sweeps.q_function(models, converged)

    def backwards(
        self,
        folds: Sequence[Transitions],
        backup_at: Callable[[States], Backup],
        inertia: float = 0.0,
    ) -> Iterator[QFunction]:
        """Yield Q with 1, 2, … steps to go. It has `converged` once each step adds as the last did.

        V keeps the share `inertia` of its last value, which stills the cycles of a periodic chain.
        """
        sweeps = _Sweeps(self.regression, folds, backup_at)
        ahead, length, first_move = np.zeros(sweeps.size), 0.0, math.inf
        gains, least = deque([ahead], maxlen=_MEMORY + 1), (math.inf, 0)
        for step in count(1):
            models, length = sweeps.fitted(ahead), 1 + sweeps.census.discount * length
            values = sweeps.values(models)
            known = values[~np.isnan(values)]
            values = np.nan_to_num(values, nan=known.mean() if len(known) else 0.0)
            gains.append(values.clip(*sweeps.census.total_range(length)) - ahead)
            ahead = ahead + (1 - inertia) * gains[-1]
            move = _distance(gains[-1], gains[-2])
            first_move = move if step == 2 else first_move
            least = min(least, (move, step))
            cycles = step - least[1] >= _LONGEST_CYCLE and move < sweeps.unit
            jitters = cycles or (step >= 10 * _MEMORY and _jitters(gains, first_move))
            yield sweeps.q_function(
                models, step > 1 and (move <= self.tolerance * sweeps.unit or jitters)
            )


class _Sweeps:
    """The regressions of some folds, prepared once. V stands in one vector for all of them."""

    def __init__(
        self,
        regression: Regression,
        folds: Sequence[Transitions],
        backup_at: Callable[[States], Backup],
    ) -> None:
        self.regression, self.folds = regression, folds
        self.census = Census.merge(list(map(Census.of, folds)))
        self.rewards = np.concatenate([fold.reward for fold in folds])
        self.unit = float(self.rewards.std()) or 1.0
        self.fitters = [regression.fitter(fold) for fold in folds]
        tables, positions = zip(*map(self._next_states, folds), strict=True)
        *firsts, self.size = np.cumsum([0, *map(len, tables)])
        self.positions = [first + at for first, at in zip(firsts, positions, strict=True)]
        self.predictors = [regression.predictor(states) for states in tables]
        self.backups = [backup_at(states) for states in tables]

    def fitted(self, ahead: Floats) -> list[Any]:
        """Regress Y + g·V(X′) in each fold."""
        each = zip(self.fitters, self.folds, self.positions, strict=True)
        return [fit(fold.reward + fold.discount * ahead[at]) for fit, fold, at in each]

    def values(self, models: Sequence[Any]) -> Floats:
        """Return V, with NaN where the data say nothing."""
        found = []
        for index, (predict, backup) in enumerate(zip(self.predictors, self.backups, strict=True)):
            own = predict(models[index])
            found.append(backup(own, predict(models[1 - index]) if len(models) == 2 else own))
        return np.concatenate(found)

    def q_function(self, models: Sequence[Any], converged: bool) -> QFunction:
        return QFunction(self.regression, models, bool(converged), 1e-9 * self.unit)

    def _next_states(self, fold: Transitions) -> tuple[States, Ints]:
        """Return the states at which V is needed, and the position of each X′ among them."""
        if not isinstance(self.regression, CellRegression):
            return fold.states, fold.following
        cells = self.regression.table.cells(fold.states)
        _, first, position = np.unique(cells, return_index=True, return_inverse=True)
        return fold.states.take(first), position[fold.following]


def _steps_to(error: float, rate: float) -> int:
    return math.ceil(math.log(error) / math.log(rate)) if rate else 1


def _jitters(history: Sequence[Floats], first_move: float) -> bool:
    """Trees, and a maximiser that flips, never come to rest: they jitter about one place."""
    move = _distance(history[-1], history[-2])
    return len(history) > _MEMORY and _distance(history[-1], history[0]) < 2 * move < first_move


def _distance(left: Floats, right: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(left - right))))
