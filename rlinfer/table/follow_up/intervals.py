"""Each subject's follow-up as intervals (start, stop], whichever way the table gives it.

Start–stop rows are such intervals already. A visit's interval runs to the next visit, and the last
one's to the end of follow-up. An event happens at the stop of its interval.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.coding import TRUTH, as_number, distinct, in_order
from rlinfer.data.runs import run_firsts
from rlinfer.errors import shown
from rlinfer.formula.names import quoted
from rlinfer.table.faults import Fault, checked_map
from rlinfer.table.follow_up.columns import Roles
from rlinfer.table.time.times import read_times

# Times that differ by no more than so many roundings of their type are the same.
_ROUNDINGS = 4
# Sums of fractions, and numbers that were written as text, are less exact than their type.
_FINEST_PRECISION = 1e-14
_FILL = (
    "Fill in those cells, or the ones that its condition reads. Where there was no event, put "
    "false or a code for none."
)


@dataclass(frozen=True)
class Intervals:
    """The n rows of some subjects, in the order of subject and time.

    Attributes
    ----------
    frame : DataFrame
        The rows.
    subject : int array of shape (n,)
        The number of each row's subject.
    start, stop : arrays of shape (n,)
        The ends of each row's interval. Datetimes and durations count microseconds.
    has_stop : bool array of shape (n,)
        Whether the row gave its `stop`. A visit may leave that to the subject's other rows.
    flags : float array of shape (n, events)
        Whether each event happened at `stop`: 1, 0 or NaN for a blank.
    precision : float
        The relative difference within which two times are the same.
    late_visits : int
        The number of visits that were left out because they came after the end of follow-up.
    """

    frame: pd.DataFrame
    subject: Ints
    start: Array
    stop: Array
    has_stop: Bools
    flags: Floats
    precision: float
    late_visits: int = 0

    @cached_property
    def is_first(self) -> Bools:
        """Whether each row is its subject's first."""
        return np.asarray(np.diff(self.subject, prepend=-1) != 0)

    @property
    def is_last(self) -> Bools:
        """Whether each row is its subject's last."""
        return np.roll(self.is_first, -1)

    @property
    def is_continued(self) -> Bools:
        """Whether the subject's next interval starts where each one stops."""
        return np.asarray(~self.is_last & (np.roll(self.start, -1) == self.stop))

    @property
    def events(self) -> Bools:
        """Whether each event happened at each row's stop."""
        return np.asarray(self.flags == 1)

    @cached_property
    def at_entry(self) -> Bools:
        """Whether each event happened at the very start of a spell of unbroken follow-up."""
        enters = ~np.roll(self.is_continued, 1)
        entry = self.start[latest(enters, self.subject)]
        return np.asarray(self.events & (self.stop == entry)[:, None])

    def is_near(self, one: Array, other: Array) -> Bools:
        """Tell whether two times differ by rounding alone."""
        return np.asarray(np.abs(one - other) <= self.precision * np.abs(one))

    def take(self, rows: Ints) -> "Intervals":
        """Return the rows at these positions."""
        return replace(
            self,
            frame=self.frame.take(rows),
            subject=self.subject[rows],
            start=self.start[rows],
            stop=self.stop[rows],
            has_stop=self.has_stop[rows],
            flags=self.flags[rows],
        )


def read_intervals(frames: Partitions[pd.DataFrame], roles: Roles) -> Partitions[Intervals]:
    """Sort the rows, decide whether they are visits or start–stop rows, and check them."""
    parts = checked_map(frames, partial(_sorted, roles))
    has_false = np.any(parts.collect(lambda part: (part.flags == 0).any(axis=0)), axis=0)
    # A column that is never false, such as one of "Y" and blanks, is false where it is blank.
    parts = parts.view(partial(_with_blanks_as_false, ~has_false))
    are_visits = not any(parts.collect(_has_several_stops))
    return checked_map(parts, partial(_of_visits if are_visits else _of_start_stop_rows, roles))


