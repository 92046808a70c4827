"""Many columns as mixtures of a few, as are the coefficients of a long horizon's steps."""

import numpy as np

from rlinfer.arrays import Floats

# More rows than this are decomposed a half at a time. Over so many steps the coefficients' rounding
# builds up, and under this share of the largest singular value it would pass for rank.
_MAX_DECOMPOSED = 256
_ROUNDING = 1e-9


def mixing_of(columns: Floats) -> Floats:
    """Return the fewest orthonormal rows that span those of `columns`, up to rounding.

    With M for them, the few columns are ``columns @ M.T``, and M mixes those into all the others.
    """
    scale = np.maximum(np.abs(columns).max(axis=1, keepdims=True), 1e-300)
    # A fit that has overflowed is refused later.
    rows = np.nan_to_num(columns / scale, posinf=0.0, neginf=0.0)
    if len(rows) > rows.shape[1]:
        # The triangle of a QR has the same span in fewer rows.
        rows = np.linalg.qr(rows, "r")
    return _principal(rows, np.finfo(float).eps * max(columns.shape))[0]


def _principal(rows: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Return the singular vectors that span the rows, and their sizes.

    The rank is small, so many rows are first replaced by the few that span each half of them.
    """
    if len(rows) > _MAX_DECOMPOSED:
        halves = (_principal(half, _ROUNDING) for half in np.array_split(rows, 2))
        rows = np.vstack([sizes[:, None] * vectors for vectors, sizes in halves])
    vectors, sizes, _ = np.linalg.svd(rows.T, full_matrices=False)
    kept = sizes >= tolerance * sizes[0]
    return vectors.T[kept], sizes[kept]
