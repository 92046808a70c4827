"""Score tests of terms that the model leaves out, and how far adding them would move a value.

A residual must be unrelated to whatever was known when its action was chosen. So for any such z,
Σz·e is a sum of martingale differences, once the estimated β is allowed for.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap

import numpy as np
from scipy import special

from rlinfer.arrays import Bools, Floats
from rlinfer.design import Horizon, Sample, Transitions, add_up
from rlinfer.design.table.groupings import run_firsts, run_lengths
from rlinfer.estimators.sieve import Solution

# A second test, with more in the model, overrules the first if it misses the level by this factor.
BENEFIT_OF_DOUBT = 3.0
Scaled = Sequence[tuple[float, Solution]]


@dataclass(frozen=True)
class Candidates:
    """Terms z that Q might lack, as rows: their values `here`, and under the policy `ahead` at X′.

    `tested` is what the residuals are multiplied by, and `start` the mean of z over the reference.
    """

    here: Floats
    ahead: Floats
    tested: Floats
    start: Floats


@dataclass(frozen=True)
class Scores:
    """Σz·e and its covariance. Those of separate blocks add up.

    `pooled` is the covariance if all residuals had one variance, and `raw` its diagonal before
    allowing for β. The terms' coefficients would be `slope`⁻¹·`total`, and each moves the value
    by its `pull`.
    """

    total: Floats
    robust: Floats
    pooled: Floats
    raw: Floats
    slope: Floats
    pull: Floats

    @classmethod
    def of(
        cls,
        solutions: Scaled,
        rows: Transitions,
        unit: float,
        candidates: Callable[[Floats, Floats], Candidates],
        weights: Floats | None = None,
    ) -> "Scores":
        """Score a fit on its own rows. `candidates` gets e and V(X), in this `unit`."""
        main = solutions[0][1]
        e, whole, values = np.hstack([_fitted(solutions, c) for c in rows.chunks()]) / unit
        e[np.abs(e) < 1e-9] = 0.0
        whole = whole if main.equation.has_effects else e
        z = candidates(whole, values)
        tested = _against_the_future(rows, z.tested) if main.equation.by_subject else z.tested
        tested = tested * rows.weight if np.ndim(rows.weight) else tested
        gradient = sum(
            main.equation.D(chunk).T @ np.ascontiguousarray(tested[:, at].T)
            for chunk, at in _placed(rows)
        )
        d, variance = main.S.solve_transposed(gradient), e @ e / len(e)

        def of_chunk(chunk: Transitions, at: slice) -> "Scores":
            own, step = tested[:, at], z.here[:, at] - chunk.discount * z.ahead[:, at]
            adjusted = own - (main.equation.Z(chunk) @ d).T
            influence = adjusted * e[at]
            return cls(
                total=own @ whole[at] if main.equation.by_subject else adjusted @ e[at],
                robust=influence @ influence.T,
                pooled=variance * (adjusted @ adjusted.T),
                raw=variance * np.einsum("ij,ij->i", own, own),
                slope=adjusted @ step.T,
                pull=np.zeros(len(step)) if weights is None else step @ weights[at],
            )

        found = add_up(starmap(of_chunk, _placed(rows)))
        return found if weights is None else replace(found, pull=unit * (z.start - found.pull))

    def scaled(self, factor: float) -> "Scores":
        return replace(self, pull=factor * self.pull)

    def p_value(self, chosen: Bools, given: Bools | None = None) -> float:
        """Test the `chosen` terms, beside those `given`.

        It is the larger of two p-values, since with rare rewards the robust covariance can be far
        too small.
        """
        p_values = []
        for covariance in (self.robust, self.pooled):
            statistic, df = self._gain(covariance, chosen, given)
            p_values.append(special.chdtrc(df, max(statistic, 0)) if df > 0 else 1.0)
        return float(max(p_values))

    def excess(self, chosen: Bools, given: Bools) -> float:
        """Return how much the `chosen` terms add to chi-square, beyond twice their number."""
        statistic, df = self._gain(self.pooled, chosen, given)
        return statistic - 2 * df

    def change(self, chosen: Bools) -> float:
        """Return how far the value would move if the `chosen` terms were added."""
        span = self._whitening(self.pooled, chosen)
        slope = span.T @ self.slope[np.ix_(chosen, chosen)] @ span
        return float(self.pull[chosen] @ span @ np.linalg.pinv(slope) @ span.T @ self.total[chosen])

    def _gain(self, covariance: Floats, chosen: Bools, given: Bools | None) -> tuple[float, int]:
        """Return what the `chosen` terms add to chi-square and to its degrees of freedom."""
        if given is None:
            return self._chi_square(covariance, chosen)
        both, alone = (self._chi_square(covariance, at) for at in (chosen | given, given))
        return both[0] - alone[0], both[1] - alone[1]

    def _chi_square(self, covariance: Floats, chosen: Bools) -> tuple[float, int]:
        if (key := (id(covariance), chosen.tobytes())) not in self._known:
            standard = self.total[chosen] @ self._whitening(covariance, chosen)
            self._known[key] = float(standard @ standard), len(standard)
        return self._known[key]

    @cached_property
    def _known(self) -> dict[object, tuple[float, int]]:
        return {}

    def _whitening(self, covariance: Floats, chosen: Bools) -> Floats:
        """Leave out whatever the model holds already."""
        scale = self._scale[chosen]
        variances, directions = np.linalg.eigh(covariance[chosen][:, chosen] * (scale * scale.T))
        first = variances.searchsorted(1e-6, "right")
        return np.asarray(scale * directions[:, first:] / np.sqrt(variances[first:]))

    @cached_property
    def _scale(self) -> Floats:
        return np.asarray(1 / np.sqrt(np.where(self.raw > 0, self.raw, np.inf))[:, None])


def rows_to_test(sample: Sample, horizon: Horizon) -> Sample:
    """Return the gathered rows, with the discount of the one equation that the tests need."""
    part, stand_in = sample.gathered(), horizon.stand_in
    if stand_in is horizon:
        return part
    return part.remembered(stand_in, lambda: stand_in.discounting(part))


def _placed(rows: Transitions) -> Iterator[tuple[Transitions, slice]]:
    """Yield each chunk with its place. None is held, so that its features go when it does."""
    stop = 0
    for chunk in rows.chunks():
        yield chunk, slice(stop, stop := stop + len(chunk))


def _fitted(solutions: Scaled, chunk: Transitions) -> Floats:
    """Return e, the same with any lasting effects left in, and V(X)."""
    main = solutions[0][1]
    whole = e = main.residuals(chunk)
    if main.equation.has_effects:
        each = (k * (s.residuals(chunk) + s.errors.lasting(chunk)[:, 0]) for k, s in solutions)
        whole = sum(each, np.zeros(len(chunk)))
    return np.array([e, whole, main.values(chunk.states)[chunk.current]])


def _against_the_future(rows: Transitions, z: Floats) -> Floats:
    """Return the terms whose score sets each residual against the mean of its subject's later ones.

    That removes the subject's effect, and unlike demeaning it never looks ahead in z.
    """
    first = run_firsts(rows.subject)
    earlier = np.arange(len(rows)) - first
    later = run_lengths(rows.subject) - earlier - 1

    def sums_so_far(values: Floats) -> Floats:
        before = np.cumsum(values, axis=1) - values
        return np.asarray(before - before[:, first])

    z = (z - sums_so_far(z) / np.maximum(earlier, 1)) * ((later > 0) & (earlier > 0))
    return np.asarray(z - sums_so_far(z / np.maximum(later, 1)))
