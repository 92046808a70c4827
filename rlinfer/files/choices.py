"""What a column of text could mean, under each convention for numbers and dates."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rlinfer.arrays import Bools
from rlinfer.errors import counted, listed, shown
from rlinfer.files import dates
from rlinfer.files.cells import Cells
from rlinfer.files.labels import as_booleans, as_labels
from rlinfer.files.numbers import DECIMAL_MARKS, UNITS, is_number, plain_number, plain_numbers
from rlinfer.files.reading import Reading, option

SPREADSHEET_ERROR = "#ERROR!"
_SPREADSHEET_ERRORS = frozenset(
    {SPREADSHEET_ERROR, "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"}
)
# These are missing among measurements, but may be a level among a few doses.
_PLACEHOLDERS = frozenset({"-", "--", "–", "—", "?", "None", "none", "missing", "na", "Na", "N.A."})
_MOST_LEVELS = 5
_CODE = re.compile(r"0\d+|\d{19,}")
_AMOUNT = re.compile(r"(.*\d)( [^\W\d]{1,6}(?:/[^\W\d]{1,4})?| ?°[CF]|[mµk]?g|m[lL]|[mck]m|min)")
_SAMPLE = 100


@dataclass(frozen=True)
class Choices:
    """The values of a column's distinct cells, under each convention that fits them."""

    cells: Cells
    values: dict[str | None, pd.Series]


def possible_values(cells: Cells, reading: Reading) -> Choices:
    """Read the cells as booleans, dates, numbers or labels."""
    cells = _present(cells, reading)
    if not cells.texts:
        return Choices(cells, {None: pd.Series([], dtype=float)})
    if (booleans := as_booleans(cells)) is not None:
        return Choices(cells, {None: booleans})
    if _mostly(cells, lambda text: _is_date(text, reading)):
        return _date_choices(_without_placeholders(cells, reading), reading)
    if _mostly(cells, is_number):
        many = sum(map(is_number, cells.texts[:_SAMPLE])) > _MOST_LEVELS
        return _number_choices(_without_placeholders(cells, reading) if many else cells, reading)
    # A few amounts with a unit, such as 5 mg and 10 mg, are better kept as labels.
    if len(cells.texts) > _MOST_LEVELS and _mostly(cells, _is_amount):
        return _amount_choices(_without_placeholders(cells, reading), reading)
    return Choices(cells, {None: as_labels(cells, reading)})


def _present(cells: Cells, reading: Reading) -> Cells:
    """Set aside the cells that stand for no value."""
    absent = reading.missing | _SPREADSHEET_ERRORS | {""}
    if absent.isdisjoint(cells.texts):
        return cells
    if (failed := cells.among(_SPREADSHEET_ERRORS - reading.missing)).any():
        reading.doubt(
            f"`{cells.name}` has {counted(int(cells.counts()[failed].sum()), 'spreadsheet error')} "
            f"(first: {cells.example(int(failed.argmax()))}), read as missing. Mend the formulas "
            "if those cells should hold values."
        )
    return cells.without(cells.among(absent))


