"""The panel model's instrument Z, which takes the place of ξ in Σ Z·e = 0.

Some functions of the basis are *gone* once the effects are taken out: the constant, a subject's
sex, or the arm of a parallel trial. They are their own instruments, with each subject counting
once, so the effects average zero and uᵀβ is still the value. Call what is left of ξ its *varying*
part. Its instrument is

    M · forward deviations, for a short trajectory · trace · (varying part of ξ).

A long trajectory is centred at its own mean before it is traced. Otherwise the trace would start
with a ramp whose height differs between subjects, and pick up their own trends.

A finite horizon needs each lag of the trace apart, so its instrument has a block for each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.design import Transitions
from rlinfer.design.basis.span import Span
from rlinfer.design.table.groupings import run_means
from rlinfer.estimators.features import Features
from rlinfer.estimators.matrices import Operator, beside
from rlinfer.estimators.panel.effects import NOTHING_LEFT, Effects, inverse_of_groups, weights_of
from rlinfer.estimators.panel.terms import Terms, side_by_side
from rlinfer.estimators.panel.trace import decays, lagged, traced

# A function that varies only on last rows has no forward deviations. This share of the plain
# instrument keeps its coefficient determined, and is too small to bias the others.
_PLAIN_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class Regressors:
    """ξ in the panel model: a policy's `features`, and then the added `terms`."""

    features: Features
    terms: Sequence[Terms]

    @property
    def size(self) -> int:
        return len(self.features.constant) + sum(len(item.names) for item in self.terms)

    @property
    def constant(self) -> Floats:
        """The coefficients of the function 1."""
        own = self.features.constant
        return np.pad(own, (0, self.size - len(own)))

    def xi(self, chunk: Transitions) -> Operator:
        added = chunk.remembered(
            self, lambda: side_by_side([item.here(chunk) for item in self.terms], len(chunk))
        )
        return beside(self.features.xi(chunk), added)

    def matrix(self, chunk: Transitions) -> Floats:
        """Return ξ written out."""
        return chunk.remembered(
            (self, "matrix"), lambda: np.asarray(self.xi(chunk) @ np.eye(self.size))
        )

    def of_actions_alone(self) -> Floats:
        """Return, as columns, the coefficients of the functions that hold no state."""
        slots = np.array([slot for slot, _ in self.features.names()])
        own = self.features.constant[:, None] * (slots[:, None] == np.unique(slots))
        intercepts = np.pad(own, ((0, self.size - len(own)), (0, 0)))
        of_past = [np.zeros(len(own), dtype=bool), *(item.of_actions for item in self.terms)]
        return np.hstack([intercepts, np.eye(self.size)[:, np.concatenate(of_past)]])


@dataclass(frozen=True)
class Variation:
    """The sums that show what the effects leave of ξ. Here M demeans, and leaves T to them."""

    xi_xi: Floats
    xi_M_xi: Floats
    T_M_xi: Floats
    T_M_T: Floats
    T_weights: Floats
    T_shares: Floats
    weight: float
    shares: float

    @classmethod
    def of(cls, regressors: Regressors, effects: Effects, chunk: Transitions) -> "Variation":
        xi = regressors.matrix(chunk)
        T = effects.dummies(chunk)
        W = weights_of(chunk)
        demeaned = W * effects.demeaned(chunk, xi)
        shares = (W * effects.shares(chunk))[:, 0]
        return cls(
            chunk.remembered((regressors, "gram"), lambda: regressors.xi(chunk).T @ (W * xi)),
            regressors.xi(chunk).T @ demeaned,
            T.T @ demeaned,
            effects.group_totals(chunk, T),
            T.T @ W[:, 0],
            T.T @ shares,
            W.sum(),
            shares.sum(),
        )


@dataclass(frozen=True)
class Products:
    """For some matrices X: each XᵀZ with the groups' effects still in Z, and each TᵀWMX."""

    X_Z: list[Floats]
    T_X: list[Floats]
    T_Z: Floats


