"""The dose-response curve: the value of giving one dose at every decision, for several doses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlinfer.analyses.dose_grid import amount_text, describe_action, labels_error, read_grid
from rlinfer.analyses.report import Analysis, interval_table
from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arguments import number_in, true_or_false
from rlinfer.arrays import Floats
from rlinfer.data.coding import as_number
from rlinfer.diagnostics.notes import warn_of
from rlinfer.errors import RLInferError, listed, shown
from rlinfer.inference.contrasts import COMPARED, INTERVAL
from rlinfer.policies import BEHAVIOR
from rlinfer.policies.written import Always
from rlinfer.reports import Cell, Summary, Table, count, fixed
from rlinfer.reports.plots.canvas import caption
from rlinfer.reports.plots.responses import response_plot
from rlinfer.results.base import ResultsBase
from rlinfer.results.plotting.overview import horizon_and_level
from rlinfer.results.record import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from rlinfer.results.value_results import ValueResults

# The fit's diagnostics that stand beside each dose's estimate.
_OVERLAP = ["beyond", "support", "effective_n"]
_MAX_IN_RUG = 600
_MEANING = (
    "Each row gives that dose at every decision, whatever the state. `beyond` is the share of "
    "those decisions at which it lies beyond the doses seen in like states, where the estimate "
    "rests on the shape of the basis."
)

# The name of a constant action, and that of any policy whose value is subtracted.
Pair = tuple[str, str | None]
# The amounts and labels of the parts of one constant action, by their names.
Action = Mapping[Any, Any]


@dataclass(frozen=True, eq=False, repr=False)
class DoseResponse(Analysis):
    """The value of each constant dose, from `ValueResults.dose_response`.

    Attributes
    ----------
    table : DataFrame
        It is indexed by the dose, and by any other part of the action that was set. It has the
        `estimate`, `std_error`, `conf_low` and `conf_high`, with a `statistic` and a `p_value` for
        a difference; the diagnostics `beyond`, `support` and `effective_n`; and in `flags` the
        checks that failed for that row. An estimate that the data cannot support is NaN.
    results : ValueResults
        The same doses and the behavior as a fit's policies, with names such as ``"dose = 1.5"``,
        for any other comparison or analysis, or to `save`.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("dose").simulate(n=60, horizon=15, seed=0)
    >>> results = rl.fit(data, "reward ~ severity | dose | id | t", policy="behavior")
    >>> results.dose_response([0.5, 1]).results.params.index.tolist()
    ['behavior', 'dose = 0.5', 'dose = 1']
    """

    table: pd.DataFrame
    results: "ValueResults"
    _doubts: Sequence[Sequence[int]]
    _versus: str | None
    _natural_parts: Sequence[str]
    _seen: Floats
    _alpha: float
    _joint: bool

    def summary(self) -> Summary:
        """Return the report: each dose's estimate, how well the data cover it, and any doubts.

        Returns
        -------
        Summary
            It prints as text, and can be written as HTML, Markdown, LaTeX or CSV.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("dose").simulate(n=60, horizon=15, seed=0)
        >>> results = rl.fit(data, "reward ~ severity | dose | id | t", policy="behavior")
        >>> results.dose_response([0.5, 1]).summary().title
        'Dose response'
        """
        remarks = [_MEANING]
        if self._natural_parts:
            remarks.append(f"{listed(self._natural_parts)} stays as it would have been.")
        if self._joint:
            remarks.append("The intervals hold together, at these doses.")
        if self._versus is None:
            usual = self._inference.test(self._inference.weights(BEHAVIOR[0]))
            remarks.append(f"The value of the behavior is {usual.estimate:.4g}.")
        return self._summary("Dose response", [self._laid_out()], *remarks)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the curve with its intervals, above a rug of the doses that were seen.

        A hollow marker is a dose that a check has flagged, and a cross on the axis one that has no
        estimate. Any other dose or label gives a curve for each of its values.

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
        >>> data = rl.environments.scenario("dose").simulate(n=60, horizon=15, seed=0)
        >>> results = rl.fit(data, "reward ~ severity | dose | id | t", policy="behavior")
        >>> results.dose_response([0.5, 1]).plot(ax=Figure().subplots()).get_xlabel()
        'dose'
        """
        table = self.table.assign(is_flagged=self.table["flags"] != "")
        dose, *others = table.index.names
        settings = table.index.to_frame(index=False)[others]
        legends = [describe_action(row) for _, row in settings.iterrows()]
        table = table.set_axis(table.index.get_level_values(0))
        curves = {str(name): own for name, own in table.groupby(np.array(legends), sort=False)}

        if self._versus is None:
            quantity = "value"
            reference = (BEHAVIOR[0], float(self.results.params[BEHAVIOR[0]]))
        else:
            quantity = f"difference from {self._versus}"
            reference = (self._versus, 0.0)
        ax = response_plot(str(dose), curves, self._seen, reference, ax=ax)
        level = horizon_and_level(self.results._record, self._alpha, self._joint)
        ax.set_ylabel(caption(quantity, level, width=45))
        return ax

    def _laid_out(self) -> Table:
        """Set the diagnostics beside the intervals, and mark each row with its notes' numbers."""
        index = self.table.index.to_frame(index=False)
        title = "Values" if self._versus is None else f"Differences from {self._versus}"
        intervals = interval_table(title, self.table, self._alpha)
        rows: list[list[Cell]] = []
        for at, (_, *numbers) in enumerate(intervals.rows):
            own = self.table.iloc[at]
            size = own["effective_n"] if np.isfinite(own["estimate"]) else np.nan
            rows.append(
                [
                    *(amount_text(index[part].iloc[at]) for part in index),
                    *numbers,
                    fixed(own["beyond"], 2),
                    count(round(size)) if np.isfinite(size) else fixed(np.nan),
                    ", ".join(str(position + 1) for position in self._doubts[at]),
                ]
            )
        columns = [*map(str, index), *intervals.columns[1:], "beyond", "eff. n", "notes"]
        return Table(title, columns, rows)


