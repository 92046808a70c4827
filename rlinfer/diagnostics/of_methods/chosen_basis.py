"""The remarks on a basis that was chosen from the data, and on what that choice assumes.

`selection.smoothing` finds an unstable basis, and `selection.boundaries` a jump.
"""

from collections.abc import Iterator

from rlinfer.diagnostics.check import Cause, Check
from rlinfer.diagnostics.fitted import Fitted
from rlinfer.finding import Finding
from rlinfer.selection.boosting import BoostedSieve


def _test(fit: Fitted) -> Iterator[Finding]:
    basis = fit.call.basis
    if basis.is_table:
        return
    if basis.falls_short and not isinstance(fit.call.specification.sieve, BoostedSieve):
        yield Finding("missing products", failed=False)
    if basis.smoothing and basis.smoothing.shares_means:
        yield Finding("shared means", failed=False)


CHECK = Check(
    test=_test,
    causes=[
        Cause(
            "missing products",
            check="basis",
            sentence="The basis has no room for a spline in every state variable and an "
            "interaction of every pair, so the intervals assume that the missing terms do not "
            'matter. With many variables, method="boosted" assumes less.',
        ),
        Cause(
            "shared means",
            check="basis",
            sentence="The penalty shrinks each action's mean and slopes towards the others'. So "
            "an interval can miss if the policy relies on an action that stands out from the "
            "rest. To judge such a policy, leave `penalty` out.",
        ),
        Cause(
            "unstable",
            check="basis",
            sentence="The fit on the unpenalised basis was unstable for {policies}, so it uses "
            "another: {basis}.",
        ),
        Cause(
            "boundary",
            check="basis",
            sentence="The data jump where the rule switches action, so a term for its boundary "
            "was added to the basis of {policies}.",
            detail=" (which moved by {statistic:+.3g})",
        ),
    ],
)
