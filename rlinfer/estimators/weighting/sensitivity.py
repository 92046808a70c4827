"""What the sensitivity analyses need of DRL and AIPW: products of weights and residuals, refits."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Sample, States, Transitions
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.weighting.context import FitContext
from rlinfer.estimators.weighting.critics.cross_fitting import CrossFit
from rlinfer.estimators.weighting.critics.regressed import held_out_predictions
from rlinfer.formula.expression import Expression
from rlinfer.inference.estimate import Estimate, RowIndex, Selector
from rlinfer.inference.q_fit.value_function import Refitter


@dataclass(frozen=True, eq=False)
class WeightedProducts:
    """The products of a weight and a residual at each step, in a scaled sum of values.

    Attributes
    ----------
    context, index
        The data, and what finds any of their rows.
    residuals, weights : ndarray, shape (rows, steps)
        The weights are without the sampling weights.
    terms : sequence
        The scale and the estimand of each value in the sum.
    """

    context: FitContext
    index: RowIndex
    residuals: Floats
    weights: Floats
    terms: Sequence[tuple[float, Estimand]]

    @classmethod
    def of(cls, critic: CrossFit, representer: Floats, scale: float) -> "WeightedProducts":
        """Pair a critic's residuals with the weights of one scaled value."""
        return cls(
            context=critic.context,
            index=RowIndex.of(critic.rows),
            residuals=critic.of_every_action.residuals,
            weights=scale * representer / critic.rows.row_weights[:, None],
            terms=[(scale, critic.estimand)],
        )

    def joined(self, other: "WeightedProducts") -> "WeightedProducts | None":
        """Add another value's weights, if its residuals are the same up to rounding."""
        if np.abs(self.residuals - other.residuals).max() > 1e-9 * np.abs(self.residuals).max():
            return None
        terms = [*self.terms, *other.terms]
        return replace(self, weights=self.weights + other.weights, terms=terms)

    @property
    def residual_mix(self) -> Floats:
        """The identity, since each step has its own column."""
        return np.eye(self.residuals.shape[1])

    @property
    def weight_mix(self) -> Floats:
        """The identity too."""
        return self.residual_mix

    def at(self, chunk: Transitions) -> tuple[Floats, Floats]:
        """Return the residuals and the weights of some rows."""
        return self.index.look_up(self.residuals, chunk), self.index.look_up(self.weights, chunk)

    def deviations(self, starts: States, factors: Floats) -> Floats:
        """Carry the weights from the rows to other states and actions, by the sieve."""
        total = np.zeros(len(starts))
        for scale, estimand in self.terms:
            fitted = self.context.regression(self.context.rows, self.weights @ factors, estimand)
            total += scale * fitted.deviations(starts)
        return total


@dataclass(frozen=True)
class CriticRefitter:
    """The refits of a `critic` that is a regressor. What is not a regression is the sieve's."""

    critic: CrossFit
    of_sieve: Refitter

    def of_outcomes(
        self, sample: Sample, estimands: Sequence[Estimand], fitted: Selector
    ) -> list[Estimate]:
        """Estimate how often the policy would be censored, by the sieve."""
        return self.of_sieve.of_outcomes(sample, estimands, fitted)

    def second_moments(
        self, rows: Transitions, estimands: Sequence[Estimand], omitted: Set[Expression]
    ) -> tuple[Floats, float]:
        """Return σ² from the regressor's errors on held-out rows, and ν² from the sieve."""
        critic = self.critic
        indicators = np.column_stack([fold.held for fold in critic.folds]).astype(float)
        in_folds = RowIndex.of(critic.rows).look_up(indicators, rows) > 0
        folds = [held for held in in_folds.T if held.any()]
        sigma_squared = []
        for estimand in estimands:
            outcome = rows.rewards[:, estimand.reward]
            errors = outcome - held_out_predictions(critic.context, rows, outcome, folds)
            sigma_squared.append(np.average(np.square(errors), weights=rows.row_weights))
        _, nu_squared = self.of_sieve.second_moments(rows, estimands, omitted)
        return np.array(sigma_squared), nu_squared
