"""The basis of a wholly discrete state: an indicator for each cell that occurs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import ClassVar, Literal

import numpy as np

from rlinfer import limits
from rlinfer.arrays import Array, Floats, Ints
from rlinfer.basis.products import Sieve
from rlinfer.basis.protocol import StateBasis
from rlinfer.basis.splines import SplineBasis
from rlinfer.basis.variables.marginals import OneHot
from rlinfer.data.sample import Sample
from rlinfer.data.states import States, Variable
from rlinfer.data.transitions import Transitions
from rlinfer.errors import counted

_Levels = list[tuple[Variable, Floats]]
_MAX_SEARCHED = 1_000


@dataclass(frozen=True, eq=False)
class Cells(StateBasis, OneHot):
    """The cells in which an action was taken, as sorted `keys`.

    It is also a marginal of all its variables at once, so that it can be `written_out` as a sieve.
    """

    variables: tuple[Variable, ...]
    keys: Ints
    is_table: ClassVar[Literal[True]] = True

    @classmethod
    def of(cls, variables: Sequence[Variable], sample: Sample) -> "Cells | None":
        """Find the cells that occur, or return None if they are too many."""
        if prod(len(variable.levels or ()) for variable in variables) >= 2**62:
            return None
        occurring = partial(_occurring, _levels_of(variables))
        keys = np.unique(np.concatenate(sample.parts.collect(occurring)))
        return cls(tuple(variables), keys) if len(keys) <= limits.LEVELS else None

    def describe(self) -> str:
        """Say how many cells it has."""
        if not self.variables:
            return "a constant"
        return f"a table of {counted(self.size, 'discrete state')}"

    def sizes(self, actions: int) -> list[int]:
        """Give every action all the cells."""
        return [self.size] * actions

    def written_out(self, actions: int) -> SplineBasis:
        """Return one sieve of the cells' indicators, which all the actions share."""
        sieve = Sieve.of([(self,)] if self.variables else [])
        basis = SplineBasis(by_action=(sieve,) * actions, pooled=sieve, description=self.describe())
        return basis.within_limits(
            "A table of states is written out as a sieve for a policy that reads more than the "
            "state, such as the natural action. Let the policy read the state alone, or group rare "
            "levels."
        )

    @property
    def size(self) -> int:
        """The number of cells."""
        return len(self.keys)

    def cells(self, states: States) -> Ints:
        """Return each state's cell, or `size` if it has none."""

        def look_up() -> Ints:
            keys = _keys(self._levels, states)
            at = nearest(self.keys, keys)
            return np.where(self.keys[at] == keys, at, self.size)

        return states.cached(("cells", self), look_up)

    @property
    def labels(self) -> list[str]:
        """Name each cell by its levels."""
        if not self.variables:
            return ["Intercept"]
        shape = [len(variable.levels or ()) for variable in self.variables]
        return [
            ":".join(
                f"{variable.name}={variable.coding.label((variable.levels or ())[level])}"
                for variable, level in zip(self.variables, levels, strict=True)
            )
            for levels in zip(*np.unravel_index(self.keys, shape), strict=True)
        ]

    @property
    def variable(self) -> Variable:
        """The first of its variables, which stands for all where a marginal has one."""
        return self.variables[0]

    @property
    def names(self) -> list[str]:
        """The name of each indicator."""
        return self.labels

    def __len__(self) -> int:
        return self.size

    def evaluate(self, states: States) -> Floats:
        """Return the indicators as an array (cells, states)."""
        return np.asarray(np.arange(self.size)[:, None] == self.cells(states), dtype=float)

    @cached_property
    def _levels(self) -> _Levels:
        return _levels_of(self.variables)


def nearest(ordered: Array, values: Array) -> Ints:
    """Return each value's position among the `ordered` ones, or any if it is not there."""
    if len(ordered) <= _MAX_SEARCHED:
        return np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    # A search among many misses the processor's cache at each step, unless it is made in order.
    order = np.argsort(values)
    at = np.empty(len(values), dtype=np.intp)
    at[order] = np.searchsorted(ordered, values[order])
    return np.minimum(at, len(ordered) - 1)


def _levels_of(variables: Sequence[Variable]) -> _Levels:
    return [(variable, np.array(variable.levels)) for variable in variables]


def _keys(variables: _Levels, states: States) -> Ints:
    """Give every combination of levels a number, or -1 if the data never had some level."""
    keys = np.zeros(len(states), dtype=np.int64)
    known = np.ones(len(states), dtype=bool)
    for variable, levels in variables:
        values = states.values(variable)
        at = nearest(levels, values)
        keys = keys * len(levels) + at
        known &= levels[at] == values
    return np.where(known, keys, -1)


def _occurring(variables: _Levels, part: Transitions) -> Ints:
    return np.unique(_keys(variables, part.states)[part.current])[: limits.LEVELS + 1]
