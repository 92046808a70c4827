"""CSV and other delimited text."""

import csv
import dataclasses
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from rlinfer.files import layout
from rlinfer.files.columns import typed_table
from rlinfer.files.fields import Grid, grid, rows_of
from rlinfer.files.numbers import DECIMAL_MARKS, plain_number
from rlinfer.files.reading import Reading
from rlinfer.files.spelling import name_key, tidy

# On a tie the earlier wins: commas turn up inside cells far more often than tabs do.
_SEPARATORS = ("\t", ";", "|", ",")
_HEAD_BYTES = 1 << 20
_DECLARATION = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*\n', re.IGNORECASE)
_PLAIN = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?", re.ASCII)


def read_delimited(text: bytes, reading: Reading) -> pd.DataFrame:
    """Read UTF-8 text with Unix line ends."""
    if declared := _DECLARATION.match(text):
        reading = dataclasses.replace(reading, separator=reading.separator or declared[1].decode())
        text = text[declared.end() - 1 :]
    head = _head(text, reading)
    reading = dataclasses.replace(reading, separator=reading.separator or _separator(head))
    try:
        lines, rows = _first_rows(head, reading.separator or ",", reading.header_line or 0)
    except csv.Error as error:
        raise reading.error(
            f"a cell is too long or its quotation mark is never closed ({error}). Mend that cell."
        ) from error
    position, start = layout.locate(rows, lines, reading)
    sample = [row for row in rows[start:] if any(row)]
    body = _body(text, lines[start]) if sample else b""
    if not body:
        raise reading.error("it has column names but no rows of data. Export it again.")
    header = _full_header(rows[position], sample, body)
    named = max((index + 1 for index, name in enumerate(header) if name), default=1)
    fields = grid(body, lines[start], len(header), named, reading)
    table, marks = _parsed(fields, header, sample, reading)
    return typed_table(layout.framed(table, header, reading), reading, marks)


def _head(text: bytes, reading: Reading) -> str:
    if len(text) <= _HEAD_BYTES:
        return text.decode()
    if (end := text.rfind(b"\n", 0, _HEAD_BYTES)) < 0:
        raise reading.error(f"its first line is over {_HEAD_BYTES:,} bytes, so it is not a table.")
    return text[: end + 1].decode()


def _first_rows(head: str, separator: str, extra: int = 0) -> tuple[list[int], list[list[str]]]:
    first = list(itertools.islice(rows_of(head, separator), layout.HEAD_ROWS + extra))
    return [before + 1 for before, _ in first], [list(map(tidy, row)) for _, row in first]


def _separator(head: str) -> str:
    """Choose the separator under which most rows are as wide as a header."""

    def agreement(separator: str) -> float:
        try:
            rows = [row for _, row in itertools.islice(rows_of(head, separator), 60) if any(row)]
        except csv.Error:
            return 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            return 0
        header = layout.find_header([list(map(tidy, row)) for row in rows])
        has_header = header is not None and len(rows[header]) > 1
        return has_header + max(widths.values()) / len(rows)

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] > 1.5:
        return best
    if agreement(" ") > 1.8:
        return " "
    return best if scores[best] > 0.5 else ","


def _body(text: bytes, first_line: int) -> bytes:
    """Cut out the rows of data, less the comments or the code fence that may close them."""
    start, end = 0, len(text)
    for _ in range(first_line - 1):
        start = text.index(b"\n", start) + 1
    while end > start:
        previous = max(text.rfind(b"\n", start, end), start - 1)
        last = text[previous + 1 : end].strip()
        if last not in (b"", b"```") and not re.fullmatch(rb"# [^,;|\t]*|\(\d+ rows?\)", last):
            return text[start : end + 1] if end < len(text) else text[start:] + b"\n"
        end = previous
    return b""


def _full_header(header: list[str], sample: layout.Rows, body: bytes) -> list[str]:
    """Add the empty names that the header leaves out: R's row names, or a last separator."""
    extra = min(map(len, sample)) - len(header)
    if extra > 0 and not any(any(row[len(header) :]) for row in sample):
        return header + [""] * extra
    names = [row[0] for row in sample]
    counting = names == [str(number + 1) for number in range(len(names))]
    quoted = body.startswith(b'"') and len(set(names)) == len(names)
    return ["", *header] if extra == 1 and len(header) > 1 and (counting or quoted) else header


def _parsed(
    fields: Grid, header: Sequence[str], sample: layout.Rows, reading: Reading
) -> tuple[pd.DataFrame, set[str]]:
    """Let pandas parse the columns that are plainly numbers, and keep the rest as text.

    Also returns the decimal mark of those columns, if any of them shows it.
    """
    marks = [
        _fitting_marks({row[index] for row in sample if index < len(row)} - reading.missing - {""})
        for index in range(len(header))
    ]
    commas = marks.count({","}) > marks.count({"."}) and fields.separator != ","
    decimal = reading.decimal or ("," if commas else ".")
    presumed = reading.decimal is not None or reading.separator == ","
    verbatim = {name_key(name) for name in reading.text}
    numeric = {
        index
        for index, name in enumerate(header)
        if decimal in marks[index]
        and decimal != fields.separator
        and not fields.zero_padded[index]
        and name_key(name) not in verbatim
        and reading.date_format is None
    }
    table = _read(fields, range(len(header)), numeric, decimal, reading)

    def is_sound(index: int) -> bool:
        column = table[index]
        if column.dtype.kind != "f":
            return bool(column.dtype.kind == "i")
        return (presumed or marks[index] == {decimal}) and not (column.abs() >= 2**53).any()

    if doubtful := [index for index in sorted(numeric) if not is_sound(index)]:
        for index, column in _read(fields, doubtful, set(), decimal, reading).items():
            table[index] = column
    table.index = fields.lines
    shows_mark = any(marks[index] == {decimal} for index in numeric.difference(doubtful))
    return table, {decimal} if shows_mark else set()


def _fitting_marks(cells: set[str]) -> set[str]:
    """Return the decimal marks under which all `cells` are numbers with no ornament."""
    if not all(map(_PLAIN.fullmatch, cells)):
        return set()
    return {mark for mark in DECIMAL_MARKS if all(plain_number(cell, mark) for cell in cells)}


def _read(
    fields: Grid, columns: Sequence[int], numeric: set[int], decimal: str, reading: Reading
) -> pd.DataFrame:
    with warnings.catch_warnings():
        # A column of mixed types is read again as text.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        return pd.read_csv(
            io.BytesIO(fields.text),
            sep=fields.separator,
            header=None,
            names=range(len(fields.zero_padded)),
            usecols=list(columns),
            dtype={index: np.dtype(object) for index in columns if index not in numeric},
            decimal=decimal if numeric else ".",
            keep_default_na=False,
            na_values={index: ["", *reading.missing] for index in numeric},
            skipinitialspace=True,
            skip_blank_lines=False,
        )
