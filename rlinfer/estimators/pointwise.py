"""Many estimates from one value function, such as its value at each of a million states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.design.table.sample import Sample
from rlinfer.design.table.states import CHUNK
from rlinfer.design.table.transitions import Transitions
from rlinfer.estimators.covariance import satterthwaite, sum_influence
from rlinfer.estimators.dense import SieveSolution
from rlinfer.estimators.estimate import Piece, joint_terms
from rlinfer.estimators.solution import Loadings

_BATCH = 512
_PROBES = 128
_MOST_EXACT_WORK = 20_000_000
Loader = Callable[[Ints], list[Loadings]]


@dataclass(frozen=True)
class Pointwise:
    estimate: Floats
    std_error: Floats
    df: Floats
    support: Floats


def pointwise(
    pieces: Sequence[Piece], sample: Sample, cov_type: str, count: int, load: Loader
) -> Pointwise:
    """Infer `count` linear functionals; `load` gives each piece's loadings for some of them.

    Exact degrees of freedom take work for every pair of a transition and a functional. Where
    that is too much they are computed at a few, and interpolated along the standard error.
    """
    on_sieves = all(isinstance(piece.solution, SieveSolution) for piece in pieces)
    exact = not on_sieves or count <= _PROBES or count * len(sample) <= _MOST_EXACT_WORK
    spread = _Spread(pieces, sample, cov_type)
    covariance = None if exact else spread.of_coefficients()
    estimate, variance, df, support = np.zeros((4, count))
    for start in range(0, count, step := _BATCH if exact else CHUNK):
        chosen = np.arange(start, min(start + step, count))
        loadings = load(chosen)
        pairs = list(zip(pieces, loadings, strict=True))
        estimate[chosen] = sum(p.share * (u.full @ p.solution.beta) for p, u in pairs)
        support[chosen] = np.min([u.supported @ p.solution.reach for p, u in pairs], axis=0)
        if covariance is None:
            variance[chosen], df[chosen] = spread.of_functionals(loadings)
        else:
            stacked = np.hstack([u.full for u in loadings])
            variance[chosen] = np.einsum("ij,ij->i", stacked @ covariance, stacked).clip(min=0)
    if not exact:
        probes = np.argsort(variance)[np.linspace(0, count - 1, _PROBES).astype(int)]
        noise = 1 / spread.of_functionals(load(probes))[1]
        df = 1 / np.maximum(np.interp(variance, variance[probes], noise), 1e-12)
    return Pointwise(estimate, np.sqrt(variance), df, support)


@dataclass(frozen=True)
class _Spread:
    pieces: Sequence[Piece]
    sample: Sample
    cov_type: str

    @property
    def _inflation(self) -> float:
        subjects = self.sample.census.subjects
        return subjects / (subjects - 1) if self.cov_type == "cluster" else 1.0

    def of_functionals(self, loadings: list[Loadings]) -> tuple[Floats, Floats]:
        duals = [p.solution.dual(u.full) for p, u in zip(self.pieces, loadings, strict=True)]
        rows, units = self._sum(duals, _even_powers)
        nothing = np.zeros((2, duals[0].shape[1]))
        rows, units = (nothing if sums is None else sums for sums in (rows, units))
        df = satterthwaite(rows, units, self.sample.census.subjects, self._inflation)
        return rows[0] + self._inflation * units[0], df

    def of_coefficients(self) -> Floats:
        """Return the covariance of all the pieces' coefficients, each times its share."""
        sizes = [len(piece.solution.beta) for piece in self.pieces]
        identity = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
        duals = [p.solution.dual(rows) for p, rows in zip(self.pieces, identity, strict=True)]
        rows, units = self._sum(duals, _cross_products)
        covariance: Floats = rows if units is None else self._inflation * units
        return covariance

    def _sum(self, duals: list[Floats], summarise: Callable[[Floats], Floats]) -> tuple[Any, Any]:
        pieces, cov_type = self.pieces, self.cov_type

        def influence(chunk: Transitions) -> tuple[Floats, None]:
            return joint_terms(pieces, duals, chunk, cov_type).influence, None

        return sum_influence(self.sample.parts, influence, summarise, cov_type == "cluster")[:2]


def _even_powers(influence: Floats) -> Floats:
    squared = np.square(influence)
    return np.array([squared.sum(axis=0), np.einsum("ij,ij->j", squared, squared)])


def _cross_products(influence: Floats) -> Floats:
    return influence.T @ influence
