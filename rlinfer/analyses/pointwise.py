"""Many estimates from the same value functions, such as the value at each of a million states.

In general they are estimated in batches, each of which takes a pass over the transitions. If the
fits are linear in a few coefficients, one pass for the covariance of those serves them all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from rlinfer.analyses.value_functions import Summands, subtracted
from rlinfer.arrays import Floats, Ints
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.states import CHUNK
from rlinfer.inference.covariance import ROUNDING, satterthwaite
from rlinfer.inference.event_weights import event_weights, weight_sums, weights_of
from rlinfer.inference.q_fit.value_function import LinearFit, ValueFunction, ValueSummary
from rlinfer.inference.sandwich import Sandwich
from rlinfer.inference.variance import spread_of

_PROBES = 128
# The number of pairs of a transition and an estimate, beyond which linear fits take the short way.
_MAX_EXACT_WORK = 20_000_000


class Targets(Protocol):
    """Some numbered summaries, which can be asked of any value function."""

    def __len__(self) -> int: ...

    def summary(self, fit: ValueFunction, chosen: Ints) -> ValueSummary:
        """Estimate the chosen ones."""

    def loadings(self, fit: LinearFit, chosen: Ints) -> tuple[Floats, Floats]:
        """Return their loadings on the coefficients, and their support."""


@dataclass(frozen=True)
class AtStates:
    """The value at each state, or Q there for an `action`; or its mean over each `run` of them."""

    states: States
    action: int | None = None
    run: int = 1

    def __len__(self) -> int:
        return len(self.states) // self.run

    def summary(self, fit: ValueFunction, chosen: Ints) -> ValueSummary:
        """Estimate the chosen ones."""
        states, mix = self._chosen(chosen)
        return fit.at(states, mix, self.action)

    def loadings(self, fit: LinearFit, chosen: Ints) -> tuple[Floats, Floats]:
        """Return their loadings on the coefficients, and their support."""
        states, mix = self._chosen(chosen)
        return fit.loadings(states, mix, self.action)

    def _chosen(self, chosen: Ints) -> tuple[States, Floats | None]:
        if self.run == 1:
            return self.states.take(chosen), None
        rows = (self.run * chosen[:, None] + np.arange(self.run)).ravel()
        means = np.eye(len(chosen)).repeat(self.run, axis=0) / self.run
        return self.states.take(rows), means


@dataclass(frozen=True)
class Coefficients:
    """Each of the `count` coefficients of a linear fit."""

    count: int

    def __len__(self) -> int:
        return self.count

    def summary(self, fit: ValueFunction, chosen: Ints) -> ValueSummary:
        """Estimate the chosen ones."""
        assert fit.linear is not None
        return fit.linear.functional(self.loadings(fit.linear, chosen)[0])

    def loadings(self, fit: LinearFit, chosen: Ints) -> tuple[Floats, Floats]:
        """Return their columns of the identity, and full support."""
        return 1.0 * np.equal.outer(np.arange(len(fit.beta)), chosen), np.ones(len(chosen))


@dataclass(frozen=True)
class Pointwise:
    """Each target's results. `terms` has a column for each summand, and adds up to `estimate`."""

    estimate: Floats
    std_error: Floats
    df: Floats
    support: Floats
    terms: Floats


def pointwise(
    summands: Summands, targets: Targets, sample: Sample, sandwich: Sandwich
) -> Pointwise:
    """Estimate each target of a scaled sum of value functions, with its standard error.

    Exact degrees of freedom take work for every pair of a transition and a target. Where that is
    too much they are computed at a few, and interpolated along the standard error.
    """

    def exactly(own: Summands) -> tuple[Floats, Floats]:
        found = spread_of([own], sample, sandwich, _even_powers)
        df = satterthwaite(found.rows, found.units, found.count, found.inflation)
        return found.rows[0] + found.inflation * found.units[0], df

    count = len(targets)
    variance, df, support = np.zeros((3, count))
    terms = np.zeros((count, len(summands)))
    fits = _small_linear_fits(summands) if _is_much_work(count, sample) else None
    if fits is None:
        for chosen in _batches(count, _batch_size(summands)):
            own = _about(summands, targets, chosen)
            terms[chosen] = np.transpose([item.known_summary.value for item in own])
            support[chosen] = np.min([item.known_summary.support() for item in own], axis=0)
            variance[chosen], df[chosen] = exactly(own)
    else:
        covariance = _covariance(_about_coefficients(summands, fits), sample, sandwich)
        for chosen in _batches(count, CHUNK):
            loadings, supports = zip(*(targets.loadings(fit, chosen) for fit in fits), strict=True)
            values = [u.T @ fit.beta for fit, u in zip(fits, loadings, strict=True)]
            terms[chosen] = np.transpose(values)
            support[chosen] = np.min(supports, axis=0)
            variance[chosen] = _quadratic_forms(covariance, np.vstack(loadings)).clip(min=0)
        probes = _probes(variance)
        noise = 1 / exactly(_about(summands, targets, probes))[1]
        df = 1 / np.maximum(np.interp(variance, variance[probes], noise), 1e-12)
    terms *= [summand.scale for summand in summands]
    unit = sample.summary.unit
    estimate = terms.sum(axis=1)
    variance[variance <= (ROUNDING * unit) ** 2] = 0.0
    estimate[(variance == 0) & (np.abs(estimate) <= 1_000 * ROUNDING * unit)] = 0.0
    return Pointwise(estimate, np.sqrt(variance), df, support, terms)


