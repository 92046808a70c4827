import json

import pytest

from rlinfer import datasets
from rlinfer.cli import main


@pytest.fixture(scope="session")
def _ten_people():
    return datasets.load("simulated_trial")[:1000]


@pytest.fixture
def trial(_ten_people, tmp_path, monkeypatch):
    """Ten people of the simulated trial, with words for actions, saved as trial.csv."""
    table = _ten_people.copy()
    table["prompt"] = table["prompt"].map({0: "no prompt", 1: "walk"})
    monkeypatch.chdir(tmp_path)
    table.to_csv("trial.csv", index=False)
    return table


@pytest.fixture
def run(capsys):
    """Run a command that must succeed, and return its output."""

    def run(*arguments):
        status, printed = main(arguments), capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out) if "json" in arguments else printed.out

    return run


@pytest.fixture
def refusal(capsys):
    """Run a command that must fail with one line, and return that line."""

    def refusal(*arguments):
        status, printed = main(arguments), capsys.readouterr()
        assert (status, printed.out, printed.err.count("\n")) == (2, "", 1), printed
        return printed.err

    return refusal
