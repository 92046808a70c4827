"""Sweeps on a sieve or a table, where the regression is linear in V.

The coefficients θ of all the folds and actions stand in one vector. While the choices of action
stay as they are, a sweep takes θ to b + Jθ, and J is a matrix of moments.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab, lgmres, spsolve

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis import Basis, Cells, Sieve, SplineBasis
from rlinfer.basis.moments import ActionRows, CellRows
from rlinfer.data.states import PROBE_ROWS
from rlinfer.data.transitions import Transitions
from rlinfer.learners.q_learning.q_function import QFunction, by_frequency
from rlinfer.learners.q_learning.regressions import CellRegression, SieveRegression
from rlinfer.learners.q_learning.sweeps import Sweeps, crosswise
from rlinfer.linalg.packing import Columns, scattered
from rlinfer.linalg.span import Span

# Beside the choices of an action: V is the mean of Q over the rows, or it is held at a bound.
POOLED = -1
HELD = -2
# A fitted value says nothing once its variance is so many times that of one row.
_MAX_LEVERAGE = 10.0
_SIZEABLE = 0.03
# A small system is factorised at once. A larger one is first tried by iteration.
_SMALL = 400
_MAX_FACTORISED = 5_000


class LinearSweeps(Sweeps):
    """Sweeps whose fitted model is a vector θ, so that a policy's Q solves a linear system.

    `mean` @ θ is the mean of Q over the rows, and `shares` @ θ² is its mean square. A `refit` makes
    the Q-function that is handed out from the folds' own, and each row's target.
    """

    mean: Floats
    shares: Floats | float
    refit: Callable[[QFunction, Floats], QFunction] | None = None
    _mixed: Any = 0.0

    @abstractmethod
    def solve(self, choices: Ints, change: Floats, discount_scale: float, share: float) -> Floats:
        """Return (I − `discount_scale`·J)⁻¹·`change`.

        J is that of the policy which makes these `choices` with the chance `share`, and otherwise
        acts as the policy of the last call did.
        """

    def backup(self, theta: Floats) -> tuple[Floats, Ints]:
        """Return the greedy V, and the choices behind it.

        A state that has no data takes the mean of Q, as it does when a policy is evaluated.
        """
        values, choices = self.greedy(theta)
        unknown = np.isnan(values)
        values[unknown] = self.mean @ theta
        choices[unknown] = POOLED
        held = values.clip(*self.bounds)
        choices[np.abs(held - values) > 1e-9 * self.unit] = HELD
        return held, choices

    def q_function(self, ahead: Floats, fitted: Any, converged: bool) -> QFunction:
        """Return the Q that was `fitted` to `ahead`, after any `refit`."""
        return self._refitted(super().q_function(ahead, fitted, converged), ahead)

    def _refitted(self, plain: QFunction, ahead: Floats) -> QFunction:
        if self.refit is None:
            return plain
        targets = np.empty(len(self.rows))
        targets[np.concatenate(self.folds)] = np.concatenate(self.targets(ahead))
        return self.refit(plain, targets)

    def size_of(self, theta: Floats) -> float:
        """Return the root mean square of Q over the rows."""
        return float(np.sqrt(np.sum(self.shares * np.square(theta))))

    def centred(self, theta: Floats) -> Floats:
        """Take Q's mean out of it."""
        return np.asarray(theta - (self.mean @ theta) * self.mean / self.shares)

    def noise(self, ahead: Floats, fitted: Floats) -> float:
        """Return about the size that sampling error has in the Q that was `fitted` to `ahead`."""
        variance = max(self._unexplained(ahead, fitted), self.unit**2)
        return math.sqrt(variance * len(fitted) / len(self.rows))

    def _unexplained(self, ahead: Floats, fitted: Floats) -> float:
        """Return the residuals' mean square."""
        given = self.rows.weight
        weight = np.take(given, np.concatenate(self.folds)) if np.ndim(given) else None
        squares = np.square(np.concatenate(self.targets(ahead)) - self.mean @ fitted)
        explained = self.size_of(self.centred(fitted)) ** 2
        return max(float(np.average(squares, weights=weight)) - explained, 0.0)


