"""The one decision between the paper's model and the panel model, and what each fault then gets."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from benchmarks import beyond_markov_tables as tables
from benchmarks.panel_processes import panel
from tests.shared import FORMULA, PAPERS, assert_same, failed_checks, quiet_fit

F = "r ~ s | a | id | t"
PAIR = "always 1", "always 0"


def header(results):
    return dict(results.summary().facts)


def healthy(seed=0, n=100, length=30, **options):
    return tables.linear(n, length, **{"trait": 0, **options})(np.random.default_rng(seed))


def test_a_table_from_the_papers_model_gets_the_papers_estimator(scenario_b):
    found = [quiet_fit(scenario_b.simulate(25, 30, seed=k), FORMULA, policy=1) for k in range(40)]
    assert sum(header(results)["Model"].startswith("panel") for results in found) <= 4
    asked = quiet_fit(scenario_b.simulate(25, 30, seed=0), FORMULA, policy=1, **PAPERS)
    assert_same(found[0], asked)
    assert found[0].cov_type == "HC2"
    assert not {"Absorbed", "Carry-over", "Follow-up"} & header(found[0]).keys()


def _delayed(table):
    return table.assign(r=table.r + 0.3 * table.groupby("id").a.shift(3, fill_value=0))


def _responding(table):
    return table.assign(r=table.r + (table.a - 0.5) * (table.id % 3 - 1))


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (healthy(trait=0.5), "subjects differ"),
        (healthy().eval("r = r + 0.4 * (t % 7 == 0)"), "changes over time"),
        (_delayed(healthy()), "earlier actions matter"),
        (_responding(healthy()), "respond differently"),
        (healthy(actions=tables.sticky), "more often than others"),
        (healthy(actions=lambda rng, n: 1 * (rng.random(n) < np.linspace(0.3, 0.7, 30))), "shares"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_each_claim_can_be_refuted(table, reason):
    results = quiet_fit(table, F, policy=[0, 1])
    assert re.match(f"panel, since .*{reason}", header(results)["Model"])
    assert header(results)["Absorbed"] == (
        "id fixed effects, bias-corrected by the jackknife; "
        "t fixed effects, with values for an average time"
    )
    assert results.cov_type == "cluster"


def test_what_the_call_settles_is_obeyed():
    table = healthy(trait=1.0)
    assert "Carry-over" not in header(quiet_fit(table, F, policy=1, memory=0))
    assert (
        header(quiet_fit(table, F, policy=1, absorb="id"))["Absorbed"]
        == "id fixed effects, bias-corrected by the jackknife"
    )
    assert "Absorbed" not in header(quiet_fit(table, F, policy=1, absorb=None))
    assert quiet_fit(table, F, policy=1, cov_type="HC0").cov_type == "HC0"
    assert (
        "decay by 0.75"
        in header(quiet_fit(healthy(), F, policy=1, gamma=0.9, memory=3))["Carry-over"]
    )


def test_a_policys_answer_depends_on_neither_its_company_nor_the_checks():
    table = healthy(trait=1.0)
    alone = quiet_fit(table, F, policy=1)
    together = quiet_fit(table, F, checks=True)
    assert together.params["always 1"] == pytest.approx(alone.params.item(), abs=1e-10)
    assert together.bse["always 1"] == pytest.approx(alone.bse.item(), abs=1e-10)


def test_the_summary_gives_the_papers_differences_and_the_share_beyond_follow_up():
    table = healthy(n=200, length=7, trait=1.0)
    results = quiet_fit(table, F, policy=[0, 1], gamma=0.8, memory=4, missing="drop")
    # The trace has fewer knots, so the comparison is made on a written basis.
    written = {"formula": "r ~ linear(s) | a | id | t", "policy": [0, 1], "missing": "drop"}
    papers = quiet_fit(table, **written, **PAPERS).params
    np.testing.assert_allclose(quiet_fit(table, **written).diagnostics.one_step, papers)
    assert header(results)["Follow-up"].startswith(f"{0.8**6:.0%} of the value accrues")
    gap = results.diagnostics.one_step.diff().iloc[-1]
    assert re.search(rf"one-step\n-+\nalways 1 +\S+ +{gap:.2f}", str(results.summary()))
    file = io.BytesIO()
    results.save(file)
    file.seek(0)
    assert str(rl.load(file).summary()) == str(results.summary())


@pytest.mark.parametrize(
    "case", [*tables.DELAYED[:4], *tables.DELAYED[6:], *tables.ADOPTION], ids=lambda case: case.name
)
def test_the_default_is_near_the_truth(case):
    """The benchmark measures coverage. Here the mean of a few fits must be unbiased."""
    found = []
    for seed in range(4):
        table = case.draw(np.random.default_rng(seed))
        results = quiet_fit(table, case.formula, policy=[0, 1], **case.options)
        found.append(results.compare(*PAIR))
    estimate = np.mean([each.estimate for each in found])
    assert abs(estimate - case.truth) < 1.5 * np.median([each.std_error for each in found])


def test_a_brief_lift_is_not_taken_to_last_as_the_state_does():
    table = tables.brief_lift(np.random.default_rng(0), (600, 40))
    found = rl.fit(table, F, policy=[0, 1], gamma=0.8).compare(*PAIR)
    assert found.estimate == pytest.approx(1.5, abs=0.4)
    assert quiet_fit(table, F, policy=[0, 1], gamma=0.8, memory=0).compare(*PAIR).estimate > 3.5


def test_an_effect_that_outlasts_a_short_follow_up():
    """Seven rows show 0.79 of an effect that decays by 0.8, and later rows show far less."""
    rng = np.random.default_rng(0)
    a = tables.coins(rng, (400, 7))
    r = tables.carried(a, 0.8) + rng.normal(size=(400, 1)) + 0.2 * rng.normal(size=a.shape)
    table = tables.long_table(s=rng.normal(size=a.shape), a=a, r=r)
    found = quiet_fit(table, F, policy=[0, 1], gamma=0.8).compare(*PAIR)
    assert found.estimate == pytest.approx(1 / 0.2 / 0.36, rel=0.1)


@pytest.mark.parametrize("crossing", [0, 3])
def test_one_arm_for_each_user(crossing):
    table = tables.linear(3_000, 10, tables.arms, **tables.SLOW)(np.random.default_rng(0))
    table["a"] = table.a.mask((table.id < crossing) & (table.t > 4), 1 - table.a)
    results = quiet_fit(table, F, policy=[0, 1], horizon="average")
    assert (
        "forward orthogonal deviations, and the actions compared between"
        in header(results)["Absorbed"]
    )
    found = results.compare(*PAIR)
    assert found.conf_low < 0.3 < found.conf_high < found.conf_low + 1


def test_three_rows_each_with_the_last_next_state_unseen():
    table = tables.linear(8_000, 3)(np.random.default_rng(0))
    found = rl.fit(table, F, policy=[0, 1], gamma=0.8).compare(*PAIR)
    assert found.estimate == pytest.approx(1.0, abs=0.4)


def test_two_periods_are_a_difference_in_differences():
    rng = np.random.default_rng(0)
    treated = np.arange(200)[:, None] % 2
    r = 3 * treated + rng.normal(size=(200, 1)) + np.arange(2) + rng.normal(size=(200, 2))
    table = tables.long_table(a=treated * np.arange(2), r=r)
    change = pd.Series(r[:, 1] - r[:, 0]).groupby(treated[:, 0]).mean()
    found = rl.fit(table, "r ~ 1 | a | id | t", policy=[0, 1], gamma=0).compare(*PAIR)
    assert found.estimate == pytest.approx(change[1] - change[0], abs=1e-9)


def test_a_correct_two_way_model_is_quiet():
    options = {"policy": [0, 1], "gamma": 0, "absorb": ["id", "t"]}
    each = (tables.law(tables.LATE)(np.random.default_rng(seed)) for seed in range(10))
    assert sum(bool(failed_checks(table, tables.NO_STATE, **options)) for table in each) <= 1


def test_a_trait_that_is_the_effect_and_shows_in_the_state():
    table = tables.response_in_the_state(np.random.default_rng(0), (500, 30))
    assert quiet_fit(table, F, policy=[0, 1]).compare(*PAIR).estimate == pytest.approx(0, abs=0.15)
    assert quiet_fit(table, F, policy=[0, 1], memory=0).compare(*PAIR).estimate < -0.4


def test_brief_visitors_do_not_undo_absorbing():
    table = tables.with_visitors(np.random.default_rng(0))
    results = quiet_fit(table, F, policy=[0, 1], gamma=0.9, memory=0)
    assert "jackknife, or forward orthogonal deviations for short" in header(results)["Absorbed"]
    assert results.compare(*PAIR).estimate == pytest.approx(tables.linear_gain(0.9), abs=1.2)


def test_a_state_that_all_share_at_each_time_has_no_lag():
    """With the time absorbed, only the first rows could tell that lag's coefficient."""
    table = healthy(trait=1.0, length=12)
    table["weather"] = np.random.default_rng(0).normal(size=12)[table.t]
    results = quiet_fit(table, "r ~ s + weather | a | id | t", policy=[0, 1], gamma=0.8)
    assert not results.coefficients("always 1").term.str.contains("last.*weather").any()
    assert results.bse.max() < 3


