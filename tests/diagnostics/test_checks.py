"""Each check is tripped by its fault, and quiet once its remedy is applied."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rlinfer as rl
from benchmarks.panel_processes import panel
from tests.shared import FORMULA, QUADRANT, failed_checks, quiet_fit


@pytest.fixture
def study(scenario_b):
    return scenario_b.simulate(n=60, horizon=40, seed=8)


def test_healthy_studies_seldom_raise_an_alarm(scenario_b):
    tables = (scenario_b.simulate(n=40, horizon=30, seed=seed) for seed in range(20))
    assert sum(bool(failed_checks(t, FORMULA, policy=[QUADRANT, "behavior"])) for t in tables) <= 3


def test_support(study):
    study = study.assign(zone=study.x1 > 0.5, action=study.action.where(study.x1 <= 0.5, 0))
    formula = "reward ~ zone | action | id | t"
    assert "support" in failed_checks(study, formula, policy=[0, 1])
    assert quiet_fit(study, formula, policy=[0, 1]).params.isna().tolist() == [False, True]
    with pytest.raises(rl.RLInferError, match="no estimate for `always 1`"):
        rl.fit(study, formula, policy=1)
    assert "support" not in failed_checks(
        study.assign(ok=~study.zone), formula, policy=1, available="ok"
    )


def test_extrapolation(scenario_b):
    table = scenario_b.simulate(n=60, horizon=40, policy="x1 > 0", seed=0)
    assert "extrapolation" in failed_checks(table, FORMULA, policy=[1, "x1 > 0"])
    assert "extrapolation" not in failed_checks(table, FORMULA, policy="x1 > 0")


def test_smoothing_does_not_hide_a_protocol():
    """Hardly anyone with s below 0 was treated, and there the effect is unlike that elsewhere."""
    env = panel(
        "",
        extra=lambda state, a: a * state["s"] ** 2,
        treated=lambda state: 0.001 + 0.998 * (state["s"] > 0),
    )
    options = {"policy": ["behavior", 1], "gamma": 0, "reference": "pooled"}
    causes = []
    for seed in range(12):
        results = quiet_fit(env.simulate(40, 50, seed=seed), env.formula, **options)
        causes.append({note.cause for note in results._record.notes if note.failed})
    assert {"no positivity"} in causes
    assert all(causes)


def test_thin_data(study):
    assert "thin data" in failed_checks(study[(study.id < 4) & (study.t < 12)], FORMULA, policy=1)
    none = study.assign(reward=0.0)
    assert "thin data" in failed_checks(none, FORMULA, policy=1, reference="pooled")


@pytest.mark.parametrize("events", [2, 3, 6])
def test_few_events_lengthen_the_interval_and_need_no_warning(study, events):
    """It reaches about as high as Garwood's exact limit for a count."""
    treated = study.index[study.action == 1]
    rare = study.assign(reward=1.0 * study.index.isin(treated[::150][:events]))
    results = quiet_fit(rare.dropna(), "reward ~ 1 | action", policy=1)
    assert not results.notes.query("check == 'thin data'").failed.any()
    exact = stats.chi2.ppf(0.975, 2 * events + 2) / 2 / len(treated)
    assert results.conf_int().iloc[0, 1] > 0.9 * exact


def test_range(study):
    formula = "reward ~ linear(x1) | action | id | t"
    assert "range" in failed_checks(study, formula, policy=1, reference={"x1": 50})
    assert "range" not in failed_checks(study, formula, policy=1, reference={"x1": 50}, ridge=100)


def test_a_value_just_past_a_bound_is_only_noise():
    """The risk is x. Where the fitted line passes 0, its standard error is about 0.03."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 400)
    table = pd.DataFrame({"x": x, "a": 1, "y": 1 * (rng.random(400) < x)})
    slope, intercept = np.polyfit(table.x, table.y, 1)

    def checks(fitted):
        reference = {"x": (fitted - intercept) / slope}
        return failed_checks(table, "y ~ linear(x) | a", policy=1, reference=reference)

    assert "range" not in checks(-0.02)
    assert "range" in checks(-0.3)


def test_lost_rows(study):
    options = {"policy": 1, "missing": "drop"}
    notes = quiet_fit(study.drop(index=5), FORMULA, **options).notes.set_index("check")
    assert not notes.failed["lost rows"]
    assert "lost rows" in failed_checks(study[study.index % 10 != 5], FORMULA, **options)


def test_basis(study):
    study["reward"] += 2 * study.x1 * study.x2
    options = {"policy": 1, "reference": {"x1": 1, "x2": 1}}
    assert "basis" in failed_checks(study, "reward ~ s(x1) + s(x2) | action | id | t", **options)
    assert "basis" not in failed_checks(study, FORMULA, **options)


def test_subject_effects(study):
    study["reward"] += np.random.default_rng(0).normal(0, 0.5, 61)[study.id]
    assert not failed_checks(study, FORMULA, policy=1)
    assert "markov" in failed_checks(study, FORMULA, policy=1, absorb=None, cov_type="HC2")


@pytest.mark.parametrize("policy", [1, "behavior", "optimal"])
def test_a_hidden_lag(study, policy):
    study["reward"] += study.groupby("id").action.shift().fillna(0)
    assert "markov" in failed_checks(study, FORMULA, policy=policy, memory=0)
    assert "markov" not in failed_checks(study, FORMULA, policy=policy)
    mended = "reward ~ x1 + x2 + lag(action) | action | id | t"
    assert "markov" not in failed_checks(study, mended, policy=policy, memory=0)


def test_the_behavior_at_one_state_carries_its_note(study):
    results = quiet_fit(study, FORMULA, policy="behavior", reference={"x1": 0, "x2": 0})
    assert "protocol" in str(results.summary())
    assert "protocol" in results.predict(study.head()).attrs["note"]


def test_a_clock_that_runs_out_within_the_horizon(study):
    formula, study["day"] = "reward ~ x1 + linear(day) | action | id | t", study.t

    def doubts(table, **options):
        return (
            quiet_fit(table, formula, policy=1, **options)
            .notes.text.str.contains("only rises")
            .any()
        )

    assert doubts(study, gamma=0.95)
    assert not doubts(study, gamma=0.5)
    assert not doubts(
        study[study.t < 40].assign(end=lambda d: d.t == 39), gamma=0.95, terminal="end"
    )


def test_clustering_does_not_hide_a_memory(study):
    shocks = np.random.default_rng(0).normal(size=len(study) + 1)
    study["reward"] += shocks[1:] + shocks[:-1]
    results = quiet_fit(study, FORMULA, policy=1, cov_type="cluster", memory=0)
    assert results.diagnostics.markov_p.item() < 1e-6
    assert dict(results.summary().facts)["Model"].startswith("panel")


def test_endings_that_are_marked_in_the_wrong_way(study):
    options = {"policy": 1, "terminal": "done", "checks": False}
    assert "endings" in failed_checks(study.assign(done=study.t == 40), FORMULA, **options)
    study["done"] = study.t == 39
    assert "endings" in failed_checks(study, FORMULA, **options)
    assert "endings" not in failed_checks(study[study.t < 40], FORMULA, **options)
