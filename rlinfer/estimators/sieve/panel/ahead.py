"""An instrument's product with g·U(X′), from parts that policies share.

Whatever is imputed is linear in some regressors: those for a censored next state, and those for an
unseen natural action. They are the same for many policies. So the instrument is summed with them
once, and each policy's coefficients are applied after the pass.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.data import Transitions
from rlinfer.estimators.sieve.equation import Equation
from rlinfer.estimators.sieve.panel.instrument import PanelRegressors
from rlinfer.estimators.sieve.panel.terms import side_by_side
from rlinfer.linalg.blocks import scaled
from rlinfer.linalg.matrices import Cross, Matrix, dense

# Each gives a matrix with a row for each transition. Those under equal keys give the same.
Matrices = dict[Hashable, Callable[[Transitions], Matrix]]
CENSORED = "censored"


@dataclass(frozen=True, eq=False)
class Ahead:
    """g·U(X′) of a `pooled` equation, with the terms that its panel `regressors` add."""

    pooled: Equation
    regressors: PanelRegressors

    @property
    def parts(self) -> Matrices:
        """What is seen of it, and the regressors of whatever is imputed."""
        parts: Matrices = {(self, "seen"): self._seen, (self, "added"): self.added}
        if self.pooled.natural_exposure is not None:
            parts[self._natural_key] = self._unseen
        if self.pooled.imputation is not None:
            parts[CENSORED] = self.pooled.imputation.exposed
        return parts

    def product(self, sums: Mapping[Hashable, Floats]) -> Floats:
        """Return an instrument's product with it, given the `sums` of that with the `parts`."""
        product = np.hstack([sums[self, "seen"], sums[self, "added"]])
        of_basis = product[:, : len(self.pooled.b)]
        if self.pooled.natural_exposure is not None:
            unseen = sums[self._natural_key]
            of_basis += unseen @ self._Pi[: unseen.shape[1]]
        if self.pooled.imputation is not None:
            of_basis += sums[CENSORED] @ self._censored_Pi
        return product

    def natural_exposure(self, sums: Mapping[Hashable, Floats]) -> Floats | None:
        """Return its product with F's entries for an unseen natural action, if there are any."""
        if self.pooled.natural_exposure is None:
            return None
        unseen = sums[self._natural_key]
        if self.pooled.imputation is None:
            return unseen
        return np.asarray(unseen + sums[CENSORED] @ self._censored_F()[:, : unseen.shape[1]])

    def added(self, chunk: Transitions) -> Floats:
        """Return g times the added terms at each transition's next state."""

        def added() -> Floats:
            each = [item.ahead(chunk, self.pooled.features) for item in self.regressors.terms]
            return np.asarray((side_by_side(each, len(chunk)).T * chunk.discount).T)

        terms = self.regressors.terms
        is_own = any(item.reads_policy for item in terms)
        key: Any = (*terms, self.pooled.features if is_own else None, "ahead")
        return chunk.cached(key, added)

    def _seen(self, chunk: Transitions) -> Cross:
        pooled = self.pooled
        seen = pooled.features if pooled.natural is None else pooled.natural.seen
        Pi = seen.Pi(pooled.moments.ones / pooled.moments.weight)
        return Cross(scaled(seen.F_next(chunk), chunk.discount), Pi)

    def _unseen(self, chunk: Transitions) -> Matrix:
        assert self.pooled.natural is not None
        return scaled(self.pooled.natural.regressors.of_unseen(chunk), chunk.discount)

    @property
    def _natural_key(self) -> Hashable:
        assert self.pooled.natural is not None
        return self.pooled.natural.regressors.psi

    @cached_property
    def _Pi(self) -> Floats:
        return np.asarray(self.pooled.Pi @ np.eye(len(self.pooled.b)))

    @cached_property
    def _censored_Pi(self) -> Floats:
        """The coefficients of a censored U(X′) on its regressors."""
        return np.asarray(self.pooled.Pi.T @ self._censored_F().T).T

    def _censored_F(self) -> Floats:
        assert self.pooled.imputation is not None
        return np.vstack([dense(self.pooled.imputation.M), self.pooled.imputation.slopes])
