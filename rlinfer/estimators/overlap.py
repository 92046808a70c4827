"""Whether the behavior does what a policy would: the ratio π/b, and where it cannot stand for π."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats, Ints
from rlinfer.design import Transitions
from rlinfer.errors import shown
from rlinfer.estimators.critics import by_chunk
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.propensities import Chances
from rlinfer.finding import Finding

# An action that was due so often in a group of states and never came, does not come there.
_OVERDUE = 12
# π/b must fall short of its mean of 1 by this many standard errors, and by this much besides.
_SIGNIFICANT, _MATERIAL = 5.0, 0.02
_BINS = 10
# The limits of the sieve's support: past the first a bias can show, past the second it rules.
_NOTICED, _HOPELESS = 0.005, 0.1


@dataclass(frozen=True)
class Overlap:
    """For each row, the `ratio` π/b, and the policy's share of actions that are `lacking` there.

    `worst` is the action that is most often lacking, and `mean_ratio` the mean of π/b in the
    group of states where it falls furthest short of 1, if that is beyond chance.
    """

    name: str
    ratio: Floats
    lacking: Floats
    worst: str
    mean_ratio: float | None
    is_estimated: bool

    @classmethod
    def of(cls, estimand: Estimand, rows: Transitions, behavior: Chances) -> "Overlap":
        policy = by_chunk(rows, lambda c: estimand.policy.probabilities(c.states)[c.current])
        ratio = policy[np.arange(len(rows)), rows.action] / behavior.taken
        groupings = list(_groupings(rows))
        lacking = policy * _never_taken(rows, behavior, groupings)
        worst = shown(rows.states.space.actions.labels[int(lacking.sum(axis=0).argmax())])
        short = _shortfall(ratio + lacking.sum(axis=1), groupings)
        return cls(estimand.name, ratio, lacking.sum(axis=1), worst, short, behavior.is_estimated)

    def lost(self, arriving: Floats) -> float:
        """Return the share of the future that is lost, given the weight `arriving` at each X."""
        return float(np.clip(arriving @ self.lacking, 0, 1))

    def refusal(self, lost: float) -> Finding | None:
        if lost <= _HOPELESS:
            return None
        return Finding("no overlap", self.name, lost, facts={"action": self.worst})

    def findings(self, lost: float) -> Iterator[Finding]:
        if lost > _NOTICED:
            yield Finding("overlap", self.name, lost, facts={"action": self.worst})
        if self.mean_ratio is not None:
            cause = "rare actions" if self.is_estimated else "wrong propensities"
            yield Finding(cause, self.name, self.mean_ratio)


def _groupings(rows: Transitions) -> Iterator[Ints]:
    """Group the rows: all together, by each state variable, and by the discrete ones at once."""
    cells = np.zeros(len(rows), dtype=np.intp)
    yield cells
    for variable in rows.states.space.variables.values():
        values = rows.states.values(variable)[rows.current]
        if variable.levels is None:
            yield np.searchsorted(np.quantile(values, np.arange(1, _BINS) / _BINS), values)
        else:
            yield (codes := pd.factorize(values, use_na_sentinel=False)[0])
            cells = pd.factorize(cells * (codes.max() + 1) + codes)[0]
    yield cells


def _never_taken(rows: Transitions, behavior: Chances, groupings: list[Ints]) -> Floats:
    """Mark, for each row, the actions of propensity 0 and those that its like never took."""
    taken = np.eye(len(rows.states.space.actions), dtype=bool)[rows.action]
    if behavior.of_all is None:
        expected = np.broadcast_to(taken.mean(axis=0), taken.shape)
        never = np.broadcast_to(behavior.taken[:, None] > 1 - 1e-9, taken.shape)
    else:
        expected, never = behavior.of_all, behavior.of_all < 1e-9
    never = (never | ~taken.any(axis=0)) & ~taken
    for groups in groupings:
        for action in range(taken.shape[1]):
            due, came = (np.bincount(groups, each[:, action]) for each in (expected, taken))
            never[:, action] |= ((came == 0) & (due >= _OVERDUE))[groups]
    return np.asarray(never, dtype=float)


def _shortfall(ratio: Floats, groupings: list[Ints]) -> float | None:
    """Right propensities give π/b a mean of 1 in every group of states."""
    found = []
    for groups in groupings:
        counts = np.maximum(np.bincount(groups), 1)
        deficits, squares = (np.bincount(groups, (1 - ratio) ** k) / counts for k in (1, 2))
        errors = np.sqrt(np.maximum(squares, ratio.var()) / counts)
        found += list(1 - deficits[deficits > _MATERIAL + _SIGNIFICANT * errors])
    return min(found, default=None)
