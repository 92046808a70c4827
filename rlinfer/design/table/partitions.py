"""Data in parts. Every pass over the rows goes through here, in memory or on Dask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Part = TypeVar("Part", covariant=True)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Partitions(Generic[Part]):
    """Parts held in this process."""

    parts: Sequence[Any]

    def map(self, function: Callable[[Part], Result]) -> "Partitions[Result]":
        """Transform each part, and keep the result where the part is."""
        return Partitions([function(part) for part in self.parts])

    def collect(self, function: Callable[[Part], Result]) -> list[Result]:
        """Bring back a small summary of each part."""
        return [function(part) for part in self.parts]


@dataclass(frozen=True)
class DaskPartitions(Partitions[Part]):
    """Parts held by Dask's workers, as delayed objects."""

    def map(self, function: Callable[[Part], Result]) -> "Partitions[Result]":
        import dask

        return DaskPartitions(dask.persist(*self._tasks(function)))

    def collect(self, function: Callable[[Part], Result]) -> list[Result]:
        import dask

        return list(dask.compute(*self._tasks(function)))

    def _tasks(self, function: Callable[[Part], Result]) -> list[Any]:
        import dask

        # One opaque node for the function: Dask would otherwise copy it into every task.
        shared = dask.delayed(_Opaque(function), pure=False, traverse=False)
        return [dask.delayed(_Opaque.apply, pure=False)(shared, part) for part in self.parts]


class _Opaque:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def apply(self, part: Any) -> Any:
        return self.function(part)
