import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from rlinfer import RLInferError
from rlinfer.diabetes import glycemic_index, trajectories

START = pd.Timestamp("2024-03-01 05:00")
STATE = ["glucose", "carbs", "basal"]


def at(minutes):
    return START + pd.to_timedelta(minutes, "min")


def log(*records, hours=12):
    """Steady glucose and a steady pump, with further (minute, kind, value[, end]) records."""
    rows = [(minute, "glucose", 100) for minute in range(0, 60 * hours, 5)]
    rows += [(0, "basal", 1), (1, "meal", 0), (1, "bolus", 0), *records]
    rows = [(*row, np.nan)[:4] for row in rows]
    events = pd.DataFrame(rows, columns=["time", "kind", "value", "end"])
    return events.assign(patient="a", time=at(events["time"]), end=at(events["end"]))


def table_of(events, **options):
    table = trajectories(events, **options).table
    return table.set_index((table["time"] - START) // pd.Timedelta("1min"))


@pytest.fixture(scope="module")
def busy():
    random = np.random.default_rng(0)

    def minutes(count):
        return random.choice(np.arange(2, 2800), count, replace=False)

    records = [(minute, "meal", random.uniform(5, 90)) for minute in minutes(10)]
    records += [(minute, "basal", random.uniform(0, 2)) for minute in minutes(10)]
    records += [(minute, "bolus", random.uniform(0, 3)) for minute in minutes(12)]
    records += [(minute, "bolus", 2, minute + 200) for minute in minutes(3)]
    records += [(minute, "temp_basal", 0.1, minute + 100) for minute in minutes(4)]
    events = log(*records, hours=48)
    readings = events["kind"] == "glucose"
    events.loc[readings, "value"] = random.uniform(40, 300, readings.sum())
    return events


def test_the_index_of_glycemic_control():
    assert glycemic_index([50, 80, 140, 240]) == pytest.approx([-30, 0, 0, -(100**1.35) / 30])


@pytest.mark.parametrize(("hours", "decay", "threshold"), [(3, 0.5, 1), (1, 0.9, 0.5)])
def test_rows_match_a_minute_by_minute_replay(busy, hours, decay, threshold):
    series = {kind: np.full(3200, np.nan if kind == "glucose" else 0.0) for kind in busy["kind"]}
    overridden = np.zeros(3200, bool)
    for event in busy.sort_values("time").itertuples():
        first = (event.time - START) // pd.Timedelta("1min")
        span = 1 if pd.isna(event.end) else (event.end - event.time) // pd.Timedelta("1min")
        if event.kind == "basal":
            series["basal"][first:] = event.value
        elif event.kind == "temp_basal":
            overridden[first : first + span] = True
        elif event.kind == "glucose":
            series["glucose"][first] = event.value
        else:
            series[event.kind][first : first + span] += event.value / span
    rate, length = np.where(overridden, 0.1, series["basal"]), 60 * hours

    table = table_of(busy, interval=f"{hours}h", decay=decay, threshold=threshold)
    assert list(table.index) == list(range(length, 2881, length))
    for minute, row in table.iloc[:-1].iterrows():
        before, after = slice(minute - length, minute), slice(minute, minute + length)
        assert row["glucose"] == pytest.approx(np.nanmean(series["glucose"][before]))
        weights = decay ** (np.arange(length, 0, -1) / 5)
        assert row["carbs"] == pytest.approx(series["meal"][before] @ weights)
        assert row["basal"] == pytest.approx(rate[before].mean())
        assert row["dose"] == pytest.approx(series["bolus"][after].sum())
        assert row["bolus"] == (series["bolus"][after].sum() > threshold)
        assert row["reward"] == pytest.approx(glycemic_index(np.nanmean(series["glucose"][after])))


def test_a_state_does_not_change_with_what_comes_later(busy):
    whole = table_of(busy)
    for minute in (360, 900, 1800):
        past = table_of(busy[busy["time"] < at(minute)])
        assert_frame_equal(past[STATE], whole.loc[:minute, STATE])


def test_order_spelling_and_unit_do_not_matter(busy):
    other = busy.sample(frac=1, random_state=0)
    other = other.assign(
        value=other["value"] / np.where(other["kind"] == "glucose", 18.016, 1),
        kind=other["kind"].str.upper().str.replace("_", " "),
        time=other["time"].dt.strftime("%Y-%m-%dT%H:%M+01:00"),
    ).rename(columns=str.title)
    assert_frame_equal(table_of(other, unit="mmol/L"), table_of(busy))


def test_a_dose_on_the_hour_is_the_action_and_must_exceed_the_threshold():
    tenths = [(400 + minute, "bolus", 0.1) for minute in range(10)]
    table = table_of(log((180, "bolus", 1.1), (180, "meal", 50), *tenths))
    assert list(table["bolus"].iloc[:3]) == [1, 0, 0]
    assert table.loc[180, "carbs"] == 0


def test_a_gap_in_glucose_breaks_the_trajectory():
    events = log(hours=18)
    made = trajectories(events[~events["time"].between(at(420), at(539))])
    assert list(made.table["time"]) == list(at([180, 360, 720, 900, 1080]))
    assert list(made.table["reward"].isna()) == [False, True, False, False, True]
    assert made.report[["problem", "count"]].to_numpy().tolist() == [
        ["too few glucose readings", 1]
    ]


def test_a_silent_log_is_not_read_as_zeros():
    meals = [(minute, "meal", 10) for minute in range(0, 6000, 300)]
    table = table_of(log(*meals, (400, "bolus", 2), (5000, "bolus", 2), hours=90))
    assert list(table.index[table["dose"].notna()]) == [180, 5040, 5220]
    doses = [(minute, "bolus", 2) for minute in range(0, 6000, 300)]
    assert table_of(log(*doses, hours=90)).index.max() == 2160


def test_injections_become_a_rate_until_they_lapse():
    records = [(minute, kind, 2) for minute in range(0, 6000, 300) for kind in ("meal", "bolus")]
    events = log(*records, (0, "basal_injection", 12), (720, "basal_injection", 12), hours=90)
    basal = table_of(events[events["kind"] != "basal"])["basal"]
    assert (basal[720], basal[900], basal.index.max()) == (0.5, 1.0, 720 + 36 * 60)


def test_every_faulty_record_is_counted():
    events = log(
        (0, "glucose", 100),
        (5, "glucose", 120),
        (7, "glucose", 2),
        (8, "glucose", np.nan),
        (np.nan, "meal", 30),
        (10**8, "meal", 30),
        (0, "basal", 2),
        (9, "temp_basal", 0),
        (400, "bolus", np.nan),
        (-9000, "basal_injection", 20),
        (-9000, "bolus", np.nan),
    )
    made = trajectories(events)
    records = made.report[made.report["kind"] != "interval"]
    assert list(records["count"]) == [1] * 10
    assert made.table.loc[0, ["glucose", "basal"]].tolist() == pytest.approx([100 + 10 / 36, 2])
    assert pd.isna(made.table.loc[1, "bolus"])
    assert "amount unknown" in made.summary().as_text()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"kind": "glucos"}, {}, "Did you mean `glucose`"),
        ({"time": "01/02/2024 10:00"}, {}, "rl.read_table"),
        ({"time": 2024}, {}, "dates with times"),
        ({"value": "high"}, {}, "not a number"),
        ({"value": 6}, {}, "unit='mmol/L'"),
        ({"patient": None}, {}, "`patient` is missing"),
        ({}, {"unit": "mmol/L"}, "unit='mg/dL'"),
        ({}, {"interval": "7h"}, "must divide a day"),
        ({}, {"interval": 3}, "a duration"),
        ({}, {"origin": "25:00"}, "time of day"),
        ({}, {"decay": 2}, "decay"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    with pytest.raises(RLInferError, match=message):
        trajectories(log().assign(**change), **options)
