"""Fitting a table into a width: text wraps, numbers never do, and spare columns move below."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rlinfer.reports.numbers import Number
from rlinfer.reports.table import Table

GAP = 2
_NARROWEST_TEXT, _NARROWEST_HEADING = 14, 9


@dataclass(frozen=True)
class Panel:
    """Those columns of a table that fit beside each other, and their widths."""

    table: Table
    widths: Sequence[int]


def panels(table: Table, width: int, measure: Callable[[str], int]) -> Iterator[Panel]:
    """Cut a table into panels that fit `width`. Each repeats the columns that name the rows."""
    numeric = table.numeric
    natural, least = [], []
    for column, heading in enumerate(table.columns):
        cells = [row[column] for row in table.rows]
        natural.append(min(max(1, *(measure(str(cell)) for cell in [heading, *cells])), width))
        numbers = [measure(cell.text) for cell in cells if isinstance(cell, Number)]
        floor = max(_NARROWEST_HEADING, *numbers) if numbers else _NARROWEST_TEXT
        least.append(min(natural[-1], floor, width // 2))

    names = [0, 1] if numeric[:2] == [False, False] and any(numeric) else [0][: len(numeric)]
    groups = [list(names)]
    for column in range(len(names), len(numeric)):
        if span([least[other] for other in [*groups[-1], column]]) > width:
            groups.append(list(names))
        groups[-1].append(column)

    for group in groups:
        widths = {column: natural[column] for column in group}
        for _ in range(span(list(widths.values())) - width):
            widths[max((c for c in group if widths[c] > least[c]), key=widths.__getitem__)] -= 1
        title = table.title if group is groups[0] else f"{table.title} (continued)"
        rows = [[row[column] for column in group] for row in table.rows]
        if len(groups) > 1:
            rows = [row for row in rows if any(row[len(names) :])]
        part = Table(title, [table.columns[column] for column in group], rows)
        yield Panel(part, list(widths.values()))


def span(widths: Sequence[int]) -> int:
    """Return the width of columns that stand side by side."""
    return sum(widths) + GAP * (len(widths) - 1)
