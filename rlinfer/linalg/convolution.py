"""The convolution of each row of one array with the same row of another."""

import numpy as np
from scipy import fft

from rlinfer.arrays import Floats

# About so many entries are transformed at once, so that they stay in the processor's cache.
_ENTRIES = 2**15


def convolved(left: Floats, right: Floats) -> Floats:
    """Return Σₖ `left`[:, k] × `right`[:, h − k] for each column h of `right`, from k = 0 to h."""
    if left.shape[1] == 1:
        return left * right
    columns = right.shape[1]
    length = fft.next_fast_len(left.shape[1] + columns - 1, real=True)
    total = np.zeros(right.shape)
    # A policy gives no weight to many rows.
    rows = np.flatnonzero(left.any(axis=1))
    step = max(_ENTRIES // length, 1)
    for first in range(0, len(rows), step):
        some = rows[first : first + step]
        product = fft.rfft(left[some], length) * fft.rfft(right[some], length)
        total[some] = fft.irfft(product, length)[:, :columns]
    return total
