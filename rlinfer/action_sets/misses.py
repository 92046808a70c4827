"""Which sets missed their target, and what that says about the cap."""

from typing import Any

import numpy as np

from rlinfer.action_sets.protocols import Verifier
from rlinfer.action_sets.sets import ActionSets, as_flags
from rlinfer.arrays import Bools
from rlinfer.errors import RLInferError, counted

KINDS = ("raw", "capped", "served")


def checked_hits(answer: object, sets: Bools) -> Bools:
    """Return a verifier's answer about `sets` as booleans."""
    hits = as_flags("The verifier's answer", answer)
    if hits.shape != (len(sets),):
        raise RLInferError(
            f"The verifier returned the shape {hits.shape} for {counted(len(sets), 'state')}. "
            "Return one boolean for each state: whether its set holds an acceptable action."
        )
    if (impossible := hits & ~sets.any(axis=1)).any():
        raise RLInferError(
            f"The verifier accepted {counted(int(impossible.sum()), 'empty set')}. Return True "
            "where a set holds an acceptable action (a hit), not where it misses."
        )
    return hits


def find_misses(verifier: Verifier, states: Any, sets: ActionSets) -> dict[str, Bools]:
    """Return the misses of the raw, capped, served and top sets, asking once for equal sets."""
    misses: dict[str, Bools] = {}
    for kind in (*KINDS, "top"):
        chosen = getattr(sets, kind)
        same = next((k for k in misses if np.array_equal(getattr(sets, k), chosen)), None)
        misses[kind] = misses[same] if same else ~checked_hits(verifier(states, chosen), chosen)
    return misses


def capacity_note(top_miss_rate: float, alpha: float, cap: int | None) -> str | None:
    """Say that the capacity condition (29) fails, if it does."""
    if top_miss_rate <= alpha:
        return None
    if cap is None:
        return (
            f"No available action was acceptable for {top_miss_rate:.1%} of requests, so no "
            f"threshold can reach a miss rate of {alpha:g}. Widen the target."
        )
    return (
        f"The cap is too small: the critic's top {cap:,} held no acceptable action for "
        f"{top_miss_rate:.1%} of requests, so no threshold can bring the capped sets' miss rate "
        f"down to {alpha:g}. Raise `cap` or `alpha`, widen the target, or improve the critic."
    )
