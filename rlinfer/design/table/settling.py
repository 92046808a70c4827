"""Checking an expression against the whole table, and freezing the summaries in it."""

from collections.abc import Hashable, Mapping
from functools import partial

import numpy as np

from rlinfer.design.formula.expression import Columns, Expression
from rlinfer.design.table.coding import Coding
from rlinfer.design.table.comparisons import check_comparisons
from rlinfer.design.table.partitions import DaskPartitions, Partitions
from rlinfer.design.table.rows import Rows
from rlinfer.design.table.states import PROBE_ROWS
from rlinfer.errors import RLInferError


def settled(
    rows: Partitions[Rows], codings: Mapping[Hashable, Coding], item: Expression
) -> Expression:
    """Return an equivalent of `item` that depends on each row alone."""
    if item.is_column:
        return item

    def columns(most: int | None, part: Rows) -> Columns:
        values = np.array([part.columns[key.column] for key in item.inputs])
        values[np.isinf(values)] = np.nan
        if most is not None:
            # A probe has complete rows, and shows which inputs are ever missing.
            missing = np.isnan(values)
            kinds = (~missing.any(axis=0), *missing)
            values = values[:, np.unique(np.hstack([np.flatnonzero(k)[:most] for k in kinds]))]
        pairs = zip(item.inputs, values, strict=True)
        return {key: codings[key.column].decode(column) for key, column in pairs}

    def everything() -> Columns:
        if isinstance(rows, DaskPartitions):
            raise summary_on_dask(item.text)
        return rows.collect(partial(columns, None))[0]

    probes = rows.collect(partial(columns, PROBE_ROWS))
    probe = max(probes, key=lambda probe: len(probe[item.inputs[0]]))
    check_comparisons(item, {key: codings[key.column] for key in item.inputs}, probe)
    return item.settled(probe, everything)


def summary_on_dask(name: str) -> RLInferError:
    return RLInferError(
        f"`{name}` summarises a whole column, which is not done on a Dask table. Compute "
        "the number first, and write it into the expression."
    )
