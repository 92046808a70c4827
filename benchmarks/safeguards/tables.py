"""Simulated tables for the rules that no other benchmark's process calls on."""

import numpy as np
import pandas as pd
from scipy.special import expit

import rlinfer as rl
from benchmarks.beyond_markov_tables import (
    arms,
    before,
    carried,
    coins,
    linear,
    long_table,
    own_responses,
)

EFFECT = 0.5


def one_decision(state, baseline, lean, n=1_000):
    """The action adds `EFFECT` to a `baseline`, and `lean` is the log odds of taking it.

    Both are functions of the table of states that `state(rng, n)` draws.
    """

    def draw(rng):
        table = pd.DataFrame(state(rng, n))
        a = 1 * (rng.random(n) < expit(lean(table)))
        return table.assign(a=a, r=baseline(table) + EFFECT * a + rng.normal(size=n))

    return draw


def skewed(rng, n):
    return {"s": rng.lognormal(0, 1.5, n), "z": rng.normal(size=n)}


def often_zero(rng, n):
    return {"s": rng.gamma(1.0, 1.0, n) * (rng.random(n) < 0.6), "z": rng.normal(size=n)}


def normals(count):
    return lambda rng, n: {f"x{k}": rng.normal(size=n) for k in range(count)}


def flags(count):
    return lambda rng, n: {f"x{k}": rng.integers(2, size=n) for k in range(count)}


def sites(rng, n):
    """There are 25 sites, and the largest has over a third of the rows."""
    shares = np.arange(1, 26) ** -1.3
    site = rng.choice([f"site {k}" for k in range(25)], n, p=shares / shares.sum())
    return {"s": rng.normal(size=n), "site": site}


def rare_flags(rng, n):
    return {"s": rng.normal(size=n), "u": rng.random(n) < 0.12, "v": rng.random(n) < 0.12}


def many_cells(rng, cells=60, n=300):
    """One action has about two rows in each cell, and at least one. The effect is `EFFECT`."""
    s = np.concatenate([np.arange(cells).repeat(2), rng.integers(cells, size=n - 2 * cells)])
    a = np.concatenate([np.tile([0, 1], cells), rng.random(n - 2 * cells) < 0.2])
    r = np.sin(s) + EFFECT * a + rng.normal(size=n)
    return pd.DataFrame({"s": [f"cell {k}" for k in s], "a": a, "r": r})


def lingering_mdp(states=150, actions=5):
    """Each step stays put two times in five, and ends one time in ten, mostly with the reward 1."""
    rng = np.random.default_rng(0)
    moves = np.zeros((states + 2, actions, states + 2))
    moves[:states, :, :states] = 0.5 * rng.dirichlet(np.full(states, 0.1), (states, actions))
    moves[range(states), :, range(states)] += 0.4
    recovers = rng.uniform(0.6, 1.0, (states, actions))
    moves[:states, :, -2] = 0.1 * recovers
    moves[:states, :, -1] = 0.1 * (1 - recovers)
    moves[[-2, -1], :, [-2, -1]] = 1.0
    rewards = np.zeros_like(moves)
    rewards[:states, :, -2] = 1.0
    return rl.FiniteMDP(moves, rewards, 0.99, np.append(np.full(states, 1 / states), [0, 0]))


def skewed_starts(subjects, length=60):
    """States are independent and log-normal, so at γ = 0 the value is their mean."""

    def draw(rng):
        s = rng.lognormal(size=(subjects, length))
        return long_table(s=s, a=coins(rng, s.shape), r=s + rng.normal(size=s.shape))

    return draw


def few_treated(rng, n=200):
    a = 1 * (np.arange(n) < 5)
    return pd.DataFrame({"a": a, "r": EFFECT * a + rng.normal(size=n)})


def two_arms(n, risks):
    def draw(rng):
        a = np.repeat([0, 1], n)
        return pd.DataFrame({"a": a, "r": 1 * (rng.random(2 * n) < np.take(risks, a))})

    return draw


def with_a_clock(draw, jitter):
    """Add the time since entry, which is the table's time but for so much `jitter`."""

    def timed(rng):
        table = draw(rng)
        return table.assign(day=table.t + jitter * rng.uniform(-1, 1, len(table)))

    return timed


