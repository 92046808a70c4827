"""Formats that store each value's type: workbooks, JSON, Arrow, Stata, SAS, SPSS and R."""

import io
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from rlinfer.errors import listed, shown
from rlinfer.extras import require
from rlinfer.files import layout
from rlinfer.files.cells import spelled
from rlinfer.files.columns import typed_table, without_named_missing
from rlinfer.files.labels import labelled, truth_of
from rlinfer.files.r_data import data_frames
from rlinfer.files.reading import Reading, option
from rlinfer.files.spelling import tidy

Stored: TypeAlias = tuple[pd.DataFrame, Mapping[str, Mapping[Any, str]]]
"""A table, and the label of each code in those columns that have labels."""


def _workbook(contents: bytes, reading: Reading) -> pd.DataFrame:
    """Read the named sheet, or the only one that holds a table."""
    if contents.startswith(b"PK"):
        require("openpyxl", "files", "Reading Excel")
    as_stored = {"header": None, "dtype": object, "na_filter": False}
    with reading.engine("Excel"), pd.ExcelFile(io.BytesIO(contents)) as workbook:
        heads = pd.read_excel(workbook, None, nrows=layout.HEAD_ROWS, **as_stored)
        tables = [name for name, head in heads.items() if ((head != "").sum(axis=1) > 1).sum() > 1]
        sheet = _chosen(list(heads), tables, reading)
        # Empty cells come as "", so a NaN is a formula that failed.
        grid = pd.read_excel(workbook, sheet, **as_stored).where(pd.notna, "#ERROR!")
    if grid.empty:
        raise reading.error(f"the sheet {shown(sheet)} is empty.")
    grid.index += 1
    head = grid[: layout.HEAD_ROWS + (reading.header_line or 0)].itertuples()
    header, start, _ = layout.locate(
        {line: [tidy(spelled(c)) for c in row] for line, *row in head}, reading
    )
    return typed_table(layout.framed(grid.loc[start:], header, reading), reading)


def read_json(text: str, reading: Reading) -> pd.DataFrame:
    """Read one object on each line, or one array of objects."""
    records: dict[int, Any] = {}
    line = 1
    try:
        if text.lstrip().startswith("["):
            records = dict(enumerate(json.loads(text), 1))
        else:
            for line, record in enumerate(text.split("\n"), 1):
                if record.strip():
                    records[line] = json.loads(record.rstrip().removesuffix(","))
        fields = [list(_flattened(record)) for record in records.values()]
    except (ValueError, RecursionError, AttributeError) as error:
        raise reading.error(
            f"line {line + getattr(error, 'lineno', 1) - 1:,} is not complete JSON, or its records "
            "are not JSON objects. Write one object on each line, or copy the file again."
        ) from error
    rows = list(map(dict, fields))
    for number, pairs, row in zip(records, fields, rows, strict=True):
        if len(row) < len(pairs):
            ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
            raise reading.error(
                f"record {number:,} has two fields that would both be the column `{name}`. "
                "Rename one."
            )
    return _typed(pd.DataFrame(rows, index=list(records), dtype=object), {}, reading)


def read_stored(contents: bytes, kind: str, reading: Reading) -> pd.DataFrame:
    """Read any of the binary formats."""
    if kind == "Excel":
        return _workbook(contents, reading)
    with reading.engine(kind):
        table, labels = _ENGINES[kind](io.BytesIO(contents), kind, reading)
    if levels := [name for name in table.index.names if name not in (None, *table.columns)]:
        table = table.reset_index(levels)
    return _typed(table.set_axis(pd.RangeIndex(1, len(table) + 1)), labels, reading)


def _arrow(file: io.BytesIO, kind: str, reading: Reading) -> Stored:
    table = require(f"pyarrow.{kind.lower()}", "files", f"Reading {kind}").read_table(file)
    # As floats, long ids beside a missing one would lose their last digits.
    return table.to_pandas(integer_object_nulls=True), {}


