"""Time `read_table` against `pandas.read_csv` with the right options, on simulated files.

Run ``python -m benchmarks.reading``. Times are CPU seconds, the least of five runs.
"""

import argparse
import csv
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from rlinfer.files import read_table


def simulated_study(rows):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "patient": np.arange(rows) // 200,
            "visit": np.arange(rows) % 200,
            "glucose": random.normal(140, 30, rows).round(3),
            "carbs": random.exponential(20, rows).round(3),
            "dose": random.integers(2, size=rows),
            "reward": random.normal(size=rows).round(5),
        }
    )


def cases(rows):
    """Yield a name, a table, how to write it, and what pandas needs to read it back."""
    numbers = simulated_study(rows)
    yield "numbers", numbers, {}, {}
    start = pd.Timestamp("2024-01-01")
    mixed = numbers.assign(
        patient=numbers["patient"].map("{:06d}".format),
        visit=start + pd.to_timedelta(numbers["visit"], "D"),
        carbs=numbers["carbs"].mask(numbers["carbs"] > 60),
        dose=np.where(numbers["dose"], "élevée", "faible"),
        fasting=numbers["carbs"] < 10,
    )
    typed = {"dtype": {"patient": str}, "parse_dates": ["visit"]}
    yield "ids, dates, labels, missing values", mixed, {}, typed
    yield "the same, every field quoted", mixed, {"quoting": csv.QUOTE_ALL}, typed
    european = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"}
    written = european | {"lineterminator": "\r\n"}
    yield "the same, semicolons, decimal commas, Windows-1252", mixed, written, typed | european
    stamped = numbers.assign(visit=start + pd.to_timedelta(np.arange(rows) * 61, "s"))
    yield "a distinct timestamp on each row", stamped, {}, {"parse_dates": ["visit"]}
    grouped = numbers.assign(glucose=(numbers["glucose"] * 10).map("{:,.2f}".format))
    yield "thousands commas", grouped, {}, {"thousands": ","}


def timed(*readers):
    """Return each reader's table and least time. They take turns, so both meet the same load."""
    tables, seconds = [None] * len(readers), np.full(len(readers), np.inf)
    for _ in range(5):
        for index, read in enumerate(readers):
            start = time.process_time()
            tables[index] = read()
            seconds[index] = min(seconds[index], time.process_time() - start)
    return tables, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    print(f"{rows:,} rows, pandas {pd.__version__}\n")
    print("| File | `read_csv` (s) | `read_table` (s) | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.csv")
        for name, table, writing, reading in cases(rows):
            table.to_csv(path, index=False, **writing)
            readers = partial(pd.read_csv, path, **reading), partial(read_table, path)
            (expected, actual), (theirs, ours) = timed(*readers)
            pd.testing.assert_frame_equal(actual, expected, check_dtype=False)
            print(f"| {name} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
