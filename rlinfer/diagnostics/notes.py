"""The notes of a summary."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

Finding = TypeVar("Finding")


@dataclass(frozen=True)
class Note:
    """A note from the `check` of that name. A failed check is also raised as a warning."""

    check: str
    text: str
    failed: bool = True


def naming(findings: Mapping[str, Finding], detail: Callable[[Finding], str]) -> str:
    """List policies with what was found for each: "`a` (0.97) and `b` (0.95)"."""
    items = [f"`{name}` ({detail(found)})" for name, found in findings.items()]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


ASSUMPTION = Note(
    "assumption",
    "The estimates assume that the state holds everything that affects both the action and what "
    "follows, with the same dynamics for all subjects and times. The data cannot confirm this.",
    failed=False,
)
SMOOTH_BEHAVIOR = Note(
    "behavior",
    "At a single state the behavior's value needs a behavior that is smooth in the state. If a "
    "protocol with a threshold chose the actions, pass that protocol as a policy instead.",
    failed=False,
)
