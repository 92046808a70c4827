"""The policies that a call asks for, sorted by how each is estimated."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from rlinfer.data.actions import Actions
from rlinfer.errors import RLInferError, listed
from rlinfer.estimators.boosted.method import Boosted
from rlinfer.estimators.methods import Method
from rlinfer.estimators.save.optimal import Optimal
from rlinfer.estimators.weighting.weights.propensities import Propensity
from rlinfer.finding import Finding
from rlinfer.formula import Input
from rlinfer.learners.learned.policy import Transferred
from rlinfer.model.policy_columns import known_propensities, with_policy_columns
from rlinfer.policies import OPTIMAL, Behavior, Policy, Reader, named
from rlinfer.policies.base import Unlearned
from rlinfer.policies.kinds import refuse_wrong_length
from rlinfer.policies.modified import Modified, UntriedFunction
from rlinfer.policies.reading import DraftReader
from rlinfer.policies.scale_of_doses import refuse_other_scale
from rlinfer.policies.starting import by_itself
from rlinfer.policies.tabled import Tabled
from rlinfer.selection.defaults.doses import default_doses
from rlinfer.selection.defaults.labels import choose_policies
from rlinfer.table import Design

MAX_POLICIES = 200


@dataclass(frozen=True)
class Request:
    """What a call asks to have estimated.

    Attributes
    ----------
    policies : mapping
        Every policy by its name, in the user's order. One that is to be learned is `Unlearned`.
    learned : mapping
        The options of those that are to be learned.
    propensity : Propensity or None
        Where a weighting method gets the behavior's probabilities.
    findings : tuple of Finding
        Doubts and remarks about the policies.
    is_default : bool
        Whether the call named no policy.
    outcomes : tuple of str
        The names of any further outcomes.
    method : Method or None
        The estimator of the fixed policies. None stands for the sieve.
    action_inputs : tuple of Input
        The columns behind the action that the states must carry for the policies.
    known : mapping
        The behavior's probabilities that were given to `odds`, by their source.
    written : mapping
        The policies as the call wrote them, or could have written the default ones for a dose.
    """

    policies: Mapping[str, Policy]
    learned: Mapping[str, Optimal]
    propensity: Propensity | None
    findings: tuple[Finding, ...] = ()
    is_default: bool = False
    outcomes: tuple[str, ...] = ()
    method: Method | None = None
    action_inputs: tuple[Input, ...] = ()
    known: Mapping[str, Propensity] = field(default_factory=dict)
    written: Mapping[str, Any] = field(default_factory=dict)

    @property
    def policy_inputs(self) -> list[Input]:
        """The columns that the policies name."""
        inputs = (key for policy in self.policies.values() for key in policy.named_inputs)
        return list(dict.fromkeys(inputs))

    @property
    def inputs(self) -> list[Input]:
        """All the columns that must travel with the states."""
        of_propensity = [key for item in self._propensities for key in item.inputs]
        reserved = map(Input, self.reserved)
        return [*self.policy_inputs, *self.action_inputs, *of_propensity, *reserved]

    @property
    def reserved(self) -> list[Hashable]:
        """The columns that are given a role here, so that ``.`` must leave them out."""
        blocks = [item.blocks for item in self.learned.values() if isinstance(item.blocks, str)]
        of_propensity = [column for item in self._propensities for column in item.columns]
        return [*blocks, *of_propensity]

    @property
    def _propensities(self) -> list[Propensity]:
        return [item for item in (self.propensity, *self.known.values()) if item is not None]

    def settled(self, design: Design, steps: int | None = None) -> "Request":
        """Check the policies against the data and a horizon's `steps`, and note any doubts."""
        for name, policy in self.policies.items():
            if policy.stages is not None and design.formula.is_one_decision:
                raise RLInferError(
                    f"The policy `{name}` has a rule for each stage, so it needs a finite horizon, "
                    "and a formula with no id is one decision on each row. Name the id, as in "
                    f'"reward ~ state | action | id", and pass horizon={policy.stages}.'
                )
            refuse_wrong_length(name, policy, steps)
        probe = design.sample.gather().states.probe()
        policies = {
            name: policy.settled(probe, partial(design.all_states, name))
            for name, policy in self.policies.items()
        }
        for name, policy in policies.items():
            if self.method is not None and policy.is_stated and policy.reads_natural:
                raise RLInferError(
                    f"The policy `{name}` depends on the action that would have been taken, and "
                    "this `method` is for policies of the state alone. Leave `method` out, so that "
                    "the sieve estimates it."
                )
        return replace(self, policies=policies, findings=(*self.findings, *self._doubts(design)))

    def completing(self, design: Design, exponent: float) -> Design:
        """Return the design with any columns that the settled policies need beside the state."""
        design = with_policy_columns(design, self.policies.values(), self.known, exponent)
        # Only with those columns can every policy act, and show what doses it gives.
        for name, policy in self.policies.items():
            refuse_other_scale(name, policy, design)
        return design

    def _doubts(self, design: Design) -> Iterator[Finding]:
        """Note a policy that reads more than the state, or was learned from these very rows."""
        for name, policy in self.policies.items():
            outside = [key.name for key in policy.named_inputs if not _is_in_state(key, design)]
            if isinstance(policy, Tabled):
                yield Finding("matrix", name, facts={"order": listed(policy.labels)}, failed=False)
            elif outside:
                yield Finding("outside the state", name, facts={"columns": listed(outside)})
            learned = (part for part in policy.parts if isinstance(part, Transferred))
            if any(part.fingerprint.occurs_in(design.sample) for part in learned):
                yield Finding("own data", name)


