"""Where a staged table keeps a reward, and which decision each of its values is credited to."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from rlinfer import limits
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.formula.expression import Expression
from rlinfer.table.linking import Linker, LinkSettings
from rlinfer.table.rows import Rows
from rlinfer.table.stages.entry import Entry


@dataclass(frozen=True)
class RewardCounts:
    """Where one reward's values stand, as counts for each stage.

    Attributes
    ----------
    own : int array
        The decisions that have a value on their own row.
    nonzero : int array
        Those of them whose value is not 0.
    early : int array
        Those that come before another decision.
    last : int array
        Those that are on their episode's last row.
    trailing : int array
        The last decisions that have exactly one value on a later row.
    closing : int array
        The rows after a last decision that have a value, by their own stage.
    """

    own: Ints
    nonzero: Ints
    early: Ints
    last: Ints
    trailing: Ints
    closing: Ints

    @property
    def stages(self) -> int:
        """The number of stages up to the last that has a reward."""
        return int(np.flatnonzero(self.own + self.trailing).max(initial=0)) + 1


@dataclass(frozen=True)
class RewardPlacement:
    """Where a table keeps one reward.

    Attributes
    ----------
    recorded : tuple of bool
        Whether each stage has it in any row. At a stage that does not, it is 0.
    final : bool
        Whether only last decisions have it, so that it marks the end.
    comes_early : bool
        Whether it is ever other than 0 before the last stage.
    trails : bool
        Whether, for most subjects, it stands in a later row that has no action.
    whole : bool
        Whether the horizon reaches the last stage that has it. Only then is it read from a row
        beyond the last stage.
    """

    recorded: tuple[bool, ...]
    final: bool
    comes_early: bool
    trails: bool
    whole: bool

    @classmethod
    def of(cls, counts: RewardCounts, stages: int) -> "RewardPlacement":
        """Judge from the whole table's counts, for an analysis of so many `stages`."""
        trails = bool(counts.trailing.sum() > counts.last.sum())
        recorded = counts.own > 0
        if trails:
            recorded |= counts.trailing > 0
        return cls(
            recorded=tuple(recorded[:stages].tolist()),
            final=not counts.early.any(),
            comes_early=bool(counts.nonzero[: stages - 1].any()),
            trails=trails,
            whole=stages >= counts.stages,
        )


