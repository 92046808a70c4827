"""A solved sieve: one policy's Q-function, and the estimates uᵀβ that it gives.

The algebra is in `rlinfer.bellman.lstd`. The classes here feed it the matrices of an `Equation`, a
chunk at a time, and answer the analyses' questions with what comes back.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from rlinfer.arrays import Bools, Floats
from rlinfer.basis import Basis
from rlinfer.bellman import lstd
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.actions import NO_LABEL
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.reference import Reference
from rlinfer.estimators.sieve.equation import BellmanErrors, Equation, Loadings
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.refits import SieveRefitter
from rlinfer.inference.estimate import Estimate, Estimator, InfluenceFunction, Scores
from rlinfer.inference.q_fit.value_function import LinearFit, ValueFunction, ValueSummary
from rlinfer.linalg.matrices import Matrix, dense
from rlinfer.policies import Policy

# The number of products w·e that are computed at once for each row.
_BATCH = 512


class SieveQ(ValueFunction):
    """One policy's Q-function on a sieve, for one reward. Each kind of horizon has a subclass.

    It hands out the matrices of `rlinfer.bellman.lstd` under the same names, so that other
    estimators can build on it.

    Attributes
    ----------
    equation : Equation
        The moments, and the rows' matrices. It is for the sieve's own modules.
    reward : int
        The reward's column among the transitions' rewards.
    S : System
        G − `discount_scale`·C with any penalty, ready to be solved.
    beta : array of shape (p,)
        The coefficients: over a finite horizon, those of its first step.
    """

    # A factor on C, with which some horizons keep S from being singular.
    discount_scale = 1.0
    # Whether a total with no discount has states from which it never ends.
    is_endless = False

    def __init__(self, equation: Equation, reward: int = 0) -> None:
        self.equation = equation
        self.reward = reward
        self.S = equation.system(self.discount_scale)
        self.beta = self._coefficients()

    def _coefficients(self) -> Floats:
        return lstd.coefficients(self.S, self.b)

    def functional(self, u: Floats) -> "Functional":
        """Return the estimates uᵀβ, one for each column of u."""
        return Functional(self, u, lstd.value(u, self.beta), lstd.representer(self.S, u))

    def xi(self, chunk: Transitions) -> Matrix:
        """Return the matrix with ξ for each transition as a row."""
        return self.equation.xi(chunk)

    def ahead(self, chunk: Transitions) -> Matrix:
        """Return the matrix with g·U(X′) for each transition as a row, imputed if censored."""
        return self.equation.ahead(chunk)

    def D(self, chunk: Transitions) -> Matrix:
        """Return the matrix with ξ − g·U(X′) for each transition as a row."""
        return self.equation.D(chunk)

    def Z(self, chunk: Transitions) -> Matrix:
        """Return the matrix with the instrument for each transition as a row."""
        return self.equation.Z(chunk)

    def U(self, states: States) -> Matrix:
        """Return the matrix with U(x) for each state as a row."""
        return self.equation.U(states)

    def total_loading(self, states: States, mix: Floats | None = None) -> Floats:
        """Return Σ U(x) over the states as a column, or Σ mix·U(x) for each column of `mix`.

        The states' sampling weights multiply it.
        """
        return np.asarray(self.equation.total_loading(states, mix).full)

    def gram(self, chunk: Transitions, weight: Floats | float) -> Matrix:
        """Return Σ weight·ξξᵀ on the basis, without any terms of the panel model."""
        return self.equation.features.gram(chunk, weight)

    def has_data(self, chunk: Transitions) -> Bools:
        """Whether the fit had data for each transition's state and action."""
        features = self.equation.features
        has_data = np.zeros(len(chunk), dtype=bool)
        for action in np.unique(chunk.action):
            own = chunk.action == action
            xi = features.xi_columns(chunk.states.take(chunk.current[own]), action)
            has_data[own] = xi.T @ features.constant > 0.5
        return has_data

    def values(self, states: States) -> Floats:
        """Return V(x) = U(x)ᵀβ for each state."""
        return np.asarray(self.U(states) @ self.beta)

    def Y(self, chunk: Transitions) -> Floats:
        """Return each transition's reward."""
        return chunk.rewards[:, self.reward]

    @property
    def b(self) -> Floats:
        """Σ ZY, for this reward."""
        return self.equation.b[:, self.reward]

    @cached_property
    def errors(self) -> BellmanErrors:
        """The Bellman errors Y + g·V(X′) − Q(X, A), before any fixed effects are taken out."""
        beta = self.beta[:, None]
        # To refer back to itself would keep a solution's matrices until the next collection.
        return BellmanErrors(self.equation, copy(self), np.ones(1), onward=beta, own=beta)

    def residuals(self, chunk: Transitions) -> Floats:
        """Return the Bellman residuals e: the `errors`, net of any fixed effects."""
        return self.errors.residuals(chunk)[:, 0]

    def product_representers(self, functional: "Functional") -> Floats:
        """Return one estimate's representer for each of its products w·e, as columns."""
        return functional.representer

    def products(self, d: Floats, terms: "ScaledFunctionals") -> list["SieveProducts"]:
        """Return the products of its residuals and the weights of `d`, which is that of `terms`."""
        unmixed = np.eye(d.shape[1])
        return [SieveProducts(self.errors, unmixed, d, unmixed, terms)]

    @property
    def by_rule(self) -> list[Features]:
        """The features of each of the policy's distinct rules."""
        return [self.equation.features]

    def running(self, sample: Sample, steps: int) -> list["SieveQ"]:
        """Return the solutions for the first 1, 2, … `steps` rewards of a finite horizon."""
        raise NotImplementedError

    def leverage(self, chunk: Transitions) -> Floats:
        """Return h = DᵀS⁻¹Z for each transition."""
        return self.equation.leverage(chunk, self.discount_scale)

    def support(self, u: Loadings) -> Floats:
        """Return the share of the policy's future that has data, for each column."""
        return self.pooled._support(u.first(len(self.pooled.beta)))

    def _support(self, u: Loadings) -> Floats:
        return np.asarray(u.supported.T @ self.equation.support(self.discount_scale))

    def shares(self, functional: "Functional", chunk: Transitions) -> Floats:
        """Return each row's share of that future. They add up to 1, but may be negative."""
        total = self.equation.moments.ones @ functional.representer
        return np.asarray(functional.weights(chunk) / np.where(total == 0, 1.0, total))

    @cached_property
    def pooled(self) -> "SieveQ":
        """The same policy's Q-function under the paper's model, without the panel's."""
        is_own = self.equation.pooled is self.equation
        return self if is_own else self.on(lambda equation: equation.pooled)

    @cached_property
    def unadjusted(self) -> "SieveQ":
        """The Q-function with no fixed effects or learned penalty, which judges extrapolation."""
        equation = self.equation
        if equation.unadjusted is equation:
            return self
        if equation.pooled is not equation and equation.unadjusted is equation.pooled.unadjusted:
            return self.pooled.unadjusted
        return self.on(lambda equation: equation.unadjusted)

    def on(self, other: Callable[[Equation], Equation]) -> "SieveQ":
        """Solve the `other` equation in the same way."""
        return type(self)(other(self.equation), self.reward)

    @staticmethod
    def rules(estimand: Estimand) -> list[Policy]:
        """List the policies whose equations are needed."""
        return [estimand.policy]

    @staticmethod
    def suited(basis: Basis, sample: Sample, estimand: Estimand) -> Basis:
        """Return the basis, with any change that this horizon needs."""
        return basis

    @classmethod
    def of(cls, estimand: Estimand, equations: Mapping[Policy, Equation]) -> Self:
        """Solve for an estimand, given the equations of its `rules`."""
        return cls(equations[estimand.policy], estimand.reward)

    # What follows makes it a `ValueFunction` and a `LinearFit`, for the analyses.

    @property
    def policy(self) -> Policy:
        """The policy whose value it is: over a finite horizon, its first rule."""
        return self.equation.features.policy

    @property
    def batch_size(self) -> int:
        """How many functionals to estimate in one pass."""
        return _BATCH // self.width

    @property
    def has_effects(self) -> bool:
        """Whether the equation absorbs fixed effects."""
        return self.equation.has_effects

    @property
    def linear(self) -> LinearFit:
        """Itself, since it is linear in β; with the regression for any unseen natural action."""
        return self if self.equation.natural is None else _WithImputedNatural(self)

    @property
    def is_tabular(self) -> bool:
        """Whether the basis is the cells of a table."""
        return self.equation.features.basis.is_table

    def at(
        self, states: States, mix: Floats | None = None, action: int | None = None
    ) -> "Functional":
        """Estimate V or Q at each state, or the sums in the columns of `mix`."""
        return self.summarised(self._loadings(states, mix, action))

    def over(self, reference: Reference, mix: Callable[[States], Floats]) -> "Functional":
        """Add up the loadings a chunk at a time, so that the reference need not fit in memory."""
        loading = partial(self.equation.of_reference, reference)
        return self.summarised(reference.total(lambda states: loading(states, mix(states))))

    def loadings(
        self, states: States, mix: Floats | None = None, action: int | None = None
    ) -> tuple[Floats, Floats]:
        """Return the u of what `at` estimates, and its support."""
        u = self._loadings(states, mix, action)
        return u.full, self.support(u)

    def summarised(self, u: Loadings) -> "Functional":
        """Return the `functional` of some loadings, which keeps what it needs for its support."""
        return replace(self.functional(u.full), loadings=u)

    def terms(self, sample: Sample) -> tuple[pd.DataFrame, Bools]:
        """Label each coefficient by its action and its term, and say whether it is identified."""
        features = self.equation.features
        added = self.equation.added_names
        slots, terms = zip(*features.names(), strict=True)
        labels = pd.DataFrame({"term": [*terms, *added]})
        if not features.pools_actions and sample.space.actions.labels != (NO_LABEL,):
            actions = sample.space.actions.decode(np.array(slots))
            labels.insert(0, "action", [*actions, *[None] * len(added)] if added else actions)
        is_identified = np.ones(len(labels), dtype=bool)
        is_identified[np.flatnonzero(~features.identified())] = False
        return labels, is_identified

    def bellman_targets(self, rows: Transitions) -> Floats:
        """Return Y + g·V(X′), with any censored X′ imputed."""
        errors = replace(self.errors, own=0 * self.errors.own)
        return np.concatenate([errors.raw(chunk)[:, 0] for chunk in rows.chunks()])

    def refitter(self, default: Estimator) -> SieveRefitter:
        """Return the call's sieve, on this solution's basis."""
        return SieveRefitter.of(default, self.equation.features.basis)

    def _loadings(self, states: States, mix: Floats | None, action: int | None = None) -> Loadings:
        if mix is None:
            return self.equation.loadings(states, action)
        if action is None:
            return self.equation.total_loading(states, mix)
        return _combined(self.equation.loadings(states, action), states.weights[:, None] * mix)


