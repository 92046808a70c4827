"""The arguments that say how a table is laid out, checked against its columns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rlinfer.arguments import one_of
from rlinfer.design.formula.names import Names
from rlinfer.design.formula.roles import Formula
from rlinfer.errors import RLInferError, listed, shown


@dataclass(frozen=True)
class Layout:
    """See `rlinfer.fit` for the meaning of each field."""

    terminal: Hashable | None = None
    available: Hashable | Mapping[Any, Hashable] | None = None
    next_state: Mapping[Hashable, Hashable] | None = None
    step: Any = "auto"
    max_gap: Any = None
    missing: str = "drop"

    def checked(self, names: Names) -> "Layout":
        """Return the layout with every column name resolved."""

        def find(name: Any, argument: str) -> Hashable:
            if not isinstance(name, Hashable):
                raise RLInferError(
                    f"`{argument}` takes the name of a column, not a {type(name).__name__}. Add "
                    "the values to the data as a column, and give its name."
                )
            return names.find(name, f"`{argument}`")

        terminal, next_state = self.terminal, self.next_state
        available: Any = self.available
        if isinstance(available, Mapping):
            available = {label: find(name, "available") for label, name in available.items()}
        elif available is not None:
            available = find(available, "available")
        if next_state is not None:
            if not isinstance(next_state, Mapping):
                raise RLInferError(
                    "`next_state` must be a dict from each state column to its next-step column, "
                    f'such as {{"x": "next_x"}}, not {shown(next_state)}.'
                )
            next_state = {
                find(a, "next_state"): find(b, "next_state") for a, b in next_state.items()
            }
        return replace(
            self,
            terminal=None if terminal is None else find(terminal, "terminal"),
            available=available,
            next_state=next_state,
            missing=one_of("missing", self.missing, ("drop", "raise")),
        )

    @property
    def availability_columns(self) -> list[Hashable]:
        if isinstance(self.available, Mapping):
            return list(dict.fromkeys(self.available.values()))
        return [] if self.available is None else [self.available]

    @property
    def flags(self) -> list[Hashable]:
        """The columns that must be true or false."""
        return self.availability_columns + ([] if self.terminal is None else [self.terminal])

    @property
    def taken(self) -> list[Hashable]:
        """The columns to which these arguments give a role."""
        later = [name for now, name in (self.next_state or {}).items() if name != now]
        return self.flags + later

    def check_against(self, formula: Formula) -> None:
        automatic = isinstance(self.step, str) and self.step in ("auto", "irregular")
        if formula.time is None and (self.max_gap is not None or not automatic):
            raise RLInferError(
                "`step` and `max_gap` need a time column. Name it last in the formula: "
                '"reward ~ x | action | id | time".'
            )
        state = [key.column for key in formula.state_inputs if key.lag == 0]
        for column in self.taken:
            if column in state and column not in self.availability_columns:
                raise RLInferError(
                    f"`{column}` is in the state, but it is not known until after the action. "
                    "Remove it from the formula."
                )
        if self.next_state is not None:
            unmapped = [column for column in state if column not in self.next_state]
            if unmapped:
                raise RLInferError(
                    f"`next_state` gives no next-step column for {listed(unmapped)}. Add each "
                    "one; map a column that never changes to itself."
                )
