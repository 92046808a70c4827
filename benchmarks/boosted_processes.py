"""Simulated tables whose confounding runs through thresholds and interactions of many variables.

Each process has a `table` for a seed, the `options` of its fit, and the `effect` of always
treating against never treating.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

# The true effects are means over so many simulated subjects, who meet the same noise in both arms.
_POPULATION = 400_000


def _frame(x, **others):
    return pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])]).assign(**others)


def _formula(variables, rest):
    return f"y ~ {' + '.join(f'x{j + 1}' for j in range(variables))} | a{rest}"


def one_corner(n, variables, noise, seed):
    """One decision, driven by a corner that adds 5 to the reward. `treated` is the true value."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, variables))
    corner = (x[:, 0] > 0.3) & (x[:, 1] < 0.4)
    a = (rng.random(n) < expit(2.4 * corner - 1)).astype(int)
    return _frame(x, a=a, y=5 * corner + a + noise * rng.normal(size=n), treated=5 * corner + 1)


@dataclass(frozen=True)
class KangSchafer:
    """Kang and Schafer (2007), with the response as a treatment that adds 10.

    The outcome and the log odds are linear in four normal variables, which are seen only through
    nonlinear functions of them.
    """

    n: int = 1_000
    effect = 10.0
    formula = _formula(4, "")
    options = {}  # noqa: RUF012

    def table(self, seed):
        rng = np.random.default_rng(seed)
        z = rng.normal(size=(self.n, 4))
        a = rng.random(self.n) < expit(z @ [-1, 0.5, -0.25, -0.1])
        y = 210 + z @ [27.4, 13.7, 13.7, 13.7] + self.effect * a + rng.normal(size=self.n)
        z1, z2, z3, z4 = z.T
        seen = [
            np.exp(z1 / 2),
            z2 / (1 + np.exp(z1)) + 10,
            (z1 * z3 / 25 + 0.6) ** 3,
            (z2 + z4 + 20) ** 2,
        ]
        return _frame(np.column_stack(seen), a=a.astype(int), y=y)


class _Sequential:
    """A process in which only the first `active` variables matter, and the rest are noise."""

    active = 8

    def table(self, seed):
        rng = np.random.default_rng(seed)
        steps = []
        noise = rng.normal(size=(self.n, self.variables - self.active))
        for t, (x, a, y) in enumerate(self._run(rng, self.n, self.steps, action=None)):
            steps.append(_frame(np.hstack([x, noise]), id=np.arange(self.n), t=t, a=a, y=y))
            noise = 0.5 * noise + 0.85 * rng.normal(size=noise.shape)
        return pd.concat(steps, ignore_index=True)

    @cached_property
    def effect(self):
        gamma = self.options.get("gamma", 1.0)
        totals = []
        for action in (1, 0):
            run = self._run(np.random.default_rng(0), _POPULATION, self.counted, action)
            totals.append(sum(gamma**t * y.mean() for t, (_, _, y) in enumerate(run)))
        return totals[0] - totals[1]

    @property
    def formula(self):
        return _formula(self.variables, " | id | t")

    def _run(self, rng, n, steps, action):
        """Yield each step's states, actions and rewards, under the behavior or one `action`."""
        x = rng.normal(size=(n, self.active))
        trait = rng.normal(size=n)
        for t in range(steps):
            drawn = rng.random(n) < expit(self._log_odds(x, trait))
            a = drawn.astype(int) if action is None else np.full(n, action)
            yield x, a, self._reward(x, a, trait, t) + rng.normal(size=n)
            x = self._drift(x, a) + 0.85 * rng.normal(size=x.shape)


@dataclass(frozen=True)
class ThreeStages(_Sequential):
    """Three stages, at which two corners of the state drive both the action and what follows."""

    n: int = 3_000
    variables: int = 20
    steps = counted = 3
    options = {"horizon": 3, "stationary": False}  # noqa: RUF012

    def _corners(self, x):
        return (x[:, 0] > 0.3) & (x[:, 1] < 0.5), (np.abs(x[:, 2]) > 1) | (x[:, 3] > 0.8)

    def _log_odds(self, x, trait):
        first, second = self._corners(x)
        return -0.8 + 1.5 * first + 1.0 * second + 0.3 * x[:, 5]

    def _reward(self, x, a, trait, t):
        first, second = self._corners(x)
        confounding = 2.0 * first + 1.5 * second + 0.5 * x[:, 5] * x[:, 6]
        return confounding + a * (0.3 + 0.5 * (x[:, 7] > 0)) + 0.2 * t

    def _drift(self, x, a):
        first, _ = self._corners(x)
        drift = 0.5 * x
        drift[:, 0] += 0.3 * a
        drift[:, 2] += 0.8 * first
        return drift


class SlantedStages(ThreeStages):
    """The same, but one corner's boundary runs across three variables, and is hard to learn."""

    def _corners(self, x):
        first, _ = super()._corners(x)
        return first, np.abs(x[:, 2]) + x[:, 3] * (x[:, 4] > 0) > 1


@dataclass(frozen=True)
class WidePanel(_Sequential):
    """A long panel whose subjects differ in their rewards and in how often they are treated."""

    n: int = 300
    variables: int = 60
    steps = 20
    counted = 30
    options = {"gamma": 0.7}  # noqa: RUF012

    def _risk(self, x):
        return (x[:, 0] * x[:, 1] > 0.2) + 1.0 * ((x[:, 2] > 0.5) & (x[:, 3] > -0.5))

    def _log_odds(self, x, trait):
        return -0.7 + 1.1 * self._risk(x) + 0.5 * trait - 0.3 * x[:, 4]

    def _reward(self, x, a, trait, t):
        response = 0.4 + 0.4 * (x[:, 5] > 0) * (x[:, 6] > 0)
        return 1.5 * self._risk(x) + 0.5 * x[:, 4] + trait + a * response

    def _drift(self, x, a):
        drift = 0.5 * x
        drift[:, 2] -= 0.4 * a
        drift[:, 4] += 0.3 * a + 0.7 * (np.abs(x[:, 0]) > 1)
        return drift
