"""Dealing the subjects, or their clusters, into folds."""

from dataclasses import dataclass

import numpy as np

from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arrays import Array, Ints
from rlinfer.data import Partition, Transitions
from rlinfer.errors import RLInferError, counted

_UNITS_FOR_A_FOLD = 2
MIN_FOLDS = 2


@dataclass(frozen=True)
class Folds:
    """A random division of the independent units, which are the subjects or their clusters.

    Attributes
    ----------
    count : int
        The number of folds.
    noun : str
        What a unit is called.
    of_units : ndarray, shape (units,)
        Each unit's fold, from 0.
    row_units, start_units : ndarray
        The unit of each transition, and of each of the reference's states if those are sampled.
    """

    count: int
    noun: str
    of_units: Ints
    row_units: Ints
    start_units: Ints

    @classmethod
    def of(cls, functions: ValueFunctions, rows: Transitions, count: int, seed: int) -> "Folds":
        """Deal out the units of all a fit's `rows`. No outcome has a part in that."""
        clusters = functions.sandwich.clusters
        if functions.sandwich.shocks is not None or not functions.sandwich.samples_subjects:
            raise RLInferError(
                "A ranking is judged on subjects who are independent of those that made it, and "
                "these are too few, or all follow one schedule and share its shocks. Name the "
                "moderators, in `moderation` or `compare_by`."
            )

        def of_starts(part: Partition) -> Array:
            if clusters is None:
                return np.asarray(part.ids[part.start_subject])
            return clusters.of_states(part.start_states)

        labels = [rows.ids[rows.subject] if clusters is None else clusters.of_rows(rows)]
        if functions.reference.sampled:
            labels += functions.reference.parts.collect(of_starts)
        _, units = np.unique(np.concatenate(labels), return_inverse=True)
        row_units, start_units = np.split(units, [len(rows)])
        noun = "subject" if clusters is None else "cluster"
        with_rows = np.bincount(row_units, minlength=units.max() + 1) > 0
        _refuse_too_few(int(with_rows.sum()), noun, count)

        # Those with rows are dealt first, so that each fold has as many of them.
        shuffled = np.random.default_rng(seed).permutation(len(with_rows))
        order = np.lexsort((shuffled, ~with_rows))
        return cls(count, noun, np.argsort(order) % count, row_units, start_units)

    @property
    def of_rows(self) -> Ints:
        """Each transition's fold."""
        return self.of_units[self.row_units]


def _refuse_too_few(units: int, noun: str, folds: int) -> None:
    most = units // _UNITS_FOR_A_FOLD
    if most >= folds:
        return
    fix = f"Pass folds={most}, or name" if most >= MIN_FOLDS else "Name"
    raise RLInferError(
        f"Each of the {folds} folds needs {_UNITS_FOR_A_FOLD} whole {noun}s, and the table has "
        f"{counted(units, noun)}. {fix} the moderators in `moderation` or `compare_by`."
    )
