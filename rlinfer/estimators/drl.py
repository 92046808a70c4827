"""Double reinforcement learning."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlinfer.arguments import whole_number
from rlinfer.arrays import Floats
from rlinfer.design import Sample, States, Transitions, build_basis
from rlinfer.estimators.cross_fitting import Weighting, by_chunk, chances, cross_fitted, source_of
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.methods import Call
from rlinfer.estimators.propensities import checked
from rlinfer.finding import Finding
from rlinfer.learners.regressions import check_regressor
from rlinfer.policies import Behavior

# On held-out rows a flexible ratio has wild tails, and its bias is offset by the Q-function.
_RATIO_EXPONENT = 1 / 3


@dataclass(frozen=True, kw_only=True)
class DRL(Weighting):
    """Double reinforcement learning: a Q-function, corrected by a density ratio, cross-fitted.

    Parameters
    ----------
    regressor : scikit-learn regressor, optional
        For Q, in place of the sieve. With a forest or boosted trees this is the method for many
        state variables.
    propensity : optional
        As in `IPW`. If it is given, the ratio is one for the state times π/b, as in the paper's
        comparison. If not, the ratio is fitted for states and actions together.
    folds : int
        Of subjects, or of time where subjects are few.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=50, horizon=40, seed=0)
    >>> method = rl.DRL(propensity={0: 0.5, 1: 0.5})
    >>> rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy="x1 > 0", method=method).nobs
    2000
    """

    regressor: Any = None
    propensity: Any = None
    folds: int = 5

    def __post_init__(self) -> None:
        check_regressor(self.regressor)
        whole_number("folds", self.folds, 2, 100)

    @property
    def rests_on_sieve(self) -> bool:
        return self.regressor is None

    @property
    def description(self) -> str:
        return f"DRL with Q from {source_of(self.regressor)}, cross-fitted in {self.folds} folds"

    def _estimate(
        self, call: Call, sample: Sample, rows: Transitions, estimands: Sequence[Estimand]
    ) -> list[Estimate]:
        given = self._propensity(call.reader)
        behavior = None if given is None else checked(given, rows)
        unchecked = () if self.rests_on_sieve else (Finding("unchecked", failed=False),)
        return [
            replace(
                self._one(call, estimand, rows, behavior),
                support=on_sieve.support,
                fits=on_sieve.fits * self.rests_on_sieve,
                findings=unchecked,
            )
            for estimand, on_sieve in zip(
                estimands, call.sieve.estimate(sample, estimands), strict=True
            )
        ]

    def _one(
        self, call: Call, estimand: Estimand, rows: Transitions, behavior: Floats | None
    ) -> Estimate:
        """Return the mean of V over the reference, plus Σ w·(Y + g·V(X′) − Q(X, A))."""
        # The ratio is a smooth function, of the state alone if b is given, times a known factor.
        weighted = replace(
            rows, weight=chances(estimand, rows) / (1 if behavior is None else behavior)
        )
        smooth = estimand if behavior is None else replace(estimand, policy=Behavior())
        w, e = np.zeros((2, len(rows)))
        folds = list(cross_fitted(call, estimand, rows, self.regressor, self.folds, False))
        for held, q in folds:
            training, test = Sample.of(weighted.take(~held)), weighted.take(held)
            small = build_basis(call.sieve.formula, training, _RATIO_EXPONENT)
            ratio = call.sieve.on_basis(training, [smooth], small)[smooth].summands[0].source
            w[held] = by_chunk(test, ratio.weights)[:, 0] * len(training) / len(rows)
            e[held] = by_chunk(test, q.residuals)

        def values(states: States) -> Any:
            return sum(held.mean() * q.values(states) for held, q in folds)

        reference = estimand.reference
        direct = reference.total(lambda states: values(states).sum()) / reference.size
        return Estimate.of_rows(direct + w @ e, rows, w * e, w, lambda x: values(x) - direct)
