import numpy as np
import pytest

from rlinfer.finite import FiniteMDP


@pytest.fixture(params=range(25))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def mdp(rng):
    """A random MDP. Half have sure moves and rewards of 0 or 1, so ties and unvisited states."""
    states, actions = rng.integers(1, 7), rng.integers(1, 5)
    gamma = rng.choice([0.0, 0.5, 0.9, 0.99])
    if rng.random() < 0.5:
        transitions = np.eye(states)[rng.integers(states, size=(states, actions))]
        rewards = rng.integers(2, size=(states, actions))
        return FiniteMDP(transitions, rewards, gamma, np.eye(states)[0])
    transitions = rng.dirichlet(np.full(states, 0.4), (states, actions))
    return FiniteMDP(
        transitions, rng.random((states, actions)), gamma, rng.dirichlet(np.ones(states))
    )


@pytest.fixture
def allowed(mdp, rng):
    draws = rng.random(mdp.rewards.shape)
    return (draws > 0.4) | (draws == draws.max(axis=1, keepdims=True))


@pytest.fixture
def policy(allowed, rng):
    weights = allowed * rng.random(allowed.shape)
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.fixture
def critic(mdp, rng):
    return mdp.optimal_q_values() + rng.normal(0, rng.choice([0.01, 0.3]), mdp.rewards.shape)
