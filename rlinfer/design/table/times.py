"""Reading the time column, whether it holds numbers, datetimes, periods or date text."""

import datetime
import re
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from rlinfer.arrays import Array, Bools
from rlinfer.design.table import periods
from rlinfer.design.table.coding import as_number, distinct
from rlinfer.errors import RLInferError, counted, listed, shown, warn
from rlinfer.files.dates import DAY_FIRST, MONTH_FIRST, parse_dates

_SPELLINGS = ("number", "period", "ISO", DAY_FIRST, MONTH_FIRST, "other date")
_MONTHS = ("%b %Y", "%B %Y", "%b-%Y", "%b%Y", "%m/%Y", "%m-%Y")
_NUMBERED = re.compile(r"(\D*?)((?<!\w)-\d+|\d+)(\D*)")
_ZONE = re.compile(r"(?<=[\dM]) (?![AP]M)[A-Z]{2,5}$")
_MOST_PERIODS = 100_000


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


@dataclass(frozen=True)
class Trial:
    """What one partition shows of how its times can be read."""

    failures: dict[str, tuple[str, int] | None] | None = None
    """For text, an example and a count of the cells that each spelling fails on."""
    disagreement: str | None = None
    """A cell that is another date with the day first than with the month first."""
    numbers: set[float] | None = None
    """The distinct numbers, if they could stand for periods."""
    doubts: list[str] = field(default_factory=list)


def try_spellings(column: pd.Series) -> Trial:
    """Read one partition's times in every way that they allow."""
    if _is_ordered_text(column):
        return Trial(doubts=_category_times(column)[1])
    if _is_native(column):
        return Trial(numbers=_possible_periods(column))
    codes, values = distinct(column)
    counts = np.bincount(codes + 1, minlength=1)[1:]
    read: dict[str, pd.Index] = {}
    for spelling in _SPELLINGS:
        # Dates in full are slow to try, and none of them is a number or an ISO date as well.
        settled = spelling in _SPELLINGS[3:] and any(
            read[easy].notna().all() for easy in _SPELLINGS[:3]
        )
        read[spelling] = pd.Index([np.nan] * len(values)) if settled else _parsed(values, spelling)

    def least(marked: Bools) -> str:
        return min(str(values[index]) for index in np.flatnonzero(marked))

    failed = {spelling: parsed.isna() for spelling, parsed in read.items()}
    differing = ~(failed[DAY_FIRST] | failed[MONTH_FIRST])
    if differing.any():
        differing &= read[DAY_FIRST] != read[MONTH_FIRST]
    return Trial(
        {
            key: (least(bad), int(counts[bad].sum())) if bad.any() else None
            for key, bad in failed.items()
        },
        least(differing) if differing.any() else None,
        None if failed["number"].any() else _possible_periods(pd.Series(read["number"])),
    )


def choose_spelling(name: Hashable, trials: Sequence[Trial | None]) -> str:
    """Return the one way of reading the time that suits every partition."""
    made = [trial for trial in trials if trial is not None]
    for doubt in dict.fromkeys(doubt for trial in made for doubt in trial.doubts):
        warn(f"The time `{name}` {doubt}")
    if made and all(trial.numbers is not None for trial in made):
        numbers = set[float]().union(*(trial.numbers or () for trial in made))
        if numbers and (code := periods.find_code(numbers)):
            return code
    texts = [trial.failures for trial in made if trial.failures is not None]
    if not texts or len(texts) < len(made):
        return "native"
    failures = {key: [bad for part in texts if (bad := part[key])] for key in _SPELLINGS}
    working = [spelling for spelling, failed in failures.items() if not failed]
    disagreements = [trial.disagreement for trial in made if trial.disagreement]
    if working[:2] == [DAY_FIRST, MONTH_FIRST] and disagreements:
        raise RLInferError(
            f"The dates in `{name}` could have the day or the month first (such as "
            f"{shown(min(disagreements))}). Convert them with pandas.to_datetime(..., "
            "dayfirst=True or False), or write them as 2024-01-31."
        )
    if working:
        return working[0]
    closest = min(failures.values(), key=lambda bad: sum(n for _, n in bad))
    example = min(closest)[0]
    remedy = "Correct those cells, and write all dates in one way."
    if ":" in example and _ZONE.search(example):
        remedy = (
            "Its time zone is unknown, has several meanings, or is on only some rows. Write an "
            "offset such as +05:30 on every row, or leave the zone out."
        )
    raise RLInferError(
        f"The time `{name}` is neither a number nor a date in "
        f"{counted(sum(count for _, count in closest), 'row')} (such as {shown(example)}). {remedy}"
    )


def read_times(column: pd.Series, spelling: str) -> Times:
    """Read the times in the way that `choose_spelling` returned."""
    if _is_ordered_text(column):
        column = _spread(_category_times(column)[0], column.cat.codes.to_numpy())
    elif spelling != "native":
        codes, values = distinct(column)
        column = _spread(_parsed(values, spelling), codes)
    known = column.notna().to_numpy()
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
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


def _spread(values: pd.Index, codes: Array) -> pd.Series:
    whole = values.dtype.kind == "i"
    return pd.Series(
        (values.astype("Int64") if whole else values).array.take(codes, allow_fill=True)
    )


def _is_native(column: pd.Series) -> bool:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _is_native(pd.Series(dtype.categories))
    return isinstance(dtype, pd.PeriodDtype) or dtype.kind in "biufmM"


def _is_ordered_text(column: pd.Series) -> bool:
    return bool(getattr(column.dtype, "ordered", False)) and not _is_native(column)


