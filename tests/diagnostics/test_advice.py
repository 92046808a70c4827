"""Each warning is tripped; then its advice is followed as given, and must end in a right answer."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.linear_model import LinearRegression

import rlinfer as rl
from benchmarks.panel_processes import discouraged, panel, survival
from tests.shared import quiet_fit

GAMMA = 0.5
# Always treating less never, in `panel`, and always treating's value where s averages 0.
GAIN, VALUE = -0.6 + 0.08, -0.6 + 0.08


def healthy(n=100, horizon=40, seed=0, **options):
    return panel("", **options).simulate(n, horizon, seed=seed)


def fit(table, state="s", **options):
    options = {"policy": [0, 1], "checks": True} | options
    return quiet_fit(table, **{"formula": f"reward ~ {state} | action | id | t"} | options)


def said(results, pattern):
    """Return what the warning that matches `pattern` tells the user to type."""
    texts = results.notes.query("failed").text.tolist()
    found = [match for text in texts if (match := re.search(pattern, text))]
    assert len(found) == 1, texts
    return found[0].groups()[0] if found[0].groups() else None


def advised(results, pattern, condition=""):
    """Return the change that the warning which matches `pattern` advises, under a `condition`."""
    notes = results._record.notes_table().query("failed")
    (advice,) = notes.advice[notes.text.str.contains(pattern)]
    (change,) = (piece["change"] for piece in advice if re.fullmatch(condition, piece["condition"]))
    return change


def followed(table, pattern, state="s", condition="", **options):
    """Fit, and fit again as the warning that matches `pattern` advises."""
    change = advised(fit(table, state, **options), pattern, condition)
    assert change
    return fit(table, state, **options | change)


def assert_right(results, truth=GAIN, most_error=0.25):
    assert not results.notes.query("failed").text.tolist()
    found = (
        results.tidy().iloc[0]
        if len(results.params) == 1
        else results.compare_all("always 0").iloc[0]
    )
    assert abs(found.estimate - truth) < 3 * found.std_error < 3 * most_error


def test_subjects_that_the_call_does_not_absorb():
    table = healthy(400, trait=1.0)
    options = {"absorb": None, "cov_type": "cluster", "memory": 0, "gamma": 0.9}
    gain = -3 + 0.054 / (0.1 * 0.55)
    assert fit(table, **options).compare("always 1", "always 0").conf_low > gain
    assert_right(followed(table, "subjects differ", **options), gain)


def test_absorbing_the_subjects_keeps_the_columns_that_the_call_names():
    table = healthy(trait=1.0).assign(weekday=lambda d: d.t % 7)
    results = fit(table, absorb="weekday", memory=0, gamma=0.9)
    assert advised(results, "subjects differ") == {"absorb": ["weekday", "id", "t"]}


def test_subjects_that_cannot_be_absorbed():
    """The trait drives the action, which the subject's past shows only in part."""
    table = healthy(1_000, 6, trait=0.7, treated=lambda state: expit(state["trait"])).dropna()
    table["end"] = table.index % 50 == 0
    options = {"terminal": "end", "checks": False}
    first = fit(table, **options)
    said(first, "subjects differ.*If it was.*Otherwise no argument can help")
    change = advised(first, "terminal events select the rows that are seen", ".*drove the actions")
    assert change == {"formula": "reward ~ s + past_mean(reward) + baseline(s) | action | id | t"}
    again = fit(table, **options | change)
    assert "past_mean" not in " ".join(again.notes.text)
    before, after = (each.compare("always 1", "always 0").estimate for each in (first, again))
    assert abs(after - GAIN) < abs(before - GAIN)


def test_a_trait_that_can_bias_nothing_is_a_note():
    """The action is a coin's, and the follow-up far outlasts the discount."""
    results = fit(healthy(trait=1.0), absorb=None)
    assert results.notes.query("check == 'markov'").failed.tolist() == [False]
    assert_right(results)


