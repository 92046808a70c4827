"""Critics from a scikit-learn regressor: to a fixed point, or backwards from the last step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.design import States, Transitions
from rlinfer.estimators.steps import Countdown, Steps
from rlinfer.learners.donors import with_donors
from rlinfer.learners.evaluation import RegressedQ, evaluate_with_regressor
from rlinfer.learners.q_function import QFunction
from rlinfer.learners.regressions import UserRegression
from rlinfer.policies import Policy


@dataclass(frozen=True)
class RegressedCritic:
    columns: Sequence[RegressedQ]

    @classmethod
    def of(cls, steps: Steps, rows: Transitions, regressor: Any, seed: int) -> "RegressedCritic":
        rows, regression = with_donors(rows, seed), UserRegression(regressor, seed)
        policy, gamma = steps.estimand.policy, steps.estimand.horizon.gamma
        if isinstance(steps, Countdown):
            return cls(_by_step(steps.rules, rows, regression))
        if rows.states.space.stages:
            return cls([_by_stage(policy, rows, regression)])
        return cls([evaluate_with_regressor(policy, rows, regressor, gamma, seed)])

    def values(self, states: States) -> Floats:
        return np.column_stack([column.values(states) for column in self.columns])

    def taken(self, chunk: Transitions) -> Floats:
        return np.column_stack([column.taken(chunk) for column in self.columns])


def _by_step(
    rules: Sequence[Policy], rows: Transitions, regression: UserRegression
) -> list[RegressedQ]:
    """Every row serves every step."""
    fit, later, found = regression.fitter(rows), None, []
    for rule in reversed(rules):
        targets = _targets(rows, later)
        later = RegressedQ(rule, QFunction(regression, [fit(targets)], True, 0.0), targets.mean())
        found.append(later)
    return found[::-1]


def _by_stage(policy: Policy, rows: Transitions, regression: UserRegression) -> RegressedQ:
    """Each row serves its own stage. A stage's model says nothing of the others' states."""
    later = None
    models: tuple[Any, ...] = ()
    for stage in np.unique(rows.stage)[::-1]:
        own = rows.take(rows.stage == stage)
        targets = _targets(own, later)
        models = (*models, regression.fitter(own)(targets))
        later = RegressedQ(policy, QFunction(regression, models, True, 0.0), targets.mean())
    assert later is not None
    return later


def _targets(rows: Transitions, later: RegressedQ | None) -> Floats:
    """Return Y + g·V(X′), with the V of the step after, if there is one."""
    if later is None:
        return rows.reward
    return np.asarray(rows.reward + rows.discount * later.values(rows.states)[rows.following])
