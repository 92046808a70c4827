"""The default learner follows the variables that matter, and no others."""

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.naive_methods import shrunk_q
from tests.shared import quiet_fit

NOISY = "y ~ x0 + x1 + x2 + x3 + x4 + x5 | a"


def decisions(advantage, seed, size=2_000, coarse=False):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(size, 6))).add_prefix("x")
    if coarse:
        table = np.sign(table)
    table["a"] = rng.integers(2, size=size)
    return table.assign(y=table.a * advantage(table) + table.x0 + rng.normal(size=size))


def regret(learner, advantage, coarse):
    new = decisions(advantage, 99, coarse=coarse)
    models = (rl.ValueModel(decisions(advantage, seed, coarse=coarse), NOISY) for seed in range(4))
    taken = np.mean([model.learn(learner)(new) for model in models], axis=0)
    return np.mean(np.maximum(advantage(new), 0) - taken * advantage(new))


def test_against_refitting_without_each_row():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 200)
    action = (rng.random(200) < 0.3).astype(int)
    reward = x + 0.5 * action * x**2 + rng.normal(size=200)
    table = pd.DataFrame({"x": x, "a": action, "y": reward})
    expected, spread = shrunk_q(np.vander(x, 3), action, reward)
    assert 0 < spread < np.inf
    rule = rl.ValueModel(table, "y ~ poly(x, 2) | a").learn()
    np.testing.assert_allclose(rule.q_values(table), expected, atol=1e-7)


def test_a_table_of_cells_is_shrunk_as_its_indicators_would_be():
    rng = np.random.default_rng(0)
    cell, action = rng.integers(12, size=300), rng.integers(2, size=300)
    reward = cell + 0.4 * action * (-1) ** cell + rng.normal(size=300)
    table = pd.DataFrame({"x": cell, "a": action, "y": reward})
    expected, spread = shrunk_q(np.eye(12)[cell], action, reward)
    assert 0 < spread < np.inf
    rule = rl.ValueModel(table, "y ~ C(x) | a").learn()
    np.testing.assert_allclose(rule.q_values(table), expected, atol=1e-7)


@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize(
    "advantage",
    [lambda table: 0.2 + 0 * table.x1, lambda table: 0.1 + 0.3 * table.x1],
    ids=["constant", "one moderator"],
)
def test_noise_variables_cost_little(advantage, coarse):
    assert regret("double_fqi", advantage, coarse) < 0.01
    assert regret(rl.DoubleFQI(shrink=False), advantage, coarse) > 0.02


@pytest.mark.parametrize("coarse", [False, True])
def test_an_interaction_with_no_trend_is_still_found(coarse):
    def advantage(table):
        return table.x1 * table.x2

    # Either single action has a regret of 0.32, or 0.5 if the variables are coarse.
    assert regret("double_fqi", advantage, coarse) < 0.03


def test_each_stage_has_its_own_best_action():
    table = decisions(lambda table: 0 * table.x0, 0, 4_000)
    table = table.assign(id=table.index // 2, t=table.index % 2)
    table["y"] += 0.3 * table.a * (-1) ** table.t
    rule = rl.ValueModel(table, f"{NOISY} | id | t", stationary=False).learn()
    assert rule(table, stage=1).mean() > 0.95
    assert rule(table, stage=2).mean() < 0.05


def test_an_optimum_that_is_one_action_has_that_actions_value():
    table = decisions(lambda table: 1 + 0 * table.x0, 0)
    results = quiet_fit(table, NOISY, policy=["optimal", 1])
    np.testing.assert_allclose(*results.conf_int().to_numpy())


def test_shrink_is_true_or_false():
    with pytest.raises(rl.RLInferError, match="`shrink` must be True or False"):
        rl.DoubleFQI(shrink="cv")
