"""One reading of one file: what the user settled, and what was decided for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rlinfer.errors import RLInferError, nearest, shown, warn
from rlinfer.files.spelling import spelling_of

MISSING = frozenset(
    {"NA", "N/A", "n/a", "n.a.", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "\\N"}
    # SAS and Stata write a point, with a letter after it where the reason is known.
    | {".", "._"}
    | {f".{chr(code)}" for first in (65, 97) for code in range(first, first + 26)}
)


@dataclass(frozen=True)
class Reading:
    """The options of `read_table`, and the notes that it gathers."""

    name: str
    separator: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    date_format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header_line: int | None = None
    text: frozenset[str] = frozenset()
    missing: frozenset[str] = MISSING
    wanted: Callable[[str], bool] = bool
    warns: bool = True
    notes: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        """Record a decision that is safe."""
        self.notes.append(message)

    def doubt(self, message: str) -> None:
        """Record a decision that the user should check, and warn of it."""
        self.notes.append(message)
        if self.warns:
            warn(f"`{self.name}`: {message}")

    def find(self, name: str, names: Sequence[str], noun: str) -> str:
        """Return the file's own spelling of a column or a sheet."""
        if (found := spelling_of(name, names)) is None:
            raise self.error(f"it has no {noun} named {shown(name)}. {nearest(name, names)}")
        return found

    def error(self, message: str) -> RLInferError:
        """Return an error that names the file."""
        return RLInferError(f"Cannot read `{self.name}`: {message}")


def option(name: str, value: str) -> str:
    """Write an option both ways: as an argument, and for the command line."""
    return f"{name}={value} (--{name.replace('_', '-')} {value})"
