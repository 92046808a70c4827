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
from functools import cached_property, partial
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Sample, Transitions
from rlinfer.data.runs import lagged, traced
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.panel.effects import NOTHING_LEFT, Effects, inverse_of_groups
from rlinfer.estimators.sieve.panel.terms import Terms, side_by_side
from rlinfer.estimators.sieve.panel.within import Totalling, Within
from rlinfer.linalg.blocks import Blocks, products_with
from rlinfer.linalg.matrices import Matrix, dense
from rlinfer.linalg.span import Span

# A function that varies only on last rows has no forward deviations. This share of the plain
# instrument keeps its coefficient determined, and is too small to bias the others.
_PLAIN_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class PanelRegressors:
    """ξ in the panel model: a policy's `features`, and then the added `terms`."""

    features: Features
    terms: Sequence[Terms]

    @cached_property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.features.constant) + sum(len(item.names) for item in self.terms)

    @property
    def constant(self) -> Floats:
        """The coefficients of the function 1."""
        own = self.features.constant
        return np.pad(own, (0, self.size - len(own)))

    def xi(self, chunk: Transitions) -> Blocks:
        """Return the matrix with ξ for each transition as a row."""

        def blocks() -> Blocks:
            shape = len(chunk), len(self.features.constant)
            return Blocks.of(self.features.xi(chunk), shape).beside(self._added(chunk))

        return chunk.cached(self, blocks)

    def sums(self, totalling: Totalling, chunk: Transitions) -> Floats:
        """Return the sums of ξ by group and by run, which both passes need."""
        return chunk.cached((self, totalling), lambda: totalling.sums([self.xi(chunk)]))

    def with_added(self, chunk: Transitions) -> Floats:
        """Return the columns of ξᵀWξ that are for the added terms."""
        return self.xi(chunk).T @ (self._added(chunk).T * chunk.weight).T

    def gram(self, G: Matrix, added: Floats) -> Floats:
        """Return ξᵀWξ, given the pooled equation's G and the sums `with_added`."""
        own = dense(G.matrix)
        return np.hstack([np.vstack([own, added[: len(own)].T]), added])

    def _added(self, chunk: Transitions) -> Floats:
        def added() -> Floats:
            return side_by_side([item.here(chunk) for item in self.terms], len(chunk))

        return chunk.cached((*self.terms, "added"), added)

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
class GroupSums:
    """The sums of one fit's dummies, with the sampling weights. They are the same for any basis.

    M demeans by subject, and `shares` count each subject once.
    """

    T_M_T: Floats
    T_weights: Floats
    T_shares: Floats
    weight: float
    shares: float

    @classmethod
    def of_each(cls, fits: Sequence[Effects], sample: Sample) -> list["GroupSums"]:
        """Sum over a sample for each fit's effects, in one pass for all the bases to come."""

        def of_chunk(chunk: Transitions) -> list[GroupSums]:
            return [cls._of(effects, chunk) for effects in fits]

        return sample.cached((cls, *fits), partial(sample.total, of_chunk))

    @classmethod
    def _of(cls, effects: Effects, chunk: Transitions) -> "GroupSums":
        within = Within.of(effects, chunk)
        shares = within.shares()
        return cls(
            T_M_T=within.T_M_T(),
            T_weights=within.by_group(),
            T_shares=within.by_group(shares),
            weight=chunk.row_weights.sum(),
            shares=(chunk.weight * shares).sum(),
        )

    @cached_property
    def sizes(self) -> Floats:
        """The total weight of each group, or 1 for an empty one."""
        return np.where(self.T_weights > 0, self.T_weights, 1)

    @cached_property
    def inverse(self) -> Any:
        """That of TᵀWMT."""
        return inverse_of_groups(self.T_M_T, self.sizes)


