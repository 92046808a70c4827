"""The actions' labels, and the matching of whatever a user writes against them."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rlinfer import limits
from rlinfer.arrays import Array, Floats, Ints
from rlinfer.data.coding import Coding, as_number, distinct, in_order, stray_text, unambiguous
from rlinfer.errors import RLInferError, counted, listed, shown
from rlinfer.formula.functions import combined, combined_label
from rlinfer.formula.inputs import Input, OwnColumn
from rlinfer.formula.names import split_outside_brackets
from rlinfer.formula.roles import ORDER_OF_PARTS

# The one label of an action that is only doses.
NO_LABEL = ""
# With more values than this that are not whole numbers, an action is a dose.
_MAX_FRACTIONAL_LABELS = 25
# Arithmetic on numbers that were stored in single precision errs by less than this share.
_ROUNDING = 1e-6
_TRUTHS_IN_COMBINATIONS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class Dose:
    """A numeric part of the action, in which the value is smooth.

    Attributes
    ----------
    name : str
        The dose as the formula spells it, without ``continuous()``.
    lowest, highest : float
        The range of the doses that were taken.
    """

    name: str
    lowest: float = -np.inf
    highest: float = np.inf

    @property
    def key(self) -> Input:
        """Its column among the states, which holds the dose that was taken in each, or NaN."""
        return Input(OwnColumn(self.name))


@dataclass(frozen=True)
class Actions:
    """The actions that a table has: each is a label, with zero or more doses.

    An action's code is the position of its label, from 0. An action that is only doses has the one
    label `NO_LABEL`, so its code is 0.

    Attributes
    ----------
    name : str
        The action as the formula spells it.
    labels : tuple
        The labels in order. 1, 1.0 and True are one label.
    doses : tuple of Dose
        The doses, in the formula's order.
    label_at : int or None
        Where the label stands among the parts of ``a:b``, if there are both doses and a label.
    """

    name: str
    labels: tuple[Any, ...]
    doses: tuple[Dose, ...] = ()
    label_at: int | None = None

    @classmethod
    def of(cls, name: str, counts: Counter[Any], categories: Iterable[Any] | None) -> "Actions":
        """Check a table's labels and put them in order.

        Parameters
        ----------
        name : str
            The action as the formula spells it.
        counts : Counter
            The number of transitions with each label.
        categories : iterable or None
            The column's categories, if it has them, which give the order.
        """
        _refuse_too_many(name, counts)
        words = Counter({str(label): n for label, n in counts.items() if as_number(label) is None})
        if categories is None and 0 < words.total() < 0.1 * counts.total():
            raise stray_text(name, words)
        for label in counts:
            if isinstance(label, str) and as_number(label) in counts:
                raise RLInferError(
                    f"`{name}` holds {shown(label)} as text in {counted(counts[label], 'row')} "
                    "and as a number in others. Give the column one type."
                )
        if categories is None:
            are_combinations = all(isinstance(label, str) and ":" in label for label in counts)
            categories = sorted(counts, key=_by_parts) if are_combinations else ()
        labels = in_order(counts, categories)
        if all(isinstance(label, float) and label.is_integer() for label in labels):
            labels = tuple(map(int, labels))
        return cls(name, labels)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def can_differ(self) -> bool:
        """Whether there is more than one action: several labels, or a dose."""
        return len(self.labels) > 1 or bool(self.doses)

    @property
    def has_labels(self) -> bool:
        """Whether the action has a label, beside any doses."""
        return not self.doses or self.label_at is not None

    @property
    def label_name(self) -> str:
        """The name of the part that is not a dose, or an empty text if there is none."""
        if not self.doses:
            return self.name
        of_doses = {dose.name for dose in self.doses}
        pieces = split_outside_brackets(self.name, ":") if self.has_labels else []
        return ":".join(piece for piece in pieces if piece not in of_doses)

    @property
    def parts(self) -> list["Actions"]:
        """If there are doses, an action for each and one for any label, in the formula's order."""
        parts = [Actions(dose.name, (NO_LABEL,), (dose,)) for dose in self.doses]
        if self.label_at is not None:
            parts.insert(self.label_at, Actions(self.label_name, self.labels))
        return parts

    def by_part(self, codes: Ints, doses: Floats) -> dict[str, Array]:
        """Return some actions as a column for each part, by its name: the label, and each dose."""
        amounts = iter(doses.T)
        parts = self.parts or [self]
        return {part.name: next(amounts) if part.doses else part.decode(codes) for part in parts}

    def require_labels(self, method: str, otherwise: str) -> None:
        """Refuse doses, for a `method` that needs discrete actions. `otherwise` is what to do."""
        if self.doses:
            name = self.doses[0].name
            raise RLInferError(
                f"{method} needs discrete actions, and `{name}` is a dose. {otherwise}, or group "
                f"`{name}` into a few levels, with pandas.cut for example."
            )

    def find(self, label: Any) -> int | None:
        """Return a label's code, or None if it is not one. A tuple may stand for ``"a:b"``."""
        try:
            if isinstance(label, tuple) and label not in self._codes:
                label = combined_label(label)
            spellings = (label, as_number(label), _parts(label))
            return next((self._codes[key] for key in spellings if key in self._codes), None)
        except TypeError:
            return None

    def code(self, label: Any, source: str) -> int:
        """Return a label's code. An unknown one is refused as the fault of `source`, in words."""
        code = self.find(label)
        if code is None:
            raise RLInferError(f"{source} names the action {shown(label)}, {self._advice}")
        return code

    def encode(self, labels: Any, source: str) -> Ints:
        """Return the codes of the labels that `source` gave, one for each state."""
        if isinstance(labels, np.ndarray):
            quick = self._without_pandas(labels)
            if quick is not None:
                return quick
        column = labels if isinstance(labels, pd.Series) else pd.Series(labels)
        positions, found = distinct(column)
        known = [-1 if code is None else code for code in map(self._find_computed, found)]
        # A missing label is at position -1, and so takes the code that is added last.
        codes: Ints = np.array([*known, -1])[positions]
        if (codes < 0).any():
            example = column.iloc[int(np.argmax(codes < 0))]
            fix = (
                "For labels other than 0 and 1, write rl.rule(condition, then, otherwise); give "
                "probabilities as a DataFrame with a column for each label."
            )
            if self._are_amounts and not isinstance(example, bool | np.bool_ | str):
                fix = self._capped_shift
            raise RLInferError(
                f"{source} gives an unknown action for {counted(int((codes < 0).sum()), 'state')}"
                f", such as {shown(example)}, {self._advice} {fix}"
            )
        return codes

    def decode(self, codes: Ints) -> Array:
        """Return the label of each code."""
        labels: Array = self._label_array[codes]
        return labels

    @cached_property
    def _label_array(self) -> Array:
        return np.asarray(pd.Series(list(self.labels)).to_numpy())

    def _find_computed(self, label: Any) -> int | None:
        """Return a label's code, or that of the number which it is but for rounding errors."""
        code = self.find(label)
        if code is not None or not (isinstance(label, float | np.floating) and self._are_amounts):
            return code
        amounts = self._amounts
        tolerance = min(_ROUNDING * np.abs(amounts).max(), np.diff(np.sort(amounts)).min() / 100)
        distances = np.abs(amounts - label)
        return int(distances.argmin()) if distances.min() < tolerance else None

    @property
    def _amounts(self) -> Floats:
        return np.array([as_number(label) for label in self.labels], dtype=float)

    @property
    def _capped_shift(self) -> str:
        """Advise a shift that keeps to the labels, with an example if they are evenly spaced."""
        steps = np.diff(np.sort(self._amounts))
        if not np.allclose(steps, steps[0]):
            return "Or keep a shift within the labels."
        capped = f"np.minimum({self.name} + {steps[0]:g}, {self._amounts.max():g})"
        return f"Or keep a shift within the labels, as {capped} does."

    def _without_pandas(self, labels: Array) -> Ints | None:
        """Code a condition's truths, or the one label that a simulator asks about at a time."""
        if labels.dtype == bool:
            codes = [self.find(False), self.find(True)]
            if None not in codes:
                return np.array(codes).take(labels)
        only = self.find(labels.item()) if len(labels) == 1 else None
        return None if only is None else np.array([only])

    @property
    def _are_amounts(self) -> bool:
        """Whether the labels could be the levels of a dose."""
        return len(self.labels) > 2 and None not in map(as_number, self.labels) and not self.doses

    @property
    def _advice(self) -> str:
        advice = f"which `{self.name}` never takes. Its labels are {listed(self.labels)}."
        if self._are_amounts:
            advice += f" If it is a dose, write continuous({self.name}) in the formula."
        return advice

    @cached_property
    def _codes(self) -> dict[Any, int]:
        """The code of each label, and of each other spelling that only one label has."""
        spellings = []
        for code, label in enumerate(self.labels):
            truth = {"true": True, "false": False}.get(str(label).lower())
            for spelling in (str(label), as_number(label), _parts(label), truth):
                spellings.append((spelling, code))
        return unambiguous(spellings) | {label: code for code, label in enumerate(self.labels)}


