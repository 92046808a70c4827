"""From the options of a learned policy to its learner and its estimator."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from rlinfer.design import Design
from rlinfer.diagnostics.health import flaw_of
from rlinfer.estimators.estimate import Estimator
from rlinfer.estimators.optimal import Optimal
from rlinfer.estimators.reference import Reference
from rlinfer.estimators.save import SAVE, BlockEvaluator, Learned
from rlinfer.learners import Trainer
from rlinfer.learners.training import as_learner
from rlinfer.model.options import Options
from rlinfer.model.remedies import Remedies
from rlinfer.policies import Reader


@dataclass(frozen=True)
class Learning:
    """What a call has settled before anything is learned."""

    design: Design
    reader: Reader
    options: Options
    remedies: Remedies

    def trainer(self, learner: Any) -> Trainer:
        options, net_rewards = self.options, self.remedies.net_rewards
        given = self.design, self.reader, options.horizon, options.seed, net_rewards
        return Trainer(as_learner(learner), *given, options.minimize)

    def estimator(
        self, optimal: Optimal, reference: Reference, tick: Callable[[], Any]
    ) -> Estimator:
        evaluate = BlockEvaluator(self.remedies.sieve, self.remedies.sandwich)
        return SAVE(optimal, self.trainer(optimal.learner), evaluate, flaw_of, tick)


def costs_of(learned: Mapping[str, Optimal]) -> dict[str, Hashable]:
    """Return the further outcomes that the learners need, by the names to show them under."""
    return {}


def record_fields(learned: Mapping[str, Learned]) -> dict[str, Any]:
    """Return what the record keeps of the learned policies, beside their blocks."""
    return {}
