"""Score tests of terms that the model leaves out, and how far adding them would move a value.

A residual must be unrelated to whatever was known when its action was chosen. So for any such z,
Σz·e is a sum of martingale differences, once the estimated β is allowed for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from rlinfer.arrays import Bools, Floats
from rlinfer.design import Transitions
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
        chunks, main = list(rows.chunks()), solutions[0][1]

        def joined(function: Callable[[Transitions], Floats]) -> Floats:
            return np.concatenate([function(chunk) for chunk in chunks])

        e = joined(main.residuals) / unit
        e[np.abs(e) < 1e-9] = 0.0
        whole = e
        if main.equation.has_effects:
            parts = (
                scale * (joined(s.residuals) + joined(s.errors.lasting)[:, 0])
                for scale, s in solutions
            )
            whole = sum(parts, np.zeros(len(rows))) / unit
        z = candidates(whole, joined(lambda c: main.values(c.states)[c.current]) / unit)
        tested = _against_the_future(rows, z.tested) if main.equation.by_subject else z.tested
        tested = tested * rows.weight if np.ndim(rows.weight) else tested
        pieces = np.split(tested, np.cumsum(list(map(len, chunks)))[:-1], axis=1)
        gradient = sum(main.equation.D(c).T @ own.T for c, own in zip(chunks, pieces, strict=True))
        d = main.S.solve_transposed(gradient)
        adjusted = tested - joined(lambda chunk: main.equation.Z(chunk) @ d).T
        influence, variance, step = (
            adjusted * e,
            np.mean(np.square(e)),
            z.here - rows.discount * z.ahead,
        )
        return cls(
            total=tested @ whole if main.equation.by_subject else adjusted @ e,
            robust=influence @ influence.T,
            pooled=variance * adjusted @ adjusted.T,
            raw=variance * np.einsum("ij,ij->i", tested, tested),
            slope=adjusted @ step.T,
            pull=np.zeros(len(step)) if weights is None else unit * (z.start - step @ weights),
        )

    def scaled(self, factor: float) -> "Scores":
        return replace(self, pull=factor * self.pull)

    def p_value(self, chosen: Bools, given: Bools | None = None) -> float:
        """Test the `chosen` terms, beside those `given`.

        It is the larger of two p-values, since with rare rewards the robust covariance can be far
        too small.
        """
        given = np.zeros_like(chosen) if given is None else given
        p_values = []
        for covariance in (self.robust, self.pooled):
            both, alone = (self._chi_square(covariance, at) for at in (chosen | given, given))
            statistic, df = np.subtract(both, alone)
            p_values.append(special.chdtrc(df, max(statistic, 0)) if df > 0 else 1.0)
        return float(max(p_values))

    def excess(self, chosen: Bools, given: Bools) -> float:
        """Return how much the `chosen` terms add to chi-square, beyond twice their number."""
        both, alone = (self._chi_square(self.pooled, at) for at in (chosen | given, given))
        return both[0] - alone[0] - 2 * (both[1] - alone[1])

    def change(self, chosen: Bools) -> float:
        """Return how far the value would move if the `chosen` terms were added."""
        span = self._whitening(self.pooled, chosen)
        slope = span.T @ self.slope[np.ix_(chosen, chosen)] @ span
        return float(self.pull[chosen] @ span @ np.linalg.pinv(slope) @ span.T @ self.total[chosen])

    def _chi_square(self, covariance: Floats, chosen: Bools) -> tuple[float, int]:
        if (key := (id(covariance), chosen.tobytes())) not in self._known:
            standard = (
                self.total[chosen] @ self._whitening(covariance, chosen)
                if chosen.any()
                else np.zeros(0)
            )
            self._known[key] = float(standard @ standard), len(standard)
        return self._known[key]

    @cached_property
    def _known(self) -> dict[object, tuple[float, int]]:
        return {}

    def _whitening(self, covariance: Floats, chosen: Bools) -> Floats:
        """Leave out whatever the model holds already."""
        scale = 1 / np.sqrt(np.where(self.raw > 0, self.raw, np.inf))[chosen, None]
        variances, directions = np.linalg.eigh(covariance[chosen][:, chosen] * scale * scale.T)
        return np.asarray(
            scale * directions[:, variances > 1e-6] / np.sqrt(variances[variances > 1e-6])
        )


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