def _parts(label: Any) -> tuple[Any, ...] | None:
    """Spell a combination so that "1:walk", "1.0:walk", "True:walk" and "yes:walk" agree."""
    if not isinstance(label, str) or ":" not in label:
        return None
    # The colon keeps this key apart from any label that is itself a tuple.
    key: list[Any] = [":"]
    for part in map(str.strip, label.split(":")):
        number = as_number(part)
        key.append(_TRUTHS_IN_COMBINATIONS.get(part.lower(), part) if number is None else number)
    return tuple(key)


def _by_parts(label: str) -> list[tuple[float, str]]:
    """Order combinations by each part in turn, with numbers by their size."""
    key = []
    for part in label.split(":"):
        number = as_number(part)
        key.append((np.inf if number is None else number, part))
    return key


def as_doses(name: str, cells: pd.Series) -> Floats:
    """Return a dose's cells as numbers, with NaN for missing, and refuse any that are not."""
    if cells.dtype.kind not in "biuf":
        others = [value for value in distinct(cells)[1] if as_number(value) is None]
        if others:
            rows = counted(int(cells.isin(others).sum()), "row")
            raise RLInferError(
                f"The dose `{name}` should hold numbers, but does not in {rows} (such as "
                f"{shown(min(others, key=str))}). Correct those cells or make them missing. If "
                "they are ordered levels, give each a score, such as 1, 2 and 3."
            )
    return Coding(name, "float").encode(cells)


