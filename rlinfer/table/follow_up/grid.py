"""The boundaries of the periods: an origin, and every multiple of a length after it.

Period k runs from boundary k, which it leaves out, to boundary k + 1, which it takes in.
"""

import datetime
import math
import re
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Floats
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.errors import RLInferError, shown
from rlinfer.table.follow_up.intervals import Intervals
from rlinfer.table.time.clock import microseconds
from rlinfer.table.time.times import Times

_DAY = 86_400_000_000
# A time within this share of a period of a boundary is on it, as 0.3 is on 3 × 0.1.
_ON_BOUNDARY = 1e-9
_COUNTED = re.compile(r"\s*(\d*)\s*([A-Za-z]+)(?:-[A-Z]{3})?\s*")
# The months in each unit of the calendar, by its name and by the first letter of pandas' code.
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_CODES = {name[0].upper() + end: name for name in _MONTHS for end in ("", "S", "E")}


@dataclass(frozen=True)
class Grid:
    """Periods of one length.

    Attributes
    ----------
    length : int or float
        The length, in the ticks of `Times`, or else in `months`.
    origin : int, float or None
        The first boundary, in ticks. If it is None, each starts at its own entry.
    months : bool
        Whether the length counts calendar months. Each boundary then has the origin's day of the
        month, or the last day of a month that is too short.
    zone : tzinfo or None
        The zone on whose clocks a period is counted, so that a day stays a day in summer.
    """

    length: int | float
    origin: int | float | None
    months: bool = False
    zone: Any = None

    def origins(self, part: Intervals) -> Array:
        """Return boundary 0 for each row."""
        if self.origin is None:
            entries: Array = part.start[part.is_first]
            return np.asarray(entries[np.cumsum(part.is_first) - 1])
        return np.full(len(part.start), self.origin)

    def position(self, times: Array, origins: Array, precision: float) -> Floats:
        """Count the periods from the origins to some times, which are exact to a `precision`."""
        times = self._on_the_wall(times)
        origins = self._on_the_wall(origins)
        if self.months:
            return np.asarray(_months_between(origins, times) / self.length)
        with np.errstate(over="ignore", invalid="ignore"):
            position = (times - origins) / self.length
            slack = precision * (np.abs(times) + np.abs(origins)) / self.length
            if precision or isinstance(self.length, float):
                slack = slack + _ON_BOUNDARY
            nearest = np.rint(position)
            is_on_boundary = np.abs(position - nearest) <= slack
        return np.asarray(np.where(is_on_boundary, nearest, position))

    def boundary(self, periods: Array, origins: Array) -> Array:
        """Return the time, in ticks, at which each of some periods starts."""
        origins = self._on_the_wall(origins)
        if self.months:
            return self._off_the_wall(_months_after(origins, periods * int(self.length)))
        starts = origins + periods * self.length
        if starts.dtype.kind == "f":
            # Write 0.3 where the product is 0.30000000000000004.
            tidy = np.round(starts, 9)
            starts = np.where(np.isclose(tidy, starts, rtol=1e-15, atol=0), tidy, starts)
        return self._off_the_wall(starts)

    def _on_the_wall(self, ticks: Array) -> Array:
        if self.zone is None:
            return ticks
        moments = Times(ticks, np.ones(len(ticks), dtype=bool), is_date=True, zone=self.zone)
        return np.asarray(moments.on_the_wall().as_unit("us").asi8)

    def _off_the_wall(self, ticks: Array) -> Array:
        if self.zone is None:
            return ticks
        wall = pd.DatetimeIndex(ticks.astype("datetime64[us]"))
        earlier = np.ones(len(ticks), dtype=bool)
        local = wall.tz_localize(self.zone, ambiguous=earlier, nonexistent="shift_forward")
        return np.asarray(local.as_unit("us").asi8)


def choose_grid(
    parts: Partitions[Intervals], kind: str, zone: Any, every: Any, origin: Any
) -> Grid:
    """Read the arguments `every` and `origin`, for times of a `kind` and in any `zone`."""
    shared: int | float | None
    if not isinstance(origin, str) or origin not in ("auto", "entry"):
        shared = _given_origin(origin, kind, zone)
    else:
        shared = _usual_origin(parts, kind) if origin == "auto" else None
    if kind == "numbers":
        return Grid(_number(every), shared)
    count, unit = _count_and_unit(every)
    if unit in _MONTHS and count > 0 and kind != "durations":
        return Grid(count * _MONTHS[unit], shared, months=True, zone=zone)
    length = microseconds(f"{7 * count}D" if unit == "week" else every)
    if not length >= 1:
        calendar = ' or "3 months"' if kind != "durations" else ""
        raise RLInferError(
            f'The times are {kind}, so `every` must be a length of time such as "30D"{calendar}, '
            f"not {shown(every)}."
        )
    return Grid(round(length), shared, zone=zone if length % _DAY == 0 else None)


