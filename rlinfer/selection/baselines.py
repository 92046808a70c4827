"""Whether each period gets a baseline of its own, as in a discrete-time hazard model."""

from dataclasses import replace

import numpy as np

from rlinfer.basis import Basis
from rlinfer.basis.variables.periods import Baselines
from rlinfer.data import Transitions
from rlinfer.data.states import PERIOD
from rlinfer.estimands.horizons import Finite
from rlinfer.estimators.sieve import MAX_COEFFICIENTS, coefficients_of
from rlinfer.policies.kinds import Computed
from rlinfer.selection.constraints import Constraints
from rlinfer.selection.panel.fixed_history import has_fixed_history
from rlinfer.table import Design

# The arms' periods together. The time of a fit grows with the cube of their number.
_MAX_PRODUCT_LIMIT = 750


def choose_baselines(design: Design, constraints: Constraints, basis: Basis) -> Baselines | None:
    """Give baselines to a process with terminal events and a finite horizon.

    There are none if the call's `absorb` says what is to be allowed for, or if the `basis` leaves
    no room for them. The risks of arms with no state are the product-limit estimates, so no periods
    are joined there.
    """
    sample = design.sample
    steps = constraints.horizon.steps
    if type(constraints.horizon) is not Finite or steps is None or constraints.absorb is not None:
        return None
    if design.layout.terminal is None or not sample.summary.has_terminal:
        return None
    last, goes_on = max(sample.parts.collect(_last_period))
    starts_first = _starts_in_first_period(constraints.reference)
    baselines = Baselines(open_ended=goes_on and (steps > last + 1 or not starts_first))
    followed = min(steps, int(last) + 1)
    is_of_arms = not design.formula.variables and has_fixed_history(sample, constraints)
    has_room = followed * len(sample.space.actions) <= _MAX_PRODUCT_LIMIT
    if is_of_arms and starts_first and has_room and not baselines.open_ended:
        baselines = replace(baselines, product_limit=followed)
    periods = baselines.periods(sample)
    size = coefficients_of(basis, sample) + len(periods) * len(sample.space.actions)
    return baselines if len(periods) and size <= MAX_COEFFICIENTS else None


def period_tells_time(design: Design) -> bool:
    """Tell whether all episodes start at one time, so that baselines hold any trend."""
    rows = design.sample.gather()
    period = rows.states.columns[PERIOD][rows.current]
    _, first, group = np.unique(period, return_index=True, return_inverse=True)
    when = rows.when
    return bool((when == when[first][group]).all())


def _starts_in_first_period(reference: object) -> bool:
    """Observed states keep their own periods. First states, and given ones, are in the first."""
    if isinstance(reference, str):
        return reference == "initial"
    return not isinstance(reference, Computed)


def _last_period(part: Transitions) -> tuple[float, bool]:
    """Return the last period, and whether some episode went on after it."""
    period = part.states.columns[PERIOD][part.current]
    last = period.max(initial=0)
    return float(last), bool(part.continues[period == last].any())
