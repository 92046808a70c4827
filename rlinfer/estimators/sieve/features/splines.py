"""The features of a policy on splines, or on any basis that is written out as sieves."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis import Sieve, SplineBasis
from rlinfer.basis.tensor import TensorLayout
from rlinfer.data import States, Transitions
from rlinfer.estimators.sieve.features.links import Link, PartOfF, SharedRows, linked
from rlinfer.estimators.sieve.features.protocol import Features, Shares
from rlinfer.linalg.blocks import Block, Blocks, scaled
from rlinfer.linalg.matrices import BlockGram, DenseSystem, Matrix, Operator
from rlinfer.linalg.packing import Packed, forms, picked, scattered
from rlinfer.linalg.span import Span
from rlinfer.policies import Policy
from rlinfer.policies.natural import natural_actions

# Past so many coefficients, A is kept sparse if less than this share of it is filled.
_ALWAYS_DENSE = 500
_FILLED = 0.1
_ONE = Sieve(())


@dataclass(frozen=True, eq=False)
class SplineFeatures(Features):
    """Features whose F(x) holds the supported part of U(x), and then any moved part.

    There is a moved part only if the `spans` of the actions' rows have gaps.
    """

    basis: SplineBasis
    policy: Policy
    spans: tuple[Span, ...] = ()

    @cached_property
    def sieves(self) -> tuple[Sieve, ...]:
        """The sieve of each slot."""
        return (self.basis.pooled,) if self.pools_actions else self.basis.by_action

    @property
    def xi_key(self) -> tuple[Sieve, ...]:
        """The sieves, which settle ξ."""
        return self.sieves

    @cached_property
    def slots(self) -> list[slice]:
        """Where each slot's entries lie: in ξ and the supported part, then in the moved."""
        sizes = map(len, self.sieves * (2 if self.spans else 1))
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    @cached_property
    def constant(self) -> Floats:  # type: ignore[override]
        """The coefficients of the function 1, which is the first of each sieve."""
        return np.concatenate([np.eye(1, len(sieve))[0] for sieve in self.sieves])

    def knowing(self, G: BlockGram) -> Features:
        """Take the spans of G's blocks, if any of them has gaps."""
        return self if all(span.is_full for span in G.spans) else replace(self, spans=G.spans)

    def identified(self) -> Bools:
        """Whether each coefficient lies in the span of its slot's rows."""
        if not self.spans:
            return super().identified()
        return np.concatenate([span.holds(np.eye(len(span.scale))) for span in self.spans])

    def xi(self, chunk: Transitions) -> Blocks:
        """Return ξ, which has a block for each action's rows."""
        blocks = [Block(own.rows, self.entries(own), own.here) for own in self.groups(chunk)]
        return Blocks(blocks, (len(chunk), len(self.constant)), are_apart=True)

    def F(self, states: States) -> Operator:
        """Return F as an operator, which skips the parts that are zero."""
        parts = [
            (part.at, part.sieve.columns(states), part.share[:, None])
            for part in self.parts(states)
        ]

        def times(columns: Floats) -> Any:
            return sum(share * (features.T @ columns[at]) for at, features, share in parts)

        def transposed_times(columns: Floats) -> Floats:
            product = np.zeros((self.width, columns.shape[1]))
            for at, features, share in parts:
                product[at] += features @ (share * columns)
            return product

        return Operator(times, transposed_times)

    def F_next(self, chunk: Transitions) -> Matrix:
        """Return F(X′), which has a block for each link's rows."""

        def of_links() -> Matrix:
            links = [link for each in self.links(chunk).values() for link in each]
            F = linked(links, (len(chunk), self.width))
            return F if chunk.has_next.all() else scaled(F, 1.0 * chunk.has_next)

        return chunk.cached((self, "F_next"), of_links)

    def F_columns(self, states: States) -> Floats:
        """Return F as an array (entries, states)."""
        columns = np.zeros((self.width, len(states)))
        for part in self.parts(states):
            columns[part.at] += part.sieve.features(states) * part.share
        return columns

    def xi_columns(self, states: States, action: int) -> Floats:
        """Return ξ(x, `action`) as an array (coefficients, states), zero without data."""
        columns = np.zeros((len(self.constant), len(states)))
        has_data = self._covered(states)[:, action]
        columns[self.slots[action]] = self.sieves[action].features(states) * has_data
        return columns

    def gram(self, chunk: Transitions, weight: Floats | float) -> BlockGram:
        """Return Σ weight·ξξᵀ, which has a block for each slot."""
        blocks: list[Floats] = [np.zeros((len(sieve), len(sieve))) for sieve in self.sieves]
        for group in self.groups(chunk):
            blocks[self._slot_by_action[group.action]] += group.gram(weight)
        return BlockGram(blocks)

    def cross(self, chunk: Transitions, weight: Floats) -> Any:
        """Return Σ weight·ξF(X′)ᵀ.

        It is sparse if the features are, or if few of many actions are taken next.
        """
        shape = len(self.constant), self.width
        links = [link for each in self.links(chunk).values() for link in each]
        if all(sieve.is_sparse for sieve in self.sieves):
            terms = (link.sparse_cross(weight, self.entries(link.group), shape) for link in links)
            return sum(terms, sparse.csr_array(shape))
        filled = sum(link.group.here.shape[0] * len(link.sieve) for link in links)
        if 0 < filled < _FILLED * prod(shape) and shape[0] > _ALWAYS_DENSE:
            blocks = [
                (link.cross(weight), self.entries(link.group).start, np.r_[link.at])
                for link in links
            ]
            return scattered(blocks, shape)
        A = np.zeros(shape)
        for link in links:
            A[self.entries(link.group), link.at] += link.cross(weight)
        return A

    def Pi(self, pooled: Floats | None) -> Operator:
        """Return Π as an operator, given the mean of ξ."""
        Pi = _Pi(size=len(self.constant), has_moved=bool(self.spans), pooled=pooled)
        return Operator(Pi.times, Pi.transposed_times)

    def leverage(
        self, S: DenseSystem, chunk: Transitions, discount: Floats, wanted: Bools | None = None
    ) -> Floats:
        """Return ξᵀS⁻¹ξ less `discount`·U(X′)ᵀS⁻¹ξ, for each transition or for those `wanted`."""
        if wanted is None:
            by_group = self.links(chunk)
        else:
            by_group = self._linked([own.among(wanted) for own in self.groups(chunk)], chunk)
        leverage = np.zeros(len(chunk))
        for group, links in by_group.items():
            own = self.entries(group)
            links = [link for link in links if S.onward(link.at, own).any()]
            solved = None
            if not isinstance(group.here, Packed) and any(link.at == own for link in links):
                here = np.asarray(group.here)
                solved = S.inverse[own, own] @ here
                leverage[group.rows] = np.einsum("ij,ij->j", here, solved)
            else:
                leverage[group.rows] = group.squares(S.inverse[own, own])
            for link in links:
                # Π leaves the supported part as it is, so an action's link to itself is known.
                if solved is not None and link.at == own:
                    reached = np.einsum("ij,ij->j", link.ahead, picked(solved, link.among))
                else:
                    reached = forms(link.ahead, S.onward(link.at, own), link.here)
                leverage[link.rows] -= link.share * discount[link.rows] * reached
        return leverage

    def names(self) -> list[tuple[int, str]]:
        """Name each coefficient by its slot and its function."""
        return [(slot, name) for slot, sieve in enumerate(self.sieves) for name in sieve.names]

    @property
    def width(self) -> int:
        """The number of F's entries."""
        return int(self.slots[-1].stop) + 1

    def _covered(self, states: States) -> Bools:
        """Whether each slot has data in each state."""
        if not self.spans:
            return np.column_stack([sieve.covers(states) for sieve in self.sieves])

        def covered() -> Bools:
            each = zip(self.spans, self.sieves, strict=True)
            return np.column_stack([span.covers(sieve.columns(states)) for span, sieve in each])

        return states.cached((self.sieves, self._gaps), covered)

    @cached_property
    def _gaps(self) -> bytes:
        """What tells the spans from any others, so that policies with the same can share."""
        return b"".join(span.null.tobytes() + span.scale.tobytes() for span in self.spans)

    def _shares(self, states: States, weights: Floats) -> Shares:
        """Split the policy's `weights` by whether their slots have data, and are available."""
        usable = self._covered(states)
        available = None if self.policy.is_identity else states.available()
        if available is not None:
            usable = usable & available
        rows = usable.astype(float)
        # The effective number of rows matters only where some probability has to be moved.
        moving = np.flatnonzero(((weights != 0) & ~usable).any(axis=1))
        if len(moving):
            for slot, (span, sieve) in enumerate(zip(self.spans, self.sieves, strict=False)):
                rows[moving, slot] *= span.rows_at(sieve.columns(states).take(moving, axis=1))
        return Shares.of(weights, rows)

    def parts(self, states: States) -> list[PartOfF]:
        """List the parts of F that are not zero in all of these states."""
        return states.cached(self, lambda: [p for p in self._all_parts(states) if p.share.any()])

    def _all_parts(self, states: States) -> list[PartOfF]:
        if not (self.spans or self.sieves[0].has_gaps):
            return list(map(PartOfF, self.slots, self.sieves, self.slot_weights(states).T))

        def by_part() -> Floats:
            shares = self._shares(states, self.slot_weights(states))
            return np.vstack([shares.supported.T, shares.moved.T, shares.no_data])

        *by_slot, no_data = states.cached((self, "shares"), by_part)
        last = PartOfF(slice(self.width - 1, self.width), _ONE, no_data)
        return [*map(PartOfF, self.slots, self.sieves * 2, by_slot), last]

    @cached_property
    def _slot_by_action(self) -> list[int]:
        return list(self.slot_of(np.arange(len(self.basis.by_action))).tolist())

    def entries(self, group: SharedRows) -> slice:
        """Return the entries of ξ that a group's rows fill."""
        return self.slots[self._slot_by_action[group.action]]

    def groups(self, chunk: Transitions) -> list[SharedRows]:
        """List each action's rows. Policies on the same sieves share the groups."""
        sieves = tuple(self.sieves[slot] for slot in self._slot_by_action)

        def grouped() -> list[SharedRows]:
            natural = self._next_natural(chunk)
            order = chunk.cached((self.policy, self._layout, "order"), partial(self._order, chunk))
            ends = chunk.action[order].searchsorted(range(len(sieves)), "right").tolist()
            groups = []
            for action, (first, last) in enumerate(pairwise([0, *ends])):
                if first < last:
                    rows = order[first:last]
                    here = sieves[action].columns_at(chunk.states, chunk.current.take(rows))
                    following = chunk.following.take(rows).astype(np.intp)
                    own = None if natural is None else natural.take(rows)
                    groups.append(SharedRows(rows, here, following, action, own))
            return groups

        return chunk.cached(sieves, grouped)

    def _order(self, chunk: Transitions) -> Ints:
        """Sort the rows by their action, by what the policy does next, and by any piece."""
        natural = self._next_natural(chunk)
        keys = [] if natural is None else [natural]
        if self._layout is not None:
            keys.insert(0, self._layout.pieces(chunk.states).take(chunk.current))
        return np.lexsort((*keys, self._next_slot(chunk), chunk.action))

    @cached_property
    def _layout(self) -> TensorLayout | None:
        return max(self.sieves, key=len).layout

    def _next_slot(self, chunk: Transitions) -> Ints:
        """Return the last slot that the policy may choose at each next state, as a key to sort by.

        In this order the rows of each link lie together, for the policy that asks first.
        """
        last = np.zeros(len(chunk.states), dtype=np.int16)
        for slot, weights in enumerate(self.slot_weights(chunk.states).T[1:], 1):
            np.maximum(last, np.int16(slot) * (weights != 0), out=last)
        return last.take(chunk.following)

    def _next_natural(self, chunk: Transitions) -> Ints | None:
        """Return a lesser key that does the same for the identity, if this policy needs one."""
        if not self.policy.reads_natural or self.pools_actions:
            return None
        return np.fmax(natural_actions(chunk.states), -1).astype(np.int16).take(chunk.following)

    def links(self, chunk: Transitions) -> dict[SharedRows, list[Link]]:
        """Pair each group with each part of F(X′) that some of its rows lead to."""
        return chunk.cached(self, lambda: self._linked(self.groups(chunk), chunk))

    def _linked(self, groups: list[SharedRows], chunk: Transitions) -> dict[SharedRows, list[Link]]:
        states = chunk.states
        # Where γ is 0 the equation is a regression, and nothing lies ahead.
        parts = self.parts(states) if np.any(chunk.gamma) else []
        return {group: group.links_to(parts, states) for group in groups if len(group.rows)}


@dataclass(frozen=True)
class _Pi:
    """Π for `size` coefficients. It gives β to the supported part of F, and to any moved part.

    To the last entry it gives the mean of Q, from the `pooled` mean of ξ. Without that mean, all
    but the supported part gets zero.
    """

    size: int
    has_moved: bool
    pooled: Floats | None

    def times(self, beta: Floats) -> Floats:
        moved = beta if self.has_moved else beta[:0]
        if self.pooled is None:
            return np.vstack([beta, np.zeros((len(moved) + 1, beta.shape[1]))])
        return np.concatenate([beta, moved, [self.pooled @ beta]])

    def transposed_times(self, F: Floats) -> Floats:
        U = F[: self.size]
        if self.pooled is None:
            return U
        if self.has_moved:
            U = U + F[self.size : -1]
        if F[-1].any():
            U = U + np.outer(self.pooled, F[-1])
        return U
