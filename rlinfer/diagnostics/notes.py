"""The notes of a summary, each made from the findings of one cause."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from rlinfer.diagnostics.wording import WORDING
from rlinfer.errors import warn
from rlinfer.finding import Advice, Finding


@dataclass(frozen=True)
class Note:
    """A note from the `check` of that name, about some `policies` or the whole fit.

    Its `text` ends with its `advice`, in words.
    """

    check: str
    text: str
    failed: bool = True
    policies: tuple[str, ...] = ()
    cause: str = ""
    advice: tuple[Advice, ...] = ()

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "Note":
        """Read what `asdict` gave. Files of earlier releases have no cause and no advice."""
        advice = tuple(
            Advice(
                str(piece["text"]),
                dict(piece["change"]),
                str(piece["condition"]),
                bool(piece["changes_question"]),
                bool(piece["is_tried"]),
            )
            for piece in stored.get("advice", ())
        )
        return cls(
            str(stored["check"]),
            str(stored["text"]),
            bool(stored["failed"]),
            tuple(map(str, stored.get("policies", ()))),
            str(stored.get("cause", "")),
            advice,
        )

    @property
    def change(self) -> dict[str, Any]:
        """The arguments of `fit` that mend it with nothing more from the user, if any do."""
        return deepcopy(next((piece.change for piece in self.advice if piece.is_mechanical), {}))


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
        first = next(iter(group.values()))
        text = sentence.replace(_POLICIES, named).strip()
        notes.append(
            Note(_filled(wording.check, first), text, failed, policies, cause, first.advice)
        )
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
    remedy = finding.remedy or _remedy(finding)
    known = {"policies": _POLICIES, "statistic": finding.statistic, "remedy": remedy}
    return template.format(**known, **finding.facts)


def _remedy(finding: Finding) -> str:
    """Put a finding's advice into words, and say so if it holds no change that is sure to apply."""
    sentences = list(map(_sentence, finding.advice))
    needed = WORDING[finding.cause].needed
    if finding.failed and needed and not any(piece.is_mechanical for piece in finding.advice):
        helpless = "Otherwise no argument" if sentences else "No argument"
        sentences.append(f"{helpless} can help: {needed}.")
    return " ".join(sentences)


def _sentence(advice: Advice) -> str:
    text = advice.text
    if advice.changes_question:
        text += ", which asks another question"
    if advice.condition:
        return f"If {advice.condition}, {text}."
    if advice.is_tried:
        return f"To clear this, {text}."
    return f"{text[0].upper()}{text[1:]}."
