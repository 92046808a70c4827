"""The way from a call to its results: what each step may change, and how much work it takes."""

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from benchmarks.passes import FORMULA, counted_fit, drifting_panel
from benchmarks.stability_tables import four_doses
from tests.shared import quiet_fit

B = rl.environments.scenario("B")


def protocol_table():
    """Hardly anyone is treated at low states, so that "always 1" has no estimate."""
    rng = np.random.default_rng(0)
    s = rng.integers(4, size=600)
    a = rng.integers(2, size=600) * (s > 1)
    return pd.DataFrame(
        {"id": np.arange(600) // 10, "t": np.arange(600) % 10, "s": s, "a": a}
    ).assign(r=s + a + rng.normal(size=600))


def numbers(results):
    return [results.params, results.bse, results.conf_int(), results.cov_params(), results.blocks]


@pytest.mark.parametrize(
    ("draw", "options", "blank"),
    [
        (lambda: drifting_panel(40, 20), {}, []),
        (lambda: drifting_panel(40, 20), {"horizon": 3, "policy": ["s > 0", "optimal"]}, []),
        (protocol_table, {}, ["always 1"]),
    ],
)
def test_the_checks_change_no_number(draw, options, blank):
    checked = quiet_fit(draw(), FORMULA, checks=True, **options)
    unchecked = quiet_fit(draw(), FORMULA, checks=False, **options)
    assert checked.params.index[checked.params.isna()].tolist() == blank
    for left, right in zip(numbers(checked), numbers(unchecked), strict=True):
        assert left.equals(right)


def test_a_default_fit_on_a_drifting_panel_does_each_piece_of_work_once():
    results, counts = counted_fit(drifting_panel())
    assert {"Absorbed", "Carry-over"} <= dict(results.summary().facts).keys()
    assert len(results.blocks) == 4
    assert 0 < counts.solves.sum() <= 70
    assert 0 < counts.walks.sum() <= 115


def test_a_learned_value_is_the_same_whether_or_not_the_behavior_is_asked_for():
    table = drifting_panel(40, 20)
    alone = quiet_fit(table, FORMULA, policy="optimal")
    beside = quiet_fit(table, FORMULA, policy=["optimal", "behavior"])
    assert beside.params["optimal"] == pytest.approx(alone.params.item(), abs=1e-10)
    assert beside.bse["optimal"] == pytest.approx(alone.bse.item(), abs=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"absorb": "id"},
        {"policy": "optimal"},
        {"method": "drl"},
        {"method": "ipw", "horizon": 2},
    ],
)
def test_both_ways_of_clustering_by_subject_give_the_same_numbers(options):
    table = B.simulate(30, 20, seed=0).query("t <= 5 + id % 15")
    options = {"policy": ["behavior", 1]} | options
    by_type = quiet_fit(table, B.formula, cov_type="cluster", **options)
    by_column = quiet_fit(table, B.formula, cluster="id", **options)
    assert by_type.bse.notna().all()
    assert by_type.conf_int().equals(by_column.conf_int())
    assert by_type.cov_params().equals(by_column.cov_params())


def test_the_header_names_the_basis_that_each_policy_was_fitted_on():
    table = four_doses(np.random.default_rng(0))

    def fit(policy):
        results = quiet_fit(table, FORMULA, policy=policy, horizon=400)
        return dict(results.summary().facts)["Basis"]

    steady = fit("behavior")
    unstable = fit(3)
    assert "smoothed" not in steady
    assert "smoothed, since a less penalised fit was unstable" in unstable
    assert fit(["behavior", 3]) == f"{steady}; for always 3, {unstable}"
