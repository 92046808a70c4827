"""A tree and a linear score as policies, each with its words and its expression."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data.states import States, StateSpace
from rlinfer.formula import Input
from rlinfer.learners.rules.linear_search import linear_actions, linear_indices
from rlinfer.learners.rules.terms import (
    Answer,
    RuleTerm,
    column_variable,
    columns_of,
    in_words,
    number_text,
    plain_label,
)
from rlinfer.learners.rules.tree_search import Split, tree_actions
from rlinfer.policies.base import Policy, certain
from rlinfer.policies.kinds import Constant, Mixture


class Leaf(NamedTuple):
    """One way through a rule, and the action at its end.

    Attributes
    ----------
    conditions : tuple of str
        The answers on the way, in words.
    when : str
        The same conditions as one phrase.
    action : int
        The action's code.
    inside : array of shape (states,)
        Whether each state meets the conditions.
    """

    conditions: tuple[str, ...]
    when: str
    action: int
    inside: Bools


@dataclass(frozen=True, eq=False)
class ReadableRule(Policy):
    """A deterministic policy that can be said in words and written as an expression.

    Attributes
    ----------
    home : StateSpace
        The space that it was learned on.
    terms : tuple of RuleTerm
        The numbers that it reads from a state.
    """

    name = "rule"
    home: StateSpace
    terms: tuple[RuleTerm, ...]

    @abstractmethod
    def actions(self, columns: Floats, allowed: Bools) -> Ints:
        """Return each state's action.

        `columns` has the shape (terms, states), and `allowed` the shape (actions, states).
        """

    @abstractmethod
    def leaves(self, states: States) -> Iterator[Leaf]:
        """Yield the rule's leaves, as they are where every action is available."""

    @property
    @abstractmethod
    def expression(self) -> str:
        """Text that gives the same actions. A constant is its label, as Python writes it."""

    @property
    @abstractmethod
    def _next_best(self) -> str:
        """How it chooses among the actions that are left, in words."""

    @property
    def fallback(self) -> str:
        """What is done where the rule's action is unavailable, in words."""
        return self._next_best if self._availability else "the one that is available"

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The columns behind its terms, and those that say which actions are available."""
        read = [key for term in self.terms for key in term.variable.expression.inputs]
        return tuple(dict.fromkeys([*read, *self.home.availability.values()]))

    def propose(self, states: States) -> Floats:
        """Put all the probability on the rule's action."""
        actions = self.actions(columns_of(self.terms, states), allowed_actions(states))
        return certain(actions, len(self.home.actions))

    def _label(self, action: int) -> str:
        return repr(plain_label(self.home.actions.labels[action]))

    @property
    def _availability(self) -> dict[int, str]:
        """The written condition under which each restricted action is available.

        It is empty if a restriction always leaves just one action, which any policy then takes.
        """
        flags = self.home.availability
        size = len(self.home.actions)
        one_flag_restricts_all_but_one = len(flags) == size - 1 and len(set(flags.values())) == 1
        if size == 2 or one_flag_restricts_all_but_one:
            return {}
        return {
            action: column_variable(key, self.home).expression.written
            for action, key in flags.items()
        }


@dataclass(frozen=True, eq=False)
class TreeRule(ReadableRule):
    """A decision tree as a policy.

    Attributes
    ----------
    root : Split or int
        The tree, whose columns are positions in `terms`.
    preference : tuple of int
        All the actions, from best to worst. An unavailable action gives way to the first
        available one.
    """

    root: Split | int
    preference: tuple[int, ...]

    def actions(self, columns: Floats, allowed: Bools) -> Ints:
        """Return the action of each state's leaf, or the preferred one that is available."""
        wanted = tree_actions(self.root, columns)
        is_allowed = allowed[wanted, np.arange(len(wanted))]
        return np.where(is_allowed, wanted, first_allowed(allowed, self.preference))

    def leaves(self, states: States) -> Iterator[Leaf]:
        """Yield the leaves, with the high side of each split first."""

        def below(node: Split | int, answers: tuple[Answer, ...], inside: Bools) -> Iterator[Leaf]:
            if not isinstance(node, Split):
                conditions = tuple(answer.words for answer in answers)
                yield Leaf(conditions, in_words(answers), node, inside)
                return
            term = self.terms[node.column]
            is_above = term.values(states) > node.threshold
            yes = Answer(term, node.threshold, is_above=True)
            no = Answer(term, node.threshold, is_above=False)
            yield from below(node.high, (*answers, yes), inside & is_above)
            yield from below(node.low, (*answers, no), inside & ~is_above)

        return below(self.root, (), np.ones(len(states), dtype=bool))

    @property
    def expression(self) -> str:
        """The tree as nested conditional expressions."""
        return self._written(self.root, is_nested=False)

    @property
    def _next_best(self) -> str:
        labels = ", ".join(str(self.home.actions.labels[action]) for action in self.preference)
        return f"the first available one of {labels}"

    def _written(self, node: Split | int, is_nested: bool) -> str:
        if not isinstance(node, Split):
            others = [action for action in self.preference if action != node]
            return self._first_available([node, *others])
        condition = self.terms[node.column].above(node.threshold, self.home)
        high = self._written(node.high, is_nested=True)
        low = self._written(node.low, is_nested=True)
        text = f"{high} if {condition} else {low}"
        return f"({text})" if is_nested else text

    def _first_available(self, actions: Sequence[int]) -> str:
        """Write the choice of the first of these actions that is available."""
        conditions = self._availability
        text = ""
        for action in actions:
            if action not in conditions or action == actions[-1]:
                break
            text += f"{self._label(action)} if {conditions[action]} else "
        return f"({text}{self._label(action)})" if text else self._label(action)


