"""The checks of one decision's effect on a final outcome, which every other decision moves too."""

from collections.abc import Iterator

import numpy as np

from rlinfer.data.runs import lagged
from rlinfer.diagnostics.check import Cause, Check
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.diagnostics.of_model.markov import WARNING_LEVEL
from rlinfer.estimators.sieve import Contrasts, rows_to_test
from rlinfer.finding import Finding
from rlinfer.inference.simultaneous import bonferroni
from rlinfer.selection.panel.refutation import confounding_p


def _test(fit: Fitted) -> Iterator[Finding]:
    call = fit.call
    if not call.design.is_distal:
        return
    if not call.specification.sandwich.is_clustered:
        yield Finding("not clustered")
    p = bonferroni([call.specification.refutation.p("actions by subject"), _last_action_p(fit)])
    if p < WARNING_LEVEL:
        facts = {"p": p, "reward": call.design.formula.reward.text}
        yield Finding("earlier actions", facts=facts)


def _last_action_p(fit: Fitted) -> float:
    """Test whether the action before predicts each action, beyond the state."""
    call = fit.call
    sample = call.design.sample
    if "actions by subject" not in call.specification.refutation.p_values:
        return 1.0
    tested = rows_to_test(sample, call.horizon)
    rows = tested.gather(len(tested))
    same_subject = np.diff(rows.subject, prepend=-1) == 0
    before = lagged(Contrasts.of(tested, 1).taken(rows), 1.0 * same_subject)[:, 0]
    return confounding_p(sample, call.specification.sieve, call.horizon, before)


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "earlier actions",
            check="markov",
            sentence="Markov check: a subject's earlier actions predict its next one beyond the "
            "state ({p}). They bear on `{reward}` too, so one decision is credited with the "
            "effects of the others, or of whatever drove them all. {remedy}",
            needed="the state must hold what the choice of action depends on, such as lag() or "
            "past_mean() of the action",
        ),
    ],
)
