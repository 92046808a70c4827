"""What a study of each size would reach, going by a pilot, and the least size that is enough."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlinfer.studies.goals import Goal
from rlinfer.studies.pilot import Pilot

LARGEST = 10**9


@dataclass(frozen=True)
class Forecast:
    """A size is a number of subjects with trajectories of `length`; or if `n` is given, a length.

    `effect` is the one to power for, or None for the pilot's own.
    """

    pilot: Pilot
    goal: Goal
    effect: float | None
    n: int | None
    length: float

    @property
    def assumed(self) -> float:
        return self.pilot.found.estimate if self.effect is None else self.effect

    def design(self, size: int) -> tuple[int, float]:
        return (size, self.length) if self.n is None else (self.n, size)

    def expected(self, size: int) -> float:
        """Return the goal's measure, if the pilot's estimates are right."""
        std_error = self.pilot.std_error(*self.design(size))
        return float(self._reached(self.goal.signal(abs(self.assumed), std_error), size))

    def quantile(self, share: float, size: int) -> float:
        """Return the measure that this `share` of the truths that fit the pilot fall short of."""
        return float(self._reached(np.quantile(self._signals(size), share), size))

    def mean(self, size: int) -> float:
        """Return the measure's mean over those truths. For a power, it is the assurance."""
        return float(self._reached(self._signals(size), size).mean())

    def least(self, measure: Callable[[int], float]) -> float:
        """Return the least size at which a measure meets the goal, or infinity."""
        sizes = range(self.smallest, LARGEST)
        found = bisect_left(sizes, True, key=lambda size: self.goal.shortfall(measure(size)) <= 1)
        return sizes[found] if found < len(sizes) else math.inf

    @property
    def smallest(self) -> int:
        if self.n is not None:
            return self.pilot.shortest
        return math.ceil(2 * self.pilot.subjects / (self.pilot.clusters or self.pilot.subjects))

    @cached_property
    def _analysis(self) -> Goal:
        """The median over several orderings is tested at half the level."""
        return replace(self.goal, alpha=self.goal.alpha / min(self.pilot.orderings, 2))

    def _signals(self, size: int) -> Any:
        effects = self.pilot.effects if self.effect is None else self.effect
        std_errors = self.pilot.std_errors(*self.design(size))
        return self.goal.signal(math.copysign(1, self.assumed) * effects, std_errors)

    def _reached(self, signal: Any, size: int) -> Any:
        return self._analysis.reached(signal, self.pilot.degrees_of_freedom(self.design(size)[0]))
