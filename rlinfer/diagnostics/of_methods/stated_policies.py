"""What is found of the policies that a call states, or that it gets by default.

The tests are in `model.request`, `selection.defaults.labels` and `selection.boundaries`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.check import Cause, Check, asking
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.remedies import Remedy
from rlinfer.diagnostics.remedies.state_terms import added_terms
from rlinfer.finding import Advice, Finding
from rlinfer.formula.names import quoted


def _test(fit: Fitted) -> Sequence[Finding]:
    return fit.policy_findings


def _adding_what_is_read(finding: Finding, call: Call) -> Iterator[Remedy]:
    """Offer to put in the state all that the policies read, unless it would refuse some."""
    design = call.design
    read = (key for policy in call.policies.values() for key in policy.named_inputs)
    outside = [key for key in dict.fromkeys(read) if key not in design.space.inputs]
    has_other_role = {*design.formula.outcome_columns, design.formula.id}
    if not any(key.lag < 0 or key.name in has_other_role for key in outside):
        terms = [quoted(key.column) if key.is_column else str(key.name) for key in outside]
        yield added_terms(call, terms, "sure")


def _splitting_the_sample(finding: Finding, call: Call) -> Iterator[Remedy]:
    change: dict[str, Any] = {"policy": "optimal"}
    if call.method is not None:
        change["method"] = "sieve"
    yield Remedy(change, "sure", changes_question=True)


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "outside the state",
            check="policy",
            sentence="The policy {policies} reads {columns}, which the state does not hold. Its "
            "value is biased unless, given the state, that is unrelated to what follows. {remedy}",
            needed="the state cannot hold that, so the policy must do without it",
            remedies=_adding_what_is_read,
        ),
        Cause(
            "own data",
            check="policy",
            sentence="The policy {policies} was learned from these same data, so its value is "
            'optimistic and its interval invalid. Use policy="optimal", which evaluates each '
            "learned policy on data that it has not seen.",
            remedies=_splitting_the_sample,
        ),
        Cause(
            "matrix",
            check="policy",
            sentence="The probabilities of {policies} were given row by row. Its value assumes "
            "that they were computed from the state alone, and by nothing that was fitted to "
            "these rewards.",
            detail=" (columns: the actions {order})",
        ),
        Cause(
            "matrix beyond the basis",
            check="policy",
            sentence="The probabilities of {policies} predict the reward beyond what the state "
            "does, so the value is biased. {remedy}",
            needed="it takes a record of what they were computed from",
            questions=asking(
                Advice(
                    "add that to the state, as plain terms",
                    condition="you have what they were computed from",
                ),
                Advice(
                    "pass method=rl.AIPW(propensity=...)", condition="the propensities were logged"
                ),
            ),
        ),
        Cause(
            "left out",
            check="policy",
            sentence="{policies} is left out: where that action is unavailable, it does not say "
            "which of the others to take. Write it as an rl.rule that does.",
        ),
        Cause(
            "not at every stage",
            check="policy",
            sentence="{policies} is left out, since that action was not taken at every stage. "
            "Name an action for each stage with rl.sequence.",
        ),
    ],
)
