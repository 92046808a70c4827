"""The kinds of fixed policy, bound to the actions of one table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Bools, Floats
from rlinfer.data.actions import Actions
from rlinfer.data.states import STAGE, States
from rlinfer.errors import RLInferError, counted, listed
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression, is_row_wise
from rlinfer.policies.base import Policy, certain
from rlinfer.policies.natural import natural_actions, where_known
from rlinfer.policies.weighted import WeightedActions
from rlinfer.table.columns.comparisons import check_comparisons

# A rule's condition is itself a policy, whose two actions are false and true.
TRUTH_VALUES = Actions("a condition", (False, True))


@dataclass(frozen=True, eq=False)
class Constant(Policy):
    """The same probabilities in every state."""

    name: str
    shares: Floats

    def propose(self, states: States) -> Floats:
        """Repeat the shares for each state."""
        return np.tile(self.shares, (len(states), 1))


@dataclass(frozen=True, eq=False)
class Computed(Policy):
    """The label that an expression gives."""

    name: str
    actions: Actions
    expression: Expression

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The columns in the expression."""
        return self.expression.inputs

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """The one expression."""
        return (self.expression,)

    def settled(self, probe: States, everything: Callable[[], States]) -> Policy:
        """Check the expression's comparisons, and freeze any summaries in it."""
        columns = probe.decoded(self.inputs)
        check_comparisons(self.expression, probe.space.codings, columns)
        frozen = self.expression.settled(columns, lambda: everything().decoded(self.inputs))
        return replace(self, expression=frozen)

    def propose(self, states: States) -> Floats:
        """Give all the probability to the label that the expression has in each state."""
        refuse_missing(self.name, states, states.lacking(self.expression))
        labels = states.evaluate_quickly(self.expression)
        codes = self.actions.encode(labels, f"The policy `{self.name}`")
        return certain(codes, len(self.actions))


@dataclass(frozen=True, eq=False)
class Called(Policy):
    """The labels or probabilities that a function gives for a DataFrame of states.

    That table has the `columns`, or else those of the state and then any `added` ones.
    """

    name: str
    actions: Actions
    function: Callable[[pd.DataFrame], Any]
    columns: tuple[Input, ...] | None = None
    added: tuple[Input, ...] = field(default=(), kw_only=True)

    @property
    def inputs(self) -> tuple[Input, ...] | None:
        """The columns that the function is given, or None for the state's."""
        return self.columns

    def settled(self, probe: States, everything: Callable[[], States]) -> Policy:
        """Refuse a function whose answer for a state depends on the other states."""
        if not is_row_wise(self._apply, self._frame(probe)):
            raise RLInferError(
                f"The policy `{self.name}` gives one state different actions in different calls. "
                "It must depend on each state alone: compute summaries such as a median "
                "beforehand, and for a random policy return a DataFrame of probabilities."
            )
        return self

    def propose(self, states: States) -> Floats:
        """Call the function, and turn its labels or its table into probabilities."""
        return self._apply(self._frame(states))

    def _frame(self, states: States) -> pd.DataFrame:
        # A function is shown the gaps that are part of the state, and no others.
        named = [key for key in self.columns or () if key not in states.space.fills]
        refuse_missing(self.name, states, {key: np.isnan(states.columns[key]) for key in named})
        columns = states.space.inputs if self.columns is None else self.columns
        return frame_for_model(states, (*columns, *self.added))

    def _as_table(self, result: Any, size: int) -> Any:
        """Turn a dict of columns into a DataFrame, and leave any other result as it is."""
        if isinstance(result, Mapping):
            return pd.DataFrame(dict(result), index=range(size))
        return result

    def _result(self, frame: pd.DataFrame) -> Any:
        """Call the function, and return its result with one entry for each state, in order."""
        source = f"The policy `{self.name}`"
        size = len(frame)
        columns = list(frame.columns)
        try:
            result = self._as_table(self.function(frame.copy()), size)
        except Exception as error:
            raise RLInferError(
                f"{source} failed ({type(error).__name__}: {error}). It is called with a "
                f"DataFrame of many states, whose columns are {listed(columns) or 'none'}."
                + _what_gaps_are(frame)
            ) from error
        if np.ndim(result) == 0:
            result = [result] * size
        if len(result) != size:
            raise RLInferError(
                f"{source} gave {counted(len(result), 'result')} for {counted(size, 'state')}. "
                "It must give one for each."
            )
        if _what_gaps_are(frame) and np.ndim(result) == 1 and pd.isna(pd.Series(result)).any():
            raise RLInferError(f"{source} gives no action in some states.{_what_gaps_are(frame)}")
        if isinstance(result, pd.Series | pd.DataFrame):
            is_shuffled = not result.index.is_monotonic_increasing
            if is_shuffled and set(result.index) == set(range(size)):
                result = result.sort_index()
        return result

    def _apply(self, frame: pd.DataFrame) -> Floats:
        source = f"The policy `{self.name}`"
        result = self._result(frame)
        if isinstance(result, pd.DataFrame):
            return self._as_probabilities(result, source)
        if np.ndim(result) > 1:
            raise RLInferError(
                f"{source} gave an array of shape {np.shape(result)}. Return one label for each "
                "state, or a DataFrame of probabilities whose columns are the labels."
            )
        return certain(self.actions.encode(result, source), len(self.actions))

    def _as_probabilities(self, frame: pd.DataFrame, source: str) -> Floats:
        shares = np.zeros((len(frame), len(self.actions)))
        for label, column in frame.items():
            numbers = pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
            shares[:, self.actions.code(label, source)] += numbers
        totals = shares.sum(axis=1)
        bad = ~(np.abs(totals - 1) <= 1e-5) | (shares < 0).any(axis=1)
        if bad.any():
            raise RLInferError(
                f"{source} gives probabilities that are missing, are negative or do not sum to 1 "
                f"in {counted(int(bad.sum()), 'state')} (first: {listed(shares[bad.argmax()])}). "
                "Give each action's share, and divide each row by its sum."
            )
        normalised: Floats = shares / totals[:, None]
        return normalised


