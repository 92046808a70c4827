"""The kinds of policy that give doses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats, Ints
from rlinfer.data.actions import Actions
from rlinfer.data.coding import as_number
from rlinfer.data.states import States
from rlinfer.errors import RLInferError, counted, listed, shown
from rlinfer.policies.base import Policy
from rlinfer.policies.kinds import Called, Computed, refuse_missing
from rlinfer.policies.modified import Modified
from rlinfer.policies.weighted import WeightedActions


def given_by(policy: Policy, states: States) -> tuple[Ints, Floats]:
    """Return a policy's likeliest label in each state, and its mean doses with that label."""
    codes = [np.zeros(0, dtype=np.intp)]
    doses: list[Floats] = [np.zeros((0, len(states.space.actions.doses)))]
    for chunk in states.chunks():
        chosen = policy.on(chunk)
        assert chosen.doses is not None
        codes.append(chosen.by_code(len(states.space.actions)).argmax(axis=1))
        weights = chosen.weights * (chosen.actions == codes[-1][:, None])
        shares = weights / weights.sum(axis=1, keepdims=True)
        doses.append(chunk.allowed((shares[:, :, None] * chosen.doses).sum(axis=1)))
    return np.concatenate(codes), np.concatenate(doses)


def dose_index(names: Sequence[str], dose: Any) -> int:
    """Read the argument `dose`, which names one of the action's doses, by default the first."""
    if dose is None:
        return 0
    if not isinstance(dose, str) or dose not in names:
        fix = f"Name one of {listed(names)}." if names else "The action has none, so leave it out."
        raise RLInferError(f"`dose` names {shown(dose)}, which is not a dose. {fix}")
    return list(names).index(dose)


class GivesDoses(Policy):
    """A policy that must define `intend`, since probabilities of labels cannot hold its doses."""

    def propose(self, states: States) -> Floats:
        """Return the probabilities of the labels alone."""
        unknown = np.full(len(states), np.nan)
        return self.intend(states, unknown).by_code(len(states.space.actions))


@dataclass(frozen=True, eq=False)
class ConstantDoses(GivesDoses):
    """Some `amounts` of one dose, with the same `chances` in every state."""

    name: str
    amounts: Floats
    chances: Floats

    def intend(self, states: States, natural: Floats) -> WeightedActions:
        """Repeat the amounts and their chances for each state."""
        weights = np.tile(self.chances, (len(states), 1))
        doses = np.tile(self.amounts, (len(states), 1))
        return WeightedActions(weights, np.zeros(weights.shape), doses[:, :, None])


@dataclass(frozen=True, eq=False)
class ComputedDose(GivesDoses, Computed):
    """The dose that an expression gives."""

    def intend(self, states: States, natural: Floats) -> WeightedActions:
        """Give all the weight to the expression's value in each state."""
        refuse_missing(self.name, states, states.lacking(self.expression))
        result = states.evaluate_quickly(self.expression)
        doses = checked_doses(self.name, result, lambda: states.frame(self.inputs))
        return WeightedActions.single(np.zeros(len(states)), doses[:, None])


@dataclass(frozen=True, eq=False)
class Together(GivesDoses):
    """A policy for each part of an action such as ``dose:label``. They draw independently."""

    name: str
    actions: Sequence[Actions]
    policies: Sequence[Policy]

    @property
    def parts(self) -> tuple[Policy, ...]:
        """The parts of each one's policy."""
        return tuple(part for policy in self.policies for part in policy.parts)

    @property
    def reads_natural(self) -> bool:
        """Whether that of any part does."""
        return any(policy.reads_natural for policy in self.policies)

    def settled(self, probe: States, everything: Callable[[], States]) -> Policy:
        """Settle each part's policy."""

        def of_part(actions: Actions, policy: Policy) -> Policy:
            return policy.settled(_for(actions, probe), lambda: _for(actions, everything()))

        return replace(self, policies=tuple(map(of_part, self.actions, self.policies)))

    def intend(self, states: States, natural: Floats) -> WeightedActions:
        """Pair each of one part's actions with each of the next's."""
        each = []
        for actions, policy in zip(self.actions, self.policies, strict=True):
            own = np.zeros(len(states)) if actions.doses else natural
            each.append(WeightedActions.added([policy.intend(_for(actions, states), own)]))
        return reduce(_paired, each)


