"""The estimates, standard errors and degrees of freedom of release 0.1.0, held to 1e-8.

docs/upgrading.md lists the only results that may move. To store a new call, add it here and run
this file with the release first on the path: python -m tests.model.test_released_numbers
"""

import json
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import rlinfer as rl
from benchmarks.processes import CLINIC_POLICY, SHOP_POLICY, clinic, shop, wide
from tests.shared import QUADRANT, quiet_fit

STORED = Path(__file__).parents[1] / "data" / "released_numbers.json"
SOFT = rl.epsilon_greedy("x1 > 0", 0.3)
FIXED = ["behavior", 0, QUADRANT, SOFT]
POINT = {"x1": 0.5, "x2": -0.5}


@cache
def table(name):
    scenario = rl.environments.scenario
    if name == "B":
        data = scenario("B").simulate(40, 30, seed=11, propensity=True)
        rng = np.random.default_rng(0)
        cell = np.digitize(data.x1, [-0.5, 0, 0.5])
        return data.assign(site=rng.choice(["u", "v", "w"], len(data)), cell=cell)
    return {
        "gaps": lambda: table("B").sample(frac=0.97, random_state=0),
        "large": lambda: scenario("A").simulate(600, 100, seed=12),
        "single": lambda: scenario("A").simulate(1, 900, seed=13),
        "cliff": lambda: scenario("C").simulate(300, seed=14),
        "clinic": lambda: clinic().simulate(200, 20, seed=15),
        "shop": lambda: shop().simulate(200, 25, seed=16),
        "wide": lambda: wide(8).simulate(60, 30, seed=17),
        "trial": lambda: rl.datasets.load("simulated_trial"),
    }[name]()


def formula(state="x1 + x2"):
    return f"reward ~ {state} | action | id | t"


def calls():
    """Yield each call's name, table, formula and options."""
    references = {"initial": "initial", "pooled": "pooled", "point": POINT}
    for cov_type, where in product(["HC2", "HC0", "cluster"], references):
        options = {"policy": FIXED, "cov_type": cov_type, "reference": references[where]}
        yield f"{cov_type}, {where}", "B", formula(), options
    for gamma in (0, 0.9):
        yield f"gamma {gamma}", "B", formula(), {"policy": FIXED, "gamma": gamma}
    for state in (
        "te(x1, x2, df=4, kind='bspline')",
        "s(x1) + s(x2) + x1:x2",
        "linear(x1) + linear(x2) + C(site)",
        "bs(x1, df=4) + poly(x2, 2)",
        "wavelet(x1, level=1) + linear(x2)",
        "x1 + x2 + site",
        "x1 + x2 + lag(x1)",
    ):
        yield state, "B", formula(state), {"policy": FIXED}
    for ridge in (0.0, 0.1):
        options = {"policy": ["behavior", 1, "site == 'u'", "t > 5"], "ridge": ridge}
        yield f"cells, ridge {ridge}", "B", formula("site"), options
        yield f"splines, ridge {ridge}", "B", formula(), {"policy": FIXED, "ridge": ridge}
    yield "no state", "B", "reward ~ 1 | action | id | t", {"policy": [0, 1], "gamma": 0}
    yield "exponent", "B", formula(), {"policy": FIXED, "basis_exponent": 0.3}
    yield "gaps", "gaps", formula(), {"policy": FIXED}
    yield "large", "large", formula(), {"policy": ["behavior", QUADRANT]}
    yield "one subject", "single", formula(), {"policy": FIXED}
    yield "wide", "wide", wide(8).formula, {"policy": ["behavior", 1]}
    ends = {"terminal": "terminal", "gamma": 0.8}
    cliff = rl.environments.scenario("C")
    yield "cliff", "cliff", cliff.formula, {"policy": [cliff.optimal], **ends}
    yield "clinic", "clinic", clinic().formula, {"policy": ["behavior", CLINIC_POLICY], **ends}
    yield "shop", "shop", shop().formula, {"policy": ["behavior", SHOP_POLICY], **ends}
    trial = "reward ~ activity + location | prompt | person | decision"
    yield "trial", "trial", trial, {"policy": ["behavior", 0, 1], "available": "available"}
    yield from correctable()


def correctable():
    for name, optimal in {
        "default": rl.Optimal(order="ids"),
        "paper": rl.Optimal("fqi", (20, 15), "block", order="ids"),
    }.items():
        yield f"SAVE, {name}", "B", formula(), {"policy": ["behavior", optimal]}
    yield (
        "SAVE, clustered",
        "B",
        formula(),
        {"policy": ["behavior", rl.Optimal(order="ids")], "cov_type": "cluster"},
    )
    yield "IPW", "B", formula(), {"policy": FIXED, "method": rl.IPW()}


def numbers(data, text, options):
    """Each value, its differences from the first, and its prediction at a few states."""
    results = quiet_fit(table(data), text, **options)
    first, *others = results.params.index
    found = {"value": results.params, "se": results.bse, "df": 1 / results.diagnostics.df}
    found["differences"] = [list(results.compare(name, first).values()) for name in others]
    if "method" not in options and "lag" not in text:
        with rl.errors.silenced():
            found["predicted"] = results.predict(table(data).head(3), results.params.index[-1])
    return {name: np.ravel(values).tolist() for name, values in found.items()}


@pytest.mark.parametrize("call", list(calls()), ids=lambda call: call[0])
def test_the_numbers_are_the_releases(call):
    stored, found = json.loads(STORED.read_text("utf-8"))[call[0]], numbers(*call[1:])
    assert found.keys() == stored.keys()
    for name, values in stored.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-8, atol=1e-8, err_msg=name)


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(numbers(*call))}" for name, *call in calls())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
