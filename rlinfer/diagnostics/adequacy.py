"""The checks that refit the model: is the basis rich enough, and is the state Markov?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rlinfer.arrays import Floats
from rlinfer.design.basis import Basis, Cells
from rlinfer.design.basis.richer import richer_basis
from rlinfer.design.table.sample import Sample, add_up
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.diagnostics.markov import Scores, markov_scores
from rlinfer.diagnostics.notes import Note, naming
from rlinfer.estimators.bellman import solve
from rlinfer.estimators.estimate import SieveEstimate, average
from rlinfer.estimators.sequential import Evaluator

# The chance of a false alarm in one call, shared among its policies.
BASIS_LEVEL, SUBJECT_LEVEL, MEMORY_LEVEL = 0.025, 0.01, 0.015
# A change that is small beside the standard error costs no coverage, however significant.
_LEAST_CHANGE = 0.5
_SUGGESTIVE = 0.4


@dataclass(frozen=True)
class Evidence:
    """What a richer basis does, and the Markov scores.

    The value has a `change`, and the leave-one-out squared residuals fall by `gain`.
    """

    change: float
    variance: float
    gain: float
    gain_variance: float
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

    def doubts_basis(self, std_error: float, level: float) -> bool:
        """Whether the change matters, and is either significant or comes with a better fit."""
        fits_better = self.gain > np.sqrt(self.gain_variance) and self.basis_p < _SUGGESTIVE
        matters = abs(self.change) > _LEAST_CHANGE * std_error
        return bool(matters and (self.basis_p < level or fits_better))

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
    basis: Basis | Cells,
    estimates: Sequence[SieveEstimate],
    settings: Evaluator,
    unit: float,
) -> list[Evidence]:
    policies = [estimate.solution.policy for estimate in estimates]
    rows = sample.gather()
    part = Sample.of(rows)

    def refit(on: Basis | Cells) -> list[SieveEstimate]:
        solutions = solve(part, on, policies, settings.gamma, settings.ridge)
        return average(solutions, settings.reference)

    if len(rows) < len(sample):
        basis = Cells.of(basis.variables, part) or basis if isinstance(basis, Cells) else basis
        estimates = refit(basis)
    effects: Floats = np.zeros((len(estimates), 4))
    if isinstance(basis, Basis) and (richer := richer_basis(basis, part)) != basis:
        effects = _compare(estimates, refit(richer), part, settings, unit)
    clustered = settings.cov_type == "cluster"
    scores = (markov_scores(estimate.solution, rows, unit, clustered) for estimate in estimates)
    return list(map(Evidence, *effects.T, scores))


def _compare(
    plain: Sequence[SieveEstimate],
    rich: Sequence[SieveEstimate],
    part: Sample,
    settings: Evaluator,
    unit: float,
) -> Floats:
    """Return each policy's change, its variance Σ((w₂ − w₁)e₂)², the gain and its variance."""
    pairs = list(zip(plain, rich, strict=True))

    def of_pair(chunk: Transitions, pair: Sequence[SieveEstimate]) -> list[float]:
        weights = [item.solution.instrumented(chunk, item.duals[0])[:, 0] for item in pair]
        residuals = np.array([item.solution.residuals(chunk) for item in pair])
        unexplained = np.clip([1 - item.solution.leverage(chunk) for item in pair], 0.05, None)
        variance = np.sum(np.square((weights[1] - weights[0]) * residuals[1]) / unexplained[1])
        before, after = np.square(residuals / unit / unexplained.clip(min=0.7))
        return [variance, np.sum(before - after), np.sum(np.square(before - after))]

    def of_starts(states: States) -> Floats:
        return np.array(
            [np.sum((b.deviations(states) - a.deviations(states)) ** 2) for a, b in pairs]
        )

    sums = part.total(lambda chunk: np.array([of_pair(chunk, pair) for pair in pairs]))
    if settings.reference.sampled:
        sums[:, 0] += settings.reference.total(of_starts) / settings.reference.size**2
    return np.column_stack([[second.value - first.value for first, second in pairs], sums])


def adequacy_notes(
    evidence: Mapping[str, Evidence], std_errors: Mapping[str, float], clustered: bool
) -> Iterator[Note]:
    """Yield one note for each of these checks that some policy fails."""
    policies = len(evidence)
    if failing := {
        name: found
        for name, found in evidence.items()
        if found.doubts_basis(std_errors[name], BASIS_LEVEL / policies)
    }:
        moves = naming(failing, lambda found: f"by {found.change:+.3g}")
        yield Note(
            "basis",
            f"Basis: more knots and products move the value of {moves}, so the basis is too "
            "coarse and the interval may miss. Raise `df`, add te() of the variables that act "
            "together, or see rl.select_basis.",
        )
    first = " A coarse basis can cause this too, so mend that first." * bool(failing)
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
            f"{naming(failing_p, _p)}. {remedy}{first}",
            failed=not clustered,
        )
    if failing_p := {name: p for name, (_, p) in tests.items() if p < MEMORY_LEVEL / policies}:
        yield Note(
            "markov",
            f"Markov check: the previous step predicts what the state does not, under "
            f"{naming(failing_p, _p)}, so the value may be biased. Add lag() of the state, action "
            f"or reward to the state.{first}",
        )


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
