"""The sieve as an `Estimator`: least-squares temporal differences (LSTD) on a given basis.

Nothing here depends on how a fit turns out. The choices that do, such as a penalty for an
unstable fit, are made in `rlinfer.selection`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add

from rlinfer.basis import EXPONENT, Basis, build_basis
from rlinfer.basis.automatic import MAX_DF
from rlinfer.bellman.predictors import rewards_alone
from rlinfer.data import Sample, States, StateSpace
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.horizons import Average, Discounted, Episodic, Finite, OneDecision, Staged
from rlinfer.estimators.sieve.departures import Departure
from rlinfer.estimators.sieve.equation import PooledMoments, keeps_table
from rlinfer.estimators.sieve.horizons.finite import FiniteHorizonQ, StagedQ
from rlinfer.estimators.sieve.horizons.long_run import AverageReward, EpisodicQ
from rlinfer.estimators.sieve.panel.equation import panel_equations
from rlinfer.estimators.sieve.panel.model import Panel
from rlinfer.estimators.sieve.solution import DiscountedQ, SieveQ, average
from rlinfer.formula import Formula
from rlinfer.inference.estimate import Estimate, Fit
from rlinfer.policies import Policy

# How each kind of horizon turns the moments into coefficients and weights.
SOLUTIONS: dict[type, type[SieveQ]] = {
    Discounted: DiscountedQ,
    OneDecision: DiscountedQ,
    Finite: FiniteHorizonQ,
    Staged: StagedQ,
    Episodic: EpisodicQ,
    Average: AverageReward,
}
# The solutions whose scaled sum is one Q-function. The jackknife has two, and any other fit one.
ScaledSolutions = list[tuple[float, SieveQ]]


@dataclass(frozen=True, eq=False)
class SieveEstimator:
    """The estimator of a fixed policy's value of Shi, Zhang, Lu and Song (2022).

    Attributes
    ----------
    formula : Formula
        The terms of the state, from which the basis is built.
    exponent : float
        On N transitions, the basis has about N ** `exponent` functions for each action.
    ridge : float
        The penalty on the variation of Q.
    panel : Panel
        The fixed effects, eligibility trace and added terms. By default there are none.
    """

    formula: Formula
    exponent: float = EXPONENT
    ridge: float = 0.0
    panel: Panel = field(default_factory=Panel)

    def basis(self, sample: Sample) -> Basis:
        """Return the basis that `estimate` uses on a sample if it is given none."""
        return self.plain_basis(sample)

    def plain_basis(self, sample: Sample) -> Basis:
        """Return the formula's basis, with no penalty and one baseline for all periods."""
        max_df = self.max_df(sample)
        build = partial(build_basis, self.formula, sample, self.exponent, max_df)
        return sample.cached((id(self.formula), self.exponent, max_df), build)

    @property
    def without_trees(self) -> "SieveEstimator":
        """The same sieve, without any terms that were learned from the outcomes."""
        return self

    def completed(self, basis: Basis, sample: Sample) -> Basis:
        """Return a basis with any such terms."""
        return basis

    def by_fold(self, states: States) -> list[States]:
        """Return some new states as each fold sees them, if such terms were cross-fitted."""
        return []

    def max_df(self, sample: Sample) -> int:
        """Return the most functions of one variable that the basis may have."""
        return MAX_DF

    def estimate(
        self,
        sample: Sample,
        estimands: Sequence[Estimand],
        basis: Basis | None = None,
    ) -> list[Estimate]:
        """Return an estimate of each estimand, on the given basis or else the sample's own."""
        if basis is None:
            basis = self.basis(sample)
        estimates = self.on_basis(sample, estimands, basis)
        return [estimates[estimand] for estimand in estimands]

    def on_basis(
        self,
        sample: Sample,
        estimands: Sequence[Estimand],
        basis: Basis,
        of_behavior: Basis | None = None,
    ) -> dict[Estimand, Estimate]:
        """Estimate on exactly this basis, with the passes over the rows shared by all.

        A departure is added to the behavior's value on the basis `of_behavior`, if that is given.
        """
        departures = {key: Departure.of(key, self.formula, sample.space) for key in estimands}
        shared: list[Estimand] = []
        # If a table is written out for the natural action, that must not move the other policies.
        written_out: list[Estimand] = []
        behaviors: list[Estimand] = []
        for departure in departures.values():
            for key in departure.estimands:
                if of_behavior is not None and key is departure.behavior:
                    behaviors.append(key)
                elif basis.is_table and is_beyond_table(key.policy, sample.space):
                    written_out.append(key)
                else:
                    shared.append(key)
        found = self._together(sample, shared, basis) | self._together(sample, written_out, basis)
        if of_behavior is not None:
            found |= self._together(sample, behaviors, of_behavior)

        estimates = {}
        for estimand, departure in departures.items():
            total = departure.total(found)
            fit = Fit(estimand, total, sample, found[departure.own].fits[0].basis)
            estimates[estimand] = replace(total, fits=(fit,))
        return estimates

    def _together(
        self, sample: Sample, estimands: Sequence[Estimand], basis: Basis
    ) -> dict[Estimand, Estimate]:
        """Solve each estimand's own equation, and average its value over its reference."""
        if not estimands:
            return {}
        for estimand in estimands:
            basis = suited_basis(basis, sample, estimand)
        solved = self._solve(sample, estimands, basis)

        estimates = {}
        for reference in dict.fromkeys(estimand.reference for estimand in estimands):
            sharing = [estimand for estimand in solved if estimand.reference is reference]
            solutions = [solution for estimand in sharing for _, solution in solved[estimand]]
            values = iter(average(solutions, reference))
            for estimand in sharing:
                total = reduce(add, [scale * next(values) for scale, _ in solved[estimand]])
                estimates[estimand] = replace(total, fits=(Fit(estimand, total, sample, basis),))
        return estimates

    def solutions(self, sample: Sample, policy: Policy, basis: Basis) -> ScaledSolutions:
        """Return the solutions whose scaled sum is a policy's discounted Q-function."""
        moments = PooledMoments.of(sample, basis, [policy], self.ridge, self.panel.predictors)
        return discounted_solutions(moments, self.panel)

    def _solve(
        self, sample: Sample, estimands: Sequence[Estimand], basis: Basis
    ) -> dict[Estimand, ScaledSolutions]:
        """Solve together, but for any sequence in which only some steps read the natural action."""
        mixed = [estimand for estimand in estimands if _mixes_rules(estimand)]
        others = [estimand for estimand in estimands if estimand not in mixed]
        solved = self._solve_under(self.panel, sample, others, basis)
        solved |= self._solve_under(replace(self.panel, all_innovate=True), sample, mixed, basis)
        return {estimand: solved[estimand] for estimand in estimands}

    def _solve_under(
        self, panel: Panel, sample: Sample, estimands: Sequence[Estimand], basis: Basis
    ) -> dict[Estimand, ScaledSolutions]:
        if not estimands:
            return {}
        rules = (rule for estimand in estimands for rule in _kind(estimand).rules(estimand))
        policies = list(dict.fromkeys(rules))
        steps = [key.horizon.steps or 0 for key in estimands if _kind(key) is FiniteHorizonQ]
        lags = panel.lags(max(steps)) if steps else None

        solved: dict[Estimand, ScaledSolutions] = {estimand: [] for estimand in estimands}
        moments = PooledMoments.of(sample, basis, policies, self.ridge, panel.predictors)
        for scale, each in panel_equations(moments, panel, lags):
            of_policy = dict(zip(policies, each, strict=True))
            for estimand, earlier in solved.items():
                solution = _kind(estimand).of(estimand, of_policy)
                if earlier:
                    # Without their fixed effects, the jackknife's two fits are one and the same.
                    _, first = earlier[0]
                    solution.pooled = first.pooled
                earlier.append((scale, solution))
        return solved


