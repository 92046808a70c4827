"""The terms that a table's predictions add to the sieve.

The estimate's weights balance every function in the sieve, and its Q-function is a combination of
them. So the predicted returns put what the trees found into Q, and the inverse of the predicted
propensity lets the weights be the true ones. The bias is the product of what both still lack.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.basis import Sieve, SplineBasis
from rlinfer.basis.automatic import ROWS_FOR_A_FUNCTION
from rlinfer.data import Sample, States
from rlinfer.estimators.boosted.predictions import Predictions

# The inverse propensity is level below this quantile among an action's own rows. Otherwise a few
# rows would settle its slope, and that would be carried to states in which nobody took the action.
_FLOOR_QUANTILE = 0.05
_LEAST_FLOOR = 1e-6


@dataclass(frozen=True, eq=False)
class Functions:
    """The functions that the `predictions` give the sieve of one `label`, or that of V if None.

    The label's propensity is inverted only above the `floor`.
    """

    predictions: Predictions
    label: int | None
    floor: float = 1.0

    def named(self, states: States) -> Iterator[tuple[str, Floats]]:
        """Yield the name of each function, and its value in each state."""
        if self.label is None:
            yield from self._of_state(states)
            return
        predictions = self.predictions
        if self.label not in predictions.inputs.labels:
            # A rare action has the returns of the commonest, as it had in the trees.
            yield from replace(self, label=predictions.inputs.labels[0])._returns(states)
            return
        yield from self._returns(states)
        if self.label in predictions.with_chances:
            chance = predictions.column(states, "chance", self.label)
            yield "propensity", chance
            yield "1 / propensity", self.floor / np.maximum(chance, self.floor)
        for name, usual, surprise in self._doses(states):
            yield f"usual {name}", usual
            yield f"usual {name}²", np.square(usual)
            yield f"usual {name}:{name}", usual * surprise

    def _returns(self, states: States) -> Iterator[tuple[str, Floats]]:
        for name in self.predictions.returns:
            yield name, self.predictions.column(states, name, self.label)
            for index, (dose, _, surprise) in enumerate(self._doses(states)):
                slope = self.predictions.column(states, name, self.label, index)
                yield f"{name}:{dose}", slope * surprise

    def _doses(self, states: States) -> Iterator[tuple[str, Floats, Floats]]:
        """Yield each dose's name, its usual size, and how far it is from that, in its spread."""
        predictions = self.predictions
        means = predictions.inputs.action_means[len(predictions.inputs.labels) - 1 :]
        for index, dose in enumerate(states.space.actions.doses):
            usual = predictions.column(states, "dose", index)
            spread = predictions.spreads[index]
            surprise = np.nan_to_num(states.doses[:, index] - usual)
            varies = not predictions.doses[index].is_constant
            yield dose.name, varies * (usual - means[index]) / spread, surprise / spread

    def _of_state(self, states: States) -> Iterator[tuple[str, Floats]]:
        """Yield what predicts the behavior's returns and its actions."""
        predictions = self.predictions
        for name in predictions.returns:
            each = [predictions.column(states, name, label) for label in predictions.inputs.labels]
            yield name, np.mean(each, axis=0)
        for label in predictions.chances:
            yield f"propensity {label}", predictions.column(states, "chance", label)
        for name, usual, _ in self._doses(states):
            yield f"usual {name}", usual


@dataclass(frozen=True, eq=False)
class LearnedTerms:
    """The `kept` ones among some `functions`, in each of the `stages`.

    Attributes
    ----------
    kept : bool array of shape (stages, functions)
        Whether a stage has that function. A table that was not read by stage has one stage.
    words : sequence of str
        The name of each function.
    """

    functions: Functions
    kept: Bools
    words: Sequence[str]

    @classmethod
    def of(cls, functions: Functions, states: States, scale: float) -> "LearnedTerms":
        """Keep the functions that vary in some `states`, as far as `scale` times as many bear."""
        named = dict(functions.named(states))
        values = np.array(list(named.values())).reshape(len(named), len(states))
        kept = np.zeros((max(states.space.stages, 1), len(named)), dtype=bool)
        for stage in np.unique(states.stage):
            own = values[:, states.stage == stage]
            varies = np.ptp(own, axis=1) > 1e-9 * np.abs(own).max(axis=1)
            room = scale * own.shape[1] / ROWS_FOR_A_FUNCTION - 1
            kept[stage] = varies & (np.cumsum(varies) <= room)
        return cls(functions, kept, list(named))

    def of_others(self, predictions: Predictions) -> "LearnedTerms":
        """Return the same functions of other predictions."""
        return replace(self, functions=replace(self.functions, predictions=predictions))

    @cached_property
    def names(self) -> list[str]:
        """The name of each coefficient."""
        has_stages = len(self.kept) > 1
        return [
            f"{f'stage {stage + 1}:' if has_stages else ''}trees({self.words[index]})"
            for stage, index in np.argwhere(self.kept)
        ]

    def __len__(self) -> int:
        return len(self.names)

    def evaluate(self, states: States) -> Floats:
        """Return the functions as an array of shape (functions, states)."""
        values = np.array([column for _, column in self.functions.named(states)])
        stages, indices = np.nonzero(self.kept)
        return np.asarray(values[indices] * (states.stage == stages[:, None]))


def with_learned_terms(
    basis: SplineBasis, sample: Sample, predictions: Predictions, like: Predictions
) -> SplineBasis:
    """Add the terms of some `predictions` to each sieve, in place of any that it has.

    They are those of the predictions that they are `like`, as far as the sample's rows bear them.
    """

    def own_terms() -> list[LearnedTerms]:
        usual = sample.cached(like, lambda: _terms(sample, like))
        return [own.of_others(predictions) for own in usual]

    *by_action, pooled = sample.cached((predictions, like), own_terms)
    return replace(
        basis,
        by_action=tuple(map(_adding, basis.by_action, by_action)),
        pooled=_adding(basis.pooled, pooled),
    )


def predictions_in(basis: SplineBasis) -> set[Predictions]:
    """Return the predictions whose terms a basis has."""
    added = (own for sieve in (*basis.by_action, basis.pooled) for own in sieve.added)
    return {own.functions.predictions for own in added if isinstance(own, LearnedTerms)}


def _terms(sample: Sample, predictions: Predictions) -> list[LearnedTerms]:
    """Return those of each action, and then those of V."""
    rows = sample.gather()
    scale = len(sample) / len(rows)
    terms = []
    for label in range(len(sample.space.actions)):
        states = rows.states.take(rows.current[rows.action == label])
        functions = Functions(predictions, label)
        if label in predictions.with_chances and len(states):
            floor = np.quantile(predictions.column(states, "chance", label), _FLOOR_QUANTILE)
            functions = replace(functions, floor=max(float(floor), _LEAST_FLOOR))
        terms.append(LearnedTerms.of(functions, states, scale))
    return [*terms, LearnedTerms.of(Functions(predictions, label=None), rows.here, scale)]


def _adding(sieve: Sieve, terms: LearnedTerms) -> Sieve:
    others = [own for own in sieve.added if not isinstance(own, LearnedTerms)]
    return replace(sieve, added=(*others, terms) if len(terms) else tuple(others))
