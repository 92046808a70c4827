"""The panel model's instrument Z, which takes the place of ξ in Σ Z·e = 0.

Some functions of the basis are *absorbed* by the fixed effects: the constant, a subject's sex, or
the arm of a parallel trial. They are their own instruments, with each subject counting once, so the
fixed effects average zero and uᵀβ is still the value. Call what is left of ξ its *varying* part.
Its instrument comes from three steps, in this order:

1. the eligibility trace, which adds up the earlier rows with a decay;
2. forward deviations, on a short trajectory;
3. the within transformation M.

A long trajectory is centred at its own mean before it is traced. Otherwise the trace would start
with a ramp whose height differs between subjects, and pick up their own trends. A dose can drift
far further than a label's share can, so with doses the groups' effects are taken out first too.

A finite horizon needs each lag of the trace apart, so its instrument has a block for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Transitions
from rlinfer.data.runs import lagged, run_means, traced
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.panel.effects import (
    NOTHING_LEFT,
    Effects,
    inverse_of_groups,
    weights_of,
)
from rlinfer.estimators.sieve.panel.terms import Terms, side_by_side
from rlinfer.linalg.matrices import Operator, beside, dense
from rlinfer.linalg.span import Span

# A function that varies only on last rows has no forward deviations. This share of the plain
# instrument keeps its coefficient determined, and is too small to bias the others.
_PLAIN_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class PanelRegressors:
    """ξ in the panel model: a policy's `features`, and then the added `terms`."""

    features: Features
    terms: Sequence[Terms]

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.features.constant) + sum(len(item.names) for item in self.terms)

    @property
    def constant(self) -> Floats:
        """The coefficients of the function 1."""
        own = self.features.constant
        return np.pad(own, (0, self.size - len(own)))

    def xi(self, chunk: Transitions) -> Operator:
        """Return ξ as an operator, with a row for each transition."""
        return beside(self.features.xi(chunk), self._added(chunk))

    def matrix(self, chunk: Transitions) -> Floats:
        """Return ξ written out."""

        def written() -> Floats:
            own = len(self.features.constant)
            matrix = np.zeros((len(chunk), self.size))
            self.features.write_xi(chunk, matrix[:, :own])
            matrix[:, own:] = self._added(chunk)
            return matrix

        return chunk.cached((self, "matrix"), written)

    def gram(self, chunk: Transitions) -> Floats:
        """Return ξᵀWξ."""

        def summed() -> Floats:
            own = dense(self.features.gram(chunk, chunk.weight).matrix)
            added = self.xi(chunk).T @ _weighted(chunk, self._added(chunk))
            return np.hstack([np.vstack([own, added[: len(own)].T]), added])

        return chunk.cached((self, "gram"), summed)

    def _added(self, chunk: Transitions) -> Floats:
        return chunk.cached(
            self, lambda: side_by_side([item.here(chunk) for item in self.terms], len(chunk))
        )

    def of_actions_alone(self) -> Floats:
        """Return, as columns, the coefficients of the functions that hold no state."""
        slots = np.array([slot for slot, _ in self.features.names()])
        own = self.features.constant[:, None] * (slots[:, None] == np.unique(slots))
        intercepts = np.pad(own, ((0, self.size - len(own)), (0, 0)))
        basis = self.features.basis
        of_doses = np.zeros(len(own), dtype=bool)
        if basis.doses and not basis.is_table:
            of_doses = np.concatenate([sieve.is_of_only(basis.doses) for sieve in basis.by_action])
        others = [of_doses, *(item.of_actions for item in self.terms)]
        return np.hstack([intercepts, np.eye(self.size)[:, np.concatenate(others)]])


@dataclass(frozen=True)
class Variation:
    """The sums that show what the fixed effects leave of ξ.

    Each is named for its product, with the sampling weights: `T_M_xi` is TᵀWMξ. Here M demeans by
    subject, and T's effects are taken out later. `shares` count each subject once.
    """

    xi_xi: Floats
    xi_M_xi: Floats
    T_M_xi: Floats
    T_M_T: Floats
    T_weights: Floats
    T_shares: Floats
    weight: float
    shares: float

    @classmethod
    def of(cls, regressors: PanelRegressors, effects: Effects, chunk: Transitions) -> "Variation":
        """Sum over one chunk of whole subjects."""
        T = effects.dummies(chunk)
        W = weights_of(chunk)
        matrix = regressors.matrix(chunk)
        gram = regressors.gram(chunk)
        xi = effects.totals(chunk, matrix)
        shares = (W * effects.shares(chunk))[:, 0]
        return cls(
            xi_xi=gram,
            xi_M_xi=gram - xi.of_runs.T @ xi.of_runs,
            T_M_xi=xi.of_groups,
            T_M_T=effects.totals(chunk, T).of_groups,
            T_weights=T.T @ W[:, 0],
            T_shares=T.T @ shares,
            weight=W.sum(),
            shares=shares.sum(),
        )


