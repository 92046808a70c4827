import numpy as np
import pandas as pd
import pytest

from rlinfer.finite import FiniteMDP

RNG = np.random.default_rng(0)
ENDLESS = FiniteMDP(RNG.dirichlet(np.ones(6), (6, 3)), RNG.random((6, 3)), 0.7, np.full(6, 1 / 6))
POLICY = RNG.dirichlet(np.ones(3), 6)


def episodic():
    """States 3 (a win, which pays on entry) and 4 lead to state 5, which absorbs."""
    transitions = ENDLESS.transitions.copy()
    transitions[3:] = np.eye(6)[5]
    rewards = np.zeros((6, 3, 6))
    rewards[:3, :, 3] = 1
    return FiniteMDP(transitions, rewards, 0.9, [0.5, 0.3, 0.1, 0, 0, 0.1])


@pytest.mark.parametrize("mdp", [ENDLESS, episodic()])
def test_discounted_returns_average_to_the_value(mdp):
    table = mdp.simulate(5000, 30, POLICY, seed=1, noise=0.1)
    returns = (table["reward"] * mdp.gamma ** table["t"]).groupby(table["id"]).sum()
    assert returns.mean() == pytest.approx(mdp.value(POLICY), abs=3 * returns.sem())


def test_an_unfinished_episode_ends_with_its_state_alone():
    table = ENDLESS.simulate(2, 3)
    assert list(table) == ["id", "t", "state", "action", "reward"]
    assert table["t"].tolist() == [0, 1, 2, 3] * 2
    assert (table[["action", "reward"]].isna().all(axis=1) == (table["t"] == 3)).all()
    pd.testing.assert_frame_equal(table, ENDLESS.simulate(2, 3))


def test_an_episode_stops_at_its_terminal_row():
    table = episodic().simulate(200, 100)
    assert (table["terminal"] == ~table["id"].duplicated(keep="last")).all()
    assert set(table["reward"]) == {0, 1}


def test_an_absorbing_state_that_pays_is_not_terminal():
    mdp = FiniteMDP(np.eye(2)[[[1], [1]]], [[0], [1]], 0.5, [1, 0])
    assert "terminal" not in mdp.simulate(1, 3)
