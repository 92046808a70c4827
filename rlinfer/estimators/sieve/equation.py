"""A policy's Bellman equation on any basis: the matrices that `rlinfer.bellman.lstd` is given.

This is what lies beneath that algebra. It sums the moments over chunks, hands out the rows'
matrices as operators, and caches each system that it inverts.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis import Basis
from rlinfer.bellman import lstd
from rlinfer.bellman.censoring import (
    CensoringSums,
    ImputedFeatures,
    ScaledPredictors,
    observed_gram,
)
from rlinfer.bellman.predictors import Predictors, rewards_alone
from rlinfer.bellman.recursion import LaggedMoments
from rlinfer.data import Sample, States, StateSpace, Transitions, add_up
from rlinfer.estimands.reference import Reference
from rlinfer.estimators.sieve.features.cells import CellFeatures, Survey
from rlinfer.estimators.sieve.features.doses import DoseFeatures
from rlinfer.estimators.sieve.features.natural_cells import CellRegressors, ChoiceFeatures
from rlinfer.estimators.sieve.features.natural_regression import (
    NaturalRegression,
    NaturalRegressors,
    NextActions,
    RegressionSums,
    shows_next_action,
)
from rlinfer.estimators.sieve.features.natural_splines import SplineRegressors
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.features.splines import SplineFeatures
from rlinfer.estimators.sieve.features.usual_care import ImputedNatural
from rlinfer.estimators.sieve.penalty import Penalty, SmoothedSystem
from rlinfer.estimators.sieve.rough_leverage import RoughLeverage
from rlinfer.linalg.blocks import scaled
from rlinfer.linalg.matrices import (
    Cross,
    Matrix,
    Operator,
    System,
    Unwritten,
    joined,
    paired,
    plus_last_column,
)
from rlinfer.policies import Behavior, Policy
from rlinfer.policies.jumps import jumps_of

# Nearer to 1, V's lasting level would swamp what the penalty is learned from.
_MAX_LEARNING_DISCOUNT = 0.95
_ROUNDS = 2
_ROUNDING = 1e-9
# A regression that imputes leaves about this share of rounding where there is no leak at all.
_NEGLIGIBLE_LEAK = 1e-12


@dataclass(frozen=True)
class Loadings:
    """Columns u, dense or sparse, that give estimates uᵀβ.

    In `supported`, whatever falls on a state and action without data is left out. In `full`
    it is moved to those with data. `imputed` has the entries of F, if there are any, through
    which they rest on the regression for an unseen natural action.
    """

    full: Matrix
    supported: Matrix
    imputed: Floats | None = None

    def mapped(self, change: Callable[[Matrix], Matrix]) -> "Loadings":
        """Apply a linear `change` to the columns."""
        imputed = None if self.imputed is None else change(self.imputed)
        return Loadings(change(self.full), change(self.supported), imputed)

    def over(self, counts: Floats | float) -> "Loadings":
        """Divide each column by its count, which turns totals into means."""
        return self.mapped(lambda u: u / counts)

    def first(self, count: int) -> "Loadings":
        """Return those on the first `count` coefficients."""
        if self.full.shape[0] == count:
            return self
        return replace(self, full=self.full[:count], supported=self.supported[:count])


@dataclass(frozen=True)
class Moments:
    """The sums over the transitions that an equation needs. Those of separate rows add up.

    Attributes
    ----------
    G, A, b
        ΣZξᵀ, ΣZ·g·F(X′)ᵀ, and ΣZY with a column for each reward. C is AΠ.
    ones, stopping
        ΣZ and ΣZ(1 − g).
    weight
        The total sampling weight.
    """

    G: Matrix
    A: Matrix
    b: Floats
    ones: Floats
    stopping: Floats
    weight: float

    @classmethod
    def of(cls, features: Features, chunk: Transitions) -> "Moments":
        """Sum over one chunk.

        Π is not known until after the pass, so F(X′) stands in for U(X′), and gives A for C.
        """
        g = chunk.discount * chunk.has_next
        G, A, sums = lstd.moments(
            Z=features.Z(chunk),
            xi=Unwritten(lambda _: _gram(features, chunk)),
            ahead=Unwritten(lambda weight: features.cross(chunk, weight * g)),
            Y=Unwritten(lambda _: _totals(features, chunk)),
        )
        return cls(
            G=G,
            A=A,
            b=sums[:, :-2],
            ones=sums[:, -2],
            stopping=sums[:, -1],
            weight=chunk.row_weights.sum(),
        )


def _gram(features: Features, chunk: Transitions) -> Matrix:
    """Return Σ weight·ξξᵀ. All policies with this ξ share it, and imputing shares most of it."""

    def summed() -> Matrix:
        if not np.any(chunk.censored * chunk.discount):
            return features.gram(chunk, chunk.weight)
        others = features.gram(chunk, chunk.weight * ~chunk.has_next)
        return add_up([observed_gram(features, chunk), others])

    return chunk.cached((features.xi_key, "gram"), summed)


def _totals(features: Features, chunk: Transitions) -> Floats:
    """Return ΣZ times each reward, 1 and 1 − g. All policies with this ξ share them."""

    def summed() -> Floats:
        columns = np.column_stack([chunk.rewards, np.ones(len(chunk)), 1 - chunk.discount])
        return features.Z(chunk).T @ columns

    return chunk.cached((features.xi_key, "totals"), summed)


class Equation:
    """The estimating equation ΣZ(Y − Dᵀβ) = 0 of one policy, which is (G − C)β = b.

    Parameters
    ----------
    features : Features
        The policy on its basis.
    moments : Moments
        The sums over all the transitions.
    ridge : float
        It adds Nλ·Cov(ξ) to S, which leaves the constant alone where λI would not.
    imputation : ImputedFeatures or None
        The regression that stands in for censored next states.
    penalty : Penalty, optional
        The smoothing penalty.
    """

    has_effects = False
    # These are None where they would be the equation itself, which could then not be freed at once.
    _pooled: "Equation | None" = None
    _unadjusted: "Equation | None" = None

    def __init__(
        self,
        features: Features,
        moments: Moments,
        ridge: float,
        imputation: ImputedFeatures | None,
        penalty: Penalty | None = None,
    ) -> None:
        if imputation is not None:
            moments = replace(moments, A=moments.A + imputation.A)
        self.features = features
        self.moments = moments
        self.imputation = imputation
        self.ridge = ridge
        self.exposure = None if imputation is None else imputation.exposure
        self.natural = features if isinstance(features, ImputedNatural) else None
        # Σ Z·g·(ψ(X′), 1, E)ᵀ over the rows whose next natural action is unseen, if there are any.
        self.natural_exposure = None
        if self.natural is not None and self.natural.has_unseen:
            self.natural_exposure = moments.A[:, : self.natural.imputing]
        self.Pi = features.Pi(moments.ones / moments.weight)
        self.Pi_supported = features.Pi(None)
        self.G = moments.G
        self.C = Cross(moments.A, self.Pi)
        self.b = moments.b
        self.penalty = penalty
        self.lagged = LaggedMoments.none(self.b)
        self._known: dict[tuple[str, float], Any] = {}

    @property
    def pooled(self) -> "Equation":
        """The same equation without the panel model."""
        return self._pooled or self

    @property
    def unadjusted(self) -> "Equation":
        """The equation by whose weights extrapolation is judged.

        It has no fixed effects, which would add to those weights, and no learned penalty, which
        would tame them.
        """
        return self._unadjusted or self

    @property
    def added_names(self) -> list[str]:
        """The names of any coefficients beyond those of the basis."""
        return []

    def system(self, discount_scale: float = 1.0) -> System:
        """Return S = G − `discount_scale`·C, with any ridge and penalty."""
        if ("system", discount_scale) not in self._known:
            self._known["system", discount_scale] = self._system(discount_scale)
        system: System = self._known["system", discount_scale]
        return system

    def xi(self, chunk: Transitions) -> Matrix:
        """Return the matrix with ξ for each transition as a row."""
        return self.features.xi(chunk)

    def U(self, states: States) -> Operator:
        """Return the matrix with U(x) for each state as a row."""
        F = self.features.F(states)
        Pi = self.Pi
        return Operator(lambda beta: F @ (Pi @ beta), lambda z: Pi.T @ (F.T @ z))

    def Z(self, chunk: Transitions) -> Operator:
        """Return the matrix with the instrument for each transition as a row."""
        return self.features.Z(chunk)

    def D(self, chunk: Transitions) -> Operator:
        """Return the matrix with ξ − g·U(X′) for each transition as a row."""
        xi = self.xi(chunk)
        ahead = self.ahead(chunk)
        return Operator(lambda beta: xi @ beta - ahead @ beta, lambda z: xi.T @ z - ahead.T @ z)

    def ahead(self, chunk: Transitions) -> Matrix:
        """Return g·U(X′) for each transition."""
        F = scaled(self.features.F_next(chunk), chunk.discount)
        if self.imputation is None:
            return Cross(F, self.Pi)
        censored = self.imputation.censored(chunk)
        both = Operator(lambda v: F @ v + censored @ v, lambda z: F.T @ z + censored.T @ z)
        return Cross(both, self.Pi)

    def imputing_natural(self, chunk: Transitions, totals: Floats, betas: Floats) -> Floats:
        """Return the influence that each row has by standing in for unseen natural actions.

        It is the row's weight in the regression's first step, times
        how far V(X, A) is from the fitted V(X).

        Parameters
        ----------
        chunk : Transitions
        totals : array of shape (entries, k, estimates)
            The weight that each estimate puts on F's imputed entries, in the k-th V.
        betas : array of shape (p, k)
            The coefficients of each V.
        """
        assert self.natural is not None
        surprise = self._beyond_usual_care(chunk.states, betas)[chunk.current]
        return paired(self.natural.regression.pull_on_states(chunk), totals, surprise)

    def _beyond_usual_care(self, states: States, betas: Floats) -> Floats:
        """Return V(x, A) less the fitted V(x), for each column of coefficients."""
        assert self.natural is not None
        v = self.Pi @ betas
        return np.asarray(self.natural.F(states) @ v - self.natural.regression.fitted(states, v))

    def leverage(self, chunk: Transitions, discount_scale: float) -> Floats:
        """Return DᵀS⁻¹Z, with no effects absorbed and the discount times `discount_scale`."""
        pooled = self.pooled

        def compute() -> Floats:
            S = pooled.system(discount_scale)
            discount = discount_scale * chunk.discount
            source = pooled._rough_leverage or self.features
            return np.asarray(chunk.weight * source.leverage(S, chunk, discount))

        return chunk.cached_for(pooled, discount_scale, compute)

    @cached_property
    def _rough_leverage(self) -> RoughLeverage | None:
        return RoughLeverage.of(self.features, self.moments.G, self.moments.weight)

    def effects_leverage(self, chunk: Transitions) -> Floats | float:
        """Return each row's leverage through the fixed effects."""
        return 0.0

    def net(self, chunk: Transitions, errors: "BellmanErrors") -> Floats:
        """Return the errors less the fixed effects."""
        return errors.raw(chunk)

    def shared(self, chunk: Transitions, errors: "BellmanErrors", d: Floats) -> Floats | float:
        """Return the fixed effects' influence, which belongs to each subject as a whole."""
        return 0.0

    def through_terms(self, chunk: Transitions, d: Floats, own: Floats) -> Floats | float:
        """Return each row's influence through any added terms that are themselves estimated."""
        return 0.0

    def loadings(self, states: States, action: int | None = None) -> Loadings:
        """Return U(x) for each state, or ξ(x, `action`)."""
        if action is None:
            return self._loadings(self.features.F_columns(states))
        xi = self.features.xi_columns(states, action)
        return Loadings(full=xi, supported=xi)

    def total_loading(self, states: States, weights: Floats | None = None) -> Loadings:
        """Return the weighted sum of U(x) over the states, or one for each column of `weights`."""
        weights = states.weights[:, None] * (1.0 if weights is None else weights)
        return self._loadings(self.features.F(states).T @ weights)

    def of_reference(
        self, reference: Reference, states: States, weights: Floats | None = None
    ) -> Loadings:
        """Return the `total_loading` of some of a reference's states.

        States that are taken as fixed still had their natural actions by chance. That adds the
        same error as imputing them would.
        """
        u = self.total_loading(states, weights)
        if self.natural is None or not reference.has_drawn_actions:
            return u
        each = states.weights[:, None] * (1.0 if weights is None else weights)
        return replace(u, imputed=self.natural.as_if_unseen(states, each))

    @property
    def leaks(self) -> bool:
        """Whether the policy ever goes on to a state and action without data."""
        one = self.features.constant
        lost = self.moments.A @ (self.Pi @ one - self.Pi_supported @ one)
        return bool((np.abs(lost) > _NEGLIGIBLE_LEAK * self.moments.weight).any())

    def support(self, discount_scale: float) -> Floats:
        """Return the coefficients of the share of the discounted future that has data.

        The reward 1 − g is worth 1, less whatever leaks to where there are no data.
        """
        moments = self.moments
        if not self.leaks:
            return self.features.constant
        if ("support", discount_scale) not in self._known:
            S = self._difference(moments.G, Cross(discount_scale * moments.A, self.Pi_supported))
            self._known["support", discount_scale] = S.solve(moments.stopping)
        return np.asarray(self._known["support", discount_scale])

    def smoothed(self, sample: Sample) -> "Equation":
        """Return the equation with its penalty learned from the main reward, if it is to be.

        The regression's target holds V, which depends on the penalty. So it takes a few rounds.
        """
        if self.penalty is None or not self.penalty.smoothing.is_learned:
            return self
        discount_scale = min(1.0, _MAX_LEARNING_DISCOUNT / max(sample.summary.discount, 1e-9))
        rows = sample.gather()
        equation = self
        penalty = self.penalty
        for _ in range(_ROUNDS):
            S = equation.system(discount_scale)
            assert isinstance(S, SmoothedSystem)
            beta = lstd.coefficients(S, self.b[:, 0])
            residual_df = max(len(sample) - S.used, len(sample) / 10)
            squares = sum(self._squares(chunk, beta, discount_scale) for chunk in rows.chunks())
            variance = squares / len(rows) * len(sample) / residual_df
            if not variance > (_ROUNDING * sample.summary.unit) ** 2:
                break
            score = self.b[:, 0] - self.G.matrix @ beta + discount_scale * (self.C @ beta)
            penalty = penalty.learned(self.G, beta, score, np.sqrt(variance))
            equation = copy(self)
            equation.penalty = penalty
            equation._unadjusted = self
            equation._known = {}
        return equation

    def _squares(self, chunk: Transitions, beta: Floats, discount_scale: float) -> float:
        Y = chunk.rewards[:, 0]
        e = lstd.residuals(Y, self.xi(chunk), self.ahead(chunk), beta, discount_scale * beta)
        return float(np.sum(np.square(chunk.weight * e)))

    def _loadings(self, F: Matrix) -> Loadings:
        imputed = None if self.natural is None else F[: self.natural.imputing]
        return Loadings(self.Pi.T @ F, self.Pi_supported.T @ F, imputed)

    def _system(self, discount_scale: float) -> System:
        G = self.G
        A = discount_scale * self.C.A
        if self.ridge:
            # Nλ·Cov(ξ) is λG less λ·ΣZ times the mean of ξ, which is the last row of Π.
            G = (1 + self.ridge) * G
            A = plus_last_column(A, self.ridge * self.moments.ones)
        return self._difference(G, Cross(A, self.Pi))

    def _difference(self, G: Matrix, C: Cross) -> System:
        if self.penalty is not None:
            return self.penalty.system(lstd.system(G.matrix, C.matrix), C.Pi)
        S: System = lstd.system(G, C)
        return S


