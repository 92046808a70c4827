"""Sweeps on a basis φ(x, a), whose greedy step searches the doses that are seen in each state."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.basis import Sieve, SplineBasis
from rlinfer.data.states import CHUNK
from rlinfer.data.transitions import Transitions
from rlinfer.learners.q_learning.candidates import BasisWithCandidates, by_stage
from rlinfer.learners.q_learning.dose_q import Coefficients, DoseQFunction, DoseRegression
from rlinfer.learners.q_learning.linear_sweeps import POOLED, SieveSweeps
from rlinfer.learners.q_learning.q_function import QFunction


def sieves_by_stage(basis: SplineBasis) -> list[tuple[Sieve, ...]]:
    """Return each stage's own sieve for each label. A basis without stages has one."""
    return [stage.by_action for stage in basis.stages or [basis]]


class DoseSweeps(SieveSweeps):
    """Sweeps in which a choice is a candidate, counted on through the folds that may value it."""

    def __init__(
        self, basis: BasisWithCandidates, rows: Transitions, folds: Sequence[Ints]
    ) -> None:
        # A state in which nothing was done needs some dose, though its features are never read.
        doses = rows.states.doses
        doses = np.where(np.isnan(doses), rows.doses[0], doses)
        super().__init__(basis, replace(rows, states=rows.states.with_doses(doses)), folds)
        self._basis = basis
        self._by_dose = DoseRegression(self.states.space, sieves_by_stage(basis), basis.candidates)
        self._count = basis.candidates.count
        self._offers = []
        for _, at, own in by_stage(self.states):
            for start in range(0, len(at), CHUNK):
                some = slice(start, start + CHUNK)
                self._offers.append((at[some], self._by_dose.offer(own.take(some))))

    def greedy(self, fitted: Floats) -> tuple[Floats, Ints]:
        """Return V and the choices behind it. Each fold's best is valued by the other fold."""
        models = self.models(fitted)
        values = self.constant(np.nan)
        choices = np.zeros(values.shape, dtype=np.intp)
        for at, offer in self._offers:
            each = [offer.everywhere(model) for model in models]
            rows = np.arange(len(at))
            for fold, q_values in enumerate(each):
                other = len(each) - 1 - fold
                best = (q_values + offer.barrier).argmax(axis=1)
                values[fold, at] = each[other][rows, best] + offer.barrier[rows, best]
                choices[fold, at] = other * self._count + best
        return np.where(np.isinf(values), np.nan, values), choices

    def models(self, fitted: Floats) -> list[Coefficients]:
        """Return each fold's coefficients, by stage and label."""
        raw = self._raw(fitted)
        labels = len(self._basis.by_action)
        return [self._by_stage(raw[start : start + labels]) for start in range(0, len(raw), labels)]

    def q_function(self, ahead: Floats, fitted: Floats, converged: bool) -> QFunction:
        """Return the mean of the folds' Q, after any `refit`."""
        stages = zip(*self.models(fitted), strict=True)
        mean = [[np.mean(own, axis=0) for own in zip(*folds, strict=True)] for folds in stages]
        plain = DoseQFunction(self._by_dose, [mean], bool(converged), resolution=0.0)
        return self._refitted(plain, ahead)

    def jacobian(self, choices: Ints) -> Floats:
        """Return J, from φ at each next state and the doses that are chosen there."""
        J = np.zeros((len(self.mean), len(self.mean)))
        stages = self.states.stage
        labels = len(self._basis.by_action)
        for group, slot in zip(self._groups, self._slots, strict=True):
            following = group.own.following
            chosen = choices[group.fold, following]
            folds, candidates = np.divmod(chosen, self._count)
            codes, doses = self._by_dose.actions(stages[following], candidates)
            valued_by = np.where(chosen < 0, chosen, folds * labels + codes)
            for index in np.unique(valued_by[valued_by >= 0]):
                at = np.flatnonzero(valued_by == index)
                other = self._groups[index]
                ahead = other.sieve.columns(self.states.take(following[at]).with_doses(doses[at]))
                cross = group.own.cross(at, group.onward[at], ahead)
                J[slot, self._slots[index]] += group.span.basis.T @ cross @ other.span.basis
            totals = group.own.here @ (group.onward * (chosen == POOLED))
            J[slot] += np.outer(group.span.basis.T @ totals, self.mean)
        return J

    def _by_stage(self, raw: Sequence[Floats]) -> Coefficients:
        """Cut each label's coefficients into its stages'. The first constant is on at them all."""
        by_label = []
        for beta, sieves in zip(raw, zip(*self._by_dose.sieves, strict=True), strict=True):
            ends = list(accumulate(map(len, sieves)))
            pieces = np.split(beta.copy(), ends[:-1])
            for later in pieces[1:]:
                later[0] += beta[0]
            by_label.append(pieces)
        return list(zip(*by_label, strict=True))
