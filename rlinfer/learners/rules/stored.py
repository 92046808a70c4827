"""A readable rule as plain data for a saved file, and back.

Reading evaluates no text, so a file cannot run code. Each stored position is looked up in a list or
a range, so that a damaged file raises an error. The keys are the file format, and must not change.
"""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.data.actions import Actions
from rlinfer.data.coding import Coding
from rlinfer.data.states import StateSpace, Variable
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression
from rlinfer.formula.indicators import indicator_of, is_indicator
from rlinfer.formula.inputs import HistoryTerm
from rlinfer.learners.learned.fingerprint import Digest, Fingerprint
from rlinfer.learners.learned.policy import LearnedPolicy
from rlinfer.learners.learned.summary import PolicySummary
from rlinfer.learners.rules.forms import ReadableRule, ScoreRule, TreeRule, mixed_parts
from rlinfer.learners.rules.terms import RuleTerm, column_variable, plain_label
from rlinfer.learners.rules.tree_search import Split
from rlinfer.policies import OPTIMAL, Policy
from rlinfer.policies.kinds import Schedule
from rlinfer.policies.mixtures import by_chance


def stored_policy(learned: LearnedPolicy) -> dict[str, Any]:
    """Return a learned readable rule as data for JSON. Variables are referred to by position."""
    space = learned._space
    return {
        **stored_space(space),
        "rule": _stored_rule(learned._policy, list(space.variables.values())),
        "description": learned.description,
        "portrait": asdict(learned._policy_summary),
        "digest": asdict(learned._fingerprint.digest),
    }


def stored_space(space: StateSpace) -> dict[str, Any]:
    """Return the variables and the labels of a space as data for JSON."""
    variables = list(space.variables.values())
    availability = [
        [action, position_of(key, variables)] for action, key in space.availability.items()
    ]
    absent_by_stage = [
        [n for n, item in enumerate(variables) if not keys.isdisjoint(item.expression.inputs)]
        for keys in space.absent
    ]
    return {
        "action": space.actions.name,
        **_stored_labels(space.actions.labels),
        "variables": [_stored_variable(variable, space) for variable in variables],
        "availability": availability,
        "absent": absent_by_stage,
    }


def position_of(key: Input, variables: Sequence[Variable]) -> int:
    """Return the position of the variable that is a column as it stands, as a flag is."""
    expressions = [variable.expression for variable in variables]
    return [own.inputs if own.is_column else () for own in expressions].index((key,))


def restored_policy(stored: Mapping[str, Any]) -> LearnedPolicy:
    """Return a saved rule on a state space of its own, in which each variable is a column."""
    variables = list(map(_restored_variable, stored["variables"]))
    space = restored_space(stored)
    return LearnedPolicy(
        _policy=_restored_rule(stored["rule"], space, variables),
        _space=space,
        _fingerprint=Fingerprint.from_digest(Digest.restored(stored.get("digest", {}))),
        description=str(stored["description"]),
        _policy_summary=PolicySummary.restored(stored["portrait"]),
    )


def restored_space(stored: Mapping[str, Any]) -> StateSpace:
    """Undo `stored_space`. Each variable is then a column, or the indicator of some gaps."""
    variables = list(map(_restored_variable, stored["variables"]))
    keys = [variable.expression.inputs[0] for variable in variables]
    columns = [own for item in stored["variables"] for own in item.get("marks", [item])]
    codings = {own.expression.inputs[0]: own.coding for own in map(_restored_variable, columns)}
    by_expression = {variable.expression: variable for variable in variables}
    actions = Actions(str(stored["action"]), _restored_labels(stored))
    codes = range(len(actions))
    availability = {codes[action]: keys[number] for action, number in stored["availability"]}
    absent = [
        frozenset(key for number in numbers for key in variables[number].expression.inputs)
        for numbers in stored["absent"]
    ]
    return StateSpace(codings, tuple(codings), by_expression, actions, availability, absent)


def _stored_rule(rule: Policy, variables: Sequence[Variable]) -> dict[str, Any]:
    """Store a schedule, a mixture of two rules, a tree or a linear rule."""
    if rule.stages:
        return {"stages": [_stored_rule(rule.at(stage), variables) for stage in range(rule.stages)]}
    if not isinstance(rule, ReadableRule):
        chance, then, otherwise = mixed_parts(rule)
        rules = [_stored_rule(then, variables), _stored_rule(otherwise, variables)]
        return {"chance": chance, "rules": rules}
    terms = [[variables.index(term.variable), term.codes] for term in rule.terms]
    if isinstance(rule, TreeRule):
        return {"terms": terms, "tree": _stored_tree(rule.root), "preference": rule.preference}
    assert isinstance(rule, ScoreRule)
    return {"terms": terms, "weights": rule.coefficients}


def _restored_rule(
    stored: Mapping[str, Any], space: StateSpace, variables: Sequence[Variable]
) -> Policy:
    if "stages" in stored:
        rules = tuple(_restored_rule(rule, space, variables) for rule in stored["stages"])
        return Schedule(OPTIMAL, rules)
    if "chance" in stored:
        then, otherwise = (_restored_rule(rule, space, variables) for rule in stored["rules"])
        return by_chance(OPTIMAL, float(stored["chance"]), then, otherwise)
    terms = tuple(RuleTerm(variables[n], tuple(map(int, codes))) for n, codes in stored["terms"])
    actions = range(len(space.actions))
    if "weights" in stored:
        coefficients = np.array(stored["weights"], dtype=float)
        return ScoreRule(space, terms, coefficients.reshape(len(actions), 1 + len(terms)))
    root = _restored_tree(stored["tree"], columns=range(len(terms)), actions=actions)
    preference = tuple(actions[action] for action in stored["preference"])
    return TreeRule(space, terms, root, preference)


