"""One outcome's fit, as the tests see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from rlinfer.arrays import Floats
from rlinfer.diagnostics.call import Call
from rlinfer.diagnostics.omitted_bias import OmittedBias
from rlinfer.estimators.existence import OverlapStatistics
from rlinfer.finding import Finding
from rlinfer.inference.estimate import Estimate
from rlinfer.policies import Policy
from rlinfer.selection.panel.refutation import Claim, omitted_parts

if TYPE_CHECKING:
    from rlinfer.diagnostics.of_model.basis import Evidence


@dataclass(frozen=True)
class Fitted:
    """A call with its estimates. Every mapping is by the name of the policy.

    Attributes
    ----------
    call : Call
        What was asked, and of which table.
    table : DataFrame or None
        The user's own table, with the columns that the call does not use.
    estimates : mapping
        Each value with its influence function, and with what its estimator found.
    reported : mapping
        Those of the estimates that exist.
    overlaps : mapping
        The statistics of each estimate that could be fitted.
    evidence : mapping
        What a refit on a richer basis showed. It is empty unless the call has `checks`.
    learned : mapping
        The final policy of each learner.
    policy_findings : sequence of Finding
        What was found in reading the policies.
    checks : bool
        As in `fit`.
    asks_to_learn : bool
        Whether the call asks for a learned policy, even if none could be learned.
    has_direction : bool
        Whether the call says whether to `minimize`.
    is_main : bool
        Whether the outcome is the formula's reward, and not one of the further `outcomes`.
    """

    call: Call
    table: object
    estimates: Mapping[str, Estimate]
    reported: Mapping[str, Estimate]
    overlaps: Mapping[str, OverlapStatistics]
    evidence: Mapping[str, "Evidence"]
    learned: Mapping[str, Policy]
    policy_findings: Sequence[Finding]
    checks: bool
    asks_to_learn: bool
    has_direction: bool
    is_main: bool

    @property
    def missing(self) -> set[str]:
        """The policies that have no estimate."""
        return self.estimates.keys() - self.reported.keys()

    @cached_property
    def bias(self) -> OmittedBias:
        """What tells whether something that the model omits would bias the estimates."""
        call = self.call
        return OmittedBias(
            estimates=self.reported,
            sample=call.design.sample,
            horizon=call.horizon,
            reference=call.reference,
            sandwich=call.specification.sandwich,
        )

    @cached_property
    def omitted(self) -> Mapping[Claim, Floats]:
        """The part of each gathered row's reward that is due to "subjects", and to "time"."""
        call = self.call
        return omitted_parts(call.design.sample, call.specification.sieve, call.horizon)
