"""The `rlinfer` command.

Each subcommand is a module with a `NAME`, a `PURPOSE`, `EXAMPLES`, `add_arguments` and `run`.
`options` declares what they share, `inputs` turns that into the library's arguments, and `output`
writes the report.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from rlinfer import __version__
from rlinfer.cli import action_sets, dataset, diabetes, fit, person_periods, pool, select_basis
from rlinfer.cli.output import say, write
from rlinfer.errors import RLInferError, RLInferWarning

__all__ = ["main"]

_BAD_INPUT = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_EXAMPLES = """examples:
  rlinfer dataset simulated_trial --output trial.csv
  rlinfer fit trial.csv "reward ~ activity + location | prompt | person | decision"
  rlinfer fit --help
"""


class _Parser(argparse.ArgumentParser):
    """A parser whose errors and output go the same way as those of the commands."""

    def error(self, message: str) -> NoReturn:
        """Raise the error, where argparse would print the usage and exit."""
        raise RLInferError(f"{message}. See `{self.prog} --help`.")

    def _print_message(self, message: str, file: Any = None) -> None:
        write(message, None)  # argparse would pass over a full disk in silence


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments after the program's name. By default, those of this process.

    Returns
    -------
    int
        0 for success, 2 for bad input, 130 if interrupted, or 141 if the output's pipe closed.

    Examples
    --------
    >>> main(["dataset"])
    simulated_glucose
    simulated_panel
    simulated_trial
    0
    """
    try:
        _run(argv)
    except RLInferError as error:
        say(f"rlinfer: error: {error}")
        return _BAD_INPUT
    except MemoryError:
        say("rlinfer: error: out of memory. Use fewer rows, or a smaller basis.")
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        _abandon_output()
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        place = f"`{error.filename}`" if error.filename else "the output"
        say(f"rlinfer: error: {place}: {error.strerror or error}. Make room, or write elsewhere.")
        return _BAD_INPUT
    return 0


def _run(argv: Sequence[str] | None) -> None:
    """Run the subcommand, and then print each of its notes and warnings once."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RLInferWarning)
        arguments = _parser().parse_args(argv)
        notes: list[str] = arguments.run(arguments)
    doubts = dict.fromkeys(str(warning.message) for warning in caught)
    for note in notes:
        if not any(note in doubt for doubt in doubts):
            say(f"rlinfer: note: {note}")
    for doubt in doubts:
        say(f"rlinfer: warning: {doubt}")


def _abandon_output() -> None:
    """Drop what cannot be written, or Python would complain again when it flushes on exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }
    parser = _Parser(
        prog="rlinfer",
        description="Confidence intervals and tests for the value of policies.",
        epilog=_EXAMPLES,
        **style,
    )
    parser.add_argument("--version", action="version", version=f"rlinfer {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (fit, pool, person_periods, select_basis, action_sets, diabetes, dataset):
        purpose = module.PURPOSE
        command = commands.add_parser(
            module.NAME, help=purpose, description=purpose, epilog=module.EXAMPLES, **style
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run, command=module.NAME)
    return parser
