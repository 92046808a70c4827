"""Delayed effects, against a regression in statsmodels, exact tables, and known effects."""

import io
import pickle
from functools import cache
from itertools import product

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from scipy import signal, special

import rlinfer as rl
from rlinfer.analyses.delayed.pre_trend import against_sign_flips
from tests.naive_delayed import (
    first_adoption_step,
    local_projection,
    shifted,
    with_hindsight,
    with_past,
)

FORMULA = "y ~ linear(x) | a | id | t"
TWO_WAY = ["id", "t"]
assert_close = np.testing.assert_allclose


def long(**columns):
    """Make a table of arrays with a row for each subject."""
    n, length = np.shape(columns["y"])
    cells = {name: np.broadcast_to(cell, (n, length)).ravel() for name, cell in columns.items()}
    return pd.DataFrame(
        {"id": np.arange(n).repeat(length), "t": np.tile(range(length), n), **cells}
    )


def lasting(action, decay=0.5):
    """Return what actions add to the rewards, if each adds decay^k after k steps."""
    return signal.lfilter([1.0], [1.0, -decay], action, axis=1)


def fitted(table, formula=FORMULA, **options):
    with rl.errors.silenced():
        return rl.fit(table, formula, **{"policy": [0, 1], "checks": False, **options})


def design_of(effects):
    return dict(effects.summary().facts)["Design"]


