"""Giving each column of text its type, and settling what could be read in two ways."""

import contextlib
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from rlinfer.errors import RLInferError, shown
from rlinfer.files import dates
from rlinfer.files.cells import Cells
from rlinfer.files.choices import Choices, possible_values
from rlinfer.files.reading import Reading, option
from rlinfer.files.spelling import name_key


def typed_table(
    table: pd.DataFrame,
    reading: Reading,
    shown_marks: Collection[str] = (),
    categories: bool = True,
) -> pd.DataFrame:
    """Type the text columns.

    `shown_marks` are the decimal marks that the file is known to use, and `categories` says
    whether a categorical column is the file's own, to be kept.
    """
    verbatim = {name_key(name) for name in reading.text}
    columns = {name: column for name, column in table.items() if reading.wanted(name)}

    def choices_of(column: pd.Series, reading: Reading) -> Choices | None:
        if name_key(str(column.name)) in verbatim:
            cells = Cells.of(column)
            cells = cells.without(cells.among(frozenset({""})))
            return Choices(cells, {None: pd.Series(cells.texts)})
        if _holds_text(column) or (column.dtype == "category" and not categories):
            return possible_values(Cells.of(column), reading)
        return None

    choices = {name: each for name in columns if (each := choices_of(columns[name], reading))}
    witnesses: list[Choices | None] = list(choices.values())
    if any(len(each.values) > 1 for each in choices.values()):
        # A column that is not wanted can still show the file's conventions.
        for name in table.columns.difference(list(columns)):
            with contextlib.suppress(RLInferError):
                witnesses.append(choices_of(table[name], replace(reading, notes=[], warns=False)))
    settled = {next(iter(each.values)) for each in witnesses if each and len(each.values) == 1}
    for name, each in choices.items():
        columns[name] = each.cells.spread(_chosen(each, settled | set(shown_marks), reading))
    whole = {name: _whole(column) for name, column in columns.items()}
    return pd.DataFrame(whole, index=table.index, copy=False)


def _holds_text(column: pd.Series) -> bool:
    return column.dtype == object or isinstance(column.dtype, pd.StringDtype)


def _whole(column: pd.Series) -> pd.Series:
    """Make 1.0 and 2.0 integers, since many programs cannot tell them from 1 and 2."""
    if column.dtype == np.float64:
        values = column.to_numpy()
        whole = all((part == np.rint(part)).all() for part in (values[:100], values))
        if whole and np.abs(values).max() < 2**53:
            return column.astype(np.int64)
    return column


def _chosen(choices: Choices, settled: set[str | None], reading: Reading) -> pd.Series:
    """Pick the one convention that the column or the rest of the file shows, or else ask."""
    cells, values = choices.cells, choices.values
    first, *others = values.values()
    if not others:
        return first
    differing = int((first != others[0]).to_numpy().argmax())
    example = f"`{cells.name}`, {cells.example(differing)}"
    fitting = [convention for convention in values if convention in settled]
    if len(fitting) == 1:
        chosen = values[fitting[0]]
        reading.note(f"In {example} was read as {chosen[differing]}, to match the other columns.")
        return chosen
    # Where commas separate the cells, 1.234 has a decimal point. "1,234" stays in doubt.
    if (
        not fitting
        and "." in values
        and reading.separator == ","
        and "," not in "".join(cells.texts)
    ):
        return values["."]
    meanings = " or ".join(
        str(each[differing]).removesuffix(" 00:00:00") for each in values.values()
    )
    if "." in values:
        remedy = f"Name the decimal mark: {option('decimal', shown('.'))} or ','"
    else:
        remedy = "Pass dayfirst=True (--dayfirst) or dayfirst=False (--monthfirst)"
        if dates.YEAR_FIRST in values:
            remedy += f", or {option('date_format', shown('%y-%m-%d'))}"
    raise reading.error(
        f"in {example} is ambiguous: it could be {meanings}, and nothing else says which. {remedy}."
    )