def fit_q(sample: Sample, basis: Basis, policy: Policy, ridge: float = 0.0) -> SieveQ:
    """Fit one policy's discounted Q-function under the paper's model, with no reference.

    On rows whose discount is 0, that is the regression of the reward on the state and the action.
    """
    (equation,) = PooledMoments.of(sample, basis, [policy], ridge, rewards_alone).equations()
    return DiscountedQ(equation)


def suited_basis(basis: Basis, sample: Sample, estimand: Estimand) -> Basis:
    """Return the basis, with any change that the estimand's kind of horizon needs."""
    return _kind(estimand).suited(basis, sample, estimand)


def discounted_solutions(moments: PooledMoments, panel: Panel) -> ScaledSolutions:
    """Solve one policy's moments for its discounted Q-function, under a panel model."""
    scaled = panel_equations(moments, panel)
    return [(scale, DiscountedQ(equation)) for scale, (equation,) in scaled]


def is_beyond_table(policy: Policy, space: StateSpace) -> bool:
    """Tell whether a policy reads the natural action, and needs a table of cells written out."""
    rules = [policy, *policy.rules_on(space)]
    return policy.reads_natural and not all(keeps_table(rule, space) for rule in rules)


def _mixes_rules(estimand: Estimand) -> bool:
    return len({rule.reads_natural for rule in _kind(estimand).rules(estimand)}) > 1


def _kind(estimand: Estimand) -> type[SieveQ]:
    return SOLUTIONS[type(estimand.horizon)]
