"""The record of one simulated decision, and the table that a run of them makes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rlinfer.acting.actors import Decisions, no_probabilities_error
from rlinfer.acting.columns import Columns
from rlinfer.acting.schema import LABEL
from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.data.actions import Actions

# A state variable may not have the name of one of the table's other columns.
RESERVED_COLUMNS = ("id", "t", "action", "reward", "terminal", "propensity")


@dataclass(frozen=True)
class SimulatedStep:
    """One decision for each of the subjects who have had no terminal event before it.

    Attributes
    ----------
    subjects
        The subjects' numbers, from 0.
    states
        Their states before the decision.
    decisions
        Their actions.
    rewards
        Their rewards.
    terminal
        True for the subjects whose process ends with this decision.
    can_terminate
        Whether the simulator reports terminal events at all.
    next_states
        The states after the decision, of only those subjects who go on.
    """

    subjects: Ints
    states: Columns
    decisions: Decisions
    rewards: Floats
    terminal: Bools
    can_terminate: bool
    next_states: Columns


def as_table(
    steps: Sequence[SimulatedStep],
    *,
    variables: Sequence[str],
    actions: Actions,
    clock: str | None,
    with_propensity: bool,
) -> pd.DataFrame:
    """Stack the steps into the table that `Environment.simulate` describes.

    `variables` are the state variables to show, and `clock` is the state variable that gives the
    time, if there is one.
    """
    last = steps[-1]
    # The subjects who are censored by the end of the study get a row for their last state.
    censored = last.subjects[~last.terminal]

    def stack(parts: list[Array], on_last_rows: float | Array) -> Array:
        return np.concatenate([*parts, np.broadcast_to(on_last_rows, len(censored))])

    def stack_variable(name: str) -> Array:
        return stack([step.states[name] for step in steps], last.next_states[name])

    columns = {"id": stack([step.subjects for step in steps], censored) + 1}
    if clock:
        columns["t"] = stack_variable(clock)
    else:
        times = [np.full(len(step.subjects), time) for time, step in enumerate(steps)]
        columns["t"] = stack(times, len(steps))
    for name in variables:
        columns[name] = stack_variable(name)

    decisions = [step.decisions for step in steps]
    for at, dose in enumerate(actions.doses):
        columns[dose.name] = stack([decided.doses[:, at] for decided in decisions], np.nan)
    if actions.has_labels:
        labels_or_missing = pd.Series([*actions.labels, np.nan]).to_numpy()
        codes = stack([decided.codes for decided in decisions], len(actions))
        columns[LABEL] = labels_or_missing[codes]
    columns["reward"] = stack([step.rewards for step in steps], np.nan)
    if last.can_terminate:
        columns["terminal"] = stack([step.terminal for step in steps], False)
    if with_propensity:
        if actions.doses:
            raise no_probabilities_error(actions)
        chances = [np.asarray(decided.propensities) for decided in decisions]
        columns["propensity"] = stack(chances, np.nan)

    order = np.argsort(columns["id"], kind="stable")
    return pd.DataFrame({name: values[order] for name, values in columns.items()})
