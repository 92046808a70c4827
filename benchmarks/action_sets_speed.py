"""CPU time of selecting capped sets for 32 users among 100,000 items, against argpartition.

python benchmarks/action_sets_speed.py
"""

import time
import timeit
from functools import partial

import numpy as np
import pandas as pd

from rlinfer.action_sets import ThresholdCalibrator

CAP = 10


def milliseconds(work):
    return 1000 * np.median(timeit.repeat(work, timer=time.process_time, repeat=21, number=1))


def main():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(32, 100_000))
    cases = {
        "float64": (normal, 1.0, None),
        "float32": (normal.astype(np.float32), 1.0, None),
        "every item passes": (normal, 100.0, None),
        "negative threshold": (normal, -1.0, None),
        "rounded to 0.1": (normal.round(1), 1.0, None),
        "all tied": (np.zeros_like(normal), 1.0, None),
        "half unavailable": (normal, 1.0, rng.random(normal.shape) < 0.5),
    }
    rows = {}
    for name, (q_values, threshold, available) in cases.items():
        select = ThresholdCalibrator(threshold=threshold).select
        rows[name] = {
            "select, ms": milliseconds(partial(select, q_values, CAP, available)),
            "argpartition, ms": milliseconds(partial(np.argpartition, q_values, -CAP, axis=1)),
        }
    table = pd.DataFrame(rows).T
    print(table.assign(ratio=table["select, ms"] / table["argpartition, ms"]).round(1))


if __name__ == "__main__":
    main()
