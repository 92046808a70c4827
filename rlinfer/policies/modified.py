"""Modified treatment policies: expressions and functions that read the action's own column."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from rlinfer.arrays import Floats
from rlinfer.data.states import States
from rlinfer.errors import RLInferError, listed
from rlinfer.formula import Input
from rlinfer.policies.base import NaturalPolicy, Policy
from rlinfer.policies.kinds import Called
from rlinfer.policies.natural import natural_actions, where_known, with_action_column
from rlinfer.policies.weighted import WeightedActions


@dataclass(frozen=True, eq=False)
class Modified(NaturalPolicy):
    """A `rule` that reads the action's `columns`, which hold the natural action.

    They are the columns of the table, so where the action is ``calls > 0`` it may read ``calls``.
    """

    rule: Policy
    columns: tuple[Input, ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        """That of the rule."""
        return self.rule.name

    @property
    def inputs(self) -> tuple[Input, ...]:
        """What the rule reads beside the action."""
        return tuple(key for key in self.rule.inputs or () if key not in self.columns)

    def settled(self, probe: States, everything: Callable[[], States]) -> Policy:
        """Settle the rule on the states whose natural action is known."""
        rule = self.rule.settled(self._readable(probe), lambda: self._readable(everything()))
        return replace(self, rule=rule.rule if isinstance(rule, Modified) else rule)

    def intend(self, states: States, natural: Floats) -> WeightedActions:
        """Apply the rule, with the natural action in its columns."""
        return self.rule.intend(self._written_out(states, natural), natural)

    def _readable(self, states: States) -> States:
        known = where_known(states)
        return self._written_out(known, natural_actions(known))

    def _written_out(self, states: States, natural: Floats) -> States:
        if all(key in states.columns for key in self.columns):
            return states
        (key,) = self.columns
        return with_action_column(states, natural, key)


@dataclass(frozen=True, eq=False)
class UntriedFunction(Policy):
    """A user's function, as a `rule` of the state, which may also read the `action_columns`.

    Only a call can tell. It is given them if it fails without, since a function that hands its
    whole table to a fitted model would fail with them.
    """

    name: str
    rule: Called
    action_columns: tuple[Input, ...]

    @property
    def inputs(self) -> None:
        """All the columns behind the state."""
        return None

    def intend(self, states: States, natural: Floats) -> WeightedActions:
        """Call the function on the state alone."""
        return self.rule.intend(states, natural)

    def propose(self, states: States) -> Floats:
        """Call the function on the state alone."""
        return self.rule.propose(states)

    def settled(self, probe: States, everything: Callable[[], States]) -> Policy:
        """Return a policy of the state alone if the function is one, and else a `Modified` one."""
        try:
            return self.rule.settled(probe, everything)
        except RLInferError as error:
            has_failed = error.__cause__ is not None
            if not (has_failed and self.action_columns):
                raise
            without_action = error
        modified = Modified(replace(self.rule, added=self.action_columns), self.action_columns)
        try:
            return modified.settled(probe, everything)
        except RLInferError as error:
            # If the action's columns were no help, the first failure is the one to mend.
            if repr(error.__cause__) == repr(without_action.__cause__):
                names = listed([key.name for key in self.action_columns])
                raise RLInferError(
                    f"{without_action} It may also read the natural action there, as {names}."
                ) from without_action.__cause__
            raise