@dataclass(frozen=True, eq=False)
class Instrument:
    """Z for one ξ and one set of effects.

    Attributes
    ----------
    decay, lags
        The trace's decay; and the number of lags that have blocks of their own, if any do.
    span
        Columns that span the data, and make ξᵀWξ the identity.
    gone, gone_loadings
        Their product projects coefficients on those of the functions that are gone.
    parts
        Projections whose sum is that on the varying part. A second is taken as strictly exogenous.
    Gamma
        The regression of Z on the dummies, which `completed` takes out.
    """

    regressors: Regressors
    effects: Effects
    decay: float
    lags: int | None
    variation: Variation
    T_inverse: Any
    span: Floats
    gone: Floats
    gone_loadings: Floats
    parts: Sequence[Floats]
    Gamma: Floats | None = None

    @classmethod
    def of(
        cls,
        regressors: Regressors,
        effects: Effects,
        decay: float,
        lags: int | None,
        variation: Variation,
    ) -> "Instrument":
        G = variation.xi_xi
        span = Span.of(G).basis
        T_inverse = inverse_of_groups(variation.T_M_T, _positive(variation.T_weights))
        gone = regressors.constant[:, None] / np.sqrt(variation.weight)
        if effects:
            within = variation.xi_M_xi - variation.T_M_xi.T @ (T_inverse @ variation.T_M_xi)
            left, directions = np.linalg.eigh(span.T @ within @ span)
            gone = span @ directions[:, left < NOTHING_LEFT]
        loadings = (G @ gone).T
        varying = np.eye(len(G)) - gone @ loadings
        parts = [varying]
        if effects.is_rollout and effects.forward_below:
            E = regressors.of_actions_alone()
            exogenous = varying @ E @ np.linalg.pinv(E.T @ G @ E, hermitian=True) @ E.T @ G
            parts = [varying - exogenous, exogenous]
        return cls(
            regressors, effects, decay, lags, variation, T_inverse, span, gone, loadings, parts
        )

    def products(self, chunk: Transitions, matrices: Sequence[Any]) -> Products:
        """Return a chunk's sums, from which `completed` makes ZᵀX for each matrix X."""
        T = self.effects.dummies(chunk)
        X_Z: list[list[Floats]] = [[] for _ in matrices]
        T_Z = []
        for lag, Z in enumerate(self._blocks(chunk)):
            T_Z.append(T.T @ Z)
            if lag == 0:
                Z = Z + self.between(chunk, np.eye(self.regressors.size))
            for products, X in zip(X_Z, matrices, strict=True):
                products.append(X.T @ Z)
        T_X = [self.effects.group_totals(chunk, X) for X in matrices]
        return Products([np.hstack(products) for products in X_Z], T_X, np.hstack(T_Z))

    def completed(self, sums: Products) -> tuple["Instrument", list[Floats]]:
        """Take the groups' effects out. Return the instrument, and each ZᵀX."""
        Gamma = self.T_inverse @ sums.T_Z
        pairs = zip(sums.X_Z, sums.T_X, strict=True)
        return replace(self, Gamma=Gamma), [X_Z.T - Gamma.T @ T_X for X_Z, T_X in pairs]

    def times(self, chunk: Transitions, d: Floats) -> Floats:
        """Return Z·d, where d has the coefficients of each block in turn."""
        assert self.Gamma is not None
        kept = decays(chunk, self.decay)
        blocks = np.split(d, len(d) // self.regressors.size)
        total = self._varying(chunk, blocks[-1])
        for block in blocks[-2::-1]:
            total = self._varying(chunk, block) + lagged(total, kept)
        if self.lags is None:
            total = traced(total, kept)
        of_groups = self.effects.dummies(chunk) @ (self.Gamma[:, : len(d)] @ d)
        within = self.effects.demeaned(chunk, self._deviations(chunk, total) - of_groups)
        return np.asarray(weights_of(chunk) * within + self.between(chunk, d))

    def between(self, chunk: Transitions, d: Floats) -> Floats:
        """Return the part of Z·d that the functions which are gone give."""
        scale = self.variation.weight / self.variation.shares
        gone = chunk.remembered((self.regressors, self.effects), lambda: self._gone(chunk))
        return np.asarray(gone @ (scale * self.gone_loadings @ d[: self.regressors.size]))

    @property
    def group_sizes(self) -> Floats:
        return _positive(self.variation.T_weights)

    def _gone(self, chunk: Transitions) -> Floats:
        weight = weights_of(chunk) * self.effects.shares(chunk)
        return np.asarray(weight * (self.regressors.xi(chunk) @ self.gone))

    def _blocks(self, chunk: Transitions) -> Iterator[Floats]:
        """Yield the varying part of each block of Z, with the groups' effects still in it."""
        kept = decays(chunk, self.decay)
        z = self._varying(chunk, np.eye(self.regressors.size))
        if self.lags is None:
            z = traced(z, kept)
        for lag in range(1 + (self.lags or 0)):
            if lag:
                z = lagged(z, kept)
            yield weights_of(chunk) * self.effects.demeaned(chunk, self._deviations(chunk, z))

    def _varying(self, chunk: Transitions, d: Floats) -> Floats:
        """Return ξ·d for each of the `parts` side by side, ready to be traced."""
        z = self.regressors.xi(chunk) @ np.hstack([part @ d for part in self.parts])
        if self.effects.subjects and self.decay:
            is_long = ~self.effects.is_forward(chunk)
            z -= is_long[:, None] * run_means(self.effects.trajectories(chunk), z)
        return np.asarray(z)

    def _deviations(self, chunk: Transitions, z: Floats) -> Floats:
        """Add the parts up, with forward deviations of the first on short trajectories."""
        first, *others = np.hsplit(z, len(self.parts))
        is_forward = self.effects.is_forward(chunk)[:, None]
        if is_forward.any():
            deviations = self.effects.forward(chunk, first) + _PLAIN_SHARE * first
            first = np.where(is_forward, deviations, first)
        return np.asarray(sum(others, first))


def _positive(sizes: Floats) -> Floats:
    return np.where(sizes > 0, sizes, 1)
