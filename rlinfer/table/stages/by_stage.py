"""Reading a table by stage: which stage each row is, what each stage holds, and where it ends."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rlinfer import limits
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.coding import Coding
from rlinfer.data.sample import Sample, add_up
from rlinfer.data.states import STAGE, States, StateSpace, Variable, absent_at
from rlinfer.data.transitions import Transitions
from rlinfer.errors import RLInferError, counted
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression
from rlinfer.table import account
from rlinfer.table.faults import Doubt, Fault, raise_first
from rlinfer.table.linking import Linked, LinkSettings
from rlinfer.table.rows import Rows
from rlinfer.table.stages.entry import Entry
from rlinfer.table.stages.repeats import Repeats, is_measured_once
from rlinfer.table.stages.rewards import RewardCounts, RewardPlacement, StageNumberer
from rlinfer.table.timeline import NextValue

_STAGE = Expression("_input0", (STAGE,), "stage", "stage")


@dataclass(frozen=True)
class Stages:
    """What each stage of a table holds. Its length is the number of stages.

    Attributes
    ----------
    absent : tuple of frozensets of Input
        For each stage, the inputs that are missing on all its rows.
    rewards : mapping from Expression to RewardPlacement
        Where the reward and each further outcome stand.
    entry : Entry
        The stage at which the subjects enter.
    once : tuple of Expression
        The final outcomes: those written so, and those that are the same on a subject's rows.
    doubts, remarks : tuples of (check, text)
        What is added to those of the `Design`.
    """

    absent: tuple[frozenset[Input], ...]
    rewards: Mapping[Expression, RewardPlacement]
    entry: Entry
    once: tuple[Expression, ...]
    doubts: tuple[Doubt, ...]
    remarks: tuple[Doubt, ...]

    @classmethod
    def of(cls, settings: LinkSettings, rows: Partitions[Rows], wanted: int | None) -> "Stages":
        """Survey the table. By default the stages go on to the last that has a reward."""
        formula = settings.formula
        entry = Entry.of(rows, settings.clock, settings.layout)
        once = _measured_once(settings, rows, entry)
        surveys, faults = zip(*rows.collect(partial(_survey, settings, entry, once)), strict=True)
        raise_first(faults)
        known, counts = add_up(surveys)
        main = counts[0]
        count = wanted or main.stages
        if count > limits.STAGES:
            raise RLInferError(
                f"By stage, the limit is {limits.STAGES} stages. Give a shorter `horizon`; or "
                f"{_without_stages(formula.reward)}."
            )
        is_reached = main.trailing.any() and count >= main.stages
        if not (is_reached or main.own[:count].any() or main.closing[:count].any()):
            raise RLInferError(
                f"No decision in the first {counted(count, 'stage')} has a "
                f"`{formula.reward.text}`. Leave `horizon` out, so that it reaches the outcome, or "
                "check the reward."
            )

        absent = []
        for of_stage in known.T[:count]:
            pairs = zip(settings.carried, of_stage, strict=True)
            absent.append(frozenset(key for key, seen in pairs if not seen))
        each = zip(formula.rewards, counts, strict=True)
        rewards = {item: RewardPlacement.of(found, count) for item, found in each}
        doubts = entry.doubts(formula.time) + [
            _counted_once(item) for item in once if not item.is_final
        ]
        placed = rewards[formula.reward]
        if placed.trails and main.nonzero[0] and main.closing[main.stages :].any():
            doubts.append(_before_the_action(formula.reward))
        return cls(
            absent=tuple(absent),
            rewards=rewards,
            entry=entry,
            once=once,
            doubts=tuple(doubts),
            remarks=tuple(entry.remarks(formula.time)),
        )

    def __len__(self) -> int:
        return len(self.absent)

    def link(self, settings: LinkSettings, rows: Rows) -> Linked:
        """Join one partition's rows into transitions, with the stage in each state."""
        return _StagedLinker(settings, rows, self).run()

    def space(self, plain: StateSpace, parts: Partitions[Linked]) -> StateSpace:
        """Add the stage to the state. A variable is held at one value where a stage lacks it."""
        coding = Coding("stage", "int")
        levels = tuple(map(float, range(len(self))))
        space = replace(
            plain,
            codings={**plain.codings, STAGE: coding},
            variables={**plain.variables, _STAGE: Variable(_STAGE, coding, levels)},
            absent=self.absent,
        )
        lacking = [
            variable
            for item, variable in space.variables.items()
            if absent_at(self.absent, item).any()
        ]

        def lowest(part: Linked) -> list[float]:
            states = States(space, part.columns, part.size)
            return [np.fmin.reduce(states.values(variable), initial=np.inf) for variable in lacking]

        held = np.nan_to_num(np.min(parts.collect(lowest), axis=0), posinf=0.0)
        return replace(space, held=dict(zip(lacking, held.tolist(), strict=True)))

    def describe(self, space: StateSpace, reward: Expression) -> str:
        """Say what is not the same at every stage."""
        facts = []
        for variable in space.held:
            present = ~absent_at(self.absent, variable.expression)
            facts.append(f"{variable.name} at {_spelt_stages(present)}")
        rewards = self.rewards[reward]
        if reward.is_final:
            facts.append(f"{reward.text} counts once, where a trajectory ends")
        elif reward in self.once:
            facts.append(f"{reward.text} is repeated on a subject's rows, and counts once")
        elif rewards.trails:
            facts.append(f"{reward.text} on a last row with no action counts for the one before")
        elif rewards.final and len(self) > 1:
            facts.append(f"{reward.text} on each trajectory's last row, which ends it")
        elif not all(rewards.recorded):
            recorded = _spelt_stages(rewards.recorded)
            facts.append(f"{reward.text} at {recorded}, and 0 at the others")
        return "; ".join(facts) or "each has the whole state and a reward"


