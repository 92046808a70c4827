"""Every estimator and learner beside the sieve, against its row-by-row twin."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import rlinfer as rl
from tests import naive_methods as naive
from tests.naive_methods import LINEAR
from tests.shared import quiet_fit

SOFT = rl.epsilon_greedy("x1 > 0", 0.4)
CORNERS = pd.DataFrame({"x1": [0.0, 1.0, 0.0], "x2": [0.0, 0.0, 1.0]})


def soft(row):
    return np.array([0.2, 0.8] if row["x1"] > 0 else [0.8, 0.2])


@pytest.fixture(scope="module")
def study(scenario_b):
    return scenario_b.simulate(n=48, horizon=15, seed=21, propensity=True)


def assert_equal(results, value, variance):
    assert results.params.item() == pytest.approx(value, abs=1e-9)
    assert results.bse.item() ** 2 == pytest.approx(variance, abs=1e-9)


def coefficients(learned):
    at_corners = learned.q_values(CORNERS).to_numpy().T
    return np.column_stack([at_corners[:, 0], at_corners[:, 1:] - at_corners[:, :1]])


def test_drl(study):
    method = rl.DRL(propensity="propensity", folds=3)
    results = quiet_fit(study, LINEAR, policy=SOFT, method=method, gamma=0.6)
    assert_equal(results, *naive.drl(study, soft, 0.6, 3))


@pytest.mark.parametrize(
    ("method", "folds"),
    [
        (rl.IPW(propensity="propensity", normalize=False), None),
        (rl.AIPW(propensity="propensity", normalize=False, folds=3), 3),
    ],
)
def test_importance_weighting(study, method, folds):
    terms = naive.importance_weighting(study, soft, 0.6, folds)
    results = quiet_fit(study, LINEAR, policy=SOFT, method=method, gamma=0.6)
    assert_equal(results, terms.mean(), terms.var(ddof=1) / len(terms))


@pytest.mark.parametrize("learner", [rl.FQI, partial(rl.DoubleFQI, shrink=False)])
def test_fitted_q_iteration(study, learner):
    steps = naive.steps_of(study)
    halves = [steps] if learner is rl.FQI else naive.random_halves(steps)
    with pytest.warns(rl.RLInferWarning, match="converge"):
        learned = rl.ValueModel(study, LINEAR).learn(learner(LinearRegression(), 4), gamma=0.6)
    np.testing.assert_allclose(coefficients(learned), naive.fitted_q(halves, 0.6, 4), atol=1e-9)


@pytest.mark.parametrize("learner", [rl.FQI, partial(rl.DoubleFQI, shrink=False)])
def test_policy_iteration_ends_where_the_sweeps_do(study, learner):
    steps = naive.steps_of(study)
    halves = [steps] if learner is rl.FQI else naive.random_halves(steps)
    learned = rl.ValueModel(study, LINEAR).learn(learner(tolerance=1e-9), gamma=0.8)
    np.testing.assert_allclose(coefficients(learned), naive.fitted_q(halves, 0.8, 90), atol=1e-7)


def test_greedy_gradient_q_learning(study):
    found = coefficients(rl.ValueModel(study, LINEAR).learn("ggq", gamma=0.6))
    steps = naive.steps_of(study)
    assert naive.projected_error(steps, found, 0.6) < 1e-12
    np.testing.assert_allclose(found, naive.fitted_q([steps], 0.6, 60), atol=1e-7)


@pytest.mark.parametrize("weights", ["past", "block"])
def test_save(study, weights):
    def learn(earlier):
        fitted = naive.fitted_q([naive.steps_of(earlier)], 0.6, 3)
        return lambda row: np.eye(2)[np.argmax(fitted @ naive.phi(row))]

    table = study.assign(wave=np.digitize(study.id, [11, 23, 38]))
    blocks = [ids.unique() for _, ids in table.groupby("wave").id]
    optimal = rl.Optimal(rl.FQI(LinearRegression(), max_iter=3), "wave", weights)
    results = quiet_fit(table, LINEAR, policy=optimal, gamma=0.6, reference=CORNERS)
    assert_equal(results, *naive.save(table, blocks, learn, 0.6, CORNERS, weights))
