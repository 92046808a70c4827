"""Keeping the rows' influences uncorrelated, where a value reads the natural action.

Such a value is V(x, A). So the noise of a natural action is in the influence of the row before, or
of the first state. It may also be in that of the row that takes it. A sandwich that adds up squares
by row would leave out their covariance, whose sign may be either. The earlier part is then handed
on to the row that takes the action. Sums over a subject stay as they were.
"""

from functools import cached_property

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import Partition


class NaturalParts:
    """Hands those parts on, through the chunks of one partition in their order."""

    def __init__(self, part: Partition) -> None:
        self.part = part
        self._done = 0
        self._from_last_chunk: Floats | float = 0.0
        self._from_starts: tuple[Ints, Floats] | None = None

    def take_from_starts(self, influences: Floats, parts: Floats) -> Floats:
        """Return the first states' `influences`, less the `parts` that go to their own rows."""
        if not parts.any():
            return influences
        row_of_state = np.full(len(self.part.states), -1)
        row_of_state[self.part.current] = np.arange(len(self.part))
        rows = row_of_state[self.part.starts]
        has_row = rows >= 0
        self._from_starts = rows[has_row], parts[has_row]
        return np.asarray(influences - parts * has_row[:, None])

    def moved(self, influences: Floats, parts: Floats) -> Floats:
        """Return the next chunk's `influences`, with each row's `parts` in the row that follows."""
        first = self._done
        self._done += len(influences)
        influences[0] += self._from_last_chunk
        self._from_last_chunk = 0.0
        if self._from_starts is not None:
            rows, of_starts = self._from_starts
            is_here = (rows >= first) & (rows < self._done)
            influences[rows[is_here] - first] += of_starts[is_here]
        if parts.any():
            leaving = parts * self._is_followed[first : self._done, None]
            influences -= leaving
            influences[1:] += leaving[:-1]
            self._from_last_chunk = leaving[-1]
        return influences

    @cached_property
    def _is_followed(self) -> Bools:
        return np.append(self.part.follows[1:], False)
