"""What a check found, and what to do about it, as data. `diagnostics.wording` has the words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Advice:
    """One thing to do about a finding.

    Attributes
    ----------
    text : str
        What to do, in words.
    change : dict
        The arguments of `fit` that do it, among which may be a new `formula`. It is empty if the
        table must be edited, or a column named that only the user knows.
    condition : str
        What only the user can know, and must be true for the advice to apply.
    changes_question : bool
        Whether the value is then another, such as that over a shorter horizon.
    is_tried : bool
        Whether the call was fitted again with the change, and did not give the warning.
    """

    text: str
    change: dict[str, Any] = field(default_factory=dict, hash=False)
    condition: str = ""
    changes_question: bool = False
    is_tried: bool = False

    @property
    def is_mechanical(self) -> bool:
        """Whether a program can follow it."""
        return bool(self.change) and not self.condition


@dataclass(frozen=True)
class Finding:
    """One `cause` for doubt or remark, about one `policy` or else the whole fit.

    `facts` fill in its sentence, and the `advice` ends it. An estimator that judges itself may
    write that ending out as `remedy`. A finding that has `failed` is raised as a warning.
    """

    cause: str
    policy: str | None = None
    statistic: float = math.nan
    remedy: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)
    failed: bool = True
    advice: tuple[Advice, ...] = ()
