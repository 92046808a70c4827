"""Running a written policy on a simulator's states, which are plain arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Floats
from rlinfer.design.formula.expression import caller_variables
from rlinfer.design.formula.names import Names
from rlinfer.design.formula.rewriting import Input
from rlinfer.design.table.actions import Actions
from rlinfer.design.table.coding import Coding, Survey
from rlinfer.design.table.states import States, StateSpace
from rlinfer.errors import RLInferError
from rlinfer.policies import Reader
from rlinfer.policies.reading import name_of

Columns = dict[str, Array]
Actor = Callable[[Columns], Floats]


def as_columns(states: Mapping[str, Any], size: int) -> Columns:
    try:
        columns = {name: np.asarray(values) for name, values in states.items()}
        return {
            k: v if v.shape == (size,) else np.broadcast_to(v, size) for k, v in columns.items()
        }
    except (AttributeError, ValueError) as error:
        raise RLInferError(
            f"A state must be a dict from each variable to an array of {size:,} values, one for "
            f"each subject ({error})."
        ) from error


def bind_policy(written: Any, actions: Actions, variables: Sequence[str]) -> Actor:
    """Return the function from a simulator's states to the policy's probabilities."""
    inputs = tuple(map(Input, variables))
    reader = Reader(Names(variables), inputs, actions, caller_variables())
    policy = reader.read(name_of(written), written)
    for key in (key for key in policy.named_inputs if not key.is_column):
        raise RLInferError(
            f"A simulator cannot run a policy that reads `{key.name}`. Make it a state variable."
        )

    def act(columns: Columns) -> Floats:
        codings: dict[Input, Coding] = {}
        coded = {}
        for key, name in zip(inputs, variables, strict=True):
            column = pd.Series(columns[name], copy=False)
            codings[key] = Survey.of(column).coding(name, "category")
            coded[key] = codings[key].encode(column)
        size = len(next(iter(columns.values())))
        return policy.propose(States(StateSpace(codings, inputs, {}, actions, {}), coded, size))

    return act
