"""The advice for one call, and the refits by which it is tried before it is given."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rlinfer.diagnostics.advice import FIT, Caller, Verdict, advised
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.notes import text_of
from rlinfer.errors import RLInferError, is_silenced, silenced
from rlinfer.finding import Finding
from rlinfer.model.options import Options
from rlinfer.model.problem import Problem
from rlinfer.model.request import Request
from rlinfer.policies import Policy
from rlinfer.results import ValueResults
from rlinfer.selection.boosting import BoostedSieve
from rlinfer.table import Design

# Up to this size, a few more fits take seconds.
MAX_REFITTED = 10_000

Refitter = Callable[[Mapping[str, Any]], ValueResults]
"""Makes the same call with some of its arguments changed."""


def with_advice(
    problem: Problem, findings: Sequence[Finding], missing: Iterable[str]
) -> list[Finding]:
    """Return the findings with their advice. The `missing` policies have no estimate."""
    caller = problem.scope.caller
    sieve = problem.specification.sieve
    if not problem.is_main or (isinstance(sieve, BoostedSieve) and sieve.straight):
        # A refit tells of the formula's reward alone, and on a wide state it takes too long.
        caller = replace(caller, refit=None)
    return advised(findings, call_of(problem), caller, missing)


def refusal(problem: Problem, findings: Sequence[Finding]) -> RLInferError:
    """Return the error for a fit that has no estimate at all, for the reasons in `findings`."""
    found = advised(findings, call_of(problem), problem.scope.caller, missing=problem.estimands)
    return RLInferError(text_of(*found))


def caller_of(fit_with: Refitter, design: Design, request: Request, options: Options) -> Caller:
    """Return the caller of `fit`, which tries its advice where that is quick and will be read.

    A user's own learner or method may be slow, and is never run again.
    """
    has_our_learners = all(isinstance(item.learner, str) for item in request.learned.values())
    is_quick = options.method is None and has_our_learners and len(design.sample) <= MAX_REFITTED
    if is_quick and options.checks and not is_silenced():
        return Caller(refit=partial(_verdict, fit_with))
    return FIT


def call_of(problem: Problem) -> Call:
    """Return what the checks and their advice may know of a problem."""
    options = problem.options
    return Call(
        design=problem.design,
        specification=problem.specification,
        policies=problem.request.policies,
        written=problem.request.written,
        has_default_policies=problem.request.is_default,
        horizon=options.horizon,
        is_default_horizon=options.is_default_horizon,
        reference=problem.reference,
        has_given_states=not isinstance(options.reference, str | Policy),
        method=options.method,
        absorb=options.absorb,
    )


def _verdict(fit_with: Refitter, change: Mapping[str, Any]) -> Verdict | None:
    """Fit again with a change, and return what that warns of, or None if it is refused."""
    try:
        # Whatever goes wrong with a call that the user never made must not spoil the one they did.
        with silenced(), np.errstate(all="ignore"):
            results = fit_with({**change, "outcomes": None, "progress": False})
    except (ValueError, ArithmeticError):
        return None
    warnings = (note for note in results._record.notes if note.failed)
    faults = ((note.cause, name) for note in warnings for name in note.policies or [None])
    missing = results.params.index[results.params.isna()]
    return Verdict(faults=frozenset(faults), missing=frozenset(missing))
