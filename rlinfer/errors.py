"""The package's error and warning, and the phrases that their messages share."""

import difflib
import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np


class RLInferError(ValueError):
    """Input that cannot be used. The message names the cause and the fix."""


class RLInferWarning(UserWarning):
    """A reason to doubt a result. The message names the remedy."""


_SILENCED = ContextVar("silenced", default=False)


@contextmanager
def silenced() -> Iterator[None]:
    """Hold back our warnings in this thread, for a loop that reads the notes itself."""
    token = _SILENCED.set(True)
    try:
        yield
    finally:
        _SILENCED.reset(token)


def is_silenced() -> bool:
    """Whether our warnings are being held back."""
    return _SILENCED.get()


def warn(message: str) -> None:
    """Raise an `RLInferWarning` that points at the user's line rather than ours."""
    if is_silenced():
        return
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] == "rlinfer":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RLInferWarning, stacklevel=level)


def counted(count: int, noun: str) -> str:
    """Write a count with its noun: "1 row", "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shown(value: object) -> str:
    """Write a user's value as they would type it, cut short if it is long."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else text[:57] + "..."


def listed(values: Iterable[object], most: int = 8) -> str:
    """Write the first few values, and how many more there are."""
    values = list(values)
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shown, values[:most])) + rest


def nearest(name: object, candidates: Iterable[object]) -> str:
    """Write a sentence that suggests the nearest candidate, or else lists them."""
    names = {str(candidate).lower(): candidate for candidate in candidates}
    close = difflib.get_close_matches(str(name).lower()[:200], names, n=1, cutoff=0.5)
    if close:
        return f"Did you mean `{names[close[0]]}`?"
    return f"Choose from {listed(names.values())}."
