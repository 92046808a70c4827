"""`person_periods`, which gives a cohort one row for each subject and period."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from rlinfer import limits
from rlinfer.data.chunks.partitions import DaskPartitions, Partitions
from rlinfer.data.frames import as_frame, as_table, is_dask
from rlinfer.data.sample import add_up
from rlinfer.errors import RLInferError, shown, warn
from rlinfer.progress import with_clock
from rlinfer.table.follow_up.columns import (
    Roles,
    kind_of_time,
    with_named_events,
    with_native_times,
)
from rlinfer.table.follow_up.cutting import Cut
from rlinfer.table.follow_up.grid import choose_grid
from rlinfer.table.follow_up.intervals import read_intervals
from rlinfer.table.partitioning import by_subject
from rlinfer.table.time.times import read_times


@with_clock("Cutting into periods")
def person_periods(
    visits: Any,
    *,
    id: Hashable,
    time: Hashable,
    end: Hashable,
    event: Hashable | Sequence[Hashable] | Mapping[str, str],
    every: Any,
    origin: Any = "auto",
    period_weights: str | None = None,
) -> Any:
    """Cut a cohort's visits, or its start–stop rows, into periods of equal length.

    A period has a row if its subject was being followed when it began. The row holds each column's
    latest value at that moment, and whether the event happened by the period's end. So values are
    carried forward and never back, and an event counts however long ago the last visit was.

    Parameters
    ----------
    visits : pandas, Polars, pyarrow or Dask table
        The rows, in any order. They are visits if each subject has one `end`, and otherwise
        start–stop rows. The table is not modified.
    id : str
        The column that names the subjects.
    time : str
        The time of the visit, or the start of the row: numbers, dates or durations. A subject
        enters at its first.
    end : str
        The subject's end of follow-up, or the stop of the row, on the same scale.
    event : str, list of str or dict
        The columns that say whether something happened at `end`. A dict makes such columns from
        conditions, as ``{"died": "status == 2"}`` does.
    every : number, str, timedelta or DateOffset
        The length of a period: a number in the unit of `time`, a duration such as ``"30D"``, or
        for dates a part of the calendar such as ``"3 months"``.
    origin : "auto", "entry" or a time, default "auto"
        When the first period begins, or ``"entry"`` for each subject's own first time. Earlier
        rows only supply values. By default it is time 0, or a later time at which most subjects
        enter. Dates on which subjects enter one by one are counted from each entry.
    period_weights : str, optional
        A name for one more column, with the share of each period that was seen, or 1 if it has an
        event. Pass the same to `fit`, and a period that censoring cut short counts for its share,
        as in an actuarial life table. Otherwise it counts whole.

    Returns
    -------
    pandas.DataFrame, or a Dask DataFrame if `visits` is one
        The same columns, by subject and time. `time` is the period's start, each `event` is true
        only in its own period, and `end` is when the subject's unbroken follow-up ends. In a
        pandas table, ``attrs["notes"]`` counts what happened at the periods' edges.

    Raises
    ------
    RLInferError
        If an event comes before entry, if intervals overlap, if a time or an event is missing, or
        if the periods would not fit in memory.

    Warns
    -----
    RLInferWarning
        If a subject, an event or a visit is left out; or if the periods are so long that to count
        whole those that censoring cut short would bias the risks.

    See Also
    --------
    fit : Estimate risks from the periods, with `terminal` and a `horizon`.
    to_long : Reshape a table that has a column for each time.

    Examples
    --------
    >>> import pandas as pd
    >>> import rlinfer as rl
    >>> visits = pd.DataFrame(
    ...     {"id": 7, "day": [0, 40], "marker": [1.5, 2.5], "until": 100, "died": True}
    ... )
    >>> rl.person_periods(visits, id="id", time="day", end="until", event="died", every=30)
       id  day  marker  until   died
    0   7    0     1.5    100  False
    1   7   30     1.5    100  False
    2   7   60     2.5    100  False
    3   7   90     2.5    100   True
    """
    # 1. Give the columns their roles, and read the times.
    table = as_table(visits, "visits") if is_dask(visits) else as_frame(visits, "visits")
    if len(table) == 0:
        raise RLInferError("`visits` has no rows.")
    if isinstance(event, Mapping):
        table = with_named_events(table, event)
    roles = Roles.checked(list(table.columns), id, time, end, event)
    roles = roles.adding(period_weights, list(table.columns))
    frames = with_native_times(by_subject(table, list(table.columns), id), roles)
    kind, zone = frames.collect(partial(_scale, roles))[0]

    # 2. Find each subject's intervals, and lay them on the grid of periods.
    intervals = read_intervals(frames, roles)
    grid = choose_grid(intervals, kind, zone, every, origin)
    cuts = intervals.view(partial(Cut.of, roles, grid))
    _refuse_too_many(cuts, every)

    # 3. Account for what the periods leave out, and make their rows.
    losses = add_up(cuts.collect(Cut.losses))
    if not losses.periods:
        raise RLInferError(
            f"No subject was being followed at the start of any period. Check `{time}` and "
            f'`{end}`, shorten `every`, or pass origin="entry".'
        )
    for doubt in losses.doubts(roles, has_origin=str(origin) != "auto"):
        warn(doubt)
    if isinstance(cuts, DaskPartitions):
        return cuts.as_dask_table(Cut.table)
    (periods,) = cuts.collect(Cut.table)
    notes = [*table.attrs.get("notes", ()), *losses.notes(roles)]
    periods.attrs = {**table.attrs, "notes": notes}
    return periods


def _scale(roles: Roles, frame: pd.DataFrame) -> tuple[str, Any]:
    """Return the kind of the times, and their zone if they have one."""
    return kind_of_time(frame, roles), read_times(frame[roles.time].iloc[:0]).zone


def _refuse_too_many(cuts: Partitions[Cut], every: Any) -> None:
    """Refuse periods that would not fit in memory. On Dask, each partition must fit by itself."""
    periods, needed = max(cuts.collect(Cut.size))
    if needed <= limits.MEMORY_TAKEN_FOR_GRANTED:
        return
    room = limits.memory_left()
    if needed > room:
        raise RLInferError(
            f"With every={shown(every)} there would be {periods:.3g} rows, which need "
            f"{needed / 1e9:.3g} GB of memory, and there is room for {room / 1e9:,.1f} GB. Make "
            "`every` longer, and check that it is in the unit of the times and that no end of "
            "follow-up is a code for a missing one."
        )