def test_two_rows_for_each_subject():
    """Over two steps, treating costs 0.3 twice and raises the second state by 0.3."""
    table = healthy(4_000, 2, trait=1.0).dropna()
    said(fit(table), "Short follow-up.*pass horizon=2, which changes the estimand")
    assert_right(followed(table, "Short follow-up"), -0.6 + 0.06)


def test_errors_that_the_call_does_not_cluster():
    assert_right(followed(healthy(trait=1.0), "rows are dependent", cov_type="HC2"))


def test_a_trend_that_the_call_does_not_absorb():
    table = healthy(extra=lambda s, a: 0.03 * s["day"])
    assert_right(followed(table, "has a trend", absorb=None))


def test_a_trend_beside_endings():
    table = healthy(300, 40, extra=lambda s, a: 0.03 * s["day"]).dropna()
    table["end"] = table.t == 39
    assert_right(followed(table, "trend.*terminal events.*add t to the state", terminal="end"))


def test_an_effect_that_fades():
    table = healthy(300, extra=lambda s, a: a * (1 - s["day"] / 20))
    assert_right(followed(table, "grows or fades.*add t to the state"), GAIN + 2 - 2 / 20)


@pytest.mark.parametrize(("steps", "more"), [(1, 0.8), (2, 0.4)])
def test_a_memory_that_the_call_does_not_allow_for(steps, more):
    table = healthy(200)
    table["reward"] += 0.8 * table.groupby("id").action.shift(steps).fillna(0)
    assert_right(followed(table, "residuals depend on earlier steps", memory=0), GAIN + more)


def test_the_time_is_not_advised_as_a_state_in_a_rollout():
    table = healthy(300)
    table["action"] = table.action * 0 + (table.t >= table.id % 60)
    table["reward"] += 0.05 * table.action * table.t
    results = fit(table, gamma=0, reference="pooled")
    said(results, "grows or fades.*No argument can help: report them as means")


def test_a_coarse_basis():
    table = healthy(extra=lambda s, a: a * s["s"] ** 2)
    options = {"reference": {"s": 0.0}, "gamma": 0}
    assert_right(followed(table, "Basis.*write the state as s", "linear(s)", **options), -0.3)


def test_an_automatic_basis_that_is_too_coarse():
    table = healthy(200, extra=lambda s, a: a * np.cos(4 * s["s"]))
    options = {"reference": {"s": 0.0}, "gamma": 0, "basis_exponent": 0.25}
    assert_right(followed(table, "Basis", method="sieve", **options), 0.7)
    assert_right(fit(table, **options), 0.7)


def test_codes_taken_for_amounts():
    rng = np.random.default_rng(0)
    table = healthy(200).assign(cell=lambda d: rng.integers(40, size=len(d)))
    worth = rng.normal(size=40)
    table["reward"] = worth[table.cell] * table.action + rng.normal(size=len(table))
    options = {"reference": {"cell": 7}, "gamma": 0}
    question = ".*`cell` are codes"
    assert_right(followed(table, "Basis", "cell", question, method="sieve", **options), worth[7])
    by_default = fit(table, "cell", **options).compare("always 1", "always 0")
    assert by_default.conf_low < worth[7] < by_default.conf_high


def test_first_states_that_are_all_alike():
    table = healthy(60)
    table.loc[table.t == 0, "s"] = 0.0
    table["far"] = np.where(table.t == 0, 3.0, np.random.default_rng(0).normal(size=len(table)))
    table = table.assign(action=table.action.mask(table.t == 0, 0))
    assert_right(followed(table, 'Extrapolation.*reference="pooled"', "s + far"))


def test_few_first_states_are_no_fault_but_few_rows_are():
    table = healthy(4, 600)
    assert_right(fit(table))
    said(fit(table.head(20), "1", gamma=0, reference="pooled"), "Thin data.*No argument can help")


def test_a_value_out_of_range():
    table = healthy()
    assert_right(followed(table, "Range", "linear(s)", reference={"s": 500}))


