"""The functions of the state by which a value is summarised: groups, or moderators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arrays import Floats
from rlinfer.data import States
from rlinfer.data.states import StateSpace
from rlinfer.errors import RLInferError, listed, shown
from rlinfer.estimands.reference import Reference
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression, caller_variables
from rlinfer.formula.indicators import indicator_of, is_indicator
from rlinfer.formula.terms import Factor, parse_terms
from rlinfer.linalg.interactions import products
from rlinfer.table.columns.comparisons import check_comparisons
from rlinfer.table.natural_actions import action_inputs

MAX_COLUMNS = 60
# The name of the group of states in which what they are grouped by is missing.
MISSING = "(missing)"


@dataclass(frozen=True)
class Regressors:
    """Named functions of the states. `at` gives a column for each.

    If they `are_groups`, each coefficient is itself a value or a difference of two.
    """

    names: Sequence[Any]
    at: Callable[[States], Floats]
    are_groups: bool = False


def groups_by(functions: ValueFunctions, by: Any) -> Regressors:
    """Return the indicator of each value that a column or an expression takes in the reference."""
    names = functions.columns
    if by in names:
        item = Expression.of_column(by)
    else:
        item = Expression.parse(str(by), names, caller_variables(), "`by`")
    values = _reader(functions, item, "`by`")
    levels = _levels(values, functions.reference, item.text)
    if _lacked(functions.reference, item):
        levels.append(MISSING)
    in_data = values(functions.sample.gather().here).dropna()
    possible = [False, True] if pd.api.types.is_bool_dtype(in_data) else levels
    if len(levels) < 2:
        empty = [level for level in possible if level not in levels]
        group = f"the group where it is {empty[0]}" if empty else "every other group"
        raise RLInferError(
            f"`{item.text}` is {shown(levels[0])} in all the reference's states, so {group} has no "
            f"states. {_wider(functions.reference)}"
        )
    return Regressors(levels, partial(_indicators, values, levels), are_groups=True)


def terms_in(functions: ValueFunctions, formula: Any) -> Regressors:
    """Return the constant and a formula's terms: a slope for a number, and contrasts for labels.

    Where a term is missing it is 0, and an indicator of that follows it.
    """
    if not isinstance(formula, str):
        raise RLInferError(f'The moderators are text, such as "day + place", not {shown(formula)}.')
    names = functions.columns
    text = names.disguise(formula.strip(" ~"), "the moderators")
    terms = parse_terms(text, names, caller_variables())

    def of_factor(factor: Factor) -> Regressors:
        if factor.wrapper not in ("", "C", "linear"):
            raise RLInferError(
                f"A moderator is a slope or a set of groups, and `{factor.text}` is neither. Write "
                "powers as I(x**2), or see plot_value for a curve."
            )
        (item,) = factor.expressions
        values = _reader(functions, item, "the moderators")
        if factor.wrapper != "C" and values(functions.sample.gather().here).dtype.kind in "biuf":
            own = Regressors([factor.text], partial(_numbers, values))
        else:
            levels = _levels(values, functions.reference, factor.text)
            levels = levels[1:] or levels
            labels = [f"{factor.text}[T.{level}]" for level in levels]
            own = Regressors(labels, partial(_indicators, values, levels))
        lacked = _lacked(functions.reference, item)
        if not lacked:
            return own
        return Regressors(
            [*own.names, _name_of_gaps(lacked, functions.sample.space)],
            lambda states: np.hstack([own.at(states), _indicators(values, [MISSING], states)]),
        )

    factors = [list(map(of_factor, term)) for term in terms]
    labels = [":".join(parts) for term in factors for parts in product(*(f.names for f in term))]
    if len(labels) >= MAX_COLUMNS:
        raise RLInferError(f"There are {len(labels):,} moderators; the limit is {MAX_COLUMNS - 1}.")

    # Terms with the same gaps share their indicator.
    distinct = list(dict.fromkeys(labels))
    kept = [0, *(1 + labels.index(label) for label in distinct)]

    def at(states: States) -> Floats:
        columns: list[Floats] = [np.ones((len(states), 1))]
        for term in factors:
            columns.append(reduce(products, (factor.at(states) for factor in term)))
        return np.hstack(columns)[:, kept]

    return Regressors(["Intercept", *distinct], at)


def refuse_other_groups(each: Sequence[Regressors]) -> None:
    """Refuse to pool over imputations that do not all have the same groups or terms."""
    for number, own in enumerate(each[1:], start=2):
        first = list(each[0].names)
        if list(own.names) != first:
            raise RLInferError(
                f"The imputed tables have different groups: {listed(first)} in the first, and "
                f"{listed(own.names)} in table {number}. Merge the rare ones, or cut at fixed "
                "points, so that every table has them all."
            )


def _reader(
    functions: ValueFunctions, item: Expression, role: str
) -> Callable[[States], pd.Series]:
    """Return the function that evaluates `item`, which may name the state's columns alone.

    It gives a value for each state that has the inputs, indexed by the state's position.
    """
    space = functions.sample.space
    inside = [key for key in space.inputs if not space.stages or key not in space.absent[0]]
    outside = [key.name for key in item.inputs if key not in inside]
    of_action = action_inputs(functions.evaluate.sieve.formula.action, space.inputs)
    if not set(of_action).isdisjoint(item.inputs):
        raise RLInferError(
            f"`{item.text}`, in {role}, reads the action, and values are compared between states. "
            "For the value among those who would have taken some action first, give that "
            "condition as the fit's `reference`."
        )
    if outside:
        where = "the state's first stage" if space.stages else "the state"
        raise RLInferError(
            f"{listed(outside)}, in {role}, is not in {where}. The fit cannot tell how "
            "a value differs by what it does not hold: add that to the formula's state."
        )
    reference = functions.reference
    probe = functions.sample.gather().states.probe().decoded(item.inputs)
    check_comparisons(item, space.codings, probe)
    item = item.settled(probe, lambda: reference.gathered().decoded(item.inputs))

    def values(states: States) -> pd.Series:
        is_known = np.ones(len(states), dtype=bool)
        for lacking in states.lacking(item).values():
            is_known &= ~lacking
        known = np.flatnonzero(is_known)
        if not len(known):
            return pd.Series([], dtype=bool)
        return states.take(known).evaluate(item).set_axis(known)

    def undefined(states: States) -> int:
        return int((values(states).isna() | values(states).isin([np.inf, -np.inf])).sum())

    count = reference.total(undefined)
    if count:
        raise RLInferError(
            f"`{item.text}` is missing or infinite in {count:,} of the reference's states. "
            "Write it so that it is defined in each."
        )
    return values


def _levels(values: Callable[[States], pd.Series], reference: Reference, text: str) -> list[Any]:
    """Return the different values in the reference's states, in order."""

    def seen(part: Any) -> pd.Series | None:
        states = reference.select(part)
        if not len(states):
            return None
        found = values(states).drop_duplicates().iloc[: MAX_COLUMNS + 1]
        return found if len(found) else None

    by_part = [levels for levels in reference.parts.collect(seen) if levels is not None]
    if not by_part:
        raise RLInferError(
            f"`{text}` is missing in all the reference's states. {_wider(reference)}"
        )
    found = pd.concat(by_part).drop_duplicates()
    if len(found) > MAX_COLUMNS:
        raise RLInferError(
            f"`{text}` makes more than {MAX_COLUMNS} groups, which is the limit. Group by a "
            'condition such as "x > 0", or see `moderation` for a slope.'
        )
    try:
        found = found.sort_values()
    except TypeError:
        found = found.sort_values(key=lambda column: column.astype(str))
    return list(found.tolist())


