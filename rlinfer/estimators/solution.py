"""What a solved Bellman equation offers, whether its basis is a sieve or a table.

With ξ = Φ(X) in action A's block, U(x) the blocks π(a|x)Φ(x), and D = ξ − g·U(X′), the
equation is Sβ = ΣξY for S = ΣξDᵀ. The behaviour's equation has one block, and so solves for V.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rlinfer.arrays import Floats
from rlinfer.design.basis import Basis, Cells
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.policies import Policy

# Gives each transition a weight in the equation's sums, as when a density ratio is fitted.
Weigh = Callable[[Transitions], Floats]


@dataclass(frozen=True)
class Loadings:
    """Rows u, dense or sparse, that give estimates uᵀβ.

    In `supported`, whatever falls on a state and action without data is left out. In `full`
    it is moved to those with data.
    """

    full: Any
    supported: Any


class Solution(ABC):
    """The coefficients `beta` for one policy, or for the behaviour if `policy` is None.

    `reach` holds the coefficients that the reward 1 − g would have with nothing moved, so that
    a supported loading times `reach` is the share of the policy's future that has data.
    """

    basis: Basis | Cells
    policy: Policy | None
    gamma: float
    beta: Floats
    reach: Floats

    @abstractmethod
    def loadings(self, states: States, action: int | None = None) -> Loadings:
        """Return U(x) for each state, or ξ(x, `action`)."""

    @abstractmethod
    def total_loading(self, states: States) -> Loadings:
        """Return the sum of U(x) over the states, as one row."""

    @abstractmethod
    def values(self, states: States) -> Floats:
        """Return V(x) for each state."""

    @abstractmethod
    def dual(self, loadings: Any) -> Floats:
        """Return S⁻ᵀu for each row u, as columns."""

    @abstractmethod
    def instrumented(self, chunk: Transitions, columns: Floats) -> Floats:
        """Return ξᵀ times `columns`: Q(X, A) for β, and the weights w for a dual."""

    @abstractmethod
    def leverage(self, chunk: Transitions) -> Floats:
        """Return h = DᵀS⁻¹ξ for each transition."""

    @abstractmethod
    def gradient(self, chunk: Transitions, columns: Floats) -> Floats:
        """Return ΣzDᵀ, with one row for each column z."""

    @abstractmethod
    def terms(self) -> list[tuple[int, str]]:
        """Name each coefficient by its block and its function."""

    def residuals(self, chunk: Transitions) -> Floats:
        """Return e = Y + g·V(X′) − Q(X, A)."""
        ahead = self.gamma * chunk.continues * self.values(chunk.states)[chunk.following]
        residuals: Floats = (
            chunk.reward + ahead - self.instrumented(chunk, self.beta[:, None])[:, 0]
        )
        return residuals
