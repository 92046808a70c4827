"""Transitions (X, A, Y, X′), in the order of subject and then time."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.data.chunks.cache import KeptArrays
from rlinfer.data.states import CHUNK, MAX_STATES_IN_A_CHUNK, States

# The fields that go with a transition wherever it is taken.
_BY_ROW = (
    "action",
    "reward",
    "continues",
    "subject",
    "position",
    "joined",
    "row",
    "time",
    "elapsed",
    "censored",
    "gamma",
    "weight",
    "outcomes",
    "together",
)
# Up to so many transitions, small arrays are cached from one pass to the next. A fit makes up to
# five passes, and a learner on a panel makes more over its 150,000.
MAX_CACHED_BETWEEN_PASSES = 20 * CHUNK
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Transitions:
    """A set of n transitions (X, A, Y, X′), in the order of subject and then time.

    They point into one table of m states. A state is usually the X′ of one transition and the X of
    the next, so its features are computed once: if `B` has a row for each of `states`, then
    ``B[current]`` is at X and ``B[following]`` is at X′.

    Attributes
    ----------
    states : States
        The table of m states.
    current : int array of shape (n,)
        The position of X in `states`.
    following : int array of shape (n,)
        The position of X′. It is that of X where there is no X′, which `has_next` tells.
    ids : array of shape (number of ids,)
        The subjects' ids, sorted. Some may have no transition here.
    action : int array of shape (n,)
        The code of A, which is its position in ``states.space.actions.labels``.
    reward : float array of shape (n,)
        Y.
    continues : bool array of shape (n,)
        False where the transition has a terminal event.
    subject : int array of shape (n,)
        The position of the subject in `ids`.
    position : int array of shape (n,)
        The number of the row among its subject's rows, from 0. Rows that are not used count.
    joined : bool array of shape (n,)
        Whether the row came one step after the subject's row before it, in the same episode.
    row : int array of shape (n,)
        The row's position in the user's table, if that table is in memory.
    time : array of shape (n,), or None
        The row's time, if the formula has one. Datetimes are in microseconds.
    elapsed : float array of shape (n,), or float
        The time to the next row, in the periods over which the discount applies.
    censored : bool array of shape (n,), or False
        Whether the process went on, but X′ was not observed.
    together : int
        If not 0, a chunk parts a subject's rows only at a `position` that is a multiple of this.
    gamma : float array of shape (n,), or float
        The discount γ over the step. `discount` is the same, with 0 at a terminal event.
    weight : float array of shape (n,), or float
        The weight in every sum, such as the subject's sampling weight.
    outcomes : float array of shape (n, number of outcomes), or None
        Further rewards.

    Notes
    -----
    A single number in place of an array stands for the same value on every row.
    """

    states: States
    current: Ints
    following: Ints
    ids: Array
    action: Ints
    reward: Floats
    continues: Bools
    subject: Ints
    position: Ints
    joined: Bools
    row: Ints
    time: Array | None = field(default=None, kw_only=True)
    elapsed: Floats | float = field(default=1.0, kw_only=True)
    censored: Bools | bool = field(default=False, kw_only=True)
    together: int = field(default=0, kw_only=True)
    gamma: Floats | float = field(default=1.0, kw_only=True)
    weight: Floats | float = field(default=1.0, kw_only=True)
    outcomes: Floats | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.current)

    def __sizeof__(self) -> int:
        """Count the arrays' bytes, which Dask reads to decide what to spill to disk."""
        arrays = (*vars(self).values(), *self.states.columns.values())
        return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))

    @cached_property
    def discount(self) -> Floats:
        """The factor of the next state's value, of shape (n,): γ, or 0 at a terminal event."""
        return np.asarray(self.gamma * self.continues)

    @cached_property
    def has_next(self) -> Bools:
        """Whether X′ was observed, of shape (n,): there is no terminal event and no censoring."""
        if isinstance(self.censored, np.ndarray):
            return self.continues & ~self.censored
        return self.continues

    @property
    def when(self) -> Floats:
        """Each transition's time, or else its number within its subject."""
        return np.asarray(self.position if self.time is None else self.time, dtype=float)

    @property
    def stage(self) -> Ints:
        """Each transition's stage from 0. A table that was not read by stage is all 0."""
        return self.states.stage[self.current]

    @property
    def row_weights(self) -> Floats:
        """The `weight` as an array of shape (n,), even if it is one number."""
        return np.asarray(self.weight * np.ones(len(self)))

    @property
    def is_first(self) -> Bools:
        """Whether each transition is its subject's first, or the first after a terminal event."""
        is_first = np.ones(len(self), dtype=bool)
        is_first[1:] = (np.diff(self.subject) != 0) | ~self.continues[:-1]
        return is_first

    @property
    def episode(self) -> Ints:
        """A number for each transition's episode, which rises wherever one `is_first`."""
        return np.cumsum(self.is_first, dtype=np.intp)

    def at_next_states(self, columns: Any) -> Any:
        """Add up the transitions' rows of `columns` at the places of their next states.

        Parameters
        ----------
        columns : dense or sparse array of shape (n, k)

        Returns
        -------
        array of shape (m, k)
            A transition that has no X′ adds nothing.
        """
        one_in_each_column = np.arange(len(self) + 1)
        arrivals = sparse.csc_array(
            (self.has_next.astype(float), self.following, one_in_each_column),
            shape=(len(self.states), len(self)),
        )
        return arrivals @ columns

    @property
    def rewards(self) -> Floats:
        """The reward and any further outcomes, of shape (n, 1 + number of outcomes)."""
        reward = self.reward[:, None]
        return reward if self.outcomes is None else np.hstack([reward, self.outcomes])

    @property
    def doses(self) -> Floats:
        """The doses that were taken, of shape (n, number of doses)."""
        return self.states.doses[self.current]

    @property
    def distinct_action(self) -> Ints:
        """A code for each action, of shape (n,), which tells apart its doses as well as its label.

        Where there are doses, the codes hold among these transitions alone.
        """
        codes = self.action
        for dose in self.doses.T:
            own, values = pd.factorize(dose)
            codes = pd.factorize(codes.astype(np.int64) * len(values) + own)[0]
        return codes

    @property
    def here(self) -> States:
        """Each transition's X, as a new table of n states."""
        return self.states.take(self.current)

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Compute something once for a chunk, so that policies and passes can share it."""
        return self.states.cached((self._identity, key), compute)

    def cached_for(self, owner: object, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Do `cached` for one costly array of an `owner`, however many others there are."""
        return self.states.cached_for(owner, (self._identity, key), compute)

    @cached_property
    def _identity(self) -> object:
        """What tells these transitions from others that share their states' cache."""
        return object()

    @cached_property
    def _lasting(self) -> dict[tuple[int, int], KeptArrays]:
        """The cache that is kept between passes for each chunk, by its first and last rows."""
        return {}

    def take(self, rows: Array) -> "Transitions":
        """Return the transitions at some positions or under a mask, with no state but theirs."""
        if rows.dtype == bool:
            rows = np.flatnonzero(rows)
        current = self.current[rows].astype(np.intp)
        following = self.following[rows].astype(np.intp)
        is_needed = np.zeros(len(self.states), dtype=bool)
        is_needed[current] = True
        is_needed[following] = True
        needed = np.flatnonzero(is_needed)
        moved = np.empty(len(self.states), self.current.dtype)
        moved[needed] = np.arange(len(needed))
        states = self.states.take(needed)
        return Transitions(states, moved[current], moved[following], self.ids, **self.by_row(rows))

    def where(self, keep: Callable[["Transitions"], Bools]) -> "Transitions":
        """Return those for which `keep` gives true. A chunk caches them and their features."""
        return self.cached(keep, lambda: self.take(keep(self)))

    def chunks(self, most: int | None = None) -> Iterator["Transitions"]:
        """Yield runs that are small enough for a matrix of features, or of `most` rows if fewer."""
        size = min(most or CHUNK, CHUNK)
        if 0 < len(self) <= size and len(self.states) <= MAX_STATES_IN_A_CHUNK:
            yield self
            return
        starts = list(range(0, len(self), size))
        if self.together:
            starts = sorted({self._first_together(row) for row in starts})
        for start, stop in pairwise([*starts, len(self)]):
            yield self._chunk(start, stop)

    def _chunk(self, start: int, stop: int) -> "Transitions":
        """Return a run of transitions, as views of the arrays unless its states lie far apart."""
        rows = slice(start, stop)
        current = self.current[rows]
        following = self.following[rows]
        first = current[0]
        last = following[-1]
        if last - first >= MAX_STATES_IN_A_CHUNK * max(1, len(current) / CHUNK):
            return self.take(np.arange(start, stop))
        states = self.states.take(slice(first, last + 1))
        lasting = KeptArrays(len(states))
        if len(self) <= MAX_CACHED_BETWEEN_PASSES:
            lasting = self._lasting.setdefault((start, stop), lasting)
        states = states.recalling(lasting)
        columns = self.by_row(rows)
        chunk = Transitions(states, current - first, following - first, self.ids, **columns)
        # It is the same chunk in every pass.
        vars(chunk)["_identity"] = self._identity, (start, stop)
        return chunk

    def _first_together(self, row: int) -> int:
        """Return the first of the rows that must be in one chunk with this one."""
        first = int(np.searchsorted(self.subject, self.subject[row]))
        position = int(self.position[row]) // self.together * self.together
        return first + int(np.searchsorted(self.position[first:row], position))

    @classmethod
    def concatenate(cls, parts: Sequence["Transitions"]) -> "Transitions":
        """Join partitions of different subjects into what one partition would have held."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]

        # Stack the rows, with subjects and states numbered across all the parts.
        columns: dict[str, Any] = {}
        for name in _BY_ROW:
            values = [getattr(part, name) for part in parts]
            columns[name] = np.concatenate(values) if np.ndim(values[0]) else values[0]
        ids = np.unique(np.concatenate([part.ids for part in parts]))
        subjects = [np.searchsorted(ids, part.ids)[part.subject] for part in parts]
        columns["subject"] = np.concatenate(subjects)
        states = States.concatenate([part.states for part in parts])
        offsets = np.cumsum([0, *(len(part.states) for part in parts[:-1])])
        placed = list(zip(parts, offsets, strict=True))
        current = np.concatenate([part.current + offset for part, offset in placed])
        following = np.concatenate([part.following + offset for part, offset in placed])

        # Sort the rows by subject, and the states by their first use.
        order = np.argsort(columns["subject"], kind="stable")
        columns = {name: _picked(values, order) for name, values in columns.items()}
        current = current[order]
        following = following[order]
        needed = pd.unique(np.column_stack([current, following]).ravel())
        moved = np.zeros(len(states), dtype=np.intp)
        moved[needed] = np.arange(len(needed))
        return Transitions(states.take(needed), moved[current], moved[following], ids, **columns)

    def without_absent_subjects(self) -> "Transitions":
        """Return the same transitions, with `ids` cut down to the subjects that have one."""
        present, subject = np.unique(self.subject, return_inverse=True)
        columns = self.by_row()
        columns["subject"] = subject
        return Transitions(self.states, self.current, self.following, self.ids[present], **columns)

    @cached_property
    def follows(self) -> Bools:
        """Whether each transition starts where the one before it ended, and is kept with it."""
        adjacent = (np.diff(self.subject) == 0) & (np.diff(self.position) == 1)
        if self.together:
            adjacent &= self.position[1:].astype(int) % self.together > 0
        follows: Bools = self.joined & np.concatenate([[False], adjacent])[: len(self)]
        return follows

    def hashes(self, run: int = 1) -> Array:
        """Hash each transition's id and time, with one hash for a `run` of consecutive times."""
        if not len(self):
            return np.zeros(0, dtype=np.uint64)
        times = self.position // run
        is_new = np.ones(len(self), dtype=bool)
        is_new[1:] = (self.subject[1:] != self.subject[:-1]) | (times[1:] != times[:-1])
        starts = np.flatnonzero(is_new)
        first = self.subject[0]
        of_ids = hash_ids(self.ids[first : self.subject[-1] + 1])
        subjects = of_ids[self.subject[starts] - first]
        hashes: Array = pd.util.hash_array(subjects + times[starts].astype(np.uint64))
        return hashes.repeat(np.diff(starts, append=len(self)))

    def by_row(self, rows: Array | slice = slice(None)) -> dict[str, Any]:
        """Return, by name, the fields that have a value for each transition, at some `rows`."""
        return {name: _picked(getattr(self, name), rows) for name in _BY_ROW}


