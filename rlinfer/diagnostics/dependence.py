"""Judging the Markov scores: a dependence is a warning only if mending it would move a number."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from rlinfer.diagnostics.adequacy import Evidence
from rlinfer.diagnostics.heterogeneity import BEYOND_DOUBT, LIKE_A_MEMORY
from rlinfer.diagnostics.markov import FADING, SUBJECT, TREND
from rlinfer.diagnostics.notes import p_text
from rlinfer.estimators.absorption import Absorption
from rlinfer.estimators.sandwich import Sandwich
from rlinfer.finding import Finding

# The chance of a false alarm in one call, shared among its policies.
SUBJECT_LEVEL, MEMORY_LEVEL, FADING_LEVEL = 0.01, 0.015, 0.005
# A bias of half a standard error takes coverage from 0.95 to 0.92, as does a variance that is too
# small by a quarter.
LEAST_MOVE, _LEAST_SERIAL = 0.5, 0.25
# Advice names at most so many terms, and stops when this share of the memory is left.
_MOST_TERMS, _LEFT_OVER = 3, 0.15


def dependence_findings(
    evidence: Mapping[str, Evidence],
    errors: Mapping[tuple[str, str], float],
    absorption: Absorption,
    obstacles: Mapping[str, str],
    sandwich: Sandwich,
    unchecked: bool,
) -> Iterator[Finding]:
    """`errors` has the standard errors of the values and of their differences, and `obstacles`
    says why effects that were found have not been absorbed. If some estimate that they would
    bias is `unchecked`, nothing shows them to be harmless."""
    judge, policies = _Judge(evidence, errors), max(len(evidence), 1)
    for kind, cause, label in (("subjects", "subjects differ", SUBJECT), ("time", "trend", TREND)):
        if kind in obstacles and (evidence or unchecked):
            move, real = judge.move(label), judge.is_real(label, SUBJECT_LEVEL)
            # Without clustering, lasting differences make the standard errors too small as well.
            is_too_sure = kind == "subjects" and not sandwich.is_clustered
            failed = (real and move > LEAST_MOVE) or is_too_sure or unchecked
            facts = {"obstacle": obstacles[kind], "clustered": sandwich.is_clustered}
            yield Finding(cause + ", harmless" * (not failed), None, move, "", facts, failed)
    found = []
    for name, item in evidence.items():
        among = item.suspects.among
        if item.rejects(among(FADING), among(TREND), FADING_LEVEL / policies):
            p = item.scores.p_value(among(FADING), among(TREND))
            yield Finding("fading", name, facts={"p": p_text(p)})
        if item.rejects(item.suspects.last_step, among(SUBJECT), MEMORY_LEVEL / policies):
            found.append(name)
    if not found:
        if not absorption.subjects and "subjects" not in obstacles:
            yield from _unexplained(judge)
        return
    terms = _culprits(min((evidence[name] for name in found), key=lambda item: item.memory_p))
    move = judge.move(*terms)
    serial = max(2 * evidence[name].serial[1] / evidence[name].serial[0] for name in found)
    failed = bool(move > LEAST_MOVE or (serial > _LEAST_SERIAL and not sandwich.is_clustered))
    for name in found:
        facts = {"p": p_text(evidence[name].memory_p), "terms": terms, "move": move}
        yield Finding("memory" + ", harmless" * (not failed), name, facts=facts, failed=failed)


@dataclass(frozen=True)
class _Judge:
    evidence: Mapping[str, Evidence]
    errors: Mapping[tuple[str, str], float]

    def is_real(self, label: str, level: float) -> bool:
        """A term that is not significant for any policy would move a value by noise alone."""
        each = self.evidence.values()
        return any(item.rejects(item.suspects.among(label), None, level) for item in each)

    def move(self, *labels: object) -> float:
        """Return the most standard errors by which these terms move a value or a difference."""
        changes = {
            name: item.scores.change(item.suspects.among(*labels))
            for name, item in self.evidence.items()
        }
        moves = [
            abs(changes[a] - changes[b] * (a != b)) / self.errors[a, b]
            for a in changes
            for b in changes
            if self.errors[a, b] > 1e-6 * self.errors[a, a]
        ]
        return max(moves, default=0.0)


def _unexplained(judge: _Judge) -> Iterator[Finding]:
    """A trait and a memory can each explain the other away, so that neither is reported."""
    if judge.is_real(SUBJECT, BEYOND_DOUBT) and (move := judge.move(SUBJECT)) > LEAST_MOVE:
        facts = {"obstacle": LIKE_A_MEMORY}
        yield Finding("subjects differ", None, move, facts=facts)


def _culprits(evidence: Evidence) -> list[object]:
    """Pick, one at a time, the parts of the last step that are needed to explain the memory."""
    suspects, scores = evidence.suspects, evidence.scores
    left = list(dict.fromkeys(np.array(suspects.labels, dtype=object)[suspects.last_step]))
    chosen: list[object] = []
    whole = scores.excess(suspects.last_step, suspects.among(SUBJECT))
    while left and len(chosen) < _MOST_TERMS:
        given = suspects.among(SUBJECT, *chosen)
        if chosen and scores.excess(suspects.last_step, given) < max(_LEFT_OVER * whole, 0):
            break
        chosen.append(max(left, key=lambda x: scores.excess(suspects.among(x), given)))
        left.remove(chosen[-1])
    return chosen
