"""A curve's points, which share one recursion, against a fit to each shorter horizon."""

import numpy as np
import pytest

import rlinfer as rl
from rlinfer.estimators.sieve.horizons import long_run
from rlinfer.linalg.convolution import convolved

FORMULA = "reward ~ linear(x1) + linear(x2) | action | id | t"
RULES = [1, "x1 > 0", 0, 0, 0, 0, 1]


@pytest.fixture(scope="module")
def data():
    table = rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0)
    return table.assign(x1=table.x1.mask(np.random.default_rng(0).random(len(table)) < 0.05))


@pytest.mark.parametrize("model", [{"absorb": None}, {"absorb": ["id", "t"], "memory": 0.5}])
def test_the_points_before_within_and_after_a_run_are_the_shorter_fits(data, model):
    def fit(steps):
        policy = rl.sequence(RULES[:steps])
        return rl.fit(data, FORMULA, policy=policy, horizon=steps, checks=False, **model)

    curve = fit(len(RULES)).curve()
    for steps in (2, 3, 5, 7):
        shorter = fit(steps)
        expected = shorter.params.item(), shorter.bse.item(), *shorter.conf_int().iloc[0]
        np.testing.assert_allclose(curve.loc[steps], expected, rtol=1e-8)


def test_each_row_is_convolved_as_numpy_does():
    left, right = np.random.default_rng(0).normal(size=(2, 3000, 9))
    left[::3] = 0.0
    expected = [np.convolve(*pair)[:9] for pair in zip(left, right, strict=True)]
    np.testing.assert_allclose(convolved(left, right), expected, atol=1e-12)


def test_an_average_from_recycled_solutions_is_the_same(data, monkeypatch):
    def fit():
        results = rl.fit(data, FORMULA, policy=1, horizon="average", checks=False)
        return results.params.item(), results.bse.item()

    expected = fit()
    monkeypatch.setattr(long_run, "MAX_INVERTED", 0)
    np.testing.assert_allclose(fit(), expected, rtol=1e-8)
