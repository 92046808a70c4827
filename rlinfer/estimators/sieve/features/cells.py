"""The features of a policy on a table: a sparse indicator for each cell and slot that occurred."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis import Cells
from rlinfer.basis.moments import CellRows
from rlinfer.data import Sample, States, Transitions
from rlinfer.estimators.sieve.features.protocol import Features, Shares
from rlinfer.estimators.sieve.features.traps import CellGraph
from rlinfer.linalg.matrices import DiagonalGram, SparseSystem
from rlinfer.policies import Policy


@dataclass(frozen=True, eq=False)
class Pairs:
    """The pairs that occurred of so many `cells` and `slots`. Each has a coefficient.

    Their `keys` are sorted, and `rows` has the total weight of each.
    """

    cells: int
    slots: int
    keys: Ints
    rows: Floats

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def cell(self) -> Ints:
        """The cell of each pair."""
        return self.keys // self.slots

    @cached_property
    def slot(self) -> Ints:
        """The slot of each pair."""
        return self.keys % self.slots

    def find(self, cells: Ints, slots: Ints) -> tuple[Ints, Bools]:
        """Return the pair of each cell and slot, or any if there is none; and whether there is."""
        keys = cells * self.slots + slots
        pair = self._by_key.take(keys)
        return pair, self.keys.take(pair) == keys

    @cached_property
    def _by_key(self) -> Ints:
        """The pair for each key, with room for a state that is in no cell."""
        pairs = np.zeros((self.cells + 1) * self.slots, dtype=np.int32)
        pairs[self.keys] = np.arange(len(self))
        return pairs


class TableFeatures(Features):
    """Features whose ξ marks the transition's own among some `pairs`."""

    basis: Cells

    def __init__(self, policy: Policy, survey: "Survey") -> None:
        self.basis = survey.cells
        self.policy = policy
        self.pairs = survey.pooled_pairs if self.pools_actions else survey.pairs
        self.constant = np.ones(len(self.pairs))

    @property
    def xi_key(self) -> Pairs:
        """The pairs, which settle ξ."""
        return self.pairs

    def xi(self, chunk: Transitions) -> Any:
        """Return a sparse matrix that marks each transition's pair."""

        def marked() -> Any:
            return self._of_pairs(self.basis.cells(chunk.states)[chunk.current], chunk.action)

        return chunk.cached(self.pairs, marked)

    def F_columns(self, states: States) -> Any:
        """Return the transpose of `F`, which is sparse too."""
        return self.F(states).T

    def xi_columns(self, states: States, action: int) -> Any:
        """Return a sparse column for each state, which marks its pair with `action`."""
        return self._of_pairs(self.basis.cells(states), np.full(len(states), action)).T

    def gram(self, chunk: Transitions, weight: Floats | float) -> DiagonalGram:
        """Return the total weight of each pair."""
        xi = self.xi(chunk)
        return DiagonalGram(CellRows(xi.indices, len(self.pairs)).totals(xi.data * weight))

    @abstractmethod
    def F_following(self, chunk: Transitions) -> Any:
        """Return F at each transition's following state, which is its own if it has no next."""

    def leverage(self, S: SparseSystem, chunk: Transitions, discount: Floats) -> Floats:
        """Return DᵀS⁻¹ξ for each transition."""
        return S.leverage(self.xi(chunk).indices, self.F_following(chunk), discount)

    def names(self) -> list[tuple[int, str]]:
        """Name each coefficient by its slot and its cell."""
        labels = self.basis.labels
        each = zip(self.pairs.slot, self.pairs.cell, strict=True)
        return [(int(slot), labels[cell]) for slot, cell in each]

    def _of_pairs(self, cells: Ints, actions: Ints) -> Any:
        """Mark each cell and action's pair, or none if a held-out row has a new one."""
        pair, has_occurred = self.pairs.find(cells, self.slot_of(actions))
        return _indicators(pair, len(self.pairs), has_occurred)


