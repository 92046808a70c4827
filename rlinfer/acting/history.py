"""Lags and history terms, kept up to date one decision at a time.

The terms' arithmetic is the table's own, so a simulated policy reads just what `fit` computes from
the simulated table.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pandas as pd

from rlinfer.acting.columns import Coder, Columns, count_subjects
from rlinfer.acting.schema import LABEL, REWARD, TIME, Schema, rules_in
from rlinfer.arrays import Array, Floats, Ints
from rlinfer.data.states import States, StateSpace, unspaced
from rlinfer.errors import RLInferError, listed
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression
from rlinfer.formula.inputs import HistoryTerm, history_terms
from rlinfer.policies import Policy
from rlinfer.policies.starting import WAITING, memories_in
from rlinfer.table.columns.history_arithmetic import after_row
from rlinfer.table.columns.history_terms import NO_LABEL_YET, coding_and_start, reads_own_row

# All that is remembered of n subjects, as arrays of n floats. What is not there is missing.
Memory: TypeAlias = dict[Hashable, Floats]


@dataclass(frozen=True)
class Row:
    """What is known of some subjects when their actions are to be chosen.

    Attributes
    ----------
    number : int
        The number of decisions that came before.
    columns : dict of arrays
        The simulator's own states, with any hidden variables.
    states : States
        What the policies read, coded.
    memory : dict
        What is remembered, with all that this row has added so far.
    """

    number: int
    columns: Columns
    states: States
    memory: Memory

    def __len__(self) -> int:
        return len(self.states)

    def take(self, positions: Ints) -> "Row":
        """Return the subjects at some positions, which may repeat."""
        return Row(
            self.number,
            columns=taken(self.columns, positions),
            states=self.states.take(positions),
            memory=taken(self.memory, positions),
        )


class History:
    """Computes what some policies read, from a simulator's states and from its earlier rows.

    For each decision, `open_row` gives the row on which to act, and `close_row` the memory that
    the next one needs. It is given each policy with the row from which that is followed.
    """

    def __init__(self, schema: Schema, policies: Sequence[tuple[Policy, int]]) -> None:
        self._schema = schema
        self._asked = [key for policy, _ in policies for key in schema.inputs_of(policy)]
        self._terms = history_terms(self._asked)
        waits = any(schema.rows_before(policy) > 0 for policy, _ in policies)
        self._starts_with_lags = waits or schema.lost_rows > 0
        self._own_memories = [
            (part, start) for policy, start in policies for part in memories_in(policy)
        ]
        self._early_terms = [t for t in self._terms if reads_own_row(t, schema.late_columns)]
        self._late_terms = [term for term in self._terms if term not in self._early_terms]

        # For each column and term that is read, the number of its earlier values to keep.
        self._depths: dict[Hashable, int] = {}
        arguments = [key for term in self._terms for key in term.argument.inputs]
        for key in [*self._asked, *arguments]:
            self._depths[key.column] = max(key.lag, self._depths.get(key.column, 0))
        known_early = [TIME, *schema.variables, *schema.others]
        self._early_columns = [name for name in known_early if name in self._depths]

        self._coder = Coder()
        actions = schema.actions
        if actions.has_labels:
            self._coded_labels = self._coder.encode(LABEL, actions.decode(np.arange(len(actions))))
        self._starts: dict[Hashable, float] = {}
        for term in self._terms:
            self._start_term(term)
        for policy, _ in policies:
            for rule in rules_in(policy):
                for expression in rule.expressions:
                    self._refuse_summaries(expression)

    @property
    def is_needed(self) -> bool:
        """Whether the policies read more than the present state."""
        return bool(self._terms or self._lags or self._own_memories) or TIME in self._depths

    def open_row(self, number: int, columns: Columns, memory: Memory) -> Row:
        """Return the row that these states make, after `number` decisions that left `memory`."""
        size = count_subjects(columns)
        memory = dict(memory)
        coded = {key: memory.get(key, np.full(size, np.nan)) for key in self._lags}
        for name in self._early_columns:
            values = columns.get(name, memory.get(name, np.zeros(size)))
            coded[Input(name)] = self._coder.encode(name, values)
        for term in self._terms:
            if term in self._early_terms:
                self._update(term, coded, size, memory)
            left = memory.get(term, np.full(size, np.nan))
            coded[Input(term)] = np.where(np.isnan(left), self._starts[term], left)
        for part, _ in self._own_memories:
            coded[part.key] = memory.get(part.key, np.full(size, float(WAITING)))
        return Row(number, columns, self._states(coded, size), memory)

    def close_row(self, row: Row, codes: Ints, doses: Floats, rewards: Array) -> Memory:
        """Return the memory after a row's action, with these `codes` and `doses`, and reward."""
        if not self.is_needed:
            return {}
        coded = {**row.states.columns, **self._late_cells(codes, doses, rewards)}
        memory = dict(row.memory)
        for term in self._late_terms:
            self._update(term, coded, len(row), memory)
        for key in self._lags:
            memory[key] = coded[Input(key.column, key.lag - 1)]
        for part, start in self._own_memories:
            if row.number >= start:
                memory[part.key] = part.after(row.states, codes)
        # A simulator without a clock has the count of its decisions as the time.
        if TIME in self._depths and TIME not in row.columns:
            memory[TIME] = coded[Input(TIME)] + 1
        return memory

    def resume(self, reference: pd.DataFrame) -> Memory:
        """Return the memory of the subjects in a `reference`, whose columns give their past.

        If it gives none, and no lag is needed at once, they are on their first row.
        """
        memory: Memory = {}
        if TIME in self._depths and TIME in reference:
            memory[TIME] = reference[TIME].to_numpy(dtype=float)
        keys = [*self._lags, *map(Input, self._terms)]
        if not self._starts_with_lags and all(_column_of(reference, key) is None for key in keys):
            return memory

        given = self._read(reference, keys, "reference")
        memory.update({key: given[key] for key in self._lags})
        for term in self._terms:
            if term.kind == "past_mean":
                raise RLInferError(
                    f"A simulator cannot go on from a given `{term}`, which does not say how many "
                    "rows it is the mean of. Leave `reference` out, or use decayed()."
                )
            values = given[Input(term)]
            if NO_LABEL_YET in self._coder.coding(term).labels:
                values = np.where(values == self._starts[term], np.nan, values)
            # Any other term is the result of its one operation.
            memory[term] = values
            memory[term, 0] = values
        return memory

    def given_row(self, columns: Columns, table: pd.DataFrame) -> Row:
        """Return a row from a `table` of states, which has a column for all that is read."""
        if self._own_memories:
            raise RLInferError(
                "This behavior remembers whether it has started, which no state shows. Simulate "
                "with propensity=True for its probabilities."
            )
        coded = self._read(table, self._asked, "states")
        return Row(0, columns, self._states(coded, len(table)), memory={})

    def probe(self, inputs: Iterable[Input]) -> States:
        """Return a few made-up states with these inputs, on which to try something out."""
        example = self._schema.example
        size = count_subjects(example)
        zeros = np.zeros(size)
        doses = np.ones((size, len(self._schema.actions.doses)))
        late = self._late_cells(zeros.astype(int), doses, zeros)
        coded = {}
        for key in inputs:
            if key.column in example:
                coded[key] = self._coder.encode(key.column, example[str(key.column)])
            else:
                coded[key] = late.get(Input(key.column), zeros)
        return self._states(coded, size)

    @property
    def _lags(self) -> list[Input]:
        return [
            Input(column, lag)
            for column, depth in self._depths.items()
            for lag in range(1, depth + 1)
        ]

    def _states(self, coded: Mapping[Input, Floats], size: int) -> States:
        keys = [*coded, *map(Input, self._schema.late_columns)]
        codings = {key: self._coder.coding(key.column) for key in keys}
        space = StateSpace(codings, self._schema.state, {}, self._schema.actions, {})
        return States(space, coded, size)

    def _late_cells(self, codes: Ints, doses: Floats, rewards: Array) -> dict[Input, Floats]:
        cells = {Input(REWARD): rewards.astype(float)}
        if self._schema.actions.has_labels:
            cells[Input(LABEL)] = self._coded_labels[codes]
        for dose, amounts in zip(self._schema.actions.doses, doses.T, strict=True):
            cells[Input(dose.name)] = amounts
        return cells

    def _update(
        self,
        term: HistoryTerm[Expression],
        coded: Mapping[Input, Floats],
        size: int,
        memory: Memory,
    ) -> None:
        """Add a row's value of a term's argument to the `memory`."""
        values, known = _where_known(term.argument, self._states(coded, size))
        argument = np.full(size, np.nan)
        if term.picks_a_value:
            argument[known] = self._coder.encode(term, values)
        else:
            argument[known] = np.asarray(values, dtype=float)
        if not np.isfinite(argument[known]).all():
            raise RLInferError(
                f"`{term.argument.text}` is infinite or undefined in a simulated row. Write it so "
                "that it is defined for every value, as np.log(x + 0.5) is at zero."
            )
        with np.errstate(invalid="ignore"):
            memory[term] = after_row(term, _OneStep(term, memory), argument)

    def _read(
        self, table: pd.DataFrame, keys: Sequence[Input], argument: str
    ) -> dict[Input, Floats]:
        coded = {}
        for key in keys:
            column = _column_of(table, key)
            if column is None:
                names = listed(dict.fromkeys(str(key.name) for key in keys))
                raise RLInferError(f"`{argument}` has no column `{key.name}`. It needs {names}.")
            coded[key] = self._coder.encode(key.column, column.to_numpy())
        return coded

    def _start_term(self, term: HistoryTerm[Expression]) -> None:
        """Find what a term holds, and its value until there is a past to go on."""
        self._refuse_summaries(term.argument)
        values, _ = _where_known(term.argument, self.probe(term.argument.inputs))
        argument = Coder()
        argument.encode(term, values)
        coding, self._starts[term] = coding_and_start(term, argument.coding(term))
        self._coder.adopt(term, coding)

    def _refuse_summaries(self, expression: Expression) -> None:
        """Refuse an expression whose value for one subject would depend on the others."""
        if not expression.is_plainly_row_wise:
            columns = self.probe(expression.inputs).decoded(expression.inputs)
            expression.settled(columns, lambda: no_table(expression.text))


