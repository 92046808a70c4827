"""The policies that are estimated if a call names none, where the actions are labels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rlinfer.arrays import Array
from rlinfer.data import Transitions
from rlinfer.errors import RLInferError
from rlinfer.finding import Finding
from rlinfer.policies import BEHAVIOR, Behavior, Policy, Reader, always, named
from rlinfer.table import Design

MAX_CONSTANT_POLICIES = 10


@dataclass(frozen=True)
class DefaultPolicies:
    """The `fixed` policies, whether a policy `is_learned`, and `findings` on what is left out."""

    fixed: dict[str, Policy]
    is_learned: bool
    findings: tuple[Finding, ...]


def choose_policies(reader: Reader, design: Design, has_direction: bool) -> DefaultPolicies:
    """Take the behavior, each constant action that the table can value, and the optimum.

    A call `has_direction` if it says whether a smaller or a larger reward is better.
    """
    labels = reader.actions.labels
    fixed: dict[str, Policy] = {BEHAVIOR[0]: Behavior()}
    findings = []
    if len(labels) <= MAX_CONSTANT_POLICIES:
        for name, written in named([always(label) for label in labels], reader.actions).items():
            policy = reader.read(name, written)
            if not _is_offered(written.label, design):
                findings.append(Finding("not at every stage", name, failed=False))
            elif _is_always_defined(policy, design):
                fixed[name] = policy
            else:
                findings.append(Finding("left out", name, failed=False))

    is_learned = len(labels) > 1
    if is_learned and not has_direction and rewards_terminal_event(design):
        is_learned = False
        reward = design.formula.reward.text
        findings.append(Finding("no direction", facts={"reward": reward}, failed=False))
    return DefaultPolicies(fixed, is_learned, tuple(findings))


def rewards_terminal_event(design: Design) -> bool:
    """Tell whether the reward is 1 only on rows that end the process, as a death is, or a cure."""
    return design.sample.summary.is_of_events and design.layout.terminal is not None


def _is_offered(label: object, design: Design) -> bool:
    """Tell whether an action was taken at every stage, if there are stages."""
    space = design.space

    def counts(chunk: Transitions) -> Array:
        own = chunk.action == space.actions.find(label)
        return np.bincount(chunk.stage, own, space.stages)

    return not space.stages or bool(design.sample.total(counts).all())


def _is_always_defined(policy: Policy, design: Design) -> bool:
    """Tell whether a policy says what to do in every state, whichever actions are available."""

    def failures(chunk: Transitions) -> int:
        try:
            policy.probabilities(chunk.states)
        except RLInferError:
            return 1
        return 0

    return not isinstance(design.layout.available, Mapping) or not design.sample.total(failures)
