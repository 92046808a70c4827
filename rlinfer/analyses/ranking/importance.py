"""How much each variable matters to the ranking of the states by their gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.analyses.ranking.judging import Judged
from rlinfer.analyses.ranking.learning import Ranking, variables_of
from rlinfer.analyses.ranking.validated import (
    QINI,
    Request,
    Validated,
    heterogeneity_of,
    heterogeneity_table,
)
from rlinfer.analyses.report import Analysis, FitRecord, interval_table
from rlinfer.analyses.value_functions import ValueFunctions, progress_of
from rlinfer.arguments import number_in, true_or_false
from rlinfer.arrays import Floats
from rlinfer.data import States
from rlinfer.errors import counted, listed
from rlinfer.inference.contrasts import Comparison, Inference
from rlinfer.inference.pooling import pooled
from rlinfer.progress import with_clock
from rlinfer.reports import Summary, Table, fixed, forest_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A variable is scrambled by giving it each of these quantiles in turn.
_QUANTILES = (np.arange(20) + 0.5) / 20
_MAX_PLOTTED = 20
# Some values of a variable, and the share of the reference that each stands for.
Spread = tuple[Floats, Floats]


@dataclass(frozen=True, eq=False, repr=False)
class Importance(Analysis):
    """Which variables tell who gains, from `ValueResults.importance`.

    Attributes
    ----------
    table : DataFrame
        A row for each state variable, the most important first. Its `share` is its part of the
        variation in the gain, as predicted from all the subjects. The six columns of
        `ValueResults.compare` are for the Qini area that is lost, on held-out subjects, when the
        variable is scrambled. One that no judged ranking used has the estimate 0 and no interval.
    heterogeneity : Comparison
        The one-sided test of the Qini area, whose `p_value` is for a gain that does not vary.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
    >>> results.importance("always 1", "always 0").table.index.tolist()
    ['x1', 'x2']
    """

    table: pd.DataFrame
    heterogeneity: Comparison
    _remarks: Sequence[str]
    _alpha: float
    _joint: bool

    def summary(self) -> Summary:
        """Return the report: the variables that were used, and the test that none matters.

        Returns
        -------
        Summary
            It prints as text, and can be written as HTML, Markdown, LaTeX or CSV.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=[0, 1])
        >>> results.importance("always 1", "always 0").summary().title
        'Importance for the gain'
        """
        used = self._used
        lost = interval_table("Qini area lost without each variable", used, self._alpha)
        rows = [[*row, fixed(share, 2)] for row, share in zip(lost.rows, used.share, strict=True)]
        tables = [Table(lost.title, [*lost.columns, "share"], rows)] if rows else []
        tables.append(heterogeneity_table(self.heterogeneity))
        remarks = []
        if not self.heterogeneity.p_value < self._alpha:
            remarks.append("The gain was not shown to vary, so this order may be noise.")
        remarks.append(
            "An estimate is the area that the rankings lose when the variable is scrambled. Its "
            "share is of the variation in the gain, as predicted from all the subjects, and has no "
            "interval. Variables that move together may stand in for each other."
        )
        unused = self.table.index.difference(used.index, sort=False)
        if len(unused):
            remarks.append(
                f"No ranking used {counted(len(unused), 'variable')} ({listed(unused)}). That does "
                "not show that they play no part."
            )
        if self._joint:
            remarks.append("The intervals hold together. The p-values are each for one variable.")
        return self._summary("Importance for the gain", tables, *remarks, *self._remarks)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw a forest plot of the area that is lost without each variable that was used.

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
        >>> found = results.importance("always 1", "always 0")
        >>> found.plot(ax=Figure().subplots()).has_data()
        True
        """
        shown = self._used if len(self._used) else self.table
        kind = "joint intervals" if self._joint else "intervals"
        terms = f"({self._record.horizon}, {100 * (1 - self._alpha):g}% {kind})"
        label = f"Qini area lost without it {terms}"
        return forest_plot(shown.head(_MAX_PLOTTED), reference=0.0, xlabel=label, ax=ax)

    @property
    def _used(self) -> pd.DataFrame:
        return self.table[(self.table.share > 0) | self.table.std_error.notna()]


