"""A study, a rule with its switch, and the comparison of fits with and without the rule."""

import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from unittest import mock

import numpy as np
import pandas as pd

import rlinfer as rl

RESAMPLES = 1_000
INTERVAL = ["estimate", "conf_low", "conf_high"]


@dataclass(frozen=True, eq=False)
class Study:
    """`draw(rng)` gives a table. The estimand is one policy's value, or the first less the second.

    `truth` is a number, or a function that works it out.
    """

    name: str
    draw: object
    truth: object
    options: dict = field(default_factory=dict)
    formula: str = "r ~ s | a | id | t"
    policies: tuple = (1, 0)
    replications: int = 100

    @classmethod
    def of_case(cls, case, name, replications=60):
        """Take a case of `beyond_markov_tables`."""
        question = case.options, case.formula, case.policies
        return cls(name, case.draw, case.truth, *question, replications)

    @classmethod
    def of_process(cls, name, env, policies, size, replications=100, **options):
        """Simulate an environment for `size`, which is the subjects and their decisions."""

        def truth():
            question = {"gamma": options.get("gamma"), "value_horizon": options.get("horizon")}
            question |= {"reference": options.get("reference"), "episodes": 50_000}
            values = [env.value(policy, **question) for policy in policies]
            return values[0] - sum(values[1:])

        def draw(rng):
            return env.simulate(*size, seed=rng)

        return cls(name, draw, truth, options, env.formula, policies, replications)

    @cached_property
    def true_value(self):
        return self.truth() if callable(self.truth) else self.truth

    def replicate(self, seed):
        """Return the estimate and its limits, which are NaN if the fit gives none."""
        table = self.draw(np.random.default_rng(seed))
        policies = dict(zip("ab", self.policies, strict=False))
        options = {"terminal": "terminal"} if "terminal" in table else {}
        options |= {"method": "sieve", "checks": False, "progress": False, **self.options}
        # Without its rule a fit may overflow, which is then its result.
        with warnings.catch_warnings(action="ignore"):
            try:
                results = rl.fit(table, self.formula, policy=policies, **options)
                found = results.compare("a", "b") if "b" in policies else results.tidy().iloc[0]
            except (rl.RLInferError, np.linalg.LinAlgError):
                return [np.nan] * len(INTERVAL)
        return [getattr(found, name) for name in INTERVAL]


@dataclass(frozen=True)
class Rule:
    """`switch` maps names within rlinfer to what stands for them while the rule is off."""

    name: str
    switch: dict
    studies: list

    @contextmanager
    def switched_off(self):
        with ExitStack() as stack:
            for target, replacement in self.switch.items():
                stack.enter_context(mock.patch(f"rlinfer.{target}", replacement))
            yield


def returning(value):
    """Return a function that gives `value`, whatever it is asked."""
    return lambda *arguments, **options: value


def differ(with_rule, without):
    """Whether the rule changed each replication's estimate or limits."""
    return ~np.isclose(with_rule, without, rtol=1e-6, equal_nan=True).all(axis=-1)


def compared(with_rule, without, truth):
    """Summarise paired replications. A fit with no interval counts as a miss.

    A cell reads "with → without", and has the Monte Carlo error of that change in brackets.
    Lengths and errors are of the replications in which both fits gave an interval.
    """
    fits = np.array([with_rule, without])
    estimate, low, high = np.moveaxis(fits, -1, 0)
    covers = 1.0 * ((low <= truth) & (truth <= high))
    is_given = np.isfinite(fits).all(axis=-1)
    both = is_given.all(axis=0)
    length = (high - low)[:, both]
    squares = np.square(estimate - truth)[:, both]
    change = pd.Series(covers[1] - covers[0])
    row = {"fits": len(with_rule), "fired": f"{differ(with_rule, without).mean():.2f}"}
    row["no interval"] = _pair((~is_given).sum(axis=1), "d")
    row["coverage"] = f"{_pair(covers.mean(axis=1), '.2f')} ({change.sem():.2f})"
    return row | {"length": _means(length, 1), "RMSE": _means(squares, 1 / 2)}


def _means(values, power):
    """Show two means to a `power`, with the bootstrap's standard error of their log ratio."""
    count = values.shape[1]
    if not count:
        return ""
    draws = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    error = power * np.diff(np.log(values[:, draws].mean(axis=2)), axis=0).std()
    return f"{_pair(values.mean(axis=1) ** power, '.3g')} ({error:.0%})"


def _pair(values, form):
    return " → ".join(format(value, form) for value in values)
