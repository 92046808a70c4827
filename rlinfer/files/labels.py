"""Columns of words: yes and no, or labels."""

import numpy as np
import pandas as pd

from rlinfer.errors import shown
from rlinfer.files.cells import Cells
from rlinfer.files.reading import Reading, option
from rlinfer.files.spelling import folded

_TRUE = ("true", "yes", "wahr", "vrai", "verdadero")
_FALSE = ("false", "no", "falsch", "faux", "falso")
_WORDS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_TRUTH = _WORDS | {"t": True, "y": True, "1": True, "f": False, "n": False, "0": False}
# Ids and codes are many, and their case may matter. Labels are few.
_MOST_LABELS = 20
_MOST_COMPARED = 10_000


def truth_of(text: str) -> bool | None:
    """Read one spelling of true or false, or return None."""
    return _TRUTH.get(text.strip().casefold())


def as_booleans(cells: Cells) -> pd.Series | None:
    """Read a column of yes and no, or return None if it is something else."""
    if any(truth_of(text) is None for text in cells.texts):
        return None
    words = {text.casefold() for text in cells.texts}
    # F alone is more likely a sex, and N alone a direction.
    if words & _WORDS.keys() or words in ({"t", "f"}, {"y", "n"}):
        return pd.Series([truth_of(text) for text in cells.texts], dtype=bool)
    return None


def as_labels(cells: Cells, reading: Reading) -> pd.Series:
    """Read a column of labels, giving those that differ only in case their commonest spelling."""
    if len(cells.texts) > _MOST_COMPARED:
        return pd.Series(cells.texts)
    counts = pd.Series(cells.counts()).groupby(np.array(cells.texts, object), sort=False).sum()
    commonest: dict[str, str] = {}
    for text in counts.sort_values(ascending=False, kind="stable").index:
        commonest.setdefault(folded(text), text)
    merged = [commonest[folded(text)] for text in cells.texts]
    if merged == cells.texts:
        return pd.Series(merged)
    first = next(index for index, text in enumerate(cells.texts) if text != merged[index])
    found = (
        f"In `{cells.name}`, {cells.example(first)} differs from {shown(merged[first])} only in "
        "letter case."
    )
    keep = option("text", repr(cells.name))
    if len(commonest) > _MOST_LABELS:
        reading.doubt(
            f"{found} The column looks like ids, so they were kept apart. Mend the file if they "
            f"are the same, or confirm with {keep}."
        )
        return pd.Series(cells.texts)
    reading.doubt(f"{found} Such labels were read as one. To keep them apart, pass {keep}.")
    return pd.Series(merged)