def _stata(file: io.BytesIO, kind: str, reading: Reading) -> Stored:
    with pd.read_stata(file, convert_categoricals=False, iterator=True) as reader:
        table, sets = reader.read(), reader.value_labels()
        # pandas has no public way to ask which set of labels a column uses.
        return table, dict(zip(table, map(sets.get, reader._lbllist), strict=True))


def _sas(file: io.BytesIO, kind: str, reading: Reading) -> Stored:
    if kind == "SAS":
        return pd.read_sas(file, format="sas7bdat", encoding=reading.encoding), {}
    if len(file.getvalue()) % 80:
        raise EOFError("its last record is incomplete")
    if b"LIBV8" in file.getvalue()[:80]:
        read = require("pyreadstat", "files", "Reading version 8 of SAS transport").read_xport
        return read(file, encoding=reading.encoding, disable_datetime_conversion=True)[0], {}
    table = pd.read_sas(file, format="xport", encoding=reading.encoding)
    return table.replace(16.0**-65, 0.0), {}  # what pandas makes of this format's zero


def _spss(file: io.BytesIO, kind: str, reading: Reading) -> Stored:
    read = require("pyreadstat", "files", "Reading SPSS").read_sav
    _, about = read(io.BytesIO(file.getvalue()), metadataonly=True, encoding=reading.encoding)
    reading.check_size((about.number_rows or 0) * sum(about.variable_storage_width.values()))
    return read(file, encoding=reading.encoding)[0], about.variable_value_labels


def _r(file: io.BytesIO, kind: str, reading: Reading) -> Stored:
    if not (frames := data_frames(file.getvalue(), reading)):
        raise reading.error("it holds no data frame. Save one with saveRDS(as.data.frame(x)).")
    table = frames[_chosen(list(frames), list(frames), reading)]()
    labels, table.attrs = table.attrs, {}
    return table, labels


_ENGINES = {"Parquet": _arrow, "Feather": _arrow, "Stata": _stata, "SPSS": _spss, "R": _r}
_ENGINES |= {"SAS": _sas, "SAS transport": _sas}


def _chosen(names: list[str], tables: list[str], reading: Reading) -> str:
    """Return the sheet or R object that was asked for, or the only one that holds a table."""
    if reading.sheet is not None or len(names) == 1:
        return reading.find(reading.sheet or names[0], names, "sheet or data frame")
    if len(tables) != 1:
        remedy = f"Name one, as in {option('sheet', shown((tables or names)[0]))}."
        raise reading.error(f"the table could be any of {listed(tables or names)}. {remedy}")
    reading.notes.append(f"Read the sheet {shown(tables[0])}, the only one that holds a table.")
    return tables[0]


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        name = prefix + tidy(key)
        yield from _flattened(value, f"{name}.") if isinstance(value, dict) else [(name, value)]


def _typed(table: pd.DataFrame, labels: Mapping[str, Any], reading: Reading) -> pd.DataFrame:
    if table.empty:
        raise reading.error("it has no rows of data. Export it again.")
    columns = []
    for name, column in table.items():
        if labels.get(name) and reading.wanted(name):
            column = labelled(without_named_missing(column, reading), labels[name], reading)
        columns.append(_widened(column).rename(tidy(spelled(name))))
    return typed_table(pd.concat(columns, axis=1), reading)


def _widened(column: pd.Series) -> pd.Series:
    """Undo the compact types that would make a value differ from the same one in a CSV."""
    if column.dtype == "category" and all(
        truth_of(str(c)) is not None for c in column.cat.categories
    ):
        return column.astype(object)
    if column.dtype == np.float32:
        return column.astype(str).astype(float)
    small = (
        isinstance(column.dtype, np.dtype)
        and column.dtype.kind in "iu"
        and column.dtype.itemsize < 8
    )
    return column.astype(np.int64) if small else column
