"""Reading a table by stage: which stage each row is, what each stage holds, and where it ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.design import limits
from rlinfer.design.formula.expression import Expression
from rlinfer.design.formula.rewriting import Input
from rlinfer.design.table import account
from rlinfer.design.table.coding import Coding
from rlinfer.design.table.faults import raise_first
from rlinfer.design.table.linking import Linked, Linker, Plan
from rlinfer.design.table.partitions import Partitions
from rlinfer.design.table.rows import Rows
from rlinfer.design.table.sample import Sample, add_up
from rlinfer.design.table.states import STAGE, States, StateSpace, Variable, absent_at
from rlinfer.design.table.timeline import Following
from rlinfer.design.table.transitions import Transitions
from rlinfer.errors import RLInferError, counted

_STAGE = Expression("_input0", (STAGE,), "stage", "stage")


@dataclass(frozen=True)
class Rewards:
    """Where a table keeps one reward.

    A stage that is not `recorded` has none in any row, and gives 0. If it is `final`, only the last
    decisions have one, and so it marks the end. If it `trails`, it stands in a last row of its
    own, which has no action.
    """

    recorded: tuple[bool, ...]
    final: bool
    trails: bool


@dataclass(frozen=True)
class Stages:
    """For each stage, the inputs that are `absent` from all its rows; and where each reward is."""

    absent: tuple[frozenset[Input], ...]
    rewards: Mapping[Expression, Rewards]

    @classmethod
    def of(cls, plan: Plan, rows: Partitions[Rows], wanted: int | None) -> "Stages":
        """Survey the table. By default the stages go on to the last that has a reward."""
        surveys, faults = zip(*rows.collect(partial(_survey, plan)), strict=True)
        raise_first(faults)
        known, counts = add_up(surveys)
        reward, rewarded = plan.formula.reward, np.flatnonzero(counts[0][0] + counts[0][2])
        count = wanted or int(rewarded.max(initial=0)) + 1
        if count > limits.STAGES:
            raise RLInferError(
                f"By stage, the limit is {limits.STAGES} stages. Give a shorter `horizon`, or "
                "leave `stationary` out."
            )
        if not (rewarded < count).any():
            raise RLInferError(
                f"No decision in the first {counted(count, 'stage')} has a `{reward.text}`. Leave "
                "`horizon` out, so that it reaches the outcome, or check the reward."
            )
        absent = (
            frozenset(key for key, seen in zip(plan.carried, at, strict=True) if not seen)
            for at in known.T[:count]
        )

        def placed(own: Ints, early: Ints, trailing: Ints, last: Ints) -> Rewards:
            trails = bool(trailing.sum() > last.sum())
            recorded = tuple((own + trails * trailing > 0)[:count].tolist())
            return Rewards(recorded, not early.any(), trails)

        each = zip(plan.formula.rewards, counts, strict=True)
        return cls(tuple(absent), {item: placed(*found) for item, found in each})

    def __len__(self) -> int:
        return len(self.absent)

    def link(self, plan: Plan, rows: Rows) -> Linked:
        return _StagedLinker(plan, rows, self).run()

    def space(self, plain: StateSpace, parts: Partitions[Linked]) -> StateSpace:
        """Add the stage to the state. A variable is held at one value where a stage lacks it."""
        coding, levels = Coding("stage", "int"), tuple(map(float, range(len(self))))
        space = replace(
            plain,
            codings={**plain.codings, STAGE: coding},
            variables={**plain.variables, _STAGE: Variable(_STAGE, coding, levels)},
            absent=self.absent,
        )
        lacking = [v for item, v in space.variables.items() if absent_at(self.absent, item).any()]

        def lowest(part: Linked) -> list[float]:
            states = States(space, part.columns, part.size)
            return [np.fmin.reduce(states.values(v), initial=np.inf) for v in lacking]

        held = np.nan_to_num(np.min(parts.collect(lowest), axis=0), posinf=0.0)
        return replace(space, held=dict(zip(lacking, held.tolist(), strict=True)))

    def describe(self, space: StateSpace, reward: Expression) -> str:
        """Say what is not the same at every stage."""

        def where(present: Any) -> str:
            numbers = np.flatnonzero(present) + 1
            if len(numbers) > 2 and np.ptp(numbers) == len(numbers) - 1:
                return f"stages {numbers[0]} to {numbers[-1]}"
            return f"stage{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers)) or 'none'}"

        facts = [f"{v.name} at {where(~absent_at(self.absent, v.expression))}" for v in space.held]
        rewards = self.rewards[reward]
        if rewards.trails:
            facts.append(f"{reward.text} on a last row with no action counts for the one before")
        elif rewards.final and len(self) > 1:
            facts.append(f"{reward.text} on each trajectory's last row, which ends it")
        elif not all(rewards.recorded):
            facts.append(f"{reward.text} at {where(rewards.recorded)}, and 0 at the others")
        return "; ".join(facts) or "each has the whole state and a reward"


def refuse_thin_stages(sample: Sample) -> None:
    """A stage needs more rows than even a linear model of it has coefficients."""
    space = sample.space

    def counts(part: Transitions) -> Ints:
        pairs = part.stage.astype(int) * len(space.actions) + part.action
        return np.bincount(pairs, minlength=space.stages * len(space.actions))

    rows = add_up(sample.parts.collect(counts)).reshape(space.stages, -1)
    present = np.sum([~absent_at(space.absent, item) for item in space.variables], axis=0)
    needed = np.maximum(np.count_nonzero(rows, axis=1) * present + 2, 5)
    for stage in np.flatnonzero(rows.sum(axis=1) < needed):
        shorter = f"Pass horizon={stage}, or leave" if stage else "Leave"
        raise RLInferError(
            f"Stage {stage + 1} has {counted(int(rows[stage].sum()), 'usable row')}, too few for "
            f"coefficients of its own, which need {needed[stage]}. {shorter} `stationary` out "
            "and give a `horizon`, so that the stages share theirs."
        )


class _Numbered(Linker):
    """Rows with their `stage`, which counts the steps since the episode's first row."""

    def __init__(self, plan: Plan, rows: Rows) -> None:
        super().__init__(plan, rows)
        steps = np.cumsum(self.steps()).astype(int)
        self.stage = steps - steps[self.latest(~self.same_episode)]
        self.decides = self._actions()[0] >= 0
        self.goes_on = self.ahead(self.same_episode & self.decides)

    def trailing(self, reward: Floats) -> Floats:
        """Return, on each last decision, the reward in the row that follows it."""
        is_next = self.decides & ~self.goes_on & self.ahead(self.same_episode)
        is_last = ~self.ahead(self.ahead(self.same_episode))
        return np.where(is_next & is_last, np.roll(reward, -1), np.nan)


