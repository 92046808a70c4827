"""What the summary of `fit_action_sets` says is guaranteed, and what it doubts."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from rlinfer.action_sets.logged.calibration import HeldOut
from rlinfer.action_sets.logged.critics import FittedCritic
from rlinfer.arrays import Bools, Floats
from rlinfer.diagnostics.notes import Note

_POLICIES = (
    "`pruned` is the selector within the served sets, `unpruned` the same selector among all "
    "available actions, and `greedy` the critic's best action."
)
_NOT_GUARANTEED = (
    "Not guaranteed: the frozen threshold's miss rate is estimated at the logged states, not at "
    "those the pruned policy would visit. It concerns the target; if that is a proxy, truly good "
    "actions may be lost more often or less."
)


def guarantee_notes(history: pd.DataFrame, alpha: float) -> Iterator[Note]:
    rate, bound = history[["raw_miss_rate", "bound"]].iloc[-1]
    guaranteed = (
        f"Guaranteed: on the replayed rows the raw sets' miss rate ({rate:.4f}) is within "
        f"{bound:.2g} of {alpha:g}, whatever their order. The value intervals hold under the "
        "assumptions of `fit`, since they use rows that neither critic nor threshold has seen."
    )
    for check, text in (
        ("policies", _POLICIES),
        ("guarantee", guaranteed),
        ("limits", _NOT_GUARANTEED),
    ):
        yield Note(check, text, failed=False)


def threshold_notes(
    threshold: float, margins: Floats, alpha: float, held_out: HeldOut
) -> Iterator[Note]:
    if math.isinf(threshold):
        yield Note(
            "threshold",
            f"The {len(margins):,} calibration rows are too few for a miss rate of {alpha:g}, "
            f"which needs {math.ceil(1 / alpha - 1 - 1e-9):,}, so the raw sets keep every action. "
            "Raise `alpha`, or collect more data.",
        )
    elif threshold == 0:
        yield Note(
            "threshold",
            f"The critic's best action met the target on {np.mean(margins == 0):.1%} of the "
            "calibration rows, so the threshold is 0 and the sets hold only it and its ties. If "
            "the target was derived from the critic, that shows nothing: use an independent one.",
            failed=not margins.any(),
        )
    # The threshold has sampling error of its own, about as large as the held-out estimate's.
    raw = held_out.mean("raw_miss", 0.05)
    if raw["estimate"] - alpha > 2 * (raw["estimate"] - raw["conf_low"]):
        yield Note(
            "drift",
            f"The held-out raw miss rate, {raw['estimate']:.3f}, is well above {alpha:g}. The last "
            "part of the table differs from the one that set the threshold. Add what changed to "
            "the state, or calibrate online with ThresholdCalibrator.",
        )
    if len(held_out.counts) == 1:
        text = "The held-out part has one subject, so the sets' clustered intervals are undefined."
        yield Note("clusters", text, failed=False)


def critic_notes(critic: FittedCritic, learned: bool, unknown: Bools) -> Iterator[Note]:
    """`unknown` marks the rows with an available action that the critic had no data for."""
    if not learned:
        yield Note(
            "critic",
            "The critic was given. All the intervals assume that it was fitted without these data.",
            failed=False,
        )
    if not critic.converged:
        yield Note(
            "critic",
            "The critic did not converge. The miss rates and values hold for the sets it gave, "
            "which may be needlessly large. Raise its `max_iter`, or lower `gamma`.",
        )
    if unknown.any():
        yield Note(
            "critic",
            f"On {unknown.mean():.1%} of the later rows the first part had no data for some "
            "action. Such actions rank last, and a reward model accepts them only in a state "
            "where it knows no other.",
            failed=False,
        )
