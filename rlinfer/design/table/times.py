"""Reading the time column, whether it holds numbers, datetimes, periods or date text."""

import datetime
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from rlinfer.arrays import Array, Bools
from rlinfer.design.table.coding import as_number, distinct
from rlinfer.errors import RLInferError, counted, shown

_DAY_FIRST, _MONTH_FIRST = "day first", "month first"


@dataclass(frozen=True)
class Times:
    """Times as `ticks` that sort. Datetimes count microseconds, in UTC if they have a `zone`."""

    ticks: Array
    known: Bools
    is_date: bool = False
    zone: Any = None

    def take(self, rows: Array | slice) -> "Times":
        return Times(self.ticks[rows], self.known[rows], self.is_date, self.zone)

    def on_the_wall(self) -> pd.DatetimeIndex:
        """The times as a local clock showed them."""
        moments = pd.DatetimeIndex(self.ticks.astype("datetime64[us]"))
        if self.zone is None:
            return moments
        return moments.tz_localize("UTC").tz_convert(self.zone).tz_localize(None)


def try_spellings(column: pd.Series) -> dict[str, list[tuple[str, int]]] | None:
    """For a column of text, list the cells that each way of reading it fails on, with counts.

    The key "disagreement" lists cells that are different dates with the day or the month first.
    """
    if _is_native(column):
        return None
    codes, values = distinct(column)
    counts = np.bincount(codes + 1, minlength=1)[1:]
    failed = {"number": np.array([as_number(value) is None for value in values], dtype=bool)}
    failed["ISO"] = _dates(values, "ISO").isna()
    failed[_DAY_FIRST] = failed[_MONTH_FIRST] = np.ones(len(values), bool)
    failed["disagreement"] = np.zeros(len(values), bool)
    if failed["number"].any() and failed["ISO"].any():
        day_first, month_first = _dates(values, _DAY_FIRST), _dates(values, _MONTH_FIRST)
        failed[_DAY_FIRST], failed[_MONTH_FIRST] = day_first.isna(), month_first.isna()
        failed["disagreement"] = day_first != month_first
    return {
        spelling: [(min(str(values[i]) for i in np.flatnonzero(bad)), int(counts[bad].sum()))]
        if bad.any()
        else []
        for spelling, bad in failed.items()
    }


def choose_spelling(name: Hashable, trials: Sequence[Any]) -> str:
    """Return the one way of reading the time that suits every partition."""
    if any(trial is None for trial in trials):
        return "native"
    failures: dict[str, Any] = {
        key: [item for trial in trials for item in trial[key]] for key in trials[0]
    }
    disagreements = failures.pop("disagreement")
    working = [spelling for spelling, failed in failures.items() if not failed]
    if working == [_DAY_FIRST, _MONTH_FIRST] and disagreements:
        raise RLInferError(
            f"The dates in `{name}` could have the day or the month first (such as "
            f"{shown(min(disagreements)[0])}). Convert them with pandas.to_datetime(..., "
            "dayfirst=True or False), or write them as 2024-01-31."
        )
    if working:
        return working[0]
    closest = min(failures.values(), key=lambda bad: sum(n for _, n in bad))
    raise RLInferError(
        f"The time `{name}` is neither a number nor a date in "
        f"{counted(sum(count for _, count in closest), 'row')} (such as {shown(min(closest)[0])})."
        " Correct those cells, and write all dates in one way."
    )


def read_times(column: pd.Series, spelling: str) -> Times:
    if spelling != "native":
        codes, values = distinct(column)
        parsed = pd.Index([as_number(value) for value in values], dtype=float)
        if spelling != "number":
            parsed = _dates(values, spelling)
        column = pd.Series(parsed.take(codes, fill_value=np.nan))
    known = column.notna().to_numpy()
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        if not _is_native(pd.Series(dtype.categories)):
            return Times(column.cat.codes.to_numpy(dtype=np.int64), known)
        times = read_times(pd.Series(dtype.categories), spelling).take(column.cat.codes.to_numpy())
        return replace(times, known=known)
    if isinstance(dtype, pd.PeriodDtype):
        return Times(column.array.asi8, known)
    if dtype.kind == "m":
        return Times(pd.TimedeltaIndex(column).as_unit("us").asi8, known, is_date=True)
    if dtype.kind == "M":
        moments = pd.DatetimeIndex(column).as_unit("us")
        return Times(moments.asi8, known, is_date=True, zone=moments.tz)
    if types.is_integer_dtype(dtype):
        return Times(column.to_numpy(dtype=np.int64, na_value=0), known)
    return Times(column.to_numpy(dtype=float, na_value=np.nan), known)


def _is_native(column: pd.Series) -> bool:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return bool(dtype.ordered) or _is_native(pd.Series(dtype.categories))
    return isinstance(dtype, pd.PeriodDtype) or dtype.kind in "biufmM"


def _dates(values: list[Any], spelling: str) -> pd.DatetimeIndex:
    """Parse with one format for all cells, so that no cell is read in a way of its own."""
    texts = [v.isoformat() if isinstance(v, datetime.date) else str(v).strip() for v in values]
    patterns: list[str | None] = ["ISO8601"]
    if spelling != "ISO":
        with warnings.catch_warnings(action="ignore"):
            shapes = {len(text): text for text in texts}.values()
            guesses = [guess_datetime_format(text) for text in shapes]
        patterns = [_with_order(guess, spelling) for guess in dict.fromkeys(guesses) if guess]
    parsed = pd.Series(pd.NaT, range(len(texts)), dtype="datetime64[us, UTC]")
    for pattern in patterns:
        attempt = pd.to_datetime(pd.Series(texts), format=pattern, errors="coerce", utc=True)
        parsed = parsed.fillna(attempt.dt.as_unit("us"))
    return pd.DatetimeIndex(parsed)


def _with_order(pattern: str, spelling: str) -> str:
    if "%m" not in pattern or "%d" not in pattern or pattern.startswith("%Y"):
        return pattern
    slots = pattern.replace("%m", "\0").replace("%d", "\0")
    first, second = ("%d", "%m") if spelling == _DAY_FIRST else ("%m", "%d")
    return slots.replace("\0", first, 1).replace("\0", second, 1)
