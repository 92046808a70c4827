"""A simulated process whose action is a dose, and its values by quadrature."""

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.acting.actors import PolicyActor, in_place_of
from rlinfer.acting.binding import SimulatorPolicy
from rlinfer.acting.columns import Columns
from rlinfer.arrays import Floats
from rlinfer.environments.quadrature import GridScenario, Quadrature, normal_kernel
from rlinfer.environments.question import ValueQuestion
from rlinfer.errors import RLInferError
from rlinfer.policies import Policy

_STATE_NOISE = 0.8
_REWARD_NOISE = 0.5
_GAMMA_SHAPE = 3.0

# The grid covers the severity from minus this to plus this.
_GRID_LIMIT = 6.0
# The positive natural doses are covered up to this many times their scale.
_GAMMA_LIMIT = 20.0
# The best dose is sought from 0 to this.
_LARGEST_DOSE = 10.0
# The number of points for the severity, and for the dose.
_FINE_POINTS = 480
_COARSE_POINTS = 300


class DoseScenario(GridScenario):
    """A drug that relieves an illness, now and later, at a cost that grows with the dose.

    The state is the `severity` X, which starts as N(0, 1). A `dose` D gives the relief
    R = 1 − exp(−D). With standard normal ε and η, the reward and the next state are

        Y = −X + (2 + tanh X)·R − D + 0.5·ε
        X′ = 0.6·X + 0.3 − 0.6·R + 0.8·η

    Usual care gives no dose with the probability expit(−1.2 − 0.8·X). Otherwise the dose has a
    gamma distribution, with the shape 3 and the mean 1.2·exp(0.2·X).
    """

    def __init__(self) -> None:
        super().__init__(
            initial=_first_states,
            step=_step,
            behavior=_usual_care,
            doses="dose",
            name="the dose scenario",
        )

    def _grids(
        self, question: ValueQuestion, policy: SimulatorPolicy, optimizes: bool
    ) -> list[Quadrature]:
        if optimizes and question.minimize:
            raise RLInferError(
                f"In {self.name} a larger dose can always do worse, so no policy has the lowest "
                "value. Leave `minimize` out, or name a fixed policy."
            )
        sizes = _FINE_POINTS, _COARSE_POINTS
        return [_Quadrature(question, policy, optimizes, n_points) for n_points in sizes]


