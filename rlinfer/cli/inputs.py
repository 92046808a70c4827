"""From the parsed command line to the table, the formula and the options of `rl.fit`."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.cli.matching import NameMatcher
from rlinfer.cli.options import given
from rlinfer.cli.output import check_destinations
from rlinfer.cli.policies import parse_method, parse_policies
from rlinfer.cli.syntax import parse_assignments, parse_literal, split_assignments, split_name
from rlinfer.errors import RLInferError, shown
from rlinfer.files import read_table
from rlinfer.files.text.spelling import name_key, spelling_of
from rlinfer.formula.names import is_only_words, quoted, split_outside_brackets
from rlinfer.formula.roles import formula_parts
from rlinfer.table.wide import refuse_wide

# The options of `read_table` that also hold for a second file, and then all of them.
_CONVENTIONS = ("decimal", "dayfirst", "date_format", "encoding", "na_values", "max_bytes")
_READING = (*_CONVENTIONS, "separator", "sheet", "header_line", "text")
# The options that `rl.fit` takes just as they were parsed.
_PASSED_ON = (
    "gamma",
    "step",
    "max_gap",
    "missing",
    "seed",
    "progress",
    "cov_type",
    "ridge",
    "penalty",
    "basis_exponent",
    "checks",
    "jackknife",
    "memory",
    "horizon",
    "stationary",
    "discount_per",
    "minimize",
)
# The options that can name a column. A column that none of them mentions is not read.
_NAMING_COLUMNS = (
    "formula",
    "policy",
    "target",
    "terminal",
    "competing",
    "available",
    "next_state",
    "estimator",
    "absorb",
    "cluster",
    "reference",
    "outcome",
    "by",
    "moderators",
    "weights",
    "period_weights",
    "benchmark",
    "dropout_cause",
    "candidate",
)
_FILE_NAME = re.compile(r"[^<>=]*\.[A-Za-z]\w*")
# A dot by itself in a formula.
_ALL_COLUMNS = re.compile(r"(?<![\w.)\]`])\.(?![\w.])")


@dataclass(frozen=True)
class Inputs:
    """What a command passes to the library.

    Attributes
    ----------
    matcher : NameMatcher
        The holder of the table, which can still match further names to it.
    formula : str
        The formula, with its names matched.
    options : dict
        The keyword arguments that the user gave.
    reading_notes : list of str
        What `read_table` decided.
    dropout_cause : str or None
        Any cause of loss. It is matched before the fit, whose own table it is read from.
    """

    matcher: NameMatcher
    formula: str
    options: dict[str, Any]
    reading_notes: list[str]
    dropout_cause: str | None = None

    @property
    def table(self) -> pd.DataFrame:
        """The table, with the user's spelling of every name matched so far."""
        return self.matcher.table

    @property
    def notes(self) -> list[str]:
        """What was decided in reading the file and in matching its names."""
        return [*self.reading_notes, *self.matcher.notes]


def read_file(arguments: argparse.Namespace, path: str, **options: Any) -> pd.DataFrame:
    """Read a file with the user's options."""
    return read_table(path, **given(arguments, *_READING), **options)


def load_inputs(arguments: argparse.Namespace) -> Inputs:
    """Read the file, and turn the arguments into those of `rl.fit`."""
    check_destinations(arguments, arguments.file, arguments.reference or arguments.file)
    formula_parts(arguments.formula)  # a malformed formula should not wait for a large file
    if getattr(arguments, "target", None):
        # The list "1,0" must not be read as a number with a decimal comma.
        arguments.text = [*(arguments.text or []), arguments.target]
    table, header = _read_mentioned_columns(arguments)
    # The other columns stay as empty ones, so that a misspelt name still gets its suggestion.
    matcher = NameMatcher(table.reindex(columns=header))
    whole_rows = bool(given(arguments, "terminal", "competing", "next_state"))
    refuse_wide(matcher.table, arguments.formula, whole_rows)
    formula = matcher.formula(arguments.formula)
    options = given(arguments, *_PASSED_ON)
    options |= _matched_options(arguments, matcher, action_column(formula))
    cause = getattr(arguments, "dropout_cause", None)
    if cause is not None:
        cause = matcher.column_or_expression(cause)
    return Inputs(matcher, formula, options, table.attrs["notes"], cause)


def action_column(formula: str) -> str:
    """Return the name of a formula's column of actions."""
    return formula_parts(formula)[2].strip("`")


