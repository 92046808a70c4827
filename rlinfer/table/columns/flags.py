"""The columns of true and false, `terminal` and `available`, and what a blank in them means."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.coding import Coding
from rlinfer.data.sample import add_up
from rlinfer.errors import RLInferError, counted
from rlinfer.formula.expression import Expression
from rlinfer.formula.names import quoted
from rlinfer.table.columns.coded import CodedTable
from rlinfer.table.columns.summaries import with_frozen_summaries
from rlinfer.table.faults import Fault, checked_map, raise_first
from rlinfer.table.layout import Layout
from rlinfer.table.rows import Rows, count_rows

# Fewer rows than this show no convention.
MIN_ROWS = 5


@dataclass(frozen=True)
class _FlagCounts:
    """Numbers of rows by their value of `terminal`. A row is followed if its subject has more."""

    true: int
    true_followed: int
    false_followed: int
    false_with_outcome: int
    blank: int
    blank_followed: int


def with_checked_flags(table: CodedTable, layout: Layout) -> CodedTable:
    """Compute `terminal` if it is an expression, check every flag, and read its blanks."""
    if layout.terminal_expression is not None:
        item = layout.terminal_expression
        coding = Coding(item.text, "bool")
        table = table.extended(rows_with_values(table, item, item.text, coding), item.text, coding)
    _check_flags(table, layout)
    return _with_terminal_blanks_read(table, layout)


def rows_with_values(
    table: CodedTable, given: Expression, name: Hashable, coding: Coding
) -> Partitions[Rows]:
    """Return the rows with an expression of their own cells, as a column with this `name`."""
    item = with_frozen_summaries(table, given)
    codings = table.codings

    def computed(part: Rows) -> tuple[Rows, list[Fault | None]]:
        columns = {key: part.columns[key.column] for key in item.inputs}
        values, fault = part.computed(item, codings, columns)
        return part.with_columns({name: coding.encode(values)}), [fault]

    return checked_map(table.rows, computed)


def is_not_a_flag(values: Floats) -> Bools:
    """Mark the values that are neither true, false nor blank."""
    return np.asarray((values != 0) & (values != 1) & ~np.isnan(values))


def flag_fault(part: Rows, name: Hashable, fix: str) -> Fault | None:
    """Describe the rows on which a column holds anything but true, false or a blank."""
    values = part.columns[name]
    shown = name.text if isinstance(name, Expression) else name
    return part.fault(is_not_a_flag(values), f"`{shown}` is neither true nor false in", fix, values)


def _check_flags(table: CodedTable, layout: Layout) -> None:
    """Refuse a flag that holds anything but true and false."""

    def fault(name: Hashable, part: Rows) -> Fault | None:
        fix = "Use True and False, or 1 and 0."
        if name not in layout.availability_columns and layout.terminal_expression is None:
            argument = "competing" if Expression.of_column(name) in layout.causes else "terminal"
            example = f'{argument}="{quoted(name)} == 2"'
            fix += f" Or say which code is the {argument} event, as in {example}."
        return flag_fault(part, name, fix)

    raise_first(table.rows.collect(lambda part: [fault(name, part) for name in layout.flags]))


def _with_terminal_blanks_read(table: CodedTable, layout: Layout) -> CodedTable:
    """Read blanks as false if they mark the rows that go on, and refuse a reversed flag."""
    name = layout.terminal
    if name is None or layout.causes:
        return table
    counts = add_up(table.rows.collect(partial(_count_flags, name)))
    if counts.false_followed:
        return table
    if counts.true and counts.blank_followed:
        return blanks_as_false(table, name, counts.blank)
    is_reversed = min(counts.true_followed, counts.false_with_outcome) >= MIN_ROWS
    if is_reversed and layout.next_state is None:
        computed = layout.terminal_expression
        written = quoted(name) if computed is None else f"({computed.written})"
        raise RLInferError(
            f"`{name}`, given as `terminal`, is true on every row that another follows, and false "
            "only on last rows. It must be true where the process ends. If it marks those who are "
            f"censored or still at risk, pass terminal={f'not {written}'!r}."
        )
    return table


def blanks_as_false(table: CodedTable, name: Hashable, count: int) -> CodedTable:
    """Fill a flag's blanks, of which there are `count`, and say so."""

    def filled(part: Rows) -> Rows:
        return part.with_columns({name: np.nan_to_num(part.columns[name])})

    remark = f"`{name}` is blank in {counted(count, 'row')}, which was read as false."
    return table.remarked(table.rows.map(filled), "blanks", remark)


def _count_flags(name: Hashable, part: Rows) -> _FlagCounts:
    values = part.columns[name]
    followed = part.is_followed
    return _FlagCounts(
        true=count_rows(values == 1),
        true_followed=count_rows((values == 1) & followed),
        false_followed=count_rows((values == 0) & followed),
        false_with_outcome=count_rows((values == 0) & part.has_action & part.has_reward),
        blank=count_rows(np.isnan(values)),
        blank_followed=count_rows(np.isnan(values) & followed),
    )