@dataclass(frozen=True, eq=False)
class Mixture(Policy):
    """Follow `then` with the probability that `switch` gives to true, and else `otherwise`."""

    name: str
    switch: Policy
    then: Policy
    otherwise: Policy

    @property
    def parts(self) -> tuple[Policy, ...]:
        """The parts of the switch and of both branches."""
        return (*self.switch.parts, *self.then.parts, *self.otherwise.parts)

    @property
    def reads_natural(self) -> bool:
        """Whether the switch or either branch does."""
        return any(each.reads_natural for each in (self.switch, self.then, self.otherwise))

    @property
    def stages(self) -> int | None:
        """The length of any sequences among the branches, which must agree."""
        lengths = {self.then.stages, self.otherwise.stages} - {None}
        if len(lengths) > 1:
            raise RLInferError(f"The sequences in `{self.name}` differ in length. Give them one.")
        return next(iter(lengths), None)

    def at(self, stage: int) -> Policy:
        """Mix the branches' rules for a stage."""
        if self.stages is None:
            return self
        then = self.then.at(stage)
        otherwise = self.otherwise.at(stage)
        rule = Mixture(self.name, self.switch, then, otherwise)
        return self._rules.setdefault((then, otherwise), rule)

    @cached_property
    def _rules(self) -> dict[tuple[Policy, Policy], Policy]:
        """Stages with the same branches get one rule, and so share their moments."""
        return {}

    def settled(self, probe: States, everything: Callable[[], States]) -> Policy:
        """Settle the switch and both branches."""
        switch = self.switch.settled(probe, everything)

        def branch(policy: Policy, answer: int) -> Policy:
            try:
                return policy.settled(probe, everything)
            except RLInferError:
                # It has only to make sense where it is followed.
                known = where_known(probe)
                chances = switch.intend(known, natural_actions(known)).weights
                followed = np.flatnonzero(chances[:, answer])
                if not len(followed):
                    raise
                return policy.settled(known.take(followed), everything)

        return Mixture(self.name, switch, branch(self.then, 1), branch(self.otherwise, 0))

    def intend(self, states: States, natural: Floats) -> WeightedActions:
        """Mix what the branches intend, if that needs the natural action or has doses."""
        if not (self.reads_natural or states.space.actions.doses):
            return super().intend(states, natural)
        chance = self.switch.intend(states, natural).weights[:, 1]
        # A branch may be undefined where it is not followed, as a shift is past the last dose.
        branches = []
        for branch, share in ((self.otherwise, 1 - chance), (self.then, chance)):
            if share.any():
                branches.append(intended_where(branch, states, natural, share))
        return WeightedActions.added(branches)

    def propose(self, states: States) -> Floats:
        """Weight each branch's probabilities by its chance of being followed."""
        switch = self.switch.propose(states)
        then = self.then.propose(states)
        otherwise = self.otherwise.propose(states)
        return switch[:, 1:] * then + switch[:, :1] * otherwise


