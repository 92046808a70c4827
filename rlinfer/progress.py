"""Progress bars for long work.

One step can take minutes, so every bar keeps time by itself. Work that opens one is never silent,
however seldom it moves the bar.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar

from rlinfer.errors import RLInferError, shown

Progress: TypeAlias = bool | Literal["auto"]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A bar is drawn again this often. One that is not asked for appears only after so long.
_SECONDS = 1.0


@contextmanager
def progress_bar(
    progress: Progress, description: str, total: int | None = None, unit: str = "step"
) -> Iterator[Any]:
    """Show a tqdm bar, which is moved with ``update``.

    With ``progress="auto"`` it appears after a second of work, and only in a terminal or a
    notebook. It counts up to `total` of `unit`, such as 200 of "study". With no total it is a clock
    alone, and always waits that second.
    """
    from tqdm import tqdm

    if progress not in (True, False, "auto"):
        raise RLInferError(f'`progress` must be True, False or "auto", not {shown(progress)}.')
    automatic = progress == "auto"
    bar = tqdm(
        desc=description,
        total=total,
        unit=unit,
        disable=not (_is_interactive() if automatic else progress),
        delay=_SECONDS if automatic or total is None else 0.0,
        bar_format="{desc}: {elapsed}" if total is None else None,
        smoothing=0,
        leave=False,
    )
    with bar, _redrawn(bar):
        yield bar


def with_clock(
    description: str, setting: Callable[[Any], Progress] | None = None
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Make a function show a clock while it runs.

    The `setting` finds `progress` from the function's first argument. Without it, that is "auto".
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def timed(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            with progress_bar("auto" if setting is None else setting(arguments[0]), description):
                return function(*arguments, **options)

        return timed

    return decorate


@contextmanager
def _redrawn(bar: Any) -> Iterator[None]:
    """Draw a bar at intervals, from another thread."""
    if bar.disable:
        yield
        return
    done = threading.Event()

    def keep_time() -> None:
        while not done.wait(_SECONDS):
            # From this tqdm knows that the bar was drawn, and so must be wiped at the end.
            bar.last_print_t = time.time()
            bar.refresh()

    clock = threading.Thread(target=keep_time, daemon=True)
    clock.start()
    try:
        yield
    finally:
        done.set()
        clock.join()


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
