"""A policy's Bellman equation on any basis: its moments G, C and b, and the rows behind them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.design import Basis, Cells, Sample, States, StateSpace, Transitions
from rlinfer.estimators.cell_features import CellFeatures
from rlinfer.estimators.estimate import Contribution
from rlinfer.estimators.features import Features
from rlinfer.estimators.imputation import Imputation, Predictors, reward_alone
from rlinfer.estimators.matrices import Cross, Operator, System, last_column
from rlinfer.estimators.spline_features import SplineFeatures
from rlinfer.policies import Policy


@dataclass(frozen=True)
class Loadings:
    """Columns u, dense or sparse, that give estimates uᵀβ.

    In `supported`, whatever falls on a state and action without data is left out. In `full`
    it is moved to those with data.
    """

    full: Any
    supported: Any


@dataclass(frozen=True)
class Moments:
    """G, A and b, with ΣZ, ΣZ(1 − g) and the total weight. Those of separate rows add up."""

    G: Any
    A: Any
    b: Floats
    ones: Floats
    endings: Floats
    weight: float

    @classmethod
    def of(cls, features: Features, chunk: Transitions) -> "Moments":
        weight = chunk.weight * np.ones(len(chunk))
        columns = np.column_stack([chunk.rewards, np.ones(len(chunk)), 1 - chunk.discount])
        sums = features.xi(chunk).T @ (weight[:, None] * columns)
        G = features.gram(chunk, chunk.weight)
        A = features.cross(chunk, weight * chunk.discount * chunk.has_next)
        return cls(G, A, sums[:, :-2], sums[:, -2], sums[:, -1], weight.sum())


class Equation:
    """`ridge` adds Nλ·Cov(ξ) to S, which leaves the constant alone where λI would not."""

    # Whether any effects are absorbed, and whether the subjects' are among them.
    has_effects = by_subject = False

    def __init__(
        self, features: Features, moments: Moments, ridge: float, imputation: Imputation | None
    ) -> None:
        if imputation is not None:
            moments = replace(moments, A=moments.A + imputation.A)
        self.features, self.moments, self.imputation = features, moments, imputation
        self.ridge = ridge
        self.exposure = None if imputation is None else imputation.exposure
        self.Pi, self.Pi_supported = features.Pi(moments.ones / moments.weight), features.Pi(None)
        self.G, self.C, self.b = moments.G, Cross(moments.A, self.Pi), moments.b
        if ridge:
            # Nλ·Cov(ξ) is λG less λ·ΣZ times the mean of ξ, which is the last row of Π.
            self.G = (1 + ridge) * moments.G
            self.C = Cross(moments.A + last_column(ridge * moments.ones, moments.A), self.Pi)

    def U(self, states: States) -> Operator:
        F, Pi = self.features.F(states), self.Pi
        return Operator(lambda beta: F @ (Pi @ beta), lambda z: Pi.T @ (F.T @ z))

    def Z(self, chunk: Transitions) -> Operator:
        xi, weight = self.features.xi(chunk), np.reshape(chunk.weight, (-1, 1))
        return Operator(lambda d: weight * (xi @ d), lambda z: xi.T @ (weight * z))

    def D(self, chunk: Transitions) -> Operator:
        xi, ahead = self.features.xi(chunk), self.ahead(chunk)
        return Operator(lambda beta: xi @ beta - ahead @ beta, lambda z: xi.T @ z - ahead.T @ z)

    def ahead(self, chunk: Transitions) -> Operator:
        """Return g·U(X′) for each transition."""
        F, Pi, g = self.features.F(chunk.states), self.Pi, chunk.discount[:, None]
        seen = Operator(lambda v: (F @ v)[chunk.following], lambda z: F.T @ chunk.at_next_states(z))
        if self.imputation is None:
            return Operator(
                lambda beta: g * (seen @ (Pi @ beta)), lambda z: Pi.T @ (seen.T @ (g * z))
            )
        fitted, unseen = self.imputation.fitted(chunk), np.reshape(chunk.unseen, (-1, 1))
        return Operator(
            lambda beta: g * np.where(unseen, fitted @ (Pi @ beta), seen @ (Pi @ beta)),
            lambda z: Pi.T @ (seen.T @ (g * z) + fitted.T @ (g * unseen * z)),
        )

    def imputing(self, chunk: Transitions, d: Floats, beta: Floats) -> Floats | float:
        """Return the influence that each row has by standing in for unseen next states."""
        if self.imputation is None or self.exposure is None:
            return 0.0
        return self.imputation.influence(chunk, self.exposure, d, self.Pi @ beta)

    def leverage(self, S: System, chunk: Transitions) -> Floats:
        return chunk.weight * self.features.leverage(S, chunk)

    def net(self, chunk: Transitions, e: Floats, beta: Floats, reward: int) -> Floats:
        """Take the absorbed effects out of the errors."""
        return e

    def lasting(self, chunk: Transitions, e: Floats, beta: Floats, reward: int) -> Floats:
        return np.zeros(len(chunk))

    def with_effects(self, found: Contribution, chunk: Transitions, of: Any) -> Contribution:
        """Complete the contribution `of` a functional with what the absorbed effects add."""
        return found

    def loadings(self, states: States, action: int | None = None) -> Loadings:
        """Return U(x) for each state, or ξ(x, `action`)."""
        if action is None:
            return self._loadings(self.features.F_columns(states))
        return Loadings(xi := self.features.xi_columns(states, action), xi)

    def total_loading(self, states: States) -> Loadings:
        return self._loadings(self.features.F(states).T @ np.ones((len(states), 1)))

    def support(self, u: Loadings) -> Floats:
        """Return the share of the policy's discounted future that has data, for each column."""
        return np.asarray(u.supported.T @ self._support_coefficients)

    def _loadings(self, F: Any) -> Loadings:
        return Loadings(self.Pi.T @ F, self.Pi_supported.T @ F)

    @cached_property
    def _support_coefficients(self) -> Floats:
        """The reward 1 − g is worth 1, less whatever leaks to where there are no data."""
        moments, one = self.moments, self.features.constant
        if not (moments.A @ (self.Pi @ one - self.Pi_supported @ one)).any():
            return one
        S: System = moments.G - Cross(moments.A, self.Pi_supported)
        return S.solve(moments.endings)


