"""True values by simulation: each episode's total, or its average once it has settled."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.environments.acting import Columns
from rlinfer.environments.question import Question, endings_have_no_average, never_ends
from rlinfer.errors import RLInferError

# Rewards that are discounted below this are left out.
_NEGLIGIBLE = 1e-5
_LONGEST_EPISODE = 20_000
_WINDOWS = [2**power for power in range(6, 13)]


@dataclass(frozen=True)
class Step:
    """What happened to the subjects who were still there."""

    subjects: Ints
    states: Columns
    action: Ints
    propensity: Floats
    reward: Floats
    ended: Bools
    can_end: bool
    following: Columns


def totals(
    steps: Iterator[Step], size: int, question: Question, clock: str | None, process: str
) -> Floats:
    """Return the sum of rewards in each of `size` episodes."""
    found, began = np.zeros(size), None
    for number, step in enumerate(islice(steps, question.steps)):
        elapsed: Floats | int = number
        if clock is not None and question.per is not None:
            began = step.states[clock] if began is None else began
            elapsed = (step.states[clock] - began[step.subjects]) / question.per
        discount = question.gamma**elapsed
        if question.steps is None and np.max(discount) <= _NEGLIGIBLE:
            break
        found[step.subjects] += discount * step.reward
        if question.is_until_end and not step.can_end:
            raise never_ends(process)
        if question.is_until_end and number == _LONGEST_EPISODE:
            raise RLInferError(
                f"Under this policy {process} may never end: {len(step.subjects):,} of {size:,} "
                f"episodes were still going after {number:,} decisions. Give a gamma below 1, or "
                "a number of rewards as `value_horizon`."
            )
    return found


def averages(steps: Iterator[Step], size: int, process: str) -> Floats:
    """Return each episode's mean reward over a window, after two earlier windows have agreed.

    Each episode is compared with itself, so what never changes in it hides no drift. The window
    that is returned had no say in when to stop.
    """
    earlier, settled = None, False
    for length in _WINDOWS:
        # Tapered ends keep a cycle that does not divide the window from leaving a remainder.
        weights, means, scale = np.hanning(length + 2)[1:-1], np.zeros(size), 0.0
        for weight, step in zip(weights / weights.sum(), steps, strict=False):
            if step.can_end:
                raise endings_have_no_average(process)
            means += weight * step.reward
            scale += weight * np.abs(step.reward).mean()
        if settled:
            return means
        if earlier is not None:
            change = means - earlier
            noise = change.std(ddof=1) / math.sqrt(size)
            settled = abs(change.mean()) <= 2.5 * noise + 1e-6 * scale
        earlier = means
    raise RLInferError(
        f"The mean reward of {process} was still moving after {sum(_WINDOWS[:-1]):,} decisions, so "
        "it may have no long-run average. Give a number of rewards as `value_horizon`."
    )
