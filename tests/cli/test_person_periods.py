from pathlib import Path

import pytest

from benchmarks.natural_course import cohort
from rlinfer.cli import main
from tests.shared import quiet_fit

ROLES = ["--id", "id", "--time", "day", "--end", "until", "--every", "30"]
VISITS = "ID;day;until;status;arm\n007;40;70;2;=b\n007;0;70;2;a\n7;0;30;1;a\n"


def test_writes_the_periods(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("visits.csv").write_text(VISITS)
    written = run("person-periods", "visits.csv", *ROLES, "--event", "died=status == 2")
    assert written.splitlines() == [
        "id,day,until,status,arm,died",
        "007,0,70,2,a,False",
        "007,30,70,2,a,False",
        "007,60,70,2,'=b,True",
        "7,0,30,1,a,False",
    ]


def test_refuses_a_code_as_the_event(refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("visits.csv").write_text(VISITS)
    assert "status == 2" in refusal("person-periods", "visits.csv", *ROLES, "--event", "status")


def test_a_cohort_is_cut_fitted_and_checked(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = cohort(0, subjects=300)
    rows.assign(day=30 * rows["t"], until=30 * rows["t"] + 30).to_csv("spells.csv", index=False)
    run("person-periods", "spells.csv", *ROLES, "--event", "died", "-o", "periods.csv")
    formula = "died ~ linear(marker) | treated | id | day"
    fit = ["fit", "periods.csv", formula, "--terminal", "died", "--horizon", "3", "-p", "1"]
    fit += ["--curve", "--natural-course", "--balance", "--adherence", "--no-checks"]
    found = run(*fit, "--format", "json")
    results = quiet_fit(rows, formula.replace("day", "t"), terminal="died", horizon=3, policy=1)
    assert found["natural_course"][0]["p_value"] == pytest.approx(results.natural_course().p_value)
    assert found["balance"][0]["effective_n"] == pytest.approx(results.balance().effective_n)
    following = [row["following"] for row in found["adherence"][0]["table"]]
    assert following == [row["at_risk"] for row in found["curves"]]
    assert "at risk" in run(*fit)


def test_a_period_counts_for_its_share_in_both_commands(run, tmp_path, monkeypatch, capsys):
    """Ten of forty die, and ten are seen for half of the one period."""
    monkeypatch.chdir(tmp_path)
    rows = [f"{k},0,{15 if k < 10 else 30},{k >= 30},+" for k in range(40)]
    Path("people.csv").write_text("\n".join(["id,day,until,died,arm", *rows]))
    shares = ["--period-weights", "seen"]
    main(["person-periods", "people.csv", *ROLES, "--event", "died", *shares, "-o", "cut.csv"])
    assert "an apostrophe was put before '+'" in capsys.readouterr().err
    fit = ["fit", "cut.csv", "died ~ 1 | arm", "-p", "behavior", *shares, "--format", "json"]
    assert run(*fit)["values"][0]["estimate"] == pytest.approx(10 / 35)
