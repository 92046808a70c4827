"""A plan from a fitted pilot: the design, how uncertain it is, and its report."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.arguments import number_in, whole_number
from rlinfer.arrays import Floats
from rlinfer.errors import RLInferError, counted
from rlinfer.reports import Cell, Reported, Summary, Table, count, decimals_for, fixed
from rlinfer.reports.plots.canvas import GUIDE, Grid, caption
from rlinfer.reports.plots.curves import curve_plot
from rlinfer.studies.forecast import MAX_SIZE, Forecast
from rlinfer.studies.goals import Goal, Power
from rlinfer.studies.pilot import Pilot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The designs in `PilotPlan.table`, as multiples of the planned size.
_MULTIPLES = np.array([0.5, 0.75, 1, 1.5, 2, 3])


@dataclass(frozen=True, eq=False, repr=False)
class PilotPlan(Reported):
    """A design that meets a goal if a pilot's estimates hold, as `plan_sample_size` returns it.

    Attributes
    ----------
    n : int
        The number of subjects.
    horizon : int
        The number of transitions for each subject.

    Examples
    --------
    >>> import rlinfer as rl
    >>> env = rl.environments.scenario("A")
    >>> data = env.simulate(n=40, horizon=30, seed=0)
    >>> pilot = rl.fit(data, env.formula, policy={"a": "x1 > 0", "b": 0})
    >>> plan = rl.plan_sample_size(pilot, "a", versus="b", power=0.8, effect=0.3)
    >>> plan.n, plan.horizon, plan.range
    (326, 30, (225, 513))
    """

    n: int
    horizon: int
    _forecast: Forecast

    @property
    def goal(self) -> str:
        """The goal, in words."""
        return f"{self._forecast.goal} for {self._forecast.pilot.estimand}"

    @property
    def range(self) -> tuple[float, float]:
        """A 1 − `alpha` interval for the `n`, or the `horizon`, that is truly needed.

        An end is infinite where no size is sure to be enough.
        """
        return _range(self._forecast)

    @property
    def assurance(self) -> float | None:
        """The power, averaged over what the pilot leaves uncertain. None for a plan by length."""
        return self._forecast.mean(self._size) if isinstance(self._forecast.goal, Power) else None

    @property
    def table(self) -> pd.DataFrame:
        """The `power` or `length` of designs around the plan, from `conf_low` to `conf_high`."""
        return self._table(self._size * _MULTIPLES)

    def summary(self) -> Summary:
        """Report the plan and its uncertainty.

        Returns
        -------
        Summary
            The design, the range of sizes that may be needed, other designs, and any doubts.

        Examples
        --------
        >>> import rlinfer as rl
        >>> env = rl.environments.scenario("A")
        >>> data = env.simulate(n=40, horizon=30, seed=0)
        >>> pilot = rl.fit(data, env.formula, policy={"a": "x1 > 0", "b": 0})
        >>> plan = rl.plan_sample_size(pilot, "a", versus="b", power=0.8, effect=0.3)
        >>> [table.title for table in plan.summary().tables]
        ['Subjects needed (95% range)', 'Other designs (95% range)']
        """
        tables = [self._table_of_ranges(), self._table_of_other_designs()]
        return Summary("Sample size from a pilot", self._facts(), tables, list(self._notes()))

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the power or the length against the size, with a band for the uncertainty.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on.

        Examples
        --------
        >>> import rlinfer as rl
        >>> env = rl.environments.scenario("A")
        >>> data = env.simulate(n=40, horizon=30, seed=0)
        >>> pilot = rl.fit(data, env.formula, policy={"a": "x1 > 0", "b": 0})
        >>> plan = rl.plan_sample_size(pilot, "a", versus="b", power=0.8, effect=0.3)
        >>> plan.plot().get_ylabel()
        'power (with a 95% band)'
        """
        goal = self._forecast.goal
        table = self._table(self._size * np.geomspace(0.25, 3, 60))
        across = Grid(self._sought, table.index.to_series(), discrete=False)
        curve = {goal.measure: table.rename(columns={goal.measure: "estimate"})}
        ax = curve_plot(across, curve, reference=goal.wanted, ax=ax)
        ax.axvline(self._size, **GUIDE)
        ax.set_ylabel(f"{goal.measure} (with a {self._level} band)")
        ax.set_ylim(0, 1.02 if isinstance(goal, Power) else None)
        design = _describe_design(*self._forecast.design(self._size))
        ax.set_title(caption(self.goal, design), loc="left", size="medium")
        return ax

    @property
    def _size(self) -> int:
        """Whichever of `n` and `horizon` was sought."""
        return self.n if self._forecast.n is None else self.horizon

    @property
    def _sought(self) -> str:
        return "subjects" if self._forecast.n is None else "transitions for each subject"

    @property
    def _level(self) -> str:
        return f"{100 * (1 - self._forecast.goal.alpha):.4g}%"

    def _table(self, sizes: Floats) -> pd.DataFrame:
        """Return the measure and its range at these sizes, once they are rounded up."""
        forecast = self._forecast
        whole_sizes = np.unique(np.ceil(sizes).clip(min=forecast.min_size).astype(int)).tolist()
        rows = []
        for size in whole_sizes:
            ends = sorted(forecast.quantile(share, size) for share in _tails(forecast.goal))
            rows.append([*forecast.design(size), forecast.expected(size), *ends])
        columns = ["n", "horizon", forecast.goal.measure, "conf_low", "conf_high"]
        return pd.DataFrame(rows, index=whole_sizes, columns=columns)

    def _facts(self) -> list[tuple[str, str]]:
        forecast = self._forecast
        pilot = forecast.pilot
        result = pilot.result
        number = partial(fixed, decimals=decimals_for([result.std_error]))
        _, length = forecast.design(self._size)
        design = _describe_design(self.n, length)
        if length == pilot.length:
            design += ", as in the pilot"
        interval = f"{self._level} interval {number(result.conf_low)} to {number(result.conf_high)}"
        facts = [
            ("Goal", f"{self.goal}, two-sided at alpha = {forecast.goal.alpha:g}"),
            ("Design", design),
            ("Pilot", _describe_design(pilot.subjects, pilot.length)),
            ("Estimate", f"{number(result.estimate)} ({interval})"),
        ]
        if length != pilot.length:
            share = 1 - pilot.components.row_share(pilot.length)
            facts.append(("Variance", f"{share:.0%} of the pilot's falls only with more subjects"))
        assurance = self.assurance
        if assurance is not None:
            source = "the pilot's estimate" if forecast.effect is None else "as given"
            facts.append(("Effect", f"{number(forecast.assumed_effect)}, {source}"))
            facts.append(("Assurance", f"{assurance:.2f}, the power averaged over the uncertainty"))
        return facts

    def _table_of_ranges(self) -> Table:
        forecast = self._forecast
        ranges = {"the variance": _range(replace(forecast, effect=forecast.assumed_effect))}
        if isinstance(forecast.goal, Power) and forecast.effect is None:
            ranges["the variance and the effect"] = self.range
        rows = [[source, *map(_format_size, ends)] for source, ends in ranges.items()]
        title = f"{self._sought.capitalize()} needed ({self._level} range)"
        return Table(title, ["allowing for error in", "at least", "at most"], rows)

    def _table_of_other_designs(self) -> Table:
        goal = self._forecast.goal
        digits = 2 if isinstance(goal, Power) else decimals_for([goal.wanted / 4])
        measures = self.table[[goal.measure, "conf_low", "conf_high"]]
        rows = [
            [count(size), *(fixed(number, digits) for number in numbers)]
            for size, *numbers in measures.itertuples()
        ]
        headings = [self._sought, goal.measure, "low", "high"]
        return Table(f"Other designs ({self._level} range)", headings, rows)

    def _notes(self) -> Iterator[str]:
        pilot = self._forecast.pilot
        yield from _effect_notes(self._forecast)
        yield from _pilot_notes(pilot)
        if pilot.clusters:
            cluster_size = pilot.subjects / pilot.clusters
            yield (
                f"The subjects must come in {math.ceil(self.n / cluster_size):,} clusters like the "
                f"pilot's, of about {cluster_size:.3g} each. Larger clusters help less."
            )
        n, length = self._forecast.design(self._size)
        if n * length < pilot.record.nobs / 2:
            yield (
                "The design is under half the pilot's size. Small fits lose more precision than "
                "the plan allows for, and may fail: try the fit on that much of the pilot."
            )
        yield (
            "The study is taken to have the pilot's population, behavior, losses and analysis, "
            "and a process that goes on as it did there. The ranges allow for chance in the pilot, "
            "and not for a change in these or a bias in the estimate."
        )


