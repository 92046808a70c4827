"""The reference distribution: the starting states that a value averages over.

A policy has a value V(x) from each state x. What is reported is the integrated value ∫ V(x) dG(x),
the mean of V over the reference distribution G. The argument `reference` of `fit` chooses G.

===========  =========================================  =========================================
Argument     G is                                       In the interval
===========  =========================================  =========================================
"initial"    the population of first states             the sampling error of those states counts
"pooled"     all the observed states                    they are taken as fixed
a condition  the observed states that meet it           they are taken as fixed
a table      the given states, or one state for a dict  they are taken as fixed
===========  =========================================  =========================================

Observed states count by their sampling weights.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rlinfer.arrays import Bools
from rlinfer.data import STAGE, Partition, States
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.data.sample import Sums, add_up
from rlinfer.errors import RLInferError, counted, shown
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression
from rlinfer.policies import Reader
from rlinfer.policies.kinds import TRUTH_VALUES, Computed
from rlinfer.policies.starting import afresh
from rlinfer.table import Design
from rlinfer.table.natural_actions import action_inputs

_FORMS = (
    '`reference` must be "initial", "pooled", a condition such as "day < 7", a DataFrame of '
    "states or a dict for one state"
)


@dataclass(frozen=True, eq=False)
class Reference:
    """A reference distribution, held as the states to average over.

    They may not fit in memory, so they are picked from each partition of the table as needed.

    Attributes
    ----------
    description : str
        The words for it in a summary.
    size : int
        The number of states.
    sampled : bool
        Whether the states stand for a population, so that their sampling error counts.
    parts : Partitions
        The partitions that hold the states.
    select : callable
        The function that picks the states from one partition.
    weighted : bool
        Whether the states may have sampling weights other than 1.
    inputs : tuple of Input
        The columns that a condition reads to pick the states.
    has_drawn_actions : bool
        Whether the states are taken as fixed, but not the natural actions that they carry.
    admits : callable or None
        If a condition picks the states, the function that marks any that meet it.
    """

    description: str
    size: int
    sampled: bool
    parts: Partitions[Any]
    select: Callable[[Any], States]
    weighted: bool = True
    inputs: tuple[Input, ...] = ()
    has_drawn_actions: bool = False
    admits: Callable[[States], Bools] | None = None

    @classmethod
    def fixed(cls, states: States, description: str) -> "Reference":
        """Return the distribution of some states in memory, which are taken as fixed."""
        parts: Partitions[Any] = Partitions([states])
        return cls(description, len(states), sampled=False, parts=parts, select=_given_states)

    @classmethod
    def pooled(cls, parts: Partitions[Any], weighted: bool = True) -> "Reference":
        """Return the distribution of all the states that a table's `parts` hold."""
        size = sum(parts.collect(lambda part: len(_observed_states(part))))
        description = f"the {counted(size, 'observed state')}, taken as fixed"
        return cls(description, size, False, parts, _observed_states, weighted)

    @property
    def is_initial(self) -> bool:
        """Whether these are the first states of the subjects or episodes."""
        return self.select is _first_states

    @property
    def is_given(self) -> bool:
        """Whether the states were handed over, and not picked from the table."""
        return self.select is _given_states

    @property
    def is_pooled(self) -> bool:
        """Whether these are all the observed states."""
        return self.select is _observed_states

    @cached_property
    def mass(self) -> float:
        """The total of the states' sampling weights, which is the denominator of a mean."""
        return float(self.total(_total_weight)) if self.weighted else self.size

    def gathered(self) -> States:
        """Return all the states, in memory."""
        return States.concatenate(self.parts.collect(self.select))

    def total(self, function: Callable[[States], Sums]) -> Sums:
        """Add up what `function` gives for each chunk of the states."""
        totals = self.parts.collect(partial(_partition_total, function, self.select))
        return add_up(totals)


def read_condition(reference: Any, reader: Reader) -> Any:
    """Parse a `reference` that is a condition, and leave any other as it is.

    This comes before `read_reference`, since the table must hold the columns that it names.
    """
    if not isinstance(reference, str) or reference in ("initial", "pooled"):
        return reference
    try:
        expression = Expression.parse(reference, reader.names, reader.context, "`reference`")
    except RLInferError as error:
        raise RLInferError(f"{_FORMS}, not {shown(reference)}. {error}") from error
    return Computed(reference, TRUTH_VALUES, expression)


