"""Dask tables on a real cluster of two worker processes."""

import gc
import platform
import re
import time
from collections import ChainMap
from pathlib import Path

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait

import rlinfer as rl
from rlinfer.data.chunks import spill
from rlinfer.data.chunks.partitions import DaskPartitions, _Opaque
from tests.shared import FORMULA, QUADRANT, assert_same, quiet_fit

pytestmark = pytest.mark.filterwarnings("error:Sending large graph")
# No dashboard shows these measurements, and on tables this small they cost as much as the work.
UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        dask.config.set(UNWATCHED),
        LocalCluster(dashboard_address=None, **options) as cluster,
        Client(cluster) as client,
    ):
        client.run(gc.set_threshold, *gc.get_threshold())
        yield client


@pytest.fixture(scope="module")
def table(scenario_b):
    rng = np.random.default_rng(0)
    table = scenario_b.simulate(n=40, horizon=40, seed=9)
    table = table.assign(id=table.id.map("p{:02d}".format), site=rng.choice(["u", "v"], len(table)))
    table["done"] = rng.random(len(table)) < 0.02
    table.loc[::200, "x1"] = np.nan
    return table.sample(frac=0.99, random_state=0, ignore_index=True)


def assert_agree(table, formula, partitions=3, **options):
    local = quiet_fit(table, formula, checks=True, **options)
    spread = quiet_fit(dd.from_pandas(table, partitions), formula, checks=True, **options)
    assert_same(local, spread)
    assert str(local.summary()) == str(spread.summary())
    pd.testing.assert_frame_equal(local.diagnostics, spread.diagnostics, rtol=1e-6)
    return local, spread


def test_the_default_call_and_prediction(table):
    local, spread = assert_agree(table, FORMULA, terminal="done")
    new = {"x1": [0.1, -1.0], "x2": [0.4, 0.0]}
    pd.testing.assert_frame_equal(*(r.predict(new, "optimal") for r in (local, spread)))


@pytest.mark.parametrize(
    ("state", "options"),
    [
        ("x1 + lag(x2) + site", {"cov_type": "cluster"}),
        ("te(x1, x2)", {"reference": "pooled", "cov_type": "HC0"}),
        ("site + I(x1 > 0)", {"reference": {"site": "u", "x1": 1.0}}),
    ],
)
def test_references_covariances_and_bases(table, state, options):
    assert_agree(table, f"reward ~ {state} | action | id | t", policy=["behavior", 1], **options)


def test_absorbing_clustering_and_imputing(table):
    number = table.id.str[1:].astype(int)
    table = table.assign(reward=table.reward + number % 5 + table.t / 20, clinic=number % 9)
    local, _ = assert_agree(table, FORMULA, cluster="clinic", missing="impute")
    assert re.match("id fixed .* jackknife; t fixed", dict(local.summary().facts)["Absorbed"])


@pytest.mark.parametrize("value", [{"gamma": 0.8}, {"horizon": 4}, {"horizon": "average"}], ids=str)
def test_the_panel_model(table, value):
    """Subjects differ in their response, and some are brief, so it has every part."""
    number = table.id.str[1:].astype(int)
    table = table.assign(reward=table.reward + (number % 5) * (1 + table.action))
    table = table[(number % 7 > 0) | (table.t < 3)]
    local, _ = assert_agree(table, FORMULA, policy=["behavior", "x1 > 0"], **value)
    header = dict(local.summary().facts)
    assert "forward orthogonal deviations" in header["Absorbed"]
    assert {"Carry-over", "Interactions"} <= header.keys()


@pytest.fixture
def shelf(client):
    """Put even the smallest partitions on disk. Gives the files, with when each was written."""

    def files(dask_worker):
        gc.collect()
        return {p: p.stat().st_mtime_ns for p in Path(dask_worker.local_directory).glob("rlinfer*")}

    client.run(lambda: setattr(spill, "SMALLEST", 0))
    yield lambda: dict(ChainMap(*client.run(files).values()))
    client.run(lambda usual=spill.SMALLEST: setattr(spill, "SMALLEST", usual))


def test_partitions_on_disk_give_the_same_answers(table, shelf):
    assert_agree(table, "reward ~ x1 + lag(x2) + site | action | id | t", policy=QUADRANT)
    assert shelf()


