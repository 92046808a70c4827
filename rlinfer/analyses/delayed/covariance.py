"""The clustered covariance of the estimates, with degrees of freedom for the clusters that count.

One reward enters the estimates of many steps, so a subject's rows are always clustered. An effect
may rest on a few clusters, as when few subjects adopt. Their residuals are then too few to show how
noisy the variance is, so the degrees of freedom are found from the weights alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Sample, States, Transitions
from rlinfer.inference.covariance import Covariance, Powers
from rlinfer.inference.estimate import Estimate, InfluenceFunction, Scores, scores_of
from rlinfer.inference.sandwich import Sandwich
from rlinfer.inference.variance import spread_of


@dataclass(frozen=True)
class GroupedCovariance(Covariance):
    """The covariance of estimates that come in groups of one size, such as a step's two sides.

    `clusters` has the effective number of clusters behind each group, and `own_clusters` that
    behind each estimate.
    """

    clusters: Floats = field(kw_only=True)
    own_clusters: Floats = field(kw_only=True)

    @classmethod
    def of(
        cls,
        estimates: Sequence[Estimate],
        contrasts: Sequence[Estimate],
        sample: Sample,
        sandwich: Sandwich,
        unit: float,
    ) -> "GroupedCovariance":
        """Make the pass. Each group is judged by the weights of one of the `contrasts`."""
        count = len(estimates)

        def summarise(sums: Floats) -> tuple[Powers, Floats, Floats]:
            shares = sums[:, count:]
            return Powers.of(sums[:, :count] / unit), shares.sum(axis=0), (shares**2).sum(axis=0)

        summands = [estimate.summands for estimate in estimates]
        summands += [
            (InfluenceFunction(SquaredWeights(item)),) for item in [*estimates, *contrasts]
        ]
        found = spread_of(summands, sample, sandwich, summarise)
        powers, shares, squares = found.units
        clusters = shares**2 / np.where(squares > 0, squares, np.inf)
        return cls(
            rows=found.rows[0],
            units=powers,
            count=found.count,
            inflation=found.inflation,
            unit=unit,
            clusters=clusters[count:],
            own_clusters=clusters[:count],
        )

    def degrees_of_freedom(self, contrast: Floats) -> float:
        """Return one less than the fewest clusters that carry any of the contrast's groups."""
        is_involved = contrast.reshape(len(self.clusters), -1).any(axis=1)
        return float(max(self.clusters[is_involved].min(initial=np.inf) - 1, 1.0))


@dataclass(frozen=True)
class SquaredWeights:
    """Each row's part in an estimate's variance, were all the rewards equally noisy."""

    estimate: Estimate

    def scores(self, chunk: Transitions) -> Scores:
        """Return the squares of the rewards' weights, in the place of influences."""
        weight = np.zeros((len(chunk), 1))
        for summand, _, found in scores_of(self.estimate.summands, chunk):
            weight += summand.scale * found.weight
        return Scores(np.square(weight), weight)

    def deviations(self, starts: States) -> Floats:
        """Return zeros, since the first states play no part."""
        return np.zeros(len(starts))
