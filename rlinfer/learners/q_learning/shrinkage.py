"""Shrinking a Q-function towards one in which each action's advantage is the same in every state.

A regression on many variables finds, by chance, states in which a worse action looks better, and a
greedy policy seeks those out. So in each state the fitted values are taken as noisy readings of

    Q(x, a) = m(x) + c(a) + t(x, a) + d(x, a),

where t holds the linear trends of any plain `moderators`, d has the variance τ·σ², and a reading's
error has h(x, a)·σ², with h its leverage. The best linear predictor keeps the share τ/(τ + h) of
each reading's d. τ is chosen by leave-one-out cross-validation. At 0, and with no trend, the policy
takes the best single action. At ∞ nothing is shrunk.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis import Basis, Cells, SplineBasis
from rlinfer.data.states import States
from rlinfer.data.transitions import Transitions
from rlinfer.learners.q_learning.dose_shrinkage import DoseShrinker
from rlinfer.learners.q_learning.linear_sweeps import (
    CellSweeps,
    JoinedFolds,
    LinearSweeps,
    SieveSweeps,
)
from rlinfer.learners.q_learning.moderators import MAX_ACTIONS, Trends, TrendSearch
from rlinfer.learners.q_learning.q_function import QFunction
from rlinfer.learners.q_learning.regressions import Predict, SieveRegression
from rlinfer.linalg.matrices import dense
from rlinfer.linalg.packing import Columns, picked
from rlinfer.linalg.span import Span

# The values of τ that are tried between 0 and ∞, as multiples of the rows' mean leverage.
_SPREADS = 2.0 ** np.arange(10, -5, -1)
# A row with more leverage than this is alone behind its fitted value, and cannot be left out.
_MAX_LEVERAGE = 0.99
# On a sieve, τ is chosen on so many rows times actions at most.
_MAX_READINGS = 400_000


@dataclass(frozen=True)
class Readings:
    """Which `state` and `action` each fitted value is for, and its `variance` over σ²."""

    state: Ints
    action: Ints
    variance: Floats

    @classmethod
    def of(cls, variances: Floats, states: States) -> "Readings":
        """List the available actions whose entry is not 0, in an array (actions, states)."""
        available = states.available()
        action, state = np.nonzero(variances if available is None else variances * available.T)
        return cls(state, action, variances[action, state])

    def take(self, chosen: Bools) -> "Readings":
        """Return the `chosen` readings."""
        return Readings(self.state[chosen], self.action[chosen], self.variance[chosen])

    def totals(self, numbers: Floats) -> Floats:
        """Return, for each reading, the sum of `numbers` over those of its state."""
        return self.by_state(numbers)[self.state]

    def by_state(self, numbers: Floats) -> Floats:
        """Return, for each state, the sum of `numbers` over its readings."""
        return np.asarray(np.bincount(self.state, numbers), dtype=float)


@dataclass(frozen=True)
class AdvantagePrior:
    """The constant `advantages` c, the `trends` t, and the `spread` τ about them."""

    advantages: Floats
    trends: Trends
    spread: float

    def shrunk(self, states: States, readings: Readings, q_values: Floats) -> Floats:
        """Return the best linear predictor of Q at each of the readings."""
        if np.isinf(self.spread):
            return q_values
        precision = 1 / (self.spread + readings.variance)
        level = q_values - self.advantages[readings.action]
        level -= self.trends.at(states, readings.state, readings.action)
        mean = readings.totals(precision * level) / readings.totals(precision)
        return np.asarray(q_values - readings.variance * precision * (level - mean))


@dataclass(frozen=True, eq=False)
class _CrossValidation:
    """The choice of a prior. Each row has a `weight`, and its `own` reading was fitted to it."""

    states: States
    readings: Readings
    own: Ints
    weight: Floats

    def prior(self, q_values: Floats, targets: Floats) -> AdvantagePrior:
        """Estimate c and t, and choose τ by the leave-one-out error in the `targets`."""
        can_leave = self.weight * self.readings.variance[self.own] < _MAX_LEVERAGE
        own = self.own[can_leave]
        if not len(own):
            return AdvantagePrior(np.zeros(self._actions), Trends(), np.inf)
        weight = self.weight[can_leave]
        trends = self._trends(q_values, targets)
        level = q_values - trends.at(self.states, self.readings.state, self.readings.action)
        advantages = self._advantages(level)
        level -= advantages[self.readings.action]
        variance = self.readings.variance[own]
        # What is left of a row's residual, reading and variance once that row is left out.
        unexplained = 1 - weight * variance
        residual = (targets[can_leave] - q_values[own]) / unexplained
        level_without = level[own] - weight * variance * residual
        variance_without = variance / unexplained
        state = self.readings.state[own]
        own_level = level[own]

        def loss(spread: float) -> float:
            if np.isinf(spread):
                return float(weight @ np.square(residual))
            precision = 1 / (spread + self.readings.variance)
            own_precision = precision[own]
            others = self.readings.by_state(precision)[state] - own_precision
            theirs = self.readings.by_state(precision * level)[state] - own_precision * own_level
            # This is how far the row's reading moves towards the mean that includes it.
            gap = others * level_without - theirs
            shrinkage = variance_without * gap / (1 + others * (spread + variance_without))
            return float(weight @ np.square(residual + shrinkage))

        spreads = [np.inf, *(variance.mean() * _SPREADS), 0.0]
        losses = np.array([loss(spread) for spread in spreads])
        # Where only rounding tells them apart, the least shrinkage is taken.
        return AdvantagePrior(
            advantages, trends, spreads[np.argmax(losses <= losses.min() * (1 + 1e-9))]
        )

    def _trends(self, q_values: Floats, targets: Floats) -> Trends:
        if not 1 < self._actions <= MAX_ACTIONS:
            return Trends()
        means = self.readings.totals(self._shares * q_values)
        return self._search.trends(targets - means[self.own])

    @cached_property
    def _search(self) -> TrendSearch:
        readings = self.readings
        state = readings.state[self.own]
        propensities = self._table(self._shares).take(state, axis=0)
        taken = np.eye(self._actions).take(readings.action[self.own], axis=0)
        return TrendSearch(self.states.take(state), taken - propensities, self.weight)

    def _table(self, numbers: Floats) -> Any:
        """Lay out a number for each reading by state and action, sparsely if there are many."""
        where = self.readings.state, self.readings.action
        shape = len(self.states), self._actions
        if self._actions > MAX_ACTIONS:
            return sparse.csr_array((numbers, where), shape)
        table = np.zeros(shape)
        table[where] = numbers
        return table

    @property
    def _actions(self) -> int:
        return len(self.states.space.actions)

    def _advantages(self, q_values: Floats) -> Floats:
        """Regress the readings on the action, with a fixed effect for each state."""
        readings = self.readings
        level = readings.totals(self._shares * q_values)
        within = np.bincount(readings.action, self._weights * (q_values - level), self._actions)
        return np.asarray(self._inverse @ within)

    @cached_property
    def _shares(self) -> Floats:
        """Each reading's share of its state's precision, which is about the action's propensity."""
        precision = 1 / self.readings.variance
        return precision / self.readings.totals(precision)

    @cached_property
    def _weights(self) -> Floats:
        rows = np.bincount(self.own, self.weight, len(self._shares)).astype(float)
        return np.asarray(self._shares * self.readings.totals(rows))

    @cached_property
    def _inverse(self) -> Floats:
        totals = np.bincount(self.readings.action, self._weights, self._actions)
        gram = np.diag(totals) - dense(self._table(self._shares).T @ self._table(self._weights))
        # The ridge fixes the common level, which no state's effect can be told from.
        return np.linalg.inv(gram + 1e-9 * (totals.sum() or 1.0) * np.eye(self._actions))


