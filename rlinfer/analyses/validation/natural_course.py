"""The natural course: the model's curve for the behavior, beside the one that was observed.

The behavior is the one policy whose value the data show, so a model that misses it is in doubt. A
fit with a baseline for each period matches the whole cohort by construction. So the two are also
compared among those whom the model gives a low, a middling and a high value at the start, which a
model that lacks part of the past, or has the wrong shape, does not match.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.analyses import curves
from rlinfer.analyses.projection import Projection
from rlinfer.analyses.regressors import Regressors
from rlinfer.analyses.report import FitRecord, Validation, interval_columns
from rlinfer.analyses.validation.observed import ObservedCurve, fit_staying, with_steps
from rlinfer.analyses.validation.steps import some_steps
from rlinfer.analyses.value_functions import Summands, ValueFunctions, progress_of
from rlinfer.arguments import number_in
from rlinfer.arrays import Floats, Ints
from rlinfer.data import Sample, States
from rlinfer.errors import RLInferError
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.reference import Reference
from rlinfer.inference.contrasts import Inference
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.sandwich import Clustered
from rlinfer.inference.simultaneous import bonferroni
from rlinfer.inference.variance import Joint
from rlinfer.policies.base import Behavior
from rlinfer.progress import with_clock
from rlinfer.reports import Cell, Summary, Table, count, fixed, p_value
from rlinfer.reports.plots.canvas import Style, caption
from rlinfer.reports.plots.steps import add_numbers_at_risk, series_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# An observed mean of fewer rows has no usable standard error.
_MIN_AT_RISK = 5
_MIN_IN_A_GROUP = 20
_GROUPS = ("low", "middle", "high")
# So many standard deviations from the mean cut a normal distribution into thirds.
_THIRDS = 0.43
# The steps of a curve move together, so a few of them have as much power as all.
_TESTED_STEPS = 4
_TOTALS = ["modelled", "observed", "adjusted"]
_DIFFERENCE = ["difference", "std_error", "conf_low", "conf_high"]


@dataclass(frozen=True, eq=False, repr=False)
class NaturalCourse(Validation):
    """The behavior's modelled curve beside the observed one, from `ValueResults.natural_course`.

    Attributes
    ----------
    table : DataFrame
        A row for each step: the `modelled` running total, the `observed` one, and that `adjusted`
        for censoring by weights; the `difference` of the first from the last, with its `std_error`,
        interval and `p_value`; and the number `at_risk`.
    groups : DataFrame
        The same at the last step, among those whose modelled value at the start is low, middling or
        high. A group needs 20 subjects. There are none if the model has fixed effects, or gives
        everyone the same value.
    p_value : float
        That of the hypothesis that the two agree, at four steps and in the groups, by Bonferroni.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=1, horizon=3)
    >>> results.natural_course().p_value > 0.05
    True
    """

    table: pd.DataFrame
    groups: pd.DataFrame
    p_value: float
    _alpha: float
    _quantity: str
    _remarks: Sequence[str]

    def summary(self) -> Summary:
        """Return the report: the two curves, the groups, and whether they agree.

        Returns
        -------
        Summary
            It prints as text, and can be written as HTML, Markdown, LaTeX or CSV.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=1, horizon=3)
        >>> results.natural_course().summary().title
        'Natural course'
        """
        shown = self.table.iloc[some_steps(len(self.table))]
        tables = [self._laid_out(self._quantity.capitalize(), shown)]
        if len(self.groups):
            title = f"At step {len(self.table)}, by the modelled value at the start"
            tables.append(self._laid_out(title, self.groups))
        p = p_value(self.p_value).text
        p = f"p < {p[1:]}" if p.startswith("<") else f"p = {p}"
        if self.p_value < self._alpha:
            verdict = (
                f"The model does not reproduce what was observed ({p}). The state may lack the "
                "time, or part of the past, or the basis may be too stiff."
            )
            if self._is_adjusted:
                verdict += " A small gap may instead come from the model of staying."
        else:
            verdict = (
                f"The model agrees with what was observed ({p}). That says nothing of confounding, "
                "nor of what other actions would do."
            )
        return self._summary("Natural course", tables, verdict, *self._remarks)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw both curves, with a band about the observed one in which the model's should lie.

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
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=1, horizon=3)
        >>> results.natural_course().plot(ax=Figure().subplots()).has_data()
        True
        """
        table = self.table
        series = (
            ["adjusted", "modelled", "observed"] if self._is_adjusted else ["observed", "modelled"]
        )
        ax = series_plot(table[series], ax)
        low = table["modelled"] - table["conf_high"]
        high = table["modelled"] - table["conf_low"]
        ax.fill_between(table.index, low, high, color=Style(0).colour, alpha=0.15, linewidth=0)
        band = f"({100 * (1 - self._alpha):g}% band for the difference)"
        ax.set_ylabel(caption(self._quantity, band, width=45))
        add_numbers_at_risk(ax, table.index.to_numpy(), {"": table["at_risk"].to_numpy()})
        return ax

    @property
    def _is_adjusted(self) -> bool:
        return not np.allclose(self.table["observed"], self.table["adjusted"], rtol=1e-9, atol=0)

    def _laid_out(self, title: str, frame: pd.DataFrame) -> Table:
        totals = _TOTALS if self._is_adjusted else _TOTALS[:2]
        size = frame[["modelled", "observed"]].abs().to_numpy().max()
        decimals = int(np.clip(3 - np.floor(np.log10(size or 1)), 0, 8))
        rows: list[list[Cell]] = []
        for name, row in frame.iterrows():
            cells = [fixed(row[column], decimals) for column in totals + _DIFFERENCE]
            rows.append([str(name), *cells, count(int(row["at_risk"]))])
        columns = [str(frame.index.name), *totals, "difference", *interval_columns(self._alpha)[1:]]
        return Table(title, [*columns, "at risk"], rows)