def linear_sweeps(basis: Basis, rows: Transitions, folds: Sequence[Ints]) -> LinearSweeps:
    """Prepare the sweeps that are quickest for this basis and this many rows."""
    if basis.is_table:
        return CellSweeps(basis, rows, folds)
    size = len(folds) * sum(map(len, basis.by_action))
    width = max(sieve.width for sieve in basis.by_action)
    is_wide = size > _SMALL and size**2 > 2 * width * len(rows)
    if is_wide:
        return WideSweeps(basis, rows, folds)
    return SieveSweeps(basis, rows, folds)


class _NearSpan(Span):
    """The span of an action that was never taken in a sizeable part of the states.

    Its Q there would be noise many times magnified, which a maximum seeks out, so it has none.
    """

    @classmethod
    def if_needed(cls, span: Span, features: Columns) -> Span:
        probe = features[:, :: features.shape[1] // PROBE_ROWS + 1]
        near = cls(span.basis, span.null, span.scale)
        return near if np.mean(span.covers(probe) & ~near.covers(probe)) >= _SIZEABLE else span

    def covers(self, features: Columns) -> Bools:
        return np.asarray(super().covers(features) & (self.leverage(features) <= _MAX_LEVERAGE))


@dataclass(frozen=True)
class _Group:
    """One fold's rows of one action, on its `sieve`, with their sums in the `span`'s coordinates.

    `onward` is each row's weight times its discount, `b` is Σ w·ξY and `ones` is Σ w·ξ. The `gram`
    matrix is in the sieve's own coordinates.
    """

    fold: int
    sieve: Sieve
    span: Span
    own: ActionRows
    gram: Floats
    onward: Floats
    b: Floats
    ones: Floats

    @classmethod
    def of(
        cls, fold: int, sieve: Sieve, features: Columns, rows: Transitions, at: Ints
    ) -> "_Group":
        own = ActionRows(at, features.take(rows.current[at], axis=1), rows.following[at])
        gram = own.gram(rows.weight)
        span = _NearSpan.if_needed(Span.of(gram), features)
        weight = np.take(rows.weight, at) if np.ndim(rows.weight) else rows.weight
        return cls(
            fold=fold,
            sieve=sieve,
            span=span,
            own=own,
            gram=gram,
            onward=weight * rows.discount[at],
            b=span.basis.T @ (own.here @ (weight * rows.reward[at])),
            ones=span.basis.T @ gram[0],
        )

    def fitted(self, ahead: Floats) -> Floats:
        """Regress Y + g·V(X′) on the sieve, given V at each state."""
        values = ahead.take(self.own.following)
        values *= self.onward
        return np.asarray(self.b + (self.own.here @ values) @ self.span.basis)


@dataclass(frozen=True)
class JoinedFolds:
    """One action's regression on the rows of all the folds, which is made from their own sums.

    The `features` are those of its sieve at every state.
    """

    features: Columns
    span: Span
    folds: Sequence[ActionRows]

    def coefficients(self, weighted: Floats) -> Floats:
        """Regress some targets on the sieve, given each row's times its weight."""
        totals = np.sum([own.totals(weighted) for own in self.folds], axis=0)
        return np.asarray(self.span.basis @ (totals @ self.span.basis))


class SieveSweeps(LinearSweeps):
    """Sweeps on splines. θ is in coordinates that make each group's Gram matrix the identity."""

    def __init__(self, basis: SplineBasis, rows: Transitions, folds: Sequence[Ints]) -> None:
        super().__init__(rows, folds)
        self.regression = SieveRegression(basis)
        self._available = rows.states.available()
        self._features = {sieve: sieve.columns(rows.states) for sieve in set(basis.by_action)}
        groups = [
            _Group.of(index, sieve, self._features[sieve], rows, fold[rows.action[fold] == action])
            for index, fold in enumerate(folds)
            for action, sieve in enumerate(basis.by_action)
        ]
        self._groups = groups
        self._groups_on: dict[Sieve, list[int]] = {}
        for index, group in enumerate(groups):
            self._groups_on.setdefault(group.sieve, []).append(index)
        ends = accumulate((len(group.b) for group in groups), initial=0)
        self._slots = [slice(*pair) for pair in pairwise(ends)]
        self._unknown = [np.flatnonzero(~g.span.covers(self._features[g.sieve])) for g in groups]
        self.shares = 1 / float(rows.row_weights.sum())
        self.mean = self.shares * np.concatenate([group.ones for group in groups])
        self._choices = np.full((len(folds), len(self.states)), HELD)

    def fitted(self, ahead: Floats) -> Floats:
        """Return θ, from each group's regression on its own fold's V."""
        return np.concatenate([group.fitted(ahead[group.fold]) for group in self._groups])

    def joined_folds(self) -> list[JoinedFolds]:
        """Return each action's regression on all the rows."""
        actions = len(self._groups) // len(self.folds)
        joined = []
        for action in range(actions):
            groups = self._groups[action::actions]
            features = self._features[groups[0].sieve]
            gram = np.sum([group.gram for group in groups], axis=0)
            span = _NearSpan.if_needed(Span.of(gram), features)
            joined.append(JoinedFolds(features, span, [group.own for group in groups]))
        return joined

    def greedy(self, fitted: Floats) -> tuple[Floats, Ints]:
        """Return V and the choices behind it. A choice is the number of a group."""
        q_values = np.empty((len(self._groups), len(self.states)))
        coefficients = self._raw(fitted)
        for sieve, own in self._groups_on.items():
            q_values[own] = np.array([coefficients[k] for k in own]) @ self._features[sieve]
        for values, unknown in zip(q_values, self._unknown, strict=True):
            values[unknown] = np.nan
        return crosswise(q_values.reshape(len(self.folds), -1, len(self.states)), self._available)

    def models(self, fitted: Floats) -> list[Any]:
        """Return, for each fold and action, the span of its rows and its coefficients."""
        each = list(zip(self._groups, self._raw(fitted), strict=True))
        return [[(g.span, raw) for g, raw in each if g.fold == k] for k in range(len(self.folds))]

    def solve(self, choices: Ints, change: Floats, discount_scale: float, share: float) -> Floats:
        """Solve with J written out."""
        self._mixed = (1 - share) * self._mixed + share * self.jacobian(choices)
        return _solved(np.eye(len(change)) - discount_scale * self._mixed, change)

    def jacobian(self, choices: Ints) -> Floats:
        """Return J. Only the rows whose choice differs from that of the last call are visited."""
        for group, slot in zip(self._groups, self._slots, strict=True):
            new = choices[group.fold].take(group.own.following)
            old = self._choices[group.fold].take(group.own.following)
            changed = np.flatnonzero(new != old)
            new = new[changed]
            old = old[changed]
            met = np.flatnonzero(np.bincount(np.append(new, old) - HELD)) + HELD
            for choice in met[met != HELD]:
                # A row is added to the block of its new choice, and taken from that of its old.
                signs = 1.0 * (new == choice) - (old == choice)
                moved = np.flatnonzero(signs)
                at = changed[moved]
                self._add_to_jacobian(group, slot, choice, at, signs[moved] * group.onward[at])
        self._choices = choices
        return self._J

    def _add_to_jacobian(
        self, group: _Group, slot: slice, choice: int, at: Ints, weight: Floats
    ) -> None:
        """Add the cross moment of a group's rows `at` some positions, which lead to one choice."""
        if choice == POOLED:
            totals = group.own.cross(at, weight, np.ones((1, len(at))))
            self._J[slot] += np.outer(group.span.basis.T @ totals, self.mean)
            return
        other = self._groups[choice]
        ahead = self._features[other.sieve].take(group.own.following[at], axis=1)
        cross = group.own.cross(at, weight, ahead)
        self._J[slot, self._slots[choice]] += group.span.basis.T @ cross @ other.span.basis

    @cached_property
    def _J(self) -> Floats:
        return np.zeros((len(self.mean), len(self.mean)))

    def _raw(self, theta: Floats) -> list[Floats]:
        """Return each group's coefficients on its sieve."""
        return [g.span.basis @ theta[at] for g, at in zip(self._groups, self._slots, strict=True)]


class WideSweeps(SieveSweeps):
    """Sweeps for many actions or levels, where J has more entries than the rows have features.

    So J is left as the product of the step and Π, which picks each next state's V from the
    coefficients.
    """

    def solve(self, choices: Ints, change: Floats, discount_scale: float, share: float) -> Floats:
        """Solve with J as an operator."""
        Pi = self._picks(choices)
        if share < 1:
            Pi = share * Pi + (1 - share) * self._mixed
        self._mixed = Pi

        def times(theta: Floats) -> Floats:
            ahead = self._step @ (Pi @ np.concatenate([*self._raw(theta), [self.mean @ theta]]))
            each = zip(self._groups, np.split(ahead, self._starts[1:-1]), strict=True)
            swept = np.concatenate([group.span.basis.T @ sums for group, sums in each])
            return np.asarray(theta - discount_scale * swept)

        shape = len(change), len(change)
        return _solved(LinearOperator(shape, times, matmat=times, dtype=float), change)

    def _picks(self, choices: Ints) -> Any:
        """Return Π. Its last column is for the states that take the mean of Q."""
        flat = choices.ravel()
        states = len(self.states)
        pooled = np.flatnonzero(flat == POOLED)
        parts: list[tuple[Columns, int, Ints]] = [
            (np.ones((1, len(pooled))), self._starts[-1], pooled)
        ]
        for choice in np.unique(flat[flat >= 0]):
            at = np.flatnonzero(flat == choice)
            features = self._features[self._groups[choice].sieve]
            parts.append((features.take(at % states, axis=1), self._starts[choice], at))
        return scattered(parts, (self._starts[-1] + 1, len(flat))).T

    @cached_property
    def _step(self) -> Any:
        """The matrix that takes each fold's V to each group's Σ w·g·ξV(X′)."""
        parts = []
        for group, start in zip(self._groups, self._starts, strict=False):
            columns = group.fold * len(self.states) + group.own.following
            parts.append((group.own.here * group.onward, start, columns))
        return scattered(parts, (self._starts[-1], self._choices.size))

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *(len(group.sieve) for group in self._groups)])


