"""The regressions that stand in for a natural action which was not seen.

A policy that reads the natural action has a value V(x, A). A is not seen in a last row that has the
state alone, at a next state that no row starts from, or in states that the user gives. V is linear
in F, so F is imputed, in two steps:

1. F(X, A) is regressed on some functions ψ of the state. That gives the mean over usual care.
2. Usual care is sticky: a price or a dose tends to stay as it was. So what the first step leaves
   of F(X′, A′) is regressed on E, the basis at the next state and the row's own action.

A given state has no action before it, and gets the first step alone. See "Policies that read the
natural action" in docs/methods.md. The regressors are in `natural_splines` and `natural_cells`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.data import Sample, States, Transitions
from rlinfer.estimators.sieve.features.links import Functions
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.linalg.matrices import (
    BlockGram,
    DiagonalGram,
    Matrix,
    Operator,
    plus_last_column,
    stacked,
)
from rlinfer.policies.natural import has_natural

# What stands for the inverse of a Gram matrix, where the basis is smoothed.
PenalisedInverse = Callable[[Floats], Floats] | None


def shows_next_action(chunk: Transitions) -> Bools:
    """Tell which transitions have a next state whose natural action is seen."""
    return np.asarray(chunk.has_next & has_natural(chunk.states)[chunk.following])


def lacks_next_action(chunk: Transitions) -> Bools:
    """Tell which transitions have a next state whose natural action is not seen."""
    return np.asarray(chunk.has_next & ~has_natural(chunk.states)[chunk.following])


@dataclass(frozen=True)
class NextActions:
    """How many transitions with a future show the next natural action, and how many do not."""

    seen: int
    unseen: int

    @property
    def has_both(self) -> bool:
        """Whether there are some of each, as the second step needs."""
        return bool(self.seen and self.unseen)

    @classmethod
    def of(cls, sample: Sample) -> "NextActions":
        """Count them in one pass."""

        def of_chunk(chunk: Transitions) -> NextActions:
            seen = np.count_nonzero(chunk.discount * shows_next_action(chunk))
            return cls(int(seen), int(np.count_nonzero(chunk.discount * lacks_next_action(chunk))))

        return sample.cached("next actions", lambda: sample.total(of_chunk))


@dataclass(frozen=True)
class RegressorSums:
    """The moments that hold no policy. Each is named for its product, with the sampling weights.

    Those with ψ alone are over the transitions' own states. Those with E are over the next states
    whose natural action is seen, if there is a second step. `xi_regressors` is over the other next
    states, with the discount, and is what they add to the cross moment.
    """

    psi_psi: BlockGram | DiagonalGram
    psi_one: Floats
    xi_regressors: Matrix
    E_E: BlockGram | DiagonalGram | None = None
    E_psi_one: Matrix = None


@dataclass(frozen=True)
class RegressionSums:
    """Those `shared` moments, and the same with a policy's F and its choice as numbers."""

    shared: RegressorSums
    psi_F: Matrix
    psi_action: Floats
    E_F: Matrix


class NaturalRegressors(ABC):
    """The regressors (ψ, 1, E) for one policy.

    Attributes
    ----------
    seen
        The policy's features, whose F is zero where the natural action is not seen.
    psi
        The behavior's basis, with the conditions at which the policy changes course.
    has_second_step
        Whether there is any E.
    """

    seen: Features
    psi: Functions
    has_second_step: bool

    def sums(self, chunk: Transitions) -> RegressionSums:
        """Sum over one chunk. A policy and its identity have the same regressors."""
        key = self.psi, self.seen.basis, self.has_second_step
        shared = chunk.cached(key, partial(self._shared_sums, chunk))
        E_F = self._second_step(chunk) if self.has_second_step else None
        return RegressionSums(shared, *self._first_step(chunk), E_F)

    @abstractmethod
    def _shared_sums(self, chunk: Transitions) -> RegressorSums:
        """Return the moments that hold no policy."""

    @abstractmethod
    def _first_step(self, chunk: Transitions) -> tuple[Matrix, Floats]:
        """Return the products of ψ with F, and with the policy's choice as numbers."""

    @abstractmethod
    def _second_step(self, chunk: Transitions) -> Matrix:
        """Return the product of E with F."""

    @abstractmethod
    def E(self, chunk: Transitions) -> Matrix:
        """Return the matrix with E for each transition as a row."""

    @abstractmethod
    def of_unseen(self, chunk: Transitions) -> Matrix:
        """Return the same of (ψ(X′), 1, E), with zeros unless the next natural action is unseen."""

    @abstractmethod
    def cross_of_unseen(self, chunk: Transitions, weight: Floats) -> Matrix:
        """Return Σ weight·ξ(ψ(X′), 1, E)ᵀ over the rows whose next natural action is unseen."""

    @abstractmethod
    def leverage(self, S: Any, chunk: Transitions, discount: Floats) -> Floats:
        """Return DᵀS⁻¹ξ for each transition, in a system whose F starts with the regressors."""


