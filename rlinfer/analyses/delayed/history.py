"""What was known at each decision: the state, the last action, and the subject's earlier rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlinfer.analyses.delayed.contrast import Contrast
from rlinfer.analyses.delayed.timeline import Timeline
from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.basis import Sieve
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.groupings import Grouping
from rlinfer.data.runs import run_means
from rlinfer.estimators.sieve import Lines
from rlinfer.table.time.clock import Clock

# Decisions are matched on their last action if there are at most so many.
_MAX_MATCHED_ACTIONS = 10
# Where episodes end, decisions are matched on their age, and the later ages share one cell.
_MATCHED_AGES = 50


@dataclass(frozen=True, eq=False)
class Setting:
    """All that is needed to read a chunk's `History`. It holds no rows.

    Attributes
    ----------
    contrast : Contrast
        What is compared.
    clock, has_terminal
        How the steps are counted, and whether any row has a terminal event.
    curves, lines
        The functions of the state to adjust for, and a smaller set of straight ones.
    groupings : tuple of Grouping
        The fixed effects besides the subjects'. Decisions are matched on the first.
    has_subject_effects : bool
        Whether subjects may differ in lasting ways. A subject's first row, which has no past to
        show how, then gives no comparison.
    centre, spread : float
        The mean and the standard deviation of the rewards.
    base : array, optional
        Under staggered adoption, the columns of the action that comes before it.
    trend : array, optional
        The common path of the rewards over the first of the `groupings`.
    """

    contrast: Contrast
    clock: Clock
    has_terminal: bool
    curves: Sieve
    lines: Lines
    groupings: tuple[Grouping, ...]
    has_subject_effects: bool
    centre: float
    spread: float
    base: Floats | None = None
    trend: Floats | None = None

    def read(self, chunk: Transitions) -> "History":
        """Return the history of a chunk, which holds whole runs of each subject's rows."""
        # With a cache of its own, the history and the chunk do not keep each other in memory.
        return chunk.cached(self, lambda: History(self, uncached(chunk)))

    def with_trend(self, sample: Sample) -> "Setting":
        """Add the path of the rewards, if time has fixed effects as well as subjects.

        Subjects who enter at different times have past means over different stretches of it. It is
        chained from the mean changes within subjects, so that who is present does not move it.
        """
        if not (self.has_subject_effects and self.groupings and self.groupings[0].is_time):
            return self
        count = len(self.groupings[0])

        def sums(chunk: Transitions) -> list[Array]:
            history = self.read(chunk)
            is_new_time = history.time == np.roll(history.time, 1) + 1
            weight = history.weight * (chunk.follows & is_new_time & ~history.has_adopted)
            change = history.reward - np.roll(history.reward, 1)
            return [np.bincount(history.time, x, count) for x in (weight * change, weight)]

        changes, weights = sample.total(sums)
        return replace(self, trend=np.cumsum(changes / np.where(weights > 0, weights, 1)))

    @property
    def times(self) -> int:
        """The number of values of `History.time`."""
        if self.groupings:
            return len(self.groupings[0])
        return _MATCHED_AGES + 1 if self.has_terminal else 1

    @property
    def last_actions(self) -> int:
        """The number of values of `History.last_label`."""
        count = len(self.contrast.columns.labels) + 1
        return 1 + (count if count <= _MAX_MATCHED_ACTIONS else 1)


@dataclass(frozen=True)
class Extent:
    """The most steps that a run can `reach` over, the number of `ages`, and the `closing` time."""

    reach: int
    ages: int
    closing: float

    @classmethod
    def of(cls, sample: Sample, setting: Setting) -> "Extent":
        """Make a pass over the sample."""

        def of_chunk(chunk: Transitions) -> list[float]:
            timeline = setting.read(chunk).timeline
            return [timeline.reach, timeline.age.max() + 1, chunk.when.max()]

        parts = sample.parts.collect(lambda part: list(map(of_chunk, part.chunks())))
        reach, ages, closing = np.max([found for part in parts for found in part], axis=0)
        return cls(int(reach), int(ages), float(closing))