class Rewarded(Protocol):
    """A reward, and its column among the transitions' rewards."""

    reward: int

    def Y(self, chunk: Transitions) -> Floats:
        """Return that reward for each transition."""


@dataclass(frozen=True, eq=False)
class BellmanErrors:
    """Columns of Y·`rewards` + g·U(X′)ᵀ`onward` − ξᵀ`own`.

    Where a method takes `d`, d[:, k] holds the coefficients of the weights on column k.
    """

    equation: Equation
    of: Rewarded
    rewards: Floats
    onward: Floats
    own: Floats

    def raw(self, chunk: Transitions) -> Floats:
        """Return the errors before any fixed effects are taken out."""

        def compute() -> Floats:
            return lstd.residuals(
                Y=self.of.Y(chunk)[:, None] * self.rewards,
                xi=self.equation.xi(chunk),
                ahead=self.equation.ahead(chunk),
                beta=self.own,
                next_beta=self.onward,
            )

        return chunk.cached(self, compute) if len(self.rewards) <= 2 else compute()

    def residuals(self, chunk: Transitions) -> Floats:
        """Return the errors net of any fixed effects."""
        return self.equation.net(chunk, self)

    def influence(self, chunk: Transitions, d: Floats) -> Floats:
        """Return Σₖ wₖ·eₖ, with what imputing adds."""
        return paired(self.equation.Z(chunk), d, self.residuals(chunk)) + self.imputing(chunk, d)

    def imputing(self, chunk: Transitions, d: Floats) -> Floats | float:
        """Return the influence that each row has by standing in for what others do not show."""
        unseen = self._for_next_states(chunk, d) + self._for_natural_actions(chunk, d)
        return unseen + self.equation.through_terms(chunk, d, self.own)

    def of_next_action(self, chunk: Transitions, d: Floats) -> Floats | float:
        """Return the part of the influence that comes from V(X′, A′) less its mean over usual care.

        That is in the residual, and in each regression for which the row's next state is a target.
        """
        equation = self.equation
        is_seen = shows_next_action(chunk)
        if equation.natural is None or not (chunk.discount * is_seen).any():
            return 0.0
        surprise = equation._beyond_usual_care(chunk.states, self.onward)[chunk.following]
        surprise *= is_seen[:, None]
        total = paired(equation.Z(chunk), d, chunk.discount[:, None] * surprise)
        if equation.imputation is not None and equation.exposure is not None:
            pull = equation.imputation.pull(chunk, equation.exposure)
            total += paired(pull, d, chunk.row_weights[:, None] * surprise)
        if equation.natural_exposure is not None and equation.natural.regressors.has_second_step:
            pull = equation.natural.regression.pull_on_next_states(chunk)
            total += paired(pull, self._on_imputed(d), surprise)
        return total

    def _on_imputed(self, d: Floats) -> Floats:
        """Return the weight that each estimate puts on F's entries for unseen natural actions."""
        exposure = self.equation.natural_exposure
        assert exposure is not None
        return np.asarray((exposure[: len(d)].T @ d.reshape(len(d), -1)).reshape(-1, *d.shape[1:]))

    def _for_natural_actions(self, chunk: Transitions, d: Floats) -> Floats | float:
        equation = self.equation
        if equation.natural is None or equation.natural_exposure is None:
            return 0.0
        totals = self._on_imputed(d)
        v = equation.Pi @ self.onward[: len(equation.pooled.b)]
        second_step = equation.natural.influence_ahead(chunk, totals, v)
        return equation.imputing_natural(chunk, totals, self.onward) + second_step

    def _for_next_states(self, chunk: Transitions, d: Floats) -> Floats | float:
        imputation = self.equation.imputation
        exposure = self.equation.exposure
        if imputation is None or exposure is None:
            return 0.0
        of_basis = self.onward[: len(self.equation.pooled.b)]
        surprise = imputation.surprise(chunk, self.equation.Pi @ of_basis)
        return paired(imputation.pull(chunk, exposure), d, surprise)

    def shared(self, chunk: Transitions, d: Floats) -> Floats | float:
        """Return the fixed effects' influence, which belongs to each subject as a whole."""
        return self.equation.shared(chunk, self, d)


