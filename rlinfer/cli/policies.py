"""Policies, learners and estimators as they are typed on the command line."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import rlinfer as rl
from rlinfer.cli.matching import NameMatcher
from rlinfer.cli.syntax import (
    checked_call,
    parse_arguments,
    parse_literal,
    split_call,
    split_commas,
    split_list,
    split_name,
)
from rlinfer.errors import RLInferError, shown
from rlinfer.policies import BEHAVIOR, OPTIMAL

_KEYWORDS = (*BEHAVIOR, OPTIMAL)
_BUILDERS = ("always", "rule", "randomized", "epsilon_greedy", "sequence", "odds", "start_when")
_LEARNERS = {"tree": rl.Tree, "linear": rl.LinearRule, "linearrule": rl.LinearRule}
_ESTIMATORS = {"boosted": rl.Boosted, "drl": rl.DRL, "ipw": rl.IPW, "aipw": rl.AIPW}


def parse_policies(texts: Iterable[str], matcher: NameMatcher, action: str) -> dict[str, Any]:
    """Read each ``POLICY`` or ``NAME=POLICY``. `action` is the column of actions."""
    policies: dict[str, Any] = {}
    for text in texts:
        name, written = split_name(text)
        if name in matcher.table and _is_value_of(name, written, matcher):
            raise RLInferError(
                f"--policy {shown(text)} would name a policy after the column `{name}`. To "
                "compare, write ==; to name a policy, choose another name."
            )
        policy = _policy(written, matcher, action)
        name = name or _default_name(written, matcher, action)
        if name in policies:
            raise RLInferError(f"Two policies are named {shown(name)}. Name them with NAME=POLICY.")
        policies[name] = policy
    return policies


def parse_method(text: str, matcher: NameMatcher) -> Any:
    """Read an estimator: its name, as in ``ipw``, or a call, as in ``ipw(propensity=p)``."""
    name, arguments = split_call(text.strip())
    if not arguments or name.lower() not in _ESTIMATORS:
        return text.strip().lower().removesuffix("()")
    positional, named = parse_arguments(arguments)
    if isinstance(named.get("propensity"), str):
        named["propensity"] = matcher.column(named["propensity"])
    return checked_call(_ESTIMATORS[name.lower()], text, positional, named)


def _is_value_of(column: str, text: str, matcher: NameMatcher) -> bool:
    """Return whether `text` is a number or one of the column's labels."""
    return matcher.has_label(text, column) or not isinstance(parse_literal(text), str)


def _default_name(text: str, matcher: NameMatcher, action: str) -> str:
    if text.lower() in _KEYWORDS:
        return text.lower()
    return f"always {text}" if _is_value_of(action, text, matcher) else text


def _policy(text: str, matcher: NameMatcher, action: str) -> Any:
    """Read one policy: a keyword, an action, a call such as ``rule(...)``, or an expression."""

    def label(written: str) -> Any:
        return matcher.label(parse_literal(written), action)

    def branch(written: str) -> Any:
        builder, _ = split_call(written)
        is_usual_care = written.lower() in BEHAVIOR and not matcher.has_label(written, action)
        if builder in _BUILDERS or is_usual_care:
            return _policy(written, matcher, action)
        return label(written)

    if text.lower() in _KEYWORDS:
        return text.lower()
    if matcher.has_label(text, action):
        return matcher.label(text, action)
    if text.startswith("always "):
        return rl.always(label(text.removeprefix("always ")))

    name, arguments = split_call(text)
    if name == "always" and len(arguments) == 1:
        return rl.always(label(arguments[0]))
    if name == "rule" and len(arguments) == 3:
        condition = matcher.expression(_unquoted(arguments[0]))
        return rl.rule(condition, branch(arguments[1]), branch(arguments[2]))
    if name == "randomized" and len(arguments) == 1 and arguments[0].startswith("{"):
        entries = [entry.rpartition(":") for entry in split_commas(arguments[0][1:-1])]
        return rl.randomized({label(key): parse_literal(value) for key, _, value in entries})
    if name == "epsilon_greedy" and arguments:
        greedy = _policy(_unquoted(arguments[0]), matcher, action)
        positional, named = parse_arguments(arguments[1:])
        return checked_call(rl.epsilon_greedy, text, [greedy, *positional], named)
    if name == "sequence" and arguments:
        stages = split_list(arguments[0]) if len(arguments) == 1 else arguments
        return rl.sequence([_policy(_unquoted(stage), matcher, action) for stage in stages])
    if name == "odds" and arguments:
        return _odds(text, arguments, matcher, action)
    if name == "start_when" and arguments:
        return _start_when(text, arguments, matcher, action)
    if name.lower() == "optimal":
        return _optimal(text, arguments, matcher)
    if name in _BUILDERS:
        raise RLInferError(
            f"The policy {shown(text)} is malformed. Write always(low), rule(x > 0, high, low), "
            "randomized({low: 0.4, high: 0.6}), epsilon_greedy(x > 0, 0.1), sequence(low, high), "
            "odds(2) or start_when(x > 0, high, grace=2)."
        )
    return matcher.expression(text)


def _odds(text: str, arguments: list[str], matcher: NameMatcher, action: str) -> Any:
    policy = checked_call(rl.odds, text, *parse_arguments(arguments))
    if policy.action is not None:
        policy = replace(policy, action=matcher.label(policy.action, action))
    if isinstance(policy.propensity, str):
        policy = replace(policy, propensity=matcher.column(policy.propensity))
    return policy


def _start_when(text: str, arguments: list[str], matcher: NameMatcher, action: str) -> Any:
    condition = matcher.expression(_unquoted(arguments[0]))
    positional, named = parse_arguments(arguments[1:])
    policy = checked_call(rl.start_when, text, [condition, *positional], named)
    if policy.otherwise is not None:
        policy = replace(policy, otherwise=matcher.label(policy.otherwise, action))
    return replace(policy, action=matcher.label(policy.action, action))


def _optimal(text: str, arguments: list[str], matcher: NameMatcher) -> Any:
    positional, named = parse_arguments(arguments)
    if isinstance(named.get("cost"), str):
        named["cost"] = matcher.column_or_expression(named["cost"])
    if "learner" in named:
        named["learner"] = _learner(named["learner"], matcher)
    if positional:
        positional[0] = _learner(positional[0], matcher)
    return checked_call(rl.Optimal, text, positional, named)


def _learner(written: Any, matcher: NameMatcher) -> Any:
    """Read ``tree`` or ``tree(depth=2, over=[x, y])``, and leave other learners' names alone."""
    text = str(written)
    name, arguments = split_call(text)
    make = _LEARNERS.get((name or text).lower())
    if make is None:
        return written
    positional, named = parse_arguments(arguments)
    if "over" in named:
        over = named["over"]
        terms = over if isinstance(over, list) else split_list(str(over))
        named["over"] = [matcher.column_or_expression(_unquoted(str(term))) for term in terms]
    return checked_call(make, text, positional, named)


def _unquoted(text: str) -> str:
    return str(parse_literal(text))