def _mostly(cells: Cells, test: Callable[[str], bool]) -> bool:
    """Whether most of the distinct cells pass `test`, or else most of the rows."""
    step = max(len(cells.texts) // _SAMPLE, 1)
    passed = np.array(list(map(test, cells.texts[::step])))
    if passed.all() or not passed.any():
        return bool(passed[0])
    return bool(max(passed.mean(), np.average(passed, weights=cells.counts()[::step])) > 0.5)


def _is_date(text: str, reading: Reading) -> bool:
    if reading.date_format is None or dates.is_date(text):
        return dates.is_date(text)
    return bool(pd.notna(pd.to_datetime(text, format=reading.date_format, errors="coerce")))


def _without_placeholders(cells: Cells, reading: Reading) -> Cells:
    if found := _PLACEHOLDERS.intersection(cells.texts):
        reading.note(f"In `{cells.name}`, read {listed(sorted(found))} as missing.")
        return cells.without(cells.among(found))
    return cells


def _number_choices(cells: Cells, reading: Reading) -> Choices:
    if any(map(_CODE.fullmatch, cells.texts)) and all(map(str.isdigit, cells.texts)):
        exact = all(len(text) < 20 and text[0] != "0" and int(text) < 2**63 for text in cells.texts)
        if not exact:
            return Choices(cells, {None: pd.Series(cells.texts)})
    if any(unit in "".join(cells.texts) for unit in UNITS):
        units = [next((unit for unit in UNITS if unit in text), "") for text in cells.texts]
        if (strays := np.array(units) != units[0]).any():
            _note_strays(cells, strays, f"in the unit of {shown(cells.texts[0])}", reading)
            return Choices(cells, {None: pd.Series(cells.texts)})
        number = "a fraction" if units[0] == "%" else "a bare number"
        reading.note(f"In `{cells.name}`, each value with {units[0]} was read as {number}.")
    plain = _respelled(cells, [reading.decimal] if reading.decimal else DECIMAL_MARKS)
    fewest = min(texts.count(None) for texts in plain.values())
    fitting = {mark: texts for mark, texts in plain.items() if texts.count(None) == fewest}
    first, *others = fitting.values()
    if fewest:
        strays = np.array([text is None for text in first])
        for stray in np.flatnonzero(strays).tolist():
            if is_number(cells.texts[stray]):
                raise reading.error(
                    f"in `{cells.name}`, {cells.example(stray)} does not fit the decimal mark "
                    f"{next(iter(fitting))!r}. Use one mark throughout, check `decimal`, or keep "
                    f"the column as it is with {option('text', repr(cells.name))}."
                )
        _note_strays(cells, strays, "a number", reading)
        # The numbers are still respelled, so that a fit sees them and refuses the stray text.
        mixed = [new or old for new, old in zip(first, cells.texts, strict=True)]
        return Choices(cells, {None: pd.Series(mixed)})
    if others == [first]:
        return Choices(cells, {None: _numbers(first, cells)})
    return Choices(cells, {mark: _numbers(texts, cells) for mark, texts in fitting.items()})


def _is_amount(text: str) -> bool:
    return (match := _AMOUNT.fullmatch(text)) is not None and is_number(match[1])


def _amount_choices(cells: Cells, reading: Reading) -> Choices:
    """Read amounts such as 120 mg/dL as numbers, if they are all in one unit."""
    matches = list(map(_AMOUNT.fullmatch, cells.texts))
    units = [match[2].strip() if match else "" for match in matches]
    usual = Counter(units).most_common(1)[0][0]
    if (strays := np.array(units) != usual).any():
        reading.doubt(
            f"`{cells.name}` holds amounts, but {cells.example(int(strays.argmax()))} is not in "
            f"{usual}, so they were all kept as labels. Put them in one unit if they are numbers."
        )
        return Choices(cells, {None: pd.Series(cells.texts)})
    reading.note(f"In `{cells.name}`, each value in {usual} was read as a bare number.")
    return _number_choices(replace(cells, texts=[match[1] for match in matches if match]), reading)


def _respelled(cells: Cells, marks: Collection[str]) -> dict[str, Sequence[str | None]]:
    """Respell the cells under each mark, with None for those that it does not fit."""
    if cells.typed.all():
        if texts := plain_numbers(cells.texts, "."):
            return dict.fromkeys(DECIMAL_MARKS, texts)
    elif not cells.typed.any():
        attempts = {mark: plain_numbers(cells.texts, mark) for mark in marks}
        if any(attempts.values()):
            return {mark: texts for mark, texts in attempts.items() if texts}
    pairs = list(zip(cells.texts, cells.typed, strict=True))
    return {
        mark: [plain_number(text, "." if typed else mark) for text, typed in pairs]
        for mark in marks
    }


def _numbers(texts: Sequence[str | None], cells: Cells) -> pd.Series:
    spelled = np.array(texts, dtype=object)
    try:
        whole = spelled.astype(np.int64)
    except (ValueError, OverflowError):
        return pd.Series(spelled.astype(float))
    # As floats, long ids beside a missing one would lose their last digits.
    fragile = (cells.codes < 0).any() and np.abs(whole).max() >= 2**53
    return pd.Series(whole, dtype="Int64" if fragile else None)


def _date_choices(cells: Cells, reading: Reading) -> Choices:
    sample = cells.texts[:: max(len(cells.texts) // 2000, 1)]
    unordered = any(map(dates.depends_on_order, sample))
    orders: Collection[str] = dates.ORDERS
    if reading.dayfirst is not None:
        orders = [dates.DAY_FIRST if reading.dayfirst else dates.MONTH_FIRST]
    elif reading.date_format or not unordered:
        orders = [dates.DAY_FIRST]
    if len(orders) > 1 and len(sample) < len(cells.texts):
        orders = list(_best_fitting(sample, orders, reading))
    fitting = _best_fitting(cells.texts, orders, reading)
    first, *others = fitting.values()
    if (strays := first.isna().to_numpy()).any():
        stray = int(strays.argmax())
        if dates.depends_on_order(cells.texts[stray]):
            raise reading.error(
                f"in `{cells.name}`, {cells.example(stray)} is not a date when read "
                f"{next(iter(fitting))}, as the others are. Mend it, check `dayfirst`, or keep the "
                f"column as it is with {option('text', repr(cells.name))}."
            )
        _note_strays(cells, strays, "a date like the others", reading)
        return Choices(cells, {None: pd.Series(cells.texts)})
    if unordered and cells.typed.any() and (first[cells.typed].dt.day <= 12).all():
        reading.doubt(
            f"`{cells.name}` mixes dates held as text with real dates whose day is at most 12. A "
            "spreadsheet that expects the other order leaves just that, with day and month "
            f"swapped. Check {cells.example(int(cells.typed.argmax()))} against the source."
        )
    if not unordered or (others and all(first.equals(other) for other in others)):
        return Choices(cells, {None: first})
    return Choices(cells, dict(fitting.items()))


def _best_fitting(
    texts: list[str], orders: Collection[str], reading: Reading
) -> dict[str, pd.Series]:
    parsed = {order: dates.parse_dates(texts, order, reading.date_format) for order in orders}
    most = max(values.count() for values in parsed.values())
    return {order: values for order, values in parsed.items() if values.count() == most}


def _note_strays(cells: Cells, strays: Bools, kind: str, reading: Reading) -> None:
    reading.note(
        f"`{cells.name}` was kept as text, because {cells.example(int(strays.argmax()))} is not "
        f"{kind}."
    )