@pytest.mark.parametrize("share", [0.03, 0.3])
def test_an_action_that_was_impossible(share):
    table = healthy().assign(free=lambda d: np.random.default_rng(0).random(len(d)) > share)
    table = table.assign(action=table.action * table.free, reward=0.0)
    table["reward"] += table.action + np.random.default_rng(1).normal(size=len(table))
    said(fit(table, "free"), "Support.*`available`")
    assert_right(fit(table, "1", available="free"), 2 * (1 - share))


def test_a_forgotten_terminal():
    table = (
        survival().simulate(3_000, 8, seed=0).rename(columns={"terminal": "died", "marker": "s"})
    )
    table["reward"] = -table.reward
    results = followed(table, "on the last row", condition="the process ends.*", policy=1)
    assert_right(results, -survival().value(1, GAMMA))


def test_leaving_after_a_bad_reward():
    table = discouraged().simulate(500, 15, seed=0)
    assert_right(followed(table, "lower than", policy=1, missing="drop"), 0.4 * 0.5 - 0.4)


def test_lost_rows():
    table = healthy().loc[lambda d: d.index % 10 != 5]
    assert_right(followed(table, "Lost rows", missing="drop"))
    table = healthy().assign(reward=lambda d: d.reward.mask(d.index % 10 == 5))
    said(fit(table), "No argument can help: what was lost")


def test_a_state_that_is_often_missing():
    table = healthy().assign(weight=lambda d: (d.id % 7 * 1.5).mask((d.t % 5 == 3) & (d.t > 0)))
    assert_right(followed(table, "Lost rows", "s + weight", ".*`weight` is a fair guess"))


def events(seed=0):
    rng = np.random.default_rng(seed)
    table = healthy(1_500, 8).dropna().assign(reward=lambda d: 1.0 * (rng.random(len(d)) < 0.1))
    return table.assign(ever=table.groupby("id").reward.cummax() > 0)


def until_the_end(table):
    return table[table.groupby("id").ever.cumsum() <= 1]


def test_an_ending_that_was_carried_forward():
    table, options = (
        events().assign(reward=lambda d: 1.0 * d.ever),
        {"terminal": "ever", "policy": 1},
    )
    said(fit(table, **options), "remove each subject's rows after its first terminal event")
    assert_right(fit(until_the_end(table), **options), 0.1 / 0.55)


def test_survivors_whose_last_row_has_no_reward():
    table, options = until_the_end(events()), {"terminal": "ever", "policy": 1}
    blank = table.assign(reward=table.reward.mask((table.t == 7) & ~table.ever))
    said(fit(blank, **options), "give those rows the reward")
    assert_right(fit(table, **options), 0.1 / 0.55)


def test_endings_marked_on_the_final_state():
    table = healthy()
    said(fit(table.assign(end=table.t == 40), terminal="end"), "mark the row whose action")
    marked = table.assign(end=table.t == 39)
    said(fit(marked, terminal="end"), "remove it")
    assert_right(fit(marked[marked.t < 40], terminal="end"))


@pytest.mark.parametrize(("column", "code"), [("reward", 9999), ("reward", -99), ("s", 999)])
def test_a_code_for_missing(column, code):
    table = healthy()
    lost = table.index % 70 == 3
    said(
        fit(table.assign(**{column: table[column].mask(lost, code)})),
        "Outliers.*make (?:it|them) missing",
    )
    assert_right(fit(table.assign(**{column: table[column].mask(lost)})))


@pytest.mark.parametrize(("value", "failed"), [(31.7, False), (999, True)])
def test_one_stray_state_is_a_note_unless_it_is_a_code(value, failed):
    table = healthy()
    table.loc[7, "s"] = value
    results = fit(table)
    assert results.notes.query("check == 'outliers'").failed.tolist() == [failed]
    assert results.params.tolist() == pytest.approx(fit(healthy()).params.tolist(), abs=0.02)


