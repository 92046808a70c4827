"""Which fixed effects a table allows, and how their bias is best removed."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rlinfer.arrays import Ints
from rlinfer.data import Transitions
from rlinfer.data.groupings import Grouping
from rlinfer.data.runs import Runs, in_second_half, run_lengths, run_means
from rlinfer.errors import RLInferError
from rlinfer.estimators.sieve import (
    MAX_COEFFICIENTS,
    MAX_GROUPS,
    MIN_FOR_JACKKNIFE,
    Effects,
    Within,
)
from rlinfer.formula import Input
from rlinfer.selection.constraints import Constraints
from rlinfer.selection.panel.obstacles import MAX_ROWS_OF_A_SUBJECT, Obstacle, Part, Reason
from rlinfer.selection.panel.rollouts import follows_the_outcomes
from rlinfer.selection.panel.schedule import CommonSchedule
from rlinfer.selection.panel.time_in_state import is_clock
from rlinfer.table import Design

# An effect that is measured within subjects needs so many of them to have taken two actions.
_MIN_SWITCHERS = 5
# What the jackknife leaves of the bias does not shrink with more subjects, and the interval does.
# So it is used on trajectories of at least this share of the root of their number.
_ROWS_FOR_A_ROOT = 1 / 5
# It leaves more of a rollout's bias, since the two halves of a trajectory are then unlike.
_ROWS_FOR_A_ROOT_WITH_FEEDBACK = 1
# In a rollout, fewer than this share of the changes of action undo one.
_MAX_REVERSALS = 0.1
# All subjects act as one if fewer than this share of the rarer actions depart from their time's.
_MAX_DISSENT = 0.01
# This share may, if the subjects who depart are too few to compare the others with.
_MAX_DISSENT_OF_A_FEW = 0.2
# A block of time should far outlast the trace, but there must be enough of them.
_TIMES_FOR_A_BLOCK = 100
_MIN_BLOCKS = 12
_MAX_BLOCKS = 50
# Each time has an effect of its own if they are few and well filled. Otherwise periods have.
_MAX_TIMES = 300
_ROWS_FOR_A_TIME = 5
_MAX_PERIODS = 50
_ROWS_FOR_A_PERIOD = 250
# The share of a clock's variation that absorbing the time must leave.
_MIN_LEFT = 0.2


@dataclass(frozen=True)
class PanelStructure:
    """How subjects, times and actions lie in a table, and so which fixed effects it can bear.

    Attributes
    ----------
    design : Design
        The table.
    constraints : Constraints
        What the call has settled.
    coefficients : int
        The size of the basis, over all the actions.
    """

    design: Design
    constraints: Constraints
    coefficients: int

    def as_asked(self) -> Effects:
        """Return the fixed effects that the call names, or refuse those that are unsound."""
        formula = self.design.formula
        effects = Effects()
        for column in self.constraints.absorb or ():
            if column == formula.id:
                _refuse(column, self._subjects_obstacle)
                effects = replace(self._of_subjects(), groupings=effects.groupings)
                continue
            if column == formula.time:
                grouping = Grouping.by_time(str(column), self.design.sample)
            else:
                grouping = Grouping.by_column(Input(column), self.design.sample, "absorb")
            effects = replace(effects, groupings=(*effects.groupings, grouping))
            _refuse(column, self._obstacle or self._groups_obstacle(effects))
        return effects

    def where_sound(self, subjects_differ: bool) -> tuple[Effects, dict[Part, Obstacle]]:
        """Return the fixed effects of subjects and of time, and why either is left out."""
        sample = self.design.sample
        effects = Effects()
        obstacles: dict[Part, Obstacle] = {}
        if self._subjects_obstacle is not None:
            obstacles["subjects"] = self._subjects_obstacle
        elif 2 * sample.summary.subjects > len(sample) and not subjects_differ:
            # A subject's only row is lost to its effect, which is no price to pay on a mere chance.
            obstacles["subjects"] = Obstacle(Reason.TOO_SHORT)
        else:
            effects = self._of_subjects()

        times = self._times()
        with_time = replace(effects, groupings=(times,))
        obstacle = self._obstacle or self._groups_obstacle(with_time) or self._clock(with_time)
        if self.has_few_switches and self._obstacle is None:
            # The periods' effects would take up the very contrast that measures the action's.
            obstacle = Obstacle(Reason.FEW_SWITCHES)
        if obstacle is not None:
            obstacles["time"] = obstacle
        elif len(times) > 1:
            effects = with_time
        return effects, obstacles

    @property
    def time_name(self) -> str:
        """What the header calls the time."""
        time = self.design.formula.time
        return "the order of the rows" if time is None else str(time)

    @cached_property
    def act_as_one(self) -> bool:
        """Whether the time gives away the action, as it does for a single subject.

        It may fail to on a few rows, or for a small minority of subjects who are too few to
        compare the others with.
        """
        rows = self._rows
        subjects = self.design.sample.summary.subjects
        moment = pd.factorize(rows.when)[0]
        if subjects > 1 and 2 * (moment.max() + 1) > len(rows):
            return False
        pair = pd.factorize(self._pairs(moment))[0]
        counts = np.bincount(pair)
        usual = np.zeros(moment.max() + 1, dtype=int)
        np.maximum.at(usual, moment, counts[pair])
        dissent = len(rows) - usual.sum()
        dissenters = len(Runs.of(rows.subject[counts[pair] < usual[moment]]))
        rarer = len(rows) - np.bincount(self._action).max()
        are_few = dissenters < min(_MIN_SWITCHERS, _MAX_DISSENT_OF_A_FEW * subjects)
        return bool(dissent < (_MAX_DISSENT_OF_A_FEW if are_few else _MAX_DISSENT) * rarer)

    @cached_property
    def schedule(self) -> CommonSchedule | None:
        """The schedule of actions, if there is one for all and actions are compared across it."""
        if self.design.formula.is_one_decision or self.design.space.stages or not self.act_as_one:
            return None
        return CommonSchedule.of(self.time_name, self.design.sample)

    @cached_property
    def has_few_switches(self) -> bool:
        """Whether there is one schedule, and the blocks of time do not replicate it."""
        return self.schedule is not None and not self.schedule.is_replicated_in(self.blocks)

    @cached_property
    def blocks(self) -> Grouping:
        """The blocks of time that serve as clusters where subjects cannot."""
        times = len(np.unique(self._rows.when))
        count = int(np.clip(times // _TIMES_FOR_A_BLOCK, _MIN_BLOCKS, _MAX_BLOCKS))
        return Grouping.by_period(f"blocks of {self.time_name}", self.design.sample, count)

    @cached_property
    def switchers(self) -> int:
        """The number of subjects that took two or more actions."""
        return self._mixed(self._rows.subject)

    @cached_property
    def usual_length(self) -> float:
        """The number of transitions of the subject that the middle row belongs to."""
        return float(np.median(run_lengths(self._rows.subject)))

    @cached_property
    def _rows(self) -> Transitions:
        return self.design.sample.gather()

    @cached_property
    def _action(self) -> Ints:
        return self._rows.distinct_action

    def _of_subjects(self) -> Effects:
        """Return the subjects' fixed effects, with the correction that suits their lengths."""
        rows = self._rows
        summary = self.design.sample.summary
        stays = run_means(rows.subject, 1.0 * self._action[:, None])[:, 0] == self._action
        by_arm = (
            self.switchers < min(_MIN_SWITCHERS, summary.subjects / 2)
            and len(np.unique(self._action[stays])) > 1
        )
        if not self.constraints.jackknife:
            return Effects(subjects=True, by_arm=by_arm)
        is_rollout = self._is_rollout()
        is_staggered = is_rollout and not (by_arm or self.act_as_one)
        has_feedback = is_staggered and follows_the_outcomes(self.design.sample, self._times())
        share = _ROWS_FOR_A_ROOT_WITH_FEEDBACK if has_feedback else _ROWS_FOR_A_ROOT
        shortest = max(MIN_FOR_JACKKNIFE, share * np.sqrt(summary.subjects))
        halves = 2 * rows.subject.astype(int) + in_second_half(rows.subject)
        if by_arm or self._mixed(halves) < min(_MIN_SWITCHERS, self.switchers):
            # The jackknife's second fit would have no actions to compare.
            shortest = np.inf
        parts = self.design.sample.parts.collect(_trajectory_lengths)
        lengths = np.concatenate(parts)
        has_shorter = ((lengths > 1) & (lengths < shortest)).any()
        return Effects(
            subjects=True,
            jackknife=bool(lengths.max() >= shortest),
            forward_below=shortest if has_shorter else 0,
            is_rollout=is_rollout,
            has_feedback=has_feedback,
            by_arm=by_arm,
        )

    def _is_rollout(self) -> bool:
        """Tell whether subjects hardly ever go back to an earlier action.

        No dose need ever recur, so subjects must hardly ever change it twice.
        """
        rows = self._rows
        count = len(self.design.space.actions)
        changes = np.flatnonzero((np.diff(self._action) != 0) & (np.diff(rows.subject) == 0))
        if self.design.space.actions.doses:
            return bool(len(changes) - self.switchers <= _MAX_REVERSALS * len(changes))
        switches = np.zeros((count, count))
        np.add.at(switches, (rows.action[changes], rows.action[changes + 1]), 1)
        return bool(np.minimum(switches, switches.T).sum() <= _MAX_REVERSALS * len(changes))

    def _times(self) -> Grouping:
        """Return the groups for the fixed effects of time: single times, or else periods."""
        sample = self.design.sample
        times = Grouping.by_time(self.time_name, sample)
        are_filled = len(times) <= min(len(sample) / _ROWS_FOR_A_TIME, _MAX_TIMES)
        if are_filled and not self.act_as_one:
            return times
        # If all subjects act as one, a period must be long enough for the action to change in it.
        size = len(times) if self.act_as_one else len(sample)
        count = int(np.clip(size // _ROWS_FOR_A_PERIOD, 2, _MAX_PERIODS))
        return Grouping.by_period(f"{self.time_name} in {count} periods", sample, count)

    @cached_property
    def _obstacle(self) -> Obstacle | None:
        """Why nothing can be absorbed, if so. The table's own reasons come first."""
        sample = self.design.sample
        if sample.space.stages:
            return Obstacle(Reason.STAGES)
        if sample.summary.has_terminal and not self.design.formula.is_one_decision:
            return Obstacle(Reason.TERMINAL_EVENTS)
        if self.constraints.horizon.per is not None:
            return Obstacle(Reason.UNEVEN_DISCOUNT)
        if self.coefficients > MAX_COEFFICIENTS:
            return Obstacle(Reason.TOO_LARGE)
        if self.constraints.method is not None:
            return Obstacle(Reason.NOT_THE_SIEVE)
        return None

    @cached_property
    def _subjects_obstacle(self) -> Obstacle | None:
        summary = self.design.sample.summary
        if self.design.is_distal:
            return Obstacle(Reason.FINAL_OUTCOME)
        if summary.subjects < 2:
            return Obstacle(Reason.ONE_SUBJECT)
        if summary.longest > MAX_ROWS_OF_A_SUBJECT:
            return Obstacle(Reason.TOO_LONG)
        if self._obstacle is None and len(self.design.sample) <= summary.subjects:
            return Obstacle(Reason.TOO_SHORT)
        return self._obstacle

    def _groups_obstacle(self, effects: Effects) -> Obstacle | None:
        """Return why the last of the groupings cannot be absorbed, if so."""
        if effects.groups > MAX_GROUPS:
            return Obstacle(Reason.TOO_MANY_GROUPS)
        groups = effects.groupings[-1].of_rows(self._rows)
        if self.design.space.actions.can_differ and not self._mixed(groups):
            return Obstacle(Reason.ONE_ACTION_IN_A_GROUP)
        return None

    def _clock(self, effects: Effects) -> Obstacle | None:
        """Find a clock that the time all but determines, and that would be fitted on the rest."""
        rows = self._rows
        moment = effects.groupings[-1].of_rows(rows)
        for variable in self.design.space.variables.values():
            if is_clock(rows, variable):
                values = Within.of(effects, rows).demeaned(rows.here.values(variable)[:, None])[
                    :, 0
                ]
                means = np.bincount(moment, values) / np.maximum(np.bincount(moment), 1)
                left = np.var(values - means[moment]) / (np.var(values) or np.inf)
                if 1e-12 < left < _MIN_LEFT:
                    return Obstacle(Reason.TIME_IN_THE_STATE, variable.name)
        return None

    def _pairs(self, groups: Ints) -> Ints:
        """Give each pair of a group and an action its own label."""
        return np.asarray(groups.astype(int) * (int(self._action.max()) + 1) + self._action)

    def _mixed(self, groups: Ints) -> int:
        """Count the groups in which two or more actions were taken."""
        any_action = np.zeros(int(groups.max()) + 1, dtype=self._action.dtype)
        any_action[groups] = self._action
        return int(np.count_nonzero(np.bincount(groups, self._action != any_action[groups])))


def _trajectory_lengths(part: Transitions) -> Ints:
    """Return the distinct numbers of transitions that the subjects have."""
    return np.unique(Runs.of(part.subject).lengths)


def _refuse(column: Hashable, obstacle: Obstacle | None) -> None:
    if obstacle is not None:
        raise RLInferError(
            f"`{column}` cannot be absorbed, since {obstacle}. Leave it out of `absorb`; put it, "
            "or baseline() and past_mean() terms, in the state instead."
        )
