"""Reading the `policy` argument."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from rlinfer.data.actions import Actions
from rlinfer.data.coding import as_number
from rlinfer.errors import RLInferError, listed, shown, silenced, warn
from rlinfer.formula import Formula, Input
from rlinfer.formula.expression import Expression
from rlinfer.formula.names import Names, check_size, split_outside_brackets
from rlinfer.policies.base import Policy, UsualCare
from rlinfer.policies.dose_reading import (
    are_chances_of_doses,
    by_parts,
    constant_doses,
    names_parts,
    uniform_doses,
)
from rlinfer.policies.doses import CalledDoses, ComputedDose, Together
from rlinfer.policies.kinds import TRUTH_VALUES, Called, Computed, Constant, Mixture, Schedule
from rlinfer.policies.mixtures import by_chance, mixture_parts
from rlinfer.policies.modified import Modified, UntriedFunction
from rlinfer.policies.written import Always, EpsilonGreedy, PolicySequence, Randomized, Rule
from rlinfer.table.natural_actions import action_inputs

BEHAVIOR = ("behavior", "behaviour")
OPTIMAL = "optimal"
_MAX_NAMED_STAGES = 12


@runtime_checkable
class Bindable(Protocol):
    """An object that knows how to act on a design's states, as a learned policy does."""

    def bind(self, name: str, reader: "Reader") -> Policy:
        """Return the policy that acts on the states of the `reader`'s table."""


def is_optimal(policy: Any) -> bool:
    """Whether `policy` is "optimal" or an `Optimal`, and not a function of that name."""
    name = getattr(policy, "__name__", policy)
    return not callable(policy) and isinstance(name, str) and name == OPTIMAL


def named(policies: Any, actions: Actions) -> dict[str, Any]:
    """Return one policy, a list or a dict as a dict from name to policy."""
    if isinstance(policies, Mapping) and not names_parts(policies, actions):
        if _are_probabilities(policies, actions):
            raise RLInferError(
                f"`policy` as a dict maps names to policies. For the probabilities "
                f"{shown(policies)}, write rl.randomized({{...}})."
            )
        pairs = [(str(name), policy) for name, policy in policies.items()]
    else:
        many = policies if isinstance(policies, list | tuple) else [policies]
        pairs = []
        for policy in many:
            is_label = isinstance(policy, str) and actions.find(policy) is not None
            pairs.append((name_of(Always(policy) if is_label else policy), policy))
    if not pairs:
        raise RLInferError(
            "`policy` is empty. Name a policy, or leave it out for the default ones."
        )
    found: dict[str, Any] = {}
    for name, policy in pairs:
        unique = name
        copies = 1
        while unique in found:
            copies += 1
            unique = f"{name} ({copies})"
        found[unique] = policy
    return found


def _are_probabilities(policies: Mapping[Any, Any], actions: Actions) -> bool:
    """Fractions are labels if the actions have them, unless their keys are labels too."""
    if not actions.labels:
        return False
    if len(policies) < 2 or not all(isinstance(p, float) and 0 < p < 1 for p in policies.values()):
        return False
    if actions.doses:
        return are_chances_of_doses(policies)
    keys_are_labels = all(actions.find(key) is not None for key in policies)
    values_are_labels = all(actions.find(value) is not None for value in policies.values())
    return keys_are_labels or not values_are_labels


def name_of(policy: Any) -> str:
    """Return the name under which a written policy appears in the results."""
    match policy:
        case str():
            return policy
        case Always(label):
            return f"always {label}"
        case Rule(condition, then, otherwise):
            return f"{_branch_name(then)} if {name_of(condition)} else {_branch_name(otherwise)}"
        case Randomized(shares):
            return f"randomized({', '.join(f'{label}: {p:g}' for label, p in shares.items())})"
        case EpsilonGreedy(inner, epsilon):
            return f"epsilon_greedy({name_of(inner)}, {epsilon:g})"
        case PolicySequence(each):
            names = [str(item) if np.isscalar(item) else name_of(item) for item in each]
            if len(names) > _MAX_NAMED_STAGES:
                names = [*names[: _MAX_NAMED_STAGES - 1], "..."]
            return f"sequence({', '.join(names)})"
        case tuple():
            return ":".join("" if part is None else _branch_name(part) for part in policy)
        case Mapping():
            return ", ".join(f"{key} = {_branch_name(part)}" for key, part in policy.items())
        case partial():
            return name_of(policy.func)
    if np.isscalar(policy):
        return name_of(Always(policy))
    return getattr(policy, "__name__", type(policy).__name__)


def _branch_name(branch: Any) -> str:
    return str(branch) if np.isscalar(branch) else f"({name_of(branch)})"


