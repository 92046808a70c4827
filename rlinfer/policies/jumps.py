"""The conditions on the state at which a policy that reads the natural action changes course.

Its value jumps there, and so does its Riesz representer. A policy of the state alone shows such
places by its own probabilities. These depend on the natural action too, so the conditions are
taken from the way in which the policy was written.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats
from rlinfer.data.states import States
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression
from rlinfer.formula.syntax import inputs_in, tree_of
from rlinfer.policies.base import Policy, UsualCare
from rlinfer.policies.kinds import TRUTH_VALUES, Called, Schedule
from rlinfer.policies.modified import Modified


class Jump(Policy):
    """A condition on the state, as a policy whose two actions are false and true."""

    def probabilities(self, states: States) -> Floats:
        """Return the two chances, on which the table's own actions have no bearing."""
        return states.cached(self, lambda: self.propose(states))


@dataclass(frozen=True)
class _OfFunction(Jump):
    """The condition of a rule, if it is a user's `function`."""

    name: str
    function: Called

    @property
    def inputs(self) -> None:
        return None

    def propose(self, states: States) -> Floats:
        return self.function.propose(states)


@dataclass(frozen=True)
class _Comparison(Jump):
    """A part of an `expression`, with this `source`. It is false where it cannot be computed."""

    name: str
    expression: Expression
    source: str

    @property
    def inputs(self) -> tuple[Input, ...]:
        """The columns in this part."""
        numbers = sorted(inputs_in(tree_of(self.source)))
        return tuple(self.expression.inputs[number] for number in numbers)

    def propose(self, states: States) -> Floats:
        """Return the chances of false and of true."""
        result = self.expression.run(self.source, states.decoded(self.inputs))
        numbers = pd.to_numeric(pd.Series(result), errors="coerce")
        values = np.nan_to_num(numbers.to_numpy(dtype=float, na_value=0.0), posinf=0, neginf=0)
        return np.column_stack([1 - values, values])


@dataclass(frozen=True)
class Identity(UsualCare):
    """The behavior with a Q-function, against which a policy that reads the natural action is set.

    Its unseen natural actions are imputed just as that policy's are, with the same `jumps`.
    """

    jumps: tuple[Policy, ...] = ()

    @classmethod
    def like(cls, policy: Policy, by_stage: bool) -> Policy:
        """Return the identity for a policy. One whose rules are fitted apart gets one for each."""
        if by_stage or policy.stages is None:
            return cls(jumps_of(policy))
        rules = (cls(jumps_of(policy.at(stage))) for stage in range(policy.stages))
        return Schedule(cls.name, tuple(rules))

    @property
    def is_stated(self) -> bool:
        """False, since the data say what is done."""
        return False


def jumps_of(policy: Policy) -> tuple[Policy, ...]:
    """List a policy's conditions on the state. The second action of each is that it holds."""
    if isinstance(policy, Identity):
        return policy.jumps
    return tuple(dict.fromkeys(jump for part in policy.parts for jump in _of_part(part)))


def _of_part(part: Policy) -> Iterator[Policy]:
    if isinstance(part, Called) and part.actions is TRUTH_VALUES:
        yield _OfFunction(part.name, part)
    rule, natural = (part.rule, part.columns) if isinstance(part, Modified) else (part, ())
    for expression in rule.expressions:
        of_action = (number for number, key in enumerate(expression.inputs) if key in natural)
        for source in _conditions(expression.frozen or expression.source, frozenset(of_action)):
            yield _Comparison(part.name, expression, source)


@lru_cache(maxsize=256)
def _conditions(source: str, of_action: frozenset[int]) -> tuple[str, ...]:
    """Return the source of each of an expression's `_comparisons`. Every refit asks again."""
    return tuple(map(ast.unparse, _comparisons(tree_of(source), of_action)))


def _comparisons(node: ast.AST, of_action: frozenset[int]) -> Iterator[ast.expr]:
    """Yield the largest parts that compare something, and read none of the inputs `of_action`."""
    read = inputs_in(node)
    if not read or not any(isinstance(each, ast.Compare) for each in ast.walk(node)):
        return
    is_value = isinstance(node, ast.Call | ast.Compare | ast.BinOp | ast.UnaryOp)
    if is_value and read.isdisjoint(of_action):
        assert isinstance(node, ast.expr)
        yield node
        return
    for child in ast.iter_child_nodes(node):
        yield from _comparisons(child, of_action)
