"""Estimates with their intervals, one to a line."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.errors import RLInferError, nearest
from rlinfer.reports.plots.canvas import GUIDE, Style, add_legend, label_axes, literal, one_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INTERVAL = ["estimate", "conf_low", "conf_high"]


def forest_plot(
    table: pd.DataFrame,
    label: str | None = None,
    *,
    group: str | None = None,
    reference: float | None = None,
    xlabel: str = "estimate",
    ylabel: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each row's `estimate`, with a line from `conf_low` to `conf_high`.

    Parameters
    ----------
    table : DataFrame
        The rows, from top to bottom. A missing estimate is marked "not estimated", and an
        infinite end is drawn as an arrow.
    label : str, optional
        The column that names the rows. By default `term` if there is one, or else the index.
    group : str, optional
        A column that tells apart the rows with one label. Each group gets its own marker.
    reference : float, optional
        Where to draw a vertical line, such as 0 for differences.
    xlabel, ylabel : str
        The axes' labels. `ylabel` defaults to the name of the `label` column.
    ax : Axes, optional
        Where to draw. By default, in a new figure.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame(
    ...     {"term": ["a", "b"], "estimate": [1, 2], "conf_low": [0, 1], "conf_high": [2, 3]}
    ... )
    >>> forest_plot(table, reference=0, xlabel="difference").get_xlabel()
    'difference'
    """
    label = "term" if label is None and "term" in table else label
    for column in [*INTERVAL, label, group]:
        if column is not None and column not in table:
            raise RLInferError(f"The table has no column `{column}`. {nearest(column, table)}")
    if table.empty:
        raise RLInferError("The table has no rows, so there is nothing to plot.")
    labels = table.index.to_flat_index() if label is None else table[label]
    if group is None:
        lines, names = np.arange(len(table)), labels
        series, groups = np.zeros(len(table), int), [None]
    else:
        lines, names = pd.factorize(labels, use_na_sentinel=False)
        series, groups = pd.factorize(table[group], use_na_sentinel=False)

    ticks = [literal(name, 32) for name in names]
    tallest = max(tick.count("\n") + 1 for tick in ticks)
    crowd = np.bincount(lines)
    pitch = 0.16 + max(0.17 * tallest, 0.13 * crowd.max())
    ax = one_axes(ax, 6.4 if group is None else 7.6, min(1.1 + pitch * len(ticks), 60))
    rank = pd.Series(series).groupby(lines).rank(method="first").to_numpy()
    heights = lines + (rank - (crowd[lines] + 1) / 2) * 0.7 / crowd.max()
    estimate, low, high = table[INTERVAL].to_numpy(float, na_value=np.nan).T
    handles = []
    for position in range(len(groups)):
        rows, style = series == position, Style(position)
        ends = (np.where(np.isinf(end), estimate, end)[rows] for end in (low, high))
        ax.hlines(heights[rows], *ends, color=style.colour, linewidth=1.6)
        handles += ax.plot(estimate[rows], heights[rows], **style.point)
    if reference is not None:
        ax.axvline(reference, **GUIDE)
    for row in range(len(table)):
        _mark_open_ends(ax, estimate[row], (low[row], high[row]), heights[row], Style(series[row]))

    ax.set_yticks(range(len(ticks)), ticks)
    ax.set_ylim(len(ticks) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)
    label_axes(ax, xlabel, (label or table.index.name or "term") if ylabel is None else ylabel)
    if group is not None:
        add_legend(ax, handles, groups, group)
    return ax


def _mark_open_ends(
    ax: "Axes", estimate: float, ends: tuple[float, float], height: float, style: Style
) -> None:
    across = ax.get_yaxis_transform()
    if np.isnan(estimate):
        look = {"color": "0.4", "size": "small", "style": "italic", "va": "center"}
        ax.text(0.02, height, "not estimated", look, transform=across)
        return
    for edge, end in enumerate(ends):
        if np.isinf(end):
            arrow = {"arrowstyle": "->", "color": style.colour, "linewidth": 1.6}
            ax.annotate(
                "", (edge, height), (estimate, height), across, "data", arrow, annotation_clip=False
            )
