"""The delayed effects that the paper's model implies, to set beside those that were seen.

That model has an action reach later rewards only through the next state. So the mean reward k steps
on is the regression, on the state and the action, of that k − 1 steps on from the next row.
"""

from collections.abc import Callable, Sequence

import numpy as np

from rlinfer.analyses.delayed.designs import Design
from rlinfer.analyses.delayed.timeline import NO_ROW
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import Transitions
from rlinfer.linalg.interactions import products

# The action multiplies all the state's functions if that makes at most so many, and else its lines.
_MAX_PRODUCTS = 100
_RELATIVE_RANK = 1e-10


def implied_means(
    design: Design,
    rows: Transitions,
    groups: Sequence[Callable[[Transitions], Bools] | None],
    last_step: int,
) -> Floats:
    """Return each side's mean reward, with the shape (groups, steps from 0, sides).

    It is averaged over the design's decisions. Under staggered adoption the action is kept up.
    """
    history = design.setting.read(rows)
    is_small = history.action.shape[1] * history.state.shape[1] <= _MAX_PRODUCTS
    slopes = history.state if is_small else np.hstack([history.lines, history.moderators])
    slopes = np.column_stack([np.ones(len(rows)), slopes])

    def features(action: Floats, at: slice | Ints = slice(None)) -> Floats:
        return np.hstack([history.state[at], products(action, slopes[at])])

    following = history.timeline.after(1)
    is_followed = following != NO_ROW
    now = features(history.action)
    is_kept_up = design.setting.base is not None
    ahead = features(history.action, following) if is_kept_up else now[following]
    on_all = _solver(now, history.weight)
    on_followed = _solver(now, history.weight * is_followed)

    is_averaged = design.decisions(history, 0) & design.averaged(history)
    members = [is_averaged if group is None else is_averaged & group(rows) for group in groups]
    shares = np.array(members) * history.weight
    totals = shares.sum(axis=1, keepdims=True)
    shares /= np.where(totals > 0, totals, np.nan)
    loadings = np.stack([shares @ features(action) for action in history.chosen], axis=1)

    means = []
    target = rows.reward
    for _ in range(last_step + 1):
        beta = on_all(target)
        means.append(loadings @ beta)
        seen = ahead @ beta
        target = np.where(is_followed, seen, now @ on_followed(seen)) * rows.continues
    return np.stack(means, axis=1)


def _solver(X: Floats, weight: Floats) -> Callable[[Floats], Floats]:
    """Return the function that gives the coefficients of weighted least squares on `X`."""
    inverse = np.linalg.pinv((X.T * weight) @ X, _RELATIVE_RANK, hermitian=True)
    return lambda target: np.asarray(inverse @ ((weight * target) @ X))
