"""The three ordered parts of a table: to learn on, to calibrate on, and to evaluate on."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from rlinfer.arrays import Ints
from rlinfer.design.table.build import Design
from rlinfer.design.table.keys import with_keys
from rlinfer.design.table.partitions import Partitions
from rlinfer.design.table.sample import Sample
from rlinfer.design.table.times import choose_spelling, read_times, try_spellings
from rlinfer.design.table.transitions import Partition, Transitions
from rlinfer.errors import RLInferError, counted
from rlinfer.estimators.cuts import Cut, cuts_to_try

LEAST_ROWS = 20


@dataclass(frozen=True, eq=False)
class Parts:
    """`block` numbers each of the table's `rows` 0, 1 or 2. `held_out` is the design of part 2."""

    rows: Transitions
    block: Ints
    by: str
    held_out: Design

    @classmethod
    def of(cls, design: Design, clustered: bool) -> "Parts":
        """Cut a design that is in memory, by subject if there are enough and else by time."""
        cut = next(cuts_to_try(design.sample, [3], clustered=clustered), None)
        if cut is None or cut.sizes(design.sample).min() < LEAST_ROWS:
            raise RLInferError(
                f"The {counted(len(design.sample), 'transition')} cannot be cut into three "
                f"similar parts of at least {LEAST_ROWS} each: one to fit the critic, one to "
                "calibrate and one to evaluate. Collect more data."
            )
        (whole,) = design.parts.collect(lambda part: part)
        last = _last_part(whole, cut)
        parts: Partitions[Partition] = Partitions([last])
        held_out = replace(
            design, parts=parts, sample=Sample(design.space, parts), episodes=len(last.starts)
        )
        return cls(whole, cut.label(whole), cut.by, held_out)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(np.bincount(self.block).tolist())

    def in_time_order(self, block: int, table: pd.DataFrame) -> Ints:
        """Return a part's positions among `rows`, by time and then by subject."""
        chosen, name = np.flatnonzero(self.block == block), self.held_out.formula.time
        times = self.rows.position[chosen]
        if name is not None:
            table = with_keys(table, self.held_out.formula)
            spelling = choose_spelling(name, [try_spellings(table[name])])
            times = read_times(table[name], spelling).ticks[self.rows.row[chosen]]
        return chosen[times.argsort(kind="stable")]


def _last_part(whole: Partition, cut: Cut) -> Partition:
    """Return the third block's transitions, with the starting states that it answers for."""
    in_last = cut.rows(2, 2)
    rows = np.flatnonzero(in_last(whole))
    # Every block of time has all the subjects, and their starts. A block of subjects has its own,
    # among them those of subjects who left before their first transition.
    starting = np.ones(len(whole.starts), bool)
    if cut.by == "subject":
        starting = in_last(replace(whole, current=whole.starts, subject=whole.start_subject))
    pointers = {
        "current": whole.current[rows],
        "following": whole.following[rows],
        "starts": whole.starts[starting],
    }
    needed = np.unique(np.concatenate(list(pointers.values())))
    taken = whole.take(rows)
    members = {field.name: getattr(taken, field.name) for field in fields(Transitions)}
    members |= {name: needed.searchsorted(at) for name, at in pointers.items()}
    members["states"] = whole.states.take(needed)
    return Partition(
        **members,
        start_subject=whole.start_subject[starting],
        observed=np.flatnonzero(np.isin(needed, np.arange(len(whole.states))[whole.observed])),
    )