def _spelt_stages(present: Sequence[bool] | Bools) -> str:
    """Name the stages that are marked, counting from 1."""
    numbers = np.flatnonzero(present) + 1
    if len(numbers) > 2 and np.ptp(numbers) == len(numbers) - 1:
        return f"stages {numbers[0]} to {numbers[-1]}"
    noun = "stages" if len(numbers) > 1 else "stage"
    return f"{noun} {', '.join(map(str, numbers)) or 'none'}"


def refuse_thin_stages(sample: Sample, reward: Expression) -> None:
    """Refuse a stage that has too few rows for even a linear model of its own."""
    space = sample.space

    def counts(part: Transitions) -> Ints:
        pairs = part.stage * len(space.actions) + part.action
        return np.bincount(pairs, minlength=space.stages * len(space.actions))

    rows = add_up(sample.parts.collect(counts)).reshape(space.stages, -1)
    present = np.sum([~absent_at(space.absent, item) for item in space.variables], axis=0)
    needed = np.maximum(np.count_nonzero(rows, axis=1) * present + 2, 5)
    thin = np.flatnonzero(rows.sum(axis=1) < needed)
    if len(thin):
        stage = thin[0]
        shorter = f"Pass horizon={stage}, or" if stage else "Add subjects, or"
        raise RLInferError(
            f"Stage {stage + 1} has {counted(int(rows[stage].sum()), 'usable row')}, too few for "
            f"coefficients of its own, which need {needed[stage]}. {shorter} "
            f"{_without_stages(reward)}."
        )


def _without_stages(reward: Expression) -> str:
    """Say how to do without coefficients for each stage."""
    if not reward.is_final:
        return "leave `stationary` out and give a `horizon`, so that the stages share theirs"
    return (
        "pass gamma=0 for one decision's effect. If the process runs until an event, mark that "
        "with `terminal` and pass gamma=1, so that the stages share their coefficients"
    )


def _counted_once(item: Expression) -> Doubt:
    return (
        "reward",
        f"`{item.text}` is the same on all of a subject's rows, so it was read as one final "
        "outcome and counted once. To confirm that, write it as "
        f"final({item.written}). If it is earned again at each stage, put its total in that.",
    )


def _before_the_action(item: Expression) -> Doubt:
    return (
        "reward",
        f"`{item.text}` has a value for each decision and one more after the last. If each is "
        f"known before its own row's action, as polle's utilities are, write lead({item.written}) "
        "as the reward. If not, add the last value to the one before it, to confirm.",
    )


