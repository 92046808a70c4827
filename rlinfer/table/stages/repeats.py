"""A reward that is the same on all of a subject's rows, as an outcome measured once would be."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.data.runs import run_starts

# With fewer subjects than this, the repeats could be chance.
_MIN_SUBJECTS = 10


@dataclass(frozen=True)
class Repeats:
    """Whether a column repeats itself, among the subjects that have more than one value.

    Attributes
    ----------
    subjects : int
        The number of such subjects.
    changes : bool
        Whether any of them has two different values.
    lowest, highest : float
        The range of their values, leaving out each one's last.
    """

    subjects: int
    changes: bool
    lowest: float
    highest: float

    @classmethod
    def of(cls, subject: Ints, values: Floats) -> "Repeats":
        """Summarise rows that are in the order of their subjects."""
        known = ~np.isnan(values)
        subject = subject[known]
        values = values[known]
        again = np.flatnonzero(np.diff(subject) == 0)
        return cls(
            subjects=len(run_starts(subject[again])),
            changes=bool((values[again] != values[again + 1]).any()),
            lowest=float(values[again].min(initial=np.inf)),
            highest=float(values[again].max(initial=-np.inf)),
        )


def is_measured_once(parts: Sequence[Repeats]) -> bool:
    """Tell whether a reward differs between subjects, and never within one."""
    if any(part.changes for part in parts) or sum(part.subjects for part in parts) < _MIN_SUBJECTS:
        return False
    return min(part.lowest for part in parts) < max(part.highest for part in parts)
