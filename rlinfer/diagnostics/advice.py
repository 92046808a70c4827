"""Choosing the advice for a fit's warnings, among their remedies.

Where the call can be fitted again, a remedy is advised only if the fit then has fewer warnings. So
advice cannot lead in a circle, or to a call that is refused. The changes that one fit advises
never contradict each other, and may be made together.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlinfer.diagnostics.questions import questions_of
from rlinfer.diagnostics.remedies import Remedies, Remedy
from rlinfer.finding import Advice, Finding

# A warning has at most so many pieces of advice.
MAX_PIECES = 2

Fault = tuple[str, str | None]
"""A warning's cause, and the policy that it is about."""


@dataclass(frozen=True)
class Verdict:
    """What a fit warns of, and the policies for which it has no estimate."""

    faults: frozenset[Fault]
    missing: frozenset[str]

    def improves_on(self, other: "Verdict") -> bool:
        return len(self.faults) < len(other.faults) and self.missing <= other.missing


Refit = Callable[[Mapping[str, Any]], Verdict | None]
"""Fits the same call with a change, and gives None if that is refused."""


@dataclass(frozen=True)
class Caller:
    """The function that the user called: the arguments of `fit` that it lacks, and its `refit`."""

    lacks: frozenset[str] = frozenset()
    refit: Refit | None = None


FIT = Caller()
ACTION_SETS = Caller(frozenset({"horizon", "stationary", "policy"}))


def advised(
    findings: Sequence[Finding], remedies: Remedies, caller: Caller, missing: Iterable[str] = ()
) -> list[Finding]:
    """Return the findings with their advice. The `missing` policies have no estimate."""
    offers = [
        (_fault(finding), remedy)
        for finding, remedy in remedies.of(findings)
        if caller.lacks.isdisjoint(remedy.change)
    ]
    faults = frozenset(_fault(finding) for finding in findings if finding.failed)
    changes = _changes(offers, Verdict(faults, frozenset(missing)), caller.refit)

    # A question is put once, in the first note that it bears on.
    asked: dict[str, tuple[str, Advice | None]] = {}
    each = []
    for finding in findings:
        change = changes.get(_fault(finding)) if finding.failed else None
        note = finding.cause, change
        pieces = [] if change is None else [change]
        questions = [*remedies.assuming(finding), *questions_of(finding, remedies.design)]
        for piece in (*finding.advice, *questions):
            fits = len(pieces) < MAX_PIECES and caller.lacks.isdisjoint(piece.change)
            if fits and asked.setdefault(piece.condition, note) == note:
                pieces.append(piece)
        each.append(replace(finding, advice=tuple(pieces)))
    return each


def _changes(
    offers: Sequence[tuple[Fault, Remedy]], verdict: Verdict, refit: Refit | None
) -> dict[Fault, Advice]:
    """Return the change for each fault that has one."""
    sure = {fault: remedy for fault, remedy in offers if remedy.standing == "sure"}
    others = [(fault, remedy) for fault, remedy in offers if fault not in sure]
    kept = sum(sure.values(), Remedy({}))
    found = _untried(others, kept) if refit is None else _tried(others, kept, verdict, refit)
    return found | {fault: remedy.advice() for fault, remedy in sure.items()}


def _untried(offers: Sequence[tuple[Fault, Remedy]], kept: Remedy) -> dict[Fault, Advice]:
    """Give each fault its first likely remedy that agrees with those `kept` for the others."""
    found: dict[Fault, Advice] = {}
    for fault, remedy in offers:
        agrees = _holds(kept + remedy, kept)
        if fault not in found and remedy.standing == "likely" and agrees:
            found[fault] = remedy.advice()
            kept += remedy
    return found


def _tried(
    offers: Sequence[tuple[Fault, Remedy]], sure: Remedy, first: Verdict, refit: Refit
) -> dict[Fault, Advice]:
    """Give each fault the least change that was seen to clear it and to bring no other."""
    steps = _improvements(offers, sure, first, refit)
    if not steps:
        return {}
    whole, last = steps[-1]
    found = {}
    for fault in first.faults - last.faults:
        enough = (
            remedy
            for remedy, verdict in steps
            if verdict.faults <= first.faults - {fault} and _holds(whole, remedy)
        )
        found[fault] = next(enough, whole).advice(is_tried=True)
    return found


def _improvements(
    offers: Sequence[tuple[Fault, Remedy]], sure: Remedy, verdict: Verdict, refit: Refit
) -> list[tuple[Remedy, Verdict]]:
    """Add the remedies one by one to those that are `sure`, and keep each that does some good."""
    steps = []
    after = refit(sure.change) if offers and sure.change else None
    if after is not None:
        steps.append((sure, after))
        verdict = after
    kept = sure
    seen = [kept.change]
    for fault, remedy in offers:
        both = kept + remedy
        if fault not in verdict.faults or both.change in seen or not _holds(both, sure):
            continue
        seen.append(both.change)
        after = refit(both.change)
        if after is not None and after.improves_on(verdict):
            steps.append((both, after))
            kept = both
            verdict = after
    return steps


def _holds(whole: Remedy, part: Remedy) -> bool:
    return part.change.items() <= whole.change.items()


def _fault(finding: Finding) -> Fault:
    return finding.cause, finding.policy