def variance_between_folds(summands: Summands, by_fold: Sequence[AtStates]) -> Floats | float:
    """Return how far the folds' trees disagree at each target, given the targets as each sees them.

    A mean over many states averages the trees' own errors away, but a single state keeps them.
    """
    if not by_fold:
        return 0.0
    values = np.zeros((len(by_fold), len(by_fold[0])))
    for own, targets in zip(values, by_fold, strict=True):
        for summand in summands:
            fit = summand.fit.linear
            assert fit is not None
            for chosen in _batches(len(targets), CHUNK // targets.run**2 + 1):
                own[chosen] += summand.scale * (targets.loadings(fit, chosen)[0].T @ fit.beta)
    return np.asarray(values.var(axis=0))


def covariance_of(
    summands: Summands, targets: Targets, sample: Sample, sandwich: Sandwich
) -> Floats:
    """Return the covariance matrix of all the targets."""
    every = np.arange(len(targets))
    fits = _small_linear_fits(summands)
    if fits is None or len(targets) <= sum(len(fit.beta) for fit in fits):
        return _covariance(_about(summands, targets, every), sample, sandwich)
    loadings = np.vstack([targets.loadings(fit, every)[0] for fit in fits])
    covariance = _covariance(_about_coefficients(summands, fits), sample, sandwich)
    return np.asarray(loadings.T @ covariance @ loadings)


def pointwise_event_weights(sides: Sequence[Summands], targets: Targets, sample: Sample) -> Floats:
    """Return the `event_weights` of each target of one value, or of a difference of two.

    Where that is too much work they are computed at a few, and interpolated along Σw².
    """

    def exactly(chosen: Ints) -> Floats:
        own = [_about(summands, targets, chosen) for summands in sides]
        return event_weights(sample.total(partial(_weight_sums, own)))

    count = len(targets)
    if not count:
        return np.zeros((0, 2, 2))
    summands = subtracted(sides)
    fits = _small_linear_fits(summands) if _is_much_work(count, sample) else None
    if fits is None:
        return np.vstack([exactly(chosen) for chosen in _batches(count, _batch_size(summands))])
    gram = sample.total(partial(_weight_products, _about_coefficients(summands, fits)))
    squares = np.zeros(count)
    for chosen in _batches(count, CHUNK):
        loadings = np.vstack([targets.loadings(fit, chosen)[0] for fit in fits])
        squares[chosen] = _quadratic_forms(gram, loadings)
    probes = _probes(squares)
    known = exactly(probes).reshape(_PROBES, -1)
    found = [np.interp(squares, squares[probes], column) for column in known.T]
    return np.column_stack(found).reshape(count, 2, 2)


def _small_linear_fits(summands: Summands) -> list[LinearFit] | None:
    """Return each summand's fit, if all have coefficients few enough for a covariance matrix."""
    fits = [summand.fit.linear for summand in summands]
    small = [fit for fit in fits if fit is not None and not fit.is_tabular]
    return small if len(small) == len(fits) else None


def _is_much_work(count: int, sample: Sample) -> bool:
    return count > _PROBES and count * len(sample) > _MAX_EXACT_WORK


def _batch_size(summands: Summands) -> int:
    return min(summand.fit.batch_size for summand in summands)


def _batches(count: int, size: int) -> list[Ints]:
    return np.array_split(np.arange(count), math.ceil(count / size)) if count else []


def _probes(sizes: Floats) -> Ints:
    """Choose a few of the targets, evenly spread in rank."""
    ranks = np.linspace(0, len(sizes) - 1, _PROBES).astype(int)
    return np.argsort(sizes).take(ranks)


def _about(summands: Summands, targets: Targets, chosen: Ints) -> Summands:
    """Return the summands of the chosen targets."""
    return [summand.about(targets.summary(summand.fit, chosen)) for summand in summands]


def _about_coefficients(summands: Summands, fits: Sequence[LinearFit]) -> Summands:
    """Return summands with one column for every coefficient of every fit."""
    ends = np.cumsum([len(fit.beta) for fit in fits])
    identities = np.split(np.eye(ends[-1]), ends[:-1])
    each = zip(summands, fits, identities, strict=True)
    return [summand.about(fit.functional(u)) for summand, fit, u in each]


def _covariance(summands: Summands, sample: Sample, sandwich: Sandwich) -> Floats:
    found = spread_of([summands], sample, sandwich, lambda psi: psi.T @ psi)
    return np.asarray(found.rows + found.inflation * found.units)


def _quadratic_forms(matrix: Floats, columns: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", matrix @ columns, columns))


def _weight_sums(sides: Sequence[Summands], chunk: Transitions) -> Floats:
    second = weights_of(sides[1], chunk) if len(sides) == 2 else None
    return weight_sums(weights_of(sides[0], chunk), second)


def _weight_products(summands: Summands, chunk: Transitions) -> Floats:
    weights = weights_of(summands, chunk)
    return weights.T @ weights


def _even_powers(influence: Floats) -> Floats:
    squared = np.square(influence)
    return np.array([squared.sum(axis=0), np.einsum("ij,ij->j", squared, squared)])
