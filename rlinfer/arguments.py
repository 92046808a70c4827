"""Checks of scalar arguments, so that every function refuses them in the same words."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any, Literal

from rlinfer.errors import RLInferError, listed, shown

Ends = Literal["()", "[)", "(]", "[]"]


def number_in(name: str, value: object, low: float, high: float, ends: Ends = "()") -> float:
    """Return `value` as a float, or refuse it unless it lies between `low` and `high`.

    `name` is the argument's name, for the message. `ends` holds the interval's brackets, so that
    ``"[)"`` allows `low` and excludes `high`.
    """
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if above and below:
            return number
    raise RLInferError(
        f"`{name}` must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}, not {shown(value)}."
    )


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int if it is a whole number from `least` to `most`."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (most is None or number <= most):
            return number
    span = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    raise RLInferError(f"`{name}` must be a whole number {span}, not {shown(value)}.")


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return the choice that `value` names, in any letter case."""
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise RLInferError(f"`{name}` must be one of {listed(choices, 20)}, not {shown(value)}.")


def true_or_false(name: str, value: object) -> bool:
    """Return `value` as a bool, if it equals True or False."""
    if value not in (True, False):
        raise RLInferError(f"`{name}` must be True or False, not {shown(value)}.")
    return bool(value)


def as_list(values: Any) -> list[Any]:
    """Return one value, or several, as a list."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return list(values) if several else [values]
