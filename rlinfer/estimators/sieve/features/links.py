"""A chunk's rows, grouped by the action that they took and by what the policy does next.

The grouping means that no zero is ever multiplied. The groups also cache their products, so that
several policies on one basis cost little more than one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis.moments import ActionRows
from rlinfer.data import States, add_up
from rlinfer.linalg.blocks import Block, Blocks
from rlinfer.linalg.packing import Columns, Packed, forms, outer_sum, packed, picked

# Above this share of a run of rows, picking them out costs more than multiplying the rest by zero.
_MOSTLY = 0.5
# A product of fewer multiplications than this is sooner made again than cut up to be shared.
_WORTH_SHARING = 500_000


class Functions(Protocol):
    """Some functions of the state: a `Sieve`, or one with a policy's doses put in."""

    def __len__(self) -> int: ...

    def __hash__(self) -> int: ...

    def features(self, states: States) -> Floats:
        """Return one row for each function, and one column for each state."""

    def columns(self, states: States) -> Columns:
        """Return the `features`, packed if they are nearly all zero."""

    def columns_at(self, states: States, at: Ints) -> Columns:
        """Return the `columns` at some positions."""


@dataclass(frozen=True, eq=False)
class PartOfF:
    """A block of F(x): the functions of a `sieve` times each state's `share`, `at` some entries."""

    at: slice
    sieve: Functions
    share: Floats


@dataclass(frozen=True, eq=False)
class _Product:
    """The `total` of a product over the rows `at` some positions, with these `weights`.

    It is found by the ids of its two `factors`. Holding them keeps those from being used again.
    """

    factors: tuple[Columns, Columns]
    at: Ints
    weights: Floats
    total: Floats


@dataclass(frozen=True, eq=False)
class SharedRows(ActionRows):
    """The rows of a chunk that took one `action`, with the products that policies share.

    If the rows are in the order of their `next_natural` action, a product is cut wherever that
    changes. A shift, the identity and the behavior are then sums of the same few pieces.
    """

    action: int
    next_natural: Ints | None = None
    ahead: dict[Functions, Columns] = field(default_factory=dict)
    _products: dict[tuple[int, int, int], list[_Product]] = field(default_factory=dict)
    _squares: dict[bytes, Floats] = field(default_factory=dict)

    def gram(self, weight: Floats | float) -> Floats:
        """Return Σ w·Φ(X)Φ(X)ᵀ, given the `weight` of all the transitions."""
        is_by_row = isinstance(weight, np.ndarray)
        weights = np.take(weight, self.rows) if is_by_row else np.full(len(self.rows), weight)
        (at,) = weights.nonzero()
        return self._product(self.here, at, weights[at])

    def product(self, right: Columns, at: Ints, weights: Floats) -> Floats:
        """Return Σ weight·Φ(X)·rightᵀ over the rows `at` some positions, in rising order."""
        if self.next_natural is None or isinstance(right, Packed):
            return self._product(right, at, weights)
        cuts = 1 + np.flatnonzero(np.diff(self.next_natural[at]))
        if len(at) * len(right) ** 2 <= len(cuts) * _WORTH_SHARING or not len(cuts):
            return self._product(right, at, weights)
        pieces = zip(np.split(at, cuts), np.split(weights, cuts), strict=True)
        return add_up(self._product(right, *piece) for piece in pieces)

    def _product(self, right: Columns, at: Ints, weights: Floats) -> Floats:
        """Return one piece, which is computed once for all weights that are in proportion."""
        if not len(at):
            return np.zeros((self.here.shape[0], right.shape[0]))
        largest = np.abs(weights).max()
        weights = weights / largest
        alike = self._products.setdefault((id(self.here), id(right), len(at)), [])
        for known in alike:
            if (known.at == at).all() and (known.weights == weights).all():
                return np.asarray(largest * known.total)
        total = outer_sum(self.here, right, *_as_run(at, weights))
        alike.append(_Product((self.here, right), at, weights, total))
        return np.asarray(largest * total)

    def among(self, is_kept: Bools) -> "SharedRows":
        """Return those of its rows that are kept, given a flag for each of the chunk's."""
        at = np.flatnonzero(is_kept[self.rows])
        return SharedRows(self.rows[at], picked(self.here, at), self.following[at], self.action)

    def columns_ahead(self, sieve: Functions, states: States) -> Columns:
        """Return a sieve's functions at each row's next state."""
        if sieve not in self.ahead:
            self.ahead[sieve] = sieve.columns_at(states, self.following)
        return self.ahead[sieve]

    def links_to(self, parts: Sequence[PartOfF], states: States) -> list["Link"]:
        """Find, for each part of F, the rows whose next state has a share in it, if any has."""
        found = (self.link(p.at, p.sieve, p.share[self.following], states) for p in parts)
        return [link for link in found if link is not None]

    def link(self, at: slice, sieve: Functions, share: Floats, states: States) -> "Link | None":
        """Link the rows to a part of F, given the `share` of each, unless all are zero."""
        (rows,) = (share != 0).nonzero()
        if not len(rows):
            return None
        self.columns_ahead(sieve, states)
        return Link(self, at, sieve, *_as_run(rows, share[rows]))

    def squares(self, inverse: Floats) -> Floats:
        """Return ξᵀ·`inverse`·ξ. All the policies that never take this action ask for the same."""
        if isinstance(self.here, Packed):
            return forms(self.here, inverse, self.here)
        key = inverse.tobytes()
        if key not in self._squares:
            self._squares[key] = forms(self.here, inverse, self.here)
        return self._squares[key]


