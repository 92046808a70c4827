"""Reports as LaTeX."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial

from rlinfer.reports.alignment import Panel, panels
from rlinfer.reports.numbers import Number
from rlinfer.reports.table import Cell, Facts, Table, split_code
from rlinfer.reports.tex import FALLBACK, escape, measure

# The digits of each size that fit across the narrowest standard page, and the lines down it.
WIDTHS, HEIGHT = {r"\small": 74, r"\footnotesize": 81}, 33
_LONGEST_LABEL, _LONGEST_WORD = 20, 30


def render(title: str, facts: Facts, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Write a report as booktabs tables, with all its text escaped."""
    lines = [rf"\textbf{{{escape(title, _LONGEST_WORD)}}}\par\nopagebreak\smallskip\small"]
    indent = min(max((measure(label) for label, _ in facts), default=0) + 3, _LONGEST_LABEL)
    for label, value in facts:
        lines.append(_hanging(f"{label}:", escape(value, _LONGEST_WORD), indent))
    for table in tables:
        layouts = {size: list(panels(table, width, measure)) for size, width in WIDTHS.items()}
        size = min(layouts, key=lambda size: len(layouts[size]))
        lines += (line for panel in layouts[size] for line in _tabulars(panel, size))
    if notes:
        lines.append(r"\medskip\footnotesize")
    lines += (_hanging(f"[{number}]", _note(note), 5) for number, note in enumerate(notes, 1))
    setup = r"\par\begingroup\raggedright\setlength{\parskip}{0pt}\setlength{\tabcolsep}{0.4em}"
    fallback = [FALLBACK] * any(r"\rlinferchar" in line for line in lines)
    return "\n".join([r"% Needs \usepackage{booktabs}", setup, *fallback, *lines, r"\endgroup", ""])


def _hanging(label: str, text: str, indent: int) -> str:
    """Write a paragraph with a label in its margin. Unlike a table, it can run over a page."""
    start = escape(label, _LONGEST_WORD) + " "
    if measure(label) < indent:
        start = rf"\makebox[{indent / 2:g}em][l]{{{escape(label)}}}"
    return rf"\hangindent={indent / 2:g}em {start}{text}\par"


def _note(note: str) -> str:
    pieces = [escape(piece, _LONGEST_WORD) for piece in split_code(note)]
    pieces[1::2] = [rf"\texttt{{{piece}}}" for piece in pieces[1::2]]
    return "".join(pieces)


def _tabulars(panel: Panel, size: str) -> Iterator[str]:
    """Write a panel as one tabular for each page that it needs."""
    table, numeric = panel.table, panel.table.numeric

    def row(cells: Sequence[Cell], anchor: str) -> str:
        texts = map(partial(_cell, anchor, WIDTHS[size]), cells, panel.widths, numeric)
        return " & ".join(texts) + r" \\"

    for page, rows in enumerate(_pages(panel)):
        title = table.title.removesuffix(" (continued)") + " (continued)" if page else table.title
        yield rf"\bigskip\textbf{{{escape(title, _LONGEST_WORD)}}}\par\nopagebreak\smallskip"
        yield "{" + size
        yield rf"\begin{{tabular}}{{@{{}}{''.join('lr'[right] for right in numeric)}@{{}}}}"
        yield from (r"\toprule", row(table.columns, "b"), r"\midrule")
        yield from (row(cells, "t") for cells in rows)
        yield from (r"\bottomrule", r"\end{tabular}\par}")


def _pages(panel: Panel) -> list[list[Sequence[Cell]]]:
    pages: list[list[Sequence[Cell]]] = [[]]
    used = 0
    for row in panel.table.rows:
        share = max(measure(str(cell)) / room for cell, room in zip(row, panel.widths, strict=True))
        # Wrapped lines are seldom full.
        height = 1 if share <= 1 else math.ceil(1.3 * share)
        if pages[-1] and used + height > HEIGHT:
            pages.append([])
            used = 0
        pages[-1].append(row)
        used += height
    return pages


def _cell(anchor: str, line: int, cell: Cell, room: int, right: bool) -> str:
    if measure(str(cell)) > room:
        ragged = r"\raggedleft" if right else r"\raggedright"
        body = rf"{ragged}\strut {escape(cell, 0.85 * room)}\strut"
        return rf"\parbox[{anchor}]{{{room / line:.3f}\linewidth}}{{{body}}}"
    if isinstance(cell, Number):
        return re.sub(r"(?<![\w.])-\d[\d.]*", r"$\g<0>$", escape(cell))
    return escape(cell)
