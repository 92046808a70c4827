"""Carrying a subject's lasting level forward in full, as far as adoption goes with that level.

Least squares trusts a subject's past mean only in part, since the mean is noisy. Where subjects
with a high level adopt sooner, the rest of the level is then credited to adopting. A difference in
differences carries the whole level forward, and is misled where adoption follows a passing dip.

An adjustment is safe from both if its residual is uncorrelated with the state, and if a lasting
shift in all of a subject's values shifts its forecast by as much: parallel trends. The first is
imposed exactly. The second is a penalty, since a state that is nearly a trait meets both only at a
great cost in noise. Its weight is the one that balances the squared bias against the variance.
"""

from dataclasses import dataclass

import numpy as np

from rlinfer.analyses.delayed.history import History
from rlinfer.analyses.delayed.regression import Regression, RegressionSums
from rlinfer.arrays import Bools, Floats


@dataclass(frozen=True)
class LevelColumns:
    """Where the subject's level lies among the regressors, for a reward taken less its past mean.

    Each attribute marks some columns, so the marks of several chunks add up to themselves.

    Attributes
    ----------
    state, departures : bool arrays
        The functions of the state, and each of them less its mean so far.
    level : bool array
        The past mean of the rewards, if it is there.
    free : bool array
        All the summaries of the past. Unlike the state, they may go with the residual.
    """

    state: Bools
    departures: Bools
    level: Bools
    free: Bools

    @classmethod
    def after(
        cls, controls: Floats, history: History, looks_back: bool
    ) -> tuple[Floats, "LevelColumns"]:
        """Add the summaries of the past to some `controls`, which begin with the state.

        A step that `looks_back` gets none of the rewards, since they hold the one that it is about.
        """
        blocks = [history.departures]
        if not looks_back:
            blocks += [history.net_level, history.last_reward - history.net_level]
        columns = np.hstack([controls, *blocks])
        count = history.state.shape[1]
        place = np.arange(columns.shape[1])
        beyond = place - controls.shape[1]
        marks = cls(
            state=place < count,
            departures=(beyond >= 0) & (beyond < count),
            level=beyond == count,
            free=beyond >= 0,
        )
        return columns, marks

    def penalised(self, regression: Regression, sums: RegressionSums, weight: float) -> Regression:
        """Add `weight` times the squares of the forecast's lasting part to those of the errors."""
        lasting = self._lasting(regression)
        penalty = weight * lasting.T @ regression.moments @ lasting
        return regression.penalised(sums, penalty, np.flatnonzero(self.free))

    def _lasting(self, regression: Regression) -> Floats:
        """Map the coefficients to those of the forecast with each column at its subject's mean.

        A variable that never departs from its mean, such as a sex, may have a trend of its own.
        """
        departures = np.flatnonzero(self.departures)
        varies = regression.kept[departures]
        state = np.flatnonzero(self.state)[varies]
        level = np.flatnonzero(self.level)
        lasting = np.zeros_like(regression.moments)
        lasting[state, state] = 1.0
        lasting[departures[varies], state] = -1.0
        lasting[level, level] = 1.0
        return lasting
