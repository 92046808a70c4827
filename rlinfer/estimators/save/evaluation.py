"""Estimating a policy's value on one block, and the selector that says how."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.basis import Basis
from rlinfer.data import Sample
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.save.orderings import Control, weighted_sum
from rlinfer.estimators.sieve import SieveEstimator
from rlinfer.inference.estimate import Estimate, Selector
from rlinfer.inference.sandwich import HC2, Sandwich
from rlinfer.inference.variance import Joint
from rlinfer.learners.training import Trained
from rlinfer.policies import Policy

# Appendix B.2.2 of the paper needs a floor under σ that falls more slowly than N^(−1/6).
_FLOOR_RATE = -1 / 7
# A part of the rows does for σ if it has so many degrees of freedom, which hold σ to about 1.5% and
# 5%. Rare rewards have fewer, and then all the rows are used.
_DF_FOR_A_BLOCK = 1_000
_DF_FOR_A_WEIGHT = 100
# The size of the part on which a block's weight is measured: in all, and for each basis function.
_ROWS_FOR_A_WEIGHT = 7_000
_ROWS_FOR_A_FUNCTION = 50


@dataclass(frozen=True)
class BlockEvaluator:
    """The `sieve` and the `sandwich` of a fit, applied to one block with the reference fixed."""

    sieve: SieveEstimator
    sandwich: Sandwich

    def __call__(
        self,
        sample: Sample,
        estimands: Sequence[Estimand],
        basis: Basis | None = None,
    ) -> Joint:
        """Return the estimates on a block, with their covariance over its rows."""
        return Joint.of(self.sieve.estimate(sample, estimands, basis), sample, self._by_row)

    def with_control(
        self, sample: Sample, estimand: Estimand, control: Policy | None
    ) -> tuple[Joint, Estimate | None]:
        """Estimate a policy's value on a block, and that of any `control` in the same passes."""
        estimands = [estimand]
        if control is not None and control is not estimand.policy:
            estimands.append(replace(estimand, policy=control))
        estimates = self.sieve.estimate(sample, estimands)
        of_control = None if control is None else estimates[-1]
        return self.with_variance(estimates[0], sample), of_control

    def control(self, sample: Sample, estimand: Estimand, policy: Policy) -> Control:
        """Estimate the value of a control policy on the whole sample."""
        (estimate,) = self.sieve.estimate(sample, [replace(estimand, policy=policy)])
        return Control(policy, estimate)

    def past_sigma(self, trained: Trained, estimand: Estimand) -> float:
        """Measure σ on the rows that a policy was learned from, or on enough of them."""
        sample = trained.sample
        basis = trained.basis
        if not basis.is_table:
            functions = sum(map(len, basis.by_action))
            enough = max(_ROWS_FOR_A_WEIGHT, _ROWS_FOR_A_FUNCTION * functions)
            if len(sample) > 2 * enough:
                found = self(Sample.of(sample.gather(enough)), [estimand], basis)
                if _is_steady(found, _DF_FOR_A_WEIGHT):
                    return found.sigma()
        return self(sample, [estimand], basis).sigma()

    def difference(
        self,
        sample: Sample,
        blocks: Mapping[tuple[Selector, int | None], Estimand],
        other: Estimand,
        floor: float,
    ) -> tuple[Estimate, float]:
        """Estimate the paper's difference of two values, block by block.

        Parameters
        ----------
        sample : Sample
            All the transitions.
        blocks : mapping
            From each block's rows and number of subjects to the value that was learned for it.
        other : Estimand
            The value to subtract on each block.
        floor : float
            The blocks are weighted by Nₖ/max(σₖ, `floor`).

        Returns
        -------
        estimate : Estimate
            The weighted mean of the blocks' differences.
        added : float
            The variance that the floor adds to that of the influences.
        """
        found = [self(sample.where(rows), [own, other]) for (rows, _), own in blocks.items()]
        sizes = np.array([len(joint.sample) for joint in found])
        sigmas = np.array([joint.sigma((1.0, -1.0)) for joint in found])
        scale = sample.gather().reward.std() * other.horizon.value_scale(sample)
        floored = np.maximum(sigmas, max(floor, scale * len(sample) ** _FLOOR_RATE))
        shares = sizes / floored / (sizes / floored).sum()
        differences = [
            (joint.estimates[0] - joint.estimates[1]).on(rows, subjects)
            for joint, (rows, subjects) in zip(found, blocks, strict=True)
        ]
        added = float(np.sum(shares**2 * (floored**2 - sigmas**2) / sizes))
        # Blocks that cover the same rows again do not make the floor's part smaller.
        coverings = max(sizes.sum() / len(sample), 1.0)
        return weighted_sum(differences, shares), added * coverings

    def with_variance(self, estimate: Estimate, sample: Sample) -> Joint:
        """Add up the influences. On a large block, a part may do for σ and for the overlap."""
        part = sample.gathered()
        if len(part) < len(sample):
            found = Joint.of([estimate], part, self._by_row)
            if _is_steady(found, _DF_FOR_A_BLOCK):
                factor = len(sample) / len(part)
                covariance = replace(found.covariance, rows=found.covariance.rows.times(factor))
                return Joint([estimate], sample, covariance, factor * found.weights)
        return Joint.of([estimate], sample, self._by_row)

    @property
    def _by_row(self) -> Sandwich:
        """A block may hold too few subjects for a clustered σ to be a steady weight."""
        return HC2() if self.sandwich.is_clustered else self.sandwich


@dataclass(frozen=True)
class BlockSelector:
    """How each block is specified and judged. SAVE makes neither choice itself.

    Attributes
    ----------
    evaluate : BlockEvaluator
        Its sieve chooses each block's basis and penalty, under the whole table's model.
    flaw : callable
        Given a block's estimate and its estimand, returns why it cannot be used, or else None.
    """

    evaluate: BlockEvaluator
    flaw: Callable[[Joint, Estimand], object | None]


def _is_steady(found: Joint, min_df: float) -> bool:
    """Tell whether a variance has more than so many of Satterthwaite's degrees of freedom."""
    second, fourth = found.covariance.rows.of_contrast(np.ones(1))
    return second**2 > min_df * fourth > 0
