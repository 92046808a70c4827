"""Delayed effects as the user sees them: the table, the tests, the summary and the plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.analyses.report import Analysis, interval_table
from rlinfer.analyses.subgroups import JointTest
from rlinfer.reports import Cell, Summary, Table, count, decimals_by_row, fixed, p_value
from rlinfer.reports.plots.canvas import caption
from rlinfer.reports.plots.events import event_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The lines of the fit's header that hold here too.
_SHOWN = ("Formula", "Subjects", "Weights", "Imputations")


@dataclass(frozen=True, eq=False, repr=False)
class DelayedEffects(Analysis):
    """One decision's effect on the rewards around it, from `ValueResults.delayed_effects`.

    Attributes
    ----------
    table : DataFrame
        A row for each step, or each group and step, with `estimate`, `std_error`, `conf_low` and
        `conf_high`.
    details : DataFrame
        On the same rows: the number of `decisions` that were compared; the share of the
        difference in the action that is still there as a `later_action`; and what the `one_step`
        model implies.
    pre_trend : JointTest
        The `statistic` and `p_value` of the test that all the backward steps show nothing. Among
        up to 2,000 clusters it is judged against flips of their signs, and has no `df_denom`.
    heterogeneity : JointTest
        With `by`, the test that the groups have the same effect at every step from 0.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
    >>> effects = results.delayed_effects(1, 0, steps=range(-2, 3))
    >>> effects.table.index.tolist()
    [-2, -1, 0, 1, 2]
    >>> effects.pre_trend.p_value > 0.05
    True
    """

    table: pd.DataFrame
    details: pd.DataFrame
    pre_trend: JointTest
    heterogeneity: JointTest
    _facts: Sequence[tuple[str, str]]
    _doubts: Sequence[str]
    _scale: str
    _is_adoption: bool
    _alpha: float
    _joint: bool

    def summary(self) -> Summary:
        """Return the report: the effect at each step, and the test of the backward steps.

        Returns
        -------
        Summary
            It prints as text, and can be written as HTML, Markdown, LaTeX or CSV.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
        >>> results.delayed_effects(1, 0).summary().title
        'Delayed effects'
        """
        facts = [fact for fact in self._record.facts if fact[0] in _SHOWN]
        compared = self._what if self._scale == "difference" else f"{self._what} ({self._scale})"
        tables = [self._of_steps(name, table) for name, table in self._by_group(self.table).items()]
        tests = {
            "nothing shows before the decision": self.pre_trend,
            "the same in every group": self.heterogeneity,
        }
        tested: list[list[Cell]] = [
            [text, fixed(test.statistic, 2), count(test.df_num), p_value(test.p_value)]
            for text, test in tests.items()
            if test.df_num
        ]
        if tested:
            tables.append(Table("Joint test", ["hypothesis", "statistic", "df", "p-value"], tested))
        notes = [*self._doubts, *self._remarks()]
        return Summary(
            "Delayed effects", [("Compared", compared), *facts, *self._facts], tables, notes
        )

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the effects along the steps, beside what the one-step model implies.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
        >>> ax = results.delayed_effects(1, 0).plot(ax=Figure().subplots())
        >>> ax.get_xlabel()
        'steps after the decision'
        """
        tables = self._by_group(self.table.assign(implied=self.details.one_step))
        is_ratio = self._scale != "difference"
        ax = event_plot(
            {name or "estimated directly": table for name, table in tables.items()},
            implied="implied by the one-step model",
            log=is_ratio,
            ax=ax,
        )
        ax.set_xlabel(f"steps after {'adoption' if self._is_adoption else 'the decision'}")
        kind = f"({100 * (1 - self._alpha):g}% {'joint' if self._joint else 'pointwise'} intervals)"
        what = f"{self._scale} {'of' if is_ratio else 'in'} {self._record.reward}"
        ax.set_ylabel(caption(what, kind, width=45))
        ax.set_title(caption(self._what), loc="left", size="medium")
        return ax

    def _by_group(self, frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Split rows like the table's by the name of their group, which is empty without `by`."""
        frame = frame.assign(position=np.arange(len(frame)))
        if frame.index.nlevels == 1:
            return {"": frame}
        by = frame.index.names[0]
        groups = frame.groupby(level=0, sort=False)
        return {f"{by}: {level}": table.droplevel(0) for level, table in groups}

    def _of_steps(self, group: str, frame: pd.DataFrame) -> Table:
        """Lay out one group's effects, with the details beside them."""
        table = interval_table(f"Steps, for {group}" if group else "Steps", frame, self._alpha)
        details = self.details.iloc[frame.position]
        shows_action = details.later_action.notna().any() and not self._is_adoption
        places = decimals_by_row(frame.estimate.tolist(), frame.std_error.tolist())
        rows = []
        for cells, own, decimals in zip(table.rows, details.itertuples(), places, strict=True):
            added: list[Cell] = [_blank_or(own.one_step, decimals)]
            if shows_action:
                added.append(_blank_or(own.later_action, 2))
            rows.append([*cells, *added, count(own.decisions)])
        headings = ["one-step model", *(["later action"] if shows_action else []), "decisions"]
        return Table(table.title, [*table.columns, *headings], rows)

    def _remarks(self) -> list[str]:
        remarks = []
        if self._is_adoption:
            remarks.append(
                "Step 0 is the adoption's own reward. Each later step is the effect of having "
                "adopted so long ago, against not having adopted yet."
            )
        else:
            remarks.append(
                "Step 0 is the decision's own reward. Later decisions are made as in the data, so "
                "an effect includes that of any later actions which this one brings about."
            )
        if self.pre_trend.df_num:
            remarks.append(
                "A backward step asks whether the action, beyond what its state explains, goes "
                "with an earlier reward, beyond what that reward's own past explains."
            )
        if self._joint:
            remarks.append("The intervals hold together.")
        return remarks


def _blank_or(value: float, decimals: int) -> Cell:
    return "" if np.isnan(value) else fixed(value, decimals)
