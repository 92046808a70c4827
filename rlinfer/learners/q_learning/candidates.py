"""The doses among which a learner chooses: some of those that were taken, where they are seen.

Every candidate is a dose that somebody was given, so whole numbers stay whole, a mass is among
them, and a gap in the doses has none. With a label, a candidate is a pair of the label and doses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import product

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis import SplineBasis
from rlinfer.basis.doses.ranges import TAIL, DoseRange, LabelRange, nearest
from rlinfer.data.sample import Sample
from rlinfer.data.states import States
from rlinfer.formula.roles import Formula

# The most values that are tried of each dose, by the number of doses. All their pairs are tried.
POINTS = {1: 64, 2: 18, 3: 8}
# The evenly spaced values leave out this share of the doses at each end.
_BEYOND = 0.002
# The rarity of a candidate that stands in where none is seen, beyond that of any that is.
_LAST_RESORT = 1e6


@dataclass(frozen=True, eq=False)
class Candidates:
    """The `seen` range, and the `values` to try of each dose, by stage, label and dose.

    The candidates of a stage stand in one list: each label's pairs of values, and then any
    `forced` doses. Every label has the same number, for which a shorter list repeats its last.
    """

    seen: DoseRange
    values: Sequence[Sequence[Sequence[Floats]]]
    forced: tuple[float, ...] | None

    @classmethod
    def of(cls, sample: Sample, formula: Formula) -> "Candidates":
        """Choose the candidates from a sample's own rows."""
        seen = DoseRange.of(sample, formula)
        rows = sample.gather()
        here = rows.here
        stages = np.where(here.is_forced, -1, here.stage)
        values = [
            [
                _values(here.doses[(stages == stage) & (rows.action == code)], label)
                for code, label in enumerate(labels)
            ]
            for stage, labels in enumerate(seen.stages)
        ]
        forced = sample.space.forced
        return cls(seen, values, None if forced is None else forced.doses)

    @cached_property
    def doses(self) -> Floats:
        """The doses of each candidate, as (stages, labels, candidates of a label, doses)."""
        grids = [[np.array(list(product(*own))) for own in labels] for labels in self.values]
        most = max(len(grid) for labels in grids for grid in labels)
        forced = [] if self.forced is None else [self.forced]

        def filled(grid: Floats) -> Floats:
            return np.vstack([grid, *[grid[-1]] * (most - len(grid)), *forced])

        return np.array([[filled(grid) for grid in labels] for labels in grids])

    @property
    def count(self) -> int:
        """The number of candidates at each stage."""
        return int(self.doses.shape[1] * self.doses.shape[2])

    def rarity(self, states: States, stage: int) -> Floats:
        """Return about the standard error of Q over σ, at each candidate in a stage's states.

        The shape is (states, candidates). It is infinite for a candidate that is not seen or not
        available. Every state with an available label has one that is finite.
        """
        labels = self.seen.stages[stage]
        rarity = np.full((*self.doses.shape[1:3], len(states)), np.inf, dtype=np.float32)
        is_seen = np.zeros((len(labels), len(states)), dtype=bool)
        for code, label in enumerate(labels):
            rarity[code, 0] = _LAST_RESORT
            if label.models:
                own = np.vstack(list(_rarities(label, self.values[stage][code], states)))
                rarity[code, : len(own)] = own / np.sqrt(_rows_like(label, states))
                is_seen[code] = label.is_seen(states, TAIL)

        forced = states.is_forced
        if forced.any():
            rarity[:, :, forced] = np.inf
            rarity[:, -1, forced] = 0.0
        is_open = _open_labels(states, is_seen | forced)
        np.copyto(rarity, np.inf, where=~is_open[:, None])
        return np.ascontiguousarray(rarity.reshape(-1, len(states)).T)


@dataclass(frozen=True)
class BasisWithCandidates(SplineBasis):
    """A basis φ(x, a), and the `candidates` at which a learner may take its maximum."""

    candidates: Candidates = field(kw_only=True)

    @classmethod
    def of(cls, basis: SplineBasis, candidates: Candidates) -> "BasisWithCandidates":
        """Add the candidates to a basis."""
        own = {item.name: getattr(basis, item.name) for item in fields(basis)}
        return cls(**own, candidates=candidates)


def _values(doses: Floats, label: LabelRange) -> list[Floats]:
    """Choose the values of each dose, given those that one label was taken with at one stage."""
    if not label.models:
        return [np.zeros(1) for _ in doses.T]
    most = POINTS[len(label.models)]
    chosen = []
    for own, model in zip(doses.T, label.models, strict=True):
        others = own[own != model.mass]
        values = np.unique(others)
        if len(values) > most:
            # Quantiles alone would leave the tails bare, so half the values are evenly spaced.
            dense = np.quantile(others, (np.arange(most // 2) + 0.5) / (most // 2))
            lowest, highest = np.quantile(others, [_BEYOND, 1 - _BEYOND])
            even = np.linspace(lowest, highest, most // 2)
            values = nearest(values, np.append(dense, even))
        chosen.append(np.union1d(values, own[own == model.mass][:1]))
    return chosen


def _rows_like(label: LabelRange, states: States) -> Floats:
    """Return how many rows the label would have, if it were everywhere as likely as in a state."""
    chance = label.chance.at(label.sieve.features(states))
    return np.asarray(np.maximum(label.rows * chance / label.chance.share, 1.0))


def _rarities(label: LabelRange, values: Sequence[Floats], states: States) -> Iterator[Floats]:
    """Yield the rarity of the last dose's values, for each choice of the earlier doses in turn."""

    def descend(earlier: tuple[float, ...], so_far: Floats | float) -> Iterator[Floats]:
        model = label.models[len(earlier)]
        own = values[len(earlier)]
        doses = np.pad(earlier, (0, len(values) - len(earlier)))
        given = model.given(states.with_doses(np.tile(doses, (len(states), 1))))
        rarity = np.where(given.holds(own[:, None], TAIL), given.rarity(own[:, None]), np.inf)

        # A narrow range may fall between two values. The nearest then stands for its median.
        median = given.quantile(0.5)
        places = np.searchsorted(own, nearest(own[own != model.mass], median))
        is_between = np.isinf(rarity[places, np.arange(len(states))]) & given.has_others(TAIL)
        rarity[places[is_between], is_between] = given.rarity(median)[is_between]

        rarity *= so_far
        if len(earlier) + 1 == len(values):
            yield rarity
            return
        for value, row in zip(own, rarity, strict=True):
            yield from descend((*earlier, value), row)

    return descend((), 1.0)


def _open_labels(states: States, is_seen: Bools) -> Bools:
    """Tell which labels may be chosen: those available and seen, or else any that is available."""
    available = states.available()
    is_available = np.ones_like(is_seen) if available is None else available.T
    is_open = is_available & is_seen
    return np.where(is_open.any(axis=0), is_open, is_available)


def by_stage(states: States) -> Iterator[tuple[int, Ints, States]]:
    """Yield each stage that some of the states have, with their positions and those states."""
    if not states.space.stages:
        yield 0, np.arange(len(states)), states
        return
    stages = states.stage
    for stage in np.unique(stages):
        at = np.flatnonzero(stages == stage)
        yield int(stage), at, states.take(at)
