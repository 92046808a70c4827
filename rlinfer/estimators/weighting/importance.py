"""Per-decision importance weighting, plain and augmented: the options, and the estimates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from rlinfer.arguments import true_or_false, whole_number
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.existence import is_covered, refusal_of_weights
from rlinfer.estimators.weighting.context import FitContext
from rlinfer.estimators.weighting.critics.cross_fitting import check_critic, source_of
from rlinfer.estimators.weighting.episodes import check_episodes
from rlinfer.estimators.weighting.importance_fits import AIPWFit, IPWFit
from rlinfer.estimators.weighting.method import Weighting
from rlinfer.finding import Finding
from rlinfer.inference.estimate import Estimate
from rlinfer.learners.q_learning.regressions import check_regressor


@dataclass(frozen=True, kw_only=True)
class IPW(Weighting):
    """Per-decision importance weighting, with one term for each subject.

    Give it to `fit` as `method`. It needs ``reference="initial"`` and unbroken trajectories, but
    no model of the rewards and no Markov state. Subjects who are censored are made up for by
    inverse probability of censoring weights. The standard error allows for estimating those, and
    for estimating the propensities by the default model.

    It takes sampling weights, and its results have `curve`, `compare_by` and `moderation`.
    Predictions and sensitivity analyses need a Q-function, which `AIPW` adds.

    Parameters
    ----------
    propensity : str, dict, policy or classifier, optional
        The behavior's probabilities: a column with the probability of the action that was taken;
        a dict from action to a number or a column (one action may be left out); any random
        policy; or a scikit-learn classifier to fit. By default a logistic model of the state and
        the previous action.
    normalize : bool
        Whether each step is a weighted mean over those still at risk, as in Kaplan and Meier's
        estimate. The value then stays within what the rewards allow. If false, the weights are
        divided by the number of episodes, which is unbiased, and far noisier where the rewards do
        not average zero.

    References
    ----------
    Precup, Sutton and Singh (2000). Eligibility traces for off-policy policy evaluation. ICML.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=300, horizon=2, seed=0)
    >>> formula = "reward ~ x1 + x2 | action | id | t"
    >>> method = rl.IPW(propensity={1: 0.5})
    >>> results = rl.fit(data, formula, policy=1, horizon=2, method=method, checks=False)
    >>> results.curve().index.tolist()
    [1, 2]
    """

    propensity: Any = None
    normalize: bool = True
    # An importance weight is a product along a trajectory, so a subject is one term.
    _needs_clustering: ClassVar[bool] = True
    _fit: ClassVar[type[IPWFit]] = IPWFit

    def __post_init__(self) -> None:
        object.__setattr__(self, "normalize", true_or_false("normalize", self.normalize))

    @property
    def description(self) -> str:
        """The words for the summary's header."""
        is_fitted = self.propensity is None or hasattr(self.propensity, "fit")
        name = type(self).__name__
        if self.normalize:
            name = f"self-normalized {name}"
        return f"{name} with {'estimated' if is_fitted else 'given'} propensities"

    def _estimate(self, context: FitContext, estimands: Sequence[Estimand]) -> list[Estimate]:
        check_episodes(type(self).__name__, context.design, context.rows, estimands)
        # The estimands share their horizon, and so their model of censoring.
        censoring = None
        estimates = []
        for estimand in estimands:
            fit = self._fit(context, estimand, self.normalize, censoring)
            censoring = fit.censoring
            estimates.append(self._estimate_of(fit))
        return estimates

    def _estimate_of(self, fit: IPWFit) -> Estimate:
        """Return the estimate with its support, or else the reason why there is none."""
        refusal = self._refusal(fit)
        if refusal is not None:
            return Estimate(np.nan, findings=(refusal,))
        estimate = self._with_support(fit)
        return replace(
            estimate,
            support=min(estimate.support, 1 - fit.lost),
            effective_n=fit.importance.effective_size,
        )

    def _refusal(self, fit: IPWFit) -> Finding | None:
        reached = fit.reached if self.normalize else 1.0
        return refusal_of_weights(
            fit.estimand.name, lost=fit.lost, action=fit.overlap.worst, reached=reached
        )

    def _with_support(self, fit: IPWFit) -> Estimate:
        return replace(fit.estimate(), support=1 - fit.importance.unreached(1))


@dataclass(frozen=True, kw_only=True)
class AIPW(IPW):
    """Importance weighting, augmented by a cross-fitted Q-function.

    Give it to `fit` as `method`. It needs what `IPW` does, and is consistent if either the
    propensities or the Q-function are right. The Q-function also values what follows the
    trajectories' ends, and the interval allows for its error there. Its results have all the
    analyses, and it takes sampling weights.

    Parameters
    ----------
    propensity : str, dict, policy or classifier, optional
        The behavior's probabilities, as in `IPW`.
    normalize : bool
        Whether each step's residuals are a weighted mean over those still at risk, as in `IPW`.
    regressor : scikit-learn regressor, optional
        For Q, in place of the sieve. With sampling weights, it must take `sample_weight`.
    folds : int
        The number of folds of subjects, from 2 to 100.

    References
    ----------
    Jiang and Li (2016). Doubly robust off-policy value evaluation for reinforcement learning.
    ICML.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=300, horizon=1, seed=0).dropna()
    >>> method = rl.AIPW(propensity={1: 0.5}, folds=2)
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action", policy=[0, 1], method=method)
    >>> results.moderation("always 1", "always 0", "x1").params.index.tolist()
    ['Intercept', 'x1']
    """

    regressor: Any = None
    folds: int = 5
    _fit: ClassVar[type[IPWFit]] = AIPWFit

    def __post_init__(self) -> None:
        super().__post_init__()
        check_regressor(self.regressor)
        whole_number("folds", self.folds, 2, 100)

    @property
    def description(self) -> str:
        """The words for the summary's header."""
        return f"{super().description} and Q from {source_of(self.regressor)}"

    def _refusal(self, fit: IPWFit) -> Finding | None:
        """Refuse only for actions that the critic has no data on either."""
        assert isinstance(fit, AIPWFit)
        refusal = refusal_of_weights(fit.estimand.name, lost=fit.lost, action=fit.overlap.worst)
        if refusal is not None and is_covered(1 - fit.lost_by_state):
            return None
        return refusal

    def _with_support(self, fit: IPWFit) -> Estimate:
        """Give the estimate the sieve's support, and its checks, if it leans on the critic."""
        assert isinstance(fit, AIPWFit)
        check_critic(fit.context, fit.steps)
        estimate = fit.estimate()
        if not fit.leans_on_critic:
            return estimate
        sieve = fit.critic.on_sieve
        fits = sieve.fits if self.regressor is None else ()
        return replace(estimate, support=sieve.support, fits=fits)
