"""Dates in their usual spellings, with each order of day and month that fits them all."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
ORDERS = (DAY_FIRST, MONTH_FIRST, YEAR_FIRST)

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR = r"\d{4}|\d\d"
_NUMERIC = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2({_YEAR})(?!\d)")
_YEAR_LED = re.compile(r"\d{4}([-/.年])\d\d?([-/.月])\d\d?(日?)(?!\d)")
_DAY_LED = re.compile(rf"\d\d?(\.? ?|[-/])({_MONTH})(\.?,? ?|[-/])({_YEAR})(?!\d)", re.I)
_MONTH_LED = re.compile(rf"({_MONTH})(\.? |[-/])\d\d?(,? |[-/])({_YEAR})(?!\d)", re.I)
_WEEKDAY = re.compile(r"((?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)(,? )", re.I)
_CLOCK = re.compile(
    r"(T|:|,? | at )\d\d?:\d\d(:\d\d)?([.,]\d+)?"
    r"(?:( ?)([AP]M))?(?:( ?)(Z|UTC|GMT|[-+][\d:]{2,5}))?",
    re.I,
)
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|(?<=\bSep)t\b")
_MOST_FORMATS = 12


def is_date(text: str) -> bool:
    """Whether `text` has the shape of a date."""
    return _format_of(_ORDINAL.sub("", text), DAY_FIRST) is not None


def depends_on_order(text: str) -> bool:
    """Whether `text` is a date that does not say which of its numbers is the day."""
    return _NUMERIC.match(text) is not None


def parse_dates(texts: Sequence[str], order: str, date_format: str | None = None) -> pd.Series:
    """Parse `texts` in one order, with NaT for those that it does not fit.

    Times with an offset come back in UTC. Among those, a time without one is NaT.
    """
    left = pd.Series(texts, dtype=object)
    if _ORDINAL.search(" ".join(texts[:100])):
        left = left.str.replace(_ORDINAL, "", regex=True)
    parts: list[pd.Series] = []
    tried: set[str | None] = {None}
    while len(left) and len(tried) <= _MOST_FORMATS:
        formats = (_format_of(text, order) for text in left.iloc[:1000])
        spelling = date_format if date_format not in tried else None
        spelling = spelling or next((each for each in formats if each not in tried), None)
        if spelling is None:
            break
        tried.add(spelling)
        zoned = "%z" in spelling or "%Z" in spelling
        parsed = pd.to_datetime(left, format=spelling, errors="coerce", utc=zoned, cache=False)
        if parsed.notna().any() and (not parts or zoned == (parts[0].dt.tz is not None)):
            parts.append(parsed.dropna())
            left = left[parsed.isna()]
    if not parts:
        return pd.Series(np.full(len(texts), np.datetime64("NaT", "us")))
    return pd.concat(parts).reindex(range(len(texts)))


def _format_of(text: str, order: str) -> str | None:
    """Write the strptime format that `text` follows."""
    weekday = ""
    if match := _WEEKDAY.match(text):
        weekday, text = ("%a" if len(match[1]) == 3 else "%A") + match[2], text[match.end() :]
    if match := _YEAR_LED.match(text):
        date = f"%Y{match[1]}%m{match[2]}%d{match[3]}"
    elif match := _DAY_LED.match(text):
        date = f"%d{match[1]}{_month(match[2])}{match[3]}{_year(match[4])}"
    elif match := _MONTH_LED.match(text):
        date = f"{_month(match[1])}{match[2]}%d{match[3]}{_year(match[4])}"
    elif (match := _NUMERIC.match(text)) and (fields := _fields(match, order)):
        date = match[2].join(fields)
    else:
        return None
    if match.end() == len(text):
        return weekday + date
    if (clock := _CLOCK.fullmatch(text, match.end())) is None:
        return None
    joint, seconds, fraction, gap, meridiem, space, zone = clock.groups()
    time = ("%I:%M" if meridiem else "%H:%M") + (":%S" if seconds else "")
    time += (f"{fraction[0]}%f" if fraction else "") + (f"{gap}%p" if meridiem else "")
    if zone:
        time += space + ("%Z" if zone.upper() in ("UTC", "GMT") else "%z")
    return weekday + date + joint + time


def _fields(match: re.Match[str], order: str) -> tuple[str, str, str] | None:
    short_year = len(match[4]) == 2
    if short_year and match[2] == "." and len(match[0]) < 8:
        return None  # 1.2.10 is a version or a section
    if order == YEAR_FIRST:
        return ("%y", "%m", "%d") if short_year and match[2] == "-" else None
    year = _year(match[4])
    return ("%d", "%m", year) if order == DAY_FIRST else ("%m", "%d", year)


def _month(name: str) -> str:
    return "%b" if len(name) == 3 else "%B"


def _year(digits: str) -> str:
    return "%Y" if len(digits) == 4 else "%y"
