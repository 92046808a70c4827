"""Reports as HTML."""

from collections.abc import Sequence
from html import escape

from rlinfer.reports.table import Cell, Table


def render(
    title: str, facts: Sequence[tuple[str, str]], tables: Sequence[Table], notes: Sequence[str]
) -> str:
    """Write a report as one element, with all its text escaped."""
    header = "".join(
        f"<tr>{_cell('th', label)}{_cell('td', value)}</tr>\n" for label, value in facts
    )
    items = "".join(f"<li>{escape(note)}</li>\n" for note in notes)
    parts = [f"<h3>{escape(title)}</h3>", f"<table>\n{header}</table>", *map(_table, tables)]
    return "\n".join(['<div class="rlinfer">', *parts, f"<ol>\n{items}</ol>", "</div>"])


def _cell(tag: str, cell: Cell, right: bool = False) -> str:
    return f'<{tag} style="text-align:{"right" if right else "left"}">{escape(str(cell))}</{tag}>'


def _table(table: Table) -> str:
    numeric = table.numeric

    def row(tag: str, cells: Sequence[Cell]) -> str:
        return f"<tr>{''.join(map(_cell, [tag] * len(cells), cells, numeric))}</tr>\n"

    body = "".join(row("td", cells) for cells in table.rows)
    return (
        f"<table>\n<caption>{escape(table.title)}</caption>\n"
        f"<thead>{row('th', table.columns)}</thead>\n<tbody>\n{body}</tbody>\n</table>"
    )
