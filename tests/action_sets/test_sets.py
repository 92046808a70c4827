import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlinfer.action_sets import GreedySelector, ThresholdCalibrator


def naive_sets(values, available, threshold, cap):
    actions = [action for action in range(len(values)) if available[action]]
    best = max(values[action] for action in actions)
    ranked = sorted(actions, key=lambda action: best - values[action])
    raw = [action for action in ranked if best - values[action] <= threshold]
    return raw, raw[:cap], raw[:cap] or ranked[:1], ranked[:cap]


@given(
    st.integers(0, 10**6),
    st.sampled_from([-0.5, 0.0, 0.5, 1.0, 9.0]),
    st.none() | st.integers(1, 8),
    st.booleans(),
)
def test_sets_match_their_definition_and_keep_the_greedy_choice(seed, threshold, cap, masked):
    rng = np.random.default_rng(seed)
    q_values = rng.integers(-2, 3, (5, 7)) / 2
    available = (rng.random((5, 7)) < 0.5) | np.eye(5, 7, dtype=bool) | (not masked)
    q_values[~available] = np.nan
    calibrator = ThresholdCalibrator(threshold=threshold)
    sets = calibrator.select(q_values, cap, available if masked else None)
    for row in range(5):
        found = [np.flatnonzero(s[row]) for s in (sets.raw, sets.capped, sets.served, sets.top)]
        expected = naive_sets(q_values[row], available[row], threshold, cap)
        assert [each.tolist() for each in found] == [sorted(each) for each in expected]
    chosen = GreedySelector().choose(None, q_values, sets.served, rng)
    assert (chosen == np.nanargmax(q_values, axis=1)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, float])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_wide_batch_equals_a_stable_sort(dtype, order):
    q_values = np.random.default_rng(0).integers(0, 250, (20, 9000)).astype(dtype, order=order)
    expected = np.zeros(q_values.shape, bool)
    np.put_along_axis(expected, np.argsort(-q_values.astype(float), kind="stable")[:, :50], True, 1)
    assert (ThresholdCalibrator(threshold=5).select(q_values, cap=50).served == expected).all()


def test_one_state_keeps_its_shape_and_one_mask_serves_a_batch():
    calibrator = ThresholdCalibrator(threshold=1)
    assert calibrator.select([3, 1, 2], available=[0, 1, 1]).raw.tolist() == [False, True, True]
    assert calibrator.select([[3, 1], [0, 5]], available=[1, 0]).raw.tolist() == [[True, False]] * 2
    assert calibrator.select(np.empty((0, 4)), cap=2).served.shape == (0, 4)
