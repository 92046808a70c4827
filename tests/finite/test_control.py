import numpy as np
import pytest
from scipy.optimize import linprog

from rlinfer.finite import FiniteMDP


def lexicographic_by_linear_programs(mdp, allowed):
    """The paper's construction to the letter: one program for each coordinate."""
    states, actions = allowed.shape
    flow = np.repeat(np.eye(states), actions, 1) - mdp.gamma * mdp.transitions.reshape(-1, states).T
    program = {
        "A_eq": flow,
        "b_eq": (1 - mdp.gamma) * mdp.initial,
        "bounds": [(0, None if each else 0) for each in allowed.flat],
    }
    costs, minima = [], []
    for cost in [-mdp.rewards.ravel(), *np.eye(allowed.size)]:
        solution = linprog(cost, A_ub=costs or None, b_ub=minima or None, **program)
        costs.append(cost)
        minima.append(solution.fun + 1e-10)
    return -minima[0] / (1 - mdp.gamma), solution.x.reshape(allowed.shape)


def test_filtering_and_selection_sum_to_the_value_loss(mdp, policy, allowed):
    loss = mdp.decompose(policy, allowed)
    exact = mdp.optimal_value() - mdp.value(policy)
    assert loss.filtering + loss.selection == pytest.approx(exact, abs=1e-10, rel=0)
    assert min(loss.filtering, loss.selection) >= 0
    assert mdp.decompose(policy, np.ones_like(allowed)).filtering == 0


@pytest.mark.parametrize("gamma", [0.5, 0.95])
def test_coverage_alone_is_not_enough(gamma):
    mdp = FiniteMDP(np.ones((1, 2, 1)), [[1, 0]], gamma, [1])
    loss = mdp.decompose([[0, 1]], [[True, True]])
    assert (loss.filtering, loss.selection) == pytest.approx((0, 1 / (1 - gamma)))
    assert mdp.coverage_bound([[0, 1]], [[True, True]]).terms["miss_rate"] == 0


def test_the_linear_program_equals_value_iteration(mdp, allowed):
    iterated = mdp.restricted_optimum(allowed)
    programmed = mdp.restricted_optimum(allowed, method="linear_program")
    assert programmed.state_values == pytest.approx(iterated.state_values, abs=1e-9)
    assert (programmed.policy == iterated.policy).all()
    assert not iterated.policy[~allowed].any()
    assert mdp.value(iterated.policy) == pytest.approx(iterated.value, abs=1e-9)


def test_ties_follow_the_lexicographic_rule(mdp, allowed):
    value, occupancy = lexicographic_by_linear_programs(mdp, allowed)
    optimum = mdp.restricted_optimum(allowed)
    assert optimum.value == pytest.approx(value, abs=1e-7)
    assert optimum.occupancy == pytest.approx(occupancy, abs=1e-5)
    unvisited = ~optimum.occupancy.any(axis=1)
    assert (optimum.policy.argmax(axis=1) == allowed.argmax(axis=1))[unvisited].all()


def test_the_rule_settles_an_mdp_in_which_every_policy_is_optimal(rng):
    transitions = rng.dirichlet(np.ones(3), (3, 3))
    mdp, allowed = FiniteMDP(transitions, np.ones((3, 3)), 0.8, [1, 0, 0]), np.ones((3, 3), bool)
    _, occupancy = lexicographic_by_linear_programs(mdp, allowed)
    assert mdp.restricted_optimum(allowed).occupancy == pytest.approx(occupancy, abs=1e-5)
