"""Time and memory against stated baselines: python -m benchmarks.speed [part ...]

Times are CPU seconds with one BLAS thread, the least of a few runs. The data are simulated.
The part `lmtp` reads a table that docs/outside-data.md credits.
"""

import argparse
from functools import cache, partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from threadpoolctl import threadpool_limits

import rlinfer as rl
from benchmarks.locations import OUTSIDE_DATA
from benchmarks.speed_floor import panel_floor
from benchmarks.speed_import import importing
from benchmarks.speed_panel import panel_default, panel_fixed
from benchmarks.speed_policies import default_floor, default_million, policies
from benchmarks.speed_sizes import curves, more_rows, wide_states
from benchmarks.timing import in_turn, peak_megabytes, report, seconds

ENV = rl.environments.scenario("B")
FORMULA = "reward ~ te(x1, x2, df=6) | action | id | t"
QUADRANT = "(x1 > 0) & (x2 > 0)"


def interval(table):
    return lambda: rl.fit(table, FORMULA, policy=QUADRANT, progress=False).conf_int()


@cache
def one_million():
    table = ENV.simulate(10_000, 100)
    return table, seconds(interval(table))


def default_fit(table, **options):
    return lambda: rl.fit(table, ENV.formula, progress=False, **options).conf_int()


def formula_ols(table):
    formula, rows = "reward ~ 0 + C(action):cr(x1, df=6):cr(x2, df=6)", table.dropna()
    return lambda: smf.ols(formula, rows).fit(cov_type="HC0").conf_int()


def study():
    table = ENV.simulate(100, 50)
    ours, theirs = in_turn([interval(table), formula_ols(table)], 20)
    report("5,000 transitions", ours, "statsmodels' formula OLS", theirs)
    table = ENV.simulate(50, 60)
    report("The default call at 50 x 60", seconds(lambda: rl.fit(table, ENV.formula).summary(), 10))


def default_call():
    for n, length, repeats in ((100, 50, 10), (1_000, 100, 3)):
        table = ENV.simulate(n, length)
        ours, theirs = in_turn([default_fit(table), formula_ols(table)], repeats)
        label = f"The default call on {n * length:,} transitions"
        report(label, ours, "statsmodels' formula OLS", theirs)


def discounts():
    gammas = 0.5, 0.99, 0.9999
    for n, length, repeats in ((100, 50, 5), (1_000, 100, 2)):
        table = ENV.simulate(n, length)
        with rl.errors.silenced():
            usual, *others = in_turn([default_fit(table, gamma=g) for g in gammas], repeats)
        for gamma, ours in zip(gammas[1:], others, strict=True):
            label = f"The default call on {n * length:,} transitions, gamma={gamma}"
            report(label, ours, "gamma=0.5", usual)


def remedies():
    table = ENV.simulate(100, 50)
    differing = table.assign(reward=table.reward + table.id % 5 + 0.02 * table.t)
    with rl.errors.silenced():
        ours, plain = in_turn([default_fit(differing), default_fit(table)], 5)
    report("The default call, absorbing subjects and time", ours, "with nothing to absorb", plain)


def simulation():
    def replicated(**options):
        given = {"n": 25, "horizon": 30, "replications": 100, "truth": 0.0, "progress": False}
        return lambda: rl.coverage_study(ENV, QUADRANT, **given, **options)

    checked, unchecked = in_turn([replicated(), replicated(checks=False)], 2)
    report("coverage_study, 100 tables of 25 x 30", checked, "with checks=False", unchecked)


def horizons():
    for n, length in ((100, 50), (2_000, 100)):
        table = ENV.simulate(n, length)

        def fit(table=table, **value):
            return lambda: rl.fit(table, FORMULA, policy=QUADRANT, progress=False, **value)

        repeats, label = 10 if n == 100 else 2, f"{n * length:,} transitions"
        discounted = seconds(fit(), repeats)
        for horizon in (50, "average"):
            ours = seconds(fit(horizon=horizon), repeats)
            report(f"{label}, horizon={horizon!r}", ours, "discounted", discounted)
    for horizon in (None, 50, 5_000):
        print(
            f"  peak memory with horizon={horizon}: {peak_megabytes(fit(horizon=horizon)):.0f} MB"
        )
    table = ENV.simulate(100, 50)
    ours, theirs = (seconds(partial(rl.fit, table, ENV.formula, horizon=h), 5) for h in (50, None))
    report("The default call on 5,000 transitions, horizon=50", ours, "discounted", theirs)