class _OneStep:
    """The `Past` of one row. Each of a term's operations keeps its last result in the memory."""

    steps = 1.0

    def __init__(self, term: HistoryTerm[Expression], memory: Memory) -> None:
        self._term = term
        self._memory = memory
        self._operation = 0

    def first_seen(self, values: Floats) -> Floats:
        before = self._recalled(default=np.nan)
        return self._kept(np.where(np.isnan(before), values, before))

    def last_seen(self, values: Floats) -> Floats:
        return self._kept(np.where(np.isnan(values), self._recalled(default=np.nan), values))

    def running_sum(self, values: Floats, keep: Floats | float) -> Floats:
        return self._kept(values + keep * self._recalled(default=0.0))

    def _recalled(self, default: float) -> Floats | float:
        return self._memory.get((self._term, self._operation), default)

    def _kept(self, result: Floats) -> Floats:
        self._memory[self._term, self._operation] = result
        self._operation += 1
        return result


def taken(arrays: Mapping[Any, Array], subjects: Array) -> dict[Any, Array]:
    """Return some subjects' part of their states or their memory."""
    return {key: values[subjects] for key, values in arrays.items()}


def _where_known(expression: Expression, states: States) -> tuple[Array | pd.Series, Ints]:
    """Compute an expression in the states that have its inputs, and say which those are."""
    is_known = np.ones(len(states), dtype=bool)
    for lacking in states.lacking(expression).values():
        is_known &= ~lacking
    known = np.flatnonzero(is_known)
    if not len(known):
        return np.array([], dtype=object), known
    complete = states if is_known.all() else states.take(known)
    return complete.evaluate_quickly(expression), known


def _column_of(table: pd.DataFrame, key: Input) -> "pd.Series | None":
    """Find an input in a user's table of states, however its name is spaced."""
    names: Iterable[Hashable] = table.columns
    return next((table[name] for name in names if unspaced(name) == unspaced(key.name)), None)


def no_table(text: str) -> NoReturn:
    """Refuse to take a summary for the expression or policy with this `text`."""
    raise RLInferError(
        f"`{text}` has a summary of a whole table, such as a mean, and a simulator has "
        "no table to take it from. Compute that number first, and put it in the expression."
    )
