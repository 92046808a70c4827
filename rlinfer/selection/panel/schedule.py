"""What can be learned when the time gives away the action, as in a rollout to everyone at once.

An action is then compared with another only across times. So the times are the replicates, however
many subjects there are, and the schedule of actions is the design of an experiment on them. That
design says which terms can be fitted, and whether blocks of time can serve as clusters.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np
from scipy import linalg

from rlinfer.arrays import Floats
from rlinfer.data import Sample, Transitions, add_up
from rlinfer.data.groupings import Grouping
from rlinfer.data.runs import run_starts, traced
from rlinfer.estimands.horizons import Horizon
from rlinfer.estimators.sieve import Contrasts, SieveEstimator
from rlinfer.inference.shocks import CommonShocks
from rlinfer.selection.panel.refutation import stand_in_policy

# Blocks of time replicate a schedule if the fit hides at most this share of any term's variance
# from them. That is the loss with about six equal blocks, and twice that with the usual twelve.
_MAX_HIDDEN = 0.17
# The decay of the sum of the earlier actions, as in the panel model's terms for the past.
_DECAY = 2 / 3
_ROUNDING = 1e-8


class Assumption(Enum):
    """What a fit takes on trust because the schedule cannot show it. As text it is a clause."""

    NO_CHANGE_AT_A_SWITCH = auto()
    NO_COMMON_SHOCKS = auto()
    NO_DELAYS = auto()

    def __str__(self) -> str:
        return _WORDS[self]


_WORDS = {
    Assumption.NO_CHANGE_AT_A_SWITCH: (
        "nothing else changed when the action did, beyond the shocks and drift seen at other "
        "times, since there is one schedule for all"
    ),
    Assumption.NO_COMMON_SHOCKS: (
        "there is no trend and no shock common to the subjects, since there is one schedule for all"
    ),
    Assumption.NO_DELAYS: (
        "actions have later effects only through the state, since the schedule cannot show others"
    ),
}


@dataclass(frozen=True, eq=False)
class CommonSchedule:
    """The actions that were taken at each of T times.

    Attributes
    ----------
    times : Grouping
        The distinct times.
    actions : array of shape (T, contrasts)
        The mean of any doses at each time, and the indicators of its commonest label.
    """

    times: Grouping
    actions: Floats

    @classmethod
    def of(cls, name: str, sample: Sample) -> "CommonSchedule":
        """Read the schedule off a whole sample, whose time is called `name`."""
        times = Grouping.by_time(name, sample)
        shape = len(times), len(sample.space.actions)

        def tally(rows: Transitions) -> Floats:
            cells = np.ravel_multi_index((times.of_rows(rows), rows.action), shape)
            return 1.0 * np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)

        counts = np.sum(sample.parts.collect(tally), axis=0)
        contrasts = Contrasts.of(sample)
        is_taken = counts.argmax(axis=1)[:, None] == contrasts.actions

        def dose_totals(rows: Transitions) -> list[Floats]:
            doses = contrasts.taken(rows).T[: len(contrasts.doses)]
            return [1.0 * np.bincount(times.of_rows(rows), dose, len(times)) for dose in doses]

        totals: list[Floats] = add_up(sample.parts.collect(dose_totals)) if contrasts.doses else []
        means = [total / counts.sum(axis=1) for total in totals]
        return cls(times, np.column_stack([*means, 1.0 * is_taken]))

    @cached_property
    def shows_delays(self) -> bool:
        """Whether the earlier actions can be told from the present one, with a time to spare.

        They cannot if two actions alternate, for example. The first time has no known past.
        """
        present = self._present[1:]
        past = self._past[1:]
        apart = _span(present).shape[1] + _span(past - past.mean(axis=0)).shape[1]
        together = _span(np.hstack([present, past])).shape[1]
        return bool(apart == together < len(self.times))

    def design(self, has_delays: bool) -> Floats:
        """Return orthonormal columns that span the terms which are fitted to the times."""
        return _span(np.hstack([self._present, self._past]) if has_delays else self._present)

    def is_replicated_in(self, blocks: Grouping) -> bool:
        """Tell whether the switches are spread over so many `blocks` that none is fitted closely.

        A block with a high leverage has small residuals whatever its shocks were, as the block
        after a single switch has. With Hᵦ for a block's share of the information, clustering finds
        I − ΣHᵦ² of the terms' variance if the shocks are independent.
        """
        block = np.searchsorted(blocks.edges, self.times.edges, side="right").clip(min=1)
        parts = np.split(self.design(self.shows_delays), run_starts(block)[1:])
        shares = np.array([part.T @ part for part in parts])
        hidden = (shares @ shares).sum(axis=0)
        return bool(np.linalg.eigvalsh(hidden)[-1] <= _MAX_HIDDEN)

    def shocks(
        self, sample: Sample, sieve: SieveEstimator, horizon: Horizon
    ) -> CommonShocks | None:
        """Fit the common shocks to a stand-in policy's residuals, if any time is left to spare."""
        design = self.design(has_delays=sieve.panel.lagged_terms is not None and self.shows_delays)
        if design.shape[1] == len(self.times):
            return None
        basis = sieve.basis(sample)
        sample = horizon.stand_in.discounting(sample)
        (_, solution), *_ = sieve.solutions(sample, stand_in_policy(sample), basis)

        def sums(chunk: Transitions) -> Floats:
            time = self.times.of_rows(chunk)
            weight = chunk.row_weights
            columns = weight, weight * solution.residuals(chunk)
            return np.array([np.bincount(time, column, len(self.times)) for column in columns])

        weights, residuals = sample.total(sums)
        return CommonShocks.of(self.times, weights / weights.sum(), residuals / weights, design)

    @property
    def _present(self) -> Floats:
        return np.column_stack([np.ones(len(self.actions)), self.actions])

    @property
    def _past(self) -> Floats:
        """The last action and a decaying sum of the earlier ones, each less the first action."""
        last = np.pad(self.actions[:-1] - self.actions[0], ((1, 0), (0, 0)))
        return np.hstack([last, traced(last, np.full(len(last), _DECAY))])


def _span(columns: Floats) -> Floats:
    return np.asarray(linalg.orth(columns, _ROUNDING))
