import numpy as np
import pytest

import rlinfer as rl

FORMULA = "reward ~ x1 | action | id | t"


@pytest.fixture(scope="module")
def data():
    return rl.environments.scenario("A").simulate(n=30, horizon=20, seed=0).dropna()


def test_too_many_outcomes_are_refused(data):
    outcomes = {f"y{k}": f"reward + {k}" for k in range(101)}
    with pytest.raises(rl.RLInferError, match="101 further outcomes, and the limit is 100"):
        rl.fit(data, FORMULA, policy=1, outcomes=outcomes)


def test_too_many_doses_are_refused(data):
    action = ":".join(f"continuous(x2 * {k})" for k in range(1, 12))
    with pytest.raises(rl.RLInferError, match="11 doses, and the limit is 10"):
        rl.fit(data, f"reward ~ x1 | {action} | id | t")


def test_too_many_actions_are_not_simulated(data):
    with pytest.raises(rl.RLInferError, match="the limit is 30"):
        rl.select_basis(data.assign(action=np.arange(len(data)) % 31), FORMULA, policy=1)
