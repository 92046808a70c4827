"""Fitted Q-iteration, single and double."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from rlinfer.arguments import number_in, whole_number
from rlinfer.arrays import Floats
from rlinfer.design.basis import Basis, Cells
from rlinfer.design.horizons import Horizon
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.learners.induction import INDUCTIONS
from rlinfer.learners.iteration import Backup, Iteration
from rlinfer.learners.q_function import QFunction, best_actions
from rlinfer.learners.regressions import check_regressor, regression_for
from rlinfer.policies import Policy


@dataclass(frozen=True)
class FQI:
    """Fitted Q-iteration: regress Y + γ·max Q(X′, a) on the state, by action, until it settles.

    Parameters
    ----------
    regressor : scikit-learn regressor, optional
        Cloned for each action. By default the regression is on the formula's sieve.
    max_iter : int, optional
        By default, twice the steps that the discount needs to reach `tolerance`, plus 20; at
        most 3,000.
    tolerance : float
        The change in the values, in standard deviations of the reward, at which to stop.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=40, horizon=50, seed=0)
    >>> optimal = rl.Optimal(learner=rl.FQI())
    >>> rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=optimal).params.index.tolist()
    ['optimal']
    """

    regressor: Any = None
    max_iter: int | None = None
    tolerance: float = 1e-4
    title: ClassVar[str] = "fitted Q-iteration"

    def __post_init__(self) -> None:
        check_regressor(self.regressor)
        number_in("tolerance", self.tolerance, 0, 1)
        if self.max_iter is not None:
            whole_number("max_iter", self.max_iter)

    def learn(self, rows: Transitions, basis: Basis | Cells, gamma: float, seed: int) -> QFunction:
        regression = regression_for(basis, self.regressor, seed)
        iteration = Iteration(regression, gamma, self.tolerance, self.max_iter)
        return iteration.run(self._folds(rows, gamma, seed), _greedy_backup)

    def _plan(self, rows: Transitions, basis: Basis | Cells, horizon: Horizon, seed: int) -> Policy:
        """Learn under one of the horizons in `INDUCTIONS`."""
        regression = regression_for(basis, self.regressor, seed)
        iteration = Iteration(regression, horizon.gamma, self.tolerance, self.max_iter)
        folds = self._folds(rows, horizon.gamma * (horizon.steps != 1), seed)
        backwards = partial(iteration.backwards, folds, _greedy_backup)
        return INDUCTIONS[type(horizon)](backwards, rows, horizon, self.max_iter)

    def _folds(self, rows: Transitions, gamma: float, seed: int) -> list[Transitions]:
        return [rows]


@dataclass(frozen=True)
class DoubleFQI(FQI):
    """Double FQI: two estimates, on random halves. One picks the maximiser, the other values it.

    That removes the optimism of a maximum over noisy estimates. The arguments are `FQI`'s.

    Examples
    --------
    >>> DoubleFQI(max_iter=50)
    DoubleFQI(regressor=None, max_iter=50, tolerance=0.0001)
    """

    title: ClassVar[str] = "double fitted Q-iteration"

    def _folds(self, rows: Transitions, gamma: float, seed: int) -> list[Transitions]:
        if gamma == 0 or len(rows) < 4:
            return [rows]
        # Dealing each action's rows in turn gives both halves the same share of every action.
        stage = rows.stage if rows.states.space.stages else 0 * rows.action
        dealt = np.lexsort((np.random.default_rng(seed).random(len(rows)), rows.action, stage))
        return [rows.take(np.sort(dealt[half::2])) for half in (0, 1)]


def _greedy_backup(states: States) -> Backup:
    available, rows = states.available(), np.arange(len(states))

    def backup(own: Floats, other: Floats) -> Floats:
        best = best_actions(own, available, 0.0)
        values = other[rows, best]
        return np.where(np.isnan(values), own[rows, best], values)

    return backup
