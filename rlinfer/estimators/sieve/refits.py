"""The sieve's further fits for the sensitivity analyses."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis import Basis
from rlinfer.data import Sample, Transitions
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.sieve.panel.model import Panel
from rlinfer.formula import Formula
from rlinfer.formula.expression import Expression
from rlinfer.inference.estimate import Estimate, Estimator, Selector
from rlinfer.inference.sandwich import MIN_UNEXPLAINED

if TYPE_CHECKING:
    from rlinfer.estimators.sieve.estimator import SieveEstimator


@dataclass(frozen=True)
class SieveRefitter:
    """The `Refitter` of a solution that `sieve` found on `basis`."""

    sieve: "SieveEstimator"
    basis: Basis

    @classmethod
    def of(cls, sieve: Estimator, basis: Basis) -> "SieveRefitter":
        """Take the call's sieve, which the analyses know only as an estimator."""
        return cls(cast("SieveEstimator", sieve), basis)

    def of_outcomes(
        self, sample: Sample, estimands: Sequence[Estimand], fitted: Selector
    ) -> list[Estimate]:
        """Estimate all the outcomes in one pass, with the censored next states imputed."""
        # A censored row may lie in a cell that no fitted row does.
        basis = self.sieve.basis(sample) if self.basis.is_table else self.basis
        found = self.sieve.on_basis(sample, estimands, basis)
        return [found[key] for key in estimands]

    def second_moments(
        self, rows: Transitions, estimands: Sequence[Estimand], omitted: Set[Expression]
    ) -> tuple[Floats, float]:
        """Return σ² and ν², corrected by the leverage for what fitting does to them."""
        effects = replace(self.sieve.panel.effects, jackknife=False, forward_below=0)
        formula = _without(self.sieve.formula, omitted) if omitted else self.sieve.formula
        if not rows.states.space.actions.doses:
            # The doses of the call may be these regressions' outcomes.
            labels = tuple(part for part in formula.action_parts if part not in formula.doses)
            formula = replace(formula, action_parts=labels)
        # Trees have seen the omitted variables, so the yardstick is the sieve alone.
        sieve = replace(self.sieve.without_trees, panel=Panel(effects), formula=formula)
        sample = Sample.of(rows)
        found = sieve.on_basis(sample, estimands, sieve.basis(sample))
        sources = [found[key].summands[0].source for key in estimands]
        policy = estimands[0].policy
        mass = estimands[0].reference.mass

        def sums(chunk: Transitions) -> tuple[Floats, Floats]:
            each = [source.scores(chunk) for source in sources]
            residuals = np.column_stack([np.asarray(scores.residual) for scores in each])
            leverage = each[0].leverage()
            weight = chunk.row_weights
            alpha = mass * each[0].weight[:, 0] / weight
            chance = policy.probabilities(chunk.states)[chunk.current, chunk.action]
            return (
                weight / np.maximum(1 - leverage, MIN_UNEXPLAINED) @ np.square(residuals),
                weight @ (alpha * (alpha - leverage * (alpha - chance))),
            )

        sigma_squared, nu_squared = sample.total(sums)
        return sigma_squared / mass, float(nu_squared / mass)


def _without(formula: Formula, omitted: Set[Expression]) -> Formula:
    """Take some variables out of a formula's state, and out of each term that has them."""
    terms = []
    for term in formula.terms:
        factors = [
            replace(factor, expressions=tuple(x for x in factor.expressions if x not in omitted))
            for factor in term
        ]
        terms.append(tuple(factor for factor in factors if factor.expressions))
    return replace(
        formula,
        plain=tuple(x for x in formula.plain if x not in omitted),
        terms=tuple(dict.fromkeys(filter(None, terms))),
    )
