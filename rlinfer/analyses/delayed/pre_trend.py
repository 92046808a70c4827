"""The joint test that the backward steps show nothing.

Real rewards have heavy tails, and adopters may be few, so a few clusters carry each step. An F test
then rejects far too seldom. This is a score test, which is referred to what it would be if each
cluster's score had its sign flipped at random. Three moments of that distribution are known
exactly, and a shifted chi-square is fitted to them, so no draws are needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from rlinfer.analyses.delayed.covariance import SquaredWeights
from rlinfer.analyses.subgroups import JointTest
from rlinfer.arrays import Floats
from rlinfer.data import Sample, add_up
from rlinfer.inference.estimate import Estimate, InfluenceFunction, Scores
from rlinfer.inference.sandwich import Clustered
from rlinfer.inference.variance import UnitInfluences, Walk

# Among more clusters than this the F test is as good, and it needs no pass of its own.
MAX_FLIPPED = 2_000
# A chi-square is skewed to the right. With so little skewness it is all but normal.
_MIN_SKEWNESS = 1e-3
_ROUNDING = 1e-9
_NO_TEST = JointTest(np.nan, np.nan, 0, np.nan)


def pre_trend_test(
    effects: Sequence[Estimate], sample: Sample, sandwich: Clustered, unit: float
) -> JointTest:
    """Test that all the `effects` are zero. The rewards are of the size `unit`."""
    if not effects:
        return _NO_TEST
    values = np.array([effect.value for effect in effects]) / unit
    summands = [(effect * (1 / unit)).summands for effect in effects]
    summands += [(InfluenceFunction(SquaredWeights(effect)),) for effect in effects]
    walk = Walk.over(sample, summands, _PlainSums(sandwich.clusters), np.asarray, None, True)
    parts = sample.parts.collect(partial(UnitInfluences.of, walk))
    if sandwich.clusters is None:
        sums = np.vstack([part.units for part in parts])
    else:
        sums = walk.corrected(add_up(part.clusters for part in parts))
    influences, shares = np.hsplit(sums, 2)
    # Under the null each estimate is itself an error, of which a cluster has its share by weight.
    return against_sign_flips(influences + values * shares / shares.sum(axis=0))


def against_sign_flips(scores: Floats) -> JointTest:
    """Test that some `scores`, of the shape (clusters, effects), have the mean zero."""
    directions, sizes, _ = np.linalg.svd(scores / np.linalg.norm(scores, axis=0), False)
    whitened = directions[:, sizes**2 > _ROUNDING]
    rank = whitened.shape[1]
    statistic = float(np.square(whitened.sum(axis=0)).sum())

    leverage = np.square(whitened).sum(axis=1)
    variance = 2 * np.sum(leverage * (1 - leverage))
    if variance <= _ROUNDING:
        # There are no more clusters than effects, so every flip gives the same statistic.
        return _NO_TEST
    third_moment = 8 * np.sum(leverage * (1 - leverage) * (1 - 2 * leverage))
    skewness = max(third_moment / variance**1.5, _MIN_SKEWNESS)
    df = 8 / skewness**2
    matched = df + (statistic - rank) * np.sqrt(2 * df / variance)
    return JointTest(statistic / rank, float(special.chdtrc(df, max(matched, 0))), rank, np.nan)


@dataclass(frozen=True)
class _PlainSums(Clustered):
    """The clusters' sums as they are, since the null hypothesis puts back what the fit took out."""

    def corrected(self, found: Scores, summand: InfluenceFunction) -> Floats:
        return found.influence

    def corrected_sums(self, sums: Floats, shares: Floats) -> Floats:
        return sums
