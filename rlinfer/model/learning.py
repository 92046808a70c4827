"""From the options of a learned policy to its learner and its estimator."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from rlinfer.design import Basis, Cells, Design, States, Transitions
from rlinfer.diagnostics.health import flaw_of
from rlinfer.estimators.appraisal import SieveAppraisal
from rlinfer.estimators.estimate import Estimator
from rlinfer.estimators.optimal import Optimal
from rlinfer.estimators.reference import Reference, read_reference
from rlinfer.estimators.save import SAVE, BlockEvaluator
from rlinfer.estimators.sieve_estimator import SieveEstimator
from rlinfer.learners import Trainer
from rlinfer.learners.budget import Budget
from rlinfer.learners.rules.classes import RuleClass
from rlinfer.learners.training import as_learner
from rlinfer.model.options import Options
from rlinfer.model.remedies import Remedies
from rlinfer.model.unrestricted import BesideUnrestricted
from rlinfer.policies import Policy, Reader

_MOST_STARTS = 50_000


@dataclass(frozen=True)
class Learning:
    """What a call has settled before anything is learned."""

    design: Design
    reader: Reader
    options: Options
    remedies: Remedies

    def trainer(self, optimal: Optimal, reference: Reference | None = None) -> Trainer:
        """A learner that weighs states, or keeps to a budget, does so from the `reference`."""
        options, net_rewards = self.options, self.remedies.net_rewards
        starts = cache(lambda: _in_memory(reference or read_reference("initial", self.design, [])))
        sieve = SieveEstimator(self.design.formula, ridge=options.ridge)

        def appraise(basis: Basis | Cells, policy: Policy, rows: Transitions) -> SieveAppraisal:
            return SieveAppraisal(sieve, basis, options.horizon, starts(), policy, rows)

        given = self.design, self.reader, options.horizon, options.seed, net_rewards
        budget = self._budget(optimal)
        return Trainer(as_learner(optimal.learner), *given, appraise, options.minimize, budget)

    def estimator(
        self, optimal: Optimal, reference: Reference, tick: Callable[[], Any]
    ) -> Estimator:
        evaluate = BlockEvaluator(self.remedies.sieve, self.remedies.sandwich)
        save = SAVE(optimal, self.trainer(optimal, reference), evaluate, flaw_of, tick)
        return BesideUnrestricted(save) if isinstance(optimal.learner, RuleClass) else save

    def _budget(self, optimal: Optimal) -> Budget | None:
        if optimal.budget is None:
            return None
        column = self.design.layout.outcomes.index(optimal.cost)
        return Budget(str(optimal.cost), column, optimal.budget)


def costs_of(learned: Mapping[str, Optimal]) -> dict[str, Hashable]:
    """Return the further outcomes that the learners need, by the names to show them under."""
    costs: dict[str, Hashable] = {}
    for name, optimal in learned.items():
        if optimal.cost is not None and optimal.cost not in costs.values():
            costs[f"cost of {name}" if costs else "cost"] = optimal.cost
    return costs


def _in_memory(reference: Reference) -> Reference:
    """A learner asks for many values, so it gets the states at hand: a sample, if they are many."""
    select, every = reference.select, slice(None, None, reference.size // _MOST_STARTS + 1)
    states = States.concatenate(reference.parts.collect(lambda part: select(part).take(every)))
    return Reference.fixed(states, reference.description)
