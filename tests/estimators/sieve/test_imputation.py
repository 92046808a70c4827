"""Rows whose next state was not seen."""

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.naive import kron
from tests.naive_methods import LINEAR, phi
from tests.shared import assert_same, quiet_fit

GAMMA = 0.8


def naive(table, features, choose):
    """The value at the first row's state, as a function of the rows' weights. All is dense."""
    rows = table.to_dict("records")
    after = [
        b if b and (b["id"], b["t"]) == (a["id"], a["t"] + 1) else None
        for a, b in zip(rows, [*rows[1:], None], strict=True)
    ]
    xi = np.array([kron(np.eye(2)[int(row["action"])], features(row)) for row in rows])

    def loading(row):
        return kron(np.eye(2)[choose(row)], features(row))

    going_on = ~table.terminal.to_numpy()
    seen = going_on & [row is not None for row in after]
    ahead = np.array([loading(b or a) for a, b in zip(rows, after, strict=True)])
    rewards = table.reward.to_numpy()
    regressors = np.column_stack([xi, rewards])

    def value(weights):
        root = np.sqrt(weights)[:, None]
        slopes = np.linalg.lstsq((root * regressors)[seen], (root * ahead)[seen], rcond=None)[0]
        imputed = np.where(seen[:, None], ahead, regressors @ slopes)
        instrument = xi.T * weights
        system = instrument @ (xi - GAMMA * going_on[:, None] * imputed)
        return loading(rows[0]) @ np.linalg.solve(system, instrument @ rewards)

    return value


@pytest.fixture
def censored(scenario_b):
    rng = np.random.default_rng(0)
    table = scenario_b.simulate(25, 6, seed=3).dropna()
    table = table[rng.random(len(table)) > 0.1].reset_index(drop=True)
    return table.assign(terminal=rng.random(len(table)) < 0.15, high=table.x1 > 0)


@pytest.mark.parametrize(
    ("formula", "features"),
    [(LINEAR, phi), ("reward ~ high | action | id | t", lambda row: np.eye(2)[int(row["high"])])],
)
def test_the_value_and_its_influence_are_the_naive_ones(censored, formula, features):
    value = naive(censored, features, lambda row: int(row["high"]))
    policy = "x1 > 0" if formula == LINEAR else "high"
    options = {"terminal": "terminal", "gamma": GAMMA, "reference": censored.head(1), "step": 1}
    results = quiet_fit(censored, formula, policy=policy, cov_type="HC0", **options)
    ones, nudges = np.ones(len(censored)), 1e-6 * np.eye(len(censored))
    influence = [(value(ones + nudge) - value(ones - nudge)) / 2e-6 for nudge in nudges]
    assert results.nobs == len(censored)
    assert results.params.item() == pytest.approx(value(ones), abs=1e-9)
    assert results.bse.item() == pytest.approx(np.linalg.norm(influence), rel=1e-6)


def test_a_constant_hazard_gives_its_exact_risk():
    # Of 100 subjects, 10 die in the first period and 9 in the second, which is the last.
    first = pd.DataFrame({"id": range(100), "t": 0, "dead": np.arange(100) < 10})
    second = first[~first.dead].assign(t=1, dead=lambda d: d.id < 19)
    table = pd.concat([first, second]).assign(action=0)
    results = quiet_fit(table, "dead ~ 1 | action | id | t", terminal="dead", gamma=0.9)
    assert results.params["behavior"] == pytest.approx(0.1 / (1 - 0.9 * 0.9))
    assert "imputed for 81" in str(results.summary())


def test_impute_is_what_terminal_does(censored):
    options = {"policy": [1, "behavior"], "step": 1}
    marked = quiet_fit(censored.assign(terminal=False), LINEAR, terminal="terminal", **options)
    assert_same(marked, quiet_fit(censored, LINEAR, missing="impute", **options))
    paired = censored.join(censored[["x1", "x2"]].shift(-1).add_prefix("next_"))
    paired.loc[paired.t.diff(-1).ne(-1) | paired.id.diff(-1).ne(0), "next_x2"] = np.nan
    later = {"x1": "next_x1", "x2": "next_x2"}
    assert_same(marked, quiet_fit(paired, LINEAR, missing="impute", next_state=later, **options))


def test_a_state_whose_future_was_never_seen_is_unsupported():
    table = pd.DataFrame({"id": np.arange(200) // 2, "t": np.arange(200) % 2, "action": 0})
    table = table.assign(reward=1.0 + table.t, stage=table.t.map({0: "a", 1: "b"}))
    results = quiet_fit(table, "reward ~ stage | action | id | t", missing="impute", gamma=0.2)
    assert results.diagnostics.support["behavior"] == pytest.approx(1 - 0.2**2)


@pytest.mark.parametrize("learner", ["fqi", "ggq"])
def test_a_learner_keeps_the_survivors(learner):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(40_000) // 2, "t": np.arange(40_000) % 2})
    table = table.assign(action=rng.integers(2, size=40_000), dead=rng.random(40_000) < 0.1)
    table = table[table.groupby("id").dead.cumsum() == table.dead]
    model = rl.ValueModel(table, "dead ~ 1 | action | id | t", terminal="dead")
    q_values = model.learn(learner, gamma=0.9).q_values(table.head(1))
    np.testing.assert_allclose(q_values, 0.1 / (1 - 0.9 * 0.9), atol=0.02)


def leaving_after_bad_rewards(n, periods):
    """The reward is the shock to the next state, and the state is the mean of the outcome."""
    rng = np.random.default_rng(0)
    x, is_there, rows = rng.normal(size=n), np.ones(n, bool), []
    for t in range(periods):
        reward, action = rng.normal(size=n), rng.integers(2, size=n)
        row = {"x": x, "action": action, "reward": reward, "use": x + rng.normal(size=n)}
        rows.append(pd.DataFrame({"id": range(n), "t": t} | row)[is_there])
        is_there = is_there & (rng.random(n) > 0.4 * (reward < 0))
        x = 0.5 * x + reward
    return pd.concat(rows)


@pytest.mark.parametrize(
    "options",
    [{}, {"horizon": 4}, {"stationary": False, "horizon": 4}, {"method": "drl"}],
)
def test_an_outcome_allows_for_leaving_after_a_bad_reward(options):
    table, formula = leaving_after_bad_rewards(3_000, 6), "reward ~ linear(x) | action | id | t"
    options = {"policy": 1, "gamma": GAMMA, "missing": "impute", "absorb": None} | options
    results = quiet_fit(table, formula, outcomes=["use"], **options)
    assert_same(results, quiet_fit(table, formula, **options))
    # If nobody left, the state would keep its mean of 0, and so would the outcome.
    use = results.outcome("use")
    assert abs(use.params.item()) < 3 * use.bse.item() < 0.6


@pytest.mark.parametrize("options", [{}, {"absorb": "id"}, {"method": "drl"}])
def test_an_outcome_that_repeats_the_reward_is_imputed_as_that_is(options):
    table, formula = leaving_after_bad_rewards(200, 8), "reward ~ linear(x) | action | id | t"
    options = {"policy": 1, "missing": "impute", "outcomes": {"again": "1 * reward"}} | options
    results = quiet_fit(table, formula, **options)
    assert_same(results, results.outcome("again"))
