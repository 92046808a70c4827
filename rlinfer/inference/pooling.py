"""Rubin's rules, which combine the estimates from several imputations of one table.

The estimate is their mean. Its variance is their mean variance, plus 1 + 1/m times the variance
between the m of them. Each contrast is combined from its own pivots, so it keeps its bounds and any
score interval. See "Multiple imputation" in docs/methods.md.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.inference.contrasts import Inference
from rlinfer.inference.covariance import ROUNDING, Covariance, Powers
from rlinfer.inference.pivots import EventSum, Pivot


def pooled(parts: Sequence[Inference]) -> Inference:
    """Combine the same joint estimates from each imputation. One alone is returned as it is."""
    return parts[0] if len(parts) == 1 else Pooled.of(parts)


def pooled_pivot(pivots: Sequence[Pivot]) -> Pivot:
    """Combine an estimate's pivot from each imputation. One alone is returned as it is."""
    if len(pivots) == 1:
        return pivots[0]
    estimates = np.array([pivot.estimate for pivot in pivots])
    estimate = estimates.mean(axis=0)
    within = np.mean([np.square(pivot.std_error) for pivot in pivots], axis=0)
    between = (1 + 1 / len(pivots)) * estimates.var(axis=0, ddof=1)
    between = np.where(between <= np.square(ROUNDING * estimate), 0.0, between)
    total = within + between
    share = between / np.where(total > 0, total, 1.0)
    return Pivot(
        estimate=estimate,
        std_error=np.sqrt(total),
        df=_barnard_rubin(share, len(pivots), _complete_df(pivots)),
        floor=np.min([pivot.floor for pivot in pivots], axis=0),
        ceiling=np.max([pivot.ceiling for pivot in pivots], axis=0),
        moved=np.mean([pivot.moved for pivot in pivots], axis=0),
        sums=_mean_sums(pivots),
    )


def total_covariance(estimates: Floats, covariances: Sequence[Floats]) -> Floats:
    """Return Rubin's, given the `estimates` as an array (imputations, estimates)."""
    imputations = len(estimates)
    deviations = estimates - estimates.mean(axis=0)
    between = deviations.T @ deviations / (imputations - 1)
    return np.asarray(np.mean(covariances, axis=0) + (1 + 1 / imputations) * between)


@dataclass(frozen=True)
class Pooled(Inference):
    """Joint estimates that are combined over the imputations of a table.

    Attributes
    ----------
    parts : sequence of Inference
        Each imputation's own.
    places : ndarray, shape (imputations, values)
        The position of each of the `values` among each imputation's own.
    """

    parts: Sequence[Inference] = field(kw_only=True)
    places: Ints = field(kw_only=True)

    @classmethod
    def of(cls, parts: Sequence[Inference]) -> "Pooled":
        """Combine them ordering by ordering. A name has an estimate only if all have one."""
        names = parts[0].names
        orderings = np.arange(max(len(part.columns) for part in parts))
        each = np.array([_columns(part, names, orderings).ravel() for part in parts])
        is_known = (each >= 0).all(axis=0)
        places, position = np.unique(each[:, is_known], axis=1, return_inverse=True)
        columns = np.full(each.shape[1], -1)
        columns[is_known] = position.ravel()

        pairs = list(zip(parts, places, strict=True))
        estimates = np.array([part.reported[at] for part, at in pairs])
        matrices = [part.covariance.matrix[np.ix_(at, at)] for part, at in pairs]
        matrix = total_covariance(estimates, matrices)
        unit = max(part.covariance.unit for part in parts)
        # By itself this has m − 1 degrees of freedom. The true ones come from the parts' pivots.
        nothing = np.zeros_like(matrix)
        powers = Powers(matrix / unit**2, nothing, nothing)
        covariance = Covariance(powers.times(0), powers, len(parts), inflation=1.0, unit=unit)
        by_ordering = columns.reshape(len(orderings), len(names))
        values = estimates.mean(axis=0)
        return cls(names, by_ordering, values, covariance, parts=tuple(parts), places=places)

    @property
    def has_events(self) -> bool:
        """Whether the reward records events in every imputation."""
        return all(part.has_events for part in self.parts)

    def pivot(self, contrast: Floats) -> Pivot:
        """Return the pivot of a contrast of `values`."""
        return pooled_pivot(self._own_pivots(contrast))

    def moments(self, contrast: Floats) -> tuple[float, float, float]:
        """Return the estimate, standard error and degrees of freedom of a contrast of `values`."""
        pivot = self.pivot(contrast)
        return float(pivot.estimate), float(pivot.std_error), float(pivot.df)

    def missing_information(self, contrast: Floats) -> float:
        """Return the fraction for a contrast of the names: over several orderings, the median."""
        orderings = self.by_ordering(contrast[None])
        each = [_missing_information(self._own_pivots(rows[0])) for rows in orderings]
        return float(np.median(each)) if each else np.nan

    def _own_pivots(self, contrast: Floats) -> list[Pivot]:
        pivots = []
        for part, places in zip(self.parts, self.places, strict=True):
            own = np.zeros(len(part.values))
            np.add.at(own, places, contrast)
            pivots.append(part.pivot(own))
        return pivots


def _columns(part: Inference, names: Sequence[str], orderings: Ints) -> Ints:
    """Return its columns in the order of the `names`, repeating its orderings if it has too few."""
    columns = part.columns.take(orderings, axis=0, mode="wrap")
    if part.names == names:
        return columns
    return columns[:, list(map(part.index, names))]


def _complete_df(pivots: Sequence[Pivot]) -> Any:
    """Return the degrees of freedom if nothing were missing: the imputations' harmonic mean."""
    with np.errstate(divide="ignore"):
        return 1 / np.mean([np.divide(1.0, pivot.df) for pivot in pivots], axis=0)


def _barnard_rubin(share: Any, imputations: int, complete: Any) -> Any:
    """Return the degrees of freedom, given the `share` of the variance that is between."""
    with np.errstate(divide="ignore", invalid="ignore"):
        observed = _information(complete) * complete * (1 - share)
        of_observed = np.where(np.isinf(complete), 0.0, 1 / observed)
        return np.maximum(1 / (share**2 / (imputations - 1) + of_observed), 1.0)


def _information(df: Any) -> Any:
    """Return (ν + 1)/(ν + 3), the information in a t distribution against that in a normal one."""
    return 1 - 2 / (df + 3)


def _missing_information(pivots: Sequence[Pivot]) -> float:
    """Return one less the ratio of the pooled information to that of a complete table."""
    whole = pooled_pivot(pivots)
    if whole.std_error == 0:
        return 0.0
    within = np.mean([np.square(pivot.std_error) for pivot in pivots])
    of_tails = _information(whole.df) / _information(_complete_df(pivots))
    return float(1 - of_tails * within / whole.std_error**2)


def _mean_sums(pivots: Sequence[Pivot]) -> tuple[EventSum, ...]:
    """Average what the score interval needs, if every imputation has it."""
    if not all(pivot.sums for pivot in pivots):
        return ()
    means = []
    for of_one_sign in zip(*(pivot.sums for pivot in pivots), strict=True):
        fields = zip(*map(astuple, of_one_sign), strict=True)
        means.append(EventSum(*(np.mean(each, axis=0) for each in fields)))
    return tuple(means)
