"""The policies that are estimated if a call names none, where the action has doses."""

import numpy as np

from rlinfer.basis.doses.distance import DoseDistance
from rlinfer.finding import Finding
from rlinfer.policies import BEHAVIOR
from rlinfer.policies.natural import natural_actions
from rlinfer.selection.defaults.shifts import Shifts, free_states, is_supported, joined
from rlinfer.table import Design

_WAYS = {-1: "lower", 1: "raise"}
_DIRECTIONS = {-1: "down", 1: "up"}
# A dose with a longer name is called by its role, so that the tables do not wrap.
_MAX_NAME = 14


def default_doses(design: Design) -> tuple[dict[str, str], tuple[Finding, ...]]:
    """Name and write the behavior and a small shift of each dose each way, with notes on them.

    A dose that subjects keep for good cannot be shifted anew at each step. Its policies are the
    constant doses at its quartiles.
    """
    doses = design.space.actions.doses
    texts = {BEHAVIOR[0]: BEHAVIOR[0]}
    if DoseDistance.of(design.sample, design.formula).is_fixed:
        return texts, (Finding("fixed dose, no shift", facts={"dose": doses[0].name}),)
    if not len(free_states(design)):
        return texts, ()
    if _is_kept_for_good(design):
        return texts | {text: text for text in Shifts(design, 0).quartiles()}, ()

    findings = []
    for index, dose in enumerate(doses):
        for sign, way in _WAYS.items():
            pieces = [BEHAVIOR[0]] * len(doses)
            shift = _small_shift(Shifts(design, index), sign)
            if shift is None:
                facts = {"dose": dose.name, "way": way}
                findings.append(Finding("no default shift", facts=facts, failed=False))
            else:
                size, pieces[index] = shift
                name = f"{_short_name(design, index)} {_DIRECTIONS[sign]} {size}"
                texts[name] = joined(design, pieces)
    definitions = [f'"{text}" for `{name}`' for name, text in texts.items() if name != text]
    if definitions:
        facts = {"definitions": "; ".join(definitions)}
        findings.append(Finding("default shifts", facts=facts, failed=False))
    return texts, tuple(findings)


def _short_name(design: Design, index: int) -> str:
    doses = design.space.actions.doses
    if len(doses[index].name) <= _MAX_NAME:
        return doses[index].name
    return "dose" if len(doses) == 1 else f"dose {index + 1}"


def _small_shift(shifts: Shifts, sign: int) -> tuple[str, str] | None:
    """Return the size and text of the first small shift that moves doses within the data."""
    design = shifts.design
    codes = natural_actions(free_states(design))
    for size, small in shifts.small(sign):
        for change in shifts.guarded(small):
            changes_something = (change.doses != shifts.natural).any()
            if changes_something and is_supported(design, {shifts.index: change}, codes):
                return size, change.text
    return None


def _is_kept_for_good(design: Design) -> bool:
    """Tell whether the action is one dose, which no subject changes from one step to the next."""
    actions = design.space.actions
    rows = design.sample.gather()
    if len(actions.doses) > 1 or actions.label_at is not None or not rows.follows.any():
        return False
    return not np.diff(rows.doses[:, 0])[rows.follows[1:]].any()