def _read_mentioned_columns(arguments: argparse.Namespace) -> tuple[pd.DataFrame, list[str]]:
    """Return the columns that the command may use, and the names of all the file's columns."""
    typed = np.hstack(list(given(arguments, *_NAMING_COLUMNS).values()))
    typed_key = name_key(" ".join(typed))
    uses_all = _ALL_COLUMNS.search(arguments.formula) is not None
    header = []

    def is_mentioned(name: str) -> bool:
        header.append(name)
        return uses_all or name_key(name) in typed_key

    table = read_file(arguments, arguments.file, columns=is_mentioned)
    return table, list(dict.fromkeys(header))


def _matched_options(
    arguments: argparse.Namespace, matcher: NameMatcher, action: str
) -> dict[str, Any]:
    """Parse the options that name columns or labels. Not every command has all of them."""
    options: dict[str, Any] = {}
    if arguments.terminal is not None:
        options["terminal"] = matcher.column_or_expression(arguments.terminal)
    for name, column in given(arguments, "cluster", "weights", "period_weights").items():
        options[name] = matcher.column(column)
    absorb = getattr(arguments, "absorb", None)
    if absorb and absorb != ["auto"]:
        options["absorb"] = None if absorb == ["none"] else list(map(matcher.column, absorb))
    if arguments.next_state:
        pairs = split_assignments("--next-state", arguments.next_state)
        options["next_state"] = {matcher.column(now): matcher.column(then) for now, then in pairs}
    if arguments.available:
        options["available"] = _available(arguments.available, matcher, action)
    if getattr(arguments, "policy", None):
        options["policy"] = parse_policies(arguments.policy, matcher, action)
    if getattr(arguments, "outcome", None):
        options["outcomes"] = _named_rewards(arguments.outcome, matcher)
    if getattr(arguments, "competing", None):
        options["competing"] = _named_rewards(arguments.competing, matcher)
    if getattr(arguments, "target", None):
        options["target"] = matcher.action_lists(arguments.target, action)
    if getattr(arguments, "estimator", None):
        options["method"] = parse_method(arguments.estimator, matcher)
    if arguments.reference is not None:
        options["reference"] = _reference(arguments, matcher)
    return options


def _named_rewards(texts: list[str], matcher: NameMatcher) -> dict[str, str]:
    """Read each ``[NAME=]REWARD``."""
    return {
        name or reward: matcher.column_or_expression(reward)
        for name, reward in map(split_name, texts)
    }


def _available(texts: list[str], matcher: NameMatcher, action: str) -> str | dict[Any, str]:
    """Read one ``COLUMN``, or an ``ACTION=COLUMN`` for each action."""
    if len(texts) == 1 and "=" not in texts[0]:
        return matcher.column(texts[0])
    return {
        matcher.label(parse_literal(label), action): matcher.column(column)
        for label, column in split_assignments("--available", texts)
    }


def _reference(arguments: argparse.Namespace, matcher: NameMatcher) -> Any:
    """Read the reference distribution: a keyword, a file of states, one state or a condition."""
    text = arguments.reference
    if text.lower() in ("initial", "pooled"):
        return text.lower()
    if not Path(text).expanduser().is_file():
        return _written_reference(text, matcher)
    states = read_table(text, **given(arguments, *_CONVENTIONS))
    states.columns = [spelling_of(name, list(matcher.table)) or name for name in states]
    for name in states.columns.intersection(matcher.table.columns):
        if states[name].dtype.kind == "O":
            matched = {label: matcher.label(label, name) for label in states[name].unique()}
            states[name] = states[name].map(matched)
    return states


def _written_reference(text: str, matcher: NameMatcher) -> Any:
    """Read one state, as in ``x=1, y=low``, or a condition."""
    name, *rest = split_outside_brackets(text, "=")
    is_assignment = rest and rest[0] and not name.endswith(("<", ">", "!"))
    if is_assignment:
        typed = parse_assignments("--reference", text)
        state = {matcher.column(name): value for name, value in typed.items()}
        return {name: matcher.label(value, name) for name, value in state.items()}
    if spelling_of(text, list(matcher.table)) is not None:
        return quoted(matcher.column(text))
    if _FILE_NAME.fullmatch(text) or is_only_words(text):
        raise RLInferError(
            '--reference must be initial, pooled, a condition such as "day < 7", a state such as '
            f'"x=1, y=low", or a file that exists, not {shown(text)}.'
        )
    return matcher.expression(text)
