import threading
import time

from rlinfer.model import waiting


def test_the_bar_is_drawn_again_during_a_long_step(monkeypatch, capsys):
    monkeypatch.setattr(waiting, "_SECONDS", 0.01)
    shown, deadline = "", time.monotonic() + 30
    with waiting.waiting(True, "Fitting", 2) as tick:
        during = set(threading.enumerate())
        tick()
        while shown.count("1/2") < 3:
            assert time.monotonic() < deadline
            time.sleep(0.02)
            shown += capsys.readouterr().err
    assert during - set(threading.enumerate())
