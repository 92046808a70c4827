"""What chooses a simulator's actions: its behavior, or a policy that steps in after it.

A policy may read the natural action, which is the one that the behavior would take in the same
state and after the same past. Among labels that need not be drawn, since the policy's probabilities
are the mean of its choices over the behavior's. A natural dose is drawn.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.acting.columns import Columns, as_columns
from rlinfer.acting.history import Row
from rlinfer.acting.schema import LABEL, action_columns
from rlinfer.arrays import Array, Floats, Ints
from rlinfer.data.actions import Actions
from rlinfer.data.states import States
from rlinfer.errors import RLInferError, counted, listed
from rlinfer.formula import Input
from rlinfer.policies import Policy, WeightedActions, draw_actions
from rlinfer.policies.natural import with_natural
from rlinfer.policies.odds import behavior_share, odds_in


@dataclass(frozen=True)
class Decisions:
    """The actions of n subjects.

    Attributes
    ----------
    codes : int array of shape (n,)
        The position of each one's label, which is 0 for an action that is only doses.
    doses : array of shape (n, doses)
        Their doses, of which there may be none.
    propensities : array of shape (n,), optional
        The probability that each action had, unless it has a dose.
    """

    codes: Ints
    doses: Floats
    propensities: Floats | None = None

    def as_columns(self, actions: Actions) -> Columns:
        """Return each part of the action under the name of its column."""
        columns = {dose.name: self.doses[:, at] for at, dose in enumerate(actions.doses)}
        if actions.has_labels:
            columns[LABEL] = actions.decode(self.codes)
        return columns


class Actor(ABC):
    """Chooses the actions on a simulator's rows."""

    @property
    def policies(self) -> list[tuple[Policy, int]]:
        """The policies that it follows, each with its first row, for a `History` to serve."""
        return []

    @property
    def settles_after(self) -> int:
        """The number of rows after which its choice no longer depends on the row's number."""
        return 0

    @abstractmethod
    def probabilities(self, row: Row) -> Floats:
        """Return each subject's probability of each label, where the action has no dose."""

    def draw(self, row: Row, rng: np.random.Generator) -> Decisions:
        """Draw the actions. Every actor of one simulator takes the same numbers from `rng`."""
        probabilities = self.probabilities(row)
        codes = draw_actions(WeightedActions(probabilities), rng)
        return Decisions(codes, np.zeros((len(row), 0)), probabilities[np.arange(len(row)), codes])


@dataclass(frozen=True)
class LabelBehavior(Actor):
    """A behavior that is a `function` from the states to probabilities, or else is uniform."""

    n_actions: int
    function: Callable[[Columns], Any] | None = None

    def probabilities(self, row: Row) -> Floats:
        """Return the function's probabilities, which are checked since it may be any function."""
        shape = (len(row), self.n_actions)
        if self.function is None:
            return np.full(shape, 1 / self.n_actions)
        probabilities = np.asarray(self.function(row.columns))
        if probabilities.shape != shape:
            raise RLInferError(
                f"`behavior` must return probabilities of shape (n, {self.n_actions}), one column "
                f"for each action, not {probabilities.shape}."
            )
        if row.number == 0 and not np.allclose(probabilities.sum(axis=1), 1):
            raise RLInferError(
                "`behavior` must return probabilities that sum to 1 in each row. Divide each "
                "row by its sum."
            )
        return probabilities


@dataclass(frozen=True)
class DoseBehavior(Actor):
    """A behavior that is a `function` of a generator and the states, which draws the doses."""

    actions: Actions
    function: Callable[[np.random.Generator, Columns], Any]

    def probabilities(self, row: Row) -> Floats:
        """Refuse, since a dose is drawn and has no probability."""
        raise no_probabilities_error(self.actions)

    def draw(self, row: Row, rng: np.random.Generator) -> Decisions:
        """Call the function, and check what it gives."""
        names = action_columns(self.actions)
        drawn = self.function(rng, row.columns)
        try:
            parts = as_columns({names[0]: drawn} if len(names) == 1 else drawn, len(row))
            doses = np.column_stack([parts[dose.name] for dose in self.actions.doses]).astype(float)
            labels = parts[LABEL] if self.actions.has_labels else None
        except (KeyError, TypeError, ValueError) as error:
            wanted = "an array" if len(names) == 1 else f"a dict of {listed(names)}, each"
            raise RLInferError(
                f"`behavior` must return {wanted} with a value for each subject, and a dose must "
                "be a number."
            ) from error
        if not np.isfinite(doses).all():
            raise RLInferError("`behavior` gave a missing or infinite dose. Give finite numbers.")
        if labels is None:
            return Decisions(np.zeros(len(row), dtype=int), doses)
        return Decisions(self.actions.encode(labels, "`behavior`"), doses)


