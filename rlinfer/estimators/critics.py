"""The Q-functions that DRL and AIPW correct, and what stands in for an unseen next state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.design import States, Transitions, add_up
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.features import Features
from rlinfer.estimators.matrices import Operator
from rlinfer.estimators.sieve import Solution


class Critic(Protocol):
    """Q and V, with V(x) = Σ π(a|x)·Q(x, a) in every state, whether or not it had data."""

    def values(self, states: States) -> Floats: ...

    def taken(self, chunk: Transitions) -> Floats:
        """Return Q(X, A) for each transition."""


@dataclass(frozen=True)
class SieveCritic:
    solution: Solution

    @classmethod
    def of(cls, estimate: Estimate) -> "SieveCritic":
        return cls(estimate.summands[0].source.solution)

    def values(self, states: States) -> Floats:
        return self.solution.values(states)

    def taken(self, chunk: Transitions) -> Floats:
        return self._xi(chunk) @ self.solution.beta

    def imbalance(self, rows: Transitions, here: Floats, w: Floats, onward: Floats) -> Floats:
        """Return the u for which Σ here·V(X) − w·Q(X, A) + onward·V(X′) is uᵀβ."""
        U, used = self.solution.equation.U, np.flatnonzero((here != 0) | (w != 0) | (onward != 0))

        def of_chunk(chunk: Transitions, columns: Floats) -> Floats:
            size = len(chunk.states)
            on_states = np.bincount(chunk.current, columns[:, 0], size)
            on_states += np.bincount(chunk.following, columns[:, 2], size)
            return U(chunk.states).T @ on_states - self._xi(chunk).T @ columns[:, 1]

        columns = np.column_stack([here, w, onward])[used]
        zero = np.zeros(len(self.solution.beta))
        return add_up([zero, *(of_chunk(*pair) for pair in pieces(rows.take(used), columns))])

    def error_of(self, u: Floats, rows: Transitions) -> tuple[Floats, Floats]:
        """Return the influence on uᵀβ, and the weight in it, of the rows that it was fitted to."""
        found = list(map(self.solution.functional(u[:, None]).contribution, rows.chunks()))
        influence = np.concatenate([item.influence[:, 0] for item in found])
        return influence, np.concatenate([item.weight[:, 0] for item in found])

    def _xi(self, chunk: Transitions) -> Operator:
        """Return ξ, or where the fit never met the action in the state, what stands in for it."""
        equation = self.solution.equation
        features, Pi, kept = equation.features, equation.Pi, equation.Pi_supported
        xi, F, one = features.xi(chunk), features.F(chunk.states), features.constant
        lost = (1 - F @ (kept @ one))[chunk.current]
        unmet = lost > 1e-6
        for action in np.unique(chunk.action[unmet]):
            at = np.flatnonzero(unmet & (chunk.action == action))
            unmet[at] = (
                features.xi_columns(chunk.states.take(chunk.current[at]), action).T @ one == 0
            )
        if not unmet.any():
            return Operator(lambda beta: xi @ beta, lambda z: xi.T @ z)
        F = features.F(chunk.here)
        met, scale = ~unmet[:, None], (unmet / np.maximum(lost, 1e-6))[:, None]

        def transposed_times(z: Floats) -> Floats:
            moved = F.T @ (scale * z)
            return np.asarray(xi.T @ (met * z) + Pi.T @ moved - kept.T @ moved)

        return Operator(
            lambda beta: met * (xi @ beta) + scale * (F @ (Pi @ beta - kept @ beta)),
            transposed_times,
        )


class Unseen:
    """The regression of V(X′) on ξ and the reward, over the rows that went on and were seen.

    It is the sieve's imputation, for a V of any kind. Where no such row covers ξ, it is their mean.
    """

    def __init__(self, features: Features, rows: Transitions) -> None:
        self.features, self.rows, self.seen = features, rows, 1.0 * rows.has_next
        self.shares = self.seen / max(self.seen.sum(), 1.0)
        gram = add_up(features.gram(*pair) for pair in pieces(rows, self.seen))
        self.inverse = gram.pseudo_inverse
        reward = (rows.reward - self.shares @ rows.reward) / (np.ptp(rows.reward) or 1.0)
        rest = reward - self._projected(self.seen * reward)
        size = self.seen @ rest**2
        self.rest = rest / np.sqrt(size) if size > 1e-10 * self.seen.sum() else 0 * rest

    def fitted(self, ahead: Floats) -> Floats:
        """Return the regression's value on every row, given V(X′) on the seen ones."""
        mean = self.shares @ ahead
        return np.asarray(mean + self._smoothed(self.seen * (ahead - mean)))

    def pull(self, weights: Floats) -> Floats:
        """Return the weights on the seen rows' V(X′) that give Σ weights·fitted."""
        pull = self.seen * self._smoothed(weights)
        return np.asarray(pull + (weights.sum() - pull.sum()) * self.shares)

    def _smoothed(self, z: Floats) -> Floats:
        return np.asarray(self._projected(z) + self.rest * (self.rest @ z))

    def _projected(self, z: Floats) -> Floats:
        xi = self.features.xi
        slopes = self.inverse @ add_up(xi(chunk).T @ own for chunk, own in pieces(self.rows, z))
        return by_chunk(self.rows, lambda chunk: xi(chunk) @ slopes)


def by_chunk(rows: Transitions, function: Callable[[Transitions], Floats]) -> Floats:
    return np.concatenate([function(chunk) for chunk in rows.chunks()])


def pieces(rows: Transitions, values: Floats) -> Iterator[tuple[Transitions, Floats]]:
    """Yield each chunk with its own part of `values`."""
    start = 0
    for chunk in rows.chunks():
        yield chunk, values[start : (start := start + len(chunk))]


def values_at(critic: Critic, states: States) -> Floats:
    return np.concatenate([critic.values(some) for some in states.chunks()])
