"""A policy that reads the natural action, on a table of cells, with every matrix kept sparse."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Floats, Ints
from rlinfer.basis import Cells
from rlinfer.data import Sample, States, Transitions
from rlinfer.estimators.sieve.features.cells import Survey, TableFeatures
from rlinfer.estimators.sieve.features.natural_regression import (
    NaturalRegressors,
    NextActions,
    RegressorSums,
    lacks_next_action,
    shows_next_action,
)
from rlinfer.linalg.matrices import Cross, DiagonalGram, SparseSystem, joined, stacked
from rlinfer.linalg.packing import Packed
from rlinfer.policies import Policy


class ChoiceFeatures(TableFeatures):
    """Features whose F(x) holds what the policy chooses, since the cell does not settle that.

    F has an entry for each pair, then one for each cell, and last the one for having no data. A
    cell's entry takes the weight of the actions that were never taken there. Π moves that to the
    cell's pairs in proportion to their rows, by the rule of `Shares`.
    """

    def __init__(self, policy: Policy, survey: Survey) -> None:
        super().__init__(policy, survey)
        self.width = len(self.pairs) + self.basis.size + 1
        self._cell_rows = np.bincount(self.pairs.cell, self.pairs.rows, self.basis.size + 1)

    def F(self, states: States) -> Any:
        """Return a sparse matrix with the policy's weights in each state as a row."""

        def placed() -> Any:
            weights = self.slot_weights(states)
            state, slot = np.divmod(np.flatnonzero(weights != 0), weights.shape[1])
            cell = self.basis.cells(states)[state]
            pair, has_occurred = self.pairs.find(cell, slot)
            moved = np.where(self._cell_rows[cell] > 0, len(self.pairs) + cell, self.width - 1)
            ends = np.append(0, np.bincount(state, minlength=len(states)).cumsum())
            entries = weights[state, slot], np.where(has_occurred, pair, moved), ends
            return sparse.csr_array(entries, (len(states), self.width))

        return states.cached(self, placed)

    def F_following(self, chunk: Transitions) -> Any:
        """Return F at each transition's following state."""
        return chunk.cached((self, "following"), lambda: self.F(chunk.states)[chunk.following])

    def cross(self, chunk: Transitions, weight: Floats) -> Any:
        """Return Σ weight·ξF(X′)ᵀ, as a sparse matrix."""
        return _summed(self.xi(chunk), weight, self.F_following(chunk))

    def Pi(self, pooled: Floats | None) -> Cross:
        """Return Π as a product, whose second factor gives β and then the mean of Q."""
        pairs = self.pairs
        size = len(pairs)
        each = np.arange(size)
        shares = pairs.rows / self._cell_rows[pairs.cell] * (pooled is not None)
        rows = np.concatenate([each, size + pairs.cell, [self.width - 1]])
        columns = np.concatenate([each, each, [size]])
        values = np.concatenate([np.ones(size), shares, [1.0]])
        placing = sparse.csr_array((values, (rows, columns)), (self.width, size + 1))
        mean = np.zeros(size) if pooled is None else pooled
        return Cross(placing, stacked([sparse.eye_array(size), mean[None]]))


@dataclass(frozen=True)
class _OfCells:
    """The indicators of some `cells`, with no constant. All are zero in any other state."""

    cells: Cells

    def __len__(self) -> int:
        return self.cells.size

    def features(self, states: States) -> Floats:
        return self.cells.evaluate(states)

    def columns(self, states: States) -> Packed:
        return states.cached(self, lambda: Packed.marking(self.cells.cells(states), len(self)))

    def columns_at(self, states: States, at: Ints) -> Packed:
        return Packed.marking(self.cells.cells(states)[at], len(self))


