"""Markdown tables for the recommendation study's commands."""

from rlinfer.reports import Summary, Table, fixed


def show(title, frame, decimals=2):
    def cell(value):
        return fixed(value, decimals) if isinstance(value, float) else str(value)

    rows = [list(map(cell, row)) for row in frame.astype(object).fillna("").itertuples(index=False)]
    print(Summary(title, [], [Table(title, list(frame), rows)]).as_markdown(), flush=True)


def mean_and_error(values):
    """Return the mean over seeds, with its standard error in brackets."""
    if values.isna().all():
        return ""
    return f"{fixed(values.mean(), 2)} ({fixed(values.sem(), 2)})"