def _survey(plan: Plan, rows: Rows) -> tuple[list[Any], Any]:
    """Count by stage the decisions that have each input, and those with each kind of reward."""
    line = _Numbered(plan, rows)
    stage = np.minimum(line.stage, limits.STAGES)

    def count(values: Floats, among: Bools | bool = True) -> Ints:
        return np.bincount(
            stage[line.decides & among & ~np.isnan(values)], minlength=limits.STAGES + 1
        )

    known = np.array([count(line.shifted(key)) for key in plan.carried], int)
    is_last = ~line.ahead(line.same_episode)
    counts = [
        [count(y), count(y, line.goes_on), count(line.trailing(y)), count(y, is_last)]
        for y in map(line.reward, plan.formula.rewards)
    ]
    return [known.reshape(-1, limits.STAGES + 1), np.array(counts)], line.faults


class _StagedLinker(_Numbered):
    last_fate = account.BEFORE_STAGES

    def __init__(self, plan: Plan, rows: Rows, stages: Stages) -> None:
        super().__init__(replace(plan, carried=(*plan.carried, STAGE)), rows)
        stage = self.stage.astype(float)
        self.rows = rows.with_columns({STAGE.column: stage, Following(STAGE.column): stage + 1})
        self.stages, placed = stages, stages.rewards[plan.formula.reward]
        reward = super().reward(plan.formula.reward)
        finished = placed.final & self.decides & ~np.isnan(reward)
        finished |= placed.trails & ~np.isnan(self.trailing(reward))
        self.ends = self.terminal | finished | (self.stage == len(stages) - 1)
        self.outside = (self.stage >= len(stages)) | (np.roll(finished, 1) & self.same_episode)
        self.may_start = self.stage == 0

    def reward(self, item: Expression) -> Floats:
        values, placed = super().reward(item), self.stages.rewards[item]
        if placed.trails:
            last = self.trailing(values)
            values = np.where(np.isnan(last), values, np.nan_to_num(values) + last)
        has_none = ~self._at_stage(placed.recorded, 0) | (placed.final & self.goes_on)
        return np.where(has_none, np.nan_to_num(values), values)

    def _has(self, variable: Expression, steps: int) -> Bools | bool:
        return ~self._at_stage(absent_at(self.stages.absent, variable), steps)

    def _unreachable(self) -> dict[str, Bools]:
        return {account.AFTER_STAGES: self.outside}

    def _lagging(self, items: Sequence[Expression]) -> int:
        """A stage that is too early for a lag just lacks it."""
        return 0

    def _at_stage(self, flags: Any, steps: int) -> Bools:
        return np.asarray(np.take(flags, self.stage + steps, mode="clip"))
