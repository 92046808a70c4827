"""The report that every `summary()` returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlinfer.reports import csv, html, latex, markdown, text
from rlinfer.reports.table import Facts, Table


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, a header of labelled facts, tables and numbered notes.

    It prints as text, and shows as HTML in a notebook.

    Examples
    --------
    >>> from rlinfer.reports import Table, fixed
    >>> table = Table("Values", ["policy", "estimate"], [["always 1", fixed(0.25, 2)]])
    >>> print(Summary("Example", [], [table]).as_csv())
    Example,
    ,
    Values,
    policy,estimate
    always 1,0.25
    """

    title: str
    facts: Facts
    tables: Sequence[Table]
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        """Render as plain text of at most 88 columns."""
        return text.render(self.title, self.facts, self.tables, self.notes)

    def as_html(self) -> str:
        """Render as an HTML fragment."""
        return html.render(self.title, self.facts, self.tables, self.notes)

    def as_latex(self) -> str:
        """Render as a LaTeX fragment that needs only the booktabs package."""
        return latex.render(self.title, self.facts, self.tables, self.notes)

    def as_markdown(self) -> str:
        """Render as Markdown with pipe tables."""
        return markdown.render(self.title, self.facts, self.tables, self.notes)

    def as_csv(self) -> str:
        """Render as CSV, with numbers in full and no cell that a spreadsheet would run."""
        return csv.render(self.title, self.facts, self.tables, self.notes)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()
