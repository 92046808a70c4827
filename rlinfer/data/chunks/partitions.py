"""Data in parts. Every pass over the rows goes through here, in memory or on Dask."""

import pickle
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

from rlinfer.data.chunks.spill import Spilled, spilled
from rlinfer.errors import RLInferError

Part = TypeVar("Part", covariant=True)
Result = TypeVar("Result")
# In bytes. A smaller function is copied into each task, which is quicker than fetching it.
_LARGE_FUNCTION = 500_000


@dataclass(frozen=True)
class Partitions(Generic[Part]):
    """Data in parts that are held in this process.

    Code that uses only `map`, `view` and `collect` works on `DaskPartitions` too.
    """

    parts: Sequence[Any]

    def map(self, function: Callable[[Part], Result]) -> "Partitions[Result]":
        """Transform each part, and keep the result where the part is."""
        return Partitions([function(part) for part in self.parts])

    def view(self, function: Callable[[Part], Result]) -> "Partitions[Result]":
        """Transform each part so slightly that no worker should hold a copy of the result."""
        return self.map(function)

    def collect(self, function: Callable[[Part], Result]) -> list[Result]:
        """Bring back a small summary of each part."""
        return [function(part) for part in self.parts]

    def zipped(self, *others: "Partitions[Any]") -> "Partitions[tuple[Any, ...]]":
        """Join each part with the same one of `others`, which were made from the same parts."""
        return Partitions(list(zip(self.parts, *(other.parts for other in others), strict=True)))


@dataclass(frozen=True)
class DaskPartitions(Partitions[Part]):
    """Parts held by Dask's workers, as delayed objects, and the `views` to apply to each."""

    views: tuple[Callable[[Any], Any], ...] = ()

    def view(self, function: Callable[[Part], Result]) -> "Partitions[Result]":
        """Note a change that is to be made to each part whenever it is used."""
        return DaskPartitions(self.parts, (*self.views, function))

    def map(self, function: Callable[[Part], Result]) -> "Partitions[Result]":
        """Transform each part on its worker, which keeps the result in memory or on its disk."""
        import dask

        return DaskPartitions(dask.persist(*self._tasks(function, spilled)))

    def collect(self, function: Callable[[Part], Result]) -> list[Result]:
        """Compute a small summary of each part on its worker, and bring the summaries back."""
        import dask

        _refuse_closed_cluster(self.parts[0])
        clients = _clients_of(self.parts[0])
        functions = _Opaque(*self.views, function)
        if not clients or len(functions.pickled) < _LARGE_FUNCTION:
            return list(dask.compute(*self._applied(functions)))
        # Large matrices go to a worker as data. In the graph they would weigh on the scheduler.
        with suppress(CancelledError):
            sent = clients[0].scatter(functions, hash=False)
            return list(dask.compute(*self._applied(sent)))
        # They were lost with their worker, and Dask can only make again what a graph holds.
        return list(dask.compute(*self._applied(_node(functions))))

    def as_dask_table(self, function: Callable[[Part], Any]) -> Any:
        """Return the Dask DataFrame whose partitions `function` makes, when they are needed."""
        import dask.dataframe

        return dask.dataframe.from_delayed(self._tasks(function), verify_meta=False)

    def zipped(self, *others: "Partitions[Any]") -> "Partitions[tuple[Any, ...]]":
        """Join the parts on their workers, whenever they are used."""
        import dask

        tasks = [cast("DaskPartitions[Any]", each)._tasks() for each in (self, *others)]
        return DaskPartitions(
            [dask.delayed(tuple)(list(same)) for same in zip(*tasks, strict=True)]
        )

    def _tasks(self, *functions: Callable[[Any], Any]) -> list[Any]:
        """Return a task for each part that Dask can always run again, if its result is lost."""
        _refuse_closed_cluster(self.parts[0])
        return self._applied(_node(_Opaque(*self.views, *functions)))

    def _applied(self, functions: Any) -> list[Any]:
        """Return a task for each part. `functions` is an `_Opaque`, or Dask's handle on one."""
        import dask

        apply = dask.delayed(_Opaque.apply, pure=False)
        return [apply(functions, part) for part in self.parts]


def summary_on_dask(name: str) -> RLInferError:
    """Return the error for an expression that needs a whole column in one place."""
    return RLInferError(
        f"`{name}` summarises a whole column, which is not done on a Dask table. Compute "
        "the number first, and write it into the expression."
    )


def _clients_of(part: Any) -> list[Any]:
    """Return the client of each piece of the part that a cluster holds."""
    distributed = sys.modules.get("distributed")
    futures = [] if distributed is None else distributed.futures_of(part)
    return [future.client for future in futures]


def _refuse_closed_cluster(part: Any) -> None:
    if any(client.status != "running" for client in _clients_of(part)):
        raise RLInferError(
            "This needs the table's rows, and the Dask cluster that held them has closed. Call it "
            "while the cluster runs, inside the `with Client(...)` block, or fit again."
        )


def _node(functions: "_Opaque") -> Any:
    """Make the functions one node of the graph, which all the tasks share."""
    import dask

    return dask.delayed(functions, pure=False, traverse=False)


class _Opaque:
    """Functions to apply in turn, in an object that Dask does not look into."""

    def __init__(self, *functions: Callable[[Any], Any]) -> None:
        self.functions = functions

    @cached_property
    def pickled(self) -> bytes:
        """Pickled once. A worker that passes this on may be filling its caches at the same time."""
        import cloudpickle

        return bytes(cloudpickle.dumps(self.functions))

    @cached_property
    def functions(self) -> tuple[Callable[[Any], Any], ...]:
        """Unpickled on first use, which spares the scheduler, since it only passes them on."""
        return tuple(pickle.loads(self.pickled))

    def __getstate__(self) -> bytes:
        return self.pickled

    def __setstate__(self, pickled: bytes) -> None:
        self.pickled = pickled

    def apply(self, part: Any) -> Any:
        if isinstance(part, Spilled):
            return part.passed_to(self.apply)
        for function in self.functions:
            part = function(part)
        return part
