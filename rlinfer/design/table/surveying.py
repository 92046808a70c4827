"""The first pass over a table: how each column is to be read, and the rows in order."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from rlinfer.design.formula.expression import Expression
from rlinfer.design.formula.history import History, columns_behind
from rlinfer.design.formula.rewriting import Input
from rlinfer.design.formula.roles import Formula
from rlinfer.design.table.coding import Coding, Survey, Use
from rlinfer.design.table.frames import by_subject
from rlinfer.design.table.keys import with_keys
from rlinfer.design.table.layout import Layout
from rlinfer.design.table.partitions import Partitions
from rlinfer.design.table.rows import Rows, arrange
from rlinfer.design.table.times import choose_spelling, try_spellings


@dataclass(frozen=True)
class Coded:
    """A table's sorted rows, how each column is coded, and what was doubtful in reading them."""

    rows: Partitions[Rows]
    codings: Mapping[Hashable, Coding]
    doubts: tuple[tuple[str, str], ...] = ()

    def extended(
        self, rows: Partitions[Rows], column: Hashable, coding: Coding, *doubts: tuple[str, str]
    ) -> "Coded":
        """Return the table whose `rows` have gained a column."""
        return Coded(rows, {**self.codings, column: coding}, (*self.doubts, *doubts))


def sorted_rows(table: Any, formula: Formula, layout: Layout, inputs: Sequence[Input]) -> Coded:
    """Code the table's columns behind `inputs`, and sort the rows by subject and time."""
    coded = [c for c in dict.fromkeys(columns_behind(inputs)) if not isinstance(c, History)]
    later = {now: name for now, name in (layout.next_state or {}).items() if now in coded}
    keys = [formula.id, *([] if formula.time is None else [formula.time])]
    action = [formula.action.inputs[0].column] if formula.action_is_column else []
    needed = list(dict.fromkeys((*coded, *later.values(), *action, *keys)))
    frames = by_subject(with_keys(table, formula), needed, formula.id)

    def survey(frame: pd.DataFrame) -> tuple[dict[Hashable, Survey], Any]:
        surveys = {name: Survey.of(frame[name]) for name in (*coded, *later.values())}
        return surveys, None if formula.time is None else try_spellings(frame[formula.time])

    surveys, trials = zip(*frames.collect(survey), strict=True)
    codings = {}
    for name in coded:
        both = {name, later.get(name, name)}
        whole = sum((part[column] for part in surveys for column in both), Survey())
        codings[name] = whole.coding(name, "flag" if name in layout.flags else _use(name, formula))
    codings |= {name: replace(codings[now], name=name) for now, name in later.items()}
    spelling = choose_spelling(formula.time, trials)
    return Coded(frames.map(partial(arrange, formula, codings, spelling)), codings)


def _use(column: Hashable, formula: Formula) -> Use:
    if formula.reward.is_column and column in _passed_on(formula.reward):
        return "number"
    readers = [item for item in formula.variables if column in columns_behind(item.inputs)]
    as_category = all(
        column in _passed_on(item) and formula.wrappers(item) == {"C"} for item in readers
    )
    is_action = column in _passed_on(formula.action)
    return "category" if is_action or (readers and as_category) else "any"


def _passed_on(item: Expression) -> Iterator[Hashable]:
    """Yield the columns whose values `item` gives unchanged, though perhaps from another row."""
    for column in (key.column for key in item.label_inputs):
        if not isinstance(column, History):
            yield column
        elif column.picks_a_value:
            yield from _passed_on(column.argument)
