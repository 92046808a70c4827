"""What the panel model must know of subjects who start treatment while they are followed."""

import numpy as np
import pandas as pd
from scipy import special

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import Sample, Transitions
from rlinfer.data.groupings import Grouping
from rlinfer.data.runs import run_starts, running_sums
from rlinfer.estimators.sieve import LaggedTerms, Lines

# A false alarm of feedback costs only length, so a hint is enough.
_FEEDBACK_LEVEL = 0.05
_START_LEVEL = 0.001
_ROUNDING = 1e-9


def follows_the_outcomes(sample: Sample, times: Grouping) -> bool:
    """Test whether subjects first change their action when their state or reward has just moved.

    Those who change are set against those who could have, at the same time and from the same
    action. Each subject is measured from its own earlier mean, so a lasting trait does not count.
    """
    rows = sample.gather()
    action = rows.distinct_action
    last = np.roll(action, 1)
    changes = 1.0 * (rows.follows & (action != last))
    at_risk = rows.follows & (running_sums(rows.subject, changes) == 0)
    state = Lines.of(sample).at(rows.states)[rows.current, 1:]
    reward = (rows.reward - rows.reward.mean()) / (rows.reward.std() or 1.0)
    last_reward = np.roll(_from_earlier_mean(rows, reward[:, None]), 1, axis=0)
    moves = np.arcsinh(np.hstack([_from_earlier_mean(rows, state), last_reward]))

    columns = np.column_stack([np.ones(len(rows)), changes, moves])[at_risk]
    weights = rows.states.weights[rows.current[at_risk], None]
    cells = [times.of_rows(rows)[at_risk], last[at_risk]]
    totals = pd.DataFrame(weights * columns).groupby(cells).transform("sum").to_numpy()
    centred = columns[:, 1:] - totals[:, 1:] / totals[:, :1]
    scores = weights * centred[:, :1] * centred[:, 1:]
    return _p_value(scores, rows.subject[at_risk]) < _FEEDBACK_LEVEL


def unusual_past(history: LaggedTerms, sample: Sample) -> Floats | None:
    """Return the mean action before the first rows, if those show that it was not the usual one.

    In a cohort that starts untreated, the later rows' past is mostly treatment. So the trend of
    the first two rows' actions is carried back a step, no further than any first row's own action.
    """
    rows = sample.gather()
    first = np.flatnonzero(_is_first(rows)[:-1] & rows.follows[1:])
    actions = history.contrasts.taken(rows)
    later = np.flatnonzero(rows.follows)
    if not (len(first) and history.of_actions.any()):
        return None
    lines = history.lines.now(rows)
    root = np.sqrt(rows.states.weights[rows.current[later], None])
    slopes = np.linalg.lstsq(root * lines[later], root * actions[later - 1], rcond=None)[0]
    weights = rows.states.weights[rows.current[first]]
    scores = weights[:, None] * (actions[first] - lines[first] @ slopes)
    if _p_value(scores, rows.subject[first]) >= _START_LEVEL:
        return None
    before = np.average(2 * actions[first] - actions[first + 1], axis=0, weights=weights)
    return np.asarray(np.clip(before, actions[first].min(axis=0), actions[first].max(axis=0)))


def first_action(history: LaggedTerms, sample: Sample) -> Floats:
    """Return the action with which a common schedule begins.

    The usual past, which mixes the actions, would pass for one more switch that had no effect.
    """
    rows = sample.gather()
    at_first = rows.when == rows.when.min()
    commonest = np.bincount(rows.action[at_first]).argmax()
    taken = history.contrasts.taken(rows)[at_first & (rows.action == commonest)]
    return np.asarray(np.median(taken, axis=0))


def _is_first(rows: Transitions) -> Bools:
    """Mark the first row of each subject, and of each episode after a terminal event."""
    is_first = np.roll(~rows.continues, 1)
    is_first[run_starts(rows.subject)] = True
    return is_first


def _from_earlier_mean(rows: Transitions, columns: Floats) -> Floats:
    """Return each row less the mean of its subject's earlier rows, or 0 if there are none."""
    counts = running_sums(rows.subject, np.ones((len(rows), 1)))
    means = running_sums(rows.subject, columns) / np.maximum(counts, 1)
    return np.asarray((columns - means) * (counts > 0))


def _p_value(scores: Floats, subjects: Ints) -> float:
    """Return Bonferroni's p-value against a mean of 0 in every column, clustered by subject."""
    if not len(scores):
        return 1.0
    totals = np.add.reduceat(scores, run_starts(subjects))
    variances = np.square(totals).sum(axis=0)
    varies = variances > _ROUNDING
    if not varies.any():
        return 1.0
    statistic = np.max(totals.sum(axis=0)[varies] ** 2 / variances[varies])
    return float(varies.sum() * special.chdtrc(1, statistic))