@with_clock("Importance", progress_of)
def importance(
    fits: Sequence[ValueFunctions], record: FitRecord, request: Request, alpha: float, joint: bool
) -> Importance:
    """Measure each variable's importance. Several `fits` are to imputations, and are pooled."""
    number_in("alpha", alpha, 0, 1)
    true_or_false("joint", joint)
    each = [Validated.of(functions, record, request) for functions in fits]
    names = pd.Index([item.name for item in fits[0].sample.space.variables.values()])
    inference = pooled([_losses(validated) for validated in each])
    table = inference.table(np.eye(len(names) + 1)[1:], alpha, joint)
    table.loc[table.std_error == 0, table.columns[1:]] = np.nan
    table["share"] = np.mean([_shares(validated) for validated in each], axis=0)
    table = table.set_axis(names.rename("variable"))
    return Importance(
        _inference=inference,
        _record=record,
        _what=each[0].what,
        _notes=(),
        table=table.sort_values(["share", "estimate"], ascending=False, kind="stable"),
        heterogeneity=heterogeneity_of(inference, alpha),
        _remarks=each[0].remarks,
        _alpha=alpha,
        _joint=joint,
    )


def _losses(validated: Validated) -> Inference:
    """Estimate the Qini area, and then what it loses when each variable is scrambled."""
    states = validated.judge.functions.reference.gathered()
    X = variables_of(states)
    used = {at for ranking in validated.rankings[:-1] for at in ranking.regression.variables}
    spreads = {at: _spread(X[at], states.weights) for at in sorted(used)}
    found = validated.covariances(partial(_weights, spreads))
    placed = np.eye(1 + len(X))[[0, *(1 + at for at in spreads)]]
    every = Judged(found.value @ placed, found.influence @ placed)
    return validated.inference([QINI, *range(len(X))], every)


def _weights(spreads: dict[int, Spread], ranking: Ranking, states: States) -> Floats:
    """Return each state's weight in the Qini area, and its loss when each variable is scrambled."""
    X = variables_of(states)
    regression = ranking.regression
    ranks = ranking.ranks
    predictions = regression.at(X)
    own = ranks[ranking.nearest(predictions)]
    columns = np.zeros((len(states), len(spreads)))
    for column, (variable, (values, chances)) in zip(columns.T, spreads.items(), strict=True):
        if variable in regression.variables:
            for change, chance in zip(
                regression.changes(X, variable, values), chances, strict=True
            ):
                column += chance * (ranks[ranking.nearest(predictions + change)] - own)
    return np.column_stack([-own, columns])


def _shares(validated: Validated) -> Floats:
    """Return each variable's part of the squared changes that scrambling makes in a prediction."""
    states = validated.judge.functions.reference.gathered()
    X = variables_of(states)
    regression = validated.rankings[-1].regression
    squares = np.zeros(len(X))
    for variable in regression.variables:
        values, chances = _spread(X[variable], states.weights)
        changes = regression.changes(X, variable, values)
        squares[variable] = chances @ [states.weights @ np.square(change) for change in changes]
    return squares / (squares.sum() or 1.0)


def _spread(x: Floats, weights: Floats) -> Spread:
    """Return a variable's distribution: all its values if they are few, and else some quantiles."""
    values, level = np.unique(x, return_inverse=True)
    chances = np.bincount(level, weights) / weights.sum()
    if len(values) <= len(_QUANTILES):
        return values, chances
    quantiles = values[np.searchsorted(np.cumsum(chances), _QUANTILES)]
    return quantiles, np.full(len(quantiles), 1 / len(quantiles))
