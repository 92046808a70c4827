"""Simulated tables on which a flexible basis is at its weakest.

Each function takes a random generator and a number of subjects. Given an `action` it follows that
policy, with no censoring, which is how the true values are found.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

FORMULA = "r ~ s | a | id | t"
# The log odds of the event in each period, for an average state and no treatment.
JUMP = (-4.5, -4.5, -1.0, -2.5, -3.0, -3.0)
DECLINE = tuple(np.linspace(-1.5, -4.0, 24))
RARE = (-4.3,) * 6


def stacked(steps):
    rows = [pd.DataFrame(step).assign(t=t).rename_axis("id") for t, step in enumerate(steps)]
    return pd.concat(rows).reset_index().sort_values(["id", "t"], ignore_index=True)


def total(table, steps=np.inf, gamma=1.0):
    """Return the mean over subjects of the first `steps` rewards' discounted sum."""
    counted = table[table.t < steps]
    return float((counted.r * gamma**counted.t).sum() / table.id.nunique())


def _taken(rng, chance, action):
    return (
        (rng.random(len(chance)) < chance) * 1 if action is None else np.full(len(chance), action)
    )


def three_stages(rng, n=500, action=None):
    """All is linear, but treatment feeds itself, so few go untreated to the end."""
    s = np.zeros(n)
    a = np.zeros(n)
    steps = []
    for stage in range(3):
        s = s + a + rng.normal(size=n)
        a = _taken(rng, expit(s + a), action)
        steps.append({"s": s, "a": a, "r": s + a + rng.normal(size=n) if stage == 2 else np.nan})
    return stacked(steps)


def unlike_stages(rng, n=300, action=None):
    """Each of four stages has slopes, a curve and an effect of its own."""
    s, z = rng.normal(size=(2, n))
    steps = []
    for stage, slope in enumerate([1, -1, 0.5, 2]):
        a = _taken(rng, expit(1.5 * s - 0.5 * z), action)
        r = slope * s + 0.3 * (stage - 1) * s**2 + 0.5 * a * (stage - z) + rng.normal(size=n)
        steps.append({"s": s, "z": z, "a": a, "r": r})
        s = 0.6 * s + 0.4 * (a - 0.5) + 0.8 * rng.normal(size=n)
        z = 0.5 * z + 0.8 * rng.normal(size=n)
    return stacked(steps)


def four_doses(rng, n=200, action=None, curve=0.0, length=20):
    """The highest dose is rare at low states, and the lowest at high ones."""
    s = rng.normal(size=n)
    steps = []
    for _ in range(length):
        a = rng.binomial(3, expit(s)) if action is None else np.full(n, action)
        steps.append({"s": s, "a": a, "r": s + a - curve * s**2 + rng.normal(size=n)})
        s = 0.5 * s + 0.2 * (a - 1.5) + rng.normal(size=n)
    return stacked(steps)


def cohort(rng, n=1500, action=None, baselines=JUMP, censoring=0.05):
    """The sick are treated more often and lost more often. `r` is the event, which ends it."""
    s = rng.normal(size=n)
    steps = []
    for baseline in baselines:
        a = _taken(rng, expit(s), action)
        event = rng.random(n) < expit(baseline + 0.8 * s - 0.5 * a)
        lost = (rng.random(n) < 2 * censoring * expit(s)) & (action is None)
        steps.append({"s": s, "a": a, "r": event * 1, "last": (event | lost) * 1})
        s = 0.6 * s - 0.5 * a + 0.8 * rng.normal(size=n)
    table = stacked(steps)
    return table[table.groupby("id")["last"].cumsum() == table["last"]].drop(columns="last")


CURVES = {
    "a square": lambda x: -0.5 * x[0] ** 2,
    "three curves": lambda x: -np.abs(x[0]) + np.cos(1.5 * x[1]) + 0.3 * x[2] ** 2,
}


def wide_state(rng, n=300, steering=0.0, width=18, curve="a square", length=16):
    """The reward is curved in a few of the variables. `steering` is the log odds of treatment for
    each unit of x0, and treatment lowers x0 and x1."""
    x = rng.normal(size=(width, n))
    steps = []
    for _ in range(length):
        a = (rng.random(n) < expit(steering * x[0])) * 1
        state = {f"x{k}": values for k, values in enumerate(x)}
        steps.append(state | {"a": a, "r": CURVES[curve](x) + rng.normal(size=n)})
        x = 0.7 * x + rng.normal(0, 0.7, x.shape)
        x[:2] -= np.outer([1, 0.5], a - 0.5)
    return stacked(steps)


def steer(states):
    """The policy that `wide_state` follows with a `steering` of 3."""
    return pd.DataFrame({0: expit(-3 * states.x0), 1: expit(3 * states.x0)})
