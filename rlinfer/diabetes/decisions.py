"""From events to a trajectory table, with one row for each decision."""

import datetime
import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlinfer.arguments import number_in, one_of
from rlinfer.arrays import Floats
from rlinfer.diabetes import time_intervals
from rlinfer.diabetes.cleaning import FaultTally, usable
from rlinfer.diabetes.events import MG_DL_PER_UNIT, checked
from rlinfer.diabetes.reward import glycemic_index
from rlinfer.errors import RLInferError, shown
from rlinfer.reports import Cell, Reported, Summary, Table, count

STATE = ["glucose", "carbs", "basal"]
COLUMNS = ["patient", "time", *STATE, "dose", "bolus", "reward"]
INTERVAL = "interval"
"""The report's `kind` where it counts intervals of time, and not records."""

_MINUTE = pd.Timedelta(minutes=1)
_DAY_MINUTES = 24 * 60
_LOGS = ["glucose", "bolus", "meal", "basal"]
_LOG_OF_KIND = {
    "glucose": "glucose",
    "bolus": "bolus",
    "meal": "meal",
    "basal": "basal",
    "temp_basal": "basal",
    "basal_injection": "basal",
}
# Why an interval is a gap, by the first of these that it lacks.
_UNKNOWN = {
    "glucose": "too few glucose readings",
    "dose": "bolus doses not known",
    "carbs": "carbohydrates not known",
    "basal": "basal rate not known",
}


@dataclass(frozen=True)
class DecisionOptions:
    """The checked options of `trajectories`. Durations are in minutes, as is the time `origin`."""

    interval: float
    origin: float
    decay: float
    threshold: float
    coverage: float
    silence: float


@dataclass(frozen=True, repr=False, eq=False)
class Trajectories(Reported):
    """A trajectory table, with an account of the records behind it.

    Attributes
    ----------
    table : pandas.DataFrame
        One row for each decision: patient, time, the state (glucose, carbs, basal), the dose that
        followed, the action (bolus) and the reward.
    report : pandas.DataFrame
        How many records and intervals were dropped or mended, by patient, kind and problem.
    records : pandas.DataFrame
        How many records each patient's glucose, bolus, meal and basal logs held.
    settings : DecisionOptions
        The options that the table was made with.

    Examples
    --------
    Glucose readings alone give no decision, and the report says why:

    >>> times = pd.date_range("2024-01-01 05:00", periods=72, freq="5min")
    >>> events = pd.DataFrame({"patient": 1, "time": times, "kind": "glucose", "value": 170})
    >>> trajectories(events).report[["problem", "outcome", "count"]]
                     problem outcome  count
    0  bolus doses not known   a gap      2
    """

    table: pd.DataFrame
    report: pd.DataFrame
    records: pd.DataFrame
    settings: DecisionOptions

    def facts(self) -> list[tuple[str, str]]:
        """Describe the state, action and reward in words.

        Returns
        -------
        list of (str, str)
            Each of the three, with its definition under the options that were used.

        Examples
        --------
        >>> times = pd.date_range("2024-01-01 05:00", periods=72, freq="5min")
        >>> events = pd.DataFrame({"patient": 1, "time": times, "kind": "glucose", "value": 170})
        >>> dict(trajectories(events, interval="2h").facts())["Reward"]
        'index of glycemic control of the mean glucose in the next 2 h'
        """
        settings = self.settings
        hours = f"{settings.interval / 60:g} h"
        return [
            (
                "State",
                f"mean glucose, carbohydrates (× {settings.decay:g} for each 5 min) and mean basal "
                f"rate over the last {hours}",
            ),
            (
                "Action",
                f"more than {settings.threshold:g} U of bolus insulin in the next {hours}; basal "
                "insulin is not counted",
            ),
            ("Reward", f"index of glycemic control of the mean glucose in the next {hours}"),
        ]

    def losses(self) -> Table:
        """Tabulate what was dropped or mended, over all patients.

        Returns
        -------
        rlinfer.reports.Table
            The counts of `report`, added up for each kind of record and problem.

        Examples
        --------
        >>> times = pd.date_range("2024-01-01 05:00", periods=72, freq="5min")
        >>> events = pd.DataFrame({"patient": 1, "time": times, "kind": "glucose", "value": 170})
        >>> losses = trajectories(pd.concat([events, events[:5]])).losses()
        >>> losses.rows[0][:3]
        ['glucose', 'an exact repeat', 'dropped']
        """
        totals = self.report.groupby(["kind", "problem", "outcome"])["count"].sum()
        rows = [[*labels, count(total)] for labels, total in totals.items()]
        return Table("Dropped or mended", ["record", "problem", "outcome", "count"], rows)

    def summary(self) -> Summary:
        """Account for the records of every patient.

        Returns
        -------
        rlinfer.reports.Summary
            The definitions, each patient's numbers of records and rows, and the `losses`.

        Examples
        --------
        >>> times = pd.date_range("2024-01-01 05:00", periods=72, freq="5min")
        >>> events = pd.DataFrame({"patient": 1, "time": times, "kind": "glucose", "value": 170})
        >>> [table.title for table in trajectories(events).summary().tables]
        ['Records read, and rows made', 'Dropped or mended']
        """
        decisions = self.table.groupby("patient").size().to_dict()
        rows: list[list[Cell]] = [
            [str(patient), *map(count, logs), count(decisions.get(patient, 0))]
            for patient, logs in self.records.iterrows()
        ]
        read = Table(
            "Records read, and rows made", ["patient", *self.records.columns, "rows"], rows
        )
        tables = [read, self.losses()] if len(self.report) else [read]
        return Summary("Trajectories from device logs", self.facts(), tables)


