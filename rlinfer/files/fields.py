"""Where the fields of delimited text lie, which pandas does not say.

pandas pads a short row and drops leading zeros without a word. The positions show both, for a
fraction of the cost of parsing.
"""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Bools, Ints
from rlinfer.errors import counted
from rlinfer.files.reading import Reading, option

_QUOTE, _NEWLINE, _SPACE, _ZERO = b'"\n 0'


@dataclass(frozen=True)
class Grid:
    """Delimited text in which every row has the same number of fields."""

    text: bytes
    separator: str
    lines: Ints
    zero_padded: Bools
    """Whether each column has a cell such as 007."""


def grid(text: bytes, first_line: int, width: int, named: int, reading: Reading) -> Grid:
    """Check rows of `width` fields, whose first `named` must be there, and even out the rest."""
    separator = reading.separator or ","
    ends = None if separator == " " else _field_ends(text, separator, width)
    if ends is None:
        text, lines = _rewritten(text, first_line, width, named, reading)
        separator = ","
        ends = _field_ends(text, separator, width)
        assert ends is not None  # the csv module writes regular rows
    elif text.count(b"\n") == len(ends):
        lines = first_line + np.arange(len(ends))
    else:
        newlines = np.flatnonzero(np.frombuffer(text, np.uint8) == _NEWLINE)
        lines = first_line + np.searchsorted(newlines, ends[:, 0])
    return Grid(text, separator, lines, _zero_padded(text, ends))


def rows_of(text: str, separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the number of lines before it."""
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    before = 0
    for row in reader:
        yield before, row
        before = reader.line_num


def _field_ends(text: bytes, separator: str, width: int) -> Ints | None:
    """Return the position after each field, by row, or None if the rows are not regular."""
    raw = np.frombuffer(text, np.uint8)
    breaks = raw == ord(separator)
    breaks |= raw == _NEWLINE
    if b'"' in text:
        is_quote = raw == _QUOTE
        quotes = np.flatnonzero(is_quote)
        if quotes.size % 2:
            return None
        outside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
        if not (breaks[outside] | is_quote[outside]).all():
            return None
        breaks &= ~np.logical_xor.accumulate(is_quote)
    ends = np.flatnonzero(breaks)
    if ends.size % width:
        return None
    last = (raw[ends] == _NEWLINE).reshape(-1, width)
    regular = last[:, -1].all() and np.count_nonzero(last) == len(last)
    return ends.reshape(-1, width) if regular else None


def _zero_padded(text: bytes, ends: Ints) -> Bools:
    raw = np.frombuffer(text, np.uint8)
    starts = np.concatenate([[0], ends.ravel()[:-1] + 1])
    first = raw[starts]
    inset = np.flatnonzero((first == _QUOTE) | (first == _SPACE))
    while inset.size:
        starts[inset] += 1
        first[inset] = raw[starts[inset]]
        inset = inset[first[inset] == _SPACE]
    zeros = np.flatnonzero(first == _ZERO)
    padded = zeros[raw[starts[zeros] + 1] - np.uint8(_ZERO) < 10]
    return np.bincount(padded % ends.shape[1], minlength=ends.shape[1]) > 0


def _rewritten(
    text: bytes, first_line: int, width: int, named: int, reading: Reading
) -> tuple[bytes, Ints]:
    """Write the rows again without their harmless irregularities, and refuse the others."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    lines: list[int] = []
    line, after_gap = first_line - 1, False
    try:
        for before, row in rows_of(text.decode(), reading.separator or ",", strict=True):
            line = first_line + before
            if len(row) != width:
                if not "".join(row).strip():
                    after_gap = True
                    continue
                # A lone sentence below an empty line is a footnote, which is judged later.
                footnote = after_gap and len(row) == 1 and " " in row[0].strip()
                if "".join(row[width:]).strip() or (len(row) < named and not footnote):
                    is_last = before + 1 == text.count(b"\n")
                    raise reading.error(_ragged(line, len(row), named, is_last))
                row = (row + [""] * width)[:width]
            else:
                after_gap = False
            writer.writerow(row)
            lines.append(line)
    except csv.Error as error:
        raise reading.error(
            f"a quotation mark on line {line + 1:,} opens a cell and does not close it where the "
            f"cell ends ({error}). Mend that cell, or copy the file again if it is cut short."
        ) from error
    if not lines:
        raise reading.error("it has column names but no rows of data. Export it again.")
    return output.getvalue().encode(), np.array(lines)


def _ragged(line: int, found: int, expected: int, is_last: bool) -> str:
    problem = f"line {line:,} has {counted(found, 'field')}, but the header has {expected}."
    if found > expected:
        return (
            f"{problem} Put quotation marks around cells that hold the separator, or name the "
            f"right one with {option('separator', repr(';'))}."
        )
    if is_last:
        return f"{problem} The file seems cut short: copy it again, or delete that line."
    return f"{problem} Give every row all its fields, with an empty one for a missing value."
