"""The estimates of IPW and AIPW for any summary of the value, and their influence functions.

A summary weights whole episodes, each by a function of its first state. Here a *record* is a
transition, or a first state that has none. Those are numbered after the transitions.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.errors import RLInferError
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.existence import OverlapStatistics, is_covered
from rlinfer.estimators.save.cuts import folds_of
from rlinfer.estimators.weighting.context import FitContext
from rlinfer.estimators.weighting.critics.cross_fitting import CrossFit
from rlinfer.estimators.weighting.drl_fit import DRLFit
from rlinfer.estimators.weighting.episodes import Episodes
from rlinfer.estimators.weighting.first_step import FirstStep, StateFunctions
from rlinfer.estimators.weighting.overlap import Overlap
from rlinfer.estimators.weighting.value_function import (
    Corrected,
    WeightedFit,
    WeightedSummary,
    constant,
)
from rlinfer.estimators.weighting.weights.censoring import Censoring
from rlinfer.estimators.weighting.weights.products import Importance
from rlinfer.inference.sandwich import Clustered

# A regressor's error is corrected on the sieve once this share of the future is past the ends.
_NEGLIGIBLE_TAIL = 0.01
# Past this share of the future, or this one of the variance, AIPW is only as good as its critic.
_CRITICS_FUTURE = 0.1
_CRITICS_VARIANCE = 0.3
_NO_CRITIC = (
    "IPW fits no Q-function, which predictions and sensitivity analyses need. Use AIPW, which has "
    'the same weights, or method="sieve".'
)


class IPWFit(WeightedFit):
    """The mean over episodes of Σ γᵗρₜYₜ.

    Parameters
    ----------
    context, estimand
        The data, and what is asked for.
    normalize : bool
        Whether each step is a weighted mean over those at risk.
    censoring : Censoring, optional
        The censoring model, if another estimand with this horizon has fitted it.
    """

    weights_episodes = True

    def __init__(
        self,
        context: FitContext,
        estimand: Estimand,
        normalize: bool,
        censoring: Censoring | None = None,
    ) -> None:
        super().__init__(context, estimand)
        self.normalize = normalize
        self.episodes = Episodes.of(self.rows, self.steps)
        self.behavior = context.behavior_along_episodes
        if censoring is None:
            needs_actions = not self.behavior.is_estimated
            censoring = Censoring.fit(self.episodes, context.sieve.formula, needs_actions)
        self.censoring = censoring
        self.overlap = Overlap.of(self.steps, self.rows, self.behavior, censoring.reward_chances)
        self.ratio, self.lacking = self.overlap.along(self.episodes.step)
        self.importance = Importance.of(self.episodes, censoring, self.ratio)

    @property
    def critic(self) -> CrossFit:
        """There is none, so whatever asks for it is refused."""
        raise RLInferError(_NO_CRITIC)

    @property
    def first_rows(self) -> Ints:
        """The first row of each episode."""
        return self.episodes.first

    @cached_property
    def representer(self) -> Floats:
        """The density ratio, which after the first step is not the product of ratios.

        A confounder biases every estimate of a value alike. A product would only loosen the bound.
        """
        if self.steps.has_future:
            return DRLFit(self.context, self.estimand).representer
        return self.episodes.placed(self.importance.of_rows(self.normalize))

    @property
    def reached(self) -> float:
        """The share of the horizon that the normalized weights reach."""
        w = self.importance.normalized
        return 1 - float(w @ self.importance.remainder) if w.any() else 0.0

    @cached_property
    def lost(self) -> float:
        """The share of the future that follows an action which the behavior never takes there."""
        return min(float(self.importance.arriving() @ self.lacking), 1.0)

    def mean(self) -> WeightedSummary:
        """Estimate the mean of V over the first states."""
        return self._moments(constant, [self.whole])

    @cached_property
    def whole(self) -> Corrected:
        """The estimand's own estimate."""
        return self._of_episodes(self._first_step)

    def moments(self, functions: StateFunctions) -> WeightedSummary:
        """Estimate the mean of f·V, by multiplying each episode's terms by f of its first state."""
        if not is_covered(1 - self._truncated):
            raise RLInferError(
                f"The trajectories stop short of {self._truncated:.0%} of the policy's future, and "
                "IPW cannot tell whether a difference between starting states lasts beyond them. "
                "Use AIPW, whose Q-function values that part, or a lower `gamma` or `horizon`."
            )
        firsts = self._first_step.times(functions, self.rows)
        return self._moments(functions, list(map(self._of_episodes, firsts)))

    def supports(self, functions: StateFunctions, means: Floats) -> Floats:
        """Count out the actions that are never taken, and the steps that a group has none at."""
        importance = self.importance
        lost = importance.arriving() * self.lacking
        supports = []
        for first, mean in zip(self._first_step.times(functions, self.rows), means, strict=True):
            factor, _ = self._factors(first)
            own = replace(importance, rho=importance.rho * np.abs(factor))
            unreached = own.unreached(1)
            if self._values_the_unreached:
                unreached = float(own.first_thin(1) == 0)
            supports.append(1 - max(lost @ factor / mean, unreached, self._truncated))
        return np.array(supports)

    def of_q_values(self, first: FirstStep) -> Corrected:
        """Refuse, since there is no Q-function."""
        raise RLInferError(_NO_CRITIC)

    def refit(self, context: FitContext, estimand: Estimand) -> "IPWFit":
        """Apply the same method to another estimand, or to other rows."""
        return type(self)(context, estimand, self.normalize)

    @property
    def _values_the_unreached(self) -> bool:
        """Whether the interval allows for the steps that no weight reaches."""
        return False

    @property
    def _truncated(self) -> float:
        """The share of the future that lies past the trajectories' ends, with no critic."""
        return self.importance.truncation

    @cached_property
    def _first_step(self) -> FirstStep:
        episodes = self.episodes
        on_rows = (episodes.step == 0) * episodes.sampling
        return FirstStep.of_mean(on_rows, episodes.absent_states, episodes.mass)

    def _factors(self, first: FirstStep) -> tuple[Floats, Floats]:
        """Return a summary's factor on each transition's episode, and on each absent state."""
        episodes = self.episodes
        of_episodes = first.shares[episodes.first] / episodes.starts[episodes.first]
        return of_episodes[episodes.episode], first.rest_mix * episodes.mass

    def _of_episodes(self, first: FirstStep) -> Corrected:
        """Weight the rewards; or with normalized weights, their departures from the whole's."""
        factor, of_absent = self._factors(first)
        level, terms = self._level_and_terms
        terms = factor * terms
        baseline = level * np.concatenate([factor, of_absent])
        probabilities = self.importance.probabilities(self.normalize)
        return Corrected(
            value=float(self.episodes.record_starts @ baseline + probabilities @ terms),
            influence=self._influence(self.importance, terms, baseline),
            through_fits=np.zeros(len(terms)),
            weights=factor * self.importance.of_rows(self.normalize),
        )

    @cached_property
    def _level_and_terms(self) -> tuple[float, Floats]:
        """A value that all first states share, and each row's discounted term apart from it.

        Normalized weights amount to a critic that knows only the step. Taking it out keeps a
        group's difference from the whole the same when a constant is added to the rewards.
        """
        rewards = self.rows.reward
        discount = self.episodes.discount
        if not self.normalize:
            return 0.0, discount * rewards
        # What lies past the last step that has weight is valued as the rest of the horizon is.
        importance = self.importance
        value = float(importance.normalized @ rewards) / self.reached
        terms = (rewards + value * importance.remainder) / self.reached
        return value, importance.step_residuals(discount * terms)

    def _influence(
        self,
        importance: Importance,
        terms: Floats,
        baseline: Floats | float,
        surprises: Floats | float = 0.0,
    ) -> Floats:
        """Return each record's influence on a weighted sum of terms, plus the mean of a baseline.

        Parameters
        ----------
        importance : Importance
            The weights.
        terms : ndarray, shape (rows,)
            The discounted terms.
        baseline : ndarray, shape (records,), or float
            The values at the first states.
        surprises : ndarray, shape (rows,), or float
            Each row's part of the sum that is weighted by the chance of observing its next state.
        """
        episodes = self.episodes
        if self.normalize:
            derivative, direct = importance.linearized(terms)
        else:
            derivative = direct = importance.probabilities(normalize=False) * terms
        absent = len(episodes.absent)
        influence = np.pad(direct, (0, absent)) + episodes.record_starts * baseline
        influence -= episodes.record_starts * influence.sum()

        from_action = episodes.from_row_on(derivative)
        from_next_state = from_action - derivative + surprises
        if importance is not self.importance:
            # The first action is given, so the chances of coming that far are not in the weights.
            from_action = from_action * (episodes.step > 0)
        influence += self.censoring.influence(from_action, from_next_state)
        if self.behavior.model is not None:
            influence += np.pad(self.behavior.model.influence(from_action), (0, absent))
        return influence

    def _moments(self, functions: StateFunctions, each: Sequence[Corrected]) -> WeightedSummary:
        """Take out of each moment's influence what the regression on the functions explains."""
        episodes = self.episodes
        X = self._first_step.on_rows(functions, self.rows)
        if len(episodes.absent):
            X = np.vstack([X, functions(episodes.absent_states)])
        starts = episodes.record_starts[:, None]
        values = np.array([item.value for item in each])
        fitted = X @ np.linalg.solve((starts * X).T @ X, values)
        influence = np.column_stack([item.influence for item in each])
        influence -= starts * (X * fitted[:, None] - values)
        of_starts = np.zeros((episodes.size, len(each)))
        of_starts[episodes.absent] = influence[len(self.rows) :]
        return replace(WeightedSummary.of(self, each, influence), of_starts=of_starts)


