"""A fit on a panel against pyfixest's two-way regression. These are parts of benchmarks.speed.

The subjects differ and drift, so the fit takes the panel model, as most real tables do.
"""

import warnings
from functools import partial

import numpy as np

import rlinfer as rl
from benchmarks.beyond_markov_tables import before, carried, coins, long_table
from benchmarks.timing import in_turn, report

FORMULA = "r ~ s | a | id | t"
REGRESSION = "r ~ a * cr(s, df=6) | id + t"
# The subjects, the decisions of each, and how often the fit is timed.
SIZES = ((100, 50, 10), (1_000, 100, 5), (10_000, 100, 2))


def drifting(subjects, length, seed=0):
    """Simulate s′ = 0.5s + 0.3a + trait + noise, and r = 0.2s − 0.3a + trait + 0.02t + noise."""
    rng = np.random.default_rng(seed)
    trait = rng.normal(size=(subjects, 1))
    a = coins(rng, (subjects, length))
    s = 2 * trait + carried(0.3 * before(a) + rng.normal(size=a.shape), 0.5)
    r = 0.2 * s - 0.3 * a + trait + 0.02 * np.arange(length) + rng.normal(size=a.shape)
    return long_table(s=s, a=a, r=r)


def two_way_regression(table):
    """Return pyfixest's intervals, with errors clustered by subject."""
    import pyfixest

    with warnings.catch_warnings():
        # The spline's six columns span the constant, so pyfixest drops one and says so each time.
        warnings.filterwarnings("ignore", r"\s*2 variables dropped due to multicollinearity")
        return pyfixest.feols(REGRESSION, table, vcov={"CRV1": "id"}).confint()


def panel_fit(table, **options):
    with rl.errors.silenced():
        return rl.fit(table, FORMULA, progress=False, **options).conf_int()


def panel_fixed():
    _against_regression("Two fixed policies", policy=[0, 1])


def panel_default():
    _against_regression("The default call")


def _against_regression(label, **options):
    # The first call of each imports and compiles what it needs.
    small = drifting(50, 20)
    two_way_regression(small)
    panel_fit(small, **options)
    for subjects, length, repeats in SIZES:
        table = drifting(subjects, length)
        works = [partial(panel_fit, table, **options), partial(two_way_regression, table)]
        ours, theirs = in_turn(works, repeats)
        report(f"{label} on a panel of {len(table):,} rows", ours, "pyfixest", theirs)
