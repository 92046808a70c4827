"""The variance pass: adding up the influences of any estimates, by row and by larger units."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.data import Partition, Sample, States, Transitions, add_up
from rlinfer.data.groupings import Grouping
from rlinfer.data.runs import run_starts
from rlinfer.estimands.reference import Reference
from rlinfer.inference.covariance import Covariance, Powers
from rlinfer.inference.estimate import Estimate, InfluenceFunction, scores_of
from rlinfer.inference.lone_rows import with_borrowed_variance
from rlinfer.inference.natural_parts import NaturalParts
from rlinfer.inference.sandwich import Sandwich
from rlinfer.inference.starts import sampled_part
from rlinfer.policies.natural import with_natural

# A chunk's influences, rows times estimates, are held about twenty times over.
_MAX_INFLUENCES = 2**21


@dataclass(frozen=True)
class Spread:
    """What one pass adds up of some estimates' influences.

    Attributes
    ----------
    rows, units
        The sums of the caller's `summarise` over single rows, and over larger independent units:
        clusters, subjects or episodes.
    count, inflation
        The number of those units, and the small-sample factor for their part of the variance.
    weights : ndarray, shape (3, estimates)
        Σ|w|, Σw², and the sum of the sizes of the rows' shares of the policy's future.
    """

    rows: Any
    units: Any
    count: int
    inflation: float
    weights: Floats


def spread_of(
    estimates: Sequence[Sequence[InfluenceFunction]],
    sample: Sample,
    sandwich: Sandwich,
    summarise: Callable[[Floats], Any],
    starts: "Starts | None" = None,
    episodes: int = 0,
) -> Spread:
    """Make one pass over the sample for the influences of some estimates.

    Parameters
    ----------
    estimates : sequence
        Each estimate's summands.
    sample, sandwich
        The transitions, and the way in which their influences are corrected and grouped.
    summarise : callable
        It turns influences of shape (units, estimates) into sums that can be added up.
    starts, episodes
        If the first states are sampled, their influences, and their number.
    """
    has_effects = any(summand.has_effects for summands in estimates for summand in summands)
    by_subject = sandwich.is_clustered or has_effects
    walk = Walk.over(sample, estimates, sandwich, summarise, starts, by_subject)
    total: _Sums = add_up(sample.parts.collect(lambda part: add_up(walk(part))))
    units = total.units
    count = sample.summary.subjects if by_subject else episodes
    if total.clusters is not None:
        units = walk.of_units(total.clusters)
        count = int(np.count_nonzero(total.clusters[:, -1]))
    if total.times is not None and sandwich.shocks is not None:
        units = add_up([units, *map(summarise, sandwich.shocks.influences(total.times))])
        count = min(count, sandwich.shocks.df + 1)
    nothing = summarise(np.zeros((0, total.weights.shape[1])))
    return Spread(
        rows=nothing if total.rows is None else total.rows,
        units=nothing if units is None else units,
        count=count,
        inflation=sandwich.inflation(count),
        weights=total.weights,
    )


@dataclass(frozen=True)
class Joint:
    """Some estimates on one sample, with their covariance and the sums of their weights.

    `sandwich` and `starts` are those that the pass was made with, as in `spread_of`.
    """

    estimates: Sequence[Estimate]
    sample: Sample
    covariance: Covariance
    weights: Floats
    sandwich: Sandwich = field(default_factory=Sandwich)
    starts: "Starts | None" = None

    @classmethod
    def of(
        cls,
        estimates: Sequence[Estimate],
        sample: Sample,
        sandwich: Sandwich,
        references: Sequence[Reference] = (),
        powers: Callable[[Floats], Powers] = Powers.of,
    ) -> "Joint":
        """Make the pass. Without each estimate's reference, the first states are taken as fixed."""
        unit = sample.summary.unit
        summands = [estimate.summands for estimate in estimates]
        episodes = max((item.size for item in references if item.sampled), default=0)
        pairs = zip(estimates, references, strict=False)
        sampled = [sampled_part(estimate, reference, sample) for estimate, reference in pairs]
        mass = max((item.mass for item in references if item.sampled), default=0)
        starts = Starts(sampled, mass) if episodes else None
        found = spread_of(summands, sample, sandwich, lambda x: powers(x / unit), starts, episodes)
        covariance = Covariance(found.rows, found.units, found.count, found.inflation, unit)
        return cls(estimates, sample, covariance, found.weights, sandwich, starts)

    @property
    def has_effects(self) -> bool:
        """Whether a part of some influence belongs to whole subjects, through fixed effects."""
        return any(item.has_effects for each in self.estimates for item in each.summands)

    def walk(self, sandwich: Sandwich, by_subject: bool) -> "Walk":
        """Return the pass again with any sandwich, yielding the influences themselves."""
        summands = [estimate.summands for estimate in self.estimates]
        return Walk.over(self.sample, summands, sandwich, np.asarray, self.starts, by_subject)

    def sigma(self, contrast: Sequence[float] = (1.0,)) -> float:
        """Return σ, the part of a contrast's standard error that single rows give, times √N."""
        variance = self.covariance.rows.of_contrast(np.array(contrast))[0]
        return float(np.sqrt(len(self.sample) * variance) * self.covariance.unit)