def test_fixed_arms_and_a_clock_leave_no_earlier_actions_to_fit():
    table = healthy(n=300, length=12, actions=tables.arms)
    formula = "r ~ s + t | a | id | t"
    errors = [quiet_fit(table, formula, policy=[0, 1], memory=m).bse.max() for m in ("auto", 0)]
    assert errors[0] < 1.3 * errors[1]


@pytest.mark.parametrize("missing", ["impute", "drop"])
def test_no_row_is_lost_for_a_next_state_that_is_not_needed(missing):
    table = tables.leaving(tables.linear(300, 10, trait=0))(np.random.default_rng(0))
    options = {"policy": "behavior", "gamma": 0, "absorb": None, "missing": missing}
    results = quiet_fit(table, "r ~ 1 | a | id | t", **options)
    assert results.nobs == len(table)
    assert results.params.item() == pytest.approx(table.r.mean())


def test_nine_people_have_at_most_eight_degrees_of_freedom():
    table = tables.own_responses(9, 0.0)(np.random.default_rng(0))
    results = rl.fit(table, F, policy=[0, 1], reference="pooled")
    assert "so few cannot be shown to be alike" in header(results)["Covariance"]
    assert results.diagnostics.df.max() <= 8


@pytest.mark.parametrize(("subjects", "whom"), [(1, "this series"), (12, "these 12 subjects")])
def test_a_switchback_is_clustered_by_blocks_of_time(subjects, whom):
    table = tables.switchback(subjects, 60)(np.random.default_rng(0))
    results = quiet_fit(table, tables.ONE_SERIES if subjects == 1 else F)
    assert re.search(f"by blocks of t.*for {whom} alone", header(results)["Covariance"])
    assert results.params.notna().all()
    assert "population" not in header(results)["Estimand"]


