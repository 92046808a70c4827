"""Everything about a fit that holds no subject's rows, and so can be stored."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from rlinfer.diagnostics.notes import Note
from rlinfer.results.inference import Inference


@dataclass(frozen=True, eq=False)
class Record:
    """`facts` head the summary. `baseline` names the behaviour, if it is among the policies."""

    inference: Inference
    formula: str
    reward: str
    gamma: float
    cov_type: str
    nobs: int
    subjects: int
    baseline: str | None
    facts: Sequence[tuple[str, str]]
    notes: Sequence[Note]
    diagnostics: pd.DataFrame
    blocks: pd.DataFrame | None
