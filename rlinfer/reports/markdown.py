"""Reports as Markdown."""

import re
from collections.abc import Sequence

from rlinfer.reports.table import Cell, Table


def render(
    title: str, facts: Sequence[tuple[str, str]], tables: Sequence[Table], notes: Sequence[str]
) -> str:
    """Write a report with pipe tables, with all its text escaped."""
    header = "\n".join(f"- **{_escape(label)}:** {_escape(value)}" for label, value in facts)
    numbered = "\n".join(f"{i}. {_escape(note)}" for i, note in enumerate(notes, 1))
    blocks = [f"### {_escape(title)}", header, *map(_table, tables), numbered]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escape(cell: Cell) -> str:
    text = re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", " ".join(str(cell).split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace("~", "&#126;")


def _table(table: Table) -> str:
    rule = "|" + "|".join("---:" if right else ":---" for right in table.numeric) + "|"
    head, *body = (f"| {' | '.join(map(_escape, row))} |" for row in [table.columns, *table.rows])
    return "\n".join([f"**{_escape(table.title)}**", "", head, rule, *body])
