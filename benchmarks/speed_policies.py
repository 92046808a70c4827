"""What learning a policy costs, and what many policies do. These are parts of benchmarks.speed."""

from functools import partial

import numpy as np

import rlinfer as rl
from benchmarks import speed_panel
from benchmarks.timing import in_turn, report

ENV = rl.environments.scenario("B")
FIXED = ["behavior", 0, 1]


def _fit(table, formula, **options):
    with rl.errors.silenced():
        return rl.fit(table, formula, progress=False, **options).conf_int()


def default_million():
    """Time the default call on a healthy million rows, and its three fixed policies alone."""
    table = ENV.simulate(10_000, 100)
    written = "reward ~ te(x1, x2, df=6) | action | id | t"
    works = [
        partial(_fit, table, written, policy="(x1 > 0) & (x2 > 0)"),
        partial(_fit, table, ENV.formula),
        partial(_fit, table, ENV.formula, policy=FIXED),
    ]
    one, default, fixed = in_turn(works, repeats=2)
    report("The default call on a million", default, "one policy", one)
    report("  without `optimal`", fixed, "one policy", one)


def default_floor():
    """Time what the default call on a panel cannot do without, against pyfixest.

    That is its three fixed policies, and its learners. They are run here on the rewards as they
    stand, with no fixed effects to take out, and nothing that they learn is evaluated.
    """
    formula = speed_panel.FORMULA
    small = speed_panel.drifting(50, 20)
    speed_panel.two_way_regression(small)
    _fit(small, formula)
    for subjects, length, repeats in speed_panel.SIZES:
        table = speed_panel.drifting(subjects, length)
        works = [
            partial(speed_panel.two_way_regression, table),
            partial(_fit, table, formula, policy=FIXED),
            _learners(table, formula),
        ]
        theirs, fixed, learners = in_turn(works, repeats)
        report(f"Three fixed policies on a panel of {len(table):,} rows", fixed, "pyfixest", theirs)
        report("  the bare learners", learners, "pyfixest", theirs)


def _learners(table, formula):
    """Return the work of the default call's learners, on the rows and bases that it gave them."""
    given = []

    class Recorded(rl.DoubleFQI):
        def learn(self, *arguments):
            given.append(arguments)
            return super().learn(*arguments)

    _fit(table, formula, policy=rl.Optimal(Recorded()), checks=False)
    return lambda: [rl.DoubleFQI().learn(*arguments) for arguments in given]


def policies():
    """Time ten times the policies. Each is a threshold of its own, up to the limit of 200."""
    studies = [
        ("5,000 healthy rows", ENV.simulate(100, 50), ENV.formula, "x1", (2, 20)),
        ("a panel of 5,000", speed_panel.drifting(100, 50), speed_panel.FORMULA, "s", (2, 20)),
        ("a panel of 100,000", speed_panel.drifting(1_000, 100), speed_panel.FORMULA, "s", (2,)),
    ]
    for name, table, formula, column, counts in studies:
        for count in counts:
            # The shorter job is done ten times over, or its best time would be that of a lull.
            works = [
                partial(_thresholds, table, formula, column, 10 * count, fits=1),
                partial(_thresholds, table, formula, column, count, fits=10),
            ]
            more, fewer = in_turn(works, repeats=2)
            report(f"{10 * count} policies on {name}", more, f"{count} policies", fewer / 10)


def _thresholds(table, formula, column, count, fits):
    rules = [f"{column} > {cut:.3f}" for cut in np.linspace(-1, 1, count)]
    for _ in range(fits):
        _fit(table, formula, policy=rules)
