"""The checks that `terminal` marks the row of the last action and reward, and no other."""

from collections.abc import Iterator

from rlinfer.diagnostics.check import Cause, Check, asking
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.of_table.lost_rows import MAX_LOST
from rlinfer.errors import counted
from rlinfer.finding import Advice, Finding

# A mark has been carried forward if it recurs on this share of the rows that follow one, and on at
# least so many.
_CARRIED = 0.95
_MIN_REPEATS = 5
# Where more than this share of the rows are first marks, episodes really are one step long.
_MAX_FIRST_MARKS = 0.8


def _test(fit: Fitted) -> Iterator[Finding]:
    design = fit.call.design
    counts = design.terminal_counts
    facts = {"marked": counted(counts.marked, "row"), "column": design.layout.terminal}
    if counts.unusable > counts.marked / 2:
        yield Finding("unusable endings", statistic=counts.unusable, facts=facts)
    if counts.trailed > counts.marked / 2 and fit.call.reference.sampled:
        yield Finding("trailed endings", statistic=counts.trailed, facts=facts)

    first_marks = counts.marked - counts.repeated
    is_rare = first_marks < _MAX_FIRST_MARKS * (design.account.used - counts.repeated)
    if is_rare and counts.repeated >= max(_CARRIED * counts.followed, _MIN_REPEATS):
        yield Finding("repeated endings", statistic=counts.repeated, facts=facts)
    elif _is_risk_of_episodes(fit) and fit.is_main:
        later = design.episodes - design.sample.summary.subjects
        yield Finding("recurring endings", facts={"later": counted(later, "episode")}, failed=False)

    has_marks = design.layout.terminal is not None and counts.marked > 0
    if has_marks and counts.unrewarded > MAX_LOST * counts.marked:
        yield Finding("unrewarded last rows", statistic=counts.unrewarded, facts=facts)


def _is_risk_of_episodes(fit: Fitted) -> bool:
    """Tell whether the value is a risk within a horizon, and subjects go on after the event."""
    design = fit.call.design
    summary = design.sample.summary
    is_risk = summary.is_of_events and fit.call.horizon.steps is not None
    return is_risk and design.terminal_counts.followed > 0 and design.episodes > summary.subjects


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "unusable endings",
            check="endings",
            sentence="Terminal events: {statistic:,} of the {marked} where `{column}` is true "
            "lack a state, an action or a reward, so the values leave those events out. {remedy}",
            needed="mark the row whose action and reward are the last, not the state that "
            "follows it",
        ),
        Cause(
            "trailed endings",
            check="endings",
            sentence="Terminal events: a row with no action follows {statistic:,} of the {marked} "
            "where `{column}` is true. It was taken as the first state of a new episode, so the "
            "values average over it too. {remedy}",
            needed="",
            questions=asking(
                Advice("remove it", condition="it is the state in which the process ended")
            ),
        ),
        Cause(
            "repeated endings",
            check="endings",
            sentence="Terminal events: `{column}` stays true after the event in {statistic:,} "
            "rows. Each was taken as a new episode that ends at once, so the values count the "
            "event again. {remedy}",
            needed="",
            questions=asking(
                Advice(
                    "remove each subject's rows after its first terminal event",
                    condition="`terminal` was carried forward",
                )
            ),
        ),
        Cause(
            "recurring endings",
            check="endings",
            sentence="The rows after a terminal event begin a new episode, so the risk pools the "
            "subjects' first episodes with {later} that came later. For the risk of a first event, "
            "remove each subject's rows after it.",
        ),
        Cause(
            "unrewarded last rows",
            check="endings",
            sentence="Terminal events: {statistic:,} subjects are censored after a row with an "
            "action and no reward, which is dropped, while the {marked} where `{column}` is true "
            "are kept. That can overstate the risk of the event. {remedy}",
            needed="",
            questions=asking(
                Advice(
                    "give those rows the reward that they earned",
                    condition="an event in that last step would have been recorded",
                ),
                Advice("make their action missing too", condition="it would not"),
            ),
        ),
    ],
)
