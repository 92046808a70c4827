from pathlib import Path

import pandas as pd
import pytest

from rlinfer import datasets
from rlinfer.diabetes import analyze

pytestmark = pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")
OPTIONS = ("--gamma", "0.5", "--start", "8:00", "--format", "json")


@pytest.fixture
def glucose(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return datasets.load("simulated_glucose").query("patient == 1")


def test_a_table_of_decisions(glucose, run, refusal):
    glucose.rename(columns=str.upper).to_csv("glucose.csv", index=False)
    document = run("diabetes", "glucose.csv", *OPTIONS)
    expected = analyze(glucose, gammas=0.5, starts="8:00").table
    assert document["differences"][0]["estimate"] == pytest.approx(expected["estimate"][0])
    assert "not dosing advice" in document["facts"]["Caution"]
    assert "--decay is for events" in refusal("diabetes", "glucose.csv", "--decay", "0.5")


def test_ohio_files(glucose, run):
    def section(name, values, minutes, attributes):
        stamps = (glucose["time"] + pd.Timedelta(minutes=minutes)).dt.strftime("%d-%m-%Y %H:%M:%S")
        events = "".join(
            f"<event {attributes % pair}/>" for pair in zip(stamps, values, strict=True)
        )
        return f"<{name}>{events}</{name}>"

    reading = 'ts="%s" value="%s"'
    sections = [section("glucose_level", glucose["glucose"], -m, reading) for m in (30, 90, 150)]
    sections += [
        section("basal", glucose["basal"], -180, reading),
        section("meal", glucose["carbs"], -5, 'ts="%s" carbs="%s"'),
        section("bolus", 3 * glucose["bolus"].fillna(0), 0, 'ts_begin="%s" dose="%s"'),
    ]
    Path("ohio").mkdir()
    Path("ohio/1-ws-training.xml").write_text(f'<patient id="=1">{"".join(sections)}</patient>')
    flags = ("--min-coverage", "0.25", "--decay", "1", "--table", "decisions.csv")
    assert run("diabetes", "ohio", *OPTIONS, *flags)["differences"][0]["nobs"] == 448
    written = pd.read_csv("decisions.csv")
    assert set(written["patient"]) == {"'=1"}
    same = ["glucose", "carbs", "basal", "bolus"]
    pd.testing.assert_frame_equal(written[same], glucose[same])


def test_a_bundled_table_is_written_as_it_is(glucose, run):
    run("dataset", "simulated_glucose", "-o", "copy.csv")
    assert Path("copy.csv").read_text() == datasets.path("simulated_glucose").read_text()
