"""Gymnasium environments, rolled out into tables."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arguments import whole_number
from rlinfer.design.table.actions import Actions
from rlinfer.environments.acting import bind_policy
from rlinfer.errors import RLInferError, shown
from rlinfer.extras import require

_MOST_VARIABLES = 200


def gym_actions(env: Any) -> list[int]:
    """Return the labels of a Gymnasium environment's discrete actions."""
    gymnasium = require("gymnasium", "gym", "A Gymnasium environment")
    if not isinstance(env, gymnasium.Env):
        raise RLInferError(
            f"`env` must be one of rl.environments or a Gymnasium environment, not {shown(env)}."
        )
    space = env.action_space
    if not isinstance(space, gymnasium.spaces.Discrete):
        raise RLInferError(f"The actions must be discrete, not {space}. Wrap the environment.")
    return list(range(int(space.start), int(space.start + space.n)))


def rollout(
    env: Any, n: int, horizon: int = 1_000, policy: Any = None, seed: Any = 0
) -> pd.DataFrame:
    """Run `n` episodes of a Gymnasium environment, and return them as a table for `fit`.

    The columns are `id`, `t`, the observation, `action`, `reward` and `terminal`. A discrete
    observation is the category `state`; any other is spread over `x1`, `x2` and so on. Only
    termination is terminal: an episode that is truncated, or reaches `horizon`, ends with a row
    that holds the state alone. Actions are uniformly random unless a `policy` is given.

    Examples
    --------
    >>> import gymnasium
    >>> rollout(gymnasium.make("CartPole-v1"), n=2, seed=0).columns.tolist()
    ['id', 't', 'x1', 'x2', 'x3', 'x4', 'action', 'reward', 'terminal']
    """
    labels, rng = gym_actions(env), np.random.default_rng(seed)
    n, horizon = whole_number("n", n), whole_number("horizon", horizon)
    act, rows = None, []
    for episode in range(1, n + 1):
        state = _named(env.reset(seed=int(rng.integers(2**31)))[0])
        if policy is not None and act is None:
            act = bind_policy(policy, Actions("action", tuple(labels)), list(state))
        for time in range(horizon):
            shares = act and act({name: np.array([value]) for name, value in state.items()})[0]
            action = labels[rng.choice(len(labels), p=shares)]
            observation, reward, terminated, truncated, _ = env.step(action)
            events = {"action": action, "reward": float(reward), "terminal": bool(terminated)}
            rows.append({"id": episode, "t": time, **state, **events})
            state = _named(observation)
            if terminated or truncated:
                break
        if not terminated:
            rows.append({"id": episode, "t": time + 1, **state, "terminal": False})
    table = pd.DataFrame(rows)
    return table.astype({"state": "category"}) if "state" in table else table


def _named(observation: Any) -> dict[str, Any]:
    if isinstance(observation, int | np.integer):
        return {"state": int(observation)}
    values = list(_flattened(observation))
    if len(values) > _MOST_VARIABLES:
        raise RLInferError(
            f"An observation has {len(values):,} numbers; the limit is {_MOST_VARIABLES}. Wrap the "
            "environment so that it gives a few summaries."
        )
    return {f"x{index}": value for index, value in enumerate(values, 1)}


def _flattened(observation: Any) -> Iterator[Any]:
    if isinstance(observation, Mapping | tuple):
        for part in observation.values() if isinstance(observation, Mapping) else observation:
            yield from _flattened(part)
    else:
        yield from np.ravel(observation).tolist()
