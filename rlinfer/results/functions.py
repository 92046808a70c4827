"""The fitted value functions, which need the transitions and so live only in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rlinfer.arguments import number_in
from rlinfer.arrays import Ints
from rlinfer.design.basis import Basis, Cells
from rlinfer.design.table.sample import Sample
from rlinfer.design.table.states import States
from rlinfer.diagnostics.data import beyond_fences, fence_notes
from rlinfer.diagnostics.health import FULL_SUPPORT, LEAST_DF, LEAST_SUPPORT
from rlinfer.diagnostics.notes import SMOOTH_BEHAVIOR
from rlinfer.errors import RLInferError, counted, warn
from rlinfer.estimators.covariance import covariance_of
from rlinfer.estimators.estimate import Piece
from rlinfer.estimators.pointwise import Loader, Pointwise, pointwise
from rlinfer.estimators.sequential import Evaluator, difference_by_block
from rlinfer.estimators.solution import Loadings
from rlinfer.estimators.tabular import TableSolution
from rlinfer.learners import LearnedPolicy
from rlinfer.results.inference import Comparison, infer

INTERVAL = ["estimate", "std_error", "conf_low", "conf_high"]
Pieces = Sequence[Piece]


@dataclass(frozen=True)
class Functions:
    """Each policy's `pieces`, once for each ordering, or else the reason why it has none."""

    sample: Sample
    basis: Basis | Cells
    settings: Evaluator
    pieces: Mapping[str, Sequence[Pieces] | str]
    learned: Mapping[str, LearnedPolicy]

    def predict(self, newdata: Any, name: str, versus: str | None, alpha: float) -> pd.DataFrame:
        orderings = self._orderings(name)
        if versus is not None:
            others = [[replace(p, share=-p.share) for p in ps] for ps in self._orderings(versus)]
            count = max(len(orderings), len(others))
            orderings = [
                [*orderings[r % len(orderings)], *others[r % len(others)]] for r in range(count)
            ]
        index, states = self._read(newdata, orderings[0])
        found = [self._at_states(pieces, states) for pieces in orderings]
        self._warn(found[0], states)
        frame = _intervals(found, alpha, index)
        if any(piece.solution.policy is None for piece in orderings[0]):
            frame.attrs["note"] = SMOOTH_BEHAVIOR.text
        return frame

    def q_values(self, newdata: Any, name: str, alpha: float) -> pd.DataFrame:
        piece = self._fixed(name, "Q-function")
        if piece.solution.policy is None:
            raise RLInferError(
                "The behavior's value is estimated without a Q-function. Name a fixed policy."
            )
        index, states = self._read(newdata, [piece])
        actions, available = self.sample.space.actions, states.available()
        frames = []
        for action, label in enumerate(actions.labels):
            found = self._at_states([piece], states, action)
            if available is not None:
                found = replace(found, support=found.support * available[:, action])
            frames.append(_intervals([found], alpha, index))
            frames[-1].insert(0, "action", label)
        order = np.arange(len(actions) * len(states)).reshape(len(actions), -1).T.ravel()
        return pd.concat(frames).iloc[order]

    def coefficients(self, name: str, alpha: float) -> pd.DataFrame:
        piece = self._fixed(name, "set of coefficients")
        solution = piece.solution
        identity = sparse.eye_array(len(solution.beta), format="csr")

        def load(chosen: Ints) -> list[Loadings]:
            return [Loadings(rows := identity[chosen].toarray(), rows)]

        found = self._infer([piece], len(solution.beta), load)
        frame = pd.DataFrame(
            infer(found.estimate[None], found.std_error[None], found.df[None], alpha)
        )
        blocks, terms = zip(*solution.terms(), strict=True)
        frame.insert(0, "term", terms)
        if solution.policy is not None:
            frame.insert(0, "action", self.sample.space.actions.decode(np.array(blocks)))
        return frame

    def compare_by_block(
        self, name: str, baseline: str, floor: float, alpha: float, alternative: str, margin: float
    ) -> Comparison:
        number_in("floor", floor, 0, np.inf)
        if name not in self.learned:
            raise RLInferError(f"`{name}` has no blocks. Name the learned policy first.")
        settings, other = (
            self.settings,
            self._fixed(baseline, "value on each block").solution.policy,
        )
        rows = []
        for pieces in self._orderings(name):
            estimate, added = difference_by_block(self.sample, pieces, other, settings, floor)
            covariance, _ = covariance_of(
                [estimate], self.sample, settings.gamma, settings.cov_type, settings.reference
            )
            std_error = np.sqrt(covariance.matrix[0, 0] + added)
            rows.append([estimate.value, std_error, covariance.degrees_of_freedom(np.ones(1))])
        estimates, std_errors, df = np.array(rows).T
        fields = infer(estimates, std_errors, df, alpha, alternative, margin)
        return Comparison(**{key: float(value) for key, value in fields.items()})

    def _orderings(self, name: str) -> Sequence[Pieces]:
        if isinstance(found := self.pieces[name], str):
            raise RLInferError(f"`{name}` has no value function. {found}")
        return found

    def _fixed(self, name: str, what: str) -> Piece:
        if name in self.learned:
            raise RLInferError(
                f"`{name}` combines several learned policies, so it has no one {what}. Name a "
                "fixed policy, or see results.learned_policy."
            )
        return self._orderings(name)[0][0]

    def _read(self, newdata: Any, pieces: Pieces) -> tuple[pd.Index, States]:
        policies = (piece.solution.policy for piece in pieces if piece.solution.policy is not None)
        others = [key for policy in policies for key in policy.named_inputs]
        return self.sample.space.read_complete(newdata, "newdata", others)

    def _at_states(self, pieces: Pieces, states: States, action: int | None = None) -> Pointwise:
        position: Ints | slice = slice(None)
        if len(states) and any(isinstance(piece.solution, TableSolution) for piece in pieces):
            columns = np.column_stack([np.zeros(len(states)), *states.columns.values()])
            _, first, position = np.unique(columns, axis=0, return_index=True, return_inverse=True)
            states, position = states.take(first), np.ravel(position)

        def load(chosen: Ints) -> list[Loadings]:
            some = states.take(chosen)
            return [piece.solution.loadings(some, action) for piece in pieces]

        found = self._infer(pieces, len(states), load)
        return Pointwise(*(values[position] for values in vars(found).values()))

    def _infer(self, pieces: Pieces, count: int, load: Loader) -> Pointwise:
        return pointwise(pieces, self.sample, self.settings.cov_type, count, load)

    def _warn(self, found: Pointwise, states: States) -> None:
        if short := int((found.support < FULL_SUPPORT).sum()):
            warn(
                f"Support: from {counted(short, 'state')} of `newdata` the policy goes where there "
                f"are no data. Values there are biased, and NaN below support {LEAST_SUPPORT}. "
                "Predict nearer to the data, or use a coarser state."
            )
        if thin := int(((found.df < LEAST_DF / 4) & (found.support >= LEAST_SUPPORT)).sum()):
            warn(
                f"Thin data: at {counted(thin, 'state')} of `newdata` the interval rests on one or "
                "two observations. Predict nearer to the data."
            )
        if isinstance(self.basis, Basis):
            for note in fence_notes(self.basis, beyond_fences(self.basis, states), "`newdata`"):
                warn(note.text)


def _intervals(found: Sequence[Pointwise], alpha: float, index: pd.Index) -> pd.DataFrame:
    estimate, std_error, df, support = np.stack([list(vars(f).values()) for f in found], axis=1)
    frame = pd.DataFrame(infer(estimate, std_error, df, alpha), columns=INTERVAL)
    frame.loc[~(support.min(axis=0) >= LEAST_SUPPORT)] = np.nan
    return frame.set_axis(index)
