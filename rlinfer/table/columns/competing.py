"""Competing events: which rows end follow-up, and of what cause.

The causes are joined into one `terminal` column, and each is a further outcome. So all that is done
here is to settle their cells, and to leave out the rows that come after the first event. A settled
column is kept among the rows' columns, under its `Expression`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from rlinfer import limits
from rlinfer.arrays import Bools, Floats
from rlinfer.data.coding import Coding
from rlinfer.data.runs import running_sums
from rlinfer.data.sample import add_up
from rlinfer.errors import RLInferError, counted
from rlinfer.formula.expression import Expression
from rlinfer.formula.roles import Formula
from rlinfer.table.account import AFTER_FOLLOW_UP
from rlinfer.table.columns.coded import CodedTable
from rlinfer.table.columns.flags import MIN_ROWS, flag_fault, is_not_a_flag, rows_with_values
from rlinfer.table.faults import Doubt, Fault, checked_map, raise_first
from rlinfer.table.layout import ANY_EVENT, Layout
from rlinfer.table.rows import Rows, count_rows

# A row that lacks a cell is left out. If a cause's rows lack one more often than other rows do, its
# risk is too low by the excess. Above these shares of its events that is a doubt, and an error.
_DOUBTFUL_LOSS = 0.1
_GRAVE_LOSS = 0.5

Causes = Mapping[Expression, int]
"""The number of events of each cause. The reward is the first, if it is one."""


def with_competing_events(
    table: CodedTable, formula: Formula, layout: Layout
) -> tuple[CodedTable, Causes]:
    """Add the column that is true at any ending, and keep each subject's rows up to its first."""
    if not layout.causes:
        return table, {}
    endings = list(layout.endings)
    causes = list(layout.causes)
    for item in endings:
        table = _with_values(table, item)
        raise_first(table.rows.collect(partial(_not_a_flag, item)))

    table, is_event = _with_reward_judged(table, formula.reward, layout)
    if is_event:
        causes.insert(0, formula.reward)
        endings = list(dict.fromkeys([formula.reward, *endings]))
    for item in endings:
        _refuse_flag_of_subjects(table, item)

    table = _up_to_first_event(table, endings)
    for item in endings:
        table = _with_blanks_read(table, item)
    table = table.doubted(_blank_rewards(table, formula, layout, causes))
    rows = checked_map(table.rows, partial(_settled, layout, endings, causes))
    table = table.extended(rows, ANY_EVENT, Coding(ANY_EVENT, "bool"))
    table = table.doubted(_lost_events(table, formula, layout, causes))
    events = add_up(table.rows.collect(partial(_count_events, causes)))
    return table, dict(zip(causes, events, strict=True))


def _with_values(table: CodedTable, item: Expression) -> CodedTable:
    """Add an expression's values as numbers, under the expression itself."""
    return replace(table, rows=rows_with_values(table, item, item, Coding(item.text, "float")))


def _not_a_flag(item: Expression, part: Rows) -> list[Fault | None]:
    fix = f'Use 1 and 0, or say which code is the event, as in "{item.written} == 2".'
    return [flag_fault(part, item, fix)]


def _earlier(part: Rows, marked: Bools) -> Floats:
    """Count, for each row, the marked rows of its subject that come before it."""
    return running_sums(part.subject, marked.astype(float))


def _any_true(part: Rows, flags: Sequence[Expression]) -> Bools:
    """Mark the rows on which any of some flags is true."""
    return np.asarray(np.any([part.columns[item] == 1 for item in flags], axis=0))


@dataclass(frozen=True)
class _RewardCounts:
    """Numbers of rows that show whether a reward marks an event that ends follow-up.

    Attributes
    ----------
    other : int
        Those on which it is neither 0 nor 1.
    unended : int
        Those on which it is 1, and neither `terminal` nor a competing event is true.
    recurring : int
        Those on which it is 1 for a subject that has had both a 1 and a later 0, or 0 after two 1s.
        A flag that is only carried forward has none.
    """

    other: int
    unended: int
    recurring: int

    @classmethod
    def of(cls, reward: Expression, endings: Sequence[Expression], part: Rows) -> "_RewardCounts":
        ends = _any_true(part, endings)
        values = np.where(_earlier(part, ends) == 0, part.columns[reward], np.nan)
        events_before = _earlier(part, values == 1)
        has_fallen = _earlier(part, (values == 0) & (events_before > 0)) > 0
        recurs = ((values == 1) & has_fallen) | ((values == 0) & (events_before > 1))
        return cls(
            other=count_rows(is_not_a_flag(values)),
            unended=count_rows((values == 1) & ~ends),
            recurring=count_rows(recurs),
        )


