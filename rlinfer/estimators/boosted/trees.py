"""The boosted trees of the stack, which are scikit-learn's."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from rlinfer.arrays import Floats
from rlinfer.estimators.boosted.observations import Observations, gains

# Trees are added in rounds, up to these totals, for as long as the held-out error falls.
_ROUNDS = (24, 50, 100)


@dataclass(frozen=True)
class Trees:
    """The first `count` trees of a fitted `ensemble`, whose trees have so many `leaves`."""

    leaves: int
    count: int = 0
    ensemble: Any = None

    def fit(self, X: Floats, rows: Observations) -> "Trees":
        """Grow as many trees of the same size, for the outcome of some `rows`."""
        if not (self.count and len(rows)):
            return Trees(self.leaves)
        return replace(self, ensemble=_grown(self._unfitted(self.count), X, rows))

    def tuned(
        self, X: Floats, rows: Observations, X_held_out: Floats, held_out: Observations
    ) -> "Trees":
        """Grow the number with the least error on the `held_out` rows, or none if none gains."""
        if not (len(rows) and len(held_out) and X.shape[1]):
            return Trees(self.leaves)
        ensemble = self._unfitted(0).set_params(warm_start=True)
        for total in _ROUNDS:
            _grown(ensemble.set_params(max_iter=total), X, rows)
            with _one_thread():
                errors = held_out.squared_errors(np.array([*ensemble.staged_predict(X_held_out)]))
            if not gains(errors[2 * total // 3], errors[-1]):
                break
        best = int(errors.sum(axis=1).argmin())
        if not gains(held_out.squared_errors(rows.outcome.mean()), errors[best]):
            return Trees(self.leaves)
        return replace(self, count=best + 1, ensemble=ensemble)

    def predict(self, X: Floats) -> Floats:
        """Return the fitted values, which are 0 if there are no trees."""
        if not (self.count and len(X)):
            return np.zeros(len(X))
        with _one_thread():
            return np.asarray(next(islice(self.ensemble.staged_predict(X), self.count - 1, None)))

    def _unfitted(self, count: int) -> Any:
        from sklearn.ensemble import HistGradientBoostingRegressor

        return HistGradientBoostingRegressor(
            max_iter=count,
            max_leaf_nodes=self.leaves,
            learning_rate=0.2,
            min_samples_leaf=10,
            early_stopping=False,
            random_state=0,
        )


def _grown(ensemble: Any, X: Floats, rows: Observations) -> Any:
    weight = rows.weight / rows.weight.mean() if np.ptp(rows.weight) else None
    with _one_thread():
        return ensemble.fit(X, rows.outcome, sample_weight=weight)


def _one_thread() -> Any:
    """Keep the trees to one thread. Such small ones gain little from more, and can lose much."""
    return _thread_pools().limit(limits=1, user_api="openmp")


@cache
def _thread_pools() -> Any:
    # The pool of scikit-learn's threads is there only once that has been imported.
    import sklearn.ensemble  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
