"""The checks that refit the model: is the basis rich enough, and is the state Markov?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rlinfer.arrays import Floats
from rlinfer.design.sample import Sample, add_up
from rlinfer.design.sieve import Basis, Table
from rlinfer.design.sieve.richer import richer_basis
from rlinfer.design.states import States
from rlinfer.design.transitions import Transitions
from rlinfer.diagnostics.markov import Scores, markov_scores
from rlinfer.diagnostics.notes import Note, naming
from rlinfer.estimators.bellman import solve
from rlinfer.estimators.estimate import SieveEstimate, average
from rlinfer.estimators.sequential import Evaluator

# The chance of a false alarm in one call, shared among its policies.
BASIS_LEVEL, SUBJECT_LEVEL, MEMORY_LEVEL = 0.025, 0.01, 0.015
# A change that is small beside the standard error costs no coverage, however significant.
_LEAST_CHANGE = 0.5


@dataclass(frozen=True)
class Evidence:
    """The `change` in value under a richer basis, its variance, and the Markov scores."""

    change: float
    variance: float
    scores: Scores

    @classmethod
    def combine(cls, blocks: Sequence["Evidence"], shares: Sequence[float]) -> "Evidence":
        return add_up(
            replace(block, change=share * block.change, variance=share**2 * block.variance)
            for block, share in zip(blocks, shares, strict=True)
        )

    @property
    def basis_p(self) -> float:
        if not self.variance > 0:
            return np.nan
        return float(2 * special.ndtr(-abs(self.change) / np.sqrt(self.variance)))

    @property
    def markov_p(self) -> float:
        return min(2 * min(self.scores.p_values()), 1.0)


def gather_evidence(
    sample: Sample, estimates: Sequence[SieveEstimate], settings: Evaluator, unit: float
) -> list[Evidence]:
    """Check estimates that were fitted on `sample`; on a large one, refit them on a part of it."""
    bases = {id(item.solution.basis): item.solution.basis for item in estimates}
    found: dict[int, Evidence] = {}
    for basis in bases.values():
        chosen = [i for i, item in enumerate(estimates) if item.solution.basis is basis]
        evidence = _on_one_basis(sample, basis, [estimates[i] for i in chosen], settings, unit)
        found.update(zip(chosen, evidence, strict=True))
    return [found[index] for index in range(len(estimates))]


def _on_one_basis(
    sample: Sample,
    basis: Basis | Table,
    estimates: Sequence[SieveEstimate],
    settings: Evaluator,
    unit: float,
) -> list[Evidence]:
    policies = [estimate.solution.policy for estimate in estimates]
    rows = sample.gather()
    part = Sample.of(rows)

    def refit(on: Basis | Table) -> list[SieveEstimate]:
        solutions = solve(part, on, policies, settings.gamma, settings.ridge)
        return average(solutions, settings.reference)

    if len(rows) < len(sample):
        basis = Table.of(basis.variables, part) or basis if isinstance(basis, Table) else basis
        estimates = refit(basis)
    changes: Floats = np.zeros(len(estimates))
    variances = changes
    if isinstance(basis, Basis) and (richer := richer_basis(basis, part)) != basis:
        changes, variances = _compare(estimates, refit(richer), part, settings)
    return [
        Evidence(change, variance, markov_scores(estimate.solution, rows, unit))
        for estimate, change, variance in zip(estimates, changes, variances, strict=True)
    ]


def _compare(
    plain: Sequence[SieveEstimate], rich: Sequence[SieveEstimate], part: Sample, settings: Evaluator
) -> tuple[Floats, Floats]:
    pairs = list(zip(plain, rich, strict=True))

    def of_rows(chunk: Transitions) -> Floats:
        """Σ((w₂ − w₁)e₂)², with e₂ inflated for the coefficients that were fitted."""
        sums = []
        for first, second in pairs:
            old, new = (e.solution.instrumented(chunk, e.duals[0]) for e in (first, second))
            solution = second.solution
            residuals = solution.residuals(chunk)
            unexplained = np.maximum(1 - solution.leverage(chunk), 0.05)
            sums.append(np.sum(np.square((new - old)[:, 0] * residuals) / unexplained))
        return np.array(sums)

    def of_starts(states: States) -> Floats:
        return np.array(
            [np.sum((b.deviations(states) - a.deviations(states)) ** 2) for a, b in pairs]
        )

    variances = part.total(of_rows)
    if settings.reference.sampled:
        variances = variances + settings.reference.total(of_starts) / settings.reference.size**2
    return np.array([second.value - first.value for first, second in pairs]), variances


def adequacy_notes(
    evidence: Mapping[str, Evidence], std_errors: Mapping[str, float], clustered: bool
) -> Iterator[Note]:
    """Yield one note for each of these checks that some policy fails."""
    policies = len(evidence)
    if failing := {
        name: found
        for name, found in evidence.items()
        if found.basis_p < BASIS_LEVEL / policies
        and abs(found.change) > _LEAST_CHANGE * std_errors[name]
    }:
        moves = naming(failing, lambda found: f"by {found.change:+.3g}, {_p(found.basis_p)}")
        yield Note(
            "basis",
            f"Basis: more knots and products move the value of {moves}, so the basis is too "
            "coarse and the interval may miss. Raise `df`, add te() of the variables that act "
            "together, or see rl.select_basis.",
        )
    tests = {name: found.scores.p_values() for name, found in evidence.items()}
    if failing_p := {name: p for name, (p, _) in tests.items() if p < SUBJECT_LEVEL / policies}:
        remedy = (
            "The clustered standard errors allow for that, but not for any bias from it; baseline "
            "covariates in the state would."
            if clustered
            else 'Use cov_type="cluster", and add baseline covariates to the state.'
        )
        yield Note(
            "markov",
            f"Markov check: subjects differ in lasting ways that the state does not hold, under "
            f"{naming(failing_p, _p)}. {remedy}",
            failed=not clustered,
        )
    if failing_p := {name: p for name, (_, p) in tests.items() if p < MEMORY_LEVEL / policies}:
        yield Note(
            "markov",
            f"Markov check: the previous step predicts what the state does not, under "
            f"{naming(failing_p, _p)}, so the value may be biased. Add lag() of the state, action "
            "or reward to the state; too coarse a basis can also cause this.",
        )


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