def plan_from(
    pilot: Pilot, goal: Goal, effect: float | None, n: int | None, horizon: int | None
) -> PilotPlan:
    """Find the subjects; or, if `n` is given, the length of their trajectories."""
    if n is not None and horizon is not None:
        raise RLInferError("Give `n` or `horizon`, and the other is found; or give neither.")
    if effect is not None and number_in("effect", effect, -math.inf, math.inf) == 0:
        raise RLInferError("No study has power against an `effect` of 0. Give one that matters.")
    length = pilot.length if horizon is None else whole_number("horizon", horizon)
    if length != pilot.length and length < pilot.min_length:
        raise RLInferError(
            f"The pilot absorbs its subjects, which needs {pilot.min_length} transitions from "
            "each. Give a longer `horizon`."
        )
    if n is not None:
        n = whole_number("n", n, 2)

    forecast = Forecast(pilot, goal, effect, n, length)
    size = forecast.size_needed(forecast.expected)
    if math.isinf(size):
        raise RLInferError(_why_out_of_reach(forecast))
    subjects, length = forecast.design(int(size))
    return PilotPlan(subjects, round(length), forecast)


def _why_out_of_reach(forecast: Forecast) -> str:
    if forecast.n is not None:
        endless = replace(forecast, n=None, length=MAX_SIZE)
        fewest = endless.size_needed(endless.expected)
        if math.isfinite(fewest):
            return (
                f"With {forecast.n:,} subjects no length of trajectory reaches {forecast.goal}: "
                f"the limit is {forecast.expected(MAX_SIZE):.3g}, since longer trajectories do "
                f"not reduce the error from sampling the subjects. At least {fewest:,} are needed."
            )
    return (
        f"No study of under {MAX_SIZE:,} subjects reaches {forecast.goal}. Ask for less; for a "
        "power, give an `effect` that is further from zero."
    )


