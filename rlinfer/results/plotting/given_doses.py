"""The doses that a policy gives on a section through the states."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.basis.doses.ranges import DoseRange
from rlinfer.data import States
from rlinfer.learners.learned.dose_summary import curve_names, dose_curve
from rlinfer.policies import Policy
from rlinfer.policies.doses import given_by
from rlinfer.reports.plots.canvas import Grid
from rlinfer.reports.plots.doses import dose_map, dose_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def dose_variation(policy: Policy, states: States, index: int) -> tuple[bool, float]:
    """Tell whether the label changes over some states, and how much one of the doses does."""
    codes, doses = given_by(policy, states)
    return bool(np.ptp(codes)), float(doses[:, index].std())


def draw_doses(
    functions: ValueFunctions,
    policy: Policy,
    scales: Sequence[Grid],
    states: States,
    index: int,
    ax: "Axes | None",
) -> "Axes":
    """Draw one of the doses as a curve along one of the `scales`, or as a map over two."""
    actions = states.space.actions
    name = actions.doses[index].name
    codes, doses = given_by(policy, states)
    if len(scales) == 2:
        grid = doses[:, index].reshape(len(scales[1].values), -1)
        return dose_map(scales[0], scales[1], grid, name, ax=ax)
    seen = DoseRange.of(functions.sample, functions.evaluate.sieve.formula)
    curve = dose_curve(codes, doses, seen.bounds(states.with_doses(doses), codes), index)
    names = curve_names(actions.label_name, actions.labels, "the policy")
    return dose_plot(scales[0], curve, name, names, ax=ax)