def _measured_once(
    settings: LinkSettings, rows: Partitions[Rows], entry: Entry
) -> tuple[Expression, ...]:
    """Find the final outcomes, and the rewards that never change though the treatment does.

    Where the process can end, or the treatment is fixed, such a reward may be a fee or a cost.
    """
    written = tuple(item for item in settings.formula.rewards if item.is_final)
    if settings.layout.terminal is not None or written == settings.formula.rewards:
        return written

    def repeats(part: Rows) -> list[Repeats]:
        line = StageNumberer(settings, part, entry)
        action = sum(line.doses.values(), line.action.astype(float))
        columns = [action, *map(line.as_written, settings.formula.rewards)]
        return [Repeats.of(part.subject, values) for values in columns]

    actions, *rewards = zip(*rows.collect(repeats), strict=True)
    if not any(part.changes for part in actions):
        return written
    pairs = zip(settings.formula.rewards, rewards, strict=True)
    return tuple(item for item, parts in pairs if item.is_final or is_measured_once(parts))


def _survey(
    settings: LinkSettings, entry: Entry, once: Collection[Expression], rows: Rows
) -> tuple[tuple[Ints, list[RewardCounts]], list[Fault | None]]:
    """Count by stage the decisions that have each input, and those with each kind of reward."""
    line = StageNumberer(settings, rows, entry, once)
    known = [line.by_stage(line.decides & ~np.isnan(line.shifted(key))) for key in settings.carried]
    counts = [line.counts(item) for item in settings.formula.rewards]
    by_input_and_stage = np.array(known, dtype=int).reshape(-1, limits.STAGES + 1)
    return (by_input_and_stage, counts), line.faults


class _StagedLinker(StageNumberer):
    """Links rows by stage. A trajectory ends at the last stage, or once its outcome is known."""

    last_fate = account.BEFORE_STAGES

    def __init__(self, settings: LinkSettings, rows: Rows, stages: Stages) -> None:
        staged = replace(settings, carried=(*settings.carried, STAGE))
        super().__init__(staged, rows, stages.entry, stages.once)
        stage = self.stage.astype(float)
        self.rows = rows.with_columns({STAGE.column: stage, NextValue(STAGE.column): stage + 1})
        self.stages = stages
        placed = stages.rewards[settings.formula.reward]
        reward = self.as_written(settings.formula.reward)
        closed = ~np.isnan(self.closing(reward, placed))
        finished = closed | (placed.final & self.decides & ~np.isnan(reward))
        self.credited = self.after & (self.total(closed) > 0)
        self.ends = self.terminal | finished | (self.stage == len(stages) - 1)
        self.outside = (self.stage >= len(stages)) | (np.roll(finished, 1) & self.same_episode)
        self.outside |= self.after & (self.total(finished) > 0)
        self.may_start = self.stage == 0
        if settings.formula.reward in self.once:
            self.end_at_the_outcome()

    def reward(self, item: Expression) -> Floats:
        """Add to a last decision what later rows credit it with, and put 0 where none is due."""
        placed = self.stages.rewards[item]
        if item in self.once:
            return self.counted_once(item, may_end=self.at_stage(placed.recorded))
        values = self.as_written(item)
        closing = self.closing(values, placed)
        values = np.where(np.isnan(closing), values, np.nan_to_num(values) + closing)
        has_none = ~self.at_stage(placed.recorded) | (placed.final & self.goes_on)
        return np.where(has_none, np.nan_to_num(values), values)

    def _has(self, variable: Expression, steps: int) -> Bools | bool:
        return ~self.at_stage(absent_at(self.stages.absent, variable), steps)

    def _unreachable(self) -> dict[str, Bools]:
        undecided = self.credited & (self.stage < len(self.stages))
        return {account.NO_DECISION: undecided, account.AFTER_STAGES: self.outside}

    def _lagging(self, items: Sequence[Expression]) -> int:
        """Ask for no earlier rows, since a stage that is too early for a lag just lacks it."""
        return 0
