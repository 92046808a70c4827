"""Ranking the states by how much one policy gains over another, from some subjects alone.

The sieve is fitted afresh to those subjects, so no other's outcome reaches the ranking. Each state
then gets a doubly robust score: the fitted difference, plus the weighted residuals that follow it.
The residuals hold whatever the basis missed, and so does the regression of those scores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rlinfer.analyses.ranking.boosting import Booster, Regression, factors_of
from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.runs import traced
from rlinfer.data.transitions import by_chunk
from rlinfer.errors import RLInferError
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimands.horizons import Average, Discounted, Horizon
from rlinfer.estimands.reference import Reference
from rlinfer.estimators.sieve import Panel, SieveEstimator
from rlinfer.inference.estimate import Estimate, reward_weights
from rlinfer.inference.q_fit.arrays import without_future
from rlinfer.policies.starting import afresh

# A ranking is learned from about so many values, rows times variables, but never from fewer rows.
_MAX_VALUES = 1_000_000
_MIN_ROWS = 10_000
# The long run counts as so many steps.
_MAX_STEPS = 1_000


@dataclass(frozen=True)
class Ranking:
    """An order of the states, by a `regression` that predicts the gain.

    Attributes
    ----------
    scores : ndarray
        The distinct predictions in the reference, in rising order.
    ahead, tied : ndarray
        For each of them, the share of the reference that has a higher one, and that has the same.
    """

    regression: Regression
    scores: Floats
    ahead: Floats
    tied: Floats

    @classmethod
    def among(cls, regression: Regression, states: States) -> "Ranking":
        """Place a regression's predictions among those of the reference's `states`."""
        scores, level = np.unique(regression.at(variables_of(states)), return_inverse=True)
        tied = np.bincount(level, states.weights) / states.weights.sum()
        ahead = np.cumsum(tied[::-1])[::-1] - tied
        return cls(regression, scores, ahead, tied)

    @property
    def ranks(self) -> Floats:
        """Each score's rank, from 0 for the best to 1. Ties have the middle of their range."""
        return self.ahead + self.tied / 2

    def levels(self, states: States) -> Ints:
        """Return the position of the nearest of the `scores` to each state's."""
        return self.nearest(self.regression.at(variables_of(states)))

    def nearest(self, predictions: Floats) -> Ints:
        """Return the position of the nearest of the `scores` to each of some predictions."""
        return np.searchsorted((self.scores[1:] + self.scores[:-1]) / 2, predictions)

    def in_top(self, shares: Floats) -> Floats:
        """Return each score's chance of being in each top share. Ties are broken at random."""
        return np.asarray(np.clip((shares - self.ahead[:, None]) / self.tied[:, None], 0, 1))


def variables_of(states: States) -> Floats:
    """Return the state variables' coded values, with shape (variables, states)."""
    return np.array([states.values(variable) for variable in states.space.variables.values()])


def persistence(rows: Transitions, horizon: Horizon) -> float:
    """Return the discount that has the same effective number of steps as the horizon."""
    steps = horizon.effective_steps(float(rows.discount.mean()))
    return 1 - 1 / min(steps, _MAX_STEPS)


