"""Learning a table's predictions: which regressions there are, and on which rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.data import Sample, Transitions
from rlinfer.data.states import Variable
from rlinfer.data.subject_order import gather_anonymously
from rlinfer.estimators.boosted.folds import Folds
from rlinfer.estimators.boosted.inputs import Inputs
from rlinfer.estimators.boosted.observations import Observations, Regressors
from rlinfer.estimators.boosted.outcomes import Within, later_rewards
from rlinfer.estimators.boosted.predictions import Chance, Predictions
from rlinfer.estimators.boosted.shortlist import LEADING, Shortlist
from rlinfer.estimators.boosted.stack import Stack
from rlinfer.estimators.sieve import Effects

# The models learn from at most so many rows, and from at most so many numbers in all.
_MAX_ROWS = 100_000
_MAX_NUMBERS = 6_000_000

KnownShares = Callable[[Transitions], Floats]
"""Gives the behavior's probability of each action in each transition."""


@dataclass(frozen=True)
class Learned:
    """The `predictions`, and the `leading` variables.

    There are also predictions `on_half` as many rows, if the trees' errors can bias an estimate.
    """

    predictions: Predictions
    on_half: Predictions | None
    leading: frozenset[Variable]


class Training:
    """The regressions from which a table's predictions are learned.

    Parameters
    ----------
    sample : Sample
        The transitions, with their discounts.
    effects : Effects
        The fixed effects, which the predictions are to leave alone.
    has_future : bool
        Whether later rewards count.
    seed : int
        It draws the folds.
    known : callable, optional
        The behavior's probabilities, if they were given.
    """

    def __init__(
        self,
        sample: Sample,
        effects: Effects,
        has_future: bool,
        seed: int,
        known: KnownShares | None = None,
    ) -> None:
        self.inputs = Inputs.of(sample)
        self.folds = Folds.of(sample, seed)
        most = min(_MAX_ROWS, _MAX_NUMBERS // len(self.inputs.variables))
        self.rows = rows = gather_anonymously(sample, most)
        self.fold = self.folds.of_renamed(rows, rows.ids)
        self.within = Within(effects, rows)
        self.is_known = known is not None

        self.state = state = self.inputs.of_states(rows.here)
        with_action = self.inputs.with_action(state, rows.action, rows.doses)
        self.returns = {"reward": self._net(with_action, rows.reward)}
        if has_future:
            self.returns["later rewards"] = self._net(with_action, *later_rewards(rows))
        self.doses = [self._net(state, taken) for taken in rows.doses.T]

        labels = self.inputs.labels
        labels = labels if len(labels) > 2 else labels[1:]
        if known is None:
            self.labels = {own: self._net(state, 1.0 * (rows.action == own)) for own in labels}
        else:
            shares = known(rows)
            self.labels = {own: self._observations(state, shares[:, own]) for own in labels}

    def learn(self) -> Learned:
        """Screen the variables, and fit every stack."""
        regressions = [*self.returns.values(), *self.labels.values(), *self.doses]
        shortlist = Shortlist.of(regressions, self.state.state)

        def stack_of(rows: Observations) -> Stack:
            return Stack.fit(shortlist, rows, self.folds.count)

        returns = {name: stack_of(rows) for name, rows in self.returns.items()}
        labels = {label: stack_of(rows) for label, rows in self.labels.items()}
        doses = list(map(stack_of, self.doses))
        whole = Predictions(
            name="trees",
            inputs=self.inputs,
            folds=self.folds,
            returns={name: stack for name, stack in returns.items() if stack.trees},
            chances=self._chances(labels),
            doses=doses,
            spreads=np.array(list(map(_spread, doses, self.doses))),
        )
        variables = self.inputs.variables
        leading = dict.fromkeys(variables[column] for column in shortlist.ranked)
        return Learned(whole, self._on_half(whole), frozenset(list(leading)[:LEADING]))

    def _on_half(self, whole: Predictions) -> Predictions | None:
        """Fit the same stacks to half as many rows.

        The bias is a product of the errors in the returns and in the action. So there is no need
        if the sieve has the returns already, or if the choice of action is known or is random.
        """
        if self.is_known or not (whole.returns and whole.predicts_action):
            return None
        returns = {name: own.on_half(self.returns[name]) for name, own in whole.returns.items()}
        doses = [stack.on_half(rows) for stack, rows in zip(whole.doses, self.doses, strict=True)]
        stacks = {key: own.stack.on_half(self.labels[key]) for key, own in whole.chances.items()}
        chances = self._chances(stacks)
        return replace(whole, name="trees on half", returns=returns, doses=doses, chances=chances)

    def _chances(self, stacks: dict[int, Stack]) -> dict[int, Chance]:
        """Return the probability of each label that the state bears on."""
        chances = {}
        for label, stack in stacks.items():
            rows = self.labels[label]
            if self.is_known and np.ptp(rows.outcome) > 0:
                chances[label] = Chance(stack, coefficients=None)
            elif not stack.is_constant:
                chances[label] = Chance.calibrated(stack, rows, self.rows.action == label)
        return chances

    def _observations(self, regressors: Regressors, outcome: Floats) -> Observations:
        return Observations(regressors, outcome, self.rows.row_weights, self.fold)

    def _net(
        self, regressors: Regressors, outcome: Floats, is_seen: Bools | None = None
    ) -> Observations:
        """Return the rows on which an outcome `is_seen`, with its fixed effects taken out."""
        rows = self._observations(regressors, outcome)
        if is_seen is None:
            is_seen = np.ones(len(outcome), dtype=bool)
        else:
            rows = rows.take(is_seen)
        return replace(rows, outcome=self.within.net(rows.outcome, rows.regressors, is_seen))


def _spread(stack: Stack, rows: Observations) -> float:
    """Return the standard deviation of a stack's residuals, or 1 if it has none."""
    linear, boosted = stack.predict(rows.regressors, rows.fold)
    return float(np.std(rows.outcome - linear - boosted)) or 1.0
