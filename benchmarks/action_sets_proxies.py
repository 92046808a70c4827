"""The targets that are fitted to the table: how often the sets miss the proxy, and the truth.

python benchmarks/action_sets_proxies.py simulated [tables for each row]
python benchmarks/action_sets_proxies.py sepsis [tables for each row]
python benchmarks/action_sets_proxies.py real [seeds for each log]

The real logs are HeartSteps V1 (Klasnja et al. 2019, CC BY 4.0), the CTN-0027 trial (R's
public.ctn0094data, MIT), and the test scores of R's policytree (MIT) with one drawn for each row.
"""

import sys
import time
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from action_sets_problems import Dosing, icu_sepsis
from locations import OUTSIDE_DATA

import rlinfer as rl

EPSILON, LENGTH, SUBJECTS = 0.05, 20, (60, 600)
# At gamma = 0 the two targets are one and the same.
SETTINGS = [(0, rl.NearOptimal), (0.8, rl.NearOptimal), (0.8, rl.RewardModel)]
FORMULA = "reward ~ state | action | id | t"


def dosing():
    def log(n, seed):
        return Dosing.log(n, LENGTH, seed).rename(columns={"x": "state"})

    return Dosing.on_grid(), log, Dosing.cell


def tabular(transitions, rewards, noise):
    mdp = rl.FiniteMDP(transitions, rewards, 0, np.full(len(rewards), 1 / len(rewards)))
    return mdp, lambda n, seed: mdp.simulate(n, LENGTH, seed=seed, noise=noise), np.asarray


def random_table():
    rng = np.random.default_rng(0)
    return tabular(rng.dirichlet(np.ones(20), (20, 6)), rng.random((20, 6)), 0.5)


def small_effect():
    """Three states that no action moves. Action 1 adds 0.1 in each, which the noise dwarfs."""
    return tabular(np.full((3, 2, 3), 1 / 3), [[0, 0.1]] * 3, 1.0)


def investment():
    """Action 0 pays 0.3 more now, and action 1 leads to the state that pays 1 more."""
    return tabular([np.eye(2)] * 2, [[0.3, 0], [1.3, 1]], 1.0)


def measure(table, results, good, number):
    """A true miss is a raw set with no action within epsilon of the best under the true Q*."""
    held_out = table[results.parts == "held out"]
    raw = results.predict(held_out, "raw").to_numpy()
    return {
        "proxy miss": results.miss_rates["raw"],
        "true miss": 1 - (raw & good[number(held_out["state"])]).any(axis=1).mean(),
        "set size": results.set_sizes["raw"],
    }


def simulated(tables):
    for problem in (dosing, random_table, small_effect, investment):
        mdp, log, number = problem()
        for gamma, target in SETTINGS:
            truth = rl.FiniteMDP(mdp.transitions, mdp.rewards, gamma, mdp.initial)
            good = truth.optimal_sets(EPSILON)
            for n, seed in product(SUBJECTS, range(tables)):
                table, options = log(n, seed), {"gamma": gamma, "checks": False}
                results = rl.fit_action_sets(table, FORMULA, target=target(EPSILON), **options)
                key = problem.__name__, gamma, target.__name__, n
                yield key, measure(table, results, good, number)


def sepsis(tables):
    mdp, expert = icu_sepsis()
    behavior, epsilon = (expert + 1 / mdp.n_actions) / 2, 0.005
    options = {"gamma": mdp.gamma, "terminal": "terminal", "checks": False}
    for n, seed in product((10_000, 50_000), range(tables)):
        table = mdp.simulate(n, 500, behavior, seed)
        results = rl.fit_action_sets(table, FORMULA, target=rl.NearOptimal(epsilon), **options)
        key = "ICU-Sepsis", mdp.gamma, "NearOptimal", n
        yield key, measure(table, results, mdp.optimal_sets(epsilon), np.asarray)


def real_logs():
    """Yield each log's call, and some groups of its rows in which to look at the sets."""
    table = pd.read_csv(OUTSIDE_DATA / "heartsteps" / "HS1_cleaned.csv")
    formula = (
        "jbsteps30.log ~ jbsteps30pre.log + study.day.nogap | send | user | decision.index.nogap"
    )
    fit = partial(rl.fit_action_sets, table, formula, target=rl.NearOptimal(0.05), gamma=0)
    days = ["avail and `study.day.nogap` < 14", "avail and `study.day.nogap` >= 28"]
    yield "HeartSteps", partial(fit, available="avail"), table, days

    table = pd.read_csv(OUTSIDE_DATA / "ctn0094" / "ctn27_weekly_derived.csv")
    table = table[table["arm"] != "Outpatient BUP"]
    formula = "negative_next ~ dose + opioid | increase | who | week"
    fit = partial(rl.fit_action_sets, table, formula, target=rl.NearOptimal(0.02), gamma=0.8)
    yield "CTN-0027", fit, table, ["opioid == 0", "opioid == 1"]

    table, scores = (pd.read_csv(OUTSIDE_DATA / "policytree" / f"data_clf_{x}.csv") for x in "XY")
    taken = np.random.default_rng(0).integers(3, size=len(table))
    table = table.assign(action=taken, reward=scores.to_numpy()[np.arange(len(table)), taken])
    fit = partial(rl.fit_action_sets, table, "reward ~ . | action", target=rl.RewardModel(0.1))
    yield "policytree", fit, table, ["V1 >= 0"]


def real(seeds):
    for name, fit, table, groups in real_logs():
        for seed in range(seeds):
            results = fit(seed=seed, checks=False)
            found = {"proxy miss": results.miss_rates["raw"], "set size": results.set_sizes["raw"]}
            for group in groups:
                kept = results.predict(table[results.parts.notna()].query(group)).mean()
                yield from (((name, group, str(a)), found | {"kept": kept[a]}) for a in kept.index)


def main(name, count=None):
    warnings.simplefilter("ignore", rl.RLInferWarning)
    study, default = {"simulated": (simulated, 30), "sepsis": (sepsis, 3), "real": (real, 10)}[name]
    keys, rows = zip(*study(int(count or default)), strict=True)
    index = pd.MultiIndex.from_tuples(keys)
    groups = pd.DataFrame(rows, index).groupby(level=list(range(index.nlevels)), sort=False)
    table = groups.agg(["mean", "std"])
    if study is not real:
        table["true miss", "over 0.2"] = groups["true miss"].agg(lambda rates: (rates > 0.2).mean())
    print(table.round(3).to_string())
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main(*sys.argv[1:])
