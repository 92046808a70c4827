"""`missing="indicator"`, against tables whose gaps were filled and marked by hand."""

import io

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import rlinfer as rl
from tests.shared import quiet_fit

FORMULA = "y ~ x + z + g | a | id | t"
PLAIN = {"gamma": 0.6, "memory": 0, "absorb": [], "cov_type": "HC2", "checks": False}


def simulated(subjects=120, steps=8):
    """Acting pays where x is high, and where it is missing. Each last row is a state alone."""
    rng = np.random.default_rng(0)
    size = subjects * (steps + 1)
    table = pd.DataFrame(
        {
            "id": np.arange(size) // (steps + 1),
            "t": np.arange(size) % (steps + 1),
            "x": rng.normal(5, 1, size).round(2),
            "z": rng.normal(size=size),
            "g": rng.choice(["p", "q", "r"], size, p=[0.5, 0.3, 0.2]),
            "a": rng.integers(2, size=size),
        }
    )
    lacks_x = rng.random(size) < 0.25
    gain = np.where(lacks_x, 2, np.where(table.x > 5.5, 2, -2))
    table["y"] = table.a * gain + table.z + (table.g == "q") + rng.normal(size=size)
    is_last = table.t == steps
    return table.assign(
        x=table.x.mask(lacks_x),
        g=table.g.mask(rng.random(size) < 0.15),
        a=table.a.mask(is_last),
        y=table.y.mask(is_last),
    )


TABLE = simulated()
# What fills a gap makes no difference, so this takes values that rlinfer would not.
BY_HAND = TABLE.assign(x=TABLE.x.fillna(1.0), m=1.0 * TABLE.x.isna(), g=TABLE.g.fillna("blank"))
NEW = pd.DataFrame({"x": [np.nan, 0.0, 6.0, np.nan], "z": 0.0, "g": ["q", "q", None, None]})
NEW_BY_HAND = NEW.assign(x=NEW.x.fillna(1.0), m=1.0 * NEW.x.isna(), g=NEW.g.fillna("blank"))


def fit(state, table=TABLE, policy=(0, 1), **options):
    formula = f"y ~ {state} | a | id | t"
    return quiet_fit(table, formula, policy=policy, **PLAIN | {"missing": "indicator"} | options)


def by_hand(state, table=BY_HAND, **options):
    return fit(state, table, missing="impute", **options)


def assert_alike(one, other):
    tables = [x.tidy() if hasattr(x, "tidy") else x for x in (one, other)]
    one, other = (table[["estimate", "std_error"]].to_numpy(float) for table in tables)
    np.testing.assert_allclose(one, other, rtol=1e-7, equal_nan=False)


def facts(results):
    return dict(results.summary().facts)


@pytest.mark.parametrize(
    ("state", "written_out"),
    [
        ("linear(x) + C(g)", "linear(x) + linear(m) + C(g)"),
        ("linear(np.log(x)) + linear(x**2)", "linear(np.log(x)) + linear(x**2) + linear(m)"),
        ("te(x, z, df=2)", "te(x, z, df=2) + C(m):te(z, df=2)"),
        ("g", "g"),
        ("C(g):C(x > 5.5)", "C(g):C((x > 5.5) + 2 * m)"),
        ("linear(lag(x)) + linear(z)", "linear(lag(x)) + linear(lag(m)) + linear(z)"),
    ],
)
def test_a_gap_is_a_level_of_its_own(state, written_out):
    found, expected = fit(state), by_hand(written_out)
    assert found.nobs == expected.nobs
    assert_alike(found, expected)


def test_the_automatic_basis_keeps_every_row_and_says_so():
    results = fit("x + z + g", checks=True)
    assert results.nobs == TABLE.a.count()
    assert facts(results)["State"] == "x, z, g, x.isna(), g.isna()"
    (note,) = results.notes.text[results.notes.check == "missing values"]
    assert f"`x` in {TABLE.dropna(subset='a').x.isna().sum()}" in note
    assert not results.coefficients("always 1").estimate.isna().any()


def test_a_table_without_gaps_is_read_as_by_default():
    assert fit("z").summary().as_text() == by_hand("z").summary().as_text()