def _with_reward_judged(
    table: CodedTable, reward: Expression, layout: Layout
) -> tuple[CodedTable, bool]:
    """Tell whether the reward is itself a cause, and if so add its values.

    A reward of 0 and 1 is one unless it is seen to recur. A `terminal` that is given is obeyed.
    """
    if not all(key.is_column for key in reward.inputs):
        return table, False
    extended = _with_values(table, reward)
    counts = add_up(extended.rows.collect(partial(_RewardCounts.of, reward, layout.endings)))
    has_terminal = len(layout.endings) > len(layout.causes)
    if counts.other or (has_terminal and counts.unended):
        return table, False
    if not counts.recurring:
        return extended, True
    remark = (
        f"`{reward.text}` recurs within subjects, so the value counts every such event before a "
        f"competing one. For the risk of a first event, pass terminal={reward.written!r}."
    )
    return table.remarked(table.rows, "endings", remark), False


def _refuse_flag_of_subjects(table: CodedTable, item: Expression) -> None:
    """Refuse a flag that is true from the start or never, since it cannot say when."""

    def counts(part: Rows) -> list[int]:
        is_true = part.columns[item] == 1
        before = is_true[:-1][part.same_subject]
        after = is_true[1:][part.same_subject]
        return [count_rows(~before & after), count_rows(before & after)]

    rises, stays = add_up(table.rows.collect(counts))
    if stays >= MIN_ROWS and not rises:
        raise RLInferError(
            f"`{item.text}` is true from a subject's first row on, or not at all, so it does not "
            "say when follow-up ended. It must turn true on the row in which the event occurs. If "
            "it is each subject's final status, make such rows with rl.person_periods. If it "
            f"marks those who are still at risk, write {f'not ({item.written})'!r}."
        )


def _up_to_first_event(table: CodedTable, endings: Sequence[Expression]) -> CodedTable:
    """Leave out the later rows. Say so if any is marked as still free of every event."""

    def is_later(part: Rows) -> Bools:
        return _earlier(part, _any_true(part, endings)) > 0

    def count_resumed(part: Rows) -> int:
        is_free = np.all([part.columns[item] == 0 for item in endings], axis=0)
        return count_rows(is_later(part) & is_free & part.has_action)

    resumed = sum(table.rows.collect(count_resumed))
    rows = table.rows.map(lambda part: part.without(is_later(part), AFTER_FOLLOW_UP))
    if not resumed:
        return replace(table, rows=rows)
    remark = (
        f"With `competing`, follow-up ends at a subject's first event, which leaves out "
        f"{counted(resumed, 'later row')} with an action and no event. If those begin new "
        "episodes, give each episode its own id, and name the subject as `cluster`."
    )
    return table.remarked(rows, "endings", remark)


def _with_blanks_read(table: CodedTable, item: Expression) -> CodedTable:
    """Read blanks as false if they are how the table marks the rows that go on.

    If the flag is false on some last rows, a blank on a last row is still unknown.
    """

    def counts(part: Rows) -> list[int]:
        values = part.columns[item]
        masks = [values == 0, (values == 0) & part.is_followed, np.isnan(values) & part.is_followed]
        return list(map(count_rows, masks))

    false, false_followed, blank_followed = add_up(table.rows.collect(counts))
    if false_followed or not blank_followed:
        return table

    def is_filled(part: Rows) -> Bools:
        return np.asarray(np.isnan(part.columns[item]) & (part.is_followed | (false == 0)))

    def filled(part: Rows) -> Rows:
        return part.with_columns({item: np.where(is_filled(part), 0.0, part.columns[item])})

    count = sum(table.rows.collect(lambda part: count_rows(is_filled(part))))
    remark = f"`{item.text}` is blank in {counted(count, 'row')}, which was read as false."
    return table.remarked(table.rows.map(filled), "blanks", remark)


