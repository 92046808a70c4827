"""Whether a row's state, action and period tell all that went before it."""

import numpy as np

from rlinfer.data import STAGE, Sample
from rlinfer.selection.constraints import Constraints


def has_fixed_history(sample: Sample, constraints: Constraints) -> bool:
    """Tell whether this is a risk, by period, in arms and strata that nobody leaves.

    Whoever is still at risk then has the same past as all others in that cell and period. The
    process is Markov by construction, and the one-step fit is the product-limit estimate. A trace
    would only make less use of those who enter late.
    """
    space = sample.space
    has_periods = bool(space.stages) or constraints.absorb is None
    if constraints.horizon.steps is None or not has_periods or not sample.summary.is_of_events:
        return False
    strata = [variable for item, variable in space.variables.items() if STAGE not in item.inputs]
    if space.actions.doses or any(variable.levels is None for variable in strata):
        return False
    rows = sample.gather()
    same_subject = np.diff(rows.subject) == 0
    columns = [rows.action, *(rows.states.values(variable)[rows.current] for variable in strata)]
    return not any(np.diff(column)[same_subject].any() for column in columns)
