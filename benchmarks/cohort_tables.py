"""Cohorts whose rows are known only in part: python -m benchmarks.cohort_tables

All the cohorts are simulated, and so is the log of sign-ups that a safeguard is measured on.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import rlinfer as rl
from benchmarks import competing, harness

YEARS = 4
ROLES = {"id": "id", "time": "t", "end": "end", "event": "died", "every": 1}
SHARES = {"period_weights": "seen"}
CENSORING = {
    "uniform over 10 years": lambda rng, n: rng.uniform(0, 10, n),
    "all at 3.25 years": lambda rng, n: np.full(n, 3.25),
    "all at 3.75 years": lambda rng, n: np.full(n, 3.75),
    "heavy, 40% a year": lambda rng, n: rng.exponential(2, n),
}


def _periods(death, censored, **columns):
    ends = {"end": np.minimum(death, censored), "died": death <= censored}
    return rl.person_periods(
        pd.DataFrame({"id": range(len(death)), "t": 0} | ends | columns), **ROLES, **SHARES
    )


def rules(study):
    """The bias in a four-year risk of 0.451, by each rule for a year that was cut short."""
    rng = np.random.default_rng(0)
    death = rng.exponential(1 / 0.15, 400_000)
    for name, censor in CENSORING.items():
        years = _periods(death, censor(rng, len(death))).query("t < @YEARS")
        seen = years.seen
        weights = {"whole": 1 + 0 * seen, "dropped": seen == 1, "rounded": seen >= 0.5}
        row = {"censoring": name}
        for rule, weight in (weights | {"its share": seen}).items():
            hazards = years.died.groupby(years.t).sum() / weight.groupby(years.t).sum()
            row[rule] = np.exp(-0.15 * YEARS) - np.prod(1 - hazards)
        yield [row]


def _judged(study, replications, replicate, truth):
    """Return the bias and the coverage of what `replicate` gives: an estimate and its limits."""
    with rl.errors.silenced():
        seeds = range(study.replications or replications)
        estimate, low, high = np.array([replicate(np.random.default_rng(s)) for s in seeds]).T
    is_held = (low <= truth) & (truth <= high)
    return {"truth": truth, "bias": estimate.mean() - truth, "coverage": is_held.mean()}


def _interval(results):
    return results.params.iloc[0], *results.conf_int().iloc[0]


def _hazard(is_frail, treated):
    return 0.12 * (1 + is_frail) * (1 - 0.3 * treated)


def cut_short(study):
    """The four-year risk if treated, from 2,000 subjects. The frail are treated and lost more."""
    truth = np.mean(1 - np.exp(-YEARS * _hazard(np.arange(2), 1)))
    options = {"terminal": "died", "horizon": YEARS, "policy": 1, "checks": False}
    for method, is_weighted in [("sieve", False), ("sieve", True), ("ipw", True)]:

        def replicate(rng, method=method, is_weighted=is_weighted):
            frail = rng.integers(2, size=2_000)
            a = 1 * (rng.random(len(frail)) < 0.4 + 0.2 * frail)
            death = rng.exponential(1 / _hazard(frail, a))
            years = _periods(death, rng.exponential(4 / (1 + frail)), frail=frail, a=a)
            chosen = {"method": method} | (SHARES if is_weighted else {})
            return _interval(rl.fit(years, "died ~ frail | a | id | t", **chosen, **options))

        row = {"method": method, "periods count": "by their share" if is_weighted else "whole"}
        yield [row | _judged(study, 100, replicate, truth)]


def blank_rewards(study):
    """The risk of death, where the sicker leave before a relapse could be seen but not a death."""
    truth = competing.incidences(1, False)[1]
    options = {"competing": "died", "horizon": competing.STEPS, "policy": 1, "checks": False}
    for is_shown in (False, True):

        def replicate(rng, is_shown=is_shown):
            table = competing.cohort(rng, is_fixed=False)
            leaves = (table.died == 0) & (rng.random(len(table)) < expit(table.marker - 1.5))
            table = table.assign(relapse=table.relapse.mask(leaves))
            table = table.assign(died=table.died.mask(leaves & (not is_shown)))
            table = table[leaves.groupby(table.id).cumsum() == leaves]
            return _interval(rl.fit(table, competing.FORMULA, **options).outcome("died"))

        row = {"those rows": "have stand-ins" if is_shown else "are only dropped"}
        yield [row | _judged(study, 100, replicate, truth)]


DAYS = 12
CHURN = np.array([0.3, 0.1] + [0.03] * (DAYS - 2))
CHURN_IN_FIVE_DAYS = 1 - np.prod(1 - CHURN[:5])


def sign_ups(rng, n=1_000):
    """Return a log by the day, in which a third are there from day 0 and the newest leave most."""
    first = rng.integers(1, DAYS, n) * (rng.random(n) > 1 / 3)
    subject, t = np.divmod(np.arange(n * DAYS), DAYS)
    table = pd.DataFrame({"id": subject, "t": t, "a": subject % 2})[t >= first[subject]]
    table["left"] = rng.random(len(table)) < CHURN[table.t - first[table.id]]
    return table[table.groupby("id").left.cumsum() == table.left]


if __name__ == "__main__":
    harness.main(__doc__, [rules, cut_short, blank_rewards])
