import copy

import numpy as np
import pytest

from rlinfer import RLInferError
from rlinfer.action_sets import SoftmaxSelector, ThresholdCalibrator
from rlinfer.finite import FiniteMDP


def test_the_session_bound_holds(mdp, rng):
    optimal = mdp.horizon_q_values(8)
    critic, proxy = optimal + rng.normal(0, 0.05, (2, *optimal.shape))
    result = mdp.session_bound(8, critic, proxy, 0.05, step=0.5 / np.arange(1, 9) ** 0.3, cap=2)
    assert result.holds
    assert result.actual >= -1e-12
    assert abs(result.terms["miss_rate"] - 0.1) <= result.terms["tracking"]


def test_the_session_value_equals_a_walk_over_every_path():
    rng = np.random.default_rng(3)
    mdp = FiniteMDP(rng.dirichlet([1, 1], (2, 3)), rng.random((2, 3)), 0.5, [0.3, 0.7])
    critic, selector = rng.random((2, 3)), SoftmaxSelector(0.5).probabilities

    def walk(state, calibrator, left):
        sets = calibrator.select(critic[state], cap=2)
        calibrator = copy.copy(calibrator)
        calibrator.update(not sets.raw[mdp.rewards[state].argmax()])
        later = [walk(each, calibrator, left - 1) if left > 1 else 0 for each in (0, 1)]
        values = mdp.rewards[state] + mdp.transitions[state] @ later
        return selector(critic[state], sets.served) @ values

    expected = mdp.initial @ [walk(state, ThresholdCalibrator(0.3, 0.4), 6) for state in (0, 1)]
    result = mdp.session_bound(
        6, critic, mdp.rewards, alpha=0.3, step=0.4, cap=2, selector=selector
    )
    assert result.terms["value"] == pytest.approx(expected, abs=1e-12)


def test_the_session_bound_equals_its_formula_worked_by_hand():
    mdp = FiniteMDP(np.ones((1, 2, 1)), [[1, 0]], 0.5, [1])
    assert mdp.horizon_q_values(2).tolist() == [[[2, 1]], [[1, 0]]]
    result = mdp.session_bound(2, mdp.horizon_q_values(2), mdp.rewards, 0.25, threshold=1, step=1)
    # Both actions are served at first, and the best alone after that.
    assert result.actual == pytest.approx(0.5)
    assert result.bound == pytest.approx(2 * (0.9 * 0.25 + 0.1 + 0.25 + 0.75 * (1 + 1) / 2))
    with pytest.raises(RLInferError, match="never rise"):
        mdp.session_bound(2, mdp.rewards, mdp.rewards, step=[0.1, 0.2])
