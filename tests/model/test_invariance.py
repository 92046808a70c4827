"""What must not change the answer."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinfer as rl
from tests.shared import assert_same, quiet_fit

few = settings(max_examples=10)
seeds = st.integers(0, 2**32 - 1)
FORMULA = "reward ~ x1 + x2 + site | action | id | t"


def simulate():
    table = rl.environments.scenario("B").simulate(n=20, horizon=25, seed=7)
    rng = np.random.default_rng(0)
    table["x2"] = np.exp(table.x2) * (rng.random(len(table)) < 0.6)
    table["site"] = rng.integers(2, size=len(table))
    return table.assign(action=table.action.fillna(0).astype(int))


TABLE = simulate()
BASE = quiet_fit(TABLE, FORMULA)


def test_the_baseline_has_every_estimate():
    assert BASE.params.notna().all()


@few
@given(seeds, st.sampled_from(["kept", "repeated", "text"]))
def test_row_order_and_index(seed, index):
    table = TABLE.sample(frac=1, random_state=seed)
    table.index = {
        "kept": table.index,
        "repeated": [0] * len(table),
        "text": table.t.astype(str).values,
    }[index]
    assert_same(BASE, quiet_fit(table, FORMULA))


@few
@given(st.integers(-9, 9), st.floats(-1e3, 1e3), st.integers(-6, 6), st.floats(0.01, 1e3))
def test_units(power, shift, reward_power, tick):
    unit = 10.0**reward_power
    table = TABLE.assign(
        x1=(TABLE.x1 + shift) * 10.0**power,
        x2=TABLE.x2 / 10.0**power,
        t=TABLE.t * tick,
        reward=TABLE.reward * unit,
    )
    results = quiet_fit(table, FORMULA)
    np.testing.assert_allclose(results.conf_int() / unit, BASE.conf_int(), atol=1e-6)


@few
@given(
    st.sampled_from(["Float64", "object", "string", "float64[pyarrow]"]),
    st.sampled_from(["Int8", "float32", "bool", "boolean", "category", "object", "string"]),
    st.sampled_from(["Int64", "float64", "uint8", "category", "object"]),
)
def test_dtypes(continuous, binary, whole):
    kinds = dict.fromkeys(["x1", "x2", "reward"], continuous) | dict.fromkeys(["id", "t"], whole)
    table = TABLE.astype(kinds | dict.fromkeys(["site", "action"], binary))
    assert_same(BASE, quiet_fit(table, FORMULA))


@few
@given(
    st.lists(st.text("abÄ =<'`", min_size=1).filter(str.strip), min_size=2, max_size=2, unique=True)
)
def test_label_spelling(labels):
    table = TABLE.assign(action=np.array(labels, dtype=object)[TABLE.action])
    table["site"] = table.site.map({0: labels[1], 1: labels[0]})
    table["id"] = table.id.map("p{:03d}".format)
    fixed = quiet_fit(table, FORMULA, policy=["behavior", *map(rl.always, labels)])
    np.testing.assert_allclose(fixed.conf_int(), BASE.conf_int()[:3])


AWKWARD = [
    "s",
    "C",
    "te",
    "class",
    "my x",
    "my_x",
    "a.b",
    "a",
    "1st",
    "x|y~",
    "é",
    "np",
    "lag",
    "df",
    "'",
]


@settings(max_examples=25)
@given(st.permutations(AWKWARD))
def test_column_names(names):
    table = TABLE.set_axis(names[:7], axis=1)
    new = {old: f"`{name}`" for old, name in zip(TABLE, names, strict=False)}
    template = "{reward} ~ te({x1}, {x2}, df=3) + C({site}) + np.abs({x1}) | {action} | {id} | {t}"
    expected = quiet_fit(TABLE, template.format(**{old: old for old in TABLE}), policy="x1 > 0")
    assert_same(expected, quiet_fit(table, template.format(**new), policy=f"{new['x1']} > 0"))


@few
@given(st.floats(-1e3, 1e3), st.sampled_from([0.0, 0.5, 0.8]), st.sampled_from([0.0, 0.05]))
def test_a_shift_in_the_rewards(shift, gamma, ridge):
    before, after = (
        quiet_fit(TABLE.assign(reward=TABLE.reward + c), FORMULA, gamma=gamma, ridge=ridge)
        for c in (0, shift)
    )
    np.testing.assert_allclose(after.conf_int() - shift / (1 - gamma), before.conf_int(), atol=1e-6)


@few
@given(seeds)
def test_the_input_is_not_modified_or_held(seed):
    table = TABLE.sample(frac=1, random_state=seed) if seed % 2 else TABLE.copy()
    kept = table.copy()

    def meddling(states):
        choice = states.x1 > 0
        states["x1"] = 0.0
        return choice

    results = quiet_fit(table, FORMULA, policy=meddling)
    pd.testing.assert_frame_equal(table, kept)
    before = results.predict(kept.head())
    table.loc[:, ["x1", "reward"]] = 0.0
    pd.testing.assert_frame_equal(results.predict(kept.head()), before)


@pytest.mark.parametrize("convert", [polars.from_pandas, pyarrow.Table.from_pandas])
def test_other_kinds_of_table(convert):
    assert_same(BASE, quiet_fit(convert(TABLE), FORMULA))


def test_the_keys_may_be_the_index():
    assert_same(BASE, quiet_fit(TABLE.set_index(["id", "t"]), FORMULA))


def test_the_order_of_the_variables():
    assert_same(BASE, quiet_fit(TABLE, "reward ~ site + x2 + x1 | action | id | t"))
