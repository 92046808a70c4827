"""Python expressions in a table's columns: parsed once, then evaluated on any rows."""

import ast
import copy
import importlib
import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Bools, Floats
from rlinfer.errors import RLInferError, shown
from rlinfer.formula.across_rows import Freezer, mixes_rows, refuse_methods_across_rows
from rlinfer.formula.functions import BUILT_IN
from rlinfer.formula.inputs import HistoryTerm, Input, history_terms
from rlinfer.formula.missing import Needs, needs_of
from rlinfer.formula.names import Names, check_size, quoted, split_outside_brackets
from rlinfer.formula.rewriting import Rewriter
from rlinfer.formula.syntax import called, input_number, inputs_in, tree_of

Columns = Mapping[Input, pd.Series]
"""Each input's values, as the user knows them."""
Decoder = Callable[[Input, Floats], pd.Series]
"""Turns an input's coded values into those that the user knows."""


@dataclass(frozen=True)
class _Module:
    """A module by name, since a module itself cannot be pickled."""

    name: str


@dataclass(frozen=True)
class Expression:
    """A parsed expression in a table's columns, such as a state variable, a reward or a rule.

    Two are equal if they compute the same thing from the same inputs, however they were written.

    Attributes
    ----------
    source : str
        Python code that calls the inputs ``_input0``, ``_input1`` and so on.
    inputs : tuple of Input
        What it reads.
    text : str
        The expression with the user's names, for reading.
    written : str
        The same, with backticks where a formula needs them.
    context : mapping
        The caller's variables that it reads, and any frozen summaries.
    frozen : str
        The source with its summaries replaced by constants, once it has been `settled`.
    """

    source: str
    inputs: tuple[Input, ...]
    text: str = field(compare=False)
    written: str = field(compare=False)
    context: Mapping[str, Any] = field(default_factory=dict, compare=False)
    frozen: str = field(default="", compare=False)

    @classmethod
    def of_column(cls, column: Hashable) -> "Expression":
        """Return the expression that is just one column."""
        return cls("_input0", (Input(column),), text=str(column), written=quoted(column))

    @classmethod
    def of_input(cls, key: Input) -> "Expression":
        """Return the expression that is just one column, lag or history term."""
        column = key.column
        if isinstance(column, HistoryTerm):
            argument = column.argument
            written = column.text.replace(f"({argument.text}", f"({argument.written}", 1)
        else:
            written = quoted(column)
        return cls("_input0", (key,), text=str(key.name), written=str(Input(written, key.lag).name))

    @classmethod
    def parse(cls, text: str, names: Names, context: Mapping[str, Any], role: str) -> "Expression":
        """Read an expression, or a combination of several such as ``a:b``.

        Parameters
        ----------
        text : str
            What the user wrote.
        names : Names
            The table's columns.
        context : mapping
            The caller's variables.
        role : str
            What the text was given as, such as "the formula's reward", for errors.
        """
        check_size(text, role)
        pieces = split_outside_brackets(text, ":")
        trees = [parse_tree(names.disguise(piece, role), names, role) for piece in pieces]
        if len(trees) == 1:
            return cls.from_tree(trees[0], names, context)._final_as_a_whole()
        spelt = ":".join(map(ast.unparse, trees))
        combination = ast.Call(func=ast.Name("_combined"), args=[*trees], keywords=[])
        return cls.from_tree(combination, names, context, spelt)

    @classmethod
    def from_tree(
        cls, tree: ast.expr, names: Names, context: Mapping[str, Any], spelt: str = ""
    ) -> "Expression":
        """Build from a tree whose columns are aliased. It is shown as `spelt`, if that is given."""
        spelt = spelt or ast.unparse(tree)
        text = names.restore(spelt)
        read_argument = partial(cls.from_tree, names=names, context=context)
        rewriter = Rewriter(names, context, text, read_argument)
        source = ast.unparse(rewriter.rewrite(copy.deepcopy(tree)))
        used = {
            name: _Module(value.__name__) if isinstance(value, ModuleType) else value
            for name, value in rewriter.used.items()
        }
        written = names.restore(spelt, quoted)
        return cls(source, tuple(rewriter.inputs), text=text, written=written, context=used)

    @property
    def is_column(self) -> bool:
        """Whether it is one input and nothing more, though that may be a lag or a history term."""
        return self.source == "_input0"

    @property
    def reads_a_final_outcome(self) -> bool:
        """Whether ``final()`` stands anywhere in it."""
        return any(term.is_final for term in history_terms(self.inputs))

    @property
    def is_final(self) -> bool:
        """Whether it is one outcome for each subject, as ``final(y)`` is."""
        key = self.inputs[0]
        is_final_term = isinstance(key.column, HistoryTerm) and key.column.is_final
        return is_final_term and self.is_column and key.lag == 0

    def _final_as_a_whole(self) -> "Expression":
        """Make a function of a final outcome, such as ``final(y) > 3``, a final outcome itself."""
        if self.is_final or not self.reads_a_final_outcome:
            return self
        constants = {name: value for name, value in self.context.items() if np.isscalar(value)}
        term = HistoryTerm("final", self, repr(constants), False, self.text, start=np.nan)
        return Expression("_input0", (Input(term),), self.text, self.written)

    @property
    def is_combination(self) -> bool:
        """Whether it combines labels, as ``a:b`` does."""
        return self.source.startswith("_combined(")

    @property
    def label_inputs(self) -> tuple[Input, ...]:
        """The inputs that it passes on unchanged: a bare column, or those of ``a:b``."""
        if not self.is_combination:
            return self.inputs if self.is_column else ()
        numbers = map(input_number, called(tree_of(self.source))[1])
        return tuple(self.inputs[number] for number in numbers if number is not None)

    @property
    def required(self) -> tuple[Input, ...]:
        """The inputs without which it is missing, unless its logic happens not to need them."""
        return tuple(self.inputs[number] for number in self._needs.required)

    @property
    def fillable(self) -> tuple[Input, ...]:
        """The inputs whose gaps it does not deal with itself."""
        return tuple(self.inputs[number] for number in self._needs.fillable)

    def lacking(self, columns: Mapping[Input, Floats], decode: Decoder) -> dict[Input, Bools]:
        """Find, for each input, the rows on which the result is missing for want of it.

        The `columns` are coded, and are decoded only on rows where a condition must be computed.
        """

        def cells(key: Input, rows: Bools) -> pd.Series:
            return decode(key, columns[key][rows])

        missing = [np.isnan(columns[key]) for key in self.inputs]
        unmet = self._unmet(self._needs, missing, cells)
        return {self.inputs[number]: missing[number] & unmet for number in self._needs.inputs}

    def is_known(self, columns: Columns) -> Bools:
        """Tell on which rows the result is not missing for want of an input."""
        return self._is_met(self._needs, columns)

    def with_hindsight(self) -> "Expression":
        """Let its history terms read all of their own row, as an action or a reward may."""

        def freed(key: Input) -> Input:
            term = key.column
            if not isinstance(term, HistoryTerm):
                return key
            argument = term.argument.with_hindsight()
            return Input(replace(term, argument=argument, hindsight=True), key.lag)

        return replace(self, inputs=tuple(map(freed, self.inputs)))

    def evaluate(self, columns: Columns) -> pd.Series:
        """Compute the expression on some rows, and return one value for each, indexed from 0."""
        rows = len(columns[self.inputs[0]])
        if self.is_plainly_row_wise and all(c.dtype == float for c in columns.values()):
            # Operators are several times quicker on bare arrays, and give the same.
            columns = {key: column.to_numpy() for key, column in columns.items()}
        result = self.run(self.frozen or self.source, columns)
        if np.ndim(result) > 1 or (np.ndim(result) == 1 and len(result) != rows):
            raise RLInferError(
                f"`{self.text}` gives shape {np.shape(result)} for {rows:,} rows. It must give "
                "one value for each row; write each state variable as a term of its own."
            )
        if isinstance(result, pd.Series):
            return result.reset_index(drop=True)
        return pd.Series(result) if np.ndim(result) else pd.Series(result, index=range(rows))

    def settled(
        self,
        probe: Columns,
        everything: Callable[[], Columns],
        unshifted: Callable[[], Columns] | None = None,
    ) -> "Expression":
        """Return an equivalent that depends on each row alone, and so applies to new states.

        A summary such as ``x.mean()`` is frozen at its value over the whole table. Any other
        dependence between rows is refused.

        Parameters
        ----------
        probe : mapping from Input to Series
            A few rows, on which a summary or another dependence between rows shows.
        everything : callable
            Returns all the rows. It is called only if there is a summary.
        unshifted : callable, optional
            Returns all the rows with no lag applied. A summary whose inputs share one lag is
            taken over these, so that ``lag(center(x))`` has the centre of ``center(x)``.
        """
        if self.frozen or self.is_plainly_row_wise or not len(probe[self.inputs[0]]):
            return self
        tree = tree_of(self.source)
        complete = {n for n, key in enumerate(self.inputs) if not probe[key].hasnans}
        refuse_methods_across_rows(self.text, tree, complete)

        def compute(rows: Callable[[], Columns], part: ast.expr, constants: dict[str, Any]) -> Any:
            so_far = replace(self, context={**self.context, **constants})
            source = ast.unparse(part)
            return so_far.run(source, so_far._known(needs_of(source), rows()))

        as_read = lru_cache(everything)
        as_stored = lru_cache(unshifted) if unshifted else as_read

        def summary(part: ast.expr, constants: dict[str, Any]) -> Any:
            lags = {self.inputs[number].lag for number in inputs_in(part)}
            return compute(as_read if len(lags) > 1 else as_stored, part, constants)

        freezer = Freezer(partial(compute, lambda: probe), summary)
        source = ast.unparse(freezer.visit(tree))
        frozen = replace(self, frozen=source, context={**self.context, **freezer.constants})
        frozen._check_row_wise(probe)
        return frozen

    def _check_row_wise(self, probe: Columns) -> None:
        """Refuse the expression if a row's result changes with the rows beside it."""

        def evaluate(frame: pd.DataFrame) -> pd.Series:
            return self.evaluate({key: frame[number] for number, key in enumerate(self.inputs)})

        def passes(columns: Columns) -> bool:
            frame = pd.DataFrame(dict(enumerate(columns[key] for key in self.inputs)))
            return frame.empty or is_row_wise(evaluate, frame)

        if not passes(self._known(self._needs, probe)):
            raise mixes_rows(self.text)
        # A function that fills gaps from other rows shows itself only where there are some.
        gapped = {
            key: column.mask(np.arange(len(column)) % 2 == 1)
            for key, column in probe.items()
            if column.hasnans
        }
        try:
            fills = bool(gapped) and not passes({**probe, **gapped})
        except RLInferError:
            return
        if fills:
            raise mixes_rows(self.text, "carried(x) for a subject's last value seen")

    def _known(self, needs: Needs, columns: Columns) -> Columns:
        """Keep the rows on which `needs` are met."""
        known = self._is_met(needs, columns)
        if known.all():
            return columns
        return {key: column[known].reset_index(drop=True) for key, column in columns.items()}

    def _is_met(self, needs: Needs, columns: Columns) -> Bools:
        def cells(key: Input, rows: Bools) -> pd.Series:
            return columns[key][rows].reset_index(drop=True)

        missing = [columns[key].isna().to_numpy() for key in self.inputs]
        return ~np.full(len(missing[0]), self._unmet(needs, missing, cells))

    def _unmet(
        self, needs: Needs, missing: list[Bools], cells: Callable[[Input, Bools], pd.Series]
    ) -> Any:
        def judge(source: str, rows: Bools) -> Any:
            return self.run(f"_truth({source})", {key: cells(key, rows) for key in self.inputs})

        return needs.unmet(missing, judge)

    @property
    def _needs(self) -> Needs:
        return needs_of(self.frozen or self.source)

    @cached_property
    def is_plainly_row_wise(self) -> bool:
        """Whether it has only operators, single values and element-wise functions of arrays."""
        reaches_in = any(
            isinstance(node, ast.Subscript)
            or (isinstance(node, ast.Attribute) and not _is_element_wise(node))
            or called(node)[0] == "_standardized"
            for node in ast.walk(tree_of(self.source))
        )
        has_only_scalars = all(
            np.isscalar(value) or (name == "np" and type(value) is _Module)
            for name, value in self.context.items()
        )
        return has_only_scalars and not reaches_in

    def run(self, source: str, columns: Mapping[Input, Any]) -> Any:
        """Compute `source`, which is a part of this expression, on those inputs that it reads."""
        scope = dict(BUILT_IN)
        for name, value in self.context.items():
            scope[name] = importlib.import_module(value.name) if type(value) is _Module else value
        scope.update({f"_input{index}": columns.get(key) for index, key in enumerate(self.inputs)})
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
    """Parse text whose columns are aliased, or refuse it in the user's own names."""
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
    # Try every third row backwards, and the lowest third by each of a few columns.
    subsets = [rows[::-3]]
    for _, column in list(frame.select_dtypes("number").items())[:5]:
        subsets.append(np.argsort(column.to_numpy())[: len(rows) // 3 + 1])
    for subset in subsets:
        part = np.asarray(function(frame.iloc[subset].reset_index(drop=True)))
        if whole.dtype.kind == part.dtype.kind == "f":
            same = np.allclose(whole[subset], part, rtol=1e-5, atol=1e-7, equal_nan=True)
        else:
            both_missing = pd.isna(whole[subset]) & pd.isna(part)
            same = bool(((whole[subset] == part) | both_missing).all())
        if not same:
            return False
    return True


def _is_element_wise(node: ast.Attribute) -> bool:
    """Tell whether it names one of NumPy's element-wise functions, such as ``np.log``."""
    if getattr(node.value, "id", "") != "np":
        return False
    found = getattr(np, node.attr, None)
    return isinstance(found, np.ufunc) and found.signature is None


@lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<formula>", "eval")
