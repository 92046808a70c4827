"""The sieve as an `Estimator`: choosing the basis, and a smaller one where it is unstable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rlinfer.design import Discounted, Formula, Sample
from rlinfer.design.basis import EXPONENT, Basis, Cells, build_basis
from rlinfer.design.basis.sizing import describe, smaller_basis
from rlinfer.estimators.equation import equations
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate, Fit
from rlinfer.estimators.sieve import Solution, average
from rlinfer.finding import Finding

# How each kind of horizon turns the moments into coefficients and weights.
SOLUTIONS: dict[type, type[Solution]] = {Discounted: Solution}


@dataclass(frozen=True, eq=False)
class SieveEstimator:
    formula: Formula
    exponent: float = EXPONENT
    ridge: float = 0.0

    def basis(self, sample: Sample) -> Basis | Cells:
        return sample.remembered(self, lambda: build_basis(self.formula, sample, self.exponent))

    def estimate(
        self, sample: Sample, estimands: Sequence[Estimand], basis: Basis | Cells | None = None
    ) -> list[Estimate]:
        """Estimate on the sample's own basis, or on the one given."""
        basis = self.basis(sample) if basis is None else basis
        found = self.on_basis(sample, estimands, basis)
        if isinstance(basis, Basis) and basis.formula is not None:
            unstable = [key for key in estimands if not _is_stable(key, found[key], sample)]
            if unstable and (smaller := smaller_basis(basis, sample)) is not None:
                facts = {"basis": describe(smaller)}
                for key, again in zip(
                    unstable, self.estimate(sample, unstable, smaller), strict=True
                ):
                    remark = Finding("smaller basis", key.name, facts=facts, failed=False)
                    found[key] = replace(again, findings=again.findings or (remark,))
        return [found[key] for key in estimands]

    def on_basis(
        self, sample: Sample, estimands: Sequence[Estimand], basis: Basis | Cells
    ) -> dict[Estimand, Estimate]:
        """Make one pass over the transitions for all the estimands, and one over each reference."""
        policies = list(dict.fromkeys(key.policy for key in estimands))
        of_policy = dict(zip(policies, equations(sample, basis, policies, self.ridge), strict=True))
        found: dict[Estimand, Estimate] = {}
        for reference in dict.fromkeys(key.reference for key in estimands):
            keys = [key for key in estimands if key.reference is reference]
            solutions = [SOLUTIONS[type(k.horizon)](of_policy[k.policy], k.reward) for k in keys]
            for key, estimate in zip(keys, average(solutions, reference), strict=True):
                found[key] = replace(estimate, fits=(Fit(key, estimate, sample, basis),))
        return found


def _is_stable(estimand: Estimand, estimate: Estimate, sample: Sample) -> bool:
    """Whether every leverage is near [0, 1], where those of least squares lie.

    One that is not marks a corner of the state whose few rows lead only to each other. S is
    then nearly singular, and a handful of rows can multiply the standard error.
    """
    leverages = map(estimate.summands[0].source.solution.leverage, sample.gather().chunks())
    return estimand.horizon.gamma == 0 or all(abs(h - 0.5).max() <= 1 for h in leverages)
