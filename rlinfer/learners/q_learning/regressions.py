"""Regressions of a target on the state, one for each action.

Every prediction has a column for each action, with NaN where the data say nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.basis import Cells, SplineBasis
from rlinfer.data.states import STAGE, States
from rlinfer.data.transitions import Transitions
from rlinfer.errors import RLInferError, listed
from rlinfer.linalg.span import Span

Fit = Callable[[Floats], Any]
Predict = Callable[[Any], Floats]
Result = TypeVar("Result")


class Regression(Protocol):
    """A way to predict Q from a fitted model, whose form is the regression's own affair."""

    def predictor(self, states: States) -> Predict:
        """Return the function from a fitted model to its predictions at `states`."""


@dataclass(frozen=True)
class SieveRegression:
    """Least squares on splines. A model has a span and coefficients for each action."""

    basis: SplineBasis

    def predictor(self, states: States) -> Predict:
        """Evaluate the sieves at `states` once, for any number of models."""
        by_sieve = {sieve: sieve.columns(states) for sieve in set(self.basis.by_action)}

        def predict(model: list[tuple[Span, Floats]]) -> Floats:
            values = np.empty((len(model), len(states)))
            for action, (span, coefficients) in enumerate(model):
                features = by_sieve[self.basis.by_action[action]]
                values[action] = np.where(span.covers(features), coefficients @ features, np.nan)
            return values.T

        return predict


@dataclass(frozen=True, eq=False)
class CellRegression:
    """The mean of each cell and action. A model is a fold and a vector of means.

    Each fold's `places` count through that vector from 1, by cell and action, and are sparse
    because few of those pairs may occur.
    """

    table: Cells
    places: list[Any]

    @classmethod
    def of(cls, table: Cells, fold: Ints, cell: Ints, action: Ints, actions: int) -> Self:
        """Take the fold, cell and action of each of the means."""
        each = (np.flatnonzero(fold == index) for index in range(fold.max() + 1))
        shape = table.size + 1, actions
        return cls(
            table, [sparse.csr_array((at + 1, (cell[at], action[at])), shape) for at in each]
        )

    def predictor(self, states: States) -> Predict:
        """Look up the cells of `states` once, for any number of models."""
        cells = self.table.cells(states)

        def predict(model: tuple[int, Floats]) -> Floats:
            places = self.places[model[0]][cells].toarray()
            return np.where(places > 0, model[1][places - 1], np.nan)

        return predict

    def by_pair(self, models: Sequence[tuple[int, Floats]]) -> pd.Series:
        """Return the models' mean, by cell and then action, for the pairs that occurred."""
        each = ((self.places[fold].tocoo(), means) for fold, means in models)
        found = [pd.Series(means[at.data - 1], [at.row, at.col]) for at, means in each]
        return pd.concat(found).groupby(level=[0, 1]).mean()


@dataclass(frozen=True)
class UserRegression:
    """Clones of a scikit-learn regressor, one for each action and any stage."""

    regressor: Any
    seed: int

    def fitter(self, rows: Transitions) -> Fit:
        """Return the function from targets, one for each of `rows`, to a fitted model."""
        inputs = ModelInputs(rows.states)
        actions = range(len(rows.states.space.actions))
        stages = _by_stage(rows.states)
        groups = [
            np.flatnonzero((rows.action == a) & at[rows.current]) for at in stages for a in actions
        ]

        def fit_one(at: Ints, targets: Floats) -> tuple[Any, bool]:
            weights = np.take(rows.weight, at) if np.ndim(rows.weight) else None
            fit_to = partial(_fitted, self.regressor, self.seed, targets[at], weights)
            model = inputs.offer(fit_to, rows.current[at])
            return model, inputs.by_name

        def fit(targets: Floats) -> list[Any]:
            try:
                return [fit_one(at, targets) if len(at) > 1 else None for at in groups]
            except Exception as error:
                raise RLInferError(
                    f"The regressor {type(self.regressor).__name__} could not be fitted to "
                    f"{min(map(len, groups)):,} rows of one action: {error}"
                ) from error

        return fit

    def predictor(self, states: States) -> Predict:
        """Prepare `states` once, as the inputs of any number of models."""
        inputs = ModelInputs(states)
        actions = len(states.space.actions)
        stages = _by_stage(states)

        def predict(fits: list[Any]) -> Floats:
            values = np.full((len(states), actions), np.nan)
            for (at, action), fit in zip(product(stages, range(actions)), fits, strict=True):
                if fit is not None and at.any():
                    model, by_name = fit
                    features = inputs.frame if by_name else inputs.array
                    values[at, action] = np.ravel(model.predict(features[at]))
            return values

        return predict


@dataclass(frozen=True)
class _BinaryMean:
    """The mean of a target that is `low` or `high`, from a classifier's probability of `high`."""

    low: float
    high: float
    classifier: Any = None

    def predict(self, features: Any) -> Floats:
        if self.classifier is None:
            return np.full(len(features), self.low)
        chance: Floats = self.classifier.predict_proba(features)[:, 1]
        return self.low + (self.high - self.low) * chance


