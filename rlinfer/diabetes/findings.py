"""The result of the diabetes analysis."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from rlinfer.arrays import Array
from rlinfer.diabetes.decisions import Trajectories
from rlinfer.errors import counted
from rlinfer.extras import require
from rlinfer.reports import Cell, Reported, Summary, Table, count, fixed, forest_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROBUSTNESS = ["robustness_value", "robustness_value_of_limit"]
COLUMNS = [
    "patient",
    "start",
    "gamma",
    "nobs",
    "estimate",
    "std_error",
    "conf_low",
    "conf_high",
    "p_value",
    "warnings",
    *ROBUSTNESS,
]
CAUTION = "This is observational research, not dosing advice."
_ASSUMPTION = (
    f"{CAUTION} The estimates assume that the state holds everything that affects both dosing and "
    "what follows. That is doubtful: people dose for meals that they are about to eat, and those "
    "are not in the state. Do not change anyone's insulin on the strength of this report."
)
_READING = (
    "A positive difference means that the learned rule would have done better than the patient's "
    "own dosing, from their first state at that time of day. The interval is for the rules learned "
    "along the way, which fall short of the best one, and is not adjusted for the number of rows."
)
_ROBUSTNESS = (
    "RV is the robustness value: the share of what the state leaves unexplained, in both the dose "
    "and what follows, that a hidden cause such as a coming meal would have to explain to bring "
    "the estimate to 0. RV CI is the same for the interval, and is 0 if that holds 0 already."
)


@dataclass(frozen=True, repr=False, eq=False)
class Findings(Reported):
    """Each patient's interval for optimal − behavior.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each patient, start and discount, whose `warnings` names the checks it failed.
        Its last two columns are the robustness values of `ValueResults.sensitivity`.
    left_out : pandas.DataFrame
        The other patients, each with the reason.
    warnings : pandas.DataFrame
        The full text of every failed check.
    formula : str
        The formula of every fit.
    alpha : float
        One minus the coverage of each interval.
    pooled : bool
        Whether one model was fitted to all the patients.
    source : Trajectories or None
        The trajectories with their report, if the analysis began from events.

    Examples
    --------
    >>> from rlinfer.diabetes import GlucoseSimulator, analyze
    >>> table = GlucoseSimulator().study(patients=1)
    >>> findings = analyze(table, gammas=0.5, starts="14:00")
    >>> findings.table[["patient", "start", "gamma"]]
       patient  start  gamma
    0        1  14:00    0.5
    """

    table: pd.DataFrame
    left_out: pd.DataFrame
    warnings: pd.DataFrame
    formula: str
    alpha: float
    pooled: bool
    source: Trajectories | None

    def summary(self) -> Summary:
        """Report the intervals, who was left out, what was dropped, and the failed checks.

        Returns
        -------
        rlinfer.reports.Summary
            A report that prints as text, and can be written as HTML, LaTeX, Markdown or CSV.

        Examples
        --------
        >>> from rlinfer.diabetes import GlucoseSimulator, analyze
        >>> table = GlucoseSimulator().study(patients=1)
        >>> findings = analyze(table, gammas=0.5, starts="14:00")
        >>> dict(findings.summary().facts)["Patients"]
        '1 analysed, 0 left out'
        """
        facts = [("Caution", CAUTION), ("Formula", self.formula)]
        if self.source:
            facts += self.source.facts()
        facts.append(("Model", "one for all patients" if self.pooled else "one for each patient"))
        analysed = self.table["patient"].nunique()
        facts.append(("Patients", f"{analysed} analysed, {len(self.left_out)} left out"))

        tables = [self._differences()]
        if len(self.left_out):
            reasons = self.left_out.astype(str).to_numpy().tolist()
            tables.append(Table("Left out", ["patient", "reason"], reasons))
        if self.source and len(self.source.report):
            tables.append(self.source.losses())

        notes = [_ASSUMPTION, _READING, _ROBUSTNESS, *self._failed_checks()]
        return Summary("Learned dosing rules against patients' own dosing", facts, tables, notes)

    def plot(self) -> Array:
        """Draw the intervals as a forest plot, with a panel for each start.

        A dagger marks a patient with a failed check in that panel.

        Returns
        -------
        ndarray of matplotlib.axes.Axes
            The panels, in the order of the starts.

        Examples
        --------
        >>> from rlinfer.diabetes import GlucoseSimulator, analyze
        >>> table = GlucoseSimulator().study(patients=1)
        >>> findings = analyze(table, gammas=0.5, starts="14:00")
        >>> [panel.get_title() for panel in findings.plot()]
        ['From 14:00']
        """
        pyplot = require("matplotlib.pyplot", "plot", "Plotting")
        by_start = self.table.groupby("start", sort=False)
        width = 4.5 * by_start.ngroups + 1
        height = 1.4 + 0.2 * by_start.size().max()
        figure = pyplot.figure(figsize=(width, height), layout="constrained")
        panels: Array = figure.subplots(1, by_start.ngroups, sharex=True, squeeze=False)[0]
        for panel, (start, rows) in zip(panels, by_start, strict=True):
            self._draw_intervals(rows, panel)
            panel.set_title(f"From {start}")
            if panel is not panels[-1] and panel.get_legend():
                panel.get_legend().remove()
        dagger = " † A check failed." if len(self.warnings) else ""
        figure.supxlabel(CAUTION + dagger, fontsize="small")
        return panels

    def _differences(self) -> Table:
        """Lay out `table` for the summary."""
        lower = f"[{self.alpha / 2:.10g}"
        upper = f"{1 - self.alpha / 2:.10g}]"
        numbers = {
            "estimate": "estimate",
            lower: "conf_low",
            upper: "conf_high",
            "RV": "robustness_value",
            "RV CI": "robustness_value_of_limit",
        }
        rows = []
        for row in self.table.itertuples():
            cells: list[Cell] = [str(row.patient), row.start, fixed(row.gamma, 2), count(row.nobs)]
            cells += [fixed(getattr(row, column), 2) for column in numbers.values()]
            cells.append(row.warnings)
            rows.append(cells)
        headings = ["patient", "start", "gamma", "n", *numbers, "failed checks"]
        return Table("Optimal - behavior", headings, rows)

    def _failed_checks(self) -> list[str]:
        """Return a note for each check that failed, with the text of its first failure."""
        notes = []
        for check, failed in self.warnings.groupby("check", sort=False):
            first = failed.iloc[0]
            cases = failed.drop_duplicates(["patient", "start", "gamma"])
            notes.append(
                f"`{check}` failed in {counted(len(cases), 'row')}. For patient {first['patient']} "
                f"from {first['start']} at gamma = {first['gamma']:g}: {first['text']}"
            )
        return notes

    def _draw_intervals(self, rows: pd.DataFrame, panel: "Axes") -> None:
        failed = (rows["warnings"] != "").groupby(rows["patient"]).transform("any")
        labels = rows["patient"].astype(str) + failed.map({True: " †", False: ""})
        xlabel = f"optimal − behavior, with {100 * (1 - self.alpha):g}% interval"
        rows = rows.assign(patient=labels)
        forest_plot(rows, "patient", group="gamma", reference=0, xlabel=xlabel, ax=panel)
