"""The constant actions at which a fit with doses is read: those given, or some typical ones."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats
from rlinfer.data import Sample
from rlinfer.data.actions import Actions, as_doses
from rlinfer.data.coding import as_number
from rlinfer.errors import RLInferError, listed, shown

MAX_ACTIONS = 100
DECILES = tuple(np.arange(1, 10) / 10)
QUARTILES = (0.25, 0.5, 0.75)
# A dose with this share of the rows, as zero often has, is set apart from the quantiles.
_MIN_MASS = 0.2


def read_grid(
    given: Any, sample: Sample, argument: str, levels: Sequence[float] = DECILES
) -> pd.DataFrame:
    """Return a row for each constant action, and a column for each part of it that is set.

    Parameters
    ----------
    given : number, list, dict or None
        Amounts of the first dose, which are crossed with the quartiles of any other dose and with
        each label; a list of whole actions, as tuples; or a dict of the amounts or labels of some
        parts, which are crossed. None stands for the typical ones.
    sample : Sample
        The transitions.
    argument : str
        What gave them, for messages.
    levels : sequence of float
        The quantiles that are typical of the first dose.
    """
    actions = sample.space.actions
    parts = {part.name: part for part in actions.parts}
    if isinstance(given, pd.DataFrame):
        return _rows(given.to_dict("list"), parts, argument)
    if not isinstance(given, Mapping):
        items = None if given is None else _as_items(given, len(parts))
        if items and len(parts) > 1 and all(np.ndim(item) == 1 for item in items):
            return _rows(_by_part(items, list(parts), argument), parts, argument)
        given = dict.fromkeys(parts) | {actions.doses[0].name: items}

    _refuse_unknown(given, parts, argument)
    # The dose that is named first runs fastest, and is the one that a plot has along its axis.
    names = sorted(given, key=lambda name: not parts[name].doses)
    columns: dict[str, list[Any]] = {}
    for name in names:
        if given[name] is None:
            columns[name] = _typical(parts[name], sample, QUARTILES if columns else levels)
        else:
            values = _checked(parts[name], _as_items(given[name], 1), argument)
            columns[name] = sorted(set(values)) if parts[name].doses else [*dict.fromkeys(values)]
    _refuse_size(math.prod(map(len, columns.values())), argument)
    crossed = pd.MultiIndex.from_product(list(columns.values())[::-1], names=names[::-1])
    return crossed.to_frame(index=False)[names]


@dataclass(frozen=True)
class FirstActions:
    """The actions at which a Q-function is read: the `codes` of their labels, and their `doses`.

    Each action's doses have the shape (states, number of doses).
    """

    codes: Sequence[int]
    doses: Sequence[Floats]

    @classmethod
    def of(cls, sample: Sample, states: pd.DataFrame, doses: Any, argument: str) -> "FirstActions":
        """Take every label, with the given `doses`, or else those among the `states`' columns.

        A part that neither of them sets is at its quartiles, or at each of its labels.
        """
        actions = sample.space.actions
        if not actions.doses:
            if doses is not None:
                raise labels_error(actions, "Leave `doses` out")
            return cls(range(len(actions)), [np.zeros((len(states), 0))] * len(actions))

        parts = actions.parts
        grid = pd.DataFrame(index=[0])
        if doses is not None:
            grid = read_grid(doses, sample, "doses", QUARTILES)
        own = {}
        for part in parts:
            if part.name in grid:
                continue
            if part.doses and part.name in states:
                own[part.name] = as_doses(part.name, states[part.name])
            else:
                typical = pd.DataFrame({part.name: _typical(part, sample, QUARTILES)})
                grid = typical.merge(grid, how="cross")
        _refuse_size(len(grid), argument if doses is None else "doses")

        codes = []
        amounts = []
        for row in grid.to_dict("records") or [{}]:
            labels = [row[part.name] for part in parts if not part.doses]
            codes.append(actions.code(labels[0], "`doses`") if labels else 0)
            columns = [(own | row)[dose.name] * np.ones(len(states)) for dose in actions.doses]
            amounts.append(np.column_stack(columns))
        return cls(codes, amounts)


def action_columns(actions: Actions, code: int, doses: Floats) -> dict[str, Any]:
    """Return the column `action` of a table, or one for each part if there are several."""
    columns = actions.by_part(np.full(len(doses), code), doses)
    return columns if len(columns) > 1 else {"action": next(iter(columns.values()))}


def labels_error(actions: Actions, otherwise: str) -> RLInferError:
    """Return the refusal of doses for an action that has none. `otherwise` is what to do."""
    return RLInferError(
        f"`{actions.name}` is read as labels, and not as a dose. {otherwise}; or, if it is an "
        f"amount, write continuous({actions.name}) in the formula."
    )


def describe_action(row: Mapping[Any, Any]) -> str:
    """Write one row of a grid: "price = 2.5, channel = web"."""
    return ", ".join(f"{name} = {amount_text(value)}" for name, value in row.items())


def amount_text(value: Any) -> str:
    """Write a label, or a dose without the noise of its last binary digits."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def typical_doses(seen: Floats, levels: Sequence[float]) -> list[float]:
    """Return the doses that were `seen` if they are few, or else masses and round quantiles."""
    values, counts = np.unique(seen, return_counts=True)
    if len(values) <= len(levels):
        return list(map(float, values))
    masses = values[counts >= _MIN_MASS * len(seen)]
    rest = seen[~np.isin(seen, masses)]
    quantiles = np.unique(np.quantile(rest, levels, method="inverted_cdf"))
    if len(quantiles) > 1:
        # Rounding moves none by more than a quarter of the least gap, so they stay apart.
        decimals = math.ceil(-math.log10(np.diff(quantiles).min() / 2))
        rounded = np.array([round(float(quantile), decimals) for quantile in quantiles])
        quantiles = rounded.clip(rest.min(), rest.max())
    return list(map(float, np.union1d(masses, quantiles)))


