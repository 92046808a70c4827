"""The parts that the online loop joins, and the records that pass between them.

Everything is batched: a round serves n requests at one threshold. The loop never looks inside
`states`, so they may be an array, a DataFrame, a tensor or any object of yours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from rlinfer.arrays import Array, Bools, Floats


@dataclass(frozen=True, eq=False)
class Requests:
    """The states that await an action, and the (n, actions) booleans of what is allowed."""

    states: Any
    available: Bools | None = None


@dataclass(frozen=True, eq=False)
class Outcome:
    """What followed a round's actions.

    Attributes
    ----------
    rewards
        One number for each request.
    next_states
        Where each action led, before any finished episode is replaced.
    terminal
        True where the episode ended for good. None means nowhere.
    next_available
        The actions allowed at `next_states`. None means all.
    executed
        The action that took effect, where the environment decides that, as when a whole set is
        shown and the user picks. None means the selector's choice.
    """

    rewards: Floats
    next_states: Any
    terminal: Bools | None = None
    next_available: Bools | None = None
    executed: Array | None = None


@dataclass(frozen=True, eq=False)
class Experience:
    """One round, as the critic and the selector learn from it.

    `actions` are those that took effect, `served` the (n, actions) sets they were chosen from, and
    the other fields are the `Outcome`'s.
    """

    states: Any
    served: Bools
    actions: Array
    rewards: Floats
    next_states: Any
    terminal: Bools
    next_available: Bools | None = None


class Environment(Protocol):
    """Parallel episodes. It has its own randomness, and replaces episodes as they end."""

    def observe(self) -> Requests:
        """Return the waiting requests. Later steps must not change them in place."""

    def step(self, actions: Array, /) -> Outcome:
        """Apply the selector's choice to the waiting requests."""


class Critic(Protocol):
    """Scores the actions. It learns if it also has the method of `Learner`."""

    def q_values(self, states: Any, /) -> ArrayLike:
        """Return the value of each action at each state, of shape (n, actions)."""


class Selector(Protocol):
    """Chooses within the served sets. It learns if it also has the method of `Learner`."""

    def choose(
        self, states: Any, q_values: Floats, served: Bools, rng: np.random.Generator, /
    ) -> Array:
        """Return n action numbers; or (n, actions) booleans, to show several served actions."""


class Learner(Protocol):
    """The method by which a critic or a selector learns, on the slower timescale."""

    def update(self, rounds: Sequence[Experience], /) -> object:
        """Learn from the rounds since the last call, oldest first."""


class Verifier(Protocol):
    """Knows the target. It is asked before the action is taken, about several kinds of set."""

    def __call__(self, states: Any, sets: Bools, /) -> ArrayLike:
        """Return n booleans: true where a state's set holds an acceptable action."""
