"""Positivity for doses: a policy must keep near the doses that were seen in like states.

`estimators.beyond_doses` measures that, and `estimators.existence` withholds an estimate that
is out of their reach. Under subject fixed effects, like states are also those of one subject.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rlinfer.basis.doses.distance import TAIL, DoseDistance
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.check import Cause, Check, asking
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.remedies.nearer_doses import nearer_doses, nearer_doses_in_words
from rlinfer.estimators.beyond_doses import Beyond
from rlinfer.estimators.existence import Absence, OverlapStatistics
from rlinfer.estimators.save.orderings import Learned
from rlinfer.finding import Advice, Finding
from rlinfer.policies import Policy

# A policy may have this much beyond the doses seen without a warning. The distance is what catches
# a few decisions that are very far out.
FEW_BEYOND = Beyond(share=0.1, distance=0.03)
# The range of a subject's own doses is taken from at least so many rows.
_MIN_ROWS = 30
# A range is one dose if it is under this share of that of all the doses.
_NO_WIDTH = 1e-6


def goes_beyond(overlap: OverlapStatistics) -> bool:
    """Tell whether enough of a policy lies beyond the doses seen for a bend there to show."""
    beyond = overlap.beyond
    return beyond.share > FEW_BEYOND.share or beyond.distance > FEW_BEYOND.distance


def _test(fit: Fitted) -> Iterator[Finding]:
    design = fit.call.design
    if not design.space.actions.doses:
        return
    seen = DoseDistance.of(design.sample, design.formula)
    effects = fit.call.specification.sieve.panel.effects
    if effects.subjects and effects.by_arm and fit.call.absorb is not None:
        yield Finding("dose by subject", facts={"dose": design.formula.action.text})
    for name, overlap in fit.overlaps.items():
        if goes_beyond(overlap):
            yield _finding(name, overlap, fit.call, seen)
        elif seen.is_fixed and isinstance(fit.estimates[name], Learned):
            facts = {"dose": design.space.actions.doses[0].name, "outcome": "they cannot guide"}
            yield Finding("fixed dose", name, facts=facts)
        elif name in fit.reported and fit.call.policies[name].is_stated:
            share = _beyond_own_doses(fit.call.policies[name], fit.call, seen)
            if share > FEW_BEYOND.share:
                yield Finding("beyond own doses", name, share)
    yield Finding("meaning of beyond", failed=False)


def _finding(name: str, overlap: OverlapStatistics, call: Call, seen: DoseDistance) -> Finding:
    """Return the finding for a policy that `goes_beyond`, with the facts that its words need."""
    design = call.design
    is_withheld = overlap.absence is Absence.BEYOND_THE_DOSES
    finding = Finding("", name, overlap.beyond.share)
    if seen.is_fixed:
        (dose,) = design.space.actions.doses
        outcome = "there is no estimate for" if is_withheld else "only the basis gives the value of"
        return replace(finding, cause="fixed dose", facts={"dose": dose.name, "outcome": outcome})
    cause = "far beyond the doses" if is_withheld else "beyond the doses"
    if overlap.beyond.is_extrapolated and overlap.is_automatic:
        cause = "doses of other states" if overlap.has_estimate else "far beyond the doses"
    return replace(finding, cause=cause, facts={"seen": _typical_range(call, seen)})


def _typical_range(call: Call, seen: DoseDistance) -> str:
    """Say which doses were seen in the state that has the middle range."""
    rows = seen.rows
    commonest = np.flatnonzero(rows.action == np.bincount(rows.action).argmax())
    states = rows.states.take(rows.current[commonest])
    bounds = seen.seen.bounds(states, rows.action[commonest], TAIL)
    clauses = []
    for index, dose in enumerate(call.design.space.actions.doses):
        low, median, high, mass = (array[:, index] for array in bounds)
        known = np.flatnonzero(np.isfinite(median))
        if not len(known):
            continue
        at = known[np.argsort(median[known])[len(known) // 2]]
        is_apart = np.isfinite(mass[at]) and not low[at] <= mass[at] <= high[at]
        width = high[at] - low[at]
        text = f"from {_rounded(low[at], width)} to {_rounded(high[at], width)}"
        if width < _NO_WIDTH * (dose.highest - dose.lowest):
            text = f"always {median[at]:.4g}"
        clauses.append(f"`{dose.name}` was {f'{mass[at]:g}, or ' if is_apart else ''}{text}")
    return ", and with that ".join(clauses) or "there was no choice"


def _rounded(dose: float, width: float) -> str:
    places = 2 - int(np.floor(np.log10(width))) if width > 0 else 6
    return f"{round(float(dose), places) + 0.0:,.12g}"


def _beyond_own_doses(policy: Policy, call: Call, seen: DoseDistance) -> float:
    """Return the share of decisions, in the observed states, beyond what the subject was given.

    Fixed effects compare a subject's doses only with one another. Those are taken to lie about the
    median of like states, plus the subject's own mean difference from it. There is no margin, since
    the basis is too coarse to bend within so narrow a range, and the interval does not widen.
    """
    effects = call.specification.sieve.panel.effects
    if not effects.subjects or effects.by_arm:
        return 0.0
    rows = seen.rows
    states = rows.here
    beyond = []
    for rule in policy.rules_on(states.space):
        chosen = rule.on(states)
        assert chosen.doses is not None
        is_beyond = np.zeros(chosen.weights.shape, dtype=bool)
        for index, own in enumerate(seen.within_subjects.T):
            if np.isfinite(own).sum() >= _MIN_ROWS:
                low, high = np.nanquantile(own, [TAIL, 1 - TAIL])
                given = own[:, None] + chosen.doses[:, :, index] - rows.doses[:, [index]]
                is_moved = chosen.doses[:, :, index] != rows.doses[:, [index]]
                is_same_label = chosen.actions == rows.action[:, None]
                is_beyond |= is_moved & is_same_label & ((given < low) | (given > high))
        beyond.append(np.mean((np.abs(chosen.weights) * is_beyond).sum(axis=1)))
    return float(np.mean(beyond))


_SEEN = "In a typical state {seen}. {remedy}"
_VARIATION = (
    "it takes doses that differ between like states. A variable that sets the dose and affects "
    "nothing else can be left out of the state"
)
_NEARER = "it takes a policy that keeps nearer to those doses"

CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "far beyond the doses",
            check="support",
            sentence="Support: there is no estimate for {policies}, since positivity fails. The "
            "doses often lie beyond those seen in like states. " + _SEEN,
            detail=" ({statistic:.0%} of its decisions)",
            needed=_NEARER,
            remedies=nearer_doses,
            questions=nearer_doses_in_words,
        ),
        Cause(
            "doses of other states",
            check="support",
            sentence="Support: positivity fails for {policies}, so the value is an extrapolation. "
            "Those doses were given only in other states, from which the model carries their "
            "effect over. The interval allows for a response that bends as a parabola does, and "
            "may miss if it changes more sharply. " + _SEEN,
            detail=" (at {statistic:.0%} of its decisions)",
            needed=_NEARER,
            remedies=nearer_doses,
            questions=nearer_doses_in_words,
        ),
        Cause(
            "beyond the doses",
            check="support",
            sentence="Support: some doses of {policies} lie beyond those seen in like states. The "
            "value there rests on the shape of the basis, and the interval does not allow for a "
            "bend that the data cannot show. " + _SEEN,
            detail=" ({statistic:.1%} of its decisions)",
            needed=_NEARER,
            remedies=nearer_doses,
            questions=nearer_doses_in_words,
        ),
        # Prediction finds this, at the states that it is asked about.
        Cause(
            "states beyond the doses",
            check="support",
            sentence="Support: at {states} of {where}, the policy's dose lies beyond those seen in "
            "like states. The value there rests on the shape of the basis, and the interval may "
            "miss. Predict nearer to the data.",
        ),
        Cause(
            "beyond own doses",
            check="support",
            sentence="Support: with subject fixed effects, a dose's effect comes from how each "
            "subject's own doses vary, and some of {policies} lie beyond that. The interval holds "
            "only if subjects on low and on high doses lie on one curve. {remedy}",
            detail=" ({statistic:.0%} of its decisions)",
            needed="it takes a smaller change from each subject's own doses",
            remedies=nearer_doses,
            questions=nearer_doses_in_words,
        ),
        Cause(
            "dose by subject",
            check="support",
            sentence="Support: `{dose}` hardly ever changes within a subject, so the fixed effects "
            "that you asked for would absorb it. Doses are compared between subjects instead, and "
            "any lasting trait that drove them biases the values. {remedy}",
            needed="it takes doses that change within subjects, or covariates that record why "
            "subjects got theirs",
            questions=asking(
                Advice(
                    "leave `absorb` out",
                    {"absorb": "auto"},
                    condition="the doses were randomised, or the state holds all that drove them",
                )
            ),
        ),
        Cause(
            "fixed dose",
            check="support",
            sentence="Support: the state determines `{dose}`, so the data cannot tell the dose's "
            "effect from the state's, and {outcome} {policies}. {remedy}",
            needed=_VARIATION,
        ),
        Cause(
            "fixed dose, no shift",
            check="support",
            sentence="Support: the state determines `{dose}`, so the data cannot tell the dose's "
            "effect from the state's, and only the behavior is estimated. {remedy}",
            needed=_VARIATION,
        ),
        Cause(
            "meaning of beyond",
            check="support",
            sentence="`beyond` is the share of a fixed policy's decisions at which its dose lies "
            "outside the range seen in like states. Positivity fails there, so the estimate rests "
            "on the shape of the model.",
        ),
        Cause(
            "default shifts",
            check="policy",
            sentence="The default shifts change the dose that would have been given, at every "
            "decision. As you would write them in `policy`, they are {definitions}.",
        ),
        Cause(
            "no default shift",
            check="support",
            sentence="The default policies do not {way} `{dose}`, since even a small shift would "
            "leave the doses seen in like states.",
        ),
    ],
)
