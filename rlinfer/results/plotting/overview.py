"""The plots of a fit that need only its record, and so survive saving."""

from typing import TYPE_CHECKING

import pandas as pd
from scipy import special

from rlinfer.diagnostics.of_estimates.doses import FEW_BEYOND
from rlinfer.diagnostics.of_estimates.positivity import MAX_EXTRAPOLATION
from rlinfer.diagnostics.of_estimates.thin_data import MIN_EFFECTIVE_SIZE
from rlinfer.diagnostics.of_model.basis import BASIS_LEVEL
from rlinfer.diagnostics.remedies.nearer_doses import TOO_FAR
from rlinfer.errors import RLInferError
from rlinfer.inference.q_fit.value_function import FULL_SUPPORT, MIN_SUPPORT
from rlinfer.reports import forest_plot
from rlinfer.reports.plots.gauges import Gauge, gauge_plot
from rlinfer.results.record import Record
from rlinfer.results.tabulation import estimates
from rlinfer.selection.panel import refutation

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def horizon_and_level(record: Record, alpha: float, joint: bool = False) -> str:
    """Write the horizon and the level, for an axis label."""
    return f"({record.horizon}, {100 * (1 - alpha):g}% {'joint band' if joint else 'interval'})"


def plot_estimates(record: Record, versus: str | None, alpha: float, ax: "Axes | None") -> "Axes":
    """Draw a forest plot of the values, or of their differences from `versus`."""
    found = estimates(record, alpha, versus)
    if not found:
        raise RLInferError(f"`{versus}` is the only policy, so it has no differences. Fit another.")
    table = pd.DataFrame(map(dict, found.values()), pd.Index(list(found), name="policy"))
    what = "value" if versus is None else f"difference from {versus}"
    zero = None if versus is None else 0.0
    label = f"{what} {horizon_and_level(record, alpha)}"
    return forest_plot(table, reference=zero, xlabel=label, ax=ax)


def plot_diagnostics(record: Record, ax: "Axes | None") -> "Axes":
    """Draw each policy's diagnostics beside the limits at which the checks warn."""
    table = record.diagnostics
    # The chance of a false alarm is shared among the policies that were tested.
    tested = max(int(table["basis_p"].notna().sum()), 1)
    markov_level = 3 * refutation.LEVELS["subjects"]
    gauges = {
        "support": Gauge("support", MIN_SUPPORT, FULL_SUPPORT, 1, ".3f"),
        "extrapolation": Gauge("extrapolation", 10, MAX_EXTRAPOLATION, 1, ".2f"),
        "effective_n": Gauge("effective size", 3, MIN_EFFECTIVE_SIZE, 1e4, ",.0f"),
        "basis_p": Gauge("basis, p", 1e-6, BASIS_LEVEL / tested, 1, ".3f"),
        "markov_p": Gauge("Markov, p", 1e-6, markov_level, 1, ".3f"),
    }
    if "beyond" in table:
        gauges = {"beyond": Gauge("beyond the doses", 1, FEW_BEYOND.share, 0.001, ".3f"), **gauges}
    # The basis check also weighs the gain in fit, so it can fail at a larger p-value.
    doubts = [note for note in record.notes if note.failed and note.check == "basis"]
    # Files of the first release do not name the policies, so the most doubtful one is marked.
    failed = [
        (n, "basis_p") for note in doubts for n in note.policies or [table["basis_p"].idxmin()]
    ]
    # A few doses that are very far out fail at a smaller share.
    far = [note for note in record.notes if note.cause in TOO_FAR]
    failed += [(name, "beyond") for note in far for name in note.policies]
    return gauge_plot(table, gauges, failed, ax=ax)


def plot_blocks(
    record: Record, blocks: pd.DataFrame, policy: str | None, alpha: float, ax: "Axes | None"
) -> "Axes":
    """Draw a learned policy's value on each block, above their combination."""
    policy = blocks["policy"].iloc[0] if policy is None and len(blocks) else policy
    blocks = blocks[blocks["policy"] == policy]
    if blocks.empty:
        raise RLInferError(
            f"`{policy or 'optimal'}` has no blocks. Only a learned policy with an estimate has "
            "them: see results.blocks and results.notes."
        )
    combined = dict(estimates(record, alpha)[str(policy)])
    reach = special.ndtri(1 - alpha / 2) * blocks["std_error"]
    several = blocks["ordering"].nunique() > 1
    labels = [
        f"block {row.block}" if several else f"block {row.block}, weight {row.weight:.2f}"
        for row in blocks.itertuples()
    ]
    possible = record.inference.pivots(record.inference.weights(str(policy)))[0]
    table = blocks.assign(
        term=labels,
        conf_low=(blocks["estimate"] - reach).clip(lower=possible.floor),
        conf_high=(blocks["estimate"] + reach).clip(upper=possible.ceiling),
    )
    last = pd.DataFrame([combined | {"term": "combined", "ordering": "median"}])
    ax = forest_plot(
        pd.concat([table, last]),
        group="ordering" if several else None,
        xlabel=f"value of {policy} {horizon_and_level(record, alpha)}",
        ylabel="evaluated on",
        ax=ax,
    )
    ax.get_yticklabels()[-1].set_fontweight("bold")
    return ax
