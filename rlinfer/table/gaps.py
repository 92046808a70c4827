"""Making the gaps in the state a part of it, which is ``missing="indicator"``.

A state's columns keep their gaps, so that a policy sees what the table has. Its variables are
computed with a typical value in each gap, and an indicator joins them.

The rows are linked twice. The first time every gap is filled, which shows those that decisions
were made with. Only they get an indicator, since the data say nothing of a state with any other.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats
from rlinfer.data.chunks.partitions import Partitions
from rlinfer.errors import RLInferError
from rlinfer.formula import Input
from rlinfer.formula.indicators import indicator_of, with_indicators
from rlinfer.table.faults import Doubt
from rlinfer.table.linking import Inventory, Linked, LinkSettings
from rlinfer.table.rows import Rows

# The median of a column with more distinct values is that of a random sample of so many.
_MAX_VALUES = 100_000
_MAX_NAMED = 8


def with_gaps_in_state(
    settings: LinkSettings, rows: Partitions[Rows], link: Callable[[LinkSettings, Rows], Linked]
) -> LinkSettings:
    """Return the settings with the values that fill the gaps, and the indicators in the formula."""
    formula = settings.formula
    flags = settings.layout.availability_columns
    needed = (key for item in formula.variables for key in item.fillable)
    inputs = [key for key in dict.fromkeys(needed) if key.column not in flags]
    columns = dict.fromkeys(key.column for key in inputs)
    typical = {column: _typical(settings, rows, column) for column in columns}
    trial = replace(settings, fills={key: typical[key.column] for key in inputs})

    def survey(part: Rows) -> tuple[Inventory, dict[Input, bytes]]:
        linked = link(trial, part)
        return linked.inventory, {key: _pattern(linked, key) for key in inputs}

    inventories, patterns = zip(*rows.collect(survey), strict=True)
    gaps = _gaps(inventories)
    together: dict[tuple[bytes, ...], list[Input]] = {}
    for key in filter(gaps.get, inputs):
        together.setdefault(tuple(own[key] for own in patterns), []).append(key)
    indicators = list(map(indicator_of, together.values()))
    return replace(
        settings,
        formula=with_indicators(formula, indicators),
        fills={key: value for key, value in trial.fills.items() if gaps[key]},
        ends_with_states=sum(found.closing_balance for found in inventories) > 0,
    )


def gap_remarks(inventories: Sequence[Inventory]) -> tuple[Doubt, ...]:
    """Return the note that counts the gaps which were kept, and says what that assumes."""
    gaps = _gaps(inventories)
    if not gaps:
        return ()
    commonest = sorted(gaps, key=lambda key: (-gaps[key], str(key.name)))
    counts = ", ".join(f"`{key.name}` in {gaps[key]:,}" for key in commonest[:_MAX_NAMED])
    if len(gaps) > _MAX_NAMED:
        counts += ", and others"
    text = (
        f"Being missing is part of the state, for these transitions: {counts}. That is valid if "
        "the actions were randomised, or chosen without knowing the missing values. A value that "
        "was known and not recorded still confounds: impute it, and use rl.pool."
    )
    return (("missing values", text),)


def _gaps(inventories: Sequence[Inventory]) -> Counter[Input]:
    return sum((found.gaps for found in inventories), Counter[Input]())


def _pattern(linked: Linked, key: Input) -> bytes:
    """Return a digest of which transitions lack an input."""
    is_missing = np.isnan(linked.columns[key][linked.used["current"]])
    return hashlib.sha256(np.packbits(is_missing).tobytes()).digest()


def _typical(settings: LinkSettings, rows: Partitions[Rows], column: Hashable) -> float:
    """Return a column's commonest label or its median, which is one of its values."""
    each = rows.collect(lambda part: _value_counts(part.columns[column]))
    counts = _sampled(pd.concat(each).groupby(level=0).sum()).sort_index()
    if counts.empty:
        raise RLInferError(
            f"`{column}` is missing in every row, so its being missing says nothing. Leave it out "
            "of the state, or check how the column was read."
        )
    if settings.codings[column].kind == "labels":
        return float(counts.idxmax())
    return float((counts.cumsum() >= counts.sum() / 2).idxmax())


def _value_counts(values: Floats) -> pd.Series:
    return _sampled(pd.Series(values[np.isfinite(values)] + 0.0).value_counts(sort=False))


def _sampled(counts: pd.Series) -> pd.Series:
    """Keep the values with the lowest hashes, which are the same however the rows are parted."""
    if len(counts) <= _MAX_VALUES:
        return counts
    hashes = pd.util.hash_array(counts.index.to_numpy())
    return counts.iloc[np.argpartition(hashes, _MAX_VALUES)[:_MAX_VALUES]]
