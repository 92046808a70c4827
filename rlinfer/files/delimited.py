"""CSV and other delimited text."""

import csv
import dataclasses
import itertools
import re
from collections import Counter

import pandas as pd

from rlinfer.files import layout
from rlinfer.files.columns import typed_table
from rlinfer.files.fields import rows_of
from rlinfer.files.parsing import parse_rows
from rlinfer.files.reading import Reading
from rlinfer.files.spelling import tidy

# On a tie the earlier wins: commas turn up inside cells far more often than tabs do.
_SEPARATORS = ("\t", ";", "|", ",")
_HEAD_BYTES = 1 << 20
_DECLARATION = re.compile(rb'"?sep=([ -~\t])"?[,;\t]*\n', re.IGNORECASE)
_REMARK = re.compile(rb"|```|# [^,;|\t]*|\(\d+ rows?\)")


def read_delimited(text: bytes, reading: Reading) -> pd.DataFrame:
    """Read UTF-8 text with Unix line ends."""
    if declared := _DECLARATION.match(text):
        reading = dataclasses.replace(reading, separator=reading.separator or declared[1].decode())
        text = text[declared.end() - 1 :]
    text = _without_closing_remarks(text)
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
    if not sample:
        raise reading.error("it has column names but no rows of data. Export it again.")
    offset = 0
    for _ in range(lines[start] - 1):
        offset = text.index(b"\n", offset) + 1
    names = [rows[position][0].removeprefix("# "), *rows[position][1:]]
    header = _full_header(names, sample, text.startswith(b'"', offset))
    table, marks = parse_rows(text, offset, header, sample, reading)
    return typed_table(layout.framed(table, header, reading), reading, marks, categories=False)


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
        if separator == " ":
            rows = [row if row[-1] else row[:-1] for row in rows]
        if all(len(row) == 1 for row in rows):
            return 0
        header = layout.find_header([list(map(tidy, row)) for row in rows])
        has_header, data = False, rows
        if header is not None and len(rows[header]) > 1:
            has_header, data = True, rows[header + 1 :] or rows
        widths = Counter(len(row) for row in data if len(row) > 1)
        return has_header + max(widths.values(), default=0) / len(data)

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] > 1.5:
        return best
    if agreement(" ") > 1.8:
        return " "
    return best if scores[best] > 0.5 else ","


def _without_closing_remarks(text: bytes) -> bytes:
    """End the text with one line end, after any comments or code fence are cut off."""
    end = len(text)
    while end > 0:
        previous = text.rfind(b"\n", 0, end)
        if not _REMARK.fullmatch(text[previous + 1 : end].strip()):
            return text[: end + 1] if end < len(text) else text + b"\n"
        end = previous
    return b""


def _full_header(header: list[str], sample: layout.Rows, quoted: bool) -> list[str]:
    """Add the empty names that the header leaves out: R's row names, or a last separator."""
    extra = min(map(len, sample)) - len(header)
    if extra > 0 and not any(any(row[len(header) :]) for row in sample):
        return header + [""] * extra
    names = [row[0] for row in sample]
    counting = names == [str(number + 1) for number in range(len(names))]
    row_names = counting or (quoted and len(set(names)) == len(names))
    return ["", *header] if extra == 1 and len(header) > 1 and row_names else header
