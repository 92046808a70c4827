"""Refusing a policy that changes a column, where the dose is a function of that column.

If the dose is ``log(price)``, then ``0.9 * price`` would be taken as a logarithm. That is seldom
meant, and it may well fall among the doses that were seen.
"""

import re

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data.states import States
from rlinfer.errors import RLInferError
from rlinfer.formula.expression import Expression
from rlinfer.formula.names import quoted
from rlinfer.policies.base import Policy
from rlinfer.policies.modified import Modified
from rlinfer.policies.natural import where_known
from rlinfer.table import Design

# The doses are on the column's scale if they lie so many times nearer to it than to the dose.
_NEARER = 3
_MIN_CHANGED = 5


def refuse_other_scale(name: str, policy: Policy, design: Design) -> None:
    """Refuse a policy whose doses, in a few hundred states, follow the column behind a dose."""
    if not any(isinstance(part, Modified) for part in policy.parts):
        return
    for index, part in enumerate(design.formula.doses):
        dose = part.expressions[0]
        key = dose.inputs[0]
        if dose.is_column or len(dose.inputs) > 1:
            continue
        states = where_known(design.sample.gather().states.probe())
        for rule in policy.rules_on(states.space):
            if key in states.columns and _follows(rule, states, index, states.columns[key]):
                raise _error(name, dose)


def _follows(rule: Policy, states: States, index: int, column: Floats) -> bool:
    """Tell whether a rule's changed doses lie much nearer to the `column` than to the dose."""
    natural = states.doses[:, index]
    # A dose that is the column plus a constant is on its scale, so a shift may undo that.
    if np.allclose(np.diff(natural - column), 0):
        return False
    chosen = rule.on(states)
    assert chosen.doses is not None
    given = chosen.doses[:, :, index].T
    is_changed = (chosen.weights.T != 0) & ~np.isclose(given, natural)
    from_column = np.abs(given - column)[is_changed].sum()
    from_dose = np.abs(given - natural)[is_changed].sum()
    return bool(is_changed.sum() >= _MIN_CHANGED and _NEARER * from_column < from_dose)


def _error(name: str, dose: Expression) -> RLInferError:
    column = quoted(dose.inputs[0].name)
    changed = f"0.9 * {column}" if f"({column})" in dose.written else f"(0.9 * {column})"
    example = re.sub(rf"(?<!\w){re.escape(column)}(?!\w)", lambda _: changed, dose.written)
    return RLInferError(
        f"The policy `{name}` seems to give amounts of `{dose.inputs[0].name}`, but the dose is "
        f'`{dose.text}`. Write it on that scale, as in "{example}", or make the column itself the '
        "action."
    )
