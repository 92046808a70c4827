"""True values by backward induction on a grid of states, for the scenarios that allow it."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.acting.binding import SimulatorPolicy
from rlinfer.arrays import Floats
from rlinfer.environments.environment import Environment
from rlinfer.environments.question import ValueQuestion, never_ends_error, read_question
from rlinfer.environments.truth import Truth
from rlinfer.policies.reading import is_optimal

# Whatever the actions, every scenario forgets its start to 1e-10 within so many decisions.
_STEPS_TO_FORGET = 80
# Rewards whose discount is below this are left out.
_NEGLIGIBLE_DISCOUNT = 1e-8


class Quadrature(ABC):
    """Backward induction on one grid, whose value functions are arrays of a `shape`.

    If it `optimizes`, every stage takes the best action, and the `policy` only leads up to the
    start.
    """

    def __init__(
        self,
        question: ValueQuestion,
        policy: SimulatorPolicy,
        optimizes: bool,
        shape: tuple[int, ...],
    ) -> None:
        self._question = question
        self._policy = policy
        self._optimizes = optimizes
        self._shape = shape

    def value(self, starts: pd.DataFrame | None) -> float:
        """Return the mean value over `starts`, or over the first states if there are none."""
        later_values: Floats = np.zeros(self._shape)
        for stage in reversed(range(1, _stages_that_matter(self._question))):
            later_values = self._backup(later_values, stage)
        if starts is not None and not self._question.is_average:
            return float(self._first_values_at(starts, later_values).mean())

        values = self._backup(later_values, stage=0)
        if self._question.is_average:
            # The average is what one more decision adds to a long sum, from any start.
            values = values - later_values
        for number in reversed(range(self._policy.start)):
            values = self._one_row_earlier(values, number)
        return self._over_first_states(values)

    @abstractmethod
    def _backup(self, next_values: Floats, stage: int) -> Floats:
        """Return a stage's values on the grid, given those of the next stage."""

    @abstractmethod
    def _first_values_at(self, starts: pd.DataFrame, next_values: Floats) -> Floats:
        """Return the first stage's values at states that need not lie on the grid."""

    @abstractmethod
    def _one_row_earlier(self, values: Floats, number: int) -> Floats:
        """Return the mean of the values after the row with this `number`, without its reward."""

    @abstractmethod
    def _over_first_states(self, values: Floats) -> float:
        """Return the mean of the values over the first states' distribution."""


class GridScenario(Environment, ABC):
    """A process that never ends, and whose true values are found by `Quadrature`."""

    def value(
        self,
        policy: Any = "behavior",
        gamma: float | None = None,
        reference: Any = None,
        **options: Any,
    ) -> Truth:
        """Return a policy's value by quadrature. Its error is the change from a coarser grid.

        The arguments are those of `Environment.value`. A policy that reads the past is simulated.
        """
        question = read_question(gamma, self.clock is not None, **options)
        if question.is_episodic:
            raise never_ends_error(self.name)
        starts = self._read_reference(reference)
        optimizes = is_optimal(policy)
        target = self._bind(None if optimizes else policy, question, has_past=starts is not None)
        if target.history.is_needed:
            return self._by_simulation(target, question, starts)

        fine, coarse = (grid.value(starts) for grid in self._grids(question, target, optimizes))
        return Truth(fine, error=abs(fine - coarse))

    @abstractmethod
    def _grids(
        self, question: ValueQuestion, policy: SimulatorPolicy, optimizes: bool
    ) -> list[Quadrature]:
        """Return the quadrature on a fine grid, and on a coarser one."""


def normal_kernel(grid: Floats, means: Floats, spread: float) -> Floats:
    """Return a normal distribution around each of `means`, as probabilities on the `grid`.

    `spread` is the standard deviation. The result has a row for each mean, which sums to 1.
    """
    z = (grid - means[:, None]) / spread
    return np.asarray(special.softmax(-(z**2) / 2, axis=1))


def _stages_that_matter(question: ValueQuestion) -> int:
    """Return the number of decisions after which the value no longer changes."""
    if question.is_average:
        return _STEPS_TO_FORGET
    if question.steps is not None:
        return question.steps
    if question.gamma == 0:
        return 1
    return int(np.log(_NEGLIGIBLE_DISCOUNT) / np.log(question.gamma)) + 2
