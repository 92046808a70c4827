"""Sample splitting: the parts of a table for the critic, the target, calibration and evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Bools, Ints
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.groupings import Grouping
from rlinfer.data.transitions import Partition, Transitions
from rlinfer.errors import RLInferError, counted
from rlinfer.estimators.save.cuts import Cut, CutKind, Order, cuts_to_try, folds_of
from rlinfer.inference.sandwich import Sandwich
from rlinfer.table import Design
from rlinfer.table.columns.id_and_time import with_keys
from rlinfer.table.time.times import choose_spelling, read_times, try_spellings

CRITIC = "critic"
TARGET = "target"
CALIBRATION = "calibration"
HELD_OUT = "held out"
UNUSED = "unused"

MIN_ROWS = 20
# A cluster with more of the rows could leave the held-out part too few clusters for an interval.
_MAX_CLUSTER_SHARE = 1 / 8


@dataclass(frozen=True, eq=False)
class Parts:
    """A table's transitions, split into parts that have one use each.

    Attributes
    ----------
    rows : Transitions
        All the transitions.
    positions : mapping
        For the name of each part, the positions of its transitions in `rows`.
    cut_by : CutKind
        Whether the table was cut by subject or by time.
    held_out : Design
        The last part, as a design of its own on which values can be estimated.
    """

    rows: Transitions
    positions: Mapping[str, Ints]
    cut_by: CutKind
    held_out: Design

    @classmethod
    def of(
        cls, design: Design, models: Sequence[str], sandwich: Sandwich, shuffle: bool, seed: int
    ) -> "Parts":
        """Cut a design that is in memory into thirds: by subject if there are enough, else by time.

        `models` names the parts that fit a model: the critic, the target, both or neither. The
        first third fits the first of them. A second takes half of the next third, since a
        threshold is one number, and needs fewer rows than a critic or a value does. Unless
        `shuffle`, the subjects fill the parts in the order of their ids.
        """
        (whole,) = design.parts.collect(lambda part: part)
        order = _random_order(whole, sandwich.clusters, seed) if shuffle else np.asarray
        cut = next(cuts_to_try(design.sample, [3], order, sandwich.is_clustered), None)
        if cut is None or cut.sizes(design.sample).min() < MIN_ROWS:
            raise RLInferError(
                f"The {counted(len(design.sample), 'transition')} cannot be cut into three "
                f"similar parts of at least {MIN_ROWS} each: one to fit the critic, one to "
                "calibrate and one to evaluate. Collect more data."
            )

        block = cut.label(whole)
        first, second, third = (np.flatnonzero(block == number) for number in range(3))
        positions = {models[0] if models else UNUSED: first}
        if len(models) > 1:
            for_model, for_threshold = folds_of(whole.take(second), 2, seed)
            positions[models[1]] = second[for_model]
            second = second[for_threshold]
        positions[CALIBRATION] = second
        positions[HELD_OUT] = third

        last = _last_third(whole, cut)
        partitions: Partitions[Partition] = Partitions([last])
        held_out = replace(design.with_parts(partitions), episodes=len(last.starts))
        return cls(rows=whole, positions=positions, cut_by=cut.kind, held_out=held_out)

    def names(self, table: pd.DataFrame) -> pd.Series:
        """Name the part of each row of the table that starts a transition."""
        codes = np.full(len(table), -1)
        for code, positions in enumerate(self.positions.values()):
            codes[self.rows.row[positions]] = code
        names = pd.Categorical.from_codes(codes, pd.Index(list(self.positions)))
        return pd.Series(names, index=table.index, name="part")

    def in_time_order(self, part: str, table: pd.DataFrame) -> Ints:
        """Return a part's positions, by time and then by subject."""
        positions = self.positions[part]
        formula = self.held_out.formula
        if formula.time is None:
            times = self.rows.position[positions]
        else:
            column = with_keys(table, formula)[formula.time]
            spelling = choose_spelling(formula.time, [try_spellings(column)])
            times = read_times(column, spelling).ticks[self.rows.row[positions]]
        return positions[times.argsort(kind="stable")]


def _random_order(whole: Partition, clusters: Grouping | None, seed: int) -> Order:
    """Put the subjects in a random order, since ids often follow sites or dates of entry.

    A cluster's subjects stay side by side, or the critic would know the held-out clusters.
    """
    rng = np.random.default_rng(seed)
    ranks = rng.permutation(len(whole.ids))
    if clusters:
        cluster_of_row = clusters.of_rows(whole)
        if np.bincount(cluster_of_row).max() <= _MAX_CLUSTER_SHARE * len(whole):
            cluster_of_subject = np.zeros(len(ranks), dtype=int)
            cluster_of_subject[whole.start_subject] = clusters.of_states(whole.start_states)
            cluster_of_subject[whole.subject] = cluster_of_row
            ranks += len(ranks) * rng.permutation(len(clusters))[cluster_of_subject]
    return lambda ids: ranks[np.searchsorted(whole.ids, ids)]


def _last_third(whole: Partition, cut: Cut) -> Partition:
    """Return the third block, with its starting states and the rows that the fit cannot use.

    It gets a table of only its own states, so all its positions of states are numbered anew.
    """
    is_in_last = cut.rows(2, 2)
    is_own_start = _starts_in_last_third(whole, cut)
    starts = whole.starts[is_own_start]
    row_sets = [rows for rows in (whole, whole.dropped, whole.unrewarded) if rows is not None]
    positions = {rows: np.flatnonzero(is_in_last(rows)) for rows in row_sets}

    used = [starts]
    for rows, chosen in positions.items():
        used += [rows.current[chosen], rows.following[chosen]]
    kept_states = np.unique(np.concatenate(used))
    states = whole.states.take(kept_states)

    def fields_of(rows: Transitions) -> dict[str, Any]:
        chosen = positions[rows]
        return {
            "states": states,
            "current": kept_states.searchsorted(rows.current[chosen]),
            "following": kept_states.searchsorted(rows.following[chosen]),
            "ids": rows.ids,
            **rows.by_row(chosen),
        }

    def restricted(rows: Transitions | None) -> Transitions | None:
        return None if rows is None else Transitions(**fields_of(rows))

    observed = np.arange(len(whole.states))[whole.observed]
    return Partition(
        **fields_of(whole),
        starts=kept_states.searchsorted(starts),
        start_subject=whole.start_subject[is_own_start],
        observed=np.flatnonzero(np.isin(kept_states, observed)),
        dropped=restricted(whole.dropped),
        unrewarded=restricted(whole.unrewarded),
    )


def _starts_in_last_third(whole: Partition, cut: Cut) -> Bools:
    """Return which starting states the third block's value averages over.

    Every block of time has all the subjects, and their starts. A block of subjects has its own,
    among them those of subjects who left before their first transition.
    """
    if cut.kind is not CutKind.SUBJECT:
        return np.ones(len(whole.starts), bool)
    starts_as_rows = replace(whole, current=whole.starts, subject=whole.start_subject)
    return cut.rows(2, 2)(starts_as_rows)