def _lacked(reference: Reference, item: Expression) -> list[Input]:
    """List the inputs for want of which `item` is missing in some of the reference's states."""

    def counts(states: States) -> Floats:
        lacking = states.lacking(item)
        return np.array([np.sum(lacking.get(key, 0)) for key in item.inputs], dtype=float)

    return list(compress(item.inputs, reference.total(counts)))


def _name_of_gaps(inputs: Sequence[Input], space: StateSpace) -> str:
    """Name their indicator as the state does, which has one for inputs with the same gaps."""
    for item in filter(is_indicator, space.variables):
        if set(inputs) <= set(item.inputs):
            return item.text
    return indicator_of(inputs).text


def _numbers(values: Callable[[States], pd.Series], states: States) -> Floats:
    known = values(states)
    column = np.zeros((len(states), 1))
    column[known.index, 0] = known.to_numpy(float)
    return column


def _indicators(
    values: Callable[[States], pd.Series], levels: Sequence[Any], states: States
) -> Floats:
    known = values(states)
    columns = np.zeros((len(states), len(levels)))
    for at, level in enumerate(levels):
        columns[:, at] = isinstance(level, str) and level == MISSING
        columns[known.index, at] = (known == level).to_numpy(dtype=float)
    return columns


def inverse_gram(gram: Floats, names: Sequence[Any], reference: Reference) -> Floats:
    """Invert the regressors' cross products, or name the first that adds nothing."""
    scale = np.sqrt(np.where(np.diag(gram) > 0, np.diag(gram), 1.0))
    gram = gram / scale / scale[:, None]
    for size in range(1, len(gram) + 1):
        if np.linalg.eigvalsh(gram[:size, :size])[0] < 1e-12:
            raise RLInferError(
                f"The moderator `{names[size - 1]}` has no variation in the reference's states, "
                f"beyond that of the terms before it. {_wider(reference)}"
            )
    return np.asarray(np.linalg.inv(gram) / scale / scale[:, None])


def _wider(reference: Reference) -> str:
    if reference.is_pooled:
        return "Name something else that varies."
    return 'Fit with reference="pooled", which has all the observed states; or name something else.'