@dataclass(frozen=True)
class _WithImputedNatural:
    """A `LinearFit` whose loadings end with those on the regression for the natural action.

    Those add nothing to a value, which has them in its own loadings, but they add to its error.
    """

    solution: SieveQ

    @property
    def is_tabular(self) -> bool:
        return self.solution.is_tabular

    @property
    def beta(self) -> Floats:
        natural = self.solution.equation.natural
        assert natural is not None
        return np.pad(self.solution.beta, (0, natural.imputing))

    def loadings(
        self, states: States, mix: Floats | None = None, action: int | None = None
    ) -> tuple[Floats, Floats]:
        u = self.solution._loadings(states, mix, action)
        both = np.zeros((len(self.beta), u.full.shape[1]))
        both[: u.full.shape[0]] = dense(u.full)
        if u.imputed is not None:
            both[u.full.shape[0] :] = u.imputed
        return both, self.solution.support(u)

    def functional(self, u: Floats) -> "Functional":
        own, imputed = np.vsplit(u, [len(self.solution.beta)])
        return self.solution.summarised(Loadings(own, own, imputed))

    def terms(self, sample: Sample) -> tuple[pd.DataFrame, Bools]:
        return self.solution.terms(sample)


class DiscountedQ(SieveQ):
    """The Q-function of the discounted sum of the rewards, as in the paper."""

    def shares(self, functional: "Functional", chunk: Transitions) -> Floats:
        """Return w·(1 − g). A reward of 1 − g is worth 1, so no total is needed to scale them."""
        return np.asarray(functional.weights(chunk) * (1 - chunk.discount)[:, None])


