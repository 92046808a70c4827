"""The features of a policy that reads the natural action, with that imputed where it is unseen."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import States, Transitions
from rlinfer.estimators.sieve.features.natural_regression import NaturalRegression
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.linalg.matrices import Cross, Matrix, Operator, dense, joined, paired, stacked
from rlinfer.policies.natural import has_natural


class ImputedNatural(Features):
    """Features whose F starts with the regressors if the natural action is unseen, and else zeros.

    The rest is the F of the `seen` features, which is zero where it is unseen. The `regression`'s
    coefficients are in Π, so whatever is linear in F holds as it does for any other policy.
    `has_unseen` says whether any transition's future rests on them.
    """

    def __init__(self, regression: NaturalRegression, has_unseen: bool) -> None:
        self.regressors = regression.regressors
        self.seen = self.regressors.seen
        self.basis = self.seen.basis
        self.policy = self.seen.policy
        self.constant = self.seen.constant
        self.regression = regression
        self.has_unseen = has_unseen

    @property
    def imputing(self) -> int:
        """The number of F's first entries, which are for an unseen natural action."""
        return int(self.regression.M.shape[0])

    def influence_ahead(self, chunk: Transitions, totals: Floats, v: Floats) -> Floats | float:
        """Return each row's influence through the regression's second step.

        `totals` is as in `Equation.imputing_natural`, and each column of `v` gives a V = Fᵀv.
        """
        if not self.regressors.has_second_step:
            return 0.0
        fitted = self.regression.fitted_ahead(chunk, v[: self.imputing])
        surprise = self.seen.F_next(chunk) @ v[self.imputing :] - fitted
        return paired(self.regression.pull_on_next_states(chunk), totals, surprise)

    def as_if_unseen(self, states: States, weights: Floats) -> Floats:
        """Return F's first entries as if no natural action were seen, summed with the `weights`."""
        psi = self.regressors.psi
        total = np.zeros((self.imputing, weights.shape[1]))
        total[: len(psi)] = dense(psi.columns(states) @ weights)
        total[len(psi)] = weights.sum(axis=0)
        return total

    def slot_weights(self, states: States) -> Floats:
        """Return the policy's weights, with their regression where the natural action is unseen."""
        return self.mean_action(states)[:, : len(states.space.actions)]

    def mean_action(self, states: States) -> Floats:
        """Return the policy's choice as numbers, likewise."""
        at, regressors = self._unseen(states)
        columns = self.seen.mean_action(states).copy()
        columns[at] = regressors[:, :-1] @ self.regression.of_action
        return columns

    def usual_action(self, states: States) -> Floats:
        """Return the regression of that choice in every state, seen or not."""
        psi = self.regressors.psi.columns(states)
        return np.asarray(psi.T @ self.regression.of_action)

    def F(self, states: States) -> Operator:
        """Return F as an operator."""
        at, regressors = self._unseen(states)
        size = regressors.shape[1]

        def times(v: Floats) -> Floats:
            product = np.zeros((len(states), v.shape[1]))
            product[at] = regressors @ v[:size]
            return product

        def transposed_times(z: Floats) -> Floats:
            product = np.zeros((self.imputing, z.shape[1]))
            product[:size] = regressors.T @ z[at]
            return product

        return self._joined(Operator(times, transposed_times), self.seen.F(states))

    def F_next(self, chunk: Transitions) -> Operator:
        """Return F(X′) as an operator."""
        return self._joined(self.regressors.of_unseen(chunk), self.seen.F_next(chunk))

    def F_columns(self, states: States) -> Floats:
        """Return F as an array (entries, states)."""
        at, regressors = self._unseen(states)
        first = np.zeros((self.imputing, len(states)))
        first[: regressors.shape[1], at] = dense(regressors).T
        return np.vstack([first, dense(self.seen.F_columns(states))])

    def cross(self, chunk: Transitions, weight: Floats) -> Any:
        """Return Σ weight·ξF(X′)ᵀ."""
        first = self.regressors.cross_of_unseen(chunk, weight)
        return joined([first, self.seen.cross(chunk, weight)])

    def Pi(self, pooled: Floats | None) -> Matrix:
        """Return Π, whose first rows are M times the rest. A table's stays a sparse product."""
        M = self.regression.M
        seen = self.seen.Pi(pooled)
        if isinstance(seen, Cross):
            return Cross(stacked([M @ seen.A, seen.A]), seen.Pi)
        Pi = _Pi(M, seen)
        return Operator(Pi.times, Pi.transposed_times)

    def leverage(self, S: Any, chunk: Transitions, discount: Floats) -> Floats:
        """Return DᵀS⁻¹ξ for each transition."""
        return self.regressors.leverage(S, chunk, discount)

    def _unseen(self, states: States) -> tuple[Ints, Matrix]:
        """Return the positions of the states that lack a natural action, and their (ψ, 1) as rows.

        No action comes before them, so their E is zero.
        """
        psi = self.regressors.psi

        def find() -> tuple[Ints, Matrix]:
            at = np.flatnonzero(~has_natural(states))
            if not len(at):
                return at, np.zeros((0, len(psi) + 1))
            return at, joined([psi.columns_at(states, at).T, np.ones((len(at), 1))])

        return states.cached((psi, "unseen"), find)

    def _joined(self, unseen: Matrix, seen: Matrix) -> Operator:
        first = self.imputing
        return Operator(
            times=lambda v: unseen @ v[:first] + seen @ v[first:],
            transposed_times=lambda z: np.vstack([dense(unseen.T @ z), dense(seen.T @ z)]),
        )

    # The rest does not depend on the natural action.

    def slot_of(self, actions: Ints) -> Ints:
        """Return the slot of each action."""
        return self.seen.slot_of(actions)

    @property
    def xi_key(self) -> Hashable:
        """What settles ξ."""
        return self.seen.xi_key

    def xi(self, chunk: Transitions) -> Any:
        """Return the matrix with ξ for each transition as a row."""
        return self.seen.xi(chunk)

    def xi_columns(self, states: States, action: int) -> Any:
        """Return ξ(x, `action`) for each state as a column."""
        return self.seen.xi_columns(states, action)

    def gram(self, chunk: Transitions, weight: Floats | float) -> Any:
        """Return Σ weight·ξξᵀ."""
        return self.seen.gram(chunk, weight)

    def names(self) -> list[tuple[int, str]]:
        """Name each coefficient by its slot and its function."""
        return self.seen.names()

    def identified(self) -> Bools:
        """Whether the data determine each coefficient."""
        return self.seen.identified()


@dataclass(frozen=True)
class _Pi:
    """Π, from the regression's coefficients `M` and the Π of the `seen` features."""

    M: Floats
    seen: Any

    def times(self, beta: Floats) -> Floats:
        own = self.seen @ beta
        return np.vstack([self.M @ own, own])

    def transposed_times(self, F: Floats) -> Floats:
        first, own = np.vsplit(F, [len(self.M)])
        return np.asarray(self.seen.T @ (own + self.M.T @ first if first.any() else own))
