"""The checks that refit the model: is the basis rich enough, and is the state Markov?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from rlinfer.arrays import Floats
from rlinfer.design import Basis, Cells, Sample, States, Transitions, add_up
from rlinfer.design.basis.richer import richer_basis
from rlinfer.diagnostics.markov import Scores, markov_scores
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate, Fit
from rlinfer.estimators.sandwich import LEAST_UNEXPLAINED
from rlinfer.estimators.sieve_estimator import SieveEstimator
from rlinfer.finding import Finding

# The chance of a false alarm in one call, shared among its policies.
BASIS_LEVEL, SUBJECT_LEVEL, MEMORY_LEVEL = 0.025, 0.01, 0.015
# A change that is small beside the standard error costs no coverage, however significant.
_LEAST_CHANGE = 0.5
# A change that comes with a clearly better fit needs only to be unlikely, not significant.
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

    def scaled(self, factor: float) -> "Evidence":
        return replace(self, change=factor * self.change, variance=factor**2 * self.variance)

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
    estimates: Mapping[str, Estimate], sample: Sample, sieve: SieveEstimator, clustered: bool
) -> dict[str, Evidence]:
    """Check every sieve that the estimates rest on. Those on one sample and basis share passes."""
    census = sample.census
    unit = (census.highest_reward - census.lowest_reward) or census.unit
    together: dict[tuple[Sample, int], list[Fit]] = {}
    for fit in (fit for estimate in estimates.values() for fit in estimate.fits):
        together.setdefault((fit.sample, id(fit.basis)), []).append(fit)
    found = {
        id(fit): evidence.scaled(fit.scale)
        for fits in together.values()
        for fit, evidence in zip(fits, _of_fits(fits, sieve, unit, clustered), strict=True)
    }
    checked = {name: item.fits for name, item in estimates.items() if item.fits}
    return {name: add_up(found[id(fit)] for fit in fits) for name, fits in checked.items()}


def _of_fits(
    fits: Sequence[Fit], sieve: SieveEstimator, unit: float, clustered: bool
) -> list[Evidence]:
    """On a large sample, refit on a part of it."""
    sample, basis, keys = fits[0].sample, fits[0].basis, [fit.estimand for fit in fits]
    rows, plain = sample.gather(), {fit.estimand: fit.estimate for fit in fits}
    part = Sample.of(rows)
    if len(rows) < len(sample):
        basis = Cells.of(basis.variables, part) or basis if isinstance(basis, Cells) else basis
        plain = sieve.on_basis(part, keys, basis)
    effects: Floats = np.zeros((len(keys), 4))
    if isinstance(basis, Basis) and (richer := richer_basis(basis, part)) != basis:
        effects = _compare(plain, sieve.on_basis(part, keys, richer), part, unit)
    solutions = (plain[key].summands[0].source.solution for key in keys)
    scores = (markov_scores(solution, rows, unit, clustered) for solution in solutions)
    return list(map(Evidence, *effects.T, scores))


def _compare(
    plain: Mapping[Estimand, Estimate], rich: Mapping[Estimand, Estimate], part: Sample, unit: float
) -> Floats:
    """Return each policy's change, its variance Σ((w₂ − w₁)e₂)², the gain and its variance."""

    def of_rows(chunk: Transitions, key: Estimand) -> list[float]:
        both = [each[key].summands[0].source.contribution(chunk) for each in (plain, rich)]
        residuals, weights = np.array([c.residual for c in both]), [c.weight[:, 0] for c in both]
        unexplained = np.maximum([1 - c.leverage() for c in both], LEAST_UNEXPLAINED)
        variance = np.sum(np.square((weights[1] - weights[0]) * residuals[1]) / unexplained[1])
        before, after = np.square(residuals / unit / unexplained.clip(min=0.7))
        return [variance, np.sum(before - after), np.sum(np.square(before - after))]

    def of_starts(key: Estimand) -> float:
        def squares(states: States) -> float:
            return float(np.sum((rich[key] - plain[key]).deviations(states) ** 2))

        return key.reference.total(squares) / key.reference.size**2 if key.reference.sampled else 0

    sums = part.total(lambda chunk: np.array([of_rows(chunk, key) for key in plain]))
    sums[:, 0] += list(map(of_starts, plain))
    return np.column_stack([[rich[key].value - plain[key].value for key in plain], sums])


def adequacy_findings(
    evidence: Mapping[str, Evidence], std_errors: Mapping[str, float], clustered: bool
) -> Iterator[Finding]:
    policies = len(evidence)
    coarse = [
        Finding("basis", name, found.change)
        for name, found in evidence.items()
        if found.doubts_basis(std_errors[name], BASIS_LEVEL / policies)
    ]
    yield from coarse
    first = " A coarse basis can cause this too, so mend that first." * bool(coarse)
    differ = (
        "The clustered standard errors allow for that, but not for any bias from it; baseline "
        "covariates in the state would."
        if clustered
        else 'Use cov_type="cluster", and add baseline covariates to the state.'
    )
    for name, found in evidence.items():
        if (p := found.scores.p_values()[0]) < SUBJECT_LEVEL / policies:
            yield Finding("subjects differ", name, p, differ + first, _p(p), not clustered)
    for name, found in evidence.items():
        if (p := found.scores.p_values()[1]) < MEMORY_LEVEL / policies:
            remedy = "Add lag() of the state, action or reward to the state."
            yield Finding("memory", name, p, remedy + first, _p(p))


def _p(value: float) -> dict[str, str]:
    return {"p": "p < 0.001" if value < 0.001 else f"p = {value:.3f}"}
