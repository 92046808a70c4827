"""The action as numeric columns, of which labels and doses are both cases."""

from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Array, Floats, Ints
from rlinfer.basis.doses.planner import dose_profiles
from rlinfer.basis.variables.marginals import Marginal
from rlinfer.basis.wrapped import written_marginals
from rlinfer.data import Sample, States, Transitions
from rlinfer.formula import Formula
from rlinfer.formula.action import CONTINUOUS
from rlinfer.linalg.interactions import products
from rlinfer.policies import WeightedActions

# The functions of a dose, with the constant, unless the formula gives it a basis.
_DOSE_DF = 4


@dataclass(frozen=True, eq=False)
class ActionColumns:
    """The indicators of some `labels`, the `curves` of any doses, and the products of the two."""

    labels: Ints
    curves: tuple[Marginal, ...]

    @classmethod
    def of(cls, formula: Formula, sample: Sample) -> "ActionColumns":
        """Take the labels from the second commonest down, and a small spline in each dose."""
        curves: list[Marginal] = []
        for part, profile in zip(formula.doses, dose_profiles(sample), strict=True):
            if part.wrapper == CONTINUOUS:
                curves.append(profile.curve(_DOSE_DF))
            else:
                curves += written_marginals(part, {part.expressions[0]: profile})
        return cls(np.argsort(-sample.summary.actions, kind="stable")[1:], tuple(curves))

    def __len__(self) -> int:
        return (1 + len(self.labels)) * (1 + sum(map(len, self.curves))) - 1

    def taken(self, rows: Transitions) -> Floats:
        """Return the columns at each row's own action."""
        return self._at(rows.here, rows.action)

    def chosen(self, states: States, actions: WeightedActions) -> Floats:
        """Return the columns' means over the weighted actions in each state."""
        if actions.doses is None:
            return actions.by_code(len(self.labels) + 1)[:, self.labels]
        total = np.zeros((len(states), len(self)))
        for index, weight in enumerate(actions.weights.T):
            dosed = states.with_doses(actions.doses[:, index])
            total += weight[:, None] * self._at(dosed, actions.actions[:, index])
        return total

    def _at(self, states: States, codes: Array) -> Floats:
        """Return the columns at some labels' `codes`, and at the doses that the states carry."""
        ones = np.ones(len(states))
        of_label = np.column_stack([ones, codes[:, None] == self.labels])
        of_doses = np.vstack([ones, *(curve.evaluate(states) for curve in self.curves)]).T
        return products(of_label, of_doses)[:, 1:]
