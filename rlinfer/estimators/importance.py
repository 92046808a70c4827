"""Per-decision importance weighting, plain and augmented."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from rlinfer.arguments import whole_number
from rlinfer.arrays import Floats
from rlinfer.design import Sample, Transitions
from rlinfer.errors import RLInferError, shown
from rlinfer.estimators import weight_checks
from rlinfer.estimators.cross_fitting import CrossFit, check_critic, source_of
from rlinfer.estimators.cuts import folds_of
from rlinfer.estimators.episodes import Episodes, Importance, check_episodes
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.first_step import FirstStep
from rlinfer.estimators.methods import Call
from rlinfer.estimators.overlap import Overlap, memory_findings
from rlinfer.estimators.propensities import checked, estimated
from rlinfer.estimators.steps import Steps
from rlinfer.estimators.weight_checks import Advice, Precision
from rlinfer.estimators.weighting import Weighting, weighted_sum
from rlinfer.learners.regressions import check_regressor

# A regressor's error is corrected on the sieve once this share of the future is past the ends.
_NEGLIGIBLE_TAIL = 0.01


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
    normalize : bool
        Whether to divide each step's weights by their sum, and not by the number of episodes.
        This self-normalized form has a small bias, and far less variance where the rewards do
        not average zero.

    Examples
    --------
    >>> IPW(propensity={1: "probability_of_sending"}, normalize=True)
    IPW(propensity={1: 'probability_of_sending'}, normalize=True)
    """

    propensity: Any = None
    normalize: bool = False
    # An importance weight is a product along a trajectory, so a subject is one term.
    _needs_clustering: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.normalize not in (True, False):
            raise RLInferError(f"`normalize` must be True or False, not {shown(self.normalize)}.")
        object.__setattr__(self, "normalize", bool(self.normalize))

    @property
    def rests_on_sieve(self) -> bool:
        return False

    @property
    def description(self) -> str:
        is_fitted = self.propensity is None or hasattr(self.propensity, "fit")
        name = "self-normalized " * self.normalize + type(self).__name__
        return f"{name} with {'estimated' if is_fitted else 'given'} propensities"

    @property
    def _advice(self) -> Advice:
        normalized = None if self.normalize else self._typed("IPW", "normalize=True")
        return Advice(normalized, self._typed("AIPW"), self._typed("DRL"))

    def _estimate(
        self, call: Call, sample: Sample, rows: Transitions, estimands: Sequence[Estimand]
    ) -> list[Estimate]:
        check_episodes(type(self).__name__, call.design, rows, estimands)
        given = self._propensity(call.reader)
        behavior = checked(given, rows) if given else estimated(call.sieve.basis(sample), rows)

        def one(estimand: Estimand) -> Estimate:
            episodes = Episodes.of(rows, Steps.of(estimand))
            overlap = Overlap.of(episodes.steps, rows, behavior)
            ratio, lacking = overlap.along(episodes.step)
            weights = Importance(episodes, episodes.running_product(ratio))
            lost = min(float(weights.arriving() @ lacking), 1.0)
            if refusal := overlap.refusal(lost):
                return Estimate(np.nan, findings=(refusal,))
            found = self._weighted(call, sample, estimand, weights)
            memory = memory_findings(estimand.name, episodes, ratio + lacking)
            return replace(
                found,
                support=min(found.support, 1 - lost),
                # Wrong ratios upset every measure of the weights, so only the cause is named.
                findings=tuple(overlap.findings(lost)) or tuple(memory) or found.findings,
                effective_n=weights.effective_size,
            )

        return list(map(one, estimands))

    def _weighted(
        self, call: Call, sample: Sample, estimand: Estimand, weights: Importance
    ) -> Estimate:
        """Return the mean over episodes of Σ γᵗρₜYₜ."""
        rows = weights.episodes.rows
        w, value, influence = self._sum(weights, rows.reward, np.zeros(len(rows)))
        found = weighted_sum(estimand, value, rows, influence, w)
        precision = Precision.of(found, sample, estimand, clustered=True)
        findings = weight_checks.of_ipw(precision, weights, self._advice)
        return replace(found, support=1 - weights.unreached(1), findings=tuple(findings))

    def _sum(
        self, weights: Importance, terms: Floats, baseline: Floats
    ) -> tuple[Floats, float, Floats]:
        """Return w, the mean first `baseline` plus Σ w·terms, and each row's influence on it."""
        starts, w = weights.episodes.starts, weights.normalized if self.normalize else weights.plain
        influence = weights.normalized_influence(terms) if self.normalize else w * terms
        influence += starts * baseline
        return w, float(w @ terms + starts @ baseline), influence - starts * influence.sum()


@dataclass(frozen=True, kw_only=True)
class AIPW(IPW):
    """Importance weighting, augmented by a cross-fitted Q-function.

    The Q-function also values what follows the trajectories' ends, and the interval allows for
    its error there. `propensity` and `normalize` are as in `IPW`, and `regressor` and `folds` as
    in `DRL`.

    Examples
    --------
    >>> AIPW(propensity="probability", folds=2)
    AIPW(propensity='probability', normalize=False, regressor=None, folds=2)
    """

    regressor: Any = None
    folds: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_regressor(self.regressor)
        whole_number("folds", self.folds, 2, 100)

    @property
    def description(self) -> str:
        return f"{super().description} and Q from {source_of(self.regressor)}"

    def _weighted(
        self, call: Call, sample: Sample, estimand: Estimand, weights: Importance
    ) -> Estimate:
        """Return the mean over episodes of V(X₀) + Σ γᵗρₜ(Y + g·V(X′) − Q(X, A))."""
        episodes = weights.episodes
        rows, starts, steps = episodes.rows, episodes.starts, episodes.steps
        check_critic(steps, rows, self.regressor)
        folds = folds_of(rows, self.folds, call.seed, by_subject=True)
        fit = CrossFit(call, sample, steps, self.regressor, folds)
        residuals = fit.residuals[np.arange(len(rows)), steps.column(episodes.step)]
        along, value, influence = self._sum(weights, residuals, fit.baseline)
        w = episodes.placed(along)
        first = FirstStep(starts, rows.states.take(slice(0)), len(episodes))
        left: Floats = np.zeros(len(rows))
        dead = weight_checks.have_died(weights)
        if self.regressor is not None and (dead or weights.truncation > _NEGLIGIBLE_TAIL):
            added = fit.completion(w, first)
            w, left = w + added, fit.terms(added)
            value += left.sum()
        influence += fit.imputing(w)
        if self.regressor is None and estimand.horizon.gamma > 0:
            left, added = fit.critics_error(w, first)
            w = w + added
        found = weighted_sum(estimand, value, rows, influence + left, w.sum(axis=1))
        precision = Precision.of(found, sample, estimand, clustered=True)
        leans = weight_checks.leans_on_critic(precision, weights, left)
        critic = fit.on_sieve if leans else None
        return replace(
            found,
            support=critic.support if critic else 1.0,
            fits=critic.fits if critic and self.regressor is None else (),
            findings=tuple(weight_checks.of_aipw(precision, weights, critic, self._advice)),
        )
