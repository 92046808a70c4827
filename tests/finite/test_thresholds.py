import numpy as np
import pytest

from rlinfer.finite import FiniteMDP


def miss_rate(mdp, scores, threshold, policy, epsilon):
    return mdp.occupancy(policy) @ ~((scores <= threshold) & mdp.optimal_sets(epsilon)).any(axis=1)


def test_the_quantile_is_the_smallest_threshold_that_covers(mdp, policy, rng):
    scores = rng.integers(-2, 4, mdp.rewards.shape) / 2
    threshold = mdp.quantile_threshold(scores, policy, alpha=0.23, epsilon=0.1)
    assert miss_rate(mdp, scores, threshold, policy, 0.1) <= 0.23
    assert miss_rate(mdp, scores, threshold - 1e-9, policy, 0.1) > 0.23


def test_every_candidate_matches_a_fresh_solution(mdp, rng):
    scores = rng.integers(-2, 4, mdp.rewards.shape) / 2
    best = mdp.best_threshold(scores, alpha=0.23, epsilon=0.1)
    assert best.candidates["threshold"].tolist() == sorted(set(scores.flat))
    for row in best.candidates.itertuples():
        served = scores <= row.threshold
        served[np.arange(mdp.n_states), scores.argmin(axis=1)] = True
        policy = mdp.restricted_optimum(served).policy
        assert row.value == pytest.approx(mdp.value(policy))
        assert row.set_size == pytest.approx(mdp.occupancy(policy) @ served.sum(axis=1))
        assert row.miss_rate == pytest.approx(miss_rate(mdp, scores, row.threshold, policy, 0.1))
    assert best.set_size == pytest.approx(best.candidates.query("feasible")["set_size"].min())


def test_the_smallest_feasible_threshold_need_not_give_the_smallest_sets():
    # From the start, action 0 leads to a poor state where all three actions tie. Action 1, which a
    # threshold of 1 admits, leads to a rich state where one action stands out.
    transitions = np.eye(3)[[[1, 2, 1], [1, 1, 1], [2, 2, 2]]]
    mdp = FiniteMDP(transitions, [[0, 0, 0], [0, 0, 0], [1, 0, 0]], 0.9, [1, 0, 0])
    best = mdp.best_threshold([[0, 1, 2], [0, 0, 0], [0, 2, 2]], alpha=0.1)
    assert (best.smallest_feasible, best.threshold) == (0, 1)
    assert best.candidates["set_size"].tolist() == pytest.approx([2.8, 1.1, 3])
