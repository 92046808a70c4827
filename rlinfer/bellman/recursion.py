"""Backward induction over a finite horizon. Read it beside "Other horizons" in docs/methods.md.

The last step has no future, so its Q is a regression of the reward. Each earlier step regresses
the reward plus the next step's V. `backward_induction` is that recursion, and has three cases:

- **A stated policy on a basis.** Each step is linear in the next one's coefficients, so it needs
  only the moments, and no pass over the rows. That is `backwards`. Being linear, the recursion also
  has an adjoint, `forwards`, which gives the weights and so the standard error.
- **A stated policy with any regressor.** No moments sum up a forest, so each step is fitted to the
  rows themselves. The weights must then come from elsewhere, as in DRL and AIPW.
- **The best policy.** V is the largest Q, and a maximum is not linear. So a learner goes over the
  next states at each step, even on a basis.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.bellman import lstd
from rlinfer.linalg.matrices import Matrix

Step = TypeVar("Step")
Q = TypeVar("Q")


def backward_induction(
    steps: Iterable[Step],
    regress: Callable[[Step, Any], Q],
    look_ahead: Callable[[Step, Q], Any],
    after_last: Any = 0.0,
) -> Iterator[Q]:
    """Yield the Q-function of each step, from the last step to the first.

    Parameters
    ----------
    steps : iterable
        Whatever sets the steps apart, such as their rules, from the last. It may be endless.
    regress : callable
        Given a step and V, it fits Q to Y + g·V(X′).
    look_ahead : callable
        Given a step and the Q of the step after it, it returns the V that `regress` needs.
    after_last : optional
        The V of having no steps left, which is zero, in the form that `regress` needs.
    """
    later: Q | None = None
    for step in steps:
        ahead = after_last if later is None else look_ahead(step, later)
        later = regress(step, ahead)
        yield later


@dataclass(frozen=True)
class LaggedMoments:
    """G, C and b with the instruments of 1, 2, … rows earlier, one lag's block above the next.

    With an eligibility trace, a row's residual at one step also counts in the equations of the
    steps before it. For L lags, G and C have shape (L·p, p), and b has L·p rows.
    """

    G: Floats
    C: Floats
    b: Floats

    @classmethod
    def none(cls, b: Floats) -> "LaggedMoments":
        """Return those of no lags, for an equation whose own right-hand side is `b`."""
        empty = np.zeros((0, len(b)))
        return cls(G=empty, C=empty, b=b[:0])


@dataclass(frozen=True)
class LinearStep:
    """One step's equation Gβ = b + Cβ′, where β′ has the next step's coefficients.

    Attributes
    ----------
    G : matrix of shape (p, p)
        Σ Zξᵀ with any penalty, as an array or ready to be solved.
    C : matrix of shape (p, p)
        Σ Z·g·U(X′)ᵀ, under the rule of the next step. Any rule will do after the last.
    b : array of shape (p,)
        Σ ZY.
    lagged : LaggedMoments
        The same three for the eligibility trace.
    """

    G: Matrix
    C: Matrix
    b: Floats
    lagged: LaggedMoments

    @cached_property
    def C_T(self) -> Matrix:
        """The transpose of C, which a sparse matrix is slow to make."""
        return self.C.T


def backwards(steps: Sequence[LinearStep]) -> list[Floats]:
    """Return βₖ = G⁻¹(b + Cβₖ₊₁ + rₖ) for each step, in the order of the steps.

    With no lags rₖ is 0. Otherwise it holds the later steps' residuals: that of step k + j, on the
    row that comes j steps after each instrument's own.
    """
    return [solved.beta[:, 0] for solved in _back_from(_Solved.at_the_end(steps[0]), steps)][::-1]


def backwards_from_each(steps: Sequence[LinearStep], first: int) -> list[Floats]:
    """Solve every recursion that ends with the step `first` or a later one, which are all alike.

    Return the coefficients of each step up to `first`, with a column for each recursion.
    """
    alike = list(_back_from(_Solved.at_the_end(steps[0]), steps[first:]))
    betas = np.hstack([solved.beta for solved in alike])
    owed = np.hstack([solved.owed for solved in alike])
    before = [solved.beta for solved in _back_from(_Solved(betas, owed), steps[:first])]
    return [*before[::-1], betas]


@dataclass(frozen=True)
class _Solved:
    """All that the earlier steps need of a step, with a column for each of some recursions.

    Block j of `owed` is what the steps solved so far add to the equation of the one j + 1 before.
    """

    beta: Floats
    owed: Floats

    @classmethod
    def at_the_end(cls, step: LinearStep) -> "_Solved":
        return cls(np.zeros((len(step.b), 1)), np.zeros((len(step.lagged.b), 1)))


def _back_from(after_last: _Solved, steps: Sequence[LinearStep]) -> Iterator[_Solved]:
    def regress(step: LinearStep, later: _Solved) -> _Solved:
        size = len(step.b)
        owed = np.vstack([later.owed, np.zeros_like(later.beta)])
        beta = lstd.coefficients(step.G, step.b[:, None] + step.C @ later.beta + owed[:size])
        lagged = step.lagged
        residuals = lagged.b[:, None] + lagged.C @ later.beta - lagged.G @ beta
        return _Solved(beta, owed[size:] + residuals)

    # V is linear in the next step's coefficients, so they are all that a step needs of it.
    return backward_induction(reversed(steps), regress, lambda _, later: later, after_last)


def forwards(steps: Sequence[LinearStep], loadings: Sequence[Matrix]) -> Iterator[Floats]:
    """Yield each step's representer dₖ = G⁻ᵀ(uₖ + Cᵀdₖ₋₁), for the estimates Σₖ uₖᵀβₖ.

    Their influence is Σₖ (Zᵀdₖ)·eₖ, where eₖ is the residual of step k.

    Parameters
    ----------
    steps : sequence of LinearStep
        As in `backwards`.
    loadings : sequence of matrices of shape (p, m)
        The uₖ of the first few steps. The rest are zero, so a value needs only its u₀.

    Yields
    ------
    array of shape ((1 + lags)·p, m)
        dₖ, with dₖ₋₁, dₖ₋₂, … beneath it for the instruments of the earlier rows.
    """
    own = lstd.representer(steps[0].G, loadings[0])
    earlier = np.zeros((len(steps[0].lagged.b), own.shape[1]))
    for k in range(1, len(steps)):
        stacked = np.vstack([own, earlier])
        yield stacked
        before = steps[k - 1]
        u = before.C_T @ own + before.lagged.C.T @ earlier
        if k < len(loadings):
            u = u + loadings[k]
        earlier = stacked[: len(earlier)]
        own = lstd.representer(steps[k].G, u - steps[k].lagged.G.T @ earlier)
    yield np.vstack([own, earlier])
