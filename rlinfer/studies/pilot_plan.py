"""A plan from a fitted pilot: the design, how uncertain it is, and its report."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.arguments import number_in, whole_number
from rlinfer.errors import RLInferError, counted
from rlinfer.reports import Summary, Table, count, decimals_for, fixed
from rlinfer.reports.plots.canvas import GUIDE, Grid, caption
from rlinfer.reports.plots.curves import curve_plot
from rlinfer.studies.forecast import LARGEST, Forecast
from rlinfer.studies.goals import Goal, Power
from rlinfer.studies.pilot import Pilot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MULTIPLES = np.array([0.5, 0.75, 1, 1.5, 2, 3])


@dataclass(frozen=True, eq=False, repr=False)
class PilotPlan:
    """`n` subjects with `horizon` transitions each meet the goal, if the pilot's estimates hold.

    Examples
    --------
    >>> import rlinfer as rl
    >>> env = rl.environments.scenario("A")
    >>> pilot = rl.fit(env.simulate(40, 30), env.formula, policy={"a": "x1 > 0", "b": 0})
    >>> plan = rl.plan_sample_size(pilot, "a", versus="b", power=0.8, effect=0.3)
    >>> plan.horizon, plan.range[0] < plan.n < plan.range[1]
    (30, True)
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
        """Return a report of the plan and its uncertainty."""
        forecast, pilot, goal = self._forecast, self._forecast.pilot, self._forecast.goal
        found, level = pilot.found, f"{100 * (1 - goal.alpha):.4g}%"
        number = partial(fixed, decimals=decimals_for([found.std_error]))
        length = forecast.design(self._size)[1]
        facts = [
            ("Goal", f"{self.goal}, two-sided at alpha = {goal.alpha:g}"),
            ("Design", _design(self.n, length) + ", as in the pilot" * (length == pilot.length)),
            ("Pilot", _design(pilot.subjects, pilot.length)),
            (
                "Estimate",
                f"{number(found.estimate)} ({level} interval {number(found.conf_low)} to "
                f"{number(found.conf_high)})",
            ),
        ]
        if length != pilot.length:
            share = 1 - pilot.split.shrinking(pilot.length)
            facts.append(("Variance", f"{share:.0%} of the pilot's falls only with more subjects"))
        ranges = {"the variance": _range(replace(forecast, effect=forecast.assumed))}
        if (assurance := self.assurance) is not None:
            source = "the pilot's estimate" if forecast.effect is None else "as given"
            facts.append(("Effect", f"{number(forecast.assumed)}, {source}"))
            facts.append(("Assurance", f"{assurance:.2f}, the power averaged over the uncertainty"))
            if forecast.effect is None:
                ranges["the variance and the effect"] = self.range
        needed = Table(
            f"{self._sought.capitalize()} needed ({level} range)",
            ["allowing for error in", "at least", "at most"],
            [
                [source, *("no limit" if math.isinf(end) else count(int(end)) for end in ends)]
                for source, ends in ranges.items()
            ],
        )
        digits = 2 if isinstance(goal, Power) else decimals_for([goal.wanted / 4])
        others = Table(
            f"Other designs ({level} range)",
            [self._sought, goal.measure, "low", "high"],
            [
                [count(size), *(fixed(cell, digits) for cell in cells)]
                for size, _, _, *cells in self.table.itertuples()
            ],
        )
        return Summary("Sample size from a pilot", facts, [needed, others], list(self._notes()))

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the power or the length against the size, with a band for the uncertainty."""
        goal, table = self._forecast.goal, self._table(self._size * np.geomspace(0.25, 3, 60))
        across = Grid(self._sought, table.index.to_series(), discrete=False)
        curve = {goal.measure: table.rename(columns={goal.measure: "estimate"})}
        ax = curve_plot(across, curve, reference=goal.wanted, ax=ax)
        ax.axvline(self._size, **GUIDE)
        ax.set_ylabel(f"{goal.measure} (with a {100 * (1 - goal.alpha):.4g}% band)")
        ax.set_ylim(0, 1.02 if isinstance(goal, Power) else None)
        design = _design(*self._forecast.design(self._size))
        ax.set_title(caption(self.goal, design), loc="left", size="medium")
        return ax

    def __repr__(self) -> str:
        return self.summary().as_text()

    @property
    def _size(self) -> int:
        return self.n if self._forecast.n is None else self.horizon

    @property
    def _sought(self) -> str:
        return "subjects" if self._forecast.n is None else "transitions for each subject"

    def _table(self, around: np.ndarray) -> pd.DataFrame:
        forecast, rows = self._forecast, {}
        for size in np.unique(np.ceil(around).clip(min=forecast.smallest).astype(int)).tolist():
            ends = sorted(forecast.quantile(share, size) for share in _tails(forecast.goal))
            rows[size] = [*forecast.design(size), forecast.expected(size), *ends]
        columns = ["n", "horizon", forecast.goal.measure, "conf_low", "conf_high"]
        return pd.DataFrame(list(rows.values()), list(rows), columns)

    def _notes(self) -> Iterator[str]:
        forecast, pilot, found = self._forecast, self._forecast.pilot, self._forecast.pilot.found
        if isinstance(forecast.goal, Power) and forecast.effect is None:
            if found.conf_low <= 0 <= found.conf_high:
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
        elif (
            forecast.effect is not None and not found.conf_low <= forecast.effect <= found.conf_high
        ):
            yield "The effect that was given lies outside the pilot's interval."
        checks = dict.fromkeys(
            note.check
            for note in pilot.record.notes
            if note.failed and (not note.policies or set(note.policies) & set(pilot.names))
        )
        if checks:
            yield (
                f"The pilot failed these checks: {', '.join(checks)}. Its estimate or its "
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
        if pilot.clusters:
            size = pilot.subjects / pilot.clusters
            yield (
                f"The subjects must come in {math.ceil(self.n / size):,} clusters like the "
                f"pilot's, of about {size:.3g} each. Larger clusters help less."
            )
        if 2 * math.prod(forecast.design(self._size)) < pilot.record.nobs:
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
    if effect is not None and not number_in("effect", effect, -math.inf, math.inf):
        raise RLInferError("No study has power against an `effect` of 0. Give one that matters.")
    length = pilot.length if horizon is None else whole_number("horizon", horizon)
    if length != pilot.length and length < pilot.shortest:
        raise RLInferError(
            f"The pilot absorbs its subjects, which needs {pilot.shortest} transitions from "
            "each. Give a longer `horizon`."
        )
    forecast = Forecast(pilot, goal, effect, n if n is None else whole_number("n", n, 2), length)
    size = forecast.least(forecast.expected)
    if math.isinf(size):
        raise RLInferError(_out_of_reach(forecast))
    subjects, length = forecast.design(int(size))
    return PilotPlan(subjects, round(length), forecast)


def _out_of_reach(forecast: Forecast) -> str:
    endless = replace(forecast, n=None, length=LARGEST)
    if forecast.n is None or math.isinf(fewest := endless.least(endless.expected)):
        return (
            f"No study of under {LARGEST:,} subjects reaches {forecast.goal}. Ask for less; for a "
            "power, give an `effect` that is further from zero."
        )
    return (
        f"With {forecast.n:,} subjects no length of trajectory reaches {forecast.goal}: the limit "
        f"is {forecast.expected(LARGEST):.3g}, since longer trajectories do not reduce the error "
        f"from sampling the subjects. At least {fewest:,} are needed."
    )


def _tails(goal: Goal) -> tuple[float, float]:
    return 1 - goal.alpha / 2, goal.alpha / 2


def _range(forecast: Forecast) -> tuple[float, float]:
    low, high = (
        forecast.least(partial(forecast.quantile, share)) for share in _tails(forecast.goal)
    )
    return low, high


def _design(n: int, length: float) -> str:
    if length == int(length):
        return f"{n:,} subjects with {counted(int(length), 'transition')} each"
    return f"{n:,} subjects with {length:,.1f} transitions on average"
