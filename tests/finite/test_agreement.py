"""`fit` on simulated tables, against the exact values."""

import numpy as np
import pytest

import rlinfer as rl


@pytest.mark.parametrize("episodic", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_fit_agrees_with_the_exact_values(episodic, seed):
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.ones(8), (8, 3)), 10 + 3 * rng.random((8, 3))
    if episodic:
        transitions[7], rewards[7] = np.eye(8)[7], 0
    mdp = rl.FiniteMDP(transitions, rewards, 0.8, np.append(rng.dirichlet(np.ones(7)), 0))
    behavior, other = rng.dirichlet(np.full(3, 8), 8), rng.dirichlet(np.ones(3), 8)
    results = rl.fit(
        mdp.simulate(6000, 12, behavior, seed, noise=0.5),
        "reward ~ state | action | id | t",
        policy={"behavior": "behavior", "other": mdp.as_policy(other), "optimal": "optimal"},
        gamma=0.8,
        terminal="terminal" if episodic else None,
        checks=False,
    )
    exact = np.array([mdp.value(behavior), mdp.value(other), mdp.optimal_value()])
    assert (np.abs(results.params - exact) < 3 * results.bse).all()
    assert (results.bse < 0.01 * exact).all()