def _typical(part: Actions, sample: Sample, levels: Sequence[float]) -> list[Any]:
    if not part.doses:
        return list(part.labels)
    position = sample.space.actions.doses.index(part.doses[0])
    return typical_doses(sample.gather().doses[:, position], levels)


def _as_items(given: Any, parts: int) -> list[Any]:
    """List what was given. A tuple with an item for each of several parts is one action."""
    is_action = isinstance(given, tuple) and len(given) == parts > 1 and np.isscalar(given[0])
    if is_action or isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    if isinstance(given, np.ndarray):
        return list(np.atleast_1d(given))
    return list(given)


def _by_part(actions: Sequence[Any], names: Sequence[str], argument: str) -> dict[str, list[Any]]:
    for action in actions:
        if len(action) != len(names):
            raise RLInferError(
                f"`{argument}` has {shown(action)}, and an action has the parts {listed(names)}. "
                "Give a value for each, or a dict from some of those names to their values."
            )
    return {name: [action[at] for action in actions] for at, name in enumerate(names)}


def _rows(
    columns: Mapping[Any, Sequence[Any]], parts: Mapping[str, Actions], argument: str
) -> pd.DataFrame:
    """Check some actions that were given one by one, and put them in the order of a grid."""
    _refuse_unknown(columns, parts, argument)
    names = sorted(columns, key=lambda name: not parts[name].doses)
    rows = pd.DataFrame({name: _checked(parts[name], columns[name], argument) for name in names})
    _refuse_size(len(rows), argument)
    return rows.drop_duplicates(ignore_index=True)


def _checked(part: Actions, values: Sequence[Any], argument: str) -> list[Any]:
    """Return a part's values as the table's own labels, or as finite numbers."""
    if not part.doses:
        return [part.labels[part.code(value, f"`{argument}`")] for value in values]
    amounts = []
    for value in values:
        amount = as_number(value) if np.isscalar(value) else None
        if amount is None or not math.isfinite(amount):
            raise RLInferError(
                f"`{argument}` gives `{part.name}` as {shown(value)}. Give finite numbers. A dose "
                "that depends on the state, or on the usual dose, is a `policy` of rl.fit."
            )
        amounts.append(float(amount_text(float(amount))))
    return amounts


def _refuse_unknown(given: Iterable[Any], parts: Mapping[str, Actions], argument: str) -> None:
    names = list(given)
    unknown = [name for name in names if name not in parts]
    if unknown:
        raise RLInferError(
            f"`{argument}` names {listed(unknown)}, and the action's parts are {listed(parts)}."
        )
    if not any(parts[name].doses for name in names):
        doses = [name for name, part in parts.items() if part.doses]
        raise RLInferError(f"`{argument}` names no dose. Give some amounts of {listed(doses)}.")


def _refuse_size(count: int, argument: str) -> None:
    if not 0 < count <= MAX_ACTIONS:
        raise RLInferError(
            f"`{argument}` makes {count:,} actions, and takes 1 to {MAX_ACTIONS}. The value is "
            "smooth in a dose, so a few amounts are enough. A dict sets only the parts it names."
        )
