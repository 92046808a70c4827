"""What every fixed policy is to the estimators."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from rlinfer.arrays import Floats, Ints
from rlinfer.design.formula.rewriting import Input
from rlinfer.design.table.states import States
from rlinfer.errors import RLInferError, counted


class Policy(ABC):
    """A map from states to probabilities of the actions. `name` is for messages."""

    name: str

    @abstractmethod
    def propose(self, states: States) -> Floats:
        """Return one row of probabilities for each state, whether or not actions are available."""

    @property
    def inputs(self) -> tuple[Input, ...] | None:
        """The columns that it reads, or None for all those behind the state."""
        return ()

    @property
    def parts(self) -> tuple["Policy", ...]:
        """Itself and the policies that it is made of."""
        return (self,)

    @property
    def named_inputs(self) -> tuple[Input, ...]:
        """The columns that any of its parts asks for by name."""
        return tuple(dict.fromkeys(key for part in self.parts for key in part.inputs or ()))

    def settled(self, probe: States, everything: Callable[[], States]) -> "Policy":
        """Return an equivalent that was checked, on `probe`, to depend on each state alone."""
        return self

    def probabilities(self, states: States) -> Floats:
        """Return the probabilities, renormalised over the available actions."""
        return states.remembered(self, lambda: self._within_availability(states))

    def _within_availability(self, states: States) -> Floats:
        proposed, available = self.propose(states), states.available()
        if available is None:
            return proposed
        allowed = proposed * available
        stuck = allowed.sum(axis=1) == 0
        undecided = stuck & (available.sum(axis=1) != 1)
        if undecided.any():
            example = states.frame().iloc[int(undecided.argmax())].to_dict()
            raise RLInferError(
                f"The policy `{self.name}` picks only unavailable actions in "
                f"{counted(int(undecided.sum()), 'state')} (first: {example}), and no single "
                "action is left to take. Give a policy that chooses among the available ones."
            )
        allowed[stuck] = available[stuck]
        renormalised: Floats = allowed / allowed.sum(axis=1, keepdims=True)
        return renormalised


def certain(codes: Ints, actions: int) -> Floats:
    """Return the probabilities of taking these actions for sure."""
    return np.eye(actions).take(codes, axis=0)
