"""A set of transitions of any size, and the passes that can be made over it."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from rlinfer.arrays import Bools, Ints
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.states import StateSpace
from rlinfer.data.transitions import MAX_CACHED_BETWEEN_PASSES, Transitions

# About so many transitions are brought into memory for knots, learners and checks.
GATHERED = 50_000
# Whole runs are gathered, so that the Markov check sees each transition's recent past.
_RUN = 64
Sums = TypeVar("Sums")


def add_up(terms: Iterable[Sums | None]) -> Sums:
    """Add arrays, or lists, tuples or dataclasses of them, one at a time. None counts as zero."""
    total: Any = None
    for term in terms:
        total = _add(total, term)
    result: Sums = total
    return result


def _add(left: Any, right: Any) -> Any:
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, np.ndarray):
        return left + right
    if isinstance(left, list | tuple):
        return type(left)(map(_add, left, right))
    if is_dataclass(left) and not isinstance(left, type):
        names = [field.name for field in fields(left)]
        sums = [_add(getattr(left, name), getattr(right, name)) for name in names]
        return type(left)(*sums)
    return left + right


@dataclass(frozen=True)
class SampleSummary:
    """Exact counts and ranges over all of a sample's transitions.

    Attributes
    ----------
    actions : int array of shape (number of actions,)
        The number of transitions with each action.
    subjects : int
        The number of subjects that have a transition.
    lowest_reward, highest_reward : float
        The range of the rewards.
    has_terminal : bool
        Whether any transition has a terminal event.
    censored : int
        The number of transitions whose next state is censored.
    onward_rewards : tuple of two floats
        The range of the rewards of transitions with no terminal event, widened to include 0.
    discount : float
        The highest γ of any transition.
    longest : int
        The highest number of a transition's row within its subject, counting from 1.
    is_whole : bool
        Whether every reward is a whole number.
    is_two_valued : bool
        Whether the rewards have at most two values.
    """

    actions: Ints
    subjects: int
    lowest_reward: float
    highest_reward: float
    has_terminal: bool
    censored: int
    onward_rewards: tuple[float, float]
    discount: float
    longest: int
    is_whole: bool
    is_two_valued: bool

    @property
    def unit(self) -> float:
        """The size of the largest reward, or 1 if all are zero."""
        return max(abs(self.highest_reward), abs(self.lowest_reward)) or 1.0

    @property
    def spread(self) -> float:
        """The range of the rewards, or else their size."""
        return (self.highest_reward - self.lowest_reward) or self.unit

    @property
    def is_binary(self) -> bool:
        """Whether every reward is 0 or 1."""
        return self.is_whole and self.lowest_reward >= 0 and self.highest_reward <= 1

    @property
    def is_of_events(self) -> bool:
        """Whether the reward is 0 or 1, and 1 only at a terminal event."""
        return self.is_binary and self.highest_reward == 1 and self.onward_rewards == (0, 0)

    def total_range(self, length: float) -> tuple[float, float]:
        """Return the range of a total of these rewards, whose discounts add up to `length`."""
        low = self.lowest_reward
        high = self.highest_reward
        if not self.has_terminal:
            return low * length, high * length
        # All but the last reward come from rows that go on, so an event's total is at most 1.
        # The length may be infinite, and a reward of 0 must still add up to 0.
        before = [reward * (length - 1) if reward else 0.0 for reward in self.onward_rewards]
        return low + before[0], high + before[1]

    @classmethod
    def of(cls, part: Transitions) -> "SampleSummary":
        """Summarise one partition."""
        reward = part.reward
        has_terminal = not part.continues.all()
        onward = reward[part.continues] if has_terminal else reward
        lowest = float(reward.min(initial=np.inf))
        highest = float(reward.max(initial=-np.inf))
        changes_of_subject = int(np.count_nonzero(np.diff(part.subject)))
        return cls(
            actions=np.bincount(part.action, minlength=len(part.states.space.actions)),
            subjects=changes_of_subject + 1 if len(part) else 0,
            lowest_reward=lowest,
            highest_reward=highest,
            has_terminal=has_terminal,
            censored=int(np.count_nonzero(part.censored)),
            onward_rewards=(float(onward.min(initial=0)), float(onward.max(initial=0))),
            discount=float(np.max(part.gamma, initial=0)),
            longest=int(part.position.max(initial=0)) + 1,
            is_whole=bool((reward == np.rint(reward)).all()),
            is_two_valued=bool(((reward == lowest) | (reward == highest)).all()),
        )

    @classmethod
    def merge(cls, parts: Sequence["SampleSummary"]) -> "SampleSummary":
        """Combine the summaries of partitions that share no subject."""
        ends = {end for part in parts for end in (part.lowest_reward, part.highest_reward)}
        # A part with no rows has infinite ends.
        ends -= {np.inf, -np.inf}
        lowest_onward = min(part.onward_rewards[0] for part in parts)
        highest_onward = max(part.onward_rewards[1] for part in parts)
        return cls(
            actions=add_up(part.actions for part in parts),
            subjects=sum(part.subjects for part in parts),
            lowest_reward=min(part.lowest_reward for part in parts),
            highest_reward=max(part.highest_reward for part in parts),
            has_terminal=any(part.has_terminal for part in parts),
            censored=sum(part.censored for part in parts),
            onward_rewards=(lowest_onward, highest_onward),
            discount=max(part.discount for part in parts),
            longest=max(part.longest for part in parts),
            is_whole=all(part.is_whole for part in parts),
            is_two_valued=all(part.is_two_valued for part in parts) and len(ends) <= 2,
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """Any number of transitions, in memory or on Dask's workers. Its length is their number.

    An estimator reads it with `total`, so that it needs memory for only one chunk's features. What
    needs rows in one piece, as a learner does, uses `gather`.

    Attributes
    ----------
    space : StateSpace
        What the states and actions are made of.
    parts : Partitions of Transitions
        The transitions. All of a subject's are in one partition.

    Examples
    --------
    Count the transitions and add up their rewards, in one pass.

    >>> import pandas as pd
    >>> from rlinfer.table.build import build_design
    >>> from rlinfer.table.layout import Layout
    >>> table = pd.DataFrame({"id": 1, "x": [3, 1, 4], "a": [0, 1, 0], "y": [2, 5, 9]})
    >>> sample = build_design(table, "y ~ x | a | id", Layout(missing="drop"), {}).sample
    >>> sample.total(lambda rows: (len(rows), float(rows.reward.sum())))
    (2, 7.0)
    """

    space: StateSpace
    parts: Partitions[Transitions]

    @classmethod
    def of(cls, transitions: Transitions) -> "Sample":
        """Make a sample of transitions that are in memory."""
        return cls(transitions.states.space, Partitions([transitions]))

    @cached_property
    def summary(self) -> SampleSummary:
        """The counts and ranges of the whole sample, which take one pass on first use."""
        return SampleSummary.merge(self.parts.collect(SampleSummary.of))

    def __len__(self) -> int:
        return sum(self.summary.actions.tolist())

    def total(self, function: Callable[[Transitions], Sums]) -> Sums:
        """Make one pass, adding up what `function` gives for each chunk.

        Parameters
        ----------
        function : callable
            Takes a chunk of at most about 8,192 `Transitions`. It returns anything that `add_up`
            can add: an array, a number, or a list, tuple or dataclass of them. A subject's
            transitions may fall in several chunks. On Dask it runs on the workers.

        Returns
        -------
        The sum, in the form that `function` gives.
        """
        return add_up(self.parts.collect(partial(_total, function)))

    def carrying(self, **shared: Any) -> "Sample":
        """Return the sample with fields that are the same for every transition, as `gamma` is."""
        return Sample(self.space, self.parts.view(partial(replace, **shared)))

    def cached(self, key: Hashable, compute: Callable[[], Sums]) -> Sums:
        """Compute something once for the sample, such as its basis."""
        if key not in self._cache:
            self._cache[key] = compute()
        known: Sums = self._cache[key]
        return known

    @cached_property
    def _cache(self) -> dict[Hashable, Any]:
        return {}

    def where(self, keep: Callable[[Transitions], Bools]) -> "Sample":
        """Return the sample of those transitions for which `keep` gives true."""
        return Sample(self.space, self.parts.map(lambda part: part.where(keep)))

    def gather(self, about: int = GATHERED) -> Transitions:
        """Bring the transitions into memory: all of them, or `about` so many if there are more.

        The choice is by a hash of id and time, so partitions and row order do not affect it.
        """
        return self.cached(min(about, len(self)), partial(self._gather, about))

    def gathered(self, about: int = GATHERED) -> "Sample":
        """Return what `gather` brings as a sample, which is this one if it was all at hand."""
        rows = self.gather(about)
        is_same = type(self.parts) is Partitions and list(self.parts.parts) == [rows]
        return self if is_same else self.cached(("gathered", about), partial(Sample.of, rows))

    def quick_part(self) -> "Sample":
        """Return what a test of a fit should go over: the `gathered` rows, if that saves time.

        It saves none if the whole sample's scores last from one pass to the next.
        """
        return self if len(self) <= MAX_CACHED_BETWEEN_PASSES else self.gathered()

    def _gather(self, about: int) -> Transitions:
        if len(self) <= about:
            return Transitions.concatenate(self.parts.collect(lambda part: part))
        share = about / len(self)
        return Transitions.concatenate(self.parts.collect(partial(_thinned, share)))


def _total(function: Callable[[Transitions], Sums], part: Transitions) -> Sums:
    return add_up(map(function, part.chunks()))


def _thinned(share: float, part: Transitions) -> Transitions:
    """Keep about a `share` of the runs, whose hashes are uniform over 64 bits."""
    is_kept = part.hashes(_RUN) < np.uint64(share * 2.0**64)
    return part.take(is_kept).without_absent_subjects()
