"""Taking the next natural action's chance variation out of the residual.

If a policy reads the natural action, its residual holds the next one. A subject's mean holds that
action too, so the within transformation makes each action seem to lower the next. The trace adds
this Nickell bias up over all the later actions, and the jackknife removes only a part. So the next
action, as numeric columns, is regressed on this one and the states, in one step, which the
jackknife does correct. What that leaves, the *innovation*, is a term of ξ with a coefficient of its
own. It was not known when the action was chosen, so it is 0 in U(x). Q is curved in a dose, so a
spline of the dose is among the columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis import Sieve
from rlinfer.basis.doses.confounding import predictors_of
from rlinfer.basis.doses.planner import confounding_terms
from rlinfer.basis.sizing import profiles_of
from rlinfer.data import Sample, States, Transitions
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.panel.effects import Effects, inverse_of_groups, weights_of
from rlinfer.estimators.sieve.panel.terms import Contrasts, Lines
from rlinfer.estimators.sieve.panel.within import Totalling, Within
from rlinfer.formula import Formula
from rlinfer.linalg.matrices import paired
from rlinfer.policies.natural import has_natural

_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class _Columns:
    """The next action, and its predictors W: this action, this state, and the next state."""

    contrasts: Contrasts
    lines: Lines
    curves: Sieve
    effects: Effects

    def seen(self, chunk: Transitions) -> tuple[Ints, Transitions, Floats]:
        """Return the positions of the rows that show the next action, those rows, and (W, A′).

        Forward deviations have no such bias, so their rows are left out.
        """

        def compute() -> tuple[Ints, Transitions, Floats]:
            states = chunk.states
            is_seen = chunk.has_next & has_natural(states)[chunk.following]
            is_forward = Within.of(self.effects, chunk).is_forward
            at = np.flatnonzero(is_seen if is_forward is None else is_seen & ~is_forward)
            lines = self.lines.at(states)[:, 1:]
            ahead = np.hstack([lines, self.curves.features(states)[1:].T])[chunk.following]
            following = self.contrasts.natural(states)[chunk.following]
            columns = [self.contrasts.taken(chunk), lines[chunk.current], ahead, following]
            return at, chunk.take(at), np.hstack(columns)[at]

        return chunk.cached(self, compute)


@dataclass(frozen=True, eq=False)
class _Regression:
    """One fit of the jackknife: the next action on W, with some fixed `effects`.

    `of_groups` is the regression of (W, A′) on the dummies, and `inverse` that of WᵀMW.
    """

    effects: Effects
    of_groups: Floats
    inverse: Floats
    slopes: Floats

    @classmethod
    def of(cls, sample: Sample, columns: _Columns, effects: Effects) -> "_Regression":
        def sums(chunk: Transitions) -> list[Floats] | None:
            _, rows, values = columns.seen(chunk)
            if not len(rows):
                return None
            within = Within.of(effects, rows)
            weighted = within.weighted(within.demeaned(values))
            totalling = Totalling([within])
            (totals,) = totalling.totals(totalling.sums([values]))
            return [values.T @ weighted, totals.of_groups, within.T_M_T(), within.by_group()]

        totals = sample.total(sums)
        assert totals is not None
        gram, T_X, T_T, sizes = totals
        of_groups = inverse_of_groups(T_T, np.where(sizes > 0, sizes, 1)) @ T_X
        gram = gram - T_X.T @ of_groups
        count = len(gram) - len(columns.contrasts.names)
        inverse = np.linalg.pinv(gram[:count, :count], _NEGLIGIBLE, hermitian=True)
        return cls(effects, of_groups, inverse, inverse @ gram[:count, count:])

    def scores(self, rows: Transitions, values: Floats) -> tuple[Floats, Floats]:
        """Return the two factors of each row's influence on the slopes: (WᵀMW)⁻¹MW, and Mη."""
        within = Within.of(self.effects, rows)
        net = within.demeaned(values - within.at_groups(self.of_groups))
        W, following = np.hsplit(net, [len(self.inverse)])
        return weights_of(rows) * W @ self.inverse, following - W @ self.slopes


@dataclass(frozen=True, eq=False)
class Innovations:
    """The innovation of each column of the next action, as `Terms`. A subject's add up to 0."""

    columns: _Columns
    fits: Sequence[tuple[float, _Regression]]
    reads_policy: ClassVar[bool] = False

    @classmethod
    def of(cls, sample: Sample, formula: Formula, effects: Effects) -> "Innovations | None":
        """Fit the regression, on a sample that keeps each subject in one chunk, if it has rows."""
        contrasts = Contrasts.of(sample).with_curves(sample)
        curves = _curves(sample, formula, contrasts)
        columns = _Columns(contrasts, Lines.of(sample), curves, effects)
        if not (contrasts.names and len(columns.seen(sample.gather())[0])):
            return None
        each = replace(effects, forward_below=0).fits()
        return cls(columns, [(scale, _Regression.of(sample, columns, own)) for scale, own in each])

    @property
    def names(self) -> list[str]:
        """The name of each innovation."""
        return [f"innovation of next action{name}" for name in self.columns.contrasts.names]

    @property
    def of_actions(self) -> Bools:
        """None of them, since each holds the states too."""
        return np.zeros(len(self.names), dtype=bool)

    def here(self, chunk: Transitions) -> Floats:
        """Return each row's innovations, which are 0 where the next action is not seen."""
        slopes = np.sum([scale * fit.slopes for scale, fit in self.fits], axis=0)
        W, following = np.hsplit(self._within(chunk), [len(slopes)])
        return np.asarray(following - W @ slopes)

    def ahead(self, chunk: Transitions, features: Features) -> Floats:
        """Return 0, the mean of an innovation."""
        return np.zeros((len(chunk), len(self.names)))

    def at(self, states: States, action: Floats) -> Floats:
        """Return 0, the mean of an innovation."""
        return np.zeros((len(states), len(self.names)))

    def predictors(self, chunk: Transitions) -> Floats:
        """Return W, through which an error in the slopes reaches each row's residual."""
        return self._within(chunk)[:, : -len(self.names)]

    def influence(self, chunk: Transitions, totals: Floats, coefficients: Floats) -> Floats | float:
        """Return each row's influence on some estimates, through the slopes.

        The innovations have `coefficients` in each of k errors. `totals`, of shape (predictors, k,
        estimates), holds the predictors' products with the weights on each of those.
        """
        at, rows, values = self.columns.seen(chunk)
        if not len(at):
            return 0.0
        each = []
        for scale, fit in self.fits:
            pull, residuals = fit.scores(rows, values)
            each.append(scale * paired(pull, totals, residuals @ coefficients))
        influence = np.zeros((len(chunk), each[0].shape[1]))
        influence[at] = sum(each)
        return influence

    def _within(self, chunk: Transitions) -> Floats:
        at, rows, values = self.columns.seen(chunk)
        within = np.zeros((len(chunk), values.shape[1]))
        if len(at):
            within[at] = Within.of(self.columns.effects, rows).demeaned(values)
        return within


def _curves(sample: Sample, formula: Formula, contrasts: Contrasts) -> Sieve:
    """Return the functions of a state, beyond its lines, that predict its natural action."""
    plain = [profiles_of(sample)[key] for key in formula.plain]
    if contrasts.doses:
        return Sieve.of(confounding_terms(sample, plain))
    rows = sample.gather()
    return Sieve.of(predictors_of(contrasts.taken(rows).T, plain, rows))