def _usual_origin(parts: Partitions[Intervals], kind: str) -> int | float | None:
    """Start when most subjects do; or else at time 0; or for dates, at each one's own entry."""
    entries = parts.collect(lambda part: part.start[part.is_first].min(initial=2**63 - 1).item())
    earliest: int | float = min(entries)

    def lead(part: Intervals) -> int:
        """Count the subjects who enter first, less those who enter later."""
        return int(np.where(part.start[part.is_first] == earliest, 1, -1).sum())

    is_usual = sum(parts.collect(lead)) > 0
    if kind.startswith("dates"):
        return earliest if is_usual else None
    # Visits before time 0 are for screening.
    return earliest if is_usual and earliest > 0 else 0


def _given_origin(origin: Any, kind: str, zone: Any) -> int | float:
    """Convert a time of the table's kind to ticks."""
    is_number = isinstance(origin, Real) and not isinstance(origin, bool | np.timedelta64)
    if kind == "numbers" and is_number and math.isfinite(origin):
        return int(origin) if origin % 1 == 0 else float(origin)
    if kind == "durations":
        ticks = 0 if is_number and origin == 0 else microseconds(origin)
        if math.isfinite(ticks):
            return round(ticks)
    if kind.startswith("dates"):
        moment = _moment(origin)
        if moment is not pd.NaT and moment.tz is None:
            moment = moment.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if moment is not pd.NaT and (moment.tz is None) == (zone is None):
            return int(pd.DatetimeIndex([moment]).as_unit("us").asi8[0])
    example = {"numbers": "0", "durations": '"0D"'}.get(kind, '"2024-01-31"')
    raise RLInferError(
        f'The times are {kind}, so `origin` must be "auto", "entry" or a time such as {example}, '
        f"not {shown(origin)}."
    )


def _moment(origin: Any) -> Any:
    """Read a date, of which text must be written year first, or else return NaT."""
    if isinstance(origin, str):
        return pd.to_datetime(origin, format="ISO8601", errors="coerce")
    return pd.Timestamp(origin) if isinstance(origin, datetime.date | np.datetime64) else pd.NaT


def _number(every: Any) -> int | float:
    if isinstance(every, str) and re.fullmatch(r"\d+(\.\d+)?", every):
        every = float(every) if "." in every else int(every)
    is_number = isinstance(every, Real) and not isinstance(every, bool | np.timedelta64)
    if not (is_number and 0 < every < math.inf):
        raise RLInferError(
            "The times are numbers, so `every` must be a positive number in their unit, not "
            f"{shown(every)}."
        )
    return int(every) if isinstance(every, Integral) and every < 2**62 else float(every)


def _count_and_unit(every: Any) -> tuple[int, str]:
    """Read "3 months", "QS" or ``DateOffset(months=3)``. The unit is empty for anything else."""
    if type(every) is pd.DateOffset and len(every.kwds) == 1:
        ((unit, count),) = every.kwds.items()
        every = f"{count * every.n} {unit}"
    elif isinstance(every, pd.offsets.BaseOffset):
        every = every.freqstr
    match = _COUNTED.fullmatch(every) if isinstance(every, str) else None
    if match is None:
        return 0, ""
    unit = "week" if match[2] == "W" else _CODES.get(match[2], match[2].lower().removesuffix("s"))
    return int(match[1] or 1), unit


def _months_after(origins: Array, months: Array) -> Array:
    """Add calendar months to moments in microseconds."""
    month = origins.astype("datetime64[us]").astype("datetime64[M]")
    day, time_of_day = np.divmod(origins - _ticks(month), _DAY)
    first = _ticks(month + months)
    days = (_ticks(month + months + 1) - first) // _DAY
    return np.asarray(first + np.minimum(day, days - 1) * _DAY + time_of_day)


def _months_between(origins: Array, times: Array) -> Floats:
    """Count whole calendar months, and the share of the next that has passed."""
    first, last = (x.astype("datetime64[us]").astype("datetime64[M]") for x in (origins, times))
    whole = (last - first).astype(np.int64)
    whole -= _months_after(origins, whole) > times
    before = _months_after(origins, whole)
    after = _months_after(origins, whole + 1)
    return np.asarray(whole + (times - before) / (after - before))


def _ticks(months: Array) -> Array:
    return months.astype("datetime64[us]").astype(np.int64)
