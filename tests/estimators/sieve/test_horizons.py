"""The other horizons against naive twins, exact values and finite differences."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from benchmarks.horizon_processes import WARD_POLICY, ward
from tests import naive_horizons as naive
from tests.shared import FORMULA, QUADRANT, assert_same, quiet_fit, uncensored

LINEAR = "reward ~ linear(x1) + linear(x2) | action | id | t"
PLAIN = {"cov_type": "HC0", "absorb": None, "memory": 0}


def phi(row):
    return np.array([1.0, row["x1"], row["x2"]])


def quadrant(row):
    return np.eye(2)[int(row["x1"] > 0 and row["x2"] > 0)]


def constant(action):
    return lambda _: np.eye(2)[action]


def assert_twin(results, twin):
    found = results.params.item(), results.bse.item() ** 2
    np.testing.assert_allclose(found, twin, rtol=1e-9, atol=1e-12)


@pytest.fixture(scope="module")
def ending(scenario_b):
    """Episodes that end at random, each followed to its end or to a last state."""
    table = scenario_b.simulate(120, 12, seed=3)
    ends = (np.random.default_rng(0).random(len(table)) < 0.2) & table.action.notna()
    return table.assign(terminal=ends)[ends.groupby(table.id).cumsum() == ends]


@pytest.mark.parametrize(("written", "policy"), [("behavior", None), (QUADRANT, quadrant)])
class TestNaiveTwins:
    @pytest.mark.parametrize(("steps", "gamma"), [(1, None), (7, None), (60, 0.9)])
    def test_a_finite_horizon(self, data, written, policy, steps, gamma):
        results = quiet_fit(data, LINEAR, policy=written, horizon=steps, gamma=gamma, **PLAIN)
        assert_twin(results, naive.finite(data, phi, [policy] * steps, gamma or 1.0))

    def test_a_finite_horizon_with_endings(self, ending, written, policy):
        results = quiet_fit(ending, LINEAR, policy=written, horizon=5, terminal="terminal", **PLAIN)
        assert_twin(results, naive.finite(ending, phi, [policy] * 5))

    @pytest.mark.parametrize("gamma", [None, 0.8])
    def test_by_stage(self, ending, written, policy, gamma):
        options = {"stationary": False, "horizon": 4, "terminal": "terminal", "gamma": gamma}
        results = quiet_fit(ending, LINEAR, policy=written, **options, **PLAIN)
        assert_twin(results, naive.staged(ending, phi, [policy] * 4, gamma or 1.0))

    def test_the_average(self, data, written, policy):
        results = quiet_fit(data, LINEAR, policy=written, horizon="average", **PLAIN)
        assert_twin(results, naive.average(data, phi, policy))

    def test_until_the_end(self, ending, written, policy):
        results = quiet_fit(ending, LINEAR, policy=written, gamma=1, terminal="terminal", **PLAIN)
        assert_twin(results, naive.discounted(ending, phi, policy, lambda *_: 1.0))

    def test_elapsed_time(self, data, written, policy):
        days = pd.Series(np.random.default_rng(0).integers(1, 60, len(data)))
        data["t"] = days.groupby(data.id).cumsum()
        twin = naive.discounted(data, phi, policy, lambda a, b: 0.7 ** ((b["t"] - a["t"]) / 30))
        options = {"policy": written, "gamma": 0.7, **PLAIN}
        assert_twin(quiet_fit(data, LINEAR, discount_per=30, **options), twin)
        data["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(data.t, unit="D")
        assert_twin(quiet_fit(data, LINEAR, discount_per="30D", **options), twin)


@pytest.mark.parametrize("stationary", [True, False])
def test_a_sequence_has_its_twin(scenario_b, stationary):
    data, twin = scenario_b.simulate(80, 4, seed=2), naive.finite if stationary else naive.staged
    plan = rl.sequence([1, QUADRANT, rl.randomized({0: 0.3, 1: 0.7}), 1])
    results = quiet_fit(data, LINEAR, policy=plan, horizon=4, stationary=stationary, **PLAIN)
    rules = [constant(1), quadrant, lambda _: np.array([0.3, 0.7]), constant(1)]
    assert_twin(results, twin(data, phi, rules))


@pytest.fixture(scope="module")
def exact():
    """An MDP of three states, and a table whose frequencies are exactly its probabilities."""
    rng = np.random.default_rng(1)
    counts, rewards = rng.multinomial(5, [1 / 3] * 3, (3, 2)) + 1, rng.normal(size=(3, 2))
    rows = [
        (s, a, rewards[s, a], to)
        for s, a, to in itertools.product(range(3), range(2), range(3))
        for _ in range(5 * counts[s, a, to])
    ]
    table = pd.DataFrame(rows, columns=["s", "action", "reward", "next"]).assign(
        id=lambda d: d.index
    )
    model = rl.ValueModel(table, "reward ~ s | action | id", next_state={"s": "next"})
    return rl.FiniteMDP(counts / 8, rewards, 0.9, np.full(3, 1 / 3)), model


@pytest.mark.parametrize("horizon", [1, 6, 400, "average"])
def test_exact_frequencies_give_the_exact_value(exact, horizon):
    mdp, model = exact
    with rl.errors.silenced():
        results = model.fit("s > 0", horizon=horizon, absorb=None)
    truth = mdp.value(np.eye(2)[[0, 1, 1]], horizon=horizon)
    assert results.params.item() == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize("horizon", [1, 6, "average"])
@pytest.mark.parametrize("minimize", [False, True])
def test_exact_frequencies_give_the_exact_optimum(exact, horizon, minimize):
    mdp, model = exact
    learned = model.learn("fqi", horizon=horizon, minimize=minimize, absorb=None)
    states, stages = pd.DataFrame({"s": range(3)}), range(1, (learned.stages or 1) + 1)
    shares = np.array([learned.probabilities(states, stage=k) for k in stages])
    sign = -1 if minimize else 1
    signed = rl.FiniteMDP(mdp.transitions, sign * mdp.rewards, 0.9, mdp.initial)
    value = mdp.value(shares[0] if horizon == "average" else shares, horizon=horizon)
    assert value == pytest.approx(sign * signed.optimal_value(horizon=horizon), abs=1e-9)
    if horizon != "average":
        best = (sign * learned.q_values(states)).max(axis=1)
        np.testing.assert_allclose(best, signed.optimal_state_values(horizon=horizon), atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"absorb": ["id", "t"]}, {"ridge": 0.1}])
def test_the_horizons_meet_in_the_limit(data, options):
    options = {"policy": ["behavior", QUADRANT], "cov_type": "HC0", **options}

    def fit(**value):
        return quiet_fit(data, "reward ~ te(x1, x2, df=3) | action | id | t", **options, **value)

    assert_same(fit(horizon=300, gamma=0.8), fit(gamma=0.8))
    assert_same(fit(horizon=1), fit(gamma=0))
    average, nearly = fit(horizon="average"), fit(gamma=1 - 1e-6)
    np.testing.assert_allclose(average.params, 1e-6 * nearly.params, atol=1e-4)
    np.testing.assert_allclose(average.bse, 1e-6 * nearly.bse, rtol=1e-3)


@pytest.mark.parametrize(
    "value",
    [
        {"horizon": 6},
        {"gamma": 1},
        {"stationary": False, "horizon": 3},
        {"gamma": 0.9, "discount_per": 2},
    ],
    ids=str,
)
def test_with_censoring_an_influence_is_what_more_copies_of_the_subject_do(value):
    """One copy of a subject among 200 of the table is a finite difference in its weight."""
    table = ward(censoring=True).simulate(150, 5, seed=0)
    table["t"] = (
        pd.Series(np.random.default_rng(0).uniform(1, 3, len(table))).groupby(table.id).cumsum()
    )
    formula = "reward ~ linear(severity) | action | id | t"
    options = {"policy": "severity > 0.5", "terminal": "terminal", "reference": {"severity": 0.5}}
    options |= value | PLAIN | {"step": "irregular"}
    results = quiet_fit(table, formula, **options)
    influence = results.influence().groupby("id").influence.sum()
    copies = pd.concat([table.assign(id=table.id + 1000 * k) for k in range(200)])
    for subject in influence.abs().nlargest(2).index:
        more = pd.concat([copies, table[table.id == subject].assign(id=-1)])
        change = quiet_fit(more, formula, **options).params.item() - results.params.item()
        assert 200 * change == pytest.approx(influence[subject], rel=0.02)


class TestWhatNeverChanges:
    @pytest.fixture
    def groups(self, scenario_b):
        table = scenario_b.simulate(60, 40, seed=5)
        table = table[(table.id > 20) | (table.t <= 10)].assign(plan=lambda d: d.id <= 20)
        return table.assign(reward=table.reward + 3 * table.plan * table.action)

    def test_the_average_is_the_mean_of_the_groups_own(self, groups):
        formula = "reward ~ C(plan) * (linear(x1) + linear(x2)) | action | id | t"
        options = {"policy": QUADRANT, "horizon": "average", "missing": "drop", **PLAIN}
        own = [quiet_fit(table, LINEAR, **options) for _, table in groups.groupby("plan")]
        results, shares = quiet_fit(groups, formula, **options), np.array([2 / 3, 1 / 3])
        values, errors = np.array([[r.params.item(), r.bse.item()] for r in own]).T
        between = shares @ (values - shares @ values) ** 2 / 60
        assert_twin(results, (shares @ values, shares**2 @ errors**2 + between))
        at = results.predict({"plan": [False, True], "x1": [2.0, -1.0], "x2": 0.0})
        np.testing.assert_allclose(at[["estimate", "std_error"]].T, [values, errors], rtol=1e-8)
        assert "with 'plan' as in" in dict(results.summary().facts)["Estimand"]

    def test_a_lasting_number_stays_lasting_when_the_actions_have_different_bases(self, scenario_b):
        table = scenario_b.simulate(60, 20, rl.randomized({0: 0.88, 1: 0.12}), seed=0)
        table["age"] = np.random.default_rng(0).uniform(0, 3, 61)[table.id]
        table["reward"] = table.age
        options = {"policy": "x1 > 0", "horizon": "average", "absorb": None}
        results = quiet_fit(table, "reward ~ x1 + age | action | id | t", **options)
        assert results.params.item() == pytest.approx(table.age.mean(), abs=1e-8)
        assert "horizon" not in set(results.notes.check)

    def test_a_chain_that_splits_has_the_error_of_where_it_goes(self):
        """From state 0, 30 of 100 fall for good into a state with a reward of 1."""
        rows = [(i, t, s) for i in range(100) for t, s in enumerate([0, *[1 + (i < 30)] * 3])]
        table = pd.DataFrame(rows, columns=["id", "t", "s"]).assign(action=0)
        table["reward"] = 1.0 * (table.s == 2)
        results = quiet_fit(
            table, "reward ~ s | action | id | t", policy=0, horizon="average", **PLAIN
        )
        assert_twin(results, (0.3, 0.3 * 0.7 / 100))


def test_the_risk_curve_of_one_action_is_kaplan_and_meiers():
    table = ward(censoring=True).simulate(400, 6, policy=0, seed=1)
    table = table.assign(terminal=table.reward == 1)
    results = quiet_fit(
        table,
        "reward ~ 1 | action | id | t",
        policy=0,
        terminal="terminal",
        stationary=False,
        **PLAIN,
    )
    at_risk, deaths = table.dropna().groupby("t").reward.agg(["size", "sum"]).to_numpy().T
    survival = np.cumprod(1 - deaths / at_risk)
    greenwood = survival * np.sqrt(np.cumsum(deaths / at_risk / (at_risk - deaths)))
    curve = results.curve()
    np.testing.assert_allclose(curve.estimate, 1 - survival, atol=1e-10)
    np.testing.assert_allclose(curve.std_error, greenwood, atol=1e-10)


@pytest.mark.parametrize("stationary", [True, False])
def test_each_point_of_a_curve_is_the_fit_with_that_horizon(ending, stationary):
    options = {"terminal": "terminal", "stationary": stationary}
    plan = [1, 0, QUADRANT, 1]

    def fit(steps):
        policies = {"plan": rl.sequence(plan[:steps]), "behavior": "behavior"}
        return quiet_fit(ending, LINEAR, policy=policies, horizon=steps, **options)

    curve = fit(4).curve("plan", versus="behavior")
    assert curve.index.tolist() == [1, 2, 3, 4]
    for steps, row in curve.iterrows():
        found = fit(steps).compare("plan", "behavior")
        assert row.tolist() == pytest.approx([found[column] for column in curve], abs=1e-9)


@pytest.mark.parametrize(
    "options", [{"horizon": 4}, {"horizon": 4, "absorb": "id"}, {"stationary": False}]
)
def test_a_learned_curve_ends_at_the_learned_value(scenario_b, options):
    results = quiet_fit(scenario_b.simulate(300, 6, seed=0), FORMULA, policy="optimal", **options)
    last = results.curve().iloc[-1]
    assert last.tolist() == pytest.approx(results.tidy()[last.index].iloc[0].tolist(), abs=1e-9)


def test_censoring_does_not_bias_a_risk():
    env = ward(censoring=True)
    table, options = env.simulate(20_000, 4, seed=0), {"terminal": "terminal", "horizon": 10}
    truth = env.value(WARD_POLICY, value_horizon=10)
    kept = quiet_fit(table, env.formula, policy=WARD_POLICY, **options).params.item()
    dropped = quiet_fit(uncensored(table), env.formula, policy=WARD_POLICY, **options).params.item()
    assert abs(kept - truth) < 0.012
    assert kept < dropped


def test_memory_does_not_grow_with_the_horizon(scenario_b):
    table, peaks = scenario_b.simulate(100, 80, seed=0), []
    for steps in (20, 2_000):
        tracemalloc.start()
        quiet_fit(table, FORMULA, policy=QUADRANT, horizon=steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * 8 * len(table) * 2_000


def test_a_long_horizon_on_a_large_basis_is_the_same_by_halves(data, monkeypatch):
    def fit():
        formula = "reward ~ te(x1, x2, df=6) | action | id | t"
        return quiet_fit(data, formula, policy=QUADRANT, horizon=400, penalty=0, **PLAIN)

    at_once = fit()
    monkeypatch.setattr("rlinfer.linalg.low_rank._MAX_DECOMPOSED", 20)
    assert_same(at_once, fit(), 1e-6)
