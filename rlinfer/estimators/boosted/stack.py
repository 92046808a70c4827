"""One regression, cross-fitted: a lasso and two kinds of boosted trees, each with its weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from rlinfer.arrays import Floats, Ints
from rlinfer.estimators.boosted.lasso import Lasso
from rlinfer.estimators.boosted.observations import Observations, Regressors, gains
from rlinfer.estimators.boosted.shortlist import Shortlist
from rlinfer.estimators.boosted.trees import Trees

_SMALL = Trees(leaves=8)
_LARGER = Trees(leaves=10)


@dataclass(frozen=True)
class Model:
    """The three fits to one set of rows.

    Attributes
    ----------
    shortlist : Shortlist
        It gives each of them its columns.
    lasso : Lasso
        On the lines of all the columns, with bends and products of the leading ones.
    after_lasso : Trees
        Trees on what the lasso leaves. They suit an outcome that is mostly smooth.
    alone : Trees
        Trees on the outcome, less only the lines that are *aside*: those of the columns that they
        are not given. They suit steps, where the others must undo the lasso's line through each.
    """

    shortlist: Shortlist
    lasso: Lasso
    after_lasso: Trees = _SMALL
    alone: Trees = _LARGER

    @classmethod
    def tuned(cls, shortlist: Shortlist, rows: Observations, held_out: Observations) -> "Model":
        """Choose the penalty and the numbers of trees by the error on some `held_out` rows."""
        X, X_held_out = (shortlist.for_lasso(own.regressors) for own in (rows, held_out))
        model = cls(shortlist, Lasso.tuned(X, rows, X_held_out, held_out))
        if not shortlist.selected:
            return model
        X, X_held_out = (shortlist.for_trees(own.regressors) for own in (rows, held_out))
        linear, aside = model._lasso_parts(rows.regressors)
        held_linear, held_aside = model._lasso_parts(held_out.regressors)
        after = _SMALL.tuned(X, rows.less(linear), X_held_out, held_out.less(held_linear))
        alone = _LARGER.tuned(X, rows.less(aside), X_held_out, held_out.less(held_aside))

        # Trees alone nearly always beat the mean. To be kept, they must add to the others.
        others = held_linear + after.predict(X_held_out)
        both = (others + held_aside + alone.predict(X_held_out)) / 2
        adds = gains(held_out.squared_errors(others), held_out.squared_errors(both))
        return replace(model, after_lasso=after, alone=alone if adds else _LARGER)

    @property
    def count(self) -> int:
        """The number of trees of both kinds."""
        return self.after_lasso.count + self.alone.count

    def fit(self, rows: Observations) -> "Model":
        """Fit other rows with the same penalty and numbers of trees."""
        lasso = Lasso.fit(self.shortlist.for_lasso(rows.regressors), rows, self.lasso.penalty)
        model = replace(self, lasso=lasso)
        if not self.count:
            return model
        X = self.shortlist.for_trees(rows.regressors)
        linear, aside = model._lasso_parts(rows.regressors)
        after = self.after_lasso.fit(X, rows.less(linear))
        return replace(model, after_lasso=after, alone=self.alone.fit(X, rows.less(aside)))

    def parts(self, regressors: Regressors) -> Floats:
        """Return the predictions of the lasso, of its lines aside, and of both kinds of trees."""
        parts = np.zeros((4, len(regressors)))
        parts[:2] = self._lasso_parts(regressors)
        if self.count:
            X = self.shortlist.for_trees(regressors)
            parts[2:] = self.after_lasso.predict(X), self.alone.predict(X)
        return parts

    def _lasso_parts(self, regressors: Regressors) -> tuple[Floats, Floats]:
        """Return the lasso's prediction, and the part of it from the lines that are aside."""
        aside = self.shortlist.ranked[self.shortlist.selected :]
        whole = self.lasso.predict(self.shortlist.for_lasso(regressors))
        return whole, regressors.state[:, aside] @ self.lasso.slopes[aside]


@dataclass(frozen=True)
class Stack:
    """A regression in which each fold has a model that never saw its rows.

    Attributes
    ----------
    models : sequence of Model
        That of each fold. The first chose the penalty and the numbers of trees for all.
    intercept, weights
        The regression of the outcome on the models' cross-fitted parts. No weight is negative.
    """

    models: Sequence[Model]
    intercept: float
    weights: Floats

    @classmethod
    def fit(cls, shortlist: Shortlist, rows: Observations, folds: int) -> "Stack":
        """Tune the regression, and fit it for each of so many `folds`."""
        first = Model.tuned(shortlist, *rows.split(0))
        others = [first.fit(rows.take(rows.fold != fold)) for fold in range(1, folds)]
        return cls._weighted([first, *others], rows)

    def on_half(self, rows: Observations) -> "Stack":
        """Fit it again with half as many rows for each model. Two models then serve all folds."""
        folds = len(self.models)
        half = folds // 2
        first = self.models[0].fit(rows.take(rows.fold < half))
        last = self.models[0].fit(rows.take(rows.fold >= folds - half))
        return self._weighted([last if fold < half else first for fold in range(folds)], rows)

    @property
    def trees(self) -> int:
        """The number of trees in each fold's model."""
        return self.models[0].count

    @property
    def is_constant(self) -> bool:
        """Whether nothing was found to predict the outcome."""
        return not (self.trees or self.models[0].lasso.penalty)

    def predict(self, regressors: Regressors, fold: Ints) -> tuple[Floats, Floats]:
        """Return the linear part of the prediction, and the trees' part.

        A row whose fold is −1 gets the mean over the folds.
        """
        parts = _parts(self.models, regressors, fold)
        return self.intercept + self.weights[:2] @ parts[:2], self.weights[2:] @ parts[2:]

    @classmethod
    def _weighted(cls, models: Sequence[Model], rows: Observations) -> "Stack":
        parts = _parts(models, rows.regressors, rows.fold)
        shares = rows.weight / (rows.weight.sum() or 1.0)
        mean = float(shares @ rows.outcome)
        if not (models[0].count or models[0].lasso.penalty):
            return cls(models, mean, np.zeros(len(parts)))
        centres = parts @ shares
        roots = np.sqrt(shares)
        X = roots[:, None] * (parts.T - centres)
        weights, _ = optimize.nnls(X, roots * (rows.outcome - mean))
        return cls(models, mean - float(weights @ centres), weights)


def _parts(models: Sequence[Model], regressors: Regressors, fold: Ints) -> Floats:
    parts = np.zeros((4, len(fold)))
    share = np.where(fold < 0, 1 / len(models), 1.0)
    for own, model in enumerate(models):
        rows = (fold == own) | (fold < 0)
        if rows.any():
            parts[:, rows] += share[rows] * model.parts(regressors.take(rows))
    return parts
