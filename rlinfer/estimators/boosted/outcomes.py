"""What the trees predict beside the reward and the action, and taking fixed effects out of it."""

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import Transitions
from rlinfer.data.runs import traced
from rlinfer.estimators.boosted.observations import Regressors
from rlinfer.estimators.sieve import Effects

# A later reward counts so much beside the one before it. More distant ones would add mostly noise:
# what lasts that long is slow, and its effect on the next few rewards has the same shape.
_DECAY = 0.5
# Demeaning by each set of groups in turn converges to the projection on them all.
_SWEEPS = 3


def later_rewards(rows: Transitions) -> tuple[Floats, Bools]:
    """Return a weighted sum of the rewards that follow each row, and whether it shows any.

    By stage they all count. Otherwise those past the end of follow-up are taken to be the mean,
    and those past a terminal event are 0.
    """
    is_followed = np.append(rows.follows[1:], False)
    if rows.states.space.stages:
        decay = rows.discount
        centre = 0.0
        ending: Floats = np.zeros(len(rows))
    else:
        decay = np.minimum(rows.discount, _DECAY)
        centre = float(rows.reward.mean())
        ending = -centre * _DECAY / (1 - _DECAY) * ~rows.continues
    own = rows.reward - centre
    from_here = traced((own + ending)[::-1, None], (decay * is_followed)[::-1])[::-1, 0]
    return from_here - own, is_followed | ~rows.continues


class Within:
    """Takes the fixed `effects` of some `rows` out of an outcome."""

    def __init__(self, effects: Effects, rows: Transitions) -> None:
        self.groups: list[Ints] = [grouping.of_rows(rows) for grouping in effects.groupings]
        if effects.subjects:
            self.groups.append(effects.trajectories(rows))

    def net(self, outcome: Floats, regressors: Regressors, kept: Bools) -> Floats:
        """Return the `outcome` of the `kept` rows, less its fixed effects in a linear model.

        Trees would otherwise learn to tell the subjects' levels from their states.
        """
        if not (self.groups and kept.any()):
            return outcome
        lines = regressors.written_out()
        within = np.column_stack([outcome, lines])
        for codes in self.groups * (_SWEEPS if len(self.groups) > 1 else 1):
            within -= _means(codes[kept], within)
        X = within[:, 1:]
        slopes = np.linalg.lstsq(X.T @ X, X.T @ within[:, 0], rcond=1e-9)[0]
        fixed_effects = (outcome - within[:, 0]) - (lines - X) @ slopes
        return np.asarray(outcome - (fixed_effects - fixed_effects.mean()))


def _means(codes: Ints, columns: Floats) -> Floats:
    counts = np.bincount(codes)[codes]
    return np.column_stack([np.bincount(codes, own)[codes] / counts for own in columns.T])
