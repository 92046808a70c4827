"""From the options of a learned policy to its learner and its estimator."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from rlinfer.arrays import Floats
from rlinfer.basis import Basis
from rlinfer.data import States, Transitions
from rlinfer.estimands.reference import Reference, read_reference
from rlinfer.estimators.save.evaluation import BlockEvaluator, BlockSelector
from rlinfer.estimators.save.optimal import Optimal
from rlinfer.estimators.save.sequential import SAVE
from rlinfer.estimators.save.unrestricted import BesideUnrestricted
from rlinfer.estimators.sieve import SieveAppraisal, SieveEstimator, net_rewards
from rlinfer.inference.estimate import Estimate, Estimator
from rlinfer.learners import Trainer
from rlinfer.learners.budget import Budget
from rlinfer.learners.rules.classes import RuleClass
from rlinfer.learners.training import as_learner
from rlinfer.model.options import Options
from rlinfer.policies import Policy, Reader
from rlinfer.selection.blocks import flaw_of, sieve_for_learning
from rlinfer.selection.specification import Specification
from rlinfer.table import Design

# A learner averages over at most so many starting states.
_MAX_STARTS = 50_000


@dataclass(frozen=True)
class Learning:
    """Builds the learners of one call, and the estimators of their policies' values.

    Attributes
    ----------
    design : Design
        The table, as `specify` has prepared it.
    reader : Reader
        What binds the policy that a user's learner returns.
    options, specification
        What the call has settled, and what the table has chosen.
    """

    design: Design
    reader: Reader
    options: Options
    specification: Specification

    def trainer(self, optimal: Optimal, reference: Reference | None = None) -> Trainer:
        """Return what learns a policy from any part of the table.

        A learner that weighs states, or keeps to a budget, does so from the `reference`, which is
        by default the first states.
        """
        options = self.options
        if reference is None:
            reference = read_reference("initial", self.design, [])
        # The starting states are gathered only if a learner asks for a value, and then once.
        starts = cache(partial(_in_memory, reference))
        # States that the user chose are exact, as if they were an endless sample.
        draws = reference.size if reference.sampled or reference.is_pooled else math.inf
        sieve = SieveEstimator(self.design.formula, ridge=options.ridge)

        def appraise(basis: Basis, policy: Policy, rows: Transitions) -> SieveAppraisal:
            return SieveAppraisal(sieve, basis, options.horizon, starts(), policy, rows, draws)

        return Trainer(
            learner=as_learner(optimal.learner),
            design=self.design,
            reader=self.reader,
            horizon=options.horizon,
            seed=options.seed,
            net_rewards=self._net_rewards,
            appraise=appraise,
            minimize=options.minimize,
            budget=self._budget(optimal),
        )

    def estimator(
        self,
        optimal: Optimal,
        reference: Reference,
        tick: Callable[[], object],
        known: Mapping[Policy, Estimate],
    ) -> Estimator:
        """Return the estimator of a learned policy's value.

        Parameters
        ----------
        optimal : Optimal
            How to learn the policy, and how to split the table.
        reference : Reference
            The starting states.
        tick : callable
            Moves the progress bar.
        known : mapping from Policy to Estimate
            The values that the call's sieve has estimated already.
        """
        sieve = self.specification.sieve
        trainer = self.trainer(optimal, reference)
        if not optimal._is_sequential:
            # No half comes before the other, so both are learned from under the table's model.
            under_the_model = partial(net_rewards, sieve, self.options.horizon)
            trainer = replace(trainer, net_rewards=under_the_model)
        selector = BlockSelector(BlockEvaluator(sieve, self.specification.sandwich), flaw_of)
        save = SAVE(optimal, trainer, selector, tick, known)
        return BesideUnrestricted(save) if isinstance(optimal.learner, RuleClass) else save

    def _net_rewards(self, rows: Transitions, basis: Basis) -> Floats:
        sieve = sieve_for_learning(rows, self.specification.sieve, self.options)
        return net_rewards(sieve, self.options.horizon, rows, basis)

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
            label = f"cost of {name}" if costs else "cost"
            costs[label] = optimal.cost
    return costs


def _in_memory(reference: Reference) -> Reference:
    """Bring the starting states to hand, or a sample of them, as a learner asks for many values."""
    select = reference.select
    stride = reference.size // _MAX_STARTS + 1
    pieces = reference.parts.collect(lambda part: select(part).take(slice(None, None, stride)))
    return Reference.fixed(States.concatenate(pieces), reference.description)
