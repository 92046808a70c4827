"""Cutting transitions into ordered blocks, so that no row precedes its subject's earlier rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import partial

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.data import Sample, add_up
from rlinfer.data.subject_order import MAX_SUBJECTS, pseudonyms
from rlinfer.data.transitions import Transitions, hash_ids
from rlinfer.errors import RLInferError, counted
from rlinfer.formula import Input

MIN_ROWS_IN_A_BLOCK = 100
_ENOUGH_SUBJECTS = 8
_ENOUGH_CLUSTERS_IN_A_BLOCK = 5
# A cut is too uneven if its smallest block has less than this share of the mean size.
_MIN_SHARE_OF_MEAN = 0.4
# Gives each id a key, by which the subjects are put in order.
Order = Callable[[Array], Array]


class CutKind(Enum):
    """What separates the blocks."""

    SUBJECT = "subject"
    TIME = "time"
    SUBJECT_AND_TIME = "subject and time"
    COLUMN = "column"


@dataclass(frozen=True, eq=False)
class Cut:
    """A partition of the transitions into ordered blocks.

    Attributes
    ----------
    label : callable
        Gives the block of each of some transitions, from 0.
    count : int
        The number of blocks.
    kind, column
        What separates the blocks, and the name of the column if one does.
    """

    label: Callable[[Transitions], Ints]
    count: int
    kind: CutKind
    column: str = ""

    @property
    def by(self) -> str:
        """What separates the blocks, in words."""
        return f"`{self.column}`" if self.kind is CutKind.COLUMN else self.kind.value

    @property
    def depends_on_order(self) -> bool:
        """Whether another order of the subjects would give other blocks."""
        return self.kind in (CutKind.SUBJECT, CutKind.SUBJECT_AND_TIME)

    def rows(self, first: int, last: int) -> Callable[[Transitions], Bools]:
        """Return the function that picks blocks `first` to `last`."""
        return partial(_between, self.label, first, last)

    def splits_subjects(self, sample: Sample) -> bool:
        """Tell whether any subject has rows in two blocks."""
        return any(sample.parts.collect(partial(_splits_subjects, self.label)))

    def sizes(self, sample: Sample) -> Ints:
        """Count the transitions in each block."""
        return add_up(sample.parts.collect(partial(_sizes, self.label, self.count)))


def random_order(sample: Sample, seed: int) -> Order:
    """Shuffle the subjects by a hash of the seed and of their data."""
    return partial(_shuffled, pseudonyms(sample), seed)


def cuts_to_try(
    sample: Sample, counts: list[int], order: Order = np.asarray, clustered: bool = False
) -> Iterator[Cut]:
    """Yield cuts into about equal blocks, for each of `counts`, the best kind first.

    A late block of time may hold nothing like the first states, so subjects are cut if there
    are enough. They come in the order of their ids unless another `order` is given.
    """
    subjects = sample.summary.subjects
    least = _ENOUGH_CLUSTERS_IN_A_BLOCK if clustered else 1
    by_subject = (_by_subject(sample, k, order) for k in counts if subjects >= least * k)
    by_time = (_by_time(sample, count) for count in counts)
    enough = subjects >= max(_ENOUGH_SUBJECTS, least * min(counts))
    found = False
    for kind in (by_subject, by_time) if enough else (by_time, by_subject):
        for cut in kind:
            if cut.sizes(sample).min() * cut.count >= _MIN_SHARE_OF_MEAN * len(sample):
                found = True
                yield cut
        if found and enough:
            return


def random_cut(sample: Sample, count: int, seed: int, clustered: bool) -> Cut | None:
    """Deal the subjects into `count` blocks, unless they are too few or too uneven for that."""
    cut = next(cuts_to_try(sample, [count], random_order(sample, seed), clustered), None)
    return cut if cut is not None and cut.kind is CutKind.SUBJECT else None


def alternating(sample: Sample, size: float) -> Callable[[Transitions], Floats]:
    """Return the function that gives every other subject's rows 1 + `size`, else 1 − `size`."""
    return partial(_alternating, pseudonyms(sample), size)


