"""What a learned dose does in a user's states, as tables with a column for each action."""

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Floats
from rlinfer.data.actions import Actions
from rlinfer.data.states import States
from rlinfer.learners.q_learning.dose_q import DoseQFunction
from rlinfer.policies import Policy
from rlinfer.policies.doses import given_by
from rlinfer.policies.weighted import WeightedActions


def doses_to_give(policy: Policy, states: States) -> pd.Series | pd.DataFrame:
    """Return each state's action, with a column for each part; or the chances, if any is random."""
    if any(_is_random(policy.on(chunk)) for chunk in states.chunks()):
        return chances_of_doses(policy, states)
    parts = pd.DataFrame(states.space.actions.by_part(*given_by(policy, states)))
    return parts if parts.shape[1] > 1 else parts.iloc[:, 0]


def chances_of_doses(policy: Policy, states: States) -> pd.DataFrame:
    """Return each state's chance of each action that a policy takes in any of them."""
    actions = states.space.actions
    taken = [np.zeros((0, 1 + len(actions.doses)))]
    rows = [np.zeros(0, dtype=np.intp)]
    weights: list[Floats] = [np.zeros(0)]
    start = 0
    for chunk in states.chunks():
        chosen = policy.on(chunk)
        assert chosen.doses is not None
        row, column = np.nonzero(chosen.weights)
        doses = chunk.take(row).allowed(chosen.doses[row, column])
        taken.append(np.column_stack([chosen.actions[row, column], doses]))
        rows.append(start + row)
        weights.append(chosen.weights[row, column])
        start += len(chunk)

    distinct, places = np.unique(np.vstack(taken), axis=0, return_inverse=True)
    shares = np.zeros((len(states), len(distinct)))
    np.add.at(shares, (np.concatenate(rows), places.ravel()), np.concatenate(weights))
    return pd.DataFrame(shares, columns=_as_columns(actions, distinct))


def q_of_candidates(q_function: DoseQFunction, states: States, step: int) -> pd.DataFrame:
    """Return Q at each distinct candidate, in some states of one step."""
    regression = q_function.regression
    chosen = np.arange(regression.candidates.count)
    stages = np.full(len(chosen), step if states.space.stages else 0)
    candidates = np.column_stack(regression.actions(stages, chosen))
    distinct, places = np.unique(candidates, axis=0, return_inverse=True)

    each = np.vstack([np.zeros((0, len(chosen))), *map(q_function, states.chunks())])
    # A dose may stand twice among the candidates, as a forced one does, and is seen in one place.
    q_values = np.full((len(distinct), len(states)), np.nan)
    np.fmax.at(q_values, places.ravel(), each.T)
    return pd.DataFrame(q_values.T, columns=_as_columns(states.space.actions, distinct))


def _is_random(chosen: WeightedActions) -> bool:
    return bool((np.count_nonzero(chosen.weights, axis=1) > 1).any())


def _as_columns(actions: Actions, rows: Array) -> pd.Index:
    """Name some actions, each a row of its label's code and its doses, by their parts."""
    parts = pd.DataFrame(actions.by_part(rows[:, 0].astype(np.intp), rows[:, 1:]))
    return pd.MultiIndex.from_frame(parts) if parts.shape[1] > 1 else pd.Index(parts.iloc[:, 0])