@dataclass(frozen=True)
class Starts:
    """The influence of the sampled first states, whose weights add up to `mass`."""

    estimates: Sequence[Estimate]
    mass: float

    def influences(self, part: Partition) -> Floats:
        """Return that of each of a partition's first states on each estimate."""
        influences = self._weighted(self._deviations, part)
        for column, estimate in enumerate(self.estimates):
            for summand in estimate.summands:
                influences[:, column] += summand.scale * summand.at_starts
        return influences

    def of_natural_actions(self, part: Partition) -> Floats:
        """Return the part of those influences that the states' natural actions cause."""
        return self._weighted(self._beyond_usual_care, part)

    def _weighted(self, of_states: Callable[[States], Floats], part: Partition) -> Floats:
        chunks = [each.weights[:, None] * of_states(each) for each in part.start_states.chunks()]
        return np.asarray(np.vstack([np.zeros((0, len(self.estimates))), *chunks]) / self.mass)

    def _deviations(self, states: States) -> Floats:
        return np.column_stack([estimate.deviations(states) for estimate in self.estimates])

    def _beyond_usual_care(self, states: States) -> Floats:
        unseen = with_natural(states, np.full(len(states), np.nan))
        columns = []
        for estimate in self.estimates:
            sharing = (item for item in estimate.summands if item.shares_natural_actions)
            own = Estimate(0.0, tuple(sharing))
            columns.append(own.deviations(states) - own.deviations(unseen))
        return np.column_stack(columns)


@dataclass(frozen=True)
class _Sums:
    """A term of a `Spread`.

    The `clusters`' sums and the `times`' weights span partitions, so they are summarised at last.
    """

    rows: Any = None
    units: Any = None
    clusters: Any = None
    times: Any = None
    weights: Any = None


