"""Reports as CSV."""

import csv
import io
import math
from collections.abc import Sequence

from rlinfer.reports.table import Cell, Number, Table


def render(
    title: str, facts: Sequence[tuple[str, str]], tables: Sequence[Table], notes: Sequence[str]
) -> str:
    """Write a report's parts one under another, with an empty row between them."""
    rows: list[Sequence[Cell]] = [[title], *facts]
    for table in tables:
        rows += [[], [table.title], table.columns, *table.rows]
    if notes:
        rows += [[], *([f"Note {number}", note] for number, note in enumerate(notes, 1))]
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_field, row) for row in rows)
    return output.getvalue()


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    runs = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" + text if runs else text


def _field(cell: Cell) -> str:
    if isinstance(cell, Number):
        return "" if math.isnan(cell.value) else repr(cell.value)
    return guarded(cell.replace("\r", " "))