@dataclass(frozen=True)
class Functional(ValueSummary):
    """Some estimates uᵀβ of one Q-function. Each is ΣwY, a weighted sum of the rewards.

    Attributes
    ----------
    solution : SieveQ
        The Q-function.
    u : array of shape (p, m)
        The loadings, with a column for each estimate.
    value : array of shape (m,)
        The estimates.
    representer : array of shape (p, m)
        The coefficients d = S⁻ᵀu of the Riesz representer, so that w = Zᵀd.
    loadings : Loadings, optional
        Which part of u has data. Without it, all of u does.
    """

    solution: SieveQ
    u: Floats
    value: Floats
    representer: Floats
    loadings: Loadings | None = field(default=None, kw_only=True)

    @property
    def fit(self) -> SieveQ:
        """The solution, as the analyses know it."""
        return self.solution

    @property
    def pooled(self) -> "Functional":
        """The same estimates under the paper's model."""
        return self.under(self.solution.pooled)

    def weights(self, chunk: Transitions) -> Floats:
        """Return w = uᵀS⁻¹Z for each transition."""
        Z = self.solution.Z
        return self._once(chunk, "w", lambda: lstd.weights(Z(chunk), self.representer))

    def error_terms(self) -> Sequence[tuple[BellmanErrors, Floats]]:
        """Return the terms of the influence: some errors, and the representers that weight them."""
        return [(self.solution.errors, self.representer[:, None])]

    def influence_on(self, coefficients: Floats, chunk: Transitions) -> Floats:
        """Return each row's influence on dᵀ·S·`coefficients` through the estimated d, of one u.

        A sum that is weighted by w has that form. This is the error that comes from estimating w.
        """
        column = coefficients[:, None]
        solution = self.solution
        errors = BellmanErrors(solution.equation, solution, np.zeros(1), onward=column, own=column)
        return errors.influence(chunk, self.representer[:, None])[:, 0]

    def scores(self, chunk: Transitions) -> Scores:
        """Return the influence ψ = w·e, with what imputing and fixed effects add."""
        errors = self.solution.errors
        d = self.representer[:, None]
        w = self.weights(chunk)
        e = self.solution.residuals(chunk)
        imputing = self._once(chunk, "imputing", partial(errors.imputing, chunk, d))
        psi = lstd.influence(w, e) + imputing
        shared = self._once(chunk, "shared", partial(errors.shared, chunk, d))
        return self._completed(chunk, psi, w, e, shared)

    def deviations(self, starts: States) -> Floats:
        """Return each starting state's value, less the mean over the reference."""
        return self.solution.values(starts) - self.value

    def support(self, totals: Floats | float = 1.0) -> Floats:
        """Return the share of the policy's future that has data, for each u over its total."""
        return self.solution.support(self.known_loadings.over(totals))

    def combined(self, matrix: Floats) -> "Functional":
        """Return the functionals whose loadings are ``u @ matrix``."""
        return self.solution.summarised(_combined(self.known_loadings, matrix))

    def running(self, sample: Sample, steps: int) -> list["Functional"]:
        """Return the same functional for each shorter horizon, from the same moments."""
        return [
            each.summarised(self.known_loadings) for each in self.solution.running(sample, steps)
        ]

    def products(self) -> list["SieveProducts"]:
        """Return the products w·e that the influence adds up."""
        return self.solution.products(self.solution.product_representers(self), [(1.0, self)])

    def products_beyond(self, identity: ValueSummary) -> list["SieveProducts"]:
        """Return the same residuals, with the weights less those of the `identity`."""
        assert isinstance(identity, Functional)
        own = self.solution.product_representers(self)
        d = own - identity.solution.product_representers(identity)
        return self.solution.products(d, [(1.0, self), (-1.0, identity)])

    def joint_products(
        self, other: ValueSummary, scales: tuple[float, float]
    ) -> "SieveProducts | None":
        """Join two policies that are on one basis, and so have the same residuals."""
        if not isinstance(other, Functional):
            return None
        if self.solution.equation.features.basis != other.solution.equation.features.basis:
            return None
        (products,) = self.solution.functional(scales[0] * self.u + scales[1] * other.u).products()
        return replace(products, terms=[(scales[0], self), (scales[1], other)])

    @property
    def may_have_lone_rows(self) -> bool:
        """Whether a row can be the only one behind a coefficient, and so have no residual.

        A departure's equations borrow no variance for such rows, since that would not cancel.
        """
        return self.solution.is_tabular and self.solution.equation.natural is None

    def under(self, solution: SieveQ) -> "Functional":
        """Return the same estimates from a solution that may lack the added terms."""
        if solution is self.solution:
            return self
        return solution.functional(self.u[: len(solution.beta)])

    @property
    def known_loadings(self) -> Loadings:
        """The `loadings`, or else u with data for all of it."""
        return self.loadings or Loadings(self.u, self.u)

    def _once(self, chunk: Transitions, name: str, compute: Callable[[], Any]) -> Floats:
        """Cache a single estimate's numbers on each row, since the checks ask for them again."""
        key = self._identity, name
        return np.asarray(chunk.cached(key, compute) if self.value.size == 1 else compute())

    @cached_property
    def _identity(self) -> object:
        return object()

    def _completed(
        self, chunk: Transitions, psi: Floats, w: Floats, e: Floats | None, shared: Floats | float
    ) -> Scores:
        unadjusted = self._unadjusted
        imputed = self.known_loadings.imputed
        if imputed is not None and imputed.any():
            beta = self.solution.beta[:, None]
            equation = self.solution.equation
            of_rows = partial(equation.imputing_natural, chunk, imputed[:, None], beta)
            psi = psi + self._once(chunk, "imputing the reference", of_rows)
        of_next_action = partial(self._of_next_action, chunk)
        return Scores(
            influence=psi,
            weight=w,
            residual=e,
            leverage=partial(self.solution.leverage, chunk),
            effects_leverage=partial(self.solution.equation.effects_leverage, chunk),
            shared=shared,
            share=unadjusted.solution.shares(unadjusted, chunk),
            of_next_action=of_next_action if self.shares_natural_actions else None,
        )

    @property
    def shares_natural_actions(self) -> bool:
        """Whether the estimate also has each natural action in the row that takes it.

        With labels it does, through the behavior's equation for V. With doses it does only if the
        reference is averaged over usual care. The panel model is left to its clusters.
        """
        equation = self.solution.equation
        reads = any(errors.equation.natural is not None for errors, _ in self.error_terms())
        if equation.pooled is not equation or not (reads or equation.natural is not None):
            return False
        imputed = self.known_loadings.imputed
        return not equation.features.basis.doses or bool(imputed is not None and imputed.any())

    def _of_next_action(self, chunk: Transitions) -> Floats:
        total = np.zeros((len(chunk), self.value.size))
        for errors, d in self.error_terms():
            total += errors.of_next_action(chunk, d)
        return total

    @cached_property
    def _unadjusted(self) -> "Functional":
        return self.under(self.solution.unadjusted)


