"""Building a design: each partition reports, the whole table is judged, and so on in turn."""

import datetime
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.design import limits
from rlinfer.design.formula.expression import Columns, Expression
from rlinfer.design.formula.names import Names
from rlinfer.design.formula.rewriting import Input
from rlinfer.design.formula.roles import Formula, parse_formula
from rlinfer.design.table.account import Account, Endings
from rlinfer.design.table.actions import Actions
from rlinfer.design.table.availability import settle_availability
from rlinfer.design.table.clock import Clock, choose_clock
from rlinfer.design.table.coding import Coding, Survey, Use
from rlinfer.design.table.faults import raise_first
from rlinfer.design.table.frames import by_subject, is_dask
from rlinfer.design.table.layout import Layout
from rlinfer.design.table.linking import Linked, Plan, link
from rlinfer.design.table.partitions import Partitions
from rlinfer.design.table.rows import Rows, arrange
from rlinfer.design.table.sample import Sample, add_up
from rlinfer.design.table.states import PROBE_ROWS, States, StateSpace, Variable
from rlinfer.design.table.times import choose_spelling, try_spellings
from rlinfer.design.table.transitions import Partition
from rlinfer.errors import RLInferError, counted, listed, shown

MOST_DISCRETE_VALUES = 5


@dataclass(frozen=True, eq=False)
class Design:
    """A table as checked transitions, with the account of how it was read."""

    formula: Formula
    layout: Layout
    clock: Clock
    account: Account
    episodes: int
    parts: Partitions[Partition]
    sample: Sample
    endings: Endings

    @property
    def space(self) -> StateSpace:
        return self.sample.space


def build_design(
    table: Any,
    text: str,
    layout: Layout,
    context: Mapping[str, Any],
    carry: Collection[Input] = (),
    reserve: Collection[Hashable] = (),
) -> Design:
    """Read `table`, a result of `as_table`, by the formula `text`.

    `context` holds the caller's variables. Columns in `carry` travel beside the states without
    being part of them, and ``.`` leaves out those in `reserve`.
    """
    names = Names(table.columns)
    layout = layout.checked(names)
    formula = parse_formula(text, names, context, [*layout.taken, *reserve])
    formula = formula.with_state(layout.availability_columns)
    layout.check_against(formula)
    carried = tuple(dict.fromkeys((*formula.state_inputs, *carry)))

    rows, codings = _sorted_rows(table, formula, layout, carried)
    formula = formula.mapped(partial(_settled, rows, codings, is_dask(table)))
    clock, unplaced = _clock(rows, formula, layout)
    refuse_missing = layout.missing == "raise"
    plan = Plan(
        formula,
        codings,
        clock,
        carried,
        layout.flags,
        layout.terminal,
        layout.next_state,
        refuse_missing,
    )
    linked = rows.map(partial(link, plan))
    del rows
    inventories = linked.collect(lambda part: part.inventory)
    raise_first(found.faults for found in inventories)
    fates = {fate: sum(found.fates[fate] for found in inventories) for fate in inventories[0].fates}
    account = Account({fate: count for fate, count in (fates | unplaced).items() if count})
    if not account.used:
        raise RLInferError(
            f"There are no usable transitions{f' (rows: {account})' if account.rows else ''}. "
            f"Each needs two rows of one `{formula.id}`, one step apart; check the id, the time "
            "and `step`, or use `next_state` or `terminal` if a row holds a whole transition."
        )
    counts = sum((found.actions for found in inventories), Counter[Any]())
    actions = Actions.of(formula.action.text, counts, inventories[0].categories)
    space = StateSpace(
        codings={key: replace(codings[key.column], name=key.name) for key in carried},
        inputs=formula.state_inputs,
        variables={
            item: _variable(item, codings, [found.surveys for found in inventories])
            for item in formula.variables
        },
        actions=actions,
        availability=settle_availability(layout.available, actions, linked),
    )
    space = _with_levels(space, formula, linked)
    parts = linked.map(partial(_partition, space))
    episodes = sum(found.episodes for found in inventories)
    endings = add_up(found.endings for found in inventories)
    return Design(formula, layout, clock, account, episodes, parts, Sample(space, parts), endings)


def _sorted_rows(
    table: Any, formula: Formula, layout: Layout, carried: Sequence[Input]
) -> tuple[Partitions[Rows], dict[Hashable, Coding]]:
    action = formula.action
    inputs = (
        *carried,
        *formula.reward.inputs,
        *(() if formula.action_is_column else action.inputs),
    )
    coded = list(dict.fromkeys((*(key.column for key in inputs), *layout.flags)))
    later = {now: name for now, name in (layout.next_state or {}).items() if now in coded}
    keys = [formula.id, action.inputs[0].column, *([] if formula.time is None else [formula.time])]
    frames = by_subject(table, list(dict.fromkeys((*coded, *later.values(), *keys))), formula.id)

    def survey(frame: pd.DataFrame) -> tuple[dict[Hashable, Survey], Any]:
        surveys = {name: Survey.of(frame[name]) for name in (*coded, *later.values())}
        return surveys, None if formula.time is None else try_spellings(frame[formula.time])

    surveys, trials = zip(*frames.collect(survey), strict=True)
    codings = {}
    for name in coded:
        both = {name, later.get(name, name)}
        whole = sum((part[column] for part in surveys for column in both), Survey())
        codings[name] = whole.coding(name, "flag" if name in layout.flags else _use(name, formula))
    codings |= {name: replace(codings[now], name=name) for now, name in later.items()}
    spelling = choose_spelling(formula.time, trials)
    return frames.map(partial(arrange, formula, codings, spelling)), codings