def _effect_notes(forecast: Forecast) -> Iterator[str]:
    """Say what is doubtful about the effect that a power is planned for."""
    result = forecast.pilot.result
    if not isinstance(forecast.goal, Power):
        return
    if forecast.effect is not None:
        if not result.conf_low <= forecast.effect <= result.conf_high:
            yield "The effect that was given lies outside the pilot's interval."
    elif result.conf_low <= 0 <= result.conf_high:
        yield (
            "The pilot's interval holds zero. The effect may be nil or of the other sign, "
            "and then no study, however large, will find it. This plan is a guess: give "
            "`effect=`, the smallest effect that would matter."
        )
    else:
        yield (
            "A pilot that is followed up because it looked good tends to overstate the "
            "effect. It is safer to give `effect=`, the smallest that would matter."
        )


def _pilot_notes(pilot: Pilot) -> Iterator[str]:
    """Say what the plan inherits from the pilot's analysis."""
    failed_checks = dict.fromkeys(
        note.check
        for note in pilot.record.notes
        if note.failed and (not note.policies or set(note.policies) & set(pilot.names))
    )
    if failed_checks:
        yield (
            f"The pilot failed these checks: {', '.join(failed_checks)}. Its estimate or its "
            "standard error may be wrong, and the plan with them. See its summary."
        )
    if pilot.needs_clustering:
        yield (
            f"Subjects differ in {pilot.estimand} by more than the pilot's standard error "
            "allows for. The plan, and the interval above, are clustered by subject: fit the "
            'study with cov_type="cluster".'
        )
    elif pilot.may_need_clustering:
        yield (
            "The pilot's standard error is not clustered. Checking that subjects are alike "
            "in this estimand needs the data, which a saved file does not hold."
        )
    if pilot.is_learned:
        yield (
            "The study will learn its own rule, with the default number of blocks. The plan "
            "takes that rule to be as good as the pilot's; more data tend to give a better one."
        )


def _tails(goal: Goal) -> tuple[float, float]:
    """Return the quantiles of the signal that bound a range, the more hopeful first."""
    return 1 - goal.alpha / 2, goal.alpha / 2


def _range(forecast: Forecast) -> tuple[float, float]:
    """Return the sizes that are needed if the truth is at each end of what fits the pilot."""
    hopeful, cautious = _tails(forecast.goal)
    low = forecast.size_needed(partial(forecast.quantile, hopeful))
    high = forecast.size_needed(partial(forecast.quantile, cautious))
    return low, high


def _format_size(size: float) -> Cell:
    return "no limit" if math.isinf(size) else count(int(size))


def _describe_design(n: int, length: float) -> str:
    if length == int(length):
        return f"{n:,} subjects with {counted(int(length), 'transition')} each"
    return f"{n:,} subjects with {length:,.1f} transitions on average"
