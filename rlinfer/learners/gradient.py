"""Greedy gradient Q-learning."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rlinfer.arguments import whole_number
from rlinfer.arrays import Floats, Ints
from rlinfer.design.basis import Basis, Cells
from rlinfer.design.basis.span import Span
from rlinfer.design.horizons import Horizon
from rlinfer.design.table.transitions import Transitions
from rlinfer.learners.fitted_q import FQI
from rlinfer.learners.q_function import QFunction, best_actions
from rlinfer.learners.regressions import SieveRegression
from rlinfer.policies import Policy


@dataclass(frozen=True)
class GGQ:
    """Greedy gradient Q-learning: minimise the projected Bellman error on the sieve.

    The error is ‖Σδξ‖² in the inverse Gram norm, with δ = Y + γ·max Q(X′, a) − Q(X, A).

    Parameters
    ----------
    max_iter : int
        The most evaluations of the error.

    Examples
    --------
    >>> GGQ(max_iter=50)
    GGQ(max_iter=50)
    """

    max_iter: int = 100
    title: ClassVar[str] = "greedy gradient Q-learning"

    def __post_init__(self) -> None:
        whole_number("max_iter", self.max_iter)

    def learn(self, rows: Transitions, basis: Basis | Cells, gamma: float, seed: int) -> QFunction:
        from scipy.optimize import least_squares

        if isinstance(basis, Cells):
            # On a table the error is zero exactly at the fixed point of Q-iteration.
            return FQI().learn(rows, basis, gamma, seed)
        error = _ProjectedError(rows, basis)
        found = least_squares(error.residuals, error.start, error.jacobian, max_nfev=self.max_iter)
        return QFunction(error.regression, [error.model(found.x)], found.success, 1e-9 * error.unit)

    def _plan(self, rows: Transitions, basis: Basis | Cells, horizon: Horizon, seed: int) -> Policy:
        """Given the next step's values, the regression has no projected error."""
        return FQI()._plan(rows, basis, horizon, seed)


class _ProjectedError:
    """The error in coordinates θ in which each action's Gram matrix is the identity."""

    def __init__(self, rows: Transitions, basis: Basis) -> None:
        self.rows, self.regression = rows, SieveRegression(basis)
        self.discount, self.available = rows.discount, rows.states.available()
        self.unit = float(rows.reward.std()) or 1.0
        self.prior = rows.reward.mean() / (1 - self.discount.mean())
        self.predict = self.regression.predictor(rows.states)
        self.spans, here, self.ahead = [], [], []
        for action, sieve in enumerate(basis.by_action):
            features = sieve.features(rows.states)
            own = features[:, rows.current] * (rows.action == action)
            weighted = own * rows.weight if np.ndim(rows.weight) else own
            self.spans.append(span := Span.of(weighted @ own.T))
            here.append(span.basis.T @ weighted)
            self.ahead.append(span.basis.T @ features[:, rows.following])
        self.here = np.vstack(here)
        self.ends = np.cumsum([len(block) for block in here])[:-1]
        self.start = self.here @ (rows.reward + self.discount * self.prior) / self.unit

    def model(self, theta: Floats) -> list[tuple[Span, Floats]]:
        blocks = zip(self.spans, np.split(theta * self.unit, self.ends), strict=True)
        return [(span, span.basis @ block) for span, block in blocks]

    def residuals(self, theta: Floats) -> Floats:
        values = self._greedy(theta)[1]
        targets = self.rows.reward + self.discount * np.where(np.isnan(values), self.prior, values)
        residuals: Floats = self.here @ targets / self.unit - theta
        return residuals

    def jacobian(self, theta: Floats) -> Floats:
        best, values = self._greedy(theta)
        weight = self.discount * ~np.isnan(values)
        ahead = np.vstack([block * (weight * (best == a)) for a, block in enumerate(self.ahead)])
        jacobian: Floats = self.here @ ahead.T - np.eye(len(theta))
        return jacobian

    def _greedy(self, theta: Floats) -> tuple[Ints, Floats]:
        q_values, following = self.predict(self.model(theta)), self.rows.following
        best = best_actions(q_values, self.available, 0.0)[following]
        return best, q_values[following, best]
