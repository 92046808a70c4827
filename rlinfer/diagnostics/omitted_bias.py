"""The omitted-variable bias: how far something that a fit leaves out would move its values.

An estimate is a weighted sum of the rewards, ΣwY. If each reward holds a part z that the model
omits, the estimate picks up Σwz, where the true value has z's total over the future that it is
about. The difference is the omitted-variable bias. It is nil if the weights balance z, however
clearly a test finds z, and then there is nothing to warn of.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Sample, Transitions
from rlinfer.data.runs import run_firsts
from rlinfer.data.transitions import by_chunk
from rlinfer.estimands.horizons import Horizon
from rlinfer.estimands.reference import Reference
from rlinfer.inference.estimate import Estimate, reward_weights
from rlinfer.inference.sandwich import Sandwich
from rlinfer.inference.variance import Joint

# A bias of this many standard errors takes the coverage of a 95% interval to 88%.
MAX_BIAS = 0.75
# Anything within this many of its own standard errors may be noise.
NOISE = 2.0
# What stands for the length of a future that never ends.
_FOR_EVER = 1e6


@dataclass(frozen=True)
class OmittedBias:
    """The estimates of one fit, against which to weigh whatever it is found to omit."""

    estimates: Mapping[str, Estimate]
    sample: Sample
    horizon: Horizon
    reference: Reference
    sandwich: Sandwich

    def matters(self, omitted: Floats) -> bool:
        """Tell whether a value, or a difference, is biased by over `MAX_BIAS` standard errors.

        Parameters
        ----------
        omitted : array of shape (rows,)
            The omitted part of each reward, for the sample's gathered rows.
        """
        if not self._versions:
            return False
        units = np.unique(self.sandwich.units_of(self._rows), return_inverse=True)[1]
        centred = omitted - self.future @ omitted
        by_unit = np.array([np.bincount(units, each * centred) for each in self._imbalances])
        biases = self._contrasts @ by_unit.sum(axis=1)
        spread = by_unit - by_unit.mean(axis=1, keepdims=True)
        # What chance alone leaves unbalanced is in the standard error already.
        by_chance = NOISE * self._std_errors(spread @ spread.T)
        limits = np.maximum(MAX_BIAS * self._std_errors(self._covariance), by_chance)
        # An estimator that gives no weights has a bias of NaN, which cannot be called small.
        return not (np.abs(biases) <= limits).all()

    @cached_property
    def future(self) -> Floats:
        """Each gathered row's share of the future that the value is about, under the behavior.

        A row after which the subject is censored also stands for what would have come.
        """
        rows = self._rows
        horizon = self.horizon
        usual = horizon.usual_discount(self.sample)
        gamma = horizon.gamma if horizon.per is None else usual
        length = horizon.steps or _FOR_EVER
        step = _steps_into_episode(rows)
        if self.reference.is_initial:
            shares = gamma**step * (step < length)
            left = np.maximum(length - step - 1, 0)
        else:
            shares = _discounted_length(gamma, np.minimum(step + 1, length))
            left = np.full(len(rows), (length - 1) / 2)
        is_last = np.append(np.diff(rows.subject) != 0, True)
        is_censored = rows.continues & is_last
        unobserved = is_censored * usual * _discounted_length(usual, left)
        shares = rows.weight * shares * (1 + unobserved)
        return np.asarray(shares / (shares.sum() or 1))

    @cached_property
    def _rows(self) -> Transitions:
        return self.sample.gather()

    @cached_property
    def _versions(self) -> list[Estimate]:
        return [first for item in self.estimates.values() for first in item.versions[:1]]

    @cached_property
    def _imbalances(self) -> Floats:
        """For each estimate and row: its weight, less its part of the same total in the future."""
        rows = self._rows
        weights = np.array([representer_weights(item, rows) for item in self._versions])
        weights *= len(self.sample) / len(rows)
        return np.asarray(weights - np.outer(weights.sum(axis=1), self.future))

    @cached_property
    def _contrasts(self) -> Floats:
        """A row for each value, and for each difference of two."""
        each = np.eye(len(self._versions))
        first, second = np.triu_indices(len(each), 1)
        return np.vstack([each, each[first] - each[second]])

    def _std_errors(self, covariance: Floats) -> Floats:
        variances = np.sum(self._contrasts @ covariance * self._contrasts, axis=1)
        return np.asarray(np.sqrt(variances.clip(min=0)))

    @cached_property
    def _covariance(self) -> Floats:
        references = [self.reference] * len(self._versions)
        return Joint.of(self._versions, self.sample, self.sandwich, references).covariance.matrix


def representer_weights(estimate: Estimate, rows: Transitions) -> Floats:
    """Return one estimate's `reward_weights`, on any number of rows."""
    return by_chunk(rows, partial(reward_weights, estimate.summands))[:, 0]


def _steps_into_episode(rows: Transitions) -> Floats:
    first = run_firsts(rows.episode)
    follows_terminal = first > run_firsts(rows.subject)
    start = np.where(follows_terminal, rows.position[first], rows.position.min())
    return np.asarray(rows.position - start, dtype=float)


def _discounted_length(discount: float, steps: Floats) -> Floats:
    if discount >= 1:
        return steps
    return np.asarray((1 - discount**steps) / (1 - discount))
