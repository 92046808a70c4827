"""Reports as CSV."""

import csv
import io
import math
import unicodedata
from collections.abc import Sequence
from numbers import Integral

from rlinfer.reports.numbers import Number
from rlinfer.reports.table import Cell, Facts, Table, printable


def render(title: str, facts: Facts, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Write a report's parts one under another, in rows of one length, with empty rows between."""
    rows: list[Sequence[Cell]] = [[title], *facts]
    for table in (table.tidy or table for table in tables):
        rows += [[], [table.title], table.columns, *table.rows]
    if notes:
        rows += [[], *([f"Note {number}", note] for number, note in enumerate(notes, 1))]
    length, output = max(map(len, rows)), io.StringIO()
    fields = ([*map(_field, row), *[""] * (length - len(row))] for row in rows)
    csv.writer(output, lineterminator="\n").writerows(fields)
    return output.getvalue()


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    # Some spreadsheets also run the full-width forms of these signs.
    start = unicodedata.normalize("NFKC", text).lstrip()
    runs = start.startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" + text if runs else text


def _field(cell: Cell) -> str:
    if not isinstance(cell, Number):
        return guarded(printable(cell))
    value: object = cell.value
    if isinstance(value, Integral):
        return str(value)
    return "" if math.isnan(cell.value) else repr(float(cell.value))
