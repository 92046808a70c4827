import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from rlinfer.action_sets.loop_results import RLCPResults, with_running_rates
from rlinfer.reports import forest_plot

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture
def table():
    columns = ["patient", "policy", "estimate", "conf_low", "conf_high"]
    rows = [
        ["$a^$", "_x", 1, 0, 3],
        ["$a^$", "y", 2, 1, np.inf],
        ["b", "_x", np.nan, np.nan, np.nan],
        ["b", "y", 5, 4, 6],
    ]
    return pd.DataFrame(rows, columns=columns)


def test_groups_differ_in_more_than_colour_and_names_stay_text(table):
    ax = forest_plot(table, "patient", group="policy")
    ax.figure.canvas.draw()
    assert len({line.get_marker() for line in ax.lines}) == 2
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["_x", "y"]
    assert ax.lines[1].get_xdata().tolist() == [2, 5]
    assert ax.lines[1].get_ydata().round().tolist() == [0, 1]


def test_missing_estimates_and_open_ends_are_marked(table):
    arrow, missing = forest_plot(table, "patient").texts
    assert (arrow.xy, missing.get_text()) == ((1, 1), "not estimated")


def test_bad_tables_and_axes_are_refused(table):
    with pytest.raises(rl.RLInferError, match="Did you mean `patient`"):
        forest_plot(table, "patients")
    with pytest.raises(rl.RLInferError, match="no rows"):
        forest_plot(table[:0])
    with pytest.raises(rl.RLInferError, match="one Matplotlib Axes"):
        forest_plot(table, ax=plt.subplots(2)[1])


def test_miss_rates_and_threshold_over_time():
    misses = {f"{kind}_miss": [1.0, 0.0, 0.0] for kind in ("raw", "capped", "served")}
    rounds = pd.DataFrame({"requests": [1, 1, 2], "threshold": [0, 0.2, 0.1], "bound": 1, **misses})
    results = RLCPResults(with_running_rates(rounds), 0.1, None, 0.0)
    ax = results.plot()
    assert ax.lines[0].get_xydata().tolist() == [[1, 1], [2, 0.5], [4, 0.25]]
    assert len({line.get_linestyle() for line in ax.lines[:3]}) == 3
    assert results.plot("threshold").lines[0].get_ydata()[1:].tolist() == [0, 0.2, 0.1]
    with pytest.raises(rl.RLInferError, match="`kind` must be one of"):
        results.plot("sizes")


def test_coverage_study():
    env = rl.environments.scenario("A")
    study = rl.coverage_study(env, 1, n=[10, 20], horizon=20, replications=3, checks=False)
    for measure in ("coverage", "length", "bias", "mse", "power"):
        ax = study.plot(measure)
        assert ax.lines[0].get_ydata().tolist() == study.table[measure].tolist()
    assert [label.get_text() for label in ax.get_xticklabels()] == ["10 × 20", "20 × 20"]
    assert list(study.plot().lines[-1].get_ydata()) == [0.95, 0.95]


def test_a_study_of_one_design_is_a_forest_plot():
    methods = {"plain": {"cov_type": "HC0"}, "corrected": "sieve"}
    env = rl.environments.scenario("A")
    study = rl.coverage_study(env, [0, 1], methods=methods, replications=2, checks=False)
    lengths = study.table.query("method == 'plain'")["length"]
    assert study.plot("length").lines[0].get_xdata().tolist() == lengths.tolist()
