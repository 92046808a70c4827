"""What a check found, as data. `diagnostics.wording` has the words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    """One `cause` for doubt or remark, about one `policy` or else the whole fit.

    `remedy` is what to type for this very table, and `facts` fill in the rest of the sentence.
    A finding that has `failed` is raised as a warning.
    """

    cause: str
    policy: str | None = None
    statistic: float = math.nan
    remedy: str = ""
    facts: Mapping[str, Any] = field(default_factory=dict)
    failed: bool = True
