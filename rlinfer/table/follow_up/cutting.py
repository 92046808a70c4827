"""Cutting intervals into periods. A period has a row if its subject was followed as it began."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.data.coding import distinct
from rlinfer.table.follow_up.columns import Roles
from rlinfer.table.follow_up.grid import Grid
from rlinfer.table.follow_up.intervals import Intervals, latest
from rlinfer.table.follow_up.losses import Losses

# The bytes that cutting needs for each period, besides those of its row.
_WORKING_BYTES = 64


@dataclass(frozen=True)
class Cut:
    """One partition's intervals, laid on the grid.

    Attributes
    ----------
    part : Intervals
        The n intervals.
    roles, grid
        The columns' names, and the periods.
    begins, ends : float arrays of shape (n,)
        The ends of each interval, in periods from the origin. Any that come before it are 0.
    early_subjects : int
        The number of subjects who were followed for a whole period before the origin.
    """

    part: Intervals
    roles: Roles
    grid: Grid
    begins: Floats
    ends: Floats
    early_subjects: int

    @classmethod
    def of(cls, roles: Roles, grid: Grid, part: Intervals) -> "Cut":
        """Place the intervals, without making any row."""
        origins = grid.origins(part)
        begins = grid.position(part.start, origins, part.precision)
        ends = grid.position(part.stop, origins, part.precision)
        early = _count(begins[part.is_first] <= -1)

        # An event on the day of entry comes an instant after it, and so in the first period.
        is_instant = part.at_entry.any(axis=1)
        ends = np.where(is_instant, np.nextafter(ends, np.inf), ends)
        for row in np.flatnonzero(is_instant & ~part.is_last).tolist():
            _postpone_after(row, part, begins, ends)
        return cls(part, roles, grid, begins.clip(min=0), ends.clip(min=0), early)

    def size(self) -> tuple[float, float]:
        """Return the number of periods and the bytes that they need. Either may be infinite."""
        with np.errstate(invalid="ignore", over="ignore"):
            total = (np.ceil(self.ends) - np.ceil(self.begins)).sum()
        periods = float(total) if np.isfinite(total) else np.inf
        frame = self.part.frame
        for_a_row = frame.memory_usage(index=False).sum() / max(len(frame), 1)
        return periods, periods * (for_a_row + _WORKING_BYTES)

    def table(self) -> pd.DataFrame:
        """Return the person-periods."""
        part = self.part
        roles = self.roles
        interval = np.repeat(np.arange(len(self._counts)), self._counts)
        period = np.arange(len(interval)) + (self._after - 1 - self._last_row)[interval]

        columns: dict[Any, Any] = {}
        for name, column in part.frame.items():
            if name == roles.time:
                ticks = self.grid.boundary(period, self.grid.origins(part)[interval])
                columns[name] = _as_times(ticks, column.dtype)
            elif name == roles.end:
                columns[name] = column.take(self._last_of_spell[interval])
            elif name in roles.events:
                happened = np.zeros(len(interval), dtype=bool)
                happened[self._event_rows(roles.events.index(name))] = True
                columns[name] = pd.Series(happened)
            else:
                columns[name] = column.take(latest(_is_known(column), part.subject)[interval])
            columns[name].index = pd.RangeIndex(len(interval))
        if roles.period_weights is not None:
            unseen = self._unseen.reindex(pd.RangeIndex(len(interval)), fill_value=0.0)
            columns[roles.period_weights] = 1 - unseen
        return pd.DataFrame(columns, copy=False)

    def losses(self) -> Losses:
        """Count what the periods leave out."""
        part = self.part
        first_rows = np.flatnonzero(part.is_first)
        by_event = [self._event_rows(column) for column in range(len(self.roles.events))]
        has_gap = ~part.is_last & ~part.is_continued
        return Losses(
            periods=int(self._counts.sum()),
            subjects=len(first_rows),
            absent_subjects=len(first_rows) - len(np.unique(part.subject[self._counts > 0])),
            early_subjects=self.early_subjects,
            late_subjects=_count(self.begins[first_rows] % 1 > 0),
            events=part.events.sum(axis=0),
            events_at_entry=_count(part.at_entry[self._is_in_a_row]),
            unplaced_events=_count(part.events[~self._is_in_a_row]),
            merged_events=sum(len(rows) - len(np.unique(rows)) for rows in by_event),
            late_visits=part.late_visits,
            superseded_rows=_count(self._counts == 0),
            gaps=_count(has_gap),
            joins=_count(part.is_continued),
            cut_short=len(self._unseen),
            unseen=float(self._unseen.sum()),
            periods_with_events=len(self._rows_with_events),
        )

    @cached_property
    def _after(self) -> Ints:
        """The first period that begins at or after each interval's stop."""
        return np.ceil(self.ends).astype(np.int64)

    @cached_property
    def _counts(self) -> Ints:
        """The number of periods that begin in each interval."""
        return np.maximum(self._after - np.ceil(self.begins).astype(np.int64), 0)

    @cached_property
    def _last_row(self) -> Ints:
        """The last row of the table that begins before each interval's stop."""
        return np.cumsum(self._counts) - 1

    @cached_property
    def _is_in_a_row(self) -> Bools:
        """Whether each interval stops in a period that has a row, which is then its `_last_row`."""
        source = latest(self._counts > 0, self.part.subject)
        return np.asarray((self._counts[source] > 0) & (self._after[source] == self._after))

    @property
    def _last_of_spell(self) -> Ints:
        """The last interval of the unbroken follow-up that each one is part of."""
        lasts = np.flatnonzero(~self.part.is_continued)
        return lasts[np.searchsorted(lasts, np.arange(len(self.ends)))]

    def _event_rows(self, column: int) -> Ints:
        rows: Ints = self._last_row[self.part.events[:, column] & self._is_in_a_row]
        return rows

    @cached_property
    def _rows_with_events(self) -> Ints:
        return np.unique(self._last_row[self.part.events.any(axis=1) & self._is_in_a_row])

    @cached_property
    def _unseen(self) -> pd.Series:
        """By row, the share that was not seen of each period that has no event and is not whole."""
        resumes = np.where(self.part.is_last, np.inf, np.roll(self.begins, -1))
        unseen = np.minimum(resumes, self._after) - self.ends
        has_event = np.isin(self._last_row, self._rows_with_events)
        at = np.flatnonzero(self._is_in_a_row & (unseen > 0) & ~has_event)
        return pd.Series(unseen[at]).groupby(self._last_row[at]).sum()


