"""Rewriting an expression's syntax tree so that it means, on columns, what its author meant."""

import ast
from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from rlinfer import limits
from rlinfer.errors import RLInferError, nearest
from rlinfer.formula.functions import BUILT_IN, MATHEMATICS
from rlinfer.formula.inputs import SIGNATURES, HistoryTerm, Input, ReadsInputs
from rlinfer.formula.names import Names
from rlinfer.formula.syntax import inputs_in

# The degrees of freedom that each one's standard deviation gives up; `center` does not divide.
_STANDARDIZERS = {"center": None, "scale": 1, "standardize": 0}
_ARITHMETIC_METHODS = ("add", "radd", "sub", "rsub", "subtract", "mul", "multiply")
# The usual names for a lag's steps. No other option, such as dplyr's `default`, may pass for them.
_NAMES_FOR_STEPS = ("k", "n", "steps", "periods", "lag", "lags", "offset")


class Rewriter(ast.NodeTransformer):
    """Makes logic element-wise, moves lags onto the columns, and records what is read.

    Parameters
    ----------
    names : Names
        The table's columns.
    context : mapping
        The caller's variables.
    text : str
        The whole expression, to show in errors.
    read_argument : callable
        Turns the argument of a history term into an expression of its own.

    Attributes
    ----------
    inputs : list of Input
        What the rewritten tree reads, as ``_input0``, ``_input1`` and so on.
    used : dict
        Those of the caller's variables that it reads.
    """

    def __init__(
        self,
        names: Names,
        context: Mapping[str, Any],
        text: str,
        read_argument: Callable[[ast.expr], ReadsInputs],
    ) -> None:
        self.names = names
        self.context = context
        self.text = text
        self._read_argument = read_argument
        self.inputs: list[Input] = []
        self.used: dict[str, Any] = {}
        self._lag = 0

    def rewrite(self, tree: ast.expr) -> ast.expr:
        """Rewrite `tree` in place and return it. It must read at least one column."""
        try:
            rewritten: ast.expr = self.visit(tree)
        except RecursionError as error:
            raise RLInferError("An expression is too long. Compute it as a column.") from error
        if not self.inputs:
            raise self._unknown(self.text)
        return rewritten

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Resolve a name as a column, a variable of the caller's or a built-in function."""
        column = self.names.column(node.id)
        if column is not None:
            return self._input(column)
        value = self.context.get(node.id)
        # A variable that happens to be called `log` or `exp` must not hide the function.
        if node.id in self.context and (node.id not in BUILT_IN or callable(value)):
            self.used[node.id] = value
        elif node.id not in BUILT_IN:
            raise self._unknown(node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Refuse a dotted name whose start is unknown, as a misspelt column's would be."""
        dotted = ast.unparse(node)
        root = dotted.split(".")[0]
        known = root in self.context or root in BUILT_IN or self.names.column(root) is not None
        if root.isidentifier() and not known:
            raise self._unknown(dotted)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Expand the formula's own functions, and check that any other is known."""
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        if name in ("lag", "lead"):
            return self._shifted(node, 1 if name == "lag" else -1)
        if name in SIGNATURES and not callable(self.context.get(name)):
            return self._input(self._history(name, node))
        if name in ("I", *_STANDARDIZERS) and len(node.args) == 1 and not node.keywords:
            inner: ast.expr = self.visit(node.args[0])
            if name == "I":
                return inner
            return _call("_standardized", _number(inner), ast.Constant(_STANDARDIZERS[name]))
        is_comparison = name in ("min", "max") and len(node.args) > 1 and not node.keywords
        if is_comparison and not callable(self.context.get(name)):
            return _call(f"_{name}", *(_number(self.visit(side)) for side in node.args))
        if name and name not in self.context and name not in BUILT_IN:
            raise RLInferError(
                f"`{self.text}` calls `{name}`, which is not a function that can stand there. "
                "Use NumPy's (np.log), or define it where you call fit. A basis such as te() or "
                "C() must be a whole term."
            )
        self.generic_visit(node)
        if name == "str" and name not in self.used and inputs_in(node):
            raise RLInferError(
                f"`{self.text}` calls str(), which gives one text for a whole column. Write "
                "x.astype(str) for each row's own, or a:b to combine labels in the id or action."
            )
        if (name in MATHEMATICS and name not in self.used) or _is_numpy_arithmetic(node.func):
            node.args = list(map(_number, node.args))
        elif isinstance(node.func, ast.Attribute) and node.func.attr in _ARITHMETIC_METHODS:
            node.func.value = _number(node.func.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        """Make arithmetic count true as 1, and take powers in floating point."""
        left = self.visit(node.left)
        right = self.visit(node.right)
        if isinstance(node.op, ast.Pow):
            return _call("_power", left, right)
        return ast.BinOp(_number(left), node.op, _number(right))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        """Apply ``and`` or ``or`` row by row."""
        function = "_and" if isinstance(node.op, ast.And) else "_or"
        return _call(function, *map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        """Apply ``not`` or ``~`` row by row, and make a sign count true as 1."""
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("_not", self.visit(node.operand))
        return ast.UnaryOp(node.op, _number(self.visit(node.operand)))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        """Apply ``a if condition else b`` row by row."""
        return _call(
            "_where", self.visit(node.test), self.visit(node.body), self.visit(node.orelse)
        )

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        """Apply ``in`` and chains such as ``0 < x < 1`` row by row."""
        # Each middle of a chain is written out twice, so chains within them would multiply.
        middles = (part for side in node.comparators[:-1] for part in ast.walk(side))
        if any(isinstance(part, ast.Compare) and len(part.ops) > 1 for part in middles):
            raise RLInferError(f"`{self.text}` nests chains of comparisons. Join them with `and`.")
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

    def _input(self, column: Hashable) -> ast.expr:
        key = Input(column, self._lag)
        if key not in self.inputs:
            self.inputs.append(key)
        return ast.Name(f"_input{self.inputs.index(key)}")

    def _history(self, kind: str, node: ast.Call) -> HistoryTerm[ReadsInputs]:
        """Read a call such as ``decayed(x, 0.9)``."""
        text = self.names.restore(ast.unparse(node))
        takes, example = SIGNATURES[kind]
        given = dict(zip(takes, node.args[1:], strict=False))
        given |= {str(keyword.arg): keyword.value for keyword in node.keywords}
        options = {name: constant(value, self.context, text) for name, value in given.items()}
        rate = options.get("rate", None if "rate" in takes else 1.0)
        if (
            len(node.args) + len(node.keywords) != 1 + len(given)
            or not given.keys() <= set(takes)
            or not (isinstance(rate, Real) and 0 <= float(rate) <= 1)
            or not all(map(np.isscalar, options.values()))
        ):
            raise RLInferError(f"`{text}` is malformed. Write it as in {example}.")

        argument = self._read_argument(node.args[0])
        if any(key.lag < 0 for key in argument.inputs):
            raise RLInferError(f"`{text}` would look ahead. Take lead() out of it.")
        constants = {name: value for name, value in argument.context.items() if np.isscalar(value)}
        # Nothing stands in for a final outcome that is missing.
        start = np.nan if kind == "final" else options.get("start")
        return HistoryTerm(
            kind=kind,
            argument=argument,
            settings=repr((float(rate), start, constants)),
            hindsight=False,
            text=text,
            rate=float(rate),
            start=start,
        )

    def _shifted(self, node: ast.Call, direction: int) -> ast.expr:
        """Rewrite the argument of lag() or lead(), with every column in it read so far away."""
        extra = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        steps: Any = 1
        if extra:
            steps = getattr(extra[0], "value", None) or self.context.get(ast.unparse(extra[0]))
        is_in_range = isinstance(steps, int | np.integer) and 1 <= steps <= limits.LAG
        is_named_well = all(keyword.arg in _NAMES_FOR_STEPS for keyword in node.keywords)
        if not node.args or len(extra) > 1 or not is_in_range or not is_named_well:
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


def constant(node: ast.expr, context: Mapping[str, Any], text: str) -> Any:
    """Compute an option of the call `text`, such as its `df` or its `rate`."""
    try:
        return eval(ast.unparse(node), {**BUILT_IN, **context})
    except Exception as error:
        reason = "it reads a column" if "_column" in ast.dump(node) else error
        raise RLInferError(f"An option of `{text}` is not a constant: {reason}.") from error


def _is_numpy_arithmetic(function: ast.expr) -> bool:
    """Tell whether it is an element-wise function of NumPy's from numbers to numbers."""
    if not isinstance(function, ast.Attribute) or ast.unparse(function.value) != "np":
        return False
    found = getattr(np, function.attr, None)
    return isinstance(found, np.ufunc) and bool({"d->d", "dd->d"} & set(found.types))


def _number(node: ast.expr) -> ast.expr:
    """Wrap an operand so that true counts as 1, unless it is a number already."""
    return node if isinstance(node, ast.Constant | ast.BinOp) else _call("_number", node)


def _call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(function), list(arguments), [])
