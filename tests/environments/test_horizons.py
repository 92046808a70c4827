import numpy as np
import pytest

import rlinfer as rl
from rlinfer.environments import Environment, scenario

STAGES = rl.sequence([1, "x1 > 0", rl.randomized({0: 0.8, 1: 0.2})])


@pytest.mark.parametrize(
    ("name", "policy", "asked"),
    [
        ("B", "x1 > 0", {"value_horizon": 4}),
        ("B", STAGES, {"value_horizon": 3, "gamma": 0.8, "reference": {"x1": 1.0, "x2": -1.0}}),
        ("B", "behavior", {"value_horizon": "average"}),
        ("C", "behavior", {"gamma": 1}),
        ("C", rl.sequence(["up", "right", "down", "up"]), {"value_horizon": 4}),
    ],
)
def test_simulation_agrees_with_the_exact_method(name, policy, asked):
    env = scenario(name)
    simulated = Environment.value(env, policy, episodes=20_000, **asked)
    exact = env.value(policy, **asked)
    assert abs(simulated - exact) < 3 * simulated.error < 0.2 * abs(exact)


def test_the_best_and_the_worst_by_hand():
    a, cliff = scenario("A"), scenario("C")
    # One decision earns s·Z, with Z ~ N(−1/4, 0.75²·5), whose mean absolute value is this.
    once = 1.35294
    assert a.value("optimal", value_horizon=1) == pytest.approx(once, abs=1e-3)
    assert a.value("optimal", value_horizon=1, minimize=True) == pytest.approx(-once, abs=1e-3)
    assert cliff.value("optimal", gamma=1) == pytest.approx(-13)
    assert cliff.value("optimal", value_horizon=5, minimize=True) == pytest.approx(-104)


def test_the_best_average_is_what_a_long_horizon_adds_and_beats_the_myopic_rule():
    env = scenario("A")
    best = env.value("optimal", value_horizon="average")
    longer, long = (env.value("optimal", value_horizon=steps) for steps in (31, 30))
    assert best == pytest.approx(longer - long, abs=1e-4)
    assert 0 < best - env.value("1.5 * x1 - 0.75 * x2 > 0.25", value_horizon="average") < 0.1


def test_the_average_waits_for_a_slow_state_and_counts_a_lasting_one():
    def step(rng, state, action):
        x = 0.98 * state["x"] + 0.02 + 0.05 * rng.normal(size=len(action))
        return state | {"x": x}, x + state["trait"]

    env = Environment(lambda rng, n: {"x": np.full(n, -20.0), "trait": rng.normal(size=n)}, step)
    found = env.value(value_horizon="average", episodes=20_000)
    assert found.error == pytest.approx(1 / np.sqrt(2_000), rel=0.1)
    assert abs(found - 1) < 3 * found.error
    given = env.value(reference={"x": -20, "trait": 2}, value_horizon="average", episodes=2_000)
    assert abs(given - 3) < 3 * given.error < 0.03


def counter(reward, ends=None, **options):
    def step(rng, state, action):
        following = {"k": state["k"] + 1 + action}
        return following, reward(state["k"]), *([] if ends is None else [ends(action)])

    return Environment(lambda rng, n: {"k": np.full(n, 5)}, step, **options)


def test_the_average_of_a_weekly_cycle():
    found = counter(lambda k: k % 7).value(0, value_horizon="average", episodes=20)
    assert found == pytest.approx(3, abs=1e-5)


def test_discounting_by_a_clock():
    env = counter(np.ones_like, clock="k")
    table = env.simulate(1, 3, rl.sequence([1, 0, 1]))
    assert table.t.tolist() == [5, 7, 8, 10]
    assert "k" not in table
    asked = {"gamma": 0.5, "discount_per": 4, "episodes": 2}
    assert env.value(1, **asked) == pytest.approx(1 / (1 - 0.5 ** (2 / 4)), rel=1e-4)
    assert counter(np.ones_like).value(1, **asked) == pytest.approx(1 / (1 - 0.5**0.25), rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scenario("A").value(1, horizon=3), "`value_horizon`"),
        (lambda: scenario("C").value("up", horizon=3), "`value_horizon`"),
        (lambda: scenario("A").value(1, value_horizon=0), "`value_horizon` must be"),
        (lambda: scenario("A").value(1, gamma=1), "never ends"),
        (lambda: counter(abs).value(1, gamma=1), "never ends"),
        (lambda: counter(abs, lambda a: a == 1).value(0, gamma=1), "may never end"),
        (lambda: scenario("C").value("up", gamma=1), "may never end"),
        (lambda: scenario("C").value(value_horizon="average"), "can end"),
        (lambda: counter(abs, lambda a: a == 1).value(value_horizon="average"), "can end"),
        (lambda: counter(abs).value(value_horizon="average", episodes=50), "still moving"),
        (lambda: scenario("A").value(STAGES), "value_horizon=3"),
        (lambda: scenario("A").simulate(2, 4, STAGES), "horizon=3"),
        (lambda: counter(abs, clock="day").simulate(2, 2), "`clock` must name"),
    ],
)
def test_values_that_do_not_exist_are_refused(call, message):
    with pytest.raises(rl.RLInferError, match=message):
        call()
