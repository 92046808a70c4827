"""Following the advice mechanically, on every real table: python -m benchmarks.advice

Each call is made again with the changes that its warnings advise, until they advise none. Name
tables to run only those. `--learned` uses the default policies, and so `optimal` too.
"""

import argparse
import re
import warnings
from collections import Counter
from dataclasses import dataclass

import rlinfer as rl
from benchmarks.real_tables import TABLES

QUIET = "quiet"
NO_ARGUMENT = "no argument can help"
QUESTION = "a question for the user"
GOOD_ENDS = (QUIET, NO_ARGUMENT, QUESTION)
_GIVE_UP = 6


@dataclass(frozen=True)
class Path:
    """The `changes` that were made in turn, how that `ended`, and each fit's warnings."""

    changes: list
    ended: str
    warned: list


def warnings_of(table, call):
    """Fit as a user does: `rl.errors.silenced` would leave the advice untried."""
    with warnings.catch_warnings(action="ignore", category=rl.RLInferWarning):
        return rl.fit(table, **call)._record.notes_table().query("failed")


def follow(table, call):
    """Make all the advised changes at once, again and again. The first call must be accepted."""
    calls = [call]
    changes = []
    warned = [warnings_of(table, call)]
    while change := {name: value for each in warned[-1].change for name, value in each.items()}:
        changes.append(change)
        call = {**call, **change}
        if call in calls or len(changes) > _GIVE_UP:
            return Path(changes, "a circle", warned)
        calls.append(call)
        try:
            warned.append(warnings_of(table, call))
        except rl.RLInferError as error:
            return Path(changes, f"an error: {error}", warned)
    return Path(changes, _end(warned[-1]), warned)


def _end(notes):
    if notes.empty:
        return QUIET
    helpless = [bool(re.search(NO_ARGUMENT, text, re.IGNORECASE)) for text in notes.text]
    asks = [any(piece["condition"] for piece in advice) for advice in notes.advice]
    if not all(map(max, helpless, asks)):
        return "a warning with no advice"
    return NO_ARGUMENT if any(helpless) else QUESTION


def refusals(table, call, notes):
    """Yield the error for each change that needs the user's word, and would then be refused."""
    for piece in (piece for advice in notes.advice for piece in advice):
        if piece["condition"] and piece["change"]:
            try:
                with rl.errors.silenced():
                    rl.fit(table, **{**call, **piece["change"], "checks": False})
            except rl.RLInferError as error:
                yield f"{piece['change']}: {error}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="by default all")
    parser.add_argument("--learned", action="store_true", help="the default call alone")
    arguments = parser.parse_args()
    ends = Counter()
    for name in arguments.tables or TABLES:
        entry = TABLES[name]
        table = entry.read()
        policy = None if arguments.learned else entry.fixed_policies(table)
        for kind in entry.kinds[:1] if arguments.learned else entry.kinds:
            call = entry.call(kind) | {"policy": policy}
            try:
                path = follow(table, call)
            except rl.RLInferError as error:
                print(f"{name}, {kind}: the first call is refused. {error}")
                ends["refused at first", 0] += 1
                continue
            ends[path.ended, len(path.changes)] += 1
            if len(path.warned[0]):
                checks = ", ".join(path.warned[0].check)
                steps = "".join(f" -> {change}" for change in path.changes)
                left = ", ".join(path.warned[-1].check)
                print(f"{name}, {kind} ({checks}){steps} -> {path.ended} ({left})", flush=True)
            for refusal in refusals(table, call, path.warned[0]):
                print(f"{name}, {kind}: conditional advice is refused. {refusal}")
                ends["conditional advice refused", 1] += 1
    print("\n| End | Steps | Calls |\n|---|---:|---:|")
    for (ended, steps), count in sorted(ends.items()):
        print(f"| {ended} | {steps} | {count} |")


if __name__ == "__main__":
    main()