def test_columns_that_are_missing_together_share_an_indicator():
    table = TABLE.assign(z=TABLE.z.mask(TABLE.x.isna()))
    results = fit("linear(x) + linear(z)", table)
    assert facts(results)["State"] == "x, z, x.isna() or z.isna()"
    filled = BY_HAND.assign(z=table.z.fillna(0))
    assert_alike(results, by_hand("linear(x) + linear(z) + linear(m)", filled))


def test_whole_transitions():
    def whole(table):
        later = table.groupby("id").shift(-1).add_prefix("next_")
        return table.join(later).dropna(subset="a")

    found = fit("linear(x) + linear(z)", whole(TABLE), next_state={"x": "next_x", "z": "next_z"})
    next_state = {name: f"next_{name}" for name in "xzm"}
    expected = by_hand("linear(x) + linear(z) + linear(m)", whole(BY_HAND), next_state=next_state)
    assert_alike(found, expected)


@pytest.mark.parametrize("options", [{}, {"horizon": 3, "stationary": False, "gamma": None}])
def test_blank_rows_after_dropout_censor_and_are_no_states(options):
    """A table that was wide repeats the arm on them."""
    table = TABLE[TABLE.t < 3]
    has_left = (table.id % 4 == 0) & (table.t > table.id % 8 // 4)
    padded = table.assign(**{name: table[name].mask(has_left) for name in "xy"})
    state = "linear(x)"
    assert_alike(fit(state, padded, **options), fit(state, table[~has_left], **options))


def test_a_gap_that_no_decision_has_gets_no_indicator():
    table = TABLE.assign(z=TABLE.z.mask(TABLE.a.isna()))
    assert_alike(fit("z", table), by_hand("z", table))


def test_a_variable_that_a_stage_lacks_is_no_gap():
    table = TABLE.assign(z=TABLE.z.mask(TABLE.t == 0))
    staged = {"horizon": 2, "stationary": False, "gamma": None}
    results = fit("linear(x) + linear(z)", table, **staged)
    filled = BY_HAND.assign(z=table.z)
    assert "z.isna()" not in facts(results)["State"]
    assert_alike(results, by_hand("linear(x) + linear(z) + linear(m)", filled, **staged))


def test_dask_gives_the_same():
    with dask.config.set(scheduler="synchronous"):
        found = fit("x + g", dd.from_pandas(TABLE, npartitions=3))
    assert_alike(found, fit("x + g"))


@pytest.mark.parametrize("missing", ["impute", "indicator"])
@pytest.mark.parametrize("blank", [np.nan, None])
def test_a_variable_that_is_missing_everywhere(missing, blank):
    with pytest.raises(rl.RLInferError, match=r"`z`.*out of the state"):
        fit("x + z", TABLE.assign(z=blank), missing=missing)


def test_the_warning_for_lost_rows_offers_both():
    notes = quiet_fit(TABLE, FORMULA, policy=0).notes.set_index("check")
    assert 'missing="indicator"' in notes.text["lost rows"]
    assert "rl.pool" in notes.text["lost rows"]
    assert notes.advice["lost rows"][0]["change"] == {"missing": "indicator"}


class TestPolicies:
    STATE = "linear(x) + linear(z)"

    @pytest.mark.parametrize(
        "policy",
        [
            "x > 5.5",
            lambda states: states.x > 5.5,
            lambda states: np.where(states.x > 5.5, 1, 0),
            rl.rule(lambda states: states.x > 5.5, 1, 0),
            rl.start_when("x > 5.5"),
        ],
    )
    def test_one_that_overlooks_a_gap_is_refused(self, policy):
        with pytest.raises(rl.RLInferError, match=r"isna\(\)"):
            fit(self.STATE, policy=policy)

    def test_one_that_says_what_to_do_there(self):
        rows = TABLE.dropna(subset="a")
        tree = DecisionTreeClassifier().fit(rows[["x"]], ~(rows.x <= 5.5))
        policies = [
            "x.isna() or x > 5.5",
            "x.fillna(9) > 5.5",
            lambda states: states.x.isna() | (states.x > 5.5),
            tree,
        ]
        found = fit(self.STATE, policy=policies)
        expected = by_hand(f"{self.STATE} + linear(m)", policy=["m == 1 or x > 5.5"] * 4)
        assert_alike(found, expected)

    def test_a_dose_that_overlooks_a_gap_is_refused(self):
        for policy in ("x / 10", lambda states: states.x / 10):
            with pytest.raises(rl.RLInferError, match=r"isna\(\)"):
                quiet_fit(TABLE, "y ~ x | z | id | t", policy=policy, missing="indicator")


@pytest.fixture(scope="module", params=[rl.Tree(depth=2), rl.LinearRule()], ids=["tree", "linear"])
def learned(request):
    table = TABLE.assign(g=TABLE.g.astype("category"))
    return fit("x + g", table, policy=rl.Optimal(request.param), gamma=0)


class TestLearnedRules:
    def test_it_acts_on_gaps_and_is_saved(self, learned):
        file = io.BytesIO()
        learned.save(file)
        for rule in (learned.learned_policy, rl.load(file).learned_policy):
            assert list(rule(NEW.assign(x=[np.nan, 3.0, 7.0, np.nan]))) == [1, 0, 1, 1]
            assert f"A missing x counts as {TABLE.x.quantile(interpolation='lower')}" in str(rule)

    def test_its_expression_is_the_same_policy(self, learned):
        rule = learned.learned_policy
        results = fit("x + g", policy={"object": rule, "text": rule.expression})
        assert results.compare("object", "text").estimate == 0

    def test_one_from_complete_rows_refuses_gaps(self):
        rule = rl.ValueModel(TABLE.dropna(), "y ~ x | a").learn(rl.Tree(depth=1))
        with pytest.raises(rl.RLInferError, match="`x` is missing"):
            fit("x", policy=rule)

    def test_a_learned_dose_is_saved(self):
        table = TABLE.assign(y=-((TABLE.z - TABLE.x.isna() + 0.5) ** 2)).dropna(subset="a")
        results = quiet_fit(table, "y ~ x | z", policy="optimal", missing="indicator", checks=False)
        file = io.BytesIO()
        results.save(file)
        states = pd.DataFrame({"x": [np.nan, 5.0]})
        doses = rl.load(file).learned_policy(states)
        np.testing.assert_allclose(doses, results.learned_policy(states))
        np.testing.assert_allclose(doses, [0.5, -0.5], atol=0.2)


@pytest.fixture(scope="module")
def pair():
    state = "linear(x) + linear(z) + C(g)"
    return fit(state), by_hand(f"{state} + linear(m)")


class TestAnalyses:
    def test_new_states_may_have_gaps(self, pair):
        found, expected = pair
        assert_alike(
            found.predict(NEW, "always 1", joint=True), expected.predict(NEW_BY_HAND, "always 1")
        )
        with pytest.raises(rl.RLInferError, match="`z` is missing in 4 rows"):
            found.predict(NEW.assign(z=np.nan), "always 1")

    def test_so_may_a_reference(self):
        found = fit("linear(x)", reference=NEW[:1])
        assert "x = missing" in facts(found)["Estimand"]
        assert_alike(found, by_hand("linear(x) + linear(m)", reference=NEW_BY_HAND[:1]))

    def test_gaps_are_a_group_of_their_own(self, pair):
        found, expected = pair
        groups = found.compare_by("always 1", "always 0", by="x > 5").table
        assert groups.index.tolist() == [False, True, "(missing)"]
        assert_alike(groups, expected.compare_by("always 1", "always 0", "(x > 5) + 2 * m").table)

    def test_a_moderator_has_its_indicator(self, pair):
        found, expected = pair
        terms = found.moderation("always 1", "always 0", "x + I(x**2) + g").tidy()
        assert terms.term.tolist()[1:] == [
            "x",
            "x.isna()",
            "I(x ** 2)",
            "g[T.q]",
            "g[T.r]",
            "g.isna()",
        ]
        others = (
            "I(x * (1 - m)) + m + I(x**2 * (1 - m)) + I(g == 'q') + I(g == 'r') + I(g == 'blank')"
        )
        assert_alike(terms, expected.moderation("always 1", "always 0", others))
