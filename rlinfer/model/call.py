"""The first step of a fit: reading the call and the table, each of which needs the other.

The table must carry the columns that the policies read, but a policy can be bound only to the
actions that the table turns out to have. So the policies are first drafted, to learn their columns.
Then the table is read, once, and then the policies are bound.
"""

from dataclasses import dataclass, replace
from typing import Any

from rlinfer.errors import RLInferError, silenced
from rlinfer.estimands.reference import read_condition
from rlinfer.formula import Formula, Input
from rlinfer.formula.names import Names
from rlinfer.model.final_outcome import check_outcomes, is_final_in_effect, with_defaults
from rlinfer.model.input_table import InputTable, Requirements, TableReading
from rlinfer.model.learning import costs_of
from rlinfer.model.options import Options, layout_for, read_outcomes
from rlinfer.model.request import Request, draft_request, read_request
from rlinfer.policies import Policy, Reader
from rlinfer.policies.tabled import with_matrices


@dataclass(frozen=True)
class CheckedCall:
    """The arguments of one call, checked against its table.

    Attributes
    ----------
    reading : TableReading
        The table's transitions, with every column that the call names.
    request : Request
        The policies, bound to the table's actions, and the names of any further outcomes.
    reader : Reader
        What binds any more policies, such as those that a user's learner returns.
    options : Options
        The other arguments.
    """

    reading: TableReading
    request: Request
    reader: Reader
    options: Options


def read_call(
    source: InputTable, policy: Any = None, outcomes: Any = None, **settings: Any
) -> CheckedCall:
    """Check the arguments of `fit`, and read the table as they need it.

    Parameters
    ----------
    source : InputTable
        The table and its formula.
    policy, outcomes
        As in `fit`.
    **settings
        The other arguments of `fit`, which `Options.read` takes.
    """
    call = _read(source, policy, outcomes, settings)
    if is_final_in_effect(call.reading.design, call.options):
        return _read(source, policy, outcomes, settings | {"stationary": False})
    return call


def _read(source: InputTable, policy: Any, outcomes: Any, settings: dict[str, Any]) -> CheckedCall:
    roles = source.roles()
    options = Options.read(_names_with_keys(source, roles), source.formula, **settings)
    has_reference = options.reference is not None
    options = replace(options, is_randomised=source.is_randomised)
    options = with_defaults(options, roles, source.layout)

    # A matrix of probabilities becomes columns, so that it follows the table's rows.
    table, policy = with_matrices(source.table, policy)
    matrix_columns = list(table.columns[len(source.table.columns) :])
    source = replace(source, table=table)

    # Find every column that the call names.
    drafter = source.draft_reader(roles)
    draft = draft_request(policy, drafter, options.named_method)
    options = replace(options, reference=read_condition(options.reference, drafter))
    further_outcomes = read_outcomes(outcomes, source.layout.competing, costs_of(draft.learned))
    layout = layout_for(source.layout, options.horizon, options.is_default_horizon)
    layout = replace(layout, outcomes=tuple(further_outcomes.values()))
    if options.horizon.gamma == 0 and (roles.reward.is_final or further_outcomes):
        layout = replace(layout, is_myopic=layout.stationary)
    reserved = [*draft.reserved, *matrix_columns, *options.grouping_columns(roles)]
    inputs = list(draft.inputs)
    if isinstance(options.reference, Policy):
        inputs += options.reference.named_inputs
    inputs += map(Input, reserved)
    needs = Requirements(layout, inputs=tuple(inputs), reserved=frozenset(reserved))

    # Read the table, and bind the policies to its actions.
    try:
        reading = source.read(needs)
    except RLInferError:
        unread = _unread_inputs(source, needs, draft, policy, options)
        if not unread:
            raise
        needs = replace(needs, inputs=tuple(key for key in needs.inputs if key not in unread))
        reading = source.read(needs)
    check_outcomes(reading.design, options.horizon, has_reference)
    reader = source.reader(reading.design)
    request = read_request(
        policy, reader, reading.design, options.named_method, options.has_direction
    )
    if request.is_default and request.action_inputs and not roles.action.is_column:
        # Only now is it known that the default policies are shifts, which read these columns.
        needs = replace(needs, inputs=(*needs.inputs, *request.action_inputs))
        reading = replace(source, cached=reading).read(needs)
        reader = source.reader(reading.design)
        request = read_request(policy, reader, reading.design, options.named_method)
    request = replace(request, outcomes=tuple(further_outcomes))
    return CheckedCall(reading, request, reader, options.for_table(reading.design))


def _names_with_keys(source: InputTable, roles: Formula) -> Names:
    """Return the table's columns, with the id and the time even if they are computed."""
    keys = [key for key in (roles.id, roles.time) if key is not None]
    return Names(dict.fromkeys([*source.table.columns, *keys]))


def _unread_inputs(
    source: InputTable, needs: Requirements, draft: Request, policy: Any, options: Options
) -> set[Input]:
    """Return the columns that the `draft` took the policies to read, and that they do not.

    The text "walk" may be an action's label, in which case what is wrong with a column of that name
    is beside the point. An error that the call would meet without those columns is raised here.
    """
    if set(draft.policy_inputs) <= set(source.roles().state_inputs):
        return set()
    try:
        with silenced():
            design = source.read(replace(needs, inputs=())).design
            request = read_request(policy, source.reader(design), design, options.named_method)
    except RLInferError as error:
        raise error from error.__cause__
    read = set(request.inputs)
    if isinstance(options.reference, Policy):
        read.update(options.reference.named_inputs)
    return set(draft.policy_inputs) - read
