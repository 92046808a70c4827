"""Every cell of the manual's table of what combines with what."""

import io
import re
from functools import cache
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pytest

import rlinfer as rl
from tests.shared import quiet_fit

PAGE = Path(__file__).parents[1] / "docs" / "combinations.md"
STATE = "reward ~ linear(x1) + linear(x2) | action"
VALUES = {
    "Discounted": {},
    "H steps": {"horizon": 3},
    "By stage": {"stationary": False, "horizon": 3},
    "Average": {"horizon": "average"},
    "To the end": {"gamma": 1, "terminal": "end"},
    "By time": {"gamma": 0.6, "discount_per": 2},
    "One decision": {"formula": STATE},
}
PAIR = "always 1", "always 0"


@cache
def _table():
    table, rng = rl.environments.scenario("A").simulate(300, 6, seed=0), np.random.default_rng(0)
    table = table.dropna()
    return table.assign(end=rng.random(len(table)) < 0.25, clinic=table.id % 30, p=0.5)


def _fit(value, data=None, **options):
    options = {"formula": f"{STATE} | id | t", "policy": [0, 1]} | value | options
    return quiet_fit(_table() if data is None else data, **options)


def _on_dask(value):
    with dask.config.set(scheduler="synchronous"):
        return _fit(value, dd.from_pandas(_table(), 1), policy=1, absorb=None).bse


def _saved(value):
    _fit(value).save(file := io.BytesIO())
    return rl.load(io.BytesIO(file.getvalue())).bse


def _learned(value, **options):
    return _fit(value, policy=rl.Optimal(blocks=2, **options)).bse


FEATURES = {
    "`memory`": lambda v: _fit(v, memory=2).bse,
    "The behavior, and fixed policies": lambda v: _fit(v, policy=["behavior", "x1 > 0"]).bse,
    "A matrix as the policy": lambda v: _fit(v, policy=np.full((len(_table()), 2), 0.5)).bse,
    "`rl.sequence`": lambda v: _fit(v, policy=rl.sequence([1, 0, 1])).bse,
    "`optimal`, and `minimize`": lambda v: _fit(v, policy="optimal", minimize=True).bse,
    "`rl.GGQ`": lambda v: _learned(v, learner="ggq"),
    "`rl.Tree`": lambda v: _learned(v, learner=rl.Tree(1)),
    "`rl.LinearRule`": lambda v: _learned(v, learner=rl.LinearRule()),
    "`cost` and `budget`": lambda v: _learned(v, cost="action", budget=0.3),
    "DRL": lambda v: _fit(v, method=rl.DRL(propensity="p"), policy=1).bse,
    "IPW": lambda v: _fit(v, method=rl.IPW(propensity="p"), policy=1).bse,
    "AIPW": lambda v: _fit(v, method=rl.AIPW(propensity="p"), policy=1).bse,
    "`terminal`": lambda v: _fit(v, terminal="end").bse,
    "`absorb`": lambda v: _fit(v, absorb="clinic").bse,
    "`cluster`": lambda v: _fit(v, cluster="clinic").bse,
    "`weights`": lambda v: _fit(v, weights="clinic").bse,
    "`penalty`": lambda v: _fit(v, penalty="auto").bse,
    "A condition as `reference`": lambda v: _fit(v, reference="x1 > 0").bse,
    "`outcomes`": lambda v: _fit(v, outcomes={"high": "x1 > 0"}).outcome("high").bse,
    "`predict`": lambda v: _fit(v).predict({"x1": [0, 1], "x2": 0}, *PAIR[:1], joint=True),
    "`q_values`, `coefficients`": lambda v: _fit(v).coefficients("always 1").std_error,
    "`curve`": lambda v: _fit(v).curve(*PAIR),
    "`compare_by`": lambda v: _fit(v).compare_by(*PAIR, "x1 > 0").table,
    "`moderation`": lambda v: _fit(v).moderation(*PAIR, "x1").params,
    "`influence`": lambda v: _fit(v).influence().influence,
    "`sensitivity`": lambda v: _fit(v).sensitivity(*PAIR).benchmark("x1").conf_low,
    "`dropout_sensitivity`": lambda v: _fit(v).dropout_sensitivity(*PAIR, shift=1).table,
    "Planning from a pilot": lambda v: rl.plan_sample_size(_fit(v), "always 1", length=0.1).n,
    "Dask": _on_dask,
    "`save`": _saved,
}


def _cells():
    lines = re.search(r"(?m)(^\|.*\n)+", PAGE.read_text("utf-8"))[0].splitlines()
    (_, *values), _, *rows = ([cell.strip() for cell in x.strip("|").split("|")] for x in lines)
    return {(row[0], v): cell for row in rows for v, cell in zip(values, row[1:], strict=True)}


def test_the_table_is_whole():
    assert set(_cells()) == {(feature, value) for feature in FEATURES for value in VALUES}


@pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")
@pytest.mark.parametrize(("feature", "value"), _cells())
def test_a_cell(feature, value):
    if _cells()[feature, value] == "Yes":
        assert np.isfinite(np.asarray(FEATURES[feature](VALUES[value]), dtype=float)).all()
    else:
        with pytest.raises(rl.RLInferError):
            FEATURES[feature](VALUES[value])
