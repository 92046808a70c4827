"""A policy's Q-function from any regressor, in a few Bellman backups whatever the discount.

A backup regresses Y + g·V(X′) on the state. Plain iteration takes V from the last backup, and so
needs about 1/(1 − γ) of them. Here V is the mixture of all the backups so far that solves the
Bellman equation, as in a Krylov method: what changes slowly is extrapolated, not waited for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.bellman.censoring import with_donors
from rlinfer.data import States, Transitions
from rlinfer.estimands.estimand import Estimand
from rlinfer.learners.q_learning.q_function import QFunction
from rlinfer.learners.q_learning.regressions import UserRegression
from rlinfer.linalg.span import Span
from rlinfer.policies import Policy

MAX_BACKUPS = 5
# In standard deviations of the residuals. The weights correct what is left of the iteration.
_TOLERANCE = 0.1


@dataclass(frozen=True)
class RegressedQ:
    """Q for a policy. An action that had no data takes the `prior` value."""

    policy: Policy
    q_function: QFunction
    prior: float

    def values(self, states: States) -> Floats:
        """Return V(x) for each state."""
        values: Floats = (self.policy.probabilities(states) * self._q(states)).sum(axis=1)
        return values

    def taken(self, chunk: Transitions) -> Floats:
        """Return Q(X, A) for each transition."""
        return self._q(chunk.states)[chunk.current, chunk.action]

    def ahead(self, rows: Transitions) -> Floats:
        """Return V(X′) for each transition."""
        return self.values(rows.states)[rows.following]

    def _q(self, states: States) -> Floats:
        q_values = states.cached(self.q_function, lambda: self.q_function(states))
        return np.where(np.isnan(q_values), self.prior, q_values)


@dataclass(frozen=True)
class Backups:
    """Bellman backups by one `regression`. `tick` is called after each, for a progress bar."""

    regression: UserRegression
    tick: Callable[[], Any]

    def one(self, policy: Policy, rows: Transitions, ahead: Floats | float) -> RegressedQ:
        """Regress Y + g·`ahead` on the state, for each action."""
        targets = rows.reward + rows.discount * ahead
        model = self.regression.fitter(rows)(targets)
        self.tick()
        prior = float(np.average(targets, weights=rows.row_weights))
        return RegressedQ(policy, QFunction(self.regression, [model], True, 0.0), prior)

    def settled(
        self, estimand: Estimand, rows: Transitions, folds: Sequence[Bools]
    ) -> list[RegressedQ]:
        """Return a Q-function from outside each fold: the last of its backups.

        The folds share only the mixture's few coefficients. Those come from held-out rows, since
        on its own rows a flexible regressor has fitted the noise.
        """
        policy = estimand.policy
        seed = self.regression.seed
        trainings = []
        for held in folds:
            training = rows.take(~held)
            needed = rows_with_weight(estimand, training)
            trainings.append(with_donors(training.take(needed), seed))
        if not rows.discount.any():
            return [self.one(policy, training, 0.0) for training in trainings]
        mixture = _Mixture(policy, [with_donors(rows.take(held), seed) for held in folds])
        found = [self.one(policy, training, mixture.level) for training in trainings]
        aheads: list[list[Floats]] = []
        while len(aheads) + 1 < MAX_BACKUPS and mixture.moves_with(found):
            aheads.append([q.ahead(training) for q, training in zip(found, trainings, strict=True)])
            found = [
                self.one(policy, training, mixture.of(own))
                for training, *own in zip(trainings, *aheads, strict=True)
            ]
        return found


def rows_with_weight(estimand: Estimand, rows: Transitions) -> Bools:
    """Mark the rows whose action the policy takes somewhere; or all, if there are no such rows."""

    def chances(states: States) -> Floats:
        return np.asarray(estimand.policy.probabilities(states).sum(axis=0))

    needed = (chances(rows.states) + estimand.reference.total(chances) > 0)[rows.action]
    return np.asarray(needed if needed.any() else ~needed)


class _Mixture:
    """A constant plus some backups, times the `beta` that solves the equation on held-out rows."""

    def __init__(self, policy: Policy, tests: Sequence[Transitions]) -> None:
        self.tests = tests
        self.reward = np.concatenate([rows.reward for rows in tests])
        self.discount = np.concatenate([rows.discount for rows in tests])
        sampling = np.concatenate([test.row_weights for test in tests])
        chances = [policy.probabilities(rows.states)[rows.current, rows.action] for rows in tests]
        self.weight = sampling * np.concatenate(chances)
        # Measuring from the mean reward's value makes every backup shift with the rewards.
        self.level = float(sampling @ self.reward / (sampling @ (1 - self.discount)))
        self.taken: list[Floats] = []
        self.ahead: list[Floats] = []
        self.beta: Floats = np.zeros(1)

    def of(self, backups: Sequence[Floats]) -> Floats:
        """Mix the values that each backup has at some rows."""
        mixed = self.beta[0] + self.beta[1:] @ (np.array(backups) - self.level)
        return np.asarray(self.level + mixed)

    def moves_with(self, backups: Sequence[RegressedQ]) -> bool:
        """Add a backup from each fold. Return whether the next one's targets would differ."""
        if not self.weight.any():
            return False
        before = self.of(self.ahead) if self.ahead else self.level
        pairs = list(zip(backups, self.tests, strict=True))
        self.taken.append(np.concatenate([q.taken(rows) for q, rows in pairs]))
        self.ahead.append(np.concatenate([q.ahead(rows) for q, rows in pairs]))
        self.beta = self._solved()
        onward = self.discount * self.of(self.ahead)
        residuals = self.reward + onward - self.of(self.taken)
        move = self._spread(onward - self.discount * before)
        return len(self.ahead) == 1 or move > _TOLERANCE * self._spread(residuals)

    def _solved(self) -> Floats:
        """Return the β for which Σ π·ξ·(Y + g·V(X′) − Q(X, A)) is zero, with the backups as ξ."""
        ones = np.ones(len(self.reward))
        xi = np.vstack([ones, np.array(self.taken) - self.level])
        U = np.vstack([ones, np.array(self.ahead) - self.level])
        whitening = Span.of((xi * self.weight) @ xi.T).basis
        Z = whitening.T @ xi * self.weight
        C = (Z * self.discount) @ U.T @ whitening
        b = Z @ self._excess
        # With no discount, the system is singular if none of the weighted rows ends.
        return np.asarray(whitening @ np.linalg.lstsq(np.eye(len(C)) - C, b, rcond=1e-9)[0])

    @property
    def _excess(self) -> Floats:
        """The rewards, less what the `level` accounts for."""
        return self.reward - (1 - self.discount) * self.level

    def _spread(self, values: Floats) -> float:
        return float(np.sqrt(np.cov(values, aweights=self.weight, ddof=0)))
