"""What DRL, IPW and AIPW share: rows in memory, propensities, and how each is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlinfer.design import Discounted, Sample, Transitions
from rlinfer.design.table.partitions import DaskPartitions
from rlinfer.errors import RLInferError
from rlinfer.estimators.estimand import Estimand
from rlinfer.estimators.estimate import Estimate
from rlinfer.estimators.methods import Call, Method
from rlinfer.estimators.propensities import Propensity, read_propensity
from rlinfer.policies import Reader


@dataclass(frozen=True, kw_only=True)
class Weighting(Method):
    """A method that weights the transitions by how likely the policy was to act as they did."""

    def estimate(self, sample: Sample, estimands: Sequence[Estimand]) -> list[Estimate]:
        if isinstance(sample.parts, DaskPartitions):
            raise RLInferError(
                f"{type(self).__name__} needs the table in memory. Call .compute() on it, or use "
                'method="sieve".'
            )
        horizon = estimands[0].horizon
        if not isinstance(horizon, Discounted) or horizon.per is not None:
            raise RLInferError(
                f"{type(self).__name__} does not estimate this value ({horizon.description}). "
                'Use method="sieve".'
            )
        return self._estimate(self._call, sample, sample.gather(len(sample)), estimands)

    def _estimate(
        self, call: Call, sample: Sample, rows: Transitions, estimands: Sequence[Estimand]
    ) -> list[Estimate]:
        raise NotImplementedError

    def _propensity(self, reader: Reader) -> Propensity | None:
        return read_propensity(vars(self)["propensity"], reader)

    def _typed(self, name: str, *arguments: str) -> str:
        """Write the `method` argument for the class of this name, with the same propensities."""
        propensity: Any = vars(self)["propensity"]
        if propensity is not None:
            plain = isinstance(propensity, str | Mapping)
            arguments = (f"propensity={repr(propensity) if plain else '...'}", *arguments)
        return f"method=rl.{name}({', '.join(arguments)})"
