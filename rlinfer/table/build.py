"""The steps that turn a table into a `Design`."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.coding import Coding
from rlinfer.data.sample import Sample, add_up
from rlinfer.data.states import WEIGHT, States, StateSpace
from rlinfer.data.transitions import Partition, Transitions
from rlinfer.errors import RLInferError, counted
from rlinfer.formula import Formula, Input
from rlinfer.formula.names import Names
from rlinfer.formula.roles import parse_formula
from rlinfer.table.account import AFTER_FOLLOW_UP, UNDATED, Account
from rlinfer.table.columns.availability import with_forced_actions
from rlinfer.table.columns.coded import code_table
from rlinfer.table.columns.competing import with_competing_events
from rlinfer.table.columns.doses import with_found_doses
from rlinfer.table.columns.flags import with_checked_flags
from rlinfer.table.columns.history_terms import with_history_terms
from rlinfer.table.columns.misspellings import misspelt_actions
from rlinfer.table.columns.sampling_weights import SamplingWeights, unequal_weights
from rlinfer.table.columns.subject_values import with_subject_values
from rlinfer.table.columns.summaries import with_frozen_summaries
from rlinfer.table.design import Design
from rlinfer.table.faults import raise_first
from rlinfer.table.gaps import gap_remarks, with_gaps_in_state
from rlinfer.table.layout import Layout
from rlinfer.table.linking import Inventory, Linked, LinkSettings
from rlinfer.table.natural_actions import NATURAL
from rlinfer.table.rows import Rows
from rlinfer.table.space import action_counts, state_space
from rlinfer.table.stages.by_stage import Stages, refuse_thin_stages
from rlinfer.table.stages.endings import link_without_stages
from rlinfer.table.stages.entry import clock_of_stages, with_late_entry
from rlinfer.table.time.clock import Clock, by_elapsed_time, choose_clock
from rlinfer.table.timeline import Timeline
from rlinfer.table.wide import refuse_wide


def build_design(
    table: Any,
    text: str,
    layout: Layout,
    context: Mapping[str, Any],
    carry: Collection[Input] = (),
    reserve: Collection[Hashable] = (),
) -> Design:
    """Read a table by a formula, and refuse it if it cannot be read in just one way.

    Parameters
    ----------
    table : pandas or Dask DataFrame, or LazyTable
        A result of `as_table`.
    text : str
        The formula.
    layout : Layout
        The other arguments that say how the table is laid out.
    context : mapping
        The caller's variables, which expressions may use.
    carry : collection of Input
        Columns that travel with the states and are no part of them, such as a policy's inputs.
    reserve : collection
        Columns that ``.`` in the formula leaves out.
    """
    # 1. Give each column its role. This needs only the columns' names.
    formula, layout = read_roles(table, text, layout, context, reserve)
    carried = tuple(dict.fromkeys((*formula.state_inputs, *carry)))
    inputs = _inputs(formula, layout, carried)

    # 2. Code the columns, sort the rows, and decide which are one step apart.
    coded = code_table(table, formula, layout, inputs)
    coded = with_subject_values(coded, formula, layout, inputs)
    clock = _clock(coded.rows, formula, layout)
    dates = _dates(coded.rows)

    # 3. Fill in what blanks mean, and compute what depends on other rows.
    coded = with_checked_flags(coded, layout)
    coded, causes = with_competing_events(coded, formula, layout)
    coded, entry = with_late_entry(coded, formula, layout, clock)
    unplaced = _unplaced(coded.rows, clock, layout)
    coded = with_forced_actions(coded, formula, layout)
    coded = with_history_terms(coded, formula, layout, clock, inputs)
    timeline = partial(Timeline, clock=clock, layout=layout)
    formula = formula.mapped(partial(with_frozen_summaries, coded, timeline=timeline))
    formula = with_found_doses(coded, formula, timeline)

    # 4. Link the rows into transitions, and account for those that give none.
    settings = LinkSettings(formula, layout, coded.codings, clock, carried)
    stages = None if layout.stationary else Stages.of(settings, coded.rows, layout.stages)
    link = link_without_stages if stages is None else stages.link
    if layout.missing == "indicator":
        settings = with_gaps_in_state(settings, coded.rows, link)
        formula = settings.formula
    linked = coded.rows.map(partial(link, settings))
    doubts = (*formula.doubts, *coded.doubts)
    remarks = coded.remarks
    # The sorted rows are as large as the table, and are not needed again.
    del coded
    inventories = linked.collect(lambda part: part.inventory)
    raise_first(found.faults for found in inventories)
    account = _account(formula, inventories, unplaced)
    remarks += gap_remarks(inventories)

    # 5. Code the actions and find the states' levels, which need the whole table.
    space = state_space(settings, stages, linked, inventories)
    weights = unequal_weights(settings, linked)
    parts = linked.view(partial(_partition, space, weights))
    sample = Sample(space, parts)
    if stages is not None:
        refuse_thin_stages(sample, formula.reward)
        doubts += stages.doubts
        remarks += stages.remarks
    doubts += tuple(misspelt_actions(formula.action.text, action_counts(inventories)))

    lags = [key.lag for item in formula.variables for key in item.required]
    return Design(
        formula=formula,
        layout=layout,
        clock=clock,
        account=account,
        episodes=sum(found.episodes for found in inventories),
        parts=parts,
        sample=sample,
        terminal_counts=add_up(found.terminal_counts for found in inventories),
        doubts=doubts,
        start_lag=max(lags, default=0) if stages is None else 0,
        dropped=sum(found.dropped for found in inventories),
        dates=dates,
        stages=stages,
        weights=weights,
        remarks=remarks,
        causes=causes,
        entry=entry if stages is None else stages.entry,
        partial_rows=sum(found.partial_rows for found in inventories),
    )


def read_roles(
    table: Any,
    text: str,
    layout: Layout,
    context: Mapping[str, Any],
    reserve: Collection[Hashable] = (),
) -> tuple[Formula, Layout]:
    """Parse the formula and resolve the layout's columns, and check that the two agree.

    This is the first step of `build_design`, and takes the same arguments.
    """
    can_end = layout.terminal is not None or bool(layout.competing)
    refuse_wide(table, text, whole_rows=can_end or layout.has_next_state)
    names = Names(table.columns)
    layout = layout.checked(names, context)
    taken = [*layout.taken, *(key.column for key in layout.inputs), *reserve]
    formula = parse_formula(text, names, context, taken, layout.outcomes)
    formula = formula.with_state(layout.availability_columns)
    layout.check_against(formula)
    return formula, layout


def _inputs(formula: Formula, layout: Layout, carried: Sequence[Input]) -> list[Input]:
    """List all that must be coded as floats. A bare action column keeps its own values."""
    inputs = list(carried)
    for reward in formula.rewards:
        inputs += reward.inputs
    has_next = formula.action.inputs[0].column in (layout.next_state or {})
    if has_next or not formula.action_is_column:
        inputs += formula.action.inputs
    return inputs + layout.inputs


def _clock(rows: Partitions[Rows], formula: Formula, layout: Layout) -> Clock:
    """Choose the clock from the arguments and from the steps between each subject's rows."""
    if formula.time is None:
        return Clock("the order of each subject's rows")
    raise_first(rows.collect(Rows.time_faults))
    by_stage = not layout.stationary and layout.step == "auto" and layout.max_gap is None
    if by_stage and layout.discount_per is None:
        return clock_of_stages(rows, can_end=layout.terminal is not None)
    reports = rows.collect(lambda part: (part.step_counts(), part.has_dates))
    steps = sum((counts for counts, _ in reports), Counter[float]())
    is_date = any(has_dates for _, has_dates in reports)
    if layout.discount_per is not None:
        return by_elapsed_time(steps, is_date, layout.step, layout.max_gap, layout.discount_per)
    return choose_clock(steps, is_date, layout.step, layout.max_gap)


