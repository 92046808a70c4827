"""The columns of a simulator's table, against which policies and formulas are read."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from rlinfer.acting.columns import Columns
from rlinfer.data.actions import NO_LABEL, Actions, Dose
from rlinfer.errors import RLInferError
from rlinfer.formula import Input
from rlinfer.formula.expression import Expression, caller_variables
from rlinfer.formula.inputs import HistoryTerm
from rlinfer.formula.names import Names, quoted
from rlinfer.formula.roles import parse_formula
from rlinfer.policies import Policy, Reader
from rlinfer.policies.modified import Modified
from rlinfer.policies.reading import name_of
from rlinfer.table.columns.history_terms import reads_own_row

TIME = "t"
LABEL = "action"
REWARD = "reward"


@dataclass(frozen=True)
class Schema:
    """What a simulator's table holds.

    Attributes
    ----------
    variables : sequence of str
        The state variables.
    actions : Actions
        The actions, as `simulated_actions` gives them.
    example : dict of arrays
        A few states, which show what each column holds.
    others : sequence of str
        Further columns that a policy may read, such as those of the available actions.
    terms : tuple of Input
        The lags and history terms in the state of the fit that is being matched.
    lost_rows : int
        The number of each episode's first rows that lack that state.
    """

    variables: Sequence[str]
    actions: Actions
    example: Columns
    others: Sequence[str] = ()
    terms: tuple[Input, ...] = ()
    lost_rows: int = 0

    @property
    def state(self) -> tuple[Input, ...]:
        """The columns that a policy is given if it is a function."""
        return (*map(Input, self.variables), *self.terms)

    @property
    def late_columns(self) -> list[str]:
        """The columns that are not known until a row's action has been chosen."""
        return [*action_columns(self.actions), REWARD]

    def as_fitted_by(self, formula: str, stationary: bool = True) -> "Schema":
        """Take a formula's lags and history terms. By stage, no row is lost for want of them."""
        names = Names(["id", *self._columns, "terminal"])
        parsed = parse_formula(formula, names, caller_variables(), taken=["terminal"])
        required = [key for variable in parsed.variables for key in variable.required]
        return replace(
            self,
            terms=tuple(key for key in parsed.state_inputs if not key.is_column),
            lost_rows=self._rows_until_known(required) if stationary else 0,
        )

    def read(self, written: Any) -> Policy:
        """Bind a policy, in any form that `fit` takes."""
        names = Names(self._columns)
        spelt = ":".join(map(quoted, action_columns(self.actions)))
        action = Expression.parse(spelt, names, {}, "the action")
        reader = Reader(names, self.state, self.actions, caller_variables(), action)
        policy = reader.read(name_of(written), written)
        for key in policy.named_inputs:
            if key.lag < 0 or key == Input(REWARD):
                raise RLInferError(
                    f"The policy `{policy.name}` reads `{key.name}`, which is not known until "
                    "after it has acted. Use lag() for an earlier value."
                )
        return policy

    def inputs_of(self, policy: Policy) -> tuple[Input, ...]:
        """Return all that a policy reads, which for a function is the whole state."""
        is_function = any(part.inputs is None for part in rules_in(policy))
        return (*(self.state if is_function else ()), *policy.named_inputs)

    def rows_before(self, policy: Policy) -> int:
        """Count the rows that must pass before a policy's rules all have their lags."""
        waits = [
            self._rows_until_known(_required_by(policy.at(stage))) - stage
            for stage in range(policy.stages or 1)
        ]
        return max(waits)

    @property
    def _columns(self) -> list[str]:
        return [TIME, *self.variables, *self.others, *self.late_columns]

    def _rows_until_known(self, inputs: Iterable[Input]) -> int:
        return max((key.lag + self._first_row(key.column) for key in inputs), default=0)

    def _first_row(self, column: Hashable) -> int:
        """Return the first row with a value, which is 0 unless a term starts as missing."""
        if not isinstance(column, HistoryTerm) or column.start is None or pd.notna(column.start):
            return 0
        first_seen = self._rows_until_known(column.argument.required)
        return first_seen if reads_own_row(column, self.late_columns) else first_seen + 1


def simulated_actions(labels: Sequence[Any], doses: Sequence[str] = ()) -> Actions:
    """Return a simulator's actions: some labels, some named doses, or both."""
    if not doses:
        return Actions(LABEL, tuple(labels))
    parts = tuple(map(Dose, doses))
    if not labels:
        return Actions(":".join(doses), (NO_LABEL,), parts)
    return Actions(":".join([*doses, LABEL]), tuple(labels), parts, label_at=len(doses))


def action_columns(actions: Actions) -> list[str]:
    """Name the columns that hold a simulator's action."""
    doses = [dose.name for dose in actions.doses]
    return [*doses, LABEL] if actions.has_labels else doses


def rules_in(policy: Policy) -> list[Policy]:
    """List a policy's parts, with the rule itself for each that is given the natural action."""
    return [part.rule if isinstance(part, Modified) else part for part in policy.parts]


def as_written(key: Input) -> str:
    """Spell an input as a formula needs it, with any backticks."""
    column = key.column
    if isinstance(column, HistoryTerm):
        text = column.text.replace(column.argument.text, column.argument.written, 1)
    else:
        text = quoted(column)
    return str(Input(text, key.lag).name)


def _required_by(rule: Policy) -> Iterator[Input]:
    """Yield the inputs that a rule cannot act without. An expression may fill some in itself."""
    for part in rules_in(rule):
        if not part.expressions:
            yield from part.inputs or ()
        for expression in part.expressions:
            yield from expression.required
