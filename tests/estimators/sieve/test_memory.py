"""The trace and the multi-step recursion: against a naive twin, and the estimators they equal."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import rlinfer as rl
from benchmarks import beyond_markov_tables as tables
from tests.naive_panel import NaivePanel
from tests.shared import assert_same, quiet_fit

LINEAR = "r ~ linear(s) | a | id | t"
POLICIES = {
    "always": (1, lambda s: 1.0),
    "rule": ("s > 0", lambda s: 1.0 * (s > 0)),
    "behavior": ("behavior", None),
}
VALUES = {
    "discounted": ({"gamma": 0.8}, lambda twin: twin.discounted()),
    "four steps": ({"horizon": 4, "gamma": 0.9}, lambda twin: twin.over(4)),
    "average": ({"horizon": "average"}, lambda twin: twin.average()),
}


def observed(table):
    """Leave only the state on each subject's last row, and on any row before a gap."""
    goes_on = table.groupby("id").t.diff(-1) == -1
    return table.assign(a=table.a.where(goes_on), r=table.r.where(goes_on))


@pytest.fixture(scope="module")
def ragged():
    """Trajectories of 3 to 12 transitions, a few with a gap."""
    table = tables.linear(24, 13)(np.random.default_rng(0))
    table = table[table.t <= np.where(table.id < 4, 3 + table.id % 2, 7 + table.id % 6)]
    return observed(table[(table.id % 10 != 9) | (table.t != 4)])


@pytest.mark.parametrize("absorb", [(), ("t",), ("id",), ("id", "t")], ids=str)
@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize("policy", POLICIES)
def test_the_value_is_the_twins(ragged, policy, value, absorb):
    written, function = POLICIES[policy]
    options, solve = VALUES[value]
    found = quiet_fit(ragged, LINEAR, policy=written, absorb=absorb, memory=3, **options)
    forward_below = 5 if "id" in absorb else 0
    twin = NaivePanel(ragged, function, options.get("gamma", 1.0), 0.75, absorb, forward_below)
    assert found.params.item() == pytest.approx(solve(twin)[0], abs=1e-9)


@pytest.mark.parametrize("absorb", [(), ("id",)], ids=str)
@pytest.mark.parametrize("value", ["discounted", "four steps"])
def test_the_clustered_error_is_the_twins(ragged, value, absorb):
    """At one state there is no error from the first states, and HC0 scales no row."""
    options, solve = VALUES[value]
    table = ragged.assign(s=ragged.s.mask(ragged.t == 0, 0.5))
    options = options | {"policy": "s > 0", "absorb": absorb, "memory": 3, "cov_type": "HC0"}
    influence = quiet_fit(table, LINEAR, **options).influence().groupby("id").influence.sum()
    twin = NaivePanel(table, POLICIES["rule"][1], options["gamma"], 0.75, absorb, 5 * len(absorb))
    np.testing.assert_allclose(influence, solve(twin)[1], atol=1e-9)


def test_a_long_horizon_counts_twenty_later_rewards_directly():
    table = observed(tables.linear(4, 30)(np.random.default_rng(1)))
    found = quiet_fit(table, LINEAR, policy=1, horizon=24, absorb=None, memory=10)
    twin = NaivePanel(table, lambda s: 1.0, 1.0, 10 / 11)
    assert found.params.item() == pytest.approx(twin.over(24)[0], abs=1e-9)


def test_one_arm_for_each_subject_is_arellano_and_bovers_estimator():
    """The slopes come from forward deviations, and the arms' levels from the subjects' means."""
    table = observed(tables.linear(40, 9, tables.arms)(np.random.default_rng(0)))
    found = quiet_fit(table, LINEAR, policy=[0, 1], gamma=0.8, absorb="id", memory=0)
    rows = table.assign(ahead=table.groupby("id").s.shift(-1)).dropna()
    rows["step"] = rows.s - 0.8 * rows.ahead

    def deviations(column):
        later = 7 - rows.t
        means = (column[::-1].groupby(rows.id).cumsum() - column) / later.clip(lower=1)
        demeaned = column - column.groupby(rows.id).transform("mean")
        return later / (later + 1) * (column - means) + 1e-3 * demeaned

    # The other arm's slope enters each equation, since a row's next state is valued under one.
    for arm in (0, 1):
        centred = rows.s - rows.s.groupby(rows.a).transform("mean")
        Z = np.column_stack([centred * (rows.a == k) for k in (0, 1)])
        D = [rows.s * (rows.a == k) - 0.8 * rows.ahead * (k == arm) for k in (0, 1)]
        slopes = np.linalg.solve(
            Z.T @ np.column_stack([deviations(x) for x in D]), Z.T @ deviations(rows.r)
        )
        level = (rows.r - slopes[arm] * rows.step)[rows.a == arm].mean() / 0.2
        expected = level + slopes[arm] * table.s[table.t == 0].mean()
        assert found.params.iloc[arm] == pytest.approx(expected, abs=1e-9)


