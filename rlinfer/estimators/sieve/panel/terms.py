"""The linear terms that the panel model adds to Q, beside the basis.

They describe a subject, and not its state. So where they are not known, as on a subject's first row
or at a state that the user gives, they take their linear prediction from the state, unless the
first rows show what came before them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.basis.doses.planner import DoseProfile, dose_profiles
from rlinfer.basis.sizing import profiles_of
from rlinfer.basis.variables.marginals import Marginal
from rlinfer.basis.variables.scales import Scale
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.added_columns import with_columns
from rlinfer.data.groupings import Grouping
from rlinfer.data.runs import traced
from rlinfer.data.states import OwnColumn
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.panel.effects import weights_of
from rlinfer.formula import Input
from rlinfer.policies.base import certain
from rlinfer.policies.natural import natural_actions

# Variables with more levels than this have no terms, and nor have the rarer actions beyond so many.
_MAX_LEVELS = 10
# The sum of the earlier actions keeps at most this share at each step, and spans about three.
_EARLIER_ACTIONS = 2 / 3
# The functions, with the constant, of the spline through which an earlier dose acts.
_DOSE_DF = 4
_REDUNDANT = 1e-8
_HAS_PAST = Input(OwnColumn("has a past"))


class Terms(Protocol):
    """Some columns of ξ and of U(x). Unless `reads_policy`, all policies have the same."""

    reads_policy: ClassVar[bool]

    @property
    def names(self) -> list[str]:
        """The name of each term, for a table of coefficients."""

    @property
    def of_actions(self) -> Bools:
        """Which of the terms are of the actions alone."""

    def here(self, chunk: Transitions) -> Floats:
        """Return them at each transition's state and action."""

    def ahead(self, chunk: Transitions, features: Features) -> Floats:
        """Return them at each transition's next state, under the policy of the `features`."""

    def at(self, states: States, action: Floats) -> Floats:
        """Return them at some states, given the `Features.mean_action` in each."""


@dataclass(frozen=True)
class Lines:
    """A line in each numeric state variable, and indicators of the levels of the others."""

    marginals: tuple[Marginal, ...]

    @classmethod
    def of(cls, sample: Sample) -> "Lines":
        """Take the sample's state variables, but for those with many levels."""
        marginals: list[Marginal] = []
        for profile in profiles_of(sample).values():
            if profile.variable.levels is None:
                marginals.append(profile.plain_line())
            elif len(profile.levels) <= _MAX_LEVELS:
                marginals.append(profile.indicators())
        return cls(tuple(marginals))

    @property
    def names(self) -> list[str]:
        """The name of each line or indicator, without the constant."""
        return [name for marginal in self.marginals for name in marginal.names]

    def at(self, states: States) -> Floats:
        """Return a row for each state, with the constant first."""
        values = [marginal.evaluate(states) for marginal in self.marginals]
        return np.vstack([np.ones(len(states)), *values]).T

    def now(self, rows: Transitions) -> Floats:
        """Return a row for each transition's own state."""
        return self.at(rows.states).T.take(rows.current, axis=1).T


