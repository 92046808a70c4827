"""The three ways of making decisions comparable.

Each gives the columns of a regression of a later reward on the action. They all leave a part of the
action that nothing earlier predicts, and that is what the reward is set against. None of them
subtracts a subject's mean over all its rewards, which would hold the very effects that are wanted
and cause Nickell's bias.

`GivenThePast`
    A regression among decisions at the same time and after the same last action.
`AgainstLaterActions`
    For an action that follows a lasting trait: it is set against the subject's own later actions.
`Adoption`
    For an action that is taken up once: adopters are compared with those who have not yet adopted.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rlinfer.analyses.delayed.history import History, Setting
from rlinfer.analyses.delayed.levels import LevelColumns
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data.runs import run_lengths, run_means
from rlinfer.linalg.interactions import products


@dataclass(frozen=True)
class Columns:
    """A regression's columns on all of a chunk's rows. The action's come last.

    Attributes
    ----------
    R, Z : arrays of shape (n, p)
        The regressors, and the instrument of each.
    moderators : array of shape (n, m)
        What multiplies the action's columns, beginning with the constant.
    levels : LevelColumns, optional
        Where the subject's level lies among them, if it is to be carried forward.
    """

    R: Floats
    Z: Floats
    moderators: Floats
    levels: LevelColumns | None = None


@dataclass(frozen=True, eq=False)
class Design(ABC):
    """How decisions are compared, in a `setting`."""

    setting: Setting
    # For the summary: what is compared with what, and whom the effect is averaged over.
    description: ClassVar[str]
    population: ClassVar[str] = "the decisions that had a choice"

    @property
    def cells(self) -> int:
        """The number of cells within which decisions are compared."""
        return self.setting.times

    def cell(self, history: History) -> Ints:
        """Return each row's cell."""
        return history.time

    def decisions(self, history: History, step: int) -> Bools:
        """Mark the rows that can be compared at a step."""
        return history.has_past & history.has_choice

    def compared(self, history: History) -> Floats:
        """Return the columns that must vary in a cell, for it to hold a comparison."""
        return history.action

    def baseline(self, history: History) -> Bools | bool:
        """Mark the rows from which each cell's level is taken."""
        return True

    def averaged(self, history: History) -> Bools | bool:
        """Mark the rows over which the effect is averaged."""
        return True

    @property
    def subtracts_forecast(self) -> bool:
        """Whether the rewards are first taken less their forecast from the past."""
        return False

    def predictors(self, history: History) -> tuple[Floats, Floats]:
        """Return what forecasts a reward: a part that is subtracted whole, and some columns."""
        columns = [history.lines, history.last_action, history.traits, history.past_trend]
        return np.zeros(len(history.rows)), np.hstack([*columns, history.dummies])

    def penalty(self, decisions: int) -> float:
        """Return the weight of the penalty on any `LevelColumns`, among so many decisions."""
        return 0.0

    @abstractmethod
    def columns(self, history: History, step: int, has_room: bool) -> Columns:
        """Return the columns for a step. If it `has_room`, the effect may vary with the state."""


@dataclass(frozen=True, eq=False)
class GivenThePast(Design):
    """A local projection (Jordà, 2005), which in a trial is that of Boruvka and others (2018).

    The action is interacted with the state's lines, so that states count alike whatever their
    chances of each action. A backward step leaves out the summaries of the subject's past, which
    hold the very reward that it looks at.

    A subject's past mean reward is a noisy sign of its level, so adjusting for it removes only a
    part of a trait. The mean over all its rows is therefore that column's instrument. If the state
    alone drives the action, any instrument for a summary of the past is sound, even one that holds
    the effects. But it adds noise, so its `hindsight` grows from 0 to 1 as a trait could matter.
    """

    hindsight: float = 0.0
    description = "decisions with the same past"

    @property
    def cells(self) -> int:
        """The number of pairs of a time and a last action."""
        return self.setting.times * self.setting.last_actions

    def cell(self, history: History) -> Ints:
        """Return each row's pair of a time and a last action."""
        return np.asarray(history.time * self.setting.last_actions + history.last_label)

    def columns(self, history: History, step: int, has_room: bool) -> Columns:
        """Return the regressors, which but for the past mean reward are their own instruments."""
        key = self, step < 0, has_room
        return history.rows.cached(key, lambda: self._columns(history, step < 0, has_room))

    def controls(self, history: History, moderators: Floats) -> Floats:
        """Return the columns that the action may rightly depend on."""
        last_action = products(moderators, history.last_action)
        return np.hstack([history.dummies, history.state, last_action])

    def _columns(self, history: History, looks_back: bool, has_room: bool) -> Columns:
        moderators = _moderators(history)
        if has_room:
            moderators = np.hstack([moderators, history.lines])
        controls = self.controls(history, moderators)
        effects = products(moderators, history.action)
        if looks_back or not self.setting.has_subject_effects:
            R = np.hstack([controls, effects])
            return Columns(R, R, moderators)
        controls = np.hstack([controls, history.past_trend, history.last_reward])
        R = np.hstack([controls, history.level, history.usual_action, effects])
        Z = R.copy()
        Z[:, [controls.shape[1]]] += self.hindsight * history.hindsight
        return Columns(R, Z, moderators)


