"""States as coded columns, and the description of the space that they come from."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.data.actions import Actions
from rlinfer.data.chunks.cache import ChunkCache, KeptArrays
from rlinfer.data.coding import MAX_DISCRETE_VALUES, NEW_LABEL, Coding
from rlinfer.data.frames import as_frame
from rlinfer.errors import RLInferError, counted, listed, shown
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression
from rlinfer.formula.indicators import is_indicator
from rlinfer.formula.inputs import OwnColumn as OwnColumn

# The most rows whose features are computed at once.
CHUNK = 8_192
# The most states that are cached for. A chunk of transitions can have two for each row.
MAX_STATES_IN_A_CHUNK = 3 * CHUNK
# The number of rows on which an expression or a function is tried out.
PROBE_ROWS = 300
Value = TypeVar("Value")
# The stage, from 0.
STAGE = Input(OwnColumn("stage"))
# The number of steps since the episode's first state, in a table that has terminal events.
PERIOD = Input(OwnColumn("period"))
# The subject's sampling weight.
WEIGHT = Input(OwnColumn("weight"))


@dataclass(frozen=True)
class Variable:
    """One variable of the state, such as ``x`` or ``log(lag(x))``.

    Attributes
    ----------
    expression : Expression
        How it is computed from the columns. Two variables are equal if their expressions are.
    coding : Coding
        How its values are coded as floats.
    levels : tuple of float, or None
        Its coded values in rising order, if it is used as discrete.
    fills : mapping from Input to float
        The coded value that it reads where an input is missing, if being so is part of the state.
    """

    expression: Expression
    coding: Coding = field(compare=False)
    levels: tuple[float, ...] | None = field(compare=False)
    fills: Mapping[Input, float] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        """The variable as the formula spells it."""
        return self.expression.text

    def marks_gaps_of(self, other: "Variable") -> bool:
        """Tell whether it is an indicator that is true only where the `other` is a constant."""
        if not other.fills or not is_indicator(self.expression):
            return False
        return set(other.expression.inputs) <= set(self.expression.inputs)


@dataclass(frozen=True)
class ForcedDoses:
    """The only `doses` that are possible in a state whose `flag` of availability is false."""

    flag: Input
    doses: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class StateSpace:
    """What the states and actions of one design are made of.

    Attributes
    ----------
    codings : mapping from Input to Coding
        How each column of the states is coded. Besides the `inputs`, it covers any column that is
        carried with them, such as a cluster or a policy's input.
    inputs : tuple of Input
        The columns that the state variables read.
    variables : mapping from Expression to Variable
        The state variables.
    actions : Actions
        The actions' labels.
    availability : mapping from int to Input
        For the code of each action that is not always possible, the column that says when it is.
    absent : sequence of frozensets of Input
        In a table that was read by stage, the inputs that each stage does not have.
    held : mapping from Variable to float
        The constant that stands for a variable at the stages that do not have it.
    forced : ForcedDoses or None
        The doses that are given where there is no choice, if there are such states.
    """

    codings: Mapping[Input, Coding]
    inputs: tuple[Input, ...]
    variables: Mapping[Expression, Variable]
    actions: Actions
    availability: Mapping[int, Input]
    absent: Sequence[frozenset[Input]] = ()
    held: Mapping[Variable, float] = field(default_factory=dict)
    forced: ForcedDoses | None = None

    @cached_property
    def dose_variables(self) -> tuple[Variable, ...]:
        """Each dose as a variable, for a basis to read. They are not among the `variables`."""
        variables = []
        for dose in self.actions.doses:
            expression = Expression("_input0", (dose.key,), dose.name, dose.name)
            variables.append(Variable(expression, Coding(dose.name, "float"), levels=None))
        return tuple(variables)

    @property
    def stages(self) -> int:
        """The number of stages, or 0 if the table was not read by stage."""
        return len(self.absent)

    @cached_property
    def ever_absent(self) -> frozenset[Input]:
        """The inputs that some stage does not have."""
        return frozenset[Input]().union(*self.absent)

    @cached_property
    def fills(self) -> dict[Input, float]:
        """The inputs whose being missing is part of the state, with what the variables read."""
        return {key: value for own in self.variables.values() for key, value in own.fills.items()}

    def marks_gaps(self, item: Expression) -> bool:
        """Tell whether a variable is the indicator of some inputs that are filled."""
        return is_indicator(item) and all(key in self.fills for key in item.inputs)

    def read(
        self,
        frame: pd.DataFrame,
        argument: str,
        others: Iterable[Input] = (),
        strict: bool = True,
        stage: int = 0,
    ) -> "States":
        """Code a user's table of states, with NaN where it has no value.

        Parameters
        ----------
        frame : pandas.DataFrame
            A row for each state, and a column for each input under its `Input.name`.
        argument : str
            The argument that the table was given as, for errors.
        others : iterable of Input
            Further columns to read, such as those of a policy.
        strict : bool
            Whether to refuse a level that the data never had, and a variable that is not finite.
        stage : int
            The stage of the states, from 0, if the design has stages.
        """
        columns = {}
        if self.stages:
            columns = dict.fromkeys(self.absent[stage], np.full(len(frame), np.nan))
            columns[STAGE] = np.full(len(frame), float(stage))
        needed = [key for key in dict.fromkeys((*self.inputs, *others)) if key not in columns]

        spelt = {unspaced(name): name for name in frame.columns}
        given = {}
        for key in needed:
            name = key.name if key.name in frame else spelt.get(unspaced(key.name))
            if name is None:
                names = listed(str(key.name) for key in needed)
                raise RLInferError(f"`{argument}` has no column `{key.name}`. It needs {names}.")
            given[key] = frame[name]
            columns[key] = self.codings[key].encode(given[key])
            _refuse(np.isinf(columns[key]), f"`{key.name}` is infinite", given[key], argument)
            if strict and self.codings[key].kind == "labels":
                self._refuse_new_levels(columns[key] == NEW_LABEL, key.name, given[key], argument)

        states = States(self, columns, len(frame))
        if strict:
            self._check_variables(states, given, argument)
        return states

    def _check_variables(
        self, states: "States", given: Mapping[Input, pd.Series], argument: str
    ) -> None:
        """Refuse a complete state in which a variable is not finite, or has a new level."""
        complete = states.complete()
        for variable in self.variables.values():
            cells = given.get(variable.expression.inputs[0])
            if cells is None:
                continue
            values = states.values(variable)
            undefined = complete & ~np.isfinite(values)
            _refuse(undefined, f"`{variable.name}` is not finite", cells, argument)
            if variable.levels is not None:
                is_new = complete & ~np.isin(values, variable.levels)
                self._refuse_new_levels(is_new, variable.name, cells, argument)

    def read_complete(
        self,
        table: Any,
        argument: str,
        others: Iterable[Input] = (),
        strict: bool = True,
        stage: int = 0,
    ) -> tuple[pd.Index, "States"]:
        """Code a table or a dict of states that has no gaps, but for those that it `fills`.

        It takes the arguments of `read`, and returns the table's index with the states.
        """
        frame = as_frame(table, argument)
        states = self.read(frame, argument, others, strict, stage)
        incomplete = ~states.complete()
        if incomplete.any():
            rows = pd.Series(frame.index.map("row {}".format))
            fix = "Drop or fill those rows."
            for key in (key for key in self.inputs if key not in self.fills):
                lacking = incomplete & np.isnan(states.columns[key]) & (key.name in frame)
                _refuse(lacking, f"`{key.name}` is missing", rows, argument, fix)
        return frame.index, states

    def _refuse_new_levels(
        self, bad: Bools, name: Hashable, column: pd.Series, argument: str
    ) -> None:
        seen = [
            variable.coding.label(level)
            for variable in self.variables.values()
            if variable.name == str(name)
            for level in variable.levels or ()
        ]
        fix = (
            f"Use a level that was seen{': ' + listed(seen) if seen else ''}. A number with at "
            f"most {MAX_DISCRETE_VALUES} values is discrete unless it is written as linear(x)."
        )
        _refuse(bad, f"`{name}` has a level that the data never had", column, argument, fix)


def absent_at(absent: Sequence[frozenset[Input]], expression: Expression) -> Bools:
    """Tell, for each stage, whether it lacks an input that the expression cannot do without."""
    required = expression.required
    return np.array([not inputs.isdisjoint(required) for inputs in absent], dtype=bool)


def unspaced(name: Hashable) -> str:
    """Spell a term such as ``since(a == 1)`` in one way, however it was spaced and quoted."""
    text = str(name).replace("`", "")
    return text.replace(" ", "").replace('"', "'") if "(" in text else text


def _refuse(
    bad: Bools, problem: str, column: pd.Series, argument: str, fix: str = "Correct them."
) -> None:
    if bad.any():
        example = shown(column.iloc[int(bad.argmax())])
        rows = counted(int(bad.sum()), "row")
        raise RLInferError(f"{problem} in {rows} of `{argument}` (first: {example}). {fix}")


class States:
    """A table of m states, as coded columns. Its length is m.

    The columns are what the formula reads, and `values` computes a state variable from them. A
    table that is no larger than a chunk caches what is computed from it, so its columns must not
    be changed.

    Attributes
    ----------
    space : StateSpace
        What the columns mean.
    columns : mapping from Input to float array of shape (m,)
        The coded columns, with NaN for missing. Besides the state's inputs there may be carried
        columns; `STAGE`, `PERIOD` and `WEIGHT`; and each dose that was taken, under `Dose.key`.
    """

    def __init__(self, space: StateSpace, columns: Mapping[Input, Floats], size: int) -> None:
        self.space = space
        self.columns = columns
        self._size = size
        self._memory = ChunkCache(KeptArrays(size)) if size <= MAX_STATES_IN_A_CHUNK else None

    @classmethod
    def concatenate(cls, parts: Sequence["States"]) -> "States":
        """Stack tables of states that have the same columns."""
        first = parts[0]
        columns = {
            key: np.concatenate([part.columns[key] for part in parts]) for key in first.columns
        }
        return cls(first.space, columns, sum(map(len, parts)))

    def __len__(self) -> int:
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return States, (self.space, self.columns, self._size)

    @property
    def weights(self) -> Floats:
        """Each state's sampling weight, of shape (m,). It is 1 where there are no such weights."""
        return self.columns.get(WEIGHT, np.ones(self._size))

    @property
    def stage(self) -> Ints:
        """Each state's stage from 0, of shape (m,). A table that was not read by stage is all 0."""
        if not self.space.stages:
            return np.zeros(self._size, dtype=np.intp)
        return self.columns[STAGE].astype(np.intp)

    @property
    def step(self) -> Floats | None:
        """Each state's stage or else its period, of shape (m,), if the table counts either."""
        return self.columns.get(STAGE, self.columns.get(PERIOD))

    @property
    def is_forced(self) -> Bools:
        """Whether each state has no choice of dose, of shape (m,)."""
        if self.space.forced is None:
            return np.zeros(self._size, dtype=bool)
        return np.asarray(self.columns[self.space.forced.flag] == 0)

    def take(self, rows: Array | slice) -> "States":
        """Return the states at these positions, which are integers or a slice and not a mask."""
        size = len(range(self._size)[rows]) if isinstance(rows, slice) else len(rows)
        return States(self.space, {key: values[rows] for key, values in self.columns.items()}, size)

    @property
    def doses(self) -> Floats:
        """The natural doses, of shape (m, number of doses), with NaN where they are not known."""
        doses = np.full((self._size, len(self.space.actions.doses)), np.nan)
        for index, dose in enumerate(self.space.actions.doses):
            doses[:, index] = self.columns.get(dose.key, np.nan)
        return doses

    def allowed(self, doses: Floats) -> Floats:
        """Return some `doses`, of shape (m, number of doses), but for those that are forced."""
        forced = self.space.forced
        if forced is None:
            return doses
        return np.where(self.is_forced[:, None], forced.doses, doses)

    def with_doses(self, doses: Floats) -> "States":
        """Return the same states with other `doses`, of shape (m, number of doses)."""
        keys = [dose.key for dose in self.space.actions.doses]
        return self.with_columns(dict(zip(keys, doses.T, strict=True)))

    def with_columns(self, columns: Mapping[Input, Floats]) -> "States":
        """Return the same states with these columns too, in place of any that have their keys."""
        return States(self.space, {**self.columns, **columns}, self._size)

    def recalling(self, lasting: KeptArrays) -> "States":
        """Return the same states as a chunk's, with the small arrays that are left in `lasting`.

        They then have a cache, even if one long subject makes them more than a chunk usually has.
        """
        states = States(self.space, self.columns, self._size)
        states._memory = ChunkCache(lasting)
        return states

    def of_stage(self, stage: int) -> "States":
        """Return the states of one stage, from 0, in a table that was read by stage."""
        return self.take(np.flatnonzero(self.columns[STAGE] == stage))

    def probe(self) -> "States":
        """Return a few hundred of the states, evenly spread."""
        return self.take(slice(None, None, self._size // PROBE_ROWS + 1))

    def chunks(self) -> Iterator["States"]:
        """Yield the states in order, in runs that are small enough for a matrix of features."""
        if 0 < self._size <= CHUNK:
            yield self
            return
        for start in range(0, self._size, CHUNK):
            yield self.take(slice(start, start + CHUNK))

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Compute something once for a chunk, so that policies and passes can share it."""
        return compute() if self._memory is None else self._memory.recall(key, compute)

    def cached_for(self, owner: object, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Do `cached` for one costly array of an `owner`, however many others there are."""
        return compute() if self._memory is None else self._memory.recall_for(owner, key, compute)

    def values(self, variable: Variable) -> Floats:
        """Return a state variable's coded values, of shape (m,)."""
        expression = variable.expression
        if self.space.stages and not self.space.ever_absent.isdisjoint(expression.required):
            return self.cached(variable, lambda: self._where_present(variable))
        if variable.fills:
            as_it_stands = replace(variable, fills={})
            return self.cached(variable, lambda: self._filled(variable).values(as_it_stands))
        if expression.is_column:
            return self.columns[expression.inputs[0]]
        return self.cached(variable, lambda: variable.coding.encode(self.evaluate(expression)))

    def is_filled(self, variable: Variable) -> Bools:
        """Tell in which states a variable reads one of its `fills`, with shape (m,)."""
        is_filled = np.zeros(self._size, dtype=bool)
        for key in variable.fills:
            is_filled |= np.isnan(self.columns[key])
        return is_filled

    def _filled(self, variable: Variable) -> "States":
        """Return the states as a variable reads them, with its `fills` in the gaps."""
        if not variable.fills:
            return self
        columns = dict(self.columns)
        for key, value in variable.fills.items():
            columns[key] = np.where(np.isnan(columns[key]), value, columns[key])
        return States(self.space, columns, self._size)

    def _where_present(self, variable: Variable) -> Floats:
        """Compute a variable at the stages that have it, and hold it constant at the others."""
        values = np.full(self._size, self.space.held.get(variable, np.nan))
        rows = np.flatnonzero(self._has(variable.expression))
        if len(rows):
            columns = {key: self.columns[key][rows] for key in variable.expression.inputs}
            present = States(replace(self.space, absent=()), columns, len(rows))
            values[rows] = present.values(variable)
        return values

    def _has(self, expression: Expression) -> Bools | bool:
        """Tell whether each state's stage has this variable."""
        if not self.space.stages:
            return True
        return ~absent_at(self.space.absent, expression).take(self.stage)

    def evaluate(self, expression: Expression) -> pd.Series:
        """Compute an expression in each state. The m results are not coded."""
        return expression.evaluate(self.decoded(expression.inputs))

    def evaluate_quickly(self, expression: Expression) -> Array | pd.Series:
        """Do `evaluate` without pandas, where the expression and its columns allow."""
        codings = {key: self.space.codings[key] for key in expression.inputs}
        all_numbers = all(coding.kind not in ("labels", "time") for coding in codings.values())
        if all_numbers and expression.is_plainly_row_wise:
            columns = {key: coding.numbers(self.columns[key]) for key, coding in codings.items()}
            result: Array = expression.run(expression.source, columns)
            if np.shape(result) == (self._size,):
                return result
        return self.evaluate(expression)

    def decoded(self, inputs: Iterable[Input]) -> dict[Input, pd.Series]:
        """Return some columns as the user knows them, with labels in place of their codes."""
        return {key: self.space.codings[key].decode(self.columns[key]) for key in inputs}

    def frame(self, inputs: Iterable[Input] | None = None) -> pd.DataFrame:
        """Return the columns behind the state, or else `inputs`, as the user knows them."""
        columns = self.decoded(self.space.inputs if inputs is None else inputs)
        named = {key.name: column for key, column in columns.items()}
        return pd.DataFrame(named, index=range(len(self)))

    def lacking(self, expression: Expression) -> dict[Input, Bools]:
        """Find, for each input, the states in which the expression is missing for want of it."""
        codings = self.space.codings
        return expression.lacking(self.columns, lambda key, values: codings[key].decode(values))

    def complete(self) -> Bools:
        """Tell whether each state has every value that its variables need, with shape (m,)."""
        complete = np.ones(self._size, dtype=bool)
        for expression, variable in self.space.variables.items():
            for lacking in self._filled(variable).lacking(expression).values():
                complete &= ~(lacking & self._has(expression))
        return complete

    def available(self) -> Bools | None:
        """Tell whether each action may be taken in each state.

        Returns
        -------
        bool array of shape (m, number of actions), or None
            None means that every action is always possible.
        """
        if not self.space.availability:
            return None
        allowed = np.ones((self._size, len(self.space.actions)), dtype=bool)
        for action, key in self.space.availability.items():
            allowed[:, action] = self.columns[key] != 0
        return allowed
