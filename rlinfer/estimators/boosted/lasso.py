"""The penalised linear model of the stack."""

from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.estimators.boosted.observations import Observations, gains

# The penalties, for an outcome and regressors of variance 1. The first leaves only the mean.
_PENALTIES = np.geomspace(1, 0.002, 15)


@dataclass(frozen=True)
class Lasso:
    """A linear model, whose `penalty` is a position among those that are tried."""

    intercept: float
    slopes: Floats
    penalty: int

    @classmethod
    def fit(cls, X: Floats, rows: Observations, penalty: int) -> "Lasso":
        """Regress the outcome of some `rows` on the columns of X."""
        return _path(X, rows, penalty + 1)[-1]

    @classmethod
    def tuned(
        cls, X: Floats, rows: Observations, X_held_out: Floats, held_out: Observations
    ) -> "Lasso":
        """Return the fit with the least error on the `held_out` rows, or else their mean."""
        lassos = _path(X, rows, len(_PENALTIES))
        errors = np.array([held_out.squared_errors(own.predict(X_held_out)) for own in lassos])
        best = int(errors.sum(axis=1).argmin())
        return lassos[best if gains(errors[0], errors[best]) else 0]

    def predict(self, X: Floats) -> Floats:
        """Return the fitted values."""
        return np.asarray(self.intercept + X @ self.slopes)


def _path(X: Floats, rows: Observations, count: int) -> list[Lasso]:
    """Fit the lasso with each of the first `count` penalties."""
    from sklearn.linear_model import lasso_path

    shares = rows.weight / (rows.weight.sum() or 1.0)
    mean = float(shares @ rows.outcome)
    spread = np.sqrt(shares @ np.square(rows.outcome - mean))
    only_mean = Lasso(mean, np.zeros(X.shape[1]), penalty=0)
    if count == 1 or not spread > 1e-9 * abs(mean):
        return [only_mean]

    roots = np.sqrt(len(shares) * shares)
    centres = shares @ X
    standard = X - centres
    standard *= roots[:, None]
    spreads = np.sqrt(np.einsum("ij,ij->j", standard, standard) / len(X))
    spreads[spreads <= 1e-9 * np.abs(centres)] = np.inf
    standard /= spreads
    y = roots * (rows.outcome - mean) / spread
    _, path, _ = lasso_path(
        standard,
        y,
        alphas=_PENALTIES[1:count],
        precompute=standard.T @ standard,
        Xy=standard.T @ y,
        check_input=False,
        copy_X=False,
        tol=1e-3,
        max_iter=100_000,
    )
    each = enumerate(spread * path.T / spreads, start=1)
    return [only_mean, *(Lasso(mean - float(centres @ own), own, at) for at, own in each)]
