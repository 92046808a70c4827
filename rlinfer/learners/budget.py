"""Learning under a budget: put a price on the cost, and find the lowest price that keeps to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.design.table.transitions import Transitions
from rlinfer.errors import RLInferError
from rlinfer.learners.appraisal import Appraiser
from rlinfer.policies import OPTIMAL, Policy
from rlinfer.policies.mixing import by_chance

# In standard deviations of the reward for one of the cost. At the last, only the cost counts.
_FIRST_PRICES = (0.25, 1.0, 4.0, 32.0, 1e3, 1e6)
_MOST_HALVINGS = 12
# The price is found to within this share, and this share of the budget may be left unspent to
# keep a rule from being random.
_CLOSE, _UNSPENT = 0.01, 0.02
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Budget:
    """The `most` that each decision may cost. The `cost` is a `column` of the further outcomes."""

    cost: str
    column: int
    most: float

    def describe(self, found: "Priced") -> str:
        """Say how a policy keeps to the budget, or refuse it if it does not."""
        if not found.is_affordable:
            raise RLInferError(
                f"No policy that was learned keeps `{self.cost}` within the budget of "
                f"{self.most:g} for each decision: the cheapest costs {found.spent:.4g}. Raise "
                "`budget`, or use a learner that can choose a cheaper action."
            )
        limit = f"at most {self.most:g} of {self.cost} for each decision"
        price = f"price {found.price:.3g}" + ", since the budget does not bind" * (not found.price)
        return f"{limit}; {price}"


@dataclass(frozen=True)
class Priced:
    """The `policy` that was learned at a `price`, and its estimated cost for each decision."""

    policy: Policy
    price: float
    spent: float
    is_affordable: bool


def within_budget(
    budget: float,
    costs: Floats,
    rows: Transitions,
    learn: Callable[[Transitions], Policy],
    appraise: Appraiser,
) -> Priced:
    """Return the best policy that keeps to `budget`, or else the cheapest that `learn` gave."""
    accounts = replace(rows, reward=costs, outcomes=np.ones((len(rows), 1)))
    rounding = _ROUNDING * np.abs(costs).max()

    def priced(policy: Policy, price: float) -> Priced:
        spent = float(np.divide(*appraise(policy, accounts).values))
        return Priced(policy, price, spent, spent <= budget + rounding)

    def at(price: float) -> Priced:
        # Each decision brings its own allowance, which matters where a policy can end the process.
        return priced(learn(replace(rows, reward=rows.reward - price * (costs - budget))), price)

    dear = cheap = at(0.0)
    unit = float(rows.reward.std() or 1.0) / float(costs.std() or 1.0)
    for price in _FIRST_PRICES:
        if not cheap.is_affordable:
            dear, cheap = cheap, at(price * unit)
    if not cheap.is_affordable or cheap is dear:
        return cheap
    for _ in range(_MOST_HALVINGS):
        if cheap.price - dear.price <= _CLOSE * cheap.price:
            break
        middle = at((dear.price + cheap.price) / 2)
        dear, cheap = (dear, middle) if middle.is_affordable else (middle, cheap)
        if 0 < budget - cheap.spent <= _UNSPENT * abs(budget):
            break
    if budget - cheap.spent <= max(_UNSPENT * abs(budget), rounding):
        return cheap

    def mixed(chance: float) -> Priced:
        return priced(by_chance(OPTIMAL, chance, dear.policy, cheap.policy), cheap.price)

    from scipy.optimize import brentq

    chance = brentq(lambda chance: mixed(chance).spent - budget, 0, 1, xtol=1e-9, rtol=1e-4)
    digits = 2 - math.floor(math.log10(chance))
    return mixed(math.floor(chance * 10**digits) / 10**digits)
