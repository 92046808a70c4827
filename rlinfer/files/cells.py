"""The distinct cells of one column, so that each is looked at once."""

import datetime
import decimal
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlinfer.arrays import Bools, Ints
from rlinfer.errors import shown
from rlinfer.files.spelling import all_tidy


@dataclass(frozen=True)
class Cells:
    """A column as its distinct texts, and for each row the position of its text or -1."""

    name: str
    texts: list[str]
    typed: Bools
    """Whether the file stored the cell as a number or a date, so that its meaning is fixed."""
    codes: Ints
    lines: pd.Index

    @classmethod
    def of(cls, column: pd.Series) -> "Cells":
        """Gather the distinct cells of a column whose index is the line in the file."""
        try:
            codes, distinct = pd.factorize(column)
        except TypeError:  # lists and mappings have no hash
            codes, distinct = pd.factorize(column.map(spelled, na_action="ignore"))
        values = distinct.tolist()
        typed = np.zeros(len(values), bool)
        if set(map(type, values)) - {str}:
            typed = np.array([not isinstance(value, str | bytes) for value in values])
            values = [spelled(value) for value in values]
        return cls(str(column.name), all_tidy(values), typed, codes, column.index)

    def among(self, texts: frozenset[str]) -> Bools:
        """Mark the distinct cells that are one of `texts`."""
        return np.fromiter(map(texts.__contains__, self.texts), bool, len(self.texts))

    def without(self, unwanted: Bools) -> "Cells":
        """Make the marked cells missing."""
        if not unwanted.any():
            return self
        positions = np.append(np.where(unwanted, -1, np.cumsum(~unwanted) - 1), -1)
        texts = [text for text, drop in zip(self.texts, unwanted, strict=True) if not drop]
        return Cells(self.name, texts, self.typed[~unwanted], positions[self.codes], self.lines)

    def counts(self) -> Ints:
        """Count the rows that hold each distinct cell."""
        return np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:]

    def example(self, position: int) -> str:
        """Write a distinct cell with the first line that holds it."""
        line = self.lines[np.argmax(self.codes == position)]
        return f"{shown(self.texts[position])} on line {line:,}"

    def spread(self, values: pd.Series) -> pd.Series:
        """Give each row the value of its distinct cell."""
        has_missing = bool((self.codes < 0).any())
        if values.dtype == bool and has_missing:
            values = values.astype("boolean")
        taken = values.array.take(self.codes, allow_fill=has_missing)
        return pd.Series(taken, index=self.lines, name=self.name, copy=False)


def spelled(value: object) -> str:
    """Write a stored value as a clean text file would hold it."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError:
            return value.decode("cp1252", "replace")
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, float | decimal.Decimal):
        whole = abs(float(value)) < 2**53 and float(value).is_integer()
        return str(int(float(value))) if whole else str(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, np.ndarray):
        return spelled(value.tolist())
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
