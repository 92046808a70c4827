from itertools import product

import numpy as np
import pytest

from rlinfer import RLInferError
from rlinfer.finite import FiniteMDP

GOOD = {
    "transitions": np.full((2, 3, 2), 0.5),
    "rewards": np.ones((2, 3)),
    "gamma": 0.5,
    "initial": [1, 0],
}


def test_values_and_occupancy_match_their_series(mdp, policy):
    chain = np.einsum("sa,sat->st", policy, mdp.transitions)
    visits, power = np.eye(mdp.n_states), mdp.gamma * chain
    for _ in range(13):
        visits, power = visits + power @ visits, power @ power
    values = visits @ (policy * mdp.rewards).sum(axis=1)
    assert mdp.state_values(policy) == pytest.approx(values)
    assert mdp.value(policy) == pytest.approx(mdp.initial @ values)
    assert mdp.q_values(policy) == pytest.approx(mdp.rewards + mdp.gamma * mdp.transitions @ values)
    assert mdp.occupancy(policy) == pytest.approx((1 - mdp.gamma) * mdp.initial @ visits)


@pytest.mark.parametrize("gamma", [0.3, 0.9999])
def test_the_optimum_is_the_best_of_all_deterministic_policies(gamma):
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.full(4, 0.1), (4, 3))
    mdp = FiniteMDP(transitions, rng.normal(size=(4, 3)), gamma, np.full(4, 0.25))
    best = max(mdp.value(np.eye(3)[list(actions)]) for actions in product(range(3), repeat=4))
    assert mdp.optimal_value() == pytest.approx(best, rel=1e-10)
    assert mdp.value(mdp.optimal_policy()) == pytest.approx(best, rel=1e-10)


def test_optimal_sets_hold_the_actions_within_epsilon():
    mdp = FiniteMDP(np.ones((1, 3, 1)), [[0.1 + 0.2, 0.3, 0.1]], 0.9, [1])
    assert mdp.optimal_sets().tolist() == [[True, True, False]]
    assert mdp.optimal_sets(0.19).tolist() == [[True, True, False]]
    assert mdp.optimal_sets(0.2).all()


def test_later_changes_to_the_arrays_do_not_reach_the_mdp():
    rewards = np.ones((2, 3))
    mdp = FiniteMDP(**{**GOOD, "rewards": rewards})
    rewards[:] = 5
    mdp.optimal_q_values()[:] = 5
    assert mdp.optimal_value() == pytest.approx(2)


def test_icu_sepsis_has_its_known_values(outside_data):
    with np.load(outside_data / "icu_sepsis" / "dynamics.npz") as arrays:
        mdp = FiniteMDP(arrays["tx_mat"], arrays["r_mat"], 0.99, arrays["d_0"])
        expert = arrays["expert_policy"]
    assert np.flatnonzero(mdp.terminal_states).tolist() == [713, 714, 715]
    values = mdp.value(np.full((716, 25), 0.04)), mdp.value(expert), mdp.optimal_value()
    assert values == pytest.approx((0.71910, 0.72216, 0.80133), abs=5e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": np.full((2, 3, 2), 0.4)}, r"6 rows \(first: transitions\[0, 0\] sums to"),
        ({"transitions": np.full((3, 2, 2), 0.5)}, r"\(states, actions, states\)"),
        ({"transitions": np.tile([1.5, -0.5], (2, 3, 1))}, "negative"),
        ({"transitions": [[[1]], [[1, 0]]]}, "equal rows"),
        ({"rewards": np.full((2, 3), np.nan)}, "NaN"),
        ({"rewards": np.ones((3, 2))}, "shape"),
        ({"rewards": [["1"] * 3] * 2}, "numbers"),
        ({"gamma": 1}, "gamma"),
        ({"initial": [0.5, 0.4]}, "initial sums to 0.9"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises(RLInferError, match=message):
        FiniteMDP(**{**GOOD, **change})


def test_bad_policies_and_sets_are_refused():
    mdp, uniform = FiniteMDP(**GOOD), np.full((2, 3), 1 / 3)
    with pytest.raises(RLInferError, match=r"policy\[1\] sums to 0"):
        mdp.value([[1, 0, 0], [0, 0, 0]])
    with pytest.raises(RLInferError, match="outside `allowed`"):
        mdp.decompose(uniform, [[1, 1, 1], [1, 0, 1]])
    with pytest.raises(RLInferError, match="no available action in 1 state"):
        mdp.restricted_optimum([[1, 1, 1], [0, 0, 0]])
    with pytest.raises(RLInferError, match="booleans"):
        mdp.restricted_optimum(uniform)
