"""Which of the state's columns bend or interact, and what each model is then given.

Among many columns, trees stop early, since their splits on noise cost more than the next true split
gains. So they get a shortlist. A column is on it if it matters for the reward, for the later
rewards or for the action, as in double selection.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from rlinfer.arrays import Floats, Ints
from rlinfer.estimators.boosted.lasso import Lasso
from rlinfer.estimators.boosted.observations import Observations, Regressors, gains
from rlinfer.estimators.boosted.trees import Trees

LEADING = 8
_MAX_SELECTED = 24
_SCREENING_TREES = Trees(leaves=12, count=40)
# Shuffling a column must raise the error by so many standard errors, on so many held-out rows.
_MIN_RISE = 2.0
_MAX_SHUFFLED = 2_000
# The chance that any product of two columns is taken to matter when none does.
_PRODUCT_LEVEL = 0.05
# The lasso has the state's products with the setting if there are at most so many.
_MAX_PRODUCTS = 300
# It has a bend at each of these quantiles of a leading column.
_KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class Shortlist:
    """Positions among the state's columns, from the one that matters most.

    Attributes
    ----------
    ranked : int array
        All the columns: first those that are selected, and then the rest by their slopes.
    selected : int
        How many were seen to bend or interact.
    centres, spreads, knots
        The mean, the standard deviation and some quantiles of each of the `leading` columns.
    """

    ranked: Ints
    selected: int
    centres: Floats
    spreads: Floats
    knots: Floats

    @classmethod
    def of(cls, regressions: Iterable[Observations], state: Floats) -> "Shortlist":
        """Screen the columns of the `state` in each of some regressions."""
        nonlinear, linear = np.max([_shares_explained(rows) for rows in regressions], axis=0)
        ranked = np.lexsort((-linear, -nonlinear))
        leading = state[:, ranked[:LEADING]]
        centres = leading.mean(axis=0)
        spreads = np.where(np.ptp(leading, axis=0) > 0, leading.std(axis=0), 1.0)
        knots = np.quantile((leading - centres) / spreads, _KNOTS, axis=0)
        selected = min(int(np.count_nonzero(nonlinear)), _MAX_SELECTED)
        return cls(ranked, selected, centres, spreads, knots)

    def for_lasso(self, regressors: Regressors) -> Floats:
        """Return the state's lines, then the other lines, and the leading bends and products."""
        leading = self._leading(regressors)
        first, second = np.triu_indices(leading.shape[1], k=1)
        bends = [np.maximum(leading - knot, 0) for knot in self.knots]
        return np.hstack([_lines(regressors), *bends, leading[:, first] * leading[:, second]])

    def for_trees(self, regressors: Regressors) -> Floats:
        """Return the selected columns and the setting, and how each two leading columns combine.

        With their sum, their difference and their product, a boundary that runs across the axes
        takes one split, and not a staircase of them.
        """
        selected = regressors.state[:, self.ranked[: self.selected]]
        leading = self._leading(regressors)[:, : self.selected]
        first, second = (leading[:, at] for at in np.triu_indices(leading.shape[1], k=1))
        pairs = [first + second, first - second, first * second]
        return np.hstack([selected, regressors.setting, *pairs])

    def _leading(self, regressors: Regressors) -> Floats:
        leading = regressors.state[:, self.ranked[:LEADING]]
        return np.asarray((leading - self.centres) / self.spreads)


def _lines(regressors: Regressors) -> Floats:
    """Return the state, the setting, and their products if those are few enough."""
    state = regressors.state
    setting = regressors.setting
    is_few = state.shape[1] * setting.shape[1] <= _MAX_PRODUCTS
    products = [column[:, None] * state for column in setting.T] if is_few else []
    return np.hstack([state, setting, *products])


def _shares_explained(rows: Observations) -> tuple[Floats, Floats]:
    """Return how much of the outcome each column explains: beyond a line, and by its line.

    Trees find steps, but miss a product whose factors do nothing alone. So products are tested too.
    """
    state = rows.regressors.state
    training, held_out = rows.split(0)
    if not (len(training) and len(held_out) and np.ptp(rows.outcome) > 0):
        return np.zeros(state.shape[1]), np.zeros(state.shape[1])
    X = _lines(rows.regressors)
    lasso = Lasso.tuned(X[rows.fold != 0], training, X[rows.fold == 0], held_out)
    left = rows.less(lasso.predict(X))
    linear = np.square(lasso.slopes[: state.shape[1]]) * state.var(axis=0)
    nonlinear = np.maximum(_by_shuffling(*left.split(0)), _by_products(left))
    # Each is measured against the noise, which is at least the rounding of the outcome.
    noise = max(left.outcome.var(), 1e-12 * rows.outcome.var())
    return nonlinear / noise, linear / noise


def _by_shuffling(training: Observations, held_out: Observations) -> Floats:
    """Return how much the trees' held-out error rises if each column is taken from other rows."""
    trees = _SCREENING_TREES.fit(training.regressors.written_out(), training)
    held_out = held_out.take(np.arange(0, len(held_out), len(held_out) // _MAX_SHUFFLED + 1))
    X = held_out.regressors.written_out()
    errors = held_out.squared_errors(trees.predict(X))
    rises = np.zeros(held_out.regressors.state.shape[1])
    for column in range(len(rises)):
        shuffled = X.copy()
        shuffled[:, column] = np.roll(X[:, column], len(X) // 2)
        worse = held_out.squared_errors(trees.predict(shuffled))
        if gains(worse, errors, _MIN_RISE):
            rises[column] = (worse - errors).sum() / held_out.weight.sum() / 2
    return rises


def _by_products(rows: Observations) -> Floats:
    """Return the most variance that a significant product with each column explains."""
    state = rows.regressors.state - rows.regressors.state.mean(axis=0)
    e = rows.weight / rows.weight.mean() * (rows.outcome - rows.outcome.mean())
    squares = np.square(state)
    scores = (state * e[:, None]).T @ state
    variances = (squares * np.square(e)[:, None]).T @ squares
    tests = len(scores) * (len(scores) + 1) / 2
    is_significant = np.square(scores) > special.chdtri(1, _PRODUCT_LEVEL / tests) * variances
    explained = np.square(scores) / np.maximum(squares.T @ squares, 1e-300) / len(e)
    return np.asarray((explained * is_significant).max(axis=1))
