"""Finding the table among the titles, units, totals and empty cells around it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from rlinfer.errors import counted, listed, shown
from rlinfer.files.dates import is_date
from rlinfer.files.numbers import is_number
from rlinfer.files.reading import Reading, option
from rlinfer.files.spelling import tidy

Rows: TypeAlias = Sequence[Sequence[str]]

HEAD_ROWS = 200
_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum|mean|average|summe|gesamt)\s*:?", re.IGNORECASE)


def find_header(rows: Rows) -> int | None:
    """Return the position of the row that names the columns, among the first tidy rows."""
    filled = [row for row in rows if any(row)]
    if not filled:
        return None
    width = int(np.median([sum(map(bool, row)) for row in filled[len(filled) // 2 :]]))
    candidates: list[int] = []
    commented = None
    for position, row in enumerate(rows):
        cells = [cell for cell in row if cell]
        if not cells or 3 * len(cells) < 2 * width:
            continue
        if row[0].startswith("# "):
            # NumPy writes the header as a comment, so the last one serves if there is no other.
            commented = position if len(cells) >= width else None
            continue
        values = [cell for cell in cells if _is_value(cell)]
        if candidates and values:
            # Group names above the header are fewer than its names, and units below it no more.
            return max(candidates, key=lambda index: len(set(rows[index][1:]) - {""}))
        if 2 * len(values) < len(cells) and all(map(str.isdigit, values)):
            candidates.append(position)
        elif len(cells) >= max(width, 3):
            return commented
    return candidates[0] if candidates else commented


def locate(rows: Rows, lines: Sequence[int], reading: Reading) -> tuple[int, int]:
    """Return the positions of the header and of the first row of data."""
    if reading.header_line is None:
        header = find_header(rows)
    else:
        header = lines.index(reading.header_line) if reading.header_line in lines else None
    if header is None:
        raise reading.error(
            "found no line of column names above the data. Add one, or give its number with "
            f"{option('header_line', 'N')}."
        )
    if titles := [next(filter(None, row)) for row in rows[:header] if any(row)]:
        reading.note(
            f"Took line {lines[header]} as the header, and skipped "
            f"{counted(len(titles), 'line')} above it (first: {shown(titles[0])})."
        )
    if _is_units(rows[header + 1 :], rows[header], reading):
        units = listed(filter(None, rows[header + 1]), 3)
        reading.doubt(
            f"Skipped line {lines[header + 1]} ({units}), which holds units and no values. If it "
            f"is the header, pass {option('header_line', str(lines[header + 1]))}."
        )
        return header, header + 2
    return header, header + 1


def framed(body: pd.DataFrame, header: Sequence[str], reading: Reading) -> pd.DataFrame:
    """Name the columns of `body`, whose index is the line, and keep its rows of data."""
    body = _without_footer(_without_empty_rows(body, reading), reading)
    if body.empty:
        raise reading.error("it has column names but no rows of data. Export it again.")
    _refuse_second_header(body, header, reading)
    columns: dict[int, str] = {}
    for position, name in enumerate(header):
        column = body.iloc[:, position]
        if not name and _blank(column).all():
            continue
        if not name and not columns and _numbers_rows(column):
            reading.note("Dropped the unnamed first column, which numbers the rows.")
            continue
        if not name:
            name = f"column_{position + 1}"
            reading.note(f"Column {position + 1} has no name, and was named `{name}`.")
        columns[position] = name
    kept = body if len(columns) == len(header) else body.iloc[:, list(columns)]
    return named(kept, list(columns.values()), reading)


def named(table: pd.DataFrame, names: Sequence[str], reading: Reading) -> pd.DataFrame:
    """Give the columns their names, which must differ."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise reading.error(
            f"the header repeats the column name {listed(repeated)}. Give each column its own name."
        )
    table = table.copy(deep=False)
    table.columns = list(names)
    return table


def _is_value(cell: str) -> bool:
    return any(map(str.isdigit, cell)) and (is_number(cell) or is_date(cell))


def _is_units(rows: Rows, header: Sequence[str], reading: Reading) -> bool:
    """Whether the first row has words over columns of values, and nothing that recurs below."""
    if len(rows) < 2 or any(map(_is_value, rows[0])) or list(rows[0]) == list(header):
        return False
    over_values = False
    for position, cell in enumerate(rows[0]):
        below = {row[position] for row in rows[1:] if position < len(row)} - reading.missing - {""}
        if cell in below:
            return False
        if cell and cell not in reading.missing and below:
            over_values |= all(map(_is_value, below))
    return over_values


def _blank(column: pd.Series) -> pd.Series:
    if column.dtype.kind != "O":
        return column.isna()
    codes, distinct = pd.factorize(column)
    blank = [isinstance(cell, str) and not tidy(cell) for cell in distinct]
    return pd.Series(np.array([*blank, True])[codes], column.index)


def _without_empty_rows(body: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    empty = np.arange(len(body))
    # Columns of numbers come first, because they rule most rows out at no cost.
    for _, column in sorted(body.items(), key=lambda item: item[1].dtype.kind == "O"):
        empty = empty[_blank(column if len(empty) == len(body) else column.iloc[empty]).to_numpy()]
    if not empty.size:
        return body
    reading.note(f"Skipped {counted(empty.size, 'empty row')}.")
    return body.drop(body.index[empty])


def _without_footer(body: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """Drop totals, and footnotes that an empty line sets off, from the end of the table."""
    end = len(body)
    for position in range(len(body) - 1, max(len(body) - 20, 0), -1):
        row = body.iloc[position].astype(object)
        cells = row[~_blank(row)]
        first = tidy(str(cells.iloc[0]))
        if _TOTAL.fullmatch(first) and (body[cells.index[0]] == cells.iloc[0]).sum() == 1:
            end = position
        elif len(cells) > 1 or body.shape[1] < 3 or _is_value(first):
            break
        elif body.index[position] - body.index[position - 1] > 1:
            end = position
    if end < len(body):
        first = next(cell for cell in body.iloc[end].dropna() if tidy(str(cell)))
        reading.doubt(
            f"Skipped {counted(len(body) - end, 'row')} of totals or footnotes from line "
            f"{body.index[end]:,} ({shown(first)}). Delete them from the file to confirm."
        )
    return body.iloc[:end]


def _refuse_second_header(body: pd.DataFrame, header: Sequence[str], reading: Reading) -> None:
    names = {position: name for position, name in enumerate(header) if name}
    if any(body.dtypes.iloc[position].kind != "O" for position in names):
        return
    for position, name in names.items():
        column = body.iloc[:, position]
        same = [cell for cell in column.unique() if tidy(str(cell)).lower() == name.lower()]
        body = body[column.isin(same)]
    if len(body):
        raise reading.error(
            f"line {body.index[0]:,} repeats the header, as when files are joined. Delete the "
            "repeated headers, and check that the parts do not share ids by accident."
        )


def _numbers_rows(column: pd.Series) -> bool:
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    return bool((numbers % 1 == 0).all() and numbers.is_unique)
