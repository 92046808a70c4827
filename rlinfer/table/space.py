"""The state space of a table: each variable's coding and levels, and the actions."""

import datetime
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rlinfer import limits
from rlinfer.data.actions import Actions, Dose
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.coding import MAX_DISCRETE_VALUES, Coding, Contents
from rlinfer.data.states import States, StateSpace, Variable
from rlinfer.errors import RLInferError, shown
from rlinfer.formula.expression import Expression
from rlinfer.formula.roles import Formula
from rlinfer.table.columns.availability import forced_doses, restricted_actions
from rlinfer.table.linking import Inventory, Linked, LinkSettings
from rlinfer.table.stages.by_stage import Stages


def action_counts(inventories: Sequence[Inventory]) -> Counter[Any]:
    """Count the whole table's transitions with each action's label."""
    return sum((found.actions for found in inventories), Counter[Any]())


def state_space(
    settings: LinkSettings,
    stages: Stages | None,
    linked: Partitions[Linked],
    inventories: Sequence[Inventory],
) -> StateSpace:
    """Describe the states and actions of the `linked` partitions, given what each reported."""
    formula = settings.formula
    codings = settings.codings
    actions = _actions(formula, linked, inventories)
    surveys = [found.surveys for found in inventories]
    carried = {key: replace(codings[key.column], name=key.name) for key in settings.carried}
    space = StateSpace(
        codings=carried | {dose.key: Coding(dose.name, "float") for dose in actions.doses},
        inputs=formula.state_inputs,
        variables={item: _variable(item, settings, surveys) for item in formula.variables},
        actions=actions,
        availability=restricted_actions(settings.layout.available, actions, linked),
        forced=forced_doses(settings.layout.available, actions, linked),
    )
    if stages is not None:
        space = stages.space(space, linked)
    return _with_levels(space, formula, linked)


def _actions(
    formula: Formula, linked: Partitions[Linked], inventories: Sequence[Inventory]
) -> Actions:
    """Put the labels in order, and find the range of each dose."""
    name = ":".join(item.text for item in formula.label_parts) if formula.doses else None
    labels = Actions.of(
        name or formula.action.text, action_counts(inventories), inventories[0].categories
    )
    if not formula.doses:
        return labels
    doses = tuple(_dose(part.expressions[0].text, linked) for part in formula.doses)
    places = (at for at, part in enumerate(formula.action_parts) if not part.wrapper)
    return Actions(formula.action.text, labels.labels, doses, label_at=next(places, None))


def _dose(name: str, linked: Partitions[Linked]) -> Dose:
    def ends(part: Linked) -> tuple[float, float]:
        taken = part.columns[Dose(name).key][part.used["current"]]
        return taken.min(initial=np.inf), taken.max(initial=-np.inf)

    lowest, highest = zip(*linked.collect(ends), strict=True)
    dose = Dose(name, float(min(lowest)), float(max(highest)))
    if dose.lowest == dose.highest:
        raise RLInferError(
            f"The dose `{name}` is {dose.lowest:g} in every transition, so the data cannot show "
            "what another dose would do. Check that the action names the right column."
        )
    return dose


def _variable(
    item: Expression,
    settings: LinkSettings,
    surveys: Sequence[Mapping[Expression, Contents]],
) -> Variable:
    """Find a state variable's coding, and refuse values that are neither numbers nor labels."""
    if item.is_column:
        coding = settings.codings[item.inputs[0].column]
    else:
        coding = sum((part[item] for part in surveys), Contents()).coding(item.text, "category")
    if coding.kind == "time":
        raise RLInferError(
            f"The state variable `{item.text}` holds datetimes. Turn it into a number, such as "
            f"the hour, I({item.text}.dt.hour), or leave it out."
        )
    if coding.labels and isinstance(coding.labels[0], datetime.timedelta | complex):
        raise RLInferError(
            f"The state variable `{item.text}` holds values such as {shown(coding.labels[0])}. "
            f"Turn it into a real number, as I({item.text}.dt.total_seconds()) does a duration."
        )
    return Variable(item, coding, levels=None, fills=settings.fills_of(item))


def _with_levels(space: StateSpace, formula: Formula, parts: Partitions[Linked]) -> StateSpace:
    """Find the levels of the variables that are used as discrete."""
    # The most levels that each variable may have and still be discrete.
    most = {}
    for item, variable in space.variables.items():
        wrappers = formula.wrappers(item)
        if variable.coding.kind == "labels" or "C" in wrappers:
            most[item] = limits.LEVELS
        elif "plain" in wrappers:
            most[item] = MAX_DISCRETE_VALUES

    def values_seen(part: Linked) -> dict[Expression, set[float]]:
        seen: dict[Expression, set[float]] = {item: set() for item in most}
        for chunk in States(space, part.columns, part.size).chunks():
            for item, limit in most.items():
                if len(seen[item]) <= limit:
                    values = pd.unique(chunk.values(space.variables[item]))
                    seen[item].update(values[: limit + 1].tolist())
        return seen

    variables = dict(space.variables)
    reports = parts.collect(values_seen) if most else []
    for item, limit in most.items():
        levels = set[float]().union(*(report[item] for report in reports))
        if len(levels) <= limit:
            variables[item] = replace(variables[item], levels=tuple(sorted(levels)))
        elif limit == limits.LEVELS:
            raise RLInferError(
                f"`{item.text}` has more than {limit:,} levels, which is the limit. Group them, "
                "or use it as a number."
            )
    return replace(space, variables=variables)
