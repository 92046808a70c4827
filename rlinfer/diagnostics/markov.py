"""What a Markov state with steady dynamics rules out: the subject, the last step and the time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.design import States, StateSpace, Transitions
from rlinfer.design.table.groupings import run_firsts
from rlinfer.design.table.states import Variable
from rlinfer.diagnostics.clocks import is_clock
from rlinfer.diagnostics.scores import Candidates, Scores
from rlinfer.estimators.estimand import Estimand

_MOST_INDICATORS = 10
_MOST_GROUPS = 3
# The first few rows say little of a subject, so their mean is shrunk towards zero.
_PRIOR_ROWS = np.array([[10], [3], [3]])
SUBJECT_TERMS = len(_PRIOR_ROWS)
SUBJECT, TREND, FADING, REWARD, ACTION = "subject", "trend", "fading", "reward", "action"


@dataclass(frozen=True, eq=False)
class Course:
    """What some rows show whatever the policy: their time, and their states and actions."""

    rows: Transitions
    space: StateSpace

    @cached_property
    def time(self) -> Floats:
        return time_ranks(self.rows)

    @cached_property
    def pace(self) -> float:
        follows = self.rows.follows
        return float(np.diff(self.time) @ follows[1:] / max(int(follows.sum()), 1))

    @cached_property
    def steps(self) -> Floats:
        """The terms of each row's state and action that the next row might remember."""
        rows, terms = self.rows, list[Any]()
        for variable in self.space.variables.values():
            values = rows.states.values(variable).take(rows.current)
            if levels := _levels(variable):
                terms += [values == level for level in levels]
            else:
                # A clock's last value is known from its present one, so it holds no memory.
                standard = (values - values.mean()) / (values.std() or 1.0)
                terms.append(np.arcsinh(standard) * (not is_clock(rows, variable)))
        terms += [rows.action == action for action in _actions(self.space)]
        return self.centred(np.array(terms, dtype=float).reshape(len(terms), len(rows)))

    def centred(self, terms: Floats) -> Floats:
        """What never changes, such as the arm of a parallel trial, holds no memory either."""
        changes = ((terms[:, 1:] != terms[:, :-1]) & self.rows.follows[1:]).any(axis=1)
        return np.asarray((terms - terms.mean(axis=1, keepdims=True)) * changes[:, None])


@dataclass(frozen=True)
class Suspects:
    """The terms that are tried for one estimand. Lasting differences must not pass for a memory,
    so where they are allowed for by clustering, the last step is `differenced`."""

    estimand: Estimand
    space: StateSpace
    differenced: bool

    @cached_property
    def labels(self) -> list[str | Variable]:
        """What each term is made of."""
        step: list[str | Variable] = [
            REWARD,
            *(v for v in self.space.variables.values() for _ in _levels(v) or [0]),
        ]
        step += [ACTION] * len(_actions(self.space))
        return [
            *[SUBJECT] * SUBJECT_TERMS,
            TREND,
            *[FADING] * (self._groups - 1),
            *step * self._groups,
        ]

    def among(self, *labels: str | Variable) -> Bools:
        return np.array([label in labels for label in self.labels])

    @cached_property
    def last_step(self) -> Bools:
        return ~self.among(SUBJECT, TREND, FADING)

    def __call__(self, course: Course, residuals: Floats, values: Floats) -> Candidates:
        # The past may act in opposite ways on two actions' outcomes. The behavior's residual
        # holds the action's own effect, though, so it cannot be split by action.
        rows, time, policy, groups = course.rows, course.time, self.estimand.policy, self._groups
        taken = np.minimum(policy.options(rows.action), groups - 1) == np.arange(groups)[:, None]
        shares = np.hstack([self._shares(c.states).take(c.following, 1) for c in rows.chunks()])
        present = np.vstack([course.centred(residuals[None]), course.steps])
        previous = tested = np.roll(present, 1, axis=1) * rows.follows
        if self.differenced:
            twice = rows.follows & np.roll(rows.follows, 1)
            tested = (previous - np.roll(previous, 1, axis=1)) * twice
        so_far, updated = running_means(rows, residuals, values)
        usual = taken.mean(axis=1, keepdims=True)

        def stacked(subject: Floats, time: Floats, step: Floats, actions: Floats) -> Floats:
            by_action = (actions[:, None] * step).reshape(-1, len(rows))
            return np.concatenate([subject, [time], time * (actions[1:] - usual[1:]), by_action])

        here, start = stacked(so_far, time, previous, taken), np.zeros(len(self.labels))
        if self.estimand.reference.is_initial:
            contrasts = shares[1:].mean(axis=1) - usual[1:, 0]
            first = time[rows.position == rows.position.min()].mean()
            start[self.among(TREND, FADING)] = first * np.append(1, contrasts)
        return Candidates(
            here,
            ahead=stacked(updated, time + course.pace, present, shares),
            tested=stacked(so_far, time, tested, taken) if self.differenced else here,
            start=start,
        )

    @property
    def _groups(self) -> int:
        return min(len(self.space.actions), _MOST_GROUPS) if self.estimand.policy.is_stated else 1

    def _shares(self, states: States) -> Floats:
        shares = self.estimand.policy.probabilities(states).T[: self._groups - 1]
        return np.vstack([shares, 1 - shares.sum(axis=0)])


def running_means(rows: Transitions, residuals: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return the subject's mean residual, value and reward before each transition, and after it.

    Where a trait sets the state's level, the pooled fit all but hides it from the residuals. It
    still shows in that the subject's earlier states say more than the present one.
    """
    terms = np.array([residuals, values - values.mean(), rows.reward - rows.reward.mean()])
    terms[2] /= np.ptp(terms[2]) or np.inf
    first = run_firsts(rows.subject)
    before = np.cumsum(terms, axis=1) - terms
    total, count = before - before.take(first, axis=1), np.arange(len(rows)) - first + _PRIOR_ROWS
    return total / count, (total + terms) / (count + 1)


def moments_of(rows: Transitions) -> tuple[Ints, Ints]:
    """Return the number of each transition's time, and the count of transitions at each."""

    def numbered() -> tuple[Ints, Ints]:
        moment: Ints = pd.factorize(rows.when, sort=True)[0]
        return moment, np.bincount(moment)

    return rows.remembered("moments", numbered)


def time_ranks(rows: Transitions) -> Floats:
    """Return each transition's place in time, from −1 to 1."""
    moment, counts = moments_of(rows)
    return np.asarray((2 * np.cumsum(counts) - counts)[moment] / len(rows) - 1)


def subject_p(scores: Scores) -> float:
    """Test the running means, which come first. Lasting differences make the first positive."""
    index = np.arange(len(scores.total))
    residual = scores.p_value(index == 0) / 2 if scores.total[0] > 0 else 1.0
    return min(2 * residual, 2 * scores.p_value(index < SUBJECT_TERMS), 1.0)


def _actions(space: StateSpace) -> range:
    return range(1, len(space.actions))[:_MOST_INDICATORS]


def _levels(variable: Variable) -> tuple[float, ...]:
    return (variable.levels or ())[1:_MOST_INDICATORS] if variable.coding.kind == "labels" else ()
