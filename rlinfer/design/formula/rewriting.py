"""Rewriting an expression's syntax tree so that it means, on columns, what its author meant."""

import ast
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.design import limits
from rlinfer.design.formula.names import Names
from rlinfer.errors import RLInferError, nearest


@dataclass(frozen=True)
class Input:
    """A column, read `lag` rows earlier in the same trajectory (later if negative)."""

    column: Hashable
    lag: int = 0

    @property
    def name(self) -> Hashable:
        """The column that holds it in a table of states."""
        if self.lag == 0:
            return self.column
        steps = "" if abs(self.lag) == 1 else f", {abs(self.lag)}"
        return f"{'lag' if self.lag > 0 else 'lead'}({self.column}{steps})"


def _truth(values: Any) -> Any:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError("and, or and not need conditions, not text")
    return array != 0


BUILT_IN: Mapping[str, Any] = {
    "np": np,
    "pd": pd,
    "TRUE": True,
    "FALSE": False,
    "abs": abs,
    "round": round,
    **{kind.__name__: kind for kind in (int, float, bool, str)},
    **{name: getattr(np, name) for name in ("log", "log1p", "log2", "log10", "exp", "sqrt")},
    "_and": lambda *parts: reduce(np.logical_and, map(_truth, parts)),
    "_or": lambda *parts: reduce(np.logical_or, map(_truth, parts)),
    "_not": lambda part: ~_truth(part),
    "_isin": lambda values, options: pd.Series(values).isin(list(options)),
    "_where": lambda condition, then, otherwise: np.where(_truth(condition), then, otherwise),
}
_SHORTHAND = {
    "I": "{0}",
    "center": "({0}) - ({0}).mean()",
    "scale": "(({0}) - ({0}).mean()) / ({0}).std()",
    "standardize": "(({0}) - ({0}).mean()) / ({0}).std(ddof=0)",
}


class Rewriter(ast.NodeTransformer):
    """Makes logic element-wise, moves lags onto the columns, and records what is read."""

    def __init__(self, names: Names, context: Mapping[str, Any], text: str) -> None:
        self.names, self.context, self.text = names, context, text
        self.inputs: list[Input] = []
        self.used: dict[str, Any] = {}
        self._lag = 0

    def rewrite(self, tree: ast.expr) -> ast.expr:
        try:
            rewritten: ast.expr = self.visit(tree)
        except RecursionError as error:
            raise RLInferError("An expression is too long. Compute it as a column.") from error
        if not self.inputs:
            raise self._unknown(self.text)
        return rewritten

    def visit_Name(self, node: ast.Name) -> ast.expr:
        column = self.names.column(node.id)
        if column is not None:
            key = Input(column, self._lag)
            if key not in self.inputs:
                self.inputs.append(key)
            return ast.Name(f"_input{self.inputs.index(key)}")
        value = self.context.get(node.id)
        # A variable that happens to be called `log` or `exp` must not hide the function.
        if node.id in self.context and (node.id not in BUILT_IN or callable(value)):
            self.used[node.id] = value
        elif node.id not in BUILT_IN:
            raise self._unknown(node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = ast.unparse(node)
        root = dotted.split(".")[0]
        known = root in self.context or root in BUILT_IN or self.names.column(root) is not None
        if root.isidentifier() and not known:
            raise self._unknown(dotted)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        if name in ("lag", "lead"):
            return self._shifted(node, 1 if name == "lag" else -1)
        if name in _SHORTHAND and len(node.args) == 1 and not node.keywords:
            spelt = _SHORTHAND[name].format(ast.unparse(node.args[0]))
            return self.rewrite(ast.parse(spelt, mode="eval").body)
        if name and name not in self.context and name not in BUILT_IN:
            raise RLInferError(
                f"`{self.text}` calls `{name}`, which is not a function that can stand there. "
                "Use NumPy's (np.log), or define it where you call fit. A basis such as te() or "
                "C() must be a whole term."
            )
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _call(
            "_and" if isinstance(node.op, ast.And) else "_or", *map(self.visit, node.values)
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("_not", self.visit(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return _call("_where", *map(self.visit, (node.test, node.body, node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        tests: list[ast.expr] = []
        for left, operator, right in zip(sides, node.ops, sides[1:], strict=False):
            if isinstance(operator, ast.In | ast.NotIn):
                member = _call("_isin", left, right)
                tests.append(member if isinstance(operator, ast.In) else _call("_not", member))
            elif isinstance(operator, ast.Is | ast.IsNot):
                raise RLInferError(f"`{self.text}` compares with `is`. Use == or != on columns.")
            else:
                tests.append(ast.Compare(left, [operator], [right]))
        return tests[0] if len(tests) == 1 else _call("_and", *tests)

    def _shifted(self, node: ast.Call, direction: int) -> ast.expr:
        extra = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        steps: Any = 1
        if extra:
            steps = getattr(extra[0], "value", None) or self.context.get(ast.unparse(extra[0]))
        valid = isinstance(steps, int | np.integer) and 1 <= steps <= limits.LAG
        if not node.args or len(extra) > 1 or not valid:
            raise RLInferError(
                f"`{self.text}`: lag and lead take a column and a whole number of steps from 1 "
                f"to {limits.LAG:,}, as in lag(x, 2)."
            )
        self._lag += direction * int(steps)
        shifted: ast.expr = self.visit(node.args[0])
        self._lag -= direction * int(steps)
        return shifted

    def _unknown(self, name: str) -> RLInferError:
        where = "" if name == self.text else f", named in `{self.text}`"
        advice = nearest(name, self.names.columns)
        return RLInferError(f"The data have no column `{name}`{where}. {advice}")


def _call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function), list(arguments), [])
