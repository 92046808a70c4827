"""Intervals and tests for contrasts of the policies' values."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.arguments import number_in, one_of
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.errors import RLInferError, nearest
from rlinfer.estimators.covariance import ROUNDING, Covariance
from rlinfer.policies import BEHAVIOR
from rlinfer.results.joint import is_joint, joint_alpha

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


def infer(
    estimate: Floats,
    std_error: Floats,
    df: Floats,
    alpha: float = 0.05,
    alternative: str = "two-sided",
    null: float = 0.0,
) -> dict[str, Any]:
    """Return `Comparison`'s fields from t distributions. The first axis runs over orderings.

    Several orderings give the median estimate, twice the median p-value, and the medians of
    the ends of the 1 − α/2 intervals, all of which hold however the orderings are related.
    """
    number_in("alpha", alpha, 0, 1)
    number_in("margin", null, -np.inf, np.inf)
    side = ALTERNATIVES[one_of("alternative", alternative, ALTERNATIVES)]
    price = 2 if len(estimate) > 1 else 1
    tails = 2 if side == "two-sided" else 1
    df = np.minimum(df, 1e12)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = (estimate - null) / std_error
    extreme = {"two-sided": np.abs(statistic), "greater": statistic, "less": -statistic}[side]
    reach = -special.stdtrit(df, alpha / tails / price) * std_error
    fields = {
        "estimate": estimate,
        "std_error": std_error,
        "statistic": statistic,
        "p_value": np.minimum(price * tails * special.stdtr(df, -extreme), 1.0),
        "conf_low": estimate - (np.inf if side == "less" else reach),
        "conf_high": estimate + (np.inf if side == "greater" else reach),
    }
    return {
        name: values[0] if price == 1 else np.median(values, 0) for name, values in fields.items()
    }


def comparison(
    moments: Any, alpha: float = 0.05, alternative: str = "two-sided", null: float = 0.0
) -> Comparison:
    """Infer one contrast from its estimate, standard error and df in each ordering."""
    estimate, std_error, df = np.array(moments).T
    fields = infer(estimate, std_error, df, alpha, alternative, null)
    return Comparison(**{name: float(value) for name, value in fields.items()})


@dataclass(frozen=True)
class Inference:
    """Joint estimates. `columns[r, p]` is policy p's among them in ordering r, or -1 for none."""

    names: tuple[str, ...]
    columns: Ints
    values: Floats
    covariance: Covariance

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
        found = [self.moments(row[0]) for row in self.by_ordering(contrast[None])]
        return comparison(found or [(np.nan,) * 3], alpha, alternative, null)

    def table(
        self, contrasts: Floats, alpha: float, joint: bool = False, null: float = 0.0
    ) -> pd.DataFrame:
        """Test each row of `contrasts`. If `joint`, the intervals hold together."""
        known = (
            [row for row in contrasts if self.test(row).std_error > 0] if is_joint(joint) else []
        )
        if len(known) > 1:
            each, matrix = self.by_ordering(np.array(known)), self.covariance.matrix
            alpha = min(joint_alpha(rows @ matrix @ rows.T, alpha, len(each)) for rows in each)
        rows = [vars(self.test(row, alpha, null=null)) for row in contrasts]
        return pd.DataFrame(rows, columns=COMPARED, dtype=float)

    def without(self, dropped: Bools) -> "Inference":
        """Return it with no estimate for some of the names."""
        return replace(self, columns=np.where(dropped, -1, self.columns))

    def degrees_of_freedom(self, contrast: Floats) -> float:
        each = [self.moments(row[0])[2] for row in self.by_ordering(contrast[None])]
        return min(each, default=np.nan)

    def reported_errors(self) -> dict[tuple[str, str], float]:
        """Return the standard error of each difference, and under (a, a) that of a's value."""
        matrix = self.matrix
        own = np.diag(matrix)
        errors = np.sqrt((own + own[:, None] - 2 * matrix + np.diag(own)).clip(min=0))
        names = list(enumerate(self.names))
        return {(a, b): float(errors[i, j]) for i, a in names for j, b in names}

    @property
    def matrix(self) -> Floats:
        """The policies' covariance matrix: over several orderings, the median."""
        padded = np.pad(self.covariance.matrix, (0, 1), constant_values=np.nan)
        matrix: Floats = np.median([padded[np.ix_(row, row)] for row in self.columns], axis=0)
        return matrix

    @property
    def sizes(self) -> Floats:
        """The size of the numbers behind each value, which its rounding error is a share of."""
        return np.asarray(np.maximum(np.abs(self.values), self.covariance.unit))

    def moments(self, contrast: Floats) -> tuple[float, float, float]:
        """Return the estimate, standard error and degrees of freedom of a contrast of `values`."""
        matrix = self.covariance.matrix
        estimate, variance = contrast @ self.values, contrast @ matrix @ contrast
        size = np.abs(contrast) @ self.sizes
        # Two policies that act alike, or any two if the reward is constant, differ by rounding
        # alone, which must not look significant.
        if variance <= max(1e-13 * (contrast**2 @ np.diag(matrix)), (ROUNDING * size) ** 2):
            negligible = abs(estimate) <= 1e-9 * size
            return 0.0 if negligible else float(estimate), 0.0, np.inf
        return (
            float(estimate),
            float(np.sqrt(variance)),
            self.covariance.degrees_of_freedom(contrast),
        )
