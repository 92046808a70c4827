"""The folds of the cross-fitting, which follow from the subjects' data and the seed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Ints
from rlinfer.data import Partition, Sample, Transitions
from rlinfer.data.added_columns import at_states
from rlinfer.data.subject_order import Renaming, pseudonyms

_FOLDS = 5
# With so many rows, a model loses little by having two thirds of them and not four fifths.
_LARGE = 5_000
_FOLDS_IF_LARGE = 3
# With fewer subjects for each fold, the folds hold runs of rows, of which each has about so many.
_MIN_SUBJECTS = 2
_RUNS = 8


@dataclass(frozen=True, eq=False)
class Folds:
    """A division of the transitions into `count` folds.

    Subjects are kept whole. If they are too few, each is cut into runs of `run` rows.
    """

    count: int
    run: int | None
    rename: Renaming
    seed: int

    @classmethod
    def of(cls, sample: Sample, seed: int) -> "Folds":
        """Choose the folds for a sample."""
        count = _FOLDS if len(sample) < _LARGE else _FOLDS_IF_LARGE
        run = None
        if sample.summary.subjects < _MIN_SUBJECTS * count:
            run = max(len(sample) // (_RUNS * count), 1)
        return cls(count, run, pseudonyms(sample), seed)

    def of_rows(self, rows: Transitions) -> Ints:
        """Return each transition's fold."""
        return self.of_renamed(rows, self.rename(rows.ids))

    def of_renamed(self, rows: Transitions, ranks: Array) -> Ints:
        """Return each transition's fold, given the pseudonym of each of the ids.

        Neighbours in that order are dealt out together, from a random first fold. So the folds
        have equally many subjects, or runs.
        """
        unit = ranks.astype(np.uint64)[rows.subject]
        if self.run is not None:
            unit = unit + (rows.position // self.run).astype(np.uint64)
        hand, place = np.divmod(unit, np.uint64(self.count))
        salt = pd.util.hash_array(np.array([self.seed + 1], dtype=np.uint64))
        first = pd.util.hash_array(hand ^ salt) % np.uint64(self.count)
        return np.asarray((first + place) % np.uint64(self.count), dtype=np.intp)

    def of_states(self, part: Partition) -> Ints:
        """Return the fold of each of a partition's states, or −1 for one in no transition."""
        fold = self.of_rows(part)
        return at_states(part, before=fold, after=fold, otherwise=-1).astype(np.intp)
