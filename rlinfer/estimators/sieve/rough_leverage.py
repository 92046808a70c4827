"""Leverages on a large table, where nearly all are too small to matter.

An exact leverage costs the square of the basis for each row, which is more than the fit did. But
ξᵀG⁻¹ξ is the mean square of ξᵀr over random vectors r whose covariance is G⁻¹, and a few of those
show which rows need the exact figure (Drineas, Magdon-Ismail, Mahoney and Woodruff, 2012, "Fast
approximation of matrix coherence and statistical leverage", JMLR 13). The rest keep the rough one.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Transitions
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.features.splines import SplineFeatures
from rlinfer.linalg.matrices import BlockGram
from rlinfer.linalg.span import Span

# A leverage of this size enlarges a row's influence by a quarter of a percent.
_NEGLIGIBLE = 0.005
# With so many vectors, one row in a thousand gets less than a fiftieth of its leverage.
_VECTORS = 4
# A smaller table or basis is quick enough as it is.
_MIN_TRANSITIONS = 100_000
_MIN_FUNCTIONS = 64


@dataclass(frozen=True, eq=False)
class RoughLeverage:
    """A policy's `features`, and random `vectors` whose covariances add up to G⁻¹."""

    features: SplineFeatures
    vectors: Floats

    @classmethod
    def of(cls, features: Features, G: BlockGram, transitions: float) -> "RoughLeverage | None":
        """Return None if exact leverages cost little, or if most rows would need them."""
        if not isinstance(features, SplineFeatures) or transitions < _MIN_TRANSITIONS:
            return None
        is_large = max(sieve.width for sieve in features.sieves) >= _MIN_FUNCTIONS
        if not is_large or len(features.constant) > _NEGLIGIBLE * transitions:
            return None
        # The vectors only screen the rows, so they are the same in every fit.
        rng = np.random.default_rng(0)
        draws = rng.standard_normal((len(features.constant), _VECTORS)) / np.sqrt(_VECTORS)
        by_slot = zip(G.spans, features.slots, strict=False)
        return cls(features, np.vstack([_root(span) @ draws[slot] for span, slot in by_slot]))

    def leverage(self, S: Any, chunk: Transitions, discount: Floats) -> Floats:
        """Return DᵀS⁻¹ξ for each transition on which it may matter, and about ξᵀG⁻¹ξ elsewhere."""
        # Policies on the same sieves have the same G, and so the same vectors.
        key = self.features.sieves, self.vectors.tobytes()
        rough = chunk.cached(key, partial(self._mean_squares, chunk))
        matters = chunk.weight * rough > _NEGLIGIBLE
        if not matters.any():
            return np.asarray(rough)
        return np.where(matters, self.features.leverage(S, chunk, discount, matters), rough)

    def _mean_squares(self, chunk: Transitions) -> Floats:
        products = self.features.xi(chunk) @ self.vectors
        return np.asarray(np.einsum("ij,ij->i", products, products))


def _root(span: Span) -> Floats:
    """Return a square root of G⁻¹ that does not depend on how the span's basis was found."""
    directions, sizes, _ = np.linalg.svd(span.basis / span.scale[:, None], full_matrices=False)
    return np.asarray(span.scale[:, None] * (directions * sizes) @ directions.T)