def _stored_tree(node: Split | int) -> Any:
    if not isinstance(node, Split):
        return node
    return [node.column, node.threshold, _stored_tree(node.low), _stored_tree(node.high)]


def _restored_tree(stored: Any, columns: range, actions: range) -> Split | int:
    if not isinstance(stored, list):
        return actions[int(stored)]
    column, threshold, low, high = stored
    return Split(
        columns[column],
        float(threshold),
        low=_restored_tree(low, columns, actions),
        high=_restored_tree(high, columns, actions),
    )


def _stored_variable(variable: Variable, space: StateSpace) -> dict[str, Any]:
    """Store a variable as a column. A computed one takes the name that the formula gives it.

    A column keeps the `fill` for its gaps, and an indicator the columns whose gaps it `marks`.
    """
    expression = variable.expression
    key = expression.inputs[0]
    of_gaps: dict[str, Any] = {}
    if expression.is_column and variable.fills:
        of_gaps["fill"] = variable.fills[key]
    if is_indicator(expression):
        marked = [column_variable(own, space) for own in expression.inputs]
        of_gaps["marks"] = [_stored_variable(own, space) for own in marked]
    if not expression.is_column or isinstance(key.column, HistoryTerm):
        key = Input(variable.name)
    return {
        **of_gaps,
        "column": plain_label(key.column),
        "lag": key.lag,
        "kind": variable.coding.kind,
        **_stored_labels(variable.coding.labels),
    }


def _restored_variable(stored: Mapping[str, Any]) -> Variable:
    if "marks" in stored:
        marked = [_restored_variable(own).expression.inputs[0] for own in stored["marks"]]
        indicator = indicator_of(marked)
        return Variable(indicator, Coding(indicator.text, "bool"), levels=None)
    key = Input(plain_label(stored["column"]), int(stored["lag"]))
    if stored["kind"] not in ("float", "int", "bool", "labels"):
        raise ValueError("its rule reads a variable of an unknown kind")
    coding = Coding(key.name, stored["kind"], _restored_labels(stored))
    levels = tuple(map(float, range(len(coding.labels)))) or None
    expression = Expression("_input0", (key,), str(key.name), str(key.name))
    fills = {key: float(stored["fill"])} if "fill" in stored else {}
    return Variable(expression, coding, levels, fills)


def _stored_labels(labels: Sequence[Any]) -> dict[str, Any]:
    """Store labels twice: with their types, and spelt out for releases that read only that."""
    return {
        "labels": list(map(plain_label, labels)),
        "typed_labels": list(map(_stored_label, labels)),
    }


def _restored_labels(stored: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(map(_restored_label, stored.get("typed_labels", stored["labels"])))


def _stored_label(label: Any) -> Any:
    """Return a label as JSON can hold it.

    One that JSON has no type for, such as a band or a date, becomes a list of its kind and its
    parts. A label of any other kind is spelt out.
    """
    if isinstance(label, np.generic):
        label = pd.Index([label]).tolist()[0]
    match label:
        case str() | int() | None:
            return label
        case float():
            return label if np.isfinite(label) else ["float", str(label)]
        case tuple():
            return ["tuple", *map(_stored_label, label)]
        case pd.Interval():
            left = _stored_label(label.left)
            right = _stored_label(label.right)
            return ["interval", left, right, label.closed]
        case pd.Period():
            return ["period", label.ordinal, label.freqstr]
        case dt.datetime():
            return ["timestamp", label.isoformat(), _zone_name(label)]
        case dt.date():
            return ["date", label.isoformat()]
        case dt.time():
            return ["time", label.isoformat()]
        case dt.timedelta():
            return ["timedelta", pd.Timedelta(label).value]
        case Decimal():
            return ["decimal", str(label)]
        case bytes():
            return ["bytes", label.hex()]
    return str(label)


def _restored_label(stored: Any) -> Any:
    """Undo `_stored_label`."""
    match stored:
        case str() | int() | float() | None:
            return stored
        case ["float", str(text)]:
            return float(text)
        case ["tuple", *parts]:
            return tuple(map(_restored_label, parts))
        case ["interval", left, right, closed]:
            return pd.Interval(_restored_label(left), _restored_label(right), closed)
        case ["period", int(ordinal), str(frequency)]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case ["timestamp", str(text), zone]:
            return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone)
        case ["date", str(text)]:
            return dt.date.fromisoformat(text)
        case ["time", str(text)]:
            return dt.time.fromisoformat(text)
        case ["timedelta", int(nanoseconds)]:
            return pd.Timedelta(nanoseconds)
        case ["decimal", str(text)]:
            return Decimal(text)
        case ["bytes", str(digits)]:
            return bytes.fromhex(digits)
    raise ValueError("its rule has a label of an unknown kind")


def _zone_name(moment: dt.datetime) -> str | None:
    """Return the time zone's name, if any. Without one, the offset in the time's text serves."""
    name: str | None = getattr(moment.tzinfo, "key", getattr(moment.tzinfo, "zone", None))
    return name
