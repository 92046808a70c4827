"""The cross-fitted predictions of the reward, the later rewards and the action, in any state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis.logistic import logistic_coefficients
from rlinfer.data import Partition, States
from rlinfer.data.added_columns import with_columns
from rlinfer.data.states import CHUNK, OwnColumn
from rlinfer.estimators.boosted.folds import Folds
from rlinfer.estimators.boosted.inputs import Inputs
from rlinfer.estimators.boosted.observations import Observations, Regressors
from rlinfer.estimators.boosted.stack import Stack
from rlinfer.formula import Input


@dataclass(frozen=True)
class Chance:
    """A label's probability: a logistic function, with these `coefficients`, of a stack's parts.

    Without them it is the stack's own prediction, which was fitted to known probabilities.
    """

    stack: Stack
    coefficients: Floats | None

    @classmethod
    def calibrated(cls, stack: Stack, rows: Observations, is_taken: Bools) -> "Chance":
        """Regress the label's indicator on the cross-fitted predictions."""
        parts = np.array([np.ones(len(is_taken)), *stack.predict(rows.regressors, rows.fold)])
        weights = rows.weight / rows.weight.mean()
        prior = 1e-3 * np.eye(len(parts))
        found = logistic_coefficients(parts, is_taken, weights=weights, offset=0.0, prior=prior)
        return cls(stack, found)

    def predict(self, state: Regressors, fold: Ints) -> Floats:
        """Return the probability in each state."""
        linear, boosted = self.stack.predict(state, fold)
        if self.coefficients is None:
            return np.asarray((linear + boosted).clip(0, 1))
        return np.asarray(special.expit(self.coefficients @ [np.ones(len(fold)), linear, boosted]))


@dataclass(frozen=True, eq=False)
class Predictions:
    """The fitted stacks of one table. Whatever they could not predict is left out.

    A table's own states carry their predictions as columns, each from the models of its fold. Any
    other state gets the mean over the folds.

    Attributes
    ----------
    name : str
        It sets these predictions' columns apart from those of others.
    inputs, folds
        How states are written as numbers, and how the rows are divided.
    returns : mapping
        The stacks of "reward" and of "later rewards", given the state and the action.
    chances : mapping
        The probability of each label, by its code. Of two labels, only one has a model.
    doses : sequence of Stack
        The mean of each dose, given the state.
    spreads : array of shape (doses,)
        The standard deviation of each dose about that mean.
    """

    name: str
    inputs: Inputs
    folds: Folds
    returns: Mapping[str, Stack]
    chances: Mapping[int, Chance]
    doses: Sequence[Stack]
    spreads: Floats

    @property
    def predicts_action(self) -> bool:
        """Whether the state was seen to bear on the label or on a dose."""
        return bool(self.chances) or not all(stack.is_constant for stack in self.doses)

    def key(self, *words: object) -> Input:
        """Return the key of a prediction's column among the states'."""
        return Input(OwnColumn(" ".join(map(str, (self.name, *words)))))

    def column(self, states: States, *words: object) -> Floats:
        """Return one prediction in each state."""
        key = self.key(*words)
        if key in states.columns:
            return states.columns[key]
        unseen = np.full(len(states), -1)
        return states.cached(self, lambda: self._columns(states, unseen))[key]

    def of_fold(self, states: States, fold: int) -> States:
        """Return some states with the predictions of one fold's models."""
        return states.with_columns(self._columns(states, np.full(len(states), fold)))

    def carried(self, part: Partition) -> Partition:
        """Return a partition whose states have their predictions."""
        fold = self.folds.of_states(part)
        starts = range(0, len(fold), CHUNK)
        pieces = zip(part.states.chunks(), starts, strict=True)
        each = [self._columns(states, fold[start : start + CHUNK]) for states, start in pieces]
        keys = each[0] if each else ()
        return with_columns(part, {key: np.concatenate([own[key] for own in each]) for key in keys})

    @cached_property
    def with_chances(self) -> list[int]:
        """The labels whose probabilities are predicted."""
        is_pair = len(self.inputs.labels) == 2 and self.chances
        return list(self.inputs.labels if is_pair else self.chances)

    def _columns(self, states: States, fold: Ints) -> dict[Input, Floats]:
        state = self.inputs.of_states(states)
        columns = {}
        for label, chance in self.chances.items():
            columns[self.key("chance", label)] = chance.predict(state, fold)
        for label in set(self.with_chances) - set(self.chances):
            (other,) = self.chances
            columns[self.key("chance", label)] = 1 - columns[self.key("chance", other)]

        usual = np.zeros((len(states), len(self.doses)))
        for index, stack in enumerate(self.doses):
            linear, boosted = stack.predict(state, fold)
            usual[:, index] = columns[self.key("dose", index)] = linear + boosted
        for name, stack in self.returns.items():
            for label in self.inputs.labels:
                columns.update(self._of_return(name, stack, label, state, usual, fold))
        return columns

    def _of_return(
        self, name: str, stack: Stack, label: int, state: Regressors, usual: Floats, fold: Ints
    ) -> Iterator[tuple[Input, Floats]]:
        """Yield the trees' part of a return at the `usual` doses, and its slope in each dose.

        The lasso's part is left to the sieve, which has the same lines.
        """

        def at(doses: Floats) -> Floats:
            regressors = self.inputs.with_action(state, np.full(len(fold), label), doses)
            return stack.predict(regressors, fold)[1]

        yield self.key(name, label), at(usual)
        for index, step in enumerate(np.diag(self.spreads)):
            yield self.key(name, label, index), (at(usual + step) - at(usual - step)) / 2
