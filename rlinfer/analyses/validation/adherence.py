"""How many subjects have followed a policy at every step so far."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.analyses.report import FitRecord, Validation
from rlinfer.analyses.validation.following import agreement, policy_named
from rlinfer.analyses.validation.steps import some_steps, steps
from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arrays import Floats, Ints
from rlinfer.data import Transitions, add_up
from rlinfer.errors import RLInferError
from rlinfer.policies import Policy
from rlinfer.policies.odds import Incremental
from rlinfer.reports import Cell, Summary, Table, count, fixed
from rlinfer.reports.plots.canvas import caption
from rlinfer.reports.plots.steps import series_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_STEPS = 1_000


@dataclass(frozen=True, eq=False, repr=False)
class Adherence(Validation):
    """How many subjects still follow a policy at each step, from `ValueResults.adherence`.

    Attributes
    ----------
    table : DataFrame
        A row for each step, with the number of subjects `observed` at it; those `following`, whose
        every action up to and including it was the policy's; those who first `deviated` at it; and
        the `share` of the observed that are following. For a policy that draws its actions, the
        two counts are expected numbers.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
    >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=1, horizon=3)
    >>> results.adherence().table.observed.tolist()
    [40, 40, 40]
    """

    table: pd.DataFrame
    _has_doses: bool

    def summary(self) -> Summary:
        """Return the report: the numbers at each step, or at some if there are many.

        Returns
        -------
        Summary
            It prints as text, and can be written as HTML, Markdown, LaTeX or CSV.

        Examples
        --------
        >>> import rlinfer as rl
        >>> data = rl.environments.scenario("A").simulate(n=40, horizon=20, seed=0)
        >>> results = rl.fit(data, "reward ~ x1 + x2 | action | id | t", policy=1, horizon=3)
        >>> results.adherence().summary().title
        'Adherence'
        """
        is_drawn = self.table["following"].dtype.kind == "f"
        number = partial(fixed, decimals=1) if is_drawn else count
        rows: list[list[Cell]] = [
            [str(step), count(observed), number(following), number(deviated), fixed(share, 3)]
            for step, observed, following, deviated, share in self.table.iloc[
                some_steps(len(self.table))
            ].itertuples()
        ]
        remarks = [
            "A subject is following if every action of its episode so far was the policy's. Those "
            "who are no longer observed have had a terminal event, or were censored.",
            "Where few are following, the estimate rests on the model, which joins the steps of "
            "different subjects.",
        ]
        if is_drawn:
            remarks.append(
                "The policy draws its actions, so these are the numbers whose actions are expected "
                "to match its draws."
            )
        if self._has_doses:
            remarks.append(
                "A dose must be matched exactly, which few do. The estimate also learns from the "
                "doses nearby, so `balance` says more about its support."
            )
        table = Table("Adherence by step", ["step", *self.table.columns], rows)
        return self._summary("Adherence", [table], *remarks)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the numbers of subjects who are observed, and who are following, at each step.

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
        >>> results.adherence().plot(ax=Figure().subplots()).get_ylabel()
        'subjects'
        """
        ax = series_plot(self.table[["observed", "following"]], ax)
        ax.set(ylabel="subjects", ylim=(0, None))
        ax.set_title(caption(self._policy), loc="left", size="medium")
        return ax


def adherence(functions: ValueFunctions, record: FitRecord, name: str) -> Adherence:
    """Count the subjects who follow the policy of this `name`, at each step that was observed."""
    policy = policy_named(functions, name)
    if any(isinstance(part, Incremental) for part in policy.parts):
        raise RLInferError(
            f"`{name}` changes the odds of treatment, and so names no action that a subject could "
            "follow or depart from: any history that was seen could occur under it. See `balance`."
        )
    length = functions.horizon.steps or _MAX_STEPS
    counts = add_up(functions.sample.parts.collect(partial(_counts, policy, length)))
    table = pd.DataFrame(counts.T, columns=["observed", "following", "deviated"])
    table = table.loc[: np.flatnonzero(table["observed"]).max()]
    is_whole = np.allclose(table, table.round(), rtol=0, atol=1e-9)
    table = table.round().astype(int) if is_whole else table.astype({"observed": int})
    table["share"] = table["following"] / table["observed"]
    table.index = pd.RangeIndex(1, len(table) + 1, name="step")
    return Adherence(record, name, table, bool(functions.sample.space.actions.doses))


def at_risk(functions: ValueFunctions, name: str, length: int) -> Ints:
    """Count, at each step, the subjects whose actions so far the policy could have taken.

    In a trial that is the arm's number at risk. Any dose counts as one that it could have given.
    """
    policy = policy_named(functions, name)
    return add_up(functions.sample.parts.collect(partial(_at_risk, policy, length)))


def _counts(policy: Policy, length: int, part: Transitions) -> Floats:
    """Return the numbers who are observed, following and deviating, as an array (3, steps)."""
    step = steps(part)
    episode = part.episode
    chances = pd.Series(agreement(policy, part, step, in_dose=True))
    following = chances.groupby(episode).cumprod()
    before = following.groupby(episode).shift(fill_value=1.0)
    columns = np.array([np.ones(len(part)), following, before - following])
    is_counted = (step >= 0) & (step < length)
    return np.array([np.bincount(step[is_counted], own[is_counted], length) for own in columns])


def _at_risk(policy: Policy, length: int, part: Transitions) -> Ints:
    step = steps(part)
    is_possible = pd.Series(agreement(policy, part, step, in_dose=False) != 0)
    is_following = is_possible.groupby(part.episode).cummin().to_numpy()
    return np.bincount(step[is_following & (step >= 0) & (step < length)], minlength=length)
