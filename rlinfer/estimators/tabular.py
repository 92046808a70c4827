"""Solving Bellman equations on a table of discrete states, with sparse matrices.

There is a coefficient for each state and action that occurred. With n their counts, C the
discounted counts of their next states and Π the policy, S = diag(n) − CΠ, so only the much
smaller matrix M = I − Π·diag(1/n)·C, over states, is ever inverted. One extra state stands for
all those without data; its row of Π holds the shares of all the transitions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lgmres

from rlinfer.arrays import Floats, Ints
from rlinfer.design.basis import Cells
from rlinfer.design.table.sample import Sample
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.errors import RLInferError
from rlinfer.estimators.solution import Loadings, Solution, Weigh
from rlinfer.policies import Policy

# Past this many states M is not inverted, and the leverage counts a row's own cell alone.
MOST_INVERTED = 2_500


@dataclass(frozen=True)
class Counts:
    """For each pair that occurred: its key, its count, its total reward and its next states."""

    pairs: Ints
    rows: Floats
    reward: Floats
    ahead: Any


def solve_on_table(
    sample: Sample,
    table: Cells,
    policies: Sequence[Policy | None],
    gamma: float,
    ridge: float,
    weigh: Weigh | None,
) -> list[Solution]:
    """Solve for policies that depend on the state through its cell alone."""
    examples = States.concatenate(sample.parts.collect(partial(_examples, table)))
    examples = examples.take(np.unique(table.cells(examples), return_index=True)[1])
    counts: dict[int, Counts] = {}
    solutions: list[Solution] = []
    for policy in policies:
        shares = np.ones((table.size, 1)) if policy is None else policy.probabilities(examples)
        blocks = shares.shape[1]
        if blocks not in counts:
            counts[blocks] = _count(sample, table, blocks, weigh)
        solutions.append(TableSolution(table, counts[blocks], policy, shares, gamma, ridge))
    return solutions


def _examples(table: Cells, part: Transitions) -> States:
    first = np.unique(table.cells(part.states)[part.current], return_index=True)[1]
    return part.states.take(part.current[first])


def _keys(table: Cells, blocks: int, chunk: Transitions) -> Ints:
    keys: Ints = table.cells(chunk.states)[chunk.current] * blocks + chunk.action % blocks
    return keys


def _count(sample: Sample, table: Cells, blocks: int, weigh: Weigh | None) -> Counts:
    def tally(part: Transitions) -> Any:
        """One sparse row for each pair: its next states, then its count and its total reward."""
        keys, ahead = _keys(table, blocks, part), table.cells(part.states)[part.following]
        columns = [ahead, *(np.full(len(part), table.size + extra) for extra in (1, 2))]
        weight = np.ones(len(part)) if weigh is None else weigh(part)
        values = np.concatenate([weight * part.continues, weight, weight * part.reward])
        shape = table.size * blocks, table.size + 3
        return sparse.csr_array((values, (np.tile(keys, 3), np.concatenate(columns))), shape)

    first, *others = sample.parts.collect(tally)
    total = sum(others, first)
    rows, reward = total[:, -2:].toarray().T
    pairs = np.flatnonzero(rows)
    return Counts(pairs, rows[pairs], reward[pairs], total[pairs][:, :-2])


class TableSolution(Solution):
    def __init__(
        self,
        table: Cells,
        counts: Counts,
        policy: Policy | None,
        shares: Floats,
        gamma: float,
        ridge: float,
    ) -> None:
        self.table, self.pairs, self.policy, self.gamma = table, counts.pairs, policy, gamma
        self.basis = table
        self.blocks, size, rows = shares.shape[1], table.size, counts.rows
        self.state, self.block = np.divmod(counts.pairs, self.blocks)
        supported = shares[self.state, self.block]
        lost = 1 - np.bincount(self.state, supported)[self.state]
        lost[lost < 1e-12] = 0.0
        self.share = supported + lost * rows / np.bincount(self.state, rows)[self.state]
        self.pooled = rows / rows.sum()
        self.full, self.supported = self._policy(self.share, 1.0), self._policy(supported, 0.0)
        self.scale = 1 / ((1 + ridge) * rows)
        # Nλ·Cov(ξ) shrinks each pair towards the pooled mean, which is the extra state's value.
        where = np.arange(len(rows)), np.full(len(rows), size)
        shrunk = sparse.csr_array((ridge * rows, where), counts.ahead.shape)
        self.step = (sparse.diags_array(self.scale) @ (gamma * counts.ahead + shrunk)).tocsr()
        self.system = _System(self.full @ self.step)
        self.beta = self._solve(self.system, self.full, self.step, self.scale * counts.reward)
        self.reach = np.ones(len(rows))
        if gamma > 0 and (lost.any() or counts.ahead[:, [size]].sum()):
            step = sparse.diags_array(1 / rows) @ (gamma * counts.ahead)
            system = _System(self.supported @ step)
            self.reach = self._solve(system, self.supported, step, 1 - step.sum(axis=1))

    def loadings(self, states: States, action: int | None = None) -> Loadings:
        cells = self.table.cells(states)
        if action is None:
            return Loadings(self.full[cells], self.supported[cells])
        chosen = self._policy((self.block == action).astype(float), 0.0)[cells]
        return Loadings(chosen, chosen)

    def total_loading(self, states: States) -> Loadings:
        counts = np.bincount(self.table.cells(states), minlength=self.table.size + 1)[None]
        return Loadings(counts @ self.full, counts @ self.supported)

    def values(self, states: States) -> Floats:
        values: Floats = (self.full @ self.beta)[self.table.cells(states)]
        return values

    def dual(self, loadings: Any) -> Floats:
        columns = (loadings.toarray() if sparse.issparse(loadings) else loadings).T
        visits = self.system.solve(self.step.T @ columns, transposed=True)
        dual: Floats = self.scale[:, None] * (columns + self.full.T @ visits)
        return dual

    def instrumented(self, chunk: Transitions, columns: Floats) -> Floats:
        pair = self._pair(chunk)
        # Transitions that were held out of the fit may have a pair that it never met.
        met = self.pairs[pair] == _keys(self.table, self.blocks, chunk)
        return np.where(met[:, None], columns[pair], 0.0)

    def leverage(self, chunk: Transitions) -> Floats:
        pair = self._pair(chunk)
        if self.system.inverse is None:
            return self.scale[pair]
        back = self._returns(self.table.cells(chunk.states)[chunk.following], pair)
        leverage: Floats = self.scale[pair] * (
            self._own[pair] - self.gamma * chunk.continues * back
        )
        return leverage

    def gradient(self, chunk: Transitions, columns: Floats) -> Floats:
        here = np.zeros((len(self.pairs), columns.shape[1]))
        ahead = np.zeros((self.table.size + 1, columns.shape[1]))
        np.add.at(here, self._pair(chunk), columns)
        discounted = self.gamma * chunk.continues[:, None] * columns
        np.add.at(ahead, self.table.cells(chunk.states)[chunk.following], discounted)
        gradient: Floats = (here - self.full.T @ ahead).T
        return gradient

    def terms(self) -> list[tuple[int, str]]:
        labels = self.table.labels
        return [(int(b), labels[s]) for s, b in zip(self.state, self.block, strict=True)]

    def _policy(self, shares: Floats, pooled: float) -> Any:
        pairs, size = np.arange(len(shares)), self.table.size
        where = np.concatenate([self.state, np.full(len(pairs), size)]), np.tile(pairs, 2)
        values = np.concatenate([shares, pooled * self.pooled])
        matrix = sparse.csr_array((values, where), (size + 1, len(pairs)))
        matrix.eliminate_zeros()
        return matrix

    @staticmethod
    def _solve(system: "_System", policy: Any, step: Any, reward: Floats) -> Floats:
        beta: Floats = reward + step @ system.solve((policy @ reward)[:, None])[:, 0]
        return beta

    def _pair(self, chunk: Transitions) -> Ints:
        at = np.searchsorted(self.pairs, _keys(self.table, self.blocks, chunk))
        return np.minimum(at, len(self.pairs) - 1)

    def _returns(self, state: Ints, pair: Ints) -> Floats:
        """Return the expected discounted visits to each `pair` from each `state`: (M⁻¹Π)."""
        inverse: Any = self.system.inverse
        direct = inverse[state, self.state[pair]] * self.share[pair]
        visits: Floats = direct + inverse[state, -1] * self.pooled[pair]
        return visits

    @cached_property
    def _own(self) -> Floats:
        """The expected discounted visits to each pair from itself."""
        step = self.step.tocoo()
        later = step.data * self._returns(step.col, step.row)
        return 1.0 + np.bincount(step.row, later, minlength=len(self.pairs))


class _System:
    """The matrix I − P, for a sparse matrix P of discounted transition probabilities."""

    def __init__(self, transitions: Any) -> None:
        self.matrix = sparse.eye_array(transitions.shape[0], format="csr") - transitions
        small = transitions.shape[0] <= MOST_INVERTED
        self.inverse = np.linalg.inv(self.matrix.toarray()) if small else None

    def solve(self, columns: Floats, transposed: bool = False) -> Floats:
        if self.inverse is not None:
            solved: Floats = (self.inverse.T if transposed else self.inverse) @ columns
            return solved
        matrix = self.matrix.T if transposed else self.matrix
        solutions = [
            lgmres(matrix, column, rtol=1e-12, atol=0, maxiter=5_000) for column in columns.T
        ]
        if any(failed for _, failed in solutions):
            raise RLInferError(
                "The equation over this many discrete states could not be solved accurately. "
                "Lower `gamma`, or group the states."
            )
        return np.column_stack([solution for solution, _ in solutions])
