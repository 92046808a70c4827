"""The default where a flexible basis is at its weakest: python -m benchmarks.stability"""

from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import rlinfer as rl
from benchmarks import stability_tables as tables
from benchmarks.harness import main
from benchmarks.locations import OUTSIDE_DATA
from benchmarks.stability_tables import FORMULA, total

# Subjects in the simulation of a true value.
MANY = 400_000


def _fit(table, formula, **options):
    with rl.errors.silenced():
        return rl.fit(table, formula, checks=False, **options)


def _replicated(study, replications, one):
    seeds = range(study.replications or replications)
    return np.array(Parallel(study.jobs)(delayed(one)(np.random.default_rng(s)) for s in seeds))


def _measures(found, truth):
    """Each row has an estimate, its standard error and its limits. No estimate is a miss."""
    estimate, std_error, low, high = found.T
    return {
        "replications": len(found),
        "no estimate": int(np.isnan(estimate).sum()),
        "truth": truth,
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "median error": np.nanmedian(np.abs(estimate - truth)),
        "largest error": np.nanmax(np.abs(estimate - truth)),
        "median SE": np.nanmedian(std_error),
        "largest SE": np.nanmax(std_error),
    }


def _value(process, formula, action, options, rng):
    results = _fit(process(rng), formula, policy=action, **options)
    return [results.params.item(), results.bse.item(), *results.conf_int().iloc[0]]


def _designs(study, replications, designs):
    for name, process, formula, action, options in designs:
        followed = process(np.random.default_rng(10**6), n=MANY, action=action)
        truth = total(followed, options.get("horizon", np.inf), options.get("gamma", 1.0))
        found = _replicated(study, replications, partial(_value, process, formula, action, options))
        yield [{"design": name} | _measures(found, truth)]


def stages(study):
    """Few subjects follow the policy to the end."""
    staged = {"stationary": False}
    with_lag = "r ~ s + lag(a) | a | id | t"
    two = "r ~ s + z | a | id | t"
    designs = [
        ("three linear stages, 500", tables.three_stages, with_lag, 0, staged),
        ("the same, 2,000", partial(tables.three_stages, n=2000), with_lag, 0, staged),
        ("four unlike stages, 100", partial(tables.unlike_stages, n=100), two, 1, staged),
        ("the same, 600", partial(tables.unlike_stages, n=600), two, 1, staged),
    ]
    yield from _designs(study, 300, designs)


def doses(study):
    """Four doses, of which the highest is rare in half of the states."""
    curved = partial(tables.four_doses, curve=0.3)
    designs = [
        ("dose 1, six steps", tables.four_doses, FORMULA, 1, {"horizon": 6}),
        ("dose 3, six steps", tables.four_doses, FORMULA, 3, {"horizon": 6}),
        ("the same, a curved reward", curved, FORMULA, 3, {"horizon": 6}),
        ("time in the state", tables.four_doses, "r ~ s + t | a | id | t", 3, {"horizon": 12}),
    ]
    yield from _designs(study, 300, designs)


def cohorts(study):
    """The risk under a policy, with confounding, censoring and a hazard that changes."""
    small = partial(tables.cohort, n=400)
    declining = partial(small, baselines=tables.DECLINE)
    designs = [
        (name, process, FORMULA, action, {"terminal": "r", "horizon": steps})
        for name, process, action, steps in (
            ("a jump in period 3, never, by period 6", tables.cohort, 0, 6),
            ("the same, always, by period 2", tables.cohort, 1, 2),
            ("the same, 400 subjects, by period 3", small, 1, 3),
            ("a declining hazard, always, by period 24", declining, 1, 24),
        )
    ]
    yield from _designs(study, 300, designs)


def _distance(process, steps, rng):
    table = process(rng, censoring=0.0)
    results = _fit(table, FORMULA, policy="behavior", terminal="r", horizon=steps)
    observed = [total(table, step + 1) for step in range(steps)]
    return np.abs(results.curve("behavior").estimate - observed).max()


def observed(study):
    """The largest distance of the behavior's risk curve from the one that was seen."""
    for name, baselines in (("a jump", tables.JUMP), ("declining", tables.DECLINE)):
        for n in (60, 1500):
            process = partial(tables.cohort, n=n, baselines=baselines)
            found = _replicated(study, 30, partial(_distance, process, len(baselines)))
            yield [{"hazard": name, "subjects": n, "tables": len(found), "largest": found.max()}]


def lmtp(_):
    """sim_point_surv, for which lmtp gives 0.666 (SE 0.022) and 0.819 (0.019)."""
    table = pd.read_csv(OUTSIDE_DATA / "lmtp" / "sim_point_surv_long.csv")
    results = _fit(table, "y ~ W1 + W2 | trt | id | t", policy=[0, 1], terminal="end", horizon=6)
    yield {"policy": results.params.index, "risk": results.params, "SE": results.bse}


def _gain(width, curve, rng):
    table = tables.wide_state(rng, width=width, curve=curve)
    formula = f"r ~ {' + '.join(f'x{k}' for k in range(width))} | a | id | t"
    results = _fit(table, formula, policy={"rule": tables.steer, "coin": "behavior"}, gamma=0.8)
    found = results.compare("rule", "coin")
    return [found.estimate, found.std_error, found.conf_low, found.conf_high]


def widths(study):
    """A rule's gain where the reward is curved in a few of many variables."""
    for curve in tables.CURVES:
        long = partial(tables.wide_state, n=100_000, width=3, curve=curve, length=45)
        rule, coin = (long(np.random.default_rng(10**6), steering=x) for x in (3.0, 0.0))
        truth = total(rule, gamma=0.8) - total(coin, gamma=0.8)
        for width in (10, 18, 24, 30, 40):
            found = _replicated(study, 100, partial(_gain, width, curve))
            yield [{"reward": curve, "variables": width} | _measures(found, truth)]


if __name__ == "__main__":
    main(__doc__, [stages, doses, cohorts, observed, lmtp, widths])