@with_clock("Natural course", progress_of)
def natural_course(functions: ValueFunctions, record: FitRecord, alpha: float) -> NaturalCourse:
    """Compare the behavior's modelled totals with the observed, by step and in groups."""
    number_in("alpha", alpha, 0, 1)
    horizon = functions.horizon
    longest = curves.number_of_steps(functions)
    _refuse_incomparable(functions)
    estimand, summands = _behavior(functions)
    observe = partial(ObservedCurve.of, reward=estimand.reward, gamma=horizon.gamma)

    # 1. Follow the whole cohort for as long as enough of it is at risk.
    sample = with_steps(functions.sample)
    whole = observe(sample, longest)
    length = int(np.argmin(np.append(whole.rows >= _MIN_AT_RISK, False)))
    if not length:
        raise RLInferError(
            f"An observed curve needs at least {_MIN_AT_RISK} subjects or episodes at its first "
            f"step, and there are {whole.rows[0]:.0f}. See the summary's checks instead."
        )
    staying = fit_staying(sample, length)
    shorter = [item.known_summary.running(functions.sample, longest)[:length] for item in summands]
    totals = [
        [item.about(summary) for item, summary in zip(summands, summaries, strict=True)]
        for summaries in zip(*shorter, strict=True)
    ]

    # 2. Group the episodes by their modelled value. That would leave out any fixed effects.
    has_effects = any(item.has_effects for item in summands)
    grouping = None if has_effects else _Grouping.of(totals[-1], functions.reference)
    sample = with_steps(functions.sample, staying, grouping)

    # 3. Pair each modelled total with the observed one, and test the differences.
    adjusted = observe(sample, length, is_adjusted=True)
    points = [
        _Point(str(step), step, Estimate.of_summands(total), whole, adjusted)
        for step, total in enumerate(totals, 1)
    ]
    for group, name in enumerate(_GROUPS):
        if grouping is None:
            break
        plain = observe(sample, length, group=group)
        if plain.rows[0] >= _MIN_IN_A_GROUP and plain.rows.min() >= _MIN_AT_RISK:
            modelled = grouping.estimate(group, functions.reference)
            adjusted = observe(sample, length, group=group, is_adjusted=True)
            points.append(_Point(name, length, modelled, plain, adjusted))
    table = _compared(points, sample, functions, alpha)
    tested = some_steps(length, most=_TESTED_STEPS)
    p_values = table["p_value"].to_numpy()[[*tested, *range(length, len(table))]]
    return NaturalCourse(
        record,
        estimand.name,
        table=table.iloc[:length].set_axis(pd.RangeIndex(1, length + 1, name="step")),
        groups=table.iloc[length:].rename_axis("group"),
        p_value=bonferroni(np.nan_to_num(p_values, nan=1.0)),
        _alpha=alpha,
        _quantity=curves.quantity(functions, record.reward, cumulative=True),
        _remarks=_remarks(table, length, longest, staying is not None, has_effects),
    )


@dataclass(frozen=True)
class _Point:
    """One step of the curve, or one group at the last step."""

    name: str
    step: int
    modelled: Estimate
    observed: ObservedCurve
    adjusted: ObservedCurve


