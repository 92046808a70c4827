"""Logistic regression with a normal prior.

`Logistic` fits a sample by sums over chunks, so that it is the same in memory and on Dask.
`logistic_coefficients` does the same for plain arrays.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from scipy import linalg, special

from rlinfer.arrays import Bools, Floats
from rlinfer.data import Sample, States, Transitions

# The prior's precision for a function whose mean square is 1. It is weak enough to let a
# probability come near 0 or 1, and keeps the fit finite there.
_PRECISION = 0.01
# This share of the diagonal settles the coefficients of functions that repeat one another.
_TIE_BREAK = 1e-9
_MAX_ITERATIONS = 50
# Newton's method stops when a step would raise the log likelihood by less than about this.
_TOLERANCE = 1e-4


class Regressors(Protocol):
    """Some functions of the states, as a `Sieve` has."""

    def features(self, states: States) -> Floats:
        """Return one row for each function, and one column for each state."""

    def __len__(self) -> int: ...


# Gives, for each transition, whether it counts, and whether it has the event.
Outcome = Callable[[Transitions], tuple[Bools, Bools]]


@dataclass(frozen=True)
class _Likelihood:
    """The log likelihood of some rows at some coefficients, its gradient and its information."""

    log: float
    score: Floats
    information: Floats

    @classmethod
    def of(cls, features: Floats, events: Bools, weights: Floats, logits: Floats) -> "_Likelihood":
        # This is the log of 1 + exp(logits). It cannot overflow, and is quicker than `log_expit`.
        log_total = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        p = np.exp(logits - log_total)
        scaled = features * np.sqrt(weights * p * (1 - p))
        return cls(
            log=weights @ (events * logits - log_total),
            score=features @ (weights * (events - p)),
            information=scaled @ scaled.T,
        )

    def penalised(self, prior: Floats, coefficients: Floats) -> "_Likelihood":
        """Add a normal prior about 0, whose precision is this matrix."""
        return _Likelihood(
            log=self.log - float(coefficients @ prior @ coefficients) / 2,
            score=self.score - prior @ coefficients,
            information=self.information + prior,
        )


def logistic_coefficients(
    features: Floats, events: Bools, *, weights: Floats, offset: Floats | float, prior: Floats
) -> Floats:
    """Fit a logistic regression to rows that are at hand.

    Parameters
    ----------
    features : array of shape (p, n)
    events, weights : arrays of shape (n,)
    offset : array of shape (n,), or float
        The log odds to which the features add.
    prior : array of shape (p, p)
        The precision of a normal prior on the coefficients, about 0.

    Returns
    -------
    array of shape (p,)
    """

    def likelihood(coefficients: Floats) -> _Likelihood:
        return _Likelihood.of(features, events, weights, offset + coefficients @ features)

    return _maximised(likelihood, prior, start=np.zeros(len(features)))[0]


def _maximised(
    likelihood: Callable[[Floats], _Likelihood], prior: Floats, start: Floats
) -> tuple[Floats, Floats]:
    """Maximise a penalised likelihood by Newton's method, halving any step that fails.

    It returns the coefficients, and the information with the prior's.
    """
    coefficients = start
    here = likelihood(coefficients).penalised(prior, coefficients)
    for _ in range(_MAX_ITERATIONS):
        step = _solve(here.information, here.score)
        trial = here
        while step @ here.score > _TOLERANCE:
            trial = likelihood(coefficients + step).penalised(prior, coefficients + step)
            if trial.log >= here.log:
                break
            step = step / 2
        coefficients = coefficients + step
        if step @ here.score <= _TOLERANCE:
            break
        here = trial
    return coefficients, here.information


@dataclass(frozen=True, eq=False)
class Logistic:
    """A fitted logistic regression.

    Attributes
    ----------
    blocks : sequence of Regressors
        The regressors, whose coefficients follow one another.
    coefficients : array of shape (p,)
    covariance : array of shape (p, p)
        The inverse of the information, with the prior's.
    """

    blocks: Sequence[Regressors]
    coefficients: Floats
    covariance: Floats

    @classmethod
    def fit(
        cls,
        sample: Sample,
        outcome: Outcome,
        blocks: Sequence[Regressors],
        start: "Logistic | None" = None,
    ) -> "Logistic":
        """Fit it by a pass over the sample for each of Newton's steps.

        A fit on the first few `blocks`, or on fewer rows, may serve as the `start`.
        """
        prior = _prior(sample, outcome, blocks)
        likelihood = partial(_likelihood_of_sample, sample, outcome, blocks)
        coefficients, information = _maximised(likelihood, prior, _padded(start, blocks))
        return cls(blocks, coefficients, _solve(information, np.eye(len(coefficients))))

    def predict(self, states: States) -> tuple[Floats, Floats]:
        """Return the probability in each state, and its sampling variance."""
        features = _features(self.blocks, states)
        p = special.expit(self.coefficients @ features)
        of_logit = np.einsum("ij,ij->j", self.covariance @ features, features)
        leverage = np.minimum(states.weights * p * (1 - p) * of_logit, 1)
        return p, p * (1 - p) * leverage

    def p_value_of(self, block: Regressors, sample: Sample, outcome: Outcome) -> float:
        """Return the p-value of Rao's score test for adding a block of regressors."""
        blocks = [*self.blocks, block]
        prior = _prior(sample, outcome, blocks)
        coefficients = _padded(self, blocks)
        sums = _likelihood_of_sample(sample, outcome, blocks, coefficients)
        sums = sums.penalised(prior, coefficients)
        new = slice(len(self.coefficients), None)
        inverse = _solve(sums.information, np.eye(len(prior)))
        statistic = sums.score @ inverse @ sums.score
        # A function that repeats others, or lies where the event is certain, is left to the prior.
        df = len(block) - np.trace((inverse @ prior)[new, new])
        return float(special.chdtrc(max(df, 1.0), statistic))