def _blank_rewards(
    table: CodedTable, formula: Formula, layout: Layout, causes: Sequence[Expression]
) -> Iterator[Doubt]:
    """Warn of an amount that is missing at a competing event, and so will count as 0."""

    def count(item: Expression, part: Rows) -> int:
        return count_rows(_any_true(part, layout.causes) & ~part.has_any(item))

    for item in formula.rewards:
        blank = 0 if item in causes else sum(table.rows.collect(partial(count, item)))
        if blank:
            yield (
                "blanks",
                f"`{item.text}` is missing in {counted(blank, 'row')} with a competing event, "
                "which was read as 0, so that the event is not lost. To confirm that, or to count "
                "such an ending otherwise, fill in those cells.",
            )


def _settled(
    layout: Layout, endings: Sequence[Expression], causes: Sequence[Expression], part: Rows
) -> tuple[Rows, list[Fault | None]]:
    """Join the endings into one column, at each of which a blank flag is false."""
    faults = []
    for one, other in combinations(causes, 2):
        both = (part.columns[one] == 1) & (part.columns[other] == 1)
        problem = f"Two causes, `{one.text}` and `{other.text}`, are both true in"
        fix = (
            "Follow-up can end in only one way: mark the one that came first, as in "
            f'competing="({other.written}) and not ({one.written})".'
        )
        faults.append(part.fault(both, problem, fix))

    ends = _any_true(part, endings)
    columns: dict[object, Floats] = {ANY_EVENT: ends.astype(float)}
    for item in layout.endings:
        columns[item] = np.where(ends, np.nan_to_num(part.columns[item]), part.columns[item])
    part = part.with_columns(columns)

    # A table that was wide has blank rows up to its last time. Only the first is a loss.
    is_known = np.any([~np.isnan(part.columns[item]) for item in endings], axis=0)
    is_known |= part.has_reward
    known_before = _earlier(part, is_known)
    is_unknown_onward = known_before == np.bincount(part.subject, is_known)[part.subject]
    return part.without(_earlier(part, is_unknown_onward) > 0, AFTER_FOLLOW_UP), faults


def _count_events(causes: Sequence[Expression], part: Rows) -> list[int]:
    return [count_rows(part.columns[item] == 1) for item in causes]


def _lost_events(
    table: CodedTable, formula: Formula, layout: Layout, causes: Sequence[Expression]
) -> Iterator[Doubt]:
    """Warn of a cause whose rows lack a state or an action more often than others, or refuse it.

    Rows are compared at the same position, since a stage may lack a variable altogether. By stage,
    an event on a row with no action counts for the last decision, and so is not lost.
    """
    keys = [key for item in formula.variables for key in item.required if key.is_column]
    needed = list(dict.fromkeys(key.column for key in keys))

    def counts(part: Rows) -> Floats:
        lacks = ~np.all([part.has_action, *map(part.has, needed)], axis=0)
        if not layout.stationary:
            lacks &= part.has_action
        position = np.minimum(part.position, limits.STAGES)
        # A last row with no event may hold a state alone, and says nothing of missing cells.
        goes_on = part.has_reward & (part.columns[ANY_EVENT] == 0)
        kinds = [goes_on, *(part.columns[item] == 1 for item in causes)]
        by_position = partial(np.bincount, position, minlength=limits.STAGES + 1)
        return np.array([[by_position(rows), by_position(rows & lacks)] for rows in kinds])

    (others, others_lacking), *of_causes = add_up(table.rows.collect(counts))
    usual = others_lacking / np.maximum(others, 1)
    for item, (events, lacking) in zip(causes, of_causes, strict=True):
        expected = events @ usual
        excess = lacking.sum() - expected
        # Chance alone gives an excess of about the root of what is expected.
        if excess < max(MIN_ROWS, 3 * np.sqrt(expected), _DOUBTFUL_LOSS * events.sum()):
            continue
        text = (
            f"Of the {counted(int(events.sum()), 'row')} where `{item.text}` is true, "
            f"{int(lacking.sum()):,} lack a state or an action, far more than other rows do. "
            "Leaving them out understates its risk. Mark each event on the row of the last "
            "decision before it, or fill in those cells, as carried(x) does for a state."
        )
        if excess > _GRAVE_LOSS * events.sum():
            raise RLInferError(text)
        yield "endings", text
