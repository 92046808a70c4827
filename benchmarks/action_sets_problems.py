"""The two problems of the action-set benchmarks, each with a finite MDP that gives its truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from locations import OUTSIDE_DATA
from scipy.special import expit, ndtr

from rlinfer.action_sets import Outcome, Requests
from rlinfer.finite import FiniteMDP

ALPHAS = (0.05, 0.1, 0.2)


def icu_sepsis():
    """ICU-Sepsis (Choudhary, Gupta and Thomas) at γ = 0.99, and the clinicians' policy."""
    with np.load(OUTSIDE_DATA / "icu_sepsis" / "dynamics.npz") as arrays:
        mdp = FiniteMDP(arrays["tx_mat"], arrays["r_mat"], 0.99, arrays["d_0"])
        expert = arrays["expert_policy"]
    expert[mdp.terminal_states] = 1 / mdp.n_actions
    return mdp, expert


class Dosing:
    """A simulated process with one continuous state and nine doses.

    The dose u that matches the state x is likeliest to succeed now, but doses lower the state, and
    a high state helps later. So the immediate response is a useful but imperfect proxy for Q*.
    """

    gamma = 0.8
    doses = np.linspace(-2, 2, 9)
    noise = 0.5
    grid = np.linspace(-6, 6, 601)

    def __init__(self, n=1, horizon=20, seed=0):
        self.rng = np.random.default_rng(seed)
        self.horizon, self.age = horizon, 0
        self.x = self.rng.normal(size=n)

    @classmethod
    def response(cls, x):
        x = np.asarray(x)[:, None]
        return 0.6 * np.exp(-((x - cls.doses) ** 2) / 2) + 0.4 * expit(2 * x)

    @staticmethod
    def drift(x, dose):
        return 0.6 * x - 0.3 * dose

    @classmethod
    def on_grid(cls):
        """The process with its state rounded to the grid, whose step is 0.02."""
        edges = np.concatenate([[-np.inf], (cls.grid[1:] + cls.grid[:-1]) / 2, [np.inf]])
        means = cls.drift(cls.grid[:, None], cls.doses)[..., None]
        transitions = np.diff(ndtr((edges - means) / cls.noise))
        return FiniteMDP(transitions, cls.response(cls.grid), cls.gamma, np.diff(ndtr(edges)))

    @classmethod
    def cell(cls, x):
        return np.rint(np.interp(x, cls.grid, np.arange(len(cls.grid)))).astype(int)

    def observe(self):
        return Requests(pd.DataFrame({"x": self.x}))

    def step(self, actions):
        n = len(self.x)
        rewards = 1.0 * (self.rng.random(n) < self.response(self.x)[np.arange(n), actions])
        following = self.rng.normal(self.drift(self.x, self.doses[actions]), self.noise)
        self.age += 1
        self.x = following if self.age % self.horizon else self.rng.normal(size=n)
        return Outcome(rewards, pd.DataFrame({"x": following}))

    @classmethod
    def log(cls, n, horizon, seed):
        """A table of uniformly random doses."""
        process, stages = cls(n, horizon + 1, seed), []
        for t in range(horizon + 1):
            x, actions = process.x, process.rng.integers(len(cls.doses), size=n)
            rewards = process.step(actions).rewards
            stages.append({"id": range(n), "t": t, "x": x, "action": actions, "reward": rewards})
        return pd.concat(map(pd.DataFrame, stages), ignore_index=True)


@dataclass
class Truth:
    """An MDP, a proxy for its Q*, and the function from a table of states to the MDP's numbers."""

    mdp: FiniteMDP
    proxy: np.ndarray
    epsilon: float
    number: Callable

    @classmethod
    def of_sepsis(cls, mdp, expert):
        """The proxy is the Q-function of the clinicians' policy."""

        def number(states):
            return np.asarray(states["state"] if isinstance(states, pd.DataFrame) else states)

        return cls(mdp, mdp.q_values(expert), 0.005, number)

    @classmethod
    def of_dosing(cls):
        """The proxy is the chance of an immediate response."""
        mdp = Dosing.on_grid()
        return cls(mdp, mdp.rewards, 0.05, lambda states: Dosing.cell(states["x"]))

    @cached_property
    def target(self):
        return self.proxy >= self.proxy.max(axis=1, keepdims=True) - self.epsilon

    @cached_property
    def oracle(self):
        return self.mdp.optimal_sets(self.epsilon)

    def verifier(self, states, sets):
        return (np.asarray(sets) & self.target[self.number(states)]).any(axis=1)

    def oracle_miss_rate(self, states, raw):
        return 1 - (raw & self.oracle[self.number(states)]).any(axis=1).mean()

    def losses(self, q_values, raw, served):
        """The exact losses of the uniform selector, and their bounds from C.5 and C.10."""
        mdp, policy = self.mdp, served / served.sum(axis=1, keepdims=True)
        loss = mdp.decompose(policy, served)
        by_oracle = mdp.coverage_bound(policy, served, self.epsilon, raw=raw)
        by_proxy = mdp.practical_bound(policy, served, q_values, self.proxy, self.epsilon, raw=raw)
        return {
            "filtering": loss.filtering,
            "filtering, C.5": by_oracle.terms["filtering"],
            "filtering, C.10": by_proxy.terms["filtering"],
            "selection": loss.selection,
            "selection, C.10": by_proxy.terms["selection"],
        }
