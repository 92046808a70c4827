"""Which actions were possible on which rows, and what a blank means where there was no choice.

A table often leaves the action blank where there was no decision to make. Dropping those rows
would value a policy as if its subjects were always available, so `with_forced_actions` gives them
the only action that was possible. Once the rows are linked, `restricted_actions` finds the actions
that each flag restricts.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rlinfer import limits
from rlinfer.arrays import Bools, Ints
from rlinfer.data.actions import Actions
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.coding import TRUTH, Coding, as_number, distinct, in_order
from rlinfer.data.sample import add_up
from rlinfer.data.states import ForcedDoses
from rlinfer.errors import RLInferError, counted, shown
from rlinfer.formula import Input
from rlinfer.formula.roles import Formula
from rlinfer.table.columns.coded import CodedTable
from rlinfer.table.columns.flags import MIN_ROWS, blanks_as_false
from rlinfer.table.layout import Layout
from rlinfer.table.linking import Linked
from rlinfer.table.rows import Rows, count_rows

# The forced action's label, if the table has only words and none of them means no treatment.
NO_TREATMENT = "none"
_Where = Callable[[Rows], Bools]


def with_forced_actions(table: CodedTable, formula: Formula, layout: Layout) -> CodedTable:
    """Fill in what a blank flag of availability, and a blank action beside it, must have been."""
    if layout.available is None:
        return table
    action = formula.action
    inputs = action.inputs if len(action.inputs) == 1 else action.label_inputs
    columns = [key.column for key in inputs if key.is_column]
    if isinstance(layout.available, Mapping) and not formula.action_is_column:
        return table
    if len(columns) == 1:
        for flag in layout.availability_columns:
            table = _with_settled_flag(table, layout, columns[0], flag)
    for column in columns:
        table = _with_filled_column(table, layout, column)
    return table


def _with_settled_flag(
    table: CodedTable, layout: Layout, column: Hashable, flag: Hashable
) -> CodedTable:
    """Read a flag that is only true or blank as false where blank, if the actions there agree."""

    def counts(part: Rows) -> list[int]:
        values = part.columns[flag]
        masks = [values == 0, np.isnan(values), np.isnan(values) & part.has_reward]
        return [count_rows(mask) for mask in masks]

    false, blank, rewarded = np.sum(table.rows.collect(counts), axis=0).tolist()
    if false or rewarded < MIN_ROWS:
        return table
    taken = _labels(table, column, lambda part: np.isnan(part.columns[flag]))
    if isinstance(layout.available, Mapping):
        restricted = [label for label, name in layout.available.items() if name == flag]
        agrees = all(Actions("", taken).find(label) is None for label in restricted)
    else:
        agrees = len(taken) <= 1
    return blanks_as_false(table, flag, blank) if agrees else table


def _with_filled_column(table: CodedTable, layout: Layout, column: Hashable) -> CodedTable:
    """Fill one column of the action where it is blank and only one label was possible."""
    last_decision = max(table.rows.collect(_last_decision))

    def is_blank(part: Rows) -> Bools:
        # A row that only holds a last state, or a final outcome, needs no action.
        if layout.stationary:
            return ~part.has(column) & (part.is_followed | part.has_reward)
        return ~part.has(column) & (part.position <= last_decision)

    if not any(table.rows.collect(lambda part: is_blank(part).any())):
        return table
    for label, is_forced in _forced_labels(table, layout, column):
        table = _with_label(table, column, label, partial(_both, is_blank, is_forced))
    return table


def _with_label(table: CodedTable, column: Hashable, label: Any, where: _Where) -> CodedTable:
    """Put `label` in a column on the rows that `where` marks, and say so."""
    count = sum(table.rows.collect(lambda part: int(where(part).sum())))
    if not count:
        return table
    coding = table.codings.get(column)
    if coding is not None and coding.kind == "labels":
        coding = coding.with_label(label)[0]
        table = table.extended(table.rows, column, coding)
    remark = (
        f"`{column}` is blank in {counted(count, 'row')} where no choice was available, which was "
        f"read as {shown(label)}."
    )
    rows = table.rows.map(partial(_filled, column, coding, label, where))
    return table.remarked(rows, "blanks", remark)


def _forced_labels(table: CodedTable, layout: Layout, column: Hashable) -> list[tuple[Any, _Where]]:
    """Pair each label that can be forced with a test for the rows on which it is."""
    labels = _labels(table, column, lambda part: part.has(column))
    available = layout.available
    if isinstance(available, Mapping):
        actions = Actions("", labels)
        named = {actions.find(label): name for label, name in available.items()}
        flags = [named.get(code) for code in range(len(labels))]
        return [(label, partial(_is_only_one, flags, code)) for code, label in enumerate(labels)]

    def is_unavailable(part: Rows) -> Bools:
        return np.asarray(part.columns[available] == 0)

    taken = _labels(table, column, is_unavailable)
    if len(taken) > 1:
        return []
    return [(taken[0] if taken else _no_treatment(labels), is_unavailable)]


def _is_only_one(flags: Sequence[Hashable | None], code: int, part: Rows) -> Bools:
    """Tell where one action alone is available, given each action's flag if it has one."""
    always = np.ones(len(part), dtype=bool)
    allowed = np.array([always if name is None else part.columns[name] != 0 for name in flags])
    return np.asarray(allowed[code] & (allowed.sum(axis=0) == 1))


