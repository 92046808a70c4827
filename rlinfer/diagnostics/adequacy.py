"""The checks that refit the model: is the basis rich enough, and is the state Markov?"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from rlinfer.arrays import Bools, Floats
from rlinfer.design import Basis, Cells, Sample, States, Transitions, add_up
from rlinfer.design.basis.richer import richer_basis
from rlinfer.diagnostics.markov import SUBJECT, Course, Suspects, subject_p
from rlinfer.diagnostics.scores import BENEFIT_OF_DOUBT, Scores, Trial, rows_to_test
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate, Fit
from rlinfer.estimators.sandwich import LEAST_UNEXPLAINED
from rlinfer.estimators.sieve_estimator import SieveEstimator
from rlinfer.finding import Finding

# The chance of a false alarm in one call, shared among its policies.
BASIS_LEVEL = 0.025
# A change that is small beside the standard error costs no coverage, however significant.
_LEAST_CHANGE = 0.5
# A change that comes with a clearly better fit needs only to be unlikely, not significant.
_SUGGESTIVE = 0.4
# Each policy's terms are held for all the rows, so only a few policies share the passes.
_SCORED_TOGETHER = 3


class _Later:
    """Scores that are computed only if they are asked for. Those of separate blocks add up."""

    def __init__(self, parts: Sequence[Callable[[], Scores]]) -> None:
        self.parts = parts

    def __add__(self, other: "_Later") -> "_Later":
        return _Later([*self.parts, *other.parts])

    @cached_property
    def scores(self) -> Scores:
        return add_up(part() for part in self.parts)


@dataclass(frozen=True)
class Evidence:
    """What a richer basis does, and the Markov scores.

    The value has a `change`, and the leave-one-out squared residuals fall by `gain`. `serial` holds
    Σψ² and the sum of the products of neighbouring ψ.
    """

    change: float
    variance: float
    gain: float
    gain_variance: float
    scores: Scores
    serial: Floats
    richer_scores: "_Later"
    suspects: Any = None

    def scaled(self, factor: float) -> "Evidence":
        change, variance = factor * self.change, factor**2 * self.variance
        return replace(self, change=change, variance=variance, scores=self.scores.scaled(factor))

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

    def rejects(self, chosen: Bools, given: Bools | None, level: float) -> bool:
        """Whether the terms are significant, and not merely standing in for a richer basis."""
        if self.scores.p_value(chosen, given) >= level:
            return False
        fits_no_better = self.gain <= 0
        return (
            fits_no_better
            or self.richer_scores.scores.p_value(chosen, given) < level * BENEFIT_OF_DOUBT
        )

    @cached_property
    def memory_p(self) -> float:
        return self.scores.p_value(self.suspects.last_step, given=self.suspects.among(SUBJECT))

    @property
    def markov_p(self) -> float:
        return min(2 * min(subject_p(self.scores), self.memory_p), 1.0)


def gather_evidence(
    estimates: Mapping[str, Estimate], sample: Sample, sieve: SieveEstimator, clustered: bool
) -> dict[str, Evidence]:
    """Check every sieve that the estimates rest on. Those on one sample and basis share passes."""
    unit, differenced = sample.census.spread, clustered and not sieve.absorption.subjects
    together: dict[tuple[Sample, int], list[Fit]] = {}
    for fit in (fit for estimate in estimates.values() for fit in estimate.fits):
        together.setdefault((fit.sample, id(fit.basis)), []).append(fit)
    found = {
        id(fit): evidence.scaled(fit.scale)
        for fits in together.values()
        for fit, evidence in zip(fits, _of_fits(fits, sieve, unit, differenced), strict=True)
    }
    checked = {name: item.fits for name, item in estimates.items() if item.fits}
    return {
        name: replace(
            add_up(found[id(fit)] for fit in fits),
            suspects=Suspects(fits[0].estimand, sample.space, differenced),
        )
        for name, fits in checked.items()
    }


def _of_fits(
    fits: Sequence[Fit], sieve: SieveEstimator, unit: float, differenced: bool
) -> list[Evidence]:
    """On a large sample, refit on a part of it."""
    sample, basis, keys = fits[0].sample, fits[0].basis, [fit.estimand for fit in fits]
    rows, plain = sample.gather(), {fit.estimand: fit.estimate for fit in fits}
    part = sample.gathered()
    if len(rows) < len(sample):
        basis = Cells.of(basis.variables, part) or basis if isinstance(basis, Cells) else basis
        plain = sieve.on_basis(part, keys, basis)
    effects: Floats = np.zeros((len(keys), 4))
    richer = richer_basis(basis, part, sieve.formula) if isinstance(basis, Basis) else basis
    known = {id(basis): plain}
    if richer != basis:
        known[id(richer)] = sieve.on_basis(part, keys, richer)
        effects = _compare(plain, known[id(richer)], part, unit)
    horizon, scale = keys[0].horizon, 1.0
    if (stand_in := horizon.stand_in) is not horizon:
        part, known = rows_to_test(sample, horizon), {}
        rows, scale = part.gather(), horizon.worth(sample) / stand_in.worth(part)
        keys = [replace(key, policy=key.policy.at(0), horizon=stand_in) for key in keys]
    course = Course(rows, sample.space)

    def fitted(on: Basis | Cells, key: Estimand) -> Estimate:
        if id(on) not in known:
            known[id(on)] = sieve.on_basis(part, keys, on)
        return known[id(on)][key]

    def scored(on: Basis | Cells, some: Sequence[Estimand]) -> list[Scores]:
        trials = [
            Trial(
                fitted(on, key).solutions,
                partial(Suspects(key, sample.space, differenced), course),
                partial(_weights, fitted(on, key)),
            )
            for key in some
        ]
        return [scores.scaled(scale) for scores in Scores.of_each(trials, rows, unit)]

    def evidence(key: Estimand, effect: Floats, scores: Scores) -> Evidence:
        later = _Later([lambda: scored(basis if richer == basis else richer, [key])[0]])
        change, variance, gain, gain_variance = effect
        serial = _serial(fitted(basis, key), rows, unit)
        return Evidence(change, variance, gain, gain_variance, scores, serial, later)

    found: list[Evidence] = []
    for at in range(0, len(keys), _SCORED_TOGETHER):
        some = keys[at : at + _SCORED_TOGETHER]
        found += map(evidence, some, effects[at:], scored(basis, some))
    return found


def _serial(estimate: Estimate, rows: Transitions, unit: float) -> Floats:
    main = estimate.solutions[0][1]
    psi = np.concatenate([_weights(estimate, c) * main.residuals(c) for c in rows.chunks()]) / unit
    return np.array([psi @ psi, (psi[1:] * rows.follows[1:]) @ psi[:-1]])


def _weights(estimate: Estimate, chunk: Transitions) -> Floats:
    return np.asarray(sum(s.scale * s.source.weights(chunk)[:, 0] for s in estimate.summands))


def _influences(estimate: Estimate, chunk: Transitions) -> Floats:
    each = [s.scale * s.source.contribution(chunk).influence[:, 0] for s in estimate.summands]
    return np.asarray(np.sum(each, axis=0))


def _compare(
    plain: Mapping[Estimand, Estimate], rich: Mapping[Estimand, Estimate], part: Sample, unit: float
) -> Floats:
    """Return each policy's change, its variance Σ((w₂ − w₁)e₂)², the gain and its variance.

    Where an influence is not one such product, the variance is Σ(ψ₂ − ψ₁)².
    """

    def of_rows(chunk: Transitions, key: Estimand) -> list[float]:
        both = [each[key].solutions[0][1] for each in (plain, rich)]
        residuals = np.array([solution.residuals(chunk) for solution in both])
        weights = [_weights(each[key], chunk) for each in (plain, rich)]
        unexplained = np.maximum([1 - s.leverage(chunk) for s in both], LEAST_UNEXPLAINED)
        change = (weights[1] - weights[0]) * residuals[1]
        if both[0].width > 1:
            change = _influences(rich[key] - plain[key], chunk)
        variance = np.sum(np.square(change) / unexplained[1])
        before, after = chunk.weight * np.square(residuals / unit / unexplained.clip(min=0.7))
        return [variance, np.sum(before - after), np.sum(np.square(before - after))]

    def of_starts(key: Estimand) -> float:
        def squares(states: States) -> float:
            return float(
                np.sum((states.weights * (rich[key] - plain[key]).deviations(states)) ** 2)
            )

        return key.reference.total(squares) / key.reference.mass**2 if key.reference.sampled else 0

    sums = part.total(lambda chunk: np.array([of_rows(chunk, key) for key in plain]))
    sums[:, 0] += list(map(of_starts, plain))
    return np.column_stack([[rich[key].value - plain[key].value for key in plain], sums])


def basis_findings(
    evidence: Mapping[str, Evidence], std_errors: Mapping[str, float]
) -> Iterator[Finding]:
    for name, found in evidence.items():
        if found.doubts_basis(std_errors[name], BASIS_LEVEL / len(evidence)):
            yield Finding("basis", name, found.change)
