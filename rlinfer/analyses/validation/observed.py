"""The running total of the rewards as it was observed, with no model.

With mₖ for the mean reward of the rows at step k, and sₖ for the share of them that went on, it is
Σₖ γᵏ·s₀···sₖ₋₁·mₖ. For an event that is Kaplan and Meier's risk, or with competing events Aalen and
Johansen's. It takes those who were censored to be like all who stayed, unless it is *adjusted* by
weighting those who stayed by their inverse chance of staying.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from rlinfer.analyses.validation.staying import Staying
from rlinfer.analyses.validation.steps import steps
from rlinfer.arrays import Floats, Ints
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.runs import run_firsts
from rlinfer.data.states import OwnColumn
from rlinfer.formula import Input
from rlinfer.inference.estimate import Estimate, InfluenceFunction, Scores

_STEP = Input(OwnColumn("step"))
# The group of the episode's first state, or −1 if it entered late.
_GROUP = Input(OwnColumn("group"))
# Whether the episode has no row at the next step.
_LOST = Input(OwnColumn("lost"))
# The weight for having stayed until this step.
_STAYED = Input(OwnColumn("stayed"))
GroupOf = Callable[[States], Ints]


def with_steps(
    sample: Sample, staying: Staying | None = None, group_of: GroupOf | None = None
) -> Sample:
    """Put what depends on a row's whole episode in its state, so that any chunk knows it."""
    return Sample(sample.space, sample.parts.view(partial(_with_steps, staying, group_of)))


def fit_staying(sample: Sample, length: int) -> Staying | None:
    """Model who stays for the first `length` steps, in a sample `with_steps`."""
    rows = sample.gather()
    step, is_lost = (rows.states.columns[key][rows.current] for key in (_STEP, _LOST))
    return Staying.of(rows, step.astype(int), is_lost == 1, length)


def _with_steps(
    staying: Staying | None, group_of: GroupOf | None, part: Transitions
) -> Transitions:
    step = steps(part)
    episode = part.episode
    is_lost = (np.roll(episode, -1) != episode) | (np.roll(step, -1) != step + 1)
    stayed = np.ones(len(part))
    if staying is not None:
        factors = pd.Series(staying.factors(part, step)).groupby(episode).shift(fill_value=1.0)
        stayed = factors.groupby(episode).cumprod().to_numpy()
    group = np.full(len(part), -1)
    if group_of is not None and (step == 0).any():
        starts = part.states.take(part.current[step == 0])
        group[step == 0] = np.concatenate([group_of(states) for states in starts.chunks()])

    added = {_STEP: step, _GROUP: group[run_firsts(episode)], _LOST: is_lost, _STAYED: stayed}
    columns: dict[Input, Floats] = {}
    for key, values in added.items():
        columns[key] = np.full(len(part.states), -1.0)
        columns[key][part.current] = values
    return replace(part, states=part.states.with_columns(columns))


@dataclass(frozen=True)
class ObservedCurve:
    """The observed totals of all the episodes, or of one `group`, in a sample `with_steps`.

    Attributes
    ----------
    reward, gamma, group, is_adjusted
        The reward's column, the discount, the group or None, and whether to weight for censoring.
    rows, mass, rewards, going_on : arrays of shape (steps,)
        At each step: the number of rows, and the sums of their weights, of their rewards
        and of those that went on.
    """

    reward: int
    gamma: float
    group: int | None
    is_adjusted: bool
    rows: Floats
    mass: Floats
    rewards: Floats
    going_on: Floats

    @classmethod
    def of(
        cls,
        sample: Sample,
        length: int,
        reward: int,
        gamma: float,
        group: int | None = None,
        is_adjusted: bool = False,
    ) -> "ObservedCurve":
        """Add up the first `length` steps."""

        def sums(chunk: Transitions) -> Floats:
            step, weight = _places(chunk, length, group, is_adjusted)
            columns = (
                weight > 0,
                weight,
                weight * chunk.rewards[:, reward],
                weight * chunk.continues,
            )
            return np.array([np.bincount(step, column, length) for column in columns])

        return cls(reward, gamma, group, is_adjusted, *sample.total(sums))

    def estimate(self, length: int) -> Estimate:
        """Return the total of the first `length` rewards, with its influence function."""
        total = _Total(self, length)
        return Estimate(float(total.remaining[0]), (InfluenceFunction(total),))


@dataclass(frozen=True)
class _Total:
    """The source of the influences on one point of an observed curve."""

    curve: ObservedCurve
    length: int

    @cached_property
    def remaining(self) -> Floats:
        """The mean total from each step to the last, among those who reach it; and then 0."""
        curve = self.curve
        remaining = np.zeros(self.length + 1)
        for step in reversed(range(self.length)):
            later = curve.gamma * curve.going_on[step] * remaining[step + 1]
            remaining[step] = (curve.rewards[step] + later) / curve.mass[step]
        return remaining

    def scores(self, chunk: Transitions) -> Scores:
        """Weight each row's residual, in the recursion for `remaining`, by its step's reach."""
        curve = self.curve
        mass = curve.mass[: self.length]
        reach = np.cumprod([1.0, *(curve.gamma * curve.going_on[: self.length] / mass)[:-1]])
        step, weight = _places(chunk, self.length, curve.group, curve.is_adjusted)
        weight = weight * (reach / mass)[step]
        later = curve.gamma * chunk.continues * self.remaining[step + 1]
        residual = chunk.rewards[:, curve.reward] + later - self.remaining[step]
        return Scores((weight * residual)[:, None], weight[:, None])

    def deviations(self, starts: States) -> Floats:
        """Return zeros, since the first rows' residuals hold how the starting states differ."""
        return np.zeros(len(starts))


def _places(
    chunk: Transitions, length: int, group: int | None, is_adjusted: bool
) -> tuple[Ints, Floats]:
    """Return each row's step and weight. Both are 0 for a row that does not count."""
    step = chunk.states.columns[_STEP][chunk.current].astype(int)
    is_own = (step >= 0) & (step < length)
    if group is not None:
        is_own &= chunk.states.columns[_GROUP][chunk.current] == group
    stayed = chunk.states.columns[_STAYED][chunk.current] if is_adjusted else 1.0
    return step * is_own, chunk.weight * stayed * is_own
