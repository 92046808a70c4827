"""Thirty million rows of Parquet on two Dask workers of 2 GB: python -m benchmarks.cluster

The fit is then repeated, and one worker is killed when it is half done. The data are simulated.
"""

import argparse
import logging
import tempfile
import threading
import time

import dask.dataframe as dd
import numpy as np
import psutil
from distributed import Client, LocalCluster

import rlinfer as rl
from benchmarks.speed import ENV, FORMULA, QUADRANT

SUBJECTS_IN_A_FILE, HORIZON = 10_000, 100


def write(folder, files):
    """Each file holds its own subjects, in shuffled rows."""
    for index in range(files):
        table = ENV.simulate(SUBJECTS_IN_A_FILE, HORIZON, seed=index).sample(frac=1, random_state=0)
        table["id"] += index * SUBJECTS_IN_A_FILE
        table.to_parquet(f"{folder}/{index}.parquet", index=False)


def watched_fit(client, folder, kill_after=np.inf):
    """Fit, noting the peak memory and CPU time of each process, and perhaps killing a worker."""
    workers = [psutil.Process(worker.pid) for worker in client.cluster.workers.values()]
    processes, done = [psutil.Process(), *workers], threading.Event()
    before = np.array([sum(process.cpu_times()[:2]) for process in processes])
    peaks, cpu = np.zeros(len(processes)), np.zeros(len(processes))

    def watch():
        while not done.wait(0.2) and cpu[1:].sum() < kill_after:
            np.maximum(peaks, [process.memory_info().rss / 1e9 for process in processes], out=peaks)
            cpu[:] = [sum(process.cpu_times()[:2]) for process in processes] - before
        if not done.is_set():
            workers[0].kill()
            print(f"killed a worker after {cpu[1:].sum():.0f} CPU seconds of work", flush=True)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    results = rl.fit(dd.read_parquet(folder), FORMULA, policy=QUADRANT)
    done.set()
    return results, time.perf_counter() - start, cpu, peaks


def main(files):
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB", "host": "127.0.0.1"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(dashboard_address=None, silence_logs=logging.ERROR, **options) as cluster,
        Client(cluster) as client,
    ):
        write(folder, files)
        first, wall, cpu, peaks = watched_fit(client, folder)
        print(f"{first.nobs:,} transitions: {wall:.0f} s of wall time, {cpu.sum():.0f} CPU seconds")
        print(f"peak memory: client {peaks[0]:.2f} GB, workers {peaks[1:].max():.2f} GB")
        expected = first.tidy()
        print(expected.to_string(index=False), f"\ntruth {ENV.value(QUADRANT):.4f}", flush=True)
        del first
        second, wall, *_ = watched_fit(client, folder, kill_after=cpu[1:].sum() / 2)
        change = (second.tidy().iloc[:, 1:] - expected.iloc[:, 1:]).abs().max(axis=None)
        print(f"with a worker killed: {wall:.0f} s of wall time; largest change {change:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=30, help="of transitions")
    main(parser.parse_args().millions)