def joined_labels(parts: list[pd.Series]) -> pd.Series:
    """Join the parts of an action that are not doses, into one label or none on each row."""
    if len(parts) == 1:
        return parts[0]
    is_known = np.all([distinct(part)[0] >= 0 for part in parts], axis=0)
    return combined(*parts).where(is_known)


def are_too_many(numbers: Collection[float], values: int, rows: int) -> bool:
    """Tell whether so many `values` are too many for each to have a Q-function of its own.

    The `numbers` are those among the values, and they come from so many `rows`.
    """
    is_fractional = any(np.isfinite(number) and number % 1 for number in numbers)
    is_crowded = values > max(10, rows / 3)
    return is_crowded or values > (_MAX_FRACTIONAL_LABELS if is_fractional else limits.ACTIONS)


def _refuse_too_many(name: str, counts: Counter[Any]) -> None:
    numbers = [number for number in map(as_number, counts) if number is not None]
    if not np.isfinite(numbers).all():
        raise RLInferError(f"The action `{name}` has infinite values. Correct them.")
    if not are_too_many(numbers, len(counts), counts.total()):
        return
    how_many = f"more than {limits.ACTIONS}" if len(counts) > limits.ACTIONS else len(counts)
    remedy = "Group them into a few."
    if numbers:
        remedy = f"If it is a dose, write continuous({name}). Otherwise group them into a few."
    elif all(isinstance(label, str) and ":" in label for label in counts):
        remedy += " If a part of it is a dose, write that as continuous(dose)."
    if not any(number % 1 for number in numbers):
        remedy += f" If `{name}` names the subjects, it is in the wrong place. {ORDER_OF_PARTS}"
    raise RLInferError(
        f"The action `{name}` takes {how_many} different values (such as "
        f"{listed(in_order(counts)[:3])}), which is too many for these rows. {remedy} The limit is "
        f"{limits.ACTIONS} labels, or {_MAX_FRACTIONAL_LABELS} that are not whole numbers."
    )
