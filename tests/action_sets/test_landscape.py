"""Which actions are kept where, in tables and on a map. The critics are given, so that is known."""

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl

pytestmark = pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "noise": RNG.normal(size=900),
        "x": RNG.normal(size=900),
        "place": RNG.choice(["gym", "home", "work"], 900),
        "cell": pd.Categorical(RNG.integers(40, size=900)),
        "action": RNG.choice(["a", "b", "c"], 900),
        "many": RNG.integers(12, size=900),
        "reward": RNG.normal(size=900),
    }
)


def keeping(rule, formula):
    """Fit sets that are exactly the `rule`'s, by a critic that ties the actions to keep."""

    def critic(states):
        return np.column_stack(np.broadcast_arrays(*rule(states), states.index)[:-1]) * 1.0

    def verifier(rows, sets):
        return sets.any(axis=1)

    return rl.fit_action_sets(TABLE, formula, target=verifier, critic=critic, checks=False)


@pytest.fixture(scope="module")
def mixed():
    def rule(states):
        high = states["x"] > 0.5
        return ~high, high, high & (states["place"] != "home")

    return keeping(rule, "reward ~ noise + x + place | action")


@pytest.fixture
def pyplot():
    module = pytest.importorskip("matplotlib.pyplot")
    yield module
    module.close("all")


def test_the_regions_recover_the_rule(mixed):
    high, home = TABLE["x"] > 0.5, TABLE["place"] == "home"
    assert dict(zip(mixed.regions.index, mixed.regions.to_numpy().tolist(), strict=True)) == {
        ("x <= 0.5", (~high).mean()): [1, 0, 0],
        ("x > 0.5 and place is gym or work", (high & ~home).mean()): [0, 1, 1],
        ("x > 0.5 and place is home", (high & home).mean()): [0, 1, 0],
    }
    np.testing.assert_allclose(mixed.actions["kept"], mixed.predict(TABLE).mean())
    assert mixed.actions["acceptable"].isna().all()
    assert [row[1] for row in mixed.summary().tables[0].rows] == ["a", "b, c", "b"]


def test_a_region_says_in_how_much_of_it_an_action_is_kept():
    results = keeping(lambda s: (True, s["x"] > s["noise"], False), "reward ~ x + noise | action")
    for (where, share), kept in results.regions.iterrows():
        inside = TABLE.query(where)
        assert share == len(inside) / len(TABLE) >= 0.03
        assert kept["b"] == (inside["x"] > inside["noise"]).mean()


def test_many_labels_and_many_actions_stay_short():
    results = keeping(
        lambda s: [(s["cell"] != 7) | (action != 3) for action in range(12)], "reward ~ cell | many"
    )
    rows = [row[:2] for row in results.summary().tables[0].rows]
    assert rows == [["cell is 7", "all but 3"], ["cell is not 7", "all"]]


def test_with_no_state_there_is_one_region_and_no_map(pyplot):
    results = rl.fit_action_sets(TABLE, "reward ~ 1 | action", target=rl.NearOptimal(0.1))
    assert results.regions.index.tolist() == [("everywhere", 1)]
    with pytest.raises(rl.RLInferError, match="no state"):
        results.plot_sets()


def test_the_bands_end_where_the_sets_change(mixed, pyplot):
    ax = mixed.plot_sets("x", at={"place": "home"})
    low, high = ax.get_xlim()
    bars = {(bar.get_center()[1], bar.get_x(), bar.get_x() + bar.get_width()) for bar in ax.patches}
    np.testing.assert_allclose(sorted(bars), [(0, low, 0.5), (1, 0.5, high)], atol=0.02)


def test_the_map_takes_the_telling_columns_and_names_each_set(mixed, pyplot):
    def legend(ax):
        return {text.get_text() for text in ax.get_legend().get_texts()}

    ax = mixed.plot_sets()
    assert (ax.get_xlabel(), ax.get_ylabel(), legend(ax)) == ("x", "place", {"a", "b", "b, c"})
    assert legend(mixed.plot_sets(action="c")) == {"c", "not c"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "z"}, "not a column"),
        ({"action": "d"}, "`action`"),
        ({"at": 1}, "must be a dict"),
        ({"at": {"noise": [0, 1]}}, "one value"),
        ({"at": {"place": "moon"}}, "never had"),
    ],
)
def test_a_bad_map_is_refused(mixed, options, message):
    with pytest.raises(rl.RLInferError, match=message):
        mixed.plot_sets(**options)


def test_too_many_sets_for_a_map_are_refused():
    results = keeping(
        lambda s: [s["x"] > (action - 6) / 4 for action in range(12)], "reward ~ x + place | many"
    )
    with pytest.raises(rl.RLInferError, match="Name one `action`"):
        results.plot_sets("x", "place")