def test_a_clock_that_runs_out():
    table = healthy()
    results = followed(table, "only rises.*horizon=40", "s + linear(t)", gamma=0.95)
    steps = np.arange(40)
    assert_right(results, 0.95**steps @ (-0.3 + 0.12 * (1 - 0.5**steps)), 1)


def test_a_policy_that_reads_beyond_the_state():
    table = healthy()
    assert_right(followed(table, "Add s to the state", "1", policy="s > -9"), VALUE)


def test_a_column_that_the_state_would_refuse_is_not_advised():
    said(fit(healthy(), policy="id > 50"), "reads 'id'.*No argument can help")


def test_a_policy_on_its_own_training_data():
    table = healthy().round(2)
    learned = rl.ValueModel(table, "reward ~ s | action | id | t").learn()
    for same in (table[table.t > 0], table.assign(id=-table.id)):
        change = advised(fit(same, policy=learned), "same data")
    assert_right(fit(table, **change), 0)


def test_a_learner_that_stops_early():
    table = healthy()
    said(fit(table, policy=rl.Optimal(rl.FQI(max_iter=1))), "Raise its `max_iter`")
    assert_right(fit(table, policy=rl.Optimal(rl.FQI(max_iter=100))), 0)


def test_blocks_that_are_too_many():
    table = healthy(40, 20)
    said(fit(table, policy=["behavior", rl.Optimal(blocks=(1, 8))]), "leave `blocks` out")
    assert_right(fit(table, policy="optimal"), 0)
    said(
        fit(table.head(150), policy=["behavior", "optimal"], reference="pooled"),
        "no estimate for `optimal`.*No argument can help",
    )


def test_a_clock_that_may_hide_gaps():
    table = healthy(200).loc[lambda d: np.random.default_rng(0).random(len(d)) < 0.45]
    said(fit(table), r'clock was taken as irregular.*pass step="irregular"')
    assert "clock" not in fit(table, step=1).notes.check.tolist()


def test_what_has_no_remedy_says_so():
    table = healthy().assign(action=lambda d: d.id % 2)
    said(fit(table, policy="s > 0"), "switched.*No argument can help")
    said(fit(healthy().assign(reward=1.0)), "do not vary at all.*No argument")


def test_a_finding_about_several_policies_is_said_once():
    policies = {"a": "t > 3", "b": "t > 9"}
    assert said(fit(healthy(), policy=policies), r"The policy (.*) reads") == "`a` and `b`"


def test_predicting_far_from_the_data():
    table = healthy().assign(site=lambda d: np.where(d.id == 1, "rare", "usual"))
    table.loc[table.id == 1, "action"] = 0
    results = fit(table, "site", policy=1)
    with pytest.warns(rl.RLInferWarning, match="Support.*Predict nearer to the data"):
        assert results.predict({"site": "rare"}).estimate.isna().all()
    found = results.predict({"site": "usual"}).iloc[0]
    assert abs(found.estimate - VALUE) < 3 * found.std_error


def test_the_estimand_line_says_where_a_lag_moves_the_start():
    def estimand(state, **options):
        return dict(fit(healthy(), state, checks=False, **options).summary().facts)["Estimand"]

    assert estimand("s + lag(s, 2)").endswith("2 rows later because of lag()")
    assert "lag" not in estimand("s + past_mean(s)") + estimand("lag(s)", reference="pooled")


@pytest.mark.parametrize("regressor", [None, LinearRegression()])
def test_a_method_that_cannot_absorb(regressor):
    table, method = healthy(trait=1.0), rl.DRL(regressor=regressor, folds=2)
    assert advised(fit(table, method=method, gamma=0.8), "subjects differ") == {"method": "sieve"}
    assert_right(fit(table))


def test_too_few_clusters():
    said(
        fit(healthy().assign(site=lambda d: d.id % 4), cluster="site"),
        "No argument can help.*clusters",
    )


