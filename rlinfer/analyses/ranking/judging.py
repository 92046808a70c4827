"""Estimating, from one fold alone, the covariance of the gain with some functions of the state.

Every number about a ranking is such a covariance, and so a linear summary of the value functions.
One fold's estimate of it is the fit's own, moved by the influences to where that fold alone would
put it. To first order the other folds, which made the ranking, then have no part in it.

A basis cannot tell the top share from its own smooth likeness of it. So only that likeness is left
to the fit, and the rest is weighted directly, as a doubly robust score is. See "Rankings" in
docs/methods.md.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from rlinfer.analyses.ranking.folds import Folds
from rlinfer.analyses.ranking.learning import persistence
from rlinfer.analyses.value_functions import Summands, ValueFunctions
from rlinfer.arrays import Floats, Ints
from rlinfer.basis import Sieve
from rlinfer.data import States, Transitions, add_up
from rlinfer.data.runs import traced
from rlinfer.data.transitions import by_chunk, pieces
from rlinfer.estimands.horizons import Horizon
from rlinfer.inference.estimate import Estimate, InfluenceFunction, reward_weights
from rlinfer.inference.q_fit.value_function import ValueSummary
from rlinfer.inference.sandwich import MIN_UNEXPLAINED

# Some functions of the state, as columns.
StateFunctions = Callable[[States], Floats]

# An action with this share of the weight of the heaviest has a part in the difference.
_MIN_SHARE_OF_WEIGHT = 0.1
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Judged:
    """Some estimates, of shape (k,), with each unit's influence on them, of shape (units, k)."""

    value: Floats
    influence: Floats