class CellRegressors(NaturalRegressors):
    """Regressors whose ψ marks the cell, and whose E marks the next cell with the row's action.

    Each step of the regression is then a mean. Any jump of the policy must lie between cells.
    """

    seen: ChoiceFeatures
    psi: _OfCells

    def __init__(self, seen: ChoiceFeatures, sample: Sample) -> None:
        self.seen = seen
        self.psi = _OfCells(seen.basis)
        self.has_second_step = NextActions.of(sample).has_both

    def _shared_sums(self, chunk: Transitions) -> RegressorSums:
        counts = self.psi.columns(chunk.states) @ _at_own_states(chunk)
        of_unseen = self.cross_of_unseen(chunk, chunk.weight * chunk.discount)
        sums = RegressorSums(DiagonalGram(counts), psi_one=counts, xi_regressors=of_unseen)
        if not self.has_second_step:
            return sums
        counts = self.E(chunk).T @ (1.0 * chunk.weight * shows_next_action(chunk))
        # Each function in E is 1 only where the constant is, and the indicator of its own cell.
        cell = np.arange(len(counts)) // self.seen.pairs.slots
        places = np.array([cell, np.full(len(cell), len(self.psi))])
        E_psi_one = Packed(places, np.array([counts, counts]), len(self.psi) + 1).T
        return replace(sums, E_E=DiagonalGram(counts), E_psi_one=E_psi_one)

    def _first_step(self, chunk: Transitions) -> tuple[Any, Floats]:
        states = chunk.states
        psi = self.psi.columns(states)
        weight = _at_own_states(chunk)
        psi_action = psi @ (weight[:, None] * self.seen.mean_action(states))
        return _summed(psi.T, weight, self.seen.F(states)), psi_action

    def _second_step(self, chunk: Transitions) -> Any:
        weight = chunk.weight * shows_next_action(chunk)
        return _summed(self.E(chunk), weight, self.seen.F_following(chunk))

    def E(self, chunk: Transitions) -> Any:
        """Return E as a sparse matrix."""
        return chunk.cached((self.psi, "E"), lambda: self._E_at(chunk, slice(None)).T)

    def of_unseen(self, chunk: Transitions) -> Any:
        """Return (ψ(X′), 1, E) on the rows whose next natural action is unseen, likewise."""

        def find() -> Any:
            lacks = lacks_next_action(chunk)
            at = np.flatnonzero(lacks)
            parts = [self.psi.columns_at(chunk.states, chunk.following[at])]
            parts.append(Packed.of(np.ones((1, len(at)))))
            if self.has_second_step:
                parts.append(self._E_at(chunk, at))
            few = Packed.stacked(parts)
            ends = len(parts) * np.append(0, lacks.cumsum())
            entries = few.values.T.ravel(), few.rows.T.ravel(), ends
            return sparse.csr_array(entries, (len(chunk), few.size))

        return chunk.cached((self.psi, self.has_second_step, "unseen"), find)

    def cross_of_unseen(self, chunk: Transitions, weight: Floats) -> Any:
        """Return Σ weight·ξ(ψ(X′), 1, E)ᵀ over those rows."""
        return _summed(self.seen.xi(chunk), weight, self.of_unseen(chunk))

    def leverage(self, S: SparseSystem, chunk: Transitions, discount: Floats) -> Floats:
        """Return DᵀS⁻¹ξ for each transition."""
        ahead = joined([self.of_unseen(chunk), self.seen.F_following(chunk)])
        return S.leverage(self.seen.xi(chunk).indices, ahead, discount)

    def _E_at(self, chunk: Transitions, rows: Ints | slice) -> Packed:
        actions = self.seen.pairs.slots
        next_cell = self.seen.basis.cells(chunk.states)[chunk.following[rows]]
        return Packed.marking(next_cell * actions + chunk.action[rows], len(self.psi) * actions)


def _at_own_states(chunk: Transitions) -> Floats:
    """Return, for each state, the weight of the transition that starts from it, or else 0."""
    return np.asarray(np.bincount(chunk.current, chunk.row_weights, len(chunk.states)), dtype=float)


def _summed(marks: Any, weight: Floats, values: Any) -> Any:
    """Return `marks`ᵀ·diag(`weight`)·`values`, for sparse `marks` with one entry in each row."""
    entries = marks.data * weight, marks.indices, marks.indptr
    return sparse.csc_array(entries, marks.shape[::-1]).tocsr() @ values
