"""Tables of text and numbers, independent of how they are rendered."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Number:
    """A number, and the rounded text that people read. CSV keeps the full value."""

    value: float
    text: str

    def __str__(self) -> str:
        return self.text


Cell: TypeAlias = str | Number


@dataclass(frozen=True)
class Table:
    """A titled grid. A string cell is the user's text, which every renderer escapes."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers, and so is aligned to the right."""
        return [
            any(isinstance(row[column], Number) for row in self.rows)
            for column in range(len(self.columns))
        ]


def decimals_for(std_errors: Iterable[float]) -> int:
    """Return the decimal places that give the smallest standard error three digits."""
    usable = [error for error in std_errors if 0 < error < math.inf]
    return 2 - math.floor(math.log10(min(usable))) if usable else 3


def fixed(value: float, decimals: int = 3) -> Number:
    """Round to `decimals` places, with an exponent where plain digits would be too many."""
    value = float(value)
    if not math.isfinite(value):
        return Number(value, "NaN" if math.isnan(value) else str(value))
    if value != 0 and (decimals > 7 or abs(value) >= 1e9):
        digits = math.floor(math.log10(abs(value))) + decimals
        return Number(value, f"{value:.{min(max(digits, 1), 12)}e}")
    return Number(value, f"{value:z.{min(max(decimals, 0), 7)}f}")


def count(value: int) -> Number:
    """Write a whole number with thousands separators."""
    return Number(int(value), f"{value:,}")


def p_value(value: float) -> Number:
    """Write a p-value to three places, never as zero."""
    return Number(float(value), "<0.001") if value < 0.001 else fixed(value, 3)
