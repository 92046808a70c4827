"""What is found of a policy that is learned, and then evaluated on other blocks of the data.

Most of the tests are SAVE's own, in `estimators.save`. `selection.blocks` judges each block, and
`selection.defaults.labels` declines to learn without a direction.
"""

from collections.abc import Iterator

from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.check import Cause, Check
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.of_estimates.thin_data import asking_less
from rlinfer.finding import Advice, Finding
from rlinfer.selection.defaults.labels import rewards_terminal_event


def _test(fit: Fitted) -> Iterator[Finding]:
    """Question a learner that, by default, makes a terminal event as likely as it can."""
    design = fit.call.design
    is_by_default = fit.asks_to_learn and fit.is_main and not fit.has_direction
    if is_by_default and rewards_terminal_event(design):
        yield Finding("maximised event", facts={"reward": design.formula.reward.text}, failed=False)


def _would_other_blocks_do(finding: Finding, call: Call) -> Iterator[Advice]:
    if finding.facts.get("asked"):
        condition = "other blocks would do"
        yield Advice("leave `blocks` out, so that fewer are tried", condition=condition)


_TOO_FEW = (
    "There is no estimate for {policies}, since there are too few data to learn a policy on one "
    "part and evaluate it on another. "
)

CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "learned",
            check="optimal",
            sentence="The interval for {policies} is for the policies that were learned on parts "
            "of the data, whose value {way} to {best} as the data grow. Its {end} end also bounds "
            "the optimum.",
        ),
        Cause(
            "learned within a budget",
            check="optimal",
            sentence="The interval for {policies} is for the policies that were learned on parts "
            "of the data, whose value nears {best} within the budget as the data grow. It is "
            "their estimated cost that keeps to the budget; the cost's own interval says what "
            "they spent.",
        ),
        Cause(
            "uneven spending",
            check="budget",
            sentence="A budget discounts decisions as the value does, so here it binds mainly the "
            "first few. Over all the observed states, the mean cost of a decision is different "
            'under {policies}. To spread the budget over those, pass reference="pooled".',
            detail=" ({statistic:.3g})",
        ),
        Cause(
            "maximised event",
            check="optimal",
            sentence="The learned policy makes `{reward}` as likely as it can. If that event is a "
            "bad one, pass minimize=True.",
        ),
        Cause(
            "no direction",
            check="optimal",
            sentence="No optimal policy was learned, because `{reward}` is an event that may be "
            "good or bad. Pass minimize=True for the policy that makes it rarest, or "
            "minimize=False for the one that makes it likeliest.",
        ),
        Cause(
            "not converged",
            check="learner",
            sentence="The learner of {policies} did not converge. The interval holds for the "
            "policies it reached, which may be far from the best. Raise its `max_iter`, lower "
            "`gamma` or use a smaller basis.",
        ),
        Cause(
            "no blocks",
            check="optimal",
            sentence=_TOO_FEW + "The {statistic:,} transitions cannot be cut into two or more "
            "usable blocks. {remedy}",
        ),
        Cause(
            "unsound blocks",
            check="optimal",
            sentence=_TOO_FEW + "Of {count} blocks by {by}, block {number} {flaw}. {remedy}",
            remedies=asking_less,
            questions=_would_other_blocks_do,
        ),
        Cause(
            "merged blocks",
            check="optimal",
            sentence="Of the blocks given for {policies}, {statistic} could not be evaluated "
            "alone. Each was joined to the next, or left out if it was the last.",
        ),
    ],
)
