"""Functions of the time since an episode began: a baseline for each period, and slopes for some.

Where subjects can die or leave, the hazard is seldom the same in every period. A fit that pooled
the periods would give the first one the risk of the later ones.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis.variables.marginals import Indicators
from rlinfer.data.coding import Coding
from rlinfer.data.sample import Sample
from rlinfer.data.states import PERIOD, STAGE, States, Variable
from rlinfer.data.transitions import Transitions
from rlinfer.formula.expression import Expression

# After so many periods, each band is twice as long as the one before.
_MAX_SINGLE = 60
_ROWS_FOR_A_BAND = 5
# A last band that stands for all later periods holds at least this share of the rows.
_OPEN_SHARE = 0.2

# With no levels of its own, it opens no gap where an action was not taken in some period.
_PERIOD = Variable(
    Expression("_input0", (PERIOD,), "period", "period"), Coding("period", "int"), ()
)


@dataclass(frozen=True)
class Periods(Indicators):
    """An indicator for each band of periods, or of stages, but the first.

    `levels` holds the first period of each such band. A state that was given by itself, and not
    as part of a trajectory, is in the first period.
    """

    @classmethod
    def of_stages(cls, count: int) -> "Periods":
        """Return a band for each of `count` stages."""
        expression = Expression("_input0", (STAGE,), "stage", "stage")
        variable = Variable(expression, Coding("stage", "int"), tuple(map(float, range(count))))
        return cls(variable, tuple(map(float, range(1, count))))

    @property
    def names(self) -> list[str]:
        """Each band's first period, counted from 1."""
        names = []
        for first, after in zip(self.levels, [*self.levels[1:], np.inf], strict=False):
            name = f"{self.variable.name} {first + 1:g}"
            names.append(name if after == first + 1 else f"{name} on")
        return names

    def evaluate(self, states: States) -> Floats:
        """Return an array (bands, states)."""
        return np.asarray(np.arange(len(self))[:, None] == self.cells(states), dtype=float)

    def cells(self, states: States) -> Ints:
        """Return each state's band, or −1 for the first."""
        period = states.columns.get(self.variable.expression.inputs[0], np.zeros(len(states)))
        return np.searchsorted(self.levels, period, side="right") - 1

    def counts(self, rows: Transitions, chosen: Bools) -> Ints:
        """Count the `chosen` rows in each band."""
        bands = self.cells(rows.states)[rows.current[chosen]] + 1
        return np.bincount(bands, minlength=len(self) + 1)

    def merged(self, count: int, rows: Transitions) -> "Periods":
        """Return at most so many bands, with about equal shares of the rows."""
        if count > len(self):
            return self
        before = np.cumsum(self.counts(rows, np.ones(len(rows), dtype=bool)))[:-1]
        even = len(rows) * np.arange(1, count) / count
        nearest = np.abs(before - even[:, None]).argmin(axis=1)
        return replace(self, levels=tuple(self.levels[at] for at in np.unique(nearest)))


@dataclass(frozen=True)
class Baselines:
    """The request that each period have a baseline of its own.

    Attributes
    ----------
    open_ended : bool
        Whether the value reaches beyond the last period that was seen. The last baseline then
        holds for all later ones.
    product_limit : int
        The number of periods that keep their own baselines however few their rows, as in Kaplan
        and Meier's estimate. If it is 0, thin periods are joined.
    """

    open_ended: bool
    product_limit: int = 0

    def periods(self, sample: Sample, action: int | None = None) -> Periods:
        """Return the bands for the rows of one action, or for all the rows."""
        if not self.product_limit:
            return self._joined(np.sort(_periods_of(action, sample.gather())))
        counts = sample.total(partial(self._counts, action))
        return Periods(_PERIOD, tuple(map(float, np.flatnonzero(counts)[1:])))

    def _counts(self, action: int | None, rows: Transitions) -> Ints:
        """Count the rows in each period, with all beyond the `product_limit` in one more count."""
        period = np.minimum(_periods_of(action, rows), self.product_limit).astype(int)
        return np.bincount(period, minlength=self.product_limit + 1)

    def _joined(self, seen: Floats) -> Periods:
        """Join neighbouring periods until each band has a few of the rows that were `seen`."""
        last_rows = max(_ROWS_FOR_A_BAND, _OPEN_SHARE * len(seen) if self.open_ended else 0)
        candidates = np.concatenate([np.arange(1, _MAX_SINGLE), _MAX_SINGLE * 2 ** np.arange(20)])
        firsts = []
        used = 0
        for first, before in zip(candidates, np.searchsorted(seen, candidates), strict=True):
            if before - used >= _ROWS_FOR_A_BAND and len(seen) - before >= last_rows:
                firsts.append(float(first))
                used = before
        if self.open_ended and firsts and firsts[-1] >= seen[-1]:
            # Nothing was seen after the last period, so it cannot show what follows it.
            firsts.pop()
        return Periods(_PERIOD, tuple(firsts))


def _periods_of(action: int | None, rows: Transitions) -> Floats:
    """Return the period of each row that took an action, or of every row."""
    current = rows.current if action is None else rows.current[rows.action == action]
    return np.asarray(rows.states.columns[PERIOD][current])