class _ByStage:
    """A prior for each stage. `own` is each row's reading, or -1 if it has none."""

    def __init__(self, states: States, readings: Readings, own: Ints, weight: Floats) -> None:
        self.parts = []
        stage = states.stage[readings.state]
        for number in range(states.space.stages or 1):
            is_inside = stage == number
            rows = np.flatnonzero(np.append(is_inside, False)[own])
            position = np.cumsum(is_inside)[own[rows]] - 1
            validation = _CrossValidation(states, readings.take(is_inside), position, weight[rows])
            self.parts.append((is_inside, rows, validation))

    def priors(self, q_values: Floats, targets: Floats) -> list[AdvantagePrior]:
        return [each.prior(q_values[inside], targets[rows]) for inside, rows, each in self.parts]


def _shrunk(
    priors: list[AdvantagePrior], states: States, readings: Readings, q_values: Floats
) -> Floats:
    stage = states.stage[readings.state]
    shrunk = q_values.copy()
    for number, prior in enumerate(priors):
        is_inside = stage == number
        shrunk[is_inside] = prior.shrunk(states, readings.take(is_inside), q_values[is_inside])
    return shrunk


@dataclass(frozen=True, eq=False)
class ShrunkRegression:
    """Least squares on splines, shrunk as it predicts.

    A model is that of the `plain` regression, which has these `spans`, and a prior for each stage.
    """

    plain: SieveRegression
    spans: tuple[Span, ...]

    def predictor(self, states: States) -> Predict:
        """Evaluate the sieves at `states` once, for any number of models."""
        predict_plainly = self.plain.predictor(states)

        def predict(model: tuple[Any, list[AdvantagePrior]]) -> Floats:
            coefficients, priors = model
            values = predict_plainly(coefficients)
            if any(np.isfinite(prior.spread) for prior in priors):
                readings = self.readings(states)
                at = readings.state, readings.action
                values[at] = _shrunk(priors, states, readings, values[at])
            return values

        return predict

    def readings(self, states: States) -> Readings:
        """List the actions that are available and have data, in each state."""

        def variances() -> Floats:
            sieves = self.plain.basis.by_action
            features = {sieve: sieve.columns(states) for sieve in set(sieves)}
            return _variances(self.spans, [features[sieve] for sieve in sieves])

        return Readings.of(states.cached(self, variances), states)


