"""The features of a sieve. Rows are grouped by action, so that no zero is ever multiplied."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.design import States, Transitions
from rlinfer.design.basis import Basis, Sieve
from rlinfer.design.basis.span import Span
from rlinfer.estimators.features import Features, Shares
from rlinfer.estimators.matrices import BlockGram, DenseSystem, Operator
from rlinfer.policies import Policy

# Above this share of a run of rows, picking them out costs more than multiplying the rest by zero.
_MOSTLY = 0.5
_ONE = Sieve(())


@dataclass(frozen=True, eq=False)
class _Group:
    """The `rows` of a chunk that have one action, and their features `here`.

    Policies share it, and with it every product that does not depend on the policy.
    """

    action: int
    rows: Ints
    here: Floats
    following: Ints
    _ahead: dict[Sieve, Floats] = field(default_factory=dict)
    _crosses: dict[tuple[Sieve, bytes], Floats] = field(default_factory=dict)

    @cached_property
    def gram(self) -> Floats:
        return self.here @ self.here.T

    def ahead(self, sieve: Sieve, states: States) -> Floats:
        if sieve not in self._ahead:
            self._ahead[sieve] = sieve.features_at(states, self.following)
        return self._ahead[sieve]

    def cross(self, sieve: Sieve, states: States, weights: Floats) -> Floats:
        """Return Σ weight·here·aheadᵀ. Policies whose weights are in proportion share it."""
        largest = np.abs(weights).max()
        weights = weights / largest
        if (key := (sieve, weights.tobytes())) not in self._crosses:
            rows = _nonzero(weights)
            here, ahead = _picked(self.here, rows), _picked(self.ahead(sieve, states), rows)
            is_even = (weights[rows] == 1).all()
            self._crosses[key] = (here if is_even else here * weights[rows]) @ ahead.T
        return np.asarray(largest * self._crosses[key])


@dataclass(frozen=True, eq=False)
class SplineFeatures(Features):
    """F(x) holds the supported part of U(x); then the moved part, if the `spans` have gaps."""

    basis: Basis
    policy: Policy
    spans: tuple[Span, ...] = ()

    @cached_property
    def sieves(self) -> tuple[Sieve, ...]:
        return self.basis.by_action if self.policy.is_stated else (self.basis.pooled,)

    @cached_property
    def slots(self) -> list[slice]:
        """Where each option's entries lie: in ξ and the supported part, then in the moved."""
        sizes = map(len, self.sieves * (2 if self.spans else 1))
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    @cached_property
    def constant(self) -> Floats:  # type: ignore[override]
        return np.concatenate([np.eye(1, len(sieve))[0] for sieve in self.sieves])

    def knowing(self, G: BlockGram) -> Features:
        return self if all(span.is_full for span in G.spans) else replace(self, spans=G.spans)

    def identified(self) -> Bools:
        if not self.spans:
            return super().identified()
        return np.concatenate([span.holds(np.eye(len(span.scale))) for span in self.spans])

    def xi(self, chunk: Transitions) -> Operator:
        groups = [(self.slots[slot], group) for slot, group in self._groups(chunk)]

        def times(columns: Floats) -> Floats:
            product = np.empty((len(chunk), columns.shape[1]))
            for slot, group in groups:
                product[group.rows] = group.here.T @ columns[slot]
            return product

        def transposed_times(columns: Floats) -> Floats:
            product = np.zeros((len(self.constant), columns.shape[1]))
            for slot, group in groups:
                product[slot] += group.here @ columns[group.rows]
            return product

        return Operator(times, transposed_times)

    def F(self, states: States) -> Operator:
        parts = [(at, sieve.features(states), p[:, None]) for at, sieve, p in self._parts(states)]

        def times(columns: Floats) -> Any:
            return sum(share * (features.T @ columns[at]) for at, features, share in parts)

        def transposed_times(columns: Floats) -> Floats:
            product = np.zeros((self._width, columns.shape[1]))
            for at, features, share in parts:
                product[at] = features @ (share * columns)
            return product

        return Operator(times, transposed_times)

    def F_columns(self, states: States) -> Floats:
        columns = np.zeros((self._width, len(states)))
        for at, sieve, share in self._parts(states):
            np.multiply(sieve.features(states), share, out=columns[at])
        return columns

    def xi_columns(self, states: States, action: int) -> Floats:
        columns = np.zeros((len(self.constant), len(states)))
        has_data = self._rows(states)[:, action] > 0
        columns[self.slots[action]] = self.sieves[action].features(states) * has_data
        return columns

    def gram(self, chunk: Transitions, weight: Floats | float) -> BlockGram:
        blocks: list[Floats] = [np.zeros((len(sieve), len(sieve))) for sieve in self.sieves]
        for slot, group in self._groups(chunk):
            if isinstance(weight, float):
                blocks[slot] += weight * group.gram
            else:
                blocks[slot] += (group.here * weight[group.rows]) @ group.here.T
        return BlockGram(blocks)

    def cross(self, chunk: Transitions, weight: Floats) -> Floats:
        A = np.zeros((len(self.constant), self._width))
        for slot, group in self._groups(chunk):
            for at, sieve, weights in self._links(chunk, group, weight):
                A[self.slots[slot], at] += group.cross(sieve, chunk.states, weights)
        return A

    def Pi(self, pooled: Floats | None) -> Operator:
        given = len(self.constant), bool(self.spans), pooled
        return Operator(partial(_Pi_times, *given), partial(_Pi_transposed_times, *given))

    def leverage(self, S: DenseSystem, chunk: Transitions, discount: Floats) -> Floats:
        leverage = np.empty(len(chunk))
        for slot, group in self._groups(chunk):
            own = self.slots[slot]
            solved = S.inverse[own, own] @ group.here
            found = np.einsum("ij,ij->j", group.here, solved)
            for at, sieve, weights in self._links(chunk, group, discount):
                if not (onward := S.onward[at, own]).any():
                    continue
                rows = _nonzero(weights)
                # Π leaves the supported part as it is, so an action's link to itself is known.
                reached = _picked(solved, rows) if at == own else onward @ _picked(group.here, rows)
                ahead = _picked(group.ahead(sieve, chunk.states), rows)
                found[rows] -= weights[rows] * np.einsum("ij,ij->j", ahead, reached)
            leverage[group.rows] = found
        return leverage

    def names(self) -> list[tuple[int, str]]:
        return [(slot, name) for slot, sieve in enumerate(self.sieves) for name in sieve.names]

    @property
    def _width(self) -> int:
        return int(self.slots[-1].stop) + 1

    def _rows(self, states: States) -> Floats:
        """Return the effective number of rows that each option has in each state."""
        features = [sieve.features(states) for sieve in self.sieves]
        if not self.spans:
            return np.column_stack([values[0] for values in features])
        return np.column_stack(list(map(Span.rows_at, self.spans, features)))

    def _parts(self, states: States) -> list[tuple[slice, Sieve, Floats]]:
        """List the parts of F that are not zero: where each lies, its sieve and its factor."""

        def split() -> list[tuple[slice, Sieve, Floats]]:
            probabilities = self.policy.probabilities(states)
            parts = list(zip(self.slots, self.sieves, probabilities.T, strict=False))
            if self.spans or self.sieves[0].has_gaps:
                shares = Shares.of(probabilities, self._rows(states) * self.policy.allowed(states))
                factors = np.hstack([shares.supported, shares.moved]).T
                parts = list(zip(self.slots, self.sieves * 2, factors, strict=False))
                parts.append((slice(self._width - 1, self._width), _ONE, shares.no_data))
            return [part for part in parts if part[2].any()]

        return states.remembered(self, split)

    @cached_property
    def _of_actions(self) -> tuple[list[int], tuple[Sieve, ...]]:
        slots = self.policy.options(np.arange(len(self.basis.by_action))).tolist()
        return slots, tuple(self.sieves[slot] for slot in slots)

    def _groups(self, chunk: Transitions) -> list[tuple[int, _Group]]:
        """List each action's slot and rows. Policies on the same sieves share the groups."""
        slots, sieves = self._of_actions

        def group() -> Iterator[_Group]:
            order = np.lexsort((self._destinations(chunk), chunk.action))
            ends = np.bincount(chunk.action).cumsum().tolist()
            for action, (first, last) in enumerate(pairwise([0, *ends])):
                if len(rows := order[first:last]):
                    here = sieves[action].features_at(chunk.states, chunk.current[rows])
                    yield _Group(action, rows, here, chunk.following[rows].astype(np.intp))

        groups = chunk.remembered(sieves, lambda: list(group()))
        return [(slots[item.action], item) for item in groups]

    def _destinations(self, chunk: Transitions) -> Ints:
        """Return the last option that the policy may take next.

        In this order the rows of each link lie together, for the policy that asks first.
        """
        last = np.zeros(len(chunk.states), dtype=np.int16)
        for option, chances in enumerate(self.policy.probabilities(chunk.states).T[1:], 1):
            np.maximum(last, np.int16(option) * (chances > 0), out=last)
        return last.take(chunk.following)

    def _links(
        self, chunk: Transitions, group: _Group, weight: Floats
    ) -> Iterator[tuple[slice, Sieve, Floats]]:
        """Yield each part of F(X′) that a group leads to: its place, sieve and rows' weights."""
        own = weight[group.rows]
        for at, sieve, share in self._parts(chunk.states):
            if (weights := share[group.following] * own).any():
                yield at, sieve, weights


def _nonzero(weights: Floats) -> Ints | slice:
    """Return the rows with a weight, or the run that holds them if it holds little else."""
    rows = np.flatnonzero(weights != 0)
    first, last = rows[0], rows[-1] + 1
    return slice(first, last) if len(rows) > _MOSTLY * (last - first) else rows


def _picked(features: Floats, rows: Ints | slice) -> Floats:
    return features[:, rows] if isinstance(rows, slice) else features.take(rows, axis=1)


def _Pi_times(size: int, has_moved: bool, pooled: Floats | None, beta: Floats) -> Floats:
    if pooled is None:
        return np.vstack([beta, np.zeros((size * has_moved + 1, beta.shape[1]))])
    return np.vstack([beta, *[beta] * has_moved, pooled @ beta])


def _Pi_transposed_times(size: int, has_moved: bool, pooled: Floats | None, F: Floats) -> Floats:
    U = F[:size] + F[size:-1] if has_moved and pooled is not None else F[:size]
    return U + np.outer(pooled, F[-1]) if pooled is not None and F[-1].any() else U
