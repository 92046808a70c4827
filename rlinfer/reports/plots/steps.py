"""Series over the steps of a horizon, and the numbers at risk beneath them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Ints
from rlinfer.reports.plots.canvas import Style, add_legend, one_axes, wrapped_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_MARKED = 30
_MAX_COLUMNS = 12
# In points: how far the heading lies below the axes, and each line below the one before.
_BELOW = 40
_LINE = 13


def series_plot(table: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """Draw each column of a table against its index, which counts the steps."""
    ax = one_axes(ax, width=7.4, height=4.0)
    handles = []
    for position, (_, column) in enumerate(table.items()):
        style = Style(position)
        marks = style.point if len(table) <= _MAX_MARKED else {}
        handles += ax.plot(table.index, column, linewidth=2, **marks | style.line)
    ax.set_xlabel("step")
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    add_legend(ax, handles, list(table))
    return ax


def add_numbers_at_risk(ax: "Axes", places: Array, counts: Mapping[str, Ints]) -> None:
    """Write a line of `counts` for each series under the axes, at some of the steps' `places`."""
    shown = np.flatnonzero(np.isin(places, ax.get_xticks()))
    if len(places) <= _MAX_COLUMNS:
        shown = np.arange(len(places))
    else:
        # The first step always has its number, unless a tick is so near that they would collide.
        shown = np.union1d(0, shown[shown >= len(places) / _MAX_COLUMNS])

    def write(
        text: str, x: float, line: int, anchor: object, shift: float = 0, **style: str
    ) -> None:
        offset = shift, -_BELOW - line * _LINE
        options = {"va": "top", "size": "small", "annotation_clip": False, **style}
        ax.annotate(text, (x, 0), offset, anchor, "offset points", **options)  # type: ignore[arg-type]

    write("number at risk", 0, 0, "axes fraction", weight="bold")
    for position, (name, numbers) in enumerate(counts.items()):
        colour = Style(position).colour
        label = wrapped_label(name if len(name) <= 16 else f"{name[:15]}…")
        write(label, 0, position + 1, "axes fraction", shift=-26, ha="right", color=colour)
        for step in shown:
            place = ("data", "axes fraction")
            write(
                f"{numbers[step]:,}", places[step], position + 1, place, ha="center", color=colour
            )
