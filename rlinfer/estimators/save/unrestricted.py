"""What a readable rule gives up beside the unrestricted optimum, and how steady it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlinfer.data import Sample
from rlinfer.errors import RLInferError
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.existence import OverlapStatistics
from rlinfer.estimators.save.orderings import Learned
from rlinfer.estimators.save.sequential import SAVE
from rlinfer.estimators.sieve import may_never_end
from rlinfer.inference.bounds import Bounds
from rlinfer.inference.contrasts import Inference
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.ranges import RewardScale
from rlinfer.inference.variance import Joint
from rlinfer.learners import DoubleFQI
from rlinfer.learners.learned.summary import ValueRow
from rlinfer.learners.rules.improvement import disagreement, with_a_choice

_NAMES = ("the rule", "unrestricted")
_CONTRASTS = {"the rule": (1, 0), "unrestricted": (0, 1), "difference": (1, -1)}


@dataclass(frozen=True, eq=False)
class BesideUnrestricted:
    """SAVE for a class of rules. The default learner is run too, with the same options."""

    save: SAVE

    def estimate(self, sample: Sample, estimands: Sequence[Estimand]) -> list[Estimate]:
        """Return each rule's value, with the comparison in its policy's summary."""
        return [self._estimate(sample, estimand) for estimand in estimands]

    def _estimate(self, sample: Sample, estimand: Estimand) -> Learned:
        rule = self.save.learned(sample, estimand)
        if not rule.orderings:
            return rule
        try:
            unrestricted = self.save.with_learner(DoubleFQI()).versions(sample, estimand)
        except RLInferError:
            # The rule's own estimate stands, whatever becomes of the comparison.
            unrestricted = []
        facts = [*rule.policy._policy_summary.facts, ("Agreement", _agreement(rule, sample))]
        values = list(self._values([rule.versions, unrestricted], sample, estimand))
        return replace(rule, policy=rule.policy._with_summary(facts=facts, values=values))

    def _values(
        self, both: Sequence[Sequence[Estimate]], sample: Sample, estimand: Estimand
    ) -> Iterator[ValueRow]:
        """Yield the intervals for the two values and their difference, given their versions."""
        versions = [version for own in both for version in own]
        sandwich = self.save.selector.evaluate.sandwich
        joint = Joint.of(versions, sample, sandwich, [estimand.reference] * len(versions))

        # Each ordering has a row, with the place of each estimate in `joint`, or −1 for none.
        columns = np.full((self.save.options.orderings, len(both)), -1)
        first = 0
        for position, own in enumerate(both):
            count = len(own)
            is_supported = count and OverlapStatistics.of(joint, estimand, first).is_supported
            if is_supported and not may_never_end(own[0]):
                columns[:, position] = first + np.arange(len(columns)) % count
            first += count
        columns = np.unique(columns, axis=0)

        rewards = RewardScale.of_census(sample.summary)
        allowed = rewards.over(estimand.horizon, estimand.reference)
        bounds = Bounds.of_policies(versions, allowed, rewards.event, sample)
        inference = Inference(_NAMES, columns, bounds.raw, joint.covariance, bounds)
        for name, contrast in _CONTRASTS.items():
            found = inference.test(np.array(contrast, dtype=float))
            yield ValueRow(name, found.estimate, found.std_error, found.conf_low, found.conf_high)


def _agreement(learned: Learned, sample: Sample) -> str:
    """Say how often the blocks' rules act as the final one does."""
    states = sample.gather().here
    states = states.take(with_a_choice(states))
    final = learned.policy._policy
    shares = [
        1 - disagreement(block.estimand.policy, final, states).mean() for block in learned.blocks
    ]
    text = (
        f"the blocks' rules act as the final one in {np.mean(shares):.0%} of the states with a "
        "choice"
    )
    lowest = np.min(shares)
    highest = np.max(shares)
    if round(100 * lowest) != round(100 * highest):
        text += f" (from {lowest:.0%} to {highest:.0%})"
    return text
