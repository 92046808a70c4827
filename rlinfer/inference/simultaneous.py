"""Intervals and tests that hold together."""

from collections.abc import Iterable

import numpy as np
from scipy import special

from rlinfer.arguments import number_in
from rlinfer.arrays import Floats

_DRAWS = 40_000
_BATCH = 4_000
_SEED = 0


def bonferroni(p_values: Iterable[float]) -> float:
    """Return the p-value against several hypotheses together, however their tests are related."""
    each = list(p_values)
    return float(min(len(each) * min(each), 1.0))


def joint_alpha(covariance: Floats, alpha: float, orderings: int = 1, others: int = 0) -> float:
    """Return the α at which to take each interval, so that all hold with the chance 1 − `alpha`.

    It comes from the largest |z| in seeded draws with this covariance. Each interval then takes
    its own t quantile at that level. Several orderings pay twice the level, as `intervals` does.
    Estimates with no events have no covariance, and so many `others` count as independent.
    """
    price = min(orderings, 2)
    level = number_in("alpha", alpha, 0, 1) / price
    kept = np.diag(covariance) > 0
    count = kept.sum() + others
    if count < 2:
        return alpha
    # Šidák's level is that of independent estimates, and no covariance needs a lower one.
    sidak = -np.expm1(np.log1p(-level) / count)
    if kept.sum() < 2 or level * _DRAWS < 40:
        return float(price * sidak)
    scale = np.sqrt(np.diag(covariance)[kept])
    variances, directions = np.linalg.eigh(covariance[kept][:, kept] / scale / scale[:, None])
    root = (directions * np.sqrt(variances.clip(min=0))).T[variances > 1e-9]
    rng = np.random.default_rng(_SEED)
    draws = (rng.standard_normal((_BATCH, len(root))) @ root for _ in range(_DRAWS // _BATCH))
    largest = np.concatenate([np.abs(z).max(axis=1) for z in draws])
    if others:
        largest = np.maximum(largest, special.ndtri((1 + rng.random(_DRAWS) ** (1 / others)) / 2))
    drawn = 2 * special.ndtr(-np.quantile(largest, 1 - level))
    return float(price * np.clip(drawn, sidak, level))
