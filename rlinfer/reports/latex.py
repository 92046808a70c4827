"""Reports as LaTeX."""

from collections.abc import Sequence

from rlinfer.reports.table import Cell, Table

_ESCAPES = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


def render(
    title: str, facts: Sequence[tuple[str, str]], tables: Sequence[Table], notes: Sequence[str]
) -> str:
    """Write a report as booktabs tables, with all its text escaped."""
    lines = [rf"\noindent\textbf{{{_escape(title)}}}\par"]
    lines += [r"\noindent\begin{tabular}{lp{0.75\linewidth}}", *map(_row, facts), r"\end{tabular}"]
    for table in tables:
        alignment = "".join("r" if right else "l" for right in table.numeric)
        lines += [
            rf"\par\medskip\noindent {_escape(table.title)}\par",
            rf"\noindent\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", _row(table.columns), r"\midrule", *map(_row, table.rows)),
            *(r"\bottomrule", r"\end{tabular}"),
        ]
    lines += [rf"\par\noindent{{[{i}]}} {_escape(note)}" for i, note in enumerate(notes, 1)]
    return "\n".join(lines)


def _escape(cell: Cell) -> str:
    return str(cell).translate(_ESCAPES)


def _row(cells: Sequence[Cell]) -> str:
    return " & ".join(map(_escape, cells)) + r" \\"
