"""The features of a policy on a basis φ(x, a) that is smooth in the doses.

The dose that was taken is a column of the states, so ξ is the sieve as it stands. U(x) is the same
sieve at the states with the policy's doses in that column. No density of the dose is needed.
"""

from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis import Sieve
from rlinfer.data import States
from rlinfer.estimators.sieve.features.links import PartOfF
from rlinfer.estimators.sieve.features.splines import SplineFeatures
from rlinfer.linalg.packing import Columns


@dataclass(frozen=True, eq=False)
class AtDoses:
    """A `sieve` that is evaluated with other `doses`, at the one table of states they are for."""

    sieve: Sieve
    doses: Floats

    def __len__(self) -> int:
        return len(self.sieve)

    def features(self, states: States) -> Floats:
        """Return one row for each function, and one column for each state."""
        return self.sieve.features(states.with_doses(self.doses))

    def columns(self, states: States) -> Columns:
        """Return the `features`, packed if they are nearly all zero."""
        return states.cached(self, lambda: self.columns_at(states, np.arange(len(states))))

    def columns_at(self, states: States, at: Ints) -> Columns:
        """Return the `columns` at some positions."""
        return self.sieve.columns_at_doses(states, at, self.doses[at])


@dataclass(frozen=True, eq=False)
class DoseFeatures(SplineFeatures):
    """Features with a slot for each label, for the behavior as for any other policy.

    The behavior is then the limit of ever smaller shifts. Nothing is moved between the labels: a
    dose at which the data do not determine Q counts as a state without data.
    """

    def mean_action(self, states: States) -> Floats:
        """Return the weight on each label, and then the mean of each dose."""
        weights = self.policy.on(states).weights
        doses = (weights[:, :, None] * np.nan_to_num(self._doses(states))).sum(axis=1)
        return np.hstack([self.slot_weights(states), doses])

    def _doses(self, states: States) -> Floats:
        """Return the doses of each of the policy's weighted actions, as (states, k, doses)."""
        chosen = self.policy.on(states)
        doses = chosen.doses
        if doses is None:
            doses = np.repeat(states.doses[:, None], chosen.weights.shape[1], axis=1)
        return np.stack([states.allowed(each) for each in doses.swapaxes(0, 1)], axis=1)

    def _all_parts(self, states: States) -> list[PartOfF]:
        chosen = self.policy.on(states)
        parts = []
        no_data = np.zeros(len(states))
        for weight, codes, doses in zip(
            chosen.weights.T, chosen.actions.T, self._doses(states).swapaxes(0, 1), strict=True
        ):
            is_known = np.isfinite(doses).all(axis=1)
            no_data += weight * ~is_known
            # Any finite dose will do where there is no share.
            doses = np.where(is_known[:, None], doses, 0.0)
            for slot, sieve in enumerate(self.sieves):
                share = weight * (is_known & (codes == slot))
                if share.any():
                    given = AtDoses(sieve, doses)
                    has_data = self._has_data(slot, given, states)
                    parts.append(PartOfF(self.slots[slot], given, share * has_data))
                    no_data += share * ~has_data
        return [*parts, PartOfF(slice(self.width - 1, self.width), Sieve(()), no_data)]

    def _has_data(self, slot: int, given: AtDoses, states: States) -> Bools:
        if self.spans:
            return self.spans[slot].covers(given.columns(states))
        return given.sieve.covers(states)
