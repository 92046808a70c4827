import warnings

import gymnasium
import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.shared import FORMULA, assert_same, quiet_fit


def test_it_explores_and_then_exploits(data, scenario_b):
    online, states = rl.OnlineEvaluation(FORMULA, [0, 1], epsilon=0.2), scenario_b.reference()
    assert online.act(states).mean() == pytest.approx(0.5, abs=0.05)
    with pytest.raises(rl.RLInferError, match="There is no batch so far"):
        online.results()
    online.update(data)
    assert (online.act(states) == online.learned_policy(states)).mean() == pytest.approx(
        0.9, abs=0.03
    )
    with pytest.raises(rl.RLInferError, match="needs two"):
        online.results()


def test_a_batch_evaluates_the_policy_that_collected_it(data, scenario_b):
    options = {"reference": scenario_b.reference(64)}
    online = rl.OnlineEvaluation(FORMULA, **options)
    online.update(data)
    learned = online.learned_policy
    online.update(batch := scenario_b.simulate(30, 30, online.probabilities, seed=2))
    assert_same(online.results(), quiet_fit(batch, FORMULA, policy=learned, **options))
    assert online.data.id.nunique() == 60


def test_subjects_may_go_on_from_batch_to_batch(data):
    online = rl.OnlineEvaluation(FORMULA)
    online.update(data[data.t <= 15].assign(reward=lambda d: d.reward.where(d.t < 15)))
    with pytest.raises(rl.RLInferError, match="infinite"):
        online.update(data.assign(x1=np.inf))
    online.update(data[data.t >= 15])
    with rl.errors.silenced():
        assert_same(online.results(), rl.fit(data, FORMULA, policy=rl.Optimal(blocks=(30, 15))))


def test_exploration_obeys_availability():
    online = rl.OnlineEvaluation(FORMULA, [0, 1], available={1: "free"})
    states = pd.DataFrame({"x1": 0.0, "x2": 0.0, "free": [True, False]})
    assert online.probabilities(states).to_numpy().tolist() == [[0.5, 0.5], [1, 0]]


def test_on_a_gymnasium_environment():
    """Without slipping, the goal is six steps away, and pays 1 on the last."""
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    online = rl.OnlineEvaluation(
        "reward ~ state | action | id | t", gamma=0.9, learner="fqi", terminal="terminal"
    )
    online.update(rl.environments.rollout(lake, n=600))
    history = online.run(lake, batches=2, n=20, horizon=30)
    assert history.estimate.iloc[-1] == pytest.approx(0.9**5, abs=1e-6)


@pytest.mark.parametrize("terminal", ["terminal", "reward != 0 or action == 0"])
def test_an_episode_of_one_decision_is_kept_when_its_id_is_used_again(terminal):
    """Most hands of blackjack end at the first decision, and so at the time the next begin."""
    cards = gymnasium.make("Blackjack-v1")
    batches = [rl.environments.rollout(cards, n=200, seed=seed) for seed in (0, 1)]
    online = rl.OnlineEvaluation("reward ~ x1 | action | id | t", learner="fqi", terminal=terminal)
    for batch in batches:
        online.update(batch)
    assert online.data.reward.tolist() == pd.concat(batches).reward.tolist()
    assert online.data.id.nunique() == 400


def test_episodes_that_begin_late_on_the_clock_are_new_subjects():
    env = rl.environments.Environment(
        lambda rng, n: {"x": rng.normal(size=n), "day": rng.integers(0, 100, n)},
        lambda rng, state, action: (
            {"x": rng.normal(size=len(action)), "day": state["day"] + 1},
            state["x"] * action,
        ),
        [0, 1],
        clock="day",
    )
    online = rl.OnlineEvaluation("reward ~ x | action | id | t")
    online.run(env, batches=2, n=40, horizon=10)
    assert online.data.groupby("id").size().tolist() == [11] * 80


def test_the_id_and_the_time_may_be_expressions(scenario_b):
    plain = rl.OnlineEvaluation("reward ~ x1 + x2 | action | id | t")
    computed = rl.OnlineEvaluation("reward ~ . | action | site:person | day*5 + beep")
    whole = scenario_b.simulate(n=20, horizon=40, seed=0)
    for batch in (whole[whole.t <= 20], whole[whole.t >= 20]):
        plain.update(batch)
        keys = {"site": batch.id // 10, "person": batch.id % 10}
        parts = batch.assign(**keys, day=batch.t // 5, beep=batch.t % 5)
        computed.update(parts.drop(columns=["id", "t"]))
    pd.testing.assert_frame_equal(*(x.results(checks=False).tidy() for x in (plain, computed)))


@pytest.mark.parametrize("small", [1, 2, 3])
def test_a_small_batch_joins_the_next_or_waits(scenario_b, small):
    online = rl.OnlineEvaluation(scenario_b.formula, [0, 1])
    for number in range(4):
        size = (2, 3) if number == small else (40, 30)
        online.update(scenario_b.simulate(*size, online.probabilities, number))
    results = online.results(checks=False)
    assert sorted(results.blocks.nobs) == [1_200, 1_200 if small == 3 else 1_206]
    assert results.notes.text.str.contains("could not be evaluated alone").any()


def test_the_batches_of_one_series_need_no_id(scenario_b):
    series = scenario_b.simulate(n=1, horizon=400, seed=0)
    values = []
    for subject in ("1", "id"):
        online = rl.OnlineEvaluation(f"reward ~ x1 + x2 | action | {subject} | t")
        online.update(series[series.t <= 200])
        online.update(series[series.t >= 200])
        with warnings.catch_warnings(action="ignore", category=rl.RLInferWarning):
            values.append(online.results(checks=False).params.item())
    assert values[0] == pytest.approx(values[1])
