"""The paper's scenarios with two continuous states, and their values by quadrature."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.arguments import number_in, whole_number
from rlinfer.arrays import Array, Floats
from rlinfer.environments.acting import Actor, Columns
from rlinfer.environments.environment import Environment, Truth
from rlinfer.policies.reading import is_optimal

_SLOPE, _NOISE, _REACH = 0.75, 0.5, 6.0
# Where a policy is averaged within a cell of the grid: no two points share a row or a column.
_WITHIN_A_CELL = (np.array([np.arange(8), np.arange(8) * 3 % 8]).T + 0.5) / 8 - 0.5


class LinearScenario(Environment):
    """X′ = (0.75·s·X₁, −0.75·s·X₂) + N(0, I/4) and Y = 2X′₁ + X′₂ − s/4, with s = 2A − 1.

    If the actions have no `effect`, s = −1 and Y = 2X′₁ + X′₂.
    """

    def __init__(self, name: str, confounded: bool, effect: bool) -> None:
        self._signs = np.array([-1.0, 1.0 if effect else -1.0])
        self._costs = self._signs / 4 * effect
        behavior = _by_state if confounded else None
        super().__init__(_standard_normal, self._move, (0, 1), behavior, name=name)

    def reference(self, size: int = 1_024, seed: int = 0) -> pd.DataFrame:
        """Return quasi-random points that stand for the first states' distribution, N(0, I)."""
        from scipy.stats import qmc

        power = (whole_number("size", size) - 1).bit_length()
        points = qmc.Sobol(2, seed=seed).random_base2(power)[:size]
        return pd.DataFrame(special.ndtri(points), columns=["x1", "x2"])

    def value(
        self, policy: Any = "behavior", gamma: float = 0.5, reference: Any = None, **_: Any
    ) -> Truth:
        """Return a policy's value by quadrature; its error is the change from a coarser grid."""
        gamma = number_in("gamma", gamma, 0, 1, "[)")
        act = None if is_optimal(policy) else self._actor(policy)
        given = None if reference is None else self._given(reference)
        fine, coarse = (self._integrate(act, gamma, given, cells) for cells in (200, 130))
        return Truth(fine, abs(fine - coarse))

    def _move(self, rng: np.random.Generator, state: Columns, action: Array) -> tuple[Any, ...]:
        slope, noise = _SLOPE * self._signs[action], _NOISE * rng.standard_normal((2, len(action)))
        x1, x2 = slope * state["x1"] + noise[0], -slope * state["x2"] + noise[1]
        return {"x1": x1, "x2": x2}, 2 * x1 + x2 - self._costs[action]

    def _integrate(self, act: Actor | None, gamma: float, given: Any, cells: int) -> float:
        width = 2 * _REACH / cells
        grid = (np.arange(cells) + 0.5) * width - _REACH
        x1, x2 = np.meshgrid(grid, grid, indexing="ij")

        def kernel(means: Floats, spread: float = _NOISE) -> Floats:
            density: Floats = special.softmax(
                -(((grid - means[:, None]) / spread) ** 2) / 2, axis=1
            )
            return density

        def rewards(first: Floats, second: Floats) -> Floats:
            drift: Floats = _SLOPE * (2 * first - second)[..., None] * self._signs - self._costs
            return drift

        def choose(q_values: Floats, shares: Floats | None) -> Any:
            return q_values.max(axis=-1) if shares is None else (shares * q_values).sum(axis=-1)

        shares = None
        if act is not None:
            points = (
                {"x1": x1.ravel() + a, "x2": x2.ravel() + b} for a, b in width * _WITHIN_A_CELL
            )
            shares = np.mean(list(map(act, points)), axis=0).reshape(cells, cells, 2)
        moves = [(kernel(s * _SLOPE * grid), kernel(-s * _SLOPE * grid)) for s in self._signs]
        immediate, values = rewards(x1, x2), np.zeros((cells, cells))
        for _ in range(int(np.log(1e-8) / np.log(gamma)) + 1 if gamma else 1):
            ahead = np.stack([first @ values @ second.T for first, second in moves], axis=-1)
            values = choose(immediate + gamma * ahead, shares)
        if given is None:
            weights = kernel(np.zeros(1), 1.0)[0]
            return float(weights @ values @ weights)
        at = {name: given[name].to_numpy(dtype=float) for name in self.variables}
        ahead = np.column_stack(
            [
                ((kernel(s * _SLOPE * at["x1"]) @ values) * kernel(-s * _SLOPE * at["x2"])).sum(
                    axis=1
                )
                for s in self._signs
            ]
        )
        return float(choose(rewards(at["x1"], at["x2"]) + gamma * ahead, act and act(at)).mean())


def _standard_normal(rng: np.random.Generator, n: int) -> Columns:
    return {"x1": rng.standard_normal(n), "x2": rng.standard_normal(n)}


def _by_state(state: Columns) -> Floats:
    treated = (special.expit(state["x1"]) + special.expit(state["x2"])) / 2
    return np.column_stack([1 - treated, treated])