@pytest.fixture(scope="module")
def staged():
    return tables.first_stage_acts_at_the_last(np.random.default_rng(0))


def by_stage(table):
    return [own.set_index("id") for _, own in table.groupby("t")]


def test_by_stage_it_is_g_estimation(staged):
    """Robins's recursion: take the later actions' effects out of the outcome, and regress."""
    stages = by_stage(staged)
    outcome = 0.0
    for rows in stages[::-1]:
        rows = rows.assign(y=rows.r + outcome)
        fit = smf.ols("y ~ a * s", rows).fit()
        outcome = rows.y + (1 - rows.a) * (fit.params["a"] + fit.params["a:s"] * rows.s)
    found = quiet_fit(staged, LINEAR, policy=1, stationary=False)
    assert "all the later rewards" in dict(found.summary().facts)["Carry-over"]
    assert found.params.item() == pytest.approx(outcome.mean(), abs=1e-9)


def test_one_decision_and_then_the_behavior_is_a_local_projection(staged):
    """Where all act alike after the first stage, each reward is regressed on the first row."""
    table = staged.assign(a=staged.a.where(staged.t == 0, 0))
    first, *_ = stages = by_stage(table)
    projections = [smf.ols("y ~ a * s", first.assign(y=rows.r)).fit() for rows in stages]
    effects = [fit.params["a"] + fit.params["a:s"] * first.s.mean() for fit in projections]
    policies = {"once": rl.sequence([1, 0, 0]), "never": 0}
    found = quiet_fit(table, LINEAR, policy=policies, stationary=False, memory=1e12)
    curve = found.curve("once", versus="never").estimate
    np.testing.assert_allclose(curve, np.cumsum(effects), atol=1e-9)


def test_over_a_horizon_it_is_the_regression_of_the_corrected_return():
    """R = Y + V(X′) + e′, with e′ = 0 at the end. The trajectories are too short for any lags."""
    table = observed(tables.linear(150, 5, trait=0)(np.random.default_rng(2)))
    rows = table.assign(ahead=table.groupby("id").s.shift(-1)).dropna()
    onward, later_error = 0.0, 0.0
    for _ in range(3):
        target = rows.r + onward
        X = np.column_stack([np.ones(len(rows)), rows.s, rows.a, rows.a * rows.s])
        # The constant is its own instrument, and the later errors enter through centred ones.
        later = (X - X.mean(axis=0)).T @ np.broadcast_to(later_error, len(rows))
        beta = np.linalg.solve(X.T @ X, X.T @ target + later)
        error = target - X @ beta + later_error
        later_error = error.groupby(rows.id).shift(-1).fillna(0.0)
        onward = beta[0] + beta[2] + (beta[1] + beta[3]) * rows.ahead
    expected = beta[0] + beta[2] + (beta[1] + beta[3]) * table.s[table.t == 0].mean()
    found = quiet_fit(table, LINEAR, policy=1, horizon=3, absorb=None, memory=1e12)
    assert found.params.item() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "value", [{"gamma": 0.8}, {"horizon": 4}, {"gamma": 1}, {"stationary": False}], ids=str
)
def test_with_endings_and_censoring_an_influence_is_what_more_weight_does(value):
    rng = np.random.default_rng(3)
    table = tables.linear(120, 4, trait=0)(rng)
    table["end"] = rng.random(len(table)) < special.expit(table.s - 1.5)
    table = table[table.groupby("id").end.cumsum() == table.end]
    options = {"policy": "s > 0", "terminal": "end", "reference": {"s": 0.5}, "memory": 4}
    options |= value | {"absorb": None, "cov_type": "HC0"}
    results = quiet_fit(table, LINEAR, **options)
    influence = results.influence().groupby("id").influence.sum()
    for subject in influence.abs().nlargest(2).index:
        heavier = table.assign(w=1 + 1e-5 * (table.id == subject))
        change = quiet_fit(heavier, LINEAR, weights="w", **options).params - results.params
        assert change.item() / 1e-5 == pytest.approx(influence[subject], rel=0.02)


@pytest.mark.parametrize("value", [{"gamma": 0.8}, {"horizon": 5}], ids=str)
def test_a_table_of_cells_equals_its_indicators(ragged, value):
    table = ragged.assign(high=ragged.s > 0)
    options = {"policy": [1, "behavior"], "absorb": ["id", "t"], "memory": 3, **value}
    cells = quiet_fit(table, "r ~ high | a | id | t", **options)
    assert_same(cells, quiet_fit(table, "r ~ linear(1.0 * high) | a | id | t", **options))


