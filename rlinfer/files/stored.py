"""Formats that store each value's type: workbooks, JSON, Parquet, Stata and SAS."""

import contextlib
import io
import json
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.errors import RLInferError, listed, shown
from rlinfer.extras import require
from rlinfer.files import layout
from rlinfer.files.cells import spelled
from rlinfer.files.choices import SPREADSHEET_ERROR
from rlinfer.files.columns import typed_table
from rlinfer.files.labels import truth_of
from rlinfer.files.reading import Reading, option
from rlinfer.files.spelling import tidy

_TITLES = {"parquet": "Parquet", "feather": "Feather", "stata": "Stata"}


def read_workbook(contents: bytes, reading: Reading) -> pd.DataFrame:
    """Read the named sheet, or the only one that holds a table."""
    if contents.startswith(b"PK"):
        require("openpyxl", "files", "Reading Excel")
    with _engine("Excel", reading), pd.ExcelFile(io.BytesIO(contents)) as workbook:

        def cells(sheet: str, rows: int | None = None) -> pd.DataFrame:
            grid = pd.read_excel(
                workbook, sheet, header=None, dtype=object, na_filter=False, nrows=rows
            )
            # Empty cells come as "", so a NaN is a formula that failed.
            return grid.where(grid.notna(), SPREADSHEET_ERROR)

        names = workbook.sheet_names
        if reading.sheet is not None:
            sheet = reading.find(reading.sheet, names, "sheet")
        elif len(names) > 1:
            sheet = _only_table({name: cells(name, layout.HEAD_ROWS) for name in names}, reading)
        else:
            sheet = names[0]
        grid = cells(sheet)
    if grid.empty:
        raise reading.error(f"the sheet {shown(sheet)} is empty.")
    grid.index = grid.index + 1
    rows = _as_text(grid.iloc[: layout.HEAD_ROWS + (reading.header_line or 0)])
    position, start = layout.locate(rows, range(1, len(rows) + 1), reading)
    return typed_table(layout.framed(grid.iloc[start:], rows[position], reading), reading)


def read_json(text: bytes, reading: Reading) -> pd.DataFrame:
    """Read one object on each line, or one array of objects."""
    records: dict[int, Any] = {}
    line = 1
    try:
        if text.lstrip().startswith(b"["):
            records = dict(enumerate(json.loads(text), 1))
        else:
            for line, record in enumerate(text.split(b"\n"), 1):
                if record.strip():
                    records[line] = json.loads(record.rstrip().removesuffix(b","))
        rows = [dict(_flattened(record)) for record in records.values()]
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise reading.error(
            f"line {line:,} is not complete JSON ({getattr(error, 'msg', error)}). Write one "
            "object on each line, or copy the file again if it is cut short."
        ) from error
    except AttributeError as error:
        raise reading.error(
            "its records must be JSON objects, with a key for each column."
        ) from error
    table = pd.DataFrame(rows, index=list(records), dtype=object)
    return _typed(table, reading)


def read_binary(contents: bytes, kind: str, reading: Reading) -> pd.DataFrame:
    """Read Parquet, Feather, Stata or SAS."""
    title, file = _TITLES.get(kind, "SAS"), io.BytesIO(contents)
    if kind in ("parquet", "feather"):
        require("pyarrow", "files", f"Reading {title}")
    with _engine(title, reading):
        if kind == "parquet":
            table = pd.read_parquet(file)
        elif kind == "feather":
            table = pd.read_feather(file)
        elif kind == "stata":
            table = pd.read_stata(file)
        else:
            if kind == "xport" and len(contents) % 80:
                raise EOFError("its last record is incomplete")
            table = pd.read_sas(file, format=kind, encoding=reading.encoding)
    if kind == "xport":
        # pandas turns this format's zero into 16 ** -65.
        for name in table.select_dtypes("float"):
            table[name] = table[name].mask(table[name].abs() == 16.0**-65, 0.0)
    if levels := [name for name in table.index.names if name not in (None, *table.columns)]:
        table = table.reset_index(levels)
    table.index = pd.RangeIndex(1, len(table) + 1)
    return _typed(table.apply(_widened) if len(table) else table, reading)


@contextlib.contextmanager
def _engine(title: str, reading: Reading) -> Iterator[None]:
    """Turn whatever a format's engine raises on a bad file into one error."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, not values
            yield
    except (RLInferError, MemoryError):
        raise
    except ImportError as error:
        raise reading.error(f"{error} Or save the table as CSV or .xlsx.") from error
    except Exception as error:
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise reading.error(
            f"it is not a whole {title} file: it may be cut short, damaged or locked ({detail}). "
            "Copy or export it again."
        ) from error


def _as_text(grid: pd.DataFrame) -> list[list[str]]:
    return [[tidy(spelled(cell)) for cell in row] for row in grid.to_numpy()]


def _only_table(heads: dict[str, pd.DataFrame], reading: Reading) -> str:
    tables = [name for name, head in heads.items() if ((head != "").sum(axis=1) > 1).sum() > 1]
    if len(tables) != 1:
        names = tables or list(heads)
        raise reading.error(
            f"the table could be on any of the sheets {listed(names)}. Name one, as in "
            f"{option('sheet', shown(names[0]))}."
        )
    reading.note(f"Read the sheet {shown(tables[0])}, the only one that holds a table.")
    return tables[0]


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{tidy(key)}.")
        else:
            yield prefix + tidy(key), value


def _widened(column: pd.Series) -> pd.Series:
    """Undo the compact types that would make a value differ from the same one in a CSV."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = list(column.cat.categories)
        # Stata may label only some values of a number, such as 99 for "refused".
        partly_labelled = len({isinstance(level, str) for level in levels}) > 1
        if partly_labelled or all(truth_of(str(level)) is not None for level in levels):
            return column.astype(object)
    elif column.dtype == np.float32:
        return column.astype(str).astype(float)
    elif isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        return column.astype(np.int64) if column.dtype.itemsize < 8 else column
    return column


def _typed(table: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    if table.empty:
        raise reading.error("it has no rows of data. Export it again.")
    names = [tidy(spelled(name)) for name in table.columns]
    return typed_table(layout.named(table, names, reading), reading)
