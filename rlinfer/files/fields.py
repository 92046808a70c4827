"""Where the fields of delimited text lie, which pandas does not say.

pandas pads a short row and drops leading zeros without a word. The positions show both, for a
fraction of the cost of parsing.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.arrays import Array, Bools, Ints
from rlinfer.errors import counted
from rlinfer.files.reading import Reading, option

_QUOTE, _NEWLINE, _SPACE, _ZERO = b'"\n 0'
_PIECE = 1 << 17  # bytes; the masks of one piece stay in the processor's cache


@dataclass(frozen=True)
class Grid:
    """Delimited text in which every row from `start` on has the same number of fields."""

    text: bytes
    start: int
    separator: str
    lines: Ints
    fragile: Bools
    """Whether each column has a cell that pandas would misread as a number: 007, or 12,5."""


def grid(
    text: bytes, start: int, header: Sequence[str], thousands: str | None, reading: Reading
) -> Grid:
    """Check that every row has the fields that `header` names, and even out the rest."""
    width = len(header)
    named = max((index + 1 for index, name in enumerate(header) if name), default=1)
    separator = reading.separator or ","
    if separator != " " and (regular := _scanned(text, start, separator, width, thousands)):
        return regular
    first_line = text.count(b"\n", 0, start) + 1
    text, lines = _rewritten(text[start:], first_line, width, named, reading)
    regular = _scanned(text, 0, "\t", width, thousands)
    assert regular is not None  # the csv module writes regular rows
    return replace(regular, lines=lines)


def rows_of(text: str, separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the number of lines before it."""
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    before = 0
    for row in reader:
        yield before, row
        before = reader.line_num


def _scanned(
    text: bytes, start: int, separator: str, width: int, thousands: str | None
) -> Grid | None:
    """Scan whole lines a piece at a time, or return None if the rows are not regular."""
    line, fields_before, in_quotes = text.count(b"\n", 0, start) + 1, 0, False
    lines, fragile = [], np.zeros(width, bool)
    first = start
    while first < len(text):
        last = text.find(b"\n", first + _PIECE) + 1 or len(text)
        raw = np.frombuffer(text, np.uint8, last - first, first)
        newline = raw == _NEWLINE
        breaks = leads = newline | (raw == ord(separator))
        if in_quotes or text.find(b'"', first, last) >= 0:
            quote = raw == _QUOTE
            quoted = ~_running_parity(quote) if in_quotes else _running_parity(quote)
            # A quotation mark may only open a field, close it, or double another.
            leads = breaks | quote
            # Between booleans, a > b is a & ~b in one pass.
            opening, closing = (quote & quoted)[1:], (quote > quoted)[:-1]
            if (opening > leads[:-1]).any() or (closing > leads[1:]).any():
                return None
            breaks, in_quotes = breaks > quoted, bool(quoted[-1])
            leads = breaks | quote
        ends = np.flatnonzero(breaks)
        row_ends = ends[width - 1 - fields_before :: width]
        if not newline[row_ends].all() or np.count_nonzero(newline & breaks) != len(row_ends):
            return None
        line_count = int(np.count_nonzero(newline))
        if line_count == len(row_ends):
            lines.append(line + np.arange(line_count))
        else:
            lines.append(line + np.searchsorted(np.flatnonzero(newline), row_ends))
        suspects = _zero_padded(raw, leads)
        if thousands:
            suspects |= _misgrouped(raw, thousands) & ~breaks
        for column in np.flatnonzero(fragile):
            # Placing a suspect is slow, so those of a column that is already known are passed over.
            starts = ends[:-1][(column - fields_before - 1) % width :: width] + 1
            suspects[starts + (raw[starts] == _QUOTE)] = False
        if suspects.any():
            fragile[(fields_before + np.searchsorted(ends, np.flatnonzero(suspects))) % width] = (
                True
            )
        first, line, fields_before = last, line + line_count, (fields_before + len(ends)) % width
    return None if in_quotes else Grid(text, start, separator, np.concatenate(lines), fragile)


def _zero_padded(raw: Array, leads: Bools) -> Bools:
    """Mark each zero that begins a field and has a digit after it."""
    padded: Bools = raw == _ZERO
    padded[:-1] &= raw[1:] - np.uint8(_ZERO) < 10
    padded[1:] &= (leads | (raw == _SPACE))[:-1]
    return padded


def _misgrouped(raw: Array, thousands: str) -> Bools:
    """Mark each thousands mark that does not follow 1 to 999 and lead exactly three digits."""
    padded = np.pad(raw, 4)
    is_digit = padded - np.uint8(_ZERO) < 10
    digit = {shift: is_digit[4 + shift :][: len(raw)] for shift in range(-4, 5)}
    three_after = digit[1] & digit[2] & digit[3] & ~digit[4]
    too_many_before = digit[-2] & digit[-3] & digit[-4]
    lone_zero = (padded[3:][: len(raw)] == _ZERO) & ~digit[-2]
    misplaced: Bools = ~(three_after & digit[-1]) | too_many_before | lone_zero
    misplaced &= raw == ord(thousands)
    return misplaced


def _running_parity(flags: Bools) -> Bools:
    """Do what ``np.logical_xor.accumulate`` does, 64 flags at a time and ten times as fast."""
    packed = np.packbits(flags, bitorder="little")
    words = np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<u8")
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << np.uint64(shift)
    carried = np.bitwise_xor.accumulate(words >> np.uint64(63))[:-1]
    words[1:] ^= -carried
    return np.unpackbits(words.view(np.uint8), count=len(flags), bitorder="little").view(bool)


def _rewritten(
    text: bytes, first_line: int, width: int, named: int, reading: Reading
) -> tuple[bytes, Ints]:
    """Write the rows again without their harmless irregularities, and refuse the others."""
    output = io.StringIO()
    writer = csv.writer(output, delimiter="\t", lineterminator="\n")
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