@cache
def trial(n=120, length=9):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (n, length))
    a = 1 * (rng.random((n, length)) < special.expit(x))
    y = 5 + rng.normal(size=(n, 1)) + x + lasting(a * (1 + x)) + rng.normal(size=(n, length))
    subject = np.arange(n)[:, None]
    return long(x=x, a=a, y=y, w=1.0, survey=1 + subject % 3, site=subject // 4)


# Against statsmodels


@pytest.mark.parametrize("step", [0, 2])
def test_a_step_is_a_regression_given_the_past(step):
    table = with_hindsight(with_past(trial()))
    found = fitted(trial(), absorb=TWO_WAY).delayed_effects(1, 0, step).table.loc[step]
    outcome = shifted(table, "y", step)
    controls = "last_y + mean_y + mean_a"
    twin = local_projection(table, outcome, controls, ["t", "last"], instrument="z")
    assert_close([found.estimate, found.std_error], twin)


def test_weights_clusters_and_gaps():
    table = trial()
    table = table[(table.t % 8 == 0) | ((table.id + 3 * table.t) % 7 > 0)]
    results = fitted(table, absorb="t", weights="survey", cluster="site")
    found = results.delayed_effects("always 1", "always 0", [2]).table.loc[2]
    rows = with_past(table).assign(w=table.survey)[[*table, "last"]]
    twin = local_projection(rows, shifted(rows, "y", 2), "1", ["t", "last"], cluster="site")
    assert_close([found.estimate, found.std_error], twin)


def test_a_backward_step_is_of_a_reward_less_what_came_before_it():
    table = with_past(trial())[[*trial(), "last"]]
    found = fitted(trial(), absorb="t").delayed_effects(1, 0, [-2]).table.loc[-2]
    table["surprise"] = smf.ols("y ~ C(t) + x + a + I(last == 1)", table).fit().resid
    twin = local_projection(table, shifted(table, "surprise", -2), "1", ["t", "last"])
    assert_close([found.estimate, found.std_error], twin)


def test_rewards_are_zero_after_a_terminal_event():
    table = trial(300, 5).assign(ends=lambda d: (d.y > 7.5) & (d.t < 4))
    table = table[table.groupby("id").ends.cumsum() - table.ends == 0]
    found = fitted(table, terminal="ends").delayed_effects(1, 0, [2]).table.loc[2]
    rows = with_past(table)[[*table, "last"]]
    outcome = np.where(rows.t <= 2, np.nan_to_num(shifted(rows, "y", 2)), np.nan)
    twin = local_projection(rows, outcome, "1", ["t", "last"])
    assert_close([found.estimate, found.std_error], twin)


# Staggered adoption


def staggered(start, length=12):
    """Return a table with no noise, whose effects grow, and most for the early adopters."""
    start = np.asarray(start)[:, None]
    t = np.arange(length)
    effect = np.maximum(t - start + 1, 0) * 12 / start
    return long(
        a=1 * (t >= start),
        y=3 * np.cos(start) + np.sin(np.arange(len(start)))[:, None] + t**1.5 + effect,
    )


@pytest.mark.parametrize("state", ["1", "lag(y)"])
def test_growing_effects_keep_their_sign_where_two_way_effects_reverse_it(state):
    start = np.repeat([2, 6, 11], [18, 18, 6])
    table = staggered(start)
    assert smf.ols("y ~ a + C(id) + C(t)", table).fit().params["a"] < 0
    results = fitted(table, f"y ~ {state} | a | id | t", absorb=TWO_WAY)
    found = results.delayed_effects(1, 0, range(-1, 8)).table.estimate
    truth = [0.0] + [(k + 1) * np.mean(12 / start[start + k < 11]) for k in range(8)]
    assert_close(found, truth, atol=1e-7)


def test_late_entry_and_the_always_treated_leave_it_exact():
    start = np.repeat([4, 7, 99, 1], 6)
    table = staggered(start)
    table = table[table.t >= np.where(table.id % 2, 1, 2 + (table.id > 5))]
    found = fitted(table, "y ~ 1 | a | id | t", absorb=TWO_WAY).delayed_effects(1, 0, [0, 3])
    assert_close(found.table.estimate, np.array([1, 4]) * np.mean([12 / 4, 12 / 7]))


def test_without_subject_effects_it_is_a_mean_of_differences_in_means():
    start = np.repeat([2, 4, 5, 99], [5, 7, 6, 8])
    table = staggered(start, 8)
    table["y"] += np.random.default_rng(0).normal(size=len(table))
    found = fitted(table, "y ~ 1 | a | id | t", absorb="t").delayed_effects(1, 0, [2])
    y = table.y.to_numpy().reshape(-1, 8)
    gaps = [y[start == g, g + 2].mean() - y[start > g + 2, g + 2].mean() for g in (2, 4, 5)]
    assert_close(found.table.estimate, np.average(gaps, weights=[5, 7, 6]))


def test_the_level_is_carried_forward_by_a_penalty():
    rng = np.random.default_rng(0)
    trait = rng.normal(size=(150, 1))
    x = trait + rng.normal(size=(150, 7))
    a = np.maximum.accumulate(rng.random(x.shape) < 0.3 * special.expit(trait), axis=1)
    table = long(x=x, a=1 * a, y=trait + x + a + rng.normal(size=x.shape))
    found = fitted(table, absorb=TWO_WAY).delayed_effects(1, 0, 0).table.estimate[0]
    assert_close(found, first_adoption_step(table), rtol=1e-5)


def test_a_state_that_is_nearly_a_trait_costs_adoption_little_precision():
    """Levels lie far apart and converge, and adoption is at random."""
    rng = np.random.default_rng(0)
    series = 20 * rng.normal(size=(300, 1)) * 0.99 ** np.arange(10)
    series += np.cumsum(rng.normal(size=series.shape), axis=1)
    a = np.arange(9) >= rng.integers(1, 15, (300, 1))
    table = long(x=series[:, :-1], a=1 * a, y=series[:, 1:])
    error = fitted(table, absorb=TWO_WAY).delayed_effects(1, 0, 0).table.std_error[0]
    assert error < 1.3 / np.sqrt(a.any(axis=1).sum())


def test_one_cluster_of_adopters_gives_no_interval():
    table = staggered(np.repeat([5, 99], [8, 16])).assign(site=lambda d: d.id // 8)
    table["y"] += np.random.default_rng(0).normal(size=len(table))
    results = fitted(table, "y ~ 1 | a | id | t", cluster="site", absorb=TWO_WAY)
    with pytest.warns(rl.RLInferWarning, match="no interval at step 0"):
        assert results.delayed_effects(1, 0, 0).table.notna().sum(axis=1).tolist() == [1]


def test_a_lone_adopter_gives_an_estimate_and_no_interval():
    table = staggered(np.repeat([2, 8, 99], [1, 6, 6]))
    table["y"] += np.random.default_rng(0).normal(size=len(table))
    results = fitted(table, "y ~ 1 | a | id | t")
    with pytest.warns(rl.RLInferWarning, match="no interval at step 6|no estimate at step 11"):
        found = results.delayed_effects(1, 0, [0, 6, 11]).table
    assert found.notna().sum(axis=1).tolist() == [4, 1, 0]


# Known effects, in tables so large that a bias would show


def assert_near(effects, truth, within):
    assert_close(effects.table.estimate, truth, atol=within)
    assert (np.abs(effects.table.estimate - truth) < 3.5 * effects.table.std_error).all()


def test_adoption_may_follow_both_a_dip_and_a_trait():
    """Neither a difference in differences nor a lagged reward alone would allow for that."""
    rng = np.random.default_rng(0)
    trait = rng.normal(size=(6000, 1))
    series = 2 * trait + rng.normal(size=(6000, 9))
    chance = 0.25 * special.expit(-(series[:, :-1] - 3 * trait))
    a = np.maximum.accumulate(rng.random(chance.shape) < chance, axis=1)
    y = series[:, 1:] + a
    table = long(x=np.hstack([series[:, :1], y[:, :-1]]), a=1 * a, y=y)
    assert_near(fitted(table, gamma=0).delayed_effects(1, 0, [-2, 0, 2]), [0, 1, 1], 0.06)


def test_an_action_that_follows_a_trait_has_no_nickell_bias():
    rng = np.random.default_rng(0)
    trait = rng.normal(size=(4000, 1))
    a = 1 * (rng.random((4000, 8)) < special.expit(1.5 * trait))
    y = trait + lasting(a, 0.8) + rng.normal(0, 0.5, a.shape)
    table = long(a=a, y=y)
    effects = fitted(table, "y ~ linear(lag(y)) | a | id | t").delayed_effects(1, 0, [-1, 0, 1])
    assert "own later ones" in design_of(effects)
    assert_near(effects, [0, 1, 0.8], 0.12)
    rows = table.assign(later=shifted(table, "y", 1), x=shifted(table, "y", -1)).dropna()
    within = (rows - rows.groupby("id").transform("mean")).assign(t=rows.t)
    assert smf.ols("later ~ a + x + C(t)", within).fit().params["a"] < 0.6


def test_a_sticky_action_is_credited_with_the_actions_that_it_brings_about():
    rng = np.random.default_rng(0)
    a = np.cumsum(rng.random((2000, 8)) < 0.2, axis=1) % 2
    table = long(a=a, y=a + rng.normal(0, 0.1, a.shape))
    effects = fitted(table, "y ~ 1 | a | id | t", absorb="t").delayed_effects(1, 0, range(3))
    assert_near(effects, [1, 0.6, 0.36], 0.03)
    assert_close(effects.details.later_action, effects.table.estimate, atol=0.01)


def test_leaving_after_a_good_reward_is_weighted_for():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 2, (8000, 4))
    y = lasting(a + 0.6 * rng.normal(size=a.shape), 0.9)
    leaves = rng.random(a.shape) < special.expit(1.2 * y - 2.5)
    table = long(a=a, y=y)[(np.cumsum(leaves, axis=1) == leaves).ravel()]
    effects = fitted(table, "y ~ 1 | a | id | t", absorb="t").delayed_effects(1, 0, [2])
    assert_near(effects, [0.81], 0.06)
    later = table.assign(later=shifted(table, "y", 2)).dropna()
    assert smf.ols("later ~ a + C(t)", later).fit().params["a"] < 0.7


def test_a_rule_is_judged_in_the_states_where_it_acts():
    results = fitted(trial(2000, 6), policy={"rule": "x > 0", "never": 0}, gamma=0)
    assert_near(results.delayed_effects("rule", "never", [0, 1]), [0.75, 0.375], 0.06)
    treated = trial(2000, 6).eval("a * (1 + x)").mean()
    assert_near(results.delayed_effects("behavior", 0, [0, 1]), [treated, treated / 2], 0.06)


def test_doses_and_shifts():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (500, 8))
    dose = 2 + 0.5 * x + rng.uniform(-1.5, 1.5, x.shape)
    table = long(x=x, a=dose, y=x + lasting(3 * dose - dose**2 / 2) + rng.normal(0, 0.1, x.shape))
    results = fitted(table, "y ~ x | a | id | t", policy={"up": "a + 0.2"}, gamma=0)
    assert_near(results.delayed_effects(3, 1, [0, 1]), [2, 1], 0.15)
    assert_near(results.delayed_effects("up", "behavior", [0, 1]), [0.18, 0.09], 0.02)
    with pytest.raises(rl.RLInferError, match="nothing shows the effect of 9"):
        results.delayed_effects(9, 1)


