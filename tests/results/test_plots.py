from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from rlinfer.diagnostics.notes import Note

plt = pytest.importorskip("matplotlib.pyplot")

pytestmark = pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")
RULE = "x1 > 0.5"
STORED = ["plot", "plot_diagnostics", "plot_blocks"]


@pytest.fixture(scope="module")
def data():
    return rl.environments.scenario("A").simulate(n=40, horizon=40, seed=0)


@pytest.fixture(scope="module")
def smooth(data):
    policies = ["behavior", RULE, "optimal"]
    return rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=policies)


@pytest.fixture(scope="module")
def trial():
    formula = "reward ~ activity + location | prompt | person | decision"
    return rl.fit(rl.datasets.load("simulated_trial"), formula, available="available")


def bars(ax):
    return np.array(ax.collections[0].get_segments())[:, :, 0]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("method", [*STORED, "plot_value", "plot_policy"])
def test_every_plot_uses_the_given_axes_and_labels_them(smooth, method):
    figure, ax = plt.subplots()
    assert getattr(smooth, method)(ax=ax) is ax
    assert plt.get_fignums() == [figure.number]
    assert ax.get_xlabel()
    assert ax.get_ylabel()


def test_the_forest_shows_the_reported_intervals(smooth):
    ax = smooth.plot(alpha=0.2)
    np.testing.assert_allclose(bars(ax), smooth.conf_int(0.2))
    assert [label.get_text() for label in ax.get_yticklabels()] == smooth.params.index.tolist()
    assert "80%" in ax.get_xlabel()
    differences = smooth.compare_all()[["conf_low", "conf_high"]]
    np.testing.assert_allclose(bars(smooth.plot("behaviour")), differences)


def test_blocks_end_with_the_reported_interval(trial):
    ax = trial.plot_blocks()
    np.testing.assert_allclose(ax.lines[0].get_xdata()[:-1], trial.blocks["estimate"])
    np.testing.assert_allclose(bars(ax)[-1], trial.conf_int().loc["optimal"])


def test_loaded_results_plot_what_they_hold(smooth, tmp_path):
    smooth.save(tmp_path / "fit")
    loaded = rl.load(tmp_path / "fit")
    for method in STORED:
        before, after = (getattr(results, method)().lines[0] for results in (smooth, loaded))
        np.testing.assert_array_equal(before.get_xydata(), after.get_xydata())
    with pytest.raises(rl.RLInferError, match="needs the transitions"):
        loaded.plot_value()


def test_diagnostics_mark_what_is_past_a_limit(smooth):
    env = rl.environments.scenario("A")
    protocol = env.simulate(30, 30, policy=rl.epsilon_greedy("x1 > 0", 0.02))
    poor = rl.fit(protocol, env.formula, policy=["behavior", 1])
    assert poor.diagnostics["extrapolation"].max() > 2
    marked = [line for line in poor.plot_diagnostics().lines if line.get_marker() == "X"]
    assert (1, 1) in [tuple(line.get_xydata()[0].astype(int)) for line in marked]
    assert "X" not in [line.get_marker() for line in smooth.plot_diagnostics().lines]


def test_a_failed_basis_check_is_marked_whatever_its_p_value(smooth):
    doubt = Note("basis", "The basis is too coarse.", policies=(RULE,))
    doubted = replace(smooth, _record=replace(smooth._record, notes=[doubt]))
    (cross,) = (line for line in doubted.plot_diagnostics().lines if line.get_marker() == "X")
    assert cross.get_xydata().astype(int).tolist() == [[3, 1]]


@pytest.mark.parametrize("versus", [None, "behavior"])
def test_curves_and_bands_are_the_predictions(smooth, versus):
    ax = smooth.plot_value("x2", policy=RULE, versus=versus, at={"x1": 0.75}, alpha=0.1)
    states = pd.DataFrame({"x2": ax.lines[0].get_xdata(), "x1": 0.75})
    expected = smooth.predict(states, RULE, versus=versus, alpha=0.1)
    drawn = np.column_stack([line.get_ydata() for line in ax.lines[:3]])
    np.testing.assert_allclose(drawn, expected[["conf_low", "conf_high", "estimate"]])
    assert "x1 = 0.75" in ax.get_title("left")


