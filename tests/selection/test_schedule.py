"""One schedule of actions for all subjects: what is fitted, and whether the interval covers."""

import numpy as np
import pytest
from scipy import linalg

import rlinfer as rl
from benchmarks import beyond_markov_tables as tables
from benchmarks.beyond_markov_tables import in_turn, one_schedule
from rlinfer.data.groupings import Grouping
from rlinfer.inference import shocks
from tests.shared import quiet_fit

F = "r ~ s | a | id | t"
PAIR = "always 1", "always 0"


def fitted(draw, seed=0, formula=F, **options):
    table = draw(np.random.default_rng(seed))
    return quiet_fit(table, formula, **{"policy": [0, 1], "gamma": 0.8, **options})


def header(results):
    return dict(results.summary().facts)


@pytest.mark.parametrize(
    "draw",
    [
        one_schedule(in_turn(12, 6), n=30),
        one_schedule(in_turn(12, 6), n=30, shocks=(1.0, 0.5)),
        one_schedule(in_turn(12, 6), n=30, controls=1, shocks=(1.0, 0.5)),
    ],
    ids=["no shocks", "shocks", "one control"],
)
def test_a_rollout_to_all_at_once_is_covered(draw):
    found = [fitted(draw, seed).compare(*PAIR) for seed in range(12)]
    assert sum(each.conf_low < 5 < each.conf_high for each in found) >= 11
    spread = np.std([each.estimate for each in found])
    assert np.median([each.std_error for each in found]) < 4 * spread


def test_one_step_is_the_change_in_the_mean():
    draw = one_schedule(in_turn(12, 6), shocks=(1.0, 0.0))
    results = fitted(draw, formula=tables.NO_STATE, gamma=0)
    means = draw(np.random.default_rng(0)).groupby("a").r.mean()
    assert results.compare(*PAIR).estimate == pytest.approx(means[1] - means[0])
    assert "common shocks fitted to 12 times" in header(results)["Covariance"]
    assert header(results)["Assumes"].startswith("nothing else changed when the action did")
    assert results.diagnostics.df.max() <= 10


def test_a_delayed_effect_is_read_from_the_times_after_the_switch():
    """The effect is 1, 0.5 and 0.5, and the table has hardly any noise."""
    table = one_schedule(in_turn(30, 15), n=1_000, later=0.5)(np.random.default_rng(0))
    found = quiet_fit(table, F, policy=[0, 1], gamma=0.8).compare(*PAIR)
    assert found.estimate == pytest.approx((1 + 0.5 * 0.8 + 0.5 * 0.64) / 0.2, abs=0.3)


def test_one_series_with_one_switch_has_shocks_too():
    results = fitted(one_schedule(in_turn(60, 30), n=1), formula=tables.ONE_SERIES, checks=True)
    assert not results.notes.text.str.contains("single block of time").any()
    assert "blocks of t, corrected for leverage, plus common" in header(results)["Covariance"]
    assert "Absorbed" not in header(results)


def test_alternating_actions_cannot_show_delays():
    draw = one_schedule(in_turn(12, 1))
    facts = header(fitted(draw))
    assert "Carry-over" not in facts
    assert "later effects only through the state" in facts["Assumes"]
    with pytest.raises(rl.RLInferError, match=r"`memory` must be 0 .* one schedule"):
        fitted(draw, memory=3)


def test_one_time_for_each_action_is_refused_unless_time_is_said_not_to_matter():
    draw = one_schedule(in_turn(2, 1), trait=1.0)
    options = {"formula": tables.NO_STATE, "gamma": 0}
    with pytest.raises(rl.RLInferError, match=r"cannot be told from those of time.*absorb='id'"):
        fitted(draw, **options)
    change = draw(np.random.default_rng(0)).groupby("id").r.diff()
    results = fitted(draw, absorb="id", **options)
    assert header(results)["Assumes"].startswith("there is no trend and no shock")
    found = results.compare(*PAIR)
    assert found.estimate == pytest.approx(change.mean())
    assert found.std_error == pytest.approx(change.sem(), rel=0.05)


@pytest.mark.parametrize("policy", ["optimal", "s > 0"])
def test_other_policies_are_covered(policy):
    draw = one_schedule(in_turn(20, 10), **tables.SHOCKS)
    found = fitted(draw, policy={"other": policy, "never": 0}).compare("other", "never")
    assert found.conf_low < (5 if policy == "optimal" else 2.5) < found.conf_high
    assert found.conf_low > -3


def test_the_shocks_variance_is_that_of_the_dense_model():
    rng = np.random.default_rng(0)
    count = 9
    time = np.arange(count)
    X = np.column_stack([np.ones(count), time > 3])
    means = rng.normal(size=count) + 0.3 * time
    weights = rng.normal(size=(count, 2))
    centred = weights - weights.mean(axis=0)
    likelihoods = []
    covariances = []
    for correlation in shocks._CORRELATIONS:
        R = linalg.toeplitz(correlation**time) / (1 - correlation**2)
        K = linalg.null_space(X.T)
        information = time @ K @ np.linalg.solve(K.T @ R @ K, K.T @ time)
        for prior in (0, count / information):
            V = K.T @ (R + prior * np.outer(time, time)) @ K
            P = K @ np.linalg.solve(V, K.T)
            variance = means @ P @ means / (count - 2)
            likelihoods.append(np.linalg.det(V) ** -0.5 * variance ** (1 - count / 2))
            drift = (prior * time @ P @ means) ** 2
            drift += variance * prior * (1 - prior * time @ P @ time)
            covariances.append(centred.T @ (variance * R + drift * np.outer(time, time)) @ centred)

    shares = np.full(count, 1 / count)
    found = shocks.CommonShocks.of(Grouping("t", None, 1.0 * time), shares, means, X)
    influences = np.vstack(list(found.influences(weights)))
    expected = np.average(covariances, axis=0, weights=likelihoods)
    np.testing.assert_allclose(influences.T @ influences, expected)
