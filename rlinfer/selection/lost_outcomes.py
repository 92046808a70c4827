"""What is done about a final outcome that was lost, or an event that is blank beside known ones.

Such a row is left out, and `stand_ins` weights the rows that take its place.

A trace credits an early action with the residuals of its subject's later rows, and so with nothing
once the subject is lost. Each stage's rows are then weighted up to all who would have reached it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Partition, Transitions, add_up
from rlinfer.errors import RLInferError, counted
from rlinfer.selection.constraints import Constraints
from rlinfer.selection.stand_ins import StandIns, by_cell, with_stand_ins
from rlinfer.table import Design
from rlinfer.table.columns.flags import MIN_ROWS
from rlinfer.table.faults import Doubt

# To lose fewer than this share of the early ends seldom moves a value by a standard error.
_MAX_LOST = 0.05


def with_lost_outcomes(design: Design, constraints: Constraints) -> Design:
    """Weight the rows that stand in for lost ones, and say what is assumed of those."""
    is_final = design.formula.reward.is_final and constraints.horizon.gamma > 0
    if design.is_further_outcome or not (is_final or design.causes):
        return design
    weighted, fitted = with_stand_ins(design, is_thinned=constraints.method is not None)
    steps = slice(constraints.horizon.steps)
    stranded = sum(float(each.stranded[steps].sum()) for each in fitted)
    if is_final:
        doubts = _of_final_outcome(design, stranded)
    else:
        _refuse_unseen_periods(design, fitted, steps)
        doubts = _of_competing_events(design, stranded)
    remarks = [_remark(design)] if any(each.placed.any() for each in fitted) else []
    return replace(
        weighted,
        doubts=tuple(dict.fromkeys((*design.doubts, *doubts))),
        remarks=tuple(dict.fromkeys((*design.remarks, *remarks))),
    )


def with_full_stages(design: Design) -> Design:
    """Weight each stage of a final outcome's table as if no subject had been lost."""
    if not design.has_remote_outcome:
        return design
    present, onward = design.sample.total(_by_stage)
    # Those who enter late may outnumber those who left.
    retained = present[1:] / np.maximum(onward[:-1], present[1:])
    if np.allclose(retained, 1.0):
        return design
    factors = np.append(1.0, 1 / np.cumprod(retained))
    parts = design.parts.view(partial(_weighted_by_stage, factors))
    return design.with_parts(parts)


def _by_stage(rows: Transitions) -> Floats:
    """Add up the weights of each stage's rows, and of those among them that go on."""
    stage = rows.stage
    weights = rows.row_weights
    count = rows.states.space.stages
    return np.array([np.bincount(stage, own, count) for own in (weights, weights * rows.continues)])


def _weighted_by_stage(factors: Floats, part: Partition) -> Partition:
    return replace(part, weight=part.weight * factors[part.stage])


def _remark(design: Design) -> Doubt:
    reward = design.formula.reward.text
    if not design.causes:
        return (
            "reward",
            f"`{reward}` is missing after some terminal events. Those subjects are taken to be "
            "like the others who ended at that stage, in that state and after that action.",
        )
    return (
        "endings",
        f"`{reward}` or a competing event is blank on some rows that show another event not to "
        "have happened. Those subjects count as having escaped that one, and are otherwise taken "
        "to be like the others who did. If it was not known either, make it blank too.",
    )


def _refuse_unseen_periods(design: Design, fitted: Sequence[StandIns], steps: slice) -> None:
    """Refuse a period in which only the rows with an event are whole, whose hazard would be 1."""
    for each in fitted:
        unseen = np.flatnonzero(((each.stranded >= MIN_ROWS) & (each.placed == 0))[steps])
        if len(unseen):
            shorter = f", or pass horizon={unseen[0]}" if unseen[0] else ""
            raise RLInferError(
                f"In period {unseen[0] + 1}, `{design.formula.reward.text}` or a competing event "
                "is blank for all who had no event, so nothing shows its risk there. Fill in "
                f"those cells{shorter}."
            )


def _of_competing_events(design: Design, stranded: float) -> Iterator[Doubt]:
    """Warn if that is so for some of the actions."""
    if stranded > _MAX_LOST * sum(design.causes.values()):
        yield (
            "endings",
            f"For some periods and actions, `{design.formula.reward.text}` or a competing event "
            f"is blank for all who had no event, about {counted(round(stranded), 'subject')}, so "
            "the risks there are too high. Fill in those cells, or shorten the `horizon`.",
        )


def _of_final_outcome(design: Design, stranded: float) -> Iterator[Doubt]:
    """Warn of early ends that nobody stands in for, and of stops that may have been ends."""
    reward = design.formula.reward.text
    onward, ended, stopped = add_up(design.parts.collect(_endings))
    is_mixed = (onward > 0) & (ended > 0)
    tolerated = _MAX_LOST * ended[is_mixed].sum()
    if stranded > tolerated:
        yield (
            "reward",
            f"`{reward}` is missing after some terminal events, and those subjects were taken to "
            "be like all the others at that step, most of whom went on. If the outcome does not "
            "exist after the event, as after death, give it a value there, such as the worst. If "
            "it was only not recorded, it is taken from others who ended, if any have one.",
        )
    if stopped[is_mixed].sum() > tolerated:
        subjects = counted(round(stopped[is_mixed].sum()), "subject")
        yield (
            "reward",
            f"At a stage where others end with an outcome, about {subjects} stopped with no "
            f"`{reward}`. They were taken as censored, and so as likely to have "
            "gone on as anyone. If they had no decision left, mark all such ends with `terminal`.",
        )


def _endings(part: Partition) -> Floats:
    """Add up by cell the rows that go on, end with an outcome, and stop with no terminal event."""
    lost = part.unrewarded
    assert lost is not None
    onward = by_cell(part, part.continues)
    return np.array([onward, by_cell(part, ~part.continues), by_cell(lost, lost.continues)])