@dataclass(frozen=True)
class Reader:
    """Binds written policies to the columns, state and actions of one table.

    A policy that reads a column behind the formula's `action` is given the natural action in it.
    """

    names: Names
    state: tuple[Input, ...]
    actions: Actions
    context: Mapping[str, Any]
    action: Expression | None = None

    @property
    def action_inputs(self) -> tuple[Input, ...]:
        """The inputs that tell the natural action."""
        return action_inputs(self.action, self.state)

    def keyword(self, policy: Any) -> str | None:
        """Return "behavior" or "optimal" if `policy` is that keyword."""
        if not isinstance(policy, str) or policy not in (*BEHAVIOR, OPTIMAL):
            return None
        if policy in self.actions.labels or policy in self.names.columns:
            raise RLInferError(
                f'The policy "{policy}" is a keyword, but also an action or a column of the data. '
                f'Write rl.always("{policy}") for the action or "`{policy}`" for the column; for '
                "the keyword, rename the other or leave `policy` out."
            )
        return OPTIMAL if policy == OPTIMAL else BEHAVIOR[0]

    def read(self, name: str, policy: Any) -> Policy:
        """Bind a fixed policy, in whatever form it was written. The `name` is for messages."""
        source = f"The policy `{name}`"
        match policy:
            case Policy():
                return policy
            case str():
                return self._text(name, policy)
            case tuple() | Mapping() if self.actions.doses:
                return by_parts(self, name, policy)
            case Always(Mapping() as parts) if self.actions.doses:
                return by_parts(self, name, {key: Always(part) for key, part in parts.items()})
            case Always(label):
                return self.read(name, Randomized({label: 1.0}))
            case Randomized(probabilities) if self.actions.doses:
                return constant_doses(self, name, probabilities)
            case Randomized(probabilities):
                shares = np.zeros(len(self.actions))
                for label, probability in probabilities.items():
                    shares[self.actions.code(label, source)] += probability
                return Constant(name, shares / shares.sum())
            case Rule(condition, then, otherwise):
                switch = self._labeller(name, condition, TRUTH_VALUES)
                return Mixture(
                    name, switch, self._branch(name, then), self._branch(name, otherwise)
                )
            case EpsilonGreedy(inner, epsilon):
                return by_chance(name, epsilon, self._uniform(name), self.read(name, inner))
            case PolicySequence(each):
                return self._schedule(name, each)
            case Bindable():
                return policy.bind(name, self)
        if hasattr(policy, "predict"):
            return self._classifier(name, policy)
        if callable(policy):
            return self._labeller(name, policy, self.actions)
        if np.isscalar(policy) or self.actions.find(policy) is not None:
            return self.read(name, Always(policy))
        raise RLInferError(
            f"A {type(policy).__name__} cannot stand as the fixed policy `{name}`. Give a label, "
            'an expression such as "x > 0", rl.rule(...), rl.randomized(...), a function of a '
            "DataFrame of states, or a fitted classifier. A learner goes in rl.Optimal(...)."
        )

    def input_called(self, column: Any, role: str) -> Input:
        """Return the input behind a column of a table of states."""
        known = {str(key.name): key for key in self.state}
        return known.get(str(column)) or Input(self.names.find(column, role))

    def _uniform(self, name: str) -> Policy:
        if self.actions.doses:
            return uniform_doses(name, self.actions)
        return Constant(name, np.ones(len(self.actions)) / len(self.actions))

    def _branch(self, name: str, written: Any) -> Policy:
        """Bind a branch of a rule. A text is a label, unless it gives a dose or a shift."""
        if not isinstance(written, str) or self.actions.doses:
            return self.read(name, written)
        if self.actions.find(written) is None:
            with suppress(RLInferError):
                branch = self._text(name, written)
                if branch.reads_natural:
                    return branch
        return self.read(name, Always(written))

    def _schedule(self, name: str, written: Sequence[Any]) -> Policy:
        """Bind a sequence. Stages with the same policy get one rule, and so share moments."""
        keys = [repr(x) if np.isscalar(x) or isinstance(x, Always) else id(x) for x in written]
        distinct = dict(zip(keys, written, strict=True))
        rules = {key: self.read(name, policy) for key, policy in distinct.items()}
        return Schedule(name, tuple(rules[key] for key in keys))

    def _text(self, name: str, text: str) -> Policy:
        """Bind a text, which may be a mixture, an action's label or an expression."""
        if self.keyword(text) == BEHAVIOR[0]:
            return UsualCare()
        if self.keyword(text):
            raise RLInferError(
                f'"{text}" is not a fixed policy, so `{name}` cannot be built on it. Pass it by '
                "itself, or use results.learned_policy from other data."
            )
        is_ours = self.actions.find(text) is None and not callable(self.context.get("mixture"))
        mixed = mixture_parts(text) if is_ours else None
        if mixed:
            chance, then, otherwise = mixed
            return by_chance(name, chance, self.read(name, then), self.read(name, otherwise))
        if self.actions.doses:
            return self._dose_text(name, text)
        label = text if self.actions.find(text) is not None else text.removeprefix("always ")
        is_label = self.actions.find(label) is not None
        if not is_label and label != text:
            return self.read(name, Always(label))
        try:
            computed = self._labeller(name, text, self.actions)
        except RLInferError as error:
            if is_label:
                return self.read(name, Always(label))
            raise RLInferError(
                f'The policy {shown(text)} is not "behavior", "optimal" or one of the actions '
                f"({listed(self.actions.labels)}), and fails as an expression. {error}"
            ) from error
        if is_label:
            raise RLInferError(
                f"The policy {shown(text)} is both an action and an expression in the columns. "
                f'Write rl.always({shown(text)}) for the one, or "({text})" for the other.'
            )
        return computed

    def _dose_text(self, name: str, text: str) -> Policy:
        """Bind a number or an expression that gives a dose, or one for each part of the action."""
        check_size(text, "a policy")
        if text.startswith("always "):
            return self.read(name, Always(text.removeprefix("always ")))
        if len(self.actions.parts) > 1 or len(split_outside_brackets(text, ":")) > 1:
            return by_parts(self, name, text)
        if as_number(text) is not None:
            return self.read(name, Always(text))
        try:
            return self._labeller(name, text, self.actions)
        except RLInferError as error:
            raise RLInferError(
                f'The policy {shown(text)} is not "behavior", "optimal" or a number, and fails as '
                f"an expression for the dose `{self.actions.name}`. {error}"
            ) from error

    def _labeller(self, name: str, source: Any, actions: Actions) -> Policy:
        """Bind a function or an expression that gives one of the `actions`."""
        if callable(source):
            return UntriedFunction(name, _called(name, actions, source), self.action_inputs)
        expression = Expression.parse(source, self.names, self.context, "a policy")
        kind = ComputedDose if actions.doses else Computed
        return self._with_natural(kind(name, actions, expression))

    def _with_natural(self, rule: Policy) -> Policy:
        """Make a modified treatment policy of a rule that names a column behind the action."""
        columns = tuple(key for key in self.action_inputs if key in rule.named_inputs)
        return Modified(rule, columns) if columns else rule

    def _classifier(self, name: str, model: Any) -> Policy:
        """Bind a fitted model, matching its columns by name if it knows them."""
        if hasattr(model, "feature_names_in_"):
            role = f"the features of `{name}`"
            columns = tuple(self.input_called(column, role) for column in model.feature_names_in_)
            return self._with_natural(_called(name, self.actions, model.predict, columns))
        order = [key.name for key in self.state]
        if len(order) > 1 and getattr(model, "n_features_in_", None) == len(order):
            warn(
                f"The classifier `{name}` was fitted without column names, so it is given "
                f"{listed(order)} in that order. If it was trained on another order, its actions "
                "are wrong: fit it on a DataFrame, so that its columns are matched by name."
            )
        return _called(name, self.actions, partial(_predict_from_array, model, order))


