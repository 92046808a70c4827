"""The panel model's terms for slopes that differ between subjects.

A fixed effect takes out a subject's level. But a product of the state and the action still varies
within a subject by each one's mean times the other's change. So the basis would credit that product
with any trait that shows in one of them and alters the other's slope. These terms take the trait's
part, as the double-demeaned estimator does (Giesselmann and Schmidt-Catran, 2022).
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.states import OwnColumn
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.panel.effects import weights_of
from rlinfer.estimators.sieve.panel.terms import (
    Contrasts,
    Lines,
    linear_prediction,
    not_spanned,
    side_by_side,
)
from rlinfer.formula import Input
from rlinfer.linalg.interactions import products

# The rarer actions beyond so many have no terms.
_MAX_ACTIONS = 3


@dataclass(frozen=True, eq=False)
class Traits:
    """The action times the subject's mean state, and the state times the subject's mean action.

    Attributes
    ----------
    lines, contrasts
        The state and the action, as numeric columns.
    varying : ndarray
        The positions of the lines that vary within subjects.
    slopes : ndarray
        Predicts the means of those lines, and then of the contrasts, at a state with no subject.
    of_state, of_action : bool
        Whether there are terms for the mean state, and for the mean action.
    """

    lines: Lines
    contrasts: Contrasts
    varying: Ints
    slopes: Floats
    of_state: bool
    of_action: bool
    reads_policy: ClassVar[bool] = True

    @classmethod
    def of(cls, sample: Sample, of_state: bool, of_action: bool) -> "Traits":
        """Leave out the variables whose means the state determines, such as a subject's sex."""
        lines = Lines.of(sample)
        contrasts = Contrasts.of(sample, _MAX_ACTIONS)
        rows = sample.gather()
        now = lines.at(rows.states)[rows.current]
        mean_state = _subject_means(now, rows)[rows.subject]
        mean_action = _subject_means(contrasts.taken(rows), rows)[rows.subject]
        varying = not_spanned(np.hstack([now, mean_state]), given=now.shape[1])
        means = np.hstack([mean_state[:, varying], mean_action])
        slopes = linear_prediction(means, now, weights_of(rows))
        return cls(lines, contrasts, varying, slopes, of_state, of_action)

    @property
    def names(self) -> list[str]:
        """The name of each product."""
        variables = [self.lines.names[index - 1] for index in self.varying]
        pairs = [(action, name) for action in self.contrasts.names for name in variables]
        names = []
        if self.of_state:
            names += [f"action{action}:mean {name}" for action, name in pairs]
        if self.of_action:
            names += [f"mean action{action}:{name}" for action, name in pairs]
        return names

    @property
    def of_actions(self) -> Bools:
        """None of them, since each holds a state."""
        return np.zeros(len(self.names), dtype=bool)

    def carried(self, part: Any) -> Any:
        """Return a partition whose states carry their subjects' means, as a reference needs."""
        subject = np.zeros(len(part.states), dtype=int)
        subject[part.starts] = part.start_subject
        subject[part.current] = part.subject
        state = self.lines.at(part.states)[part.current][:, self.varying]
        means = _subject_means(np.hstack([state, self.contrasts.taken(part)]), part)
        own = means[np.maximum.accumulate(subject)]
        columns = {**part.states.columns, **dict(zip(self._keys, own.T, strict=True))}
        return replace(part, states=States(part.states.space, columns, len(part.states)))

    def here(self, chunk: Transitions) -> Floats:
        """Return the products at the action that was taken."""
        return self._products(chunk.states, chunk.current, self.contrasts.taken(chunk))

    def ahead(self, chunk: Transitions, features: Features) -> Floats:
        """Return the products at the next state, under the policy of the `features`."""
        return self.at(chunk.states, features.mean_action(chunk.states))[chunk.following]

    def at(self, states: States, action: Floats) -> Floats:
        """Return the products at some states, given the `Features.mean_action` in each."""
        return self._products(states, slice(None), self.contrasts.at(action))

    def _products(self, states: States, at: Ints | slice, action: Floats) -> Floats:
        mean_state, mean_action = np.hsplit(self._means(states)[at], [len(self.varying)])
        blocks = []
        if self.of_state:
            blocks.append(products(action, mean_state))
        if self.of_action:
            blocks.append(products(mean_action, self.lines.at(states)[at][:, self.varying]))
        return side_by_side(blocks, len(action))

    @property
    def _keys(self) -> list[Input]:
        count = self.slopes.shape[1]
        return [Input(OwnColumn(f"subject's mean {index}")) for index in range(count)]

    def _means(self, states: States) -> Floats:
        def means() -> Floats:
            values = self.lines.at(states) @ self.slopes
            for index, key in enumerate(self._keys):
                known = states.columns.get(key, np.nan)
                values[:, index] = np.where(np.isnan(known), values[:, index], known)
            return np.asarray(values)

        return states.cached(self, means)


def _subject_means(values: Floats, rows: Transitions) -> Floats:
    """Return a row for each of the ids, with NaN for one that has no transition."""
    columns = [np.ones(len(rows)), *values.T]
    sums = np.column_stack([np.bincount(rows.subject, x, len(rows.ids)) for x in columns])
    return np.asarray(sums[:, 1:] / np.where(sums[:, :1] > 0, sums[:, :1], np.nan))