def learn(functions: ValueFunctions, policies: Sequence[str], rows: Transitions) -> Regression:
    """Predict the first policy's value less the second's, from these `rows` and no others.

    The first reward's difference is far less noisy than the whole's, so it is learned first. If the
    rows cannot value both policies, the prediction is the same in every state.
    """
    variables = rows.states.space.variables.values()
    rows = Sample.of(rows).gather(max(_MAX_VALUES // len(variables), _MIN_ROWS))
    here = afresh(rows.here)
    is_start = _can_start(functions.reference, here)
    regression = Regression({})
    if not is_start.any():
        return regression
    starts = here.take(np.flatnonzero(is_start))
    X = variables_of(here)
    factors = factors_of(X[:, is_start], [item.coding.kind == "labels" for item in variables])
    on_rows = Booster(X, factors, rows.subject)
    if isinstance(functions.horizon, Average):
        # The long run forgets whatever changes.
        changes = np.asarray(np.diff(X)[:, np.diff(rows.subject) == 0].any(axis=1))
        factors = [factor for factor in factors if not changes[factor.variable]]
    on_starts = Booster(X[:, is_start], factors, rows.subject[is_start])

    reference = Reference.fixed(starts, "")
    estimands = [replace(functions.estimands[name], reference=reference) for name in policies]
    for sieve, sample, own in _questions(functions.evaluate.sieve.without_trees, rows, estimands):
        difference = _difference(sieve, sample, own)
        if difference is None:
            continue
        asked = sample.gather(len(sample))
        influence = _net_influence(difference, asked, on_rows)
        carried = persistence(asked, own[0].horizon) * rows.follows
        noise = _credited(influence, is_start * here.weights, carried)[is_start]
        fitted = np.concatenate([difference.deviations(chunk) for chunk in starts.chunks()])
        regression = on_starts.fit(fitted + noise, noise, starts.weights, regression)
    return regression


def _can_start(reference: Reference, states: States) -> Bools:
    """Mark the states to learn from: those of the first stage that meet any condition on them."""
    is_first_stage: Bools = states.stage == 0
    if reference.admits is None or not reference.has_drawn_actions:
        return is_first_stage
    return is_first_stage & reference.admits(states)


def _questions(
    sieve: SieveEstimator, rows: Transitions, estimands: Sequence[Estimand]
) -> Iterator[tuple[SieveEstimator, Sample, Sequence[Estimand]]]:
    """Yield what to fit for the first reward, if there are later ones, and then for the whole.

    The jackknife is left out. It adds much noise to a ranking, and mends little but its scale.
    """
    effects = replace(sieve.panel.effects, jackknife=False)
    if rows.discount.any() and estimands[0].horizon.steps != 1:
        is_staged = bool(rows.states.space.stages)
        first = [
            replace(
                key, horizon=Discounted(0), policy=key.policy if is_staged else key.policy.at(0)
            )
            for key in estimands
        ]
        yield replace(sieve, panel=Panel(effects)), Sample.of(without_future(rows)), first
    yield replace(sieve, panel=replace(sieve.panel, effects=effects)), Sample.of(rows), estimands


def _difference(
    sieve: SieveEstimator, sample: Sample, estimands: Sequence[Estimand]
) -> Estimate | None:
    """Fit one value less the other, if the sample can bear it."""
    try:
        first, second = sieve.estimate(sample, estimands, sieve.plain_basis(sample))
    except RLInferError:
        return None
    difference = first - second
    return difference if np.isfinite(difference.value) else None


def _net_influence(difference: Estimate, rows: Transitions, booster: Booster) -> Floats:
    """Return each row's influence, less that of whatever the basis missed under both policies."""
    influence = by_chunk(rows, partial(_influence, difference))
    weights = by_chunk(rows, partial(reward_weights, difference.summands))[:, 0]
    residuals = np.divide(influence, weights, out=np.zeros(len(rows)), where=weights != 0)
    shared = booster.fit(residuals, residuals, np.square(weights), Regression({}))
    return np.asarray(influence - weights * shared.at(booster.X))


def _influence(estimate: Estimate, chunk: Transitions) -> Floats:
    each = [item.scale * item.source.scores(chunk).influence[:, 0] for item in estimate.summands]
    return np.asarray(np.sum(each, axis=0))


def _credited(influence: Floats, start_weights: Floats, carried: Floats) -> Floats:
    """Share each row's influence among the starts at or before it, the nearer ones getting more.

    Return what each start gets, on the scale of a value.
    """
    claims = traced(start_weights, carried)
    each = np.divide(influence, claims, out=np.zeros(len(claims)), where=claims > 0)
    backwards = traced(each[::-1].copy(), np.roll(carried, -1)[::-1])
    return np.asarray(start_weights.sum() * backwards[::-1])
