"""Regressions of a target on the state, one for each action, prepared once and fitted often.

Every prediction has a column for each action, with NaN where the data say nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rlinfer.arrays import Array, Floats, Ints
from rlinfer.design.basis import Basis, Cells
from rlinfer.design.basis.span import Span
from rlinfer.design.table.states import States
from rlinfer.design.table.transitions import Transitions
from rlinfer.errors import RLInferError
from rlinfer.extras import require

Fit = Callable[[Floats], Any]
Predict = Callable[[Any], Floats]


class Regression(Protocol):
    def fitter(self, rows: Transitions) -> Fit:
        """Return the function from targets, one for each of `rows`, to a fitted model."""

    def predictor(self, states: States) -> Predict:
        """Return the function from a fitted model to its predictions at `states`."""


def regression_for(basis: Basis | Cells, regressor: Any, seed: int) -> Regression:
    """Return the regression on `basis`, or with the scikit-learn `regressor` if there is one."""
    if regressor is not None:
        return UserRegression(regressor, seed)
    return CellRegression(basis) if isinstance(basis, Cells) else SieveRegression(basis)


@dataclass(frozen=True)
class SieveRegression:
    basis: Basis

    def fitter(self, rows: Transitions) -> Fit:
        prepared = []
        for action, sieve in enumerate(self.basis.by_action):
            chosen = np.flatnonzero(rows.action == action)
            features = sieve.features(rows.states).take(rows.current[chosen], axis=1)
            span = Span.of(features @ features.T)
            prepared.append((span, span.basis @ (span.basis.T @ features), chosen))
        return lambda targets: [(span, solver @ targets[at]) for span, solver, at in prepared]

    def predictor(self, states: States) -> Predict:
        by_sieve = {sieve: sieve.features(states) for sieve in set(self.basis.by_action)}
        unknown: dict[int, tuple[Span, Ints]] = {}

        def predict(model: list[tuple[Span, Floats]]) -> Floats:
            values = np.empty((len(model), len(states)))
            for action, (span, coefficients) in enumerate(model):
                features = by_sieve[self.basis.by_action[action]]
                if id(span) not in unknown:
                    unknown[id(span)] = span, np.flatnonzero(~span.covers(features))
                values[action] = coefficients @ features
                values[action, unknown[id(span)][1]] = np.nan
            return values.T

        return predict


@dataclass(frozen=True)
class CellRegression:
    table: Cells

    def fitter(self, rows: Transitions) -> Fit:
        actions = len(rows.states.space.actions)
        pairs = self.table.cells(rows.states)[rows.current] * actions + rows.action
        counts = np.bincount(pairs, minlength=(self.table.size + 1) * actions)
        share = np.where(counts > 0, 1 / np.maximum(counts, 1), np.nan)
        return lambda y: (np.bincount(pairs, y, len(share)) * share).reshape(-1, actions)

    def predictor(self, states: States) -> Predict:
        cells = self.table.cells(states)
        return lambda means: means[cells]


@dataclass(frozen=True)
class UserRegression:
    """Clones of a scikit-learn regressor, on the state variables with labels one-hot coded."""

    regressor: Any
    seed: int

    def fitter(self, rows: Transitions) -> Fit:
        features = regressor_inputs(rows.states)[rows.current]
        groups = [np.flatnonzero(rows.action == a) for a in range(len(rows.states.space.actions))]

        def fit(targets: Floats) -> list[Any]:
            try:
                return [
                    seeded_clone(self.regressor, self.seed).fit(features[at], targets[at])
                    if len(at) > 1
                    else None
                    for at in groups
                ]
            except Exception as error:
                raise RLInferError(
                    f"The regressor {type(self.regressor).__name__} could not be fitted to "
                    f"{min(map(len, groups)):,} rows of one action: {error}"
                ) from error

        return fit

    def predictor(self, states: States) -> Predict:
        features, nothing = regressor_inputs(states), np.full(len(states), np.nan)
        return lambda models: (
            np.array([nothing if model is None else model.predict(features) for model in models]).T
        )


def seeded_clone(model: Any, seed: int) -> Any:
    """Clone a scikit-learn model, seeding whatever is unseeded so that equal calls agree."""
    copy = require("sklearn.base", "ml", "A scikit-learn model").clone(model)
    settings = copy.get_params().items()
    unseeded = [key for key, value in settings if key.endswith("random_state") and value is None]
    return copy.set_params(**dict.fromkeys(unseeded, seed % 2**32))


def check_regressor(regressor: Any) -> None:
    methods = ("fit", "predict", "get_params")
    is_instance = not isinstance(regressor, type) and all(hasattr(regressor, m) for m in methods)
    if regressor is not None and not is_instance:
        raise RLInferError(
            "`regressor` must be a scikit-learn regressor, such as RandomForestRegressor(), or "
            f"None for the sieve; not {regressor!r}."
        )


def regressor_inputs(states: States) -> Array:
    columns: list[Array] = []
    for variable in states.space.variables.values():
        values = states.values(variable)[:, None]
        is_text = variable.coding.kind == "labels"
        columns.append(values == np.array(variable.levels) if is_text else values)
    return np.hstack(columns, dtype=float) if columns else np.zeros((len(states), 1))