def paper_cut(sample: Sample, subjects: int, times: int, order: Order = np.asarray) -> Cut:
    """Cut into blocks of `subjects` by `times`, with subjects running fastest.

    Leftover subjects join the last group, and a block that ragged trajectories leave less than
    half full joins the one before it.
    """
    present = sample.parts.collect(lambda part: part.ids[np.unique(part.subject)])
    keys = np.sort(order(np.concatenate(present)))
    groups = max(len(keys) // subjects, 1)
    longest = max(sample.parts.collect(lambda part: int(part.position.max(initial=0)))) + 1
    periods = max(longest // times, 1)
    subject_edges = keys[subjects::subjects][: groups - 1]
    time_edges = times * np.arange(1, periods)
    kind = CutKind.SUBJECT_AND_TIME
    if periods == 1:
        kind = CutKind.SUBJECT
    elif groups == 1:
        kind = CutKind.TIME
    grid = Cut(partial(_grid_label, subject_edges, time_edges, order), groups * periods, kind)

    sizes = grid.sizes(sample)
    half_full = min(subjects, len(keys)) * min(times, longest) / 2
    has_earlier_rows = np.cumsum(sizes) > sizes
    merged = np.cumsum((sizes >= half_full) & has_earlier_rows, dtype=np.intp)
    return Cut(partial(_relabelled, grid.label, merged), int(merged[-1]) + 1, kind)


def column_cut(sample: Sample, key: Input) -> Cut:
    """Take each transition's block from a column, whose sorted values give the order."""
    found = sample.parts.collect(lambda part: np.unique(part.states.columns[key][part.current]))
    values = np.unique(np.concatenate(found))
    cut = Cut(partial(_column_label, key, values), len(values), CutKind.COLUMN, str(key.name))

    def backwards(part: Transitions) -> int:
        return int(((np.diff(cut.label(part)) < 0) & (np.diff(part.subject) == 0)).sum())

    if np.isnan(values).any():
        raise RLInferError(f"The blocks' column `{key.name}` has missing values. Fill them in.")
    count = sum(sample.parts.collect(backwards))
    if count:
        raise RLInferError(
            f"The blocks' column `{key.name}` falls within a subject in {counted(count, 'row')}. "
            "No row may be in an earlier block than a row before it."
        )
    return cut


def folds_of(rows: Transitions, count: int, seed: int, by_subject: bool = False) -> list[Bools]:
    """Return the rows of each fold for cross-fitting: random subjects, or times if they are few."""
    names = pseudonyms(Sample.of(rows))(rows.ids)
    present, subject = np.unique(names[rows.subject], return_inverse=True)
    fold: Ints
    if by_subject or len(present) >= 2 * count:
        fold = np.random.default_rng(seed).permutation(len(present))[subject] % count
    else:
        fold = _by_time(Sample.of(rows), count).label(rows)
    folds = [fold == index for index in np.unique(fold)]
    if len(folds) < 2:
        raise RLInferError("The transitions are too few to be cut into folds. Use the sieve.")
    return folds


def _by_subject(sample: Sample, count: int, order: Order) -> Cut:
    if sample.summary.subjects <= MAX_SUBJECTS:
        found = sample.parts.collect(partial(_subject_sizes, order))
    else:
        found = [_subject_sizes(order, sample.gather())]
    keys, sizes = map(np.concatenate, zip(*found, strict=True))
    at = np.argsort(keys, kind="stable")
    edges = _even_edges(keys[at], sizes[at], count)
    return Cut(partial(_subject_label, edges, order), count, CutKind.SUBJECT)


def _sizes(label: Callable[[Transitions], Ints], count: int, rows: Transitions) -> Ints:
    return np.bincount(label(rows), minlength=count)


def _splits_subjects(label: Callable[[Transitions], Ints], rows: Transitions) -> bool:
    return bool(np.diff(label(rows))[np.diff(rows.subject) == 0].any())


def _subject_sizes(order: Order, rows: Transitions) -> tuple[Array, Ints]:
    sizes = np.bincount(rows.subject, minlength=len(rows.ids))
    return order(rows.ids[sizes > 0]), sizes[sizes > 0]


def _by_time(sample: Sample, count: int) -> Cut:
    longest = sample.summary.longest
    sizes: Ints = add_up(
        sample.parts.collect(lambda part: np.bincount(part.position, minlength=longest))
    )
    edges = _even_edges(np.arange(len(sizes)), sizes, count)
    return Cut(partial(_time_label, edges), count, CutKind.TIME)


def _even_edges(keys: Array, sizes: Ints, count: int) -> Array:
    """Return the first key of each block but the first, sharing out `sizes` evenly."""
    middles = np.cumsum(sizes) - sizes / 2
    starts = np.searchsorted(middles, sizes.sum() * np.arange(1, count) / count)
    edges: Array = keys[starts.clip(max=len(keys) - 1)]
    return edges


def _shuffled(rename: Order, seed: int, ids: Array) -> Array:
    return np.asarray(pd.util.hash_array(hash_ids(rename(ids)) ^ np.uint64(seed)))


def _alternating(rename: Order, size: float, rows: Transitions) -> Floats:
    first = rows.subject[0]
    is_odd = rename(rows.ids[first : rows.subject[-1] + 1]) % 2 == 1
    return np.asarray(np.where(is_odd, 1 + size, 1 - size)[rows.subject - first])


def _subject_label(edges: Array, order: Order, rows: Transitions) -> Ints:
    if not len(rows):
        return rows.subject
    first = rows.subject[0]
    keys = order(rows.ids[first : rows.subject[-1] + 1])
    labels: Ints = np.searchsorted(edges, keys, side="right")[rows.subject - first]
    return labels


def _time_label(edges: Array, rows: Transitions) -> Ints:
    return np.searchsorted(edges, rows.position, side="right")


def _grid_label(subjects: Array, times: Array, order: Order, rows: Transitions) -> Ints:
    return _subject_label(subjects, order, rows) + (len(subjects) + 1) * _time_label(times, rows)


def _column_label(key: Input, values: Array, rows: Transitions) -> Ints:
    return np.searchsorted(values, rows.states.columns[key][rows.current])


def _relabelled(label: Callable[[Transitions], Ints], merged: Ints, rows: Transitions) -> Ints:
    return merged[label(rows)]


def _between(
    label: Callable[[Transitions], Ints], first: int, last: int, rows: Transitions
) -> Bools:
    labels = label(rows)
    return (labels >= first) & (labels <= last)
