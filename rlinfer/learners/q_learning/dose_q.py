"""A Q-function of the state and some doses, and its best candidate in each state.

Each function of φ(x, a) is a function of the state times one of the doses. So Q at every candidate
in every state is one product of two matrices, and φ is never built for each candidate.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis import Sieve
from rlinfer.basis.variables.marginals import Marginal
from rlinfer.data.states import States, StateSpace, Variable
from rlinfer.learners.q_learning.candidates import Candidates, by_stage
from rlinfer.learners.q_learning.q_function import QFunction
from rlinfer.learners.q_learning.regressions import Predict
from rlinfer.policies.weighted import WeightedActions

# The coefficients of each stage and label, on its own sieve.
Coefficients = Sequence[Sequence[Floats]]


@dataclass(frozen=True)
class _Ones:
    """What stands for a marginal of `size` functions, to leave it out of a product."""

    variable: Variable
    size: int

    @property
    def names(self) -> list[str]:
        return ["1"] * self.size

    def __len__(self) -> int:
        return self.size

    def evaluate(self, states: States) -> Floats:
        return np.ones((self.size, len(states)))


def _factor(sieve: Sieve, is_kept: Callable[[Variable], bool]) -> Sieve:
    """Return the same number of functions, each with only its factors that are kept."""

    def own(marginal: Marginal) -> Marginal:
        return marginal if is_kept(marginal.variable) else _Ones(marginal.variable, len(marginal))

    products = tuple(tuple(map(own, factors)) for factors in sieve.products)
    known = tuple(levels for levels in sieve.known if is_kept(levels.variable))
    return replace(sieve, products=products, known=known)


@dataclass(frozen=True, eq=False)
class DoseRegression:
    """Least squares on the `sieves` of each stage and label, read at the `candidates`.

    A model is its `Coefficients`.
    """

    space: StateSpace
    sieves: Sequence[Sequence[Sieve]]
    candidates: Candidates

    def offer(self, states: States) -> "Offer":
        """Prepare some states of one stage, for any number of models."""
        stage = int(states.stage[0])
        return Offer(self, stage, states, self.candidates.rarity(states, stage))

    def predictor(self, states: States) -> Predict:
        """Return the function from a model to Q, with NaN at a candidate that is not seen."""
        return lambda model: self.by_candidate(states, lambda offer: offer.q_values(model))

    def by_candidate(self, states: States, function: Callable[["Offer"], Floats]) -> Floats:
        """Join what a function gives for each stage's states, in an array (states, candidates)."""
        offers = states.cached(
            self, lambda: [(at, self.offer(own)) for _, at, own in by_stage(states)]
        )
        if len(offers) == 1:
            return function(offers[0][1])
        values = np.empty((len(states), self.candidates.count))
        for at, offer in offers:
            values[at] = function(offer)
        return values

    def actions(self, stages: Ints, chosen: Ints) -> tuple[Ints, Floats]:
        """Return the label's code and the doses of a `chosen` candidate at each of the `stages`."""
        doses = self.candidates.doses
        codes, places = np.divmod(chosen, doses.shape[2])
        return codes, doses[stages, codes, places]

    @cached_property
    def factors(self) -> list[list[tuple[Sieve, Floats]]]:
        """For each stage and label, φ's factors of the state, and of each candidate's doses."""
        doses: Collection[Variable] = self.space.dose_variables

        def split(sieve: Sieve, grid: Floats) -> tuple[Sieve, Floats]:
            at_grid = States(self.space, {}, len(grid)).with_doses(grid)
            of_doses = _factor(sieve, lambda variable: variable in doses).features(at_grid)
            return _factor(sieve, lambda variable: variable not in doses), of_doses.T

        pairs = zip(self.sieves, self.candidates.doses, strict=True)
        return [list(map(split, sieves, grids)) for sieves, grids in pairs]


@dataclass(frozen=True, eq=False)
class Offer:
    """The candidates of a `regression` in some `states` of one `stage`, with their `rarity`."""

    regression: DoseRegression
    stage: int
    states: States
    rarity: Floats

    def q_values(self, model: Coefficients) -> Floats:
        """Return Q as (states, candidates), with NaN where the data say nothing."""
        return np.where(np.isinf(self.barrier), np.nan, self.everywhere(model))

    def everywhere(self, model: Coefficients) -> Floats:
        """Return Q as (states, candidates), whether or not a candidate is seen."""
        each = []
        for (of_state, of_doses), beta in zip(self._factors, model[self.stage], strict=True):
            each.append(np.asarray(of_state.columns(self.states).T @ (of_doses * beta).T))
        return each[0] if len(each) == 1 else np.hstack(each)

    @cached_property
    def barrier(self) -> Floats:
        """What to add to Q: −∞ at a candidate that is not seen or a level without data, else 0."""
        is_new = np.array([sieve.columns(self.states)[0] == 0 for sieve, _ in self._factors])
        is_new = np.repeat(is_new.T, self.rarity.shape[1] // len(is_new), axis=1)
        return np.where(np.isinf(self.rarity) | is_new, np.float32(-np.inf), np.float32(0))

    @property
    def _factors(self) -> list[tuple[Sieve, Floats]]:
        return self.regression.factors[self.stage]


@dataclass(frozen=True, eq=False)
class DoseQFunction(QFunction):
    """Q with a column for each candidate. It has one model.

    At each stage, `caution` times a candidate's rarity is taken off its Q before choosing.
    """

    regression: DoseRegression
    caution: Sequence[float] = ()

    def __call__(self, states: States) -> Floats:
        """Return Q for each state and candidate, with NaN where that is not seen."""
        return self.regression.predictor(states)(self.models[0]) + self.offset

    def merits(self, states: States) -> Floats:
        """Return Q less the margins."""
        return self.regression.by_candidate(states, self._merits) + self.offset

    def chosen(self, merits: Floats, available: Bools | None) -> Ints:
        """Return the best candidate in each state. The `merits` allow for availability."""
        return np.asarray(np.fmax(merits, -np.inf).argmax(axis=1))

    def best(self, states: States) -> Ints:
        """Return the candidate to choose in each state, which without data is the most usual."""
        best: list[Ints] = [np.zeros(0, dtype=np.intp)]
        for chunk in states.chunks():
            merits = self.merits(chunk)
            chosen = self.chosen(merits, None)
            is_unknown = np.isnan(merits[np.arange(len(chunk)), chosen])
            if is_unknown.any():
                rarity = self.regression.by_candidate(chunk, lambda offer: offer.rarity)
                chosen[is_unknown] = rarity[is_unknown].argmin(axis=1)
            best.append(chosen)
        return np.concatenate(best)

    def choice(self, states: States) -> WeightedActions:
        """Give all the weight to the best candidate."""
        return WeightedActions.single(*self.regression.actions(states.stage, self.best(states)))

    def _merits(self, offer: Offer) -> Floats:
        merits = offer.q_values(self.models[0])
        if self.caution and self.caution[offer.stage]:
            merits -= np.multiply(self.caution[offer.stage], offer.rarity, dtype=float)
        return merits
