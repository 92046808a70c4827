from functools import partial

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from benchmarks import stability_tables as tables
from benchmarks.stability_tables import FORMULA, total
from rlinfer.selection import stability
from tests.shared import QUADRANT, quiet_fit

WITH_LAG = "r ~ s + lag(a) | a | id | t"


def linear_g_formula(table, action):
    """Regress backwards on a line in each stage, among those who took the action."""
    s, a, r = (table.pivot(index="id", columns="t", values=name).to_numpy() for name in "sar")
    target = r[:, -1]
    for stage in (2, 1, 0):
        X = np.column_stack([np.ones(len(s)), s[:, stage], a[:, stage - 1] * (stage > 0)])
        took = a[:, stage] == action
        target = X @ np.linalg.lstsq(X[took], target[took], rcond=None)[0]
    return target.mean()


def test_three_linear_stages_are_as_good_as_linear_regressions():
    """Those assume that the state is Markov, as memory=0 does."""
    drawn = [tables.three_stages(np.random.default_rng(seed)) for seed in range(20, 32)]
    fit = partial(quiet_fit, formula=WITH_LAG, policy=0, stationary=False, memory=0)
    smoothed = np.array([fit(table).params.item() for table in drawn])
    linear = np.array([linear_g_formula(table, 0) for table in drawn])
    assert np.abs(smoothed).max() < 0.6
    assert np.mean(smoothed**2) < 1.5 * np.mean(linear**2)


@pytest.mark.parametrize(
    ("state", "options", "truth"),
    [
        # Under dose 3 the state's mean is 0.6·(1 − 0.5ᵗ).
        ("s", {"horizon": 6}, 21.6 - 1.2 * (1 - 0.5**6)),
        ("s + t", {"horizon": 12}, 43.2 - 1.2 * (1 - 0.5**12)),
        ("s", {"gamma": 0.9}, 36 - 0.6 / 0.55),
        ("s", {"horizon": "average"}, 3.6),
    ],
)
def test_a_rare_dose_does_not_explode(state, options, truth):
    for seed in range(4):
        table = tables.four_doses(np.random.default_rng(seed))
        results = quiet_fit(table, f"r ~ {state} | a | id | t", policy=3, **options)
        assert results.params.item() == pytest.approx(truth, rel=0.12)
        assert results.bse.item() < 0.08 * truth


def test_a_fit_that_overflows_is_replaced_in_silence():
    table = tables.four_doses(np.random.default_rng(0))
    with np.errstate(over="raise", invalid="raise"):
        results = quiet_fit(table, FORMULA, policy=3, horizon=400)
    assert results.params.item() == pytest.approx(3.6 * 400, rel=0.1)


def test_a_steady_fit_is_the_plain_one_even_when_it_is_checked(monkeypatch):
    B = rl.environments.scenario("B")
    monkeypatch.setattr(stability, "_FEW_ROWS", np.inf)
    fit = partial(quiet_fit, B.simulate(50, 30, seed=0), B.formula, policy=QUADRANT)
    assert fit().params.item() == fit(penalty=0).params.item()


def test_a_penalty_does_not_depend_on_the_other_policies():
    table = tables.four_doses(np.random.default_rng(1))
    fit = partial(quiet_fit, table, FORMULA, horizon=6)
    together = fit(policy=[1, 3]).params
    alone = [fit(policy=dose).params.item() for dose in (1, 3)]
    np.testing.assert_allclose(together, alone, rtol=1e-9)


def test_stages_that_differ_are_not_drawn_together():
    table = tables.unlike_stages(np.random.default_rng(0), n=4000)
    truth = total(tables.unlike_stages(np.random.default_rng(1), n=100_000, action=1))
    options = {"policy": 1, "stationary": False, "penalty": "auto"}
    results = quiet_fit(table, "r ~ s + z | a | id | t", **options)
    assert results.params.item() == pytest.approx(truth, abs=0.25)