def _fitted(
    regressor: Any, seed: int, targets: Floats, weights: Floats | None, features: Any
) -> Any:
    """Return a model whose `predict` is the mean of the targets, as a classifier's own is not."""
    model = seeded_clone(regressor, seed)
    weighting = {}
    if weights is not None:
        keyword, _ = weight_keyword(model)
        weighting[keyword] = weights
    if not hasattr(model, "predict_proba"):
        return model.fit(features, targets, **weighting)
    levels = np.unique(targets)
    if len(levels) > 2:
        raise RLInferError(
            "it is a classifier, which suits only a reward with two values at a single decision, "
            f"and its target here has {len(levels):,} values. Give a regressor instead."
        )
    if len(levels) == 1:
        return _BinaryMean(levels[0], levels[0])
    is_high = (targets == levels[1]).astype(int)
    return _BinaryMean(levels[0], levels[1], model.fit(features, is_high, **weighting))


def weight_keyword(model: Any) -> tuple[str, Any]:
    """Name the argument of `fit` that carries weights into a model, a pipeline or a search.

    Returns
    -------
    keyword : str
    lacking : estimator or None
        The innermost model, if its `fit` does not name `sample_weight`.
    """
    from sklearn import get_config
    from sklearn.utils.validation import has_fit_parameter

    if get_config()["enable_metadata_routing"] or has_fit_parameter(model, "sample_weight"):
        return "sample_weight", None
    if hasattr(model, "steps"):
        name, last = model.steps[-1]
        keyword, lacking = weight_keyword(last)
        return f"{name}__{keyword}", lacking
    inner = getattr(model, "estimator", getattr(model, "regressor", None))
    return ("sample_weight", model) if inner is None else weight_keyword(inner)


def _by_stage(states: States) -> list[Bools]:
    """Pick the states of each stage, or else all of them."""
    each = [states.columns[STAGE] == stage for stage in range(states.space.stages)]
    return each or [np.ones(len(states), dtype=bool)]


class ModelInputs:
    """States for a scikit-learn model: an `array`, or a `frame` if it picks columns `by_name`."""

    def __init__(self, states: States) -> None:
        self._states = states
        self.by_name = False

    @cached_property
    def array(self) -> Array:
        """A matrix of the state variables, with labels one-hot coded."""
        return regressor_inputs(self._states)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A column for each state variable, named as in the formula, with labels as categories."""
        columns = {}
        for variable in self._states.space.variables.values():
            values = self._states.values(variable)
            coding = variable.coding
            if coding.kind == "labels":
                labels = pd.Index(coding.labels, tupleize_cols=False)
                values = pd.Categorical.from_codes(
                    np.nan_to_num(values, nan=-1).astype(int), labels
                )
            columns[variable.name] = values
        return pd.DataFrame(columns, range(len(self._states)))

    def offer(self, fit: Callable[[Any], Result], rows: Ints) -> Result:
        """Call `fit` on some rows. Only its failing on an array can show that it needs names."""
        if self.by_name:
            return fit(self.frame.iloc[rows])
        try:
            return fit(self.array[rows])
        except Exception as on_array:
            try:
                result = fit(self.frame.iloc[rows])
            except Exception as on_frame:
                if str(on_frame) == str(on_array):
                    raise
                raise RLInferError(
                    f"{on_array} With the columns {listed(self.frame)} by name: {on_frame}"
                ) from on_frame
        self.by_name = True
        return result


def seeded_clone(model: Any, seed: int) -> Any:
    """Clone a scikit-learn model, seeding whatever is unseeded so that equal calls agree."""
    from sklearn.base import clone

    copy = clone(model)
    _seed_within(copy, seed % 2**32)
    return copy


def _seed_within(part: Any, seed: int) -> None:
    """Reach also what `set_params` cannot: splitters, and the candidates of a search."""
    # A frozen estimator is shared with the user's own model, and is never fitted.
    if isinstance(part, type) or type(part).__name__ == "FrozenEstimator":
        return
    if hasattr(part, "get_params"):
        settings = part.get_params(deep=False)
        unseeded = [k for k, v in settings.items() if k.endswith("random_state") and v is None]
        if unseeded:
            part.set_params(**dict.fromkeys(unseeded, seed))
        part = settings
    if isinstance(part, Mapping | list | tuple):
        for inner in part.values() if isinstance(part, Mapping) else part:
            _seed_within(inner, seed)
    elif getattr(part, "random_state", seed) is None:
        part.random_state = seed


def check_regressor(regressor: Any) -> None:
    """Raise an error unless `regressor` is None, or a model that can predict a mean."""
    methods = ("fit", "predict", "get_params")
    is_instance = not isinstance(regressor, type) and all(hasattr(regressor, m) for m in methods)
    if regressor is not None and not is_instance:
        raise RLInferError(
            "`regressor` must be a scikit-learn regressor, such as RandomForestRegressor(), or "
            f"None for the sieve; not {regressor!r}."
        )
    if is_instance and not hasattr(regressor, "predict_proba") and _is_classifier(regressor):
        raise RLInferError(
            f"`regressor` is a classifier with no probabilities, {type(regressor).__name__}, and "
            "its labels are no expected reward. Give a regressor instead."
        )


def _is_classifier(model: Any) -> bool:
    from sklearn import base

    return isinstance(model, base.BaseEstimator) and bool(base.is_classifier(model))


def regressor_inputs(states: States) -> Array:
    """Return the state variables as a matrix, with labels one-hot coded."""
    columns: list[Array] = []
    for variable in states.space.variables.values():
        values = states.values(variable)[:, None]
        is_text = variable.coding.kind == "labels"
        columns.append(values == np.array(variable.levels) if is_text else values)
    return np.hstack(columns, dtype=float) if columns else np.zeros((len(states), 1))