@dataclass(frozen=True, eq=False)
class Partition(Transitions):
    """All the transitions of some subjects, and the states that a value may average over.

    Attributes
    ----------
    starts : int array of shape (number of episodes,)
        The position in `states` of each episode's first complete state.
    start_subject : int array of shape (number of episodes,)
        The position in `ids` of each episode's subject.
    observed : int array or slice
        The positions in `states` of every row's own complete state.
    dropped : Transitions or None
        The rows that were left out because their next state is censored.
    unrewarded : Transitions or None
        The rows that were left out with a state and an action, because they have no reward.
    """

    starts: Ints
    start_subject: Ints
    observed: Ints | slice
    dropped: Transitions | None = None
    unrewarded: Transitions | None = None

    @cached_property
    def start_states(self) -> States:
        """Each episode's first complete state."""
        return self.states.take(self.starts)


def by_chunk(rows: Transitions, function: Callable[[Transitions], Floats]) -> Floats:
    """Apply a function to each chunk of the rows, and join its results, one for each row."""
    return np.concatenate([function(chunk) for chunk in rows.chunks()])


def pieces(rows: Transitions, values: Array) -> Iterator[tuple[Transitions, Array]]:
    """Yield each chunk of the rows with its own part of `values`, which has one for each row."""
    start = 0
    for chunk in rows.chunks():
        yield chunk, values[start : start + len(chunk)]
        start += len(chunk)


def _picked(values: Any, rows: Array | slice) -> Any:
    return values[rows] if isinstance(values, np.ndarray) else values


def hash_ids(ids: Array) -> Array:
    """Hash ids so that 7 and 7.0 agree, in any process. Adding 0.5 keeps 0 from hashing to 0."""
    plain = ids.astype(float) + 0.5 if ids.dtype.kind in "biuf" else ids
    hashes: Array = pd.util.hash_array(plain, categorize=False)
    return hashes
