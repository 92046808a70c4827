"""The value function of DRL, IPW or AIPW, as the analyses see it.

Each method estimates any linear summary of the value in one way: the critic's own value of it,
plus a weighted sum of the residuals. The estimate itself is the mean of V over the reference. A
subgroup or a moderator is the mean of V times a function of the state. The weights are linear in
the summary, so the groups average to the whole.

A critic's value at a single state has an error that no weights correct. So a prediction is of
another summary: the least-squares fit of the true Q(X, A) on the sieve, over the rows that can be
a first step. That is a weighted sum of Q over those rows, in which the critic's errors average out.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.transitions import by_chunk
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.horizons import Discounted
from rlinfer.estimands.reference import Reference
from rlinfer.estimators.weighting.context import FitContext
from rlinfer.estimators.weighting.critics.cross_fitting import CrossFit
from rlinfer.estimators.weighting.first_step import FirstStep, StateFunctions
from rlinfer.estimators.weighting.sensitivity import CriticRefitter, WeightedProducts
from rlinfer.estimators.weighting.steps import Steps
from rlinfer.inference.estimate import Estimate, Estimator, InfluenceFunction, RowIndex, Scores
from rlinfer.inference.q_fit.value_function import Products, Refitter, ValueFunction, ValueSummary
from rlinfer.policies import Policy

# The numbers of influences, rows times summaries, in a batch of predictions.
_BATCH = 2**22
_MAX_BATCH_SIZE = 512


@dataclass(frozen=True)
class Corrected:
    """One summary's estimate.

    Attributes
    ----------
    value : float
    influence : ndarray
        Each row's influence through its own residuals, before that is centred.
    through_fits : ndarray
        Its influence through the critics or the ratios that it was used to fit.
    weights : ndarray, shape (rows,)
        The weight of each row's reward.
    """

    value: float
    influence: Floats
    through_fits: Floats
    weights: Floats


class WeightedFit(ValueFunction):
    """One policy's value function by a weighting method. Its models are fitted on first use."""

    holds_user_objects = True

    def __init__(self, context: FitContext, estimand: Estimand) -> None:
        self.context = context
        self.estimand = estimand
        self.steps = Steps.of(estimand)
        self.rows = context.rows
        self.index = RowIndex.of(self.rows)

    @property
    @abstractmethod
    def critic(self) -> CrossFit:
        """The cross-fitted Q-function."""

    @property
    @abstractmethod
    def first_rows(self) -> Ints:
        """The positions of the rows that can be a first step."""

    @property
    @abstractmethod
    def representer(self) -> Floats:
        """The weights, by row and step, that turn an error in Q into a bias of the estimate."""

    @abstractmethod
    def mean(self) -> "WeightedSummary":
        """Estimate the mean of V over the reference, which is the estimand."""

    @abstractmethod
    def moments(self, functions: StateFunctions) -> "WeightedSummary":
        """Estimate the mean of f·V over the reference, for each of some functions f of the state.

        The influences are those of f times the residual of V from its regression on them all, so
        that the regression's coefficients are linear in them.
        """

    @abstractmethod
    def supports(self, functions: StateFunctions, means: Floats) -> Floats:
        """Return the share of the future that has data, from the states that each f weights."""

    @abstractmethod
    def of_q_values(self, first: FirstStep) -> Corrected:
        """Estimate a weighted sum of Q(X, A) over the `first_rows`."""

    @abstractmethod
    def refit(self, context: FitContext, estimand: Estimand) -> "WeightedFit":
        """Apply the same method to another estimand, or to other rows."""

    def estimate(self) -> Estimate:
        """Return the estimate, to which the method adds its support."""
        return Estimate.of_summands([InfluenceFunction.of(self.mean())])

    @property
    def policy(self) -> Policy:
        """The estimand's policy."""
        return self.estimand.policy

    @property
    def batch_size(self) -> int:
        """As many summaries as keep their influences small."""
        return int(np.clip(_BATCH // len(self.rows), 1, _MAX_BATCH_SIZE))

    def values(self, states: States) -> Floats:
        """Return the critic's V(x) for each state, with no correction."""
        return self.critic.values(states)

    def over(self, reference: Reference, mix: StateFunctions) -> "WeightedSummary":
        """Estimate Σ f·V over the estimand's own reference, for each column f of `mix`."""
        assert reference is self.estimand.reference
        moments = self.moments(mix)
        means = reference.total(lambda states: states.weights @ mix(states)) / reference.mass
        supports = self.supports(mix, np.where(means == 0, 1.0, means))
        totals = moments.combined(reference.mass * np.eye(len(means)))
        return replace(totals, supports=supports * moments.row_weights.any(axis=0))

    def at(
        self, states: States, mix: Floats | None = None, action: int | None = None
    ) -> "WeightedSummary":
        """Estimate the sieve's least-squares fit to Q at some states, under the policy or not."""
        projection = self._projection
        plain = projection.at(states, mix, action)
        linear = projection.linear
        if linear is not None and len(linear.beta) < len(plain.value):
            loadings, _ = linear.loadings(states, mix, action)
            found = self._coefficients.combined(loadings)
        else:
            found = self._projected(plain)
        supports = plain.support()
        if self.steps.has_future:
            sieve = self.critic.on_sieve.summands[0].fit
            supports = np.minimum(supports, sieve.at(states, mix, action).support())
        return replace(found, supports=supports)

    def bellman_targets(self, rows: Transitions) -> Floats:
        """Return Y + g·V(X′) for each row, by its own fold's critic."""
        return self.index.look_up(self.critic.targets[:, None], rows)[:, 0]

    def refitter(self, default: Estimator) -> Refitter:
        """Return the sieve's refits, with any regressor in the place of its regressions."""
        critic = self.critic
        of_sieve = critic.on_sieve.summands[0].fit.refitter(default)
        return of_sieve if self.context.regressor is None else CriticRefitter(critic, of_sieve)

    def shorter(self, steps: int) -> "WeightedFit":
        """Apply the same method to the first so many rewards."""
        if self.rows.states.space.stages:
            return self.refit(self.context.ending_after(steps), self.estimand)
        horizon = replace(self.estimand.horizon, steps=steps)
        return self.refit(self.context, replace(self.estimand, horizon=horizon))

    def reference_mean(self, left: StateFunctions, right: StateFunctions) -> Floats:
        """Return the mean over the reference of the products of two sets of functions."""
        reference = self.estimand.reference
        total = reference.total(lambda states: (left(states).T * states.weights) @ right(states))
        return total / reference.mass

    @cached_property
    def _projection(self) -> ValueFunction:
        """The sieve's regression of Y + g·V(X′) on the first rows, whose weights are wanted."""
        targets = self.critic.targets[self.first_rows]
        return self.context.regression(self._first, targets, self.estimand).summands[0].fit

    @cached_property
    def _first(self) -> Transitions:
        return self.rows.take(self.first_rows)

    @cached_property
    def _coefficients(self) -> "WeightedSummary":
        """The projection's coefficients, which serve any number of predictions."""
        linear = self._projection.linear
        assert linear is not None
        return self._projected(linear.functional(np.eye(len(linear.beta))))

    def _projected(self, plain: ValueSummary) -> "WeightedSummary":
        """Estimate the sums of Q(X, A) that have the weights of some of the projection's."""
        found = []
        for weights in by_chunk(self._first, plain.weights).T:
            taken = np.zeros(len(self.rows))
            taken[self.first_rows] = weights
            found.append(self.of_q_values(FirstStep.of_q_values(taken, self.rows)))
        return WeightedSummary.of(self, found, np.column_stack([each.influence for each in found]))


@dataclass(frozen=True, eq=False)
class WeightedSummary(ValueSummary):
    """Some summaries of a `WeightedFit`, with a column for each in every array.

    Attributes
    ----------
    owner : WeightedFit
    value : ndarray, shape (summaries,)
    influence, row_weights : ndarray, shape (rows, summaries)
        Each row's influence, and the weight of its reward.
    of_starts : ndarray, shape (first states, summaries), or None
        The influence of each first state that has no row to carry it.
    spread : callable or None
        It gives the terms of any starting states, if their influence is not in their rows'.
    supports : ndarray or float
        The share of the policy's future that has data.
    """

    owner: WeightedFit
    value: Floats
    influence: Floats
    row_weights: Floats
    of_starts: Floats | None = None
    spread: StateFunctions | None = None
    supports: Floats | float = 1.0

    @classmethod
    def of(
        cls, owner: WeightedFit, each: Sequence[Corrected], centred: Floats
    ) -> "WeightedSummary":
        """Put estimates side by side, given their direct influences once those are `centred`."""
        through_fits = np.column_stack([item.through_fits for item in each])
        return cls(
            owner=owner,
            value=np.array([item.value for item in each]),
            influence=centred[: len(owner.rows)] + through_fits,
            row_weights=np.column_stack([item.weights for item in each]),
        )

    @property
    def fit(self) -> WeightedFit:
        """The value function that is summarised."""
        return self.owner

    @property
    def at_starts(self) -> Floats | float:
        """A single summary's influence from each first state that has no row."""
        return 0.0 if self.of_starts is None else self.of_starts[:, 0]

    def weights(self, chunk: Transitions) -> Floats:
        """Return the weight of each row's reward, in all the steps that it serves."""
        return self.owner.index.look_up(self.row_weights, chunk)

    def scores(self, chunk: Transitions) -> Scores:
        """Look up the rows' influences. Those that the fit did not have get none."""
        weights = self.weights(chunk)
        scores = Scores(self.owner.index.look_up(self.influence, chunk), weights)
        if isinstance(self.owner.estimand.horizon, Discounted):
            return scores
        # Here 1 − g may be zero, so a row's share of the future is its share of the weights.
        return replace(scores, share=weights / self._total_weights)

    def deviations(self, starts: States) -> Floats:
        """Return each starting state's term in a single summary."""
        return np.zeros(len(starts)) if self.spread is None else self.spread(starts)[:, 0]

    def coefficient_deviations(self, starts: States, leverage: Floats, fitted: Floats) -> Floats:
        """Return the `deviations`, since the moments' influences allow for the regression."""
        return self.deviations(starts)

    def support(self, totals: Floats | float = 1.0) -> Floats:
        """Return the share of the policy's future that has data, in each summary."""
        return np.asarray(self.supports * np.ones(len(self.value)))

    def combined(self, matrix: Floats) -> "WeightedSummary":
        """Return the summaries ``value @ matrix``."""
        return WeightedSummary(
            owner=self.owner,
            value=self.value @ matrix,
            influence=self.influence @ matrix,
            row_weights=self.row_weights @ matrix,
            of_starts=None if self.of_starts is None else self.of_starts @ matrix,
            spread=None if self.spread is None else partial(_times, self.spread, matrix),
        )

    def running(self, sample: Sample, steps: int) -> Sequence[ValueSummary]:
        """Apply the method to each shorter horizon. This summary is the estimand's own."""
        return [*(self.shortened(sample, step) for step in range(1, steps)), self]

    def shortened(self, sample: Sample, steps: int) -> "WeightedSummary":
        """Apply the method to a shorter horizon, and keep its influences without its critics."""
        found = self.owner.shorter(steps).mean()
        of_starts = found.of_starts
        reference = self.owner.estimand.reference
        if found.spread is not None and reference.sampled:
            starts = reference.gathered()
            of_spread = starts.weights[:, None] * found.spread(starts) / reference.mass
            of_starts = of_spread if of_starts is None else of_starts + of_spread
        return replace(found, owner=self.owner, of_starts=of_starts, spread=None)

    def products(self) -> Sequence[Products]:
        """Return the products of each step's weights and residuals, for the estimand's own."""
        return [self._products(1.0)]

    def joint_products(self, other: ValueSummary, scales: tuple[float, float]) -> Products | None:
        """Join two policies' products if their residuals agree up to rounding."""
        if not isinstance(other, WeightedSummary):
            return None
        return self._products(scales[0]).joined(other._products(scales[1]))

    def _products(self, scale: float) -> WeightedProducts:
        return WeightedProducts.of(self.owner.critic, self.owner.representer, scale)

    @cached_property
    def _total_weights(self) -> Floats:
        totals = self.row_weights.sum(axis=0)
        return np.where(totals == 0, 1.0, totals)


def constant(states: States) -> Floats:
    """Return the one function of the state whose moment is the mean of V itself."""
    return np.ones((len(states), 1))


def _times(functions: Callable[[States], Floats], matrix: Floats, states: States) -> Floats:
    return functions(states) @ matrix
