"""Many estimates from one value function, such as its value at each of a million states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.design import Cells, Sample
from rlinfer.design.table.states import CHUNK
from rlinfer.estimators.covariance import ROUNDING, satterthwaite
from rlinfer.estimators.equation import Loadings
from rlinfer.estimators.estimate import Summand
from rlinfer.estimators.sandwich import Sandwich
from rlinfer.estimators.sieve import Solution
from rlinfer.estimators.variance import Spread, spread_of

_BATCH = 512
_PROBES = 128
_MOST_EXACT_WORK = 20_000_000
Loader = Callable[[Solution, Ints], Loadings]


@dataclass(frozen=True)
class Pointwise:
    estimate: Floats
    std_error: Floats
    df: Floats
    support: Floats


def on_cells(summands: Sequence[Summand]) -> bool:
    return any(isinstance(s.source.solution.equation.features.basis, Cells) for s in summands)


def covariance_of(
    summands: Sequence[Summand], sample: Sample, sandwich: Sandwich, columns: Sequence[Any]
) -> Floats:
    """Return the covariance of the functionals with these loadings, on each summand's solution."""
    if on_cells(summands) or columns[0].shape[1] <= sum(len(u) for u in columns):
        found = _spread(summands, sample, sandwich, columns, lambda psi: psi.T @ psi)
        return np.asarray(found.rows + found.inflation * found.units)
    stacked = np.vstack(columns)
    return np.asarray(stacked.T @ _of_coefficients(summands, sample, sandwich) @ stacked)


def pointwise(
    summands: Sequence[Summand], sample: Sample, sandwich: Sandwich, count: int, load: Loader
) -> Pointwise:
    """Infer `count` linear functionals; `load` gives a solution's loadings for some of them.

    Exact degrees of freedom take work for every pair of a transition and a functional. Where
    that is too much they are computed at a few, and interpolated along the standard error.
    """
    solutions: list[Solution] = [summand.source.solution for summand in summands]

    def exactly(columns: Sequence[Floats]) -> tuple[Floats, Floats]:
        found = _spread(summands, sample, sandwich, columns, _even_powers)
        df = satterthwaite(found.rows, found.units, found.count, found.inflation)
        return found.rows[0] + found.inflation * found.units[0], df

    exact = on_cells(summands) or count <= _PROBES or count * len(sample) <= _MOST_EXACT_WORK
    if not exact:
        covariance = _of_coefficients(summands, sample, sandwich)
    estimate, variance, df, support = np.zeros((4, count))
    batch = _BATCH // max(solution.width for solution in solutions)
    for start in range(0, count, step := batch if exact else CHUNK):
        chosen = np.arange(start, min(start + step, count))
        pairs = [(solution, load(solution, chosen)) for solution in solutions]
        values = [u.full.T @ solution.beta for solution, u in pairs]
        estimate[chosen] = np.array([summand.scale for summand in summands]) @ values
        support[chosen] = np.min([solution.support(u) for solution, u in pairs], axis=0)
        columns = [u.full for _, u in pairs]
        if exact:
            variance[chosen], df[chosen] = exactly(columns)
        else:
            stacked = np.vstack(columns)
            variance[chosen] = np.einsum("ij,ij->j", covariance @ stacked, stacked).clip(min=0)
    if not exact:
        probes = np.argsort(variance)[np.linspace(0, count - 1, _PROBES).astype(int)]
        noise = 1 / exactly([load(solution, probes).full for solution in solutions])[1]
        df = 1 / np.maximum(np.interp(variance, variance[probes], noise), 1e-12)
    unit = sample.census.unit
    variance[variance <= (ROUNDING * unit) ** 2] = 0.0
    estimate[(variance == 0) & (np.abs(estimate) <= 1_000 * ROUNDING * unit)] = 0.0
    return Pointwise(estimate, np.sqrt(variance), df, support)


def _spread(
    summands: Sequence[Summand],
    sample: Sample,
    sandwich: Sandwich,
    columns: Sequence[Floats],
    summarise: Callable[[Floats], Floats],
) -> Spread:
    pairs = zip(summands, columns, strict=True)
    moved = [replace(item, source=item.source.solution.functional(u)) for item, u in pairs]
    return spread_of([moved], sample, sandwich, summarise)


def _of_coefficients(summands: Sequence[Summand], sample: Sample, sandwich: Sandwich) -> Floats:
    ends = np.cumsum([len(summand.source.solution.beta) for summand in summands])
    return covariance_of(summands, sample, sandwich, np.split(np.eye(ends[-1]), ends[:-1]))


def _even_powers(influence: Floats) -> Floats:
    squared = np.square(influence)
    return np.array([squared.sum(axis=0), np.einsum("ij,ij->j", squared, squared)])
