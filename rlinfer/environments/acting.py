"""Running a written policy on a simulator's states, which are plain arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Array, Floats
from rlinfer.design.formula.expression import caller_variables
from rlinfer.design.formula.names import Names
from rlinfer.design.formula.rewriting import Input
from rlinfer.design.table.actions import Actions
from rlinfer.design.table.coding import Coding, Kind, Survey
from rlinfer.design.table.states import States, StateSpace
from rlinfer.errors import RLInferError
from rlinfer.policies import Reader
from rlinfer.policies.reading import name_of

Columns = dict[str, Array]
Actor = Callable[[Columns], Floats]
_NUMBERS: Mapping[str, Kind] = {"f": "float", "i": "int", "u": "int", "b": "bool"}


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


def bind_policy(
    written: Any, actions: Actions, variables: Sequence[str], beside: Sequence[str] = ()
) -> Actor:
    """Return the function from a simulator's states to the policy's probabilities.

    The policy may also read the columns `beside` the state.
    """
    names = [*variables, *beside]
    inputs = tuple(map(Input, names))
    reader = Reader(Names(names), inputs[: len(variables)], actions, caller_variables())
    policy = reader.read(name_of(written), written)
    for key in (key for key in policy.named_inputs if not key.is_column):
        raise RLInferError(
            f"A simulator cannot run a policy that reads `{key.name}`. Make it a state variable."
        )

    def space_of(codings: Iterable[Coding]) -> StateSpace:
        return StateSpace(dict(zip(inputs, codings, strict=True)), inputs, {}, actions, {})

    @cache
    def space_of_numbers(kinds: str) -> StateSpace:
        return space_of(Coding(n, _NUMBERS[kind]) for n, kind in zip(names, kinds, strict=True))

    def act(columns: Columns) -> Floats:
        given = {key: columns[name] for key, name in zip(inputs, names, strict=True)}
        kinds = "".join(values.dtype.kind for values in given.values())
        if _NUMBERS.keys() >= set(kinds):
            space = space_of_numbers(kinds)
            coded = {key: values.astype(float, copy=False) for key, values in given.items()}
        else:
            series = {key: pd.Series(values, copy=False) for key, values in given.items()}
            space = space_of(Survey.of(c).coding(k.name, "category") for k, c in series.items())
            coded = {key: space.codings[key].encode(column) for key, column in series.items()}
        return policy.propose(States(space, coded, len(next(iter(columns.values())))))

    return act
