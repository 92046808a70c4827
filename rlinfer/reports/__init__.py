"""Reports and plots.

Every ``summary()`` returns a `Summary`, which holds `Table` objects and renders them as text, HTML,
LaTeX, Markdown or CSV. Use the same classes to report results of your own.
"""

from rlinfer.reports.plots import forest_plot
from rlinfer.reports.rounding import Number, count, decimals_by_row, decimals_for, fixed, p_value
from rlinfer.reports.summary import Reported as Reported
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