class StageNumberer(Linker):
    """Numbers one partition's rows by stage, and finds each episode's last decision.

    Attributes
    ----------
    once : collection of Expression
        The final outcomes, which count only where a trajectory ends.
    stage, episode : int arrays of shape (rows,)
        Each row's stage and episode, from 0.
    action : int array of shape (rows,)
        The action's code, or -1 for none.
    decides, goes_on : bool arrays of shape (rows,)
        Whether the row has an action, and whether its episode's next row has one.
    last_decision : int array of shape (rows,)
        The position of the episode's last row with an action, or -1 for none.
    is_last_decision, after : bool arrays of shape (rows,)
        Whether the row is that one, and whether it comes later.
    """

    def __init__(
        self, settings: LinkSettings, rows: Rows, entry: Entry, once: Collection[Expression] = ()
    ) -> None:
        super().__init__(settings, rows)
        self.once = once
        steps = np.cumsum(self.steps()).astype(int)
        first = self.latest(~self.same_episode)
        entered = np.where(self.same_subject, 0, entry.stages(rows))
        self.stage = steps - steps[first] + entered[first]
        self.action = self._actions()[0]
        self.decides = self.action >= 0
        self.goes_on = self.ahead(self.same_episode & self.decides)
        self.episode = np.cumsum(~self.same_episode) - 1
        last = np.full(len(rows), -1)
        np.maximum.at(last, self.episode[self.decides], self.index[self.decides])
        self.last_decision = last[self.episode]
        self.is_last_decision = self.index == self.last_decision
        self.after = (self.last_decision >= 0) & (self.index > self.last_decision)

    def as_written(self, item: Expression) -> Floats:
        """Return a reward on the rows where the table has it, without its repeats."""
        if item not in self.once:
            return Linker.reward(self, item)
        is_cut_off = self.decides & (self.stage + 1 == self.layout.stages)
        return np.where(self.is_last_decision | is_cut_off, self._outcome(item), np.nan)

    def end_at_the_outcome(self) -> None:
        """End each trajectory at its last decision, if its final outcome or its end is known."""
        has_outcome = ~np.isnan(self._outcome(self.settings.formula.reward))
        has_ended = has_outcome | (self.total(self.terminal) > 0)
        self.ends = self.ends | (self.is_last_decision & has_ended)
        is_later_episode = self.since(~self.same_episode) < self.since(~self.same_subject)
        self.credited = (self.after & has_ended) | (is_later_episode & (self.last_decision < 0))
        self.outside = self.outside | self.credited

    def counted_once(self, item: Expression, may_end: Bools | bool = True) -> Floats:
        """Return a final outcome on the rows that end a trajectory, and 0 on the other decisions.

        Without `terminal`, nothing says whether a subject who stops with no outcome had ended. So
        on the rows where one `may_end`, its last reward is missing.
        """
        is_due = self.ends
        if item == self.settings.formula.reward and self.layout.terminal is None:
            is_due = is_due | (self.is_last_decision & may_end)
        return np.where(self.decides, np.where(is_due, self._outcome(item), 0.0), np.nan)

    def _outcome(self, item: Expression) -> Floats:
        """Return, on each row, the one value that its episode has of a final outcome."""
        of_episode = np.full(len(self.rows), np.nan)
        np.fmax.at(of_episode, self.episode, Linker.reward(self, item))
        return np.asarray(of_episode[self.episode])

    def total(self, values: Floats | Bools) -> Floats:
        """Return, on each row, the sum over its episode."""
        return np.asarray(np.bincount(self.episode, values)[self.episode], dtype=float)

    def by_stage(self, rows: Bools) -> Ints:
        """Count the rows under a mask at each stage, with all past the limit in one more count."""
        stage = np.minimum(self.stage[rows], limits.STAGES)
        return np.bincount(stage, minlength=limits.STAGES + 1)

    def counts(self, item: Expression) -> RewardCounts:
        """Count where a reward's values stand."""
        values = self.as_written(item)
        known = ~np.isnan(values)
        own = known & self.decides
        return RewardCounts(
            own=self.by_stage(own),
            nonzero=self.by_stage(own & (values != 0)),
            early=self.by_stage(own & self.goes_on & (item not in self.once)),
            last=self.by_stage(own & ~self.ahead(self.same_episode)),
            trailing=self.by_stage(self.is_last_decision & (self.total(known & self.after) == 1)),
            closing=self.by_stage(known & self.after),
        )

    def closing(self, values: Floats, placed: RewardPlacement) -> Floats:
        """Return, on a last decision, the rewards that complete its trajectory on later rows.

        They are a responder's, who needed no second treatment, or everyone's if the outcome has
        a row of its own. The result is NaN where they are absent or incomplete.
        """
        stages = len(placed.recorded)
        known = ~np.isnan(values)
        within = self.after & (self.stage < stages)
        beyond = self.after & ~within
        # A lone value beyond the last stage is the outcome, if the trajectory still awaits one.
        is_awaited = placed.trails | (placed.final & (self.total(known) == 1))
        is_outcome = beyond & placed.whole & is_awaited & (self.total(beyond & known) == 1)
        counted = known & (within | is_outcome)
        if placed.final or placed.trails:
            is_complete = self.total(counted) > 0
        else:
            is_due = (within | self.is_last_decision) & self.at_stage(placed.recorded)
            is_end = counted & (self.terminal | (self.stage == stages - 1))
            is_complete = (self.total(is_end) > 0) & (self.total(is_due & ~known) == 0)
        # Discount each value back to the last decision. One beyond the stages adds no delay.
        moment = self._moments()[self.latest(~beyond)]
        delay = np.where(counted, moment - moment[self.last_decision], 0)
        rewards = np.where(counted, values * self.layout.discount**delay, 0)
        return np.where(self.is_last_decision & is_complete, self.total(rewards), np.nan)

    def at_stage(self, flags: Collection[bool] | Bools, steps: int = 0) -> Bools:
        """Look up, for each row, the flag of the stage so many `steps` on."""
        return np.asarray(np.take(list(flags), self.stage + steps, mode="clip"))

    def _moments(self) -> Floats:
        """Return each row's time, in the periods over which the discount applies."""
        period = self.settings.clock.period
        if period is None:
            return np.asarray(self.stage, dtype=float)
        assert self.rows.times is not None
        return np.asarray(self.rows.times.ticks / period, dtype=float)
