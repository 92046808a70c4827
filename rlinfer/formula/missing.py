"""Which missing inputs make an expression missing.

Logic has three values, as in R and SQL: ``a or b`` is true if either side is, though the other be
missing, ``a and b`` is false if either side is, and a choice needs only the branch that it takes.
"""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np

from rlinfer.arrays import Bools
from rlinfer.formula.syntax import called, input_number, inputs_in, tree_of

_TESTS = ("isna", "isnull", "notna", "notnull", "isnan", "isnat", "isfinite")
_FILLERS = ("fillna", "combine_first")
# For each connective, the value of one side that settles the whole.
_SETTLED_BY = {"_or": True, "logical_or": True, "_and": False, "logical_and": False}

Judge = Callable[[str, Bools], Bools]
"""Given a condition's source and a mask of rows, tells on each of those rows whether it holds."""


@dataclass(frozen=True)
class Excuse:
    """A condition that makes some inputs unnecessary on the rows where it equals `value`.

    `source` is the condition's code, and `needs` says which inputs it needs itself.
    """

    source: str
    needs: "Needs"
    value: bool


@dataclass(frozen=True)
class Needs:
    """A result is missing where any of `parts` is; or, if they are `alternatives`, where all are.

    A part is the number of an input, or another such rule. Nothing is needed on a row where one
    of the `excuses` holds.
    """

    parts: tuple["int | Needs", ...] = ()
    alternatives: bool = False
    excuses: tuple[Excuse, ...] = ()

    @cached_property
    def inputs(self) -> list[int]:
        """The inputs that can have a part in making the result missing."""
        numbers: set[int] = set()
        for part in self.parts:
            numbers.update([part] if isinstance(part, int) else part.inputs)
        return sorted(numbers)

    @cached_property
    def required(self) -> list[int]:
        """The inputs that make it missing by themselves, on a row that has no excuse."""
        count = max(self.inputs, default=0) + 1
        required = []
        for number in self.inputs:
            only_this_is_missing = [other == number for other in range(count)]
            if self.unmet(only_this_is_missing, judge=None):
                required.append(number)
        return required

    @cached_property
    def fillable(self) -> list[int]:
        """The inputs to fill in so that it is never missing: of alternatives, only the last."""
        numbers: set[int] = set()
        for part in self.parts[-1:] if self.alternatives else self.parts:
            numbers.update([part] if isinstance(part, int) else part.fillable)
        return sorted(numbers)

    def unmet(self, missing: Sequence[Any], judge: Judge | None) -> Any:
        """Tell on which rows the result is missing.

        Parameters
        ----------
        missing : sequence of bool arrays of shape (n,), or of bools
            For each input, where it is missing.
        judge : callable or None
            Evaluates the excuses. With None, no row is excused.

        Returns
        -------
        bool array of shape (n,), or a bool that holds for every row
        """
        masks = [
            missing[part] if isinstance(part, int) else part.unmet(missing, judge)
            for part in self.parts
        ]
        if not masks:
            return False
        unmet = reduce(np.logical_and if self.alternatives else np.logical_or, masks)
        if judge is None:
            return unmet
        for excuse in self.excuses:
            rows = unmet & np.logical_not(excuse.needs.unmet(missing, judge))
            if np.any(rows):
                unmet = unmet.copy()
                unmet[rows] = judge(excuse.source, rows) != excuse.value
        return unmet


@lru_cache(maxsize=1024)
def needs_of(source: str) -> Needs:
    """Work out from an expression's source which inputs it needs, and where.

    An input is excused where it is filled in or cannot matter. It is excused everywhere if the
    expression tests whether it is missing.
    """
    tree = tree_of(source)
    tested: set[int] = set()
    for name, operands in map(called, ast.walk(tree)):
        if name in _TESTS and operands:
            tested |= inputs_in(operands[0])

    def excuse(condition: ast.expr, value: bool) -> Excuse:
        return Excuse(ast.unparse(condition), Needs(needs(condition)), value)

    def unless(parts: tuple[int | Needs, ...], *excuses: Excuse) -> tuple[Needs, ...]:
        return (Needs(parts, excuses=excuses),) if parts else ()

    def needs(node: ast.AST) -> tuple[int | Needs, ...]:
        number = input_number(node)
        if number is not None:
            return () if number in tested else (number,)
        name, operands = called(node)
        if name == "nan_to_num":
            return ()
        if name in _FILLERS:
            choices = tuple(Needs(needs(operand)) for operand in operands)
            if not all(choice.parts for choice in choices):
                return ()
            return (Needs(choices, alternatives=True),)
        if name in _SETTLED_BY:
            sides = [excuse(operand, _SETTLED_BY[name]) for operand in operands]
            return unless(tuple(part for side in sides for part in side.needs.parts), *sides)
        if _is_choice(node):
            condition, then, otherwise = operands
            is_true = excuse(condition, True)
            return (
                *is_true.needs.parts,
                *unless(needs(then), replace(is_true, value=False)),
                *unless(needs(otherwise), is_true),
            )
        parts = (part for child in ast.iter_child_nodes(node) for part in needs(child))
        return tuple(dict.fromkeys(parts))

    return Needs(needs(tree))


def _is_choice(node: ast.AST) -> bool:
    """Tell whether it is ``a if condition else b``, or NumPy's spelling of that."""
    if not isinstance(node, ast.Call) or len(node.args) != 3:
        return False
    return ast.unparse(node.func) in ("_where", "np.where")
