"""Letting pandas parse the columns that are plainly numbers or dates, and keep the rest as text."""

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import pandas as pd

from rlinfer.files.fields import Grid, grid
from rlinfer.files.layout import Rows
from rlinfer.files.numbers import DECIMAL_MARKS, is_number, plain_number
from rlinfer.files.reading import Reading
from rlinfer.files.spelling import name_key

Kind: TypeAlias = Literal["number", "date", "category", "object"]

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?", re.ASCII)
_PLAIN = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?", re.ASCII)


@dataclass(frozen=True)
class _Plan:
    """How to parse each column, judging by the first rows."""

    kinds: dict[int, Kind]
    decimal: str = "."
    thousands: str | None = None
    showing: frozenset[int] = frozenset()
    """The columns that fit `decimal` and not the other mark."""


def parse_rows(
    text: bytes, start: int, header: Sequence[str], sample: Rows, reading: Reading
) -> tuple[pd.DataFrame, set[str]]:
    """Parse the rows from byte `start` on, and return the decimal mark that they show, if any."""
    plan = _planned(header, sample, reading)
    fields = grid(text, start, header, plan.thousands, reading)
    for index, kind in plan.kinds.items():
        if kind == "number" and (fields.fragile[index] or plan.decimal == fields.separator):
            plan.kinds[index] = "object"
    table = _read(fields, plan, reading)
    presumed = reading.decimal is not None or reading.separator == ","

    def is_sound(index: int) -> bool:
        values = table[index]
        if plan.kinds[index] == "date":
            return bool(values.dtype.kind == "M" and values.dt.tz is None)
        if values.dtype.kind == "f":
            exact = not (abs(values.to_numpy()) >= 2**53).any()
            return exact and (presumed or index in plan.showing)
        return plan.kinds[index] != "number" or values.dtype.kind == "i"

    if doubtful := [index for index in plan.kinds if not is_sound(index)]:
        table[doubtful] = _read(fields, _Plan(dict.fromkeys(doubtful, "object")), reading)
    table.index = fields.lines
    shown = any(table[index].dtype.kind in "if" for index in plan.showing)
    return table, {plan.decimal} if shown else set()


def _planned(header: Sequence[str], sample: Rows, reading: Reading) -> _Plan:
    distinct = [
        {row[index] for row in sample if index < len(row)} - reading.missing - {""}
        for index in range(len(header))
    ]
    marks = list(map(_fitting_marks, distinct))
    commas = marks.count({","}) > marks.count({"."}) and reading.separator != ","
    decimal = reading.decimal or ("," if commas else ".")
    other = "." if decimal == "," else ","
    showing = frozenset(index for index, fitting in enumerate(marks) if fitting == {decimal})
    grouped = {index for index, cells in enumerate(distinct) if other in "".join(cells)}
    # Thousands marks are passed over only in a file that leaves no doubt about them.
    certain = {other} not in marks and (showing or reading.decimal)
    thousands = other if certain and any(decimal in marks[index] for index in grouped) else None
    verbatim = {name_key(name) for name in reading.text}

    def kind_of(index: int) -> Kind:
        cells = distinct[index]
        if name_key(header[index]) in verbatim or reading.date_format is not None:
            return "object"
        if decimal in marks[index]:
            return "number" if thousands or index not in grouped else "object"
        if all(map(_ISO.fullmatch, cells)):
            return "date"
        # Categories are quicker, but pandas 3.1 turns one that is all digits into numbers.
        repetitive = 2 * len(cells) < len(sample)
        return "category" if repetitive and not all(map(is_number, cells)) else "object"

    kinds = {index: kind_of(index) for index in range(len(header))}
    return _Plan(kinds, decimal, thousands, showing)


def _fitting_marks(cells: set[str]) -> set[str]:
    """Return the decimal marks under which all `cells` are numbers with no ornament."""
    if not all(map(_PLAIN.fullmatch, cells)):
        return set()
    return {mark for mark in DECIMAL_MARKS if all(plain_number(cell, mark) for cell in cells)}


def _read(fields: Grid, plan: _Plan, reading: Reading) -> pd.DataFrame:
    kinds, width = plan.kinds, len(fields.fragile)
    texts = {index: kind for index, kind in kinds.items() if kind in ("category", "object")}
    marks = {"decimal": plan.decimal, "thousands": plan.thousands}
    file = io.BytesIO(fields.text)
    file.seek(fields.start)
    with warnings.catch_warnings():
        # These are about columns of mixed types or offsets, which are read again as text.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("ignore", FutureWarning)
        return pd.read_csv(
            file,
            sep=fields.separator,
            header=None,
            names=range(width),
            usecols=list(kinds) if len(kinds) < width else None,
            dtype=texts,
            parse_dates=[index for index, kind in kinds.items() if kind == "date"],
            date_format="ISO8601",
            keep_default_na=False,
            na_values={index: ["", *reading.missing] for index in kinds if index not in texts},
            skip_blank_lines=False,
            **(marks if "number" in kinds.values() else {}),
        )
