"""Solving Bellman equations on a sieve."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from rlinfer.arrays import Floats
from rlinfer.design.basis import Basis
from rlinfer.design.basis.span import Span
from rlinfer.design.table.sample import Sample
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.estimators.equation import ENDING, ONE, REWARD, STRANDED, Choices, Equation, Moments
from rlinfer.estimators.solution import Loadings, Solution, Weigh
from rlinfer.policies import Policy


def solve_on_sieve(
    sample: Sample,
    basis: Basis,
    policies: Sequence[Policy | None],
    gamma: float,
    ridge: float,
    weigh: Weigh | None,
) -> list[Solution]:
    """Solve all the equations in one pass, or two if some state lacks an action's data."""

    def one_pass(equations: list[Equation]) -> list[Moments]:
        return sample.total(
            lambda chunk: [equation.moments(chunk, weigh) for equation in equations]
        )

    equations = [Equation(basis, policy, gamma) for policy in policies]
    moments = one_pass(equations)
    spans = {}
    for index, (equation, sums) in enumerate(zip(equations, moments, strict=True)):
        if (is_behavior := equation.policy is None) not in spans:
            spans[is_behavior] = tuple(map(Span.of, sums.grams))
        equations[index] = replace(equation, spans=spans[is_behavior])
    again = [i for i, item in enumerate(equations) if not all(s.is_full for s in item.spans or ())]
    if again and gamma > 0:
        for index, sums in zip(again, one_pass([equations[i] for i in again]), strict=True):
            moments[index] = sums
    return [SieveSolution(*pair, ridge) for pair in zip(equations, moments, strict=True)]


class SieveSolution(Solution):
    def __init__(self, equation: Equation, moments: Moments, ridge: float) -> None:
        self.equation, self.policy, self.gamma = equation, equation.policy, equation.gamma
        self.basis, scalars = equation.basis, moments.scalars
        self.pooled = scalars[:, ONE] / sum(gram[0, 0] for gram in moments.grams)
        gram = block_diag(*moments.grams)
        # The penalty is on Cov(ξ), not the identity, so that it leaves the constant alone.
        matrix = gram + ridge * (gram - np.outer(scalars[:, ONE], self.pooled)) - moments.supported
        span = block_diag(*(span.basis for span in equation.spans or ()))
        self.inverse = _inverse_on(span, matrix)
        self.reach = self.inverse @ scalars[:, ENDING]
        if moments.moved is not None:
            matrix = matrix - moments.moved - np.outer(scalars[:, STRANDED], self.pooled)
            self.inverse = _inverse_on(span, matrix)
        self.beta = self.inverse @ scalars[:, REWARD]

    def loadings(self, states: States, action: int | None = None) -> Loadings:
        equation = self.equation
        if action is None:
            choices = equation.choices(states)
        else:
            shares, covered = (
                np.zeros((len(states), len(equation.blocks))),
                equation.covered(states),
            )
            shares[:, action] = 1.0 if covered is None else covered[:, action]
            choices = Choices(shares)

        def spread(shares: Floats) -> Floats:
            pairs = zip(equation.sieves, shares.T, strict=True)
            return np.vstack([sieve.features(states) * share for sieve, share in pairs]).T

        supported = spread(choices.supported)
        if choices.stranded is None:
            return Loadings(supported, supported)
        return Loadings(spread(choices.full) + np.outer(choices.stranded, self.pooled), supported)

    def total_loading(self, states: States) -> Loadings:
        choices, ones = self.equation.choices(states), np.ones((len(states), 1))
        supported = self._weighted_sums(states, Choices(choices.supported), ones)
        return Loadings(self._weighted_sums(states, choices, ones), supported)

    def values(self, states: States) -> Floats:
        choices, equation = self.equation.choices(states), self.equation
        values = np.zeros(len(states))
        for sieve, block, share in zip(
            equation.sieves, equation.blocks, choices.full.T, strict=True
        ):
            if share.any():
                values += share * (self.beta[block] @ sieve.features(states))
        if choices.stranded is not None:
            values += choices.stranded * (self.pooled @ self.beta)
        return values

    def dual(self, loadings: Any) -> Floats:
        dual: Floats = (loadings @ self.inverse).T
        return dual

    def instrumented(self, chunk: Transitions, columns: Floats) -> Floats:
        products = np.empty((len(chunk), columns.shape[1]))
        for block, group in self.equation.groups(chunk):
            products[group.rows] = group.here.T @ columns[self.equation.blocks[block]]
        return products

    def leverage(self, chunk: Transitions) -> Floats:
        return chunk.states.remembered(self, lambda: self._leverage(chunk))

    def _leverage(self, chunk: Transitions) -> Floats:
        equation, discount = self.equation, self.gamma * chunk.continues
        choices = equation.choices(chunk.states)
        weights = choices.full[chunk.following] * discount[:, None]
        leverage = np.empty(len(chunk))
        for block, group in equation.groups(chunk):
            own = equation.blocks[block]
            total = np.einsum("ij,ij->j", group.here, self.inverse[own, own] @ group.here)
            for link in equation.ahead(group, weights[group.rows]):
                image = self.inverse[link.block, own] @ link.here
                total[link.rows] -= link.weight * np.einsum("ij,ij->j", link.ahead, image)
            leverage[group.rows] = total
        if choices.stranded is not None:
            pooled = self.instrumented(chunk, self.dual(self.pooled[None]))[:, 0]
            leverage -= discount * choices.stranded[chunk.following] * pooled
        return leverage

    def gradient(self, chunk: Transitions, columns: Floats) -> Floats:
        by_state = np.zeros((len(chunk.states), columns.shape[1]))
        by_state[chunk.following[chunk.continues]] = self.gamma * columns[chunk.continues]
        total = -self._weighted_sums(chunk.states, self.equation.choices(chunk.states), by_state)
        for block, group in self.equation.groups(chunk):
            total[:, self.equation.blocks[block]] += (group.here @ columns[group.rows]).T
        return total

    def terms(self) -> list[tuple[int, str]]:
        sieves = enumerate(self.equation.sieves)
        return [(block, name) for block, sieve in sieves for name in sieve.names]

    def _weighted_sums(self, states: States, choices: Choices, columns: Floats) -> Floats:
        """Return Σz·U(x)ᵀ, with one row for each column z."""
        pairs = zip(self.equation.sieves, choices.full.T, strict=True)
        sums = np.vstack([sieve.features(states) @ (columns * p[:, None]) for sieve, p in pairs]).T
        if choices.stranded is not None:
            sums += np.outer(choices.stranded @ columns, self.pooled)
        return sums


def _inverse_on(span: Floats, matrix: Floats) -> Floats:
    reduced = span.T @ matrix @ span
    try:
        inverse = np.linalg.inv(reduced)
    except np.linalg.LinAlgError:
        inverse = np.linalg.pinv(reduced)
    lifted: Floats = span @ inverse @ span.T
    return lifted
