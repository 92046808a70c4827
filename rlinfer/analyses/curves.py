"""The rewards over a finite horizon: their running total, or what each step adds to it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rlinfer.analyses.report import FitRecord
from rlinfer.analyses.validation.adherence import at_risk
from rlinfer.analyses.value_functions import (
    Summands,
    ValueFunctions,
    own_rows,
    progress_of,
    subtracted,
)
from rlinfer.arguments import true_or_false
from rlinfer.arrays import Array, Floats
from rlinfer.errors import RLInferError
from rlinfer.estimands.horizons import OneDecision
from rlinfer.inference.bounds import Bounds
from rlinfer.inference.contrasts import INTERVAL, Inference
from rlinfer.inference.covariance import Powers
from rlinfer.inference.estimate import Estimate, InfluenceFunction
from rlinfer.inference.pooling import pooled
from rlinfer.progress import with_clock
from rlinfer.reports.plots.canvas import Grid, caption
from rlinfer.reports.plots.curves import curve_plot
from rlinfer.reports.plots.steps import add_numbers_at_risk

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The covariance of the points is a matrix with the square of this many entries.
MAX_STEPS = 1_000

# The summands of a value, and those of any value that is subtracted from it.
Sides = Sequence[Summands]


@with_clock("Curve", progress_of)
def curve(
    fits: Sequence[ValueFunctions],
    record: FitRecord,
    name: str,
    versus: str | None,
    alpha: float,
    joint: bool,
    cumulative: bool = True,
) -> pd.DataFrame:
    """Estimate a value, less that of any `versus`, up to each step of the horizon or at each.

    Several `fits` are to imputations of one table, and are pooled.
    """
    true_or_false("cumulative", cumulative)
    estimate = _running_totals if cumulative else _single_steps
    true_or_false("joint", joint)
    inference = pooled([estimate(own, _totals(own, name, versus), joint) for own in fits])
    table = inference.table(np.eye(len(inference.names)), alpha, joint)[INTERVAL]
    directions = {own.rewards.direction for own in fits}
    if cumulative and versus is None and directions in ({1}, {-1}):
        table = _with_monotone_limits(table, *directions)
    if not record.inference.knows(name, versus):
        table.loc[:] = np.nan
    if fits[0].sample.summary.is_of_events:
        table["at_risk"] = _at_risk(fits, name, len(table))
        if versus is not None:
            table["at_risk_versus"] = _at_risk(fits, versus, len(table))
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="step"))


def _at_risk(fits: Sequence[ValueFunctions], name: str, steps: int) -> Array:
    """Count the subjects at risk under a policy: over several imputations, the median."""
    each = [at_risk(functions, name, steps) for functions in fits]
    return np.asarray(np.sort(each, axis=0)[len(each) // 2])


def _totals(functions: ValueFunctions, name: str, versus: str | None) -> list[list[Sides]]:
    """Return the totals of the first 1, 2, … rewards, once for each ordering."""
    steps = number_of_steps(functions)

    def of_summand(summand: InfluenceFunction) -> list[InfluenceFunction]:
        shorter = summand.known_summary.running(own_rows(summand, functions.sample), steps)
        return list(map(summand.about, shorter))

    def of_ordering(sides: Sides) -> list[Sides]:
        by_step = (zip(*map(of_summand, summands), strict=True) for summands in sides)
        return list(zip(*by_step, strict=True))

    return list(map(of_ordering, functions.sides(name, versus)))


def _jointly(
    functions: ValueFunctions, orderings: Sequence[Sequence[Sides]], joint: bool
) -> Inference:
    """Make the pass for the covariance of the points of a curve."""
    points = [[Estimate.of_summands(subtracted(sides)) for sides in each] for each in orderings]
    names = list(map(str, range(len(points[0]))))
    return functions.jointly(names, points, partial(Powers.of_each, joint=joint))


def _running_totals(
    functions: ValueFunctions, totals: Sequence[Sequence[Sides]], joint: bool
) -> Inference:
    """Estimate the totals, within what the rewards allow."""
    bounds = _bounds_of_totals(functions, totals)
    return replace(_jointly(functions, totals, joint), bounds=bounds)


def _with_monotone_limits(table: pd.DataFrame, direction: int) -> pd.DataFrame:
    """Let no limit turn back, as suits the totals of rewards that have one sign."""
    behind, ahead = ["conf_low", "conf_high"][::direction]
    # The limit that is nearer to zero gives way to any later one, which only widens the band.
    limits = direction * table[behind].to_numpy()
    table[behind] = direction * np.minimum.accumulate(limits[::-1])[::-1]
    table[ahead] = _monotone(table[ahead].to_numpy(), direction)
    return table


def _single_steps(
    functions: ValueFunctions, totals: Sequence[Sequence[Sides]], joint: bool
) -> Inference:
    """Estimate what each step adds to the total, within the range of one reward."""
    added = list(map(_increments, totals))
    is_staged = bool(functions.sample.space.stages)
    values = []
    allowed = []
    stages = []
    for own_added, own_totals in zip(added, totals, strict=True):
        for step, sides in enumerate(own_added):
            # By stage, a reward has the same weight in every total that counts it.
            weighed = own_totals[step] if is_staged else sides
            numbers = [Estimate.of_summands(side).value for side in sides]
            values.append(list(map(Estimate, numbers, map(tuple, weighed))))
            allowed.append(functions.rewards.at(step, functions.horizon, functions.reference))
            stages.append(range(step, step + 1))
    bounds = Bounds.of_differences(
        values, allowed, functions.rewards.event, functions.sample, stages if is_staged else None
    )
    return replace(_jointly(functions, added, joint), bounds=bounds)


def _increments(totals: Sequence[Sides]) -> list[Sides]:
    """Take from each of one ordering's totals the total before it."""
    added = [totals[0]]
    for before, after in pairwise(totals):
        added.append([subtracted(pair) for pair in zip(after, before, strict=True)])
    return added


