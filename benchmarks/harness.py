"""What the simulation benchmarks share: their options, and printing a table as Markdown."""

import argparse
from functools import partial

import pandas as pd

import rlinfer as rl

A, B, C, D = map(rl.environments.scenario, "ABCD")
# The paper averages over N(0, I) as a fixed distribution, so these points stand for it.
NORMAL = A.reference(512)
MEASURES = ["replications", "failed", "coverage", "coverage_se", "length", "bias", "mse"]


def main(description, parts):
    """Run the `parts` that the command line names, each a function of `study` that yields rows."""
    names = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(names)}; by default all")
    parser.add_argument("--replications", type=int, help="in place of each part's own number")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    arguments = parser.parse_args()
    for name in arguments.parts or names:
        print(f"\n## {name}: {names[name].__doc__}\n", flush=True)
        columns = None
        study = partial(_study, arguments)
        study.jobs, study.replications = arguments.jobs, arguments.replications
        for rows in names[name](study):
            table = pd.DataFrame(rows)
            if columns != list(table):
                columns = list(table)
                print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
            for row in table.itertuples(index=False):
                cells = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row)
                print(f"| {' | '.join(cells)} |", flush=True)


def _study(arguments, env, policy, replications, show=MEASURES, **options):
    """Return a coverage study's table. The slow checks are off unless `checks` is given."""
    found = rl.coverage_study(
        env,
        policy,
        replications=arguments.replications or replications,
        n_jobs=arguments.jobs,
        **{"checks": False, **options},
    )
    keys = ["estimand", "method", "n", "horizon"]
    alarms = found.replications.groupby(keys).alarms.agg(_tally)
    table = found.table.join(alarms, on=keys)[[*keys, "truth", *show]]
    table.insert(0, "process", env.name)
    return table


def _tally(alarms):
    """Count the replications in which each check failed."""
    counts = alarms[alarms != ""].str.split(", ").explode().value_counts()
    return ", ".join(f"{check} {count}" for check, count in counts.items())