def read_reference(reference: Any, design: Design, others: list[Input]) -> Reference:
    """Return the distribution that the argument `reference` asks for.

    Parameters
    ----------
    reference : str, Computed, DataFrame or dict
        The argument, after `read_condition`.
    design : Design
        The table that is being analysed.
    others : list of Input
        The columns beyond the state that policies read, which given states must also have.
    """
    if isinstance(reference, str) and reference == "initial":
        return _initial(design)
    if isinstance(reference, str) and reference == "pooled":
        pooled = Reference.pooled(design.parts, weighted=bool(design.weights))
        return replace(pooled, has_drawn_actions=True)
    if isinstance(reference, Computed):
        return _conditional(reference, design)
    if reference is None or np.isscalar(reference):
        raise RLInferError(f"{_FORMS}, not {shown(reference)}.")
    return _given(reference, design, others)


def _initial(design: Design) -> Reference:
    size = design.episodes
    if size == 1:
        description = "the subject's first state"
    elif design.formula.is_one_decision:
        description = "the population that the rows were drawn from"
    else:
        units = "subjects" if design.layout.terminal is None else "episodes"
        description = f"the population that the {units}' first states were drawn from"
    return Reference(
        description,
        size,
        sampled=size > 1,
        parts=design.parts,
        select=_first_states,
        weighted=bool(design.weights),
    )


def _conditional(condition: Computed, design: Design) -> Reference:
    probe = design.sample.gather().states.probe()
    settled: Any = condition.settled(probe, partial(design.all_states, condition.name))
    answers = probe.evaluate(settled.expression).dropna()
    if not answers.isin([0, 1]).all():
        raise RLInferError(f"{_FORMS}. {shown(condition.name)} is not true or false in each state.")
    select = partial(_states_meeting, settled)
    size = _count(design, select)
    if size == 0:
        raise RLInferError(
            f"No observed state meets the `reference` {shown(condition.name)}. Check its names and "
            "numbers, or give the states as a table."
        )
    of_action = set(action_inputs(design.formula.action, design.space.inputs))
    return Reference(
        f"the {counted(size, 'observed state')} where {condition.name}, taken as fixed",
        size,
        sampled=False,
        parts=design.parts,
        select=select,
        weighted=bool(design.weights),
        inputs=tuple(condition.expression.inputs),
        has_drawn_actions=of_action.isdisjoint(condition.expression.inputs),
        admits=partial(_meets, settled),
    )


def _given(table: Any, design: Design, others: list[Input]) -> Reference:
    space = design.space
    _, states = space.read_complete(table, "reference", others)
    if len(states) == 0:
        raise RLInferError("`reference` has no rows. Give at least one state.")
    if len(states) > 1:
        return Reference.fixed(states, f"{counted(len(states), 'given state')}, taken as fixed")
    absent_at_first = space.absent[0] if space.stages else frozenset()
    cells = []
    for key in (key for key in space.inputs if key not in absent_at_first):
        (value,) = states.columns[key]
        label = "missing" if np.isnan(value) else space.codings[key].label(value)
        cells.append(f"{key.name} = {label}")
    return Reference.fixed(states, f"the state {', '.join(cells)}".strip())


def _count(design: Design, select: Callable[[Any], States]) -> int:
    return sum(design.parts.collect(lambda part: len(select(part))))


def _partition_total(
    function: Callable[[States], Sums], select: Callable[[Any], States], part: Any
) -> Sums:
    return add_up(map(function, select(part).chunks()))


def _total_weight(states: States) -> float:
    return float(states.weights.sum())


def _first_states(part: Partition) -> States:
    return part.start_states


def _observed_states(part: Partition) -> States:
    """Return a partition's observed states; by stage, only the first, where a value starts."""
    states = afresh(part.states.take(part.observed))
    return states.of_stage(0) if STAGE in states.columns else states


def _states_meeting(condition: Any, part: Partition) -> States:
    states = _observed_states(part)
    return states.take(np.flatnonzero(_meets(condition, states)))


def _meets(condition: Any, states: States) -> Bools:
    """Mark the states that meet a condition. One that lacks a value for it does not."""
    is_met = np.ones(len(states), dtype=bool)
    for is_missing in states.lacking(condition.expression).values():
        is_met &= ~is_missing
    complete = np.flatnonzero(is_met)
    if len(complete):
        is_met[complete] = condition.propose(states.take(complete))[:, 1] != 0
    return is_met


def _given_states(states: States) -> States:
    return states
