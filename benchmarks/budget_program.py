"""A finite MDP with a cost, and the linear program for its best policy under a budget."""

import numpy as np
import pandas as pd
from scipy.optimize import linprog

import rlinfer as rl

FORMULA = "reward ~ state | action | id | t"
COST = "action > 0"


def random_mdp(seed, states=6, actions=3, gamma=0.8):
    """Action 0 is free, and the others tend to pay more."""
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet(np.ones(states), (states, actions))
    rewards = rng.normal(size=(states, 1)) + rng.uniform(0, 2, (states, actions))
    rewards[:, 1:] += 0.7
    return rl.FiniteMDP(moves, rewards, gamma, np.full(states, 1 / states)), moves, rewards


def best_value(mdp, moves, rewards, budget):
    """Return the highest value within the budget and its price, from the discounted visits."""
    states, actions = rewards.shape
    flow = np.repeat(np.eye(states), actions, axis=1) - mdp.gamma * moves.reshape(-1, states).T
    cost = np.tile(np.arange(actions) > 0, states)
    found = linprog(-rewards.ravel(), [cost], [budget / (1 - mdp.gamma)], flow, mdp.initial)
    return -found.fun, -found.ineqlin.marginals[0]


def value_and_cost(mdp, moves, probabilities):
    """Return a policy's true value, and its true cost for each decision."""
    shares = np.asarray(probabilities(pd.DataFrame({"state": range(mdp.n_states)})))
    step = np.einsum("sa,sat->st", shares, moves)
    visits = np.linalg.solve((np.eye(mdp.n_states) - mdp.gamma * step).T, mdp.initial)
    return mdp.value(shares), (1 - mdp.gamma) * visits @ (1 - shares[:, 0])
