"""The policies that a call asks for, sorted by how each is estimated."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rlinfer.design.formula.rewriting import Input
from rlinfer.design.table.build import Design
from rlinfer.design.table.partitions import DaskPartitions
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.diagnostics.notes import Note
from rlinfer.errors import RLInferError, listed
from rlinfer.estimators.methods import Method
from rlinfer.estimators.optimal import Optimal
from rlinfer.estimators.propensities import Propensity, read_propensity
from rlinfer.learners.learned import Transferred
from rlinfer.policies import BEHAVIOR, OPTIMAL, Policy, Reader, always, named

MOST_CONSTANT_POLICIES = 10
MOST_POLICIES = 200


@dataclass(frozen=True)
class Request:
    """`fixed` holds None for the behaviour. `names` has every policy, in the user's order."""

    names: tuple[str, ...]
    fixed: Mapping[str, Policy | None]
    learned: Mapping[str, Optimal]
    propensity: Propensity | None
    remarks: tuple[Note, ...] = ()

    @property
    def policy_inputs(self) -> list[Input]:
        """The columns that the policies name."""
        policies = (policy for policy in self.fixed.values() if policy is not None)
        return list(dict.fromkeys(key for policy in policies for key in policy.named_inputs))

    @property
    def inputs(self) -> list[Input]:
        """All the columns that must travel with the states."""
        weighting = self.propensity.inputs if self.propensity else ()
        return [*self.policy_inputs, *weighting, *map(Input, self.reserved)]

    @property
    def reserved(self) -> list[Hashable]:
        """The columns that are given a role here, so that ``.`` must leave them out."""
        blocks = [item.blocks for item in self.learned.values() if isinstance(item.blocks, str)]
        return [*blocks, *(self.propensity.columns if self.propensity else ())]

    def needs_rebuilding(self, design: Design) -> bool:
        return bool(self.reserved) or not design.space.codings.keys() >= set(self.inputs)

    def settled(self, design: Design) -> "Request":
        """Check the policies against the data, and note what is doubtful about them."""
        probe = design.sample.gather().states.probe()
        fixed = {
            name: policy and policy.settled(probe, partial(_all_states, design, name))
            for name, policy in self.fixed.items()
        }
        return replace(self, fixed=fixed, remarks=(*self.remarks, *self._doubts(design)))

    def _doubts(self, design: Design) -> Iterator[Note]:
        for name, policy in self.fixed.items():
            if policy is None:
                continue
            if outside := [k.name for k in policy.named_inputs if k not in design.space.inputs]:
                yield Note(
                    "policy",
                    f"The policy `{name}` reads {listed(outside)}, which the state does not hold. "
                    "Its value is right only if that says nothing of what follows, given the "
                    "state. Add it to the formula.",
                )
            learned = (part for part in policy.parts if isinstance(part, Transferred))
            if any(part.fingerprint.occurs_in(design.sample) for part in learned):
                yield Note(
                    "policy",
                    f"The policy `{name}` was learned from these same data, so its value is too "
                    'high and its interval invalid. Use policy="optimal", which evaluates each '
                    "learned policy on data that it has not seen.",
                )


def read_request(policies: Any, reader: Reader, design: Design, method: Method | None) -> Request:
    """Read the `policy` argument, and the method's propensities."""
    propensity = None if method is None else read_propensity(method.propensity, reader)
    if policies is None:
        return _default_request(reader, design, propensity)
    written = named(policies, reader.actions)
    if len(written) > MOST_POLICIES:
        raise RLInferError(
            f"There are {len(written):,} policies; the limit for one call is {MOST_POLICIES}. "
            "Fit them in groups with rl.ValueModel."
        )
    fixed: dict[str, Policy | None] = {}
    learned = {}
    for name, policy in written.items():
        keyword = reader.keyword(policy)
        if isinstance(policy, Optimal) or keyword == OPTIMAL:
            learned[name] = Optimal() if keyword else policy
            if isinstance(blocks := learned[name].blocks, str):
                reader.names.find(blocks, "`blocks`")
        else:
            fixed[name] = None if keyword else reader.read(name, policy)
    if method is not None and all(policy is None for policy in fixed.values()):
        raise RLInferError(
            f"{type(method).__name__} estimates fixed policies, and there is none among "
            f'{listed(written)}. Add one, or leave `method` out: "behavior" and "optimal" always '
            "use the sieve."
        )
    return Request(tuple(written), fixed, learned, propensity)


def _default_request(reader: Reader, design: Design, propensity: Propensity | None) -> Request:
    labels = reader.actions.labels
    fixed: dict[str, Policy | None] = {BEHAVIOR[0]: None}
    remarks = []
    if len(labels) <= MOST_CONSTANT_POLICIES:
        for name, written in named([always(label) for label in labels], reader.actions).items():
            policy = reader.read(name, written)
            if _is_always_defined(policy, design):
                fixed[name] = policy
            else:
                text = (
                    f"`{name}` is left out: where that action is unavailable, it does not say "
                    "which of the others to take. Write it as an rl.rule that does."
                )
                remarks.append(Note("policy", text, failed=False))
    learned = {OPTIMAL: Optimal()} if len(labels) > 1 else {}
    return Request((*fixed, *learned), fixed, learned, propensity, tuple(remarks))


def _is_always_defined(policy: Policy, design: Design) -> bool:
    def failures(chunk: Transitions) -> int:
        try:
            policy.probabilities(chunk.states)
        except RLInferError:
            return 1
        return 0

    return not isinstance(design.layout.available, Mapping) or not design.sample.total(failures)


def _all_states(design: Design, name: str) -> States:
    if isinstance(design.parts, DaskPartitions):
        raise RLInferError(
            f"The policy `{name}` summarises a whole column, which is not done on a Dask table. "
            "Compute the number first, and write it into the expression."
        )
    return design.parts.collect(lambda part: part.states.take(part.observed))[0]