def test_a_partition_is_written_once_and_removed_with_its_last_use(client, shelf):
    others = shelf()
    parts = DaskPartitions([dask.delayed(np.arange)(1000.0)]).map(np.negative)
    wait(parts.parts)
    (path,) = (written := shelf()).keys() - others.keys()
    assert parts.collect(np.sum) == parts.collect(np.sum) == [-499_500]
    assert shelf()[path] == written[path]

    client.cancel(client.futures_of(parts.parts[0]))
    deadline = time.monotonic() + 30
    while shelf().keys() - others.keys():
        assert time.monotonic() < deadline


def test_a_partition_on_disk_can_be_spilled_and_sent_to_another_worker(client, shelf):
    def spill(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()

    others = shelf()
    parts = DaskPartitions([dask.delayed(np.arange)(1000.0)]).map(np.negative)
    wait(held := client.futures_of(parts.parts[0]))
    client.run(spill)
    assert not shelf().keys() - others.keys()
    assert parts.collect(np.sum) == [-499_500]
    assert len(shelf().keys() - others.keys()) == 1
    client.replicate(held)
    for worker in client.nthreads():
        assert (
            client.submit(_Opaque(np.sum).apply, held[0], workers=worker, pure=False).result()
            == -499_500
        )
    assert np.array_equal(held[0].result(), -np.arange(1000.0))


def test_a_large_function_is_sent_again_if_its_worker_loses_it(client, monkeypatch):
    def lose(dask_scheduler, key):
        """Do what the scheduler does with scattered data when their worker dies."""
        dask_scheduler.transitions({key: "forgotten"}, stimulus_id="lost")

    def scattered_and_lost(functions, **options):
        sent.append(Client.scatter(client, functions, **options))
        client.run_on_scheduler(lose, key=sent[-1].key)
        return sent[-1]

    sent = []
    large = np.arange(200_000.0)
    parts = DaskPartitions([dask.delayed(np.arange)(size) for size in (3, 5)]).map(np.abs)
    assert parts.collect(lambda part: large[part].sum()) == [3, 10]
    monkeypatch.setattr(client, "scatter", scattered_and_lost)
    assert parts.collect(lambda part: large[part].sum()) == [3, 10]
    assert len(sent) == 1


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is the GNU C library's")
def test_a_worker_reuses_memory_during_a_pass_and_not_after_it(client, tmp_path):
    def pages_fetched():
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(10):
            [np.ones(250_000) for _ in range(20)]
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    def during_and_after(folder):
        part = spill._written(np.zeros(spill.SMALLEST // 8), folder)
        return part.passed_to(lambda _: pages_fetched()), pages_fetched()

    during, after = client.submit(during_and_after, str(tmp_path)).result()
    assert during < after / 3


def test_a_pass_cannot_change_a_partition_on_disk(tmp_path):
    size = spill.SMALLEST // 8
    part = spill._written(np.zeros(size), str(tmp_path))
    assert part.passed_to(lambda zeros: np.add(zeros, 1, out=zeros).sum()) == size
    assert part.passed_to(np.sum) == 0


def test_a_partition_stays_in_memory_if_it_cannot_be_written(tmp_path):
    part = np.zeros(spill.SMALLEST // 8)
    assert spill.spilled(part) is part
    assert spill._written(part, str(tmp_path / "gone")) is part


def test_a_thinned_sample_is_the_same_one(scenario_b):
    large = scenario_b.simulate(n=700, horizon=80, seed=0).sample(frac=1, random_state=0)
    assert_agree(large, "reward ~ te(x1, x2) | action | id | t", policy=QUADRANT)


def test_row_order_is_the_time_even_across_partitions(scenario_b):
    few = scenario_b.simulate(n=2, horizon=300, seed=0).sort_values("t", ignore_index=True)
    assert_agree(few, "reward ~ x1 + x2 | action | id", partitions=5, policy=1)


@pytest.mark.parametrize(("column", "value"), [("x2", np.inf), ("t", 7), ("x2", "oops")])
def test_bad_rows_give_the_same_error(table, column, value):
    bad = table.astype({column: str}) if isinstance(value, str) else table.copy()
    bad.loc[[5, 700, 1500], column] = value
    messages = []
    for version in (bad, dd.from_pandas(bad, 3)):
        with pytest.raises(rl.RLInferError) as caught:
            rl.fit(version, FORMULA)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_what_needs_all_rows_in_memory_is_refused(table):
    spread = dd.from_pandas(table, 2)
    with pytest.raises(rl.RLInferError, match="summarises a whole column"):
        rl.fit(spread, "reward ~ center(x1) | action | id | t")
    with pytest.raises(rl.RLInferError, match="in memory"):
        rl.fit(spread, FORMULA, policy=1, method="drl")


def test_a_coverage_study_on_the_cluster(scenario_b):
    options = {"replications": 12, "truth": 0.2883, "checks": False}
    with joblib.parallel_config("dask"):
        remote = rl.coverage_study(scenario_b, QUADRANT, n_jobs=-1, **options)
    local = rl.coverage_study(scenario_b, QUADRANT, **options)
    pd.testing.assert_frame_equal(remote.replications, local.replications)


def test_history_terms_and_computed_roles(table):
    formula = "reward ~ carried(x1) + decayed(action, 0.5) | action:site | id | 2 * t"
    assert_agree(table, formula, policy="(since(action) > 1):'u'", terminal="done or t == 30")


@pytest.mark.parametrize(
    "value",
    [
        {"horizon": 4, "terminal": "done", "minimize": True},
        {"horizon": "average", "absorb": "id"},
        {"gamma": 1, "terminal": "done", "policy": ["behavior", 1]},
        {"gamma": 0.8, "discount_per": 2, "policy": ["behavior", 1]},
    ],
    ids=str,
)
def test_other_horizons(table, value):
    assert_agree(table, FORMULA, **value)


def test_stages_and_one_decision(scenario_b):
    trial = scenario_b.simulate(n=300, horizon=3, seed=0).sample(frac=1, random_state=0)
    plans = {"plan": rl.sequence([1, QUADRANT, 0]), "optimal": "optimal"}
    both = assert_agree(trial, FORMULA, stationary=False, policy=plans)
    pd.testing.assert_frame_equal(*(r.curve("plan", "optimal", joint=True) for r in both))
    rows = trial.dropna().reset_index(drop=True)
    assert_agree(rows, "reward ~ x1 + x2 | action", policy=["behavior", QUADRANT])


def test_groups_moderators_outcomes_and_influence(table):
    options = {"reference": "t < 20", "outcomes": {"treated": "action"}, "horizon": 3}
    both = assert_agree(table, "reward ~ x1 + x2 + site | action | id | t", **options)
    for ask in (
        lambda r: r.compare_by("optimal", "behavior", "site", joint=True).table,
        lambda r: r.moderation("always 1", "always 0", "x1 + site").tidy(),
        lambda r: r.outcome("treated").tidy()[["estimate", "std_error"]],
        lambda r: r.influence(),
    ):
        pd.testing.assert_frame_equal(*map(ask, both), atol=1e-8)


def test_weights_and_sensitivity(table):
    table = table.assign(w=table.id.str[1:].astype(int) % 4, reward=table.reward.mask(table.t == 7))
    both = assert_agree(table, FORMULA, weights="w", absorb="id", missing="impute")
    for ask in (
        lambda r: r.sensitivity("optimal", "always 0").benchmark("x1"),
        lambda r: r.dropout_sensitivity("optimal", "always 0", shift=[1, {0: 2}]),
    ):
        assert str(ask(both[0])) == str(ask(both[1]))


def test_results_that_outlive_their_cluster_say_so(client, table):
    with Client(client.scheduler.address):
        results = quiet_fit(dd.from_pandas(table, 2), FORMULA, policy=1)
    with pytest.raises(rl.RLInferError, match="cluster that held them has closed"):
        results.predict({"x1": 0, "x2": 0})


def test_value_labels_keep_their_codes_on_the_workers(scenario_b, tmp_path):
    waves = {0: "baseline", 1: "spring", 2: "summer", 5: "later", 6: "exit"}
    seen = scenario_b.simulate(n=40, horizon=8, seed=9).query("t in @waves")
    seen.to_stata(tmp_path / "table.dta", write_index=False, value_labels={"t": waves})
    spread = dd.from_pandas(rl.read_table(tmp_path / "table.dta"), 3)
    assert rl.ValueModel(spread, FORMULA, missing="drop").nobs == 40 * 3