@dataclass(frozen=True, eq=False)
class AgainstLaterActions(Design):
    """Forward deviations (Arellano and Bover, 1995), taken of the action and not of the reward.

    The actions after a reward cannot have moved it, and they share the subject's tendency to act.
    So the instruments are the action, and what drives it, less their means over those later rows.

    The state's part is found from how it departs from the subject's mean state. That mean holds the
    later actions' effects, whose bias fades as trajectories grow. So it is taken over all the rows
    of one that is `long` enough, and otherwise over the rows so far, which is noisier.
    """

    long: float
    description = "each action with the subject's own later ones, since subjects differ in theirs"

    @property
    def subtracts_forecast(self) -> bool:
        """True, since the instruments are blind to whatever is known from the past."""
        return True

    def decisions(self, history: History, step: int) -> Bools:
        """Mark the rows that have a choice after the reward, as well as their own."""
        return super().decisions(history, step) & (self._later(history, step) > 0)[:, 0]

    def columns(self, history: History, step: int, has_room: bool) -> Columns:
        """Pair each forward deviation with a regressor."""
        moderators = _moderators(history)
        counted = super().decisions(history, step)[:, None]
        later = self._later(history, step)

        def ahead(columns: Floats) -> Floats:
            """Return the deviations, with less weight where few rows come later."""
            sums = history.timeline.sums_beyond(columns * counted, max(step, 0))
            return np.asarray((later * columns - sums) / (later + 1))

        def within(columns: Floats) -> Floats:
            timeline = history.timeline
            is_long = (run_lengths(timeline.run) >= self.long)[:, None]
            whole = run_means(timeline.run, columns)
            return columns - np.where(is_long, whole, timeline.mean_so_far(columns))

        others = moderators[:, 1:]
        pairs = [
            (history.dummies, history.dummies),
            (
                products(moderators, history.last_action),
                products(moderators, ahead(history.last_action)),
            ),
            (within(history.state), ahead(history.state)),
            (products(others, within(history.lines)), products(others, ahead(history.lines))),
            (products(moderators, history.action), products(moderators, ahead(history.action))),
        ]
        R, Z = map(np.hstack, zip(*pairs, strict=True))
        return Columns(R, Z, moderators)

    def _later(self, history: History, step: int) -> Floats:
        """Count the decisions after both each row and its reward, as a column."""
        counted = super().decisions(history, step)[:, None]
        return history.timeline.sums_beyond(1.0 * counted, max(step, 0))


@dataclass(frozen=True, eq=False)
class Adoption(Design):
    """An event study with clean comparisons, as in Callaway and Sant'Anna (2021).

    All that is adjusted for is fitted to the comparisons alone. So the estimate is a plain mean
    over the adopters, and no effect of theirs can enter it with a negative weight.

    With subject effects, rewards are measured from the subject's own past mean. How firmly that is
    carried forward depends on the `imbalance`, which is its R² on adopting.
    """

    imbalance: float = 0.0
    description = "adopters with those who have not yet adopted by that step"
    population = "the adoptions"

    def decisions(self, history: History, step: int) -> Bools:
        """Mark the rows at which a subject that had not adopted could do so."""
        return history.may_adopt & history.has_choice

    def compared(self, history: History) -> Floats:
        """Return whether each row adopts."""
        return 1.0 * history.has_adopted[:, None]

    def baseline(self, history: History) -> Bools:
        """Mark the comparisons."""
        return ~history.has_adopted

    def averaged(self, history: History) -> Bools:
        """Mark the adoptions."""
        return history.has_adopted

    def penalty(self, decisions: int) -> float:
        """Return the squared t statistic of the adopters' level against the comparisons'."""
        return self.imbalance * decisions

    def predictors(self, history: History) -> tuple[Floats, Floats]:
        """Measure everything from the subject's own means, if subjects have levels."""
        if not self.setting.has_subject_effects:
            return super().predictors(history)
        lines = history.lines - history.timeline.mean_so_far(history.lines)
        columns = [lines, history.last_reward - history.level, history.past_trend, history.dummies]
        return history.level[:, 0], np.hstack(columns)

    def columns(self, history: History, step: int, has_room: bool) -> Columns:
        """Return the regressors. The adjustments are their own instruments, on the comparisons."""
        return history.rows.cached((self, step < 0), lambda: self._columns(history, step < 0))

    def _columns(self, history: History, looks_back: bool) -> Columns:
        assert self.setting.base is not None
        controls = np.hstack([history.state, history.dummies])
        levels = None
        if self.setting.has_subject_effects:
            controls, levels = LevelColumns.after(controls, history, looks_back)
        moderators = _moderators(history)
        effects = products(moderators, history.action - self.setting.base)
        Z = np.hstack([controls * self.baseline(history)[:, None], effects])
        return Columns(np.hstack([controls, effects]), Z, moderators, levels)


def _moderators(history: History) -> Floats:
    return np.column_stack([np.ones(len(history.rows)), history.moderators])
