"""The check that boosted trees have learned enough of the confounding.

What they have not yet learned shrinks as their rows grow. The jackknife measures how far the
estimates move between half of the rows and all of them, and goes as far again. If that is far, more
rows would probably move them further still.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import special

from rlinfer.diagnostics.check import Cause, Check
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.estimators.boosted.predictions import Predictions
from rlinfer.estimators.boosted.terms import predictions_in
from rlinfer.estimators.sieve import solution_of
from rlinfer.finding import Finding
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.variance import Joint
from rlinfer.selection.boosting import BoostedSieve

# The chance of a false alarm in one call, shared among its policies.
_LEVEL = 0.05
# If the bias falls as 1/√n, the jackknife leaves 1.4 times as much as it removes. So a change of
# this many standard errors may leave a bias that matters.
_MAX_CHANGE = 0.5


def _test(fit: Fitted) -> Iterator[Finding]:
    call = fit.call
    sieve = call.specification.sieve
    if not (fit.checks and isinstance(sieve, BoostedSieve) and sieve.on_half):
        return
    whole = {name: own for name, own in fit.reported.items() if fit.overlaps[name].has_variation}
    if not whole:
        return
    estimates = [*whole.values(), *(_correction(own, sieve.on_half) for own in whole.values())]
    references = [call.reference] * len(estimates)
    joint = Joint.of(estimates, call.design.sample, call.specification.sandwich, references)
    values = np.array([estimate.value for estimate in estimates])
    covariance = joint.covariance.matrix

    # Each value is judged, and each difference, which is often far more precise.
    unit = dict(zip(whole, np.eye(len(whole)), strict=True))
    contrasts = {f"`{name}`": own for name, own in unit.items()}
    contrasts |= {f"`{b}` less `{a}`": unit[b] - unit[a] for a, b in combinations(unit, 2)}
    critical = special.chdtri(1, _LEVEL / len(whole))
    moves = {}
    for name, contrast in contrasts.items():
        own = np.concatenate([contrast, 0 * contrast])
        moved = np.concatenate([0 * contrast, contrast])
        change = moved @ values
        variance = own @ covariance @ own
        if variance > 0 and change**2 > critical * (moved @ covariance @ moved):
            moves[name] = abs(change) / np.sqrt(variance), change
    if moves and max(moves.values())[0] > _MAX_CHANGE:
        name = max(moves, key=moves.__getitem__)
        size, change = moves[name]
        yield Finding("still learning", statistic=change, facts={"what": name, "size": size})


def _correction(estimate: Estimate, on_half: Predictions) -> Estimate:
    """Return what the jackknife added: of 2·whole − half, that is whole − half."""
    summands = []
    for summand in estimate.summands:
        basis = solution_of(summand).by_rule[0].basis
        is_half = not basis.is_table and on_half in predictions_in(basis)
        summands.append(summand if is_half else replace(summand, scale=summand.scale / 2))
    return Estimate.of_summands(summands)


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "still learning",
            check="confounding",
            sentence="Confounding: the boosted trees are still learning how the state drives the "
            "action and the rewards. Doubling their rows moved {what} by {statistic:+.3g}, or "
            "{size:.1f} standard errors. The estimates allow for as much again, but more may "
            "be left, so the intervals may miss. If you know what the choice of action turned on, "
            "such as a threshold or a score, add that to the state as a variable.",
            needed="",
        ),
    ],
)