def _variances(spans: Sequence[Span], features: Sequence[Columns]) -> Floats:
    """Return the leverage by action and state, or 0 where there are no data."""
    each = zip(spans, features, strict=True)
    return np.array([span.leverage(own) * span.covers(own) for span, own in each])


class SieveShrinker:
    """Regresses targets on the sieve, with all the rows, and shrinks the result."""

    def __init__(self, basis: SplineBasis, rows: Transitions, joined: list[JoinedFolds]) -> None:
        self._joined = joined
        self._weight = np.broadcast_to(rows.weight, len(rows))
        spans = tuple(own.span for own in joined)
        self._regression = ShrunkRegression(SieveRegression(basis), spans)
        self._used = np.arange(0, len(rows), len(rows) * len(joined) // _MAX_READINGS + 1)
        at = rows.current[self._used]
        states = rows.states.take(at)
        self._features = [own.features for own in joined]
        if 2 * len(at) < len(rows.states):
            # So few of the states are read that it pays to pick their features out first.
            by_sieve = dict(zip(basis.by_action, self._features, strict=True))
            of_used = {sieve: picked(features, at) for sieve, features in by_sieve.items()}
            self._features = [of_used[sieve] for sieve in basis.by_action]
            at = np.arange(len(at))
        self._at = at
        variances = _variances(spans, self._features)[:, at]
        readings = Readings.of(variances, states)
        self._readings = readings
        own = np.full(len(states), -1)
        is_taken = readings.action == rows.action[self._used][readings.state]
        own[readings.state[is_taken]] = np.flatnonzero(is_taken)
        self._validation = _ByStage(states, readings, own, self._weight[self._used])

    def __call__(self, plain: QFunction, targets: Floats) -> QFunction:
        """Return the `plain` Q-function with the shrunk regression in place of its own."""
        weighted = self._weight * targets
        model = [(own.span, own.coefficients(weighted)) for own in self._joined]
        each = zip(model, self._features, strict=True)
        fitted = np.array([beta @ features for (_, beta), features in each])
        q_values = fitted[self._readings.action, self._at[self._readings.state]]
        priors = self._validation.priors(q_values, targets[self._used])
        return replace(plain, regression=self._regression, models=[(model, priors)])


class CellShrinker:
    """Takes the mean of the targets for each cell and action, and shrinks those means."""

    def __init__(self, table: Cells, rows: Transitions) -> None:
        sweeps = CellSweeps(table, rows, [np.arange(len(rows))])
        self._sweeps = sweeps
        self._weight = np.broadcast_to(rows.weight, len(rows))
        self._counts = np.bincount(sweeps.pair, self._weight)
        self._readings = Readings(sweeps.pair_state, sweeps.pair_action, 1 / self._counts)
        self._validation = _ByStage(sweeps.states, self._readings, sweeps.pair, self._weight)

    def __call__(self, plain: QFunction, targets: Floats) -> QFunction:
        """Return the `plain` Q-function with the shrunk means in place of its own."""
        sweeps = self._sweeps
        means = np.bincount(sweeps.pair, self._weight * targets) / self._counts
        priors = self._validation.priors(means, targets)
        shrunk = _shrunk(priors, sweeps.states, self._readings, means)
        return replace(plain, regression=sweeps.regression, models=sweeps.models(shrunk))


def shrinker(
    basis: Basis, rows: Transitions, sweeps: LinearSweeps
) -> Callable[[QFunction, Floats], QFunction]:
    """Return the function from a Q-function and each row's target to the shrunk Q-function."""
    if basis.is_table:
        return CellShrinker(basis, rows)
    if basis.doses:
        return DoseShrinker(basis, rows)
    assert isinstance(sweeps, SieveSweeps)
    return SieveShrinker(basis, rows, sweeps.joined_folds())
