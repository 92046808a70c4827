"""What the analyses' reports have in common: the header, and tables of intervals."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from rlinfer.diagnostics.notes import Note
from rlinfer.inference.contrasts import COMPARED, Comparison, Inference
from rlinfer.reports import (
    Cell,
    Number,
    Reported,
    Summary,
    Table,
    count,
    decimals_by_row,
    fixed,
    p_value,
)

# The lines of the fit's header that an analysis repeats.
_SHOWN = (
    "Formula",
    "Estimand",
    "Discount",
    "Horizon",
    "Subjects",
    "Weights",
    "Absorbed",
    "Covariance",
    "Imputations",
)


class FitRecord(Protocol):
    """What an analysis reads of the record of the fit that it comes from."""

    @property
    def inference(self) -> Inference:
        """The policies' values."""

    @property
    def facts(self) -> Sequence[tuple[str, str]]:
        """The lines of the summary's header."""

    @property
    def notes(self) -> Sequence[Note]:
        """The summary's notes."""

    @property
    def horizon(self) -> str:
        """The horizon, in a few words for an axis."""

    @property
    def reward(self) -> str:
        """The reward, as the formula names it."""


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Reported):
    """The result of an analysis, which prints as its report.

    `_what` names the value or the difference that was analysed.
    """

    _inference: Inference
    _record: FitRecord
    _what: str
    _notes: Sequence[Note]

    def _summary(self, title: str, tables: Sequence[Table], *remarks: str) -> Summary:
        facts = [fact for fact in self._record.facts if fact[0] in _SHOWN]
        doubts = [note.text for note in (*self._notes, *self._record.notes) if note.failed]
        return Summary(title, [("Compared", self._what), *facts], tables, [*doubts, *remarks])


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Reported):
    """A comparison of one `_policy`'s fit with the table, which prints as its report."""

    _record: FitRecord
    _policy: str

    def _summary(self, title: str, tables: Sequence[Table], *remarks: str) -> Summary:
        facts = [fact for fact in self._record.facts if fact[0] in _SHOWN[:-2]]
        return Summary(title, [("Policy", self._policy), *facts], tables, list(remarks))


def difference(a: str, b: str | None) -> str:
    """Name the value of `a`, less that of any `b`."""
    return f"the value of {a}" if b is None else f"{a} - {b}"


def rounded(found: Collection[Comparison]) -> list[list[Number]]:
    """Round each estimate, standard error and pair of ends to suit the standard errors."""
    # An estimate with no events has an interval but no standard error.
    errors = [row.std_error or (row.conf_high - row.conf_low) / 4 for row in found]
    places = decimals_by_row([row.estimate for row in found], errors)
    return [
        [fixed(x, decimals) for x in (row.estimate, row.std_error, row.conf_low, row.conf_high)]
        for row, decimals in zip(found, places, strict=True)
    ]


def interval_columns(alpha: float) -> list[str]:
    """Return the headings of what `rounded` gives, as statsmodels writes them."""
    return ["estimate", "std err", f"[{alpha / 2:.10g}", f"{1 - alpha / 2:.10g}]"]


def interval_table(title: str, frame: pd.DataFrame, alpha: float) -> Table:
    """Lay out a frame of intervals under its index, with any tests and numbers at risk."""
    found = [Comparison(*row) for row in frame.reindex(columns=COMPARED).to_numpy()]
    columns = [str(frame.index.name), *interval_columns(alpha)]
    rows: list[list[Cell]] = [
        [str(name), *numbers] for name, numbers in zip(frame.index, rounded(found), strict=True)
    ]
    if "p_value" in frame:
        columns += ["t", "P>|t|"]
        for cells, test in zip(rows, found, strict=True):
            cells += [fixed(test.statistic, 2), p_value(test.p_value)]
    if "at_risk" in frame:
        columns.append("at risk")
        for cells, number in zip(rows, frame["at_risk"], strict=True):
            cells.append(count(number))
    return Table(title, columns, rows)
