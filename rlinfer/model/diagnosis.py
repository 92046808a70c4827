"""The step that finds what is wrong with a fit, or worth a remark. It changes no number."""

from collections.abc import Mapping
from dataclasses import dataclass

from rlinfer.diagnostics.catalogue import run_checks
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.of_model.basis import Evidence, gather_evidence
from rlinfer.finding import Finding
from rlinfer.model.advising import call_of, with_advice
from rlinfer.model.estimation import Estimation
from rlinfer.model.problem import Problem
from rlinfer.selection.boosting import BoostedSieve


@dataclass(frozen=True)
class Diagnosis:
    """The `findings` with their advice, and each policy's `evidence` from a richer basis."""

    findings: list[Finding]
    evidence: Mapping[str, Evidence]


def diagnose(
    problem: Problem, estimation: Estimation, evidence: Mapping[str, Evidence] | None = None
) -> Diagnosis:
    """Run every check on one outcome's fit, and add the advice for what each finds.

    The `evidence` on the basis is gathered here, unless that has been done.
    """
    if not problem.options.checks:
        evidence = {}
    elif evidence is None:
        evidence = basis_evidence(problem, estimation)
    problem.scope.tick()
    fit = Fitted(
        call=call_of(problem),
        table=problem.scope.table,
        estimates=estimation.estimates,
        reported=estimation.reported,
        overlaps=estimation.overlaps,
        evidence=evidence,
        learned={name: item.policy._policy for name, item in estimation.learned.items()},
        policy_findings=problem.request.findings,
        checks=problem.options.checks,
        asks_to_learn=bool(problem.request.learned),
        has_direction=problem.options.has_direction,
        is_main=problem.is_main,
    )
    findings = with_advice(problem, run_checks(fit), fit.missing)
    return Diagnosis(findings, evidence)


def basis_evidence(problem: Problem, estimation: Estimation) -> dict[str, Evidence]:
    """Refit on a richer basis. For a wide state the trees are that, unless there are doses."""
    sieve = problem.specification.sieve
    if isinstance(sieve, BoostedSieve) and sieve.straight and not problem.design.formula.doses:
        return {}
    varying = {
        name: estimate
        for name, estimate in estimation.reported.items()
        if estimation.overlaps[name].has_variation
    }
    specification = problem.specification
    sample = problem.design.sample
    std_errors = {name: estimation.overlaps[name].std_error for name in varying}
    return gather_evidence(varying, std_errors, sample, specification.sieve, specification.sandwich)
