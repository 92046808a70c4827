"""Ctrl-C while the command is still importing its libraries, before `main` can catch it.

The package imports this first. In any program but the command it does nothing.
"""

import os
import signal
import sys

INTERRUPTED = 130


def _leave(*_: object) -> None:
    os._exit(INTERRUPTED)


def _is_the_command() -> bool:
    if sys.argv[:1] == ["-m"]:
        # Until the module is found, this is what stands in the place of its name.
        return sys.orig_argv[-len(sys.argv)] in ("rlinfer", "-mrlinfer")
    return any(os.path.basename(name) in ("rlinfer", "rlinfer.exe") for name in sys.argv[:1])


def started() -> None:
    """Let Ctrl-C raise again, so that work in hand can clean up after itself."""
    if signal.getsignal(signal.SIGINT) is _leave:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _leave)
