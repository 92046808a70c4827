import sys

import numpy as np
import pandas as pd
import pytest

from rlinfer import RLInferError, RLInferWarning
from rlinfer.action_sets import (
    RLCP,
    FiniteEnvironment,
    Outcome,
    Requests,
    TabularCritic,
    ThresholdCalibrator,
)
from rlinfer.finite import FiniteMDP


class Stream:
    """Batches of changing size, whose states are the true values of six actions."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def observe(self):
        self.states = self.rng.normal(size=(self.rng.integers(1, 9), 6))
        return Requests(self.states, np.arange(6) > 0)

    def step(self, actions):
        executed = actions.argmax(axis=1) if actions.ndim == 2 else actions
        rewards = self.states[np.arange(len(executed)), executed]
        return Outcome(rewards, self.states, executed=executed)


class Blurred:
    """A poor critic, and a selector that shows the whole set."""

    def __init__(self):
        self.lessons = []

    def q_values(self, states):
        return states + np.roll(states, 1, axis=1)

    def choose(self, states, q_values, served, rng):
        return served

    def update(self, rounds):
        self.lessons.append(rounds)


def holds_best(states, sets):
    return sets[np.arange(len(sets)), 1 + states[:, 1:].argmax(axis=1)]


def loop(selector="uniform", critic=None, **options):
    return RLCP(critic or Blurred(), selector, ThresholdCalibrator(0.1, 0.5, 0, 8), **options)


def test_raw_misses_are_tracked_while_a_small_cap_is_reported():
    agent = loop(cap=1)
    with pytest.warns(RLInferWarning, match="cap is too small"):
        results = agent.run(Stream(), holds_best, 1000)
    history, rates = results.history, results.miss_rates
    assert rates["raw"] == pytest.approx(agent.calibrator.miss_rate)
    assert rates["raw"] == pytest.approx(0.1, abs=0.01)
    assert 0.4 < rates["served"] <= rates["capped"] <= results.capped_bound
    assert ((history["raw_miss_rate"] - 0.1).abs() <= history["bound"]).all()
    assert results.set_sizes["served"] == 1
    moves = 0.5 * (history["raw_miss"] - 0.1) * history["requests"] / 8
    assert history["threshold"].diff()[1:].tolist() == pytest.approx(moves[:-1].tolist())
    text = results.summary().as_text()
    assert "cap is too small" in text
    assert max(map(len, text.splitlines())) <= 88


def test_one_object_in_both_parts_learns_each_round_once_on_the_slow_timescale():
    both = Blurred()
    agent = loop(both, both, learn_every=5)
    agent.run(Stream(), holds_best, 12)
    agent.run(Stream(), holds_best, 8, learn=False)
    assert [len(rounds) for rounds in both.lessons] == [5, 5]
    assert agent.calibrator.updates == 20
    for each in both.lessons[0]:
        assert not each.served[:, 0].any()
        assert (each.actions == each.served.argmax(axis=1)).all()


def test_two_runs_equal_one():
    whole = loop().run(Stream(), holds_best, 30)
    agent, stream = loop(), Stream()
    agent.run(stream, holds_best, 10)
    pd.testing.assert_frame_equal(agent.run(stream, holds_best, 20).history, whole.history)


def test_a_resumed_calibrator_does_not_lend_its_narrow_bound_to_a_short_run():
    first = loop()
    first.run(Stream(), holds_best, 500)
    history = RLCP(Blurred(), "greedy", first.calibrator).run(Stream(), holds_best, 3).history
    assert ((history["raw_miss_rate"] - 0.1).abs() <= history["bound"]).all()


class Disobedient:
    def choose(self, states, q_values, served, rng):
        return np.zeros(len(served), int)


@pytest.mark.parametrize(
    ("selector", "verifier", "message"),
    [
        (Disobedient(), holds_best, "left the served set"),
        ("uniform", lambda states, sets: sets, "one boolean for each state"),
        ("uniform", lambda states, sets: np.full(len(sets), 0.3), "True and False"),
        ("uniform", "best", "verifier"),
    ],
)
def test_a_broken_part_is_named_and_moves_nothing(selector, verifier, message):
    agent = loop(selector)
    with pytest.raises(RLInferError, match=message):
        agent.step(Stream(), verifier)
    assert agent.calibrator.updates == 0


def test_a_verifier_that_reports_misses_is_caught():
    agent = RLCP(Blurred(), "uniform", ThresholdCalibrator(threshold=-1, batch_size=8))
    with pytest.raises(RLInferError, match="empty set"):
        agent.step(Stream(), lambda states, sets: ~holds_best(states, sets))


def test_the_tabular_critic_learns_the_optimal_values_of_an_episodic_mdp():
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(5), (5, 3)), rng.random((5, 3))
    transitions[4], rewards[4] = np.eye(5)[4], 0
    mdp = FiniteMDP(transitions, rewards, 0.7, [0.5, 0.5, 0, 0, 0])
    critic, target = TabularCritic(5, 3, 0.7, initial=3), mdp.optimal_sets()
    agent = RLCP(critic, "uniform", ThresholdCalibrator(step=1e-3, threshold=5, batch_size=64))
    agent.run(FiniteEnvironment(mdp, 64, horizon=4), lambda s, sets: (sets & target[s]).any(1), 500)
    assert critic.q_values(range(4)) == pytest.approx(mdp.optimal_q_values()[:4], abs=0.08)
    with pytest.raises(RLInferError, match="state number from 0 to 4"):
        critic.q_values([-1])


def test_the_selector_does_not_repeat_the_draws_of_an_environment_with_its_seed():
    mdp = FiniteMDP(np.full((2, 2, 2), 0.5), np.ones((2, 2)), 0.5, [0.5, 0.5])
    agent = RLCP(TabularCritic(2, 2), "uniform", ThresholdCalibrator(batch_size=1000))
    first = agent.step(FiniteEnvironment(mdp, 1000), lambda states, sets: sets[:, 0])
    assert np.mean(first.states == first.actions) == pytest.approx(0.5, abs=0.06)


def test_the_loop_needs_no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert loop("softmax").run(Stream(), holds_best, 5).requests >= 5
