"""The distribution of starting states that a value averages over."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlinfer.design import Design, Input, Partition, States
from rlinfer.design.table.partitions import Partitions
from rlinfer.design.table.sample import Sums, add_up
from rlinfer.errors import RLInferError, counted, shown


@dataclass(frozen=True, eq=False)
class Reference:
    """`size` states. If they are `sampled`, their sampling error belongs in the interval."""

    description: str
    size: int
    sampled: bool
    parts: Partitions[Any]
    select: Callable[[Any], States]

    @classmethod
    def fixed(cls, states: States, description: str) -> "Reference":
        return cls(description, len(states), False, Partitions([states]), _itself)

    @property
    def is_initial(self) -> bool:
        return self.select is _starts

    @property
    def is_pooled(self) -> bool:
        return self.select is _observed

    def total(self, function: Callable[[States], Sums]) -> Sums:
        """Add up what `function` gives for each chunk of the states."""
        return add_up(self.parts.collect(partial(_total, function, self.select)))


def read_reference(reference: Any, design: Design, others: list[Input]) -> Reference:
    """Read the `reference` argument. A table must have the `others` that policies read."""
    if isinstance(reference, str) and reference == "initial":
        size = design.episodes
        unit = "episodes" if design.layout.terminal is not None else "subjects"
        description = f"the population that the {unit}' first states were drawn from"
        if size == 1:
            description = "the subject's first state"
        return Reference(description, size, size > 1, design.parts, _starts)
    if isinstance(reference, str) and reference == "pooled":
        size = sum(design.parts.collect(lambda part: len(_observed(part))))
        description = f"the {counted(size, 'observed state')}, taken as fixed"
        return Reference(description, size, False, design.parts, _observed)
    if reference is None or np.isscalar(reference):
        raise RLInferError(
            '`reference` must be "initial", "pooled", a DataFrame of states or a dict for one '
            f"state, not {shown(reference)}."
        )
    _, states = design.space.read_complete(reference, "reference", others)
    if not len(states):
        raise RLInferError("`reference` has no rows. Give at least one state.")
    description = f"{counted(len(states), 'given state')}, taken as fixed"
    if len(states) == 1:
        cells = (
            f"{key.name} = {design.space.codings[key].label(states.columns[key][0])}"
            for key in design.space.inputs
        )
        description = f"the state {', '.join(cells)}".strip()
    return Reference.fixed(states, description)


def _total(function: Callable[[States], Sums], select: Callable[[Any], States], part: Any) -> Sums:
    return add_up(map(function, select(part).chunks()))


def _starts(part: Partition) -> States:
    return part.start_states


def _observed(part: Partition) -> States:
    return part.states.take(part.observed)


def _itself(states: States) -> States:
    return states
