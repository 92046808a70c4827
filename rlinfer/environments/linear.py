"""Scenarios A, B and D of Shi, Zhang, Lu and Song (2022), and their values by quadrature."""

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.acting.binding import SimulatorPolicy
from rlinfer.acting.columns import Columns
from rlinfer.arguments import whole_number
from rlinfer.arrays import Array, Floats
from rlinfer.environments.quadrature import GridScenario, Quadrature, normal_kernel
from rlinfer.environments.question import ValueQuestion

_SLOPE = 0.75
_STATE_NOISE = 0.5

# The grid covers each state variable from minus this to plus this.
_GRID_LIMIT = 6.0
_FINE_CELLS = 200
_COARSE_CELLS = 130
# A policy may change within a cell, so it is averaged over these offsets from the cell's centre, in
# cell widths. No two of the points share a row or a column.
_CELL_OFFSETS = (np.column_stack([np.arange(8), np.arange(8) * 3 % 8]) + 0.5) / 8 - 0.5


class LinearScenario(GridScenario):
    """A process with two continuous state variables, whose signs the action flips.

    With s = 2A − 1, the next state is X′ = (0.75·s·X₁, −0.75·s·X₂) + N(0, I/4), and the reward is
    2X′₁ + X′₂ − s/4. The first state is N(0, I).

    Parameters
    ----------
    name : str
        What messages call the process.
    confounded : bool
        Whether the behavior depends on the state. If so, action 1 has the probability
        (expit(X₁) + expit(X₂))/2, and otherwise 1/2.
    effect : bool
        Whether the actions have an effect. If not, s = −1 and the reward is 2X′₁ + X′₂.
    """

    def __init__(self, name: str, confounded: bool, effect: bool) -> None:
        # These hold each action's s, and what it takes from the reward.
        self._signs = np.array([-1.0, 1.0] if effect else [-1.0, -1.0])
        self._costs = self._signs / 4 if effect else np.zeros(2)
        super().__init__(
            initial=_standard_normal,
            step=self._move,
            behavior=_confounded_behavior if confounded else None,
            name=name,
        )

    def reference(self, size: int = 1_024, seed: int = 0) -> pd.DataFrame:
        """Return quasi-random points that stand for the first states' distribution, N(0, I).

        Parameters
        ----------
        size : int, default 1024
            The number of points.
        seed : int, default 0
            The seed that scrambles the Sobol sequence.

        Returns
        -------
        pandas.DataFrame
            The columns `x1` and `x2`, to give to `fit` as its `reference`.
        """
        from scipy.stats import qmc

        power_of_two = (whole_number("size", size) - 1).bit_length()
        points = qmc.Sobol(2, seed=seed).random_base2(power_of_two)[:size]
        return pd.DataFrame(special.ndtri(points), columns=["x1", "x2"])

    def _grids(
        self, question: ValueQuestion, policy: SimulatorPolicy, optimizes: bool
    ) -> list[Quadrature]:
        return [
            _Quadrature(self._signs, self._costs, question, policy, optimizes, n_cells)
            for n_cells in (_FINE_CELLS, _COARSE_CELLS)
        ]

    def _move(
        self, rng: np.random.Generator, states: Columns, actions: Array
    ) -> tuple[Columns, Floats]:
        slopes = _SLOPE * self._signs[actions]
        noise = _STATE_NOISE * rng.standard_normal((2, len(actions)))
        x1 = slopes * states["x1"] + noise[0]
        x2 = -slopes * states["x2"] + noise[1]
        return {"x1": x1, "x2": x2}, 2 * x1 + x2 - self._costs[actions]