def _use(column: Hashable, formula: Formula) -> Use:
    if formula.reward.is_column and formula.reward.inputs[0].column == column:
        return "number"
    readers = [item for item in formula.variables if column in (key.column for key in item.inputs)]
    as_category = all(item.is_column and formula.wrappers(item) == {"C"} for item in readers)
    is_action = formula.action.is_column and formula.action.inputs[0].column == column
    return "category" if is_action or (readers and as_category) else "any"


def _settled(
    rows: Partitions[Rows], codings: Mapping[Hashable, Coding], spread_out: bool, item: Expression
) -> Expression:
    if item.is_column:
        return item
    check_compared_text(item, {key: codings[key.column] for key in item.inputs})

    def columns(most: int | None, part: Rows) -> Columns:
        values = np.array([part.columns[key.column] for key in item.inputs])
        known = values[:, np.isfinite(values).all(axis=0)][:, :most]
        pairs = zip(item.inputs, known, strict=True)
        return {key: codings[key.column].decode(column) for key, column in pairs}

    def everything() -> Columns:
        if spread_out:
            raise summary_on_dask(item)
        return rows.collect(partial(columns, None))[0]

    probes = rows.collect(partial(columns, PROBE_ROWS))
    return item.settled(max(probes, key=lambda probe: len(probe[item.inputs[0]])), everything)


def summary_on_dask(item: Expression) -> RLInferError:
    return RLInferError(
        f"`{item.text}` summarises a whole column, which is not done on a Dask table. Compute "
        "the number first, and write it into the expression."
    )


def check_compared_text(item: Expression, codings: Mapping[Input, Coding]) -> None:
    """Refuse a comparison with text that the column never holds, which is always false."""
    for key, text in item.compared_text():
        coding = codings[key]
        if coding.kind != "time" and text not in coding.labels:
            holds = listed(coding.labels) or "numbers, which are written without quotes"
            raise RLInferError(
                f"`{item.text}` compares `{key.name}` with {shown(text)}, which it never equals. "
                f"It holds {holds}."
            )


def _clock(
    rows: Partitions[Rows], formula: Formula, layout: Layout
) -> tuple[Clock, dict[str, int]]:
    raise_first(rows.collect(Rows.time_faults))
    reports = rows.collect(
        lambda part: (part.step_counts(), part.times and part.times.is_date, part.unplaced)
    )
    steps, is_date, counts = zip(*reports, strict=True)
    clock = Clock("the order of each subject's rows")
    if formula.time is not None:
        clock = choose_clock(steps, any(is_date), layout.step, layout.max_gap)
    unplaced: Counter[str] = sum(counts, Counter())
    # Without a regular clock, dropping such a row would join its neighbours unnoticed.
    harmless = clock.is_regular or layout.next_state is not None
    for fate, count in unplaced.items():
        if layout.missing == "raise" or not harmless:
            raise RLInferError(
                f"The data have {counted(count, 'row')} {fate}, which cannot be placed in a "
                "trajectory. Fill in those cells, or remove the rows."
            )
    return clock, dict(sorted(unplaced.items()))


def _variable(
    item: Expression,
    codings: Mapping[Hashable, Coding],
    surveys: Sequence[Mapping[Expression, Survey]],
) -> Variable:
    if item.is_column:
        coding = codings[item.inputs[0].column]
    else:
        coding = sum((part[item] for part in surveys), Survey()).coding(item.text, "category")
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
    return Variable(item, coding, None)


def _with_levels(space: StateSpace, formula: Formula, parts: Partitions[Linked]) -> StateSpace:
    """Find the levels of the variables that are used as discrete."""
    most = {}
    for item, variable in space.variables.items():
        wrappers = formula.wrappers(item)
        if variable.coding.kind == "labels" or "C" in wrappers:
            most[item] = limits.LEVELS
        elif "plain" in wrappers:
            most[item] = MOST_DISCRETE_VALUES

    def values_seen(part: Linked) -> dict[Expression, set[float]]:
        seen: dict[Expression, set[float]] = {item: set() for item in most}
        for chunk in States(space, part.columns, part.size).chunks():
            for item in (item for item in most if len(seen[item]) <= most[item]):
                values = pd.unique(chunk.values(space.variables[item]))
                seen[item].update(values[: most[item] + 1].tolist())
        return seen

    variables = dict(space.variables)
    reports = parts.collect(values_seen)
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


def _partition(space: StateSpace, part: Linked) -> Partition:
    arrays: dict[str, Any] = {**part.arrays, "action": part.action_codes(space.actions)}
    return Partition(States(space, part.columns, part.size), **arrays)
