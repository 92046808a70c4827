"""Which missing inputs make an expression missing."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np

from rlinfer.design.formula.syntax import called, input_number, inputs_in, tree_of

_TESTS = ("isna", "isnull", "notna", "notnull", "isnan", "isnat", "isfinite")
_FILLERS = ("fillna", "combine_first")


@dataclass(frozen=True)
class Needs:
    """A result is missing where any of `parts` is; or, if they are `alternatives`, where all are.

    A part is the number of an input, or another such rule.
    """

    parts: tuple["int | Needs", ...] = ()
    alternatives: bool = False

    @cached_property
    def inputs(self) -> list[int]:
        """The inputs that can have a part in making the result missing."""
        return sorted({n for p in self.parts for n in ((p,) if isinstance(p, int) else p.inputs)})

    @cached_property
    def required(self) -> list[int]:
        """The inputs that make it missing by themselves."""
        numbers = range(max(self.inputs, default=0) + 1)
        return [n for n in self.inputs if self.unmet([other == n for other in numbers])]

    def unmet(self, missing: Sequence[Any]) -> Any:
        """Tell where the result is missing, given where each input is."""
        masks = [missing[p] if isinstance(p, int) else p.unmet(missing) for p in self.parts]
        join = np.logical_and if self.alternatives else np.logical_or
        return reduce(join, masks) if masks else False


@lru_cache(maxsize=1024)
def needs_of(source: str) -> Needs:
    """An input is excused where it is filled, and everywhere if the expression tests it."""
    tree = tree_of(source)
    calls = map(called, ast.walk(tree))
    tested = {n for name, of in calls if name in _TESTS and of for n in inputs_in(of[0])}

    def needs(node: ast.AST) -> tuple[int | Needs, ...]:
        if (number := input_number(node)) is not None:
            return () if number in tested else (number,)
        name, operands = called(node)
        if name == "nan_to_num":
            return ()
        if name in _FILLERS:
            choices = tuple(Needs(needs(operand)) for operand in operands)
            return (Needs(choices, True),) if all(choice.parts for choice in choices) else ()
        return tuple(dict.fromkeys(p for child in ast.iter_child_nodes(node) for p in needs(child)))

    return Needs(needs(tree))
