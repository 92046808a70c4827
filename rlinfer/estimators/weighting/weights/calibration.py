"""Refusing propensities that are impossible, or that the actions contradict."""

from collections.abc import Hashable

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.data import Transitions
from rlinfer.errors import RLInferError, counted, shown

# In standard errors. A column is misread if it is this far off, and another reading half as far.
_MISCALIBRATED = 4.0
_EDGES = np.array([0.15, 0.3, 0.5, 0.7, 0.85])


def refuse_misreading(values: Floats, name: Hashable, column: Floats, rows: Transitions) -> None:
    """With two actions, refuse `values` if their `column` fits far better when read otherwise."""
    labels = rows.states.space.actions.labels
    available = rows.states.available()
    free = np.isfinite(column) & (available is None or available[rows.current].all(axis=1))
    if len(labels) != 2 or not free.any():
        return
    is_second = rows.action[free] == 1
    column = column[free]
    weights = rows.row_weights[free]

    # Each reading has its miscalibration, its meaning, and how it is written.
    as_taken = _miscalibration(column, is_second, weights)
    readings = [(as_taken, "the action that was taken", repr(name))]
    for is_taken, label in zip((~is_second, is_second), labels, strict=True):
        as_one = _miscalibration(np.where(is_taken, column, 1 - column), is_second, weights)
        readings.append((as_one, f"the action {shown(label)}", f"{{{shown(label)}: {name!r}}}"))

    error = _miscalibration(values[free], is_second, weights)
    least, meaning, written = min(readings)
    if error > _MISCALIBRATED and least < error / 2:
        raise RLInferError(
            f"The propensities contradict the data: `{name}` behaves like the probability of "
            f"{meaning}, and was not given as that. Write propensity={written}."
        )


def refuse_impossible(values: Floats, rows: Transitions) -> None:
    """Refuse propensities of the actions taken that are missing, or outside (0, 1]."""
    for bad, problem in (
        (np.isnan(values), "missing"),
        ((values <= 0) | (values > 1), "not in (0, 1]"),
    ):
        if bad.any():
            first = int(bad.argmax())
            raise RLInferError(
                f"The propensity is {problem} in {counted(int(bad.sum()), 'transition')} (first: "
                f"{shown(values[first])}, for subject {shown(rows.ids[rows.subject[first]])}). "
                "Every action that was taken needs a probability above 0 and at most 1."
            )


def refuse_too_small(values: Floats, rows: Transitions) -> None:
    """Refuse propensities under which an action came more often than it could have.

    If they are right, 1/b for one action (and 0 for the others) has a mean of at most 1. That mean
    is over all the decisions, since the action may decide which have a reward.
    """
    weights = rows.row_weights
    unrewarded = getattr(rows, "unrewarded", None)
    others = np.zeros(0) if unrewarded is None else unrewarded.row_weights
    weights = weights / np.concatenate([weights, others]).mean()
    for action, label in enumerate(rows.states.space.actions.labels):
        inverse = np.pad(weights * (rows.action == action) / values, (0, len(others)))
        if inverse.mean() > 1.02 + 5 * inverse.std() / np.sqrt(len(rows)):
            raise RLInferError(
                f"The propensities contradict the data: the action {shown(label)} was taken about "
                f"{inverse.mean():.2f} times as often as they allow. A column must hold the "
                "probability of the action that was taken; for that of one action, write "
                "{action: column}. Or leave `propensity` out, to have them estimated."
            )


def _miscalibration(taken: Floats, is_second: Bools, weights: Floats) -> float:
    """Return the largest z of the second action's count, among rows that gave it a like chance."""
    if ((taken < 0) | (taken > 1)).any():
        return np.inf
    chance = np.where(is_second, taken, 1 - taken)
    largest = 0.0
    for groups in (np.searchsorted(_EDGES, chance.round(9)), 1 * (chance.round(9) > 0.5)):
        excess = np.bincount(groups, weights * (is_second - chance))
        variance = np.bincount(groups, weights**2 * (chance - chance**2))
        largest = max(largest, np.max(np.abs(excess) / np.sqrt(variance + 1)))
    return float(largest)
