"""What a run of the online loop leaves."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.action_sets.misses import KINDS, capacity_note
from rlinfer.reports import Summary, Table, fixed
from rlinfer.reports.plots.tracking import tracking_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class RLCPResults:
    """The history of a run of `RLCP`, and its totals.

    Attributes
    ----------
    history
        One row for each round: `requests`; the `threshold` it used; the shares of its requests
        whose set missed (`raw_miss`, `capped_miss`, `served_miss`, and `top_miss` for the
        critic's top `cap`); the mean `raw_size`, `capped_size`, `served_size` and `reward`; the
        running `raw_miss_rate`, `capped_miss_rate` and `served_miss_rate`; and the `bound` on the
        distance of the running raw rate from α.
    alpha, cap
        The run's settings.
    threshold
        The threshold after the last round.
    """

    history: pd.DataFrame
    alpha: float
    cap: int | None
    threshold: float

    @property
    def requests(self) -> int:
        """The number of requests served."""
        return int(self.history["requests"].sum())

    @property
    def miss_rates(self) -> pd.Series:
        """The miss rates of the raw, capped and served sets."""
        return pd.Series({kind: self._mean(f"{kind}_miss") for kind in KINDS}, name="miss_rate")

    @property
    def set_sizes(self) -> pd.Series:
        """The mean sizes of the raw, capped and served sets."""
        return pd.Series({kind: self._mean(f"{kind}_size") for kind in KINDS}, name="set_size")

    @property
    def mean_reward(self) -> float:
        """The mean reward of a request."""
        return self._mean("reward")

    @property
    def bound(self) -> float:
        """The most that the raw miss rate can differ from α (Theorem 3.1)."""
        return float(self.history["bound"].iloc[-1])

    @property
    def capped_bound(self) -> float:
        """The most that the capped miss rate can be: α, `bound` and the hits lost to the cap."""
        return self.alpha + self.bound + self._mean("capped_miss") - self._mean("raw_miss")

    @property
    def capacity_warning(self) -> str | None:
        """Why no threshold could bring the capped miss rate down to α; None if one could."""
        return capacity_note(self._mean("top_miss"), self.alpha, self.cap)

    def summary(self) -> Summary:
        """Report the miss rates beside their bounds, and the set sizes."""
        facts = [
            ("Requests", f"{self.requests:,}"),
            ("Rounds", f"{len(self.history):,}"),
            ("Target miss rate", f"{self.alpha:g}"),
            ("Cap", "none" if self.cap is None else f"{self.cap:,}"),
            ("Last threshold", f"{self.threshold:.4g}"),
            ("Mean reward", f"{self.mean_reward:.4g}"),
        ]
        rates, sizes = self.miss_rates, self.set_sizes
        limits = [self.alpha + self.bound, self.capped_bound, self.capped_bound]
        rows = [
            (kind, fixed(rates[kind], 4), fixed(min(limit, 1), 4), fixed(sizes[kind], 2))
            for kind, limit in zip(KINDS, limits, strict=True)
        ]
        notes = [
            f"The raw miss rate is within {self.bound:.3g} of {self.alpha:g}, whatever the "
            "sequence of requests. That is an average over the run, and holds at no one state. "
            "The bound for capped and served sets adds the hits that the cap removed.",
            "A miss is judged by the verifier. If its target is a proxy, the rate at which truly "
            "good actions are lost may be higher or lower.",
        ]
        if warning := self.capacity_warning:
            notes.append(warning)
        table = Table("Action sets", ["set", "miss rate", "at most", "mean size"], rows)
        return Summary("Online conformal action sets", facts, [table], notes)

    def plot(self, kind: str = "miss_rates", *, ax: "Axes | None" = None) -> "Axes":
        """Draw the running "miss_rates" with their target and bound, or the "threshold"."""
        return tracking_plot(self.history, self.alpha, kind, ax=ax)

    def _mean(self, column: str) -> float:
        return float(np.average(self.history[column], weights=self.history["requests"]))

    def __repr__(self) -> str:
        return (
            f"<RLCPResults requests={self.requests} raw miss rate={self._mean('raw_miss'):.4g}; "
            "see summary()>"
        )


def with_running_rates(rounds: pd.DataFrame) -> pd.DataFrame:
    """Add each kind of set's miss rate over all the rounds up to each one."""
    requests = rounds["requests"]
    running = {
        f"{kind}_miss_rate": (rounds[f"{kind}_miss"] * requests).cumsum() / requests.cumsum()
        for kind in KINDS
    }
    return rounds.assign(**running).rename_axis("round")
