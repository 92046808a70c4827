"""Intervals and tests for contrasts of the policies' values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.arguments import number_in, one_of, true_or_false
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.errors import RLInferError, nearest
from rlinfer.inference.bounds import Bounds
from rlinfer.inference.covariance import ROUNDING, Covariance
from rlinfer.inference.pivots import Pivot
from rlinfer.inference.simultaneous import joint_alpha
from rlinfer.policies import BEHAVIOR

ALTERNATIVES = {
    "two-sided": "two-sided",
    "greater": "greater",
    "larger": "greater",
    "less": "less",
    "smaller": "less",
}


@dataclass(frozen=True, repr=False)
class Comparison(Mapping[str, float]):
    """An estimate with its test and interval. The fields can also be read as keys.

    Attributes
    ----------
    estimate, std_error : float
        The point estimate and its standard error.
    statistic, p_value : float
        The t statistic, or for events the score statistic, and its p-value.
    conf_low, conf_high : float
        The ends of the confidence interval.

    Examples
    --------
    >>> found = Comparison(1.0, 0.5, 2.0, 0.046, 0.02, 1.98)
    >>> found.estimate == found["estimate"]
    True
    """

    estimate: float
    std_error: float
    statistic: float
    p_value: float
    conf_low: float
    conf_high: float

    def __repr__(self) -> str:
        return f"Comparison({', '.join(f'{name}={value:.4g}' for name, value in self.items())})"

    def __getitem__(self, key: str) -> float:
        value: float = asdict(self)[key]
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(asdict(self))

    def __len__(self) -> int:
        return len(asdict(self))


COMPARED = list(Comparison.__dataclass_fields__)
INTERVAL = ["estimate", "std_error", "conf_low", "conf_high"]


def intervals(
    pivots: Sequence[Pivot], alpha: float = 0.05, alternative: str = "two-sided"
) -> dict[str, Any]:
    """Return the fields `INTERVAL`, given the pivot in each ordering.

    Several orderings give the median estimate, and the medians of the ends of the 1 − α/2
    intervals, which hold however the orderings are related.
    """
    number_in("alpha", alpha, 0, 1)
    side = _side(alternative)
    level = alpha / _tails(side) / min(len(pivots), 2)
    rows = []
    for pivot in pivots:
        t = -special.stdtrit(pivot.test_df, level)
        # The open end of a one-sided interval is NaN where the estimate is.
        unknown = np.where(np.isnan(pivot.estimate), np.nan, 0.0)
        low = pivot.floor + unknown if side == "less" else pivot.limit(t, -1)
        high = pivot.ceiling + unknown if side == "greater" else pivot.limit(t, 1)
        rows.append([pivot.estimate, pivot.std_error, low, high])
    return dict(zip(INTERVAL, _median(rows), strict=True))


def significance(
    pivots: Sequence[Pivot], alternative: str = "two-sided", null: float = 0.0
) -> dict[str, Any]:
    """Return the `statistic` and the `p_value`: over several orderings, twice the median one."""
    number_in("margin", null, -np.inf, np.inf)
    side = _side(alternative)
    rows = []
    for pivot in pivots:
        statistic = pivot.statistic(null)
        extreme = {"two-sided": np.abs(statistic), "greater": statistic, "less": -statistic}[side]
        p_value = min(len(pivots), 2) * _tails(side) * special.stdtr(pivot.test_df, -extreme)
        rows.append([statistic, np.minimum(p_value, 1.0)])
    return dict(zip(["statistic", "p_value"], _median(rows), strict=True))


def infer(estimate: Floats, std_error: Floats, df: Floats, alpha: float = 0.05) -> dict[str, Any]:
    """Return `Comparison`'s fields for estimates with no bounds. The first axis is the ordering."""
    pivots = [Pivot(*moments) for moments in zip(estimate, std_error, df, strict=True)]
    fields = intervals(pivots, alpha) | significance(pivots)
    return {name: fields[name] for name in COMPARED}


def comparison(
    orderings: Sequence[Any], alpha: float = 0.05, alternative: str = "two-sided", null: float = 0.0
) -> Comparison:
    """Infer one contrast from its pivot in each ordering, or its estimate, error and df."""
    pivots = [item if isinstance(item, Pivot) else Pivot(*np.array(item)) for item in orderings]
    fields = intervals(pivots, alpha, alternative) | significance(pivots, alternative, null)
    return Comparison(**{name: float(value) for name, value in fields.items()})


def _side(alternative: str) -> str:
    return ALTERNATIVES[one_of("alternative", alternative, ALTERNATIVES)]


def _tails(side: str) -> int:
    return 2 if side == "two-sided" else 1


def _median(rows: Sequence[Sequence[Any]]) -> Any:
    return rows[0] if len(rows) == 1 else np.median(rows, axis=0)


