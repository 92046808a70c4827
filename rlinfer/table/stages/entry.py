"""The times of the stages, and the stage at which each subject enters.

In a cohort timed from a common origin, someone first seen in period 3 joins the risk set of
period 3: that is late entry, or left truncation. Timed by the calendar, each subject's first row
is its first stage. One rule tells the two apart, for stages and for the periods of a risk.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rlinfer import limits
from rlinfer.arrays import Array, Ints
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.sample import add_up
from rlinfer.errors import counted
from rlinfer.formula.roles import Formula
from rlinfer.table.columns.coded import CodedTable
from rlinfer.table.faults import Doubt
from rlinfer.table.layout import Layout
from rlinfer.table.rows import Rows
from rlinfer.table.stages.time_scale import TimeScale, scale_of_events
from rlinfer.table.time.clock import Clock
from rlinfer.table.timeline import ENTRY, Timeline

# On a grid of stages, more gaps than this share of the steps show that the grid is wrong.
_MAX_GAPS = 0.25
# Steps that are even may differ by this factor, as calendar months do.
_UNEVEN = 1.13
# A cohort mostly has this share of its subjects from the start, and a log in its later half.
_FAIR_SHARE = 0.2


def clock_of_stages(rows: Partitions[Rows], can_end: bool) -> Clock:
    """Choose the clock for stages, which may lie any time apart.

    A missed stage shows as a gap only if the subjects share their times. `can_end` says that there
    are terminal events.
    """
    in_order = Clock("each subject's rows are its stages, in the order of time")
    grid = _shared_times(rows, can_end)
    if not grid:
        return in_order
    shared = Clock(f"the {counted(len(grid), 'time')} that subjects share", grid=grid)

    def gaps_and_joins(part: Rows) -> Ints:
        assert part.times is not None
        return np.bincount(shared.joins(part.times)[part.same_subject], minlength=2)

    gaps, joins = add_up(rows.collect(gaps_and_joins))
    return shared if gaps <= _MAX_GAPS * (gaps + joins) else in_order


@dataclass(frozen=True)
class Entry:
    """The stage at which the subjects enter.

    Attributes
    ----------
    late : int
        The number of subjects that are first seen after the earliest time.
    times : tuple of float
        The stages' times, if those subjects enter at the stage of their first time. It is empty
        if everyone starts at the first stage.
    step : float or None
        The time between stages, if it is regular.
    is_doubtful : bool
        Whether they were started at the first stage, though it may have been late entry.
    is_shown : bool
        Whether the terminal events showed which clock they follow.
    """

    late: int = 0
    times: tuple[float, ...] = ()
    step: float | None = None
    is_doubtful: bool = False
    is_shown: bool = False

    @classmethod
    def of(cls, rows: Partitions[Rows], clock: Clock, layout: Layout) -> "Entry":
        """Decide whether subjects enter late."""
        if not all(rows.collect(lambda part: part.times is not None)):
            return cls()
        origin = min(rows.collect(lambda part: min(_first_times(part), default=np.inf)))

        def counts(part: Rows) -> list[int]:
            assert part.times is not None
            first = _first_times(part)
            return [len(first), int(np.count_nonzero(first > origin)), part.times.is_date]

        subjects, late, has_dates = add_up(rows.collect(counts))
        if not late:
            return cls()
        can_end = layout.terminal is not None
        times = _shared_times(rows, can_end) if clock.step else clock.grid
        # Times since an origin start at 0, 1 or one step. On any other scale, entering late is the
        # exception.
        if not times or not (origin in (0, 1, clock.step) or late < subjects / 2):
            own = cls(late, is_doubtful=bool(times) or (can_end and not has_dates))
            if layout.counts_periods and clock.step and not has_dates:
                return own._unless_by_age(rows, subjects, clock.step, layout.terminal)
            return own
        shared = cls(late, times=times, step=clock.step)
        return shared._unless_a_log(rows, subjects, layout.terminal) if can_end else shared

    def _unless_by_age(
        self, rows: Partitions[Rows], subjects: int, step: float, terminal: Hashable
    ) -> "Entry":
        """Keep each subject's own start, unless the events follow a scale such as age.

        Nobody need have been followed along all of it.
        """
        times = _distinct_times(rows)
        if not np.allclose(np.diff(times), step):
            return self
        shared = Entry(self.late, times=tuple(times.tolist()), step=step)
        shared = shared._unless_a_log(rows, subjects, terminal)
        return shared if shared.times and shared.is_shown else self

    def _unless_a_log(self, rows: Partitions[Rows], subjects: int, terminal: Hashable) -> "Entry":
        """Keep this late entry, unless the table is a log that also numbers its days from 0."""
        middle = (self.times[0] + self.times[-1]) / 2
        latest = sum(rows.collect(lambda part: np.count_nonzero(_first_times(part) > middle)))
        starts_thin = subjects - self.late < _FAIR_SHARE * subjects
        if starts_thin and latest >= _FAIR_SHARE * subjects:
            return Entry(self.late, is_doubtful=True)
        scale = scale_of_events(rows, self.stages, terminal)
        if scale is TimeScale.SHARED:
            return replace(self, is_shown=True)
        if scale is TimeScale.OWN:
            return Entry(self.late, is_shown=True)
        return Entry(self.late, is_doubtful=True) if starts_thin else self

    def stages(self, rows: Rows) -> Ints:
        """Return, on each row, the stage from 0 that its time would be."""
        if not self.times:
            return np.zeros(len(rows), dtype=int)
        assert rows.times is not None
        if self.step is None:
            return np.searchsorted(self.times, rows.times.ticks)
        return np.asarray(np.round((rows.times.ticks - self.times[0]) / self.step), dtype=int)

    def describe(self, time: object) -> str:
        """Say where the late subjects were put. `time` is the name of the time column."""
        text = f"{counted(self.late, 'subject')} first seen at a later {time} "
        text += "joined the others at that time" if self.times else "started from the first step"
        if self.is_shown:
            clock = time if self.times else "the time since each one's first row"
            text += f", since the terminal events follow {clock}"
        return text

    def remarks(self, time: object, step: str = "stage") -> list[Doubt]:
        """Say so if subjects entered late. `time` is the name of the time column."""
        if not self.times:
            return []
        text = (
            f"Late entry: {counted(self.late, 'subject')} first seen at a later `{time}` joined "
            f"the {step} of that time, and the value is for those seen from the start. To count "
            f"the {step}s from each subject's own first row, subtract its first `{time}`."
        )
        return [("entry", text)]

    def doubts(self, time: object) -> list[Doubt]:
        """Warn if subjects may have entered late, and were not read so."""
        if not self.is_doubtful:
            return []
        text = (
            f"Late entry: subjects start at different values of `{time}`, and the stages were "
            "counted from each one's own first row. If that is what you mean, subtract each "
            f"subject's first `{time}` to confirm it. If they entered late on a common scale, such "
            f"as age, leave `stationary` out, put `{time}` in the state, and give a `horizon` and "
            "the states at its start as `reference`."
        )
        return [("entry", text)]


def with_late_entry(
    table: CodedTable, formula: Formula, layout: Layout, clock: Clock
) -> tuple[CodedTable, Entry]:
    """Let a cohort enter late at its periods, where the table is not read by stage.

    If the time is in the state, that says where each subject stands, and nothing is added.
    """
    has_time = any(key.column == formula.time for key in formula.state_inputs)
    if not layout.counts_periods or has_time:
        return table, Entry()
    entry = Entry.of(table.rows, clock, layout)
    if not entry.times:
        return table, entry

    def entered(part: Rows) -> Rows:
        # A subject's later episodes begin afresh.
        line = Timeline(part, clock, layout)
        at_first_rows = np.where(line.same_subject, 0.0, entry.stages(part))
        return part.with_columns({ENTRY: at_first_rows[line.latest(~line.same_episode)]})

    (remark,) = entry.remarks(formula.time, "period")
    return table.remarked(table.rows.map(entered), *remark), entry


def _first_times(part: Rows) -> Array:
    assert part.times is not None
    first: Array = part.times.ticks[part.position == 0]
    return first


def _distinct_times(rows: Partitions[Rows]) -> Array:
    def times(part: Rows) -> Array:
        assert part.times is not None
        return np.asarray(pd.unique(part.times.ticks)[: limits.HORIZON])

    return np.unique(np.concatenate(rows.collect(times)))


def _shared_times(rows: Partitions[Rows], can_end: bool) -> tuple[float, ...]:
    """Return the distinct times, if some subject was seen at all of them.

    In a cohort whose process `can_end`, the last survivor may well have entered late. It is then
    enough that the times are evenly spaced, and that some subject was seen at half of them.
    """
    grid = _distinct_times(rows)
    longest = max(rows.collect(lambda part: np.bincount(part.subject, minlength=1).max()))
    if len(grid) <= longest:
        return tuple(grid.tolist())
    steps = np.diff(grid)
    is_even = steps.max() <= _UNEVEN * steps.min()
    return tuple(grid.tolist()) if can_end and is_even and len(grid) <= 2 * longest else ()
