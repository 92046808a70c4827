"""The checks of the table itself: lost rows, the clock, and states beyond a fence."""

from collections.abc import Iterator

import numpy as np

from rlinfer.arrays import Ints
from rlinfer.design.basis import Basis, Cells
from rlinfer.design.basis.sizing import describe
from rlinfer.design.table.build import Design
from rlinfer.design.table.states import States
from rlinfer.diagnostics.notes import Note
from rlinfer.errors import counted
from rlinfer.estimators.reference import Reference

MOST_LOST = 0.05


def data_notes(design: Design, basis: Basis | Cells, reference: Reference) -> Iterator[Note]:
    if design.clock.doubt:
        yield Note("clock", design.clock.doubt)
    for check, text in design.doubts:
        yield Note(check, text)
    yield from _ending_notes(design, reference)
    if lost := sum(design.account.losses.values()):
        share = lost / (lost + design.account.used)
        yield Note(
            "lost rows",
            f"Lost rows: {counted(lost, 'transition')} ({share:.1%}) had a missing value or a gap. "
            "Dropping them is valid only if, given the state and action, being observed is "
            "unrelated to the reward and the next state. If it may be related, add its cause to "
            "the state, or fill the values in.",
            failed=share > MOST_LOST,
        )
    if isinstance(basis, Cells):
        return
    in_data = sum(design.parts.collect(lambda part: beyond_fences(basis, part.states)))
    yield from fence_notes(basis, in_data, "the data")
    if not np.any(in_data):
        in_reference = reference.total(lambda states: beyond_fences(basis, states))
        yield from fence_notes(basis, in_reference, "the reference")
    if basis.lacks_pairs:
        yield Note(
            "basis",
            "The data are too few for every pairwise product of the state variables, so the "
            'basis assumes that the missing ones do not matter. With many variables, method="drl" '
            "and a tree-based regressor assume less.",
            failed=False,
        )


def _ending_notes(design: Design, reference: Reference) -> Iterator[Note]:
    endings, column = design.endings, design.layout.terminal
    marked = f"of the {counted(endings.marked, 'row')} where `{column}` is true"
    if endings.unusable > endings.marked / 2:
        yield Note(
            "endings",
            f"Endings: {endings.unusable:,} {marked} lack a state, an action or a reward, so those "
            "endings were lost. Mark the row whose action and reward are the last, not the state "
            "that follows it.",
        )
    if endings.trailed > endings.marked / 2 and reference.sampled:
        yield Note(
            "endings",
            f"Endings: a row with no action follows {endings.trailed:,} {marked}, and was taken as "
            "the first state of a new episode. If it is the state in which the process ended, "
            "remove it.",
        )


def smaller_basis_note(name: str, basis: Basis | Cells) -> Note:
    return Note(
        "basis",
        f"A few extreme states made the equation of `{name}` nearly singular, so it was solved on "
        f"a smaller basis: {describe(basis)}.",
        failed=False,
    )


def beyond_fences(basis: Basis, states: States) -> Ints:
    """Count the states beyond the fences of each variable."""
    return np.array([np.count_nonzero(scale.held(states)) for scale in basis.scales], dtype=int)


def fence_notes(basis: Basis, counts: object, where: str) -> Iterator[Note]:
    for scale, count in zip(basis.scales, np.asarray(counts), strict=True):
        if count:
            yield Note(
                "outliers",
                f"Outliers: `{scale.variable.name}` lies far outside its bulk in "
                f"{counted(int(count), 'state')} of {where}, and was held between "
                f"{scale.fences[0]:.4g} and {scale.fences[1]:.4g}. If those are codes such as 999, "
                "make them missing; if they are real, transform the variable.",
            )
