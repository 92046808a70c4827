"""Data frames in R's files, with the classes of column that rdata leaves as bare numbers."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.extras import require
from rlinfer.files.reading import Reading


def data_frames(contents: bytes, reading: Reading) -> dict[str, Callable[[], pd.DataFrame]]:
    """Return a way to read each data frame, by name. Models and functions are never converted."""
    rdata = require("rdata", "files", "Reading R data")
    parsed = rdata.parser.parse_data(
        contents, extension=".rda" if contents[:2] == b"RD" else ".rds"
    )
    classes = {**rdata.conversion.DEFAULT_CLASS_MAP, **_CLASSES}

    def convert(node: Any) -> Any:
        whole = replace(parsed, object=node)
        return rdata.conversion.convert(
            whole, classes, default_encoding=reading.encoding or "utf-8"
        )

    def members(node: Any) -> dict[str, Any]:
        found = {}
        while node is not None and node.tag is not None:
            found[str(convert(node.tag))], node = node.value
        return found

    frames: dict[str, Callable[[], pd.DataFrame]] = {}
    for name, node in (members(parsed.object) or {reading.sheet or "": parsed.object}).items():
        with contextlib.suppress(KeyError):
            if "data.frame" in convert(members(node.attributes)["class"]):
                frames[name] = partial(convert, node)
    return frames


def _frame(columns: dict[str, Any], about: Any) -> pd.DataFrame:
    if len(columns) < len(about["names"]):
        raise ValueError("it repeats a column name")
    series = {str(name): _column(values) for name, values in columns.items()}
    table = pd.DataFrame(series)
    table.attrs = {name: column.attrs for name, column in series.items()}
    return table


def _column(values: Any) -> pd.Series:
    if isinstance(values, pd.Series | pd.api.extensions.ExtensionArray):
        return values if isinstance(values, pd.Series) else pd.Series(values)
    if isinstance(values, list | pd.DataFrame) or values.ndim > 1:
        cells = values if isinstance(values, list) else list(np.asarray(values))
        return pd.Series(cells, dtype=object)
    column = pd.Series(values if np.ma.isMaskedArray(values) else np.asarray(values))
    return column.where(column.notna())  # R's NA is a NaN that makes NumPy warn


def _labelled(codes: Any, about: Any) -> pd.Series:
    """Read one of haven's columns. Its ``attrs`` hold the label of each code."""
    column = _column(codes)
    column = column.mask(column.isin(about.get("na_values", ())))
    if "na_range" in about:
        column = column.mask(column.between(*about["na_range"]))
    if hasattr(labels := about.get("labels"), "coords"):
        column.attrs = dict(
            zip(labels.values.tolist(), labels[labels.dims[0]].values.tolist(), strict=True)
        )
    return column


def _moments(seconds: Any, about: Any) -> pd.Series:
    moments = pd.to_datetime((_column(seconds) * 1e6).round(), unit="us", utc=True)
    return moments.dt.tz_convert(str(about.get("tzone", [""])[0]) or "UTC")


_CLASSES = {
    "data.frame": _frame,
    "haven_labelled": _labelled,
    "Date": lambda days, _: pd.to_datetime(_column(days), unit="D"),
    "POSIXct": _moments,
    # bit64 keeps its integers in the bits of doubles, with the least for NA.
    "integer64": lambda bits, _: pd.arrays.IntegerArray(
        whole := bits.view("i8"), whole == -(2**63)
    ),
}