@dataclass(frozen=True)
class Variation:
    """The sums that show what one fit's fixed effects leave of ξ.

    Each is named for its product, with the sampling weights: `T_M_xi` is TᵀWMξ. Here M demeans by
    subject, and T's effects are taken out later.
    """

    xi_added: Floats
    xi_R_R_xi: Floats
    T_M_xi: Floats

    @classmethod
    def of_each(
        cls, regressors: PanelRegressors, fits: Sequence[Effects], chunk: Transitions
    ) -> list["Variation"]:
        """Sum over one chunk of whole subjects, for each fit's effects."""
        totalling = Totalling.of(fits, chunk)
        added = regressors.with_added(chunk)
        each = totalling.totals(regressors.sums(totalling, chunk))
        return [cls(added, xi.of_runs.T @ xi.of_runs, xi.of_groups) for xi in each]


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
    groups: GroupSums
    variation: Variation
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
        groups: GroupSums,
        variation: Variation,
        G: Floats,
    ) -> "Instrument":
        """Split ξ into the functions that the effects absorb and those that vary. G is ξᵀWξ."""
        span = Span.of(G).basis
        absorbed = regressors.constant[:, None] / np.sqrt(groups.weight)
        if effects:
            of_groups = variation.T_M_xi.T @ (groups.inverse @ variation.T_M_xi)
            within = G - variation.xi_R_R_xi - of_groups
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
            groups=groups,
            variation=variation,
            span=span,
            absorbed=absorbed,
            absorbed_loadings=loadings,
            parts=parts,
        )

    def without_drift(self, whole: "Instrument") -> "Instrument":
        """With doses, centre ξ at the groups' effects in the fit to `whole` trajectories."""
        if not (self.regressors.features.basis.doses and self.decay and self.effects.groupings):
            return self
        return replace(self, drift=whole.groups.inverse @ whole.variation.T_M_xi)

    def completed(self, sums: InstrumentProducts) -> tuple["Instrument", list[Floats]]:
        """Take out the groups' fixed effects. Return the instrument, and each ZᵀX."""
        Gamma = self.groups.inverse @ self._projected(sums.T_z)
        X_Z = self._projected(sums.X_z)
        X_Z[:, : self.regressors.size] += sums.X_absorbed @ self.absorbed_loadings
        ends = np.cumsum([T_X.shape[1] for T_X in sums.T_X])
        pairs = zip(np.vsplit(X_Z, ends[:-1]), sums.T_X, strict=True)
        return replace(self, Gamma=Gamma), [own.T - Gamma.T @ T_X for own, T_X in pairs]

    def times(self, chunk: Transitions, d: Floats) -> Floats:
        """Return Z·d, where d has the coefficients of each block in turn."""
        assert self.Gamma is not None
        within = Within.of(self.effects, chunk)
        kept = _decays(chunk, self.decay)
        *blocks, last = self._by_part(d)
        z = self._centred_times(chunk, last)
        for block in blocks[::-1]:
            z = lagged(z, kept)
            z += self._centred_times(chunk, block)
        if self.lags is None:
            z = traced(z, kept)
        first = _deviations(within, z[:, : d.shape[1]])
        z = first + z[:, d.shape[1] :] if len(self.parts) > 1 else first
        z = within.demeaned(z - within.at_groups(self.Gamma[:, : len(d)] @ d))
        return np.asarray(within.weighted(z) + self.between(chunk, d))

    def between(self, chunk: Transitions, d: Floats) -> Floats:
        """Return the part of Z·d that the absorbed functions give."""
        loadings = self.absorbed_loadings @ d[: self.regressors.size]
        return np.asarray(self.absorbed_at(chunk).dot(loadings))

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

    def _by_part(self, d: Floats) -> Floats:
        """Return each block of d, with its projections on the `parts` side by side."""
        blocks = d.reshape(-1, self.regressors.size, d.shape[1])
        return np.concatenate([part @ blocks for part in self.parts], axis=2)

    def absorbed_at(self, chunk: Transitions) -> Floats:
        """Return the absorbed functions, weighted so that each subject counts once."""

        def absorbed() -> Floats:
            scale = self.groups.weight / self.groups.shares
            weight = scale * chunk.weight * Within.of(self.effects, chunk).shares()
            return np.asarray(weight[:, None] * (self.regressors.xi(chunk) @ self.absorbed))

        return chunk.cached((self.regressors, self.effects), absorbed)

    def centred_matrix(self, chunk: Transitions) -> Floats:
        """Return ξ written out, ready to be traced. Both fits of the jackknife have the same."""
        return self._centred(chunk, self.regressors.xi(chunk).written(), self.drift)

    def _centred_times(self, chunk: Transitions, d: Floats) -> Floats:
        drift = None if self.drift is None else self.drift @ d
        return self._centred(chunk, self.regressors.xi(chunk) @ d, drift)

    def _centred(self, chunk: Transitions, columns: Floats, drift: Floats | None) -> Floats:
        """Centre some columns in place."""
        within = Within.of(self.effects, chunk)
        if drift is not None:
            columns -= within.at_groups(drift)
        if self.effects.subjects and self.decay:
            runs = within.trajectories
            is_long = runs.lengths >= self.effects.forward_below
            columns -= runs.spread(runs.sums(columns) * (is_long / runs.lengths)[:, None])
        return columns


