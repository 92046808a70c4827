"""A rule as a diagram: its conditions from left to right, then each branch's action and share."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rlinfer.reports.plots.canvas import Style, literal, one_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The conditions on the way, what is done there, its position among the actions, and the share.
Leaf = tuple[Sequence[str], str, int, float]
_BOX: dict[str, Any] = {"boxstyle": "round,pad=0.35", "facecolor": "white", "edgecolor": "0.4"}
_LINE: dict[str, Any] = {"color": "0.4", "linewidth": 0.9}
_BAR = 0.8


def plot_branches(title: str, leaves: Sequence[Leaf], ax: "Axes | None") -> "Axes":
    depth = max(len(path) for path, *_ in leaves)
    ax = one_axes(ax, 4.2 + 2.1 * depth, 0.9 + 0.6 * len(leaves))

    def draw(rows: Sequence[int], level: int) -> None:
        places = []
        for step, group in groupby(rows, lambda row: leaves[row][0][level : level + 1]):
            below = list(group)
            places.append(middle := sum(below) / len(below))
            if step:
                ax.plot([level, level + 1], [middle] * 2, **_LINE)
                text = literal(step[0], 24)
                ax.text(level + 0.5, middle, text, ha="center", va="center", size=9, bbox=_BOX)
                draw(below, level + 1)
            else:
                ax.plot([level, depth], [middle] * 2, **_LINE)
        ax.plot([level] * len(places), places, **_LINE)

    if depth:
        draw(range(len(leaves)), 0)
    for row, (_, action, position, share) in enumerate(leaves):
        fill, hatch = Style(position).area
        ax.barh(row, _BAR * share, 0.55, left=depth, color=fill, hatch=hatch, edgecolor="0.3")
        text = f"{literal(action, 24)}\n{share:.0%} of states"
        ax.text(depth + _BAR * share + 0.05, row, text, va="center", size=9)
    ax.set(xlim=(-0.05, depth + _BAR + 1), ylim=(len(leaves) - 0.4, -0.6), title=literal(title))
    ax.set_axis_off()
    return ax