def million():
    table, ours = one_million()
    matrix = np.random.default_rng(0).standard_normal((1_000_000, 72))
    outcome, square = matrix.sum(axis=1) + matrix[::-1, 0], np.eye(72)
    theirs = seconds(lambda: sm.OLS(outcome, matrix).fit(cov_type="HC0").conf_int(), 1)
    report("1,000,000 transitions", ours, "statsmodels' OLS on a ready matrix", theirs)

    def products():
        """S = X'D in the first pass, and the leverage's X S^-1 in the second."""
        for chunk in np.array_split(matrix, 125):
            chunk.T @ (chunk @ square)

    ours, theirs = in_turn([interval(table), products], 3)
    report("1,000,000 transitions", ours, "the bare matrix products", theirs)
    print(f"  peak memory above the input: {peak_megabytes(interval(table)):.0f} MB")


def ten_million():
    table = ENV.simulate(100_000, 100)
    report("10,000,000 transitions", seconds(interval(table), 1), "a million", one_million()[1])
    print(f"  peak memory above the input: {peak_megabytes(interval(table)):.0f} MB")


def shapes():
    for n in (100_000, 1_000_000):
        short = ENV.simulate(n, 1)
        hard = short.assign(id=short.id.map("user-{:x}".format)).sample(frac=1, random_state=0)
        report(f"{n:,} one-step trajectories", seconds(interval(short), 1))
        report("  with text ids, shuffled", seconds(interval(hard), 1))
    table, sorted_rows = one_million()
    shuffled = table.sample(frac=1, random_state=0)
    report("A million, shuffled", seconds(interval(shuffled), 1), "sorted", sorted_rows)


def prediction():
    results = rl.fit(ENV.simulate(100, 50), FORMULA, policy=QUADRANT)
    states = one_million()[0].head(1_000_000)
    with rl.errors.silenced():
        report("Prediction at a million states", seconds(lambda: results.predict(states), 1))
        print(f"  peak memory: {peak_megabytes(lambda: results.predict(states)):.0f} MB")


def selection():
    table = ENV.simulate(50, 50)
    report(
        "select_basis at 50 x 50",
        seconds(lambda: rl.select_basis(table, ENV.formula, policy=QUADRANT), 1),
    )


