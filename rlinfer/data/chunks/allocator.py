"""Keeping freed memory for reuse during a pass on a Dask worker.

Dask starts its workers on Linux so that the C library returns freed memory to the system at once.
Each chunk's features would then be paged in anew, which takes about as long as computing them.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

# The settings of mallopt(3), each with its code and its environment variable.
_TRIM_THRESHOLD = -1, "MALLOC_TRIM_THRESHOLD_"
_TOP_PAD = -2, "MALLOC_TOP_PAD_"
_MMAP_THRESHOLD = -3, "MALLOC_MMAP_THRESHOLD_"
# In bytes. Arrays of up to 32 MB come from the heap, which keeps 64 MB when they are freed.
_IN_A_PASS = {_TRIM_THRESHOLD: 2**26, _TOP_PAD: 2**26, _MMAP_THRESHOLD: 2**25}
_DEFAULT = 2**17

_lock = threading.Lock()
_passes: list[object] = []


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory. When the process's last pass ends, give it back and restore the rule."""
    usual = _usual_settings()
    if not usual:
        yield
        return
    with _lock:
        _passes.append(object())
        _set(_IN_A_PASS)
    try:
        yield
    finally:
        with _lock:
            _passes.pop()
            if not _passes:
                _set(usual)
                _library().malloc_trim(0)


def _usual_settings() -> dict[tuple[int, str], int]:
    """Return the settings to restore, or none if Dask has not set the GNU C library's."""
    if _TRIM_THRESHOLD[1] not in os.environ or platform.libc_ver()[0] != "glibc":
        return {}
    try:
        return {(code, name): int(os.environ.get(name, _DEFAULT)) for code, name in _IN_A_PASS}
    except ValueError:
        return {}


def _set(settings: Mapping[tuple[int, str], int]) -> None:
    for (code, _), size in settings.items():
        _library().mallopt(code, size)


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(None)
