"""The tests that only importance weights need. Their words are in `importance_weights`.

`of_estimates.overlap` makes them, among those that every estimator gets.
"""

from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.of_estimates.positivity import extrapolates, lacks_support
from rlinfer.diagnostics.of_estimates.thin_data import OF_PRODUCTS, too_few
from rlinfer.estimators.existence import OverlapStatistics
from rlinfer.estimators.weighting.drl_fit import DRLFit
from rlinfer.estimators.weighting.importance_fits import AIPWFit, IPWFit
from rlinfer.estimators.weighting.overlap import Overlap, shortfall_after
from rlinfer.estimators.weighting.weights.products import DEAD
from rlinfer.finding import Finding
from rlinfer.inference.sandwich import HC2, Sandwich

# A true ratio has no negative weights. Trees need it to be right, and past this share it is not.
_MAX_NEGATIVE = 0.1
# A reference that is drawn like the data adds about this times √(variables / states), by chance.
_NEGATIVE_BY_CHANCE = 0.15


def options_of(fit: DRLFit | IPWFit, call: Call) -> dict[str, Any]:
    """Return the facts about a call on which the advice for its weights depends."""
    if isinstance(fit, DRLFit):
        return {"is_drl": True, "is_pooled": bool(fit.ratio.first.shares.all())}
    return {
        "is_drl": False,
        "propensity": vars(call.method)["propensity"],
        "is_estimated": fit.behavior.is_estimated,
        "is_plain_ipw": not fit.normalize and not isinstance(fit, AIPWFit),
        "has_few_subjects": fit.context.sample.summary.subjects < 2 * OF_PRODUCTS.subjects,
    }


def remarks(fit: DRLFit | IPWFit) -> list[Finding]:
    """Return what is worth saying of how a method went about a fit."""
    if isinstance(fit, DRLFit):
        return [] if fit.context.regressor is None else [Finding("unchecked", failed=False)]
    settled = fit.behavior.settled
    return [Finding("settled actions", statistic=settled, failed=False)] if settled else []


def of_propensities(name: str, overlap: Overlap | None, lost: float) -> list[Finding]:
    """Find a share of the future that is `lost` to actions never taken, and ratios under 1."""
    if overlap is None:
        return []
    findings = []
    if lacks_support(1 - lost):
        findings.append(Finding("overlap", name, lost, facts={"action": overlap.worst}))
    if overlap.mean_ratio is not None:
        cause = "rare actions" if overlap.is_estimated else "wrong propensities"
        findings.append(Finding(cause, name, overlap.mean_ratio))
    return findings


def of_memory(name: str, fit: IPWFit) -> list[Finding]:
    """Find propensities that ignore the previous action, where the behavior did not."""
    ratio = fit.ratio / fit.censoring.reward_chances + fit.lacking
    mean = shortfall_after(fit.context.previous_action, ratio, fit.rows)
    return [] if mean is None else [Finding("behavior with memory", name, mean)]


def of_products(
    name: str, overlap: OverlapStatistics, sandwich: Sandwich, fit: IPWFit
) -> list[Finding]:
    """Find what the products of ratios fail to reach, and whether a critic makes up for it."""
    importance = fit.importance
    is_augmented = isinstance(fit, AIPWFit)
    if importance.has_died or (not is_augmented and _stop_too_soon(fit, overlap.std_error)):
        least = max(DEAD)
        if importance.first_thin(least) == 0:
            # They were few from the very first step.
            return [too_few(OF_PRODUCTS.cause, name, overlap, sandwich)]
        cause = "dead augmented weights" if is_augmented else "dead weights"
        return [Finding(cause, name, importance.unreached(least))]
    if isinstance(fit, AIPWFit):
        return _of_critic(name, fit)
    return _of_missing_weight(name, fit, overlap.std_error)


def of_regressor(name: str, fit: DRLFit) -> list[Finding]:
    """Find where DRL's ratio cannot correct a regressor: at a few states, or at the data's edge."""
    if fit.context.regressor is None:
        return []
    states = fit.estimand.reference.size
    if not fit.ratio.first.has_rows and fit.has_local_errors(states):
        return [Finding("regressor at a point", name, states)]
    variables = len(fit.context.sample.space.variables)
    by_chance = _NEGATIVE_BY_CHANCE * np.sqrt(variables / states)
    w = fit.ratio.weights
    negative = -w.clip(max=0).sum()
    if negative > (_MAX_NEGATIVE + by_chance) * w.sum() > 0:
        return [Finding("regressor beyond the data", name, negative / w.sum())]
    return []


def _of_critic(name: str, fit: AIPWFit) -> list[Finding]:
    """Test the sieve's own estimate, if AIPW leans on its critic."""
    if not fit.leans_on_critic:
        return []
    sieve = OverlapStatistics.of_one(fit.critic.on_sieve, fit.context.sample, fit.estimand, HC2())
    if extrapolates(sieve) or lacks_support(sieve.support):
        facts = {"support": sieve.support}
        return [Finding("critic beyond the data", name, sieve.extrapolation, facts=facts)]
    return [Finding("critic", name, fit.importance.truncation, failed=False)]


def _stop_too_soon(fit: IPWFit, std_error: float) -> bool:
    """Tell whether the steps that no weight reaches are worth more than a standard error."""
    worth, _ = _worth_of_future(fit)
    unreached = fit.importance.unreached(1)
    return unreached * worth > std_error and lacks_support(1 - unreached)


def _of_missing_weight(name: str, fit: IPWFit, std_error: float) -> list[Finding]:
    """Find a future past the trajectories' ends, and plain weights that average under 1."""
    importance = fit.importance
    worth, at_stake = _worth_of_future(fit)
    findings = []
    if importance.truncation > 0:
        lost = importance.truncation * at_stake
        matters = bool(lost > std_error / 2)
        facts = {"lost": lost}
        findings.append(
            Finding("truncation", name, importance.truncation, facts=facts, failed=matters)
        )
        if matters:
            return findings

    masses = importance.masses
    deficit = 1 - masses.mean()
    is_beyond_chance = deficit > 2 * masses.std() / np.sqrt(len(masses))
    if not fit.normalize and is_beyond_chance and deficit * worth > 1.5 * std_error:
        findings.append(Finding("short weights", name, masses.mean()))
    return findings


def _worth_of_future(fit: IPWFit) -> tuple[float, float]:
    """Return about how far the value is off for each unit of the future: unreached, truncated."""
    rows = fit.rows
    weights = rows.row_weights

    def mean(values: Floats) -> float:
        return float(np.average(values, weights=weights))

    length = fit.episodes.steps.effective_steps(mean(rows.discount))
    if not fit.normalize:
        # What the weights fail to reach is counted as 0.
        normalized = float(fit.importance.normalized @ rows.reward)
        worth = max(abs(mean(rows.reward)) * length, abs(normalized))
        return worth, mean(np.abs(rows.reward)) * length
    # It is counted as the rest is, and may differ from that.
    spread = mean(np.abs(rows.reward - mean(rows.reward))) * length
    return spread, spread
