import threading
import time

import pytest

import rlinfer as rl
from rlinfer import progress
from rlinfer.analyses import curves


@pytest.fixture(autouse=True)
def quick_clock(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS", 0.01)


def wait_for(text, capsys):
    shown = ""
    deadline = time.monotonic() + 30
    while shown.count(text) < 3:
        assert time.monotonic() < deadline
        time.sleep(0.02)
        shown += capsys.readouterr().err


def test_the_bar_is_drawn_again_during_a_long_step(capsys):
    with progress.progress_bar(True, "Fitting", 2) as bar:
        during = set(threading.enumerate())
        bar.update()
        wait_for("1/2", capsys)
    assert during - set(threading.enumerate())


@pytest.mark.parametrize("is_shown", [True, False])
def test_an_analysis_shows_a_clock_if_its_fit_showed_a_bar(is_shown, monkeypatch, capsys):
    data = rl.environments.scenario("A").simulate(n=30, horizon=10, seed=0)
    options = {"policy": 1, "horizon": 2, "checks": False, "progress": is_shown}
    results = rl.fit(data, "reward ~ x1 | action | id | t", **options)
    number_of_steps = curves.number_of_steps

    def slow(functions):
        if is_shown:
            wait_for("Curve: 00:", capsys)
        time.sleep(0.05)
        return number_of_steps(functions)

    monkeypatch.setattr(curves, "number_of_steps", slow)
    results.curve()
    assert bool(capsys.readouterr().err) == is_shown