def trajectories(
    events: pd.DataFrame,
    *,
    interval: str | datetime.timedelta = "3h",
    decay: float = 0.9,
    threshold: float = 1.0,
    unit: str = "mg/dL",
    origin: str = "8:00",
    min_coverage: float = 0.5,
    max_silence: str | datetime.timedelta = "36h",
) -> Trajectories:
    """Turn device logs into one row for each decision.

    A row's state comes from the interval that ends at its time, and its action and reward from the
    interval that begins there. A row that cannot be known is left out, which breaks the trajectory.

    Parameters
    ----------
    events : pandas.DataFrame
        The columns patient, time, kind, value and optionally end. The kinds are glucose, bolus (U,
        spread until its end), meal (g), basal (U/h), temp_basal (U/h until its end) and
        basal_injection (U).
    interval : str or timedelta, default "3h"
        The time between decisions. It must divide a day.
    decay : float, default 0.9
        What is left of a meal's carbohydrates after five minutes.
    threshold : float, default 1.0
        The action is 1 if an interval's boluses sum to more than this many units.
    unit : {"mg/dL", "mmol/L"}
        The unit of glucose in `events`. The table is always in mg/dL, as the readers are.
    origin : str, default "8:00"
        A time of day at which an interval begins.
    min_coverage : float, default 0.5
        The share of an interval's quarter-hours that must have a glucose reading.
    max_silence : str or timedelta, default "36h"
        A log of boluses, meals or injections that is silent for longer is taken as not kept.

    Returns
    -------
    Trajectories
        With ``table``, ``report`` and ``summary()``.

    References
    ----------
    Shi, Zhang, Lu and Song (2022). Statistical inference of the value function for reinforcement
    learning in infinite-horizon settings. Journal of the Royal Statistical Society, Series B,
    84(3).

    Examples
    --------
    >>> times = pd.date_range("2024-01-01 05:00", "2024-01-01 10:55", freq="5min")
    >>> events = pd.DataFrame(
    ...     [(1, time, "glucose", 170.0) for time in times]
    ...     + [(1, times[0], "basal", 0.8), (1, times[35], "meal", 50), (1, times[36], "bolus", 4)],
    ...     columns=["patient", "time", "kind", "value"],
    ... )
    >>> trajectories(events).table.drop(columns="time").round(2)
       patient  glucose  carbs  basal  dose  bolus  reward
    0        1    170.0   45.0    0.8   4.0      1   -3.29
    1        1    170.0    0.0    0.8   NaN   <NA>     NaN
    """
    settings = DecisionOptions(
        interval=_minutes("interval", interval),
        origin=minute_of_day("origin", origin),
        decay=number_in("decay", decay, 0, 1, "(]"),
        threshold=number_in("threshold", threshold, 0, math.inf, "[)"),
        coverage=number_in("min_coverage", min_coverage, 0, 1, "(]"),
        silence=_minutes("max_silence", max_silence),
    )
    if _DAY_MINUTES % settings.interval or settings.interval % 1:
        raise RLInferError(
            f"`interval` must divide a day into whole minutes, like '3h', not {shown(interval)}."
        )
    events = checked(events, one_of("unit", unit, MG_DL_PER_UNIT))
    tally = FaultTally()
    by_patient = usable(events, tally).groupby("patient")
    parts = [_decisions(own_events, settings, tally) for _, own_events in by_patient]
    parts = [part for part in parts if len(part)]
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=COLUMNS)
    return Trajectories(
        table, report=tally.table(), records=_count_records(events), settings=settings
    )


def minute_of_day(name: str, clock: object) -> int:
    """Read the argument `name`, a time of day such as "8:00", as minutes after midnight."""
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", str(clock).strip())
    if match is None:
        raise RLInferError(f"`{name}` must be a time of day such as '14:00', not {shown(clock)}.")
    return 60 * int(match[1]) + int(match[2])