@dataclass(frozen=True)
class Inference:
    """Joint estimates, from which any contrast can be tested without the data.

    Attributes
    ----------
    names
        The policies, or whatever else was estimated.
    columns : ndarray, shape (orderings, names)
        The position among `values` of each name's estimate in each ordering, or −1 for none.
    values, covariance
        The estimates as the estimators gave them, and their covariance.
    bounds : Bounds, optional
        With them, the estimates are reported within what is possible.
    """

    names: tuple[str, ...]
    columns: Ints
    values: Floats
    covariance: Covariance
    bounds: Bounds | None = None

    def index(self, name: str) -> int:
        """Return a policy's position. Either spelling of "behavior" finds it."""
        for spelling in (name, *(BEHAVIOR if name in BEHAVIOR else ())):
            if spelling in self.names:
                return self.names.index(spelling)
        raise RLInferError(f"No policy here is named `{name}`. {nearest(name, self.names)}")

    def weights(self, a: str, b: str | None = None) -> Floats:
        """Return the contrast for the value of `a`, less that of `b`."""
        weights = np.zeros(len(self.names))
        weights[self.index(a)] += 1
        if b is not None:
            weights[self.index(b)] -= 1
        return weights

    def knows(self, a: str, b: str | None = None) -> bool:
        """Whether there is an estimate of the value of `a`, and of any `b`."""
        return bool(self.by_ordering(np.array([self.weights(name) for name in (a, b or a)])))

    def by_ordering(self, contrasts: Floats) -> list[Floats]:
        """Spell contrasts of policies as contrasts of `values`, once for each ordering."""
        involved = np.flatnonzero(np.any(contrasts != 0, axis=0))
        versions = dict.fromkeys(map(tuple, self.columns[:, involved]))
        if any(column < 0 for columns in versions for column in columns):
            return []
        places = np.arange(len(self.values))
        return [contrasts[:, involved] @ np.equal.outer(columns, places) for columns in versions]

    def test(
        self,
        contrast: Floats,
        alpha: float = 0.05,
        alternative: str = "two-sided",
        null: float = 0.0,
    ) -> Comparison:
        """Estimate a contrast of the policies, and test whether it equals `null`."""
        return comparison(self.pivots(contrast), alpha, alternative, null)

    def pivots(self, contrast: Floats) -> list[Pivot]:
        """Return the pivot of a contrast of policies in each ordering, or one of NaN."""
        found = [self.pivot(rows[0]) for rows in self.by_ordering(contrast[None])]
        return found or [Pivot(*np.full(3, np.nan))]

    def pivot(self, contrast: Floats) -> Pivot:
        """Return the pivot of a contrast of `values`."""
        pivot = Pivot(*np.array(self.moments(contrast)))
        return pivot if self.bounds is None else self.bounds.applied(pivot, contrast)

    def table(
        self, contrasts: Floats, alpha: float, joint: bool = False, null: float = 0.0
    ) -> pd.DataFrame:
        """Test each row of `contrasts`. If `joint`, the intervals hold together."""
        level = self.level(contrasts, alpha, joint)
        rows = [vars(self.test(row, level, null=null)) for row in contrasts]
        return pd.DataFrame(rows, columns=COMPARED, dtype=float)

    def level(self, contrasts: Floats, alpha: float, joint: bool) -> float:
        """Return the α of each contrast's interval, which is lower if they are to be `joint`."""
        if not true_or_false("joint", joint) or len(contrasts) < 2:
            return alpha
        each = [self.pivots(row) for row in contrasts]
        errors = np.array([np.median([pivot.std_error for pivot in pivots]) for pivots in each])
        is_score = np.array([pivots[0].is_score for pivots in each])
        without_events = int(np.sum((errors == 0) & is_score))
        orderings = self.by_ordering(contrasts[errors > 0])
        covariances = (rows @ self.covariance.matrix @ rows.T for rows in orderings)
        return min(
            joint_alpha(covariance, alpha, len(orderings), without_events)
            for covariance in covariances
        )

    @property
    def has_events(self) -> bool:
        """Whether the reward records events, so that the tests are score tests."""
        return self.bounds is not None and self.bounds.event > 0

    @cached_property
    def reported(self) -> Floats:
        """The `values`, within what is possible."""
        return self.values if self.bounds is None else self.bounds.reported(self.values)

    def without(self, dropped: Bools) -> "Inference":
        """Return it with no estimate for some of the names."""
        return replace(self, columns=np.where(dropped, -1, self.columns))

    def degrees_of_freedom(self, contrast: Floats) -> float:
        """Return those of a contrast of the policies: over several orderings, the least."""
        each = [self.moments(row[0])[2] for row in self.by_ordering(contrast[None])]
        return min(each, default=np.nan)

    @property
    def matrix(self) -> Floats:
        """The policies' covariance matrix: over several orderings, the median."""
        padded = np.pad(self.covariance.matrix, (0, 1), constant_values=np.nan)
        matrix: Floats = np.median([padded[np.ix_(row, row)] for row in self.columns], axis=0)
        return matrix

    @property
    def sizes(self) -> Floats:
        """The size of the numbers behind each value, which its rounding error is a share of."""
        return np.asarray(np.maximum(np.abs(self.reported), self.covariance.unit))

    def moments(self, contrast: Floats) -> tuple[float, float, float]:
        """Return the estimate, standard error and degrees of freedom of a contrast of `values`."""
        involved = np.flatnonzero(contrast)
        factors = contrast[involved]
        matrix = self.covariance.matrix[np.ix_(involved, involved)]
        estimate = factors @ self.reported[involved]
        variance = factors @ matrix @ factors
        size = np.abs(factors) @ self.sizes[involved]
        # Two policies that act alike, or any two if the reward is constant, differ by rounding
        # alone, which must not look significant.
        if variance <= max(1e-13 * (factors**2 @ np.diag(matrix)), (ROUNDING * size) ** 2):
            negligible = abs(estimate) <= 1e-9 * size
            return 0.0 if negligible else float(estimate), 0.0, np.inf
        return (
            float(estimate),
            float(np.sqrt(variance)),
            self.covariance.degrees_of_freedom(contrast),
        )
