"""A Q-function fitted apart from each fold, and the error that a weighted sum of it is left with.

DRL and AIPW are both a mean of V, plus Σ w·e with e = Y + g·V(X′) − Q(X, A).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.design import Sample, States, Transitions
from rlinfer.estimators.critics import Critic, SieveCritic, Unseen, by_chunk, values_at
from rlinfer.estimators.cuts import folds_of
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.methods import Call
from rlinfer.learners.donors import with_donors
from rlinfer.learners.evaluation import evaluate_with_regressor

# With few subjects a fold holds runs of consecutive rows: at least so many, and at most so long.
_LEAST_RUNS, _LONGEST_RUN = 20, 20


@dataclass(frozen=True)
class Fold:
    """The rows that are `held` out, and the critic from the others.

    `surprise` is V(X′) less its imputation, on all the seen rows, if any row is unseen.
    """

    held: Bools
    critic: Critic
    surprise: Floats | None


class CrossFit:
    """Each row's `residuals` e and `baseline` V(X), from a critic that has not seen the row."""

    def __init__(
        self, call: Call, sample: Sample, estimand: Estimand, regressor: Any, folds: list[Bools]
    ) -> None:
        self.call, self.sample, self.estimand, self.regressor = call, sample, estimand, regressor
        self.rows = sample.gather(len(sample))
        self.residuals, self.baseline = np.zeros((2, len(sample)))
        self.folds = list(map(self._fit, folds))

    @cached_property
    def on_sieve(self) -> Estimate:
        """The sieve's own estimate, from all the rows."""
        return self.call.sieve.estimate(self.sample, [self.estimand])[0]

    def values(self, states: States) -> Floats:
        """Return the mean of the critics' V."""
        return np.asarray(sum(f.held.mean() * values_at(f.critic, states) for f in self.folds))

    def imputing(self, w: Floats) -> Floats:
        """Return the influence that seen rows have on Σ w·e, by standing in for the unseen."""
        each = (self._pull(w * f.held) * f.surprise for f in self.folds if f.surprise is not None)
        return np.asarray(sum(each, np.zeros(len(w))))

    def critics_error(self, w: Floats, here: Floats, over_reference: bool) -> tuple[Floats, Floats]:
        """Return the influences and weights with which the sieve critics' own errors remain.

        The estimate is Σ here·V(X) + Σ w·e, or else the reference's mean of V plus Σ w·e with
        `here` only swapping the mean critic for each row's own. Weights that were exact would
        cancel a critic's error. What they leave is linear in its β, and so has an influence.
        """
        rows, reference = self.rows, self.estimand.reference
        influence, weight = np.zeros((2, len(rows)))
        for fold in self.folds:
            held, critic = fold.held, fold.critic
            assert isinstance(critic, SieveCritic)
            share, equation = held.mean() * over_reference, critic.solution.equation
            u = critic.imbalance(rows, here * (held - share), w * held, self._onward(w * held))
            if over_reference:
                u += share * reference.total(equation.total_loading).full[:, 0] / reference.size
            own = critic.error_of(u, rows.take(~held))
            influence[~held] += own[0]
            weight[~held] += own[1]
        return influence, weight

    def completion(self, w: Floats, here: Floats) -> Floats:
        """Return the sieve's weights for what Σ here·V(X) + Σ w·e leaves of a critic's error."""
        sieve = SieveCritic.of(self.on_sieve)
        u = sieve.imbalance(self.rows, here, w, self._onward(w))
        return sieve.error_of(u, self.rows)[1]

    @cached_property
    def _unseen(self) -> Unseen:
        return Unseen(SieveCritic.of(self.on_sieve).solution.equation.features, self.rows)

    def _pull(self, w: Floats) -> Floats:
        return self._unseen.pull(w * self.rows.discount * self.rows.unseen)

    def _onward(self, w: Floats) -> Floats:
        """Return the weight that Σ w·e puts on each seen V(X′)."""
        onward: Floats = w * self.rows.discount * self.rows.has_next
        return onward + self._pull(w) if self._imputes else onward

    @cached_property
    def _imputes(self) -> bool:
        return bool(np.any(self.rows.unseen * self.rows.discount))

    def _fit(self, held: Bools) -> Fold:
        rows, test = self.rows, self.rows.take(held)
        critic, surprise = self._critic(rows.take(~held)), None
        values = values_at(critic, test.states)
        ahead = values[test.following]
        if self._imputes:
            everywhere = values_at(critic, rows.states)[rows.following]
            imputed = self._unseen.fitted(everywhere)
            ahead, surprise = np.where(test.unseen, imputed[held], ahead), everywhere - imputed
        self.baseline[held] = values[test.current]
        self.residuals[held] = test.reward + test.discount * ahead - by_chunk(test, critic.taken)
        return Fold(held, critic, surprise)

    def _critic(self, training: Transitions) -> Critic:
        call, estimand = self.call, self.estimand
        if self.regressor is None:
            return SieveCritic.of(call.sieve.estimate(Sample.of(training), [estimand])[0])
        lent, gamma = with_donors(training, call.seed), estimand.horizon.gamma
        return evaluate_with_regressor(estimand.policy, lent, self.regressor, gamma, call.seed)


def row_folds(rows: Transitions, count: int, seed: int) -> list[Bools]:
    """Return the rows of each fold: random subjects, or random runs of rows if those are few.

    One stretch of time for each fold would have the critic extrapolate whatever drifts.
    """
    if len(np.unique(rows.subject)) < 2 * count:
        run = np.clip(len(rows) // (_LEAST_RUNS * count), 1, _LONGEST_RUN)
        rows = replace(rows, subject=np.arange(len(rows)) // run)
    return folds_of(rows, count, seed, by_subject=True)


def source_of(regressor: Any) -> str:
    return "the sieve" if regressor is None else type(regressor).__name__
