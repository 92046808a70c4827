"""The remedies that ask for less: a shorter horizon, or starting states that are among the data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.remedies.remedy import Remedy
from rlinfer.estimands.horizons import DEFAULT_GAMMA, Average, Discounted
from rlinfer.estimators.weighting.importance import IPW
from rlinfer.finding import Finding
from rlinfer.selection.panel.time_in_state import state_tells_time

# A horizon is no shorter unless it leaves out this share of the value.
_MIN_LEFT_OUT = 0.02
_FEW_STEPS = 3


def nearer_estimands(finding: Finding, call: Call) -> Iterator[Remedy]:
    """Offer the pooled states and the shorter horizons, from the least change to the greatest."""
    pooled = list(pooled_reference(call))
    short = list(_few_steps(call))
    for remedy in (*pooled, *within_follow_up(call), *short):
        yield replace(remedy, standing="doubtful")
    # Advice that is not tried takes these together, so that two steps exhaust it.
    likely = [remedy for remedy in (*pooled, *short) if remedy.standing == "likely"]
    if likely:
        yield sum(likely, Remedy({}))
    yield from _one_step(call)


def shorter_horizons(finding: Finding, call: Call) -> Iterator[Remedy]:
    """Offer to look no further than the data do; then a few steps ahead; then one."""
    yield from within_follow_up(call)
    yield from _few_steps(call)
    yield from _one_step(call)


def pooled_reference(call: Call) -> Iterator[Remedy]:
    """Offer to start from all the observed states, unless the call in effect does."""
    design = call.design
    if call.reference.is_pooled or isinstance(call.horizon, Average):
        return
    if call.reference.is_initial and (design.space.stages or design.formula.is_one_decision):
        return
    change: dict[str, Any] = {"reference": "pooled"}
    if isinstance(call.method, IPW):
        # IPW and AIPW refuse any reference but the first states.
        change["method"] = "sieve"
    # From the late states, a clock runs past the data.
    runs_out = call.horizon.gamma > 0 and state_tells_time(design.sample)
    yield Remedy(change, "doubtful" if runs_out else "likely", changes_question=True)


def within_follow_up(call: Call) -> Iterator[Remedy]:
    """Offer the usual length of follow-up as the horizon, if the call looks further."""
    horizon = call.horizon
    discount = horizon.gamma if horizon.per is None else horizon.usual_discount(call.design.sample)
    if horizon.beyond(call.follow_up, discount) > _MIN_LEFT_OUT:
        yield from _finite_horizon(call, call.follow_up)


def _few_steps(call: Call) -> Iterator[Remedy]:
    if not isinstance(call.horizon, Discounted):
        yield from _finite_horizon(call, min(_FEW_STEPS, call.follow_up))
    elif call.horizon.gamma > DEFAULT_GAMMA:
        yield Remedy({"gamma": DEFAULT_GAMMA}, changes_question=True)


def _one_step(call: Call) -> Iterator[Remedy]:
    if not isinstance(call.horizon, Discounted):
        yield from _finite_horizon(call, 1)
    elif call.horizon.gamma > 0:
        yield Remedy({"gamma": 0}, changes_question=True)


def _finite_horizon(call: Call, steps: int) -> Iterator[Remedy]:
    has_sequence = any(policy.stages is not None for policy in call.policies.values())
    if has_sequence or not call.has_early_rewards or steps >= (call.horizon.steps or np.inf):
        return
    change: dict[str, Any] = {"horizon": steps}
    if call.is_default_horizon and call.horizon.per is not None:
        # A horizon alone would mean no discount, which `discount_per` refuses.
        change["gamma"] = call.horizon.gamma
    yield Remedy(change, changes_question=True)
