"""Fitted Q-evaluation: a fixed policy's Q-function from any regressor."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.learners.iteration import settled
from rlinfer.learners.q_function import QFunction
from rlinfer.learners.regressions import UserRegression
from rlinfer.learners.sweeps import UserSweeps
from rlinfer.policies import Policy

# What is left of the iteration is corrected by the weighted residuals, so it can stop early.
_TOLERANCE = 0.02


@dataclass(frozen=True)
class RegressedQ:
    """Q for a policy. An action that had no data takes the `prior` value."""

    policy: Policy
    q_function: QFunction
    prior: float

    def values(self, states: States) -> Floats:
        values: Floats = (self.policy.probabilities(states) * self._q(states)).sum(axis=1)
        return values

    def taken(self, chunk: Transitions) -> Floats:
        """Return Q(X, A) for each transition."""
        return self._q(chunk.states)[chunk.current, chunk.action]

    def _q(self, states: States) -> Floats:
        q_values = states.remembered(self.q_function, lambda: self.q_function(states))
        return np.where(np.isnan(q_values), self.prior, q_values)


def evaluate_with_regressor(
    policy: Policy, rows: Transitions, regressor: Any, gamma: float, seed: int
) -> RegressedQ:
    class Following(UserSweeps):
        def greedy(self, fitted: list[Any]) -> tuple[Floats, Any]:
            return np.where(shares > 0, shares * self.q_values(fitted), 0.0).sum(axis=1), None

    shares = policy.probabilities(rows.states).T
    sweeps = Following(UserRegression(regressor, seed), rows, [np.arange(len(rows))])
    return RegressedQ(policy, settled(sweeps, _TOLERANCE, None), sweeps.prior)