class NaturalRegression:
    """The fitted F̂ = (ψ, 1, E)ᵀM.

    The constant is there for a state that ψ does not cover, which goes to F's last entry and so
    counts as one without data. Where E is not covered, the first step stands.

    Attributes
    ----------
    M : array of shape (regressors, entries of F)
    of_action : array of shape (functions in ψ, columns)
        The first step's coefficients for the policy's choice as numbers.
    """

    def __init__(
        self,
        regressors: NaturalRegressors,
        sums: RegressionSums,
        psi_inverse: PenalisedInverse,
        E_inverse: PenalisedInverse,
    ) -> None:
        self.regressors = regressors
        self._size = len(regressors.psi)
        shared = sums.shared
        self._psi_inverse = _inverse(shared.psi_psi, psi_inverse)
        self.of_action = self._psi_inverse @ sums.psi_action
        M = stacked([self._psi_inverse @ sums.psi_F, np.zeros((1, sums.psi_F.shape[1]))])
        self.M = plus_last_column(M, np.append(-(self._psi_inverse @ shared.psi_one), 1.0))
        if shared.E_E is not None:
            self._E_inverse = _inverse(shared.E_E, E_inverse)
            self._E_psi = shared.E_psi_one[:, : self._size]
            left = sums.E_F - shared.E_psi_one @ self.M
            self.M = stacked([self.M, self._E_inverse @ left])

    def pull_on_states(self, chunk: Transitions) -> Operator:
        """Return what turns totals of the regressors into each row's weight in the first step."""

        def times(totals: Floats) -> Floats:
            of_psi = totals[: self._size]
            if self.regressors.has_second_step:
                # The second step takes back whatever it can fit of a change in the first.
                of_psi = of_psi - self._E_psi.T @ self._of_E(totals)
            pull = self.regressors.psi.columns(chunk.states).T @ (self._psi_inverse @ of_psi)
            return np.asarray(np.reshape(chunk.weight, (-1, 1)) * pull[chunk.current])

        return Operator(times, NotImplemented)

    def pull_on_next_states(self, chunk: Transitions) -> Operator:
        """Return the same for the second step."""
        weight = np.reshape(chunk.weight * shows_next_action(chunk), (-1, 1))
        E = self.regressors.E(chunk)
        return Operator(lambda totals: weight * (E @ self._of_E(totals)), NotImplemented)

    def fitted(self, states: States, coefficients: Floats) -> Floats:
        """Return (ψ(x), 1) times the first of the `coefficients`, for each state."""
        psi = self.regressors.psi.columns(states)
        return np.asarray(psi.T @ coefficients[: self._size] + coefficients[self._size])

    def fitted_ahead(self, chunk: Transitions, coefficients: Floats) -> Floats:
        """Return (ψ(X′), 1, E)·`coefficients` for each row."""
        first_step = self.fitted(chunk.states, coefficients)[chunk.following]
        return np.asarray(first_step + self.regressors.E(chunk) @ coefficients[self._size + 1 :])

    def _of_E(self, totals: Floats) -> Floats:
        return np.asarray(self._E_inverse @ totals[self._size + 1 :])


def _inverse(gram: BlockGram | DiagonalGram, penalised: PenalisedInverse) -> Matrix:
    return gram.pseudo_inverse if penalised is None else penalised(gram.matrix)
