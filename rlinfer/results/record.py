"""Everything about a fit that holds no subject's rows, and so can be stored."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import pandas as pd

from rlinfer.arrays import Floats
from rlinfer.diagnostics.notes import Note
from rlinfer.inference.contrasts import Inference
from rlinfer.learners import LearnedPolicy


@dataclass(frozen=True, eq=False)
class Record:
    """What the summary, the tests and a saved file are made from.

    Attributes
    ----------
    inference
        The policies' values, with their joint covariance.
    formula, reward, gamma, cov_type
        The call's formula, its reward, the discount, and the kind of covariance.
    nobs, subjects
        The numbers of transitions and of subjects.
    baseline
        The behavior's name, if it is among the policies.
    facts, notes
        The lines of the summary's header, and its notes.
    diagnostics, blocks
        The tables by policy, and by the blocks on which learned policies were evaluated.
    horizon
        The horizon, in a few words for an axis.
    outcomes
        The records of further rewards.
    rules
        Each learned policy that is a readable rule or a dose, and None for each other.
    joint_covariance
        That of the reward's `inference.values` and then of each outcome's, if there are `outcomes`.
    definitions
        What each policy's name stands for, so that fits can be told apart before they are pooled.
    """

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
    horizon: str
    outcomes: Mapping[str, "Record"] = field(default_factory=dict)
    rules: Mapping[str, LearnedPolicy | None] = field(default_factory=dict)
    joint_covariance: Floats | None = None
    definitions: Mapping[str, str] = field(default_factory=dict)

    def notes_table(self) -> pd.DataFrame:
        """Return a row for each note, with its advice as plain data."""
        rows = [
            (note.check, note.text, note.failed, note.change, list(map(asdict, note.advice)))
            for note in self.notes
        ]
        return pd.DataFrame(rows, columns=["check", "text", "failed", "change", "advice"])
