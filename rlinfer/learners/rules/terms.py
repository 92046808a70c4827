"""The numbers that a rule reads from a state, and how each is said in words and written as code.

A term is a numeric variable, or the indicator of some labels of a categorical one.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data.coding import in_order
from rlinfer.data.states import STAGE, States, StateSpace, Variable
from rlinfer.errors import RLInferError, nearest
from rlinfer.files.text.labels import ValueLabel
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression
from rlinfer.formula.indicators import is_indicator
from rlinfer.formula.inputs import history_terms

# Only so many of a variable's commonest labels get terms.
MAX_LABELS = 20
# With up to so many labels, a tree tries every way to part them in two.
MAX_LABELS_TO_GROUP = 5


@dataclass(frozen=True)
class RuleTerm:
    """A variable's value; or, given the `codes` of some of its labels, their indicator."""

    variable: Variable
    codes: tuple[int, ...] = ()

    def values(self, states: States) -> Floats:
        """Return the term's value in each state."""
        values = states.values(self.variable)
        return np.isin(values, self.codes).astype(float) if self.codes else values

    def cut(self, threshold: float) -> tuple["RuleTerm", float]:
        """Restate a threshold on the codes of ordered labels as one on an indicator of labels.

        Any other term and its threshold are returned as they are.
        """
        if self.codes or self.variable.coding.kind != "labels":
            return self, threshold
        codes_above = range(math.floor(threshold) + 1, len(self.variable.coding.labels))
        return RuleTerm(self.variable, tuple(codes_above)), 0.0

    def words(self, threshold: float, is_above: bool) -> str:
        """Say that the term is above `threshold`, or that it is not."""
        if self.codes:
            return f"{self.name} is {self._labels_in_words(is_among=is_above)}"
        if is_indicator(self.variable.expression):
            names = [str(key.name) for key in self.variable.expression.inputs]
            if is_above:
                return f"{' or '.join(names)} is missing"
            return f"{' and '.join(names)} {'are' if len(names) > 1 else 'is'} known"
        if self.variable.coding.kind == "bool":
            return f"{self.name} is {str(is_above).lower()}"
        comparison = ">" if is_above else "<="
        return f"{self.name} {comparison} {number_text(threshold)}"

    def above(self, threshold: float, space: StateSpace) -> str:
        """Write, as code, the condition that the term is above `threshold`."""
        if self.codes or self.variable.coding.kind == "bool":
            return self.written(space)
        return f"{self.written(space)} > {number_text(threshold)}"

    @property
    def name(self) -> str:
        """The variable's name in a sentence."""
        return _enclosed(self.variable.expression, self.variable.name)

    def written(self, space: StateSpace) -> str:
        """Write the term as an expression that can stand beside any operator."""
        text = _enclosed(self.variable.expression, _with_fills(self.variable, space))
        if not self.codes:
            return text
        labels = list(map(plain_label, self._labels))
        if labels != self._labels:
            # Labels such as dates and bands have no literal, so they are compared as text.
            text += ".map(str)"
        if len(labels) == 1:
            return f"({text} == {labels[0]!r})"
        return f"({text} in {labels!r})"

    def _labels_in_words(self, is_among: bool) -> str:
        """Say in the shortest way that a label is among the term's, or that it is not."""
        labels = list(map(str, self._labels))
        if len(labels) > 2 and _is_ordered(self.variable):
            return f"{labels[0]} or above" if is_among else f"below {labels[0]}"
        if is_among:
            return " or ".join(labels)
        if len(self._other_labels) == 1:
            return str(self._other_labels[0])
        if len(labels) == 1:
            return f"not {labels[0]}"
        return "neither " + " nor ".join(labels)

    @property
    def _labels(self) -> list[Any]:
        return [self.variable.coding.labels[code] for code in self.codes]

    @property
    def _other_labels(self) -> list[Any]:
        labels = enumerate(self.variable.coding.labels)
        return [label for code, label in labels if code not in self.codes]


class Answer(NamedTuple):
    """The answer to one question of a tree: whether a term is above a threshold."""

    term: RuleTerm
    threshold: float
    is_above: bool

    @property
    def words(self) -> str:
        """The answer as a phrase, such as "age > 40"."""
        return self.term.words(self.threshold, self.is_above)