@dataclass(frozen=True)
class InstrumentProducts:
    """The sums from which ZᵀX follows, for some matrices X side by side.

    Attributes
    ----------
    X_z, T_z
        The products of X and of the dummies with each block and part of the instrument, before it
        is projected on that part, and with the groups' fixed effects still in it.
    X_absorbed
        That of X with the absorbed functions.
    T_X
        TᵀWMX, for each of the matrices.
    """

    X_z: Floats
    T_z: Floats
    X_absorbed: Floats
    T_X: list[Floats]


@dataclass(frozen=True, eq=False)
class Instrument:
    """The instrument Z for one ξ and one set of fixed effects.

    Attributes
    ----------
    decay, lags
        The eligibility trace's decay; and the number of lags with blocks of their own, if any.
    span
        Columns that span the data, and make ξᵀWξ the identity.
    absorbed, absorbed_loadings
        Their product projects coefficients on those of the absorbed functions.
    parts
        Projections whose sum is that on the varying part. A second is taken as strictly exogenous.
    Gamma
        The regression of Z on the dummies, which `completed` takes out.
    drift
        The regression of ξ on the dummies, if that is taken out before the trace.
    """

    regressors: PanelRegressors
    effects: Effects
    decay: float
    lags: int | None
    variation: Variation
    T_inverse: Any
    span: Floats
    absorbed: Floats
    absorbed_loadings: Floats
    parts: Sequence[Floats]
    Gamma: Floats | None = None
    drift: Floats | None = None

    @classmethod
    def of(
        cls,
        regressors: PanelRegressors,
        effects: Effects,
        decay: float,
        lags: int | None,
        variation: Variation,
    ) -> "Instrument":
        """Split ξ into the functions that the fixed effects absorb, and those that vary."""
        G = variation.xi_xi
        span = Span.of(G).basis
        T_inverse = inverse_of_groups(variation.T_M_T, _positive(variation.T_weights))
        absorbed = regressors.constant[:, None] / np.sqrt(variation.weight)
        if effects:
            within = variation.xi_M_xi - variation.T_M_xi.T @ (T_inverse @ variation.T_M_xi)
            left, directions = np.linalg.eigh(span.T @ within @ span)
            absorbed = span @ directions[:, left < NOTHING_LEFT]
        loadings = (G @ absorbed).T
        varying = np.eye(len(G)) - absorbed @ loadings
        parts = [varying]
        if effects.is_rollout and effects.forward_below and not effects.has_feedback:
            E = regressors.of_actions_alone()
            exogenous = varying @ E @ np.linalg.pinv(E.T @ G @ E, hermitian=True) @ E.T @ G
            parts = [varying - exogenous, exogenous]
        return cls(
            regressors=regressors,
            effects=effects,
            decay=decay,
            lags=lags,
            variation=variation,
            T_inverse=T_inverse,
            span=span,
            absorbed=absorbed,
            absorbed_loadings=loadings,
            parts=parts,
        )

    def without_drift(self, whole: "Instrument") -> "Instrument":
        """With doses, centre ξ at the groups' effects in the fit to `whole` trajectories."""
        if not (self.regressors.features.basis.doses and self.decay and self.effects.groupings):
            return self
        return replace(self, drift=whole.T_inverse @ whole.variation.T_M_xi)

    def completed(self, sums: InstrumentProducts) -> tuple["Instrument", list[Floats]]:
        """Take out the groups' fixed effects. Return the instrument, and each ZᵀX."""
        Gamma = self.T_inverse @ self._projected(sums.T_z)
        X_Z = self._projected(sums.X_z)
        X_Z[:, : self.regressors.size] += sums.X_absorbed @ self.absorbed_loadings
        ends = np.cumsum([T_X.shape[1] for T_X in sums.T_X])
        pairs = zip(np.vsplit(X_Z, ends[:-1]), sums.T_X, strict=True)
        return replace(self, Gamma=Gamma), [own.T - Gamma.T @ T_X for own, T_X in pairs]

    def times(self, chunk: Transitions, d: Floats) -> Floats:
        """Return Z·d, where d has the coefficients of each block in turn."""
        assert self.Gamma is not None
        kept = _decays(chunk, self.decay)
        xi = self.centred(chunk)
        *blocks, last = np.split(np.hstack(self._by_part(d)), len(d) // self.regressors.size)
        z: Floats = xi @ last
        for block in blocks[::-1]:
            z = lagged(z, kept)
            z += xi @ block
        if self.lags is None:
            z = traced(z, kept)
        first, *others = np.hsplit(z, len(self.parts))
        z = sum(others, self.deviations(chunk, first))
        of_groups = self.effects.dummies(chunk) @ (self.Gamma[:, : len(d)] @ d)
        within = self.effects.demeaned(chunk, z - of_groups)
        return np.asarray(weights_of(chunk) * within + self.between(chunk, d))

    def between(self, chunk: Transitions, d: Floats) -> Floats:
        """Return the part of Z·d that the absorbed functions give."""
        return np.asarray(
            self.absorbed_at(chunk) @ (self.absorbed_loadings @ d[: self.regressors.size])
        )

    @property
    def group_sizes(self) -> Floats:
        """The total weight of each of T's groups, or 1 for an empty one."""
        return _positive(self.variation.T_weights)

    def _projected(self, products: Floats) -> Floats:
        """Project each part of each block of some products with the instrument, and add them."""
        size = self.regressors.size
        projected = []
        for block in np.hsplit(products, products.shape[1] // (size * len(self.parts))):
            # The parts add up to the identity less the few absorbed functions.
            first = block[:, :size]
            own = first - (first @ self.absorbed) @ self.absorbed_loadings
            if len(self.parts) > 1:
                own += (block[:, size:] - first) @ self.parts[1]
            projected.append(own)
        return np.hstack(projected)

    def _by_part(self, d: Floats) -> list[Floats]:
        """Project each block of d on each of the `parts`."""
        blocks = d.reshape(-1, self.regressors.size, d.shape[1])
        return [(part @ blocks).reshape(d.shape) for part in self.parts]

    def absorbed_at(self, chunk: Transitions) -> Floats:
        """Return the absorbed functions, weighted so that each subject counts once."""

        def absorbed() -> Floats:
            scale = self.variation.weight / self.variation.shares
            weight = scale * weights_of(chunk) * self.effects.shares(chunk)
            return np.asarray(weight * (self.regressors.xi(chunk) @ self.absorbed))

        return chunk.cached((self.regressors, self.effects), absorbed)

    def centred(self, chunk: Transitions) -> Operator:
        """Return ξ, ready to be traced, as an operator."""
        xi = self.regressors.xi(chunk)

        def times(d: Floats) -> Floats:
            drift = None if self.drift is None else self.drift @ d
            return self._centred(chunk, xi @ d, drift)

        return Operator(times, NotImplemented)

    def centred_matrix(self, chunk: Transitions) -> Floats:
        """Return the same written out. Both fits of the jackknife have the same."""
        return self._centred(chunk, self.regressors.matrix(chunk), self.drift)

    def _centred(self, chunk: Transitions, columns: Floats, drift: Floats | None) -> Floats:
        if drift is not None:
            columns = columns - self.effects.dummies(chunk) @ drift
        if not (self.effects.subjects and self.decay):
            return columns
        is_long = ~self.effects.is_forward(chunk)[:, None]
        return np.asarray(columns - is_long * run_means(self.effects.trajectories(chunk), columns))

    def deviations(self, chunk: Transitions, z: Floats) -> Floats:
        """Take forward deviations on the short trajectories."""
        is_forward = self.effects.is_forward(chunk)[:, None]
        if not is_forward.any():
            return z
        return np.where(is_forward, self.effects.forward(chunk, z) + _PLAIN_SHARE * z, z)


def products_of(
    instruments: Sequence[Instrument], chunk: Transitions, matrices: Sequence[Any]
) -> list[InstrumentProducts]:
    """Return a chunk's sums for each fit's instrument, from which `completed` makes each ZᵀX.

    The fits differ only in their runs and in their projections, so they share each XᵀWz.
    """
    first = instruments[0]
    kept = _decays(chunk, first.decay)
    z = first.centred_matrix(chunk)
    if first.lags is None:
        z = traced(z, kept)
    totals = [[item.effects.totals(chunk, X) for X in matrices] for item in instruments]
    X_runs = [np.hstack([X.of_runs for X in own]).T for own in totals]
    blocks: list[list[Floats]] = [[] for _ in instruments]
    for lag in range(1 + (first.lags or 0)):
        if lag:
            z = lagged(z, kept)
        # A part that is strictly exogenous needs no forward deviations.
        exogenous = [z] * (len(first.parts) - 1)
        each_part = first.deviations(chunk, z)
        if exogenous:
            each_part = np.hstack([each_part, *exogenous])
        weighted = _weighted(chunk, each_part)
        X_z = np.vstack([X.T @ weighted for X in matrices])
        for item, runs, own in zip(instruments, X_runs, blocks, strict=True):
            of_z = item.effects.totals(chunk, each_part)
            own.append(np.vstack([X_z - runs @ of_z.of_runs, of_z.of_groups]))
    found = []
    for item, own, X_totals in zip(instruments, blocks, totals, strict=True):
        absorbed = item.absorbed_at(chunk)
        X_absorbed = np.vstack([X.T @ absorbed for X in matrices])
        X_z, T_z = np.vsplit(np.hstack(own), [len(X_absorbed)])
        found.append(InstrumentProducts(X_z, T_z, X_absorbed, [X.of_groups for X in X_totals]))
    return found


def _decays(chunk: Transitions, decay: float) -> Floats:
    """Return the share of the row before that each row keeps.

    It is `decay`, or the discount between the two rows if that is less, and 0 after a gap.
    """
    return np.asarray(np.minimum(decay, np.roll(chunk.discount, 1)) * chunk.follows)


def _weighted(chunk: Transitions, columns: Floats) -> Floats:
    """Return W times some columns, laid out by rows, since products pick those."""
    is_weighted = np.ndim(chunk.weight) or chunk.weight != 1
    return np.ascontiguousarray(weights_of(chunk) * columns if is_weighted else columns)


def _positive(sizes: Floats) -> Floats:
    return np.where(sizes > 0, sizes, 1)
