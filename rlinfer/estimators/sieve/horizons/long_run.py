"""Horizons with no last step and no discount: the long-run average, and the total to the end."""

from functools import cached_property

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.basis import Basis
from rlinfer.basis.unchanging import with_shared_unchanging_terms
from rlinfer.bellman import lstd
from rlinfer.data import Sample
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.sieve.equation import BellmanErrors, Equation, Loadings
from rlinfer.estimators.sieve.solution import Functional, SieveQ, SumOfProducts
from rlinfer.linalg.matrices import MAX_INVERTED, Matrix, System, dense
from rlinfer.linalg.recycling import RecycledSolutions

# Each round shrinks whatever the chain forgets within n steps by about n/(n + 1000).
_FORGETTING = 1e-3
_MAX_ROUNDS = 300
_SETTLED = 1e-12
# A move this small that no longer shrinks is rounding, which the near singularity magnifies.
_STALLED = 1e-8
_DIVERGED = 1e4
# With this much discount, a policy that never ends has a length of 10⁸ and not a singular S.
_SLIGHTEST = 1e-8
_LONGEST = 1e6


class AverageReward(SieveQ):
    """The long-run average ξᵀρ, and the lasting gain or loss ξᵀν from where one starts.

        Sρ = 0        Gρ + Sν = b

    If the chain forgets its start, ξᵀρ is one number. Otherwise it is a function of whatever
    never changes. S is singular, so both come from rounds on a slightly discounted S.
    """

    discount_scale = 1 - _FORGETTING
    width = 2

    def _coefficients(self) -> Floats:
        rho, self.relative = _split(self.S, self.equation.C, self.b)
        return rho

    def functional(self, u: Floats) -> Functional:
        """Return uᵀρ, whose two representers solve Sᵀd = 0 and Gᵀd + Sᵀd′ = u.

        The weights of d′ are the visits beyond those of the long run.
        """
        u = dense(u)
        lasting, passing = _split(self.S.T, self.equation.C.T, u)
        terms = [(self.errors, np.stack([lasting, passing], axis=1))]
        return SumOfProducts(self, u, lstd.value(u, self.beta), lasting, terms)

    def product_representers(self, functional: Functional) -> Floats:
        """Return the two representers, one for each column of `errors`."""
        ((_, d),) = functional.error_terms()
        return d[..., 0]

    @cached_property
    def errors(self) -> BellmanErrors:
        """Y − ρ + ν(X′) − ν(X, A); and ρ(X′) − ρ(X, A), which is 0 unless the chain can split."""
        rho = self.beta
        nu = self.relative
        onward = np.column_stack([nu, rho])
        own = np.column_stack([nu + rho, rho])
        return BellmanErrors(self.equation, self, np.array([1.0, 0.0]), onward, own)

    def _support(self, u: Loadings) -> Floats:
        """Return the long-run share of the decisions that have data."""
        equation = self.equation
        covered = equation.moments.A @ (equation.Pi_supported @ equation.features.constant)
        lasting, _ = _split(self.S, equation.C, covered)
        return lstd.value(u.full, lasting)

    def expected_steps(self, functional: Functional, sample: Sample) -> float:
        """Return about how many steps the policy takes to forget where it started."""
        ((_, d),) = functional.pooled.error_terms()
        passing = d[:, 1]
        Z = self.pooled.Z
        return float(sample.total(lambda chunk: np.abs(lstd.weights(Z(chunk), passing)).sum()) / 2)

    @staticmethod
    def suited(basis: Basis, sample: Sample, estimand: Estimand) -> Basis:
        """Return a basis whose actions share their functions of whatever never changes."""
        return with_shared_unchanging_terms(basis, sample)


class EpisodicQ(SieveQ):
    """The total of the rewards until a terminal event, with no discount.

    S is singular if the policy never ends from some state, even one that it never reaches.
    """

    def __init__(self, equation: Equation, reward: int = 0) -> None:
        lengths = equation.pooled.system(1 - _SLIGHTEST).solve(equation.moments.ones)
        self.is_endless = not np.abs(lengths).max() < _LONGEST
        self.discount_scale = 1 - _SLIGHTEST if self.is_endless else 1.0
        super().__init__(equation, reward)

    def expected_steps(self, functional: Functional, sample: Sample) -> float:
        """Return the expected number of steps to the end. It is negative if the fit diverges."""
        return float(self.equation.moments.ones @ functional.pooled.representer[:, 0])


def _split(discounted: System, C: Matrix, b: Floats) -> tuple[Floats, Floats]:
    """Return x and y with Sx = 0 and Cx + Sy = b, by rounds on the slightly `discounted` S."""
    solve = discounted.solve
    if len(b) == b.size > MAX_INVERTED:
        # So large a system is solved by iteration, and the rounds move in only a few directions.
        solve = RecycledSolutions(discounted).solve

    def settled(added: Floats | float, x: Floats) -> Floats:
        move = np.inf
        first = None
        for _ in range(_MAX_ROUNDS):
            before = x
            x = solve(added + _FORGETTING * (C @ x))
            first = x if first is None else first
            if np.abs(x).max() > _DIVERGED * max(np.abs(first).max(), size):
                # The fit has a mode that never dies out. The slight discount is all that is left.
                return first
            last = move
            move = np.abs(x - before).max()
            if not move > (_SETTLED if move < last else _STALLED) * max(np.abs(x).max(), size):
                break
        return x

    start = _FORGETTING * solve(b)
    size = np.abs(start).max()
    lasting = settled(0.0, start)
    return lasting, settled(b - C @ lasting, np.zeros_like(start))
