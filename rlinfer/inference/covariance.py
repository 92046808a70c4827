"""Covariances and degrees of freedom, from sums of the powers of the influences."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.bellman import lstd

# A standard error below this share of the numbers behind it is nothing but rounding.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Powers:
    """Σψₐψᵦ, Σψₐ²ψᵦ² and Σψₐ³ψᵦ, which give Σψ² and Σψ⁴ for any contrast of two estimates."""

    second: Floats
    squares: Floats
    cubes: Floats

    @classmethod
    def of(cls, influence: Floats) -> "Powers":
        """Sum over influences of shape (units, estimates)."""
        squared = np.square(influence)
        return cls(
            second=lstd.variance(influence),
            squares=squared.T @ squared,
            cubes=(squared * influence).T @ influence,
        )

    @classmethod
    def of_each(cls, influence: Floats, joint: bool) -> "Powers":
        """Sum what each estimate needs alone, and for `joint` intervals the covariances too.

        That is linear in the number of estimates, but serves no contrast of two of them.
        """
        squared = np.square(influence)
        fourth = np.diag(np.einsum("ij,ij->j", squared, squared))
        second = lstd.variance(influence) if joint else np.diag(squared.sum(axis=0))
        return cls(second=second, squares=fourth, cubes=fourth)

    def times(self, factor: float) -> "Powers":
        """Return the sums over `factor` times as many such influences."""
        return Powers(factor * self.second, factor * self.squares, factor * self.cubes)

    def of_contrast(self, contrast: Floats) -> tuple[float, float]:
        """Return Σψ² and Σψ⁴ for a contrast of one or two of the estimates."""
        involved = np.flatnonzero(contrast)
        block = np.ix_(involved, involved)
        contrast = contrast[involved]
        squares = self.squares[block]
        second = contrast @ self.second[block] @ contrast
        squared = contrast**2
        cubed = contrast**3
        fourth = 4 * cubed @ self.cubes[block] @ contrast + 3 * squared @ squares @ squared
        # For one or two estimates the binomial theorem needs each ψₐ⁴ once; it is in there 7 times.
        return max(float(second), 0.0), float(fourth - 6 * squared**2 @ np.diag(squares))


@dataclass(frozen=True)
class Covariance:
    """The powers of the influences of single `rows`, and of `count` subjects or episodes.

    Influences are divided by `unit`, so that their fourth powers stay in range.
    """

    rows: Powers
    units: Powers
    count: int
    inflation: float
    unit: float

    @cached_property
    def matrix(self) -> Floats:
        """The estimates' covariance matrix."""
        return (self.rows.second + self.inflation * self.units.second) * self.unit**2

    def degrees_of_freedom(self, contrast: Floats) -> float:
        """Return Satterthwaite's; for three or more terms, the least among them and their pairs."""
        involved = np.flatnonzero(contrast)
        if len(involved) > 2:
            basis = np.eye(len(contrast))
            pairs = (basis[a] - basis[b] * (a != b) for a in involved for b in involved if a <= b)
            return min(map(self.degrees_of_freedom, pairs))
        rows = self.rows.of_contrast(contrast)
        units = self.units.of_contrast(contrast)
        return float(satterthwaite(rows, units, self.count, self.inflation))


def satterthwaite(rows: Any, units: Any, count: int, inflation: float) -> Any:
    """Return the degrees of freedom, given Σψ² and Σψ⁴ for rows and for `count` larger units.

    The rows' part has (Σψ²)²/Σψ⁴ of them, and the units' part count − 1, or fewer if a few
    units carry it. Their kurtosis is noisy, so it is taken halfway to the normal's.
    """
    count = max(count, 2)
    normal = units[0] ** 2 / (count - 1)
    observed = (units[1] - units[0] ** 2 / count) / 2
    noise = np.maximum(normal, (normal + observed) / 2)
    noise = np.maximum(rows[1], 0.0) + inflation**2 * noise
    with np.errstate(divide="ignore", invalid="ignore"):
        df = np.divide((rows[0] + inflation * units[0]) ** 2, noise)
    return np.where(noise > 0, np.maximum(df, 1.0), np.inf)
