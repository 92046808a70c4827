"""Fitted Q-iteration, single and double."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from rlinfer.arguments import number_in, true_or_false, whole_number
from rlinfer.arrays import Ints
from rlinfer.basis import Basis
from rlinfer.data.transitions import Transitions
from rlinfer.estimands.horizons import Average, Horizon
from rlinfer.learners.q_learning.candidates import BasisWithCandidates
from rlinfer.learners.q_learning.dose_sweeps import DoseSweeps
from rlinfer.learners.q_learning.induction import INDUCTIONS
from rlinfer.learners.q_learning.iteration import backwards, settled
from rlinfer.learners.q_learning.linear_sweeps import LinearSweeps, linear_sweeps
from rlinfer.learners.q_learning.policy_iteration import fixed_point
from rlinfer.learners.q_learning.q_function import Greedy, QFunction
from rlinfer.learners.q_learning.regressions import UserRegression, check_regressor
from rlinfer.learners.q_learning.shrinkage import shrinker
from rlinfer.learners.q_learning.sweeps import Sweeps, UserSweeps
from rlinfer.policies import OPTIMAL, Policy

# The best policy for a discount this near 1 is the best in the long run. Unlike the equation of the
# average itself, its equation has one solution even where some states never lead to the others.
_ALMOST_ONE = 1 - 1e-5


@dataclass(frozen=True)
class FQI:
    """Fitted Q-iteration: regress Y + γ·max Q(X′, a) on the state, by action, until it settles.

    On a sieve or a table it gets there by policy iteration, in a few steps whatever γ is. If the
    action has a dose, the maximum is over the doses that were seen in like states.

    Parameters
    ----------
    regressor : scikit-learn regressor, optional
        Cloned for each action. By default the regression is on the formula's sieve, as it must be
        for a dose.
    max_iter : int, optional
        The most steps. By default 3,000; with a `regressor`, no more than twice those that the
        discount needs to reach `tolerance`, plus 20.
    tolerance : float, default 1e-4
        The change in the values, in standard deviations of the reward, at which to stop.

    References
    ----------
    Ernst, D., Geurts, P. and Wehenkel, L. (2005). Tree-based batch mode reinforcement learning.
    *Journal of Machine Learning Research*, 6, 503-556.

    Lagoudakis, M. G. and Parr, R. (2003). Least-squares policy iteration. *Journal of Machine
    Learning Research*, 4, 1107-1149.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=30, horizon=20, seed=0)
    >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
    >>> policy = model.learn(gamma=0.5, learner=rl.FQI())
    >>> policy({"x1": [-1.0, 1.0], "x2": [0.0, 0.0]}).tolist()
    [0, 1]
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

    def learn(self, rows: Transitions, basis: Basis, gamma: float, seed: int) -> QFunction:
        """Fit the optimal Q-function to some transitions.

        `Optimal` and `ValueModel.learn` call this, with rows and a basis that they have prepared.

        Parameters
        ----------
        rows : Transitions
            The transitions to learn from, each with its discount.
        basis : SplineBasis or Cells
            The functions of the state on which Q is fitted.
        gamma : float
            The discount factor.
        seed : int
            The seed of anything random in the fit.

        Returns
        -------
        QFunction
            Called with states, it gives Q for each action. It says whether it `converged`.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("B").simulate(n=30, horizon=20, seed=0)
        >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
        >>> policy = model.learn(gamma=0.5, learner=rl.FQI())
        >>> policy.q_values({"x1": [1.0], "x2": [0.0]}).round(1).values.tolist()
        [[-0.1, 2.3]]
        """
        sweeps = self._sweeps(rows, basis, self._folds(rows, gamma, seed), seed)
        if isinstance(sweeps, LinearSweeps):
            return fixed_point(sweeps, self.tolerance, self.max_iter)
        return settled(sweeps, self.tolerance, self.max_iter)

    def _plan(self, rows: Transitions, basis: Basis, horizon: Horizon, seed: int) -> Policy:
        """Learn under one of the horizons in `INDUCTIONS`."""
        if isinstance(horizon, Average) and self.regressor is None:
            lasting = replace(rows, gamma=_ALMOST_ONE, reward=rows.reward - rows.reward.mean())
            return Greedy(OPTIMAL, rows.states.space, self.learn(lasting, basis, _ALMOST_ONE, seed))
        gamma = 0.0 if horizon.steps == 1 else horizon.gamma
        folds = self._folds(rows, gamma, seed)
        steps = partial(backwards, self._sweeps(rows, basis, folds, seed), self.tolerance)
        return INDUCTIONS[type(horizon)](steps, rows, horizon, self.max_iter)

    def _sweeps(self, rows: Transitions, basis: Basis, folds: list[Ints], seed: int) -> Sweeps:
        if isinstance(basis, BasisWithCandidates):
            return DoseSweeps(basis, rows, folds)
        if self.regressor is None:
            return linear_sweeps(basis, rows, folds)
        return UserSweeps(UserRegression(self.regressor, seed), rows, folds)

    def _folds(self, rows: Transitions, gamma: float, seed: int) -> list[Ints]:
        return [np.arange(len(rows))]


