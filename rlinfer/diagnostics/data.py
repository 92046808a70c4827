"""The checks of the table itself: lost rows, the clock, and states beyond a fence."""

from collections.abc import Iterator

import numpy as np

from rlinfer.arrays import Ints
from rlinfer.design import Basis, Cells, Design, States
from rlinfer.errors import counted
from rlinfer.estimators.reference import Reference
from rlinfer.finding import Finding

# Losing fewer than this share of the transitions seldom moves a value by a standard error.
MOST_LOST = 0.05


def data_findings(design: Design, basis: Basis | Cells, reference: Reference) -> Iterator[Finding]:
    for check, text in (("clock", design.clock.doubt), *design.doubts):
        if text:
            yield Finding("reading", facts={"check": check, "text": text})
    endings = design.endings
    facts = {"marked": counted(endings.marked, "row"), "column": design.layout.terminal}
    if endings.unusable > endings.marked / 2:
        yield Finding("unusable endings", None, endings.unusable, facts=facts)
    if endings.trailed > endings.marked / 2 and reference.sampled:
        yield Finding("trailed endings", None, endings.trailed, facts=facts)
    if lost := sum(design.account.losses.values()):
        share, facts = lost / (lost + design.account.used), {"rows": counted(lost, "transition")}
        yield Finding("lost rows", None, share, facts=facts, failed=share > MOST_LOST)
    if isinstance(basis, Cells):
        return
    held, where = sum(design.parts.collect(lambda p: beyond_fences(basis, p.states))), "the data"
    if not np.any(held):
        held, where = reference.total(lambda x: beyond_fences(basis, x)), "the reference"
    yield from fence_findings(basis, held, where)
    if basis.lacks_pairs:
        yield Finding("missing products", failed=False)


def beyond_fences(basis: Basis, states: States) -> Ints:
    """Count the states beyond the fences of each variable."""
    return np.array([np.count_nonzero(scale.held(states)) for scale in basis.scales], dtype=int)


def fence_findings(basis: Basis, counts: object, where: str) -> Iterator[Finding]:
    for scale, count in zip(basis.scales, np.asarray(counts), strict=True):
        if count:
            (low, high), states = scale.fences, counted(int(count), "state")
            facts = {"variable": scale.variable.name, "states": states, "where": where}
            yield Finding("outliers", facts=facts | {"low": low, "high": high})
