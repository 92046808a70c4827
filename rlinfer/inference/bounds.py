"""What is possible for each of some joint estimates, and for their contrasts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.data import Sample
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.event_weights import of_pairs
from rlinfer.inference.pivots import EventSum, Pivot
from rlinfer.inference.ranges import Range

# Stands for a value that is not there, as the second of a pair that is no difference.
NONE = -1


@dataclass(frozen=True)
class Bounds:
    """The values behind some estimates, each of which is a value, a difference of two, or neither.

    Attributes
    ----------
    terms : ndarray, shape (estimates, 2)
        The position of the value that each estimate adds, and of the one that it subtracts.
    raw, held : ndarray, shape (values,)
        The values as they were estimated, and as they are reported.
    allowed : Range
        Each value's range.
    event : float
        What an event adds to the reward, or 0.
    pairs : ndarray, shape (pairs, 2)
        The values and differences that have `weights`, written as `terms` are.
    weights : ndarray, shape (pairs, 2, 2)
        Their `event_weights`.
    """

    terms: Ints
    raw: Floats
    held: Floats
    allowed: Range
    event: float
    pairs: Ints
    weights: Floats

    @classmethod
    def of_policies(
        cls,
        values: Sequence[Estimate],
        allowed: Range,
        event: float,
        sample: Sample,
        compared: Sequence[tuple[int, int]] | None = None,
    ) -> "Bounds":
        """Bound estimates that are all values. Any two may be compared, or those `compared`."""
        terms = [(at, NONE) for at in range(len(values))]
        if compared is None:
            # Only the interval for an event reads the pairs, which may be very many.
            compared = list(combinations(range(len(values)), 2)) if event else []
        pairs = [*terms, *((min(pair), max(pair)) for pair in compared)]
        return cls._of(values, terms, pairs, [allowed] * len(values), event, sample)

    @classmethod
    def of_differences(
        cls,
        estimates: Sequence[Sequence[Estimate]],
        allowed: Sequence[Range],
        event: float,
        sample: Sample,
        stages: Sequence[range] | None = None,
    ) -> "Bounds":
        """Bound estimates that are each given as one value, as two to subtract, or as none.

        Each estimate has its values' range, and may count the rewards of only some `stages`.
        """
        values = [value for each in estimates for value in each]
        counts = [len(each) for each in estimates]
        terms = [
            (end - count if count else NONE, end - 1 if count == 2 else NONE)
            for count, end in zip(counts, np.cumsum(counts), strict=True)
        ]
        pairs = [pair for pair in terms if pair[0] != NONE]
        owners = [owner for owner, count in enumerate(counts) for _ in range(count)]
        ranges = [allowed[owner] for owner in owners]
        counted = None if stages is None else [stages[owner] for owner in owners]
        return cls._of(values, terms, pairs, ranges, event, sample, counted)

    @classmethod
    def _of(
        cls,
        values: Sequence[Estimate],
        terms: Sequence[tuple[int, int]],
        pairs: Sequence[tuple[int, int]],
        ranges: Sequence[Range],
        event: float,
        sample: Sample,
        stages: Sequence[range] | None = None,
    ) -> "Bounds":
        raw = np.array([value.value for value in values])
        allowed = Range.stack(ranges)
        weighed = np.array(pairs if event else [], dtype=int).reshape(-1, 2)
        weights: Floats = np.zeros((0, 2, 2))
        if event:
            weights = of_pairs([value.summands for value in values], weighed, sample, stages)
        return cls(np.array(terms), raw, allowed.hold(raw), allowed, event, weighed, weights)

    def stored(self) -> dict[str, Any]:
        """Return the fields, as numbers and arrays for a saved file."""
        return asdict(self)

    @classmethod
    def restored(cls, stored: Mapping[str, Any], estimates: int) -> "Bounds":
        """Read what `stored` gave for so many estimates. A damaged one raises ValueError."""
        raw = np.array(stored["raw"], dtype=float).reshape(-1)

        def by_value(cells: Any) -> Floats:
            return np.array(cells, dtype=float).reshape(len(raw))

        terms = np.array(stored["terms"], dtype=int).reshape(estimates, 2)
        pairs = np.array(stored["pairs"], dtype=int).reshape(-1, 2)
        positions = np.vstack([terms, pairs])
        if positions.min() < NONE or positions.max() >= len(raw):
            raise ValueError("its bounds and estimates do not match")
        allowed = Range(**{name: by_value(cells) for name, cells in stored["allowed"].items()})
        weights = np.array(stored["weights"], dtype=float).reshape(len(pairs), 2, 2)
        held = by_value(stored["held"])
        return cls(terms, raw, held, allowed, float(stored["event"]), pairs, weights)

    @property
    def moves(self) -> Floats:
        """What holding the values adds to each estimate."""
        moves = np.append(self.held - self.raw, 0.0)
        return np.asarray(moves[self.terms[:, 0]] - moves[self.terms[:, 1]])

    def reported(self, estimates: Floats) -> Floats:
        """Return the estimates with their values held. Those that are neither kind stay."""
        held = np.append(self.held, 0.0)
        bounded = held[self.terms[:, 0]] - held[self.terms[:, 1]]
        return np.where(self.moves == 0, estimates, bounded)

    def applied(self, pivot: Pivot, contrast: Floats) -> Pivot:
        """Give its bounds to the pivot of a contrast of the reported estimates."""
        on_values = np.zeros(len(self.raw) + 1)
        np.add.at(on_values, self.terms, contrast[:, None] * [1, -1])
        involved = np.flatnonzero(on_values[:-1])
        if not len(involved):
            return pivot
        factors = on_values[involved]
        ends = factors * [self.allowed.floor[involved], self.allowed.ceiling[involved]]
        floor = ends.min(axis=0).sum()
        ceiling = ends.max(axis=0).sum()
        # A shift for dropout or confounding can carry a value that was held out of range again.
        estimate = np.clip(pivot.estimate, floor, ceiling)
        moved = abs(estimate - pivot.estimate + factors @ (self.held - self.raw)[involved])
        if moved <= 1e-9 * np.abs(factors) @ np.abs(self.held[involved]):
            moved = 0.0
        sums = self._sums(involved, factors)
        return replace(
            pivot, estimate=estimate, floor=floor, ceiling=ceiling, moved=moved, sums=sums
        )

    def _sums(self, involved: Ints, factors: Floats) -> tuple[EventSum, ...]:
        """Return those of a multiple of one value, or of one less a multiple of another."""
        is_difference = len(involved) == 2 and factors[0] * factors[1] < 0
        pair = (*involved.tolist(), NONE)[:2]
        if not (len(involved) == 1 or is_difference) or pair not in self._places:
            return ()
        sums = [
            EventSum.of(weights, self.held[at], self.allowed.take(at), self.event).times(abs(size))
            for weights, at, size in zip(
                self.weights[self._places[pair]], involved[[0, -1]], factors[[0, -1]], strict=True
            )
        ]
        return tuple(sums if factors[0] > 0 else sums[::-1])

    @cached_property
    def _places(self) -> dict[tuple[int, ...], int]:
        return {tuple(pair): at for at, pair in enumerate(self.pairs.tolist())}


def bounded_at_states(
    pivot: Pivot, raw: Sequence[Floats], allowed: Range, event: float, weights: Floats | None
) -> Pivot:
    """Bound many estimates of one kind at once.

    Parameters
    ----------
    pivot : Pivot
        The estimates as they came.
    raw : sequence of ndarray
        The values behind them: one array, or two if they are differences.
    weights : ndarray, shape (estimates, 2, 2), optional
        Their `event_weights`, if there are events.
    """
    held = [allowed.hold(values) for values in raw]
    estimate = held[0]
    floor = allowed.floor
    ceiling = allowed.ceiling
    if len(raw) == 2:
        is_moved = np.any(np.not_equal(held, raw), axis=0)
        # The pivot knows when a difference is rounding alone.
        is_nothing = (pivot.estimate == 0) & (pivot.std_error == 0)
        estimate = np.where(is_moved & ~is_nothing, held[0] - held[1], pivot.estimate)
        floor = allowed.floor - allowed.ceiling
        ceiling = -floor
    sums: tuple[EventSum, ...] = ()
    if weights is not None:
        positive = EventSum.of(weights[:, 0], held[0], allowed, event)
        sums = positive, EventSum.of(weights[:, 1], held[-1], allowed, event)
    moved = np.abs(estimate - pivot.estimate)
    return replace(pivot, estimate=estimate, floor=floor, ceiling=ceiling, moved=moved, sums=sums)


def bounded_difference(pivot: Pivot, allowed: Range) -> Pivot:
    """Bound a difference that was estimated as a whole, with no two values behind it."""
    width = allowed.high - allowed.low
    estimate = np.clip(pivot.estimate, -width, width)
    ceiling = allowed.ceiling - allowed.floor
    moved = abs(estimate - pivot.estimate)
    return replace(pivot, estimate=estimate, floor=-ceiling, ceiling=ceiling, moved=moved)
