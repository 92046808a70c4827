"""A policy on a basis: what splines and cells each supply to the one linear system.

ξ(x, a) holds the basis functions of x in the *slot* of coefficients that belongs to a, and zeros
elsewhere. U(x) is Σ weight·ξ(x, action) over what the policy chooses in x. The behavior chooses the
action that was taken, so one slot serves all the actions: its equation is for V, and needs no model
of what was done. With doses it too has a Q-function, as `doses` explains.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis import Basis
from rlinfer.data import States, Transitions
from rlinfer.linalg.matrices import Matrix, Operator, Unwritten
from rlinfer.policies import Policy


class Features(ABC):
    """The vectors ξ and U of one policy on one basis.

    U(x) is ΠᵀF(x). F keeps apart what the data support and what they do not, and its last entry is
    for a state that has no data at all. Π is not known until after the pass over the rows.
    """

    basis: Basis
    policy: Policy
    constant: Floats
    """The coefficients of the function 1."""

    @property
    def pools_actions(self) -> bool:
        """Whether one slot serves all the actions, so that the equation is for V."""
        return self.policy.is_identity and not self.basis.doses

    def slot_of(self, actions: Ints) -> Ints:
        """Return the slot of each action."""
        return np.zeros_like(actions) if self.pools_actions else actions

    def slot_weights(self, states: States) -> Floats:
        """Return the weight that the policy's choice puts on each slot, for each state.

        A row is all zero if the policy needs the state's natural action, and that is not known.
        """
        if self.pools_actions:
            return np.ones((len(states), 1))
        return self.policy.on(states).by_code(len(states.space.actions))

    def mean_action(self, states: States) -> Floats:
        """Return the policy's choice as numbers: the `slot_weights`, and then any mean doses."""
        return self.slot_weights(states)

    @property
    @abstractmethod
    def xi_key(self) -> Hashable:
        """What is equal for all the policies that have this ξ, so that they can share its sums."""

    @abstractmethod
    def xi(self, chunk: Transitions) -> Any:
        """Return the matrix with ξ for each transition as a row."""

    def Z(self, chunk: Transitions) -> Operator:
        """Return the matrix with the paper's instrument, ξ times the sampling weight, as rows."""
        xi = self.xi(chunk)
        weight = np.reshape(chunk.weight, (-1, 1))

        def transposed_times(X: Matrix) -> Matrix:
            if isinstance(X, Unwritten):
                return X.summed_with_xi(chunk.weight)
            return xi.T @ (weight * X)

        return Operator(lambda d: weight * (xi @ d), transposed_times)

    @abstractmethod
    def F(self, states: States) -> Any:
        """Return the matrix with F(x) for each state as a row."""

    def F_next(self, chunk: Transitions) -> Matrix:
        """Return the matrix with F(X′) for each transition as a row, or zeros if there is none."""
        F = self.F(chunk.states)
        has_next = chunk.has_next[:, None]
        return Operator(
            times=lambda v: (F @ v)[chunk.following] * has_next,
            transposed_times=lambda z: F.T @ chunk.at_next_states(z),
        )

    @abstractmethod
    def F_columns(self, states: States) -> Any:
        """Return the transpose of `F`, written out."""

    @abstractmethod
    def xi_columns(self, states: States, action: int) -> Any:
        """Return ξ(x, `action`) for each state as a column, or zeros where there are no data."""

    @abstractmethod
    def gram(self, chunk: Transitions, weight: Floats | float) -> Any:
        """Return Σ weight·ξξᵀ."""

    @abstractmethod
    def cross(self, chunk: Transitions, weight: Floats) -> Any:
        """Return Σ weight·ξF(X′)ᵀ."""

    @abstractmethod
    def Pi(self, pooled: Floats | None) -> Any:
        """Return Π, given the mean of ξ; without it, the Π that keeps only what is supported."""

    @abstractmethod
    def leverage(self, S: Any, chunk: Transitions, discount: Floats) -> Floats:
        """Return DᵀS⁻¹ξ for each transition, with this `discount` in D."""

    @abstractmethod
    def names(self) -> list[tuple[int, str]]:
        """Name each coefficient by its slot and its function."""

    def identified(self) -> Bools:
        """Whether the data determine each coefficient."""
        return np.ones(len(self.constant), dtype=bool)

    def knowing(self, G: Any) -> "Features":
        """Return features that allow for the gaps that G shows in the data, or else these."""
        return self


@dataclass(frozen=True)
class Shares:
    """A policy's probabilities, split by whether positivity holds for them in the data.

    Attributes
    ----------
    supported : array of shape (states, slots)
        The probabilities of the actions that have data.
    moved : array of shape (states, slots)
        The rest, where it has been moved to.
    no_data : array of shape (states,)
        What had nowhere to go.
    """

    supported: Floats
    moved: Floats
    no_data: Floats

    @classmethod
    def of(cls, probabilities: Floats, rows: Floats) -> "Shares":
        """Apply the rule for actions without data, given how many `rows` each has in each state.

        Their probability is moved to the state's other actions, in proportion to those rows. A
        state that has no data at all takes the mean of Q over all the transitions.
        """
        unsupported = (probabilities * (rows == 0)).sum(axis=1)
        total = rows.sum(axis=1)
        return cls(
            supported=probabilities * (rows > 0),
            moved=rows * (unsupported / np.where(total > 0, total, 1.0))[:, None],
            no_data=unsupported * (total == 0),
        )