def test_a_flag_for_every_last_row_is_not_taken_for_the_ending():
    table = survival().simulate(3_000, 8, seed=0).rename(columns={"marker": "s"})
    follow_up = 2 + table.id % 5
    table.insert(0, "last", table.terminal | (table.t == follow_up))
    table = table[table.t <= follow_up].drop(columns="terminal")
    assert said(fit(table, policy=1), r"on the last row.*pass (.*)\.") == "terminal='reward'"


def test_a_trait_that_looks_like_a_memory_is_absorbed():
    """Each subject adopts the action once, and the reward is a trait plus a memory."""
    table, rng = healthy(50, 15), np.random.default_rng(0)
    rewards = lfilter([1], [1, -0.7], rng.normal(size=(51, 16))) + rng.normal(0, 3, (51, 1))
    table["reward"] = rewards[table.id, table.t]
    table["action"] = 1 * (table.t > rng.integers(15, size=51)[table.id])
    options = {"gamma": 0, "reference": "pooled"}
    results = fit(table, "1", **options)
    assert dict(results.summary().facts)["Absorbed"].startswith("id")
    assert "subjects differ" not in " ".join(results.notes.text)
    assert results.compare_all("always 0").p_value.item() > 0.05


@pytest.mark.parametrize("state", ["ward", "s + ward"])
@pytest.mark.parametrize("level", [0, 500])
def test_lost_rows_that_are_like_no_others_say_nothing_of_the_reward(state, level):
    table = healthy(n=300, horizon=6).dropna()
    table = table[table.t <= 2 + table.id % 4]
    is_moved = (table.t == 2 + table.id % 4) & (table.id % 10 == 0)
    ward = np.where(is_moved, "exit", np.where(table.id % 3, "east", "west"))
    results = fit(table.assign(ward=ward, reward=table.reward + level), state, checks=False)
    assert not results.notes.text.str.contains("dropped for lack of a next state").any()


@pytest.mark.parametrize("horizon", [{"terminal": "end"}, {"discount_per": 2}])
def test_the_sieve_is_not_advised_where_it_cannot_absorb_either(horizon):
    table = healthy(horizon=20, trait=1.0).assign(end=lambda d: (d.t == 19) & (d.id % 2 == 0))
    results = fit(table, gamma=0.95, method=rl.DRL(folds=2), **horizon)
    assert list(advised(results, "subjects differ")) == ["formula"]


def test_advice_that_a_method_would_refuse_says_to_leave_it_out():
    table = healthy(10).assign(first=lambda d: d.t == 0)
    options = {"policy": ["behavior", 1], "method": "ipw", "gamma": 0}
    results = fit(table, "first", **options)
    assert advised(results, "carry `behavior`") == {"reference": "pooled", "method": "sieve"}


@pytest.mark.parametrize("method", ["drl", "ipw", "aipw"])
def test_too_few_clusters_for_a_weighting_method(method):
    table = healthy(horizon=12).assign(site=lambda d: d.id % 3)
    options = {"policy": 1, "gamma": 0.3, "method": method, "checks": False}
    said(
        fit(table, cluster="site", **options),
        "2 degrees of freedom.*No argument can help.*clusters",
    )
    assert not fit(table, **options).notes.failed.any()


@pytest.mark.parametrize(("treating", "warned"), [(1, ["always 1"]), (20, [])])
def test_a_value_that_one_cluster_carries(treating, warned):
    rng, site = np.random.default_rng(0), np.arange(4_000) % 40
    table = pd.DataFrame({"site": site, "s": rng.normal(size=4_000), "arm": 1 * (site < treating)})
    table["reward"] = table.s + rng.normal(size=40)[site] + rng.normal(size=4_000)
    results = quiet_fit(table, "reward ~ linear(s) | arm", policy=[0, 1], cluster="site")
    texts = " ".join(results.notes.query("failed").text)
    assert re.findall("value of `(.*?)` rests mostly on a single `site`", texts) == warned
    # The sites differ with a standard deviation of 1, which sets the true standard error.
    assert (results.bse["always 1"] < 0.2 / np.sqrt(treating)) == bool(warned)