class DraftReader(Reader):
    """Reads policies before the table's actions are known, only to find the columns they name.

    A part that it cannot read, such as an action's label, names no column and is left blank. If
    that part is at fault, the table's own `Reader` says so later.
    """

    @classmethod
    def of(cls, names: Names, formula: Formula, context: Mapping[str, Any]) -> "DraftReader":
        """Return one that knows the columns and their roles, and none of the actions."""
        actions = Actions("action", labels=())
        return cls(names, formula.state_inputs, actions, context, formula.action)

    def read(self, name: str, policy: Any) -> Policy:
        """Return a policy that has the right `named_inputs`, but cannot act."""
        try:
            with silenced():
                pieces = _pieces_in(policy)
                if pieces is None:
                    return super().read(name, policy)
                return Together(name, (), [self.read(name, piece) for piece in pieces])
        except RLInferError:
            return Constant(name, shares=np.zeros(0))

    def _branch(self, name: str, written: Any) -> Policy:
        """Read a text as an expression, which it is if the action turns out to be a dose."""
        return self.read(name, written)


def _pieces_in(policy: Any) -> list[Any] | None:
    """Return what a policy has for each part of the action, or None if it is in one piece."""
    if isinstance(policy, Mapping):
        return list(policy.values())
    if isinstance(policy, tuple):
        return list(policy)
    if not isinstance(policy, str):
        return None
    check_size(policy, "a policy")
    pieces = split_outside_brackets(policy, ":")
    return [piece.strip() for piece in pieces if piece.strip()] if len(pieces) > 1 else None


def _called(
    name: str, actions: Actions, function: Any, columns: tuple[Input, ...] | None = None
) -> Called:
    kind = CalledDoses if actions.doses else Called
    return kind(name, actions, function, columns)


def _predict_from_array(model: Any, order: list[Any], states: pd.DataFrame) -> Any:
    return model.predict(states[order].to_numpy(na_value=np.nan))