class AIPWFit(IPWFit):
    """The mean over episodes of V(X₀) + Σ γᵗρₜ(Y + g·V(X′) − Q(X, A))."""

    @cached_property
    def critic(self) -> CrossFit:
        """The Q-function, cross-fitted by subject."""
        context = self.context
        folds = folds_of(self.rows, context.folds, context.seed, by_subject=True)
        return CrossFit(context, self.steps, folds, self.censoring.next_state_chances)

    def of_q_values(self, first: FirstStep) -> Corrected:
        """Estimate a weighted sum of Q(X₀, A₀), with the ratios from the second step on."""
        episodes = self.episodes
        importance = self._after_first_action
        shares = importance.probabilities(normalize=False)[episodes.first]
        factor = (first.taken[episodes.first] / shares)[episodes.episode]
        return self._corrected(first, importance, factor, self.critic.of_every_action, baseline=0.0)

    @cached_property
    def leans_on_critic(self) -> bool:
        """Whether the critic carries much of the value, or of its variance."""
        if self.importance.truncation > _CRITICS_FUTURE or self.importance.has_died:
            return True
        through_critic = self.whole.through_fits
        if not through_critic.any():
            return False
        by_subject = Clustered(has_equal_shares=True)
        sample = self.context.sample
        own = OverlapStatistics.of_one(self.estimate(), sample, self.estimand, by_subject)
        return bool(through_critic @ through_critic > _CRITICS_VARIANCE * own.std_error**2)

    @property
    def lost_by_state(self) -> float:
        """The `lost` share, leaving out actions that were taken in the state after another."""
        overlap = Overlap.of(self.steps, self.rows, self.context.behavior)
        _, lacking = overlap.along(self.episodes.step)
        return float(self.importance.arriving() @ lacking)

    @cached_property
    def _after_first_action(self) -> Importance:
        ratio = np.where(self.episodes.step == 0, 1.0, self.ratio)
        return Importance.of(self.episodes, self.censoring, ratio)

    @cached_property
    def _is_completed(self) -> bool:
        """Whether the sieve's weights correct a regressor, for the future that these lack."""
        if self.context.regressor is None:
            return False
        importance = self.importance
        return importance.has_died or importance.truncation > _NEGLIGIBLE_TAIL

    @property
    def _values_the_unreached(self) -> bool:
        return self.context.regressor is None or self._is_completed

    @property
    def _truncated(self) -> float:
        return 0.0

    def _of_episodes(self, first: FirstStep) -> Corrected:
        factor, of_absent = self._factors(first)
        absent_values = self.critic.values(first.rest)
        baseline = np.concatenate([factor * self.critic.baseline, of_absent * absent_values])
        return self._corrected(first, self.importance, factor, self.critic, baseline)

    def _corrected(
        self,
        first: FirstStep,
        importance: Importance,
        factor: Floats,
        critic: CrossFit,
        baseline: Floats | float,
    ) -> Corrected:
        """Add the weighted residuals, each times its episode's `factor`, to the critic's value."""
        episodes = self.episodes
        count = len(self.rows)
        w = episodes.placed(factor * importance.of_rows(self.normalize))
        value = critic.plug_in(first) + critic.terms(w).sum()
        residuals = critic.residuals[np.arange(count), self.steps.column(episodes.step)]
        terms = factor * episodes.discount * residuals
        influence = self._influence(importance, terms, baseline, critic.surprises(w))

        through_critic: Floats = np.zeros(count)
        if self._is_completed:
            added = critic.completion(w, first)
            w = w + added
            through_critic = critic.terms(added)
            value += through_critic.sum()
        influence[:count] += critic.imputing(w)
        if self.context.regressor is None and self.estimand.horizon.gamma > 0:
            through_critic, added = critic.critics_error(w, first)
            w = w + added
        return Corrected(value, influence, through_critic, w.sum(axis=1))
