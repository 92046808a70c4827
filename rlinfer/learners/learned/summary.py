"""What can be said of a learned policy without its rows: in words, tables and a picture.

The field names of these classes are the keys of a saved rule, so they must not change.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlinfer.data.states import States
from rlinfer.formula import Input
from rlinfer.learners.rules.forms import ReadableRule, mixed_parts, rules_in
from rlinfer.learners.rules.terms import filled_values
from rlinfer.policies import Policy
from rlinfer.policies.doses import dose_index
from rlinfer.policies.mixtures import label_or_text
from rlinfer.reports import Cell, Number, Summary, Table, decimals_for, fixed
from rlinfer.reports.plots.branches import branch_plot
from rlinfer.reports.table import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_STAGES_SHOWN = 12


@dataclass(frozen=True)
class Branch:
    """One line of a policy's description: these states get this action.

    Attributes
    ----------
    heading : sequence of str
        The rule that the line belongs to, such as "at stage 2", if the policy has several.
    conditions : sequence of str
        The answers that lead to the action, in the order in which they are asked.
    when : str
        The same conditions as one phrase.
    action : int
        The action's code.
    share : float
        The share of the training states that take this branch.
    """

    heading: Sequence[str]
    conditions: Sequence[str]
    when: str
    action: int
    share: float


@dataclass(frozen=True)
class ValueRow:
    """One row of the table that compares a rule with the unrestricted optimum, at the 95% level."""

    name: str
    estimate: float
    std_error: float
    conf_low: float
    conf_high: float


class StageRule(NamedTuple):
    """The rule of one stage, with its heading and the states that it acts on."""

    heading: tuple[str, ...]
    rule: Policy
    states: States


@dataclass(frozen=True)
class PolicySummary:
    """What a learned policy does in its training states, as plain data.

    Attributes
    ----------
    action : str
        The name of the action's column.
    labels : sequence of str
        The actions' labels, by code.
    shares : sequence of Branch
        How often each action is taken, once availability is allowed for.
    branches : sequence of Branch
        The branches of a readable rule. Any other policy has none.
    expression : str, list of str or None
        A readable rule as text that `fit` takes, or a list of those by stage.
    remarks : sequence of str
        What else one must know to follow the branches.
    facts : sequence of (str, str)
        Further lines for the header, such as the budget.
    values : sequence of ValueRow
        The rule's value beside the unrestricted optimum, if it was evaluated.
    price : float
        The budget's Lagrange multiplier.
    """

    action: str
    labels: Sequence[str]
    shares: Sequence[Branch]
    branches: Sequence[Branch]
    expression: str | list[str] | None
    remarks: Sequence[str]
    facts: Sequence[tuple[str, str]] = ()
    values: Sequence[ValueRow] = ()
    price: float = 0.0

    @classmethod
    def of(cls, policy: Policy, states: States) -> "PolicySummary":
        """Describe a policy by what it does in these states."""
        actions = states.space.actions
        stages = list(stage_rules(policy, states))
        summary = cls(
            action=actions.name,
            labels=tuple(map(str, actions.labels)),
            shares=[branch for stage in stages for branch in _action_shares(stage)],
            branches=(),
            expression=None,
            remarks=(),
        )
        rules = rules_in(policy)
        if not rules:
            return summary

        remarks = []
        if len(rules) > len(stages):
            remarks.append("Which rule applies is drawn afresh at each decision.")
        if states.space.availability:
            fallback = "; or ".join(dict.fromkeys(rule.fallback for rule in rules))
            remarks.append(f"Where a branch's action is unavailable, take {fallback}.")
        remarks += _remarks_on_gaps(rules)
        expressions = [_expression(stage.rule) for stage in stages]
        return replace(
            summary,
            branches=[branch for stage in stages for branch in _branches(stage)],
            expression=expressions if policy.stages else expressions[0],
            remarks=remarks,
        )

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> "PolicySummary":
        """Read what `dataclasses.asdict` wrote for a readable rule, checking each type."""
        labels = _texts(stored["labels"])
        expression = stored["expression"]
        return cls(
            action=str(stored["action"]),
            labels=labels,
            shares=[_restored_branch(branch, len(labels)) for branch in stored["shares"]],
            branches=[_restored_branch(branch, len(labels)) for branch in stored["branches"]],
            expression=list(_texts(expression))
            if isinstance(expression, list)
            else str(expression),
            remarks=_texts(stored["remarks"]),
            facts=[(str(label), str(value)) for label, value in stored["facts"]],
            values=[_restored_value(row) for row in stored["values"]],
            price=float(stored["price"]),
        )

    def words(self) -> str:
        """Return a readable rule as sentences, with one line for each branch."""
        lines = []
        for heading, branches in groupby(self.branches, key=lambda branch: branch.heading):
            indent = ""
            if heading:
                lines.append(f"{', '.join(heading).capitalize()}:")
                indent = "  "
            for branch in branches:
                when = f"If {branch.when}," if branch.when else "Always"
                then = f"{self._choice(branch)} ({branch.share:.0%} of states)"
                lines.append(f"{indent}{when} {then}")
        return "\n".join(map(printable, [*lines, *self.remarks]))

    def summary(self, description: str) -> Summary:
        """Return the whole report, for a policy whose learner has this description."""
        facts = [("Learner", description), *self.facts]
        tables = [*self.tables("the learned rule"), self._branch_table("Actions", self.shares)]
        notes = ["Shares are of the observed states that the policy was learned on.", *self.notes]
        return Summary("Learned policy", facts, tables, notes)

    def tables(self, name: str) -> list[Table]:
        """Return the branches of a readable rule, and its value if it was evaluated."""
        tables = []
        if self.branches:
            tables.append(self._branch_table(f"Branches of {name}", self.branches))
        if self.values:
            title = f"Value of {name} beside the unrestricted optimum"
            tables.append(_value_table(title, self.values))
        return tables

    @property
    def notes(self) -> list[str]:
        """The footnotes that go with the `tables`."""
        notes = list(self.remarks)
        if self.values:
            notes.append(
                "The branches were learned on all the data. The values are those of the rules that "
                "were learned on a part of the data, and evaluated on another."
            )
        return notes

    def plot(self, title: str, ax: "Axes | None", dose: Any = None) -> "Axes":
        """Draw the branches, or the share of each action if there are none."""
        dose_index((), dose)
        leaves = []
        for branch in self.branches or self.shares:
            path = (*branch.heading, *branch.conditions)
            leaves.append((path, self._choice(branch), branch.action, branch.share))
        return branch_plot(title, leaves, ax)

    def _choice(self, branch: Branch) -> str:
        return f"{self.action} = {self.labels[branch.action]}"

    def _branch_table(self, title: str, branches: Sequence[Branch]) -> Table:
        columns = ["when", self.action, "share of states"]
        rows: list[list[Cell]] = []
        for branch in branches:
            when = ", ".join(filter(None, [*branch.heading, branch.when]))
            share = Number(branch.share, f"{branch.share:.1%}")
            rows.append([when, self.labels[branch.action], share])
        if any(row[0] for row in rows):
            return Table(title, columns, rows)
        return Table(title, columns[1:], [row[1:] for row in rows])


def stage_rules(policy: Policy, states: States) -> Iterator[StageRule]:
    """Yield the rules to show: one for each stage, or one wherever the rule changes."""
    if states.space.stages:
        for stage in range(states.space.stages):
            yield StageRule((f"at stage {stage + 1}",), policy.at(stage), states.of_stage(stage))
        return
    if not policy.stages:
        yield StageRule((), policy, states)
        return
    changes = [k for k in range(policy.stages) if k == 0 or policy.at(k) is not policy.at(k - 1)]
    stride = math.ceil(len(changes) / _MAX_STAGES_SHOWN)
    preposition = "from" if stride == 1 else "at"
    for stage in changes[::stride]:
        yield StageRule((f"{preposition} stage {stage + 1}",), policy.at(stage), states)


def _action_shares(stage: StageRule) -> Iterator[Branch]:
    heading, rule, states = stage
    totals = np.zeros(len(states.space.actions))
    for chunk in states.chunks():
        totals += rule.probabilities(chunk).sum(axis=0)
    for action, share in enumerate(totals / max(len(states), 1)):
        yield Branch(heading, conditions=(), when="", action=action, share=float(share))


def _branches(stage: StageRule) -> Iterator[Branch]:
    heading, rule, states = stage
    if isinstance(rule, ReadableRule):
        for leaf in rule.leaves(states):
            share = float(leaf.inside.sum() / max(len(states), 1))
            yield Branch(heading, leaf.conditions, leaf.when, leaf.action, share)
        return
    chance, then, otherwise = mixed_parts(rule)
    for share, part in ((chance, then), (1 - chance, otherwise)):
        part_heading = (*heading, f"with probability {share:.6g}")
        yield from _branches(StageRule(part_heading, part, states))


def _remarks_on_gaps(rules: Sequence[ReadableRule]) -> list[str]:
    """Say what the rules take a missing value for."""
    values: dict[Input, Any] = {}
    for rule in rules:
        for term in rule.terms:
            values |= filled_values(term.variable, rule.home)
    return [f"A missing {key.name} counts as {value}." for key, value in values.items()]


def _expression(rule: Policy) -> str:
    if isinstance(rule, ReadableRule):
        # The expression of a constant rule is a bare label.
        label = getattr(label_or_text(rule.expression), "label", None)
        return rule.expression if label is None else f"always {label}"
    chance, then, otherwise = mixed_parts(rule)
    return f"mixture({chance!r}, {then.expression}, {otherwise.expression})"


def _value_table(title: str, values: Sequence[ValueRow]) -> Table:
    decimals = decimals_for(value.std_error for value in values)
    rows: list[list[Cell]] = []
    for value in values:
        numbers = [value.estimate, value.std_error, value.conf_low, value.conf_high]
        rows.append([value.name, *(fixed(number, decimals) for number in numbers)])
    return Table(title, ["policy", "estimate", "std err", "[0.025", "0.975]"], rows)


def _texts(items: Iterable[Any]) -> tuple[str, ...]:
    return tuple(map(str, items))


def _restored_branch(stored: Mapping[str, Any], actions: int) -> Branch:
    return Branch(
        heading=_texts(stored["heading"]),
        conditions=_texts(stored["conditions"]),
        when=str(stored["when"]),
        # Indexing a range refuses a code that no action has.
        action=range(actions)[stored["action"]],
        share=float(stored["share"]),
    )


def _restored_value(stored: Mapping[str, Any]) -> ValueRow:
    return ValueRow(
        name=str(stored["name"]),
        estimate=float(stored["estimate"]),
        std_error=float(stored["std_error"]),
        conf_low=float(stored["conf_low"]),
        conf_high=float(stored["conf_high"]),
    )
