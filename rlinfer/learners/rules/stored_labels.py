"""Labels that JSON has no type for, as plain data and back: bands, dates, periods and the like."""

import datetime as dt
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd


def stored_label(label: Any) -> Any:
    """Return a label itself, or a list of its kind and its parts. Any other kind is spelt out."""
    if isinstance(label, np.generic):
        label = pd.Index([label]).tolist()[0]
    match label:
        case str() | int() | None:
            return label
        case float():
            return label if np.isfinite(label) else ["float", str(label)]
        case tuple():
            return ["tuple", *map(stored_label, label)]
        case pd.Interval():
            return ["interval", stored_label(label.left), stored_label(label.right), label.closed]
        case pd.Period():
            return ["period", label.ordinal, label.freqstr]
        case dt.datetime():
            return ["timestamp", label.isoformat(), _zone_name(label)]
        case dt.date():
            return ["date", label.isoformat()]
        case dt.time():
            return ["time", label.isoformat()]
        case dt.timedelta():
            return ["timedelta", pd.Timedelta(label).value]
        case Decimal():
            return ["decimal", str(label)]
        case bytes():
            return ["bytes", label.hex()]
    return str(label)


def restored_label(stored: Any) -> Any:
    """Undo `stored_label`."""
    match stored:
        case str() | int() | float() | None:
            return stored
        case ["float", str(text)]:
            return float(text)
        case ["tuple", *parts]:
            return tuple(map(restored_label, parts))
        case ["interval", left, right, closed]:
            return pd.Interval(restored_label(left), restored_label(right), closed)
        case ["period", int(ordinal), str(frequency)]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case ["timestamp", str(text), zone]:
            return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone)
        case ["date", str(text)]:
            return dt.date.fromisoformat(text)
        case ["time", str(text)]:
            return dt.time.fromisoformat(text)
        case ["timedelta", int(nanoseconds)]:
            return pd.Timedelta(nanoseconds)
        case ["decimal", str(text)]:
            return Decimal(text)
        case ["bytes", str(digits)]:
            return bytes.fromhex(digits)
    raise ValueError("its rule has a label of an unknown kind")


def _zone_name(moment: dt.datetime) -> str | None:
    """A zone without a name is kept as its offset, which the time's own text has."""
    name: str | None = getattr(moment.tzinfo, "key", getattr(moment.tzinfo, "zone", None))
    return name