def _features(blocks: Sequence[Regressors], states: States) -> Floats:
    return np.vstack([block.features(states) for block in blocks])


def _padded(fit: Logistic | None, blocks: Sequence[Regressors]) -> Floats:
    """Return a fit's coefficients, with zeros for the blocks that it lacks."""
    coefficients = np.zeros(sum(map(len, blocks)))
    if fit is not None:
        coefficients[: len(fit.coefficients)] = fit.coefficients
    return coefficients


def _counted(
    outcome: Outcome, blocks: Sequence[Regressors], chunk: Transitions
) -> tuple[Floats, Bools, Floats]:
    """Return the regressors, the events and the sampling weights of the rows that count."""

    def compute() -> tuple[Floats, Bools, Floats]:
        counts, events = outcome(chunk)
        at = chunk.current[counts]
        return _features(blocks, chunk.states)[:, at], events[counts], chunk.states.weights[at]

    return chunk.cached((outcome, *blocks), compute)


def _prior(sample: Sample, outcome: Outcome, blocks: Sequence[Regressors]) -> Floats:
    """Return the prior's precision, which is the same however each block is parametrised."""

    def sums(chunk: Transitions) -> tuple[Floats, float]:
        features, _, weights = _counted(outcome, blocks, chunk)
        parts = np.split(features, np.cumsum([len(block) for block in blocks[:-1]]))
        return linalg.block_diag(*((part * weights) @ part.T for part in parts)), weights.sum()

    gram, weight = sample.total(sums)
    squares = np.where(np.diag(gram) > 0, np.diag(gram), 1.0)
    return np.asarray(_PRECISION * gram / max(weight, 1.0) + _TIE_BREAK * np.diag(squares))


def _likelihood_of_sample(
    sample: Sample, outcome: Outcome, blocks: Sequence[Regressors], coefficients: Floats
) -> _Likelihood:
    def of_chunk(chunk: Transitions) -> _Likelihood:
        features, events, weights = _counted(outcome, blocks, chunk)
        return _Likelihood.of(features, events, weights, coefficients @ features)

    return sample.total(of_chunk)


def _solve(information: Floats, right: Floats) -> Floats:
    return np.asarray(linalg.cho_solve(linalg.cho_factor(information), right))
