from itertools import product

import numpy as np
import pytest

from rlinfer import RLInferError
from rlinfer.action_sets import SoftmaxSelector, ThresholdCalibrator
from rlinfer.finite import Bound, FiniteMDP

# One state, where Q* is (2, 1.7, 1) and the policy tosses a coin between the two worse actions.
ONE_STATE = FiniteMDP(np.ones((1, 3, 1)), [[1, 0.7, 0]], 0.5, [1])
COIN, WORSE = [[0, 0.5, 0.5]], [[False, True, True]]


def pair(result):
    return pytest.approx((result.actual, result.bound))


@pytest.mark.parametrize("epsilon", [0, 0.2])
def test_every_bound_holds_for_any_sets(mdp, policy, allowed, critic, rng, epsilon):
    raw = allowed & (rng.random(allowed.shape) < 0.7)
    proxy = mdp.rewards + rng.normal(0, 0.05, allowed.shape)
    results = [
        mdp.retrieval_bound(policy, allowed, raw, epsilon, 0.1),
        mdp.coverage_bound(policy, allowed, epsilon),
        mdp.coverage_bound(policy, allowed, epsilon, raw=raw),
        mdp.proxy_bound(),
        mdp.proxy_bound(proxy),
        mdp.dynamics_bound(),
        mdp.practical_bound(policy, allowed, critic, proxy, epsilon, raw=raw, scale=1.5),
        mdp.response_bound(policy, allowed, epsilon),
        mdp.response_bound(policy, allowed, epsilon, rule="collection"),
        mdp.response_bound(policy, allowed, epsilon, patience=(0.4, 2)),
    ]
    assert [result for result in results if not result.holds] == []


def test_the_retention_bound_against_every_policy(rng):
    mdp = FiniteMDP(rng.dirichlet([0.3] * 3, (3, 3)), rng.normal(size=(3, 3)), 0.8, [1, 0, 0])
    allowed = (rng.random((3, 3)) < 0.4) | np.eye(3, dtype=bool)

    def best_among(sets):
        picks = ((range(3), actions) for actions in product(*map(np.flatnonzero, sets)))
        each = [
            np.linalg.solve(np.eye(3) - 0.8 * mdp.transitions[at], mdp.rewards[at]) for at in picks
        ]
        return np.max(each, axis=0)

    best = best_among(np.ones((3, 3)))
    gaps = best[:, None] - mdp.rewards - 0.8 * mdp.transitions @ best
    least = max(row[kept].min() for row, kept in zip(gaps, allowed, strict=True))
    result = mdp.retention_bound(allowed)
    assert pair(result) == ((best - best_among(allowed)).max(), least / 0.2)
    assert result.holds
    assert mdp.retention_bound(allowed, 100).bound == pytest.approx(gaps.max() / 0.2)


def test_the_retention_bound_is_attained_and_checks_its_condition():
    assert pair(ONE_STATE.retention_bound(WORSE)) == (0.6, 0.6)
    assert pair(ONE_STATE.retention_bound(WORSE, 0.4)) == (0.6, 0.8)
    with pytest.raises(RLInferError, match=r"in state 0.*about 0\.3"):
        ONE_STATE.retention_bound(WORSE, 0.2)


def test_the_critic_bound_holds_for_served_sets(mdp, critic, rng):
    served = ThresholdCalibrator(threshold=rng.normal(0.1, 0.3)).select(critic, cap=2).served
    result = mdp.critic_bound(SoftmaxSelector().probabilities(critic, served), served, critic)
    assert result.holds
    assert result.terms["gap_error"] <= 2 * np.abs(critic - mdp.optimal_q_values()).max()
    if result.terms["gap_error"] < result.terms["smallest_gap"]:
        greedy = np.eye(mdp.n_actions)[critic.argmax(axis=1)]
        assert mdp.value(greedy) == pytest.approx(mdp.optimal_value())


def test_the_bounds_equal_their_formulas_worked_by_hand():
    mdp, critic = ONE_STATE, [[1.8, 1.9, 1.0]]
    assert pair(mdp.coverage_bound(COIN, WORSE, 0.4)) == (1.3, (0.4 + 0.35) / 0.5)
    assert pair(mdp.coverage_bound(COIN, WORSE, 0.1)) == (1.3, (1 + 0.35) / 0.5)
    practical = mdp.practical_bound(COIN, WORSE, critic, [[1, 0.9, 0]], 0.15)
    assert pair(practical) == (1.3, (0.15 + 0.2 + 2 * 0.2 + 0.45) / 0.5)
    assert pair(mdp.critic_bound(COIN, WORSE, critic)) == (1.3, (0.4 + 0.45) / 0.5)
    assert pair(mdp.proxy_bound([[1, 0.9, 0]])) == (0.2, 0.4)
    assert pair(mdp.response_bound(COIN, WORSE, 0.4)) == (0.65, 0.75)
    assert pair(mdp.response_bound(COIN, WORSE, 0.4, rule="collection")) == (0.3, 0.4)
    assert pair(mdp.response_bound(COIN, WORSE, 0.4, patience=(1, 3))) == (1.3, 1.5)
    assert pair(mdp.retrieval_bound(COIN, WORSE, [[0, 1, 0]], 0.2, 0.2)) == (0, 1)
    assert not Bound(1.0, 0.99, {}).holds


def test_the_total_variation_bound_is_attained():
    mdp = FiniteMDP(np.eye(2)[[[0, 1], [1, 1]]], [[1, 1], [0, 0]], 0.75, [1, 0])
    assert pair(mdp.dynamics_bound()) == (3, 3)


def test_bounds_check_what_they_assume():
    mdp = FiniteMDP(np.ones((1, 3, 1)), [[2, 0, 0]], 0.5, [1])
    for call in (
        mdp.dynamics_bound,
        lambda: mdp.response_bound(COIN, WORSE),
        lambda: mdp.session_bound(3, mdp.rewards, mdp.rewards),
    ):
        with pytest.raises(RLInferError, match=r"rewards in \[0, 1\]"):
            call()
    with pytest.raises(RLInferError, match="critic's best action"):
        mdp.critic_bound(COIN, WORSE, mdp.rewards)
    with pytest.raises(RLInferError, match="`raw` has 1 action outside"):
        mdp.coverage_bound(COIN, WORSE, raw=[[1, 1, 1]])
