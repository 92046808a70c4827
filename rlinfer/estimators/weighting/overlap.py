"""Positivity: the ratio π/b, and where the behavior never does what a policy would."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats, Ints
from rlinfer.data import Transitions
from rlinfer.data.transitions import by_chunk
from rlinfer.errors import shown
from rlinfer.estimators.weighting.steps import Steps
from rlinfer.estimators.weighting.weights.propensities import (
    OVERDUE,
    Chances,
    stage_and,
    usual_shares,
)
from rlinfer.policies import Policy

# π/b must fall short of its mean of 1 by this many standard errors, and by this much besides.
_SIGNIFICANT = 5.0
_MATERIAL = 0.02
_BINS = 10


@dataclass(frozen=True)
class Overlap:
    """How the behavior's actions cover those of each rule of a policy.

    Attributes
    ----------
    steps : Steps
    ratios, lacking : mapping from Policy to ndarray, shape (rows,)
        Each row's π/b, and the rule's share of actions that the behavior never takes there.
    worst : str
        The action that is most often lacking.
    mean_ratio : float or None
        The mean of π/b in the group of states where it falls furthest short of 1, if that is
        beyond chance.
    is_estimated : bool
        Whether the propensities are.
    """

    steps: Steps
    ratios: Mapping[Policy, Floats]
    lacking: Mapping[Policy, Floats]
    worst: str
    mean_ratio: float | None
    is_estimated: bool

    @classmethod
    def of(
        cls, steps: Steps, rows: Transitions, behavior: Chances, recorded: Floats | float = 1.0
    ) -> "Overlap":
        """Compare the rules with the behavior.

        `recorded` is each row's chance of having had its reward recorded, given its action.
        """
        groupings = list(_groupings(rows))
        never = _never_taken(rows, behavior, groupings)
        ratios = {}
        lacking = {}
        by_action = np.zeros(never.shape[1])
        short_means: list[float] = []
        for rule in dict.fromkeys(steps.rules):
            shares = chances_of(rule, rows)
            ratios[rule] = shares[np.arange(len(rows)), rows.action] / behavior.taken
            lacking[rule] = (shares * never).sum(axis=1)
            by_action += (shares * never).sum(axis=0)
            short_means += _shortfalls(ratios[rule] / recorded + lacking[rule], rows, groupings)
        return cls(
            steps=steps,
            ratios=ratios,
            lacking=lacking,
            worst=shown(rows.states.space.actions.labels[int(by_action.argmax())]),
            mean_ratio=min(short_means, default=None),
            is_estimated=behavior.is_estimated,
        )

    @property
    def lacks_any(self) -> bool:
        """Whether the policy anywhere takes an action that the behavior never does."""
        return any(map(np.any, self.lacking.values()))

    def along(self, step: Ints) -> tuple[Floats, Floats]:
        """Return each row's ratio and lacking share, under the rule of its own `step`."""
        position = {rule: at for at, rule in enumerate(self.ratios)}
        by_column = np.array([position[rule] for rule in self.steps.rules])
        own = by_column[self.steps.column(step)], np.arange(len(step))
        return np.array(list(self.ratios.values()))[own], np.array(list(self.lacking.values()))[own]

    def lost(self, arriving: Floats) -> float:
        """Return the share of the future that is lost, given that `arriving` at each X and step."""
        each = zip(arriving.T, self.steps.rules, strict=True)
        return float(np.clip(sum(own @ self.lacking[rule] for own, rule in each), 0, 1))


def shortfall_after(previous: Ints, ratio: Floats, rows: Transitions) -> float | None:
    """Return the lowest mean of π/b after any `previous` action, if it is clearly short of 1.

    A product of ratios needs each propensity given the whole past, and then there is none.
    """
    return min(_shortfalls(ratio, rows, [stage_and(previous, rows)]), default=None)


def chances_of(rule: Policy, rows: Transitions) -> Floats:
    """Return a rule's probabilities of the actions in each row's state."""
    return by_chunk(rows, lambda chunk: rule.probabilities(chunk.states)[chunk.current])


def _groupings(rows: Transitions) -> Iterator[Ints]:
    """Group the rows: all together, by each state variable, and by the discrete ones at once."""
    cells = np.zeros(len(rows), dtype=np.intp)
    yield cells
    for variable in rows.states.space.variables.values():
        values = rows.states.values(variable)[rows.current]
        if variable.levels is None:
            yield np.searchsorted(np.quantile(values, np.arange(1, _BINS) / _BINS), values)
        else:
            codes, _ = pd.factorize(values, use_na_sentinel=False)
            yield codes
            cells, _ = pd.factorize(cells * (codes.max() + 1) + codes)
    yield cells


def _never_taken(rows: Transitions, behavior: Chances, groupings: list[Ints]) -> Floats:
    """Mark, for each row, the actions of propensity 0 and those that its like never took."""
    taken = np.eye(len(rows.states.space.actions), dtype=bool)[rows.action]
    usual = usual_shares(rows)
    if behavior.of_all is None:
        expected = usual
        never = np.broadcast_to(behavior.taken[:, None] > 1 - 1e-9, taken.shape)
    else:
        expected = behavior.of_all
        never = behavior.of_all < 1e-9
    never = (never | (usual == 0)) & ~taken
    for groups in groupings:
        for action in range(taken.shape[1]):
            due = np.bincount(groups, expected[:, action])
            came = np.bincount(groups, taken[:, action])
            never[:, action] |= ((came == 0) & (due >= OVERDUE))[groups]
    return np.asarray(never, dtype=float)


def _shortfalls(ratio: Floats, rows: Transitions, groupings: list[Ints]) -> Iterator[float]:
    """Yield each group's mean of π/b that is clearly under 1, as right propensities make none."""
    weights = rows.row_weights
    overall_variance = ratio.var()
    for groups in groupings:
        totals = np.bincount(groups, weights)
        shares = weights / totals[groups]
        deficits = np.bincount(groups, shares * (1 - ratio))
        own = np.bincount(groups, np.square(shares * (1 - ratio)))
        errors = np.sqrt(np.maximum(own, overall_variance * np.bincount(groups, shares**2)))
        yield from 1 - deficits[deficits > _MATERIAL + _SIGNIFICANT * errors]
