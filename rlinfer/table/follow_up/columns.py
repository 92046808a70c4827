"""The columns that say who was followed, from when, until when, and with what events."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arguments import as_list
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.coding import distinct
from rlinfer.errors import RLInferError, nearest, shown
from rlinfer.files.text.periods import CODES
from rlinfer.formula.expression import Expression
from rlinfer.formula.names import Names
from rlinfer.table.columns.id_and_time import with_computed
from rlinfer.table.time.cells import ALL_SPELLINGS, parse_cells
from rlinfer.table.time.times import choose_spelling, try_spellings


@dataclass(frozen=True)
class Roles:
    """The names of the columns, as `person_periods` takes them."""

    id: Hashable
    time: Hashable
    end: Hashable
    events: tuple[Hashable, ...]
    period_weights: str | None = None

    @classmethod
    def checked(
        cls, columns: Sequence[Hashable], id: Hashable, time: Hashable, end: Hashable, event: Any
    ) -> "Roles":
        """Refuse a name that is no column, or that has two roles."""
        events = as_list(event)
        named = [("id", id), ("time", time), ("end", end), *(("event", name) for name in events)]
        roles: dict[Hashable, str] = {}
        for role, name in named:
            if name not in columns:
                fix = _fix_of_name(role, name, columns)
                raise RLInferError(f"The table has no column `{name}` for `{role}`. {fix}")
            if name in roles:
                raise RLInferError(
                    f"`{name}` is given as `{roles[name]}` and again as `{role}`. Each needs a "
                    "column of its own."
                )
            roles[name] = role
        return cls(id, time, end, tuple(events))

    def adding(self, period_weights: object, columns: Sequence[Hashable]) -> "Roles":
        """Take the name of any new column for the share of each period that was seen."""
        if period_weights is None:
            return self
        if not isinstance(period_weights, str) or period_weights in columns:
            raise RLInferError(
                '`period_weights` must be a name for a new column, such as "seen", that the table '
                f"does not have already, not {shown(period_weights)}."
            )
        return replace(self, period_weights=period_weights)


def _fix_of_name(role: str, name: Hashable, columns: Sequence[Hashable]) -> str:
    """Say what to write in place of something that is no column."""
    if role == "time" and name in (None, 0):
        return "If all subjects enter at time 0, add such a column, as with table.assign(start=0)."
    if role == "event" and any(sign in str(name) for sign in "=<>"):
        example = {"died": name}
        return f"Give a condition a name for its column, as in event={example}."
    return nearest(name, columns)


def with_named_events(table: Any, conditions: Mapping[Any, Any]) -> Any:
    """Add a column for each event that is given as a condition, such as ``status == 2``."""
    names = Names(table.columns)
    computed = {}
    for name, text in conditions.items():
        if not (isinstance(name, str) and isinstance(text, str)):
            raise RLInferError(
                '`event` must give each name a condition, as in {"died": "status == 2"}, not '
                f"{shown({name: text})}."
            )
        condition = Expression.parse(text, names, {}, f"the event `{name}`")
        is_of_one_row = [key.column in list(table) and not key.lag for key in condition.inputs]
        if not is_of_one_row or not all(is_of_one_row):
            raise RLInferError(
                f"The event `{name}` must be a condition on the columns of one row, such as "
                f'"status == 2", not {shown(text)}.'
            )
        computed[name] = with_computed(table, replace(condition, text=name), is_time=False)[name]
    return table.assign(**computed)


def with_native_times(frames: Partitions[pd.DataFrame], roles: Roles) -> Partitions[pd.DataFrame]:
    """Make `time` and `end` both numbers, both datetimes or both durations."""
    names = [roles.time, roles.end]
    frames = frames.view(partial(_unwrapped, names))
    by_part = frames.collect(lambda frame: [try_spellings(frame[name]) for name in names])
    trials = dict(zip(names, map(list, zip(*by_part, strict=True)), strict=True))

    # Either column may hold the date which shows that the day comes first.
    texts = [name for name in names if trials[name][0].failures is not None]
    others = [name for name in names if name not in texts]
    for alike in filter(None, (texts, others)):
        label = "` or `".join(map(str, alike))
        spelling = choose_spelling(label, [trial for name in alike for trial in trials[name]])
        if spelling in (*CODES, "period"):
            raise RLInferError(
                f"`{label}` holds codes for calendar periods, such as 202412 or 2024Q4, whose "
                "differences are not lengths of time. Convert them with pandas.to_datetime, or "
                "to the time since entry."
            )
        if spelling in ALL_SPELLINGS:
            frames = frames.view(partial(_parsed, alike, spelling))
    return frames


def kind_of_time(frame: pd.DataFrame, roles: Roles) -> str:
    """Name what `time` and `end` hold, or refuse them if they differ."""
    start = _kind(frame[roles.time].dtype)
    end = _kind(frame[roles.end].dtype)
    if start != end:
        raise RLInferError(
            f"`{roles.time}` holds {start} and `{roles.end}` holds {end}. They must be on one "
            "scale: make both dates, or both the time since the start of follow-up."
        )
    return start


def _kind(dtype: Any) -> str:
    if dtype.kind == "M":
        zone = pd.DatetimeIndex(pd.Series([], dtype=dtype)).tz
        return "dates" if zone is None else "dates with a time zone"
    return "durations" if dtype.kind == "m" else "numbers"


def _unwrapped(names: Sequence[Hashable], frame: pd.DataFrame) -> pd.DataFrame:
    """Replace categories by their values, and pandas' periods by their first moments."""
    frame = frame.reset_index(drop=True)
    for name in names:
        if isinstance(frame[name].dtype, pd.CategoricalDtype):
            frame[name] = np.asarray(frame[name])
        if isinstance(frame[name].dtype, pd.PeriodDtype):
            frame[name] = frame[name].dt.to_timestamp()
    return frame


def _parsed(names: Sequence[Hashable], spelling: str, frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name in names:
        codes, cells = distinct(frame[name])
        times = parse_cells(cells, spelling)
        if isinstance(times, pd.DatetimeIndex):
            times = times.tz_localize(None)
        frame[name] = pd.Series(times).reindex(codes).to_numpy()
    return frame
