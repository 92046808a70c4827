"""A value function made of a `QFit`'s arrays, for rows that are in memory."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Sample, States, Transitions
from rlinfer.errors import RLInferError, listed
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.horizons import Average, Discounted
from rlinfer.estimands.reference import Reference
from rlinfer.formula.expression import Expression
from rlinfer.inference.estimate import (
    Estimate,
    Estimator,
    InfluenceFunction,
    RowIndex,
    Scores,
    Selector,
)
from rlinfer.inference.q_fit.protocol import QFit
from rlinfer.inference.q_fit.value_function import Products, ValueFunction, ValueSummary
from rlinfer.policies import Policy

# The numbers of representers, rows times steps times summaries, in a batch and at the most.
_BATCH = 2**22
_MAX_REPRESENTERS = 2**27
_MAX_BATCH_SIZE = 512


class ArrayFit(ValueFunction):
    """The value function of a `q_fit`, which `estimator` fitted to `rows` for an `estimand`.

    An estimator whose estimates have more to them than Σ c·V(x) + mean(α·e) overrides `plug_in`
    or `influence`.
    """

    holds_user_objects = True

    def __init__(
        self, q_fit: QFit, estimand: Estimand, rows: Transitions, estimator: Estimator
    ) -> None:
        self.q_fit = q_fit
        self.estimand = estimand
        self.rows = rows
        self.estimator = estimator
        self.index = RowIndex.of(rows)
        sampling_weights = rows.row_weights
        self.mass = float(sampling_weights.sum())
        self.shares = sampling_weights / self.mass
        shapes = [(len(rows),), (len(rows), estimand.horizon.steps or 1)]
        if isinstance(estimand.horizon, Average):
            shapes.append((len(rows), 2))
        self.residuals = self._checked("residuals", q_fit.residuals(rows), shapes)
        self.residuals = self.residuals.reshape(len(rows), -1)
        self.width = self.residuals.shape[1]

    @property
    def policy(self) -> Policy:
        """The estimand's policy."""
        return self.estimand.policy

    @property
    def batch_size(self) -> int:
        """As many summaries as keep their representers small."""
        return int(np.clip(_BATCH // self.residuals.size, 1, _MAX_BATCH_SIZE))

    def values(self, states: States, action: int | None = None) -> Floats:
        """Return V(x), or Q(x, `action`), for each state."""
        if not len(states):
            return np.zeros(0)
        return self._checked("values", self.q_fit.values(states, action), [(len(states),)])

    def at(
        self, states: States, mix: Floats | None = None, action: int | None = None
    ) -> "ArraySummary":
        """Ask the `QFit` for the values and the representers of some summaries."""
        coefficients = np.eye(len(states)) if mix is None else states.weights[:, None] * mix
        count = coefficients.shape[1]
        if count > 1 and count * self.residuals.size > _MAX_REPRESENTERS:
            raise RLInferError(
                f"{count:,} estimates on {self.residuals.size:,} residuals are past the limit of "
                f"{_MAX_REPRESENTERS:,} numbers. Ask for fewer states, groups or terms at once."
            )
        shape = (*self.residuals.shape, count)
        shapes = [shape] if self.width > 1 else [(len(self.rows), count), shape]
        representer = self.q_fit.representer(self.rows, states, coefficients, action)
        representer = self._checked("representer", representer, shapes).reshape(shape)
        plug_in = self.plug_in(states, coefficients, action)
        return ArraySummary(self, plug_in, representer)

    def mean(self) -> "ArraySummary":
        """Estimate the estimand itself: the mean of V over its reference."""
        reference = self.estimand.reference
        states = reference.gathered()
        return self.at(states, np.full((len(states), 1), 1 / reference.mass))

    def plug_in(self, states: States, coefficients: Floats, action: int | None) -> Floats:
        """Return Σ c·V(x) for each column of `coefficients`."""
        return self.values(states, action) @ coefficients

    def influence(self, representer: Floats) -> Floats:
        """Return each row's influence, given representers of shape (rows, steps, summaries)."""
        products = np.einsum("ik,ikj->ij", self.residuals, representer)
        return np.asarray(self.shares[:, None] * (products - self.shares @ products))

    def bellman_targets(self, rows: Transitions) -> Floats:
        """Add Q(X, A) back to the first step's residuals."""
        if isinstance(self.estimand.horizon, Average):
            raise RLInferError(
                'Under horizon="average", only method="sieve" has a benchmark. Give `cf_y` and '
                "`cf_d` yourself."
            )
        targets = self.index.look_up(self.residuals, rows)[:, 0]
        for action in np.unique(rows.action).tolist():
            taken = np.flatnonzero(rows.action == action)
            targets[taken] += self.values(rows.here.take(taken), action)
        return targets

    def refitter(self, default: Estimator) -> "ArrayFit":
        """Return itself, since it holds its estimator."""
        return self

    def refit(self, rows: Transitions, estimand: Estimand) -> "ArraySummary":
        """Ask the estimator for another estimand, or for the same on other rows."""
        (estimate,) = self.estimator.estimate(Sample.of(rows), [estimand])
        summaries = [summand.summary for summand in estimate.summands]
        if len(summaries) != 1 or not isinstance(summaries[0], ArraySummary):
            raise RLInferError(
                f"This analysis asks {self._name} for {estimand.horizon.total_of('a reward')}, "
                "and it gave no Q-function for that. Return Estimate.of_q_fit(...) as it is."
            )
        return summaries[0]

    def regression(self, rows: Transitions, outcome: Floats) -> "ArrayFit":
        """Regress an outcome on the state and the action, which is a fit with no future."""
        rows = replace(without_future(rows), reward=outcome, outcomes=None)
        policy = self.policy.at(0)
        estimand = Estimand(self.estimand.name, policy, Discounted(0), self.estimand.reference)
        return self.refit(rows, estimand).fit

    def of_outcomes(
        self, sample: Sample, estimands: Sequence[Estimand], fitted: Selector
    ) -> list[Estimate]:
        """Regress each outcome on all the rows, and value that regression on the `fitted` ones.

        So the estimator meets no censored row that it did not meet in the fit.
        """
        rows = sample.gather(len(sample))
        kept = np.flatnonzero(fitted(rows))
        own = rows.take(kept)
        estimates = []
        for estimand in estimands:
            outcome = rows.rewards[:, estimand.reward]
            regression = self.regression(rows, outcome)
            expected = outcome - regression.residuals[:, 0]
            rewarded = replace(own, reward=expected[kept], outcomes=None)
            summary = self.refit(rewarded, replace(estimand, reward=0))
            value = Estimate.of_summands([InfluenceFunction.of(summary)])
            estimates.append(value + regression._error_in(summary))
        return estimates

    def second_moments(
        self, rows: Transitions, estimands: Sequence[Estimand], omitted: Set[Expression]
    ) -> tuple[Floats, float]:
        """Return σ² and ν² as they are in the sample, since there is no leverage to allow for."""
        rows = self._without_columns(rows, omitted)
        reference = Reference.fixed(rows.here, "")
        variances = []
        for estimand in estimands:
            own = replace(rows, reward=rows.rewards[:, estimand.reward], outcomes=None)
            try:
                summary = self.refit(own, replace(estimand, reference=reference, reward=0))
            except (KeyError, AttributeError) as error:
                if not omitted:
                    raise
                raise RLInferError(
                    f"A benchmark refits without {listed([item.text for item in omitted])}, and "
                    f"{self._name} could not ({error!r}). Let it use whichever columns "
                    "states.frame() has."
                ) from error
            shares = summary.fit.shares
            variances.append(shares @ np.square(summary.fit.residuals[:, 0]))
        return np.array(variances), float(shares @ np.square(summary.representer[:, 0, 0]))

    def _without_columns(self, rows: Transitions, omitted: Set[Expression]) -> Transitions:
        """Take the omitted variables' columns out of the frame that an estimator reads."""
        space = rows.states.space
        columns = {key for variable in omitted for key in variable.inputs}
        if any(not columns.isdisjoint(variable.inputs) for variable in space.variables):
            raise RLInferError(
                f"{self._name} reads the state's columns, and those of this benchmark are in other "
                "variables too. Name the columns themselves, with all that share a variable."
            )
        space = replace(space, inputs=tuple(key for key in space.inputs if key not in columns))
        return replace(rows, states=States(space, rows.states.columns, len(rows.states)))

    def _error_in(self, summary: "ArraySummary") -> Estimate:
        """Return this regression's correction to a summary whose rewards are its fitted values."""
        rows = summary.fit.rows
        # `at` puts the sampling weights back.
        weights = summary.weights(rows) / rows.here.weights[:, None]
        correction = 0.0
        influence = np.zeros(len(self.rows))
        for action in np.unique(rows.action).tolist():
            taken = np.flatnonzero(rows.action == action)
            part = self.at(rows.here.take(taken), weights[taken], action)
            correction += (part.value - part.plug_in).item()
            influence += self.influence(part.representer)[:, 0]
        return Estimate.of_rows(correction, self.rows, influence, np.zeros(len(influence)))

    @property
    def _name(self) -> str:
        return type(self.estimator).__name__

    def _checked(self, method: str, answer: Floats, shapes: Sequence[tuple[int, ...]]) -> Floats:
        """Refuse an answer of the wrong shape, which might otherwise broadcast unnoticed."""
        name = f"{type(self.q_fit).__name__}.{method}"
        if np.shape(answer) not in shapes:
            wanted = " or ".join(map(str, dict.fromkeys(shapes)))
            raise RLInferError(f"{name} returned the shape {np.shape(answer)}, not {wanted}.")
        numbers = np.asarray(answer, dtype=float)
        if not np.isfinite(numbers).all():
            raise RLInferError(f"{name} returned numbers that are not finite.")
        return numbers


class ArraySummary(ValueSummary):
    """Summaries with their `plug_in` estimates, and a `representer` by row, step and summary."""

    def __init__(self, fit: ArrayFit, plug_in: Floats, representer: Floats) -> None:
        self._fit = fit
        self.plug_in = plug_in
        self.representer = representer
        weighted = fit.shares[:, None] * fit.residuals
        self.value = plug_in + np.tensordot(weighted, representer, axes=2)

    @property
    def fit(self) -> ArrayFit:
        """The value function that is summarised."""
        return self._fit

    def weights(self, chunk: Transitions) -> Floats:
        """Return each row's weight, in all the steps that its reward serves."""
        return self.fit.index.look_up(self._weights, chunk)

    def scores(self, chunk: Transitions) -> Scores:
        """Look up the rows' influences. Those that the fit did not have get none."""
        fit = self.fit
        weight = self.weights(chunk)
        scores = Scores(fit.index.look_up(self._influence, chunk), weight)
        if fit.width == 1:
            scores = replace(scores, residual=fit.index.look_up(fit.residuals, chunk)[:, 0])
        if not isinstance(fit.estimand.horizon, Discounted):
            total = self._weights.sum(axis=0)
            scores = replace(scores, share=weight / np.where(total == 0, 1.0, total))
        return scores

    def deviations(self, starts: States) -> Floats:
        """Return each starting state's value, less the mean over the reference."""
        return self.fit.values(starts) - self.plug_in

    def support(self, totals: Floats | float = 1.0) -> Floats:
        """Return ones: a `QFit` answers for every state that it is asked about."""
        return np.ones(len(self.value))

    def combined(self, matrix: Floats) -> "ArraySummary":
        """Combine the representers, which are linear in the summaries."""
        return ArraySummary(self.fit, self.plug_in @ matrix, self.representer @ matrix)

    def running(self, sample: Sample, steps: int) -> Sequence[ValueSummary]:
        """Refit for each shorter horizon; or by stage, without the rewards of the later stages."""
        rows = self.fit.rows
        estimand = self.fit.estimand
        shorter = []
        for step in range(1, steps):
            if sample.space.stages:
                early = replace(rows, reward=rows.reward * (rows.stage < step))
                shorter.append(self.fit.refit(early, estimand))
            else:
                horizon = replace(estimand.horizon, steps=step)
                shorter.append(self.fit.refit(rows, replace(estimand, horizon=horizon)))
        return [*shorter, self]

    def products(self) -> Sequence[Products]:
        """Return one product for each column of residuals."""
        return [_StepProducts([(1.0, self)])]

    def joint_products(self, other: ValueSummary, scales: tuple[float, float]) -> Products | None:
        """Join the two if their residuals agree up to rounding."""
        if not isinstance(other, ArraySummary):
            return None
        own = self.fit.residuals
        others = other.fit.residuals
        if own.shape != others.shape or np.abs(own - others).max() > 1e-9 * np.abs(own).max():
            return None
        return _StepProducts([(scales[0], self), (scales[1], other)])

    @cached_property
    def _weights(self) -> Floats:
        return np.asarray(self.fit.shares[:, None] * self.representer.sum(axis=1))

    @cached_property
    def _influence(self) -> Floats:
        return self.fit.influence(self.representer)


@dataclass(frozen=True)
class _StepProducts:
    """The products of a scaled sum of single summaries that have the same residuals."""

    terms: Sequence[tuple[float, ArraySummary]]

    @property
    def residual_mix(self) -> Floats:
        return np.eye(self._fit.width)

    @property
    def weight_mix(self) -> Floats:
        return self.residual_mix

    def at(self, chunk: Transitions) -> tuple[Floats, Floats]:
        index = self._fit.index
        return index.look_up(self._fit.residuals, chunk), index.look_up(self._weights, chunk)

    def deviations(self, starts: States, factors: Floats) -> Floats:
        """Carry the weights from the rows to other states and actions by regression."""
        total = np.zeros(len(starts))
        for scale, summary in self.terms:
            fit = summary.fit
            regression = fit.regression(fit.rows, self._weights @ factors)
            total += scale * regression.mean().deviations(starts)
        return total

    @property
    def _fit(self) -> ArrayFit:
        return self.terms[0][1].fit

    @cached_property
    def _weights(self) -> Floats:
        total = sum(scale * summary.representer[:, :, 0] for scale, summary in self.terms)
        return np.asarray(total / self._fit.mass)


def without_future(rows: Transitions) -> Transitions:
    """Return the rows as single decisions, each of which ends its process."""
    return replace(rows, gamma=0.0, censored=False, continues=np.zeros(len(rows), dtype=bool))