@dataclass(frozen=True)
class Contrasts:
    """The action as numeric columns, each less its `rates` or mean in the data.

    They are each of the `doses` on its scale, and then the indicators of some `actions`' labels.
    Any `curves` of the doses come last. Those have no value `at` a mean action.
    """

    doses: tuple[Scale, ...]
    actions: Ints
    rates: Floats
    names: list[str]
    curves: tuple[Marginal, ...] = ()

    @classmethod
    def of(cls, sample: Sample, most: int = _MAX_LEVELS) -> "Contrasts":
        """Take the doses, and the `most` commonest labels after the first, which is their base."""
        rows = sample.gather()
        counts = np.bincount(rows.action, weights_of(rows)[:, 0], len(sample.space.actions))
        actions = np.argsort(-counts, kind="stable")[1 : most + 1]
        doses = tuple(_scale_of(profile) for profile in dose_profiles(sample))
        means = [
            np.average(scale.read(rows.states)[rows.current], weights=weights_of(rows)[:, 0])
            for scale in doses
        ]
        names = [f"[{scale.variable.name}]" for scale in doses]
        names += [f"[{sample.space.actions.labels[action]}]" for action in actions]
        return cls(doses, actions, np.append(means, counts[actions] / counts.sum()), names)

    @classmethod
    def none(cls) -> "Contrasts":
        """Return no columns at all."""
        return cls((), np.zeros(0, dtype=int), np.zeros(0), [])

    def with_curves(self, sample: Sample) -> "Contrasts":
        """Add a spline in each dose, since an effect that rises and falls may have no slope."""
        if not self.doses:
            return self
        rows = sample.gather()
        curves = tuple(profile.curve(_DOSE_DF) for profile in dose_profiles(sample))
        values = np.vstack([curve.evaluate(rows.here) for curve in curves])
        rates = np.append(self.rates, np.average(values, axis=1, weights=weights_of(rows)[:, 0]))
        names = self.names + [f"[{name}]" for curve in curves for name in curve.names]
        return replace(self, rates=rates, names=names, curves=curves)

    def taken(self, chunk: Transitions) -> Floats:
        """Return the columns at each transition's action."""
        curves = [curve.evaluate(chunk.here).T for curve in self.curves]
        return self._columns(chunk.action[:, None] == self.actions, chunk.doses, *curves)

    def natural(self, states: States) -> Floats:
        """Return the columns at each state's natural action. They mean nothing if it is unseen."""
        indicators = natural_actions(states)[:, None] == self.actions
        curves = [curve.evaluate(states).T for curve in self.curves]
        return self._columns(indicators, states.doses, *curves)

    def at(self, action: Floats) -> Floats:
        """Return the columns at a mean `action`: each label's probability, and then each dose."""
        labels = action.shape[1] - len(self.doses)
        return self._columns(action[:, self.actions], action[:, labels:])

    def _columns(self, indicators: Array, doses: Floats, *curves: Floats) -> Floats:
        scaled = [scale.apply(dose) for scale, dose in zip(self.doses, doses.T, strict=False)]
        return np.asarray(np.column_stack([*scaled, indicators, *curves]) - self.rates)


@dataclass(frozen=True, eq=False)
class LaggedTerms:
    """The last state, the last action and a decaying sum of the actions, the same for all actions.

    The eligibility trace credits an action with the rewards that were seen to follow it. These
    terms carry its effect past the end of follow-up, where the state alone would decide how long it
    lasts. Only those that are `kept` are used, and `slopes` predicts them from the state's `lines`.
    With `knows_start`, the action before a first row or a given state was the contrasts' zero.
    """

    lines: Lines
    contrasts: Contrasts
    decay: float
    kept: Ints
    slopes: Floats
    knows_start: bool = False
    reads_policy: ClassVar[bool] = False

    @classmethod
    def of(
        cls, sample: Sample, contrasts: Contrasts, decay: float, groupings: Sequence[Grouping]
    ) -> "LaggedTerms":
        """Look no further back than the trace's `decay` does.

        Leave out the terms that the state and the absorbed `groupings` determine, such as the lag
        of a clock or of the weather. Only the first rows would be left to tell their coefficients.
        """
        decay = min(decay, _EARLIER_ACTIONS)
        contrasts = contrasts.with_curves(sample)
        lines = Lines.of(sample)
        rows = sample.gather()
        following = np.flatnonzero(rows.follows)
        earlier = _steps(lines, contrasts, decay, rows)[following - 1]
        now = lines.now(rows)[following]
        slopes = linear_prediction(earlier, now, weights_of(rows)[following])
        both = side_by_side([now, earlier], len(now))
        for grouping in groupings:
            groups = grouping.of_rows(rows)[following]
            counts = np.bincount(groups).clip(min=1)
            for column in both.T:
                column -= (np.bincount(groups, column) / counts)[groups]
        kept = not_spanned(both, given=now.shape[1])
        return cls(lines, contrasts, decay, kept, slopes[:, kept])

    def starting_from(self, action: Floats, sample: Sample) -> "LaggedTerms":
        """Take an `action`, as the contrasts give it, to have gone before every first row."""
        contrasts = replace(self.contrasts, rates=self.contrasts.rates + action)
        rows = sample.gather()
        following = np.flatnonzero(rows.follows)
        earlier = _steps(self.lines, contrasts, self.decay, rows)[following - 1]
        now = self.lines.now(rows)[following]
        slopes = linear_prediction(earlier[:, self.kept], now, weights_of(rows)[following])
        return replace(self, contrasts=contrasts, slopes=slopes, knows_start=True)

    @staticmethod
    def carried(part: Any) -> Any:
        """Return a partition whose states tell if they have a past, as a pooled reference needs."""
        has_past = np.ones(len(part.states))
        has_past[part.starts] = 0.0
        return with_columns(part, {_HAS_PAST: has_past})

    @property
    def names(self) -> list[str]:
        """The name of each term that is kept."""
        names = [f"last {name}" for name in self.lines.names]
        names += [f"last action{name}" for name in self.contrasts.names]
        names += [f"earlier actions{name}" for name in self.contrasts.names]
        return [names[index] for index in self.kept]

    @property
    def of_actions(self) -> Bools:
        """Which of the terms are of the actions alone."""
        return self.kept >= len(self.lines.names)

    def here(self, chunk: Transitions) -> Floats:
        """Return what the row before left, or its prediction where there is no such row."""

        def before() -> Floats:
            values = np.roll(self._after(chunk), 1, axis=0)
            first = np.flatnonzero(~chunk.follows)
            values[first] = self._predicted(chunk.states.take(chunk.current[first]))
            return values

        return chunk.cached((self, "here"), before)

    def ahead(self, chunk: Transitions, features: Features) -> Floats:
        """Return what each transition leaves for the next, whatever the policy."""
        return self._after(chunk)

    def at(self, states: States, action: Floats) -> Floats:
        """Return the terms' prediction from each state, whatever the action."""
        return self._predicted(states)

    def _after(self, chunk: Transitions) -> Floats:
        def after() -> Floats:
            return _steps(self.lines, self.contrasts, self.decay, chunk).T[self.kept].T

        return chunk.cached(self, after)

    def _predicted(self, states: States) -> Floats:
        def predicted() -> Floats:
            values = self.lines.at(states) @ self.slopes
            if self.knows_start:
                has_past = states.columns.get(_HAS_PAST, np.zeros(len(states)))
                values[:, self.of_actions] *= has_past[:, None]
            return np.asarray(values)

        return states.cached(self, predicted)


