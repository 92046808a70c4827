"""Cliff Walking on a 4 × 12 grid, with noisy rewards."""

from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Floats
from rlinfer.environments.acting import Columns
from rlinfer.environments.environment import Environment, Truth
from rlinfer.environments.question import endings_have_no_average, read_question
from rlinfer.errors import RLInferError
from rlinfer.finite import FiniteMDP
from rlinfer.policies.reading import is_optimal

ROWS, COLUMNS = 4, 12
START = (ROWS - 1) * COLUMNS
GOAL = ROWS * COLUMNS - 1
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
_NOISE = 0.5


class CliffWalking(Environment):
    """The state is the `cell`, numbered along the rows from the top left.

    A step costs 1. The cells between the start and the goal, on the bottom row, are a cliff
    that costs 100 and ends the episode. The behavior is half optimal and half uniform.
    """

    def __init__(self) -> None:
        super().__init__(
            _at_the_start, _walk, list(MOVES), _half_optimal, optimal=_shortest, name="Scenario C"
        )

    def simulate(
        self,
        n: int,
        horizon: int = 100,
        policy: Any = None,
        seed: Any = 0,
        *,
        propensity: bool = False,
    ) -> pd.DataFrame:
        """Simulate `n` episodes, as `Environment.simulate` does. The cell is a category."""
        table = super().simulate(n, horizon, policy, seed, propensity=propensity)
        return table.astype({"cell": "category"})

    def value(
        self,
        policy: Any = "behavior",
        gamma: float | None = None,
        reference: Any = None,
        **options: Any,
    ) -> Truth:
        """Return a policy's exact value. The options are those of `Environment.value`."""
        question = read_question(gamma, None, **options)
        if question.is_average:
            raise endings_have_no_average(self.name)
        start = [START] if reference is None else self._given(reference)["cell"].to_numpy(dtype=int)
        asked: dict[str, Any] = {"horizon": question.steps, "gamma": question.gamma}
        if question.minimize and is_optimal(policy):
            return Truth(-_as_mdp(start, -1).optimal_value(**asked))
        actor, cells = self._actor(policy).lasting(question.steps), {"cell": np.arange(START + 1)}
        shares = [np.pad(rule(cells), ((0, 1), (0, 0))) for rule in actor.rules]
        return Truth(_as_mdp(start).value(shares if actor.stages else shares[0], **asked))


def _as_mdp(start: Any, sign: int = 1) -> FiniteMDP:
    """Return the grid with one more state, which stands for the cliff and the goal."""
    cells, end = np.arange(START + 1), START + 1
    if not np.isin(start, cells).all():
        raise RLInferError(
            f"`reference` must hold cells from 0 to {START}: the others are endings."
        )
    arrivals, rewards = np.full((end + 1, len(MOVES)), end), np.zeros((end + 1, len(MOVES)))
    for code, label in enumerate(MOVES):
        arrival, rewards[cells, code], _ = _outcome(cells, np.full(len(cells), label))
        arrivals[cells, code] = arrival.clip(max=end)
    first = np.bincount(start, minlength=end + 1) / len(start)
    return FiniteMDP(np.eye(end + 1)[arrivals], sign * rewards, 0.0, first)


def _outcome(cell: Array, action: Array) -> tuple[Array, Array, Array]:
    down, right = np.array(list(MOVES.values()))[pd.Index(list(MOVES)).get_indexer(action)].T
    row, column = np.divmod(cell, COLUMNS)
    arrival = (row + down).clip(0, ROWS - 1) * COLUMNS + (column + right).clip(0, COLUMNS - 1)
    return arrival, np.where((arrival > START) & (arrival < GOAL), -100.0, -1.0), arrival > START


def _at_the_start(rng: np.random.Generator, n: int) -> Columns:
    return {"cell": np.full(n, START)}


def _walk(rng: np.random.Generator, state: Columns, action: Array) -> tuple[Any, ...]:
    arrival, reward, ended = _outcome(state["cell"], action)
    return {"cell": arrival}, reward + _NOISE * rng.standard_normal(len(action)), ended


def _shortest(states: Any) -> Array:
    row, column = np.divmod(np.asarray(states["cell"], dtype=int), COLUMNS)
    return np.where(row == ROWS - 1, "up", np.where(column == COLUMNS - 1, "down", "right"))


def _half_optimal(state: Columns) -> Floats:
    shares: Floats = 0.5 / len(MOVES) + 0.5 * (_shortest(state)[:, None] == np.array(list(MOVES)))
    return shares
