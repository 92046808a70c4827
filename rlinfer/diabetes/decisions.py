"""From events to a trajectory table, with one row for each decision."""

import datetime
import math
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlinfer.arguments import number_in, one_of
from rlinfer.diabetes import intervals
from rlinfer.diabetes.events import MG_DL_PER_UNIT, Tally, checked, usable
from rlinfer.errors import RLInferError, shown
from rlinfer.reports import Cell, Summary, Table, count

STATE = ["glucose", "carbs", "basal"]
COLUMNS = ["patient", "time", *STATE, "dose", "bolus", "reward"]
INTERVAL = "interval"

_MINUTE = pd.Timedelta(minutes=1)
_DAY_MINUTES = 24 * 60
_LOGS = {"glucose": "glucose", "bolus": "bolus", "meal": "meal"} | dict.fromkeys(
    ["basal", "temp_basal", "basal_injection"], "basal"
)
_UNKNOWN = {
    "glucose": "too few glucose readings",
    "dose": "bolus doses not known",
    "carbs": "carbohydrates not known",
    "basal": "basal rate not known",
}


@dataclass(frozen=True)
class DecisionOptions:
    """How events become decisions. The durations are in minutes."""

    interval: float
    origin: float
    decay: float
    threshold: float
    coverage: float
    silence: float


@dataclass(frozen=True, repr=False, eq=False)
class Trajectories:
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
    """

    table: pd.DataFrame
    report: pd.DataFrame
    records: pd.DataFrame
    settings: DecisionOptions

    def facts(self) -> list[tuple[str, str]]:
        """Describe the state, action and reward in words."""
        hours, settings = f"{self.settings.interval / 60:g} h", self.settings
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
        """Tabulate what was dropped or mended, over all patients."""
        totals = self.report.groupby(["kind", "problem", "outcome"])["count"].sum()
        rows = [[*labels, count(total)] for labels, total in totals.items()]
        return Table("Dropped or mended", ["record", "problem", "outcome", "count"], rows)

    def summary(self) -> Summary:
        """Account for the records of every patient."""
        decisions = self.table.groupby("patient").size()
        rows: list[list[Cell]] = [
            [str(patient), *map(count, logs), count(decisions.get(patient, 0))]
            for patient, logs in self.records.iterrows()
        ]
        read = Table(
            "Records read, and rows made", ["patient", *self.records.columns, "rows"], rows
        )
        tables = [read, self.losses()] if len(self.report) else [read]
        return Summary("Trajectories from device logs", self.facts(), tables)

    def __repr__(self) -> str:
        return self.summary().as_text()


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
    records = events.groupby(["patient", events["kind"].map(_LOGS)]).size().unstack(fill_value=0)
    records = records.reindex(columns=list(dict.fromkeys(_LOGS.values())), fill_value=0)
    tally = Tally()
    parts = [_rows(own, settings, tally) for _, own in usable(events, tally).groupby("patient")]
    parts = [part for part in parts if len(part)]
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=COLUMNS)
    return Trajectories(table, tally.table(), records.rename_axis(columns=None), settings)


def minute_of_day(name: str, clock: object) -> int:
    """Read a time of day such as "8:00"."""
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", str(clock).strip())
    if match is None:
        raise RLInferError(f"`{name}` must be a time of day such as '14:00', not {shown(clock)}.")
    return 60 * int(match[1]) + int(match[2])


def _minutes(name: str, duration: str | datetime.timedelta) -> float:
    try:
        minutes = float(pd.Timedelta(duration) / _MINUTE)
    except (ValueError, TypeError, OverflowError):
        minutes = math.nan
    if not minutes >= 1:
        raise RLInferError(f"`{name}` must be a duration such as '3h', not {shown(duration)}.")
    return minutes


def _rows(events: pd.DataFrame, settings: DecisionOptions, tally: Tally) -> pd.DataFrame:
    """Make one patient's rows, from usable events in order of time."""
    zero = pd.Timestamp("2000-01-01").as_unit("us") + settings.origin * _MINUTE.as_unit("us")
    events = events.assign(**{name: (events[name] - zero) / _MINUTE for name in ("time", "end")})
    readings = events.loc[events["kind"] == "glucose", "time"].to_numpy()
    length = settings.interval
    if not len(readings):
        tally.add(events, "outside the glucose record")
        return pd.DataFrame()
    outside = ~events["time"].between(
        readings[0] // length * length, (readings[-1] // length + 1) * length, "left"
    )
    # An earlier record still sets the basal rate, or shows that its log was being kept.
    tally.add(
        events[outside & events["kind"].isin(["bolus", "meal"])],
        "outside the glucose record",
        "not used",
    )

    starts = np.unique(readings // length) * length
    within = _by_interval(events, starts, settings)
    # The state is what the interval before a decision held.
    state = within[STATE].set_axis(starts + length)
    after = within.reindex(state.index)
    rows = state.assign(dose=after["dose"], reward=intervals.glycemic_index(after["glucose"]))
    acted = rows.notna().all(axis=1)
    arrived = acted.reindex(rows.index - length, fill_value=False).to_numpy()
    kept = rows[state.notna().all(axis=1) & (rows["dose"].notna() | arrived)]

    patient = events["patient"].iloc[0]
    problem = within[list(_UNKNOWN)].isna()
    problems = problem.idxmax(axis=1)[problem.any(axis=1)].map(_UNKNOWN).value_counts().to_dict()
    if unmonitored := round((starts[-1] - starts[0]) / length) + 1 - len(starts):
        problems["no glucose reading"] = unmonitored
    tally.rows.extend((patient, INTERVAL, why, "a gap", size) for why, size in problems.items())
    return kept.assign(
        patient=patient,
        time=zero.to_datetime64() + kept.index.to_numpy().astype("timedelta64[m]"),
        bolus=(kept["dose"] > settings.threshold).astype("Int64").mask(kept["dose"].isna()),
    )[COLUMNS]


def _by_interval(
    events: pd.DataFrame, starts: np.ndarray, settings: DecisionOptions
) -> pd.DataFrame:
    """Say what each interval held, with NaN where its log was not kept."""
    logs = events["kind"].map(_LOGS)
    glucose, bolus, meal, basal = (events[logs == log] for log in dict.fromkeys(_LOGS.values()))
    length, silence = settings.interval, settings.silence
    # Monitoring's start and end bound the silences, so a log need not begin with a record.
    first, last = starts[0], starts[-1] + length
    meals_kept = intervals.kept_lately(np.union1d(meal["time"], [first]), starts + length, silence)
    doses_kept = intervals.kept_throughout(
        np.union1d(bolus["time"], [first, last]), starts, length, silence
    )
    carbs = intervals.decayed_carbs(meal, starts, length, settings.decay)
    dose = intervals.total_bolus(bolus, starts, length)
    return pd.DataFrame(
        {
            "glucose": intervals.mean_glucose(glucose, starts, length, settings.coverage),
            "carbs": np.where(meals_kept & (len(meal) > 0), carbs, np.nan),
            "basal": intervals.mean_basal(basal, starts, length, silence),
            "dose": np.where(doses_kept & (len(bolus) > 0), dose, np.nan),
        },
        index=starts,
    )