def _minutes(name: str, duration: str | datetime.timedelta) -> float:
    """Read the argument `name`, a duration such as "3h", as minutes."""
    try:
        minutes = float(pd.Timedelta(duration) / _MINUTE)
    except (ValueError, TypeError, OverflowError):
        minutes = math.nan
    if not minutes >= 1:
        raise RLInferError(f"`{name}` must be a duration such as '3h', not {shown(duration)}.")
    return minutes


def _count_records(events: pd.DataFrame) -> pd.DataFrame:
    """Count the records of each patient (rows) in each log (columns)."""
    logs = events["kind"].map(_LOG_OF_KIND)
    counts = events.groupby(["patient", logs]).size().unstack(fill_value=0)
    return counts.reindex(columns=_LOGS, fill_value=0).rename_axis(columns=None)


def _decisions(events: pd.DataFrame, settings: DecisionOptions, tally: FaultTally) -> pd.DataFrame:
    """Make one patient's rows, from usable events in order of time."""
    # Times become minutes since a moment at which an interval begins.
    zero = pd.Timestamp("2000-01-01").as_unit("us") + settings.origin * _MINUTE.as_unit("us")
    events = events.assign(
        time=(events["time"] - zero) / _MINUTE,
        end=(events["end"] - zero) / _MINUTE,
    )
    readings = events.loc[events["kind"] == "glucose", "time"].to_numpy()
    if not len(readings):
        tally.add_records(events, "outside the glucose record")
        return pd.DataFrame()

    length = settings.interval
    starts = np.unique(readings // length) * length
    outside = ~events["time"].between(starts[0], starts[-1] + length, inclusive="left")
    # An earlier record still sets the basal rate, or shows that its log was being kept.
    unused = outside & events["kind"].isin(["bolus", "meal"])
    tally.add_records(events[unused], "outside the glucose record", "not used")

    patient = events["patient"].iloc[0]
    within = _by_interval(events, starts, settings)
    for problem, gaps in _count_gaps(within, length).items():
        tally.add(patient, INTERVAL, problem, "a gap", gaps)

    # The state is what the interval before a decision held.
    state = within[STATE].set_axis(starts + length)
    after = within.reindex(state.index)
    rows = state.assign(dose=after["dose"], reward=glycemic_index(after["glucose"]))
    # A state with no known action is kept if it is the next state of a complete row.
    is_complete = rows.notna().all(axis=1)
    is_next_state = is_complete.reindex(rows.index - length, fill_value=False).to_numpy()
    kept = rows[state.notna().all(axis=1) & (rows["dose"].notna() | is_next_state)]

    bolus = (kept["dose"] > settings.threshold).astype("Int64").mask(kept["dose"].isna())
    times = zero.to_datetime64() + kept.index.to_numpy().astype("timedelta64[m]")
    return kept.assign(patient=patient, time=times, bolus=bolus)[COLUMNS]


def _count_gaps(within: pd.DataFrame, length: float) -> dict[str, int]:
    """Count, by cause, the intervals of the glucose record about which something is unknown."""
    unknown = within[list(_UNKNOWN)].isna()
    first_unknown = unknown.idxmax(axis=1)[unknown.any(axis=1)]
    gaps: dict[str, int] = first_unknown.map(_UNKNOWN).value_counts().to_dict()
    spanned = round((within.index[-1] - within.index[0]) / length) + 1
    if spanned > len(within):
        gaps["no glucose reading"] = spanned - len(within)
    return gaps


def _by_interval(events: pd.DataFrame, starts: Floats, settings: DecisionOptions) -> pd.DataFrame:
    """Say what the interval from each of `starts` held, with NaN where a log was not kept."""
    logs = events["kind"].map(_LOG_OF_KIND)
    readings = events[logs == "glucose"]
    boluses = events[logs == "bolus"]
    meals = events[logs == "meal"]
    rates = events[logs == "basal"]
    length = settings.interval
    silence = settings.silence

    # Monitoring's start and end bound the silences, so a log need not begin with a record.
    meal_times = np.union1d(meals["time"], [starts[0]])
    bolus_times = np.union1d(boluses["time"], [starts[0], starts[-1] + length])
    meals_kept = time_intervals.kept_lately(meal_times, starts + length, silence)
    doses_kept = time_intervals.kept_throughout(bolus_times, starts, length, silence)
    carbs = time_intervals.decayed_carbs(meals, starts, length, settings.decay)
    dose = time_intervals.total_bolus(boluses, starts, length)
    return pd.DataFrame(
        {
            "glucose": time_intervals.mean_glucose(readings, starts, length, settings.coverage),
            "carbs": np.where(meals_kept & (len(meals) > 0), carbs, np.nan),
            "basal": time_intervals.mean_basal(rates, starts, length, silence),
            "dose": np.where(doses_kept & (len(boluses) > 0), dose, np.nan),
        },
        index=starts,
    )
