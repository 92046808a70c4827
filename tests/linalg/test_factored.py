"""A large tensor sieve gives the same as two factors, and a large table with rough leverages."""

import numpy as np
import pandas as pd
import pytest

from rlinfer.basis import products
from rlinfer.estimators.sieve import rough_leverage
from rlinfer.linalg import factored
from tests.shared import QUADRANT, quiet_fit

TENSOR = "te(x1, x2, df=8)"


@pytest.fixture(scope="module")
def study(scenario_b):
    table = scenario_b.simulate(n=80, horizon=40, seed=1)
    return table.assign(w=1 + table.id % 3, site=(table.id % 4).map("site {}".format))


@pytest.mark.parametrize(
    ("state", "options"),
    [
        (TENSOR, {"policy": [0, QUADRANT, "behavior"], "checks": True}),
        ("C(site) * s(x1, df=16)", {"weights": "w", "horizon": 3}),
        ("te(x1, x2, df=9) + linear(w)", {"absorb": "id"}),
        (TENSOR, {"policy": "action * (x1 > 0)"}),
    ],
    ids=["plain", "levels first", "panel", "natural action"],
)
def test_factors_give_the_fit_of_the_written_features(study, monkeypatch, state, options):
    outer_sum = factored.Factored.outer_sum
    calls = []

    def counted(*arguments):
        calls.append(1)
        return outer_sum(*arguments)

    monkeypatch.setattr(factored.Factored, "outer_sum", counted)
    monkeypatch.setattr(factored, "_MIN_STATES_IN_A_PIECE", 1)
    options = {"policy": QUADRANT, "memory": 0, **options}
    table = study[study.t < 40]
    found = []
    for least in (1, 10**9):
        monkeypatch.setattr(products, "_MIN_FACTORED", least)
        calls.clear()
        results = quiet_fit(table, f"reward ~ {state} | action | id | t", **options)
        assert bool(calls) == (least == 1)
        found.append((results.tidy(), results.diagnostics))
    for quick, plain in zip(*found, strict=True):
        pd.testing.assert_frame_equal(quick, plain, rtol=1e-7)


def test_the_rows_whose_leverage_matters_get_the_exact_one(monkeypatch):
    """Two policies differ only at a rare level, whose 24 rows have leverages of about a third."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=12_000), "a": np.arange(12_000) % 2})
    table["rare"] = table.index < 24
    table["y"] = rng.normal(size=len(table))

    def errors(**options):
        formula = "y ~ C(rare) * s(x, df=4) | a"
        results = quiet_fit(table, formula, policy={"never": 0, "rare": "rare"}, **options)
        return [results.bse["never"], results.compare("rare", "never").std_error]

    exact = errors()
    monkeypatch.setattr(rough_leverage, "_MIN_TRANSITIONS", 0)
    monkeypatch.setattr(rough_leverage, "_MIN_FUNCTIONS", 0)
    assert errors() != exact
    assert errors() == pytest.approx(exact, rel=5e-4)
    assert errors(cov_type="HC0")[1] < 0.9 * exact[1]
