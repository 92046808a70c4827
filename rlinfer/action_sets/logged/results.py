"""The results of `fit_action_sets`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from rlinfer.action_sets.logged.calibration import HeldOut
from rlinfer.action_sets.logged.landscape import Landscape
from rlinfer.action_sets.logged.maps import plot_sets
from rlinfer.action_sets.logged.policy import PrunedPolicy
from rlinfer.action_sets.misses import KINDS
from rlinfer.arguments import one_of
from rlinfer.diagnostics.notes import Note
from rlinfer.reports import Summary, Table, decimals_for, fixed, p_value
from rlinfer.reports.plots.tracking import tracking_plot
from rlinfer.results import ValueResults
from rlinfer.results.tabulation import interval_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ALTERNATIVES = ("greedy", "unpruned", "behavior")
_INTERVAL = ["estimate", "std_error", "conf_low", "conf_high"]


@dataclass(frozen=True, eq=False, repr=False)
class ActionSetResults:
    """Calibrated action sets, and what keeping to them costs or gains.

    In the methods, `alpha` is one less the confidence level, as in `ValueResults`.

    Attributes
    ----------
    threshold, alpha, cap
        The frozen threshold, and the target miss rate and the cap that were asked for.
    values
        The values of `pruned`, `greedy`, `unpruned` and `behavior` on the held-out part.
    policy
        The pruned policy, which `fit` accepts.
    history
        The calibration rows' replay, in the columns of `RLCPResults.history` without `reward`.
    capacity_warning
        Why no threshold could bring the capped miss rate down to α; None if one could.
    """

    threshold: float
    alpha: float
    cap: int | None
    values: ValueResults
    policy: PrunedPolicy
    history: pd.DataFrame
    capacity_warning: str | None
    _held_out: HeldOut
    _facts: Sequence[tuple[str, str]]
    _notes: Sequence[Note]
    _landscape: Landscape
    _parts: pd.Series

    @property
    def miss_rates(self) -> pd.Series:
        """The held-out miss rates of the raw, capped and served sets."""
        return self.tidy().loc["miss_rate", "estimate"].rename("miss_rate")

    @property
    def set_sizes(self) -> pd.Series:
        """Their held-out mean sizes."""
        return self.tidy().loc["set_size", "estimate"].rename("set_size")

    @property
    def actions(self) -> pd.DataFrame:
        """For each action, the share of the logged states in which it is `kept` in the served set,
        is the critic's `best`, and is `acceptable` to the target (NaN for a verifier)."""
        return self._landscape.actions.copy()

    @property
    def regions(self) -> pd.DataFrame:
        """The logged states in a few regions, indexed by `where` each is and its `share` of them.

        Each action's column is the share of the region in which the served set keeps it.
        """
        return self._landscape.regions.copy()

    @property
    def parts(self) -> pd.Series:
        """What each row of the table served as: "critic", "target", "calibration", "held out" or
        "unused". It is missing where the row starts no transition."""
        return self._parts.copy()

    @property
    def notes(self) -> pd.DataFrame:
        """The summary's notes: the `check`, its `text`, and whether it `failed`."""
        return pd.DataFrame(map(vars, self._notes))

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the held-out miss rates and set sizes, with clustered intervals."""
        found = {
            (measure, kind): self._held_out.mean(f"{kind}_{column}", alpha)
            for measure, column in (("miss_rate", "miss"), ("set_size", "size"))
            for kind in KINDS
        }
        return pd.DataFrame(found).T.rename_axis(["measure", "set"])

    def differences(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the pruned policy's value less each other's, in the columns of `compare`."""
        found = [self.values.compare("pruned", other, alpha=alpha) for other in _ALTERNATIVES]
        return pd.DataFrame(map(dict, found), [f"pruned - {other}" for other in _ALTERNATIVES])

    def predict(self, newdata: Any, kind: str = "served") -> pd.DataFrame:
        """Return the "served", "capped" or "raw" set of each state, as a column for each action."""
        kind, rule = one_of("kind", kind, KINDS), self.policy._policy
        sets = self.policy._by_action(lambda states: getattr(rule.sets(states), kind), newdata)
        return sets.astype(bool)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Report which actions are kept where, the miss rates, the set sizes and the values."""
        values, sets, gains = self.values.summary(alpha), self.tidy(alpha), self.differences(alpha)
        columns = interval_columns(alpha)

        def rows(found: pd.DataFrame, decimals: int) -> list[list[Any]]:
            lines = found[_INTERVAL].iterrows()
            return [[name, *(fixed(cell, decimals) for cell in line)] for name, line in lines]

        tested = zip(rows(gains, decimals_for(self.values.bse)), gains.itertuples(), strict=True)
        tables = [
            *self._landscape.tables(),
            Table(
                "Held-out miss rates, against the target",
                ["set", *columns],
                rows(sets.loc["miss_rate"], 4),
            ),
            Table("Held-out set sizes", ["set", *columns], rows(sets.loc["set_size"], 2)),
            *values.tables,
            Table(
                "What pruning gains or costs",
                ["difference", *columns, "t", "P>|t|"],
                [[*row, fixed(test.statistic, 2), p_value(test.p_value)] for row, test in tested],
            ),
        ]
        notes = [note.text for note in self._notes]
        return Summary("Conformal action sets", self._facts, tables, notes)

    def plot(self, kind: str = "miss_rates", *, ax: "Axes | None" = None) -> "Axes":
        """Draw the replay's running "miss_rates" with their bound, or its "threshold"."""
        return tracking_plot(self.history, self.alpha, kind, ax=ax)

    def plot_sets(
        self,
        x: Hashable | None = None,
        y: Hashable | None = None,
        *,
        action: Any = None,
        at: Mapping[Hashable, Any] | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Map the served sets over one or two columns of the state.

        Along one column, each action has a band that is filled where it is kept. Over two, each
        set has a region; or name an `action` to see only where that one is kept. By default the
        columns are those that the sets depend on most. The others are held at their medians or
        commonest levels, unless `at` gives them values.
        """
        return plot_sets(self.policy._policy, self._landscape, x, y, action, at, ax)

    def __repr__(self) -> str:
        return (
            f"<ActionSetResults threshold={self.threshold:.4g} "
            f"raw miss rate={self.miss_rates['raw']:.4g}; see summary()>"
        )
