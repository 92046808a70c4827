"""One policy's Bellman equation on a sieve, and its sums over a chunk of transitions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.design.basis import Basis, Sieve
from rlinfer.design.basis.span import Span
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.estimators.solution import Weigh
from rlinfer.policies import Policy

# Above this share of a group's rows, picking them out costs more than multiplying the rest by zero.
_MOSTLY = 0.5


@dataclass(frozen=True, eq=False)
class Group:
    """The `rows` of a chunk that have one action, with the features `here` and `ahead`."""

    rows: Ints
    here: Floats
    ahead: Mapping[Sieve, Floats]

    @cached_property
    def gram(self) -> Floats:
        return self.here @ self.here.T


@dataclass(frozen=True)
class Link:
    """The `rows` of a group whose X′ loads on one `block`, with their weights and features."""

    block: slice
    rows: Ints | slice
    weight: Floats
    here: Floats
    ahead: Floats


@dataclass(frozen=True)
class Choices:
    """A policy's probabilities, split by whether the data can tell what follows.

    What falls on an action without data is `moved` to the state's other actions. A state that
    has none is `stranded`, and takes the mean of Q over all the transitions.
    """

    supported: Floats
    moved: Floats | None = None
    stranded: Floats | None = None

    @property
    def full(self) -> Floats:
        return self.supported if self.moved is None else self.supported + self.moved


@dataclass(frozen=True)
class Moments:
    """Σξξᵀ by block; Σξ·g·U(X′)ᵀ in its two parts; and Σξ times each of four scalars."""

    grams: list[Floats]
    supported: Floats
    moved: Floats | None
    scalars: Floats


REWARD, ONE, ENDING, STRANDED = range(4)


@dataclass(frozen=True, eq=False)
class Equation:
    """The equation of `policy`, or of the behaviour. `spans` are unknown until after a pass."""

    basis: Basis
    policy: Policy | None
    gamma: float
    spans: tuple[Span, ...] | None = None

    @cached_property
    def sieves(self) -> tuple[Sieve, ...]:
        """The sieve of each block."""
        return (self.basis.pooled,) if self.policy is None else self.basis.by_action

    @cached_property
    def blocks(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(map(len, self.sieves), initial=0))]

    @property
    def size(self) -> int:
        return int(self.blocks[-1].stop)

    def covered(self, states: States) -> Bools | None:
        """Whether each block has data for each state, or None if that is so everywhere."""
        if not self.sieves[0].known and all(span.is_full for span in self.spans or ()):
            return None
        features = [sieve.features(states) for sieve in self.sieves]
        if self.spans is None:
            return np.column_stack([values[0] != 0 for values in features])
        return np.column_stack(list(map(Span.covers, self.spans, features)))

    def choices(self, states: States) -> Choices:
        return states.remembered(self, lambda: self._choices(states))

    def _choices(self, states: States) -> Choices:
        policy = self.policy
        shares = np.ones((len(states), 1)) if policy is None else policy.probabilities(states)
        covered = self.covered(states)
        if covered is None or not (lost := (shares * ~covered).sum(axis=1)).any():
            return Choices(shares)
        if policy is not None and (available := states.available()) is not None:
            covered = covered & available
        options = covered.sum(axis=1)
        moved = covered * (lost / np.maximum(options, 1))[:, None]
        return Choices(shares * covered, moved, lost * (options == 0))

    def groups(self, chunk: Transitions) -> Iterator[tuple[int, Group]]:
        """Yield each action's block and rows. Equations on the same sieves share the groups."""
        actions = len(self.basis.by_action)
        sieves = self.sieves * actions if self.policy is None else self.sieves
        groups = chunk.states.remembered(sieves, lambda: _groups(sieves, chunk))
        return ((0 if self.policy is None else action, group) for action, group in groups.items())

    def ahead(self, group: Group, weights: Floats) -> Iterator[Link]:
        """Yield each block that X′ loads on, given its `weights` on all the blocks."""
        for block, sieve, column in zip(self.blocks, self.sieves, weights.T, strict=True):
            count = np.count_nonzero(column)
            if count > _MOSTLY * len(column):
                yield Link(block, slice(None), column, group.here, group.ahead[sieve])
            elif count:
                rows = np.flatnonzero(column)
                here, ahead = (f.take(rows, axis=1) for f in (group.here, group.ahead[sieve]))
                yield Link(block, rows, column[rows], here, ahead)

    def moments(self, chunk: Transitions, weigh: Weigh | None) -> Moments:
        choices, discount = self.choices(chunk.states), self.gamma * chunk.continues
        stranded = 0.0 if choices.stranded is None else choices.stranded[chunk.following]
        by_row = np.column_stack(
            [chunk.reward, np.ones(len(chunk)), 1 - discount, discount * stranded]
        )
        weight = np.ones(len(chunk)) if weigh is None else weigh(chunk)
        grams: list[Floats] = [np.zeros((len(sieve), len(sieve))) for sieve in self.sieves]
        scalars = np.zeros((self.size, 4))
        for block, group in self.groups(chunk):
            here = group.here if weigh is None else group.here * weight[group.rows]
            grams[block] += group.gram if weigh is None else here @ group.here.T
            scalars[self.blocks[block]] += here @ by_row[group.rows]

        def cross(shares: Floats) -> Floats:
            total = np.zeros((self.size, self.size))
            weights = shares[chunk.following] * (weight * discount)[:, None]
            for block, group in self.groups(chunk):
                for link in self.ahead(group, weights[group.rows]):
                    total[self.blocks[block], link.block] += (
                        link.here * link.weight
                    ) @ link.ahead.T
            return total

        moved = None if choices.moved is None else cross(choices.moved)
        return Moments(grams, cross(choices.supported), moved, scalars)


def _groups(sieves: tuple[Sieve, ...], chunk: Transitions) -> dict[int, Group]:
    features = {sieve: sieve.features(chunk.states) for sieve in dict.fromkeys(sieves)}
    groups = {}
    for action, sieve in enumerate(sieves):
        rows = np.flatnonzero(chunk.action == action)
        if len(rows):
            ahead = {
                s: values.take(chunk.following[rows], axis=1) for s, values in features.items()
            }
            groups[action] = Group(rows, features[sieve].take(chunk.current[rows], axis=1), ahead)
    return groups