def _refuse_incomparable(functions: ValueFunctions) -> None:
    if not functions.reference.is_initial:
        raise RLInferError(
            "The observed curve begins at the subjects' first states, and this fit's values are "
            'from other states. Fit with reference="initial".'
        )
    if functions.horizon.per is not None:
        raise RLInferError(
            "The observed curve has one discount for each step, and `discount_per` gives each row "
            "its own. Fit without it, or cut the follow-up with rl.person_periods."
        )


def _behavior(functions: ValueFunctions) -> tuple[Estimand, Summands]:
    """Return the behavior's estimate, which is made now if the call did not ask for it."""
    for name, estimand in functions.estimands.items():
        if estimand.policy.is_identity:
            return estimand, functions.fixed(name, "natural course")
    other = next(iter(functions.estimands.values()))
    estimand = replace(other, name="behavior", policy=Behavior())
    (estimate,) = functions.evaluate.sieve.estimate(functions.sample, [estimand])
    return estimand, estimate.summands


def _compared(
    points: Sequence[_Point], sample: Sample, functions: ValueFunctions, alpha: float
) -> pd.DataFrame:
    """Tabulate the differences. A subject's observed rewards go together, so they are clustered."""
    differences = [point.modelled - point.adjusted.estimate(point.step) for point in points]
    sandwich = functions.sandwich if functions.sandwich.is_clustered else Clustered()
    joint = Joint.of(differences, sample, sandwich, [functions.reference] * len(points))
    values = np.array([difference.value for difference in differences])
    names = tuple(point.name for point in points)
    inference = Inference(names, np.arange(len(points))[None], values, joint.covariance)
    table = inference.table(np.eye(len(points)), alpha).rename(columns={"estimate": "difference"})
    table["modelled"] = [point.modelled.value for point in points]
    table["observed"] = [point.observed.estimate(point.step).value for point in points]
    table["adjusted"] = [point.adjusted.estimate(point.step).value for point in points]
    table["at_risk"] = [int(point.observed.rows[point.step - 1]) for point in points]
    return table[[*_TOTALS, *_DIFFERENCE, "p_value", "at_risk"]].set_axis(list(names))


def _remarks(
    table: pd.DataFrame, length: int, longest: int, has_censoring: bool, has_effects: bool
) -> list[str]:
    remarks = []
    if np.allclose(table["modelled"][:length], table["observed"][:length], rtol=1e-6, atol=1e-12):
        only = "only the groups test it" if len(table) > length else "this is no test of it"
        remarks.append(f"This model matches the whole cohort by construction, so {only}.")
    if has_censoring:
        remarks.append(
            "Some subjects were censored. The observed curve takes them to be like all who stayed. "
            "The adjusted curve weights by a logistic model of staying, and so takes them to be "
            "like those in the same state, as the model does. The difference is from that one."
        )
    if has_effects:
        remarks.append(
            "The model has fixed effects, and its curve is for their average. A trend that was "
            "absorbed shows here as a gap, and does not bias the differences between policies."
        )
    if length < longest:
        remarks.append(f"After step {length}, fewer than {_MIN_AT_RISK} subjects were at risk.")
    return remarks


@dataclass(frozen=True)
class _Grouping:
    """The groups of starting states that two `cuts` make of the value in some `summands`."""

    summands: Summands
    cuts: Floats

    @classmethod
    def of(cls, summands: Summands, reference: Reference) -> "_Grouping | None":
        """Cut about the mean value, or return None if all states have the same."""
        mean = Estimate.of_summands(summands).value
        squares = reference.total(lambda x: x.weights @ np.square(_values(summands, x) - mean))
        spread = np.sqrt(squares / reference.mass)
        if spread <= 1e-9 * abs(mean):
            return None
        return cls(summands, mean + _THIRDS * spread * np.array([-1, 1]))

    def __call__(self, states: States) -> Ints:
        return np.searchsorted(self.cuts, _values(self.summands, states))

    def estimate(self, group: int, reference: Reference) -> Estimate:
        """Return the mean value of one group's starting states."""

        def indicator(states: States) -> Floats:
            return np.asarray(self(states) == group, dtype=float)[:, None]

        regressors = Regressors([_GROUPS[group]], indicator, are_groups=True)
        (mean,) = Projection.of(reference, regressors, [self.summands]).estimates(self.summands)
        return mean


def _values(summands: Summands, states: States) -> Floats:
    return np.asarray(sum(item.scale * item.fit.values(states) for item in summands))
