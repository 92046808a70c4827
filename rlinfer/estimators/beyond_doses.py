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
from rlinfer.formula.inputs import columns_behind, history_terms
from rlinfer.inference.estimate import Fit
from rlinfer.policies import Policy
from rlinfer.policies.natural import natural_actions

# Of more starting states than this, an evenly spaced part is judged.
_MAX_STARTS = 5_000
# A value leans on the basis if over this share of its decisions lie beyond the doses seen.
_MUCH = 0.25
_MOST = 0.5


@dataclass(frozen=True)
class Beyond:
    """The `share` of some decisions that lie beyond the doses seen, and their mean `distance`.

    The distance is in spreads of the dose, and its mean is over all the decisions. The share
    `unknown` is the part of `share` whose doses were not given in other states either.
    """

    share: float = np.nan
    distance: float = np.nan
    unknown: float = np.nan

    @classmethod
    def of(cls, excess: Floats) -> "Beyond":
        """Sum up the `DoseDistance.excess` of some decisions that count alike."""
        return cls(float(np.mean(excess > 0)), float(np.mean(excess)))

    @property
    def is_out_of_reach(self) -> bool:
        """Whether much of the policy gives doses that nobody got, or most of it lacks data."""
        return self.unknown > _MUCH or self.share > _MOST

    @property
    def is_extrapolated(self) -> bool:
        """Whether much of the policy lacks data, but other states can stand in for them."""
        return self.share > _MUCH and not self.is_out_of_reach


def beyond_doses(fit: Fit, formula: Formula) -> Beyond:
    """Judge a fixed policy's decisions, each as much as it counts in the value.

    The states to come are the reference, and the rows' next states under the fit's own weights.
    Negative weights are left out, since they would let far doses cancel.
    """
    estimand = fit.estimand
    policy = estimand.policy
    if policy.is_identity:
        return Beyond(0.0, 0.0, 0.0)
    seen = DoseDistance.of(fit.sample, formula)
    rows = seen.rows
    reference = estimand.reference
    has_stages = bool(rows.states.space.stages)
    steps = range(1, 2 if has_stages else policy.stages or 2)

    totals = np.zeros(4)
    if not isinstance(estimand.horizon, Average):
        starts = rows.here if reference.is_pooled else reference.gathered()
        starts = starts.take(slice(None, None, len(starts) // _MAX_STARTS + 1))
        first = policy if has_stages else policy.at(0)
        totals += _judged(seen, first, starts) @ (starts.weights / starts.weights.sum())

    has_future = estimand.horizon.steps != 1 and (rows.discount * rows.has_next).any()
    if has_future:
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
    share, distance, unknown = (totals[1:] / totals[0]).tolist()
    # A far dose that enters the next state leaves the states seen too, and none can stand in.
    return Beyond(share, distance, share if has_future and _holds_past_doses(formula) else unknown)


def _holds_past_doses(formula: Formula) -> bool:
    of_doses = [key for part in formula.doses for key in part.expressions[0].inputs]
    of_past = [key for key in formula.state_inputs if key.lag > 0 or history_terms([key])]
    return not set(columns_behind(of_doses)).isdisjoint(columns_behind(of_past))


def _judged(seen: DoseDistance, rule: Policy, states: States) -> Floats:
    """Return each state's weight of decisions as a row, and then a row for each of `Beyond`."""
    totals = np.zeros((4, len(states)))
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
        far = np.flatnonzero(excess > 0)
        is_unknown = np.zeros(len(states), dtype=bool)
        if len(far):
            is_unknown[far] = ~seen.is_given_elsewhere(states.take(far), codes[far], doses[far])
        totals += weight * np.array([np.ones(len(states)), excess > 0, excess, is_unknown])
    return totals
