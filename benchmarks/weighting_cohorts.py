"""IPW and AIPW on cohorts with lasting treatment and dropout, and DRL on the available rows of a
micro-randomised trial: python -m benchmarks.weighting_cohorts
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import rlinfer as rl
from benchmarks.harness import main
from benchmarks.locations import OUTSIDE_DATA

REPLICATIONS = 300
FORMULA = "event ~ x | a | id | t"
STEPS = 4
RISK = {"terminal": "event", "horizon": STEPS}


def at_random(x, previous):
    return np.full(len(x), 0.5)


def assigned_once(x, previous):
    return expit(0.8 * x) if previous is None else previous


def continued(x, previous):
    """Treatment that was once started is kept up."""
    return expit(0.8 * x - 0.3) if previous is None else np.maximum(previous, expit(x - 2))


def sticky(x, previous):
    """A fifth of the decisions are made afresh."""
    return expit(0.8 * x) if previous is None else 0.8 * previous + 0.2 * expit(0.8 * x)


def nobody(x, action):
    return np.zeros(len(x))


def the_sick(x, action):
    """The sick leave more, and most of all when they are treated."""
    return expit(-2 + (0.3 + 0.7 * action) * x + 0.3 * action)


def cohort(rng, n, behavior, dropout=nobody, lost="next state"):
    """Simulate a person-period table. A marker raises the hazard, and treatment lowers both.

    `behavior` gives the chance of treatment, and `dropout` that of leaving. The first thing that
    is `lost` then is the "next state", the row's own "reward", or the "next action". `p` is the
    chance of the action that was taken.
    """
    x = rng.normal(size=n)
    action = None
    followed = np.ones(n, dtype=bool)
    rows = []
    for t in range(STEPS):
        if lost == "next action" and t > 0:
            leaves = followed & (rng.random(n) < dropout(x, action))
            rows.append(pd.DataFrame({"id": range(n), "t": t, "x": x})[leaves])
            followed &= ~leaves
        chance = behavior(x, action)
        action = 1 * (rng.random(n) < chance)
        event = 1.0 * (rng.random(n) < expit(-2.2 + 0.9 * x - 0.4 * action))
        leaves = (rng.random(n) < dropout(x, action)) & (lost != "next action")
        step = {"id": range(n), "t": t, "x": x, "a": action}
        step["p"] = np.where(action == 1, chance, 1 - chance)
        step["event"] = np.where(leaves & (lost == "reward"), np.nan, event)
        rows.append(pd.DataFrame(step)[followed])
        followed &= (event == 0) & ~leaves
        x = 0.8 * x - 0.2 * action + 0.6 * rng.normal(size=n)
    return pd.concat(rows).sort_values(["id", "t"], ignore_index=True)


def true_risk(action):
    """Return the risk under a constant action, by integrating the marker over a fine grid."""
    x = np.linspace(-8, 8, 801)
    moves = np.exp(-0.5 * ((x - 0.8 * x[:, None] + 0.2 * action) / 0.6) ** 2)
    moves /= moves.sum(axis=1, keepdims=True)
    alive = np.exp(-0.5 * x**2) / np.exp(-0.5 * x**2).sum()
    for _ in range(STEPS):
        alive = alive * (1 - expit(-2.2 + 0.9 * x - 0.4 * action)) @ moves
    return 1 - alive.sum()


def _fit(table, formula, **options):
    with warnings.catch_warnings(action="ignore", category=rl.RLInferWarning):
        return rl.fit(table, formula, checks=False, progress=False, **options)


def _coverage(study, case, simulate, methods):
    """Yield a row for each method: the risk under treatment, and its difference from none."""
    truths = np.array([true_risk(1), true_risk(1) - true_risk(0)])
    found = {name: [] for name in methods}
    for seed in range(study.replications or REPLICATIONS):
        table = simulate(np.random.default_rng(seed))
        for name, method in methods.items():
            results = _fit(table, FORMULA, policy=[1, 0], method=method, **RISK)
            risk = results.tidy().iloc[0]
            effect = results.compare("always 1", "always 0")
            numbers = ["estimate", "std_error", "conf_low", "conf_high"]
            found[name].append([[getattr(each, key) for key in numbers] for each in (risk, effect)])
    for name, each in found.items():
        estimate, error, low, high = np.array(each).T
        covers = (low <= truths[:, None]) & (truths[:, None] <= high)
        yield [
            {
                "case": case,
                "method": name,
                "bias": estimate[0].mean() - truths[0],
                "sd": estimate[0].std(ddof=1),
                "se": np.sqrt(np.mean(error[0] ** 2)),
                "coverage": covers[0].mean(),
                "of the difference": covers[1].mean(),
            }
        ]


def lasting(study):
    """A behavior that depends on the previous action, with default arguments."""
    for behavior in (assigned_once, continued, sticky):
        simulate = partial(cohort, n=800, behavior=behavior)
        yield from _coverage(study, behavior.__name__, simulate, {"IPW": "ipw"})


def dropout(study):
    """The sticky behavior, with dropout that depends on the state and the action."""
    cases = {
        "next state": {"IPW": "ipw", "AIPW": rl.AIPW(folds=2)},
        "reward": {"IPW": "ipw", "IPW, true": rl.IPW(propensity="p")},
        "next action": {"IPW": "ipw"},
    }
    for lost, methods in cases.items():
        simulate = partial(cohort, n=800, behavior=sticky, dropout=the_sick, lost=lost)
        yield from _coverage(study, f"loses the {lost}", simulate, methods)


def peer_cases():
    """Yield each outside table's name, call, and the peer's estimates and standard errors."""

    def read(path):
        return pd.read_csv(OUTSIDE_DATA / path)

    table = read("lmtp/sim_point_surv_long.csv")
    call = {"formula": "y ~ W1 + W2 | trt | id | t", "policy": [1, 0], "terminal": "y"}
    yield "sim_point_surv", table, call, [0.819, 0.666], [0.019, 0.022]
    table = read("lmtp/sim_timevary_surv_long.csv")
    call = {"formula": "y ~ L0c + a + b | A | id | t", "policy": [1, 0, "b > 0.5"], "terminal": "y"}
    yield "sim_timevary_surv", table, call, [0.290, 0.019, 0.132], [0.045, 0.010, 0.017]
    table = rl.to_long(read("zepid/longitudinal.csv"), id="id")
    call = {"formula": "Y ~ linear(L) | A | id | time", "policy": [1, 0], "terminal": "Y"}
    yield "zEpid", table, call, [0.4141, 0.6465], [np.nan] * 2
    # With one action for everyone, the value is the natural risk, and only censoring is weighted.
    table = read("gformula_ice/compData.csv").assign(usual=0)
    call = {"formula": "Y ~ L1 + L2 + C(A1) + A2 | usual | id | t0", "policy": [0], "terminal": "Y"}
    yield "compData", table, call, [0.2687], [np.nan]


def peers(study):
    """Risks by stage on other packages' tables, beside those packages' own."""
    for name, table, call, values, errors in peer_cases():
        found = {"table": name, "policy": call["policy"], "peer": values, "peer's se": errors}
        for method in ("ipw", "aipw"):
            results = _fit(table, stationary=False, method=method, **call)
            found |= {method: results.params.to_numpy(), f"{method} se": results.bse.to_numpy()}
        yield found


def trial_cases():
    """Yield each micro-randomised trial's name, table and formula. Both randomise at 0.6."""
    table = pd.read_csv(OUTSIDE_DATA / "heartsteps" / "HS1_cleaned.csv")
    formula = "jbsteps30.log ~ jbsteps30pre.log | send | user | decision.index.nogap"
    yield "HeartSteps", table, formula
    table = pd.read_csv(OUTSIDE_DATA / "mrtanalysis" / "data_mimicHeartSteps.csv")
    formula = "logstep_30min ~ logstep_pre30min | intervention | userid | decision_point"
    yield "mimicHeartSteps", table, formula