@dataclass(frozen=True, eq=False)
class PooledMoments:
    """Some policies' moments on one sample, from which their equations follow.

    Attributes
    ----------
    sample : Sample
        The transitions, with their discounts.
    features, moments, penalties : lists
        Those of each policy.
    ridge : float
        λ, as in `Equation`.
    censoring : mapping
        The sums for imputing that are at hand, by their predictors and features.
    """

    sample: Sample
    features: list[Features]
    moments: list[Moments]
    penalties: list[Penalty | None]
    ridge: float
    censoring: dict[tuple[ScaledPredictors | None, Features], CensoringSums]

    @classmethod
    def of(
        cls,
        sample: Sample,
        basis: Basis,
        policies: Sequence[Policy],
        ridge: float = 0.0,
        predictors: Predictors | None = None,
    ) -> "PooledMoments":
        """Sum them all in one pass, or in two if some state lacks an action's data.

        Given the `predictors` that the `equations` will impute from, it takes their sums too.
        """
        scaling = None if predictors is None else ScaledPredictors.of(sample, predictors)
        censoring = {}

        def one_pass(each: list[Features]) -> dict[Features, _Sums]:
            regressors = [_regressors_of(features, sample) for features in each]
            pairs = list(zip(each, regressors, strict=True))
            # Features that impute the natural action are not complete until after this pass.
            complete = [features for features, own in pairs if own is None]
            sums, imputing = sample.total(
                lambda chunk: (
                    [_Sums.of(*pair, chunk) for pair in pairs],
                    CensoringSums.of_each(complete, scaling, chunk) if scaling else [],
                )
            )
            for features, own in zip(complete, imputing, strict=False):
                censoring[scaling, features] = own
            return dict(zip(each, sums, strict=True))

        first = [_features(sample, basis, policy) for policy in policies]
        sums = one_pass(first)
        penalties = Penalty.of_each(first, sample)
        final = []
        for features, penalty in zip(first, penalties, strict=True):
            G = sums[features].moments.G
            final.append(penalty.knowing(features, G) if penalty else features.knowing(G))
        again = [features for features in final if features not in sums]
        if again:
            sums |= one_pass(again)
        completed = [
            _imputing_natural(sample, features, penalty, sums[features])
            for features, penalty in zip(final, penalties, strict=True)
        ]
        return cls(
            sample=sample,
            features=[features for features, _ in completed],
            moments=[moments for _, moments in completed],
            penalties=penalties,
            ridge=ridge,
            censoring=censoring,
        )

    def equations(self, predictors: Predictors = rewards_alone) -> list[Equation]:
        """Return each policy's equation. Imputing from new `predictors` takes one more pass."""
        scaling = ScaledPredictors.of(self.sample, predictors)
        if scaling is None:
            return self._with_nothing_imputed
        sums = {features: self.censoring.get((scaling, features)) for features in self.features}
        lacking = [features for features, own in sums.items() if own is None]
        if lacking:
            found = self.sample.total(partial(CensoringSums.of_each, lacking, scaling))
            sums.update(zip(lacking, found, strict=True))
        imputations = []
        for (features, own), penalty in zip(sums.items(), self.penalties, strict=True):
            assert own is not None
            inverse = None if penalty is None else penalty.inverse
            imputations.append(ImputedFeatures(features, scaling, own, inverse))
        return self._with(imputations)

    @cached_property
    def _with_nothing_imputed(self) -> list[Equation]:
        return self._with([None] * len(self.features))

    def _with(self, imputations: Sequence[ImputedFeatures | None]) -> list[Equation]:
        each = zip(self.features, self.moments, imputations, self.penalties, strict=True)
        return [
            Equation(features, moments, self.ridge, imputation, penalty).smoothed(self.sample)
            for features, moments, imputation, penalty in each
        ]


