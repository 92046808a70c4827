"""A policy's Bellman equation under the panel model, made from its pooled equation."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Floats
from rlinfer.bellman import lstd
from rlinfer.bellman.censoring import Exposure
from rlinfer.bellman.recursion import LaggedMoments
from rlinfer.data import Sample, States, Transitions
from rlinfer.estimators.sieve.equation import BellmanErrors, Equation, Loadings, PooledMoments
from rlinfer.estimators.sieve.panel.ahead import CENSORED, Ahead, Matrices
from rlinfer.estimators.sieve.panel.innovations import Innovations
from rlinfer.estimators.sieve.panel.instrument import (
    GroupSums,
    Instrument,
    InstrumentProducts,
    PanelRegressors,
    Variation,
    products_of,
)
from rlinfer.estimators.sieve.panel.model import Panel
from rlinfer.estimators.sieve.panel.terms import at_action, side_by_side
from rlinfer.estimators.sieve.panel.within import Within
from rlinfer.linalg.blocks import Blocks
from rlinfer.linalg.matrices import Cross, DenseSystem, Operator, System, beside, dense, paired


class PanelEquation(Equation):
    """A `pooled` equation with another instrument, and with coefficients for any added terms.

    Support and leverage stay those of the pooled equation. `Z_X` holds the instrument's product
    with each of the `_matrices`, and `T_X` that of the dummies.
    """

    def __init__(
        self,
        ahead: Ahead,
        instrument: Instrument,
        Z_X: Mapping[Hashable, Floats],
        T_X: Mapping[Hashable, Floats],
    ) -> None:
        pooled = ahead.pooled
        vars(self).update(vars(pooled))
        self._pooled = pooled
        self._unadjusted = pooled.unadjusted
        self._known = {}
        self._ahead = ahead
        self.instrument = instrument
        self.effects = instrument.effects
        self.terms = instrument.regressors.terms
        self.has_effects = bool(self.effects)
        size = instrument.regressors.size
        G = Z_X["xi"]
        b = Z_X["rewards"]
        C = ahead.product(Z_X)
        self.natural_exposure = ahead.natural_exposure(Z_X)
        self.G = G[:size] + _ridge(pooled, size)
        self.C = Cross(C[:size], sparse.eye_array(size))
        self.b = b[:size]
        self.lagged = LaggedMoments(G[size:], C[size:], b[size:])
        self._innovations = _innovations_of(instrument.regressors)
        if self._innovations is not None:
            self._innovation_exposure = Z_X["innovations"]
        if pooled.imputation is not None:
            of_xi, of_remainder = np.vsplit(Z_X[CENSORED].T, [len(pooled.b)])
            self.exposure = Exposure(of_xi, of_remainder)
        if pooled.penalty is not None:
            self.penalty = replace(pooled.penalty, size=size)
        of_groups = T_X["xi"], T_X["rewards"], ahead.product(T_X)
        self._effects_of = [instrument.groups.inverse @ totals for totals in of_groups]

    @property
    def added_names(self) -> list[str]:
        """The names of the added terms' coefficients."""
        return [name for item in self.terms for name in item.names]

    def xi(self, chunk: Transitions) -> Blocks:
        """Return ξ for each transition, with the added terms on the right."""
        return self.instrument.regressors.xi(chunk)

    def ahead(self, chunk: Transitions) -> Operator:
        """Return g·U(X′) for each transition, with the added terms on the right."""
        return beside(self.pooled.ahead(chunk), self._ahead.added(chunk))

    def U(self, states: States) -> Operator:
        """Return U(x) for each state, with the added terms on the right."""
        return beside(self.pooled.U(states), self._added(states))

    def Z(self, chunk: Transitions) -> Operator:
        """Return the panel model's instrument for each transition."""
        times = partial(self.instrument.times, chunk)
        return Operator(times, lambda z: times(np.eye(len(self.b))).T @ z)

    def loadings(self, states: States, action: int | None = None) -> Loadings:
        """Return U(x) for each state, or ξ(x, `action`), with the added terms beneath."""
        added = self._added(states) if action is None else at_action(self.terms, states, action)
        return _extended(self.pooled.loadings(states, action), added.T)

    def total_loading(self, states: States, weights: Floats | None = None) -> Loadings:
        """Return the weighted sum of U(x), with the added terms beneath."""
        each = states.weights[:, None] * (1.0 if weights is None else weights)
        return _extended(self.pooled.total_loading(states, weights), self._added(states).T @ each)

    def effects_leverage(self, chunk: Transitions) -> Floats:
        """Return each row's leverage through the fixed effects: its share of each group.

        In the half-panel fit a row shares its effect with half as many others.
        """
        within = Within.of(self.effects, chunk)
        own = within.shares() * self.effects.subjects
        if self.effects.halves:
            own = 2 * own
        of_groups = within.at_groups(1 / self.instrument.groups.sizes)
        return np.asarray(own + chunk.weight * of_groups)

    def net(self, chunk: Transitions, errors: BellmanErrors) -> Floats:
        """Return the errors after the within transformation, less the groups' effects."""

        def compute() -> Floats:
            within = Within.of(self.effects, chunk)
            fitted = within.at_groups(self._fitted_effects(errors))
            return within.demeaned(errors.raw(chunk) - fitted)

        return chunk.cached((errors, "net"), compute) if len(errors.rewards) <= 2 else compute()

    def shared(self, chunk: Transitions, errors: BellmanErrors, d: Floats) -> Floats | float:
        """Return the fixed effects' influence, which belongs to each subject as a whole.

        Time's effects are held at their mean, but the others are a sample from a population.
        """
        if not self.effects:
            return 0.0
        groups = self.instrument.groups
        of_time = self.effects.is_time[:, None] * self._fitted_effects(errors)
        mean = groups.T_shares @ of_time / groups.shares
        passing = Within.of(self.effects, chunk).at_groups(of_time) - mean
        lasting = errors.raw(chunk) - passing - errors.residuals(chunk)
        between = Operator(partial(self.instrument.between, chunk), NotImplemented)
        return paired(between, d[: len(self.b)], lasting)

    def through_terms(self, chunk: Transitions, d: Floats, own: Floats) -> Floats | float:
        """Return each row's influence through the regression for the next action's innovations."""
        if self._innovations is None:
            return 0.0
        coefficients = own[-len(self._innovations.names) :]
        totals = np.tensordot(self._innovation_exposure[: len(d)].T, d, axes=1)
        return self._innovations.influence(chunk, totals, coefficients)

    def _added(self, states: States) -> Floats:
        return self._terms_at(states, self.features.mean_action(states))

    def _terms_at(self, states: States, action: Floats) -> Floats:
        return side_by_side([item.at(states, action) for item in self.terms], len(states))

    def _beyond_usual_care(self, states: States, betas: Floats) -> Floats:
        assert self.natural is not None
        of_basis, of_added = np.vsplit(betas, [len(self.pooled.b)])
        added = self._added(states) - self._terms_at(states, self.natural.usual_action(states))
        return np.asarray(super()._beyond_usual_care(states, of_basis) + added @ of_added)

    def _fitted_effects(self, errors: BellmanErrors) -> Floats:
        xi, Y, ahead = self._effects_of
        of_Y = Y[:, [errors.of.reward]] * errors.rewards
        return np.asarray(of_Y + ahead @ errors.onward - xi @ errors.own)

    def _system(self, discount_scale: float) -> System:
        S = lstd.system(self.G, discount_scale * self.C.A)
        if self.penalty is not None:
            return self.penalty.system(S, None)
        return DenseSystem(S, self.instrument.span, None)


