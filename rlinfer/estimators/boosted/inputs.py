"""The state and the action as numbers, for the lasso and the trees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.basis.sizing import profiles_of
from rlinfer.basis.variables.marginals import Indicators, Marginal
from rlinfer.basis.variables.profile import Profile
from rlinfer.data import Sample, States
from rlinfer.data.states import Variable
from rlinfer.estimators.boosted.observations import Regressors

# Of a variable's levels, or of the actions, only so many of the commonest are told apart.
_MAX_LEVELS = 50
_MAX_LABELS = 8


@dataclass(frozen=True, eq=False)
class Inputs:
    """How one table's states and actions are written as numbers.

    Attributes
    ----------
    marginals : sequence of Marginal
        Each number's line, and the indicators of each category's levels.
    labels : sequence of int
        The codes of the commonest actions, from the commonest of all.
    action_means : array of shape (labels − 1 + doses,)
        The mean of each of the action's columns.
    counts_steps : bool
        Whether the states have a stage or a period.
    """

    marginals: Sequence[Marginal]
    labels: Sequence[int]
    action_means: Floats
    counts_steps: bool

    @classmethod
    def of(cls, sample: Sample) -> "Inputs":
        """Take the scales and the levels from a sample."""
        marginals = [_marginal(profile) for profile in profiles_of(sample).values()]
        counts = sample.summary.actions
        commonest = np.argsort(-counts, kind="stable")[:_MAX_LABELS]
        labels = commonest[counts[commonest] > 0].tolist()
        rows = sample.gather()
        means = _action_columns(labels, rows.action, rows.doses).mean(axis=0)
        return cls(marginals, labels, means, counts_steps=rows.states.step is not None)

    @property
    def variables(self) -> list[Variable]:
        """The variable behind each of the state's columns."""
        return [own.variable for own in self.marginals for _ in range(len(own))]

    def of_states(self, states: States) -> Regressors:
        """Return the variables, with any stage or period and any flags of availability."""
        state = np.vstack([marginal.evaluate(states) for marginal in self.marginals]).T
        flags = list(states.space.availability.values())
        if states.space.forced is not None:
            flags.append(states.space.forced.flag)
        setting = [states.columns.get(key, np.ones(len(states))) for key in flags]
        if self.counts_steps:
            setting.append(np.zeros(len(states)) if states.step is None else states.step)
        # A state that is not complete is in no transition, so any number will do for it.
        return Regressors(
            state=np.nan_to_num(state, posinf=0.0, neginf=0.0),
            setting=np.nan_to_num(np.reshape(setting, (len(setting), len(states))).T),
        )

    def with_action(self, regressors: Regressors, codes: Ints, doses: Floats) -> Regressors:
        """Add an action to each state's setting."""
        action = _action_columns(self.labels, codes, doses) - self.action_means
        return replace(regressors, setting=np.hstack([regressors.setting, action]))


def _marginal(profile: Profile) -> Marginal:
    if profile.variable.coding.kind != "labels":
        return profile.line()
    counts = np.bincount(profile.codes, minlength=len(profile.levels))
    commonest = profile.levels[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]]
    return Indicators(profile.variable, tuple(commonest.tolist()))


def _action_columns(labels: Sequence[int], codes: Ints, doses: Floats) -> Floats:
    """Return an indicator for each label but the first, and then the doses."""
    return np.hstack([codes[:, None] == np.array(labels[1:], dtype=int), doses])
