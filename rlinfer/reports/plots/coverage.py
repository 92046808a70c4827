"""The findings of a coverage study."""

from typing import TYPE_CHECKING

import pandas as pd

from rlinfer.arguments import one_of
from rlinfer.reports.plots.canvas import Scale, literal
from rlinfer.reports.plots.curves import curve_plot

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
    curves = {
        ", ".join(names): rows.reindex(designs)
        for names, rows in table.groupby(varying or ["method"], sort=False)
    }
    ax = curve_plot(
        Scale("subjects × decisions", pd.Series(designs), discrete=True),
        curves,
        reference={"coverage": 1 - alpha, "bias": 0.0}.get(measure),
        legend=", ".join(varying),
        ax=ax,
    )
    ax.set_ylabel(f"{_MEASURES[measure]} (± 2 Monte Carlo errors)")
    constant = [table[key].iloc[0] for key in ("estimand", "method") if key not in varying]
    ax.set_title(literal(", ".join(constant)), loc="left", size="medium")
    return ax