def at_action(terms: Sequence[Terms], states: States, action: int) -> Floats:
    """Return all the terms at some states, where one label is taken with their own doses."""
    label = certain(np.full(len(states), action), len(states.space.actions))
    taken = np.hstack([label, states.doses])
    return side_by_side([item.at(states, taken) for item in terms], len(states))


def side_by_side(blocks: Sequence[Floats], rows: int) -> Floats:
    """Join blocks of columns, of which there may be none."""
    if len(blocks) == 1:
        return blocks[0]
    # Arithmetic on a few columns is several times quicker if each of them lies together.
    joined = np.empty((rows, sum(block.shape[1] for block in blocks)), order="F")
    return np.concatenate(blocks, axis=1, out=joined) if blocks else joined


def _scale_of(dose: DoseProfile) -> Scale:
    """Return the dose's own line, on which a code such as 999 is held at a fence."""
    return replace(Scale.guarded(dose.variable, dose.ordered), compressed=False)


def _steps(lines: Lines, contrasts: Contrasts, decay: float, rows: Transitions) -> Floats:
    """Return what each transition leaves for the next, as the lagged terms."""
    state = lines.now(rows)[:, 1:]
    action = contrasts.taken(rows)
    return side_by_side([state, action, traced(action, decay * rows.follows)], len(rows))


def linear_prediction(outcomes: Floats, predictors: Floats, weights: Floats) -> Floats:
    """Return the slopes of the weighted least-squares fit."""
    root = np.sqrt(weights)
    return np.asarray(np.linalg.lstsq(root * predictors, root * outcomes, rcond=None)[0])


def not_spanned(columns: Floats, given: int) -> Ints:
    """Return the positions, after the `given` ones, of columns that earlier ones do not span."""
    gram = columns.T @ columns / max(len(columns), 1)
    kept = []
    for index in range(len(gram)):
        if gram[index, index] > _REDUNDANT:
            kept.append(index)
            gram = gram - np.outer(gram[index], gram[index]) / gram[index, index]
    return np.array([index - given for index in kept if index >= given], dtype=int)
