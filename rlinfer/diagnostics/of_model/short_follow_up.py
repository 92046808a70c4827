"""The check for trajectories that are too short to test the model on which the value rests."""

from collections.abc import Iterator

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Sample, Transitions
from rlinfer.data.runs import run_lengths, run_starts
from rlinfer.diagnostics.check import Cause, Check
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.remedies.nearer_estimand import shorter_horizons
from rlinfer.estimands.horizons import Horizon
from rlinfer.finding import Finding
from rlinfer.table import Design

# Longer trajectories than these can tell a persistent trait from a carry-over.
_TOO_FEW_ROWS = 2
# If less of a value than this lies beyond follow-up, the rewards that were seen settle it.
LITTLE_BEYOND = 0.1


def beyond_follow_up(sample: Sample, horizon: Horizon) -> float:
    """Return the share of a value, from the first states, that comes after censoring."""
    discount = horizon.gamma if horizon.per is None else horizon.usual_discount(sample)

    def sums(part: Transitions) -> Floats:
        if not len(part):
            return np.zeros(2)
        first = run_starts(part.subject)
        last = np.append(first[1:], len(part)) - 1
        steps = 1.0 + part.position[last] - part.position[first]
        shares = horizon.beyond(steps, discount) * part.continues[last]
        return np.array([shares.sum(), len(first)])

    beyond, subjects = np.sum(sample.parts.collect(sums), axis=0)
    return float(beyond / subjects)


def _test(fit: Fitted) -> Iterator[Finding]:
    design = fit.call.design
    baselines = fit.call.specification.sieve.baselines
    # A product-limit estimate assumes nothing of the past.
    is_product_limit = baselines is not None and baselines.product_limit > 0
    if _is_too_short(design) and not is_product_limit:
        share = beyond_follow_up(design.sample, fit.call.horizon)
        if share > LITTLE_BEYOND:
            yield Finding("short follow-up", statistic=share)


def _is_too_short(design: Design) -> bool:
    if design.layout.next_state or design.space.stages:
        # A table of single transitions, or of stages, says by its layout what is to be assumed.
        return False
    lengths = run_lengths(design.sample.gather().subject)
    return bool(np.mean(lengths <= _TOO_FEW_ROWS) > 1 - LITTLE_BEYOND)


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "short follow-up",
            check="markov",
            sentence="Short follow-up: subjects have one or two transitions, too few to tell a "
            "persistent difference between subjects from an action's carry-over. Yet "
            "{statistic:.0%} of each value comes after them, so the intervals rest on a Markov "
            "assumption that cannot be tested. {remedy}",
            needed="it takes a longer follow-up",
            remedies=shorter_horizons,
        ),
    ],
)
