"""What was last computed from some rows, so that policies and passes can share it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

_MOST_ENTRIES = 64
# An array with no more than this for each row, such as the leverages, is cheap to hold.
_FEW_NUMBERS = 3
Value = TypeVar("Value")


class Memory:
    """The latest few things that were asked of so many `rows`.

    The chunks of a table are made anew for each pass, and their features go with them. Their small
    arrays stay in `lasting`, if the table hands the same one to the next pass.
    """

    def __init__(self, rows: int, lasting: dict[Hashable, Any] | None = None) -> None:
        self._rows = rows
        self._passing: dict[Hashable, Any] = {}
        self._lasting = self._passing if lasting is None else lasting

    def recall(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        value: Value | None = self._passing.pop(key, None)
        if value is None and (value := self._lasting.pop(key, None)) is None:
            value = compute()
        is_small = isinstance(value, np.ndarray) and value.size <= _FEW_NUMBERS * self._rows
        entries = self._lasting if is_small else self._passing
        # The order of the entries is that of their last use.
        while len(entries) >= _MOST_ENTRIES:
            entries.pop(next(iter(entries)), None)
        entries[key] = value
        return value