def test_an_action_that_a_stage_lacks_has_no_support_when_smoothed():
    table = tables.unlike_stages(np.random.default_rng(0))
    table.loc[table.t == 1, "a"] = 0
    options = {"policy": [0, 1], "stationary": False, "penalty": "auto"}
    assert quiet_fit(table, "r ~ s + z | a | id | t", **options).params.isna().tolist() == [0, 1]


@pytest.mark.parametrize("width", [12, 30])
def test_every_variable_of_a_wide_state_has_a_curve(width):
    rng = np.random.default_rng(width)
    names = [f"x{k}" for k in range(width)]
    table = tables.wide_state(rng, n=1500, width=width, length=1)
    table["r"] = table[names[-1]] ** 2 + rng.normal(0, 0.1, len(table))
    state = dict.fromkeys(names, 0.0)
    results = quiet_fit(table, f"r ~ {' + '.join(names)} | a", policy=1, reference=state)
    # A line would give the mean square, 1.
    assert results.params.item() == pytest.approx(0, abs=0.15)


def test_a_clock_in_the_state_is_not_taken_for_shocks():
    fit = partial(quiet_fit, formula="r ~ s + t | a | id | t", policy=1, horizon=12)
    fits = [fit(tables.four_doses(np.random.default_rng(seed))) for seed in range(8)]
    assert sum("one_step" in results.diagnostics for results in fits) <= 1


def test_a_spline_that_just_outruns_an_actions_rows_costs_no_estimate():
    table = tables.three_stages(np.random.default_rng(11))
    fit = partial(quiet_fit, table, WITH_LAG, policy=["behavior", 0], stationary=False, memory=0)
    assert np.isnan(fit(penalty=0).params["always 0"])
    assert fit().params["always 0"] == pytest.approx(linear_g_formula(table, 0), abs=0.3)


def test_smoothing_gives_no_value_against_a_protocol_at_a_later_stage():
    rng = np.random.default_rng(0)
    first, second, noise = rng.normal(size=(3, 800))
    stages = [
        {"s": first, "a": rng.integers(0, 2, 800), "r": np.nan},
        {"s": second, "a": (second < -0.3) * 1, "r": second + noise},
    ]
    policies = {"always": 1, "protocol": rl.sequence([1, "s < -0.3"])}
    results = quiet_fit(tables.stacked(stages), FORMULA, policy=policies, stationary=False)
    assert results.params.isna().tolist() == [True, False]


def test_baselines_give_no_value_against_a_protocol():
    table = tables.cohort(np.random.default_rng(0)).assign(a=lambda rows: (rows.s > 0) * 1)
    results = quiet_fit(table, FORMULA, policy=[1, "s > 0"], terminal="r", horizon=6)
    assert results.params.isna().tolist() == [True, False]
    assert "hardly anyone" in " ".join(results.notes.query("failed").text)


def test_a_long_run_that_does_not_exist_has_no_estimate(tmp_path):
    """The clock never settles."""
    table = tables.four_doses(np.random.default_rng(0), n=60)
    results = quiet_fit(table, "r ~ s + t | a | id | t", policy=1, horizon="average")
    assert np.isnan(results.params.item())
    assert "whole range" in str(results.summary())
    results.save(tmp_path / "fit")
    assert np.isnan(rl.load(tmp_path / "fit").params.item())


def test_a_written_basis_that_diverges_spoils_no_other_policy():
    table = tables.four_doses(np.random.default_rng(0))
    formula = "r ~ te(s, df=16) | a | id | t"
    results = quiet_fit(table, formula, policy=["behavior", 3], horizon=300)
    assert results.params.isna().tolist() == [False, True]
    assert results.params["behavior"] == pytest.approx(1.5 * 300, rel=0.1)


def test_a_protocol_that_spares_a_few_states_is_warned_of():
    for seed in range(4):
        s, noise = np.random.default_rng(seed).normal(size=(2, 3000))
        table = pd.DataFrame({"s": s, "a": (s > -1.1) * 1, "r": s + noise})
        results = quiet_fit(table, "r ~ s | a", policy=["behavior", 1])
        assert {"support", "extrapolation"} & set(results.notes.query("failed").check)
