"""What the timings in benchmarks/speed*.py share: the clock, the memory and the printed line."""

import time
import tracemalloc

import numpy as np


def seconds(work, repeats=3, clock=time.process_time):
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def in_turn(works, repeats):
    """Time several jobs alternately, so that a busy spell on the machine slows them all."""
    return np.min([[seconds(work, 1) for work in works] for _ in range(repeats)], axis=0)


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def report(label, ours, baseline=None, theirs=None):
    against = f"; {baseline} {theirs:.3f} s; ratio {ours / theirs:.2f}" if baseline else ""
    print(f"{label}: {ours:.3f} s{against}", flush=True)