def test_q_function_by_level(trial):
    ax = trial.plot_value("location", policy="always 1", q=True, at={"activity": 0})
    assert legend(ax) == ["prompt = 0", "prompt = 1"]
    states = pd.DataFrame({"location": ["home", "work"], "activity": 0, "available": True})
    expected = trial.q_values(states, "always 1").query("action == 1")["estimate"]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), expected)


def test_a_second_variable_gives_curves_or_a_map(trial, smooth):
    assert legend(trial.plot_value("location", "activity")) == [
        "location = home",
        "location = work",
    ]
    assert legend(smooth.plot_value("x1", at={"x2": [-1, 1]})) == ["x2 = -1", "x2 = 1"]
    ax = smooth.plot_value("x1", "x2", policy=RULE, versus="behavior")
    assert legend(ax) == ["half-width of the interval", "the interval includes 0"]
    highest = ax.collections[0].get_paths()[-1].vertices[0]
    found = smooth.predict({"x1": highest[0], "x2": highest[1]}, RULE, versus="behavior")
    assert found["estimate"].item() > np.median(ax.collections[0].levels)


@pytest.mark.parametrize(("names", "axis"), [(("x1", "x2"), 0), (("x2", "x1"), 1)])
def test_the_map_shows_the_rule(smooth, names, axis):
    ax = smooth.plot_policy(*names, policy=RULE)
    treated = next(area for area in ax.collections if area.hatches == ["//"])
    assert treated.get_paths()[0].vertices[:, axis].min() == pytest.approx(0.5, abs=0.02)


def test_the_learned_policy_along_one_variable(trial):
    activity, action = trial.plot_policy("activity").lines[0].get_data()
    states = pd.DataFrame({"activity": activity, "location": "home", "available": True})
    assert action.tolist() == trial.learned_policy(states).tolist()


def test_lags_transforms_whole_numbers_and_awkward_names(data):
    frame = data.assign(**{"$a^$": np.exp(data["x1"]), "n": (data["x2"] * 4).round().astype(int)})
    formula = "reward ~ np.log(`$a^$`) + n + lag(action) | action | id | t"
    results = rl.fit(frame, formula, policy={"$x_$": "x2 > 0"}, checks=False)
    for ax in (results.plot_value("$a^$", "lag(action)"), results.plot_policy("n", "x2")):
        ax.figure.canvas.draw()
    assert set(results.plot_value("n").lines[0].get_xdata()) <= set(frame["n"])


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("plot", {"versus": "optimum"}, "Did you mean `optimal`"),
        ("plot_blocks", {"policy": RULE}, "has no blocks"),
        ("plot_value", {"x": "X1"}, "Did you mean `x1`"),
        ("plot_value", {"x": "x1", "y": "x1"}, "different columns"),
        ("plot_value", {"at": [1]}, "must be a dict"),
        ("plot_value", {"at": {"x1": 0, "x2": 0}}, "No column of the state is left"),
        ("plot_value", {"at": {"x2": range(40)}}, "40 curves"),
        ("plot_value", {"x": "x1", "y": "x2", "q": True}, "one `action`"),
        ("plot_value", {"q": True, "versus": "behavior"}, "not Q-functions"),
        ("plot_value", {"at": {"x2": np.nan}}, "missing in 100 rows of `at`"),
        ("plot_value", {"action": 7}, "never takes"),
        ("plot_policy", {"policy": "behavior"}, "no rule to draw"),
        ("plot_policy", {"x": "x1", "at": {"x2": [0, 1]}}, "one value"),
    ],
)
def test_refusals_leave_no_figure(smooth, method, arguments, message):
    with pytest.raises(rl.RLInferError, match=message):
        getattr(smooth, method)(**arguments)
    assert not plt.get_fignums()


def test_a_plot_far_from_the_data_warns(smooth):
    with pytest.warns(rl.RLInferWarning, match="of the plot's grid"):
        smooth.plot_value("x1", policy=RULE, at={"x2": 500})


def test_a_model_without_state_has_nothing_to_plot_along(data):
    with pytest.raises(rl.RLInferError, match="no state"):
        rl.fit(data, "reward ~ 1 | action | id | t", policy=1).plot_value()
