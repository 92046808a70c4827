"""The curve of each step's own reward."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from statsmodels.stats.proportion import proportion_confint

import rlinfer as rl
from tests.cases import CASES, PAIR, assert_twins, rule
from tests.shared import quiet_fit


@pytest.mark.parametrize("gamma", [1.0, 0.8])
def test_a_step_is_the_difference_of_two_naive_totals(gamma):
    case = CASES["H steps"].using(gamma=gamma)
    totals = [case.twin(rule, horizon=steps).value() for steps in (1, 2, 3)]
    steps = [totals[0], totals[1] - totals[0], totals[2] - totals[1]]
    assert_twins(case.results.curve("rule", cumulative=False), steps)


@pytest.mark.parametrize("method", ["sieve", "ipw", "aipw", "drl"])
def test_a_stage_is_the_value_of_its_reward_alone(method):
    case = CASES["By stage"].using(method=method, horizon=2, memory=0)
    steps = case.results.curve("rule", "never", cumulative=False)
    totals = case.results.curve("rule", "never")
    np.testing.assert_allclose(steps.estimate.cumsum(), totals.estimate)
    if method in ("sieve", "ipw"):
        alone = case.on(case.table.assign(reward=case.table.reward * (case.table.t == 1)))
        found = alone.results.compare("rule", "never")
        np.testing.assert_allclose(steps.loc[2], [found[name] for name in steps], rtol=1e-6)


def test_the_chance_of_an_event_at_a_step_has_about_wilsons_interval():
    """Nobody dies at the second of three steps, and its interval still has a length."""
    last = np.repeat([0, 2, 2], [30, 20, 150])
    died = np.arange(200) < 50
    rows = [(i, t, died[i] and t == last[i]) for i in range(200) for t in range(last[i] + 1)]
    table = pd.DataFrame(rows, columns=["id", "t", "died"]).assign(a=0)
    options = {"terminal": "died", "stationary": False, "policy": 0}
    steps = quiet_fit(table, "died ~ 1 | a | id | t", **options).curve(cumulative=False)
    np.testing.assert_allclose(steps.estimate, [0.15, 0, 0.1], atol=1e-9)
    wilson = proportion_confint([30, 0, 20], 200, method="wilson")
    np.testing.assert_allclose(steps[["conf_low", "conf_high"]].T, wilson, atol=0.003)


def test_dask_the_joint_band_and_the_plot():
    case = CASES["H steps"]
    pointwise = case.results.curve("rule", "never", cumulative=False)
    joint = case.results.curve("rule", "never", cumulative=False, joint=True)
    assert (joint.conf_low < pointwise.conf_low).all()
    on_dask = case.on(dd.from_pandas(case.table, npartitions=2)).fit(PAIR)
    pd.testing.assert_frame_equal(on_dask.curve("rule", "never", cumulative=False), pointwise)
    ax = case.results.plot_curve("rule", "never", cumulative=False, ax=Figure().subplots())
    assert "reward at each step" in ax.get_ylabel()
    with pytest.raises(rl.RLInferError, match="`cumulative` must be True or False"):
        case.results.curve("rule", cumulative="no")