def _bounds_of_totals(functions: ValueFunctions, orderings: Sequence[Sequence[Sides]]) -> Bounds:
    """Hold each step's totals in their range, and in order if the rewards have one sign."""
    rewards = functions.rewards
    steps = list(range(1, len(orderings[0]) + 1)) * len(orderings)
    values = [list(map(Estimate.of_summands, sides)) for each in orderings for sides in each]
    horizons = [replace(functions.horizon, steps=step) for step in steps]
    allowed = [rewards.over(horizon, functions.reference) for horizon in horizons]
    stages = list(map(range, steps)) if functions.sample.space.stages else None
    bounds = Bounds.of_differences(values, allowed, rewards.event, functions.sample, stages)
    if not rewards.direction:
        return bounds
    by_ordering = bounds.held.reshape(len(orderings), len(orderings[0]), -1)
    held = [_monotone(totals, rewards.direction) for totals in by_ordering]
    return replace(bounds, held=np.ravel(held))


def _monotone(totals: Floats, direction: int) -> Floats:
    """Let no total turn back along the first axis, nor pass the last, which is the fit's own."""
    rising = direction * totals
    return np.asarray(direction * np.minimum(np.maximum.accumulate(rising), rising[-1]))


def plot_curves(
    fits: Sequence[ValueFunctions],
    record: FitRecord,
    names: Sequence[str],
    versus: str | None,
    alpha: float,
    joint: bool,
    cumulative: bool,
    ax: "Axes | None",
) -> "Axes":
    """Draw the curves of the named policies, or else of all that have one."""
    functions = fits[0]
    steps = number_of_steps(functions)
    names = names or [name for name in functions.predictable if name != versus]
    if not names:
        raise RLInferError("No policy here has a curve. Fit one by the sieve, DRL, IPW or AIPW.")
    tables = {name: curve(fits, record, name, versus, alpha, joint, cumulative) for name in names}
    is_staged = bool(functions.sample.space.stages)
    grid = Grid("stage" if is_staged else "decision", pd.Series(range(1, steps + 1)), steps < 3)
    ax = curve_plot(grid, tables, reference=None if versus is None else 0, ax=ax)
    if not grid.discrete:
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    what = quantity(functions, record.reward, cumulative)
    bands = f"({100 * (1 - alpha):g}% {'joint' if joint else 'pointwise'} bands)"
    if versus is not None:
        what += f", less that of {versus}"
    ax.set_ylabel(caption(what, bands, width=45))
    if len(names) == 1:
        ax.set_title(caption(names[0]), loc="left", size="medium")
    if functions.sample.summary.is_of_events:
        counts = {name: table["at_risk"].to_numpy() for name, table in tables.items()}
        if versus is not None:
            counts[versus] = tables[names[0]]["at_risk_versus"].to_numpy()
        add_numbers_at_risk(ax, grid.places, counts)
    return ax


def quantity(functions: ValueFunctions, reward: str, cumulative: bool) -> str:
    """Say what a curve shows, in a few words for its axis."""
    is_discounted = functions.horizon.gamma < 1
    is_risk = functions.sample.summary.is_of_events and not is_discounted
    if cumulative:
        return f"{'risk' if is_risk else 'running total'} of {reward}"
    if is_risk:
        return f"chance of {reward} at each step"
    return f"{'discounted ' if is_discounted else ''}{reward} at each step"


def number_of_steps(functions: ValueFunctions) -> int:
    """Return the length of a curve, or refuse a horizon that has none."""
    if isinstance(functions.horizon, OneDecision):
        raise RLInferError(
            "A curve is the running total over a finite horizon, and a formula with no id is one "
            'decision on each row. Name the id, as in "reward ~ state | action | id", and fit with '
            "`horizon`."
        )
    steps = functions.horizon.steps
    if steps is None:
        raise RLInferError(
            "A curve is the running total over a finite horizon. Fit with `horizon`."
        )
    if steps > MAX_STEPS:
        raise RLInferError(
            f"A curve has at most {MAX_STEPS:,} steps, and the horizon has {steps:,}. Fit with a "
            "shorter `horizon`."
        )
    return steps
