"""Score tests of terms that a fit leaves out.

A residual must be unrelated to whatever was known when its action was chosen. So for any such z,
Σz·e is a sum of martingale differences, once the estimated β is allowed for.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.bellman import lstd
from rlinfer.data import Sample, Transitions, add_up
from rlinfer.data.transitions import by_chunk, pieces
from rlinfer.estimands.horizons import Horizon
from rlinfer.estimators.sieve.solution import SieveQ

# Residuals below this share of the rewards' range are rounding.
_ROUNDING = 1e-9
# A term with less than this share of its variance left is one that the fit holds already.
_HELD = 1e-6


@dataclass(frozen=True)
class ScoreTest:
    """The scores Σz·e of some terms z, and their covariance.

    Attributes
    ----------
    total : array of shape (terms,)
        The scores, adjusted for the estimated β.
    robust : array of shape (terms, terms)
        Their heteroskedasticity-robust covariance.
    pooled : array of shape (terms, terms)
        Their covariance if all the residuals had one variance.
    raw : array of shape (terms,)
        The diagonal of `pooled` before the adjustment for β.
    """

    total: Floats
    robust: Floats
    pooled: Floats
    raw: Floats

    @classmethod
    def of(cls, solution: SieveQ, rows: Transitions, e: Floats, terms: Floats) -> "ScoreTest":
        """Score the `terms`, of shape (terms, rows), against the residuals `e` of a `solution`."""
        # Products with the features pick out rows, so each row's terms must lie together.
        weighted = np.multiply(terms.T, np.reshape(rows.weight, (-1, 1)), order="C")
        gradient = add_up(solution.D(chunk).T @ own for chunk, own in pieces(rows, weighted))
        d = lstd.representer(solution.S, gradient)
        variance = np.mean(np.square(e))

        def of_chunk(chunk: Transitions, at: Ints) -> ScoreTest:
            own = weighted[at[0] : at[-1] + 1]
            adjusted = own - lstd.weights(solution.Z(chunk), d)
            influence = lstd.influence(adjusted, e[at])
            return cls(
                total=e[at] @ adjusted,
                robust=lstd.variance(influence),
                pooled=variance * (adjusted.T @ adjusted),
                raw=variance * np.einsum("ij,ij->j", own, own),
            )

        return add_up(of_chunk(chunk, at) for chunk, at in pieces(rows, np.arange(len(rows))))

    def p_value(self, chosen: Bools) -> float:
        """Test the `chosen` terms.

        It is the larger of two p-values, since with rare rewards the robust covariance can be far
        too small.
        """
        p_values = []
        for covariance in (self.robust, self.pooled):
            statistic, df = self._chi_square(covariance, chosen)
            p_values.append(special.chdtrc(df, statistic) if df else 1.0)
        return float(max(p_values))

    def upper_p_value(self, chosen: Bools) -> float:
        """Test one term against a positive coefficient alone."""
        return self.p_value(chosen) / 2 if self.total[chosen].sum() > 0 else 1.0

    def slopes(self, chosen: Bools, e: Floats) -> Floats:
        """Return the coefficients that the `chosen` terms would have if the fit included them."""
        scale = self._scale(chosen)
        scaled = self.pooled[np.ix_(chosen, chosen)] * np.outer(scale, scale)
        inverse = np.linalg.pinv(scaled, _HELD, hermitian=True)
        return np.asarray(np.mean(np.square(e)) * scale * (inverse @ (scale * self.total[chosen])))

    def _chi_square(self, covariance: Floats, chosen: Bools) -> tuple[float, int]:
        """Return the statistic, and its degrees of freedom."""
        scale = self._scale(chosen)
        scaled = covariance[np.ix_(chosen, chosen)] * np.outer(scale, scale)
        variances, directions = np.linalg.eigh(scaled)
        kept = variances > _HELD
        standard = (scale * self.total[chosen]) @ directions[:, kept] / np.sqrt(variances[kept])
        return float(standard @ standard), len(standard)

    def _scale(self, chosen: Bools) -> Floats:
        """Return the factors that give the `chosen` scores a raw variance of 1."""
        raw = self.raw[chosen]
        return np.asarray(1 / np.sqrt(np.where(raw > 0, raw, np.inf)))


def residuals_of(solution: SieveQ, rows: Transitions, unit: float) -> Floats:
    """Return the residuals as shares of the `unit`, with 0 for those that are only rounding."""
    e = by_chunk(rows, solution.residuals) / unit
    return np.where(np.abs(e) < _ROUNDING, 0.0, e)


def rows_to_test(sample: Sample, horizon: Horizon) -> Sample:
    """Return the gathered rows, with the discount of the one equation that the tests need."""
    part = sample.gathered()
    stand_in = horizon.stand_in
    if stand_in is horizon:
        return part
    return part.cached(stand_in, lambda: stand_in.discounting(part))