ScaledFunctionals = Sequence[tuple[float, Functional]]


@dataclass(frozen=True)
class SumOfProducts(Functional):
    """Estimates whose influence is Σₖ wₖ·eₖ. Each of the `terms` has some errors, and their dₖ."""

    terms: Sequence[tuple[BellmanErrors, Floats]]

    @property
    def may_have_lone_rows(self) -> bool:
        """A row has no single residual here, to lend or to lack."""
        return False

    def error_terms(self) -> Sequence[tuple[BellmanErrors, Floats]]:
        """Return the `terms`."""
        return self.terms

    def scores(self, chunk: Transitions) -> Scores:
        """Return the sum of the terms' influences."""
        psi = self._once(chunk, "ψ", lambda: sum(e.influence(chunk, d) for e, d in self.terms))
        shared = self._once(chunk, "shared", lambda: sum(e.shared(chunk, d) for e, d in self.terms))
        return self._completed(chunk, np.asarray(psi), self.weights(chunk), None, shared)


@dataclass(frozen=True)
class SieveProducts:
    """The products wₖ·eₖ in the influence of a scaled sum of functionals, its `terms`.

    Column k of `residual_mix` mixes eₖ from the `errors`, and that of `weight_mix` mixes wₖ from
    the weights of the `representers`.
    """

    errors: BellmanErrors
    residual_mix: Floats
    representers: Floats
    weight_mix: Floats
    terms: ScaledFunctionals

    def at(self, chunk: Transitions) -> tuple[Floats, Floats]:
        """Return the residuals and the weights before mixing, without any sampling weight."""
        w = lstd.weights(self.errors.equation.Z(chunk), self.representers)
        return self.errors.residuals(chunk), w / np.reshape(chunk.weight, (-1, 1))

    def deviations(self, starts: States, factors: Floats) -> Floats:
        """Return the policy's mean of Σₖ factorₖ·wₖ at each state, less that over the reference."""
        total = np.zeros(len(starts))
        for scale, functional in self.terms:
            # Beneath each step's own coefficients are those of the earlier rows' instruments.
            d = self.representers[: functional.u.shape[0]] @ (self.weight_mix @ factors)
            total += scale * (functional.solution.U(starts) @ d - functional.u.T @ d)
        return total


def average(solutions: Sequence[SieveQ], reference: Reference) -> list[Estimate]:
    """Return each value uᵀβ, where u is the mean of U(x) over the reference. It is one pass."""
    totals: list[Loadings] = reference.total(
        lambda states: [solution.equation.of_reference(reference, states) for solution in solutions]
    )
    estimates = []
    for solution, total in zip(solutions, totals, strict=True):
        u = total.over(reference.mass)
        functional = solution.summarised(u)
        summands = (InfluenceFunction.of(functional),)
        estimates.append(Estimate(functional.value.item(), summands, solution.support(u).item()))
    return estimates


def functional_of(found: Estimate | InfluenceFunction) -> Functional:
    """Return the functional behind a summand of the sieve's, or behind an estimate's first."""
    summand = found.summands[0] if isinstance(found, Estimate) else found
    assert isinstance(summand.summary, Functional)
    return summand.summary


def solution_of(found: Estimate | InfluenceFunction) -> SieveQ:
    """Return the Q-function behind a summand of the sieve's, or behind an estimate's first."""
    return functional_of(found).solution


def _combined(u: Loadings, matrix: Floats) -> Loadings:
    return u.mapped(lambda columns: columns @ matrix)
