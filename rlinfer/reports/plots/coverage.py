"""The findings of a coverage study."""

from typing import TYPE_CHECKING

import pandas as pd

from rlinfer.arguments import one_of
from rlinfer.reports.plots.canvas import Grid, literal
from rlinfer.reports.plots.curves import curve_plot
from rlinfer.reports.plots.forest import forest_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEASURES = {
    "coverage": "coverage",
    "length": "mean length of the interval",
    "bias": "bias",
    "mse": "mean squared error",
    "power": "power",
}


def coverage_plot(
    table: pd.DataFrame, alpha: float, measure: str, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw one measure of `CoverageStudy.table` by design, with two Monte Carlo standard errors."""
    measure = one_of("measure", measure, _MEASURES)
    found, reach = table[measure], 2 * table[f"{measure}_se"]
    least = None if measure == "bias" else 0
    most = 1 if measure in ("coverage", "power") else None
    ends = {"conf_low": (found - reach).clip(least), "conf_high": (found + reach).clip(upper=most)}
    design = table["n"].astype(str) + " × " + table["horizon"].astype(str)
    table, designs = table.assign(estimate=found, **ends).set_index(design), design.unique()

    varying = [key for key in ("estimand", "method") if table[key].nunique() > 1]
    constant = [table[key].iloc[0] for key in ("estimand", "method") if key not in varying]
    label = f"{_MEASURES[measure]} (± 2 Monte Carlo errors)"
    reference = {"coverage": 1 - alpha, "bias": 0.0}.get(measure)
    if len(designs) == 1:
        rows, group = varying[0] if varying else "method", "method" if len(varying) == 2 else None
        ax = forest_plot(table, rows, group=group, reference=reference, xlabel=label, ax=ax)
        constant.append(designs[0])
    else:
        curves = {
            ", ".join(names): part.reindex(designs)
            for names, part in table.groupby(varying or ["method"], sort=False)
        }
        across = Grid("subjects × decisions", pd.Series(designs), discrete=True)
        ax = curve_plot(across, curves, reference=reference, legend=", ".join(varying), ax=ax)
        ax.set_ylabel(label)
    ax.set_title(literal(", ".join(constant)), loc="left", size="medium")
    return ax