def _both(first: _Where, second: _Where, part: Rows) -> Bools:
    return first(part) & second(part)


def _no_treatment(labels: Sequence[Any]) -> Any:
    """Return the label that spells 0, false or no; or else a new one of the same type."""
    for label in labels:
        if as_number(label) == 0 or TRUTH.get(str(label).strip().lower()) == 0:
            return label
    if any(as_number(label) is None for label in labels):
        return NO_TREATMENT
    return "0" if any(isinstance(label, str) for label in labels) else 0


def _labels(table: CodedTable, column: Hashable, where: _Where) -> tuple[Any, ...]:
    """List the column's values on the rows that `where` marks."""
    coding = table.codings.get(column)

    def found(part: Rows) -> list[Any]:
        cells = part.action
        if cells is None:
            assert coding is not None
            cells = coding.decode(part.columns[column])
        return distinct(cells[where(part)])[1][: limits.ACTIONS + 1]

    return in_order(label for labels in table.rows.collect(found) for label in labels)


def _last_decision(part: Rows) -> int:
    """Return the highest position within a subject at which any row has an action."""
    return int(part.position[part.has_action].max(initial=-1))


def _filled(column: Hashable, coding: Coding | None, label: Any, where: _Where, part: Rows) -> Rows:
    rows = where(part)
    if coding is not None:
        value = coding.encode(pd.Series([label]))
        part = part.with_columns({column: np.where(rows, value, part.columns[column])})
    if part.action is None:
        return part
    if not isinstance(part.action.dtype, pd.CategoricalDtype):
        return replace(part, action=part.action.astype(object).mask(rows, label))
    categories = list(dict.fromkeys([*part.action.cat.categories, label]))
    return replace(part, action=part.action.cat.set_categories(categories).mask(rows, label))


def restricted_actions(
    available: Hashable | Mapping[Any, Hashable] | None, actions: Actions, parts: Partitions[Linked]
) -> dict[int, Input]:
    """Return, for each action that is not always possible, the column that says when it is."""
    if available is None:
        return {}
    if isinstance(available, Mapping) and not actions.has_labels:
        raise RLInferError(
            f"`available` is a dict of labels, but `{actions.name}` is a dose. Give the name of "
            "one column, which is false where there was no choice of dose."
        )

    def taken_where_false(column: Hashable) -> Ints:
        return add_up(parts.collect(partial(_taken_where_false, Input(column), actions)))

    if not isinstance(available, Mapping):
        counts = taken_where_false(available)
        if np.count_nonzero(counts) > 1:
            seen = (
                f"{shown(actions.labels[a])} in {counted(int(counts[a]), 'row')}"
                for a in np.flatnonzero(counts)[:5]
            )
            raise RLInferError(
                f"Where `{available}` is false only one action should occur, but `{actions.name}` "
                f"is {' and '.join(seen)}. Correct those rows, or give `available` as a dict "
                "from each action to its own column."
            )
        if not counts.any():
            return {}
        forced = int(counts.argmax())
        return {action: Input(available) for action in range(len(actions)) if action != forced}
    columns = {actions.code(label, "`available`"): name for label, name in available.items()}
    for action, column in columns.items():
        count = int(taken_where_false(column)[action])
        if count:
            raise RLInferError(
                f"The action {shown(actions.labels[action])} was taken in {counted(count, 'row')} "
                f"where `{column}` says that it was unavailable. Correct the one or the other."
            )
    return {action: Input(column) for action, column in columns.items()}


def forced_doses(
    available: Hashable | Mapping[Any, Hashable] | None, actions: Actions, parts: Partitions[Linked]
) -> ForcedDoses | None:
    """Return the one set of doses that was given wherever the flag `available` is false."""
    if available is None or isinstance(available, Mapping) or not actions.doses:
        return None
    flag = Input(available)

    def where_false(key: Input, part: Linked) -> list[float]:
        current = part.used["current"]
        taken = part.columns[key][current[part.columns[flag][current] == 0]]
        return list(np.unique(taken)[:2].tolist())

    forced = []
    for dose in actions.doses:
        seen = sorted(set[float]().union(*parts.collect(partial(where_false, dose.key))))
        if len(seen) > 1:
            fix = "Correct those rows"
            if actions.label_at is not None:
                fix += ", or give `available` as a dict from each label to its own column"
            raise RLInferError(
                f"Where `{available}` is false only one dose should occur, but `{dose.name}` is "
                f"{seen[0]:g} in some rows and {seen[1]:g} in others. {fix}."
            )
        forced += seen
    return ForcedDoses(flag, tuple(forced)) if forced else None


def _taken_where_false(key: Input, actions: Actions, part: Linked) -> Ints:
    """Count each action's transitions among those whose flag is false."""
    unavailable = part.columns[key][part.used["current"]] == 0
    taken = part.action_codes(actions, part.used["action"])
    return np.bincount(taken[unavailable], minlength=len(actions))