@dataclass(frozen=True, eq=False)
class Schedule(Policy):
    """A rule for each stage. As one policy, it acts on states that hold their stage."""

    name: str
    rules: tuple[Policy, ...]

    @property
    def parts(self) -> tuple[Policy, ...]:
        """The parts of its distinct rules."""
        return tuple(part for rule in dict.fromkeys(self.rules) for part in rule.parts)

    @property
    def reads_natural(self) -> bool:
        """Whether any of its rules does."""
        return any(rule.reads_natural for rule in self.rules)

    @property
    def stages(self) -> int:
        """The number of its rules."""
        return len(self.rules)

    def at(self, stage: int) -> Policy:
        """Return the rule for a stage, and refuse a stage past the last."""
        if stage >= len(self.rules):
            raise RLInferError(
                f"The policy `{self.name}` has rules for {counted(len(self.rules), 'stage')}, and "
                "is needed for more. Give a sequence with one policy for each stage."
            )
        return self.rules[stage].at(stage)

    def settled(self, probe: States, everything: Callable[[], States]) -> Policy:
        """Settle each rule, on its own stage's states if they hold their stage."""

        def rule_of(stage: int) -> Policy:
            return self.rules[stage].settled(probe.of_stage(stage), everything)

        if STAGE in probe.columns:
            return Schedule(self.name, tuple(map(rule_of, range(len(self.rules)))))
        each = {rule: rule.settled(probe, everything) for rule in dict.fromkeys(self.rules)}
        return Schedule(self.name, tuple(each[rule] for rule in self.rules))

    def intend(self, states: States, natural: Floats) -> WeightedActions:
        """Apply each stage's rule, if that needs the natural action or has doses."""
        if not (self.reads_natural or states.space.actions.doses):
            return super().intend(states, natural)
        stages = states.columns[STAGE]
        each = [
            intended_where(self.at(int(stage)), states, natural, 1.0 * (stages == stage))
            for stage in np.unique(stages)
        ]
        return WeightedActions.added(each)

    def propose(self, states: States) -> Floats:
        """Apply to each state the rule of its stage."""
        stages = states.columns[STAGE]
        shares = np.zeros((len(states), len(states.space.actions)))
        for stage in map(int, np.unique(stages)):
            shares[stages == stage] = self.at(stage).propose(states.of_stage(stage))
        return shares


def intended_where(
    policy: Policy, states: States, natural: Floats, share: Floats
) -> WeightedActions:
    """Return what a policy intends, times each state's `share`. It is not asked where that is 0."""
    is_asked = share != 0
    if is_asked.all():
        return policy.intend(states, natural).times(share)
    asked = np.flatnonzero(is_asked)
    return policy.intend(states.take(asked), natural[asked]).spread(is_asked).times(share)


def frame_for_model(states: States, inputs: tuple[Input, ...] | None = None) -> pd.DataFrame:
    """Return the states for a user's function, with categorical columns as the table had them.

    Expressions get numbered categories as numbers, but a fitted model expects the table's types.
    A gap in a number is ``pd.NA``, since a comparison with NaN would be false in silence.
    """
    frame = states.frame(inputs)
    for key in states.space.inputs if inputs is None else inputs:
        coding = states.space.codings[key]
        if coding.categorical is not None:
            frame[key.name] = frame[key.name].astype(coding.categorical)
        elif key in states.space.fills and coding.kind in ("float", "int", "bool"):
            nullable = "boolean" if coding.kind == "bool" else "Float64"
            frame[key.name] = frame[key.name].astype(nullable)
    return frame


def _what_gaps_are(frame: pd.DataFrame) -> str:
    """Return the sentence for an error of a function that was shown ``pd.NA``, if it was."""
    for name, column in frame.items():
        if isinstance(column.dtype, pd.Float64Dtype | pd.BooleanDtype) and column.hasnans:
            return (
                f" Where `{name}` is missing it is pd.NA, which is neither above nor below any "
                "number. Say what to do there, with .isna() or .fillna()."
            )
    return ""


def refuse_missing(name: str, states: States, lacking: Mapping[Input, Bools]) -> None:
    """Raise an error if a policy reads a column that is `lacking` in some states."""
    for key, rows in lacking.items():
        count = int(rows.sum())
        if not count:
            continue
        fix = "Put it in the formula's state, or fill it in."
        if key in states.space.inputs:
            written = Expression.of_input(key).written
            fix = f"Say what it does there, with {written}.isna() or {written}.fillna(...)."
        raise RLInferError(
            f"The policy `{name}` reads `{key.name}`, which is missing in "
            f"{counted(count, 'state')}. {fix}"
        )


def refuse_wrong_length(name: str, policy: Policy, steps: int | None) -> None:
    """Raise an error unless a sequence has a rule for each of the horizon's `steps`."""
    if policy.stages is None or policy.stages == steps:
        return
    has = f"The policy `{name}` has a rule for each of {counted(policy.stages, 'stage')}"
    if steps is None:
        raise RLInferError(
            f"{has}, so it needs a finite horizon. Pass horizon={policy.stages}, with "
            "stationary=False for a staged trial."
        )
    raise RLInferError(
        f"{has}, and the horizon has {steps:,}. Give a sequence with one policy for each "
        f"stage, or pass horizon={policy.stages}."
    )
