"""The notes of a summary, each made from the findings of one cause."""

from collections.abc import Iterable
from dataclasses import dataclass

from rlinfer.diagnostics.wording import WORDING
from rlinfer.errors import warn
from rlinfer.finding import Finding


@dataclass(frozen=True)
class Note:
    """A note from the `check` of that name, about some `policies` or the whole fit."""

    check: str
    text: str
    failed: bool = True
    policies: tuple[str, ...] = ()


def notes_of(findings: Iterable[Finding]) -> list[Note]:
    """Put findings into words, failures first. What is found of several policies is said once."""
    alike: dict[tuple[str, str, bool], dict[str | None, Finding]] = {}
    for finding in findings:
        sentence = _filled(WORDING[finding.cause].sentence, finding)
        alike.setdefault((finding.cause, sentence, finding.failed), {})[finding.policy] = finding
    notes = []
    for (cause, sentence, failed), group in alike.items():
        wording = WORDING[cause]
        each = [f"`{name}`" + _filled(wording.detail, found) for name, found in group.items()]
        named = " and ".join(filter(None, [", ".join(each[:-1]), each[-1]]))
        policies = tuple(name for name in group if name is not None)
        check = _filled(wording.check, next(iter(group.values())))
        notes.append(Note(check, sentence.replace(_POLICIES, named), failed, policies))
    return sorted(notes, key=lambda note: not note.failed)


def text_of(*findings: Finding) -> str:
    return " ".join(note.text for note in notes_of(findings))


def p_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def warn_of(notes: Iterable[Note]) -> None:
    for note in notes:
        if note.failed:
            warn(note.text)


_POLICIES = "\0"


def _filled(template: str, finding: Finding) -> str:
    known = {"policies": _POLICIES, "statistic": finding.statistic, "remedy": finding.remedy}
    return template.format(**known, **finding.facts)