@dataclass(frozen=True, eq=False)
class ScoreRule(ReadableRule):
    """A linear rule as a policy: it takes the available action with the highest linear score.

    Attributes
    ----------
    coefficients : array of shape (actions, 1 + terms)
        Each action's intercept and slopes. Those of the first action are zero.
    """

    coefficients: Floats

    def actions(self, columns: Floats, allowed: Bools) -> Ints:
        """Return the available action with the highest score in each state."""
        return linear_actions(self.coefficients, columns, allowed)

    def leaves(self, states: States) -> Iterator[Leaf]:
        """Yield a leaf for each action, or a single one if the rule is constant."""
        if not self.terms:
            everywhere = np.ones(len(states), dtype=bool)
            yield Leaf((), "", int(self.coefficients.argmax()), everywhere)
            return
        names = [f"[{term.words(0, True)}]" if term.codes else term.name for term in self.terms]
        scores = [_written_sum(row, names) for row in self.coefficients]
        if len(scores) == 2:
            conditions = [f"{scores[1]} <= 0", f"{scores[1]} > 0"]
        else:
            conditions = [f"the score {score} is the highest" for score in scores]
        highest = linear_indices(self.coefficients, columns_of(self.terms, states)).argmax(axis=0)
        for action, condition in enumerate(conditions):
            yield Leaf((condition,), condition, action, highest == action)

    @property
    def expression(self) -> str:
        """The sign of one score if there are two actions, and otherwise the argmax of them all."""
        conditions = self._availability
        if not self.terms and not conditions:
            return self._label(int(self.coefficients.argmax()))
        names = [term.written(self.home) for term in self.terms]
        scores = [_written_sum(row, names) for row in self.coefficients]
        if len(scores) == 2:
            return f"{self._label(1)} if {scores[1]} > 0 else {self._label(0)}"
        for action, condition in conditions.items():
            scores[action] = f"({scores[action]} if {condition} else -np.inf)"
        labels = ", ".join(map(self._label, range(len(scores))))
        return f"np.take([{labels}], np.argmax(np.broadcast_arrays({', '.join(scores)}), 0))"

    @property
    def _next_best(self) -> str:
        return "the available one with the highest score"


def rules_in(policy: Policy) -> list[ReadableRule]:
    """Return the readable rules that a policy is made of, or none if it has any other part."""
    parts = [part for part in policy.parts if not isinstance(part, Constant)]
    rules = [part for part in parts if isinstance(part, ReadableRule)]
    return rules if len(rules) == len(parts) else []


def mixed_parts(rule: Policy) -> tuple[float, ReadableRule, ReadableRule]:
    """Take apart a budget's mixture: the first rule's probability, that rule, and the other."""
    assert isinstance(rule, Mixture)
    assert isinstance(rule.switch, Constant)
    assert isinstance(rule.then, ReadableRule)
    assert isinstance(rule.otherwise, ReadableRule)
    return float(rule.switch.shares[1]), rule.then, rule.otherwise


def narrowed(space: StateSpace, policy: Policy) -> StateSpace:
    """Leave out of the state what a readable rule does not read, so that users need not give it."""
    rules = rules_in(policy)
    if not rules:
        return space
    needed = [column_variable(key, space) for key in space.availability.values()]
    needed += [term.variable for rule in rules for term in rule.terms]
    variables = {}
    for variable in needed:
        # A threshold or a slope holds for any number, and not only for the few that were seen.
        is_number = variable.coding.kind in ("int", "float")
        variables[variable.expression] = replace(variable, levels=None) if is_number else variable
    return replace(space, inputs=policy.named_inputs, variables=variables)


def allowed_actions(states: States) -> Bools:
    """Return whether each action is available in each state, as (actions, states)."""
    available = states.available()
    if available is None:
        return np.ones((len(states.space.actions), len(states)), dtype=bool)
    return available.T


def first_allowed(allowed: Bools, preference: Sequence[int]) -> Ints:
    """Return, for each state, the first action in `preference` that is available."""
    position = allowed[list(preference)].argmax(axis=0)
    return np.asarray(np.take(preference, position))


def _written_sum(coefficients: Floats, names: Sequence[str]) -> str:
    """Write an intercept plus slopes times names, without slopes of 0 or factors of 1."""
    text = number_text(coefficients[0])
    for slope, name in zip(coefficients[1:], names, strict=True):
        if slope == 0:
            continue
        sign = "+" if slope > 0 else "-"
        factor = "" if abs(slope) == 1 else f"{number_text(abs(slope))} * "
        text += f" {sign} {factor}{name}"
    return text
