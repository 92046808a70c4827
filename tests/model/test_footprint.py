"""Calls inside each limit, which together would take too much."""

import tracemalloc

import psutil
import pytest

import rlinfer as rl
from benchmarks.limits import outcomes, table
from rlinfer.model import footprint, pipeline
from rlinfer.studies import basis_choice
from tests.shared import quiet_fit


@pytest.mark.parametrize(
    ("state", "options", "fix"),
    [
        ("s + x0", {}, "`s` has 2,100 levels"),
        ("s", {"policy": "x0 > 0"}, "read the state alone"),
    ],
)
def test_a_sieve_past_the_limit_names_its_own_cause(state, options, fix):
    with pytest.raises(rl.RLInferError, match=fix):
        quiet_fit(table(levels=2_100), f"y ~ {state} | a | id | t", **options)


@pytest.mark.parametrize(
    ("state", "shape", "options", "fix"),
    [
        ("te(x0, x1, df=44)", {}, {}, "fewer policies"),
        ("te(x0, x1, df=25)", {}, {"policy": [0, 1], "horizon": 30, "memory": 5}, "memory=0"),
        ("s + x0", {"levels": 1_700}, {"policy": 1}, "group rare levels"),
        ("s", {"levels": 2_400, "actions": 200}, {"policy": list(range(200))}, "200 fixed"),
        ("te(x0, x1, df=20)", {}, {"policy": 1, "outcomes": outcomes(100)}, "fewer `outcomes`"),
        ("te(x0, x1, df=20)", {}, {"horizon": 10_000, "policy": "optimal"}, "the `horizon`"),
        ("te(x0, x1, df=30)", {}, {"policy": 1, "method": rl.DRL(folds=50)}, 'method="sieve"'),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_built(monkeypatch, state, shape, options, fix):
    monkeypatch.setattr(footprint, "memory_left", lambda: 1e9)
    with pytest.raises(rl.RLInferError, match=f"room for 1.0 GB.*{fix}"):
        rl.fit(table(**shape), f"y ~ {state} | a | id | t", **options)


def test_a_simulation_of_many_levels_is_refused_before_it_starts(monkeypatch):
    monkeypatch.setattr(footprint, "memory_left", lambda: 1e9)
    with pytest.raises(rl.RLInferError, match=r'room for 1.0 GB.*900 levels.*method="cv"'):
        rl.select_basis(table(levels=900), "y ~ s + x0 | a | id | t", policy=1)


def test_the_estimate_is_near_the_peak_and_not_above_it(monkeypatch):
    estimates = []
    monkeypatch.setattr(footprint, "check_room", lambda floats, _: estimates.append(floats))
    data = table(rows=6_000, actions=30)
    tracemalloc.start()
    try:
        quiet_fit(data, "y ~ te(x0, x1, df=5) | a | id | t", policy=[1, 2, 3], checks=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / 2 < 8 * estimates[0] < 1.1 * peak


def test_many_predictions_hold_the_influences_of_few_rows(monkeypatch):
    data = table(rows=8_000)
    results = quiet_fit(data, "y ~ te(x0, x1, df=10) | a | id | t", policy=1)
    monkeypatch.setattr("rlinfer.inference.variance._MAX_INFLUENCES", 2**15)
    tracemalloc.start()
    try:
        results.predict(data.head(200))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * 8 * len(data) * 200


def test_running_out_all_the_same_is_explained(monkeypatch):
    monkeypatch.setattr(pipeline, "solve", lambda *_: bytearray(2**62))
    with pytest.raises(MemoryError, match="fewer policies") as caught:
        rl.fit(table(rows=400), "y ~ x0 | a | id | t")
    assert isinstance(caught.value, rl.RLInferError)


def test_running_out_while_choosing_a_basis_is_explained(monkeypatch):
    monkeypatch.setattr(basis_choice, "Contest", lambda *_: bytearray(2**62))
    with pytest.raises(rl.RLInferError, match="group rare levels"):
        rl.select_basis(table(rows=400), "y ~ x0 | a | id | t", policy=1)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="this system has no such limit")
def test_the_room_is_what_the_limit_of_the_process_leaves():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**9, before[1]))
    try:
        room = footprint.memory_left()
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert room == pytest.approx(1e9, rel=0.05)