def _possible_periods(column: pd.Series) -> set[float] | None:
    if column.dtype == "category":
        column = pd.Series(column.cat.remove_unused_categories().cat.categories)
    if column.dtype.kind not in "iuf":
        return None
    values = column.to_numpy(dtype=float, na_value=np.nan)
    if np.isnan(lowest := np.fmin.reduce(values, initial=np.nan)):
        return set()
    if not periods.could_be_coded(lowest, np.fmax.reduce(values)):
        return None
    found = pd.unique(values[~np.isnan(values)])
    return set(map(float, found)) if len(found) <= _MOST_PERIODS else None


def _category_times(column: pd.Series) -> tuple[pd.Index, list[str]]:
    """Return the time of each ordered category, and any reason to doubt those times."""
    labels = list(column.cat.categories)
    if (codes := _stored_codes(column)) is not None:
        return codes, []
    positions, meant = pd.RangeIndex(len(labels)), _meant(labels)
    texts = list(map(str, labels))
    alphabetical = len(labels) > 1 and texts in (sorted(texts), sorted(texts, key=str.casefold))
    if meant is None:
        doubt = (
            f"has categories in an order that is only alphabetical ({listed(labels, 4)}). If that "
            "is not the order of time, reorder them. If it is, use their `.cat.codes` as the time."
        )
        return positions, [doubt] * (alphabetical and max(map(len, texts)) > 1)
    if alphabetical and not meant.is_monotonic_increasing:
        return meant, []
    steps = np.abs(np.diff(meant.asi8 if meant.dtype.kind == "M" else meant))
    doubt = (
        f"has categories that are not evenly spaced ({listed(labels)}), yet each was taken as one "
        "step after the last. To keep the gaps, give the time as numbers or dates; to confirm, "
        "use the categories' `.cat.codes`."
    )
    return positions, [doubt] * bool(len(steps) and steps.max() > 1.5 * steps.min())


def _stored_codes(column: pd.Series) -> pd.Index | None:
    """Return the numbers behind value labels, which `read_table` keeps, if they fit the column."""
    stored, labels = column.attrs.get("codes"), column.cat.categories
    if not isinstance(stored, dict):
        return None
    # A column that was renamed is still known by its labels.
    sets = [stored[column.name]] if column.name in stored else stored.values()
    fitting = {tuple(map(each.get, labels)) for each in sets if isinstance(each, dict)}
    found = [codes for codes in map(pd.Index, map(list, fitting)) if codes.dtype.kind in "if"]
    found = [codes for codes in found if codes.is_monotonic_increasing and not codes.hasnans]
    return found[0] if len(found) == 1 else None


def _meant(labels: list[Any]) -> pd.Index | None:
    """Return the numbers or dates that all the labels spell, as "Wave 10" spells 10."""
    readings = {spelling: _parsed(labels, spelling) for spelling in _SPELLINGS}
    fitting = [key for key, parsed in readings.items() if parsed.notna().all() and parsed.is_unique]
    if fitting[:2] == [DAY_FIRST, MONTH_FIRST]:
        return readings[DAY_FIRST] if readings[DAY_FIRST].equals(readings[MONTH_FIRST]) else None
    if fitting:
        return readings[fitting[0]]
    matches = [match for label in labels if (match := _NUMBERED.fullmatch(str(label)))]
    numbers = pd.Index([int(match[2]) for match in matches])
    alike = len({(match[1], match[3]) for match in matches}) == 1
    return numbers if alike and numbers.nunique() == len(labels) else None


def _parsed(values: list[Any], spelling: str) -> pd.Index:
    """Read distinct cells in one spelling, with a missing value for each that it does not fit."""
    if spelling in periods.CODES:
        return pd.Index([periods.counted_from_code(float(value), spelling) for value in values])
    texts = [v.isoformat() if isinstance(v, datetime.date) else str(v).strip() for v in values]
    if spelling == "number":
        # As floats, nanoseconds since 1970 would lose their last digits.
        if all(re.fullmatch(r"-?[0-8]?\d{1,18}", text, re.ASCII) for text in texts):
            return pd.Index(list(map(int, texts)), dtype=np.int64)
        return pd.Index([as_number(value) for value in values], dtype=float)
    if spelling == "period":
        return pd.Index(periods.counted_from_text(texts), dtype=float)
    texts = _without_idle_zone(texts)
    if spelling in (DAY_FIRST, MONTH_FIRST):
        parsed = parse_dates(texts, spelling)
    else:
        parsed = parse_dates(texts, None, "ISO8601" if spelling == "ISO" else _other_format(texts))
    moments = pd.DatetimeIndex(parsed)
    return moments.tz_localize("UTC") if moments.tz is None else moments


def _without_idle_zone(texts: list[str]) -> list[str]:
    """Drop a zone that all share, which changes no step. Beside CDT, CST is the American one."""
    if not texts or not (":" in texts[0] and _ZONE.search(texts[0])):
        return texts
    zones = {text.rpartition(" ")[2] for text in texts}
    if len(zones) == 1:
        return [text.rpartition(" ")[0] for text in texts]
    return [text.replace(" CST", " -06:00") for text in texts] if "CDT" in zones else texts


def _other_format(texts: list[str]) -> str | None:
    """Name the format of a month, or of a rarer date that leaves no doubt about its day."""
    if not texts:
        return None
    with warnings.catch_warnings(action="ignore"):
        guess = guess_datetime_format(texts[0]) or ""
    formats = (
        [*_MONTHS, guess] if re.search("^%Y|%[bB]", guess) and not _ZONE.search(guess) else _MONTHS
    )
    return max(formats, key=lambda each: parse_dates(texts[:50], None, each).count())