class ByDose(ResultsBase):
    """The method of `ValueResults` that values constant doses."""

    def dose_response(
        self, doses: Any = None, versus: Any = None, *, alpha: float = 0.05, joint: bool = False
    ) -> DoseResponse:
        """Estimate the value of giving one dose at every decision, for each of some doses.

        Each is what `fit` gives for that dose as a policy, with the same horizon, reference, model
        and checks. So a dose that is unlike those seen in like states is flagged, or has no
        estimate.

        Parameters
        ----------
        doses : number, list or dict, optional
            The amounts; by default about the deciles of those that were seen. If the action has
            several parts, they are of the first dose, and are crossed with each label and with the
            quartiles of any other dose. A dict such as ``{"price": [2, 3], "channel": "web"}``
            crosses the parts that it names, and leaves the others as they would have been. A list
            of tuples gives whole actions. There may be up to 100.
        versus : str, number or tuple, optional
            What to subtract: ``"behavior"`` or another of the fit's fixed policies; a dose, with
            any other parts as in each row; or a whole action.
        alpha : float
            The intervals have the level 1 − `alpha`.
        joint : bool
            Whether the intervals hold at all these doses together, and not only each alone.

        Returns
        -------
        DoseResponse
            The estimate at each dose, with how well the data cover it.

        Warns
        -----
        RLInferWarning
            For each reason to doubt the estimate at some of the doses.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("dose").simulate(n=60, horizon=15, seed=0)
        >>> results = rl.fit(data, "reward ~ severity | dose | id | t", policy="behavior")
        >>> results.dose_response([0.5, 1], versus="behavior").table.estimate.round(1).to_dict()
        {0.5: 0.3, 1.0: 0.5}
        """
        fits = self._each("A dose response")
        functions = fits[0]
        actions = functions.sample.space.actions
        if functions.fit_others is None:
            raise labels_error(actions, "Name each label as a `policy` of rl.fit")
        number_in("alpha", alpha, 0, 1)
        true_or_false("joint", joint)
        grid = read_grid(doses, functions.sample, "doses")
        rows = grid.to_dict("records")
        names = [describe_action(row) for row in rows]
        baseline = _Baseline.read(versus, rows, functions, self._record)

        written = {BEHAVIOR[0]: BEHAVIOR[0], **_constant(rows), **baseline.policies}
        each = [own.fit_others(written) for own in fits if own.fit_others is not None]
        results = each[0]._pooled(each)
        record = results._record
        warn_of(note for note in record.notes if _is_of_doses(note.policies, self._record))

        pairs = list(zip(names, baseline.names, strict=True))
        doubts = [_doubts_about(pair, record) for pair in pairs]
        checks = ([record.notes[at].check for at in each] for each in doubts)
        table = _table(record, pairs, alpha, joint)
        table["flags"] = [", ".join(dict.fromkeys(each)) for each in checks]
        index = pd.MultiIndex.from_frame(grid) if grid.shape[1] > 1 else pd.Index(grid.iloc[:, 0])
        position = [dose.name for dose in actions.doses].index(grid.columns[0])
        seen = np.sort(functions.sample.gather().doses[:, position])
        what = f"the value of each constant {' and '.join(grid)}"
        return DoseResponse(
            _inference=record.inference,
            _record=record,
            _what=what if baseline.text is None else f"{what}, less that of {baseline.text}",
            _notes=(),
            table=table.set_axis(index),
            results=results,
            _doubts=doubts,
            _versus=baseline.text,
            _natural_parts=[part.name for part in actions.parts if part.name not in grid],
            _seen=seen[:: len(seen) // _MAX_IN_RUG + 1],
            _alpha=alpha,
            _joint=bool(joint),
        )


@dataclass(frozen=True)
class _Baseline:
    """What is subtracted: its `text`, the `names` for each row, and their `policies`."""

    text: str | None
    names: Sequence[str | None]
    policies: Mapping[str, Any]

    @classmethod
    def read(
        cls, versus: Any, rows: Sequence[Action], functions: ValueFunctions, record: Record
    ) -> "_Baseline":
        if versus is None:
            return cls(None, [None] * len(rows), {})
        if isinstance(versus, str) and versus in (*BEHAVIOR, record.baseline):
            return cls(BEHAVIOR[0], [BEHAVIOR[0]] * len(rows), {})
        if isinstance(versus, str) and (versus in functions.estimands or as_number(versus) is None):
            name = record.inference.names[record.inference.index(versus)]
            if name in functions.learned:
                raise RLInferError(
                    f"`{name}` is learned, and `versus` takes a fixed policy or a dose. To compare "
                    "it with a dose, name both in the `policy` of rl.fit."
                )
            # The fit's name for it must not be taken for one of the doses.
            own = f"the policy {name}"
            return cls(name, [own] * len(rows), {own: functions.estimands[name].policy})

        is_amount = np.isscalar(versus)
        given = {next(iter(rows[0])): versus} if is_amount else versus
        grid = read_grid(given, functions.sample, "versus")
        if len(grid) > 1:
            raise RLInferError(f"`versus` takes one policy, dose or action, not {shown(versus)}.")
        (action,) = grid.to_dict("records")
        each = [{**row, **action} if is_amount else action for row in rows]
        return cls(describe_action(action), list(map(describe_action, each)), _constant(each))


def _constant(actions: Sequence[Action]) -> dict[str, Always]:
    return {describe_action(action): Always(action) for action in actions}


def _is_of_doses(policies: Sequence[str], fitted: Record) -> bool:
    """Tell whether a note is new. The fit has warned already of the table and of the behavior."""
    return any(name != BEHAVIOR[0] or fitted.baseline is None for name in policies)


def _doubts_about(pair: Pair, record: Record) -> list[int]:
    """Return the positions of the warnings about either side. They come first among the notes."""
    return [
        position
        for position, note in enumerate(record.notes)
        if note.failed and not set(pair).isdisjoint(note.policies)
    ]


def _table(record: Record, pairs: Sequence[Pair], alpha: float, joint: bool) -> pd.DataFrame:
    """Return the intervals, with the diagnostics of each dose."""
    inference = record.inference
    table = inference.table(np.array([inference.weights(*pair) for pair in pairs]), alpha, joint)
    names, baselines = zip(*pairs, strict=True)
    table = table[INTERVAL if baselines[0] is None else COMPARED].copy()
    table[_OVERLAP] = record.diagnostics.reindex(index=names, columns=_OVERLAP).to_numpy()
    return table
