"""From Q-values and a threshold to the raw, capped and served sets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rlinfer.arguments import whole_number
from rlinfer.arrays import Array, Bools, Floats
from rlinfer.errors import RLInferError, counted, shown

# Rows are taken this many cells at a time, so that the passes over them stay in the cache.
_CHUNK_CELLS = 2**16


@dataclass(frozen=True, eq=False)
class ActionSets:
    """The sets at one threshold, as booleans shaped like the Q-values.

    Attributes
    ----------
    raw
        The available actions whose score, max Q − Q, is at most the threshold. It is empty when
        the threshold is negative.
    capped
        The raw set's `cap` lowest scores, with ties in action order.
    served
        The capped set, or the first best action where that is empty.
    top
        The `cap` lowest scores whatever the threshold: the most that a capped set could hold.
    threshold
        The threshold that gave these sets.
    largest_score
        The largest score of any available action.
    """

    raw: Bools
    capped: Bools
    served: Bools
    top: Bools
    threshold: float
    largest_score: float


def build_sets(
    q_values: ArrayLike,
    threshold: float,
    cap: int | None = None,
    available: ArrayLike | None = None,
) -> ActionSets:
    """Check the Q-values of one state or of a batch, and return their sets."""
    values = _as_q_values(q_values)
    cap = None if cap is None else whole_number("cap", cap)
    rows = np.atleast_2d(values)
    allowed = None if available is None else _as_mask(available, rows.shape)
    raw, top = np.empty(rows.shape, bool), np.empty(rows.shape, bool)
    largest = 0.0
    height = max(1, _CHUNK_CELLS // rows.shape[1])
    for start in range(0, len(rows), height):
        part = slice(start, start + height)
        scores, widest = _scores_and_largest(rows[part], None if allowed is None else allowed[part])
        if not np.isfinite(widest):
            raise _not_finite(rows, allowed)
        largest = max(largest, widest)
        np.less_equal(scores, threshold, out=raw[part])
        top[part] = lowest_scores(scores, cap)
    capped = raw & top
    if threshold >= 0:
        served = capped.copy()
    else:
        served = np.zeros(rows.shape, bool)
        served[np.arange(len(rows)), best_actions(rows, allowed).astype(np.intp)] = True
    raw, capped, served, top = (each.reshape(values.shape) for each in (raw, capped, served, top))
    return ActionSets(raw, capped, served, top, threshold, largest)


def gap_scores(q_values: Array, available: Bools | None = None) -> Floats:
    """Return max Q − Q in each row, in double precision, and infinity where unavailable."""
    return _scores_and_largest(q_values, available)[0]


def _scores_and_largest(q_values: Array, available: Bools | None) -> tuple[Floats, float]:
    """The largest score of an available action is finite only if all of their values are."""
    with np.errstate(invalid="ignore", over="ignore"):
        if available is None:
            scores = q_values.astype(np.float64, copy=False)
            scores = scores.max(axis=-1, keepdims=True) - scores
            return scores, float(scores.max(initial=0.0))
        # Masking by a ceiling of ±∞ has no branches, and is several times faster than np.where.
        ceiling = available - 0.5
        ceiling *= np.inf
        scores = np.fmin(q_values, ceiling, dtype=np.float64)
        np.subtract(scores.max(axis=-1, keepdims=True), scores, out=scores)
        return scores, float(np.minimum(scores, ceiling, out=ceiling).max(initial=0.0))


def best_actions(q_values: Array, available: Bools | None = None) -> Array:
    """Return the first available action of the largest value in each row."""
    masked = q_values if available is None else np.where(available, q_values, -np.inf)
    return np.asarray(masked.argmax(axis=-1))


def lowest_scores(scores: Floats, cap: int | None) -> Bools:
    """Mark the `cap` lowest finite scores in each row, with ties in action order."""
    height, width = scores.shape
    if cap is None or cap >= width:
        return np.asarray(scores < np.inf)
    last = np.partition(scores, cap - 1, axis=1)[:, cap - 1 : cap]
    kept: Bools = scores <= np.minimum(last, np.finfo(np.float64).max)
    if np.isfinite(last).all() and np.count_nonzero(kept) == cap * height:
        return kept
    # Some row has ties at its last place. The first of them fill the room that is left.
    kept = scores < last
    room = cap - np.bincount(np.flatnonzero(kept) // width, minlength=height)
    tied = np.flatnonzero(scores == last)
    places = tied.searchsorted(width * np.arange(height))[:, None] + np.arange(cap)
    kept.flat[tied[places[(np.arange(cap) < room[:, None]) & np.isfinite(last)]]] = True
    return kept


def as_flags(name: str, values: object) -> Bools:
    """Return booleans, or numbers that are all 0 or 1, as a boolean array."""
    try:
        flags = np.asarray(values)
    except ValueError:
        raise RLInferError(f"{name} must be an array of booleans, with equal rows.") from None
    if flags.dtype == bool:
        return flags
    if flags.dtype.kind in "iuf":
        wrong = list(flags[(flags != 0) & (flags != 1)])
    else:
        wrong = [v for v in flags.flat if not (isinstance(v, int | np.bool_) and v in (0, 1))]
    if wrong:
        raise RLInferError(
            f"{name} must hold only True and False (or 1 and 0), but holds "
            f"{counted(len(wrong), 'other value')} (first: {shown(wrong[0])})."
        )
    return flags.astype(bool)


def _as_q_values(q_values: ArrayLike) -> Array:
    try:
        values = np.asarray(q_values)
        if values.dtype == object:
            values = values.astype(float)
    except (TypeError, ValueError):
        values = None
    if values is None or values.dtype.kind not in "biuf":
        raise RLInferError(
            f"`q_values` must be an array of numbers with equal rows, not {shown(q_values)}."
        )
    if values.ndim not in (1, 2) or values.shape[-1] == 0:
        raise RLInferError(
            "`q_values` must have the shape (actions,) or (states, actions), with at least one "
            f"action, not {values.shape}."
        )
    return values


def _as_mask(available: ArrayLike, shape: tuple[int, ...]) -> Bools:
    mask = as_flags("`available`", available)
    if mask.shape not in (shape, shape[1:]):
        raise RLInferError(
            f"`available` has the shape {mask.shape}. Give one flag for each action, {shape[1:]}, "
            f"or for each state and action, {shape}."
        )
    mask = np.broadcast_to(mask, shape)
    empty = np.flatnonzero(~mask.any(axis=1))
    if len(empty):
        raise RLInferError(
            f"There is no available action on {counted(len(empty), 'row')} (first: row "
            f"{empty[0]}). Allow at least one action on each row."
        )
    return mask


def _not_finite(rows: Array, available: Bools | None) -> RLInferError:
    wrong = np.argwhere(~np.isfinite(rows) & (True if available is None else available))
    if not len(wrong):
        return RLInferError("The gaps between the `q_values` overflow. Rescale them.")
    row, action = wrong[0]
    return RLInferError(
        f"`q_values` holds {counted(len(wrong), 'NaN or infinite value')} (first: row {row}, "
        f"action {action}), so the scores are undefined. Check the critic; to rule an action "
        "out, use `available`."
    )