@dataclass(frozen=True)
class DoubleFQI(FQI):
    """Double FQI: two estimates, on random halves. One picks the maximiser, the other values it.

    That removes the optimism of a maximum over noisy estimates. It is the default learner.

    Parameters
    ----------
    regressor : scikit-learn regressor, optional
        Cloned for each action and half. By default the regression is on the formula's sieve.
    max_iter : int, optional
        The most steps, as in `FQI`.
    tolerance : float, default 1e-4
        The change in the values, in standard deviations of the reward, at which to stop.
    shrink : bool, default True
        Whether to shrink each action's advantage towards a constant, as far as cross-validation
        says, so that variables that do not matter cannot sway the policy. A dose is also drawn
        towards the usual one, as far as it is in doubt. A `regressor` is left to regularise itself.

    References
    ----------
    van Hasselt, H. (2010). Double Q-learning. *Advances in Neural Information Processing Systems*,
    23, 2613-2621.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("B").simulate(n=30, horizon=20, seed=0)
    >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
    >>> policy = model.learn(gamma=0.5, learner=rl.DoubleFQI(shrink=False))
    >>> policy({"x1": [-1.0, 1.0], "x2": [0.0, 0.0]}).tolist()
    [0, 1]
    """

    shrink: bool = field(default=True, kw_only=True)
    title: ClassVar[str] = "double fitted Q-iteration"

    def __post_init__(self) -> None:
        super().__post_init__()
        true_or_false("shrink", self.shrink)

    def _sweeps(self, rows: Transitions, basis: Basis, folds: list[Ints], seed: int) -> Sweeps:
        sweeps = super()._sweeps(rows, basis, folds, seed)
        if self.shrink and isinstance(sweeps, LinearSweeps):
            sweeps.refit = shrinker(basis, rows, sweeps)
        return sweeps

    def _folds(self, rows: Transitions, gamma: float, seed: int) -> list[Ints]:
        if gamma == 0 or len(rows) < 4:
            return super()._folds(rows, gamma, seed)
        # Dealing each action's rows in turn gives both halves the same share of every action.
        stage = rows.stage
        # The groups take turns in the order in which they first occur, whatever their names.
        groups = pd.factorize(stage * len(rows.states.space.actions) + rows.action)[0]
        shuffled = np.argsort(np.random.default_rng(seed).random(len(rows)))
        is_second = np.zeros(len(rows), dtype=bool)
        is_second[shuffled[np.argsort(groups[shuffled], kind="stable")[1::2]]] = True
        return [np.flatnonzero(~is_second), np.flatnonzero(is_second)]
