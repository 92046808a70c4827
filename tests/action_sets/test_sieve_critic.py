import numpy as np
import pandas as pd
import pytest

from rlinfer import RLInferError
from rlinfer.action_sets import (
    RLCP,
    Experience,
    Outcome,
    Requests,
    SieveCritic,
    ThresholdCalibrator,
)

TYPICAL = pd.DataFrame({"x": np.linspace(-1, 1, 40)})


class Drift:
    """Action 0 pays x and halves it. Action 1 pays 5 + x² and ends the episode."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def observe(self):
        self.x = self.rng.uniform(-1, 1, 64)
        return Requests(pd.DataFrame({"x": self.x}))

    def step(self, actions):
        ends = actions == 1
        following = pd.DataFrame({"x": np.where(ends, np.nan, self.x / 2)})
        return Outcome(np.where(ends, 5 + self.x**2, self.x), following, ends)


def test_it_learns_the_optimal_q_function_online():
    critic = SieveCritic("x", TYPICAL, 2, gamma=0.5, initial=6, memory=3000)
    calibrator = ThresholdCalibrator(step=1e-3, threshold=10, batch_size=64)
    RLCP(critic, "uniform", calibrator).run(Drift(), lambda states, sets: sets.any(axis=1), 60)
    x = np.array([-0.7, 0, 0.7])
    exact = np.column_stack([x + 0.5 * (5 + x**2 / 4), 5 + x**2])
    assert critic.q_values({"x": x}) == pytest.approx(exact, abs=0.04)


def test_it_looks_ahead_to_available_actions_only_and_forgets_by_action():
    critic = SieveCritic("room", {"room": ["a", "b"]}, 2, gamma=0.5, memory=1000)
    states, actions = pd.DataFrame({"room": ["a"] * 2000}), np.arange(2000) % 2
    for rewards in [100 * actions] + [1.0 + 8 * actions] * 12:
        ended, allowed = np.zeros(2000, bool), np.tile([True, False], (2000, 1))
        critic.update([Experience(states, allowed, actions, rewards, states, ended, allowed)])
    assert critic.q_values({"room": "a"})[0] == pytest.approx([2, 10], abs=0.02)
    critic.update([Experience(states, allowed, 0 * actions, np.ones(2000), states, ended, allowed)])
    assert critic.q_values({"room": "a"})[0, 1] == pytest.approx(10, abs=0.02)


def test_bad_input_is_refused():
    with pytest.raises(RLInferError, match="state alone"):
        SieveCritic("y ~ x", TYPICAL, 2)
    with pytest.raises(RLInferError, match="no column `x`"):
        SieveCritic("x", TYPICAL, 2).q_values({"z": 1})
