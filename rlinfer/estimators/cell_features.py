"""The features of a discrete state: a sparse indicator for each cell and option that occurred."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Floats, Ints
from rlinfer.design import Cells, Sample, States, Transitions
from rlinfer.estimators.features import Features, Shares
from rlinfer.estimators.matrices import DiagonalGram, SparseSystem
from rlinfer.policies import Policy


class CellFeatures(Features):
    """F(x) marks the cell of x, so Π holds the policy, which must depend on the cell alone."""

    basis: Cells

    def __init__(self, cells: Cells, policy: Policy, examples: States, counts: Any) -> None:
        self.basis, self.policy = cells, policy
        options = policy.options(np.arange(counts.shape[1]))
        rows = (counts @ _indicators(options, options[-1] + 1)).toarray()
        self.options, self.keys = rows.shape[1], np.flatnonzero(rows)
        self.cell, self.slot = np.divmod(self.keys, self.options)
        self.constant = np.ones(len(self.keys))
        shares = Shares.of(policy.probabilities(examples), rows)
        self.supported = shares.supported.ravel()[self.keys]
        self.share = self.supported + shares.moved.ravel()[self.keys]
        self.column = np.where(np.append(shares.no_data, 1) > 0, cells.size, range(cells.size + 1))

    @classmethod
    def of(cls, cells: Cells, sample: Sample, policies: Sequence[Policy]) -> list["CellFeatures"]:
        """Count the rows of each cell and action, and find an example of each cell."""
        examples, counts = zip(*sample.parts.collect(partial(_survey, cells)), strict=True)
        states = States.concatenate(examples)
        states = states.take(np.unique(cells.cells(states), return_index=True)[1])
        return [cls(cells, policy, states, sum(counts[1:], counts[0])) for policy in policies]

    def xi(self, chunk: Transitions) -> Any:
        return self._of_pairs(self.basis.cells(chunk.states)[chunk.current], chunk.action)

    def F(self, states: States) -> Any:
        return _indicators(self._columns(states), len(self.column))

    def F_columns(self, states: States) -> Any:
        return self.F(states).T

    def xi_columns(self, states: States, action: int) -> Any:
        return self._of_pairs(self.basis.cells(states), np.full(len(states), action)).T

    def gram(self, chunk: Transitions, weight: Floats | float) -> DiagonalGram:
        return DiagonalGram(self.xi(chunk).T @ (weight * np.ones(len(chunk))))

    def cross(self, chunk: Transitions, weight: Floats) -> Any:
        xi, following = self.xi(chunk), self._columns(chunk.states)[chunk.following]
        shape = len(self.keys), len(self.column)
        return sparse.csr_array((xi.data * weight, (xi.indices, following)), shape)

    def Pi(self, pooled: Floats | None) -> Any:
        pairs = np.arange(len(self.keys))
        entries = (self.supported, 0.0 * pairs) if pooled is None else (self.share, pooled)
        where = np.append(self.cell, 0 * pairs + self.basis.size), np.tile(pairs, 2)
        Pi = sparse.csr_array((np.concatenate(entries), where), (len(self.column), len(pairs)))
        Pi.eliminate_zeros()
        return Pi

    def leverage(self, S: SparseSystem, chunk: Transitions, discount: Floats) -> Floats:
        """Where M was too large to invert, it counts a row's own cell alone."""
        pair, inverse = self.xi(chunk).indices, S.inverse
        scale: Floats = S.scale.diagonal()[pair]
        if inverse is None:
            return scale
        no_data = self.basis.size
        pooled = S.Pi[[no_data]].toarray()[0]

        def visits(start: Ints, pair: Ints) -> Any:
            """The expected discounted visits to each `pair` from each `start`: M⁻¹Π."""
            direct = inverse[start, self.cell[pair]] * self.share[pair]
            return direct + inverse[start, no_data] * pooled[pair]

        met, position = np.unique(pair, return_inverse=True)
        step = S.step[met].tocoo()
        returns = np.bincount(step.row, step.data * visits(step.col, met[step.row]), len(met))
        onward = visits(self._columns(chunk.states)[chunk.following], pair)
        return np.asarray(scale * (1 + returns[position] - discount * onward))

    def names(self) -> list[tuple[int, str]]:
        labels = self.basis.labels
        return [(int(slot), labels[cell]) for slot, cell in zip(self.slot, self.cell, strict=True)]

    def _columns(self, states: States) -> Ints:
        return self.column[self.basis.cells(states)]

    def _of_pairs(self, cells: Ints, actions: Ints) -> Any:
        """Transitions that were held out of the fit may have a pair that it never met."""
        keys = cells * self.options + self.policy.options(actions)
        pair = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return _indicators(pair, len(self.keys), self.keys[pair] == keys)


def _indicators(columns: Ints, width: int, values: Any = 1.0) -> Any:
    entries = values * np.ones(len(columns)), columns, np.arange(len(columns) + 1)
    return sparse.csr_array(entries, (len(columns), width))


def _survey(cells: Cells, part: Transitions) -> tuple[States, Any]:
    own = cells.cells(part.states)[part.current]
    shape = cells.size, len(part.states.space.actions)
    counts = sparse.csr_array((part.weight * np.ones(len(part)), (own, part.action)), shape)
    return part.states.take(part.current[np.unique(own, return_index=True)[1]]), counts
