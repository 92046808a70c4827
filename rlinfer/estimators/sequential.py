"""SAVE: learn on the earlier blocks, evaluate on the next, and combine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.design.basis import Basis, Cells
from rlinfer.design.table.sample import Sample
from rlinfer.design.table.transitions import Transitions
from rlinfer.estimators.bellman import solve
from rlinfer.estimators.covariance import Covariance, WeightSums, covariance_of
from rlinfer.estimators.cuts import Cut
from rlinfer.estimators.estimate import Piece, SieveEstimate, average
from rlinfer.estimators.reference import Reference
from rlinfer.learners.training import Trained
from rlinfer.policies import Policy


@dataclass(frozen=True)
class Evaluation:
    """Some policies' estimates on one sample, as if the reference were fixed."""

    sample: Sample
    estimates: list[SieveEstimate]
    covariance: Covariance
    weight_sums: WeightSums

    def sigma(self, contrast: Sequence[float] = (1.0,)) -> float:
        """Return σ, the standard error of a contrast times √N."""
        weights = np.array(contrast)
        return float(np.sqrt(len(self.sample) * max(weights @ self.covariance.matrix @ weights, 0)))


@dataclass(frozen=True)
class Evaluator:
    """The sieve estimator with one call's settings, for use on blocks."""

    build: Callable[[Sample], Basis | Cells]
    reference: Reference
    gamma: float
    ridge: float
    cov_type: str

    def __call__(
        self, sample: Sample, policies: Sequence[Policy | None], basis: Basis | Cells | None = None
    ) -> Evaluation:
        basis = self.build(sample) if basis is None else basis
        estimates = average(solve(sample, basis, policies, self.gamma, self.ridge), self.reference)
        # A block may hold too few subjects for a clustered σ to be a steady weight.
        cov_type = "HC2" if self.cov_type == "cluster" else self.cov_type
        spread = covariance_of(estimates, sample, self.gamma, cov_type)
        return Evaluation(sample, estimates, *spread)


@dataclass(frozen=True)
class Block:
    """One evaluation block: its `number` from 1, its `rows`, and what was found on it."""

    number: int
    rows: Callable[[Transitions], Bools]
    policy: Policy
    trained_on: int
    converged: bool
    evaluation: Evaluation
    sigma: float


def evaluate_blocks(
    sample: Sample,
    cut: Cut,
    train: Callable[[Sample], Trained],
    evaluate: Evaluator,
    weights: str,
) -> Iterator[Block]:
    """Evaluate each block after the first. The learner is handed the earlier blocks alone."""
    for index in range(1, cut.count):
        earlier = sample.where(cut.rows(0, index - 1))
        trained = train(earlier)
        rows = cut.rows(index, index)
        own = evaluate(sample.where(rows), [trained.policy])
        source = own
        if weights == "past":
            source = evaluate(trained.sample, [trained.policy], trained.basis)
        yield Block(
            index + 1, rows, trained.policy, len(earlier), trained.converged, own, source.sigma()
        )


def shares_of(blocks: Sequence[Block]) -> Floats:
    """Return weights proportional to Nₖ/σₖ; or to Nₖ, if some σₖ is nothing but rounding."""
    sizes = np.array([len(block.evaluation.sample) for block in blocks], dtype=float)
    sigmas = np.array([block.sigma for block in blocks])
    if np.isfinite(sigmas).all() and sigmas.min() > 1e-9 * sigmas.max():
        sizes /= sigmas
    shares: Floats = sizes / sizes.sum()
    return shares


def combine(blocks: Sequence[Block], cut: Cut) -> SieveEstimate:
    """Return the weighted sum of the blocks' estimates."""
    parts = [block.evaluation.estimates[0] for block in blocks]
    shares = shares_of(blocks)
    pieces = [
        Piece(
            part.solution,
            float(share),
            block.rows,
            block.evaluation.sample.census.subjects if cut.by == "subject" else None,
        )
        for part, block, share in zip(parts, blocks, shares, strict=True)
    ]
    return SieveEstimate.combine(parts, pieces)


def difference_by_block(
    sample: Sample,
    pieces: Sequence[Piece],
    baseline: Policy | None,
    evaluate: Evaluator,
    floor: float,
) -> tuple[SieveEstimate, float]:
    """The paper's difference: both values on each block, weighted by Nₖ/max(σₖ, `floor`).

    Also returns the variance that the floor adds to that of the influences.
    """
    found = [
        evaluate(sample.where(piece.rows), [piece.solution.policy, baseline])
        for piece in pieces
        if piece.rows is not None
    ]
    sizes = np.array([len(evaluation.sample) for evaluation in found])
    sigmas = np.array([evaluation.sigma((1.0, -1.0)) for evaluation in found])
    floored = np.maximum(sigmas, floor)
    shares = sizes / floored / (sizes / floored).sum()
    parts = [part for evaluation in found for part in evaluation.estimates]
    signed = [
        Piece(part.solution, sign * share, piece.rows, piece.subjects)
        for evaluation, piece, share in zip(found, pieces, shares, strict=True)
        for part, sign in zip(evaluation.estimates, (1, -1), strict=True)
    ]
    added = float(np.sum(shares**2 * (floored**2 - sigmas**2) / sizes))
    return SieveEstimate.combine(parts, signed), added
