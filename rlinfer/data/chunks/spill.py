"""Large partitions on a Dask worker's own disk, which are mapped into memory for each pass.

Dask's spilling reads a whole partition for a pass that needs one column, and then writes it all
again although nothing changed. The files lie where Dask spills, in a folder that it removes with
the worker.
"""

import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rlinfer.data.chunks.allocator import reusing_memory

# In bytes. A smaller partition stays in memory.
SMALLEST = 4_000_000
_ALIGNMENT = 64


class Spilled:
    """A part in a file that lasts as long as this object, and that no other process reads."""

    def __init__(self, pieces: list[memoryview], folder: str) -> None:
        handle, self._path = tempfile.mkstemp(prefix="rlinfer-", dir=folder)
        weakref.finalize(self, _remove, self._path)
        self._spans = []
        with open(handle, "wb") as file:
            for piece in pieces:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                self._spans.append(slice(file.tell(), file.tell() + piece.nbytes))
                file.write(piece)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._opened(), os.getpid(), os.path.dirname(self._path))

    def passed_to(self, function: Callable[[Any], Any]) -> Any:
        """Apply `function` to the part. The result is copied, lest it hold the file open."""
        import cloudpickle

        with reusing_memory():
            result = function(self._opened())
        return result if isinstance(result, Spilled) else pickle.loads(cloudpickle.dumps(result))

    def _opened(self) -> Any:
        """Return the part. Its arrays are read as they are used, and cannot change the file."""
        with open(self._path, "rb") as file:
            mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        head, *arrays = (mapped[span] for span in self._spans)
        return pickle.loads(head, buffers=arrays)


def spilled(part: Any) -> Any:
    """Return the part on disk, if it is large and this is a worker that may spill at will."""
    try:
        from distributed import get_worker

        worker = get_worker()
    except (ImportError, ValueError):
        return part
    may_spill = hasattr(worker.data, "disk") and not worker.memory_manager.max_spill
    return _written(part, worker.local_directory) if may_spill else part


def _written(part: Any, folder: str) -> Any:
    import cloudpickle

    arrays: list[pickle.PickleBuffer] = []
    head = cloudpickle.dumps(part, protocol=5, buffer_callback=arrays.append)
    pieces = [memoryview(head), *(array.raw() for array in arrays)]
    if sum(piece.nbytes for piece in pieces) >= SMALLEST:
        # If the disk is full, the part is left to Dask, which reports what it cannot spill.
        with suppress(OSError):
            return Spilled(pieces, folder)
    return part


def _unpickled(part: Any, process: int, folder: str) -> Any:
    """Spill the part again in its own process, and give any other process the plain part.

    A worker that is short of memory pickles even a `Spilled` to its disk.
    """
    return _written(part, folder) if process == os.getpid() else part


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)
