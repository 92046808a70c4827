"""The parts of the online loop for states that are numbered 0 to S − 1."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rlinfer.action_sets.protocols import Experience, Outcome, Requests
from rlinfer.arguments import number_in, whole_number
from rlinfer.arrays import Array, Floats
from rlinfer.errors import RLInferError, shown
from rlinfer.finite import FiniteMDP
from rlinfer.finite.dynamics import best_within
from rlinfer.finite.simulation import Stepper


class TabularCritic:
    """Q-learning in a table.

    Parameters
    ----------
    n_states, n_actions, gamma
        The size of the table, and the discount.
    initial
        The value of an action that has not been tried. An action that is pruned is not tried, so
        an optimistic value is what makes the loop explore.
    decay
        In (0.5, 1]. A cell's n-th target has the weight n to the power −`decay`.

    Examples
    --------
    >>> from rlinfer.action_sets import RLCP, ThresholdCalibrator
    >>> mdp = FiniteMDP([[[1.0], [1.0]]], [[1.0, 0.0]], gamma=0.5, initial=[1.0])
    >>> critic = TabularCritic(1, 2, gamma=0.5, initial=2.0)
    >>> loop = RLCP(critic, "uniform", ThresholdCalibrator())
    >>> results = loop.run(FiniteEnvironment(mdp), lambda states, sets: sets[:, 0], rounds=100)
    >>> critic.q_values([0])
    array([[2., 1.]])
    """

    def __init__(
        self,
        n_states: int,
        n_actions: int,
        gamma: float = 0.5,
        *,
        initial: float = 0.0,
        decay: float = 0.7,
    ) -> None:
        shape = whole_number("n_states", n_states), whole_number("n_actions", n_actions)
        self.gamma = number_in("gamma", gamma, 0, 1, "[)")
        self.decay = number_in("decay", decay, 0.5, 1, "(]")
        self._values = np.full(shape, number_in("initial", initial, -math.inf, math.inf))
        self._visits = np.zeros(shape, np.int64)

    def q_values(self, states: ArrayLike) -> Floats:
        """Return the table's rows for these state numbers."""
        return self._values[_numbered("state", states, len(self._values))]

    def update(self, rounds: Sequence[Experience]) -> None:
        """Move each visited cell towards its mean target, one round after another."""
        for each in rounds:
            following = self.q_values(each.next_states)
            taken = single_actions(each, following.shape[1])
            cells = _numbered("state", each.states, len(self._values)) * following.shape[1] + taken
            cells, which, repeats = np.unique(cells, return_inverse=True, return_counts=True)
            targets = np.bincount(which, bellman_targets(each, following, self.gamma)) / repeats
            self._visits.flat[cells] += repeats
            weight = 1 - (1 - self._visits.flat[cells] ** -self.decay) ** repeats
            self._values.flat[cells] += weight * (targets - self._values.flat[cells])


class FiniteEnvironment:
    """`n` parallel episodes of a `FiniteMDP`, each replaced when it reaches a terminal state.

    `horizon` also replaces an episode after that many steps, and `noise` is the standard deviation
    of normal noise in the rewards. `TabularCritic` has an example.
    """

    def __init__(
        self,
        mdp: FiniteMDP,
        n: int = 1,
        *,
        horizon: int | None = None,
        noise: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.mdp = mdp
        self._horizon = math.inf if horizon is None else whole_number("horizon", horizon)
        self._stepper = Stepper(mdp, noise, seed)
        self._states = self._stepper.start(whole_number("n", n))
        self._ages = np.zeros(n, int)

    def observe(self) -> Requests:
        """Return the present state numbers."""
        return Requests(self._states)

    def step(self, actions: Array) -> Outcome:
        """Take one action in each episode."""
        taken = _numbered("action", actions, self.mdp.n_actions, self._states.shape)
        rewards, following = self._stepper.step(self._states, taken)
        terminal = self.mdp.terminal_states[following]
        replaced = terminal | (self._ages + 1 >= self._horizon)
        self._ages = np.where(replaced, 0, self._ages + 1)
        self._states = following.copy()
        self._states[replaced] = self._stepper.start(int(replaced.sum()))
        return Outcome(rewards, following, terminal)


def single_actions(experience: Experience, n_actions: int) -> Array:
    """Return the one action that each request of a round took."""
    if experience.actions.ndim != 1:
        raise RLInferError(
            "This critic learns from one action for each request, and whole sets were shown. Have "
            "the environment name the action that took effect, in `Outcome.executed`."
        )
    return _numbered("action", experience.actions, n_actions, experience.rewards.shape)


def bellman_targets(experience: Experience, next_q_values: Floats, gamma: float) -> Floats:
    """Return the reward, plus the discounted best value where the episode goes on."""
    available = experience.next_available
    best = next_q_values.max(axis=1) if available is None else best_within(next_q_values, available)
    return np.asarray(experience.rewards + gamma * np.where(experience.terminal, 0.0, best))


def _numbered(
    noun: str, values: ArrayLike, count: int, shape: tuple[int, ...] | None = None
) -> Array:
    numbers = np.asarray(values)
    whole = numbers.dtype.kind in "iu" and shape in (None, numbers.shape)
    if not whole or ((numbers < 0) | (numbers >= count)).any():
        raise RLInferError(
            f"Each request needs one {noun} number from 0 to {count - 1:,}, and these are "
            f"{shown(numbers.tolist())}. Number the {noun}s from 0."
        )
    return numbers.astype(np.intp)