@pytest.mark.parametrize("value", [{"gamma": 0.8}, {"horizon": 5}], ids=str)
def test_chunks_change_nothing(ragged, value, monkeypatch):
    options = {"policy": ["s > 0", "behavior"], "checks": True, **value}
    whole = quiet_fit(ragged, LINEAR, **options)
    for module in ("states", "transitions"):
        monkeypatch.setattr(f"rlinfer.data.{module}.CHUNK", 11)
    assert_same(whole, quiet_fit(ragged, LINEAR, **options))


def test_the_discount_caps_the_decay(ragged):
    def fit(memory):
        return quiet_fit(ragged, LINEAR, policy=1, gamma=0.5, memory=memory)

    assert_same(fit(1), fit(7.5))
    assert_same(fit(1), fit("auto"))
    assert abs(fit(1).params.item() - fit(0.5).params.item()) > 1e-3


@pytest.mark.parametrize("memory", [-1, np.nan, np.inf, "long", None, True, [3]], ids=str)
def test_a_bad_memory_is_refused(ragged, memory):
    with pytest.raises(rl.RLInferError, match='`memory` must be "auto", or a finite number'):
        rl.fit(ragged, LINEAR, memory=memory)


def test_a_weighting_method_has_no_memory(ragged):
    with pytest.raises(rl.RLInferError, match=r"`memory` must be 0 or left out.*only the sieve"):
        rl.fit(ragged, LINEAR, policy=1, method="drl", memory=2)


@pytest.mark.parametrize("value", [{"gamma": 0.8}, {"horizon": 3}], ids=str)
def test_every_analysis_rests_on_the_same_fit(value):
    table = tables.response_in_the_state(np.random.default_rng(0))
    table["r"] += 0.5 * table.groupby("id").a.shift(2, fill_value=0)
    results = quiet_fit(table, "r ~ s | a | id | t", policy=[0, 1], **value)
    assert {"Carry-over", "Interactions"} <= dict(results.summary().facts).keys()
    pair = "always 1", "always 0"
    whole = results.compare(*pair).estimate
    groups = results.compare_by(*pair, "s > -2").table.estimate
    share = (table.s[table.t == 0] > -2).mean()
    assert groups @ np.array([1 - share, share]) == pytest.approx(whole)
    bounds = results.sensitivity(*pair)
    assert (bounds.lower + bounds.upper) / 2 == pytest.approx(whole)
    assert 0 < results.sensitivity(*pair).benchmark("s").cf_y < 1
    q = results.q_values({"s": 0.0}, "always 1").estimate.iloc[1]
    assert q == pytest.approx(results.predict({"s": 0.0}, "always 1").estimate.item())
    assert "earlier actions[" in " ".join(results.coefficients("always 1").term)
    if "horizon" in value:
        assert results.curve(pair[0], versus=pair[1]).estimate.iloc[-1] == pytest.approx(whole)


def test_a_learner_heeds_a_harm_that_the_state_does_not_show():
    model = rl.ValueModel(tables.later_harm(0.2)(np.random.default_rng(0)), "r ~ s | a | id | t")
    states = pd.DataFrame({"s": np.linspace(-1.5, 1.5, 31)})
    assert model.learn(gamma=0.8)(states).mean() < 0.1
    assert model.learn(gamma=0.8, memory=0)(states).mean() > 0.9


@pytest.mark.parametrize("is_dose", [True, False])
def test_a_slope_that_goes_with_a_subjects_usual_action_is_not_taken_for_the_actions(is_dose):
    rng = np.random.default_rng(0)
    shape = 60, 20
    a = rng.normal(size=(60, 1)) + rng.normal(size=shape)
    a = a if is_dose else 1 * (a > 0)
    # The first states are far below the usual ones, so a false interaction would show in the value.
    s = rng.normal(size=shape) + np.linspace(-2, 2, 20)
    noise = 1e-6 * rng.normal(size=shape)
    table = tables.long_table(s=s, a=a, r=0.5 * a + s * a.mean(axis=1, keepdims=True) + noise)
    policies = {"more": "a + 0.2", "less": "behavior"} if is_dose else {"more": 1, "less": 0}
    results = quiet_fit(table, LINEAR, policy=policies, gamma=0)
    assert "mean action" in dict(results.summary().facts)["Interactions"]
    expected = 0.1 if is_dose else 0.5
    assert results.compare("more", "less").estimate == pytest.approx(expected, abs=1e-4)
