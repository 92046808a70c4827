"""Why a fit does without a part of the panel model."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from rlinfer.estimators.sieve import MAX_COEFFICIENTS, MAX_GROUPS

# A subject's fixed effect is absorbed in one piece, whose features must fit in memory.
MAX_ROWS_OF_A_SUBJECT = 100_000

Part = Literal["subjects", "time", "memory"]
"""The fixed effects of the subjects, those of time, or the eligibility trace."""


class Reason(Enum):
    """The kinds of obstacle."""

    LEFT_OUT = auto()
    NO_MEMORY = auto()
    NOT_THE_SIEVE = auto()
    TOO_LARGE = auto()
    TOO_SHORT = auto()
    TOO_LONG = auto()
    TOO_MANY_GROUPS = auto()
    ONE_SUBJECT = auto()
    ONE_ACTION_IN_A_GROUP = auto()
    STAGES = auto()
    FINAL_OUTCOME = auto()
    TERMINAL_EVENTS = auto()
    UNEVEN_DISCOUNT = auto()
    TIME_IN_THE_STATE = auto()
    FEW_SWITCHES = auto()
    DELAYS_NOT_SHOWN = auto()


@dataclass(frozen=True)
class Obstacle:
    """A `reason`, and the state `variable` to blame if there is one. As text it follows "since"."""

    reason: Reason
    variable: str | None = None

    def __str__(self) -> str:
        return _WORDS[self.reason].format(variable=self.variable)


_WORDS = {
    Reason.LEFT_OUT: "`absorb` leaves them out",
    Reason.NO_MEMORY: "`memory` is 0",
    Reason.NOT_THE_SIEVE: "only the sieve has the panel model",
    Reason.TOO_LARGE: f"the panel model takes at most {MAX_COEFFICIENTS:,} coefficients",
    Reason.TOO_SHORT: "the trajectories are too short",
    Reason.TOO_LONG: f"the limit is {MAX_ROWS_OF_A_SUBJECT:,} rows for one subject",
    Reason.TOO_MANY_GROUPS: f"the limit is {MAX_GROUPS:,} groups",
    Reason.ONE_SUBJECT: "there is only one subject",
    Reason.ONE_ACTION_IN_A_GROUP: "the action never changes within a group",
    Reason.STAGES: "each stage has its own coefficients",
    Reason.FINAL_OUTCOME: "a subject's own effect would be the whole of its final outcome",
    Reason.TERMINAL_EVENTS: "terminal events select the rows that are seen",
    Reason.UNEVEN_DISCOUNT: "the discount differs from row to row",
    Reason.TIME_IN_THE_STATE: "`{variable}` in the state nearly tells the time already",
    Reason.FEW_SWITCHES: "there is one schedule of actions for all, with few switches",
    Reason.DELAYS_NOT_SHOWN: (
        "there is one schedule of actions for all, which cannot tell an action's own effect from "
        "those of the earlier ones"
    ),
}
