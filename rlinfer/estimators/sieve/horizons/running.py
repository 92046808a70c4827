"""The totals of the first 1, 2, … rewards, in time that is linear in their number.

The influence on the total of h rewards is Σₖ wₖ·eₖ over the steps k before h. The weights wₖ come
from the steps before k, so they are the same for every h. While the rule stays the same, the
residuals eₖ depend only on the h − k steps that are left. So one recursion in each direction serves
all the totals, whose influences are the convolution of a row's weights with its residuals.

The few steps before such a *run* of one rule are solved for all the totals side by side.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import groupby, islice
from typing import TYPE_CHECKING

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.bellman import lstd, recursion
from rlinfer.data import Transitions
from rlinfer.estimators.sieve.equation import BellmanErrors, Equation
from rlinfer.estimators.sieve.solution import Functional
from rlinfer.inference.estimate import Scores
from rlinfer.linalg.convolution import convolved
from rlinfer.linalg.low_rank import mixing_of

if TYPE_CHECKING:
    from rlinfer.estimators.sieve.horizons.finite import FiniteHorizonQ

# Each step before the run costs about as much as the run does.
_MAX_STEPS_BEFORE = 24


def running_totals(whole: Functional, solution: "FiniteHorizonQ", steps: int) -> list[Functional]:
    """Return a single estimate for the first 1, 2, … `steps` rewards of its `solution`."""
    run = _longest_run(solution.next_equations[:steps])
    totals = _Totals.of(whole, solution, run)
    found: list[Functional] = []
    for last in range(steps):
        if last in run:
            found.append(totals.estimate(solution, last))
        else:
            found.append(solution.shortened(last + 1).summarised(whole.known_loadings))
    return found


def _longest_run(equations: Sequence[Equation]) -> range:
    """Return the steps that one rule follows for the longest, among runs that begin early."""
    runs = []
    start = 0
    for _, run in groupby(equations):
        runs.append(range(start, start + len(list(run))))
        start = runs[-1].stop
    return max((run for run in runs if run.start <= _MAX_STEPS_BEFORE), key=len)


@dataclass(frozen=True, eq=False)
class _MixedErrors(BellmanErrors):
    """Many columns of errors, which are computed from a `few` and a `mix` of those."""

    few: BellmanErrors
    mix: Floats

    @classmethod
    def between(
        cls, later: Equation, solution: "FiniteHorizonQ", onward: Floats, own: Floats
    ) -> "_MixedErrors":
        ones = np.ones(own.shape[1])
        mix = mixing_of(np.vstack([ones, onward, own]))
        few = BellmanErrors(later, solution, mix @ ones, onward @ mix.T, own @ mix.T)
        return cls(later, solution, ones, onward, own, few, mix)

    def raw(self, chunk: Transitions) -> Floats:
        """Return the errors before any fixed effects are taken out."""
        return self.few.raw(chunk) @ self.mix

    def residuals(self, chunk: Transitions) -> Floats:
        """Return the errors net of any fixed effects."""
        return self.few.residuals(chunk) @ self.mix


@dataclass(frozen=True, eq=False)
class _Totals:
    """The totals whose last step lies in a run. Each has a column in the arrays.

    Attributes
    ----------
    whole : Functional
        The estimate for the whole horizon.
    run : range
        The steps.
    betas : array of shape (p, totals)
        The coefficients of each total's first step.
    d : array of shape (p, steps)
        The representer of each step, from the first to the end of the run.
    mix : array of shape (few, steps)
        What mixes all of those from a few.
    terms : sequence
        Some errors with a column for each total, and the steps whose weights are on them.
    """

    whole: Functional
    run: range
    betas: Floats
    d: Floats
    mix: Floats
    terms: Sequence[tuple[BellmanErrors, slice]]

    @classmethod
    def of(cls, whole: Functional, solution: "FiniteHorizonQ", run: range) -> "_Totals":
        d = np.hstack(list(islice(solution.representers([whole.u]), run.stop)))
        betas = recursion.backwards_from_each(solution.steps[: run.stop], run.start)
        later = solution.next_equations
        terms = []
        for step in range(run.start):
            errors = _MixedErrors.between(later[step], solution, betas[step + 1], betas[step])
            terms.append((errors, slice(step, step + 1)))
        # Within the run, a column's next step is the column before it.
        onward = np.pad(betas[-1][:, :-1], ((0, 0), (1, 0)))
        errors = _MixedErrors.between(later[run.start], solution, onward, betas[-1])
        terms.append((errors, slice(run.start, None)))
        return cls(whole, run, betas[0], d, mixing_of(d), terms)

    def estimate(self, solution: "FiniteHorizonQ", last: int) -> "_Total":
        """Return the total that ends with this step."""
        column = last - self.run.start
        beta = self.betas[:, column]
        return _Total(
            solution=solution.shortened(last + 1, beta),
            u=self.whole.u,
            value=lstd.value(self.whole.u, beta),
            representer=self._representers[:, [last]],
            loadings=self.whole.loadings,
            totals=self,
            column=column,
        )

    def weights(self, chunk: Transitions) -> Floats:
        """Return the weight of each row's reward in each total."""

        def compute() -> Floats:
            mix = self.mix.cumsum(axis=1)[:, self.run.start :]
            return np.asarray((mix.T @ self._few_weights(chunk).T).T)

        return chunk.cached((self, "weights"), compute)

    def scores(self, chunk: Transitions) -> Scores:
        """Return each row's influence on each total."""
        return chunk.cached(self, partial(self._scores, chunk))

    @cached_property
    def _representers(self) -> Floats:
        """Σₖ dₖ over the steps up to each."""
        return self.d.cumsum(axis=1)

    @cached_property
    def _few_d(self) -> Floats:
        return self.d @ self.mix.T

    def _few_weights(self, chunk: Transitions) -> Floats:
        Z = self.whole.solution.Z
        return chunk.cached((self, "few"), lambda: lstd.weights(Z(chunk), self._few_d))

    def _scores(self, chunk: Transitions) -> Scores:
        solution = self.whole.solution
        shape = len(chunk), len(self.run)
        influence = np.zeros(shape)
        shared: Floats | float = 0.0
        for errors, steps in self.terms:
            weights = self._few_weights(chunk) @ self.mix[:, steps]
            influence += convolved(weights, errors.residuals(chunk))
            influence += errors.imputing(chunk, self.d[:, steps])
            shared = shared + errors.shared(chunk, self.d[:, steps])
        imputed = self.whole.known_loadings.imputed
        if imputed is not None and imputed.any():
            influence += solution.equation.imputing_natural(chunk, imputed, self.betas)

        def of_next_action() -> Floats:
            each = (errors.of_next_action(chunk, self.d[:, steps]) for errors, steps in self.terms)
            return _by_column(sum(each, np.zeros(shape)))

        return Scores(
            influence=_by_column(influence),
            weight=self.weights(chunk),
            leverage=cache(partial(solution.leverage, chunk)),
            effects_leverage=cache(partial(solution.equation.effects_leverage, chunk)),
            shared=_by_column(shared) if np.ndim(shared) else 0.0,
            of_next_action=cache(of_next_action) if self.whole.shares_natural_actions else None,
        )


