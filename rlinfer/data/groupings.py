"""Groups of transitions, for fixed effects or clusters."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats, Ints
from rlinfer.data.sample import Sample
from rlinfer.data.states import States
from rlinfer.data.transitions import Transitions
from rlinfer.errors import RLInferError
from rlinfer.formula import Input


@dataclass(frozen=True, eq=False)
class Grouping:
    """A division of the transitions into G groups, by a column or by time.

    Attributes
    ----------
    name : str
        What the groups are called in the header.
    key : Input or None
        The column of the states that gives the group, or None for time.
    edges : float array of shape (G,)
        Each group's lowest value, in rising order.
    """

    name: str
    key: Input | None
    edges: Floats

    @classmethod
    def by_column(cls, key: Input, sample: Sample, argument: str) -> "Grouping":
        """Make a group of each value of a column. `argument` is where the user named it."""
        found = sample.parts.collect(lambda part: np.unique(part.states.columns[key]))
        values = np.unique(np.concatenate(found))
        if np.isnan(values).any():
            raise RLInferError(
                f"`{argument}` names `{key.name}`, which is missing in some rows. Fill it in."
            )
        return cls(str(key.name), key, values)

    @classmethod
    def by_time(cls, name: str, sample: Sample) -> "Grouping":
        """Make a group of each distinct time."""
        found = sample.parts.collect(lambda part: pd.unique(part.when))
        return cls(name, None, np.unique(np.concatenate(found)))

    @classmethod
    def by_period(cls, name: str, sample: Sample, count: int) -> "Grouping":
        """Cut time into about `count` periods with equally many transitions."""
        edges = np.quantile(sample.gather().when, np.arange(count) / count, method="lower")
        return cls(name, None, np.unique(edges))

    def __len__(self) -> int:
        return len(self.edges)

    @property
    def is_time(self) -> bool:
        """Whether the groups are times or periods."""
        return self.key is None

    def of_rows(self, rows: Transitions) -> Ints:
        """Return each transition's group, from 0."""
        if self.is_time:
            return self._codes(rows.when)
        return self.of_states(rows.states)[rows.current]

    def of_states(self, states: States) -> Ints:
        """Return each state's group. A state has no time, so it counts as of the first period."""
        if self.key is None:
            return np.zeros(len(states), dtype=int)
        return self._codes(states.columns[self.key])

    def _codes(self, values: Floats) -> Ints:
        return np.asarray(np.searchsorted(self.edges, values, side="right").clip(min=1) - 1)
