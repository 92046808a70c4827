"""Each transition's part in an estimate."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from rlinfer.analyses.value_functions import ValueFunctions, progress_of
from rlinfer.data import Transitions
from rlinfer.inference.estimate import InfluenceFunction, scores_of
from rlinfer.progress import with_clock


@with_clock("Influence", progress_of)
def influence_table(functions: ValueFunctions, names: Sequence[str]) -> pd.DataFrame:
    """Return each row's weight, residual and influence, for each of the named policies."""
    summands = {name: functions.first_ordering[name] for name in names}
    tables = functions.sample.parts.collect(partial(_of_part, summands))
    table = pd.concat([frame for frames in tables for frame in frames], ignore_index=True)
    if functions.times is not None:
        table["time"] = functions.times.decode(table["time"].to_numpy(dtype=float))
    order = table["policy"].map({name: at for at, name in enumerate(names)})
    table = table.assign(order=order).sort_values(["order", "id", "time"], ignore_index=True)
    return table.drop(columns="order")


def _of_part(
    summands: Mapping[str, Sequence[InfluenceFunction]], part: Transitions
) -> list[pd.DataFrame]:
    return [
        _of_chunk(name, each, chunk) for chunk in part.chunks() for name, each in summands.items()
    ]


def _of_chunk(name: str, summands: Sequence[InfluenceFunction], chunk: Transitions) -> pd.DataFrame:
    influence, weight, products = np.zeros((3, len(chunk)))
    has_steps = np.zeros(len(chunk), dtype=bool)
    residual = np.full(len(chunk), np.nan)
    for summand, rows, found in scores_of(summands, chunk):
        influence[rows] += summand.scale * (found.influence + found.shared)[:, 0]
        weight[rows] += summand.scale * found.weight[:, 0]
        residual[rows] = np.nan if found.residual is None else found.residual
        width = 1 if summand.summary is None else summand.fit.width
        products[rows] += width
        has_steps[rows] |= width > 1
    return pd.DataFrame(
        {
            "policy": name,
            "id": chunk.ids[chunk.subject],
            "time": chunk.position if chunk.time is None else chunk.time,
            "weight": np.where(has_steps, np.nan, weight),
            "residual": np.where(products > 1, np.nan, residual),
            "influence": influence if summands else np.nan,
        }
    )
