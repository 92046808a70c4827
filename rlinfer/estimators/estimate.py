"""An estimate is a value and its influence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.estimators.reference import Reference
from rlinfer.estimators.solution import Loadings, Solution

_LEAST_UNEXPLAINED = 0.05


@dataclass(frozen=True)
class Terms:
    """Each transition's weight w and influence ψ, with a column for each estimate."""

    weights: Floats
    influence: Floats


class Estimate(Protocol):
    """What every estimator returns. Standard errors and tests are computed from this alone."""

    @property
    def value(self) -> float: ...

    @property
    def support(self) -> float:
        """The share of the policy's discounted future that the data cover."""

    def terms(self, chunk: Transitions, cov_type: str) -> Terms: ...

    def deviations(self, starts: States) -> Floats:
        """Return how far each starting state moves the estimate, times their number."""


@dataclass(frozen=True)
class Piece:
    """A solution, its `share` in a value function, and the `rows` it was fitted on (or all).

    `subjects` is set if those are some of the subjects, whose residuals then sum to about zero.
    """

    solution: Solution
    share: float = 1.0
    rows: Callable[[Transitions], Bools] | None = None
    subjects: int | None = None

    def terms(self, chunk: Transitions, dual: Floats, cov_type: str) -> Terms:
        if self.rows is None:
            return self._own_terms(chunk, dual, cov_type)
        weights, influence = np.zeros((2, len(chunk), dual.shape[1]))
        if (rows := self.rows(chunk)).any():
            own = self._own_terms(chunk.take(rows), dual, cov_type)
            weights[rows], influence[rows] = own.weights, own.influence
        return Terms(weights, influence)

    def _own_terms(self, chunk: Transitions, dual: Floats, cov_type: str) -> Terms:
        weights = self.share * self.solution.instrumented(chunk, dual)
        residuals = self.solution.residuals(chunk)
        if cov_type == "HC2":
            residuals /= np.sqrt(np.maximum(1 - self.solution.leverage(chunk), _LEAST_UNEXPLAINED))
        elif cov_type == "cluster" and self.subjects is not None:
            residuals *= np.sqrt(self.subjects / max(self.subjects - 1, 1))
        return Terms(weights, weights * residuals[:, None])


def joint_terms(
    pieces: Sequence[Piece], duals: Sequence[Floats], chunk: Transitions, cov_type: str
) -> Terms:
    each = [piece.terms(chunk, dual, cov_type) for piece, dual in zip(pieces, duals, strict=True)]
    if len(each) == 1:
        return each[0]
    weights: Any = sum(terms.weights for terms in each)
    influence: Any = sum(terms.influence for terms in each)
    return Terms(weights, influence)


@dataclass(frozen=True)
class SieveEstimate:
    """A weighted sum of solved value functions, averaged over a reference."""

    pieces: tuple[Piece, ...]
    duals: tuple[Floats, ...]
    value: float
    support: float

    @classmethod
    def combine(cls, parts: Sequence["SieveEstimate"], pieces: Sequence[Piece]) -> "SieveEstimate":
        """Join estimates of one piece each, giving them the shares and rows of `pieces`."""
        shares = np.array([piece.share for piece in pieces])
        value = shares @ [part.value for part in parts]
        support = np.average([part.support for part in parts], weights=np.abs(shares))
        return cls(tuple(pieces), tuple(part.duals[0] for part in parts), value, support)

    @property
    def solution(self) -> Solution:
        """The solution of a fixed policy, which has one piece."""
        (piece,) = self.pieces
        return piece.solution

    def terms(self, chunk: Transitions, cov_type: str) -> Terms:
        return joint_terms(self.pieces, self.duals, chunk, cov_type)

    def deviations(self, starts: States) -> Floats:
        values: Any = sum(piece.share * piece.solution.values(starts) for piece in self.pieces)
        deviations: Floats = values - self.value
        return deviations


def average(solutions: Sequence[Solution], reference: Reference) -> list[SieveEstimate]:
    """Average each solution's value function over the reference, in one pass."""
    if not solutions:
        return []
    totals: list[Loadings] = reference.total(
        lambda states: [solution.total_loading(states) for solution in solutions]
    )
    return [
        SieveEstimate(
            pieces=(Piece(solution),),
            duals=(solution.dual(total.full / reference.size),),
            value=float(total.full[0] @ solution.beta) / reference.size,
            support=float(total.supported[0] @ solution.reach) / reference.size,
        )
        for solution, total in zip(solutions, totals, strict=True)
    ]