def equations(
    sample: Sample,
    basis: Basis | Cells,
    policies: Sequence[Policy],
    ridge: float = 0.0,
    predictors: Predictors = reward_alone,
) -> list[Equation]:
    """Sum every policy's moments in one pass, or two if some state lacks an action's data."""

    def one_pass(each: list[Features]) -> dict[Features, Moments]:
        sums = sample.total(lambda chunk: [Moments.of(features, chunk) for features in each])
        return dict(zip(each, sums, strict=True))

    first = _features(sample, basis, policies)
    moments = one_pass(first)
    final = [features.knowing(moments[features].G) for features in first]
    if again := [features for features in final if features not in moments]:
        moments |= one_pass(again)
    unseen = sample.census.unseen > 0
    return [
        Equation(
            item, moments[item], ridge, Imputation(item, sample, predictors) if unseen else None
        )
        for item in final
    ]


def _features(sample: Sample, basis: Basis | Cells, policies: Sequence[Policy]) -> list[Features]:
    if isinstance(basis, Basis):
        return [SplineFeatures(basis, policy) for policy in policies]
    by_cell = [policy for policy in policies if _reads_cells_only(policy, sample.space)]
    found = dict(zip(by_cell, CellFeatures.of(basis, sample, by_cell), strict=True))
    actions = len(sample.space.actions)
    return [found.get(p) or SplineFeatures(Basis.from_cells(basis, actions), p) for p in policies]


def _reads_cells_only(policy: Policy, space: StateSpace) -> bool:
    """Whether a state's cell settles all that the policy reads."""
    settled = {item.inputs[0] for item in space.variables if item.is_column}
    return all(
        getattr(part, "space", None) is space
        or settled.issuperset(space.inputs if part.inputs is None else part.inputs)
        for part in policy.parts
    )
