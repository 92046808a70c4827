"""Policies as users write them, before they meet any data."""

import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlinfer.arguments import number_in
from rlinfer.errors import RLInferError, shown


@dataclass(frozen=True)
class Always:
    label: Any


@dataclass(frozen=True)
class Rule:
    condition: Any
    then: Any
    otherwise: Any


@dataclass(frozen=True)
class Randomized:
    probabilities: Mapping[Any, float]


@dataclass(frozen=True)
class EpsilonGreedy:
    policy: Any
    epsilon: float


@dataclass(frozen=True)
class PolicySequence:
    policies: tuple[Any, ...]


def always(label: Any) -> Always:
    """Take one action in every state.

    Examples
    --------
    >>> always("walk")
    Always(label='walk')
    """
    return Always(label)


def rule(condition: Any, then: Any, otherwise: Any) -> Rule:
    """Take one action where a condition holds, and another where it does not.

    Parameters
    ----------
    condition : str or callable
        An expression in the columns, or a function of a DataFrame of states.
    then, otherwise
        Action labels. Either may be another rule, or a random policy.

    Examples
    --------
    >>> rule("glucose > 180", "high", rule("glucose > 140", "low", "none")).then
    'high'
    """
    if not isinstance(condition, str) and not callable(condition):
        raise RLInferError(
            'A rule\'s condition must be an expression such as "x > 0", or a function, not '
            f"{type(condition).__name__}."
        )
    return Rule(condition, then, otherwise)


def randomized(probabilities: Mapping[Any, float]) -> Randomized:
    """Draw the action with fixed probabilities, given as a dict from label to probability.

    Examples
    --------
    >>> randomized({0: 0.4, 1: 0.6})
    Randomized(probabilities={0: 0.4, 1: 0.6})
    """
    if not isinstance(probabilities, Mapping):
        raise RLInferError(
            "randomized takes a dict from action to probability, such as {0: 0.4, 1: 0.6}, not "
            f"{shown(probabilities)}."
        )
    checked = {
        label: number_in(f"the probability of {shown(label)}", probability, 0, 1, "[]")
        for label, probability in probabilities.items()
    }
    if not math.isclose(total := sum(checked.values()), 1, abs_tol=1e-6):
        raise RLInferError(
            f"The probabilities {shown(checked)} sum to {total:g}. They must sum to 1."
        )
    return Randomized(checked)


def epsilon_greedy(policy: Any, epsilon: float = 0.1) -> EpsilonGreedy:
    """Follow `policy`, but with probability `epsilon` draw any action uniformly.

    Examples
    --------
    >>> epsilon_greedy("x > 0", 0.2)
    EpsilonGreedy(policy='x > 0', epsilon=0.2)
    """
    return EpsilonGreedy(policy, number_in("epsilon", epsilon, 0, 1, "[]"))


def sequence(policies: Iterable[Any]) -> PolicySequence:
    """Follow one policy at each stage of a finite horizon. Each may be of any fixed kind.

    Examples
    --------
    >>> sequence([1, "x > 0", 0])
    PolicySequence(policies=(1, 'x > 0', 0))
    """
    is_list = isinstance(policies, Iterable) and not isinstance(policies, str | Mapping | Set)
    if not is_list or not (each := tuple(policies)):
        raise RLInferError(
            'A sequence needs a list with a policy for each stage, such as [1, "x > 0", 0], not '
            f"{shown(policies)}."
        )
    return PolicySequence(tuple(x.item() if isinstance(x, np.generic) else x for x in each))
