"""Drawing trajectories from a finite MDP."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from rlinfer.arguments import number_in, whole_number
from rlinfer.arrays import Array, Floats
from rlinfer.errors import RLInferError, shown
from rlinfer.finite.dynamics import Dynamics


class RowSampler:
    """Draws from many rows of a matrix of probabilities at once, by one binary search."""

    def __init__(self, probabilities: Any) -> None:
        self._matrix = sparse.csr_array(probabilities)
        self._cumulative = np.concatenate([[0.0], self._matrix.data.cumsum()])

    def draw(self, rows: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return a column for each row, and its position among the matrix's nonzero entries."""
        start, stop = self._matrix.indptr[rows], self._matrix.indptr[rows + 1]
        low, high = self._cumulative[start], self._cumulative[stop]
        found = self._cumulative.searchsorted(low + (high - low) * rng.random(len(rows)), "right")
        entries = np.minimum(found, stop) - 1
        return self._matrix.indices[entries].astype(np.int64), entries


class Stepper:
    """Draws first states, and what follows an action."""

    def __init__(self, mdp: Dynamics, noise: float, seed: int) -> None:
        self.rng = np.random.default_rng(whole_number("seed", seed, 0))
        self._mdp = mdp
        self._noise = number_in("noise", noise, 0, np.inf, "[)")
        self._moves = RowSampler(mdp._kernel)

    def start(self, count: int) -> Array:
        """Draw first states."""
        return self.rng.choice(self._mdp.n_states, count, p=self._mdp.initial)

    def step(self, states: Array, actions: Array) -> tuple[Floats, Array]:
        """Draw the rewards and the next states."""
        following, entries = self._moves.draw(states * self._mdp.n_actions + actions, self.rng)
        rewards = self._mdp._paid[entries]
        if self._noise:
            rewards = rewards + self.rng.normal(0, self._noise, len(states))
        return rewards, following


def simulate(
    mdp: Dynamics,
    n: int,
    horizon: int,
    policy: ArrayLike | None = None,
    seed: int = 0,
    *,
    noise: float = 0.0,
) -> pd.DataFrame:
    """Simulate `n` episodes of at most `horizon` decisions, as a table for `rlinfer.fit`.

    Parameters
    ----------
    policy
        (S, A) probabilities; uniform by default.
    noise
        The standard deviation of normal noise added to each reward.

    Returns
    -------
    pandas.DataFrame
        `id`, `t`, `state` (categorical), `action` and `reward`. If the MDP has `terminal_states`,
        `terminal` is true on the row that leads to one, and the episode stops there. An episode
        that reaches the horizon has one more row, with its last state alone.
    """
    n, horizon = whole_number("n", n), whole_number("horizon", horizon)
    uniform = np.full(mdp.rewards.shape, 1 / mdp.n_actions)
    choices = RowSampler(mdp._policy(uniform if policy is None else policy))
    stepper = Stepper(mdp, noise, seed)
    ids, states = np.arange(n), stepper.start(n)
    stages: list[tuple[Array, ...]] = []
    while len(ids) and len(stages) < horizon:
        actions, _ = choices.draw(states, stepper.rng)
        rewards, following = stepper.step(states, actions)
        ended = mdp.terminal_states[following]
        stages.append((ids, np.full(len(ids), len(stages)), states, actions, rewards, ended))
        ids, states = ids[~ended], following[~ended]
    last = (np.full(len(ids), value) for value in (-1, np.nan, False))
    stages.append((ids, np.full(len(ids), horizon), states, *last))
    columns = [np.concatenate(column) for column in zip(*stages, strict=True)]
    order = columns[0].argsort(kind="stable")
    ids, times, states, actions, rewards, ended = (column[order] for column in columns)
    table = pd.DataFrame(
        {
            "id": ids,
            "t": times,
            "state": pd.Categorical.from_codes(states, range(mdp.n_states), ordered=True),
            "action": pd.arrays.IntegerArray(actions, actions < 0),
            "reward": rewards,
        }
    )
    return table.assign(terminal=ended) if mdp.terminal_states.any() else table


def as_policy(mdp: Dynamics, policy: ArrayLike) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Turn (S, A) probabilities into a policy that `rlinfer.fit` accepts for simulated tables."""
    probabilities = mdp._policy(policy)

    def tabular(states: pd.DataFrame) -> pd.DataFrame:
        rows = pd.RangeIndex(len(probabilities)).get_indexer(np.asarray(states["state"]))
        if (rows < 0).any():
            raise RLInferError(
                f"`state` holds {shown(states['state'].iloc[rows.argmin()])}, but this MDP's "
                f"states are 0 to {len(probabilities) - 1}."
            )
        return pd.DataFrame(probabilities[rows], index=states.index)

    return tabular
