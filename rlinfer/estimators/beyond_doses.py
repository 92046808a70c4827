"""How much of a policy lies beyond the doses that were seen in like states.

A basis that is smooth in the dose has a value at any dose, so a fit's support stays at 1 however
far a policy goes. Its decisions are therefore judged one by one, in the states to which it leads.
"""

from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis.doses.distance import DoseDistance
from rlinfer.data import States
from rlinfer.estimands.horizons import Average
from rlinfer.estimators.sieve import functional_of
from rlinfer.formula import Formula
from rlinfer.inference.estimate import Fit
from rlinfer.policies import Policy
from rlinfer.policies.natural import natural_actions

# Of more starting states than this, an evenly spaced part is judged.
_MAX_STARTS = 5_000


@dataclass(frozen=True)
class Beyond:
    """The `share` of some decisions that lie beyond the doses seen, and their mean `distance`.

    The distance is in spreads of the dose, and its mean is over all the decisions.
    """

    share: float = np.nan
    distance: float = np.nan

    @classmethod
    def of(cls, excess: Floats) -> "Beyond":
        """Sum up the `DoseDistance.excess` of some decisions that count alike."""
        return cls(float(np.mean(excess > 0)), float(np.mean(excess)))


def beyond_doses(fit: Fit, formula: Formula) -> Beyond:
    """Judge a fixed policy's decisions, each as much as it counts in the value.

    The states to come are the reference, and the rows' next states under the fit's own weights.
    Negative weights are left out, since they would let far doses cancel.
    """
    estimand = fit.estimand
    policy = estimand.policy
    if policy.is_identity:
        return Beyond(0.0, 0.0)
    seen = DoseDistance.of(fit.sample, formula)
    rows = seen.rows
    reference = estimand.reference
    has_stages = bool(rows.states.space.stages)
    steps = range(1, 2 if has_stages else policy.stages or 2)

    totals = np.zeros(3)
    if not isinstance(estimand.horizon, Average):
        starts = rows.here if reference.is_pooled else reference.gathered()
        starts = starts.take(slice(None, None, len(starts) // _MAX_STARTS + 1))
        first = policy if has_stages else policy.at(0)
        totals += _judged(seen, first, starts) @ (starts.weights / starts.weights.sum())

    if estimand.horizon.steps != 1 and (rows.discount * rows.has_next).any():
        functional = functional_of(fit.estimate).pooled
        weights = np.concatenate([functional.weights(chunk)[:, 0] for chunk in rows.chunks()])
        visits = len(fit.sample) / len(rows) * weights * rows.discount * rows.has_next
        is_visited = visits > 0
        following = rows.states.take(rows.following[is_visited])
        shares = visits[is_visited] * (abs(visits.sum()) / visits[is_visited].sum())
        rules = [policy if has_stages else policy.at(step) for step in steps]
        for rule in dict.fromkeys(rules):
            totals += _judged(seen, rule, following) @ shares * rules.count(rule) / len(rules)

    if not totals[0] > 0:
        # Given states have no natural doses, so the observed ones stand in for them.
        totals = _judged(seen, policy.rules_on(rows.states.space)[0], rows.here).sum(axis=1)
    return Beyond(float(totals[1] / totals[0]), float(totals[2] / totals[0]))


def _judged(seen: DoseDistance, rule: Policy, states: States) -> Floats:
    """Return three rows: each state's weight of decisions, of those beyond, and of distance."""
    totals = np.zeros((3, len(states)))
    if not len(states):
        return totals
    chosen = rule.on(states)
    assert chosen.doses is not None
    each = zip(np.abs(chosen.weights.T), chosen.actions.T, chosen.doses.swapaxes(0, 1), strict=True)
    for weight, codes, doses in each:
        is_natural = (codes == natural_actions(states)) & (doses == states.doses).all(axis=1)
        at = np.flatnonzero((weight > 0) & ~is_natural)
        excess = np.zeros(len(states))
        if len(at):
            excess[at] = seen.excess(states.take(at), codes[at], doses[at])
        totals += weight * np.array([np.ones(len(states)), excess > 0, excess])
    return totals
