"""The functions that every expression can call. Those with an underscore stand for operators."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

MATHEMATICS = ("log", "log1p", "log2", "log10", "exp", "sqrt")


def combined_label(parts: Iterable[Any]) -> str:
    """Spell a combination of labels, as in ``"walk:1"``."""
    return ":".join(map(_spelt_part, parts))


def _spelt_part(part: Any) -> str:
    """Spell 1, 1.0 and True alike, and quote text that could be taken for several parts."""
    if isinstance(part, str):
        return repr(part) if ":" in part or part[:1] in "'\"" else part
    is_whole = isinstance(part, float | np.floating) and float(part).is_integer()
    if is_whole or isinstance(part, bool | np.bool_):
        return str(int(part))
    return str(part)


def combined(*parts: Any) -> pd.Series:
    """Compute ``a:b``, spelling each distinct combination only once."""
    size = max(len(part) for part in parts if np.ndim(part))
    columns = [pd.Series(part if np.ndim(part) else [part] * size) for part in parts]
    codes = np.zeros(size, dtype=np.int64)
    for column in columns:
        own_codes, values = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(values) + own_codes)[0]
    first_rows = np.unique(codes, return_index=True)[1]
    examples = [column.iloc[first_rows].tolist() for column in columns]
    labels = [combined_label(cells) for cells in zip(*examples, strict=True)]
    return pd.Series(np.array(labels, dtype=object)[codes])


def _truth(values: Any) -> Any:
    """Read values as conditions, with a missing one as false.

    A row on which that could matter is never computed: see `rlinfer.formula.missing`.
    """
    array = np.asarray(values)
    if array.dtype == object:
        array = np.array(np.where(pd.isna(array), False, array).tolist())
    if array.dtype.kind not in "biuf":
        raise TypeError("and, or and not need conditions, not text")
    return array != 0


def _number(values: Any) -> Any:
    """Count true as 1, and a category that is a number as that number.

    NumPy would add booleans as `or`, and small integers would wrap around.
    """
    dtype = getattr(values, "dtype", None)
    if dtype is None:
        return values
    if isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "biuf":
        return values.astype(float)
    is_narrow_integer = dtype.kind in "iu" and getattr(dtype, "itemsize", 8) < 8
    if dtype.kind != "b" and not is_narrow_integer:
        return values
    return values.astype(np.int64 if isinstance(dtype, np.dtype) else "Int64")


def _power(base: Any, exponent: Any) -> Any:
    """Raise in floating point, since whole numbers overflow and refuse a negative power."""
    return (_number(base) * 1.0) ** _number(exponent)


def _isin(values: Any, options: Any) -> Any:
    options = list(options) if types.is_list_like(options) else [options]
    return pd.Series(values).isin(options).to_numpy()


def location_and_scale(values: Any, ddof: int | None) -> tuple[Any, Any]:
    """Return the mean, and the standard deviation unless `ddof` is None."""
    column = pd.Series(values)
    scale = None if ddof is None else column.std(ddof=ddof)
    return column.mean(), scale


def _standardized(values: Any, ddof: int | None, frozen: tuple[Any, Any] | None = None) -> Any:
    """Compute center(), scale() or standardize(), by the `frozen` mean and scale if given."""
    location, scale = frozen or location_and_scale(values, ddof)
    return values - location if scale is None else (values - location) / scale


BUILT_IN: Mapping[str, Any] = {
    "np": np,
    "pd": pd,
    "TRUE": True,
    "FALSE": False,
    "abs": abs,
    "round": np.round,
    **{kind.__name__: kind for kind in (int, float, bool, str)},
    **{name: getattr(np, name) for name in MATHEMATICS},
    "_truth": _truth,
    "_and": lambda *parts: reduce(np.logical_and, map(_truth, parts)),
    "_or": lambda *parts: reduce(np.logical_or, map(_truth, parts)),
    "_not": lambda part: ~_truth(part),
    "_where": lambda condition, then, otherwise: np.where(_truth(condition), then, otherwise),
    "_min": lambda *parts: reduce(np.minimum, parts),
    "_max": lambda *parts: reduce(np.maximum, parts),
    "_isin": _isin,
    "_number": _number,
    "_power": _power,
    "_combined": combined,
    "_standardized": _standardized,
}
