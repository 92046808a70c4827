"""Drawing functions: tidy tables in, Matplotlib axes out. Matplotlib is imported on first use."""

from rlinfer.reports.plots.forest import forest_plot

__all__ = ["forest_plot"]