def textbook_effect(table, formula):
    """Return AIPW on the available rows, with a line for each action, and its clustered error."""
    reward, state, action, subject, _ = formula.replace("~", "|").replace(" ", "").split("|")
    rows = table[table.avail == 1]
    terms = 0.0
    for sign, is_taken, chance in ((1, rows[action] == 1, 0.6), (-1, rows[action] == 0, 0.4)):
        q = np.polyval(np.polyfit(rows[state][is_taken], rows[reward][is_taken], 1), rows[state])
        terms = terms + sign * (q + is_taken / chance * (rows[reward] - q))
    sums = (terms - terms.mean()).groupby(rows[subject]).sum() / len(rows)
    return terms.mean(), sums.std() * np.sqrt(len(sums))


def available(study):
    """The effect of always prompting, from the available rows, clustered by subject."""
    options = {"policy": {"always": 1, "never": 0}, "available": "avail", "reference": "avail == 1"}
    for name, table, formula in trial_cases():
        for gamma in (0, 0.1, 0.3):
            found = {"table": name, "gamma": gamma}
            for label, method in {"DRL": rl.DRL(propensity={1: 0.6}), "sieve": "sieve"}.items():
                results = _fit(
                    table, formula, gamma=gamma, method=method, cov_type="cluster", **options
                )
                effect = results.compare("always", "never")
                found |= {label: effect.estimate, f"{label} se": effect.std_error}
            textbook = textbook_effect(table, formula) if gamma == 0 else (np.nan, np.nan)
            yield [found | {"textbook": textbook[0], "textbook se": textbook[1]}]


if __name__ == "__main__":
    main(__doc__, [lasting, dropout, peers, available])