def panel_equations(
    moments: PooledMoments, panel: Panel, lags: int | None = None
) -> Iterator[tuple[float, Sequence[Equation]]]:
    """Yield the scale and the equations of each fit. A panel model takes two more passes.

    Policies with the same ξ share an instrument. The behavior has a ξ of its own, and so has a
    policy for which a table is written out. Over a finite horizon, the trace has so many `lags`.
    """
    sample = moments.sample
    pooled = moments.equations(panel.predictors)
    if not panel:
        yield 1.0, pooled
        return
    alike: dict[Any, list[Equation]] = {}
    for equation in pooled:
        kind = type(equation.features), equation.features.pools_actions
        alike.setdefault(kind, []).append(equation)
    sharing = {
        PanelRegressors(each[0].features, panel.terms_of(each[0].features, sample)): each
        for each in alike.values()
    }
    fits = panel.effects.fits()
    instruments = _instruments(sample, panel, lags, sharing)
    aheads = [[Ahead(equation, key) for equation in each] for key, each in sharing.items()]
    matrices = [_matrices(each) for each in aheads]
    makers = [list(each.values()) for each in matrices]
    sums = sample.total(
        lambda chunk: [
            products_of(own, chunk, [make(chunk) for make in each])
            for own, each in zip(instruments, makers, strict=True)
        ]
    )
    found = {}
    for each, keys, own, products in zip(aheads, matrices, instruments, sums, strict=True):
        for instrument, of_fit in zip(own, products, strict=True):
            for equation in _completed(instrument, each, ["xi", *keys], of_fit):
                found[instrument.effects, equation.pooled] = equation
    for scale, own_effects in fits:
        yield scale, [found[own_effects, equation] for equation in pooled]


