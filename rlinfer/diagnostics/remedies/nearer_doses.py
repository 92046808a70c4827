"""The remedy for a policy that leaves the doses that were seen: a capped or a smaller change."""

from collections.abc import Iterator
from functools import partial
from itertools import islice, product
from numbers import Real

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.remedies.remedy import Remedy
from rlinfer.finding import Advice, Finding
from rlinfer.formula.names import split_outside_brackets
from rlinfer.policies import BEHAVIOR
from rlinfer.selection.defaults.shifts import (
    Change,
    Shifts,
    free_states,
    is_supported,
    joined,
    round_down,
)

# The causes of the findings that this mends. One change serves all their policies.
TOO_FAR = ("beyond the doses", "far beyond the doses", "doses of other states", "beyond own doses")
# A change is halved up to so many times.
_HALVINGS = 10
# A shift that builds on itself may still go too far, so this many sizes are offered.
_OFFERS = 3


def nearer_doses(finding: Finding, call: Call) -> Iterator[Remedy]:
    """Offer the call's policies, with each that goes too far brought within the data.

    A change is data that results keep, so every policy must have been written as text or a number.
    """
    written = call.written
    if not _is_all_data(call):
        return
    offers = _offers(call)
    for place in range(len(offers.get(str(finding.policy), []))):
        nearer = {name: own[: place + 1][-1] for name, own in offers.items()}
        policies = {name: nearer.get(name, _plain(item)) for name, item in written.items()}
        # Names that the user chose are kept, and any others follow the new texts.
        is_named = not call.has_default_policies and any(written[name] != name for name in nearer)
        distinct = {str(item).replace(" ", ""): item for item in policies.values()}
        policy = policies if is_named else list(distinct.values())
        yield Remedy({"policy": policy}, changes_question=True)


def nearer_doses_in_words(finding: Finding, call: Call) -> Iterator[Advice]:
    """Name the nearer policies, in a call whose other policies cannot be kept as data."""
    offers = {} if _is_all_data(call) else _offers(call)
    if finding.policy in offers:
        each = (f'"{own[0]}" for `{name}`' for name, own in offers.items())
        yield Advice(f"it may help to put {', and '.join(each)}", changes_question=True)


def _is_all_data(call: Call) -> bool:
    return all(isinstance(item, str | Real) for item in call.written.values())


def _plain(written: object) -> object:
    return written.item() if isinstance(written, np.generic) else written


def _offers(call: Call) -> dict[str, list[str]]:
    """Return a few nearer texts for each policy that is a text, goes too far and has any."""
    offers: dict[str, list[str]] = {}
    for finding in call.warnings:
        name = str(finding.policy)
        if finding.cause in TOO_FAR and isinstance(call.written.get(name), str):
            texts = islice(_supported(name, call), _OFFERS)
            key = "nearer doses", call.policies[name]
            offers[name] = call.design.sample.cached(key, partial(list, texts))
    return {name: own for name, own in offers.items() if own}


def _supported(name: str, call: Call) -> Iterator[str]:
    """Yield ever smaller versions of a change to the natural doses, which the data support."""
    design = call.design
    actions = design.space.actions
    policy = call.policies[name]
    text = str(call.written[name])
    pieces = [piece.strip() or BEHAVIOR[0] for piece in split_outside_brackets(text, ":")]
    label = BEHAVIOR[0] if actions.label_at is None else pieces.pop(actions.label_at)
    chosen = policy.on(free_states(design))
    is_certain = chosen.weights.shape[1] == 1 and not text.startswith("mixture")
    if not (policy.reads_natural and is_certain and len(pieces) == len(actions.doses)):
        return
    assert chosen.doses is not None

    changed = {}
    for index, piece in enumerate(pieces):
        shifts = Shifts(design, index)
        if not np.array_equal(chosen.doses[:, 0, index], shifts.natural):
            changed[shifts] = Change(piece, chosen.doses[:, 0, index])
    given = {text}
    for share in 0.5 ** np.arange(_HALVINGS + 1):
        each = [shifts.guarded(_part_of(own, share, shifts)) for shifts, own in changed.items()]
        for changes in product(*each):
            by_dose = {shifts.index: own for shifts, own in zip(changed, changes, strict=True)}
            doses = [by_dose[k].text if k in by_dose else piece for k, piece in enumerate(pieces)]
            nearer = joined(design, doses, label)
            if nearer not in given and is_supported(design, by_dose, chosen.actions[:, 0]):
                given.add(nearer)
                yield nearer
                break


def _part_of(change: Change, share: float, shifts: Shifts) -> Change:
    """Return about a `share` of a change, in a round number."""
    natural = shifts.natural
    moved = change.doses - natural
    amount = _largest(moved)
    if _is_capped(natural + amount, change.doses):
        size = abs(amount) if share == 1 else shifts.rounded(share * abs(amount))
        return shifts.added(np.sign(amount) * size)
    rate = _largest(moved[natural != 0] / natural[natural != 0])
    if rate and _is_capped(natural * (1 + rate), change.doses):
        size = abs(rate) if share == 1 else round_down(share * abs(rate))
        return shifts.scaled(1 + np.sign(rate) * size)
    if share == 1:
        return change
    share = round_down(share)
    text = f"{shifts.name} + {share:g} * (({change.text}) - {shifts.name})"
    return Change(text, natural + share * moved)


def _largest(values: Floats) -> float:
    """Return the value of the greatest size, without any error from rounding."""
    return float(f"{values[np.abs(values).argmax()]:.9g}")


def _is_capped(shifted: Floats, doses: Floats) -> bool:
    """Tell whether some `doses` are the `shifted` ones, but for any caps."""
    return np.allclose(shifted.clip(doses.min(), doses.max()), doses)