@dataclass(frozen=True, eq=False)
class CalledDoses(GivesDoses, Called):
    """The doses, and any label, that a function gives. A part that it leaves out stays natural."""

    def settled(self, probe: States, everything: Callable[[], States]) -> Policy:
        """Check the function, and learn whether it leaves a part out."""
        super().settled(probe, everything)
        frame = self._frame(probe)
        chosen = self._chosen(frame)
        assert chosen.doses is not None
        is_whole = not (np.isnan(chosen.actions).any() or np.isnan(chosen.doses).any())
        return self if is_whole else Modified(self, columns=())

    def intend(self, states: States, natural: Floats) -> WeightedActions:
        """Call the function, and fill in the parts that it left out."""
        chosen = self._chosen(self._frame(states))
        assert chosen.doses is not None
        codes = np.where(np.isnan(chosen.actions), natural[:, None], chosen.actions)
        doses = np.where(np.isnan(chosen.doses), states.doses[:, None, :], chosen.doses)
        return WeightedActions(chosen.weights, codes, doses)

    def _apply(self, frame: pd.DataFrame) -> Floats:
        chosen = self._chosen(frame)
        assert chosen.doses is not None
        return np.hstack([chosen.weights, chosen.actions, chosen.doses.reshape(len(frame), -1)])

    def _as_table(self, result: Any, size: int) -> Any:
        parts = self.actions.parts
        if isinstance(result, tuple) and len(result) == len(parts) > 1:
            given = zip(parts, result, strict=True)
            result = {part.name: own for part, own in given if own is not None}
        return super()._as_table(result, size)

    def _chosen(self, frame: pd.DataFrame) -> WeightedActions:
        """Read the function's result, with NaN for a part that it leaves out."""
        result = self._result(frame)
        parts = {part.name: part for part in self.actions.parts}
        if np.ndim(result) == 2 and not isinstance(result, pd.DataFrame):
            is_whole = np.shape(result)[1] == len(parts)
            result = pd.DataFrame(result, columns=list(parts)) if is_whole else None
        if len(parts) == 1 and np.ndim(result) == 1:
            result = pd.DataFrame({self.actions.doses[0].name: result})
        if isinstance(result, pd.DataFrame) and not set(result.columns).isdisjoint(parts):
            # A function may hand back its whole table, with the doses changed.
            of_state = [column for column in frame.columns if column not in parts]
            result = result.drop(columns=of_state, errors="ignore")

        if isinstance(result, pd.DataFrame) and set(result.columns) <= set(parts):
            return self._of_parts(result, frame)
        if isinstance(result, pd.DataFrame) and len(parts) == 1:
            amounts = [as_number(column) for column in result.columns]
            if None not in amounts:
                return self._of_chances(result, np.array(amounts, dtype=float))
        raise RLInferError(
            f"The policy `{self.name}` does not give a `{self.actions.name}` for each state. "
            f"Return a dict or a DataFrame whose keys are among {listed(parts)}, or a tuple of all."
        )

    def _of_parts(self, result: pd.DataFrame, frame: pd.DataFrame) -> WeightedActions:
        codes = np.full(len(frame), 0.0 if self.actions.label_at is None else np.nan)
        doses = []
        for part in self.actions.parts:
            if not part.doses and part.name in result:
                codes = 1.0 * part.encode(result[part.name], f"The policy `{self.name}`")
            elif part.doses and part.name in result:
                doses.append(checked_doses(self.name, result[part.name], lambda: frame))
            elif part.doses:
                doses.append(np.full(len(frame), np.nan))
        return WeightedActions.single(codes, np.column_stack(doses))

    def _of_chances(self, result: pd.DataFrame, amounts: Floats) -> WeightedActions:
        """Read a table of probabilities, whose columns are doses."""
        amounts = np.unique(checked_doses(self.name, amounts, None))
        as_labels = replace(self, actions=Actions(self.actions.name, tuple(amounts.tolist())))
        weights = as_labels._as_probabilities(result, f"The policy `{self.name}`")
        doses = np.tile(amounts, (len(result), 1))
        return WeightedActions(weights, np.zeros(weights.shape), doses[:, :, None])


def checked_doses(name: str, given: Any, states: Callable[[], pd.DataFrame] | None) -> Floats:
    """Return what a policy gave as doses. If one is not a finite number, show its state."""
    cells = given if isinstance(given, pd.Series | np.ndarray) else pd.Series(given)
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        doses = np.asarray(cells, dtype=float)
    else:
        numbers = pd.to_numeric(pd.Series(cells, dtype=object), errors="coerce")
        doses = numbers.to_numpy(dtype=float, na_value=np.nan)
    is_bad = ~np.isfinite(doses)
    if not is_bad.any():
        return doses
    first = int(is_bad.argmax())
    example = shown(pd.Series(cells).iloc[first])
    if states is None:
        raise RLInferError(f"The policy `{name}` gives the dose {example}. Give a finite number.")
    raise RLInferError(
        f"The policy `{name}` gives a dose that is missing, infinite or not a number in "
        f"{counted(int(is_bad.sum()), 'state')} (first: {example}, at "
        f"{states().iloc[first].to_dict()}). Write it so that it is defined in every state, as "
        'np.log(x + 0.5) is at zero, or leave those states to "behavior" with rl.rule.'
    )


def _for(actions: Actions, states: States) -> States:
    """Return the states as they would be if one part, with these `actions`, were the whole."""
    space = replace(states.space, actions=actions, availability={})
    return States(space, states.columns, len(states))


def _paired(first: WeightedActions, second: WeightedActions) -> WeightedActions:
    """Return every pair of two parts' actions. At most one has a label, and a dose's code is 0."""
    left, right = np.indices((first.weights.shape[1], second.weights.shape[1])).reshape(2, -1)
    sides = [(first.doses, left), (second.doses, right)]
    return WeightedActions(
        weights=first.weights[:, left] * second.weights[:, right],
        listed=first.actions[:, left] + second.actions[:, right],
        doses=np.concatenate([doses[:, at] for doses, at in sides if doses is not None], axis=2),
    )
