"""A regressor's critic, which must settle in a few backups at any discount."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import rlinfer as rl
from rlinfer.estimators.backups import MOST_BACKUPS
from tests.shared import quiet_fit

FORMULA = "reward ~ slow + quick | action | id | t"
RATES = np.array([0.95, 0.3])


@pytest.fixture(scope="module")
def table():
    def step(rng, state, action):
        x = np.array([state["slow"], state["quick"]])
        following = RATES[:, None] * x + rng.normal(0, [[0.05], [0.5]], x.shape)
        return dict(zip(state, following, strict=True)), x.sum(axis=0) + action

    def initial(rng, n):
        return {"slow": rng.normal(size=n), "quick": rng.normal(size=n)}

    def behavior(state):
        return np.full((len(state["slow"]), 2), 0.5)

    return rl.environments.Environment(initial, step, [0, 1], behavior).simulate(600, 8, seed=0)


def fitted_models(table, kind, **options):
    found = []

    class Recorded(kind):
        def fit(self, X, y):
            found.append(super().fit(X, y))
            return self

    quiet_fit(table, FORMULA, method=rl.DRL(regressor=Recorded(), folds=2), **options)
    return found


@pytest.mark.parametrize("gamma", [0.5, 0.9, 0.99])
def test_a_few_backups_reach_the_exact_slopes(table, gamma):
    """Five plain backups would give the slow variable 4.4 at γ = 0.99, where it has 16.8."""
    models = fitted_models(table, LinearRegression, policy="quick > -9", gamma=gamma)
    assert len(models) <= 2 * MOST_BACKUPS
    assert models[-1].coef_ == pytest.approx(1 / (1 - gamma * RATES), rel=0.06)


def test_trees_that_never_rest_are_fitted_a_bounded_number_of_times(table):
    models = fitted_models(table, DecisionTreeRegressor, policy="quick > 0", gamma=0.9999)
    assert 4 < len(models) <= 4 * MOST_BACKUPS


def test_the_value_follows_a_change_in_the_rewards_unit(table):
    method = rl.DRL(regressor=LinearRegression(), folds=2)
    plain, moved = (
        quiet_fit(data, FORMULA, policy="quick > 0", gamma=0.9, method=method)
        for data in (table, table.assign(reward=1e6 + 1e3 * table.reward))
    )
    assert (moved.params.item() - 1e7) / 1e3 == pytest.approx(plain.params.item(), rel=1e-6)
    assert moved.bse.item() / 1e3 == pytest.approx(plain.bse.item(), rel=1e-6)


@pytest.mark.parametrize("reward", [0.0, 3.0])
def test_a_constant_reward_has_its_exact_value(table, reward):
    method = rl.DRL(regressor=DecisionTreeRegressor(), folds=2)
    results = quiet_fit(table.assign(reward=reward), FORMULA, policy=1, gamma=0.9, method=method)
    assert results.params.item() == pytest.approx(10 * reward)
