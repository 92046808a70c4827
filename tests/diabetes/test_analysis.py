import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from rlinfer.diabetes import GlucoseSimulator, analyze, trajectories
from rlinfer.diabetes.analysis import ADDITIVE

pytestmark = pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")
TABLE = GlucoseSimulator().study(patients=2)
STATE = ["glucose", "carbs", "basal"]


def direct(table, reference, state=ADDITIVE):
    formula = f"reward ~ {state} | bolus | patient | time"
    results = rl.fit(table, formula, policy=["behavior", "optimal"], reference=reference)
    return results.compare("optimal", "behavior").conf_low


def events_of(table):
    """Logs that `trajectories` turns back into about the same table."""
    before = table["time"] - pd.Timedelta("3h")
    logs = [
        ("glucose", before + pd.Timedelta(minutes=m), table["glucose"]) for m in range(0, 180, 15)
    ]
    logs += [("meal", before + pd.Timedelta("179min"), table["carbs"])]
    logs += [("basal", before, table["basal"])]
    logs += [("bolus", table["time"], 4.0 * table["bolus"].fillna(0).astype(int))]
    return pd.concat(
        pd.DataFrame({"patient": table["patient"], "time": time, "kind": kind, "value": value})
        for kind, time, value in logs
    )


@pytest.mark.parametrize("pooled", [False, True])
def test_a_row_is_the_fit_from_that_patient_s_first_state_at_that_time(pooled):
    found = analyze(TABLE.sample(frac=1, random_state=0), gammas=0.5, starts="14:00", pooled=pooled)
    own = TABLE[TABLE["patient"] == 2]
    assert own["time"].iloc[2] == pd.Timestamp("2025-01-06 14:00")
    expected = direct(TABLE if pooled else own, own[STATE].iloc[[2]])
    assert found.table["conf_low"].iloc[1] == pytest.approx(expected)


def test_a_lag_in_the_state_comes_from_the_interval_before():
    own, state = TABLE[TABLE["patient"] == 1], "linear(glucose) + linear(lag(glucose))"
    reference = {"glucose": own["glucose"][8], "lag(glucose)": own["glucose"][7]}
    found = analyze(own, gammas=0.5, starts="8:00", state=state)
    assert found.table["conf_low"][0] == pytest.approx(direct(own, reference, state))


def test_everyone_is_analysed_or_given_a_reason():
    events = events_of(TABLE[TABLE["patient"] == 1])
    short = events[events["time"] < "2025-01-10"].assign(patient=2)
    no_meals = events[events["kind"] != "meal"].assign(patient=3)
    untreated = events.assign(patient=4, value=events["value"].mask(events["kind"] == "bolus", 0))
    found = analyze(pd.concat([events, short, no_meals, untreated]), gammas=[0.3, 0.5])
    assert found.table["patient"].tolist() == [1] * 4
    reasons = found.left_out.set_index("patient")["reason"]
    assert "fewer than 200" in reasons[2]
    assert reasons[3] == "no meal log"
    assert "rarer action" in reasons[4]
    for form in ("text", "html", "latex", "markdown", "csv"):
        report = getattr(found.summary(), f"as_{form}")()
        assert "not dosing advice" in report
        assert "no meal log" in report


def test_failed_checks_reach_the_table_the_notes_and_one_warning():
    own = TABLE[TABLE["patient"] == 1]
    coded = own.assign(reward=own["reward"].mask(np.arange(len(own)) == 40, -9999))
    with pytest.warns(rl.RLInferWarning, match="2 of 2 intervals failed") as caught:
        found = analyze(coded, gammas=0.5)
    assert len(caught) == 1
    assert found.table["warnings"].str.contains("outliers").all()
    assert "`outliers` failed in 2 rows" in found.summary().as_text()


def test_the_plot_has_a_panel_for_each_start_and_the_caution():
    pytest.importorskip("matplotlib").use("agg")
    panels = analyze(TABLE, gammas=0.5).plot()
    assert [panel.get_title() for panel in panels] == ["From 08:00", "From 14:00"]
    assert "not dosing advice" in panels[0].figure.get_supxlabel()
    pytest.importorskip("matplotlib.pyplot").close(panels[0].figure)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TABLE, {"starts": "9:00"}, "No decision falls at 09:00"),
        (TABLE, {"gammas": 1}, "gammas"),
        (TABLE, {"gammas": []}, "empty"),
        (TABLE.drop(columns="carbs"), {}, "lacks 'carbs'"),
        (TABLE[:50], {}, "No patient has enough data .*50 usable decisions"),
        (TABLE[:50], {"pooled": True}, "when pooled"),
        (trajectories(events_of(TABLE[:3]).query("kind == 'meal'")), {}, "no glucose log"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(rl.RLInferError, match=message):
        analyze(data, **options)


def test_the_state_may_have_a_history_term():
    earlier = TABLE.groupby("patient")["carbs"].transform(lambda x: x.expanding().mean().shift())
    found, expected = (
        analyze(table, state=f"linear(glucose) + linear({term})", gammas=0.5, starts="14:00").table
        for table, term in ((TABLE, "past_mean(carbs)"), (TABLE.assign(m=earlier.fillna(0)), "m"))
    )
    pd.testing.assert_frame_equal(found, expected)


def test_the_summary_names_the_level_in_full():
    found = analyze(TABLE[TABLE["patient"] == 1], gammas=0.5, starts="8:00", alpha=1e-5)
    assert list(found.summary().tables[0].columns[5:7]) == ["[5e-06", "0.999995]"]