def lasting_trait(rng, shape=(100, 20)):
    """A recorded trait has a curved effect. A rare action adds `EFFECT` at once."""
    trait = rng.normal(size=(shape[0], 1))
    s = carried(before(rng.normal(size=shape)), 0.5)
    a = 1 * (rng.random(shape) < 0.1)
    r = 0.5 * s + trait**2 + EFFECT * a + rng.normal(size=shape)
    return long_table(s=s, trait=trait, a=a, r=r)


def at_own_times(rng):
    """Subjects enter at any time of a rising series, so that hardly two rows share a time."""
    table = linear(60, 20)(rng)
    t = table.t + rng.uniform(0, 20, 60)[table.id]
    return table.assign(t=t, r=table.r + 0.05 * t)


def advantage(gain, variables=8, n=1_500):
    """A coin decides whether to act, which adds `gain`, a function of the states."""

    def draw(rng):
        table = pd.DataFrame(normals(variables)(rng, n))
        a = coins(rng, n)
        return table.assign(a=a, r=a * gain(table) + rng.normal(size=n))

    return draw


def rare_actions(rng, n=6_000):
    """All the actions are alike, and one of them has most of the rows."""
    a = rng.integers(60, size=n) * (rng.random(n) < 0.4)
    return pd.DataFrame({"s": rng.integers(40, size=n), "a": a, "r": rng.normal(size=n)})


def rare_when_high(rng, n=1_000):
    """Acting gains `EFFECT` below 0 and loses as much above, and nobody acted above 0.5."""
    s = rng.normal(size=n)
    a = coins(rng, n) * (s < 0.5)
    return pd.DataFrame({"s": s, "a": a, "r": -EFFECT * np.sign(s) * a + rng.normal(size=n)})


def miscoded(table, rng):
    return table.assign(x1=table.x1.mask(rng.random(len(table)) < 0.002, 9999))


def rare_costs(rng, n=1_000):
    s = rng.normal(size=n)
    r = rng.exponential(size=n) * (rng.random(n) < expit(s - 3))
    return pd.DataFrame({"s": s, "a": coins(rng, n), "r": r})


def feedback(rng, n=800, length=8):
    """The state is the last reward, and the action follows its departure from a hidden level."""
    own = rng.normal(size=n)
    s = 2 * own + rng.normal(size=n)
    steps = []
    for _ in range(length):
        a = 1 * (rng.random(n) < expit(s - 2 * own))
        r = 0.5 * s + own + 0.3 * a + rng.normal(size=n)
        steps.append([s, a, r])
        s = r
    s, a, r = np.moveaxis(steps, 0, -1)
    return long_table(s=s, a=a.astype(int), r=r)


def nearly_fixed_arms(rng, shape):
    """Three subjects cross to the other arm, halfway through."""
    a = arms(rng, shape)
    a[:3, shape[1] // 2 :] ^= 1
    return a


def seen_once(rng, n=1_500):
    """Twelve regulars, and many who are seen once. Each has an effect of 0.2, give or take 0.5."""
    a = coins(rng, (n, 1))
    r = rng.normal(0.2, 0.5, a.shape) * (a - 0.5) + rng.normal(size=a.shape)
    once = long_table(s=rng.normal(size=a.shape), a=a, r=r)
    return pd.concat([own_responses(12, 0.5)(rng), once.assign(id=once.id + 12)])


def outlasting(rng, shape=(200, 7)):
    """An effect of 1 decays by 0.8 a step, and no state shows it."""
    a = coins(rng, shape)
    r = carried(a, 0.8) + rng.normal(size=(shape[0], 1)) + 0.2 * rng.normal(size=shape)
    return long_table(s=rng.normal(size=shape), a=a, r=r)


def noisy_end(rng, length=2_800):
    """In the last quarter of one series, the noise is six times as large."""
    a = coins(rng, (1, length))
    noise = rng.normal(size=a.shape) * np.where(np.arange(length) < 0.75 * length, 1, 6)
    return long_table(s=rng.normal(size=a.shape), a=a, r=EFFECT * a + noise)


def rising(rng, shape=(3, 600)):
    """The action adds the state to a reward that rises by itself."""
    a = coins(rng, shape)
    s = rng.normal(size=shape)
    return long_table(s=s, a=a, r=s * a + 0.002 * np.arange(shape[1]) + rng.normal(size=shape))


def for_four(rng, shape):
    return coins(rng, shape) * (np.arange(shape[0])[:, None] < 4)
