from functools import partial

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import SurvfuncRight

import rlinfer as rl
from benchmarks import stability_tables as tables
from benchmarks.stability_tables import FORMULA, total
from rlinfer.data.states import PERIOD
from rlinfer.selection.panel.refutation import Refutation
from tests.shared import quiet_fit

RISK = {"terminal": "r", "horizon": 6}


def cohort(seed=0, **options):
    table = tables.cohort(np.random.default_rng(seed), **options)
    return table.assign(high=table.s > 0, arm=table.id % 2)


@pytest.mark.parametrize("state", ["s", "linear(s)", "high", "s + t", "1"])
@pytest.mark.parametrize("memory", [0, 5])
def test_the_behavior_has_the_risk_curve_that_was_seen(state, memory):
    table = cohort(n=400, censoring=0.0)
    results = quiet_fit(
        table, f"r ~ {state} | a | id | t", policy="behavior", memory=memory, **RISK
    )
    observed = [total(table, steps) for steps in range(1, 7)]
    np.testing.assert_allclose(results.curve("behavior").estimate, observed, atol=0.003)


def test_with_no_state_each_arm_has_kaplan_and_meiers_risk():
    table = cohort()
    results = quiet_fit(table, "r ~ 1 | arm | id | t", policy=[0, 1], memory=0, **RISK)
    for arm, rows in table.groupby("id").last().groupby("arm"):
        expected = 1 - SurvfuncRight(rows.t, rows.r).surv_prob[-1]
        assert results.params[f"always {arm}"] == pytest.approx(expected, abs=1e-9)


def test_a_low_early_hazard_borrows_no_effect_from_a_high_later_one():
    truth = total(cohort(1, n=400_000, action=1, baselines=tables.JUMP[:2]))
    results = quiet_fit(cohort(n=6000), FORMULA, policy=1, terminal="r", horizon=2)
    assert results.params.item() == pytest.approx(truth, abs=0.005)


def test_the_time_alive_follows_the_periods_too():
    table = cohort(censoring=0.0).assign(alive=lambda rows: 1.0 - rows.r)
    results = quiet_fit(table, "alive ~ s | a | id | t", policy="behavior", terminal="r", horizon=3)
    assert results.params.item() == pytest.approx(total(table.assign(r=table.alive), 3), abs=1e-4)


def test_a_trend_in_the_hazard_is_not_warned_of():
    results = quiet_fit(
        cohort(baselines=tables.DECLINE), FORMULA, policy=[0, 1], checks=True, **RISK
    )
    assert "time" not in set(results.notes.query("failed").check)


def test_periods_count_from_each_episodes_own_start():
    table = cohort()
    staggered = table.assign(t=table.t + table.id % 7)
    fit = partial(quiet_fit, formula=FORMULA, policy=[0, 1], memory=0, cov_type="HC2", **RISK)
    np.testing.assert_allclose(fit(staggered).params, fit(table).params, atol=1e-9)


def test_periods_count_across_gaps_and_start_again_after_an_ending():
    rows = {"t": [0, 1, 2, 5, 6, 7, 8, 9], "r": [0, 0, 0, 0, 1, 0, 0, 0], "s": [np.nan, *range(7)]}
    table = pd.DataFrame(rows).assign(id=1, a=[0, 1] * 4)
    rows = rl.ValueModel(table, FORMULA, terminal="r", step=1)._design.sample.gather()
    assert rows.states.columns[PERIOD][rows.current].tolist() == [0, 1, 4, 5, 0, 1, 2]


def test_a_given_state_is_in_the_first_period():
    table = cohort()
    results = quiet_fit(table, FORMULA, policy=1, **RISK)
    predicted = results.predict(table.query("t == 0")).estimate
    assert predicted.mean() == pytest.approx(results.params.item(), abs=0.005)


def test_the_last_baseline_holds_beyond_the_follow_up():
    baselines = (-1.0, *[-3.0] * 5)
    table = cohort(n=6000, baselines=baselines)
    truth = total(cohort(1, n=100_000, action=0, baselines=(*baselines, *[-3.0] * 6)))
    results = quiet_fit(table, FORMULA, policy=0, terminal="r", horizon=12)
    assert results.params.item() == pytest.approx(truth, abs=0.03)
    assert results.diagnostics.support.item() == pytest.approx(1)


def test_a_call_that_says_what_to_absorb_pools_the_periods():
    table = cohort(censoring=0.0)
    options = {"policy": "behavior", "absorb": None, "memory": 0, **RISK}
    results = quiet_fit(table, "r ~ 1 | a | id | t", **options)
    assert results.params.item() == pytest.approx(1 - (1 - table.r.mean()) ** 6)


@pytest.mark.parametrize(("state", "is_said"), [("baseline(s)", False), ("s", True)])
def test_survivors_can_be_seen_to_differ_only_if_their_state_changes(monkeypatch, state, is_said):
    monkeypatch.setattr(Refutation, "of", lambda *_: Refutation({"subjects": 0.0}))
    results = quiet_fit(cohort(), f"r ~ {state} | a | id | t", policy=1, **RISK)
    said = " ".join(results.notes.text)
    assert ("differ in lasting ways" in said) == is_said
    assert "past_mean(r)" not in said
