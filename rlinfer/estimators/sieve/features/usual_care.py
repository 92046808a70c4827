"""The features of a policy that reads the natural action, with that imputed where it is unseen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import States, Transitions
from rlinfer.estimators.sieve.features.links import linked
from rlinfer.estimators.sieve.features.natural_regression import NaturalRegression, cross_of_unseen
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.features.splines import SplineFeatures
from rlinfer.linalg.matrices import DenseSystem, Operator, dense, paired
from rlinfer.linalg.packing import forms
from rlinfer.policies.natural import has_natural


class ImputedNatural(Features):
    """Features whose F starts with the regressors if the natural action is unseen, and else zeros.

    The rest is the F of the `seen` features, which is zero where it is unseen. The `regression`'s
    coefficients are in Π, so whatever is linear in F holds as it does for any other policy.
    `has_unseen` says whether any transition's future rests on them.
    """

    def __init__(
        self, seen: SplineFeatures, regression: NaturalRegression, has_unseen: bool
    ) -> None:
        self.seen = seen
        self.basis = seen.basis
        self.policy = seen.policy
        self.constant = seen.constant
        self.regression = regression
        self.has_unseen = has_unseen

    @property
    def imputing(self) -> int:
        """The number of F's first entries, which are for an unseen natural action."""
        return len(self.regression.M)

    def influence_ahead(self, chunk: Transitions, totals: Floats, v: Floats) -> Floats | float:
        """Return each row's influence through the regression's second step.

        `totals` is as in `Equation.imputing_natural`, and each column of `v` gives a V = Fᵀv.
        """
        if not self.regression.regressors.by_action:
            return 0.0
        fitted = self.regression.fitted_ahead(self.seen, chunk, v[: self.imputing])
        surprise = self.seen.F_next(chunk) @ v[self.imputing :] - fitted
        return paired(self.regression.pull_on_next_states(self.seen, chunk), totals, surprise)

    def slot_weights(self, states: States) -> Floats:
        """Return the policy's weights, with their regression where the natural action is unseen."""
        return self.mean_action(states)[:, : len(states.space.actions)]

    def mean_action(self, states: States) -> Floats:
        """Return the policy's choice as numbers, likewise."""
        at, regressors = self._unseen(states)
        columns = self.seen.mean_action(states).copy()
        columns[at] = regressors[:-1].T @ self.regression.of_action
        return columns

    def usual_action(self, states: States) -> Floats:
        """Return the regression of that choice in every state, seen or not."""
        psi = self.regression.regressors.psi.columns(states)
        return np.asarray(psi.T @ self.regression.of_action)

    def F(self, states: States) -> Operator:
        """Return F as an operator."""
        at, regressors = self._unseen(states)

        def times(v: Floats) -> Floats:
            product = np.zeros((len(states), v.shape[1]))
            product[at] = regressors.T @ v[: len(regressors)]
            return product

        def transposed_times(z: Floats) -> Floats:
            product = np.zeros((self.imputing, z.shape[1]))
            product[: len(regressors)] = regressors @ z[at]
            return product

        return self._joined(Operator(times, transposed_times), self.seen.F(states))

    def F_next(self, chunk: Transitions) -> Operator:
        """Return F(X′) as an operator."""
        links = self.regression.regressors.links_to_unseen(self.seen, chunk)
        return self._joined(linked(links, (len(chunk), self.imputing)), self.seen.F_next(chunk))

    def F_columns(self, states: States) -> Floats:
        """Return F as an array (entries, states)."""
        at, regressors = self._unseen(states)
        first = np.zeros((self.imputing, len(states)))
        first[: len(regressors), at] = regressors
        return np.vstack([first, self.seen.F_columns(states)])

    def cross(self, chunk: Transitions, weight: Floats) -> Any:
        """Return Σ weight·ξF(X′)ᵀ."""
        first = cross_of_unseen(self.seen, self.regression.regressors, chunk, weight)
        return joined(first, self.seen.cross(chunk, weight))

    def Pi(self, pooled: Floats | None) -> Operator:
        """Return Π, whose first rows are M times the rest."""
        Pi = _Pi(self.regression.M, self.seen.Pi(pooled))
        return Operator(Pi.times, Pi.transposed_times)

    def leverage(self, S: DenseSystem, chunk: Transitions, discount: Floats) -> Floats:
        """Return DᵀS⁻¹ξ for each transition."""
        leverage = self.seen.leverage(_OfSeenEntries(S, self.imputing), chunk, discount)
        for link in self.regression.regressors.links_to_unseen(self.seen, chunk):
            if discount[link.rows].any():
                onward = S.first_onward(self.imputing)[link.at, self.seen.entries(link.group)]
                reached = forms(link.ahead, onward, link.here)
                leverage[link.rows] -= link.share * discount[link.rows] * reached
        return leverage

    def _unseen(self, states: States) -> tuple[Ints, Floats]:
        """Return the positions of the states that lack a natural action, and their (ψ, 1).

        No action comes before them, so their E is zero.
        """
        psi = self.regression.regressors.psi

        def find() -> tuple[Ints, Floats]:
            at = np.flatnonzero(~has_natural(states))
            columns = np.ones((len(psi) + 1, len(at)))
            if len(at):
                columns[:-1] = dense(psi.columns_at(states, at).T).T
            return at, columns

        return states.cached((psi, "unseen"), find)

    def _joined(self, unseen: Operator, seen: Operator) -> Operator:
        first = self.imputing
        return Operator(
            times=lambda v: unseen @ v[:first] + seen @ v[first:],
            transposed_times=lambda z: np.vstack([unseen.T @ z, seen.T @ z]),
        )

    # The rest does not depend on the natural action.

    def slot_of(self, actions: Ints) -> Ints:
        """Return the slot of each action."""
        return self.seen.slot_of(actions)

    def xi(self, chunk: Transitions) -> Any:
        """Return the matrix with ξ for each transition as a row."""
        return self.seen.xi(chunk)

    def write_xi(self, chunk: Transitions, zeros: Floats) -> None:
        """Write that matrix out, into an array of `zeros`."""
        self.seen.write_xi(chunk, zeros)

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


class _OfSeenEntries(DenseSystem):
    """A system as the seen features know it, whose Π lacks so many `first` rows."""

    def __init__(self, whole: DenseSystem, first: int) -> None:
        self.inverse = whole.inverse
        self.Pi = Operator(
            times=lambda beta: (whole.Pi @ beta)[first:],
            transposed_times=lambda F: whole.Pi.T @ np.pad(F, ((first, 0), (0, 0))),
        )


def joined(unseen: Floats, seen: Any) -> Any:
    """Join the two parts of a sum with F, which is sparse if its `seen` part is."""
    if sparse.issparse(seen):
        return sparse.hstack([sparse.csr_array(unseen), seen], format="csr")
    return np.hstack([unseen, seen])