def test_one_long_series_and_what_the_one_step_model_implies():
    """The reward persists and the action's effect does not, which misleads the one-step model."""
    rng = np.random.default_rng(0)
    a = rng.integers(0, 2, (1, 20_000))
    table = long(a=a, y=a + lasting(rng.normal(0, 0.5, a.shape), 0.9))
    effects = fitted(table, "y ~ lag(y) | a | 1 | t").delayed_effects(1, 0, [0, 1])
    assert_near(effects, [1, 0], 0.04)
    assert "blocks" in dict(effects.summary().facts)["Covariance"]
    persistence = smf.ols("y ~ a + y.shift()", table).fit().params.iloc[-1]
    assert_close(effects.details.one_step, [1, persistence], atol=0.03)


def test_the_pre_trend_test_finds_a_hidden_cause_but_not_the_state():
    rng = np.random.default_rng(0)
    series = lasting(rng.normal(size=(300, 13)), 0.7)
    x = series[:, :-1]
    a = 1 * (rng.random(x.shape) < special.expit(1.5 * x))
    table = long(x=x, a=a, y=series[:, 1:])
    assert fitted(table, "y ~ x | a | id | t").delayed_effects(1, 0).pre_trend.p_value > 0.01
    assert fitted(table, "y ~ 1 | a | id | t").delayed_effects(1, 0).pre_trend.p_value < 1e-6


