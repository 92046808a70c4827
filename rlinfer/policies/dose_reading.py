"""Reading the forms of a policy that differ where the action has doses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rlinfer.data.actions import Actions
from rlinfer.data.coding import as_number
from rlinfer.errors import RLInferError, listed, shown
from rlinfer.formula.names import check_size, split_outside_brackets
from rlinfer.policies.base import Policy, UsualCare
from rlinfer.policies.doses import ConstantDoses, Together, checked_doses
from rlinfer.policies.kinds import Constant
from rlinfer.policies.mixtures import by_chance
from rlinfer.policies.written import Always

if TYPE_CHECKING:
    from rlinfer.policies.reading import Reader

# A uniform draw of the doses is one of about so many points, evenly spaced over their range.
_UNIFORM_POINTS = 25


def constant_doses(reader: "Reader", name: str, chances: Mapping[Any, float]) -> Policy:
    """Bind some fixed actions, each with its chance. Each is a dose, or has several parts."""
    total = sum(chances.values())
    if len(reader.actions.parts) == 1:
        for dose in chances:
            _refuse_a_bare_shift(name, dose, reader.actions)
        amounts = checked_doses(name, list(chances), states=None)
        return ConstantDoses(name, amounts, np.array(list(chances.values())) / total)

    def always(action: Any) -> Policy:
        pieces = _pieces(reader.actions, name, action)
        fixed = tuple(None if piece is None else Always(piece) for piece in pieces)
        return by_parts(reader, name, fixed)

    (first, so_far), *others = [pair for pair in chances.items() if pair[1] > 0]
    policy = always(first)
    for action, chance in others:
        so_far += chance
        policy = by_chance(name, chance / so_far, always(action), policy)
    return policy


def _refuse_a_bare_shift(name: str, dose: Any, actions: Actions) -> None:
    """Refuse a text such as "+5", which its author may well have meant as a change."""
    if isinstance(dose, str) and dose.strip().startswith("+"):
        amount = dose.strip().removeprefix("+").strip()
        raise RLInferError(
            f"The policy `{name}` could be one dose for all, or a change. Write {amount} for the "
            f'one, or "{actions.doses[0].name} + {amount}" for the other.'
        )


def by_parts(reader: "Reader", name: str, written: Any) -> Policy:
    """Bind a policy for each part: as a tuple, a dict by name, or a text with colons."""
    parts = reader.actions.parts
    policies = []
    for part, piece in zip(parts, _pieces(reader.actions, name, written), strict=True):
        own = UsualCare() if piece is None else replace(reader, actions=part).read(name, piece)
        if own.stages is not None:
            raise RLInferError(
                f"A part of the policy `{name}` is a sequence. Put rl.sequence on the outside, "
                "with all the parts at each stage."
            )
        policies.append(own)
    return policies[0] if len(parts) == 1 else Together(name, parts, policies)


def uniform_doses(name: str, actions: Actions) -> Policy:
    """Return a uniform draw of any label, and of each dose over the range that was seen."""
    points = round(_UNIFORM_POINTS ** (1 / len(actions.doses)))
    middles = (np.arange(points) + 0.5) / points
    parts = actions.parts
    policies: list[Policy] = []
    for part in parts:
        if not part.doses:
            policies.append(Constant(name, np.full(len(part), 1 / len(part))))
            continue
        (dose,) = part.doses
        if not np.isfinite([dose.lowest, dose.highest]).all():
            raise RLInferError(
                f"`{name}` draws a dose uniformly, and `{dose.name}` has no known range. Name the "
                "doses to try, with rl.randomized or mixture(...)."
            )
        amounts = dose.lowest + middles * (dose.highest - dose.lowest)
        policies.append(ConstantDoses(name, amounts, np.full(points, 1 / points)))
    return policies[0] if len(parts) == 1 else Together(name, parts, policies)


def names_parts(policy: Any, actions: Actions) -> bool:
    """Tell whether a dict is one policy, whose keys are parts of an action that has several."""
    if not (isinstance(policy, Mapping) and policy and actions.doses):
        return False
    names = {part.name for part in actions.parts}
    return len(names) > 1 and names.issuperset(policy)


def are_chances_of_doses(policies: Mapping[Any, Any]) -> bool:
    """Tell whether a dict of fractions has doses as its keys, and adds up to 1."""
    keys_are_doses = all(isinstance(key, tuple) or as_number(key) is not None for key in policies)
    return keys_are_doses and bool(np.isclose(sum(policies.values()), 1))


def _pieces(actions: Actions, name: str, written: Any) -> Sequence[Any]:
    """Return what is written for each part of the action, with None for one that is left out."""
    names = [part.name for part in actions.parts]
    if isinstance(written, Mapping):
        if set(written) <= set(names):
            return [written.get(part) for part in names]
    else:
        pieces = list(written) if isinstance(written, tuple) else [written]
        if isinstance(written, str):
            check_size(written, "a policy")
            pieces = [piece.strip() or None for piece in split_outside_brackets(written, ":")]
        pieces = _with_one_label(actions, pieces)
        if len(pieces) == len(names):
            return pieces
    if len(names) == 1:
        raise RLInferError(
            f"The policy `{name}` must give one dose, `{names[0]}`, and not {shown(written)}. For "
            "several at random, write rl.randomized({dose: probability, ...})."
        )
    dose = actions.doses[0].name
    example = " : ".join(f"0.9 * {dose}" if part == dose else "behavior" for part in names)
    raise RLInferError(
        f"The policy `{name}` must say what to do with each part of `{actions.name}`. Put colons "
        f'between them, in that order, as in "{example}", or give a dict whose keys are among '
        f"{listed(names)}. A part that is left blank, or out of the dict, stays as it would have "
        "been."
    )


def _with_one_label(actions: Actions, pieces: list[Any]) -> list[Any]:
    """Join the pieces of a label that is itself a combination, as in ``dose:a:b``."""
    names = split_outside_brackets(actions.name, ":")
    if actions.label_at is None or not len(pieces) == len(names) > len(actions.doses) + 1:
        return pieces
    of_doses = {dose.name for dose in actions.doses}
    joined = [piece for name, piece in zip(names, pieces, strict=True) if name in of_doses]
    labels = [piece for name, piece in zip(names, pieces, strict=True) if name not in of_doses]
    is_left_out = all(piece is None for piece in labels)
    joined.insert(actions.label_at, None if is_left_out else ":".join(map(str, labels)))
    return joined
