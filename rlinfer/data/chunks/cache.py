"""Caches of what was last computed from some rows, so that policies and passes can share it."""

from collections.abc import Callable, Hashable
from threading import RLock
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

_MAX_ENTRIES = 64
# How many numbers for each row may be kept from pass to pass. The limit on one array lets in a
# variable's spline, and keeps out the products of several.
_MAX_IN_AN_ARRAY = 25
_MAX_IN_AN_ENTRY = 50
_MAX_IN_ALL = 200
# Dask's threads may share a chunk.
_LOCK = RLock()

Value = TypeVar("Value")


class KeptArrays:
    """The small arrays of one chunk, such as its leverages, which are kept between passes.

    A copy of it starts empty, so that pickling never carries them.
    """

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._entries: dict[Hashable, tuple[Any, int]] = {}
        self._size = 0
        self._owned: WeakKeyDictionary[object, dict[Hashable, Any]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptArrays, (self._rows,)

    def get(self, key: Hashable) -> Any:
        """Return what was kept under `key`, or None."""
        entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def of_owner(self, owner: object) -> dict[Hashable, Any]:
        """Return the entries that last for as long as their `owner` does, and never make room."""
        with _LOCK:
            if self._owned is None:
                self._owned = WeakKeyDictionary()
            return self._owned.setdefault(owner, {})

    def offer(self, key: Hashable, value: Any) -> bool:
        """Keep a value if it is small, and say so. The oldest make room.

        It may be an array, a list of them, or anything that lists its `arrays`.
        """
        arrays = value if isinstance(value, list) else getattr(value, "arrays", [value])
        for array in arrays:
            if not isinstance(array, np.ndarray) or array.size > _MAX_IN_AN_ARRAY * self._rows:
                return False
        size = max(sum(array.size for array in arrays), self._rows)
        if size > _MAX_IN_AN_ENTRY * self._rows:
            return False
        with _LOCK:
            if key not in self._entries:
                self._entries[key] = value, size
                self._size += size
            while self._size > _MAX_IN_ALL * self._rows:
                _, freed = self._entries.pop(next(iter(self._entries)))
                self._size -= freed
        return True


class ChunkCache:
    """The cache of one chunk during one pass, from which the least recently used entry goes first.

    The chunks of a table are made anew for each pass, and their features go with them. What is
    small stays in `lasting`, which the table may hand to the next pass.
    """

    def __init__(self, lasting: KeptArrays) -> None:
        self._entries: dict[Hashable, Any] = {}
        self._lasting = lasting

    def recall_for(self, owner: object, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Do `recall` for a costly array, which is kept for as long as its `owner` is."""
        entries = self._lasting.of_owner(owner)
        if key not in entries:
            entries[key] = compute()
        value: Value = entries[key]
        return value

    def recall(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return what is cached under `key`, computing it if there is nothing."""
        value: Value | None = self._lasting.get(key)
        if value is not None:
            return value
        value = self._entries.pop(key, None)
        if value is None:
            value = compute()
            if self._lasting.offer(key, value):
                return value
        # The entries are in the order of their last use.
        while len(self._entries) >= _MAX_ENTRIES:
            self._entries.pop(next(iter(self._entries)), None)
        self._entries[key] = value
        return value