@dataclass(frozen=True, eq=False)
class Judge:
    """The `summands` of a difference of two values, with all the fit's `rows` in their `folds`."""

    functions: ValueFunctions
    summands: Summands
    rows: Transitions
    folds: Folds

    def average(self) -> Judged:
        """Return the fit's own estimate of the difference, which owes nothing to a ranking."""
        estimate = Estimate.of_summands(self.summands)
        influence = self._by_unit(self._influence[:, None], self.folds.row_units)
        if self.functions.reference.sampled:
            deviations = _in_chunks(estimate.deviations, self._states)
            of_starts = (self._shares * deviations)[:, None]
            influence += self._by_unit(of_starts, self.folds.start_units)
        return Judged(np.array([estimate.value]), influence)

    def covariances(self, fold: int, functions: StateFunctions) -> Judged:
        """Estimate the covariance of the difference with each function, over the reference."""
        mean = self._shares @ functions(self._states)

        def centred(states: States) -> Floats:
            return functions(states) - mean

        smooth = self._smooth_part(centred)
        value, influence, gains = self._of_fit(smooth)
        is_held = self.folds.of_rows == fold
        share = float(np.average(is_held, weights=self.rows.row_weights))
        held = influence[is_held] / share
        value += held.sum(axis=0) - influence.sum(axis=0)

        if smooth is not centred:
            rest, of_rows = self._of_residuals(lambda states: centred(states) - smooth(states))
            held += of_rows[is_held] / share
            value += rest + of_rows[is_held].sum(axis=0) / share
        by_unit = self._by_unit(held, self.folds.row_units[is_held])

        if self.functions.reference.sampled:
            moved, of_starts = self._of_starts(fold, centred(self._states), gains)
            value += moved
            by_unit += of_starts
        return Judged(value, by_unit)

    def _of_fit(self, functions: StateFunctions) -> tuple[Floats, Floats, Floats]:
        """Return the fit's mean of the difference times each function, and the rows' influences.

        Last comes the difference in each of the reference's states. A weighting method regresses
        on the functions that it is given, so they are made orthonormal, with the constant.
        """
        reference = self.functions.reference

        def with_constant(states: States) -> Floats:
            return np.column_stack([np.ones(len(states)), functions(states)])

        X = _in_chunks(with_constant, self._states)
        sizes, directions = np.linalg.eigh((X.T * self._shares) @ X)
        is_kept = sizes > _ROUNDING * sizes[-1]
        forth = directions[:, is_kept] / np.sqrt(sizes[is_kept])
        back = (directions[1:, is_kept] * np.sqrt(sizes[is_kept])).T

        moments = np.zeros(len(back))
        influence = np.zeros((len(self.rows), len(back)))
        for summand in self.summands:
            summary = summand.fit.over(reference, lambda states: with_constant(states) @ forth)
            scale = summand.scale / reference.mass
            moments += scale * summary.value
            influence += scale * by_chunk(self.rows, partial(_left_out_influence, summary))
        gains = X @ forth @ moments if self._weights_episodes else self._gains
        return moments @ back, influence @ back, gains

    def _of_residuals(self, functions: StateFunctions) -> tuple[Floats, Floats]:
        """Return the plug-in mean of the difference times each function, and each row's correction.

        That is its influence on the average, times the functions' mean over the states that led
        up to the row.
        """
        plug_in = (self._shares * self._gains) @ _in_chunks(functions, self._states)
        at_rows = _in_chunks(functions, self.rows.here)
        at_starts = _at_likely_starts(at_rows, self.rows, self.functions.horizon)
        return plug_in, at_starts * self._influence[:, None]

    def _of_starts(self, fold: int, centred: Floats, gains: Floats) -> tuple[Floats, Floats]:
        """Return the move from all the first states to the fold's, and their units' influences."""
        shares = self._shares
        products = centred * (gains - shares @ gains)[:, None]
        influence = shares[:, None] * (products - shares @ products)
        units = self.folds.start_units
        is_held = self.folds.of_units[units] == fold
        held = influence[is_held] / shares[is_held].sum()
        return held.sum(axis=0), self._by_unit(held, units[is_held])

    def _smooth_part(self, functions: StateFunctions) -> StateFunctions:
        """Return the functions' regression on the basis, or themselves if nothing is to be added.

        A table misses nothing, nor do weights for whole episodes. No row speaks for a given state.
        """
        if self._weights_episodes or self.functions.reference.is_given or self._sieve is None:
            return functions
        coefficients = self._inverse_gram @ self._products_with(functions)
        return lambda states: self._features(states) @ coefficients

    def _products_with(self, functions: StateFunctions) -> Floats:
        """Add up the features times some functions, over the weighted rows of the first stage."""
        weights = self._weights * (self.rows.stage == 0)
        return add_up(
            (self._features(chunk.here).T * own) @ functions(chunk.here)
            for chunk, own in pieces(self.rows, weights)
        )

    def _features(self, states: States) -> Floats:
        """Return, as columns, the functions of the state along which the fit's gain can vary."""
        assert self._sieve is not None
        if not states.space.actions.doses:
            return self._sieve.features(states).T
        each = np.ones((len(states), 1))
        low, high = (self._sieve.features(states.with_doses(each * end)) for end in self._doses)
        return np.asarray((high - low).T)

    @cached_property
    def _doses(self) -> Floats:
        return np.array([self.rows.doses.min(axis=0), self.rows.doses.max(axis=0)])

    @cached_property
    def _sieve(self) -> Sieve | None:
        """The smallest unpenalised sieve among the actions that count, or None for a table."""
        basis = self.functions.evaluate.sieve.plain_basis(self.functions.sample)
        if basis.is_table:
            return None
        totals = np.bincount(self.rows.action, self._weights)
        actions = np.flatnonzero(totals >= _MIN_SHARE_OF_WEIGHT * totals.max())
        return min((basis.by_action[action] for action in actions), key=len)

    @cached_property
    def _inverse_gram(self) -> Floats:
        gram = self._products_with(self._features)
        return np.asarray(np.linalg.pinv(gram, _ROUNDING, hermitian=True))

    @cached_property
    def _weights(self) -> Floats:
        """The size of each row's weight in the average difference."""
        return np.abs(by_chunk(self.rows, partial(reward_weights, self.summands))[:, 0])

    @cached_property
    def _influence(self) -> Floats:
        """Each row's influence on the average difference, as the fit's sandwich has it."""

        def of_summand(summand: InfluenceFunction, chunk: Transitions) -> Floats:
            found = summand.source.scores(chunk)
            return self.functions.sandwich.corrected(found, summand) + found.shared

        each = [
            item.scale * by_chunk(self.rows, partial(of_summand, item)) for item in self.summands
        ]
        return np.asarray(np.sum(each, axis=0)[:, 0])

    @cached_property
    def _gains(self) -> Floats:
        """The fitted difference in each of the reference's states."""
        each = [item.scale * _in_chunks(item.fit.values, self._states) for item in self.summands]
        return np.asarray(np.sum(each, axis=0))

    @property
    def _weights_episodes(self) -> bool:
        return any(summand.fit.weights_episodes for summand in self.summands)

    @cached_property
    def _states(self) -> States:
        return self.functions.reference.gathered()

    @cached_property
    def _shares(self) -> Floats:
        return np.asarray(self._states.weights / self.functions.reference.mass)

    def _by_unit(self, influence: Floats, units: Ints) -> Floats:
        shape = len(self.folds.of_units), len(units)
        members = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))), shape)
        return np.asarray(members @ influence)


def _at_likely_starts(columns: Floats, rows: Transitions, horizon: Horizon) -> Floats:
    """Return some functions' mean over the states from which a policy may have come to each row.

    By stage that is the first state. Otherwise it is a discounted mean of the row's own and the
    earlier ones, in which those before the first are predicted by an autoregression.
    """
    follows = rows.follows
    if rows.states.space.stages:
        return traced(columns * (rows.stage == 0)[:, None], 1.0 * follows)
    discount = persistence(rows, horizon)
    later = columns[follows]
    earlier = columns[np.roll(follows, -1)]
    squares = np.square(earlier).sum(axis=0)
    slopes = np.clip((later * earlier).sum(axis=0) / np.where(squares > 0, squares, 1.0), -1, 1)
    columns = np.where(follows[:, None], columns, columns / (1 - discount * slopes))
    return (1 - discount) * traced(columns, discount * follows)


def _left_out_influence(summary: ValueSummary, chunk: Transitions) -> Floats:
    """Return each row's influence with the residual that it would have if it were left out.

    The fit takes part of each residual, and so much of the other folds' noise would stay behind.
    """
    found = summary.scores(chunk)
    unexplained = np.maximum(1 - found.leverage(), MIN_UNEXPLAINED)
    return np.asarray(found.influence / np.reshape(unexplained, (-1, 1)) + found.shared)


def _in_chunks(function: Callable[[States], Floats], states: States) -> Floats:
    return np.concatenate([function(chunk) for chunk in states.chunks()])