@dataclass(frozen=True)
class _Total(Functional):
    """One `column` of some `totals`, which are computed together on each chunk."""

    totals: _Totals
    column: int

    @property
    def may_have_lone_rows(self) -> bool:
        """A row has no single residual here, to lend or to lack."""
        return False

    @property
    def shares_natural_actions(self) -> bool:
        """Whether the whole horizon's estimate does."""
        return self.totals.whole.shares_natural_actions

    def error_terms(self) -> Sequence[tuple[BellmanErrors, Floats]]:
        """Return those of its own recursion."""
        return self.solution.functional(self.u).error_terms()

    def weights(self, chunk: Transitions) -> Floats:
        """Return its column of the weights."""
        return self._own(self.totals.weights(chunk))

    def scores(self, chunk: Transitions) -> Scores:
        """Return its column of the scores."""
        every = self.totals.scores(chunk)
        ahead = every.of_next_action
        return replace(
            every,
            influence=self._own(every.influence),
            weight=self._own(every.weight),
            shared=self._own(every.shared) if np.ndim(every.shared) else 0.0,
            of_next_action=None if ahead is None else lambda: self._own(ahead()),
        )

    def _own(self, columns: Floats | float) -> Floats:
        return np.asarray(columns)[:, self.column : self.column + 1]


def _by_column(columns: Floats | float) -> Floats:
    """Lay an array out so that each column is quick to read."""
    return np.asfortranarray(columns)