class _Quadrature(Quadrature):
    """Backward induction for the `DoseScenario`, on a grid of severities."""

    def __init__(
        self, question: ValueQuestion, policy: SimulatorPolicy, optimizes: bool, n_points: int
    ) -> None:
        super().__init__(question, policy, optimizes, shape=(n_points,))
        midpoints = (np.arange(n_points) + 0.5) / n_points
        self._grid = _GRID_LIMIT * (2 * midpoints - 1)
        self._gamma_points = _GAMMA_LIMIT * midpoints
        self._candidates = _LARGEST_DOSE * np.linspace(0, 1, n_points) ** 2
        self._noise = normal_kernel(self._grid, self._grid, _STATE_NOISE)
        self._grid_steps: dict[Policy | None, tuple[Floats, Floats]] = {}

    def _backup(self, next_values: Floats, stage: int) -> Floats:
        return self._values_at(self._grid, next_values, stage)

    def _first_values_at(self, starts: pd.DataFrame, next_values: Floats) -> Floats:
        severities = starts["severity"].to_numpy(dtype=float)
        pieces = np.array_split(severities, len(severities) // len(self._grid) + 1)
        return np.hstack([self._values_at(piece, next_values, stage=0) for piece in pieces])

    def _one_row_earlier(self, values: Floats, number: int) -> Floats:
        return self._step_from(self._grid, number)[1] @ values

    def _over_first_states(self, values: Floats) -> float:
        return float(normal_kernel(self._grid, np.zeros(1), 1.0)[0] @ values)

    def _values_at(self, severities: Floats, next_values: Floats, stage: int) -> Floats:
        """Return a stage's values at some severities, given the next stage's on the grid."""
        gamma = self._question.gamma
        if not self._optimizes:
            rewards, kernel = self._step_from(severities, self._policy.start + stage)
            return np.asarray(rewards + gamma * kernel @ next_values)
        means = _mean_next(severities[:, None], self._candidates)
        expected = np.interp(means, self._grid, self._noise @ next_values)
        q_values = _mean_reward(severities[:, None], self._candidates) + gamma * expected
        return np.asarray(q_values.max(axis=1))

    def _step_from(self, severities: Floats, number: int) -> tuple[Floats, Floats]:
        """Return the mean rewards on a row, and the next severity's distribution on the grid."""
        actor = self._policy.actor
        rule = actor.rule_at(number) if isinstance(actor, PolicyActor) else None
        is_grid = severities is self._grid
        if is_grid and rule in self._grid_steps:
            return self._grid_steps[rule]
        doses, weights = self._doses(severities, rule)
        rewards = (weights * _mean_reward(severities[:, None], doses)).sum(axis=1)
        kernel = self._on_grid(_mean_next(severities[:, None], doses), weights) @ self._noise
        if is_grid:
            self._grid_steps[rule] = rewards, kernel
        return rewards, kernel

    def _doses(self, severities: Floats, rule: Policy | None) -> tuple[Floats, Floats]:
        """Return a row of doses for each severity, and their probabilities under a rule."""
        density = self._gamma_points ** (_GAMMA_SHAPE - 1) * np.exp(-self._gamma_points)
        none = _chance_of_no_dose(severities)[:, None]
        weights = np.hstack([none, (1 - none) * density / density.sum()])
        natural = np.outer(_dose_scale(severities), np.append(0.0, self._gamma_points))
        if rule is None:
            return natural, weights

        columns = {"severity": np.repeat(severities, natural.shape[1])}
        states = self._policy.history.open_row(0, columns, memory={}).states
        chosen = in_place_of(rule, states, np.zeros(natural.size), natural.reshape(-1, 1))
        assert chosen.doses is not None
        weights = weights.reshape(-1, 1) * chosen.weights
        # A dose that has no weight is never given, and need not be one that could be.
        doses = np.where(weights > 0, chosen.doses[:, :, 0], 0.0)
        return doses.reshape(len(severities), -1), weights.reshape(len(severities), -1)

    def _on_grid(self, points: Floats, weights: Floats) -> Floats:
        """Share the weight of each row's points between the two nearest of the grid."""
        size = len(self._grid)
        place = np.interp(points, self._grid, np.arange(size))
        below = np.minimum(place.astype(int), size - 2)
        above_share = place - below
        cells = (size * np.arange(len(points))[:, None] + below).ravel()
        total = np.bincount(cells, (weights * (1 - above_share)).ravel(), size * len(points))
        total += np.bincount(cells + 1, (weights * above_share).ravel(), size * len(points))
        return total.reshape(len(points), size).astype(float)


def _first_states(rng: np.random.Generator, n: int) -> Columns:
    return {"severity": rng.standard_normal(n)}


def _step(rng: np.random.Generator, states: Columns, doses: Floats) -> tuple[Columns, Floats]:
    noise = rng.standard_normal((2, len(doses)))
    rewards = _mean_reward(states["severity"], doses) + _REWARD_NOISE * noise[0]
    return {"severity": _mean_next(states["severity"], doses) + _STATE_NOISE * noise[1]}, rewards


def _usual_care(rng: np.random.Generator, states: Columns) -> Floats:
    severity = states["severity"]
    is_dosed = rng.random(len(severity)) >= _chance_of_no_dose(severity)
    doses = _dose_scale(severity) * rng.standard_gamma(_GAMMA_SHAPE, len(severity))
    return np.where(is_dosed, doses, 0.0)


def _chance_of_no_dose(severity: Floats) -> Floats:
    return np.asarray(special.expit(-1.2 - 0.8 * severity))


def _dose_scale(severity: Floats) -> Floats:
    return np.asarray(1.2 * np.exp(0.2 * severity) / _GAMMA_SHAPE)


def _relief(doses: Floats) -> Floats:
    if (doses < 0).any():
        raise RLInferError(
            f"The policy gives a dose of {doses.min():.3g}, and no dose is below 0 in this "
            "scenario. Keep it there, as np.maximum(dose - 0.2, 0) does."
        )
    return np.asarray(1 - np.exp(-doses))


def _mean_reward(severity: Floats, doses: Floats) -> Floats:
    return np.asarray(-severity + (2 + np.tanh(severity)) * _relief(doses) - doses)


def _mean_next(severity: Floats, doses: Floats) -> Floats:
    return np.asarray(0.6 * severity + 0.3 - 0.6 * _relief(doses))
