"""Instrumental variables with a level for each cell, from sums over chunks.

Least squares is the case in which the regressors R are their own instruments Z. The coefficients
solve ΣwZe = 0, where e = Y − level − Rβ. Each cell's level makes the residuals of its `baseline`
rows add up to zero.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import add_up

# A column with less than this share of its size left, beside the earlier ones, adds nothing.
_NOTHING_LEFT = 1e-9
_ROUNDING = 1e-6


@dataclass(frozen=True)
class ColumnSums:
    """The sums of a regression that hold no outcome. Those of the cells have a row for each."""

    Z_R: Floats
    Z_squares: Floats
    R_squares: Floats
    cell_Z: Floats
    cell_R: Floats


@dataclass(frozen=True)
class RegressionSums:
    """All the sums of one regression."""

    columns: ColumnSums
    Z_Y: Floats
    cell_weight: Floats
    cell_Y: Floats


@dataclass(frozen=True)
class Equations:
    """The n rows that a chunk adds to a regression with p coefficients.

    Attributes
    ----------
    Y : array of shape (n, outcomes)
    R, Z : arrays of shape (n, p)
        The regressors, and the instrument of each.
    weight, cell : arrays of shape (n,)
    baseline : bool array of shape (n,), or True
        The rows from which each cell's level is taken.
    """

    Y: Floats
    R: Floats
    Z: Floats
    weight: Floats
    cell: Ints
    baseline: Bools | bool = True

    def sums(self, cells: int, columns: ColumnSums | None = None) -> RegressionSums:
        """Add up the rows, for so many `cells`. The sums of the `columns` may be known already."""
        in_baseline = cell_indicators(self.cell, self.weight * self.baseline, cells)
        return RegressionSums(
            columns=columns or self.column_sums(cells),
            Z_Y=((self.weight[:, None] * self.Y).T @ self.Z).T,
            cell_weight=in_baseline @ np.ones(len(self.cell)),
            cell_Y=in_baseline @ self.Y,
        )

    def column_sums(self, cells: int) -> ColumnSums:
        """Add up the regressors and instruments of the rows that have any weight."""
        at = np.flatnonzero(self.weight)
        weight = self.weight[at]
        R = self.R[at]
        Z = R if self.Z is self.R else self.Z[at]
        in_baseline = (self.weight * self.baseline)[at]
        # The squares only set the columns' scales, so they stay positive whatever the weights.
        return ColumnSums(
            Z_R=(Z.T * weight) @ R,
            Z_squares=np.abs(weight) @ np.square(Z),
            R_squares=np.abs(weight) @ np.square(R),
            cell_Z=cell_indicators(self.cell[at], weight, cells) @ Z,
            cell_R=cell_indicators(self.cell[at], in_baseline, cells) @ R,
        )

    def column_sums_after(self, weight: Floats, known: ColumnSums, cells: int) -> ColumnSums:
        """Return the `column_sums`, given those of the same columns under another `weight`.

        Neighbouring steps differ in few rows, so it is quicker to add up only the difference.
        """
        change = self.weight - weight
        if np.count_nonzero(change) >= np.count_nonzero(self.weight):
            return self.column_sums(cells)
        return add_up([known, replace(self, weight=change).column_sums(cells)])


def cell_indicators(cell: Ints, weight: Floats, cells: int) -> sparse.csc_array:
    """Return the matrix that adds up weighted rows by their cell."""
    return sparse.csc_array((weight, cell, np.arange(len(cell) + 1)), shape=(cells, len(cell)))


@dataclass(frozen=True, eq=False)
class Regression:
    """A solved regression. A column that adds nothing to those before it has the coefficient 0.

    Attributes
    ----------
    coefficients : array of shape (p, outcomes)
    levels : array of shape (cells, outcomes)
    moments, inverse : arrays of shape (p, p)
        ΣwZRᵀ within the cells, and its inverse on the columns that are `kept`.
    kept : bool array of shape (p,)
    cell_weight, cell_Z, cell_R : arrays with a row for each cell
        The weight of its baseline rows, and the sums of Z and R divided by that.
    """

    coefficients: Floats
    levels: Floats
    moments: Floats
    inverse: Floats
    kept: Bools
    cell_weight: Floats
    cell_Z: Floats
    cell_R: Floats

    @classmethod
    def of(cls, sums: RegressionSums, ridge: float = 0.0) -> "Regression":
        """Solve the equations, with any `ridge` penalty on the coefficients."""
        columns = sums.columns
        weight = np.where(sums.cell_weight > 0, sums.cell_weight, np.inf)[:, None]
        cell_R = columns.cell_R / weight
        moments = columns.Z_R - columns.cell_Z.T @ cell_R + ridge * np.eye(len(columns.Z_R))
        scale = np.outer(_sizes(columns.Z_squares), _sizes(columns.R_squares))
        kept = _informative(moments / scale)
        inverse = _inverse_on(moments, scale, kept)
        coefficients, levels = _solution(sums, inverse)
        return cls(
            coefficients=coefficients,
            levels=levels,
            moments=moments,
            inverse=inverse,
            kept=kept,
            cell_weight=weight[:, 0],
            cell_Z=columns.cell_Z / weight,
            cell_R=cell_R,
        )

    def penalised(self, sums: RegressionSums, penalty: Floats, free: Ints) -> "Regression":
        """Add βᵀ·`penalty`·β to the squared errors, giving up the `free` columns' equations."""
        columns = sums.columns
        scale = np.outer(_sizes(columns.Z_squares), _sizes(columns.R_squares))
        is_exact = self.kept.copy()
        is_exact[free] = False
        # These are the changes of the coefficients that leave the other equations solved.
        directions = self.inverse - _inverse_on(self.moments, scale, is_exact)
        inverse = np.linalg.solve(np.eye(len(penalty)) + directions @ penalty, self.inverse)
        coefficients, levels = _solution(sums, inverse)
        return replace(self, coefficients=coefficients, levels=levels, inverse=inverse)

    def unidentified(self, combination: Floats) -> Bools:
        """Mark the columns that were left out, and on which a `combination` of them all depends."""
        missed = combination - combination @ self.inverse @ self.moments
        return np.asarray(~self.kept & (np.abs(missed) > _ROUNDING * np.abs(combination).max()))

    def residuals(self, rows: Equations) -> Floats:
        """Return each row's residuals, with a column for each outcome."""
        return np.asarray(rows.Y - self.levels[rows.cell] - rows.R @ self.coefficients)

    def weights(self, rows: Equations, combinations: Floats) -> Floats:
        """Return the weight of each row's outcome in each row of `combinations` of coefficients."""
        directions = (combinations @ self.inverse).T
        in_cell = (self.cell_Z @ directions)[rows.cell]
        in_baseline = rows.weight * rows.baseline
        return np.asarray(
            rows.weight[:, None] * (rows.Z @ directions) - in_baseline[:, None] * in_cell
        )

    def leverage(self, rows: Equations, counts: Bools) -> Floats:
        """Return the weight of each row's outcome in its own fit, where that `counts`."""
        at = np.flatnonzero(counts)
        cell = rows.cell[at]
        in_baseline = rows.weight * rows.baseline
        Z = rows.weight[at, None] * rows.Z[at] - in_baseline[at, None] * self.cell_Z[cell]
        leverage = in_baseline / self.cell_weight[rows.cell]
        leverage[at] += np.einsum("ij,ij->i", Z @ self.inverse.T, rows.R[at] - self.cell_R[cell])
        return np.asarray(leverage.clip(min=0))