def in_words(answers: Sequence[Answer]) -> str:
    """Say what the answers along a branch come to, with one condition for each variable."""
    by_variable: dict[Variable, list[Answer]] = {}
    for answer in answers:
        by_variable.setdefault(answer.term.variable, []).append(answer)
    return " and ".join(map(_merged, by_variable.values()))


def columns_of(terms: Sequence[RuleTerm], states: States) -> Floats:
    """Return the terms' values, as (terms, states)."""
    return np.array([term.values(states) for term in terms]).reshape(len(terms), len(states))


def terms_over(over: Sequence[str] | None, states: States, for_tree: bool) -> tuple[RuleTerm, ...]:
    """Return the terms of the variables that `over` names, or of them all.

    A linear rule gets an indicator for each label but the first. A tree gets one for each way to
    part the labels in two, and treats ordered labels as numbers.
    """
    terms: list[RuleTerm] = []
    for variable in variables_over(over, states.space):
        # By stage, a variable may be absent or have one value.
        varies = len(states) > 0 and np.ptp(states.values(variable)) > 0
        if not varies:
            continue
        if variable.coding.kind != "labels" or (for_tree and _is_ordered(variable)):
            terms.append(RuleTerm(variable))
        else:
            terms += [
                RuleTerm(variable, codes) for codes in _label_groups(variable, states, for_tree)
            ]
    return tuple(terms)


def variables_over(over: Sequence[str] | None, space: StateSpace) -> list[Variable]:
    """Find each name among the state's variables, or among the columns behind them."""
    in_formula = [item for item in space.variables.values() if STAGE not in item.expression.inputs]
    portable = [each for item in in_formula for each in _portable(item, space)]
    if over is None:
        return list(dict.fromkeys(portable))

    # Later entries win: a term of the formula over a column, and an exact name over a loose one.
    behind = [each for item in in_formula for each in _columns_behind(item, space)]
    known = {_normalized(each.name): [each] for each in (*behind, *portable)}
    known |= {_normalized(item.name): _portable(item, space) for item in in_formula}
    known |= {each.name: [each] for each in portable}
    found: list[Variable] = []
    for name in over:
        key = name if name in known else _normalized(name)
        if key not in known:
            raise RLInferError(
                f"`over` names `{name}`, which is not in the state. Add it to the formula, or "
                f"leave it out of `over`. {nearest(name, (each.name for each in portable))}"
            )
        found += known[key]
    return list(dict.fromkeys(found))


def column_variable(key: Input, space: StateSpace) -> Variable:
    """Return a column, a lag or a history term as a variable of its own."""
    fills = {key: space.fills[key]} if key in space.fills else {}
    return Variable(Expression.of_input(key), space.codings[key], levels=None, fills=fills)


def filled_values(variable: Variable, space: StateSpace) -> dict[Input, Any]:
    """Return what a variable reads in each input's gaps, as the user would write it."""
    values = {}
    for key, value in variable.fills.items():
        coding = space.codings[key]
        if coding.kind == "time":
            values[key] = str(coding.decode(np.array([value])).iloc[0])
        else:
            values[key] = coding.label(value)
    return values


def _with_fills(variable: Variable, space: StateSpace) -> str:
    """Write a variable with the filling of its gaps spelt out, as in ``np.log(x.fillna(3))``."""
    text = variable.expression.written
    spelt = {}
    for key, value in filled_values(variable, space).items():
        # A lag moves onto the column, so it is enough to fill that.
        name = Expression.of_input(Input(key.column)).written
        label = int(value) if isinstance(value, bool) else plain_label(value)
        cast = "" if label == value else ".astype(object)"
        spelt[name] = f"{name}{cast}.fillna({label!r})"
    if not spelt:
        return text
    # History terms and quoted text are matched whole, so that no name inside them is replaced.
    terms = [str(term) for term in history_terms(variable.expression.inputs)]
    names = sorted({*spelt, *terms}, key=len, reverse=True)
    pattern = rf"""(?<![\w.])(?:{"|".join(map(re.escape, names))})(?![\w(])|'[^']*'|`[^`]*`"""
    return re.sub(pattern, lambda found: spelt.get(found[0], found[0]), text)