@dataclass(frozen=True)
class _Sums:
    """A policy's moments, and those of its regression for the natural action if it needs one."""

    moments: Moments
    regression: RegressionSums | None

    @classmethod
    def of(
        cls, features: Features, regressors: NaturalRegressors | None, chunk: Transitions
    ) -> "_Sums":
        moments = Moments.of(features, chunk)
        return cls(moments, None if regressors is None else regressors.sums(chunk))


def _regressors_of(features: Features, sample: Sample) -> NaturalRegressors | None:
    """Return what stands in for the natural action, if U needs it. An equation for V does not."""
    if not features.policy.reads_natural or features.pools_actions:
        return None
    if isinstance(features, ChoiceFeatures):
        return CellRegressors(features, sample)
    assert isinstance(features, SplineFeatures)
    return SplineRegressors(features, sample)


def _imputing_natural(
    sample: Sample, seen: Features, penalty: Penalty | None, sums: _Sums
) -> tuple[Features, Moments]:
    """Let some features impute the natural action if they need it, and complete their moments."""
    regressors = _regressors_of(seen, sample)
    if regressors is None or sums.regression is None:
        return seen, sums.moments
    of_psi = None
    if penalty is not None:
        key = seen.basis, len(regressors.psi)
        of_psi = sample.cached(("penalty", *key), partial(_penalty_of_state, sample, *key))
    regression = NaturalRegression(
        regressors,
        sums.regression,
        psi_inverse=None if of_psi is None else of_psi.inverse,
        E_inverse=None if penalty is None else penalty.inverse,
    )
    features = ImputedNatural(regression, has_unseen=NextActions.of(sample).unseen > 0)
    A = joined([sums.regression.shared.xi_regressors, sums.moments.A])
    return features, replace(sums.moments, A=A)


