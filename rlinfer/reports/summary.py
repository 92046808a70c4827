"""The report that every `summary()` returns."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlinfer.reports import csv, html, latex, markdown, text
from rlinfer.reports.table import Facts, Table


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, a header of labelled facts, tables and numbered notes.

    It prints as text, and shows as HTML in a notebook. Every format escapes the text in it.

    Parameters
    ----------
    title : str
        The heading of the whole report.
    facts : sequence of (str, str)
        The label and text of each line of the header.
    tables : sequence of Table
        The tables, in order.
    notes : sequence of str, optional
        The notes at the foot. Text in backticks is set as code.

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
        """Render as plain text of at most 88 columns.

        Returns
        -------
        str
            What ``print`` shows. A table that is too wide continues below.

        Examples
        --------
        >>> print(Summary("Trial", [("Subjects", "40")], []).as_text())
        Trial
        ====...
        Subjects:  40
        """
        return text.render(self.title, self.facts, self.tables, self.notes)

    def as_html(self) -> str:
        """Render as an HTML fragment.

        Returns
        -------
        str
            One ``div``, with its styles inline.

        Examples
        --------
        >>> print(Summary("Dose < 5", [], []).as_html())
        <div ...>
        <h3>Dose &lt; 5</h3>
        </div>
        """
        return html.render(self.title, self.facts, self.tables, self.notes)

    def as_latex(self) -> str:
        r"""Render as a LaTeX fragment that needs only the booktabs package.

        Returns
        -------
        str
            Text to input into a document. Wide or long tables are cut to fit the page.

        Examples
        --------
        >>> print(Summary("95% intervals", [], []).as_latex())
        % Needs \usepackage{booktabs}
        ...
        \textbf{95\% intervals}...
        """
        return latex.render(self.title, self.facts, self.tables, self.notes)

    def as_markdown(self) -> str:
        """Render as Markdown with pipe tables.

        Returns
        -------
        str
            A section with a heading of the third level.

        Examples
        --------
        >>> from rlinfer.reports import Table, fixed
        >>> table = Table("Values", ["policy", "estimate"], [["always 1", fixed(0.25, 2)]])
        >>> print(Summary("Trial", [], [table]).as_markdown())
        ### Trial
        <BLANKLINE>
        **Values**
        <BLANKLINE>
        | policy   | estimate |
        | :------- | -------: |
        | always 1 |     0.25 |
        """
        return markdown.render(self.title, self.facts, self.tables, self.notes)

    def as_csv(self) -> str:
        """Render as CSV, with numbers in full and no cell that a spreadsheet would run.

        Returns
        -------
        str
            The title, facts, tables and notes, one under another.

        Examples
        --------
        >>> print(Summary("Trial", [("Subjects", "40")], []).as_csv())
        Trial,
        Subjects,40
        """
        return csv.render(self.title, self.facts, self.tables, self.notes)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


class Reported:
    """A result that prints as its `summary`, and shows as that in a notebook."""

    def summary(self) -> Summary:
        """Return the report."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
