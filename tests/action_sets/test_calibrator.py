import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlinfer import RLInferError
from rlinfer.action_sets import ThresholdCalibrator

ADVERSARIES = {
    "always just missing": lambda tau, t, rng: np.nextafter(tau, np.inf),
    "always tied": lambda tau, t, rng: tau,
    "always easiest": lambda tau, t, rng: 0.0,
    "always hardest": lambda tau, t, rng: 1.0,
    "switching": lambda tau, t, rng: float(t // 15 % 2),
    "random ties": lambda tau, t, rng: rng.integers(3) / 2,
}


@pytest.mark.parametrize("adversary", ADVERSARIES)
@settings(max_examples=25)
@given(
    alpha=st.sampled_from([0.05, 0.25, 0.5, 0.9]),
    step=st.sampled_from([0.05, 0.5, 3.0]),
    start=st.sampled_from([-1.0, 0.0, 0.5, 2.0]),
    decay=st.sampled_from([0.0, 0.6]),
    sizes=st.lists(st.integers(1, 5), min_size=1, max_size=4),
)
def test_the_miss_rate_is_tracked_at_every_prefix(adversary, alpha, step, start, decay, sizes):
    rng, most = np.random.default_rng(0), max(sizes)
    calibrator = ThresholdCalibrator(alpha, step, start, most, decay=decay)
    seen, misses = [start], []
    for t in range(1, 61):
        size = sizes[t % len(sizes)]
        margin = min(max(ADVERSARIES[adversary](calibrator.threshold, t, rng), 0.0), 1.0)
        # The second action is the target, so its score is the margin.
        missed = ~calibrator.select([[0.0, -margin]] * size).raw[:, 1]
        calibrator.update(missed)
        seen.append(margin)
        misses.extend(missed)
        theorem = most * (max(seen) - min(seen) + step) / (step * t**-decay * len(misses))
        assert calibrator.miss_rate == sum(misses) / len(misses)
        assert abs(calibrator.miss_rate - alpha) <= theorem + 1e-12
        assert theorem <= calibrator.bound * (1 + 1e-12)


def test_the_threshold_follows_the_update_rule_below_zero():
    calibrator = ThresholdCalibrator(0.25, [1.0, 0.5], batch_size=4)
    assert np.isnan(calibrator.miss_rate)
    path = []
    for misses in ([0, 0, 0, 0], [], True, [1, 1]):
        calibrator.update(misses)
        path.append(calibrator.threshold)
    assert path == [-0.25, -0.25, -0.25 + 0.5 * 0.75 / 4, -0.25 + 0.5 * 2.25 / 4]
    calibrator.select([0, 3])
    assert calibrator.bound == pytest.approx(4 * (3 + 1) / (0.5 * 7))


def test_large_batches_that_miss_are_not_offset_by_small_ones_that_hit():
    calibrator = ThresholdCalibrator(0.1, 0.1, batch_size=32)
    for _ in range(3000):
        calibrator.update([True] * 32 if calibrator.threshold < 0.5 else [False])
    assert calibrator.miss_rate == pytest.approx(0.1, abs=0.06)


def test_the_bound_holds_when_no_score_was_seen():
    calibrator = ThresholdCalibrator()
    for _ in range(200):
        calibrator.update(True)
    assert calibrator.bound >= 0.9 - 1e-12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alpha": 0}, "alpha"),
        ({"alpha": 1}, "alpha"),
        ({"alpha": np.nan}, "alpha"),
        ({"step": 0}, "step"),
        ({"step": [0.1, 0.05, 0.2]}, "rises from 0.05 to 0.2 at update 3"),
        ({"step": lambda t: 0.1}, "cannot be a function"),
        ({"decay": -0.5}, "rising step size"),
        ({"threshold": np.inf}, "threshold"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(RLInferError, match=message):
        ThresholdCalibrator(**arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.select([[99, 0], [0, np.nan]]), "row 1, action 1"),
        (lambda c: c.select([0, -np.inf]), "infinite"),
        (lambda c: c.select([0, np.nan, 1], available=[1, 1, 0]), "1 NaN"),
        (lambda c: c.select([0, -np.inf, 1], available=[1, 1, 0]), "infinite"),
        (lambda c: c.select([1e308, -1e308]), "overflow"),
        (lambda c: c.select(["1", "2"]), "numbers"),
        (lambda c: c.select([]), "at least one action"),
        (lambda c: c.select([99, 0], cap=0), "cap"),
        (lambda c: c.select([[99, 0], [1, 2]], available=[[1, 1], [0, 0]]), "no available action"),
        (lambda c: c.select([99, 0], available=[1, 1, 1]), "shape"),
        (lambda c: c.update([True, np.nan]), "only True and False"),
        (lambda c: c.update(0.5), "only True and False"),
        (lambda c: c.update("False"), "only True and False"),
        (lambda c: c.update(None), "only True and False"),
        (lambda c: c.update([[True]]), "one flag for each request"),
        (lambda c: c.update([1, 0, 1]), "batch_size=3"),
    ],
)
def test_a_refused_call_leaves_the_calibrator_as_it_was(call, message, tmp_path):
    calibrator = ThresholdCalibrator(batch_size=2)
    calibrator.update(True)
    calibrator.save(tmp_path / "before")
    with pytest.raises(RLInferError, match=message):
        call(calibrator)
    calibrator.save(tmp_path / "after")
    assert (tmp_path / "before").read_text() == (tmp_path / "after").read_text()