def test_a_series_longer_than_a_chunk(monkeypatch):
    table = tables.switchback(1, 500)(np.random.default_rng(0))
    options = {"policy": [0, 1], "horizon": "average", "absorb": "hour"}
    cut = quiet_fit(table, tables.ONE_SERIES, **options).compare(*PAIR)
    assert cut.estimate == pytest.approx(0.5, abs=0.2)
    monkeypatch.setattr("rlinfer.selection.specification.CHUNK", 20_000)
    whole = quiet_fit(table, tables.ONE_SERIES, **options).compare(*PAIR)
    assert cut.estimate == pytest.approx(whole.estimate, abs=0.1 * whole.std_error)


def test_a_final_outcome_on_every_row_is_named():
    table = healthy()
    table["r"] = table.groupby("id").a.transform("sum") + table.id % 7
    with pytest.raises(rl.RLInferError, match=r"`r` is the same on all of a subject's rows"):
        rl.fit(table, F, gamma=0)


def test_batches_that_the_package_randomised_keep_the_papers_model():
    """The first batch treats half of the time, and the later ones seldom."""
    env = panel("alike")
    online = rl.OnlineEvaluation(env.formula, epsilon=0.2)
    online.run(env, batches=3, n=25, horizon=30)
    assert header(online.results(checks=False))["Model"].startswith("Markov")
    assert header(quiet_fit(online.data, env.formula, policy=1))["Model"].startswith("panel")