@dataclass(frozen=True)
class Walk:
    """The pass over one partition, which yields the terms of a `Spread`."""

    estimates: Sequence[Sequence[InfluenceFunction]]
    sandwich: Sandwich
    summarise: Callable[[Floats], Any]
    starts: Starts | None
    by_subject: bool
    transitions: int

    @classmethod
    def over(
        cls,
        sample: Sample,
        estimates: Sequence[Sequence[InfluenceFunction]],
        sandwich: Sandwich,
        summarise: Callable[[Floats], Any],
        starts: Starts | None,
        by_subject: bool,
    ) -> "Walk":
        """Prepare the pass over the partitions of a sample."""
        if sandwich.needs_every_residual:
            estimates = [[with_borrowed_variance(x, sample) for x in each] for each in estimates]
        return cls(estimates, sandwich, summarise, starts, by_subject, len(sample))

    def __call__(self, part: Any) -> Iterator[_Sums]:
        """Yield the terms. A unit's sums have one more column, for its rows' sampling weights."""
        clusters = self.sandwich.clusters
        subjects = _SubjectSums(part)
        is_clustered = self.sandwich.is_clustered
        natural = NaturalParts(part)
        if self.starts is not None:
            at_starts = self.starts.influences(part)
            if not is_clustered:
                parts = self.starts.of_natural_actions(part)
                at_starts = natural.take_from_starts(at_starts, parts)
            at_starts = np.pad(at_starts, ((0, 0), (0, 1)))
            if clusters is not None:
                codes = clusters.of_states(part.start_states)
                yield _Sums(clusters=_tally(clusters, codes, at_starts))
            elif self.by_subject:
                subjects.expect(at_starts)
            else:
                yield _Sums(units=self.of_units(at_starts))
        ends = np.cumsum([summands[0].columns for summands in self.estimates])
        for chunk in part.chunks(_MAX_INFLUENCES // int(ends[-1])):
            # Each estimate's columns lie together in memory.
            sums = np.zeros((6, ends[-1], len(chunk))).transpose(0, 2, 1)
            for summands, own in zip(self.estimates, np.dsplit(sums, ends[:-1]), strict=True):
                self._add(summands, chunk, own)
            psi, ahead, shared, signed, size, reach = sums
            np.abs(sums[-2:], out=sums[-2:])
            psi = natural.moved(psi, ahead)
            ones = np.ones(len(chunk))
            weights = np.array([ones @ size, ones @ np.square(size), ones @ reach])
            yield _Sums(rows=None if is_clustered else self.summarise(psi), weights=weights)
            if self.sandwich.shocks is not None:
                times = self.sandwich.shocks.times
                yield _Sums(times=_tally(times, times.of_rows(chunk), signed))
            if self.by_subject:
                shared = shared * self.sandwich.samples_subjects
                total = np.column_stack([shared + psi * is_clustered, ones * chunk.weight])
                if clusters is None:
                    yield _Sums(units=self.of_units(subjects.finished_by(chunk.subject, total)))
                else:
                    yield _Sums(clusters=_tally(clusters, clusters.of_rows(chunk), total))
        for rest in (subjects.held, subjects.waiting):
            yield _Sums(units=None if rest is None else self.of_units(rest))

    def of_units(self, sums: Floats) -> Any:
        """Summarise some units, given their sums."""
        return self.summarise(self.corrected(sums))

    def corrected(self, sums: Floats) -> Floats:
        """Return some units' influences, given their sums with the column of weights."""
        return self.sandwich.corrected_sums(sums[:, :-1], sums[:, -1] / self.transitions)

    def _add(self, summands: Sequence[InfluenceFunction], chunk: Transitions, sums: Floats) -> None:
        """Add to `sums` the corrected influences, and their parts from the next natural action.

        Then come the shared influences, w, w again, and the shares. The last two leave out any
        control variate.
        """
        psi, ahead, shared, signed, weight, reach = sums
        for summand, rows, found in scores_of(summands, chunk):
            psi[rows] += summand.scale * self.sandwich.corrected(found, summand)
            if found.of_next_action is not None and not self.sandwich.is_clustered:
                part = replace(found, influence=found.of_next_action())
                ahead[rows] += summand.scale * self.sandwich.corrected(part, summand)
            if np.any(found.shared):
                shared[rows] += summand.scale * found.shared
            signed[rows] += summand.scale * found.weight
            if not summand.is_control:
                weight[rows] += summand.scale * found.weight
                share = found.share
                if share is None:
                    share = found.weight * (1 - chunk.discount[rows])[:, None]
                reach[rows] += summand.scale * share


@dataclass(frozen=True)
class UnitInfluences:
    """One partition's influences, in an order that is the same for all outcomes of its rows.

    Attributes
    ----------
    rows, units : ndarray, shape (rows or units, estimates)
        Those of single rows, and of subjects or episodes.
    clusters, times : ndarray or None
        Its part of the sums of any clusters, and of the weights of any times with common shocks.
    """

    rows: Floats
    units: Floats
    clusters: Floats | None
    times: Floats | None

    @classmethod
    def of(cls, walk: Walk, part: Transitions) -> "UnitInfluences":
        """Keep what a `Joint.walk` yields."""
        terms = list(walk(part))
        none = np.zeros((0, len(walk.estimates)))
        return cls(
            rows=np.vstack([none, *(term.rows for term in terms if term.rows is not None)]),
            units=np.vstack([none, *(term.units for term in terms if term.units is not None)]),
            clusters=add_up(term.clusters for term in terms),
            times=add_up(term.times for term in terms),
        )


def _tally(clusters: Grouping, codes: Ints, columns: Floats) -> Floats:
    return np.column_stack([np.bincount(codes, column, len(clusters)) for column in columns.T])


class _SubjectSums:
    """Sums by subject, with the terms of their starts `waiting` for their rows.

    A chunk's last subject may go on in the next chunk, so its sum is `held` back until then.
    """

    def __init__(self, part: Partition) -> None:
        self.part = part
        self.last = -1
        self.held: Floats | None = None
        self.waiting: Floats | None = None

    def expect(self, at_starts: Floats) -> None:
        self.waiting = np.zeros((len(self.part.ids), at_starts.shape[1]))
        np.add.at(self.waiting, self.part.start_subject, at_starts)

    def finished_by(self, subject: Ints, columns: Floats) -> Floats:
        first = run_starts(subject)
        subjects = subject[first]
        sums = np.add.reduceat(columns, first)
        if self.waiting is not None:
            sums += self.waiting[subjects]
            self.waiting[subjects] = 0.0
        if subjects[0] == self.last:
            sums[:1] += self.held
        elif self.held is not None:
            sums = np.vstack([self.held, sums])
        self.last = subjects[-1]
        self.held = sums[-1:]
        return np.asarray(sums[:-1])
