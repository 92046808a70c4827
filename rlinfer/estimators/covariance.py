"""Covariances and degrees of freedom, from the influences of any estimates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.design.table.partitions import Partitions
from rlinfer.design.table.sample import Sample, Sums, add_up
from rlinfer.design.table.transitions import Partition, Transitions
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.reference import Reference

COV_TYPES = ("HC2", "HC0", "cluster")


@dataclass(frozen=True)
class Powers:
    """Σψₐψᵦ, Σψₐ²ψᵦ² and Σψₐ³ψᵦ, which give Σψ² and Σψ⁴ for any contrast of two estimates."""

    second: Floats
    squares: Floats
    cubes: Floats

    @classmethod
    def of(cls, influence: Floats) -> "Powers":
        squared = np.square(influence)
        return cls(
            influence.T @ influence, squared.T @ squared, (squared * influence).T @ influence
        )

    def of_contrast(self, contrast: Floats) -> tuple[float, float]:
        second, squared, cubed = contrast @ self.second @ contrast, contrast**2, contrast**3
        fourth = 4 * cubed @ self.cubes @ contrast + 3 * squared @ self.squares @ squared
        # For one or two estimates the binomial theorem needs each ψₐ⁴ once; it is in there 7 times.
        return max(float(second), 0.0), float(fourth - 6 * squared**2 @ np.diag(self.squares))


@dataclass(frozen=True)
class Covariance:
    """The powers of the influences of single `rows`, and of `count` subjects or episodes.

    Influences are divided by `unit`, so that their fourth powers stay in range.
    """

    rows: Powers
    units: Powers
    count: int
    inflation: float
    unit: float

    @property
    def matrix(self) -> Floats:
        return (self.rows.second + self.inflation * self.units.second) * self.unit**2

    def degrees_of_freedom(self, contrast: Floats) -> float:
        """Satterthwaite's; for a contrast of three or more, the least among its terms and pairs."""
        involved = np.flatnonzero(contrast)
        if len(involved) > 2:
            basis = np.eye(len(contrast))
            pairs = (basis[a] - basis[b] * (a != b) for a in involved for b in involved if a <= b)
            return min(map(self.degrees_of_freedom, pairs))
        rows, units = self.rows.of_contrast(contrast), self.units.of_contrast(contrast)
        return float(satterthwaite(rows, units, self.count, self.inflation))


def satterthwaite(rows: Any, units: Any, count: int, inflation: float) -> Any:
    """Return the degrees of freedom, given Σψ² and Σψ⁴ for rows and for `count` larger units.

    The rows' part has (Σψ²)²/Σψ⁴ of them, and the units' part count − 1, or fewer if a few
    units carry it. Their kurtosis is noisy, so it is taken halfway to the normal's.
    """
    count = max(count, 2)
    normal, observed = units[0] ** 2 / (count - 1), (units[1] - units[0] ** 2 / count) / 2
    noise = np.maximum(normal, (normal + observed) / 2)
    noise = np.maximum(rows[1], 0.0) + inflation**2 * noise
    with np.errstate(divide="ignore", invalid="ignore"):
        df = np.divide((rows[0] + inflation * units[0]) ** 2, noise)
    return np.where(noise > 0, np.maximum(df, 1.0), np.inf)


@dataclass(frozen=True)
class WeightSums:
    """Σ|w|, Σw² and Σ|w|(1 − g) for each estimate."""

    absolute: Floats
    squared: Floats
    extrapolation: Floats

    @property
    def effective_size(self) -> Floats:
        return np.square(self.absolute) / np.maximum(self.squared, np.finfo(float).tiny)


def covariance_of(
    estimates: Sequence[Estimate],
    sample: Sample,
    gamma: float,
    cov_type: str,
    reference: Reference | None = None,
) -> tuple[Covariance, WeightSums]:
    """Make the pass for the influence. A sampled `reference` must be that of the whole design."""
    census = sample.census
    unit = max(abs(census.highest_reward), abs(census.lowest_reward)) or 1.0
    sampled = reference is not None and reference.sampled
    episodes = reference.size if reference is not None and sampled else 0

    def influence(chunk: Transitions) -> tuple[Floats, WeightSums]:
        terms = [estimate.terms(chunk, cov_type) for estimate in estimates]
        size = np.abs(np.hstack([item.weights for item in terms]).T)
        ending = 1 - gamma * chunk.continues
        sums = WeightSums(size.sum(axis=1), np.square(size).sum(axis=1), size @ ending)
        return np.hstack([item.influence for item in terms]) / unit, sums

    def initial(part: Partition) -> Floats:
        chunks = [
            np.column_stack([estimate.deviations(starts) for estimate in estimates])
            for starts in part.start_states.chunks()
        ]
        return np.vstack([np.zeros((0, len(estimates))), *chunks]) / (unit * episodes)

    clustered = cov_type == "cluster"
    rows, units, sums = sum_influence(
        sample.parts, influence, Powers.of, clustered, initial if sampled else None
    )
    count = census.subjects if clustered else episodes
    inflation = count / (count - 1) if count > 1 and cov_type != "HC0" else 1.0
    nothing = Powers.of(np.zeros((0, len(estimates))))
    return Covariance(rows or nothing, units or nothing, count, inflation, unit), sums


def sum_influence(
    parts: Partitions[Any],
    influence: Callable[[Transitions], tuple[Floats, Any]],
    summarise: Callable[[Floats], Sums],
    clustered: bool,
    initial: Callable[[Partition], Floats] | None = None,
) -> tuple[Sums | None, Sums | None, Any]:
    """Add up `summarise` over the rows, and over the larger units: subjects or else episodes.

    The third result adds up whatever `influence` returns beside each chunk's influences.
    """
    walk = partial(_by_subject if clustered else _by_row, influence, summarise, initial)
    rows, units, extra = add_up(parts.collect(lambda part: add_up(walk(part))))
    return rows, units, extra


def _by_row(influence: Any, summarise: Any, initial: Any, part: Any) -> Iterator[Any]:
    for chunk in part.chunks():
        terms, extra = influence(chunk)
        yield summarise(terms), None, extra
    if initial is not None:
        yield None, summarise(initial(part)), None


def _by_subject(influence: Any, summarise: Any, initial: Any, part: Any) -> Iterator[Any]:
    waiting = None
    if initial is not None:
        terms = initial(part)
        waiting = np.zeros((len(part.ids), terms.shape[1]))
        np.add.at(waiting, part.start_subject, terms)
    # A chunk's last subject may go on in the next chunk, so its sum is held back until then.
    held_subject, held = -1, None
    for chunk in part.chunks():
        terms, extra = influence(chunk)
        first = np.flatnonzero(np.diff(chunk.subject, prepend=-1))
        subjects, sums = chunk.subject[first], np.add.reduceat(terms, first)
        if waiting is not None:
            sums += waiting[subjects]
            waiting[subjects] = 0.0
        if subjects[0] == held_subject:
            sums[:1] += held
        elif held is not None:
            sums = np.vstack([held, sums])
        held_subject, held = subjects[-1], sums[-1:]
        yield None, summarise(sums[:-1]), extra
    for rest in (held, waiting):
        if rest is not None:
            yield None, summarise(rest), None
