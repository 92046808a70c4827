"""The corners of the stated limits, each under a 4 GB cap: python -m benchmarks.limits

Each case runs in a process of its own, and must finish or be refused in time. It needs Linux.
"""

import argparse
import io
import multiprocessing
import resource
import signal
import sys
import time
import traceback
import warnings
from functools import partial

import numpy as np
import pandas as pd

import rlinfer as rl

CAP = 4 * 2**30


def table(rows=20_000, levels=10, actions=2, numbers=2, length=20):
    """Noise, with a text state `s` in which every level occurs, and numbers x0, x1, …"""
    rng, index = np.random.default_rng(0), np.arange(rows)
    columns = {f"x{k}": rng.normal(size=rows) for k in range(numbers)}
    columns |= {"id": index // length, "t": index % length, "a": rng.integers(actions, size=rows)}
    columns["s"] = pd.Series(rng.permutation(rows) % levels).map("s{}".format)
    return pd.DataFrame(columns).assign(y=rng.normal(size=rows))


def fit(state, shape, /, **options):
    return rl.fit(table(**shape), f"y ~ {state} | a | id | t", **options)


def case(state, shape=(), /, **options):
    return partial(fit, state, dict(shape), **options)


def rules(count):
    return [f"x0 > {cut:.3f}" for cut in np.linspace(-1, 1, count)]


def outcomes(count):
    return {f"y{k}": f"y + {k} * x0" for k in range(count)}


def predicted(state, shape, states):
    return fit(state, shape, policy=1).predict(table(**shape).sample(states, replace=True))


def selected(state, shape, **options):
    return rl.select_basis(table(**shape), f"y ~ {state} | a | id | t", policy=1, **options)


def analysed(analysis, *arguments, shape=(), is_panel=False, **options):
    """Fit, with the panel model if asked, and then call one of the results' methods."""
    data = table(**dict(shape))
    data["y"] += is_panel * (data.id % 5 + 0.02 * data.t)
    results = rl.fit(data, "y ~ x0 + x1 | a | id | t", **{"policy": 1, **options})
    return getattr(results, analysis)(*arguments)


def delayed(steps):
    return fit("x0 + x1", LONG, policy=1).delayed_effects(1, 0, steps=range(steps))


def dosed(doses, **options):
    """Fit with so many continuous doses in the action."""
    data = table(numbers=2 + doses)
    action = ":".join(f"continuous(x{2 + k})" for k in range(doses))
    return rl.fit(data, f"y ~ x0 + x1 | {action} | id | t", **options)


def dose_response(doses):
    return dosed(1, policy="behavior").dose_response(np.linspace(-1, 1, doses))


def periods(subjects, each):
    """Cut the follow-up of some subjects into so many periods `each`."""
    visits = table(rows=subjects, length=1).assign(end=each, died=lambda rows: rows.a == 1)
    return rl.person_periods(visits, id="id", time="t", end="end", event="died", every=1)


def pooled(imputations):
    """Pool ten fits, over and over, and compare their policies and draw a curve."""
    data = table(rows=1_000)
    tables = (data.assign(y=data.y + k / 100 * data.x1) for k in range(10))
    fits = [rl.fit(each, "y ~ x0 | a | id | t", policy=[0, 1], horizon=5) for each in tables]
    results = rl.pool(fits * (imputations // 10))
    return results.summary(), results.curve("always 1", "always 0")


def grouped(groups, role, **options):
    data = table(rows=200_000, length=2 * 200_000 // max(groups, 4_000))
    data["g"] = data.index % groups if role == "absorb" else data.id % groups
    return rl.fit(data, "y ~ x0 + x1 | a | id | t", policy=1, **{role: "g"}, **options)


def each_method(name, state, shape):
    for method in ("drl", "ipw", "aipw"):
        yield f"{name}, {method}", case(state, shape, policy=1, method=method)


LEVELS = {"levels": 1_900}
CELLS = {"rows": 200_000, "levels": 99_000}
FULL = CELLS | {"actions": 150}
INVERTED = {"rows": 50_000, "levels": 2_400}
ACTIONS = {"actions": 200}
STAGES = {"rows": 40_000, "length": 200}
LONG = {"rows": 30_000, "length": 1_000}
LARGE = "te(x0, x1, df=44)"
CASES = {
    "1,900 levels and a number": case("s + x0", LEVELS),
    "1,900 levels and a number, one policy": case("s + x0", LEVELS, policy=1),
    "1,900 levels and a number, 3 actions": case("s + x0", LEVELS | {"actions": 3}, policy=1),
    "900 levels and a number": case("s + x0", {"levels": 900}),
    "500 levels and a number, 10 actions": case("s + x0", {"levels": 500, "actions": 10}),
    "500 levels and a number": case("s + x0", {"levels": 500}),
    "300 levels and a number, 1,000 steps": case(
        "s + x0", {"levels": 300}, policy=1, horizon=1_000
    ),
    "300 levels and a number": case("s + x0", {"levels": 300}),
    "99,000 levels and a number": case("s + x0", CELLS),
    "99,000 levels": case("s", CELLS),
    "99,000 levels, 150 actions": case("s", FULL),
    "99,000 levels, 150 actions, one policy": case("s", FULL, policy=1),
    "99,000 levels, 150 policies": case("s", FULL, policy=list(range(150))),
    "99,000 levels, a rule on a number": case("s", CELLS, policy="x0 > 0"),
    "99,000 levels, 10,000 steps": case("s", CELLS, policy=1, horizon=10_000),
    "99,000 levels, 100 steps": case("s", CELLS, policy=1, horizon=100),
    "99,000 levels, the average": case("s", CELLS, policy=1, horizon="average"),
    "99,000 levels, by stage": case("s", CELLS, policy=1, stationary=False),
    "99,000 levels, absorbed": case("s", CELLS, policy=1, absorb=["id", "t"]),
    "99,000 levels, predicted": partial(predicted, "s", CELLS, 2_000),
    "2,400 levels, 200 actions": case("s", INVERTED | ACTIONS),
    "2,400 levels, 200 policies": case("s", INVERTED | ACTIONS, policy=list(range(200))),
    "2,400 levels, 200 actions, predicted": partial(predicted, "s", INVERTED | ACTIONS, 10_000),
    "2,400 levels, absorbed": case("s", INVERTED, policy=1, absorb=["id", "t"]),
    "1,900 levels, a rule on a number": case("s", LEVELS, policy="x0 > 0"),
    "200 actions": case("x0 + x1", ACTIONS),
    "200 actions, 200 policies": case("x0 + x1", ACTIONS, policy=list(range(200))),
    "200 actions, a large table": case("x0 + x1", ACTIONS | {"rows": 100_000}, policy=1),
    "200 actions, by stage": case("x0 + x1", ACTIONS, policy=1, stationary=False),
    "200 policies": case("x0 + x1", policy=rules(200)),
    "200 policies, 10,000 steps": case("x0 + x1", policy=rules(200), horizon=10_000),
    "200 policies, 400 functions": case("te(x0, x1, df=20)", policy=rules(200)),
    "100 outcomes": case("x0 + x1", policy=1, outcomes=outcomes(100)),
    "101 outcomes": case("x0 + x1", policy=1, outcomes=outcomes(101)),
    "10,000 steps": case("x0 + x1", horizon=10_000),
    "10,000 steps, 900 functions": case("te(x0, x1, df=30)", policy=1, horizon=10_000),
    "200 stages": case("x0 + x1", STAGES, stationary=False),
    "200 stages, 9 levels": case("s", STAGES | {"levels": 9}, stationary=False),
    "200 stages, 10 actions": case("x0", STAGES | {"actions": 10}, policy=1, stationary=False),
    "1,936 functions": case(LARGE),
    "1,936 functions, one policy": case(LARGE, policy=1),
    "1,936 functions, 3 actions": case(LARGE, {"actions": 3}, policy=1),
    "900 functions, predicted": partial(predicted, "te(x0, x1, df=30)", {}, 100_000),
    "200 variables": case(".", {"numbers": 200}),
    "1,900 variables": case(".", {"numbers": 1_900, "rows": 10_000}, policy=1),
    "a lag of 1,000": case("x0 + lag(x0, 1000)", {"length": 2_000}),
    "99,000 absorbed groups": partial(grouped, 99_000, "absorb"),
    "2,000 absorbed groups": partial(grouped, 2_000, "absorb"),
    "50,000 clusters": partial(grouped, 50_000, "cluster"),
    "20,000 absorbed times": case("x0", {"rows": 60_000, "length": 20_000}, policy=1, absorb="t"),
    "a basis for 1,900 levels and a number": partial(selected, "s + x0", LEVELS),
    "a basis for 200 actions": partial(selected, "x0 + x1", ACTIONS),
    "a basis for 30 actions": partial(
        selected, "x0 + x1", {"actions": 30, "rows": 5_000}, replications=20
    ),
    "a curve of 1,000 steps": partial(analysed, "curve", horizon=1_000),
    "a curve of 1,000 steps, panel": partial(analysed, "curve", horizon=1_000, is_panel=True),
    "a curve of 1,000 steps, learned": partial(analysed, "curve", horizon=1_000, policy="optimal"),
    "a curve of 200 stages": partial(analysed, "curve", shape=STAGES, stationary=False),
    "a curve of 30 steps, drl": partial(analysed, "curve", horizon=30, method="drl"),
    "a natural course of 1,000 steps": partial(
        analysed, "natural_course", shape=LONG, horizon=1_000, policy="behavior"
    ),
    "200 delayed effects": partial(delayed, 200),
    "3 doses, learned": partial(dosed, 3, policy="optimal"),
    "10 doses": partial(dosed, 10, policy="behavior"),
    "11 doses": partial(dosed, 11, policy="behavior"),
    "a response to 100 doses": partial(dose_response, 100),
    "10 million periods": partial(periods, 10_000, 1_000),
    "a billion periods": partial(periods, 10_000, 100_000),
    "1,000 imputations": partial(pooled, 1_000),
    **dict(each_method("99,000 levels, 150 actions", "s", FULL)),
    **dict(each_method("1,900 levels and a number", "s + x0", LEVELS)),
    **dict(each_method("200 actions", "x0 + x1", ACTIONS)),
    "500 steps, drl": case("x0 + x1", policy=1, horizon=500, method="drl"),
    "200 stages, drl": case("x0 + x1", STAGES, policy=1, stationary=False, method="drl"),
    "100 folds, drl": case("x0 + x1", policy=1, method=rl.DRL(folds=100)),
}


class Terminal(io.StringIO):
    """Notes the CPU time whenever a progress bar is drawn."""

    def __init__(self):
        super().__init__()
        self.times = [0.0]

    def isatty(self):
        return True

    def write(self, text):
        self.times.append(time.process_time())
        return len(text)


class Unfinished(BaseException):
    """No handler of ordinary errors may take this for its own."""


def attempt(run, patience, pipe):
    def give_up(*_):
        raise Unfinished

    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, patience)
    warnings.simplefilter("ignore")
    sys.stderr = terminal = Terminal()
    try:
        run()
        outcome, remark = "finished", ""
    except rl.RLInferError as error:
        is_late = isinstance(error.__cause__, MemoryError)
        outcome, remark = "ran out of memory" if is_late else "refused", str(error)
    except (Exception, Unfinished) as error:
        own = [at for at in traceback.extract_tb(error.__traceback__) if "/rlinfer/" in at.filename]
        places = (f"{at.filename.rpartition('/')[2]}:{at.name}" for at in own[-8:])
        outcome, remark = type(error).__name__, " > ".join(places)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    silence = np.diff([*terminal.times, seconds := time.process_time()]).max()
    pipe.send((outcome, f"{seconds:.1f}", f"{silence:.1f}", f"{peak:.2f}", remark))


def outcome_of(run, patience):
    """Return how a case ended, its costs, and its message or where it stopped."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=attempt, args=(run, patience, theirs)
    )
    process.start()
    process.join()
    return ours.recv() if ours.poll() else ("crashed", *[""] * 3, f"exit code {process.exitcode}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose names hold any of these")
    parser.add_argument("--patience", type=float, default=60, help="CPU seconds for each case")
    arguments, failed = parser.parse_args(), 0
    print("| Case | Outcome | CPU seconds | Longest silence | Peak GB | Remark |")
    print("|---|---|---:|---:|---:|---|")
    for name, run in CASES.items():
        if any(word in f"{name}." for word in arguments.words or [""]):
            found = outcome_of(run, arguments.patience)
            print(f"| {name} | {' | '.join(found)} |", flush=True)
            failed += found[0] not in ("finished", "refused")
    sys.exit(f"{failed} neither finished nor were refused." if failed else 0)


if __name__ == "__main__":
    main()