def _penalty_of_state(sample: Sample, basis: Basis, size: int) -> Penalty | None:
    """Return the penalty on so many functions of the state, of which the behavior's come first."""
    penalty = Penalty.of(_features(sample, basis.of_state(), Behavior()), sample)
    return None if penalty is None else replace(penalty, size=size)


def _features(sample: Sample, basis: Basis, policy: Policy) -> Features:
    """Put a policy on the basis. A table is written out for one that it cannot hold."""
    if basis.is_table and keeps_table(policy, sample.space):
        survey = Survey.of(basis, sample)
        is_by_cell = policy.is_identity or not policy.reads_natural
        return CellFeatures(policy, survey) if is_by_cell else ChoiceFeatures(policy, survey)
    kind = DoseFeatures if basis.doses else SplineFeatures
    return kind(basis.written_out(len(sample.space.actions)), policy)


def keeps_table(policy: Policy, space: StateSpace) -> bool:
    """Whether a state's cell settles all that the policy reads, so that a table stays sparse.

    Of one that reads the natural action, only the conditions at which it changes course count.
    """
    settled = {item.inputs[0] for item in space.variables if item.is_column}
    return all(
        getattr(part, "space", None) is space
        or settled.issuperset(space.inputs if part.inputs is None else part.inputs)
        for part in (jumps_of(policy) if policy.reads_natural else policy.parts)
    )
