"""DRL, IPW and AIPW: weighted sums of rewards or of cross-fitted temporal differences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.design.basis import Basis, Cells, build_basis
from rlinfer.design.table.build import Design
from rlinfer.design.table.partitions import DaskPartitions
from rlinfer.design.table.sample import Sample
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.errors import RLInferError, counted
from rlinfer.estimators import propensities
from rlinfer.estimators.bellman import solve
from rlinfer.estimators.cuts import folds_of
from rlinfer.estimators.estimate import Terms, average
from rlinfer.estimators.methods import AIPW, DRL, Method
from rlinfer.estimators.sequential import Evaluator
from rlinfer.learners.evaluation import evaluate_with_regressor
from rlinfer.policies import Policy

# On held-out rows a flexible ratio has wild tails, and its bias is offset by the Q-function.
_RATIO_EXPONENT = 1 / 3


class Critic(Protocol):
    def values(self, states: States) -> Floats: ...

    def residuals(self, chunk: Transitions) -> Floats: ...


@dataclass(frozen=True)
class WeightedEstimate:
    """An estimate whose weights and influences were computed for every input row."""

    value: float
    support: float
    weights: Floats
    influence: Floats
    deviations: Callable[[States], Floats]

    def terms(self, chunk: Transitions, cov_type: str) -> Terms:
        return Terms(self.weights[chunk.row, None], self.influence[chunk.row, None])


@dataclass(frozen=True)
class Weighting:
    design: Design
    basis: Basis | Cells
    settings: Evaluator
    method: Method
    propensity: propensities.Propensity | None
    seed: int

    def estimate(self, policy: Policy, support: float) -> WeightedEstimate:
        if isinstance(self.design.parts, DaskPartitions):
            raise RLInferError(
                f"{type(self.method).__name__} needs the table in memory. Call .compute() on it, "
                'or use method="sieve".'
            )
        rows = self._rows
        shares = _by_chunk(rows, lambda c: policy.probabilities(c.states)[c.current, c.action])
        compute = self._double if isinstance(self.method, DRL) else self._per_decision
        value, weights, influence, deviations = compute(policy, shares)
        return WeightedEstimate(
            float(value), support, self._by_row(weights), self._by_row(influence), deviations
        )

    def _double(self, policy: Policy, shares: Floats) -> tuple[Any, ...]:
        """Return the mean of V over the reference, plus Σ w·(Y + g·V(X′) − Q(X, A))."""
        rows, settings, reference = self._rows, self.settings, self.settings.reference
        # The ratio is fitted as a smooth function times a factor that is known.
        factor = shares if self.propensity is None else shares / self._behavior
        weigh = partial(_look_up, self._by_row(factor))
        owner = policy if self.propensity is None else None
        weights, residuals = np.zeros((2, len(rows)))
        critics: list[tuple[float, Critic]] = []
        for held, training in self._folds(by_subject=False):
            small = build_basis(self.design.formula, training, _RATIO_EXPONENT)
            ratio = solve(training, small, [owner], settings.gamma, settings.ridge, weigh)[0]
            dual = average([ratio], reference)[0].duals[0]
            critic = self._critic(policy, training)
            test = rows.take(held)
            weights[held] = _by_chunk(test, partial(ratio.instrumented, columns=dual))[:, 0]
            weights[held] *= len(training) / len(rows)
            residuals[held] = _by_chunk(test, critic.residuals)
            critics.append((float(held.mean()), critic))
        weights *= factor

        def values(states: States) -> Any:
            return sum(share * critic.values(states) for share, critic in critics)

        direct = reference.total(lambda states: values(states).sum()) / reference.size
        influence = weights * residuals
        return direct + influence.sum(), weights, influence, lambda states: values(states) - direct

    def _per_decision(self, policy: Policy, shares: Floats) -> tuple[Any, ...]:
        """Return the mean over episodes of V(X₀) + Σ γᵗρₜ(Y + g·V(X′) − Q(X, A)); IPW has Q = 0."""
        rows, first = self._rows, self._episode_starts
        start = first[np.cumsum(~rows.follows) - 1]
        ratios = shares / self._behavior
        step = np.arange(len(rows)) - start
        weights = self.settings.gamma**step * _running_product(ratios, start) / len(first)
        residuals, baseline = rows.reward.copy(), np.zeros(len(rows))
        for held, training in self._folds(True) if isinstance(self.method, AIPW) else ():
            critic, test = self._critic(policy, training), rows.take(held)
            residuals[held] = _by_chunk(test, critic.residuals)
            baseline[held] = _by_chunk(test, partial(_value_here, critic))
        influence = weights * residuals
        value = influence.sum() + baseline[first].mean()
        influence[first] += (baseline[first] - value) / len(first)
        return value, weights, influence, lambda states: np.zeros(len(states))

    @cached_property
    def _rows(self) -> Transitions:
        return self.design.sample.gather(len(self.design.sample))

    @cached_property
    def _behavior(self) -> Floats:
        if self.propensity is not None:
            return propensities.checked(self.propensity, self._rows)
        return propensities.estimated(self.basis, self._rows)

    @cached_property
    def _episode_starts(self) -> Ints:
        name, first = type(self.method).__name__, np.flatnonzero(~self._rows.follows)
        if not self.settings.reference.sampled:
            raise RLInferError(
                f'{name} weights whole trajectories, so it needs reference="initial". For other '
                'starting states use method="sieve" or "drl".'
            )
        if breaks := sum(self.design.account.losses.values()) or max(
            len(first) - self.design.episodes, 0
        ):
            raise RLInferError(
                f"{name} needs unbroken trajectories, and gaps or missing values break them in "
                f"{counted(breaks, 'place')} (rows: {self.design.account}). Use "
                'method="sieve" or "drl".'
            )
        return first

    def _folds(self, by_subject: bool) -> Iterator[tuple[Bools, Sample]]:
        """Yield each fold's rows, and the other folds."""
        rows = self._rows
        for held in folds_of(rows, getattr(self.method, "folds", 2), self.seed, by_subject):
            yield held, Sample.of(rows.take(~held))

    def _critic(self, policy: Policy, training: Sample) -> Critic:
        regressor, settings = getattr(self.method, "regressor", None), self.settings
        if regressor is None:
            basis = settings.build(training)
            return solve(training, basis, [policy], settings.gamma, settings.ridge)[0]
        rows = training.gather(len(training))
        return evaluate_with_regressor(policy, rows, regressor, settings.gamma, self.seed)

    def _by_row(self, values: Floats) -> Floats:
        placed = np.zeros(self.design.account.rows)
        placed[self._rows.row] = values
        return placed


def _by_chunk(rows: Transitions, function: Callable[[Transitions], Floats]) -> Floats:
    return np.concatenate([function(chunk) for chunk in rows.chunks()])


def _look_up(by_row: Floats, chunk: Transitions) -> Floats:
    return by_row[chunk.row]


def _value_here(critic: Critic, chunk: Transitions) -> Floats:
    return critic.values(chunk.states)[chunk.current]


def _running_product(ratios: Floats, start: Ints) -> Floats:
    """Multiply the ratios from each row's `start` up to the row itself."""
    terms = np.array([np.log(np.where(ratios > 0, ratios, 1.0)), ratios == 0])
    totals = np.cumsum(terms, axis=1)
    logs, zeros = totals - (totals - terms)[:, start]
    products: Floats = np.exp(np.where(zeros > 0.5, -np.inf, np.minimum(logs, 150.0)))
    return products
