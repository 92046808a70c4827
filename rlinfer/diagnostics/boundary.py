"""A rule's own boundary in the automatic sieve.

The ideal weight jumps where a rule switches, and a smooth basis cannot follow it. So whatever Q
misses there is a bias of the first order, unless the basis can jump and bend at the same place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.design import Basis, Cells, Sample, States, Transitions
from rlinfer.design.basis.marginals import Line
from rlinfer.design.basis.sizing import profiles_of
from rlinfer.diagnostics.scores import Scores, residuals_of, rows_to_test
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.sandwich import HC2
from rlinfer.estimators.sieve_estimator import SieveEstimator
from rlinfer.estimators.variance import Joint
from rlinfer.finding import Finding
from rlinfer.policies import Policy
from rlinfer.policies.matrices import Tabled

# The chances that a healthy fit is enriched, for a jump and for a kink.
_JUMP_LEVEL, _KINK_LEVEL = 0.01, 0.005
# A smaller move than this share of the standard error costs no coverage.
_LEAST_CHANGE = 0.2
# Each side of the boundary needs so many of an action's rows for each added function.
_ROWS_FOR_A_FUNCTION = 10
_MOST_KINKS, _MOST_RULES = 3, 10


@dataclass(frozen=True)
class Region:
    """The policy's probability of one action, alone and times each of some `lines`."""

    policy: Policy
    action: int
    lines: tuple[Line, ...]

    @property
    def names(self) -> list[str]:
        chosen = f"[{self.policy.name}]"
        return [chosen, *(f"{chosen}:{line.names[0]}" for line in self.lines)]

    def __len__(self) -> int:
        return 1 + len(self.lines)

    def evaluate(self, states: States) -> Floats:
        lines = [np.ones((1, len(states))), *(line.evaluate(states) for line in self.lines)]
        return np.asarray(np.vstack(lines) * self.policy.probabilities(states)[:, self.action])


@dataclass(frozen=True)
class WithBoundaries:
    """The sieve, with each policy's boundary added where a test says that it matters."""

    sieve: SieveEstimator

    def estimate(self, sample: Sample, estimands: Sequence[Estimand]) -> list[Estimate]:
        pairs = zip(estimands, self.sieve.estimate(sample, estimands), strict=True)
        return [self._mended(sample, estimand, found) for estimand, found in pairs]

    def _mended(self, sample: Sample, estimand: Estimand, plain: Estimate) -> Estimate:
        basis = plain.fits[0].basis
        if not (isinstance(basis, Basis) and basis.formula and estimand.policy.is_stated):
            # No other check can tell that a matrix knows more than this basis does.
            if isinstance(estimand.policy, Tabled) and self._needed(sample, estimand, plain, basis):
                doubt = Finding("matrix beyond the basis", estimand.name)
                return replace(plain, findings=(*plain.findings, doubt))
            return plain
        richer = basis
        for rule in estimand.policy.rules_on(sample.space)[:_MOST_RULES]:
            richer = richer.adding(
                self._needed(sample, replace(estimand, policy=rule), plain, basis)
            )
        if richer == basis:
            return plain
        mended = self.sieve.on_basis(sample, [estimand], richer)[estimand]
        std_error = Joint.of([plain], sample, HC2()).sigma() / np.sqrt(len(sample))
        if abs(mended.value - plain.value) <= _LEAST_CHANGE * std_error:
            return plain
        remark = Finding("boundary", estimand.name, mended.value - plain.value, failed=False)
        return replace(mended, findings=(*plain.findings, remark))

    def _needed(
        self, sample: Sample, estimand: Estimand, plain: Estimate, basis: Basis | Cells
    ) -> dict[int, Region]:
        rows, policy = sample.gather(), estimand.policy
        regions = _regions(sample, policy)
        if not regions:
            return {}
        solutions = plain.solutions
        part = rows_to_test(sample, estimand.horizon)
        if len(rows) < len(sample) or part is not sample.gathered():
            rows, solutions = part.gather(), self.sieve.solutions(part, policy, basis)

        def terms(chunk: Transitions) -> Floats:
            each = ((r.evaluate(chunk.states)[:, chunk.current], a) for a, r in regions.items())
            return np.vstack([values * (chunk.action == action) for values, action in each])

        z = np.hstack([terms(chunk) for chunk in rows.chunks()])
        solution = solutions[0][1]
        scores = Scores.of(solution, rows, residuals_of(solution, rows, sample.census.spread), z)
        jumps = np.concatenate([np.arange(len(region)) == 0 for region in regions.values()])
        if scores.p_value(~jumps, given=jumps) < _KINK_LEVEL:
            return regions
        if scores.p_value(jumps) < _JUMP_LEVEL:
            return {action: replace(region, lines=()) for action, region in regions.items()}
        return {}


def _regions(sample: Sample, policy: Policy) -> dict[int, Region]:
    """Return the region of each action that has enough rows on both sides of its boundary."""
    if policy.inputs == () and len(policy.parts) == 1:
        return {}
    rows, read = sample.gather(), set(policy.named_inputs or sample.space.inputs)
    chances = np.concatenate(
        [policy.probabilities(c.states)[c.current, c.action] for c in rows.chunks()]
    )
    lines = tuple(
        profile.line()
        for key, profile in profiles_of(sample).items()
        if profile.variable.levels is None and read.intersection(key.inputs)
    )
    regions = {}
    for action in range(len(sample.space.actions)):
        own = chances[rows.action == action]
        above = int(np.sum(own > (own.min(initial=1) + own.max(initial=0)) / 2 + 1e-9))
        if functions := min(above, len(own) - above) // _ROWS_FOR_A_FUNCTION:
            regions[action] = Region(
                policy, action, lines * (len(lines) < min(functions, 1 + _MOST_KINKS))
            )
    return regions
