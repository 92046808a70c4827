"""The kinds of table that are accepted, each turned into partitions of whole subjects."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.design.table.partitions import DaskPartitions, Partitions
from rlinfer.errors import RLInferError
from rlinfer.extras import require

ROWS_IN_A_PARTITION = 500_000
_ORDER = "\0order"


def is_dask(data: object) -> bool:
    return type(data).__module__.startswith("dask") and hasattr(data, "columns")


def as_table(data: Any, argument: str = "data") -> Any:
    """Return `data` as a pandas or Dask DataFrame whose columns have distinct names."""
    library = type(data).__module__.split(".")[0]
    if library in ("polars", "pyarrow") and not isinstance(data, pd.DataFrame):
        require("pyarrow", "files", "Reading a Polars table")
        table = data.collect() if hasattr(data, "collect") else data
        data = table.to_pandas() if hasattr(table, "to_pandas") else table
    if not isinstance(data, pd.DataFrame) and not is_dask(data):
        raise RLInferError(
            f"`{argument}` must be a pandas, Polars, pyarrow or Dask table, not "
            f"{type(data).__name__}. Read a file with rl.read_table(path)."
        )
    names = pd.Index([str(column) for column in data.columns])
    if names.has_duplicates:
        raise RLInferError(
            f"`{argument}` has more than one column named `{names[names.duplicated()][0]}`. "
            "Rename or drop the copies."
        )
    levels = [data.index.name] if is_dask(data) else list(data.index.names)
    named = [level for level in levels if level is not None and str(level) not in names]
    if not named:
        return data
    if is_dask(data):
        return data.reset_index()
    return data.reset_index(named).set_axis(data.index)


def as_frame(data: Any, argument: str) -> pd.DataFrame:
    """Return a table that fits in memory, or a dict of values or lists, as a pandas DataFrame."""
    if isinstance(data, Mapping | pd.Series):
        cells = dict(data.items())
        lists = any(map(pd.api.types.is_list_like, cells.values()))
        try:
            return pd.DataFrame(cells, index=None if lists else [0])
        except ValueError as error:
            raise RLInferError(f"`{argument}` cannot be read as a table: {error}.") from error
    table = as_table(data, argument)
    return table.compute() if is_dask(table) else table


def by_subject(
    table: Any, columns: Sequence[Hashable], subject: Hashable
) -> Partitions[pd.DataFrame]:
    """Cut `columns` into partitions that hold each subject's rows together and in order."""
    if not is_dask(table):
        return Partitions([table])
    table = table[list(columns)]
    size = len(table)
    numbered = table.map_partitions(_numbered, meta=table._meta.assign(**{_ORDER: np.int64(0)}))
    count = max(-(-size // ROWS_IN_A_PARTITION), min(table.npartitions, 4))
    shuffled = numbered.shuffle([subject], npartitions=count, ignore_index=True)
    return DaskPartitions(shuffled.to_delayed()).map(_in_given_order)


def _numbered(frame: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
    first = (partition_info["number"] if partition_info else 0) << 40
    return frame.assign(**{_ORDER: first + np.arange(len(frame), dtype=np.int64)})


def _in_given_order(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.sort_values(_ORDER, ignore_index=True).drop(columns=_ORDER)
