"""Finding the estimates that a contrast names, which may belong to several outcomes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlinfer.errors import RLInferError
from rlinfer.inference.across_outcomes import AcrossOutcomes, qualified
from rlinfer.inference.contrasts import Inference
from rlinfer.policies import BEHAVIOR
from rlinfer.results.record import Record


def inference_for(record: Record, contrasts: Any) -> Inference:
    """Return the estimates for some `contrasts`: the reward's alone, unless they name an outcome.

    Where they do, a policy's bare name still stands for its value of the reward.
    """
    texts = [text for text in _texts(contrasts) if text not in record.inference.names]
    owners = _owners(record)
    named = [name for name in owners if any(f"{name}[" in text for text in texts)]
    if not named:
        return record.inference

    # An outcome that is not named must not decide what kind of interval the others get.
    rest = " ".join(_texts(contrasts))
    for name in sorted(_names(record, named), key=len, reverse=True):
        rest = rest.replace(name, " ")
    policies = record.inference.names
    spellings = [*policies, *BEHAVIOR]
    bare = {name: (0, at) for at, name in enumerate(policies)}
    return _joined(
        record, _names(record, named) | (bare if any(x in rest for x in spellings) else {})
    )


def refuse_other_outcomes(record: Record, name: str) -> None:
    """Refuse a name such as ``cost[a]`` where only a policy's will do, and say what to write."""
    if not isinstance(name, str) or name in record.inference.names:
        return
    for outcome in record.outcomes:
        if f"{outcome}[" in name:
            example = {"net": f"{record.reward} - {outcome}"}
            raise RLInferError(
                f"`{name}` names an outcome, as only `compare`, `t_test` and `wald_test` can. For "
                f"that outcome alone, call this on results.outcome({outcome!r}). For a sum or a "
                f"difference of outcomes, fit it as one more, as in outcomes={example}, and call "
                "this on results.outcome('net')."
            )


def of_all_outcomes(record: Record) -> Inference:
    """Return every policy's value of the reward and of each further outcome."""
    return _joined(record, _names(record, list(_owners(record))))


def _texts(contrasts: Any) -> list[str]:
    if isinstance(contrasts, str):
        return [contrasts]
    if isinstance(contrasts, Mapping | Sequence):
        return [item for item in contrasts if isinstance(item, str)]
    return []


def _owners(record: Record) -> dict[str, int]:
    """Return the position of the reward, which is 0, and of each further outcome."""
    return {record.reward: 0} | {name: at for at, name in enumerate(record.outcomes, start=1)}


def _names(record: Record, outcomes: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Give each policy's value of these outcomes its name, and the positions of the two."""
    owners = _owners(record)
    return {
        qualified(outcome, policy): (owners[outcome], at)
        for outcome in outcomes
        for at, policy in enumerate(record.inference.names)
    }


def _joined(record: Record, names: Mapping[str, tuple[int, int]]) -> Inference:
    each = [own.inference for own in (record, *record.outcomes.values())]
    involved = sorted({owner for owner, _ in names.values()})
    if len(involved) == 1:
        matrix = each[involved[0]].covariance.matrix
    elif record.joint_covariance is None:
        raise RLInferError(
            "These results lack the covariance between their outcomes, since an earlier release "
            "saved them. Fit again to compare one outcome with another."
        )
    else:
        owners = np.repeat(range(len(each)), [len(own.values) for own in each])
        kept = np.isin(owners, involved)
        matrix = record.joint_covariance[np.ix_(kept, kept)]
    places = {name: (involved.index(owner), at) for name, (owner, at) in names.items()}
    return AcrossOutcomes.of([each[owner] for owner in involved], places, matrix)
