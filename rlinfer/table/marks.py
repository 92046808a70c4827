"""The rows of the user's table that meet a condition on columns which the fit did not read."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Bools, Floats
from rlinfer.data.coding import Coding
from rlinfer.data.transitions import Transitions
from rlinfer.errors import RLInferError, silenced
from rlinfer.formula.expression import caller_variables
from rlinfer.formula.names import Names
from rlinfer.formula.roles import Formula, column_or_expression
from rlinfer.table.columns.coded import code_table
from rlinfer.table.columns.flags import flag_fault, rows_with_values
from rlinfer.table.columns.subject_values import with_subject_values
from rlinfer.table.faults import raise_first
from rlinfer.table.layout import Layout
from rlinfer.table.rows import Rows


@dataclass(frozen=True)
class Marks:
    """Some rows of a table, by their subjects' `ids` and their times, as `Transitions.when`."""

    ids: Array
    when: Floats

    def at_or_after(self, rows: Transitions) -> Bools:
        """Tell which transitions are marked, or are their subject's last before a mark."""
        subject = pd.Index(rows.ids).get_indexer(pd.Index(self.ids))
        times, ranks = np.unique(np.concatenate([rows.when, self.when]), return_inverse=True)
        keys = np.concatenate([rows.subject, subject]).astype(np.int64) * len(times) + ranks
        latest = np.searchsorted(keys[: len(rows)], keys[len(rows) :], side="right") - 1
        subject = subject[latest >= 0]
        latest = latest[latest >= 0]
        found = np.zeros(len(rows), dtype=bool)
        found[latest[rows.subject[latest] == subject]] = True
        return found


@dataclass(frozen=True, eq=False)
class SourceTable:
    """The user's `table`, with the `formula` that says whose row each is, and of what time."""

    table: Any
    formula: Formula

    def marks(self, condition: Hashable, argument: str) -> Marks:
        """Find the rows on which a column or an expression is true. A blank is false.

        What is true on all of a subject's rows describes how it ended, and marks only the last.
        """
        if not isinstance(condition, str | int):
            raise RLInferError(
                f"`{argument}` takes a column of true and false, or a condition such as "
                "\"reason == 'moved'\"."
            )
        names = Names(self.table.columns)
        item = column_or_expression(condition, names, caller_variables(), f"`{argument}`")
        keys_alone = replace(self.formula, plain=(), terms=())
        with silenced():
            coded = code_table(self.table, keys_alone, Layout(), item.inputs)
        coded = with_subject_values(coded, keys_alone, Layout(), item.inputs)
        rows = rows_with_values(coded, item, item, Coding(item.text, "bool"))
        fix = f'Say which code is meant, as in {argument}="{item.written} == 2".'
        raise_first(rows.collect(lambda part: [flag_fault(part, item, fix)]))
        each = rows.collect(lambda part: _marks(part, part.columns[item] == 1))
        ids = np.concatenate([own.ids for own in each])
        return Marks(ids, np.concatenate([own.when for own in each]))


def _marks(part: Rows, is_true: Bools) -> Marks:
    is_ever_false = np.bincount(part.subject, ~is_true)[part.subject] > 0
    kept = is_true & (is_ever_false | ~part.is_followed)
    when = part.position if part.times is None else part.times.ticks
    return Marks(part.ids[part.subject[kept]], when[kept].astype(float))