def _is_in_state(key: Input, design: Design) -> bool:
    """Tell whether the state holds a column. It holds one that the stage determines, as time."""
    if key in design.space.inputs:
        return True
    states = design.sample.gather().here
    if not design.space.stages or key not in states.columns:
        return False
    pairs = np.unique(np.column_stack([states.stage, states.columns[key]]), axis=0)
    return len(pairs) == len(np.unique(states.stage))


def read_request(
    policies: Any,
    reader: Reader,
    design: Design,
    method: Method | Boosted | None,
    has_direction: bool = True,
) -> Request:
    """Read the `policy` argument, and the method's propensities.

    Parameters
    ----------
    policies : policy, list, dict or None
        The argument, once any matrices in it have been moved into the table.
    reader : Reader
        What binds each policy to the table's columns and actions.
    design : Design
        The table, which decides the default policies.
    method : Method, Boosted or None
        The method that the call names. None stands for the sieve.
    has_direction : bool
        Whether the call says if a smaller or a larger reward is better.
    """
    propensity = None if method is None else method._propensity(reader)
    if policies is None:
        return _default_request(reader, design, propensity, has_direction)
    return _written_request(policies, reader, method, propensity)


def draft_request(policies: Any, reader: DraftReader, method: Method | Boosted | None) -> Request:
    """Read the same arguments as `read_request`, before the table, to find what it must carry.

    The draft has the right `inputs`, `reserved` and `learned`, but its policies cannot act.
    """
    propensity = None
    if method is not None:
        written = getattr(method, "propensity", None)
        # Propensities that are given by action are taken to name the table's actions.
        labels = tuple(written) if isinstance(written, Mapping) else ()
        propensity = method._propensity(replace(reader, actions=Actions("action", labels)))
    if policies is None:
        # The default policies read the state alone, unless the table turns out to have doses.
        return Request(policies={}, learned={}, propensity=propensity)
    return _written_request(policies, reader, method, propensity)


def _written_request(
    policies: Any, reader: Reader, method: Method | Boosted | None, propensity: Propensity | None
) -> Request:
    if isinstance(method, Boosted):
        # It is the sieve, which takes every policy.
        method = None
    written = named(policies, reader.actions)
    if len(written) > MAX_POLICIES:
        raise RLInferError(
            f"There are {len(written):,} policies; the limit for one call is {MAX_POLICIES}. "
            "Fit them in groups with rl.ValueModel."
        )
    bound: dict[str, Policy] = {}
    learned = {}
    for name, policy in written.items():
        keyword = reader.keyword(policy)
        if isinstance(policy, Optimal) or keyword == OPTIMAL:
            optimal = Optimal() if keyword else policy
            if isinstance(optimal.blocks, str):
                # A misspelt column is refused here.
                reader.names.find(optimal.blocks, "`blocks`")
            bound[name] = Unlearned()
            learned[name] = optimal
        elif keyword:
            bound[name] = Behavior()
        else:
            bound[name] = by_itself(reader.read(name, policy))
    if method is not None and not any(policy.is_stated for policy in bound.values()):
        raise RLInferError(
            "This `method` estimates fixed policies, and there is none among "
            f'{listed(written)}. Add one, or leave `method` out: "behavior" and "optimal" always '
            "use the sieve."
        )
    needed = _action_inputs(bound.values(), reader)
    known = known_propensities(bound.values(), reader)
    return Request(
        bound,
        learned,
        propensity,
        method=method,
        action_inputs=needed,
        known=known,
        written=written,
    )


def _action_inputs(policies: Iterable[Policy], reader: Reader) -> tuple[Input, ...]:
    """List the columns behind the action that some policies read, or that a function may."""
    is_computed = reader.action is not None and not reader.action.is_column
    needed: list[Input] = []
    for part in (part for policy in policies for part in policy.parts):
        if isinstance(part, Modified):
            needed += part.columns
        elif isinstance(part, UntriedFunction) and is_computed:
            needed += part.action_columns
    return tuple(dict.fromkeys(needed))


def _default_request(
    reader: Reader, design: Design, propensity: Propensity | None, has_direction: bool
) -> Request:
    if reader.actions.doses:
        texts, findings = default_doses(design)
        request = _written_request(texts, reader, method=None, propensity=propensity)
        return replace(request, findings=findings, is_default=True)
    chosen = choose_policies(reader, design, has_direction)
    learned = {OPTIMAL: Optimal()} if chosen.is_learned else {}
    policies = chosen.fixed | dict.fromkeys(learned, Unlearned())
    return Request(policies, learned, propensity, chosen.findings, is_default=True)
