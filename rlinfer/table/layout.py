"""The arguments that say how a table is laid out, checked against its columns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rlinfer.arguments import as_list, one_of
from rlinfer.errors import RLInferError, listed, shown
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression
from rlinfer.formula.inputs import columns_of_own_row
from rlinfer.formula.names import Names
from rlinfer.formula.roles import Formula, column_name, column_or_expression

# The column that stands for `terminal` if there are competing events.
ANY_EVENT = "any terminal event"


@dataclass(frozen=True)
class Layout:
    """The arguments, besides the formula, that decide how a table is read.

    Attributes
    ----------
    terminal, available, next_state, step, max_gap, missing, weights, period_weights, discount_per
        As in `rlinfer.fit`. Once the layout is `checked`, `terminal` names a column.
    terminal_expression : Expression or None
        How to compute the column `terminal`, if the table does not have it.
    competing : mapping
        The competing events by name, as columns or expressions.
    causes, endings : tuples of Expression
        Once the layout is `checked`: the competing events, and the same after any `terminal` that
        was given. If there are any, `terminal` is the column `ANY_EVENT`, which joins them.
    stationary : bool
        False if the table is read by stage.
    counts_periods : bool
        Whether the value is over some periods of a process that can end, and not by stage.
    stages : int or None
        The most stages to read.
    discount : float
        By stage, the γ at which a reward on a later row is credited to the last decision.
    is_myopic : bool
        Whether γ is 0, so that a final outcome is the reward of each of its subject's decisions.
    outcomes : tuple
        Further rewards, as columns or expressions.
    """

    terminal: Hashable | None = None
    available: Hashable | Mapping[Any, Hashable] | None = None
    next_state: Mapping[Hashable, Hashable] | None = None
    step: Any = "auto"
    max_gap: Any = None
    missing: str = "impute"
    terminal_expression: Expression | None = field(default=None, kw_only=True)
    competing: Mapping[str, Hashable] = field(default_factory=dict, kw_only=True)
    causes: tuple[Expression, ...] = field(default=(), kw_only=True)
    endings: tuple[Expression, ...] = field(default=(), kw_only=True)
    stationary: bool = field(default=True, kw_only=True)
    counts_periods: bool = field(default=False, kw_only=True)
    stages: int | None = field(default=None, kw_only=True)
    discount: float = field(default=1.0, kw_only=True)
    discount_per: Any = field(default=None, kw_only=True)
    is_myopic: bool = field(default=False, kw_only=True)
    outcomes: tuple[Hashable, ...] = field(default=(), kw_only=True)
    weights: Hashable | None = field(default=None, kw_only=True)
    period_weights: Hashable | None = field(default=None, kw_only=True)

    def checked(self, names: Names, context: Mapping[str, Any]) -> "Layout":
        """Return the layout with every column name resolved."""
        layout = self
        terminal = None
        if self.terminal is not None:
            terminal = _find_flag(names, self.terminal, context, "terminal")
        if self.competing:
            found = [_find_flag(names, x, context, "competing") for x in self.competing.values()]
            causes = tuple(dict.fromkeys(found))
            endings = causes if terminal is None or terminal in causes else (terminal, *causes)
            layout = replace(self, terminal=ANY_EVENT, causes=causes, endings=endings)
        elif terminal is not None:
            computed = None if terminal.is_column else terminal
            layout = replace(self, terminal=column_name(terminal), terminal_expression=computed)
        return replace(
            layout,
            available=_find_available(names, self.available),
            next_state=_find_next_state(names, self.next_state),
            weights=_find_any(names, self.weights, "weights"),
            period_weights=_find_any(names, self.period_weights, "period_weights"),
            missing=one_of("missing", self.missing, ("drop", "impute", "indicator", "raise")),
        )

    @property
    def has_next_state(self) -> bool:
        """Whether each row holds its own next state, and so is a whole transition."""
        return self.next_state is not None

    @property
    def imputes(self) -> bool:
        """Whether a row whose next state is censored is kept as a transition."""
        return self.missing in ("impute", "indicator") or self.terminal is not None

    @property
    def availability_columns(self) -> list[Hashable]:
        """The columns that say which actions are possible, once each."""
        if isinstance(self.available, Mapping):
            return list(dict.fromkeys(self.available.values()))
        return [] if self.available is None else [self.available]

    @property
    def flags(self) -> list[Hashable]:
        """The columns that must be true or false."""
        if self.endings:
            bare = [column_name(item) for item in self.endings if item.is_column]
            return self.availability_columns + bare
        return self.availability_columns + ([] if self.terminal is None else [self.terminal])

    @property
    def taken(self) -> list[Hashable]:
        """The columns to which these arguments give a role."""
        later = [name for now, name in (self.next_state or {}).items() if name != now]
        return self.flags + later

    @property
    def inputs(self) -> list[Input]:
        """What must be read from the table to know the flags and the weights."""
        computed = self.terminal_expression
        columns = self.flags if computed is None else self.availability_columns
        inputs = [Input(column) for column in columns]
        inputs += [Input(name) for name in (self.weights, self.period_weights) if name is not None]
        if computed is not None:
            inputs += computed.inputs
        return inputs + [key for item in self.endings for key in item.inputs]

    def late_columns(self, formula: Formula) -> set[Hashable]:
        """Return the columns that are not known until a row's action has been chosen.

        A column that stands in the state is known by then, whatever else reads it.
        """
        late = {*formula.outcome_columns, *self.taken, *(key.column for key in self.inputs)}
        known = (key.column for key in formula.state_inputs if key.is_column)
        return late.difference(known, formula.key_columns)

    def check_against(self, formula: Formula) -> None:
        """Refuse arguments that contradict the formula, or need a part that it lacks."""
        automatic = isinstance(self.step, str) and self.step in ("auto", "irregular")
        if formula.time is None and (self.max_gap is not None or not automatic):
            raise RLInferError(
                "`step` and `max_gap` need a time column. Name it last in the formula: "
                '"reward ~ x | action | id | time".'
            )
        if self.discount_per is not None and (formula.time is None or self.next_state):
            raise RLInferError(
                "`discount_per` needs the time from each row to the next. Name the time last in "
                'the formula, "reward ~ x | action | id | time", and leave `next_state` out.'
            )
        if formula.is_one_decision and (self.terminal is not None or self.next_state):
            raise RLInferError(
                "A formula with no id is one decision on each row, and nothing follows it. Name "
                "the id after the action, or leave `terminal`, `competing` and `next_state` out."
            )
        for item in formula.rewards:
            if item.is_final and self.competing:
                raise RLInferError(
                    f"Nothing counts after a `competing` event, so `{item.text}` would be 0 there. "
                    "Give it the value that you mean for those subjects, and mark their last rows "
                    "with `terminal` instead."
                )
        if formula.reward in self.causes:
            raise RLInferError(
                f"`{formula.reward.text}` is the reward, so it cannot compete with it. Name only "
                "the other events as `competing`."
            )
        state = [key.column for key in formula.state_inputs if key.is_column]
        for column in self.taken:
            if column in state and column not in self.availability_columns:
                raise RLInferError(
                    f"`{column}` is in the state, but it is not known until after the action. "
                    "Remove it from the formula."
                )
        if self.next_state is not None:
            needed = self._columns_of_next_state(formula)
            unmapped = [column for column in needed if column not in self.next_state]
            if unmapped:
                raise RLInferError(
                    f"`next_state` gives no next-step column for {listed(unmapped)}. Add each "
                    "one; map a column that never changes to itself."
                )

    def _columns_of_next_state(self, formula: Formula) -> list[Hashable]:
        """List the columns whose next values are needed to compute the next state."""
        late = self.late_columns(formula)
        needed = []
        for key in formula.state_inputs:
            columns = list(columns_of_own_row([key]))
            # A history term that reads a late column keeps to earlier rows, and needs no next one.
            if late.isdisjoint(columns):
                needed += columns
        return list(dict.fromkeys(needed))


def read_competing(competing: Any) -> dict[str, Hashable]:
    """Read the argument `competing`: a column or an expression, a list, or a dict of names."""
    if competing is None:
        return {}
    if isinstance(competing, Mapping):
        named = {str(name): item for name, item in competing.items()}
    else:
        items = [competing] if hasattr(competing, "dtype") else as_list(competing)
        named = {str(item): item for item in items}
    if not all(isinstance(item, str | int) for item in named.values()):
        raise RLInferError(
            '`competing` takes columns or expressions, as in "died", ["died", "moved"] or '
            '{"died": "status == 2"}. Add any values to the data as a column, and give its name.'
        )
    return named


def _find_flag(
    names: Names, given: object, context: Mapping[str, Any], argument: str
) -> Expression:
    if isinstance(given, str):
        return column_or_expression(given, names, context, f"`{argument}`")
    return Expression.of_column(_find(names, given, argument))


def _find(names: Names, name: object, argument: str) -> Hashable:
    if not isinstance(name, Hashable):
        raise RLInferError(
            f"`{argument}` takes the name of a column, not a {type(name).__name__}. Add the values "
            "to the data as a column, and give its name."
        )
    return names.find(name, f"`{argument}`")


def _find_any(names: Names, name: object, argument: str) -> Hashable | None:
    return None if name is None else _find(names, name, argument)


def _find_available(names: Names, available: object) -> Hashable | Mapping[Any, Hashable] | None:
    if available is None:
        return None
    if isinstance(available, Mapping):
        return {label: _find(names, name, "available") for label, name in available.items()}
    return _find(names, available, "available")


def _find_next_state(names: Names, next_state: object) -> Mapping[Hashable, Hashable] | None:
    if next_state is None:
        return None
    if not isinstance(next_state, Mapping):
        raise RLInferError(
            "`next_state` must be a dict from each state column to its next-step column, such as "
            f'{{"x": "next_x"}}, not {shown(next_state)}.'
        )
    return {
        _find(names, now, "next_state"): _find(names, later, "next_state")
        for now, later in next_state.items()
    }
