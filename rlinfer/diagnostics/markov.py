"""What a Markov state with steady dynamics rules out: the subject, the last step and the time."""

from dataclasses import dataclass
from functools import cached_property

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
        step += [ACTION] * len(self._actions)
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

    def __call__(self, rows: Transitions, residuals: Floats, values: Floats) -> Candidates:
        # The past may act in opposite ways on two actions' outcomes. The behavior's residual
        # holds the action's own effect, though, so it cannot be split by action.
        policy, groups = self.estimand.policy, self._groups
        taken = np.minimum(policy.options(rows.action), groups - 1) == np.arange(groups)[:, None]
        shares = np.hstack(
            [self._shares(chunk.states)[:, chunk.following] for chunk in rows.chunks()]
        )
        present = self._present(rows, residuals)
        previous = tested = np.roll(present, 1, axis=1) * rows.follows
        if self.differenced:
            tested = (previous - np.roll(previous, 1, axis=1)) * (
                rows.follows & np.roll(rows.follows, 1)
            )
        (so_far, updated), time = running_means(rows, residuals, values), time_ranks(rows)
        pace = np.diff(time)[rows.follows[1:]].sum() / max(rows.follows.sum(), 1)
        usual = taken.mean(axis=1, keepdims=True)

        def stacked(subject: Floats, time: Floats, step: Floats, actions: Floats) -> Floats:
            return np.vstack(
                [subject, time, time * (actions - usual)[1:], *(step * a for a in actions)]
            )

        here, start = stacked(so_far, time, previous, taken), np.zeros(len(self.labels))
        if self.estimand.reference.is_initial:
            contrasts = (shares - usual)[1:].mean(axis=1)
            start[self.among(TREND, FADING)] = time[
                rows.position == rows.position.min()
            ].mean() * np.append(1, contrasts)
        return Candidates(
            here,
            ahead=stacked(updated, time + pace, present, shares),
            tested=stacked(so_far, time, tested, taken) if self.differenced else here,
            start=start,
        )

    @property
    def _groups(self) -> int:
        return min(len(self.space.actions), _MOST_GROUPS) if self.estimand.policy.is_stated else 1

    @property
    def _actions(self) -> range:
        return range(1, len(self.space.actions))[:_MOST_INDICATORS]

    def _shares(self, states: States) -> Floats:
        shares = self.estimand.policy.probabilities(states).T[: self._groups - 1]
        return np.vstack([shares, 1 - shares.sum(axis=0)])

    def _present(self, rows: Transitions, residuals: Floats) -> Floats:
        columns = [residuals]
        for variable in self.space.variables.values():
            values = rows.states.values(variable)[rows.current]
            standard = np.arcsinh((values - values.mean()) / (values.std() or 1.0))
            # A clock's last value is known from its present one, so it holds no memory.
            standard *= not is_clock(rows, variable)
            columns += [values == level for level in _levels(variable)] or [standard]
        present = np.array([*columns, *(rows.action == a for a in self._actions)], dtype=float)
        # Nor does what never changes, such as the arm of a parallel trial.
        changes = np.diff(present)[:, rows.follows[1:]].any(axis=1, keepdims=True)
        return np.asarray((present - present.mean(axis=1, keepdims=True)) * changes)


def running_means(rows: Transitions, residuals: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return the subject's mean residual, value and reward before each transition, and after it.

    Where a trait sets the state's level, the pooled fit all but hides it from the residuals. It
    still shows in that the subject's earlier states say more than the present one.
    """
    terms = np.array([residuals, values - values.mean(), rows.reward - rows.reward.mean()])
    terms[2] /= np.ptp(terms[2]) or np.inf
    first = run_firsts(rows.subject)
    before = np.cumsum(terms, axis=1) - terms
    total, count = before - before[:, first], np.arange(len(rows)) - first + _PRIOR_ROWS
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


def _levels(variable: Variable) -> tuple[float, ...]:
    return (variable.levels or ())[1:_MOST_INDICATORS] if variable.coding.kind == "labels" else ()
