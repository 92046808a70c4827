"""Checks of the arrays that describe a finite MDP, its policies and its sets."""

import numpy as np
from numpy.typing import ArrayLike

from rlinfer.arrays import Bools, Floats
from rlinfer.errors import RLInferError, counted, shown

# Wide enough for probabilities that were stored in single precision.
_SUM_TOLERANCE = 1e-6


def numbers(name: str, values: ArrayLike, *shapes: tuple[int, ...]) -> Floats:
    """Return a copy of `values` as finite floats, in one of `shapes` if any is given."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError
        array = array.astype(float, order="C")
    except (TypeError, ValueError):
        raise RLInferError(
            f"`{name}` must be an array of numbers with equal rows, not {shown(values)}."
        ) from None
    if shapes and array.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise RLInferError(f"`{name}` must have the shape {wanted}, not {array.shape}.")
    if not np.isfinite(array).all():
        wrong = ~np.isfinite(array)
        raise RLInferError(
            f"`{name}` holds {counted(int(wrong.sum()), 'NaN or infinite value')} (first: "
            f"{first(name, wrong)}). Give finite numbers."
        )
    return array


def distributions(name: str, array: Floats) -> Floats:
    """Check that the last axis holds probabilities, and remove the rounding from their sums."""
    if (negative := array < 0).any():
        raise RLInferError(
            f"`{name}` holds {counted(int(negative.sum()), 'negative value')} (first: "
            f"{first(name, negative)}). Give probabilities."
        )
    sums = array.sum(axis=-1, keepdims=True)
    if (wrong := np.abs(sums - 1) > _SUM_TOLERANCE).any():
        raise RLInferError(
            f"`{name}` must sum to 1 along its last axis, and does not in "
            f"{counted(int(wrong.sum()), 'row')} (first: {first(name, wrong[..., 0])} sums to "
            f"{sums[wrong][0]:.8g}). Check the order of the axes, or divide each row by its sum."
        )
    array /= sums
    return array


def action_sets(
    name: str, values: ArrayLike, shape: tuple[int, ...], *, may_be_empty: bool = False
) -> Bools:
    """Return one set of actions for each state, as booleans."""
    array = numbers(name, values, shape)
    if (wrong := (array != 0) & (array != 1)).any():
        raise RLInferError(f"`{name}` must hold booleans, but {first(name, wrong)} is not one.")
    sets = array.astype(bool)
    if not may_be_empty and (empty := ~sets.any(axis=1)).any():
        raise RLInferError(
            f"`{name}` leaves no available action in {counted(int(empty.sum()), 'state')} (first: "
            f"state {empty.argmax()}). Allow at least one action in each state."
        )
    return sets


def require_within(name: str, inner: Bools, outer_name: str, outer: Bools) -> None:
    """Refuse actions of `inner` that `outer` leaves out."""
    if (outside := inner & ~outer).any():
        raise RLInferError(
            f"`{name}` has {counted(int(outside.sum()), 'action')} outside `{outer_name}` (first: "
            f"{first(name, outside)}). Remove them, or widen `{outer_name}`."
        )


def require_unit_rewards(result: str, rewards: Floats) -> None:
    """Refuse rewards outside [0, 1], which the paper's `result` assumes."""
    low, high = rewards.min(), rewards.max()
    if low < -1e-12 or high > 1 + 1e-12:
        raise RLInferError(
            f"{result} assumes rewards in [0, 1], and these run from {low:g} to {high:g}. "
            "Rescale the rewards."
        )


def first(name: str, flags: Bools) -> str:
    """Write the first flagged position as an index into `name`."""
    index = ", ".join(map(str, np.unravel_index(flags.argmax(), flags.shape)))
    return f"{name}[{index}]" if index else name
