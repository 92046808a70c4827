"""The check that a penalty has not hidden the want of any data for an action.

Where a protocol chose the actions, a policy that departs from it has no data in part of the state.
A penalty carries a value in from the other side of the protocol, and the fit's support and weights
can then look like those of a healthy one. So support is also judged with no penalty.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rlinfer.design import Discounted, Sample
from rlinfer.diagnostics.health import MOST_EXTRAPOLATION, Health
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.panel.model import Panel
from rlinfer.estimators.sandwich import Sandwich
from rlinfer.estimators.sieve_estimator import SieveEstimator
from rlinfer.estimators.variance import Joint
from rlinfer.finding import Finding

# A spline that barely reaches an action's data gives it support, and an index in the thousands.
# Where the action has a few rows throughout, one step's index is seldom above 20.
_MAX_PLAIN_INDEX = 100.0


def positivity_findings(
    estimates: Mapping[str, Estimate],
    healths: Mapping[str, Health],
    sample: Sample,
    sieve: SieveEstimator,
) -> Iterator[Finding]:
    """Refit the first reward with no penalty, for each stated policy that needed one."""
    for name, health in healths.items():
        estimate = estimates[name]
        was_steadied = any(finding.cause == "unstable" for finding in estimate.findings)
        is_quiet = health.is_supported and health.extrapolation <= MOST_EXTRAPOLATION
        if not (was_steadied and is_quiet) or sample.space.stages:
            continue
        estimand = replace(estimate.fits[0].estimand, horizon=Discounted(0))
        if not estimand.policy.is_stated or estimand.policy.stages is not None:
            continue
        part = estimand.horizon.discounting(sample.gathered())
        plain = replace(sieve, panel=Panel())
        found = plain.on_basis(part, [estimand], sieve.plain_basis(sample))[estimand]
        first = Health.of(Joint.of([found], part, Sandwich()), estimand)
        if not first.is_supported or first.extrapolation > _MAX_PLAIN_INDEX:
            yield Finding("positivity", name)