def _postpone_after(row: int, part: Intervals, begins: Floats, ends: Floats) -> None:
    """Let none of the subject's later intervals begin or end before this one ends."""
    later = slice(row + 1, np.searchsorted(part.subject, part.subject[row], side="right"))
    begins[later] = np.maximum(begins[later], ends[row])
    ends[later] = np.maximum(ends[later], ends[row])


def _count(marked: Bools) -> int:
    return int(np.count_nonzero(marked))


def _is_known(column: pd.Series) -> Bools:
    """Tell which cells hold a value. Blank text holds none."""
    if column.dtype == "category" or pd.api.types.infer_dtype(column) == "string":
        return np.asarray(distinct(column)[0] >= 0)
    return np.asarray(column.notna())


def _as_times(ticks: Array, dtype: Any) -> pd.Series:
    """Return ticks as the kind of time that a column of this type holds."""
    if dtype.kind not in "mM":
        return pd.Series(ticks)
    times = pd.Series(ticks.astype(f"{dtype.kind}8[us]"))
    like = pd.Index(pd.Series([], dtype=dtype))
    if dtype.kind == "M" and pd.DatetimeIndex(like).tz is not None:
        times = times.dt.tz_localize("UTC").dt.tz_convert(pd.DatetimeIndex(like).tz)
    # A coarser unit might not hold the boundaries.
    return times.dt.as_unit("ns") if getattr(like, "unit", "") == "ns" else times
