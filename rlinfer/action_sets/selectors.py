"""Rules that choose one action from a served set."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from rlinfer.action_sets.sets import best_actions, gap_scores
from rlinfer.arguments import number_in, one_of
from rlinfer.arrays import Array, Bools, Floats

T = TypeVar("T")


class _FixedSelector(ABC):
    """A selector that is given by its probabilities, and does not learn."""

    @abstractmethod
    def probabilities(self, q_values: Floats, served: Bools) -> Floats:
        """Return the (states, actions) probabilities, which are zero outside `served`."""

    def choose(
        self, states: Any, q_values: Floats, served: Bools, rng: np.random.Generator
    ) -> Array:
        """Draw one action number for each state."""
        cumulative = self.probabilities(q_values, served).cumsum(axis=1)
        # A draw in (0, total] can never land on an action of probability zero.
        draws = (1 - rng.random((len(cumulative), 1))) * cumulative[:, -1:]
        return np.asarray((cumulative >= draws).argmax(axis=1))


@dataclass(frozen=True)
class UniformSelector(_FixedSelector):
    """Choose every served action with the same probability.

    Examples
    --------
    >>> UniformSelector().probabilities(np.zeros((1, 3)), np.array([[True, False, True]]))
    array([[0.5, 0. , 0.5]])
    """

    def probabilities(self, q_values: Floats, served: Bools) -> Floats:
        return np.asarray(served / served.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class SoftmaxSelector(_FixedSelector):
    """Choose served actions in proportion to exp(Q / `temperature`).

    Examples
    --------
    >>> SoftmaxSelector().probabilities(np.log([[3, 9, 1]]), np.array([[True, False, True]]))
    array([[0.75, 0.  , 0.25]])
    """

    temperature: float = 1.0

    def __post_init__(self) -> None:
        number_in("temperature", self.temperature, 0, math.inf)

    def probabilities(self, q_values: Floats, served: Bools) -> Floats:
        weights = np.exp(-gap_scores(q_values, served) / self.temperature)
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class GreedySelector(_FixedSelector):
    """Choose the first served action of the largest value. Pruning never changes that choice.

    Examples
    --------
    >>> GreedySelector().probabilities(np.array([[1, 2, 2]]), np.array([[True, True, True]]))
    array([[0., 1., 0.]])
    """

    def probabilities(self, q_values: Floats, served: Bools) -> Floats:
        best = best_actions(q_values, served)[..., None]
        return np.asarray(np.arange(served.shape[-1]) == best, dtype=float)


_NAMED = {"uniform": UniformSelector(), "softmax": SoftmaxSelector(), "greedy": GreedySelector()}


def named_selector(selector: T | str) -> T | _FixedSelector:
    """Return the selector that a name stands for, and anything else as it is."""
    return _NAMED[one_of("selector", selector, _NAMED)] if isinstance(selector, str) else selector
