"""Reports as plain text."""

import textwrap
from collections.abc import Sequence

from rlinfer.reports.table import Table

WIDTH = 88
GAP = "  "


def render(
    title: str, facts: Sequence[tuple[str, str]], tables: Sequence[Table], notes: Sequence[str]
) -> str:
    """Lay a report out in `WIDTH` columns."""
    lines = [*_wrap(title), "=" * WIDTH]
    indent = max((len(label) for label, _ in facts), default=0) + 3
    for label, value in facts:
        lines += _wrap(value, f"{label}:".ljust(indent))
    for table in tables:
        lines += ["", *_wrap(table.title), *_grid(table)]
    if notes:
        lines += ["", "Notes"]
    for number, note in enumerate(notes, 1):
        lines += _wrap(note, f"[{number}] ")
    return "\n".join(line.rstrip() for line in lines)


def _wrap(text: str, prefix: str = "", width: int = WIDTH) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    hanging = " " * len(prefix)
    lines = textwrap.wrap(
        printable, width, initial_indent=prefix, subsequent_indent=hanging, break_on_hyphens=False
    )
    return lines or [prefix]


def _grid(table: Table) -> list[str]:
    cells = [list(table.columns), *([str(cell) for cell in row] for row in table.rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(table.columns))]
    numeric = table.numeric
    words = [column for column in range(len(widths)) if not numeric[column]]
    spare = WIDTH - sum(widths) - len(GAP) * (len(widths) - 1)
    while spare < 0 and words and widths[widest := max(words, key=widths.__getitem__)] > 8:
        widths[widest] -= 1
        spare += 1
    padding = min(max(spare, 0) // len(widths), 4)
    widths = [width + padding for width in widths]
    widths[0] += max(spare - padding * len(widths), 0)

    def lines_of(row: Sequence[str]) -> list[str]:
        pieces = [_wrap(cell, width=max(width, 1)) for cell, width in zip(row, widths, strict=True)]
        return [
            GAP.join(
                (str.rjust if right else str.ljust)("".join(piece[line : line + 1]), width)
                for piece, width, right in zip(pieces, widths, numeric, strict=True)
            )
            for line in range(max(map(len, pieces)))
        ]

    rule = "-" * WIDTH
    body = [line for row in cells[1:] for line in lines_of(row)]
    return [rule, *lines_of(cells[0]), rule, *body, rule]
