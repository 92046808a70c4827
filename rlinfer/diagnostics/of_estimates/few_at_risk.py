"""The check that a product-limit estimate does not end where hardly anyone is left.

Each period's hazard is its own share of events. Among the last two or three subjects that is often
0 or 1, and they then show none of the variance that they bring.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from rlinfer.arrays import Ints
from rlinfer.data import Transitions
from rlinfer.data.states import PERIOD
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.check import Cause, Check
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.remedies import Remedy
from rlinfer.finding import Finding
from rlinfer.policies import Policy

_MIN_AT_RISK = 5


def _test(fit: Fitted) -> Iterator[Finding]:
    call = fit.call
    sample = call.design.sample
    baselines = call.specification.sieve.baselines
    if baselines is None or not baselines.product_limit:
        return
    # With no censoring the risk is a plain proportion. Every outcome has the same risk sets.
    if not sample.summary.censored or not fit.is_main:
        return
    by_arm = sample.total(partial(_at_risk, baselines.product_limit))
    rows = next(iter(sample.gather().chunks()))
    at_risk = {
        name: by_arm[_arms(call.policies[name], rows)].sum(axis=0)
        for name in fit.reported
        if name not in fit.learned and not call.policies[name].stages
    }
    thin = {name: counts for name, counts in at_risk.items() if counts[-1] < _MIN_AT_RISK}
    if not thin:
        return
    enough = np.flatnonzero(np.min(list(thin.values()), axis=0) >= _MIN_AT_RISK)
    shorter = int(enough.max(initial=-1)) + 1
    for name, counts in thin.items():
        yield Finding("few at risk", name, int(counts[-1]), facts={"shorter": shorter})


def _shorter_horizon(finding: Finding, call: Call) -> Iterator[Remedy]:
    """Offer to stop at the last period that has enough at risk."""
    if finding.facts["shorter"]:
        yield Remedy({"horizon": finding.facts["shorter"]}, "sure", changes_question=True)


def _at_risk(periods: int, rows: Transitions) -> Ints:
    """Count the rows of each action in each of the first few periods."""
    period = rows.states.columns[PERIOD][rows.current].astype(int)
    counts = np.zeros((len(rows.states.space.actions), periods + 1), dtype=int)
    np.add.at(counts, (rows.action, np.minimum(period, periods)), 1)
    return counts[:, :periods]


def _arms(policy: Policy, rows: Transitions) -> Ints:
    """List the actions that a policy may take on some rows."""
    chosen = policy.choose(rows.here, rows.action.astype(float))
    actions = np.broadcast_to(chosen.actions, chosen.weights.shape)
    return np.unique(actions[chosen.weights > 0]).astype(int)


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "few at risk",
            check="horizon",
            sentence="Horizon: few subjects are still at risk in the last period under {policies}. "
            "The end of the risk curve rests on them, and its interval may be too short. {remedy}",
            detail=" ({statistic:,.0f})",
            needed="it takes more subjects",
            remedies=_shorter_horizon,
        ),
    ],
)
