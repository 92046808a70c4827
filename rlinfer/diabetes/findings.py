"""The result of the diabetes analysis."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from rlinfer.diabetes.decisions import Trajectories
from rlinfer.errors import counted
from rlinfer.extras import require
from rlinfer.reports import Summary, Table, count, fixed
from rlinfer.reports.plots import forest_plot
from rlinfer.results.tabulation import interval_columns

ROBUSTNESS = ["robustness_value", "robustness_value_of_limit"]
COLUMNS = [
    *("patient", "start", "gamma", "nobs"),
    *("estimate", "std_error", "conf_low", "conf_high", "p_value", "warnings"),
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
class Findings:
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
    source : Trajectories or None
        The trajectories with their report, if the analysis began from events.
    """

    table: pd.DataFrame
    left_out: pd.DataFrame
    warnings: pd.DataFrame
    formula: str
    alpha: float
    pooled: bool
    source: Trajectories | None

    def summary(self) -> Summary:
        """Return the report: the intervals, who was left out, what was dropped, and the notes."""
        patients = f"{self.table['patient'].nunique()} analysed, {len(self.left_out)} left out"
        facts = [
            ("Caution", CAUTION),
            ("Formula", self.formula),
            *(self.source.facts() if self.source else []),
            ("Model", "one for all patients" if self.pooled else "one for each patient"),
            ("Patients", patients),
        ]
        ends = interval_columns(self.alpha)[-2:]
        rows = [
            [
                *(str(row.patient), row.start, fixed(row.gamma, 2), count(row.nobs)),
                *(fixed(number, 2) for number in (row.estimate, row.conf_low, row.conf_high)),
                *(fixed(getattr(row, name), 2) for name in ROBUSTNESS),
                row.warnings,
            ]
            for row in self.table.itertuples()
        ]
        columns = ["patient", "start", "gamma", "n", "estimate", *ends, "RV", "RV CI"]
        columns.append("failed checks")
        tables = [Table("Optimal - behavior", columns, rows)]
        if len(self.left_out):
            reasons = self.left_out.astype(str).to_numpy().tolist()
            tables.append(Table("Left out", ["patient", "reason"], reasons))
        if self.source and len(self.source.report):
            tables.append(self.source.losses())
        notes = [_ASSUMPTION, _READING, _ROBUSTNESS]
        for check, failed in self.warnings.groupby("check", sort=False):
            first, cases = failed.iloc[0], failed.drop_duplicates(["patient", "start", "gamma"])
            notes.append(
                f"`{check}` failed in {counted(len(cases), 'row')}. For patient {first['patient']} "
                f"from {first['start']} at gamma = {first['gamma']:g}: {first['text']}"
            )
        return Summary("Learned dosing rules against patients' own dosing", facts, tables, notes)

    def plot(self) -> Any:
        """Draw the intervals as a forest plot, and return its axes: one for each start.

        A dagger marks a patient with a failed check in that panel.
        """
        starts = list(self.table.groupby("start", sort=False))
        height = 1.4 + 0.2 * len(starts[0][1])
        pyplot = require("matplotlib.pyplot", "plot", "Plotting")
        figure = pyplot.figure(figsize=(4.5 * len(starts) + 1, height), layout="constrained")
        panels = figure.subplots(1, len(starts), sharex=True, squeeze=False)[0]
        for panel, (start, rows) in zip(panels, starts, strict=True):
            failed = (rows["warnings"] != "").groupby(rows["patient"]).transform("any")
            labels = rows["patient"].astype(str) + failed.map({True: " †", False: ""})
            xlabel = f"optimal − behavior, with {100 * (1 - self.alpha):g}% interval"
            rows = rows.assign(patient=labels)
            forest_plot(rows, "patient", group="gamma", reference=0, xlabel=xlabel, ax=panel)
            panel.set_title(f"From {start}")
            if panel is not panels[-1] and panel.get_legend():
                panel.get_legend().remove()
        dagger = " † A check failed." if len(self.warnings) else ""
        figure.supxlabel(CAUTION + dagger, fontsize="small")
        return panels

    def __repr__(self) -> str:
        return self.summary().as_text()
