"""What DRL, IPW and AIPW share: rows in memory, propensities and a cross-fitted Q-function."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rlinfer.arrays import Bools, Floats
from rlinfer.design import Sample, States, Transitions
from rlinfer.design.table.partitions import DaskPartitions
from rlinfer.errors import RLInferError
from rlinfer.estimators import propensities
from rlinfer.estimators.cuts import folds_of
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.methods import Call, Method
from rlinfer.learners.donors import with_donors
from rlinfer.learners.evaluation import evaluate_with_regressor
from rlinfer.policies import Reader


class FittedQ(Protocol):
    def values(self, states: States) -> Floats: ...

    def residuals(self, chunk: Transitions) -> Floats: ...


@dataclass(frozen=True, kw_only=True)
class Weighting(Method):
    """A method that weights the transitions by how likely the policy was to act as they did."""

    def estimate(self, sample: Sample, estimands: Sequence[Estimand]) -> list[Estimate]:
        if isinstance(sample.parts, DaskPartitions):
            raise RLInferError(
                f"{type(self).__name__} needs the table in memory. Call .compute() on it, or use "
                'method="sieve".'
            )
        return self._estimate(self._call, sample, sample.gather(len(sample)), estimands)

    def _estimate(
        self, call: Call, sample: Sample, rows: Transitions, estimands: Sequence[Estimand]
    ) -> list[Estimate]:
        raise NotImplementedError

    def _propensity(self, reader: Reader) -> propensities.Propensity | None:
        return propensities.read_propensity(vars(self)["propensity"], reader)


def chances(estimand: Estimand, rows: Transitions) -> Floats:
    """Return the policy's probability of each action that was taken."""
    return by_chunk(rows, lambda c: estimand.policy.probabilities(c.states)[c.current, c.action])


def cross_fitted(
    call: Call, estimand: Estimand, rows: Transitions, regressor: Any, folds: int, by_subject: bool
) -> Iterator[tuple[Bools, FittedQ]]:
    """Yield each fold's rows, and the Q-function from the other folds."""
    for held in folds_of(rows, folds, call.seed, by_subject):
        training = rows.take(~held)
        if regressor is None:
            (found,) = call.sieve.estimate(Sample.of(training), [estimand])
            yield held, found.summands[0].source.solution
        else:
            gamma = estimand.horizon.gamma
            yield (
                held,
                evaluate_with_regressor(
                    estimand.policy, with_donors(training, call.seed), regressor, gamma, call.seed
                ),
            )


def by_chunk(rows: Transitions, function: Callable[[Transitions], Floats]) -> Floats:
    return np.concatenate([function(chunk) for chunk in rows.chunks()])


def source_of(regressor: Any) -> str:
    return "the sieve" if regressor is None else type(regressor).__name__
