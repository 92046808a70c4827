"""How far one more event would move an estimate.

An estimate is a weighted sum of the rewards, ΣwY. The residuals cannot show what events that did
not happen would have done to it, but the weights can. In a plain mean of n subjects it is 1/n.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.data import Sample, Transitions
from rlinfer.inference.estimate import InfluenceFunction, reward_weights


def weights_of(summands: Sequence[InfluenceFunction], chunk: Transitions) -> Floats:
    """Return the `reward_weights`, with 0 where a user's estimator gives none."""
    return np.nan_to_num(reward_weights(summands, chunk))


def weight_sums(first: Floats, second: Floats | None) -> Floats:
    """Sum the powers of some values' weights, or of their differences from `second`'s.

    Parameters
    ----------
    first, second : ndarray, shape (rows, estimates)

    Returns
    -------
    ndarray, shape (estimates, 2, 3)
        For the positive weights and for the negative ones: Σ|w|, Σw², and the sum of all the
        weights of the value that they belong to. The sums of separate rows add up.
    """
    net = first if second is None else first - second
    owners = first, first if second is None else second
    sums = []
    for sign, owner in zip((1, -1), owners, strict=True):
        size = np.maximum(sign * net, 0)
        sums.append([size.sum(axis=0), np.einsum("ij,ij->j", size, size), owner.sum(axis=0)])
    return np.moveaxis(np.array(sums), -1, 0)


def event_weights(sums: Floats) -> Floats:
    """Turn `weight_sums` into the weight of an event, and the mass of the rows that have it.

    Returns
    -------
    ndarray, shape (estimates, 2, 2)
        For the positive weights and for the negative ones: Σw²/Σ|w|, which for a risk is one over
        Kish's effective number of subjects; and Σ|w| as a share of the value's own total, which
        is 1 for each of two separate arms. Both are 0 if there are no such rows.
    """
    sizes, squares, totals = np.moveaxis(sums, -1, 0)
    # Two policies that act alike have weights that differ by rounding alone.
    exists = sizes > 1e-9 * np.abs(totals)
    weight = squares / np.where(exists, sizes, np.inf)
    mass = sizes / np.where(exists, np.where(totals > 0, totals, sizes), np.inf)
    return np.stack([weight, mass], axis=-1)


def of_pairs(
    values: Sequence[Sequence[InfluenceFunction]],
    pairs: Ints,
    sample: Sample,
    stages: Sequence[range] | None = None,
) -> Floats:
    """Make one pass for the `event_weights` of some values and differences.

    Parameters
    ----------
    values : sequence
        Each value's summands.
    pairs : ndarray, shape (estimates, 2)
        The position of a value, and that of the one to subtract from it, or −1 for none.
    stages : sequence of range, optional
        The stages whose rewards each value counts, if not all.
    """
    return event_weights(sample.total(partial(_of_chunk, values, pairs, stages)))


def _of_chunk(
    values: Sequence[Sequence[InfluenceFunction]],
    pairs: Ints,
    stages: Sequence[range] | None,
    chunk: Transitions,
) -> Floats:
    weights = [weights_of(summands, chunk) for summands in values]
    if stages is not None:
        stage = chunk.stage[:, None]
        counted = ((own.start <= stage) & (stage < own.stop) for own in stages)
        weights = [w * is_counted for w, is_counted in zip(weights, counted, strict=True)]
    return np.vstack([weight_sums(weights[a], None if b < 0 else weights[b]) for a, b in pairs])
