"""The diabetes analysis, from the untouched files of T1D-UOM.

Run ``python -m benchmarks.diabetes_t1d_uom``, with RLINFER_TEST_DATA naming a folder that holds
the data set as ``t1d_uom``.
"""

import time

from benchmarks.locations import OUTSIDE_DATA
from rlinfer.diabetes import analyze, read_t1d_uom, trajectories


def tally(findings):
    table = findings.table
    above, quiet = table["conf_low"] > 0, table["warnings"] == ""
    checks = findings.warnings.drop_duplicates(["patient", "start", "gamma", "check"])["check"]
    return (
        f"{len(table)} rows for {table['patient'].nunique()} patients: {above.sum()} above zero, "
        f"{(table['conf_high'] < 0).sum()} below, {table['estimate'].isna().sum()} without an "
        f"estimate; {quiet.sum()} pass every check, {(quiet & above).sum()} of them above zero. "
        f"Failed checks: {checks.value_counts().to_dict()}"
    )


def main():
    wall, cpu = time.perf_counter(), time.process_time()
    events = read_t1d_uom(OUTSIDE_DATA / "t1d_uom")
    decisions = trajectories(events)
    findings = analyze(decisions)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(findings.summary().as_markdown())
    print(f"\n{len(events):,} records in {cpu:.1f} CPU seconds, {wall:.1f} s on the clock")
    print("Separately:", tally(findings))
    print("With decay=0.5:", tally(analyze(trajectories(events, decay=0.5))))
    print("Pooled, at gamma = 0.5:", tally(analyze(decisions, pooled=True, gammas=0.5)))


if __name__ == "__main__":
    main()
