import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import rlinfer as rl
from tests.shared import FORMULA, QUADRANT, assert_same, failed_checks, quiet_fit

CORNERS = pd.DataFrame({"x1": [-1, -1, 1, 1], "x2": [-1, 1, -1, 1]})


def quadrant(states):
    return (states.x1 > 0) & (states.x2 > 0)


@pytest.mark.parametrize(
    "policy",
    [
        "x1 > 0 and x2 > 0",
        "x1 > 0 & x2 > 0",
        "not (x1 <= 0 or x2 <= 0)",
        "~(x1 <= 0 | x2 <= 0)",
        "0 < x1 < 99 and x2 > 0",
        "1 if np.minimum(x1, x2) > 0 else 0",
        rl.rule(QUADRANT, 1.0, False),
        rl.rule("x1 > 0", rl.rule(lambda states: states.x2 > 0, 1, 0), 0),
        rl.epsilon_greedy(QUADRANT, 0),
        quadrant,
        lambda states: quadrant(states).astype(float).tolist(),
        lambda states: quadrant(states.sort_values("x1")),
        lambda states: pd.DataFrame({True: quadrant(states), False: ~quadrant(states)}),
        DecisionTreeClassifier().fit(CORNERS[["x2", "x1"]], [0, 0, 0, 1]),
        DecisionTreeClassifier().fit(CORNERS.to_numpy(), [0, 0, 0, 1]),
    ],
)
def test_spellings_of_one_policy(data, policy):
    assert_same(quiet_fit(data, FORMULA, policy=QUADRANT), quiet_fit(data, FORMULA, policy=policy))


def test_constant_and_random_policies(data):
    policies = [1, True, "1", "always 1", rl.always(1.0), rl.randomized({1: 1}), lambda states: 1]
    assert np.ptp(quiet_fit(data, FORMULA, policy=policies).params) < 1e-12
    mixed = [rl.epsilon_greedy(1, 0.2), rl.randomized({0: 0.1, 1: 0.9})]
    assert np.ptp(quiet_fit(data, FORMULA, policy=mixed).params) < 1e-12


def test_names(data):
    data["action"] = pd.Categorical(
        data.action.map({0: "wait", 1: "treat"}), ["wait", "treat", "unused"]
    )
    assert list(quiet_fit(data, FORMULA).params.index) == [
        "behavior",
        "always wait",
        "always treat",
        "optimal",
    ]
    policies = [
        "behaviour",
        "treat",
        rl.rule("x1 > 0", "treat", "wait"),
        lambda s: "wait",
        lambda s: "treat",
    ]
    assert list(quiet_fit(data, FORMULA, policy=policies).params.index) == [
        *("behaviour", "always treat", "treat if x1 > 0 else wait", "<lambda>", "<lambda> (2)")
    ]


def test_many_actions_leave_out_the_constant_policies(data):
    data["action"] = np.random.default_rng(0).integers(11, size=len(data))
    assert list(quiet_fit(data, FORMULA).params.index) == ["behavior", "optimal"]


def test_reading_outside_the_state_is_warned_of(data):
    with pytest.warns(rl.RLInferWarning, match="reads 'x2', which the state does not hold"):
        rl.fit(data, "reward ~ x1 | action | id | t", policy="x2 > 0", checks=False)
    assert "policy" not in failed_checks(
        data, "reward ~ np.abs(x1) + x2 | action | id", policy="x1 > 0", checks=False
    )


def test_a_forced_action_is_obeyed(data):
    data["free"] = (data.action != 0) | (data.index % 3 > 0)
    results = quiet_fit(data, FORMULA, available="free", policy=[1, "optimal"])
    by_hand = quiet_fit(data, "reward ~ x1 + x2 + free | action | id | t", policy="free")
    assert results.params.iloc[0] == pytest.approx(by_hand.params.item())
    assert not results.learned_policy(data.assign(free=False)).any()
    q_values = results.q_values({"x1": 0, "x2": 0, "free": False}, "always 1")
    assert q_values.estimate.isna().tolist() == [False, True]
    with pytest.raises(rl.RLInferError, match="no column `free`"):
        results.predict({"x1": 0, "x2": 0}, "always 1")


def test_probabilities_are_renormalised_over_the_available_actions(data):
    data["free"] = np.random.default_rng(0).random(len(data)) < 0.6
    data.loc[data.free & (data.index % 3 == 0), "action"] = 2

    def by_hand(states):
        return pd.DataFrame({0: 0.2, 1: 0.3, 2: 0.5 * states.free}).div(
            0.5 + 0.5 * states.free, axis=0
        )

    policies = [rl.randomized({0: 0.2, 1: 0.3, 2: 0.5}), by_hand]
    assert np.ptp(quiet_fit(data, FORMULA, available={2: "free"}, policy=policies).params) < 1e-12
    with pytest.raises(rl.RLInferError, match="chooses among the available"):
        rl.fit(data, FORMULA, available={2: "free"}, policy=2)
    assert "always 2" not in quiet_fit(data, FORMULA, available={2: "free"}).params


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (2, "names the action 2, which `action` never takes. Its labels are 0, 1"),
        ("treat", "not .behavior., .optimal. or one of the actions"),
        ("x3 > 0", "no column `x3`"),
        ("x1 = 0", "compare with =="),
        ("x1", "unknown action"),
        ("x1 is None", "Use =="),
        (rl.rule("x1", 1, 0), "unknown action"),
        (rl.epsilon_greedy("optimal"), "not a fixed policy"),
        (lambda states: states.age > 0, "whose columns are 'x1', 'x2'"),
        (lambda states: [1, 0], "2 results for"),
        (lambda states: np.ones((len(states), 2)) / 2, "array of shape"),
        (lambda states: pd.DataFrame({0: 0.5, 1: 0.6}, states.index), "do not sum to 1"),
        (lambda states: pd.DataFrame({0: 1.5, 1: -0.5}, states.index), "negative"),
        (lambda states: states.x1 > states.x1.median(), "each state alone"),
        (DecisionTreeClassifier(), "NotFittedError"),
        ({0: 0.4, 1: 0.6}, "rl.randomized"),
        ([], "empty"),
        (object(), "cannot stand"),
    ],
)
def test_a_bad_policy_gets_a_clear_error(data, policy, message):
    with pytest.raises(rl.RLInferError, match=message):
        rl.fit(data, FORMULA, policy=policy)


@pytest.mark.parametrize("label", ["optimal", "x1"])
def test_a_string_with_two_meanings_is_refused(data, label):
    data["action"] = data.action.map({0: "other", 1: label})
    with pytest.raises(rl.RLInferError, match=r"rl\.always"):
        rl.fit(data, FORMULA, policy=label)


def test_fixed_probabilities_must_sum_to_one():
    with pytest.raises(rl.RLInferError, match=r"sum to 1\.1"):
        rl.randomized({0: 0.5, 1: 0.6})