def periods():
    """Cut shuffled visits with text ids and ten measurements, a tenth of them blank."""
    rng = np.random.default_rng(0)
    subjects, each = 100_000, 10
    days = np.cumsum(rng.integers(1, 60, (subjects, each)), axis=1)
    days -= days[:, :1]
    measured = rng.normal(size=(days.size, 10))
    visits = pd.DataFrame(np.where(rng.random(measured.shape) < 0.1, np.nan, measured)).assign(
        id=np.repeat([f"p{number}" for number in range(subjects)], each),
        day=days.ravel(),
        end=np.repeat(days[:, -1] + rng.integers(1, 60, subjects), each),
        died=np.repeat(rng.random(subjects) < 0.3, each),
    )
    visits = visits.sample(frac=1, random_state=0)
    entered = pd.Timestamp("2020-01-01") + pd.to_timedelta(visits.index // each % 1000, "D")
    dates = {name: entered + pd.to_timedelta(visits[name], "D") for name in ("day", "end")}
    roles = {"id": "id", "time": "day", "end": "end", "event": "died"}
    with rl.errors.silenced():
        for table, every in ((visits, 30), (visits.assign(**dates), "1 month")):
            work = partial(rl.person_periods, table, every=every, **roles)
            report(f"person_periods on a million visits, every={every!r}", seconds(work, 2))


def delayed():
    """Twelve delayed effects, against the fit of two policies that they come from."""
    trial = rl.datasets.load("simulated_trial")
    adopting = ENV.simulate(2_000, 25)
    adopting["action"] = 1 * (adopting.t >= 3 + adopting.id % 40)
    studies = {
        "25 × 30": (ENV.simulate(25, 30), ENV.formula),
        "a trial of 40 × 100": (trial, "reward ~ activity + location | prompt | person | decision"),
        "staggered adoption, 2,000 × 25": (adopting, ENV.formula),
        "5,000 × 100": (ENV.simulate(5_000, 100), ENV.formula),
    }
    for name, (table, formula) in studies.items():
        with rl.errors.silenced():
            fit = partial(rl.fit, table, formula, policy=[0, 1], progress=False)
            ours, theirs = in_turn([partial(fit().delayed_effects, 1, 0), fit], repeats=2)
        report(f"twelve delayed effects, {name}", ours, "the fit", theirs)


def dosed(subjects, length, drifting=False, state_last=False, cells=False):
    """Simulate a `dose`, and the same cut into four levels, on which all else depends.

    A `drifting` table has a trait and a trend in its rewards. With `state_last`, each subject's
    last row has the state alone. With `cells`, both state variables are cut into five levels.
    """
    rng = np.random.default_rng(0)
    trait = rng.normal(size=subjects)
    x = rng.normal(size=(2, subjects))
    steps = []
    for t in range(length):
        if cells:
            x = np.digitize(x, [-1, -0.3, 0.3, 1]) - 2.0
        dose = 0.5 * x[0] + rng.normal(size=subjects)
        level = np.digitize(dose, [-0.75, 0, 0.75])
        y = x[0] + 0.5 * level + drifting * (trait + t / length) + rng.normal(size=subjects)
        step = {"id": range(subjects), "t": t, "x1": x[0], "x2": x[1]}
        if t < length - 1 or not state_last:
            step |= {"dose": dose, "level": level, "y": y}
        steps.append(pd.DataFrame(step))
        x = 0.5 * x + np.outer([0.2, 0], level - 1.5) + 0.8 * rng.normal(size=x.shape)
    return pd.concat(steps).sort_values(["id", "t"], ignore_index=True)


def until_an_event(table):
    """End each subject's rows at an event, which has the same chance at every step."""
    table = table.assign(event=np.random.default_rng(1).random(len(table)) < 0.08)
    return table[table.groupby("id").event.cumsum() == table.event]


def shifts():
    """Time a shift of a discrete dose, and of a continuous one, against a fixed discrete rule.

    Each is also set beside what has no natural action in it, but must be fitted as it is: three
    equations for the discrete shift, and a rule on the dose's own basis for the continuous one.
    """
    kinds = {
        "healthy": {},
        "healthy, state-only last rows": {"state_last": True},
        "drifting": {"drifting": True},
        "drifting, state-only last rows": {"drifting": True, "state_last": True},
        "cells": {"cells": True},
        "cells, state-only last rows": {"cells": True, "state_last": True},
    }
    for rows, repeats in ((2_000, 4), (20_000, 2)):
        for kind, options in kinds.items():
            _report_shifts(kind, dosed(rows // 20, 20, **options), repeats)
        _report_shifts("four stages", dosed(rows // 4, 4), repeats, stationary=False)
    events = {"repeats": 2, "horizon": 6, "terminal": "event"}
    for kind in ("healthy", "drifting"):
        _report_shifts(f"{kind}, events", until_an_event(dosed(500, 6, **kinds[kind])), **events)
    for kind in ("cells, state-only last rows", "healthy, state-only last rows"):
        _report_shifts(kind, dosed(20_000, 20, **kinds[kind]), repeats=1)


def _report_shifts(kind, table, repeats, **options):
    def fit(action, policy):
        formula = f"y ~ x1 + x2 | {action} | id | t"
        return partial(rl.fit, table, formula, policy=policy, progress=False, **options)

    rule = "1 + (x1 > 0)"
    fits = {
        "discrete shift": fit("level", "level - (level >= 2)"),
        "two rules and the behavior": fit("level", [rule, "1 + (x2 > 0)", "behavior"]),
        "continuous shift": fit("dose", "dose - 0.25"),
        "rule for the dose": fit("dose", "0.5 * x1"),
    }
    with rl.errors.silenced():
        fixed, *others = in_turn([fit("level", rule), *fits.values()], repeats)
    each = zip(fits, others, strict=True)
    ratios = "; ".join(f"{name} {taken / fixed:.2f}" for name, taken in each)
    print(f"{len(table):,} rows, {kind}: fixed rule {fixed:.3f} s; {ratios}", flush=True)


def lmtp():
    """Time lmtp's shift of four doses in turn, with the states that a user might write."""
    path = OUTSIDE_DATA / "lmtp" / "sim_t4.csv"
    if not path.exists():
        print(f"sim_t4 is skipped, since there is no {path}")
        return
    table = rl.to_long(pd.read_csv(path), id="ID")
    options = {"stationary": False, "progress": False}
    formulas = {"Y ~ L": 5, "final(Y) ~ L": 5, "Y ~ L + C(lag(A))": 2, "Y ~ L + lag(A)": 2}
    for formula, repeats in formulas.items():
        fit = partial(rl.fit, table, f"{formula} | A | ID | time", **options)
        fits = [partial(fit, policy=policy) for policy in ("A - (A >= 2)", "behavior")]
        with rl.errors.silenced():
            ours, theirs = in_turn(fits, repeats)
        report(f"sim_t4, {formula}", ours, "the behavior alone", theirs)


if __name__ == "__main__":
    every = [study, default_call, discounts, million, horizons, ten_million, shapes, prediction]
    every += [remedies, simulation, selection, periods, shifts, lmtp, delayed, importing]
    every += [panel_fixed, panel_floor, panel_default, default_floor, default_million, policies]
    every += [more_rows, curves, wide_states]
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    with threadpool_limits(1):
        for name in parser.parse_args().parts or parts:
            parts[name]()