class _Quadrature(Quadrature):
    """Backward induction for a `LinearScenario`, on a square grid of states.

    A value function is an (n_cells, n_cells) array over x1 and x2. The two variables move
    independently, so an expectation at the next state is a product of three matrices.
    """

    def __init__(
        self,
        signs: Floats,
        costs: Floats,
        question: ValueQuestion,
        policy: SimulatorPolicy,
        optimizes: bool,
        n_cells: int,
    ) -> None:
        super().__init__(question, policy, optimizes, shape=(n_cells, n_cells))
        self._signs = signs
        self._costs = costs
        self._cell_width = 2 * _GRID_LIMIT / n_cells
        self._grid = (np.arange(n_cells) + 0.5) * self._cell_width - _GRID_LIMIT
        self._x1, self._x2 = np.meshgrid(self._grid, self._grid, indexing="ij")
        self._grid_kernels = self._kernels(self._grid, self._grid)
        self._grid_rewards = self._mean_rewards(self._x1, self._x2)
        # A stationary policy is evaluated on the grid only once.
        self._cached_row: int | None = None
        self._cached_probabilities = np.empty(0)

    def _backup(self, next_values: Floats, stage: int) -> Floats:
        q_values = self._grid_rewards + self._question.gamma * self._expected(next_values)
        if self._optimizes:
            return self._best(q_values)
        probabilities = self._grid_probabilities(self._policy.start + stage)
        return np.asarray((probabilities * q_values).sum(axis=-1))

    def _expected(self, next_values: Floats) -> Floats:
        """Return the mean of the values at the next state, with a last axis for the actions."""
        expected = [to_x1 @ next_values @ to_x2.T for to_x1, to_x2 in self._grid_kernels]
        return np.stack(expected, axis=-1)

    def _first_values_at(self, starts: pd.DataFrame, next_values: Floats) -> Floats:
        x1 = starts["x1"].to_numpy(dtype=float)
        x2 = starts["x2"].to_numpy(dtype=float)
        expected = [
            ((to_x1 @ next_values) * to_x2).sum(axis=1) for to_x1, to_x2 in self._kernels(x1, x2)
        ]
        q_values = self._mean_rewards(x1, x2) + self._question.gamma * np.column_stack(expected)
        if self._optimizes:
            return self._best(q_values)
        probabilities = self._policy.probabilities(0, {"x1": x1, "x2": x2})
        return np.asarray((probabilities * q_values).sum(axis=-1))

    def _one_row_earlier(self, values: Floats, number: int) -> Floats:
        return np.asarray((self._grid_probabilities(number) * self._expected(values)).sum(axis=-1))

    def _over_first_states(self, values: Floats) -> float:
        first_distribution = normal_kernel(self._grid, np.zeros(1), 1.0)[0]
        return float(first_distribution @ values @ first_distribution)

    def _best(self, q_values: Floats) -> Floats:
        if self._question.minimize:
            return np.asarray(q_values.min(axis=-1))
        return np.asarray(q_values.max(axis=-1))

    def _grid_probabilities(self, number: int) -> Floats:
        """Return the probabilities on the row with this `number`, averaged within each cell."""
        number = min(number, self._policy.actor.settles_after)
        if number != self._cached_row:
            at_offsets = []
            for offset1, offset2 in self._cell_width * _CELL_OFFSETS:
                points = {"x1": self._x1.ravel() + offset1, "x2": self._x2.ravel() + offset2}
                at_offsets.append(self._policy.probabilities(number, points))
            averaged = np.mean(at_offsets, axis=0)
            self._cached_probabilities = averaged.reshape(self._grid_rewards.shape)
            self._cached_row = number
        return self._cached_probabilities

    def _kernels(self, x1: Floats, x2: Floats) -> list[tuple[Floats, Floats]]:
        """Return, for each action, the distributions on the grid of the next x1 and the next x2."""
        return [
            (
                normal_kernel(self._grid, slope * x1, _STATE_NOISE),
                normal_kernel(self._grid, -slope * x2, _STATE_NOISE),
            )
            for slope in _SLOPE * self._signs
        ]

    def _mean_rewards(self, x1: Floats, x2: Floats) -> Floats:
        """Return the expected rewards at these states, with a last axis for the actions."""
        return np.asarray(_SLOPE * (2 * x1 - x2)[..., None] * self._signs - self._costs)


def _standard_normal(rng: np.random.Generator, n: int) -> Columns:
    return {"x1": rng.standard_normal(n), "x2": rng.standard_normal(n)}


def _confounded_behavior(states: Columns) -> Floats:
    treated = (special.expit(states["x1"]) + special.expit(states["x2"])) / 2
    return np.column_stack([1 - treated, treated])
