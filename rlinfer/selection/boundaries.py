"""A rule's own boundary in the automatic sieve.

The Riesz representer jumps where a rule switches, and a smooth basis cannot follow it. So
whatever Q misses there is a bias of the first order, unless the basis can jump there too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis.doses.planner import dose_profiles
from rlinfer.basis.variables.marginals import Line
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.transitions import by_chunk
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.sieve import (
    ScoreTest,
    SieveEstimator,
    residuals_of,
    rows_to_test,
    solution_of,
)
from rlinfer.finding import Finding
from rlinfer.inference.estimate import Estimate
from rlinfer.policies import Policy
from rlinfer.policies.jumps import jumps_of
from rlinfer.policies.tabled import Tabled

# The chance that a healthy fit is enriched.
_JUMP_LEVEL = 0.01
# Each side of the boundary needs so many of an action's rows.
_ROWS_FOR_A_SIDE = 10
_MAX_RULES = 10


@dataclass(frozen=True)
class Region:
    """A term of the basis that jumps where a policy does: its probability of one action.

    The slope in each of the `doses` may jump there too.
    """

    policy: Policy
    action: int
    doses: tuple[Line, ...] = ()

    @property
    def names(self) -> list[str]:
        """The names of its coefficients."""
        name = f"[{self.policy.name}]"
        return [name, *(f"{name}:{line.names[0]}" for line in self.doses)]

    def __len__(self) -> int:
        return 1 + len(self.doses)

    def evaluate(self, states: States) -> Floats:
        """Return the probability in each state, and its products with the doses, as rows."""
        chance = self.policy.probabilities(states)[None, :, self.action]
        return np.vstack([chance, *(chance * line.evaluate(states) for line in self.doses)])


@dataclass(frozen=True)
class WithBoundaries:
    """The sieve, with each policy's boundary added where a test says that it matters."""

    sieve: SieveEstimator

    def estimate(self, sample: Sample, estimands: Sequence[Estimand]) -> list[Estimate]:
        """Estimate on the sieve's basis, and again for each policy that needs its boundary."""
        pairs = zip(estimands, self.sieve.estimate(sample, estimands), strict=True)
        return [self._with_boundary(sample, estimand, found) for estimand, found in pairs]

    def _with_boundary(self, sample: Sample, estimand: Estimand, smooth: Estimate) -> Estimate:
        basis = smooth.fits[0].basis
        if basis.is_table or not (basis.formula and estimand.policy.is_stated):
            # No other check can tell that a matrix knows more than this basis does.
            is_matrix = isinstance(estimand.policy, Tabled)
            regions = _regions(sample, estimand.policy) if is_matrix else {}
            if self._matters(regions, sample, estimand, smooth):
                doubt = Finding("matrix beyond the basis", estimand.name)
                return replace(smooth, findings=(*smooth.findings, doubt))
            return smooth

        richer = basis
        for rule in estimand.policy.rules_on(sample.space)[:_MAX_RULES]:
            for regions in _boundaries(sample, rule):
                if self._matters(regions, sample, replace(estimand, policy=rule), smooth):
                    richer = richer.adding(regions)
        if richer == basis:
            return smooth
        jumping = self.sieve.on_basis(sample, [estimand], richer, of_behavior=basis)[estimand]
        remark = Finding("boundary", estimand.name, jumping.value - smooth.value, failed=False)
        return replace(jumping, findings=(*smooth.findings, remark))

    def _matters(
        self, regions: Mapping[int, Region], sample: Sample, estimand: Estimand, smooth: Estimate
    ) -> bool:
        """Tell whether a score test wants these terms, of which each action may have one."""
        if not regions:
            return False
        rows = sample.gather()
        solution = solution_of(smooth)
        part = rows_to_test(sample, estimand.horizon)
        if len(rows) < len(sample) or part is not sample.gathered():
            rows = part.gather()
            _, solution = self.sieve.solutions(part, estimand.policy, smooth.fits[0].basis)[0]

        def terms_of(chunk: Transitions) -> Floats:
            each = [
                region.evaluate(chunk.states)[:, chunk.current] * (chunk.action == action)
                for action, region in regions.items()
            ]
            return np.vstack(each)

        terms = np.hstack([terms_of(chunk) for chunk in rows.chunks()])
        residuals = residuals_of(solution, rows, sample.summary.spread)
        test = ScoreTest.of(solution, rows, residuals, terms)
        return test.p_value(np.ones(len(terms), dtype=bool)) < _JUMP_LEVEL


def _boundaries(sample: Sample, rule: Policy) -> list[dict[int, Region]]:
    """List a rule's boundaries: its own, or one for each condition if it reads the natural action.

    Q is a function of the state and of the action that is taken, so no term may read the other.
    """
    if not (rule.reads_natural or sample.space.actions.doses):
        return [_regions(sample, rule)]
    return [_regions(sample, jump, holds=1) for jump in jumps_of(rule)[:_MAX_RULES]]


def _regions(sample: Sample, policy: Policy, holds: int | None = None) -> dict[int, Region]:
    """Return the region of each action that has enough rows on both sides of its boundary.

    If the `policy` is a condition, every action's region is where it gives the answer `holds`.
    """
    if policy.inputs == () and len(policy.parts) == 1:
        return {}
    rows = sample.gather()

    def chance_of(chunk: Transitions) -> Floats:
        answer = chunk.action if holds is None else holds
        return np.asarray(policy.probabilities(chunk.states)[chunk.current, answer])

    chances = by_chunk(rows, chance_of)
    doses = tuple(profile.line() for profile in dose_profiles(sample))
    regions = {}
    for action in range(len(sample.space.actions)):
        own = chances[rows.action == action]
        middle = (own.min(initial=1) + own.max(initial=0)) / 2
        above = int(np.sum(own > middle + 1e-9))
        if min(above, len(own) - above) >= _ROWS_FOR_A_SIDE:
            regions[action] = Region(policy, action if holds is None else holds, doses)
    return regions
