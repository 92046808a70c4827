"""A rule that lies between two others, so that a budget can be met without a coin."""

from dataclasses import replace

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.learners.rules.forms import ScoreRule, TreeRule
from rlinfer.learners.rules.terms import Term
from rlinfer.learners.rules.tree_search import Split, short_number
from rlinfer.policies import Policy
from rlinfer.policies.kinds import Schedule


def halfway(one: Policy, other: Policy) -> Policy | None:
    """Return a rule about halfway between two, or None if they are of different forms."""
    match one, other:
        case Schedule(), Schedule():
            rules = tuple(filter(None, map(halfway, one.rules, other.rules)))
            return Schedule(one.name, rules) if len(rules) == len(one.rules) else None
        case TreeRule(), TreeRule() if one.terms == other.terms:
            root = _tree_between(one.root, other.root)
            return None if root is None else replace(one, root=root)
        case ScoreRule(), ScoreRule():
            terms = tuple(dict.fromkeys(one.terms + other.terms))
            weights = np.vectorize(_between)(_weights_on(terms, one), _weights_on(terms, other))
            return replace(one, terms=terms, weights=weights)
    return None


def _tree_between(one: Split | int, other: Split | int) -> Split | int | None:
    if not (isinstance(one, Split) and isinstance(other, Split)):
        return one if one == other else None
    low, high = _tree_between(one.low, other.low), _tree_between(one.high, other.high)
    if low is None or high is None:
        return None
    return Split(one.column, _between(one.threshold, other.threshold), low, high)


def _weights_on(terms: tuple[Term, ...], rule: ScoreRule) -> Floats:
    weights = np.zeros((len(rule.weights), 1 + len(terms)))
    weights[:, [0, *(1 + terms.index(term) for term in rule.terms)]] = rule.weights
    return weights


def _between(one: float, other: float) -> float:
    """Return the shortest number in the middle third."""
    low, high = sorted((one, other))
    return low if low == high else short_number(low + (high - low) / 3, high - (high - low) / 3)
