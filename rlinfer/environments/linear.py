"""The paper's scenarios with two continuous states, and their values by quadrature."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.arguments import whole_number
from rlinfer.arrays import Array, Floats
from rlinfer.environments.acting import Actor, Columns, Rule
from rlinfer.environments.environment import Environment, Truth
from rlinfer.environments.question import Question, never_ends, read_question
from rlinfer.policies.reading import is_optimal

_SLOPE, _NOISE, _REACH = 0.75, 0.5, 6.0
# Whatever the actions, the state forgets its start at the rate _SLOPE: after this many, to 1e-10.
_STEPS_TO_FORGET = 80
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
        self,
        policy: Any = "behavior",
        gamma: float | None = None,
        reference: Any = None,
        **options: Any,
    ) -> Truth:
        """Return a policy's value by quadrature; its error is the change from a coarser grid.

        The options are those of `Environment.value`.
        """
        question = read_question(gamma, None, **options)
        if question.is_until_end:
            raise never_ends(self.name)
        actor = None if is_optimal(policy) else self._actor(policy).lasting(question.steps)
        given = None if reference is None else self._given(reference)
        fine, coarse = (self._integrate(actor, question, given, cells) for cells in (200, 130))
        return Truth(fine, abs(fine - coarse))

    def _move(self, rng: np.random.Generator, state: Columns, action: Array) -> tuple[Any, ...]:
        slope, noise = _SLOPE * self._signs[action], _NOISE * rng.standard_normal((2, len(action)))
        x1, x2 = slope * state["x1"] + noise[0], -slope * state["x2"] + noise[1]
        return {"x1": x1, "x2": x2}, 2 * x1 + x2 - self._costs[action]

    def _integrate(self, actor: Actor | None, question: Question, given: Any, cells: int) -> float:
        """Go backward from the last stage. With no `actor`, each takes the best action."""
        gamma, width = question.gamma, 2 * _REACH / cells
        grid = (np.arange(cells) + 0.5) * width - _REACH
        x1, x2 = np.meshgrid(grid, grid, indexing="ij")

        def moves_from(first: Floats, second: Floats) -> list[tuple[Floats, Floats]]:
            """Return, for each action, the chances of the next x1 and of the next x2."""
            return [
                (normal_kernel(grid, s * first, _NOISE), normal_kernel(grid, -s * second, _NOISE))
                for s in _SLOPE * self._signs
            ]

        def rewards(first: Floats, second: Floats) -> Floats:
            drift: Floats = _SLOPE * (2 * first - second)[..., None] * self._signs - self._costs
            return drift

        def choose(q_values: Floats, shares: Floats | None) -> Any:
            if shares is None:
                return q_values.min(axis=-1) if question.minimize else q_values.max(axis=-1)
            return (shares * q_values).sum(axis=-1)

        @lru_cache(maxsize=1)
        def on_the_grid(rule: Rule) -> Any:
            points = (
                {"x1": x1.ravel() + a, "x2": x2.ravel() + b} for a, b in width * _WITHIN_A_CELL
            )
            return np.mean(list(map(rule, points)), axis=0).reshape(cells, cells, 2)

        def earlier(values: Floats, stage: int) -> Any:
            ahead = np.stack([first @ values @ second.T for first, second in moves], axis=-1)
            return choose(
                immediate + gamma * ahead, on_the_grid(actor.at(stage)) if actor else None
            )

        moves = moves_from(grid, grid)
        immediate, values = rewards(x1, x2), np.zeros((cells, cells))
        for stage in range(_stages(question) - 1, 0, -1):
            values = earlier(values, stage)
        if given is None or question.is_average:
            # The average is what one more decision adds to a long sum.
            first = earlier(values, 0) - values * question.is_average
            weights = normal_kernel(grid, np.zeros(1), 1.0)[0]
            return float(weights @ first @ weights)
        at = {name: given[name].to_numpy(dtype=float) for name in self.variables}
        onward = moves_from(at["x1"], at["x2"])
        ahead = np.column_stack([((to_x1 @ values) * to_x2).sum(axis=1) for to_x1, to_x2 in onward])
        q_values = rewards(at["x1"], at["x2"]) + gamma * ahead
        return float(choose(q_values, actor.at(0)(at) if actor else None).mean())


def normal_kernel(grid: Floats, means: Floats, spread: float) -> Floats:
    """Return the chance of each grid point, under a normal distribution around each mean."""
    chances: Floats = special.softmax(-(((grid - means[:, None]) / spread) ** 2) / 2, axis=1)
    return chances


def _stages(question: Question) -> int:
    """Return the number of decisions that matter."""
    if question.is_average:
        return _STEPS_TO_FORGET
    return question.steps or (
        int(np.log(1e-8) / np.log(question.gamma)) + 2 if question.gamma else 1
    )


def _standard_normal(rng: np.random.Generator, n: int) -> Columns:
    return {"x1": rng.standard_normal(n), "x2": rng.standard_normal(n)}


def _by_state(state: Columns) -> Floats:
    treated = (special.expit(state["x1"]) + special.expit(state["x2"])) / 2
    return np.column_stack([1 - treated, treated])