def plain_label(label: Any) -> Any:
    """Return a label that text and JSON can hold: itself, or else its spelling."""
    return label if isinstance(label, str | int | float) else str(label)


def number_text(number: float) -> str:
    """Write a number so that it reads back exactly, and a whole one without ".0"."""
    return repr(float(number)).removesuffix(".0")


def _merged(answers: Sequence[Answer]) -> str:
    """Say what some answers about one variable come to. Each narrows what the earlier ones left."""
    term = answers[0].term
    if len(answers) == 1:
        return answers[0].words
    yes = [answer for answer in answers if answer.is_above]
    no = [answer for answer in answers if not answer.is_above]
    if not term.codes:
        if yes and no:
            return f"{number_text(yes[-1].threshold)} < {no[-1].words}"
        return answers[-1].words
    excluded = {code for answer in no for code in answer.term.codes}
    if not yes:
        return RuleTerm(term.variable, tuple(sorted(excluded))).words(0, is_above=False)
    included = set.intersection(*(set(answer.term.codes) for answer in yes))
    labels = [str(term.variable.coding.labels[code]) for code in sorted(included - excluded)]
    return f"{term.name} is {' or '.join(labels)}"


def _portable(variable: Variable, space: StateSpace) -> list[Variable]:
    """Return what a rule reads for a variable: itself, or the columns behind it.

    A term such as `scale(x)` would mean something else on other data, so a rule reads x itself.
    """
    expression = variable.expression
    behind = _columns_behind(variable, space)
    uses_a_summary = "_frozen" in expression.frozen
    if uses_a_summary and len(behind) == len(expression.inputs):
        return behind
    return [variable]


def _columns_behind(variable: Variable, space: StateSpace) -> list[Variable]:
    keys = (key for key in variable.expression.required if space.codings[key].kind != "time")
    return [column_variable(key, space) for key in keys]


def _label_groups(variable: Variable, states: States, for_tree: bool) -> Iterator[tuple[int, ...]]:
    """Yield the codes of each set of labels that gets an indicator."""
    codes, counts = np.unique(states.values(variable).astype(int), return_counts=True)
    by_frequency = codes[np.argsort(-counts, kind="stable")]
    common = sorted(by_frequency[:MAX_LABELS].tolist())
    if not for_tree:
        # The baseline is the rare labels if there are any, and otherwise the first label.
        has_rare_labels = len(common) < len(codes)
        yield from combinations(common if has_rare_labels else common[1:], 1)
        return
    largest = len(codes) // 2 if len(codes) <= MAX_LABELS_TO_GROUP else 1
    for size in range(1, largest + 1):
        # Of a half and its complement, one is enough.
        is_half = 2 * size == len(codes)
        yield from combinations(common[1:] if is_half else common, size)
    if len(codes) > MAX_LABELS_TO_GROUP and _has_value_labels(variable):
        for size in range(2, len(codes) - 1):
            yield tuple(codes[:size].tolist())


def _has_value_labels(variable: Variable) -> bool:
    """Say whether the labels come with a file's codes, which may rank them or only number them."""
    return any(isinstance(label, ValueLabel) for label in variable.coding.labels)


def _is_ordered(variable: Variable) -> bool:
    """Say whether the labels have an order, and their codes follow it."""
    dtype = variable.coding.categorical
    if _has_value_labels(variable) or dtype is None or not dtype.ordered:
        return False
    labels = variable.coding.labels
    return in_order(labels, dtype.categories) == labels


def _normalized(name: object) -> str:
    """Spell a term in one way, however it was spaced, quoted and wrapped."""
    text = "".join(str(name).split())
    text = text.replace("`", "").replace('"', "'")
    is_wrapped = text.startswith(("I(", "C(")) and text.endswith(")")
    return text[2:-1] if is_wrapped else text


def _enclosed(expression: Expression, text: str) -> str:
    """Put brackets around anything but a name or a call, which no operator can take apart."""
    is_call = re.fullmatch(r"[\w.]+\([^()]*\)", text)
    return text if expression.is_column or is_call else f"({text})"
