"""Dates as text. pandas parses them, always by a format, so that no cell has its own order."""

import contextlib
import functools
import re
from collections.abc import Sequence

import pandas as pd

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
ORDERS = {DAY_FIRST: r"%d\1%m\1", MONTH_FIRST: r"%m\1%d\1", YEAR_FIRST: r"%y\1%m\1"}
# Names that mean one offset the world over. pandas itself knows UTC, GMT and Europe/Paris.
_HOURS = {"WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_HOURS |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_HOURS |= {"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_EXTRAS = re.compile(rf"(?<=\d)(?:st|nd|rd|th)\b|(?<=\bSep)t\b|(?<=[\dM] )({'|'.join(_HOURS)})$")
_MONTH, _WEEKDAY = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", "mon|tue|wed|thu|fri|sat|sun"
# 1.2.10 is a version or a section.
_NUMERIC = re.compile(
    r"(?<![\d.])(?!\d\.\d\d?\.\d\d\b|\d\d\.\d\.\d\d\b)\d\d?([-/.])\d\d?\1(?=\d\d)"
)
# In turn, these make an example into its format. `pandas.tseries.api.guess_datetime_format`
# gives up on two-digit years and on 12-hour clocks.
_DIRECTIVES = {
    r"(:\d\d[\d.,]*(?: ?[AP]M)? ?)(?:Z|[-+][\d:]{2,5})$": r"\1%z",
    r"(?:UTC|GMT|(?<= )[a-z]+/[a-z_/-]+)$": "%Z",
    r"(?<=:\d\d)([.,])\d+": r"\1%f",
    r"(T|:|,? | at )\d\d?:\d\d(?=(:\d\d)?(?![:\d]))": r"\1%H:%M",
    r"%M:\d\d": "%M:%S",
    r"%H(.*)[AP]M": r"%I\1%p",
    rf"^(?:{_WEEKDAY})[a-z]+": "%A",
    rf"^(?:{_WEEKDAY})": "%a",
    rf"(?:{_MONTH})[a-z]+": "%B",
    _MONTH: "%b",
    r"\d{4}([-/.年])\d\d?([-/.月])\d\d?": r"%Y\1%m\2%d",
    r"^(%a,? )?\d\d?(?=[-/. ]*%b)|(?<=%b)([-/. ]+)\d\d?(?=[-/, ]+\d)": r"\1\2%d",
    r"\d{4}": "%Y",
    r"\d\d": "%y",
}
_DATE = re.compile(r"(%a,? )?([-/., 年月]*%[dmby]日?){3}((T|:|,? | at )%[HI]([:., ]*%.)+)?", re.I)
_ZEROS = str.maketrans("123456789", "0" * 9)
_MOST_FORMATS = 12


def is_date(text: str) -> bool:
    return _format_of(_plainer(text).translate(_ZEROS), DAY_FIRST) is not None


def depends_on_order(text: str) -> bool:
    """Whether `text` is a date that does not say which of its numbers is the day."""
    return _NUMERIC.search(text) is not None


def lacks_digits(text: str, date_format: str) -> bool:
    """Whether `text` is too short for a format of digits alone. pandas reads 100111 by %Y%m%d."""
    return len(text) < _fewest_digits(date_format)


@functools.lru_cache
def _fewest_digits(date_format: str) -> int:
    if not re.fullmatch("(%[YymdHMS])+", date_format):
        return 0
    # Each directive is as wide as its digits, but for %Y. A number may have lost a leading zero.
    return len(date_format.replace("%Y", "YYYY")) - (not date_format.startswith("%Y"))


def parse_dates(
    texts: Sequence[str], order: str | None, date_format: str | None = None
) -> pd.Series:
    """Parse by `date_format`, and then the usual spellings in `order`. The rest are NaT.

    Times with a zone come back in UTC. Among those, a time without one is NaT.
    """
    left = pd.Series(texts, dtype=object)
    if any(map(_EXTRAS.search, texts[:: len(texts) // 1000 + 1])):
        left = left.map(_plainer)
    parts: list[pd.Series] = []
    tried: set[str | None] = {None}
    while len(left) and len(tried) <= _MOST_FORMATS:
        shapes = (text.translate(_ZEROS) for text in left.iloc[:1000])
        found = [date_format, *(_format_of(shape, order) for shape in shapes if order)]
        if (spelling := next((each for each in found if each not in tried), None)) is None:
            break
        tried.add(spelling)
        zoned = "%z" in spelling.lower() or spelling == "ISO8601"
        with contextlib.suppress(ValueError, re.error):  # a format with two years, say
            parsed = pd.to_datetime(left, format=spelling, errors="coerce", utc=zoned, cache=False)
            if fewest := _fewest_digits(spelling):
                parsed = parsed.mask(left.str.len() < fewest)
            if parsed.notna().any() and (not parts or zoned == (parts[0].dt.tz is not None)):
                parts.append(parsed.dropna())
                left = left[parsed.isna()]
    return pd.concat(parts or [pd.Series(dtype="datetime64[us]")]).reindex(range(len(texts)))


def _plainer(text: str) -> str:
    return _EXTRAS.sub(lambda match: f"{_HOURS[match[1]]:+03}:00" if match[1] else "", text)


@functools.lru_cache(1000)
def _format_of(text: str, order: str) -> str | None:
    if len(text) > 80 or "%" in text:
        return None
    text = _NUMERIC.sub(ORDERS[order], text, count=1)
    for pattern, directive in _DIRECTIVES.items():
        text = re.sub(pattern, directive, text, count=1, flags=re.IGNORECASE)
    text = text.replace("%y-%m-%y", "%y-%m-%d")
    return text if _DATE.fullmatch(text) and "%d" in text else None
