"""The two policies, or actions, whose decisions are compared."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlinfer.analyses.delayed.action_columns import ActionColumns
from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.data import States
from rlinfer.data.actions import Actions
from rlinfer.data.coding import as_number
from rlinfer.errors import RLInferError, listed, shown
from rlinfer.policies import BEHAVIOR, Behavior, Policy, WeightedActions
from rlinfer.policies.jumps import jumps_of

# The effect may vary with so many of the functions of the state that the policies follow.
_MAX_MODERATORS = 4
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Side:
    """One side of the comparison, by its `name`: a `policy`, or else a `code` with any `doses`."""

    name: str
    policy: Policy | None = None
    code: int = 0
    doses: tuple[float, ...] = ()

    @classmethod
    def read(cls, functions: ValueFunctions, given: Any) -> "Side":
        """Read the name of one of the fit's policies, or an action."""
        actions = functions.sample.space.actions
        if isinstance(given, str) and given in functions.learned:
            raise RLInferError(
                f"`{given}` was learned from these very rewards, which would flatter its delayed "
                "effects. Name a fixed policy, or an action."
            )
        if isinstance(given, str) and given in functions.estimands:
            return cls(given, functions.estimands[given].policy)
        side = cls._of_doses(actions, given) if actions.doses else cls._of_label(actions, given)
        if side is not None:
            return side
        if isinstance(given, str) and given in BEHAVIOR:
            return cls(BEHAVIOR[0], Behavior())
        forms = f"the labels of `{actions.name}` are {listed(actions.labels)}"
        if actions.doses:
            forms = f"an action is a value of `{actions.name}`, or a tuple if it has several parts"
        raise RLInferError(
            f"{shown(given)} is neither a policy of this fit nor an action. The policies are "
            f"{listed(functions.estimands)}, and {forms}."
        )

    @classmethod
    def _of_label(cls, actions: Actions, given: Any) -> "Side | None":
        code = actions.find(given)
        return None if code is None else cls(f"{actions.name} = {actions.labels[code]}", code=code)

    @classmethod
    def _of_doses(cls, actions: Actions, given: Any) -> "Side | None":
        """Read a dose, or a tuple of the action's parts. No dose may lie beyond the data's."""
        parts = list(given) if isinstance(given, tuple) else [given]
        if len(parts) != len(actions.doses) + (actions.label_at is not None):
            return None
        name = f"{actions.name} = {':'.join(map(str, parts))}"
        code = 0 if actions.label_at is None else actions.find(parts.pop(actions.label_at))
        doses = [dose for dose in map(as_number, parts) if dose is not None]
        if code is None or len(doses) < len(parts):
            return None
        for dose, seen in zip(doses, actions.doses, strict=True):
            if not seen.lowest <= dose <= seen.highest:
                raise RLInferError(
                    f"`{seen.name}` runs from {seen.lowest:.6g} to {seen.highest:.6g} in the data, "
                    f"so nothing shows the effect of {dose:g}. Give a dose within that range."
                )
        return cls(name, code=code, doses=tuple(doses))

    @property
    def reads_natural(self) -> bool:
        """Whether what it does depends on the action that was taken."""
        return self.policy is not None and self.policy.reads_natural

    def choose(self, states: States) -> WeightedActions:
        """Return what it does in some states, which carry their natural actions."""
        if self.policy is not None:
            return self.policy.on(states)
        doses = np.tile(self.doses, (len(states), 1)) if self.doses else None
        return WeightedActions.single(np.full(len(states), self.code), doses)

    def is_possible(self, states: States) -> Bools | bool:
        """Tell where it can act. A policy has its own way round an action that is unavailable."""
        available = states.available()
        if available is None or self.policy is not None:
            return True
        return available[:, self.code]


@dataclass(frozen=True, eq=False)
class Contrast:
    """The two `sides` that are compared, in the action's `columns`.

    A rule may differ from the other side only in some states, or one way here and the other way
    there. The effect must then be measured in those states. So it may vary with the functions of
    the state that the sides follow, of which those that are `varying` are kept.
    """

    sides: tuple[Side, Side]
    columns: ActionColumns
    varying: Ints

    @classmethod
    def read(cls, functions: ValueFunctions, a: Any, b: Any) -> "Contrast":
        """Read the two sides, and refuse a pair that never differ."""
        sides = Side.read(functions, a), Side.read(functions, b)
        columns = ActionColumns.of(functions.evaluate.sieve.formula, functions.sample)
        contrast = cls(sides, columns, np.zeros(0, dtype=int))
        rows = functions.sample.gather()
        states = rows.states.take(rows.current[contrast.has_choice(rows.here)])
        if not len(states) or np.abs(np.subtract(*contrast.chosen(states))).sum() <= _ROUNDING:
            raise RLInferError(
                f"`{sides[0].name}` and `{sides[1].name}` take the same action wherever there is "
                "a choice between them, so there is no effect to estimate. Name two that differ."
            )
        spread = contrast._followed(states).std(axis=0)
        varying = np.argsort(-spread, kind="stable")[:_MAX_MODERATORS]
        return replace(contrast, varying=varying[spread[varying] > _ROUNDING])

    @property
    def names(self) -> tuple[str, str]:
        """The names of the two sides."""
        return self.sides[0].name, self.sides[1].name

    def has_choice(self, states: States) -> Bools:
        """Tell whether each state has two actions or more, and allows both sides."""
        has_choice = ~states.is_forced
        available = states.available()
        if available is not None and not states.space.actions.doses:
            has_choice &= available.sum(axis=1) > 1
        for side in self.sides:
            has_choice &= side.is_possible(states)
        return has_choice

    def chosen(self, states: States) -> list[Floats]:
        """Return each side's columns in each state."""
        return [self.columns.chosen(states, side.choose(states)) for side in self.sides]

    def moderators(self, states: States) -> Floats:
        """Return the functions of the state with which the effect must be free to vary."""
        if not len(self.varying):
            return np.zeros((len(states), 0))
        return self._followed(states)[:, self.varying]

    def _followed(self, states: States) -> Floats:
        """Return what each side does; or its conditions, if that depends on the natural action."""
        blocks: list[Floats] = [np.zeros((len(states), 0))]
        for side in self.sides:
            if side.policy is not None and side.reads_natural:
                blocks += [jump.probabilities(states)[:, 1:] for jump in jumps_of(side.policy)]
            else:
                blocks.append(self.columns.chosen(states, side.choose(states)))
        return np.hstack(blocks)
