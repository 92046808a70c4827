"""Score tests of terms that the model leaves out, and how far adding them would move a value.

A residual must be unrelated to whatever was known when its action was chosen. So for any such z,
Σz·e is a sum of martingale differences, once the estimated β is allowed for.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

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


# Candidates, or a function that makes them of e and V(X), in the unit of the test.
Proposal = Candidates | Callable[[Floats, Floats], Candidates]


@dataclass(frozen=True)
class Trial:
    """A fit and the terms to try in it. Their pull needs the `weights` of its estimate."""

    solutions: Scaled
    candidates: Proposal
    weights: Callable[[Transitions], Floats] | None = None

    def fitted(self, chunk: Transitions) -> Floats:
        """Return e, the same with any lasting effects left in, V(X) and w."""
        main, found = self.solutions[0][1], np.zeros((4, len(chunk)))
        found[0] = main.residuals(chunk)
        for scale, own in self.solutions if main.equation.has_effects else ():
            found[1] += scale * (own.residuals(chunk) + own.errors.lasting(chunk)[:, 0])
        if callable(self.candidates):
            found[2] = main.values(chunk.states).take(chunk.current)
        if self.weights is not None:
            found[3] = self.weights(chunk)
        return found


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
        cls, solutions: Scaled, rows: Transitions, unit: float, candidates: Proposal
    ) -> "Scores":
        """Score a fit on its own rows."""
        return cls.of_each([Trial(solutions, candidates)], rows, unit)[0]

    @staticmethod
    def of_each(trials: Sequence[Trial], rows: Transitions, unit: float) -> list["Scores"]:
        """Score several fits in the same three passes, so that they share each chunk's features."""
        fitted = zip(*([t.fitted(chunk) for t in trials] for chunk in rows.chunks()), strict=True)
        tests = [
            _Test(trial, rows, unit, *np.hstack(own))
            for trial, own in zip(trials, fitted, strict=True)
        ]
        gradients = add_up([test.gradient(*place) for test in tests] for place in _placed(rows))
        pairs = [(t, t.main.S.solve_transposed(g)) for t, g in zip(tests, gradients, strict=True)]
        return add_up([test.scores(d, *place) for test, d in pairs] for place in _placed(rows))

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


class _Test:
    """A trial's terms on all the rows, and the sums of one chunk, which lies `at` some of them."""

    def __init__(self, trial: Trial, rows: Transitions, unit: float, *fitted: Floats) -> None:
        self.main, self.unit, self.weights = trial.solutions[0][1], unit, fitted[3]
        e, whole, values = (each / unit for each in fitted[:3])
        e[np.abs(e) < 1e-9] = 0.0
        equation, z = self.main.equation, trial.candidates
        self.e, self.whole, self.variance = e, whole if equation.has_effects else e, e @ e / len(e)
        self.z = z = z(self.whole, values) if callable(z) else z
        tested = _against_the_future(rows, z.tested) if equation.by_subject else z.tested
        self.tested = tested * rows.weight if np.ndim(rows.weight) else tested

    def gradient(self, chunk: Transitions, at: slice) -> Floats:
        return self.main.equation.D(chunk).T @ np.ascontiguousarray(self.tested[:, at].T)

    def scores(self, d: Floats, chunk: Transitions, at: slice) -> Scores:
        equation, z, e, own = self.main.equation, self.z, self.e[at], self.tested[:, at]
        adjusted = own - (equation.Z(chunk) @ d).T
        influence, step = adjusted * e, z.here[:, at] - chunk.discount * z.ahead[:, at]
        return Scores(
            total=own @ self.whole[at] if equation.by_subject else adjusted @ e,
            robust=influence @ influence.T,
            pooled=self.variance * (adjusted @ adjusted.T),
            raw=self.variance * np.einsum("ij,ij->i", own, own),
            slope=adjusted @ step.T,
            pull=self.unit * (z.start * (at.start == 0) - step @ self.weights[at]),
        )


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