@dataclass(frozen=True, eq=False)
class Link:
    """The rows, `among` a group's, that lead to the part of F(X′) that lies `at` some entries.

    On each of them that part is the functions of the `sieve`, times the row's `share`.
    """

    group: SharedRows
    at: slice
    sieve: Functions
    among: Ints | slice
    share: Floats

    @cached_property
    def rows(self) -> Ints:
        """Their positions in the chunk."""
        return self.group.rows if self._has_all else self.group.rows[self.among]

    @property
    def here(self) -> Any:
        """Φ(X) for each of the rows."""
        return picked(self.group.here, self.among)

    @property
    def ahead(self) -> Any:
        """Φ(X′) for each of the rows."""
        ahead = self.group.ahead[self.sieve]
        return ahead if self._has_all else picked(ahead, self.among)

    @property
    def _has_all(self) -> bool:
        """Whether it has all of the group's rows. Other policies' links may then be the same."""
        return len(self.share) == len(self.group.rows)

    def cross(self, weight: Floats) -> Floats:
        """Return its block of Σ weight·ξF(X′)ᵀ."""
        weights = self.share * weight[self.rows]
        (counted,) = weights.nonzero()
        at = counted + self.among.start if isinstance(self.among, slice) else self.among[counted]
        return self.group.product(self.group.ahead[self.sieve], at, weights[counted])

    def sparse_cross(self, weight: Floats, own: slice, shape: tuple[int, int]) -> Any:
        """Return that block from packed features, in the `own` rows of a sparse matrix."""
        weighted = packed(self.here) * (self.share * weight[self.rows])
        here = weighted.placed(own.start, shape[0]).T
        ahead = packed(self.ahead).placed(self.at.start, shape[1]).T
        return (here.T @ ahead).tocsr()


def linked(links: Sequence[Link], shape: tuple[int, int]) -> Blocks:
    """Return the matrix whose rows are what the links make of F(X′), and zero elsewhere."""
    blocks = [Block(link.rows, link.at, link.ahead, link.share) for link in links]
    return Blocks(blocks, shape, are_apart=len({link.group for link in links}) == len(links))


def _as_run(at: Ints, values: Floats) -> tuple[Ints | slice, Floats]:
    """Return some positions and their values, as a run with zeros in its gaps if those are few."""
    run = slice(at[0], at[-1] + 1)
    length = run.stop - run.start
    if len(at) == length:
        return run, values
    if len(at) <= _MOSTLY * length:
        return at, values
    spread = np.zeros(length)
    spread[at - run.start] = values
    return run, spread
