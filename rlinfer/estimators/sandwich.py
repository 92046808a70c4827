"""The variance pass: the kinds of sandwich, each a way of adding up contributions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.design import Partition, Sample, Transitions, add_up
from rlinfer.estimators.covariance import Covariance, Powers
from rlinfer.estimators.estimate import Contribution, Estimate, Summand, contributions
from rlinfer.estimators.reference import Reference

# A row that all but fits itself has no residual to speak of, and must not get a huge one.
LEAST_UNEXPLAINED = 0.05


@dataclass(frozen=True)
class Sandwich:
    """Σψ² over the transitions, and over the episodes for the error in their first states."""

    name: ClassVar[str] = "HC0"
    description: ClassVar[str] = "HC0 (sandwich)"
    is_clustered: ClassVar[bool] = False

    def corrected(self, found: Contribution, summand: Summand) -> Floats:
        """Return the influences, enlarged for what the fit took out of the residuals."""
        return found.influence

    def inflation(self, units: int) -> float:
        """Return the factor for the variance that lies among so many episodes or clusters."""
        return 1.0


class HC2(Sandwich):
    name = "HC2"
    description = "HC2 (sandwich, corrected for leverage)"

    def corrected(self, found: Contribution, summand: Summand) -> Floats:
        unexplained = np.maximum(1 - found.leverage(), LEAST_UNEXPLAINED)
        return np.asarray(found.influence / np.sqrt(unexplained).reshape(-1, 1))

    def inflation(self, units: int) -> float:
        return units / max(units - 1, 1) or 1.0


class Clustered(HC2):
    name = "cluster"
    description = "clustered by subject"
    is_clustered = True

    def corrected(self, found: Contribution, summand: Summand) -> Floats:
        return np.asarray(found.influence * np.sqrt(self.inflation(summand.subjects or 0)))


SANDWICHES = {kind.name: kind() for kind in (HC2, Sandwich, Clustered)}


@dataclass(frozen=True)
class Spread:
    """Sums over single `rows`, and over `count` larger `units`; then Σ|w|, Σw² and Σ|w|(1 − g)."""

    rows: Any
    units: Any
    count: int
    inflation: float
    weights: Floats


def spread_of(
    estimates: Sequence[Sequence[Summand]],
    sample: Sample,
    sandwich: Sandwich,
    summarise: Callable[[Floats], Any],
    starts: Callable[[Partition], Floats] | None = None,
    episodes: int = 0,
) -> Spread:
    """Add up `summarise` of the influences, with `starts` for those of so many `episodes`."""
    walk = partial(_walk, estimates, sandwich, summarise, starts)
    rows, units, weights = add_up(sample.parts.collect(lambda part: add_up(walk(part))))
    nothing = summarise(np.zeros((0, weights.shape[1])))
    count = sample.census.subjects if sandwich.is_clustered else episodes
    rows, units = (nothing if sums is None else sums for sums in (rows, units))
    return Spread(rows, units, count, sandwich.inflation(count), weights)


@dataclass(frozen=True)
class Joint:
    """Some estimates on one sample, with their covariance and the sums of their weights."""

    estimates: Sequence[Estimate]
    sample: Sample
    covariance: Covariance
    weights: Floats

    @classmethod
    def of(
        cls,
        estimates: Sequence[Estimate],
        sample: Sample,
        sandwich: Sandwich,
        references: Sequence[Reference] = (),
    ) -> "Joint":
        """Without each estimate's reference, the starting states are taken as fixed."""
        census, summands = sample.census, [estimate.summands for estimate in estimates]
        unit = max(abs(census.highest_reward), abs(census.lowest_reward)) or 1.0
        episodes = max((item.size for item in references if item.sampled), default=0)
        sampled = [
            Estimate(0.0, each * item.sampled)
            for each, item in zip(summands, references, strict=False)
        ]

        def starts(part: Partition) -> Floats:
            chunks = [
                np.column_stack([item.deviations(some) for item in sampled])
                for some in part.start_states.chunks()
            ]
            return np.asarray(np.vstack([np.zeros((0, len(sampled))), *chunks]) / episodes)

        def powers(influence: Floats) -> Powers:
            return Powers.of(influence / unit)

        found = spread_of(
            summands, sample, sandwich, powers, starts if episodes else None, episodes
        )
        covariance = Covariance(found.rows, found.units, found.count, found.inflation, unit)
        return cls(estimates, sample, covariance, found.weights)

    def sigma(self, contrast: Sequence[float] = (1.0,)) -> float:
        """Return σ, the standard error of a contrast times √N."""
        weights = np.array(contrast)
        return float(np.sqrt(len(self.sample) * max(weights @ self.covariance.matrix @ weights, 0)))


def _influence(
    summands: Sequence[Summand], sandwich: Sandwich, chunk: Transitions
) -> tuple[Floats, Floats]:
    """Return the corrected influences and the weights of a sum."""
    total = np.zeros((2, len(chunk), np.size(getattr(summands[0].source, "value", 0.0))))
    for summand, rows, found in contributions(summands, chunk):
        total[0, rows] += summand.scale * sandwich.corrected(found, summand)
        total[1, rows] += summand.scale * found.weight
    return total[0], total[1]


def _walk(
    estimates: Sequence[Sequence[Summand]],
    sandwich: Sandwich,
    summarise: Callable[[Floats], Any],
    starts: Callable[[Partition], Floats] | None,
    part: Any,
) -> Iterator[tuple[Any, Any, Any]]:
    """Yield sums over rows, over units and of weights, each of which may be None."""
    at_starts = None if starts is None else starts(part)
    subjects = _SubjectSums(part, at_starts) if sandwich.is_clustered else None
    for chunk in part.chunks():
        each = [_influence(summands, sandwich, chunk) for summands in estimates]
        psi, size = np.hstack([pair[0] for pair in each]), np.abs(np.hstack([p[1] for p in each]).T)
        weights = np.array([size.sum(1), np.square(size).sum(1), size @ (1 - chunk.discount)])
        if subjects is None:
            yield summarise(psi), None, weights
        else:
            yield None, summarise(subjects.finished_by(chunk.subject, psi)), weights
    for rest in (at_starts,) if subjects is None else (subjects.held, subjects.waiting):
        if rest is not None:
            yield None, summarise(rest), None


class _SubjectSums:
    """Sums by subject, with the terms of their starts `waiting` for their rows.

    A chunk's last subject may go on in the next chunk, so its sum is `held` back until then.
    """

    def __init__(self, part: Partition, at_starts: Floats | None) -> None:
        self.held: Floats | None = None
        self.last, self.waiting = -1, None
        if at_starts is not None:
            self.waiting = np.zeros((len(part.ids), at_starts.shape[1]))
            np.add.at(self.waiting, part.start_subject, at_starts)

    def finished_by(self, subject: Ints, psi: Floats) -> Floats:
        first = np.flatnonzero(np.diff(subject, prepend=-1))
        subjects, sums = subject[first], np.add.reduceat(psi, first)
        if self.waiting is not None:
            sums += self.waiting[subjects]
            self.waiting[subjects] = 0.0
        if subjects[0] == self.last:
            sums[:1] += self.held
        elif self.held is not None:
            sums = np.vstack([self.held, sums])
        self.last, self.held = subjects[-1], sums[-1:]
        return np.asarray(sums[:-1])