@pytest.mark.parametrize("tails", [2, 30])
def test_the_pre_trend_test_is_near_that_of_all_the_sign_flips(tails):
    scores = 0.5 + np.random.default_rng(0).standard_t(tails, (16, 3))
    sums = np.array(list(product([1, -1], repeat=16))) @ scores
    statistics = (sums @ np.linalg.inv(scores.T @ scores) * sums).sum(axis=1)
    found = against_sign_flips(scores)
    assert_close(3 * found.statistic, statistics[0])
    assert_close(found.p_value, np.mean(statistics >= statistics[0]), atol=0.02)
    assert against_sign_flips(scores[:3]).df_num == 0


# Options


@cache
def of_the_trial():
    return fitted(trial(), absorb=TWO_WAY)


def test_unavailable_decisions_are_left_out():
    table = trial().assign(free=lambda d: (d.id + d.t) % 3 > 0, a=lambda d: d.a * d.free)
    found = fitted(table, absorb="t", available="free").delayed_effects(1, 0, [1]).table.loc[1]
    rows = with_past(table)[[*table, "last"]]
    outcome = np.where(rows.free, shifted(rows, "y", 1), np.nan)
    assert_close(
        [found.estimate, found.std_error], local_projection(rows, outcome, "1", ["t", "last"])
    )


def test_each_group_has_a_regression_of_its_own():
    effects = fitted(trial(), absorb="t").delayed_effects(1, 0, [0, 1], by="x > 0")
    assert effects.table.index.names == ["x > 0", "step"]
    rows = with_past(trial())[[*trial(), "last"]]
    outcome = np.where(rows.x > 0, shifted(rows, "y", 1), np.nan)
    found = effects.table.loc[(True, 1)]
    assert_close(
        [found.estimate, found.std_error], local_projection(rows, outcome, "1", ["t", "last"])
    )
    assert effects.heterogeneity.df_num == 2
    assert effects.heterogeneity.p_value < 0.01


@pytest.mark.parametrize("scale", ["ratio", "odds_ratio"])
def test_a_ratio_is_that_of_two_adjusted_risks(scale):
    table = trial().assign(y=lambda d: 1 * (d.y > 6.5))
    results = fitted(table, "y ~ 1 | a | id | t", absorb=None)
    effects = results.delayed_effects(1, 0, [-1, 1], scale=scale)
    rows = with_past(table).assign(later=shifted(table, "y", 1)).dropna(subset="later")
    twin = smf.ols("later ~ a + C(last)", rows).fit()
    risks = np.array([twin.predict(rows.assign(a=a)).mean() for a in (1, 0)])
    top, bottom = risks if scale == "ratio" else risks / (1 - risks)
    assert_close(effects.table.estimate[1], top / bottom)
    difference = results.delayed_effects(1, 0, [-1, 1])
    assert (effects.table.conf_low[1] > 1) == (difference.table.conf_low[1] > 0)
    assert effects.pre_trend.df_num == 1
    assert effects.plot(ax=Figure().subplots()).get_yscale() == "log"


def test_the_joint_band_lies_between_the_pointwise_one_and_bonferroni():
    def half(**options):
        table = of_the_trial().delayed_effects(1, 0, range(4), **options).table
        return table.conf_high - table.estimate

    assert (half() < half(joint=True)).all()
    assert (half(joint=True) < half(alpha=0.05 / 4)).all()