@dataclass(frozen=True)
class PolicyActor(Actor):
    """Follows a `policy` from the row `start` on, and until then the `usual` actor.

    That actor also gives the natural action.
    """

    policy: Policy
    usual: Actor
    start: int = 0

    @property
    def policies(self) -> list[tuple[Policy, int]]:
        """The policy, and any that the usual actor follows if it is ever asked."""
        asks = self.start > 0 or self.policy.reads_natural
        return [(self.policy, self.start), *(self.usual.policies if asks else ())]

    @property
    def settles_after(self) -> int:
        """The rows before the policy's last rule, or the usual actor's."""
        return max(self.start + (self.policy.stages or 1) - 1, self.usual.settles_after)

    def rule_at(self, number: int) -> Policy | None:
        """Return the rule for a row, or None if the usual actor chooses there."""
        stage = number - self.start
        stages = self.policy.stages
        if stage < 0:
            return None
        if stages is not None and stage >= stages:
            raise RLInferError(
                f"The policy has rules for {counted(stages, 'stage')}, and the simulation goes "
                f"on. Give horizon={self.start + stages}, or a longer sequence."
            )
        rule = self.policy.at(stage)
        return None if rule.is_identity else rule

    def probabilities(self, row: Row) -> Floats:
        """Return the policy's probabilities, averaged over the natural action if it reads that."""
        rule = self.rule_at(row.number)
        if rule is None:
            return self.usual.probabilities(row)
        if not rule.reads_natural:
            return rule.probabilities(row.states)
        return over_natural_labels(rule, row.states, self.usual.probabilities(row))

    def draw(self, row: Row, rng: np.random.Generator) -> Decisions:
        """Draw the actions. A natural dose is drawn for every policy, to keep `rng` in step."""
        if not row.states.space.actions.doses:
            return super().draw(row, rng)
        natural = self.usual.draw(row, rng)
        rule = self.rule_at(row.number)
        if rule is None:
            return natural
        chosen = in_place_of(rule, row.states, natural.codes, natural.doses)
        assert chosen.doses is not None
        # The policy's own chance comes from another stream, so that it takes nothing from `rng`.
        own_rng = np.random.default_rng(copy.deepcopy(rng).integers(2**63))
        picked = np.arange(len(row)), draw_actions(WeightedActions(chosen.weights), own_rng)
        return Decisions(chosen.actions[picked].astype(int), chosen.doses[picked])


def over_natural_labels(rule: Policy, states: States, behavior: Floats) -> Floats:
    """Return a rule's probabilities, if the natural label has those of the `behavior`."""
    n_actions = behavior.shape[1]
    if odds_in(rule):
        shares = {behavior_share(code): behavior[:, code] for code in range(n_actions)}
        states = states.with_columns(shares)
    probabilities = np.zeros(behavior.shape)
    for code in range(n_actions):
        # A rule need not be defined for an action that the behavior never takes.
        possible = np.flatnonzero(behavior[:, code] > 0)
        if len(possible):
            natural = np.full(len(possible), code)
            chosen = in_place_of(rule, states.take(possible), natural, np.zeros((len(natural), 0)))
            probabilities[possible] += behavior[possible, code, None] * chosen.by_code(n_actions)
    # Weights of either sign leave rounding error where the probability is 0.
    return np.maximum(probabilities, 0.0)


def in_place_of(rule: Policy, states: States, codes: Array, doses: Floats) -> WeightedActions:
    """Return what a rule chooses where the natural actions have these `codes` and `doses`."""
    return rule.choose(with_actions(states, codes, doses), codes.astype(float))


def with_actions(states: States, codes: Array, doses: Floats) -> States:
    """Return the states with these natural actions, in which NaN is one that is not known.

    An action with doses is also written out in any columns that the space has for its parts.
    """
    states = with_natural(states, codes.astype(float)).with_doses(doses)
    columns = {}
    for part in states.space.actions.parts:
        key = Input(part.name)
        coding = states.space.codings.get(key)
        if coding is not None and part.doses:
            columns[key] = states.columns[part.doses[0].key]
        elif coding is not None:
            coded = np.append(coding.encode(pd.Series(list(part.labels))), np.nan)
            columns[key] = coded[np.nan_to_num(codes, nan=-1).astype(int)]
    return states.with_columns(columns)


def no_probabilities_error(actions: Actions) -> RLInferError:
    """Return the error for asking a simulator for the probability of a dose."""
    return RLInferError(
        f"The action `{actions.name}` has a dose, which is drawn and has no probability. The "
        "default method needs none: simulate a table without `propensity`, and fit that."
    )
