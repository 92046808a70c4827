"""Per-decision importance weighting, plain and augmented."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from rlinfer.arguments import whole_number
from rlinfer.arrays import Floats, Ints
from rlinfer.design import Sample, Transitions
from rlinfer.errors import RLInferError, counted
from rlinfer.estimators.cross_fitting import Weighting, by_chunk, chances, cross_fitted, source_of
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.methods import Call
from rlinfer.estimators.propensities import checked, estimated
from rlinfer.estimators.sandwich import Clustered
from rlinfer.estimators.variance import Joint
from rlinfer.finding import Finding
from rlinfer.learners.regressions import check_regressor


@dataclass(frozen=True, kw_only=True)
class IPW(Weighting):
    """Per-decision importance weighting, with one term for each subject.

    It needs ``reference="initial"`` and unbroken trajectories, and ignores whatever would have
    followed their ends.

    Parameters
    ----------
    propensity : str, dict, policy or classifier, optional
        The behavior's probabilities: a column with the probability of the action that was taken;
        a dict from action to a number or a column (one action may be left out); any random
        policy; or a scikit-learn classifier to fit. By default a logistic model on the sieve.

    Examples
    --------
    >>> IPW(propensity={1: "probability_of_sending"})
    IPW(propensity={1: 'probability_of_sending'})
    """

    propensity: Any = None
    # An importance weight is a product along a trajectory, so a subject is one term.
    _needs_clustering: ClassVar[bool] = True

    @property
    def rests_on_sieve(self) -> bool:
        return False

    @property
    def description(self) -> str:
        is_fitted = self.propensity is None or hasattr(self.propensity, "fit")
        return f"{type(self).__name__} with {'estimated' if is_fitted else 'given'} propensities"

    def _estimate(
        self, call: Call, sample: Sample, rows: Transitions, estimands: Sequence[Estimand]
    ) -> list[Estimate]:
        """Return the mean over episodes of V(X₀) + Σ γᵗρₜ(Y + g·V(X′) − Q(X, A))."""
        first = self._episode_starts(call, rows, estimands)
        start = first[np.cumsum(~rows.follows) - 1]
        given = self._propensity(call.reader)
        behavior = checked(given, rows) if given else estimated(call.sieve.basis(sample), rows)
        estimates = []
        for estimand in estimands:
            earlier = np.where(rows.follows, np.roll(rows.discount, 1), 1.0)
            w = _running_product(earlier * chances(estimand, rows) / behavior, start) / len(first)
            e, baseline = self._augmented(call, estimand, rows)
            influence, value = w * e, w @ e + baseline[first].mean()
            influence[first] += (baseline[first] - value) / len(first)
            estimates.append(Estimate.of_rows(value, rows, influence, w))
        findings = self._findings(sample, rows, estimands, estimates)
        support = [1.0] * len(estimands)
        if given is None:
            support = [item.support for item in call.sieve.estimate(sample, estimands)]
        pairs = zip(estimates, support, strict=True)
        return [replace(item, support=share, findings=findings) for item, share in pairs]

    def _augmented(
        self, call: Call, estimand: Estimand, rows: Transitions
    ) -> tuple[Floats, Floats]:
        """Return each transition's residual and V(X), which are Y and 0 with no Q-function."""
        return rows.reward, np.zeros(len(rows))

    def _findings(
        self, sample: Sample, rows: Transitions, keys: Sequence[Estimand], found: Sequence[Estimate]
    ) -> tuple[Finding, ...]:
        gamma, first = keys[0].horizon.gamma, np.flatnonzero(~rows.follows)
        lengths = np.diff(first, append=len(rows))
        truncation = float(np.mean(gamma**lengths * rows.continues[first + lengths - 1]))
        lost = truncation * np.abs(rows.reward).mean() / (1 - gamma)
        least = np.sqrt(Joint.of(found, sample, Clustered()).covariance.matrix.diagonal().min())
        facts = {"lost": lost}
        return (
            Finding("truncation", None, truncation, facts=facts, failed=bool(lost > least / 2)),
        )

    def _episode_starts(self, call: Call, rows: Transitions, estimands: Sequence[Estimand]) -> Ints:
        name, first, account = (
            type(self).__name__,
            np.flatnonzero(~rows.follows),
            call.design.account,
        )
        if not all(estimand.reference.sampled for estimand in estimands):
            raise RLInferError(
                f'{name} weights whole trajectories, so it needs reference="initial". For other '
                'starting states use method="sieve" or "drl".'
            )
        if breaks := sum(account.losses.values()) or max(len(first) - call.design.episodes, 0):
            raise RLInferError(
                f"{name} needs unbroken trajectories, and gaps or missing values break them in "
                f'{counted(breaks, "place")} (rows: {account}). Use method="sieve" or "drl".'
            )
        return first


@dataclass(frozen=True, kw_only=True)
class AIPW(IPW):
    """Importance weighting, augmented by a cross-fitted Q-function.

    `propensity` is as in `IPW`, and `regressor` and `folds` as in `DRL`.

    Examples
    --------
    >>> AIPW(propensity="probability", folds=2)
    AIPW(propensity='probability', regressor=None, folds=2)
    """

    regressor: Any = None
    folds: int = 5

    def __post_init__(self) -> None:
        check_regressor(self.regressor)
        whole_number("folds", self.folds, 2, 100)

    @property
    def description(self) -> str:
        return f"{super().description} and Q from {source_of(self.regressor)}"

    def _augmented(
        self, call: Call, estimand: Estimand, rows: Transitions
    ) -> tuple[Floats, Floats]:
        e, baseline = np.zeros((2, len(rows)))
        for held, q in cross_fitted(call, estimand, rows, self.regressor, self.folds, True):
            test = rows.take(held)
            e[held] = by_chunk(test, q.residuals)
            baseline[held] = np.concatenate(list(map(q.values, test.here.chunks())))
        return e, baseline

    def _findings(self, *_: Any) -> tuple[Finding, ...]:
        return ()


def _running_product(ratios: Floats, start: Ints) -> Floats:
    """Multiply the ratios from each row's `start` up to the row itself."""
    terms = np.array([np.log(np.where(ratios > 0, ratios, 1.0)), ratios == 0])
    totals = np.cumsum(terms, axis=1)
    logs, zeros = totals - (totals - terms)[:, start]
    products: Floats = np.exp(np.where(zeros > 0.5, -np.inf, np.minimum(logs, 150.0)))
    return products
