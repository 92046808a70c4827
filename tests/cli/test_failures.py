"""Trouble that is not in the input."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from rlinfer import cli

COMMAND = [sys.executable, "-m", "rlinfer"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no device that is always full")
@pytest.mark.parametrize("argument", ["dataset", "--help"])
def test_a_full_disk_gives_one_line(argument):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, argument], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr


def test_ctrl_c_gives_its_status_and_no_traceback(monkeypatch, capsys):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(cli.dataset, "run", interrupt)
    assert cli.main(["dataset"]) == 130
    assert not capsys.readouterr().err


def test_a_read_only_destination_is_refused_before_the_fit(trial, refusal):
    Path("kept.txt").write_text("old")
    Path("kept.txt").chmod(0o444)
    assert "read-only" in refusal("fit", "trial.csv", "no formula", "--output", "kept.txt")


def test_a_wide_file_is_pointed_to_to_long(trial, refusal):
    names = ["r_1", "r_2", "a_1", "a_2"]
    pd.DataFrame({"id": range(5)} | dict.fromkeys(names, 1)).to_csv("wide.csv", index=False)
    assert "rl.to_long(table, id='id')" in refusal("fit", "wide.csv", "r ~ 1 | a | id | time")
