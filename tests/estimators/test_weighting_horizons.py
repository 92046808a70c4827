"""DRL, IPW and AIPW under the horizons other than the discounted one."""

import pytest

import rlinfer as rl
from tests.shared import FORMULA, quiet_fit


@pytest.mark.parametrize("method", ["drl", "ipw", "aipw"])
@pytest.mark.parametrize(
    "asked", [{"horizon": "average"}, {"horizon": 3}, {"gamma": 0.9, "discount_per": 2}]
)
def test_values_that_weights_cannot_give_are_refused(scenario_b, method, asked):
    data = scenario_b.simulate(n=30, horizon=10, seed=0)
    with pytest.raises(rl.RLInferError, match='method="sieve"'):
        quiet_fit(data, FORMULA, policy=1, method=method, **asked)