class CellSweeps(LinearSweeps):
    """Sweeps on a table. θ is Q itself, for each fold, cell and action that occurred together.

    It is in that order, and the commonest action comes first. `pair` is each row's position in θ,
    and `pair_state` and `pair_action` say what each position is for.
    """

    def __init__(self, table: Cells, rows: Transitions, folds: Sequence[Ints]) -> None:
        super().__init__(rows, folds)
        cells = table.cells(rows.states)
        fold = np.zeros(len(rows), dtype=np.intp)
        for index, own in enumerate(folds):
            fold[own] = index
        met, first, position = np.unique(cells, return_index=True, return_inverse=True)
        self.states = rows.states.take(first)
        self.following = position[rows.following]
        self._current = position[rows.current]
        shape = len(folds), len(met), len(rows.states.space.actions)
        preference = by_frequency(self.summary.actions)
        rank = np.argsort(preference)[rows.action]
        keys = np.ravel_multi_index((fold, self._current, rank), shape)
        keys, self.pair = np.unique(keys, return_inverse=True)

        # With each pair's weights scaled to add up to 1, the Gram matrix is the identity.
        by_pair = CellRows(self.pair, len(keys))
        weight = rows.row_weights
        counts = by_pair.totals(weight)
        self.shares = counts / counts.sum()
        self.mean = self.shares
        weight = weight / counts[self.pair]
        self._b = by_pair.totals(weight * rows.reward)
        next_cell = fold * len(met) + self.following
        self._step = by_pair.cross(weight * rows.discount, next_cell, len(folds) * len(met))
        self._step.eliminate_zeros()

        fold, state, rank = np.unravel_index(keys, shape)
        self.pair_state = state
        action = preference[rank]
        self.pair_action = action
        self.regression = CellRegression.of(table, fold, met[state], action, shape[2])

        # A choice is valued by the same cell and action in the other fold, if it has them.
        twins = np.ravel_multi_index((len(folds) - 1 - fold, state, rank), shape)
        at = np.searchsorted(keys, twins).clip(max=len(keys) - 1)
        self._valued_by = np.where(keys[at] == twins, at, np.arange(len(keys)))

        # The pairs that may be chosen, in a run for each fold and cell.
        available = self.states.available()
        self._open = np.arange(len(keys))
        if available is not None:
            self._open = np.flatnonzero(available[state, action])
        self._places, self._starts, self._counts = np.unique(
            keys[self._open] // shape[2], return_index=True, return_counts=True
        )

    def fitted(self, ahead: Floats) -> Floats:
        """Return the mean of Y + g·V(X′) for each pair."""
        return np.asarray(self._b + self._step @ ahead.ravel())

    def greedy(self, fitted: Floats) -> tuple[Floats, Ints]:
        """Return V and the choices behind it. A choice is a position in θ."""
        q_values = fitted[self._open]
        choices = self.constant(POOLED).astype(np.intp)
        highest = np.maximum.reduceat(q_values, self._starts)
        best = np.flatnonzero(q_values == np.repeat(highest, self._counts))
        first = self._open[best[np.searchsorted(best, self._starts)]]
        choices.flat[self._places] = self._valued_by[first]
        return np.where(choices == POOLED, np.nan, fitted[choices]), choices

    def models(self, fitted: Floats) -> list[tuple[int, Floats]]:
        """Return θ for each fold, which reads its own part of it."""
        return [(fold, fitted) for fold in range(len(self.folds))]

    def solve(self, choices: Ints, change: Floats, discount_scale: float, share: float) -> Floats:
        """Solve for V, which is smaller than Q. J is the step times Π, which picks V from Q.

        All the states without data share one V, which stands last.
        """
        size = choices.size
        linked = np.flatnonzero(choices >= 0)
        where = linked, choices.flat[linked]
        picks = sparse.csr_array((np.ones(len(linked)), where), (size, len(change)))
        Pi = sparse.vstack([picks, sparse.csr_array(self.mean[None])], format="csr")
        pooled = 1.0 * (choices.ravel() == POOLED)
        if share < 1:
            Pi = share * Pi + (1 - share) * self._mixed[0]
            pooled = share * pooled + (1 - share) * self._mixed[1]
        self._mixed = Pi, pooled
        to_pooled = sparse.csr_array((self._step @ pooled)[:, None])
        step = discount_scale * sparse.hstack([self._step, to_pooled], format="csr")
        M = sparse.eye_array(size + 1, format="csr") - Pi @ step
        return np.asarray(change + step @ _solved(M, Pi @ change))


def _solved(M: Any, b: Floats) -> Floats:
    """Solve Mx = b, in a few products if the chain mixes well.

    If it does not, and M is too large to factorise, a part of the way will do, since the next step
    goes on from there.
    """
    if len(b) > _SMALL:
        with np.errstate(all="ignore"):
            solution, _ = bicgstab(M, b, rtol=1e-9, maxiter=200)
            if np.linalg.norm(M @ solution - b) <= 1e-6 * np.linalg.norm(b):
                return np.asarray(solution)
    if len(b) > _MAX_FACTORISED:
        return np.asarray(lgmres(M, b, rtol=1e-9, maxiter=10)[0])
    if isinstance(M, LinearOperator):
        units = np.array_split(np.eye(len(b)), len(b) // _SMALL + 1, axis=1)
        M = np.hstack([M.matmat(some) for some in units])
    return np.asarray(spsolve(M, b) if sparse.issparse(M) else np.linalg.solve(M, b))
