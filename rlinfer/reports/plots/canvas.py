"""What every plot shares: its axes, its series' styles, and labels that stay text."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rlinfer.errors import RLInferError
from rlinfer.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours. Markers, dashes and hatches differ too, so colour is never needed.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "osD^vPX<>*"
_DASHES = ("-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)))
GUIDE: dict[str, Any] = {"color": "0.4", "linewidth": 0.9, "linestyle": (0, (4, 3)), "zorder": 1.5}


@dataclass(frozen=True)
class Style:
    """The look of the series at `position`."""

    position: int

    @property
    def colour(self) -> str:
        return _COLOURS[self.position % len(_COLOURS)]

    @property
    def point(self) -> dict[str, Any]:
        return {
            "color": self.colour,
            "marker": _MARKERS[self.position % len(_MARKERS)],
            "markerfacecolor": "white" if self.position % 2 else self.colour,
            "markersize": 5.5,
            "linestyle": "none",
        }

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": _DASHES[self.position % len(_DASHES)]}


def one_axes(ax: "Axes | None", width: float = 6.4, height: float = 4.0) -> "Axes":
    """Return `ax`, or else the axes of a new figure of this size in inches."""
    axes: Axes = several_axes(ax, (1, 1), width, height)[0]
    return axes


def several_axes(ax: Any, shape: tuple[int, int], width: float, height: float, **share: Any) -> Any:
    """Return a flat array of the axes in `ax`, or else those of a new grid of this shape."""
    pyplot = require("matplotlib.pyplot", "plot", "Plotting")
    if ax is None:
        _, grid = pyplot.subplots(
            *shape, figsize=(width, height), layout="constrained", squeeze=False, **share
        )
        for axes in grid.flat:
            axes.spines[["top", "right"]].set_visible(False)
        return grid.ravel()
    given, needed = np.array(ax, dtype=object).ravel(), shape[0] * shape[1]
    if len(given) != needed or not all(isinstance(axes, pyplot.Axes) for axes in given):
        raise RLInferError(
            f"`ax` must hold {needed} Matplotlib axes for this plot. Leave it out, or make it with "
            f"plt.subplots({shape[0]}, {shape[1]})."
        )
    return given


def literal(text: object, width: int = 60) -> str:
    """Wrap a label to at most three lines, and keep Matplotlib from reading it as mathematics."""
    printable = "".join(letter if letter.isprintable() else " " for letter in str(text))
    lines = textwrap.wrap(printable, width, break_on_hyphens=False)
    if len(lines) > 3:
        # Long names, such as rules, tend to differ at their ends.
        lines = [*lines[:2], "… " + lines[-1]]
    return "\n".join(lines).replace("$", r"\$")


def label_axes(ax: "Axes", x: object, y: object) -> None:
    ax.set(xlabel=literal(x, 70), ylabel=literal(y, 45))


def add_legend(
    ax: "Axes", handles: Sequence[Any], names: Sequence[object], title: object = None
) -> None:
    """Put a legend beside the axes, where it can hide no data."""
    # A label that starts with an underscore would be left out.
    labels = [" " * str(name).startswith("_") + literal(name, 24) for name in names]
    heading = None if title is None else literal(title, 24)
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    ax.legend(handles, labels, title=heading, frameon=False, alignment="left", **place)
