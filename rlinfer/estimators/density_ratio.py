"""DRL's weights: the policy's discounted visits to a state and action, over the data's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Bools, Floats
from rlinfer.design import Sample, States, Transitions, add_up, build_basis
from rlinfer.estimators.critics import by_chunk, pieces
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.methods import Call
from rlinfer.estimators.overlap import Overlap
from rlinfer.estimators.reference import Reference
from rlinfer.estimators.sieve import Functional
from rlinfer.policies import Behavior

# On held-out rows a flexible ratio has wild tails, and its bias is offset by the Q-function.
_EXPONENT = 1 / 3
# The data's own states may come with so many more, such as each subject's last.
_MOST_STATES_PER_ROW = 1.25


@dataclass(frozen=True)
class DensityRatio:
    """A smooth function times a known factor: of the state times π/b if b `is_given`, and else
    of the state and action times π.

    If the reference is the rows' `own` states, the first step needs no fit: its weight is π/b.
    """

    call: Call
    estimand: Estimand
    rows: Transitions
    folds: list[Bools]
    overlap: Overlap | None
    is_given: bool
    own: bool

    @property
    def is_exact(self) -> bool:
        """Whether nothing about the weights was estimated."""
        return self._is_one_step and self.overlap is not None and not self.overlap.is_estimated

    @cached_property
    def weights(self) -> Floats:
        w = self._first_step / len(self.rows)
        for held, fitted in self._fits:
            everywhere = by_chunk(self._weighted, fitted.weights)[:, 0] * np.mean(~held)
            factor = np.maximum(self._weighted.weight, 1e-300)
            # The smooth function is held within its range on the rows that it was fitted to.
            smooth, fitted_to = everywhere / factor, ~held & (self._weighted.weight > 0)
            limits = smooth[fitted_to].min(initial=0), smooth[fitted_to].max(initial=0)
            w[held] += (smooth.clip(*limits) * self._weighted.weight)[held]
        return w

    def support(self) -> float:
        """Return the share of the policy's future on which the smooth function has data."""
        return 1.0 if self._is_one_step else self._on_sieve(self._weighted, self._smooth).support

    def lost(self) -> float:
        """Return the share of the future that follows an action which the behavior never takes."""
        rows, overlap = self.rows, self.overlap
        if overlap is None or not overlap.lacking.any():
            return 0.0
        first = self._on_sieve(replace(rows, gamma=0.0), replace(self.estimand, policy=Behavior()))
        starting = by_chunk(rows, first.summands[0].source.weights)[:, 0]
        return overlap.lost(starting + np.roll(self.weights * rows.discount, 1) * rows.follows)

    def correction(self, e: Floats) -> Callable[[States], Floats]:
        """Return what Σ w·e would be if a state were the whole reference, less what it is."""
        parts, mean = [], 0.0
        for held, fitted in self._fits:
            equation, test = fitted.solution.equation, self._weighted.take(held)
            total = add_up(equation.Z(chunk).T @ own for chunk, own in pieces(test, e[held]))
            parts.append((equation.U, fitted.solution.S.solve(total) * np.mean(~held)))
            mean += float(total @ fitted.d[:, 0] * np.mean(~held))
        return lambda states: np.asarray(sum(U(states) @ slopes for U, slopes in parts) - mean)

    @property
    def _is_one_step(self) -> bool:
        return self.own and self.estimand.horizon.gamma == 0

    @property
    def _first_step(self) -> Floats:
        return self.overlap.ratio if self.own and self.overlap else np.zeros(len(self.rows))

    @cached_property
    def _smooth(self) -> Estimand:
        return replace(self.estimand, policy=Behavior()) if self.is_given else self.estimand

    @cached_property
    def _weighted(self) -> Transitions:
        if self.is_given and self.overlap:
            return replace(self.rows, weight=self.overlap.ratio)
        shares = self.estimand.policy.probabilities
        chances = by_chunk(self.rows, lambda c: shares(c.states)[c.current, c.action])
        return replace(self.rows, weight=chances)

    @cached_property
    def _fits(self) -> list[tuple[Bools, Functional]]:
        return [] if self._is_one_step else [(held, self._fit(~held)) for held in self.folds]

    def _fit(self, kept: Bools) -> Functional:
        training = self._weighted.take(kept)
        fitted: Functional = self._on_sieve(training, self._smooth).summands[0].source
        if not self.own:
            return fitted
        ahead, first = fitted.solution.equation.ahead, self._first_step[kept] / len(training)
        u = add_up(ahead(chunk).T @ own for chunk, own in pieces(training, first))
        return fitted.solution.functional(u[:, None])

    def _on_sieve(self, rows: Transitions, estimand: Estimand) -> Estimate:
        if not np.any(rows.weight):
            # The policy never agrees with these rows, so their weights are 0 whatever is fitted.
            rows = replace(rows, weight=1.0)
        sample, sieve = Sample.of(rows), self.call.sieve
        basis = build_basis(sieve.formula, sample, _EXPONENT)
        return sieve.on_basis(sample, [estimand], basis)[estimand]


def is_own_states(reference: Reference, rows: Transitions) -> bool:
    """Whether the reference holds every row's state, and few others."""
    if not len(rows) <= reference.size <= _MOST_STATES_PER_ROW * len(rows):
        return False
    theirs = np.concatenate(reference.parts.collect(lambda p: _hashes(reference.select(p))))
    ours = pd.Series(_hashes(rows.here)).value_counts()
    return bool((ours <= pd.Series(theirs).value_counts().reindex(ours.index, fill_value=0)).all())


def _hashes(states: States) -> Array:
    hashes = np.zeros(len(states), dtype=np.uint64)
    for variable in states.space.variables.values():
        hashes = pd.util.hash_array(hashes + pd.util.hash_array(states.values(variable) + 0.0))
    return hashes
