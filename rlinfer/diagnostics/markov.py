"""What a Markov state with steady dynamics rules out: the subject, the last step and the time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.design import States, StateSpace, Transitions
from rlinfer.design.table.states import Variable
from rlinfer.diagnostics.scores import Candidates, Scores
from rlinfer.estimators.estimand import Estimand

_MOST_INDICATORS = 10
_MOST_GROUPS = 3
# The first few residuals say little of a subject, so their mean is shrunk towards zero.
_PRIOR_ROWS = 10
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
        return [SUBJECT, TREND, *[FADING] * (self._groups - 1), *step * self._groups]

    def among(self, *labels: str | Variable) -> Bools:
        return np.array([label in labels for label in self.labels])

    @cached_property
    def last_step(self) -> Bools:
        return ~self.among(SUBJECT, TREND, FADING)

    def __call__(self, rows: Transitions, residuals: Floats) -> Candidates:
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
        (so_far, updated), time = running_means(rows, residuals), time_ranks(rows)
        pace = np.diff(time)[rows.follows[1:]].sum() / max(rows.follows.sum(), 1)
        usual = taken.mean(axis=1, keepdims=True)

        def stacked(subject: Floats, time: Floats, step: Floats, actions: Floats) -> Floats:
            return np.vstack(
                [subject, time, time * (actions - usual)[1:], *(step * a for a in actions)]
            )

        here, start = stacked(so_far, time, previous, taken), np.zeros(len(self.labels))
        if self.estimand.reference.is_initial:
            contrasts = (shares - usual)[1:].mean(axis=1)
            start[1 : groups + 1] = time[rows.position == rows.position.min()].mean() * np.append(
                1, contrasts
            )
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
            columns += [values == level for level in _levels(variable)] or [standard]
        present = np.array([*columns, *(rows.action == a for a in self._actions)], dtype=float)
        return np.asarray(present - present.mean(axis=1, keepdims=True))


def running_means(rows: Transitions, residuals: Floats) -> tuple[Floats, Floats]:
    """Return the subject's mean residual before each transition, and just after it."""
    first = np.searchsorted(rows.subject, rows.subject)
    before = np.cumsum(residuals) - residuals
    total, count = before - before[first], np.arange(len(rows)) - first + _PRIOR_ROWS
    return total / count, (total + residuals) / (count + 1)


def time_ranks(rows: Transitions) -> Floats:
    """Return each transition's place in time, from −1 to 1."""

    def ranks() -> Floats:
        _, moment, counts = np.unique(rows.when, return_inverse=True, return_counts=True)
        return np.asarray((2 * np.cumsum(counts) - counts)[moment] / len(rows) - 1)

    return rows.remembered("time ranks", ranks)


def subject_p(scores: Scores) -> float:
    """Test the first term, the mean residual so far. Lasting differences make it positive."""
    p = scores.p_value(np.arange(len(scores.total)) == 0) / 2
    return p if scores.total[0] > 0 else 1 - p


def _levels(variable: Variable) -> tuple[float, ...]:
    return (variable.levels or ())[1:_MOST_INDICATORS] if variable.coding.kind == "labels" else ()