def latest(marked: Bools, subject: Ints) -> Ints:
    """Return each row's latest `marked` row of the same subject, or the row itself if none is."""
    rows = np.arange(len(marked))
    found = np.maximum.accumulate(np.where(marked, rows, -1))
    return np.where(found >= run_firsts(subject), found, rows)


def _sorted(roles: Roles, frame: pd.DataFrame) -> tuple[Intervals, list[Fault | None]]:
    """Read one partition's ids, times and events, and put its rows in order."""
    codes, ids = distinct(frame[roles.id])
    ranks = pd.Index(in_order(ids), dtype=object, tupleize_cols=False).get_indexer(ids)
    subject = np.append(ranks, -1)[codes]
    start = read_times(frame[roles.time])
    stop = read_times(frame[roles.end])
    flags = np.zeros((len(frame), len(roles.events)))
    for column, name in enumerate(roles.events):
        flags[:, column] = _truths(frame[name])

    fault = partial(_fault, frame, roles)
    unplaced = "Fill in those cells, or remove the rows."
    faults = [
        fault(subject < 0, f"`{roles.id}` is missing in", unplaced),
        fault(~start.known, f"`{roles.time}` is missing in", unplaced),
        fault(
            np.isinf(start.ticks) | np.isinf(stop.ticks),
            f"`{roles.time}` or `{roles.end}` is infinite in",
            "Give the time at which observation stopped.",
        ),
    ]
    for name, values in zip(roles.events, flags.T, strict=True):
        labels = [cell for cell in frame[name][values < 0].head(1) if isinstance(cell, str)]
        example = {"died": f"{quoted(name)} == {labels[0] if labels else 2!r}"}
        fix = f"Use True and False, or name each event by its code, as in event={example}."
        faults.append(fault(values < 0, f"`{name}` is neither true nor false in", fix, name))

    precision = max(_precision(frame[roles.time].dtype), _precision(frame[roles.end].dtype))
    rows = Intervals(frame, subject, start.ticks, stop.ticks, stop.known, flags, precision)
    return rows.take(np.lexsort((stop.ticks, start.ticks, subject))), faults


def _truths(column: pd.Series) -> Floats:
    """Read true as 1, false as 0, a blank as NaN, and anything else as −1."""

    def truth(cell: object) -> float:
        number = TRUTH.get(cell.strip().lower()) if isinstance(cell, str) else as_number(cell)
        return number if number is not None and number in (0, 1) else -1.0

    codes, cells = distinct(column)
    return np.array([*map(truth, cells), np.nan])[codes]


def _precision(dtype: np.dtype) -> float:
    if dtype.kind != "f":
        return 0.0
    rounding = float(np.finfo(f"f{dtype.itemsize}").eps)
    return max(_ROUNDINGS * rounding, _FINEST_PRECISION)


def _with_blanks_as_false(columns: Bools, part: Intervals) -> Intervals:
    return replace(part, flags=np.where(columns & np.isnan(part.flags), 0.0, part.flags))


def _has_several_stops(part: Intervals) -> bool:
    """Tell whether some subject's rows give different ends."""
    subject = part.subject[part.has_stop]
    stop = part.stop[part.has_stop]
    return bool(((subject[1:] == subject[:-1]) & ~part.is_near(stop[1:], stop[:-1])).any())


