"""The span of the features that were seen with one action."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from rlinfer.arrays import Bools, Floats
from rlinfer.linalg.packing import Columns, Packed, forms

_NEGLIGIBLE = 1e-11
_OUTSIDE = 1e-4
# A spline that is zero on these rows comes out as rounding, which rescaling must not blow up.
_ROUNDING = 1e-24
# Past so many functions, it pays to avoid eigenvectors and changes of basis.
_LARGE = 200
# So many columns are multiplied at a time, so that the product stays in the processor's cache.
_AT_ONCE = 2_048


@dataclass(frozen=True)
class Span:
    """The directions in which some rows' features vary, and those in which they do not.

    Attributes
    ----------
    basis : array of shape (functions, rank)
        B, which makes BᵀGB the identity for the Gram matrix G.
    null : array of shape (functions, functions − rank)
        The combinations of the functions that are zero on all the rows.
    scale : array of shape (functions,)
        The factors that give G a unit diagonal.
    """

    basis: Floats
    null: Floats
    scale: Floats

    @classmethod
    def of(cls, gram: Floats) -> "Span":
        """Find the span from a Gram matrix, whose first function is the constant."""
        # Rescaling first keeps the rank from depending on any column's unit.
        diagonal = np.diag(gram)
        is_seen = diagonal > _ROUNDING * diagonal[0]
        scale = 1 / np.sqrt(np.where(is_seen, diagonal, max(diagonal[0], 1.0)))
        scaled = gram * scale * scale[:, None]
        root = _inverse_root(scaled)
        if root is not None:
            return cls(root * scale[:, None], root[:, :0], scale)
        pivoted = _by_pivoting(scaled) if len(gram) > _LARGE else None
        if pivoted is not None:
            basis, null = pivoted
            return cls(basis * scale[:, None], null * scale[:, None], scale)
        eigenvalues, vectors = np.linalg.eigh(scaled)
        kept = eigenvalues > _NEGLIGIBLE * max(eigenvalues[-1], 1.0)
        vectors = vectors * scale[:, None]
        return cls(vectors[:, kept] / np.sqrt(eigenvalues[kept]), vectors[:, ~kept], scale)

    @property
    def is_full(self) -> bool:
        """Whether the Gram matrix has full rank."""
        return not self.null.shape[1]

    @cached_property
    def inverse(self) -> Floats:
        """The Gram matrix's inverse on the span."""
        return self.basis @ self.basis.T

    def inverse_of(self, S: Floats) -> Floats:
        """Invert a matrix on the span, as B(BᵀSB)⁻¹Bᵀ does."""
        if len(S) <= _LARGE or self.is_full:
            return inverse_on(self.basis, S)
        # Put the identity in place of what S does to and from the null space.
        null = self.null / self.scale[:, None]
        scale = np.outer(self.scale, self.scale)
        S = scale * S
        S -= (S @ null) @ null.T
        S -= null @ (null.T @ S - null.T)
        try:
            return np.asarray(scale * (inverted(S) - null @ null.T))
        except np.linalg.LinAlgError:
            return inverse_on(self.basis, S / scale)

    def leverage(self, features: Columns) -> Floats:
        """Return the variance of a fitted value at each column, as a multiple of one row's."""
        if isinstance(features, Packed):
            return forms(features, self.inverse, features)
        leverage = np.empty(features.shape[1])
        for start in range(0, len(leverage), _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            whitened = self.basis.T @ features[:, some]
            leverage[some] = np.einsum("ij,ij->j", whitened, whitened)
        return leverage

    def holds(self, features: Columns) -> Bools:
        """Whether each column of `features` lies in the span."""
        outside = np.square(self.null.T @ features).sum(axis=0)
        return np.asarray(outside <= _OUTSIDE**2 * (np.square(self.scale) @ features**2))

    def covers(self, features: Columns) -> Bools:
        """Whether the data determine a fitted value at each column of `features`."""
        known: Bools = features[0] != 0
        return known if self.is_full else known & self.holds(features)

    def rows_at(self, features: Columns) -> Floats:
        """Return how many rows a fitted value is as precise as: for indicators, their count."""
        variance = self.leverage(features)
        return np.asarray(self.covers(features) / np.where(variance > 0, variance, np.inf))


def inverse_on(basis: Floats, S: Floats) -> Floats:
    """Return B(BᵀSB)⁻¹Bᵀ, where B is the `basis` of a span."""
    try:
        if len(S) == basis.shape[1]:
            # Nothing overlaps, so it is enough that no function's unit should matter.
            norms = np.linalg.norm(basis, axis=1)
            scale = np.outer(norms, norms)
            return np.asarray(scale * inverted(scale * S))
        inverse = inverted(basis.T @ S @ basis)
    except np.linalg.LinAlgError:
        inverse = np.linalg.pinv(basis.T @ S @ basis)
    return np.asarray(basis @ inverse @ basis.T)


def inverted(matrix: Floats) -> Floats:
    """Return the inverse. If it is large, LAPACK saves a third of numpy's work and two copies."""
    if len(matrix) <= _LARGE:
        return np.asarray(np.linalg.inv(matrix))
    factors, pivots, failed = lapack.dgetrf(matrix.T)
    if failed:
        raise np.linalg.LinAlgError("Singular matrix")
    work = int(lapack.dgetri_lwork(len(matrix))[0])
    return np.asarray(lapack.dgetri(factors, pivots, lwork=work, overwrite_lu=True)[0].T)


def _by_pivoting(scaled: Floats) -> tuple[Floats, Floats] | None:
    """Return the basis and the null space, if some functions are plainly sums of the others."""
    _, order, rank, _ = lapack.dpstrf(scaled, tol=_NEGLIGIBLE / 10)
    kept, spare = np.split(order - 1, [rank])
    if not 0 < rank < len(scaled):
        return None
    root = _inverse_root(scaled[np.ix_(kept, kept)])
    if root is None:
        return None
    basis = np.zeros((len(scaled), rank))
    null = np.zeros((len(scaled), len(spare)))
    basis[kept] = root
    null[spare] = np.eye(len(spare))
    null[kept] = -root @ (root.T @ scaled[np.ix_(kept, spare)])
    null = np.linalg.qr(null)[0]
    if np.abs(null.T @ scaled @ null).sum(axis=0).max() > _NEGLIGIBLE:
        return None
    return basis - null @ (null.T @ basis), null


def _inverse_root(scaled: Floats) -> Floats | None:
    """Return the inverse of Cholesky's factor, if that shows that no eigenvalue is negligible."""
    factor, failed = lapack.dpotrf(scaled)
    if failed:
        return None
    root: Floats = lapack.dtrtri(factor)[0]
    # No eigenvalue is below 1/Σroot², or above the trace.
    return root if np.vdot(root, root) * len(root) * _NEGLIGIBLE < 1 else None