def _unplaced(rows: Partitions[Rows], clock: Clock, layout: Layout) -> dict[str, int]:
    """Count the rows that were left out, or refuse those with no id or no time."""
    unplaced = sum(rows.collect(lambda part: part.unplaced), Counter[str]())
    # Without a regular clock, dropping such a row would join its neighbours unnoticed.
    is_harmless = clock.is_regular or bool(clock.grid) or layout.has_next_state
    for fate, count in unplaced.items():
        is_lost = fate not in (UNDATED, AFTER_FOLLOW_UP)
        if is_lost and (layout.missing == "raise" or not is_harmless):
            raise RLInferError(
                f"The data have {counted(count, 'row')} {fate}, which cannot be placed in a "
                "trajectory. Fill in those cells, or remove the rows."
            )
    return dict(sorted(unplaced.items()))


def _dates(rows: Partitions[Rows]) -> Coding | None:
    """Return the coding of the times, if they are datetimes."""

    def coding(part: Rows) -> Coding | None:
        if part.times is None or not part.times.is_date:
            return None
        return Coding(part.formula.time, "time", zone=part.times.zone)

    return next(filter(None, rows.collect(coding)), None)


def _account(
    formula: Formula, inventories: Sequence[Inventory], unplaced: Mapping[str, int]
) -> Account:
    """Add up the partitions' fates, and refuse a table that gives no transition."""
    fates = {fate: sum(found.fates[fate] for found in inventories) for fate in inventories[0].fates}
    fates.update(unplaced)
    account = Account({fate: count for fate, count in fates.items() if count})
    if account.used:
        return account

    if account.has_missing_cells:
        remedy = "Fill in the cells that are missing, or leave their column out of the state."
    else:
        whose = "the series" if formula.is_one_series else f"one `{formula.id}`"
        remedy = (
            f"Each needs two rows of {whose}, one step apart; check the id, the time and `step`, "
            "or use `next_state` or `terminal` if a row holds a whole transition."
        )
    if not (formula.is_one_decision or formula.reward.is_final):
        remedy += f" If each subject has one outcome, write it as final({formula.reward.written})."
    rows = f" (rows: {account})" if account.rows else ""
    raise RLInferError(f"There are no usable transitions{rows}. {remedy}")


def _partition(space: StateSpace, weights: SamplingWeights | None, part: Linked) -> Partition:
    """Give a partition the whole table's codes for its actions, and scale its weights."""
    columns = {key: values for key, values in part.columns.items() if key != WEIGHT}
    columns[NATURAL] = part.natural_codes(space.actions)
    if weights is not None:
        columns[WEIGHT] = part.columns[WEIGHT] / weights.mean
    states = States(space, columns, part.size)

    def completed(fields: dict[str, Any]) -> dict[str, Any]:
        fields = fields | {"action": part.action_codes(space.actions, fields["action"])}
        if weights is not None:
            fields["weight"] = fields.get("weight", 1.0) * columns[WEIGHT][fields["current"]]
        return fields

    return Partition(
        states,
        **completed(part.used),
        dropped=Transitions(states, **completed(part.dropped)),
        unrewarded=Transitions(states, **completed(part.unrewarded)),
    )
