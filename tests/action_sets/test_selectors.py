import numpy as np
import pytest

from rlinfer.action_sets import GreedySelector, SoftmaxSelector, UniformSelector


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (UniformSelector(), [0, 0.5, 0.5, 0]),
        (SoftmaxSelector(0.5), [0, 0.2, 0.8, 0]),
        (GreedySelector(), [0, 0, 1, 0]),
    ],
)
def test_draws_follow_the_probabilities(selector, expected):
    q_values = np.tile(1e4 + np.log([9, 1, 2, 9]), (10_000, 1))
    served = np.tile([False, True, True, False], (10_000, 1))
    assert selector.probabilities(q_values, served)[0] == pytest.approx(expected)
    draws = selector.choose(None, q_values, served, np.random.default_rng(0))
    assert set(draws) <= {1, 2}
    assert np.bincount(draws, minlength=4) / 10_000 == pytest.approx(expected, abs=0.015)
