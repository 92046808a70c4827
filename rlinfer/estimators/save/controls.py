"""The choice of a control variate, which takes a block's own noise out of its estimate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlinfer.data import Sample
from rlinfer.estimands.estimand import Estimand
from rlinfer.estimators.save.evaluation import BlockEvaluator
from rlinfer.estimators.save.orderings import Control
from rlinfer.inference.estimate import Estimate
from rlinfer.learners.rules.improvement import disagreement, ignores_the_state
from rlinfer.policies import Behavior, Policy


@dataclass(frozen=True, eq=False)
class Controls:
    """Chooses the control for one value, and estimates it on the whole sample.

    Attributes
    ----------
    sample, estimand
        The transitions, and the value that is asked for.
    evaluate : BlockEvaluator
        The sieve of the fit.
    known : mapping from Policy to Estimate
        The values that the sieve has estimated on this sample already.
    """

    sample: Sample
    estimand: Estimand
    evaluate: BlockEvaluator
    known: Mapping[Policy, Estimate]

    def usual(self) -> Control | None:
        """Return the behavior's value if subjects or times differ, since blocks then do too."""
        if not self.evaluate.sieve.panel.effects:
            return None
        for policy, estimate in self.known.items():
            if isinstance(policy, Behavior):
                return Control(policy, estimate)
        return self.evaluate.control(self.sample, self.estimand, Behavior())

    def constant_among(self, learned: Sequence[Policy]) -> Control | None:
        """Return the value of the first `learned` policy that ignores the state, if any does.

        Such a policy has found no luck in the rows, so they can all value it.
        """
        states = self.sample.gather().here
        constant = next((policy for policy in learned if ignores_the_state(policy, states)), None)
        if constant is None:
            return None
        for policy, estimate in self.known.items():
            if not policy.reads_natural and self.are_alike(policy, constant):
                return Control(policy, estimate)
        return self.evaluate.control(self.sample, self.estimand, constant)

    def are_alike(self, one: Policy, other: Policy) -> bool:
        """Tell whether two policies act alike in all the states that are at hand."""
        chunks = self.sample.gather().chunks()
        return not any(disagreement(one, other, chunk.states).any() for chunk in chunks)