def _inverse_on(moments: Floats, scale: Floats, kept: Bools) -> Floats:
    """Invert the block of the `kept` columns, and leave zeros elsewhere."""
    block = np.ix_(kept, kept)
    inverse = np.zeros_like(moments)
    inverse[block] = np.linalg.inv(moments[block] / scale[block]) / scale[block].T
    return inverse


def _solution(sums: RegressionSums, inverse: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients, and the cells' levels."""
    weight = np.where(sums.cell_weight > 0, sums.cell_weight, np.inf)[:, None]
    cell_Y = sums.cell_Y / weight
    coefficients = inverse @ (sums.Z_Y - sums.columns.cell_Z.T @ cell_Y)
    return coefficients, cell_Y - sums.columns.cell_R @ coefficients / weight


def _sizes(squares: Floats) -> Floats:
    """Return each column's length. One that is nothing but rounding must not be scaled up."""
    is_rounding = squares <= _NOTHING_LEFT**2 * squares.max(initial=0)
    return np.sqrt(np.where(is_rounding, squares.max(initial=0) or 1.0, squares))


def _informative(moments: Floats) -> Bools:
    """Mark each pair of a regressor and an instrument that adds something to those before it."""
    left = moments.copy()
    kept = np.zeros(len(left), dtype=bool)
    for index in range(len(left)):
        pivot = left[index, index]
        if abs(pivot) > _NOTHING_LEFT:
            kept[index] = True
            rest = slice(index + 1, None)
            left[rest, rest] -= left[rest, index, None] * (left[index, rest] / pivot)
    return kept
