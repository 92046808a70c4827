"""The sieve on a dose, written row by row from its equations. It shares no code with rlinfer.

The table has the columns id, t, s, a and r, and each subject's last row has no reward. `phi` takes
a row and a dose, and `policy` takes a row and gives a dose. Each function returns the value, and
its variance.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tests.naive import kron
from tests.naive_panel import NaivePanel, _dummies


def _steps(table):
    """List each row with the next, and the first rows."""
    steps, starts = [], []
    for _, own in table.sort_values(["id", "t"]).groupby("id"):
        rows = own.to_dict("records")
        starts.append(rows[0])
        steps += pairwise(rows)
    return steps, starts


def _matrices(steps, phi, policy):
    xi = np.array([phi(row, row["a"]) for row, _ in steps])
    ahead = np.array([phi(after, policy(after)) for _, after in steps])
    return xi, ahead, np.array([row["r"] for row, _ in steps])


def discounted(table, phi, policy, gamma, hc2=False):
    steps, starts = _steps(table)
    xi, ahead, y = _matrices(steps, phi, policy)
    D = xi - gamma * ahead
    inverse = np.linalg.inv(xi.T @ D)
    beta = inverse @ xi.T @ y
    first = np.array([phi(row, policy(row)) for row in starts])
    psi = xi @ inverse.T @ first.mean(axis=0) * (y - D @ beta)
    if hc2:
        psi /= np.sqrt(1 - np.einsum("ij,jk,ik->i", D, inverse, xi))
    values = first @ beta
    return values.mean(), psi @ psi + values.var(ddof=int(hc2)) / len(values)


def average(table, phi, policy):
    """Add the mean of ξ to D, at γ = 1."""
    xi, ahead, y = _matrices(_steps(table)[0], phi, policy)
    mean = xi.mean(axis=0)
    D = xi - ahead + mean
    beta = np.linalg.solve(xi.T @ D, xi.T @ y)
    psi = xi @ np.linalg.solve(D.T @ xi, mean) * (y - D @ beta)
    return mean @ beta, psi @ psi


def finite(table, phi, policy, horizon, by_stage=False):
    """Regress backwards, on all the rows or on each stage's own; then carry the weights on."""
    steps, starts = _steps(table)
    fits = []
    beta = None
    for stage in reversed(range(horizon)):
        own = [pair for pair in steps if pair[0]["t"] == stage or not by_stage]
        xi, ahead, y = _matrices(own, phi, policy)
        target = y if beta is None else y + ahead @ beta
        beta = np.linalg.lstsq(xi, target, rcond=None)[0]
        fits.insert(0, (own, xi, ahead, target - xi @ beta))
    first = np.array([phi(row, policy(row)) for row in starts])
    u = first.mean(axis=0)
    psi = {}
    for own, xi, ahead, residuals in fits:
        weights = xi @ np.linalg.solve(xi.T @ xi, u)
        for (row, _), term in zip(own, weights * residuals, strict=True):
            psi[row["id"], row["t"]] = psi.get((row["id"], row["t"]), 0.0) + term
        u = ahead.T @ weights
    values = first @ beta
    return values.mean(), sum(x * x for x in psi.values()) + values.var() / len(values)


@dataclass
class NaiveDosePanel(NaivePanel):
    """Q is linear in s, and its intercept and slope are quadratic in the dose."""

    reads_dose: bool = True

    def __post_init__(self):
        records = self.table.sort_values(["id", "t"]).to_dict("records")
        # No two rows have the same state, so a state tells its row.
        self.row_of = {row["s"]: row for row in records}
        super().__post_init__()
        if "id" in self.absorb and self.reads_dose:
            self.xi = np.hstack([self.xi, self._innovations()])
            self.ahead = np.pad(self.ahead, ((0, 0), (0, 3)))
            self.starts = np.pad(self.starts, ((0, 0), (0, 3)))

    def _as_columns(self, doses):
        """An earlier dose acts through a natural spline with four knots, in truncated powers."""
        *knots, last = np.quantile([row["a"] for row in self.rows], np.linspace(0.05, 0.95, 4))
        beyond = np.maximum(doses - last, 0) ** 3
        d = [(np.maximum(doses - knot, 0) ** 3 - beyond) / (last - knot) for knot in knots]
        return np.column_stack([doses, d[0] - d[2], d[1] - d[2]])

    def _innovations(self):
        """Regress the next dose's spline on this one's and both states, with the jackknife."""
        kept = self.length >= self.forward_below
        now = self._as_columns(np.array([row["a"] for row in self.rows]))
        W = np.hstack([now, [[row["s"], row["next"]] for row in self.rows]])
        later = self._as_columns(np.array([self.row_of[row["next"]]["a"] for row in self.rows]))
        slopes = 0
        for scale, halves in [(2, False), (-1, True)]:
            runs = 2 * self.subject + (halves & (2 * self.index >= self.length))
            X = np.hstack([W, _dummies(runs), self._times()])[kept]
            slopes = slopes + scale * np.linalg.lstsq(X, later[kept], rcond=None)[0][:5]
        left = later - W @ slopes
        means = np.array([left[self.subject == i].mean(axis=0) for i in self.subject])
        return kept[:, None] * (left - means)

    def _times(self):
        return _dummies(np.array([row["t"] for row in self.rows]))

    def _instrument(self, trace, halves, has_constant):
        """Take the times' effects out of ξ before it is traced."""
        whole = self.xi
        if "t" in self.absorb:
            times = self._times()
            effects = np.hstack([times, _dummies(self.subject)])
            drift = times @ np.linalg.lstsq(effects, whole, rcond=None)[0][: times.shape[1]]
            self.xi = whole - drift + np.average(drift, axis=0)
        Z = super()._instrument(trace, halves, has_constant)
        self.xi = whole
        return Z

    def _basis(self, s, dose):
        return kron([1.0, dose, dose**2], [1.0, s])

    def _under_policy(self, s):
        return self._basis(s, self.policy(self.row_of[s]))