def _of_visits(roles: Roles, part: Intervals) -> tuple[Intervals, list[Fault | None]]:
    """Let each visit last until the next, and put the subject's events at the end of the last."""
    fault = partial(_fault, part.frame, roles)
    last = np.flatnonzero(part.is_last)[np.cumsum(part.is_first) - 1]
    giving_end = latest(part.has_stop, part.subject)[last]
    end = part.stop[giving_end]
    end = np.where(part.is_near(end, part.start), part.start, end)
    faults = [
        fault(
            ~part.has_stop[giving_end],
            f"`{roles.end}` is missing for the whole subject in",
            "Give the time of the subject's event, or else the last time that it was seen.",
        ),
        fault(
            ~part.is_first & (part.start == np.roll(part.start, 1)),
            "A subject has two visits at one time in",
            "Combine them, or keep the one that counts.",
        ),
    ]

    flags = np.zeros_like(part.flags)
    for column, name in enumerate(roles.events):
        own = part.flags[:, column]
        flags[:, column] = own[latest(~np.isnan(own), part.subject)[last]]
        is_contradicted = np.isin(part.subject, part.subject[own == 0])
        faults += [
            fault(np.isnan(flags[:, column]), f"`{name}` is missing for the subject in", _FILL),
            fault(
                (own == 1) & is_contradicted & ~part.is_last,
                f"`{name}` is true at some of a subject's visits but not at others, in",
                f"Visits have one `{roles.end}`, and the event is what happened then: mark it on "
                "all of the subject's rows, or on the last alone. For events at other times, give "
                "start–stop rows.",
            ),
        ]
    faults.append(_before_entry(roles, part, part.is_first & (end < part.start)))

    frame = part.frame.copy(deep=False)
    frame[roles.end] = frame[roles.end].array.take(giving_end)
    is_followed = part.start <= end
    visits = replace(part, frame=frame, stop=end, flags=flags).take(np.flatnonzero(is_followed))
    intervals = replace(
        visits,
        stop=np.where(visits.is_last, visits.stop, np.roll(visits.start, -1)),
        flags=visits.flags * visits.is_last[:, None],
        late_visits=int(np.count_nonzero(~is_followed)),
    )
    return intervals, faults


def _of_start_stop_rows(roles: Roles, part: Intervals) -> tuple[Intervals, list[Fault | None]]:
    """Close the cracks that rounding left between intervals, and refuse any that overlap."""
    stop = np.where(part.is_near(part.stop, part.start), part.start, part.stop)
    following = np.roll(part.start, -1)
    stop = np.where(~part.is_last & part.is_near(stop, following), following, stop)
    intervals = replace(part, stop=stop)

    fault = partial(_fault, part.frame, roles)
    reading = f"`{roles.end}` differs within subjects, so the rows were read as start–stop rows."
    faults = [
        fault(~part.has_stop, f"`{roles.end}` is missing in", f"{reading} Give each its stop."),
        _before_entry(roles, part, stop < part.start),
        fault(
            ~part.is_last & (stop > following),
            "An interval overlaps the subject's next in",
            f"{reading} Each must stop by the time that the next starts. If they are visits, give "
            f"each subject one `{roles.end}`.",
        ),
    ]
    for name, values in zip(roles.events, part.flags.T, strict=True):
        faults.append(fault(np.isnan(values), f"`{name}` is missing in", _FILL))
    return intervals, faults


def _before_entry(roles: Roles, part: Intervals, marked: Bools) -> Fault | None:
    return _fault(
        part.frame,
        roles,
        marked,
        "Follow-up ends before entry in",
        f"`{roles.end}`, and so any event, must not come before `{roles.time}`. Correct the times, "
        "or leave out the subjects who were never at risk.",
    )


def _fault(
    frame: pd.DataFrame, roles: Roles, marked: Bools, problem: str, fix: str, *others: Hashable
) -> Fault | None:
    """Describe the `marked` rows by the first one's id, times and any `others` of its cells."""
    if not marked.any():
        return None
    row = int(np.argmax(marked))
    cells = {name: frame[name].iloc[row] for name in (roles.id, roles.time, roles.end, *others)}
    example = ", ".join(f"{name} {_spelt(cell)}" for name, cell in cells.items())
    return Fault(problem, fix, int(np.count_nonzero(marked)), example, rank=example)


def _spelt(cell: object) -> str:
    return shown(cell) if isinstance(cell, str) else str(cell).removesuffix(" 00:00:00")
