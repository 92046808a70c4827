"""Markdown tables for the recommendation study's commands."""

import pandas as pd

from rlinfer.reports import Summary, Table, fixed


def show(title, frame, decimals=2):
    def cell(value):
        if isinstance(value, float):
            return "" if pd.isna(value) else fixed(value, decimals)
        return str(value)

    rows = [list(map(cell, row)) for row in frame.itertuples(index=False)]
    print(Summary(title, [], [Table(title, list(frame), rows)]).as_markdown(), flush=True)


def mean_and_error(values):
    """Return the mean over seeds, with its standard error in brackets."""
    if values.isna().all():
        return ""
    decimals = 2 if values.abs().max() > 1 else 3
    return f"{fixed(values.mean(), decimals)} ({fixed(values.sem(), decimals)})"
