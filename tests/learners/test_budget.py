"""Learning under a budget, against the linear program and exact values."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import rlinfer as rl
from benchmarks.budget_program import COST, best_value, random_mdp, value_and_cost
from benchmarks.budget_program import FORMULA as FINITE
from tests.shared import FORMULA, quiet_fit

CLASSES = [rl.Tree(), rl.LinearRule()]


def single_decisions(size=6_000):
    """Treating gains x + 1, so a budget goes to the highest x, and its price is the gain there."""
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=size), rng.integers(2, size=size)
    return pd.DataFrame({"x": x, "a": action, "y": action * (x + 1) + rng.normal(0, 0.2, size)})


@pytest.mark.parametrize("learner", ["fqi", "double_fqi", "ggq", rl.Tree(depth=3)])
@pytest.mark.parametrize("seed", range(2))
def test_the_policy_is_that_of_the_linear_program(learner, seed):
    mdp, moves, rewards = random_mdp(seed)
    model = rl.ValueModel(mdp.simulate(1_000, 10, seed=seed, noise=0.3), FINITE)
    rule = model.learn(learner, gamma=mdp.gamma, cost=COST, budget=0.3)
    (free, _), (best, price) = (best_value(mdp, moves, rewards, cap) for cap in (0, 0.3))
    value, cost = value_and_cost(mdp, moves, rule.probabilities)
    assert cost == pytest.approx(0.3, rel=0.1)
    assert value - free == pytest.approx(best - free, rel=0.05)
    assert rule.price == pytest.approx(price, rel=0.1)


@pytest.mark.parametrize("learner", [*CLASSES, "double_fqi"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_budget_goes_to_those_who_gain_most_without_a_coin(learner, sign):
    table = single_decisions().eval(f"y = {sign} * y")
    model = rl.ValueModel(table, "y ~ x | a")
    rule = model.learn(learner, cost="a", budget=0.3, minimize=sign < 0)
    edge = norm.isf(0.3)
    assert rule({"x": [edge - 0.1, edge + 0.1]}).tolist() == [0, 1]
    assert 0.28 < rule(table).mean() < 0.305
    assert rule.price == pytest.approx(edge + 1, rel=0.1)


def test_where_no_state_gains_more_the_rule_is_random():
    table = single_decisions().assign(y=lambda table: table.a + table.x)
    policy = rl.Optimal(rl.Tree(), cost="a", budget=0.25)
    results = quiet_fit(table, "y ~ x | a", policy=policy)
    results.save(file := io.BytesIO())
    for rule in (results.learned_policy, rl.load(io.BytesIO(file.getvalue())).learned_policy):
        np.testing.assert_allclose(rule({"x": [-1, 1]})[1], 0.25, atol=0.0011)
        assert rule.expression.startswith("mixture(0.2")
        assert "drawn afresh at each decision." in str(rule)
        assert rule.price == pytest.approx(1, rel=0.02)


def test_a_mixture_a_hair_over_the_budget_is_not_refused(monkeypatch):
    monkeypatch.setattr("scipy.optimize.brentq", lambda *_, **__: 0.25)
    model = rl.ValueModel(single_decisions().assign(y=lambda table: table.a + table.x), "y ~ x | a")
    assert model.learn(rl.Tree(), cost="a", budget=0.24999).expression.startswith("mixture(0.25,")


def chain(terminal):
    """Acting pays more in the later states and leads to them; it may also end the process."""
    rng, rows = np.random.default_rng(0), []
    state, when, alive = rng.integers(3, size=1_500), np.zeros(1_500), np.ones(1_500, dtype=bool)
    for step in range(7):
        action = rng.integers(2, size=1_500)
        done = terminal & (rng.random(1_500) < 0.2 + 0.3 * action)
        columns = {"s": state, "a": action, "y": action * (1.0 + state), "done": done}
        rows.append(pd.DataFrame(columns).assign(id=range(1_500), t=step, when=when)[alive])
        alive, when = alive & ~done, when + 1 + action
        state = np.where(rng.random(1_500) < 0.5, rng.integers(3, size=1_500), 2 * action)
    return pd.concat(rows, ignore_index=True)


@pytest.mark.parametrize("learner", [rl.Tree(depth=1), "fqi"])
@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 0.8},
        {"horizon": 5},
        {"horizon": 3, "stationary": False},
        {"horizon": "average"},
        {"gamma": 1, "terminal": "done"},
        {"gamma": 0.8, "discount_per": 1, "step": "irregular"},
    ],
    ids=str,
)
def test_the_budget_is_spent_under_each_horizon(learner, options):
    formula = f"y ~ C(s) | a | id | {'when' if 'step' in options else 't'}"
    table, policy = chain("terminal" in options), rl.Optimal(learner, 2, cost="a", budget=0.2)
    results = quiet_fit(table, formula, policy=policy, outcomes={"one": "0 * a + 1"}, **options)
    spent = results.outcome("cost").params / results.outcome("one").params
    assert spent.item() == pytest.approx(0.2, rel=0.1)
    assert f"price {results.learned_policy.price:.3g}" in dict(results.summary().facts)["Budget"]


@pytest.mark.parametrize("budget", [0.1, 0.15, 0.2])
def test_a_rule_for_each_step_keeps_to_the_budget_on_new_data(scenario_b, budget):
    model = rl.ValueModel(scenario_b.simulate(200, 10, seed=0), FORMULA)
    rule = model.learn("fqi", horizon=2, cost="action", budget=budget)
    new = scenario_b.simulate(4_000, 2, seed=1).eval("reward = action")
    assert quiet_fit(new, FORMULA, policy=rule, horizon=2).params.item() / 2 == pytest.approx(
        budget, abs=0.05
    )


def test_a_function_is_given_the_priced_reward():
    def best_constant(table):
        return int(table.groupby("a").y.mean().idxmax())

    model = rl.ValueModel(single_decisions(), "y ~ x | a")
    rule = model.learn(best_constant, cost="a", budget=0.25)
    assert rule({"x": [0.0]})[1].item() == pytest.approx(0.25, abs=0.0011)


def test_a_budget_that_does_not_bind_changes_nothing(data):
    policies = {"free": "optimal", "loose": rl.Optimal(cost="action", budget=1)}
    results = quiet_fit(data, FORMULA, policy=policies)
    assert results.params["free"] == pytest.approx(results.params["loose"])
    assert results.learned_policies["loose"].price == 0


@pytest.mark.parametrize("learner", [*CLASSES, "ggq"])
def test_a_budget_of_nothing_is_never_to_act(data, learner):
    assert not rl.ValueModel(data, FORMULA).learn(learner, cost="action", budget=0)(data).any()


def test_a_note_says_when_the_budget_holds_only_the_first_decisions():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(3_000) // 20, "day": np.arange(3_000) % 20})
    table["a"] = rng.integers(2, size=3_000)
    table["y"] = table.a * (1 + table.day / 10) + rng.normal(0, 0.1, 3_000)
    policy = rl.Optimal(rl.Tree(depth=1), 2, cost="a", budget=0.25)
    first, pooled = (
        quiet_fit(table, "y ~ day | a | id", policy=policy, reference=reference)
        for reference in ("initial", "pooled")
    )
    (note,) = first.notes.query("check == 'budget'").text
    share = first.learned_policy.probabilities(table)[1].mean()
    assert share > 0.8
    assert f"({share:.3g})" in note
    assert "budget" not in set(pooled.notes.check)
    assert pooled.learned_policy.probabilities(table)[1].mean() < 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": "action + 1", "budget": 0.5}, "the cheapest costs 1. Raise `budget`"),
        ({"cost": "action", "budget": -0.1, "learner": rl.Tree()}, "the cheapest costs 0. Raise"),
        ({"cost": "action", "budget": 0.1, "learner": lambda _: 1}, "choose a cheaper action"),
        ({"cost": "action"}, "`cost` and `budget` go together"),
        ({"cost": "acton", "budget": 0.1}, "Did you mean `action`"),
        ({"cost": [1, 2], "budget": 0.1}, "`cost` must be a column or an expression"),
        ({"cost": "action", "budget": np.nan}, "`budget` must be a number"),
    ],
)
def test_a_budget_that_cannot_be_kept_is_an_error(data, options, message):
    with pytest.raises(rl.RLInferError, match=message):
        quiet_fit(data, FORMULA, policy=rl.Optimal(**options))


def test_a_study_does_not_take_the_free_optimum_for_a_budgets(scenario_b):
    with pytest.raises(rl.RLInferError, match="Give it in `truth`"):
        rl.coverage_study(scenario_b, rl.Optimal(cost="action", budget=0.1), n=30, horizon=30)


def test_a_small_table_keeps_a_reserve_so_that_the_true_cost_holds():
    spent = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x, action = rng.normal(size=150), rng.integers(2, size=150)
        table = pd.DataFrame({"x": x, "a": action, "y": action * (x + 2)})
        rule = rl.ValueModel(table, "y ~ linear(x) | a").learn(cost="a", budget=0.2)
        assert "since the cost is uncertain" in dict(rule.summary().facts)["Budget"]
        spent.append(rule.probabilities({"x": norm.ppf(np.arange(0.0005, 1, 0.001))})[1].mean())
    # Aiming at 0.2 itself, the share would have a standard deviation of 0.033.
    assert max(spent) <= 1.1 * 0.2
    assert np.mean(spent) > 0.7 * 0.2
