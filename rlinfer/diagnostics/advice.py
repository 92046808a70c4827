"""Choosing the advice for a fit's warnings, among their remedies.

Where the call can be fitted again, a remedy is advised only if the fit then has fewer warnings. So
advice cannot lead in a circle, or to a call that is refused. The changes that one fit advises
never contradict each other, and may be made together.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.catalogue import CAUSES
from rlinfer.diagnostics.check import Questions
from rlinfer.diagnostics.remedies import Remedy
from rlinfer.finding import Advice, Finding

# A warning has at most so many pieces of advice.
MAX_PIECES = 2

# One fault may explain others, so the remedies of these causes are tried in this order. Those of
# a cause that is not listed come last.
PRECEDENCE = (
    # What the call itself asked for.
    "own data",
    "outside the state",
    "lost rows",
    "loss by reward",
    "far beyond the doses",
    "doses of other states",
    "beyond the doses",
    "beyond own doses",
    "not clustered",
    "memory",
    # A horizon that is beyond the data.
    "never ends",
    "far end",
    "slow to forget",
    "short follow-up",
    "clock in the state",
    "no variation",
    # What the model lacks.
    "trend",
    "fading",
    "subjects differ",
    "basis",
    # A want of data, which any of the above can cause.
    "thin data",
    "range",
    "unsound blocks",
    "extrapolation",
    "uninformative",
    "positivity",
    "no positivity",
    "support",
    "no support",
)

Fault = tuple[str, str | None]
"""A warning's cause, and the policy that it is about."""


@dataclass(frozen=True)
class Verdict:
    """What a fit warns of, and the policies for which it has no estimate."""

    faults: frozenset[Fault]
    missing: frozenset[str]

    def improves_on(self, other: "Verdict") -> bool:
        """Tell whether this has fewer warnings than the `other`, and has lost no estimate."""
        return len(self.faults) < len(other.faults) and self.missing <= other.missing


Refit = Callable[[Mapping[str, Any]], Verdict | None]
"""Fits the same call with a change, and gives None if that is refused."""


@dataclass(frozen=True)
class Caller:
    """The function that the user called: the arguments of `fit` that it lacks, and its `refit`."""

    lacks: frozenset[str] = frozenset()
    refit: Refit | None = None


FIT = Caller()
ACTION_SETS = Caller(lacks=frozenset({"horizon", "stationary", "policy"}))


def advised(
    findings: Sequence[Finding], call: Call, caller: Caller, missing: Iterable[str] = ()
) -> list[Finding]:
    """Return the findings with their advice. The `missing` policies have no estimate."""
    call = replace(call, warnings=[finding for finding in findings if finding.failed])
    offers = [
        (_fault(finding), remedy)
        for finding in sorted(call.warnings, key=_precedence)
        for remedy in CAUSES[finding.cause].remedies(finding, call)
        if caller.lacks.isdisjoint(remedy.change)
    ]
    verdict = Verdict(faults=frozenset(map(_fault, call.warnings)), missing=frozenset(missing))
    changes = _changes(offers, verdict, caller.refit)
    return list(_with_advice(findings, changes, call, caller))


def _precedence(finding: Finding) -> int:
    if finding.cause in PRECEDENCE:
        return PRECEDENCE.index(finding.cause)
    return len(PRECEDENCE)


def _with_advice(
    findings: Sequence[Finding], changes: Mapping[Fault, Advice], call: Call, caller: Caller
) -> Iterator[Finding]:
    """Give each finding its change, and then its questions while there is room.

    A question is put once, in the first note that it bears on. It is known by the function that
    offers it, and its place among that function's questions.
    """
    asked_in: dict[tuple[Questions, int], object] = {}
    for finding in findings:
        pieces = []
        if finding.failed and _fault(finding) in changes:
            pieces.append(changes[_fault(finding)])
        # The findings of several policies are one note if they have the same cause and change.
        note = (finding.cause, [piece.change for piece in pieces])

        pieces += finding.advice
        questions = CAUSES[finding.cause].questions
        for place, question in enumerate(questions(finding, call)):
            if len(pieces) >= MAX_PIECES or not caller.lacks.isdisjoint(question.change):
                continue
            if asked_in.setdefault((questions, place), note) == note:
                pieces.append(question)
        yield replace(finding, advice=tuple(pieces))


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
        agrees = (kept + remedy).includes(kept)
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
            if verdict.faults <= first.faults - {fault} and whole.includes(remedy)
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
        if fault not in verdict.faults or both.change in seen or not both.includes(sure):
            continue
        seen.append(both.change)
        after = refit(both.change)
        if after is not None and after.improves_on(verdict):
            steps.append((both, after))
            kept = both
            verdict = after
    return steps


def _fault(finding: Finding) -> Fault:
    return finding.cause, finding.policy
