"""The sieve estimator, whole. Read it beside "A fixed policy" in docs/methods.md.

ξ is the basis at a transition's state and action, U(x) its mean under the policy, and g the
transition's discount. An `Equation` has those, and their sums over the transitions:

    G = Σ Zξᵀ        C = Σ Z·g·U(X′)ᵀ        b = Σ ZY

The instrument Z is ξ times the transition's weight, and D = ξ − g·U(X′). Absorbing effects changes
Z and takes them out of e. Imputing replaces an unseen U(X′), and adds to the influence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from rlinfer.arrays import Floats
from rlinfer.design import States, Transitions
from rlinfer.estimators.equation import Equation, Loadings
from rlinfer.estimators.estimate import Contribution, Estimate, Summand
from rlinfer.estimators.reference import Reference


class Solution:
    """The coefficients β of one policy's discounted Q-function, for one reward."""

    def __init__(self, equation: Equation, reward: int = 0) -> None:
        self.equation, self.reward = equation, reward
        G, C, b = equation.G, equation.C, equation.b[:, reward]
        self.S = G - C
        self.beta: Floats = self.S.solve(b)

    def values(self, states: States) -> Floats:
        """Return V(x) = U(x)ᵀβ for each state."""
        return self.equation.U(states) @ self.beta

    def errors(self, chunk: Transitions) -> Floats:
        """Return Y + g·V(X′) − Q(X, A) for each transition."""
        Y, D = chunk.rewards[:, self.reward], self.equation.D(chunk)
        return chunk.remembered((self, "errors"), lambda: Y - D @ self.beta)

    def residuals(self, chunk: Transitions) -> Floats:
        """Return e: the errors, net of any absorbed effects."""
        return self.equation.net(chunk, self.errors(chunk), self.beta, self.reward)

    def lasting(self, chunk: Transitions) -> Floats:
        """Return the absorbed effects, other than time's."""
        return self.equation.lasting(chunk, self.errors(chunk), self.beta, self.reward)

    def leverage(self, chunk: Transitions) -> Floats:
        """Return h = DᵀS⁻¹Z for each transition."""
        return chunk.remembered(self, lambda: self.equation.leverage(self.S, chunk))

    def functional(self, u: Floats) -> "Functional":
        """Return the estimates uᵀβ, one for each column of u."""
        return Functional(self, u, value=u.T @ self.beta, d=self.S.solve_transposed(u))


@dataclass(frozen=True)
class Functional:
    """Estimates uᵀβ. With d = S⁻ᵀu they are ΣwY, a weighted sum of the rewards."""

    solution: Solution
    u: Floats
    value: Floats
    d: Floats

    def weights(self, chunk: Transitions) -> Floats:
        """Return w = uᵀS⁻¹Z for each transition."""
        return self.solution.equation.Z(chunk) @ self.d

    def contribution(self, chunk: Transitions) -> Contribution:
        solution, equation = self.solution, self.solution.equation
        w, e = self.weights(chunk), solution.residuals(chunk)
        psi = w * e[:, None] + equation.imputing(chunk, self.d, solution.beta)
        found = Contribution(psi, w, e, partial(solution.leverage, chunk))
        return equation.with_effects(found, chunk, self)

    @property
    def has_effects(self) -> bool:
        return self.solution.equation.has_effects

    def deviations(self, starts: States) -> Floats:
        return self.solution.values(starts) - self.value


def average(solutions: Sequence[Solution], reference: Reference) -> list[Estimate]:
    """Return each value uᵀβ, where u is the mean of U(x) over the reference. It is one pass."""
    totals: list[Loadings] = reference.total(
        lambda states: [solution.equation.total_loading(states) for solution in solutions]
    )
    estimates = []
    for solution, total in zip(solutions, totals, strict=True):
        functional = solution.functional(u=total.full / reference.size)
        support = solution.equation.support(total).item() / reference.size
        estimates.append(Estimate(functional.value.item(), (Summand(functional),), support))
    return estimates
