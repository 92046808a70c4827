"""The sieve as an `Estimator`: choosing the basis, and smoothing it where that is needed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import numpy as np

from rlinfer.arrays import Bools
from rlinfer.design import Discounted, Formula, Sample, Transitions
from rlinfer.design.basis import EXPONENT, Basis, Cells, build_basis
from rlinfer.design.basis.automatic import MOST_DF
from rlinfer.design.basis.sizing import MOST_SMOOTHED, describe, smoothed_basis
from rlinfer.design.basis.smoothing import Smoothing
from rlinfer.design.horizons import Average, Finite, OneDecision, Staged, UntilEnd
from rlinfer.errors import RLInferError
from rlinfer.estimators.equation import Equation, equations
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate, Fit
from rlinfer.estimators.finite_horizon import ByStage, Recursion
from rlinfer.estimators.long_run import Gain, UntilTheEnd
from rlinfer.estimators.panel.equation import panel_equations
from rlinfer.estimators.panel.model import Panel
from rlinfer.estimators.sieve import Solution, average
from rlinfer.finding import Finding
from rlinfer.policies import Policy

# How each kind of horizon turns the moments into coefficients and weights.
SOLUTIONS: dict[type, type[Solution]] = {
    Discounted: Solution,
    OneDecision: Solution,
    Finite: Recursion,
    Staged: ByStage,
    UntilEnd: UntilTheEnd,
    Average: Gain,
}
# A learned penalty under which the equation is unstable is raised by this factor, up to the limit.
_HEAVIER, _HEAVIEST = 4.0, 64.0
# With a trace, one variable has at most N to this power of functions, but never fewer than so many.
_TRACED_EXPONENT = 1 / 4
_LEAST_FINEST = 5


@dataclass(frozen=True, eq=False)
class SieveEstimator:
    """A `penalty` of None smooths only where the automatic sieve is unsound."""

    formula: Formula
    exponent: float = EXPONENT
    ridge: float = 0.0
    panel: Panel = field(default_factory=Panel)
    penalty: float | str | None = None

    def basis(self, sample: Sample) -> Basis | Cells:
        key = id(self.formula), self.exponent, self.penalty, self._finest(sample)
        return sample.remembered(key, partial(self._basis, sample))

    def steadier(self, basis: Basis | Cells, sample: Sample) -> Basis | None:
        """Return what to try where a basis is unstable, unless the call has ruled that out."""
        if isinstance(basis, Cells) or basis.stages:
            return None
        if (smoothing := basis.smoothing) is not None:
            may_rise = smoothing.is_learned and smoothing.strength < _HEAVIEST
            return replace(basis, smoothing=smoothing.times(_HEAVIER)) if may_rise else None
        if basis.formula is None or self.penalty is not None:
            return None
        return smoothed_basis(self.formula, sample, self.exponent, Smoothing())

    def estimate(
        self, sample: Sample, estimands: Sequence[Estimand], basis: Basis | Cells | None = None
    ) -> list[Estimate]:
        """Estimate on the sample's own basis, or on the one given."""
        basis = self.basis(sample) if basis is None else basis
        found = self.on_basis(sample, estimands, basis)
        if isinstance(basis, Basis) and (basis.formula or basis.smoothing):
            unstable = _unstable(found, sample)
            if unstable and (steadier := self.steadier(basis, sample)) is not None:
                facts = {"basis": describe(steadier)}
                again = self.estimate(sample, unstable, steadier)
                for key, estimate in zip(unstable, again, strict=True):
                    remark = Finding("unstable", key.name, facts=facts, failed=False)
                    found[key] = replace(estimate, findings=() if basis.smoothing else (remark,))
        return [found[key] for key in estimands]

    def on_basis(
        self, sample: Sample, estimands: Sequence[Estimand], basis: Basis | Cells
    ) -> dict[Estimand, Estimate]:
        """Make one pass over the transitions for all the estimands, and one over each reference."""
        kinds = {key: SOLUTIONS[type(key.horizon)] for key in estimands}
        policies = list(dict.fromkeys(rule for k, kind in kinds.items() for rule in kind.rules(k)))
        for key, kind in kinds.items():
            basis = kind.suited(basis, sample, key)
        steps = [key.horizon.steps or 0 for key, kind in kinds.items() if kind is Recursion]
        lags = self.panel.lags(max(steps)) if steps else None
        found: dict[Estimand, Estimate] = {}
        for scale, each in self._equations(sample, policies, basis, lags):
            of_policy = dict(zip(policies, each, strict=True))
            for reference in dict.fromkeys(key.reference for key in estimands):
                keys = [key for key in estimands if key.reference is reference]
                solved = [kinds[key].of(key, of_policy) for key in keys]
                for key, part in zip(keys, average(solved, reference), strict=True):
                    found[key] = found[key] + scale * part if key in found else scale * part
        return {k: replace(found[k], fits=(Fit(k, found[k], sample, basis),)) for k in estimands}

    def solutions(
        self, sample: Sample, policy: Policy, basis: Basis | Cells
    ) -> list[tuple[float, Solution]]:
        """Return the solutions whose scaled sum is a policy's discounted Q-function."""
        return [(scale, Solution(e)) for scale, (e,) in self._equations(sample, [policy], basis)]

    def _basis(self, sample: Sample) -> Basis | Cells:
        if self.penalty:
            return self._smoothed_as_asked(sample, self.penalty)
        plain = build_basis(self.formula, sample, self.exponent, self._finest(sample))
        if isinstance(plain, Basis) and plain.lacks_pairs:
            # The rows cannot bear every pair of variables, but with a penalty they need not.
            smoothed = self.steadier(plain, sample)
            if smoothed is not None and len(smoothed.pooled) > max(map(len, plain.by_action)):
                return smoothed
        return plain

    def _smoothed_as_asked(self, sample: Sample, penalty: float | str) -> Basis:
        if sample.space.stages:
            raise RLInferError(
                "`penalty` does not go with stationary=False, where each stage has a basis of its "
                "own. Leave it out."
            )
        smoothing = Smoothing.asked(penalty, len(sample.space.actions))
        if basis := smoothed_basis(self.formula, sample, self.exponent, smoothing):
            return basis
        raise RLInferError(
            f"Smoothing takes at most {MOST_SMOOTHED:,} functions for all the actions together, "
            "and this state needs more. Leave `penalty` out, lower `df`, or group rare levels."
        )

    def _equations(
        self,
        sample: Sample,
        policies: Sequence[Policy],
        basis: Basis | Cells,
        lags: int | None = None,
    ) -> Iterator[tuple[float, Sequence[Equation]]]:
        pooled = equations(sample, basis, policies, self.ridge, self.panel.predictors)
        return panel_equations(sample, pooled, self.panel, lags)

    def _finest(self, sample: Sample) -> int:
        """Return the most functions of one variable. Rows that share their rewards through the
        trace hold less news than separate ones, and bear fewer knots."""
        if not self.panel.decay:
            return MOST_DF
        exponent = _TRACED_EXPONENT * self.exponent / EXPONENT
        return int(np.clip(round(len(sample) ** exponent), _LEAST_FINEST, MOST_DF))


def _unstable(found: Mapping[Estimand, Estimate], sample: Sample) -> list[Estimand]:
    """List those with a leverage that is not near [0, 1], where those of least squares lie.

    Such a leverage marks a corner of the state whose few rows lead only to each other. S is
    then nearly singular, and a handful of rows can multiply the standard error.
    """
    solutions = {key: item.solutions[0][1] for key, item in found.items() if key.horizon.gamma}

    def are_wild(chunk: Transitions) -> Bools:
        return ~np.array([abs(s.feedback(chunk) - 0.5).max() <= 1 for s in solutions.values()])

    return list(compress(solutions, sample.gathered().total(are_wild))) if solutions else []