@dataclass(frozen=True, eq=False)
class History:
    """The columns of a chunk of n rows that the designs are made of. Each is computed on demand."""

    setting: Setting
    rows: Transitions

    @cached_property
    def timeline(self) -> Timeline:
        """How the rows follow each other."""
        return Timeline.of(self.rows, self.setting.clock, self.setting.has_terminal)

    @cached_property
    def weight(self) -> Floats:
        """The sampling weights."""
        return self.rows.row_weights

    @cached_property
    def reward(self) -> Floats:
        """The rewards, standardised."""
        return (self.rows.reward - self.setting.centre) / self.setting.spread

    @cached_property
    def action(self) -> Floats:
        """The action's columns."""
        return self.setting.contrast.columns.taken(self.rows)

    @cached_property
    def chosen(self) -> list[Floats]:
        """The action's columns under each side of the contrast."""
        return self.setting.contrast.chosen(self.rows.here)

    @cached_property
    def moderators(self) -> Floats:
        """The functions of the state by which the sides' difference varies."""
        return self.setting.contrast.moderators(self.rows.here)

    @cached_property
    def has_past(self) -> Bools:
        """Whether each row has the earlier rows that the setting needs."""
        return np.asarray((self.timeline.earlier > 0) | (not self.setting.has_subject_effects))

    @cached_property
    def has_choice(self) -> Bools:
        """Whether either side could have acted."""
        return self.setting.contrast.has_choice(self.rows.states)[self.rows.current]

    @cached_property
    def has_adopted(self) -> Bools:
        """Under staggered adoption, whether the subject has left the base action by each row."""
        if self.setting.base is None:
            return np.zeros(len(self.rows), dtype=bool)
        differs = 1.0 * ~np.isclose(self.action, self.setting.base)
        return np.asarray(self.timeline.mean_so_far(differs).any(axis=1))

    @cached_property
    def may_adopt(self) -> Bools:
        """Whether each row is known to be the subject's first if it leaves the base action."""
        rows = self.rows
        is_first = (self.timeline.earlier == 0) & (self.timeline.age == 0)
        was_waiting = rows.follows & ~np.roll(self.has_adopted, 1)
        return np.asarray(self.has_past & (is_first | was_waiting))

    @cached_property
    def time(self) -> Ints:
        """Each row's group in the first grouping; or else its age, if episodes end."""
        if self.setting.groupings:
            return self.setting.groupings[0].of_rows(self.rows)
        return np.minimum(self.timeline.age, self.setting.times - 1)

    @cached_property
    def last_label(self) -> Ints:
        """0 for a row with no last action, and otherwise a code for that action's label."""
        is_matched = self.setting.last_actions > 2
        code = np.roll(self.rows.action, 1).astype(int) * is_matched
        return np.where(self.timeline.earlier > 0, 1 + code, 0)

    @cached_property
    def last_action(self) -> Floats:
        """Whether there is a row before, and the action's columns on it."""
        return self.timeline.last_seen(np.column_stack([np.ones(len(self.rows)), self.action]))

    @cached_property
    def lines(self) -> Floats:
        """The straight functions of the state, without the constant."""
        return self.setting.lines.at(self.rows.states)[self.rows.current, 1:]

    @cached_property
    def state(self) -> Floats:
        """All the functions of the state to adjust for, with the lines first."""
        states = self.rows.states
        curves = self.setting.curves.features(states).T[self.rows.current]
        blocks = [self.lines, self.moderators, curves]
        available = states.available()
        if available is not None and available.shape[1] > 2:
            blocks.append(1.0 * available[self.rows.current])
        return np.hstack(blocks)

    @cached_property
    def departures(self) -> Floats:
        """The functions of the state, less their means over the subject's rows so far."""
        return self.state - self.timeline.mean_so_far(self.state)

    @cached_property
    def dummies(self) -> Floats:
        """The indicators of the groupings after the first."""
        blocks = [np.zeros((len(self.rows), 0))]
        for grouping in self.setting.groupings[1:]:
            blocks.append(1.0 * (grouping.of_rows(self.rows)[:, None] == np.arange(len(grouping))))
        return np.hstack(blocks)

    @cached_property
    def level(self) -> Floats:
        """The mean of the subject's earlier rewards, as a column."""
        return self.timeline.past_mean(self.reward[:, None])

    @cached_property
    def net_reward(self) -> Floats:
        """The rewards less any common path, as a column."""
        if self.setting.trend is None:
            return self.reward[:, None]
        return np.asarray(self.reward - self.setting.trend[self.time])[:, None]

    @cached_property
    def net_level(self) -> Floats:
        """The mean of the subject's earlier `net_reward`."""
        return self.timeline.past_mean(self.net_reward)

    @cached_property
    def hindsight(self) -> Floats:
        """How far the mean of all the subject's `net_reward` lies from that of the earlier ones."""
        return run_means(self.timeline.run, self.net_reward) - self.net_level

    @cached_property
    def last_reward(self) -> Floats:
        """The reward on the row before, as a column."""
        return self.timeline.last_seen(self.reward[:, None])

    @cached_property
    def usual_action(self) -> Floats:
        """The mean of the action's columns over the earlier rows."""
        return self.timeline.past_mean(self.action)

    @cached_property
    def past_trend(self) -> Floats:
        """The mean of the common path over the earlier rows, as a column, if there is a path."""
        if self.setting.trend is None:
            return np.zeros((len(self.rows), 0))
        return self.timeline.past_mean(self.setting.trend[self.time, None])

    @cached_property
    def traits(self) -> Floats:
        """What the earlier rows show of the subject, if subjects may differ."""
        if not self.setting.has_subject_effects:
            return np.zeros((len(self.rows), 0))
        return np.hstack([self.last_reward, self.level, self.usual_action])


def uncached(rows: Transitions) -> Transitions:
    """Return the same transitions, with nothing cached."""
    states = rows.states
    return replace(rows, states=States(states.space, states.columns, len(states)))
