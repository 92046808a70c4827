"""Simulated processes like real panels: people who differ, trends, censoring and thresholds."""

import numpy as np
from scipy.special import expit

from rlinfer.environments import Environment


class Recorded(Environment):
    """A process whose table is changed by `record` on its way to the analyst."""

    def __init__(self, *arguments, record=None, **options):
        super().__init__(*arguments, **options)
        self.record = record

    def simulate(self, n, horizon, policy=None, seed=0):
        rng = np.random.default_rng(seed)
        table = super().simulate(n, horizon, policy, rng)
        return table if self.record is None else self.record(table, rng)


def _two_actions(share):
    return np.column_stack([1 - share, share])


def panel(name, trait=0.0, extra=None, treated=None, push=0.3):
    """One state, which the action moves by `push`. A hidden trait with this standard deviation
    raises both the state and the reward."""

    def initial(rng, n):
        own = trait * rng.normal(size=n)
        return {"s": 2 * own + rng.normal(size=n), "trait": own, "day": np.zeros(n)}

    def step(rng, state, a):
        s, own, noise = state["s"], state["trait"], rng.normal(size=(2, len(a)))
        reward = 0.2 * s - 0.3 * a + own + noise[0] + (0 if extra is None else extra(state, a))
        return state | {"s": 0.5 * s + push * a + own + noise[1], "day": state["day"] + 1}, reward

    def behavior(state):
        return _two_actions(np.full(len(state["s"]), 0.5) if treated is None else treated(state))

    return Environment(initial, step, (0, 1), behavior, hidden=["trait", "day"], name=name)


def rollout_during_a_trend(slope):
    """The action spreads from 15% to 85% over 40 days, while the reward rises by itself."""
    return panel(
        f"a rollout during a trend of {slope:g} a day",
        extra=lambda state, a: slope * state["day"],
        treated=lambda state: np.minimum(0.15 + 0.7 * state["day"] / 40, 0.85),
    )


def censored(table, rng):
    """As person-period tables are kept: nothing is known after a survivor's last period."""
    return table.dropna(subset="action")


def survival():
    """The reward is the event. Its hazard rises with a marker, which treatment lowers."""

    def step(rng, state, a):
        dies = rng.random(len(a)) < expit(-2.4 + 0.5 * state["marker"] - 0.3 * a)
        marker = 0.6 * state["marker"] - 0.2 * a + rng.normal(0, 0.8, len(a))
        return {"marker": marker}, 1.0 * dies, dies

    return Recorded(
        lambda rng, n: {"marker": rng.normal(size=n)}, step, name="survival", record=censored
    )


def _leaves_after_a_bad_reward(table, rng):
    leaves = (table.reward < -0.8) & (rng.random(len(table)) < 0.4)
    return table[leaves.groupby(table.id).cumsum() - leaves == 0]


def discouraged():
    """A shock moves the reward and the next state together, and a bad one drives people away."""

    def step(rng, state, a):
        shock, noise = rng.normal(size=(2, len(a)))
        following = 0.5 * state["s"] + 0.3 * a + 0.6 * shock + 0.6 * noise
        return {"s": following}, 0.5 * state["s"] - 0.2 * a + shock

    name, record = "leaving after a bad reward", _leaves_after_a_bad_reward
    return Recorded(lambda rng, n: {"s": rng.normal(size=n)}, step, name=name, record=record)


def jump_at_the_boundary(size=2.0, variables=6):
    """The reward jumps where x1 passes 0, which is where the rule "x1 > 0" switches."""
    names = [f"x{index}" for index in range(1, variables + 1)]

    def step(rng, state, a):
        x = np.array(list(state.values()))
        following = 0.5 * x + rng.normal(0, 0.85, x.shape)
        following[1] += 0.3 * (a - 0.5)
        reward = 0.5 * x[1] + size * (a - 0.5) * (x[0] > 0) + rng.normal(size=len(a))
        return dict(zip(names, following, strict=True)), reward

    def initial(rng, n):
        return dict(zip(names, rng.normal(size=(variables, n)), strict=True))

    return Environment(initial, step, name=f"a jump of {size:g} at the boundary")


def bus():
    """After Rust (1987): mileage rises by 0, 1 or 2 bins a month until a replacement."""

    def step(rng, state, replaced):
        miles = np.where(replaced == 1, 0, state["miles"])
        wear = rng.choice(3, len(miles), p=[0.35, 0.64, 0.01])
        return {"miles": miles + wear}, -10.0 * replaced - 0.0025 * miles

    def behavior(state):
        return _two_actions(expit(-7.3 + 0.075 * state["miles"]))

    return Environment(
        lambda rng, n: {"miles": np.zeros(n, int)}, step, (0, 1), behavior, name="bus engines"
    )


def balancing():
    """A pole on a cart, pushed left or right with no noise. An episode ends when it falls."""
    names = ["x", "v", "angle", "spin"]

    def step(rng, state, a):
        x, v, angle, spin = (state[name] for name in names)
        push = (10.0 * (2 * a - 1) + 0.05 * spin**2 * np.sin(angle)) / 1.1
        turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (
            2 / 3 - 0.05 * np.cos(angle) ** 2 / 1.1
        )
        moved = x + 0.02 * v, v + 0.02 * (push - 0.05 * turn * np.cos(angle) / 1.1)
        tilted = angle + 0.02 * spin, spin + 0.02 * turn
        falls = (np.abs(moved[0]) > 2.4) | (np.abs(tilted[0]) > 0.21)
        return dict(zip(names, (*moved, *tilted), strict=True)), np.ones(len(a)), falls

    def initial(rng, n):
        return dict(zip(names, rng.uniform(-0.05, 0.05, (4, n)), strict=True))

    return Environment(initial, step, name="a deterministic pole")