def _instruments(
    sample: Sample,
    panel: Panel,
    lags: int | None,
    sharing: Mapping[PanelRegressors, Sequence[Equation]],
) -> list[list[Instrument]]:
    """Return each fit's instrument for each ξ, given the pooled equations on that ξ."""
    fits = [effects for _, effects in panel.effects.fits()]
    distinct = list(sharing)
    groups = GroupSums.of_each(fits, sample)
    variations = sample.total(
        lambda chunk: [Variation.of_each(regressors, fits, chunk) for regressors in distinct]
    )
    instruments = []
    for regressors, by_fit in zip(distinct, variations, strict=True):
        G = regressors.gram(sharing[regressors][0].G, by_fit[0].xi_added)
        each = [
            Instrument.of(regressors, effects, panel.decay, lags, sums, variation, G)
            for effects, sums, variation in zip(fits, groups, by_fit, strict=True)
        ]
        instruments.append([item.without_drift(each[0]) for item in each])
    return instruments


def _matrices(aheads: Sequence[Ahead]) -> Matrices:
    """List what an instrument is summed with, beside ξ: the rewards, and what lies ahead."""
    regressors = aheads[0].regressors
    matrices: Matrices = {"rewards": attrgetter("rewards")}
    innovations = _innovations_of(regressors)
    if innovations is not None:
        matrices["innovations"] = innovations.predictors
    for ahead in aheads:
        matrices |= ahead.parts
    return matrices


def _innovations_of(regressors: PanelRegressors) -> Innovations | None:
    """Return the innovations of the next action, which are the last of the terms if any are."""
    return next((item for item in regressors.terms if isinstance(item, Innovations)), None)


def _completed(
    instrument: Instrument,
    aheads: Sequence[Ahead],
    keys: Sequence[Hashable],
    sums: InstrumentProducts,
) -> list[PanelEquation]:
    """Return each policy's panel equation, from the sums of the matrices that have these `keys`."""
    instrument, products = instrument.completed(sums)
    Z_X = dict(zip(keys, products, strict=True))
    T_X = dict(zip(keys, sums.T_X, strict=True))
    return [PanelEquation(ahead, instrument, Z_X, T_X) for ahead in aheads]


def _ridge(pooled: Equation, size: int) -> Floats | float:
    """Return what the ridge adds to G. It ignores the instrument, and spares the added terms."""
    if not pooled.ridge:
        return 0.0
    ones = pooled.moments.ones
    covariance = dense(pooled.G.matrix) - np.outer(ones, ones / pooled.moments.weight)
    return np.pad(pooled.ridge * covariance, (0, size - len(ones)))


def _extended(loadings: Loadings, added: Floats) -> Loadings:
    return replace(
        loadings,
        full=np.vstack([dense(loadings.full), added]),
        supported=np.vstack([dense(loadings.supported), added]),
    )
