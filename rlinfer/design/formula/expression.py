"""Python expressions in a table's columns: parsed once, then evaluated on any rows."""

import ast
import copy
import importlib
import inspect
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.design.formula.names import Names, check_size, quoted
from rlinfer.design.formula.rewriting import BUILT_IN, Input, Rewriter
from rlinfer.errors import RLInferError, shown

Columns = Mapping[Input, pd.Series]


@dataclass(frozen=True)
class _Module:
    """A module by name, since a module itself cannot be pickled."""

    name: str


@dataclass(frozen=True)
class Expression:
    """An expression whose `source` calls its `inputs` ``_input0``, ``_input1`` and so on.

    `text` is for reading, and `written` is the same with backticks where a formula needs them.
    """

    source: str
    inputs: tuple[Input, ...]
    text: str = field(compare=False)
    written: str = field(compare=False)
    context: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def of_column(cls, column: Hashable) -> "Expression":
        return cls("_input0", (Input(column),), str(column), quoted(column))

    @classmethod
    def parse(cls, text: str, names: Names, context: Mapping[str, Any], role: str) -> "Expression":
        check_size(text, role)
        return cls.from_tree(parse_tree(names.disguise(text, role), names, role), names, context)

    @classmethod
    def from_tree(cls, tree: ast.expr, names: Names, context: Mapping[str, Any]) -> "Expression":
        """Build from a tree in which the columns are already aliased."""
        text = names.restore(ast.unparse(tree))
        rewriter = Rewriter(names, context, text)
        source = ast.unparse(rewriter.rewrite(copy.deepcopy(tree)))
        used = {
            name: _Module(value.__name__) if isinstance(value, ModuleType) else value
            for name, value in rewriter.used.items()
        }
        return cls(
            source, tuple(rewriter.inputs), text, names.restore(ast.unparse(tree), quoted), used
        )

    @property
    def is_column(self) -> bool:
        return self.source == "_input0"

    @property
    def handles_missing(self) -> bool:
        """Whether it says itself what a missing input means."""
        return bool(re.search(r"\b(fillna|(is|not)(na|null)|isnan|nan_to_num)\(", self.source))

    def evaluate(self, columns: Columns) -> pd.Series:
        rows = len(columns[self.inputs[0]])
        if self._is_plainly_row_wise and all(c.dtype == float for c in columns.values()):
            # Operators are several times quicker on bare arrays, and give the same.
            columns = {key: column.to_numpy() for key, column in columns.items()}
        result = self._run(self.source, columns)
        if np.ndim(result) > 1 or (np.ndim(result) == 1 and len(result) != rows):
            raise RLInferError(
                f"`{self.text}` gives shape {np.shape(result)} for {rows:,} rows. It must give "
                "one value for each row; write each state variable as a term of its own."
            )
        if isinstance(result, pd.Series):
            return result.reset_index(drop=True)
        return pd.Series(result) if np.ndim(result) else pd.Series(result, range(rows))

    def settled(self, probe: Columns, everything: Callable[[], Columns]) -> "Expression":
        """Return an equivalent that depends on each row alone, and so applies to new states.

        A summary such as ``x.mean()`` is frozen at its value over `everything`. Any other
        dependence between rows shows on the `probe` rows, and is refused.
        """
        if self._is_plainly_row_wise or not len(probe[self.inputs[0]]):
            return self
        constants: dict[str, Any] = {}
        run = self._run

        class Freezer(ast.NodeTransformer):
            def visit_Call(self, node: ast.Call) -> ast.expr:
                source = ast.unparse(node)
                if "_input" in source and np.isscalar(run(source, probe)):
                    constants[name := f"_frozen{len(constants)}"] = run(source, everything())
                    return ast.Name(name)
                self.generic_visit(node)
                return node

        source = ast.unparse(Freezer().visit(ast.parse(self.source, mode="eval")))
        frozen = replace(self, source=source, context={**self.context, **constants})
        if not is_row_wise(lambda frame: frozen.evaluate(dict(frame.items())), _frame(probe)):
            raise RLInferError(
                f"`{self.text}` gives a row a value that depends on other rows, so it would mix "
                "subjects and could not be applied to new states. Use lag(x) for an earlier "
                "value, or compute it as a column first."
            )
        return frozen

    def compared_text(self) -> list[tuple[Input, str]]:
        """List the pieces of text that a column is compared with."""
        pattern = r"_input(\d+) [=!]= ('[^'\\]*')|_isin\(_input(\d+), (\[[^\]]*\]|\([^)]*\))\)"
        return [
            (self.inputs[int(match[1] or match[3])], text)
            for match in re.finditer(pattern, self.source)
            for text in re.findall(r"'([^'\\]*)'", match[2] or match[4])
        ]

    @cached_property
    def _is_plainly_row_wise(self) -> bool:
        """Whether it has only operators, single values and our own element-wise functions."""
        nodes = ast.walk(ast.parse(self.source, mode="eval"))
        reaches_in = any(isinstance(node, ast.Attribute | ast.Subscript) for node in nodes)
        return not reaches_in and all(map(np.isscalar, self.context.values()))

    def _run(self, source: str, columns: Columns) -> Any:
        scope = dict(BUILT_IN)
        for name, value in self.context.items():
            scope[name] = importlib.import_module(value.name) if type(value) is _Module else value
        scope.update({f"_input{index}": columns[key] for index, key in enumerate(self.inputs)})
        try:
            with np.errstate(all="ignore"):
                return eval(_compiled(source), scope)
        except Exception as error:
            raise RLInferError(
                f"`{self.text}` could not be computed ({type(error).__name__}: {error}). Check "
                "that its functions suit the types of its columns."
            ) from error


def caller_variables() -> dict[str, Any]:
    """Return the variables of the nearest caller outside the package, for expressions to use."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] == "rlinfer":
        frame = frame.f_back
    return {} if frame is None else {**frame.f_globals, **frame.f_locals}


def parse_tree(disguised: str, names: Names, role: str) -> ast.expr:
    try:
        return ast.parse(disguised, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise RLInferError(
            f"{shown(names.restore(disguised))} in {role} is not a valid expression. Put a name "
            "that has spaces or signs in `backticks`, text in quotes, and compare with ==."
        ) from error


def is_row_wise(function: Callable[[pd.DataFrame], Any], frame: pd.DataFrame) -> bool:
    """Tell whether `function` gives rows the same results when they come in other company."""
    whole = np.asarray(function(frame))
    rows = np.arange(len(frame))
    subsets = [rows[::-3]]
    for _, column in list(frame.select_dtypes("number").items())[:5]:
        subsets.append(np.argsort(column.to_numpy())[: len(rows) // 3 + 1])
    for subset in subsets:
        part = np.asarray(function(frame.iloc[subset].reset_index(drop=True)))
        if whole.dtype.kind == part.dtype.kind == "f":
            same = np.allclose(whole[subset], part, rtol=1e-5, atol=1e-7, equal_nan=True)
        else:
            same = bool(((whole[subset] == part) | (pd.isna(whole[subset]) & pd.isna(part))).all())
        if not same:
            return False
    return True


def _frame(columns: Columns) -> pd.DataFrame:
    return pd.DataFrame(dict(columns))


@lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<formula>", "eval")
