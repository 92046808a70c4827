"""Taste and fatigue, against probabilities worked out one item at a time."""

import numpy as np
import pytest
from scipy.special import expit, logit

from rlinfer import RLInferError, recsys

HAD = [5, 7, 5]


@pytest.fixture(scope="module")
def history(model):
    history = model.starts[np.array([3])]
    for item in HAD:
        history = history.followed_by(np.array([item]), np.array([[True, False, False]]))
    return history


def cosine(model, first, second):
    a, b = model.item_vectors[[first, second]]
    return a @ b / np.sqrt((a @ a) * (b @ b))


def test_repeats_and_near_repeats_lose_log_odds(model, history):
    items = np.arange(model.n_items)
    lost = [
        0.7 * HAD.count(item) + 3 * max(sum(cosine(model, item, had) for had in HAD) / 10, 0)
        for item in items
    ]
    expected = expit(logit(model.probabilities(history, items[None])[0]) - np.c_[lost])
    tired = model.with_fatigue(repeats=0.7, near_repeats=3)
    assert tired.probabilities(history, items[None])[0] == pytest.approx(expected, rel=1e-4)
    assert min(lost) == 0 < lost[7] < lost[5]


def test_an_item_loses_probability_to_those_like_it_in_its_slate(model, history):
    tired = model.with_fatigue(repeats=0, near_repeats=0, within_slate=0.9)
    for slate in np.arange(39).reshape(-1, 3):
        likeness = [np.mean([cosine(model, i, j) for j in slate if j != i]) for i in slate]
        alone = model.probabilities(history, slate[None])[0]
        expected = np.maximum(alone - 0.9 * np.maximum(np.c_[likeness], 0), 0)
        found = tired.slate_probabilities(history, np.array([[*slate, -1]]))[0]
        assert found == pytest.approx(np.vstack([expected, np.zeros(3)]), abs=1e-6)


def test_the_verifier_knows_of_fatigue(model, history):
    tired, items = model.with_fatigue(2, 5), np.arange(model.n_items)[None]
    for epsilon in np.linspace(0, 0.9, 10):
        chances = tired.probabilities(history, items)[..., 0]
        expected = chances >= chances.max() - epsilon
        assert (tired.near_best(history, "click", epsilon) == expected).all()


def test_simulated_users_tire_of_one_item(two_kinds_of_item):
    tired = two_kinds_of_item.with_fatigue(repeats=100, near_repeats=0)
    simulator = recsys.Simulator(tired, recsys.Configuration(), users=2)
    assert [simulator.step([[0], [0]]).rewards.mean() for _ in range(3)] == [1, 0, 0]


def test_taste_scales_the_differences_between_users_and_keeps_their_mean(model):
    vectors, stronger = model.user_vectors, model.with_taste(3).user_vectors
    assert stronger[1] - stronger[0] == pytest.approx(3 * (vectors[1] - vectors[0]), abs=1e-5)
    assert stronger.mean(axis=0) == pytest.approx(vectors.mean(axis=0), abs=1e-5)


def test_each_option_has_its_own_stored_runs(model):
    models = [model, model.with_taste(2), model.with_fatigue(), model.with_fatigue(repeats=1)]
    assert len({each.fingerprint() for each in models}) == 4


def test_impossible_strengths_are_refused(model):
    with pytest.raises(RLInferError, match="`strength`"):
        model.with_taste(-1)
    with pytest.raises(RLInferError, match="`within_slate`"):
        model.with_fatigue(within_slate=2)
