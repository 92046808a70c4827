"""A sparse regression on lines, steps and their products, by componentwise boosting.

Each round takes the term that best explains the residuals, against its own standard error, and
adds half of its coefficient. It stops when no term stands out from the noise. So a lone moderator
is found among many variables, and nothing is tuned.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.data.runs import run_starts

_LEARNING_RATE = 0.5
_MAX_ROUNDS = 60
# A term must lie so many standard errors from zero. Products are many more, and so need more.
_MIN_Z = 3.0
_MIN_Z_OF_A_PRODUCT = 4.0
# So many of the terms that are chosen first may be multiplied by a further factor.
_MAX_PARENTS = 6
_CUTS = np.arange(1, 10) / 10
# A line is flat beyond these quantiles, so that an outlier cannot tilt it.
_ENDS = (0.01, 0.99)
_MAX_LEVELS = 30
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Factor:
    """A function of one `variable`: itself within `low` and `high`, or whether it is within."""

    variable: int
    low: float
    high: float
    is_line: bool = False
    mean: float = 0.0

    def at(self, x: Floats) -> Floats:
        """Evaluate it at some values of its variable, less its `mean`."""
        if self.is_line:
            return np.asarray(x.clip(self.low, self.high) - self.mean)
        return np.asarray(((self.low <= x) & (x <= self.high)) - self.mean)


Term = tuple[Factor, ...]


@dataclass(frozen=True)
class Regression:
    """A sum of `terms` times their coefficients, with no intercept."""

    terms: dict[Term, float]

    @property
    def variables(self) -> list[int]:
        """The positions of the variables that it reads."""
        return sorted({factor.variable for term in self.terms for factor in term})

    def at(self, X: Floats) -> Floats:
        """Predict for X, of shape (variables, states). Equal states get exactly equal numbers."""
        total = np.zeros(X.shape[1])
        for term, coefficient in self.terms.items():
            total += coefficient * _product(term, X)
        return total

    def changes(self, X: Floats, variable: int, values: Iterable[float]) -> Iterator[Floats]:
        """Yield the change in each state's prediction if one variable had each of some values."""
        reading = [term for term in self.terms if any(f.variable == variable for f in term)]
        part = Regression({term: self.terms[term] for term in reading})
        before = part.at(X)
        changed = X.copy()
        for value in values:
            changed[variable] = value
            yield part.at(changed) - before


def factors_of(X: Floats, are_labels: Sequence[bool]) -> list[Factor]:
    """List each variable's line and its steps at the deciles, or else its commonest labels."""
    factors = []
    for variable, x in enumerate(X):
        levels, counts = np.unique(x, return_counts=True)
        if len(levels) < 2:
            continue
        if are_labels[variable]:
            commonest = levels[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]]
            factors += [Factor(variable, level, level) for level in commonest]
            continue
        cuts = levels if len(levels) <= len(_CUTS) else np.quantile(x, _CUTS, method="lower")
        factors += [Factor(variable, -np.inf, cut) for cut in np.unique(cuts) if cut < levels[-1]]
        if len(levels) > 2:
            low, high = np.quantile(x, _ENDS)
            factors.append(Factor(variable, low, high, is_line=True))
    return factors


@dataclass(frozen=True)
class Booster:
    """The regressions on some `factors` of X, and on their products.

    Attributes
    ----------
    X : ndarray, shape (variables, rows)
    factors : sequence of Factor
    units : ndarray, shape (rows,)
        The label of each row's run of dependent rows.
    """

    X: Floats
    factors: Sequence[Factor]
    units: Ints

    def fit(self, y: Floats, noise: Floats, weights: Floats, start: Regression) -> Regression:
        """Go on from a `start`, with standard errors from the part of `y` that is `noise`.

        If the start has no term, the best one is taken even if it does not stand out.
        """
        if not (self.factors and weights.any()):
            return start
        X = self.X
        weights = weights / weights.sum()
        factors = [_centred(factor, X, weights) for factor in self.factors]
        columns = np.array([factor.at(X[factor.variable]) for factor in factors])
        noise = noise - weights @ noise
        families = [_Family.of((), X, columns, noise, weights, self.units)]
        terms = self._rescaled(start, y, noise, weights)
        residuals = y - Regression(terms).at(X)
        for _ in range(_MAX_ROUNDS):
            residuals -= weights @ residuals
            parents = np.array([family.values for family in families])
            scores = (parents * (weights * residuals)) @ columns.T
            strengths = np.abs(scores) / np.array([family.thresholds for family in families])
            row, column = np.unravel_index(strengths.argmax(), strengths.shape)
            if strengths[row, column] <= (1 if terms else _ROUNDING):
                break
            term = (*families[row].parent, factors[column])
            if term not in terms and len(families) <= _MAX_PARENTS:
                families.append(_Family.of(term, X, columns, noise, weights, self.units))
            step = _LEARNING_RATE * scores[row, column] / families[row].variances[column]
            terms[term] = terms.get(term, 0.0) + step
            residuals -= step * parents[row] * columns[column]
        return Regression(terms)

    def _rescaled(
        self, start: Regression, y: Floats, noise: Floats, weights: Floats
    ) -> dict[Term, float]:
        """Return the start's terms times the slope of `y` on it, shrunk to 1 as far as is noise."""
        predictions = start.at(self.X)
        predictions -= weights @ predictions
        variance = weights @ np.square(predictions)
        if not variance > 0:
            return {}
        excess = weights * predictions @ y / variance - 1
        (error,) = _errors(predictions[None], noise, weights, self.units) / variance
        slope = float(1 + np.sign(excess) * max(abs(excess) - error, 0.0))
        return {term: slope * coefficient for term, coefficient in start.terms.items()}


@dataclass(frozen=True)
class _Family:
    """The products of one `parent` term with every factor.

    Attributes
    ----------
    values : ndarray, shape (rows,)
        The parent's values.
    variances, thresholds : ndarray, shape (factors,)
        Each product's variance, and the covariance with the residuals at which it stands out.
    """

    parent: Term
    values: Floats
    variances: Floats
    thresholds: Floats

    @classmethod
    def of(
        cls, parent: Term, X: Floats, columns: Floats, noise: Floats, weights: Floats, units: Ints
    ) -> "_Family":
        values = _product(parent, X)
        products = columns * values
        squares = np.square(products) @ weights
        products -= (products @ weights)[:, None]
        variances = np.square(products) @ weights
        errors = np.maximum(
            _errors(products, noise, weights, units), _ROUNDING * np.sqrt(variances)
        )
        errors[variances <= _ROUNDING * squares] = np.inf
        return cls(parent, values, variances, errors * (_MIN_Z_OF_A_PRODUCT if parent else _MIN_Z))


def _errors(columns: Floats, noise: Floats, weights: Floats, units: Ints) -> Floats:
    """Return the standard error of the covariance of each centred column with the noise.

    A few units give a noisy clustered variance, so that of independent rows is its floor.
    """
    by_unit = np.add.reduceat(columns * (weights * noise), run_starts(units), axis=1)
    clustered = np.square(by_unit).sum(axis=1)
    independent = np.square(columns) @ weights * np.sum(np.square(weights * noise))
    return np.asarray(np.sqrt(np.maximum(clustered, independent)))


def _centred(factor: Factor, X: Floats, weights: Floats) -> Factor:
    mean = float(weights @ factor.at(X[factor.variable]))
    return Factor(factor.variable, factor.low, factor.high, factor.is_line, mean)


def _product(term: Term, X: Floats) -> Floats:
    product = np.ones(X.shape[1])
    for factor in term:
        product *= factor.at(X[factor.variable])
    return product
