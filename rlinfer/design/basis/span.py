"""The span of the features that were seen with one action."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from rlinfer.arrays import Bools, Floats

_NEGLIGIBLE = 1e-11
_OUTSIDE = 1e-4


@dataclass(frozen=True)
class Span:
    """`basis` makes the Gram matrix the identity on its span; `null` holds the rest."""

    basis: Floats
    null: Floats
    scale: Floats

    @classmethod
    def of(cls, gram: Floats) -> "Span":
        # Rescaling first keeps the rank from depending on any column's unit.
        diagonal = np.diag(gram)
        scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, max(diagonal[0], 1.0)))
        scaled = gram * scale * scale[:, None]
        if (root := _inverse_root(scaled)) is not None:
            return cls(root * scale[:, None], root[:, :0], scale)
        eigenvalues, vectors = np.linalg.eigh(scaled)
        kept = eigenvalues > _NEGLIGIBLE * max(eigenvalues[-1], 1.0)
        vectors = vectors * scale[:, None]
        return cls(vectors[:, kept] / np.sqrt(eigenvalues[kept]), vectors[:, ~kept], scale)

    @property
    def is_full(self) -> bool:
        return not self.null.shape[1]

    def holds(self, features: Floats) -> Bools:
        """Whether each column of `features` lies in the span."""
        outside = np.square(self.null.T @ features).sum(axis=0)
        return np.asarray(outside <= _OUTSIDE**2 * (np.square(self.scale) @ np.square(features)))

    def covers(self, features: Floats) -> Bools:
        """Whether the data determine a fitted value at each column of `features`."""
        known: Bools = features[0] != 0
        return known if self.is_full else known & self.holds(features)

    def rows_at(self, features: Floats) -> Floats:
        """Return how many rows a fitted value is as precise as: for indicators, their count."""
        variance = np.square(self.basis.T @ features).sum(axis=0)
        return np.asarray(self.covers(features) / np.where(variance > 0, variance, np.inf))


def _inverse_root(scaled: Floats) -> Floats | None:
    """Return the inverse of Cholesky's factor, if that shows that no eigenvalue is negligible."""
    factor, failed = lapack.dpotrf(scaled)
    if failed:
        return None
    root: Floats = lapack.dtrtri(factor)[0]
    # No eigenvalue is below 1/Σroot², or above the trace.
    return root if np.vdot(root, root) * len(root) * _NEGLIGIBLE < 1 else None
