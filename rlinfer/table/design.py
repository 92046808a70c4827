"""The result of reading a table: its transitions, and the account of how they were found."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from rlinfer.data.chunks.partitions import DaskPartitions, Partitions, summary_on_dask
from rlinfer.data.coding import Coding
from rlinfer.data.sample import Sample
from rlinfer.data.states import States, StateSpace
from rlinfer.data.transitions import Partition, Transitions
from rlinfer.formula.names import words_in
from rlinfer.formula.roles import Formula
from rlinfer.table.account import Account, TerminalCounts
from rlinfer.table.columns.competing import Causes
from rlinfer.table.columns.sampling_weights import SamplingWeights
from rlinfer.table.faults import Doubt
from rlinfer.table.layout import Layout
from rlinfer.table.stages.by_stage import Stages
from rlinfer.table.stages.entry import Entry
from rlinfer.table.time.clock import Clock

_Part = TypeVar("_Part", bound=Transitions)


@dataclass(frozen=True, eq=False)
class Design:
    """A table as checked transitions, with the account of how it was read.

    Attributes
    ----------
    formula : Formula
        The formula, with any summaries in it frozen.
    layout : Layout
        The other arguments that it was read by, with their columns resolved.
    clock : Clock
        Which neighbouring rows were taken to be one step apart.
    account : Account
        What became of every row.
    episodes : int
        The number of episodes that have a starting state.
    parts : Partitions of Partition
        The transitions, with the starting states and the rows that were left out.
    sample : Sample
        The same transitions, as an estimator takes them.
    terminal_counts : TerminalCounts
        Counts of the rows with a terminal event, for the diagnostics.
    doubts : tuple of (check, text)
        The warnings about the table.
    start_lag : int
        The number of rows by which ``lag`` delays the starting states.
    dropped : int
        The number of rows that were left out because their next state is censored.
    dates : Coding or None
        How to decode the times, if they are datetimes.
    stages : Stages or None
        What each stage holds, if the table was read by stage.
    weights : SamplingWeights or None
        The sampling weights, if they differ between subjects.
    remarks : tuple of (check, text)
        Notes on how the table was understood, which are no cause for doubt.
    causes : mapping from Expression to int
        With competing events, the number of each. The formula's reward is among them if it is one.
    entry : Entry
        Where the subjects who are first seen late were put, if the value counts stages or periods.
    partial_rows : int
        The number of transitions that count for a share of a period.
    is_further_outcome : bool
        Whether the reward has been replaced by one of the further outcomes.
    """

    formula: Formula
    layout: Layout
    clock: Clock
    account: Account
    episodes: int
    parts: Partitions[Partition]
    sample: Sample
    terminal_counts: TerminalCounts
    doubts: tuple[Doubt, ...]
    start_lag: int
    dropped: int
    dates: Coding | None
    stages: Stages | None
    weights: SamplingWeights | None
    remarks: tuple[Doubt, ...]
    causes: Causes
    entry: Entry
    partial_rows: int
    is_further_outcome: bool = False

    @property
    def space(self) -> StateSpace:
        """What the states and actions are made of."""
        return self.sample.space

    @property
    def is_distal(self) -> bool:
        """Whether all of a subject's decisions have one reward, which is its final outcome."""
        formula = self.formula
        return formula.reward.is_final and self.layout.is_myopic and not formula.is_one_decision

    @property
    def has_remote_outcome(self) -> bool:
        """Whether the table has several stages, and its only reward is where a trajectory ends.

        The earlier rows may be blank or 0. An event that can end any stage is not remote, since
        each stage shows its own hazard.
        """
        if self.stages is None or len(self.stages) == 1:
            return False
        placed = self.stages.rewards[self.formula.reward]
        if self.formula.reward.is_final or placed.final:
            return True
        summary = self.sample.summary
        is_risk = summary.is_of_events and placed.comes_early
        return summary.onward_rewards == (0, 0) and not is_risk

    def all_states(self, name: str) -> States:
        """Return every observed state, for the expression of this name to summarise."""
        if isinstance(self.parts, DaskPartitions):
            raise summary_on_dask(name)
        return self.parts.collect(lambda part: part.states.take(part.observed))[0]

    def with_parts(self, parts: Partitions[Partition]) -> "Design":
        """Return the design with other partitions, and the sample that they make."""
        return replace(self, parts=parts, sample=Sample(self.space, parts))

    def of_outcome(self, index: int) -> "Design":
        """Return the same transitions with one of the further outcomes as their reward."""
        formula = replace(self.formula, reward=self.formula.outcomes[index], outcomes=())
        parts = self.parts.view(partial(_partition_of_outcome, index))
        return replace(self.with_parts(parts), formula=formula, is_further_outcome=True)

    @property
    def caller_names(self) -> set[str]:
        """The names that must be kept of the caller's variables, to read the table again."""
        texts = [self.formula.text, str(self.layout.terminal), *map(str, self.layout.outcomes)]
        texts += [item.written for item in self.layout.endings]
        return set[str]().union(*map(words_in, texts))


def _partition_of_outcome(index: int, part: Partition) -> Partition:
    dropped = part.dropped
    if dropped is not None:
        assert dropped.outcomes is not None
        has_outcome = ~np.isnan(dropped.outcomes[:, index])
        dropped = _of_outcome(index, dropped.take(has_outcome))
    return replace(_of_outcome(index, part), dropped=dropped)


def _of_outcome(index: int, rows: _Part) -> _Part:
    assert rows.outcomes is not None
    return replace(rows, reward=rows.outcomes[:, index], outcomes=None)
