"""One table model with its renderings, and the plots."""

from rlinfer.reports.numbers import Number, count, decimals_by_row, decimals_for, fixed, p_value
from rlinfer.reports.plots import forest_plot
from rlinfer.reports.summary import Summary
from rlinfer.reports.table import Cell, Table

__all__ = [
    "Cell",
    "Number",
    "Summary",
    "Table",
    "count",
    "decimals_by_row",
    "decimals_for",
    "fixed",
    "forest_plot",
    "p_value",
]
