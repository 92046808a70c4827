"""One table model, and its renderings."""

from rlinfer.reports.plots import forest_plot
from rlinfer.reports.summary import Summary
from rlinfer.reports.table import Cell, Number, Table, count, decimals_for, fixed, p_value

__all__ = [
    "Cell",
    "Number",
    "Summary",
    "Table",
    "count",
    "decimals_for",
    "fixed",
    "forest_plot",
    "p_value",
]