def products_of(
    instruments: Sequence[Instrument], chunk: Transitions, others: Sequence[Matrix]
) -> list[InstrumentProducts]:
    """Return a chunk's sums for each fit's instrument, from which `completed` makes each ZᵀX.

    The matrices X are ξ, and then the `others`. The fits differ only in their runs and in their
    projections, so they share each XᵀWz.
    """
    first = instruments[0]
    totalling = Totalling.of([item.effects for item in instruments], chunk)
    within = totalling.fits[0]
    X_sums = [first.regressors.sums(totalling, chunk), totalling.sums(others)]
    X_totals = totalling.totals(np.vstack(X_sums))
    matrices = [first.regressors.xi(chunk), *others]
    kept = _decays(chunk, first.decay)
    z = first.centred_matrix(chunk)
    if first.lags is None:
        z = traced(z, kept)

    X_z: list[list[Floats]] = [[] for _ in instruments]
    T_z: list[list[Floats]] = [[] for _ in instruments]
    for lag in range(1 + (first.lags or 0)):
        if lag:
            z = lagged(z, kept)
        each_part = _deviations(within, z)
        if len(first.parts) > 1:
            # The part that is strictly exogenous needs no forward deviations.
            each_part = np.hstack([each_part, z])
        each_part = np.ascontiguousarray(each_part)
        plain = np.vstack(products_with(matrices, within.weighted(each_part)))
        for fit, of_z in enumerate(totalling.totals(totalling.sums([each_part]))):
            X_z[fit].append(plain - X_totals[fit].of_runs.T @ of_z.of_runs)
            T_z[fit].append(of_z.of_groups)

    absorbed = [item.absorbed_at(chunk) for item in instruments]
    X_absorbed = products_with(matrices, np.hstack(absorbed))
    of_fits = np.cumsum([own.shape[1] for own in absorbed])[:-1]
    of_matrices = np.cumsum([len(own) for own in X_absorbed])[:-1]
    found = []
    for fit, own in enumerate(np.hsplit(np.vstack(X_absorbed), of_fits)):
        T_X = np.hsplit(X_totals[fit].of_groups, of_matrices)
        found.append(InstrumentProducts(np.hstack(X_z[fit]), np.hstack(T_z[fit]), own, T_X))
    return found


def _deviations(within: Within, z: Floats) -> Floats:
    """Take forward deviations on the short trajectories."""
    if within.is_forward is None:
        return z
    return np.where(within.is_forward[:, None], within.forward(z) + _PLAIN_SHARE * z, z)


def _decays(chunk: Transitions, decay: float) -> Floats:
    """Return the share of the row before that each row keeps.

    It is `decay`, or the discount between the two rows if that is less, and 0 after a gap.
    """

    def decays() -> Floats:
        return np.asarray(np.minimum(decay, np.roll(chunk.discount, 1)) * chunk.follows)

    return chunk.cached(("decays", decay), decays)
