"""Up to a hundred million rows on two Dask workers of 2 GB: python -m benchmarks.cluster

The data are simulated, and written as Parquet a million rows at a time. The smallest fit is then
repeated, and one worker is killed when it is half done. With `--panel` the subjects differ and the
rewards drift, so that the fit takes the panel model. It needs Linux.
"""

import argparse
import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

import rlinfer as rl
from benchmarks import speed_panel
from benchmarks.speed import ENV, FORMULA, QUADRANT

SUBJECTS_IN_A_FILE, HORIZON = 10_000, 100


@dataclass(frozen=True)
class Study:
    """How a file is simulated, what is fitted, and what the fit should find."""

    simulate: Callable
    formula: str
    policy: object
    truth: Callable


HEALTHY = Study(ENV.simulate, FORMULA, QUADRANT, lambda: f"{ENV.value(QUADRANT):.4f}")
# Always less never is worth -0.3 / (1 - γ) + 0.06γ / ((1 - γ)(1 - 0.5γ)), and γ is 0.5.
PANEL = Study(speed_panel.drifting, speed_panel.FORMULA, [0, 1], lambda: "a difference of -0.52")


def write(study, folder, index):
    """Each file holds its own subjects, in shuffled rows."""
    table = study.simulate(SUBJECTS_IN_A_FILE, HORIZON, seed=index)
    table = table.sample(frac=1, random_state=0)
    table["id"] += index * SUBJECTS_IN_A_FILE
    table.to_parquet(path := f"{folder}/{index}.parquet", index=False)
    return path


def disk_used(folder):
    total = 0
    for root, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(root, name))
    return total


def watched_fit(study, paths, kill_after=np.inf):
    """Fit on a new cluster, perhaps killing a worker. Return the results and what they cost."""
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB", "host": "127.0.0.1"}
    options |= {"dashboard_address": None, "silence_logs": logging.ERROR}
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(local_directory=scratch, **options) as cluster,
        Client(cluster) as client,
    ):
        # Importing is a fixed cost, which would flatter the larger table.
        client.run(lambda: rl.fit.__name__)
        workers = [psutil.Process(worker.pid) for worker in cluster.workers.values()]
        processes, done = [psutil.Process(), *workers], threading.Event()
        before = np.array([sum(process.cpu_times()[:2]) for process in processes])
        peaks, cpu = np.zeros(len(processes) + 1), np.zeros(len(processes))

        def watch():
            while not done.wait(0.2) and cpu[1:].sum() < kill_after:
                now = [*(process.memory_info().rss for process in processes), disk_used(scratch)]
                np.maximum(peaks, np.array(now) / 1e9, out=peaks)
                cpu[:] = [sum(process.cpu_times()[:2]) for process in processes] - before
                # Watching the disk is no part of the fit.
                cpu[0] -= time.thread_time()
            if not done.is_set():
                workers[0].kill()

        threading.Thread(target=watch, daemon=True).start()
        start = time.perf_counter()
        results = rl.fit(dd.read_parquet(paths), study.formula, policy=study.policy)
        done.set()
        costs = {
            "transitions": results.nobs,
            "CPU s": cpu.sum(),
            "CPU s per million": cpu.sum() / results.nobs * 1e6,
            "wall s": time.perf_counter() - start,
            "client GB": peaks[0],
            "worker GB": peaks[1:-1].max(),
            "disk GB": peaks[-1],
            "written GB": sum(w.io_counters().write_chars for w in workers if w.is_running()) / 1e9,
            "workers lost": sum(not worker.is_running() for worker in workers),
        }
        return results.tidy(), str(results.summary()), pd.Series(costs)


def main(study, sizes, kill):
    print(f"truth {study.truth()}")
    with tempfile.TemporaryDirectory() as folder:
        paths = [write(study, folder, index) for index in range(max(sizes))]
        for size in sorted(sizes):
            found, summary, costs = watched_fit(study, paths[:size])
            print(f"\n{costs.map('{:,.2f}'.format).to_string()}\n{summary}", flush=True)
            if kill and size == min(sizes):
                again, _, costs = watched_fit(study, paths[:size], kill_after=costs["CPU s"] / 2)
                change = (again.iloc[:, 1:] - found.iloc[:, 1:]).abs().max(axis=None)
                print(
                    f"with {costs['workers lost']:.0f} worker killed: {costs['wall s']:.0f} s of "
                    f"wall time; largest change {change:.1e}",
                    flush=True,
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[10, 100], help="of transitions")
    parser.add_argument("--no-kill", action="store_true", help="leave out the repeated fit")
    parser.add_argument("--panel", action="store_true", help="fit the panel model")
    arguments = parser.parse_args()
    main(PANEL if arguments.panel else HEALTHY, arguments.millions, not arguments.no_kill)