class CellFeatures(TableFeatures):
    """Features whose F(x) marks the cell of x. The policy must depend on the cell alone.

    Π holds the policy, and `share` is its probability of each pair in that pair's cell.
    """

    def __init__(self, policy: Policy, survey: "Survey") -> None:
        super().__init__(policy, survey)
        graph = survey.graph
        pair, _ = self.pairs.find(graph.cell, self.slot_of(graph.action))
        rows = self.pairs.rows.copy()
        while True:
            self._share_out(survey.examples, rows)
            trapped = graph.trapped(taken=self.share[pair] > 0, usable=rows[pair] > 0)
            if not trapped.any():
                break
            rows[pair[trapped]] = 0.0

    def F(self, states: States) -> Any:
        """Return a sparse matrix that marks each state's cell."""
        return _indicators(self._columns(states), len(self.column))

    def cross(self, chunk: Transitions, weight: Floats) -> Any:
        """Return the weight that leads from each pair to each cell, as a sparse matrix."""
        xi = self.xi(chunk)
        following = self._columns(chunk.states)[chunk.following]
        rows = CellRows(xi.indices, len(self.pairs))
        return rows.cross(xi.data * weight, following, len(self.column))

    def Pi(self, pooled: Floats | None) -> Any:
        """Return the probability of each pair in each cell, as a sparse matrix."""
        pairs = np.arange(len(self.pairs))
        if pooled is None:
            entries = np.append(self.supported, np.zeros(len(pairs)))
        else:
            entries = np.append(self.share, pooled)
        # Each pair has an entry in its own cell's row, and one in the row for having no data.
        rows = np.append(self.pairs.cell, np.full(len(pairs), self.basis.size))
        Pi = sparse.csr_array((entries, (rows, np.tile(pairs, 2))), (len(self.column), len(pairs)))
        Pi.eliminate_zeros()
        return Pi

    def F_following(self, chunk: Transitions) -> Any:
        """Return a sparse matrix that marks the cell of each transition's following state."""
        return _indicators(self._columns(chunk.states)[chunk.following], len(self.column))

    def _share_out(self, examples: States, rows: Floats) -> None:
        """Apply the rule for actions without data, given the `rows` of each pair."""
        supported = []
        moved = []
        no_data = []
        first = 0
        for states in examples.chunks():
            start, stop = np.searchsorted(self.pairs.cell, [first, first + len(states)])
            at = self.pairs.cell[start:stop] - first, self.pairs.slot[start:stop]
            table = np.zeros((len(states), self.pairs.slots))
            table[at] = rows[start:stop]
            shares = Shares.of(self.slot_weights(states), table)
            supported.append(shares.supported[at])
            moved.append(shares.moved[at])
            no_data.append(shares.no_data)
            first += len(states)
        self.supported = np.concatenate(supported)
        self.share = self.supported + np.concatenate(moved)
        # A cell without data is sent to F's last entry, as a state outside all the cells is.
        has_no_data = np.append(np.concatenate(no_data) > 0, True)
        self.column = np.where(has_no_data, self.basis.size, np.arange(self.basis.size + 1))

    def _columns(self, states: States) -> Ints:
        return self.column[self.basis.cells(states)]


def _indicators(columns: Ints, width: int, values: Any = 1.0) -> Any:
    entries = values * np.ones(len(columns)), columns, np.arange(len(columns) + 1)
    return sparse.csr_array(entries, (len(columns), width))


@dataclass(frozen=True)
class Survey:
    """An example of each of the `cells`, the `pairs` with each action, and where those led."""

    cells: Cells
    examples: States
    pairs: Pairs
    graph: CellGraph

    @classmethod
    def of(cls, cells: Cells, sample: Sample) -> "Survey":
        """Survey a sample, once."""
        return sample.cached(("survey", cells), partial(cls._of, cells, sample))

    @cached_property
    def pooled_pairs(self) -> Pairs:
        """The pairs if one slot serves all the actions."""
        keys, cell = np.unique(self.pairs.cell, return_inverse=True)
        return Pairs(self.cells.size, 1, keys, _totals(cell, self.pairs.rows))

    @classmethod
    def _of(cls, cells: Cells, sample: Sample) -> "Survey":
        tallies = sample.parts.collect(partial(_Tally.of, cells))
        states = States.concatenate([tally.examples for tally in tallies])
        examples = states.take(np.unique(cells.cells(states), return_index=True)[1])
        keys, link = np.unique(np.concatenate([t.keys for t in tallies]), return_inverse=True)
        rows = _totals(link, np.concatenate([tally.rows for tally in tallies]))
        weights = _totals(link, np.concatenate([tally.weights for tally in tallies]))
        pair_keys, onward = np.divmod(keys, cells.size + 1)
        pair_keys, pair = np.unique(pair_keys, return_inverse=True)
        actions = len(sample.space.actions)
        graph = CellGraph(
            cell=pair_keys // actions,
            action=pair_keys % actions,
            pair=pair,
            onward=onward,
            rows=rows,
            outside=cells.size,
            discount=sample.summary.discount,
            terminal_share=sum(tally.terminal for tally in tallies) / len(sample),
        )
        pairs = Pairs(cells.size, actions, pair_keys, _totals(pair, weights))
        return cls(cells, examples, pairs, graph)


@dataclass(frozen=True)
class _Tally:
    """One partition's share of a survey. Each key is a cell, an action and the next cell."""

    examples: States
    terminal: int
    keys: Ints
    rows: Floats
    weights: Floats

    @classmethod
    def of(cls, cells: Cells, part: Transitions) -> "_Tally":
        cell = cells.cells(part.states)
        own = cell[part.current]
        onward = np.where(part.has_next, cell[part.following], cells.size)
        keys = (own * len(part.states.space.actions) + part.action) * (cells.size + 1) + onward
        # A row with no weight is no data, and must not give its pair a coefficient.
        weights = part.weight * np.ones(len(part))
        is_counted = weights != 0
        distinct, link = np.unique(keys[is_counted], return_inverse=True)
        return cls(
            examples=part.states.take(part.current[np.unique(own, return_index=True)[1]]),
            terminal=int(np.sum(~part.continues)),
            keys=distinct,
            rows=_totals(link, np.ones(len(link))),
            weights=_totals(link, weights[is_counted]),
        )


def _totals(groups: Ints, values: Floats) -> Floats:
    return np.asarray(np.bincount(groups, values), dtype=float)