def test_the_default_steps_stop_where_the_trajectories_do():
    assert of_the_trial().delayed_effects(1, 0).table.index.tolist() == list(range(-3, 8))


@pytest.mark.parametrize("design", ["a trait", "adoption"])
def test_dask_and_chunks_change_nothing(design):
    rng = np.random.default_rng(0)
    trait = rng.normal(size=(1200, 1))
    a = rng.random((1200, 8)) < special.expit(trait - 2)
    a = np.maximum.accumulate(a, axis=1) if design == "adoption" else a
    table = long(x=rng.normal(size=a.shape), a=1 * a, y=trait + a + rng.normal(size=a.shape))
    table = table[table.t < 7 + (table.id % 5 > 0)]
    with dask.config.set(scheduler="synchronous"):
        on_dask, in_memory = (
            fitted(held, gamma=0).delayed_effects(1, 0, [-1, 2], by="x > 0")
            for held in (dd.from_pandas(table, npartitions=3), table)
        )
    pd.testing.assert_frame_equal(on_dask.table, in_memory.table)
    pd.testing.assert_frame_equal(on_dask.details, in_memory.details)
    assert_close(on_dask.pre_trend.p_value, in_memory.pre_trend.p_value)


def test_dates_are_counted_across_a_gap():
    table = trial()[(trial().t != 4) | (trial().id % 2 == 0)]
    months = table.assign(t=pd.date_range("2020-01-01", periods=9, freq="MS")[table.t])
    days = table.assign(t=pd.bdate_range("2020-01-01", periods=9)[table.t])
    expected = fitted(table).delayed_effects(1, 0, [3]).table
    for dated, step in ((months, "auto"), (days, "B")):
        found = fitted(dated, step=step).delayed_effects(1, 0, [3]).table
        pd.testing.assert_frame_equal(found, expected)


def test_the_summary_and_the_plot():
    effects = pickle.loads(pickle.dumps(of_the_trial())).delayed_effects(1, 0, range(-2, 3))
    summary = pickle.loads(pickle.dumps(effects)).summary()
    assert [table.title for table in summary.tables] == ["Steps", "Joint test"]
    assert dict(summary.facts)["Compared"] == "a = 1 against a = 0"
    drawn = [line.get_ydata() for line in effects.plot(ax=Figure().subplots()).lines]
    assert_close(drawn[0], effects.table.estimate)
    assert_close(drawn[1], effects.details.one_step)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((1, 0, [0, 9]), {}, "`steps` has 9, beyond every trajectory.*from -8 to 8"),
        ((1, 0, [8]), {}, "Nothing in the table compares"),
        ((1, 0, [0.5]), {}, "`steps` must be a whole number"),
        ((1, 0, []), {}, "from 1 to 200 steps"),
        ((1, 0, range(10**12)), {}, "from 1 to 200 steps"),
        ((1, 2), {}, "neither a policy of this fit nor an action"),
        ((1, "always 1"), {}, "take the same action"),
        ((1, 0), {"by": "site"}, "not in the state"),
        ((1, 0), {"scale": "odds_ratio"}, "compares two probabilities"),
        ((1, 0), {"joint": "yes"}, "True or False"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(rl.RLInferError, match=message):
        of_the_trial().delayed_effects(*arguments, **options)


def test_questions_that_the_table_cannot_answer():
    def refused(results, message, *arguments, **options):
        with pytest.raises(rl.RLInferError, match=message):
            results.delayed_effects(*arguments or (1, 0), **options)

    centred = trial().assign(y=lambda d: d.y - 5.5)
    refused(fitted(centred), "`a = 0` at step 0 may be zero", steps=0, scale="ratio")
    refused(fitted(trial().assign(a=lambda d: 1 * (d.t > 4))), "switch action together")
    adoption = fitted(staggered(np.repeat([3, 7, 99], 6)), "y ~ 1 | a | id | t")
    refused(adoption, "compare adopting with waiting", 1, "behavior")
    events = trial().query("t < 3").assign(y=lambda d: (d.t == 2) & (d.y > 6))
    refused(fitted(events, terminal="y"), "every reward before a decision is 0", steps=[-1, 0])
    distal = trial().assign(y=lambda d: d.groupby("id").y.transform("sum"))
    refused(fitted(distal, "final(y) ~ x | a | id | t", gamma=0), "has no steps")
    saved = io.BytesIO()
    of_the_trial().save(saved)
    refused(rl.load(io.BytesIO(saved.getvalue())), "needs the transitions")
