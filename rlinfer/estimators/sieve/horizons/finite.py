"""The sum of the first H rewards: with the same dynamics at every step, or by stage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.basis import Basis
from rlinfer.bellman import lstd, recursion
from rlinfer.data import Sample, Transitions
from rlinfer.errors import RLInferError
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.sieve.equation import BellmanErrors, Equation, Loadings, keeps_table
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.horizons.running import running_totals
from rlinfer.estimators.sieve.solution import (
    Functional,
    ScaledFunctionals,
    SieveProducts,
    SieveQ,
    SumOfProducts,
)
from rlinfer.linalg.low_rank import mixing_of
from rlinfer.policies import Policy

# Every step's coefficients are held at once.
_MAX_COEFFICIENTS = 20_000_000
# However many steps there are, about so many columns span their residuals.
_MAX_WIDTH = 32
# The steps' representers are mixed about so many entries at a time.
_ENTRIES_AT_ONCE = 2**18


class FiniteHorizonQ(SieveQ):
    """The Q-function of each of H steps that share their dynamics, by `rlinfer.bellman.recursion`.

    Attributes
    ----------
    equations : sequence of Equation
        That of each step's rule.
    """

    # Each step is a regression, so S is G alone.
    discount_scale = 0.0

    def __init__(
        self, equations: Sequence[Equation], reward: int = 0, beta: Floats | None = None
    ) -> None:
        size = len(equations[0].b)
        if len(equations) * size > _MAX_COEFFICIENTS:
            raise RLInferError(
                f"{len(equations):,} steps of {size:,} coefficients are past the limit "
                f"of {_MAX_COEFFICIENTS:,} in all. Use a shorter `horizon`, or a coarser state."
            )
        self.equations = equations
        self.width = min(len(equations), _MAX_WIDTH)
        self._known_beta = beta
        super().__init__(equations[0], reward)

    def _coefficients(self) -> Floats:
        return self.betas[:, 0].copy() if self._known_beta is None else self._known_beta

    @cached_property
    def betas(self) -> Floats:
        """Each step's coefficients as a column, and then zeros for what follows the last."""
        betas = recursion.backwards(self.steps)
        return np.column_stack([*betas, np.zeros_like(betas[0])])

    def representers(self, loadings: Sequence[Floats]) -> Iterator[Floats]:
        """Yield each step's dₖ for the estimates Σₖ uₖᵀβₖ, given the first few steps' uₖ."""
        return recursion.forwards(self.steps, loadings)

    def functional(self, u: Floats) -> Functional:
        """Return uᵀβ₀, whose influence is Σₖ (Zᵀdₖ)·eₖ with dₖ from the adjoint recursion."""
        shape = len(self.beta) + len(self.equation.lagged.b), u.shape[1]
        mixed = {
            key: np.zeros((shape[0], len(mix), shape[1])) for key, (_, mix) in self._few.items()
        }
        total = np.zeros(shape)
        representers = self.representers([u])
        at_once = max(_ENTRIES_AT_ONCE // total.size, 1)
        for first in range(0, len(self.equations), at_once):
            d = np.array(list(islice(representers, at_once)))
            steps = slice(first, first + len(d))
            for later in dict.fromkeys(self.next_equations[steps]):
                _, mix = self._few[later]
                mixed[later] += np.tensordot(mix[:, steps], d, axes=1).swapaxes(0, 1)
            total += d.sum(axis=0)
        terms = [(errors, mixed[key]) for key, (errors, _) in self._few.items()]
        return _SumOverSteps(self, u, lstd.value(u, self.beta), total, terms)

    def product_representers(self, functional: Functional) -> Floats:
        """Return the representer of each step."""
        return np.hstack(list(self.representers([functional.u])))

    def products(self, d: Floats, terms: ScaledFunctionals) -> list[SieveProducts]:
        """Return the products of all the steps, grouped by the rule that follows each."""
        found = []
        for later, (errors, mix) in self._few.items():
            steps = self._steps_before(later)
            weight_mix = mixing_of(d[:, steps])
            few = d[:, steps] @ weight_mix.T
            found.append(SieveProducts(errors, mix[:, steps], few, weight_mix, terms))
        return found

    @cached_property
    def errors(self) -> BellmanErrors:
        """Those of the first step."""
        return BellmanErrors(
            self.next_equations[0], self, np.ones(1), self.betas[:, 1:2], self.betas[:, :1]
        )

    @property
    def by_rule(self) -> list[Features]:
        """The features of each of the policy's distinct rules."""
        return [equation.features for equation in dict.fromkeys(self.equations)]

    def _support(self, u: Loadings) -> Floats:
        covered, whole = self._totals_of_one
        return np.asarray(u.supported.T @ covered / np.maximum(u.full.T @ whole, 1e-300))

    def shortened(self, steps: int, beta: Floats | None = None) -> "FiniteHorizonQ":
        """Return the solution for the first so many rewards, given its `beta` if that is known."""
        return FiniteHorizonQ(self.equations[:steps], self.reward, beta)

    def on(self, other: Callable[[Equation], Equation]) -> SieveQ:
        """Solve the same recursion on the `other` equation of each step."""
        return FiniteHorizonQ(list(map(other, self.equations)), self.reward)

    @staticmethod
    def rules(estimand: Estimand) -> list[Policy]:
        """List the policy's rule at each step."""
        return [estimand.policy.at(stage) for stage in range(estimand.horizon.steps or 0)]

    @staticmethod
    def suited(basis: Basis, sample: Sample, estimand: Estimand) -> Basis:
        """All the rules must have the same coefficients, and one may need them written out."""
        rules = estimand.policy.rules_on(sample.space)
        if not basis.is_table or all(keeps_table(rule, sample.space) for rule in rules):
            return basis
        return basis.written_out(len(sample.space.actions))

    @classmethod
    def of(cls, estimand: Estimand, equations: Mapping[Policy, Equation]) -> Self:
        """Solve for an estimand, given the equations of its `rules`."""
        return cls([equations[rule] for rule in cls.rules(estimand)], estimand.reward)

    @cached_property
    def steps(self) -> list[recursion.LinearStep]:
        """The moments of each step. Those that one rule follows are the same."""

        def step_before(later: Equation) -> recursion.LinearStep:
            lagged = replace(later.lagged, b=later.lagged.b[:, self.reward])
            return recursion.LinearStep(G=self.S, C=later.C, b=self.b, lagged=lagged)

        distinct = {later: step_before(later) for later in dict.fromkeys(self.next_equations)}
        return [distinct[later] for later in self.next_equations]

    def _steps_before(self, later: Equation) -> Bools:
        return np.array([equation is later for equation in self.next_equations])

    @cached_property
    def next_equations(self) -> list[Equation]:
        """The equation of the rule that follows each step. Any will do after the last."""
        return [*self.equations[1:], self.equations[-1]]

    @cached_property
    def _few(self) -> dict[Equation, tuple[BellmanErrors, Floats]]:
        """For each rule, a few errors and the matrix that mixes them into every step's.

        The βₖ soon move along a line, so their rank is small however many they are. The pass
        over the rows then costs neither time nor memory in proportion to H.
        """
        steps = len(self.next_equations)
        found: dict[Equation, tuple[BellmanErrors, Floats]] = {}
        columns = np.vstack([np.ones(steps), self.betas[:, 1:], self.betas[:, :-1]])
        columns = np.nan_to_num(columns, posinf=0.0, neginf=0.0)
        for later in dict.fromkeys(self.next_equations):
            own = self._steps_before(later)
            rows = mixing_of(columns[:, own])
            mix = np.zeros((len(rows), steps))
            mix[:, own] = rows
            few = columns @ mix.T
            onward, current = np.split(few[1:], 2)
            found[later] = BellmanErrors(later, self, few[0], onward, current), mix
        return found

    @cached_property
    def _totals_of_one(self) -> tuple[Floats, Floats]:
        """The value of a reward of 1: while the policy stays where there are data, and always."""
        if not any(equation.leaks for equation in dict.fromkeys(self.next_equations)):
            return (self.equation.features.constant,) * 2
        moments = self.equation.moments
        inverse = moments.G.pseudo_inverse
        totals = np.zeros((2, len(self.beta)))
        for later in self.next_equations[::-1]:
            ahead = np.column_stack([later.Pi_supported @ totals[0], later.Pi @ totals[1]])
            totals = (inverse @ (moments.ones[:, None] + later.moments.A @ ahead)).T
        return totals[0], totals[1]


@dataclass(frozen=True)
class _SumOverSteps(SumOfProducts):
    """Estimates from a `FiniteHorizonQ`."""

    solution: FiniteHorizonQ

    def running(self, sample: Sample, steps: int) -> list[Functional]:
        """Return the same estimate for each shorter horizon, from the same moments."""
        return running_totals(self, self.solution, steps)


class StagedQ(SieveQ):
    """The Q-function of a finite horizon whose stages have dynamics of their own.

    The stage is in the state and each has its own functions, so G is block diagonal and C links
    each stage to the next. Solving S is then the recursion with each stage's own moments.
    """

    def running(self, sample: Sample, steps: int) -> list[SieveQ]:
        """Return the solutions for the rewards of the first 1, 2, … `steps` stages."""

        def sums(chunk: Transitions) -> Floats:
            counted = chunk.stage[:, None] <= np.arange(steps)
            return np.asarray(self.Z(chunk).T @ (self.Y(chunk)[:, None] * counted))

        return [_EarlyStages(self, b, h + 1) for h, b in enumerate(sample.total(sums).T)]


class _EarlyStages(SieveQ):
    """The rewards of the first few `stages` alone."""

    def __init__(self, whole: SieveQ, b: Floats, stages: int) -> None:
        self._b = b
        self.stages = stages
        self.whole = whole
        super().__init__(whole.equation, whole.reward)

    @property
    def b(self) -> Floats:
        return self._b

    def on(self, other: Callable[[Equation], Equation]) -> SieveQ:
        """Only its weights are asked for, and they do not depend on which rewards count."""
        return self.whole.on(other)

    def Y(self, chunk: Transitions) -> Floats:
        return np.asarray(super().Y(chunk) * (chunk.stage < self.stages))
