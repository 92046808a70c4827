"""Additive effects of subjects, times or other groups, absorbed by a change of instrument.

Let M take out the effects, as the residual from their dummies does. The instrument is Mξ, to
which any effect is orthogonal. What M takes out of ξ altogether, such as the constant or a
subject's sex, is its own instrument, with each subject counting once. So the effects average zero
over the subjects, and uᵀβ is still the value.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from rlinfer.arrays import Floats, Ints
from rlinfer.design import Basis, Cells, Sample, Transitions
from rlinfer.design.table.groupings import Grouping, run_firsts, run_lengths, run_means, run_starts
from rlinfer.errors import RLInferError
from rlinfer.estimators.equation import BellmanErrors, Equation
from rlinfer.estimators.imputation import known_rewards, rewards_alone
from rlinfer.estimators.matrices import Cross, DenseSystem, Operator, System, dense, paired

# The absorbed system is dense, in the coefficients and in the groups.
MOST_COEFFICIENTS = MOST_GROUPS = 2_000
# A function with less than this share of its variation left has none but rounding.
_NOTHING_LEFT = 1e-9


def coefficients_of(basis: Basis | Cells, sample: Sample) -> int:
    if isinstance(basis, Cells):
        return basis.size * len(sample.space.actions)
    return sum(map(len, basis.by_action))


@dataclass(frozen=True)
class Absorption:
    """What is absorbed: the `subjects`, with or without the `jackknife`, and other `groupings`."""

    subjects: bool = False
    groupings: tuple[Grouping, ...] = ()
    jackknife: bool = True

    def __bool__(self) -> bool:
        return self.subjects or bool(self.groupings)

    @property
    def has_time(self) -> bool:
        return any(grouping.key is None for grouping in self.groupings)

    def with_groups(self, grouping: Grouping) -> "Absorption":
        return replace(self, groupings=(*self.groupings, grouping))

    def predictors(self, chunk: Transitions) -> Floats:
        """What predicts an unseen next state beside ξ. Subjects' means stand for their effects."""
        if not self.subjects:
            return rewards_alone(chunk)
        here, rewards = chunk.here, known_rewards(chunk)
        own = np.column_stack([rewards, *map(here.values, here.space.variables.values())])
        return np.column_stack([rewards, run_means(chunk.subject, own)])

    def applied(
        self, sample: Sample, pooled: Sequence[Equation]
    ) -> Iterator[tuple[float, Sequence[Equation]]]:
        """Yield the fits whose scaled sum is the estimate.

        A subject's mean holds its later states, which its earlier errors have moved. That bias is
        of order 1/T, and twice as large if each half of a trajectory has an effect of its own.
        """
        if not self:
            yield 1.0, pooled
        elif self.subjects and self.jackknife:
            yield 2.0, _absorbed(sample, pooled, Effects(self, halves=False))
            yield -1.0, _absorbed(sample, pooled, Effects(self, halves=True))
        else:
            yield 1.0, _absorbed(sample, pooled, Effects(self, halves=False))


@dataclass(frozen=True, eq=False)
class Effects:
    """The dummies. A chunk holds whole subjects, so theirs are taken out by demeaning."""

    absorption: Absorption
    halves: bool

    def demeaned(self, chunk: Transitions, columns: Floats) -> Floats:
        if not self.absorption.subjects:
            return columns
        return columns - run_means(self._runs(chunk), columns)

    def shares(self, chunk: Transitions) -> Floats:
        """Return ω, which makes each subject count once."""
        rows = run_lengths(chunk.subject) if self.absorption.subjects else np.ones(len(chunk))
        return np.asarray(1 / rows[:, None])

    def dummies(self, chunk: Transitions) -> Any:
        """Return T, the indicators of the other groups."""

        def indicators() -> Any:
            groupings, rows = self.absorption.groupings, len(chunk)
            first = np.cumsum([0, *map(len, groupings)])
            codes = np.array([item.of_rows(chunk) for item in groupings], int).reshape(-1, rows).T
            places = (codes + first[:-1]).ravel(), len(groupings) * np.arange(rows + 1)
            return sparse.csr_array((np.ones(codes.size), *places), (rows, first[-1]))

        return chunk.remembered(self.absorption, indicators)

    def totals(self, chunk: Transitions, X: Any) -> tuple[Any, Any]:
        """Return XᵀR and XᵀWT. R sums each run that is demeaned, so that WM is W − RRᵀ."""

        def both() -> Any:
            runs, T, weight = self._runs(chunk), self.dummies(chunk), _weights(chunk)
            ends = np.append(run_starts(runs), len(chunk))
            entries = np.sqrt(weight[:, 0] / run_lengths(runs)), np.arange(len(chunk)), ends
            R = sparse.csc_array(entries, (len(chunk), len(ends) - 1))
            return sparse.hstack([*[R] * self.absorption.subjects, weight * T], format="csr")

        found = X.T @ chunk.remembered(self, both)
        runs = found.shape[1] - len(self.is_time)
        return found[:, :runs], found[:, runs:]

    @cached_property
    def is_time(self) -> Floats:
        """Which of T's columns are for time."""
        groupings = self.absorption.groupings
        return np.repeat([float(item.key is None) for item in groupings], [*map(len, groupings)])

    def _runs(self, chunk: Transitions) -> Ints:
        if not self.halves:
            return chunk.subject
        index = np.arange(len(chunk)) - run_firsts(chunk.subject)
        return np.asarray(2 * chunk.subject + (2 * index >= run_lengths(chunk.subject)))


class Instrument:
    """Z = M(ξ − TΓ) + ω·ξK, where M demeans and K keeps what the effects take out whole."""

    def __init__(self, sample: Sample, pooled: Equation, effects: Effects) -> None:
        self.features, self.effects = pooled.features, effects
        if (size := len(self.features.constant)) > MOST_COEFFICIENTS:
            raise RLInferError(
                f"Absorbing takes at most {MOST_COEFFICIENTS:,} coefficients, and there are "
                f"{size:,}. Use a coarser state, or absorb=None."
            )
        means, T_xi, T_T, sizes, T_shares, total = sample.total(self._sums)
        G = dense(pooled.moments.G.matrix)
        self.T_inverse = _inverse_of_groups(T_T, sizes := np.where(sizes > 0, sizes, 1))
        self.Gamma, self.T_mean, self.T_sizes = self.T_inverse @ T_xi, T_shares / total, sizes
        self.span = B = pooled.moments.G.whitening
        left, directions = np.linalg.eigh(B.T @ (G - means - T_xi.T @ self.Gamma) @ B)
        gone = B @ directions[:, left < _NOTHING_LEFT]
        self.K = gone, (G @ gone).T * pooled.moments.weight / total

    def times(self, chunk: Transitions, d: Floats) -> Floats:
        rest = self.features.xi(chunk) @ d - self.effects.dummies(chunk) @ (self.Gamma @ d)
        return _weights(chunk) * self.effects.demeaned(chunk, rest) + self.between(chunk, d)

    def between(self, chunk: Transitions, d: Floats) -> Floats:
        gone = self.features.xi(chunk) @ (self.K[0] @ (self.K[1] @ d))
        return np.asarray(_weights(chunk) * self.effects.shares(chunk) * gone)

    def matrix(self, chunk: Transitions) -> Floats:
        return chunk.remembered(self, lambda: self.times(chunk, np.eye(len(self.span))))

    def products(self, chunk: Transitions, X: Any = None) -> list[Floats]:
        """Return ZᵀX less ξᵀWX, which the pooled equation has; and TᵀWMX. By default X is ξ.

        Both come from the totals of X in each group, so Z is never written out.
        """
        xi, effects = self.features.xi(chunk), self.effects
        totals = self._left(chunk)[0] if X is None else effects.totals(chunk, X)
        means, T_X = self._demeaning(chunk, *totals)
        gone = chunk.remembered(
            (self, "gone"), lambda: _weights(chunk) * effects.shares(chunk) * (xi @ self.K[0])
        )
        between = (xi if X is None else X).T @ gone @ self.K[1]
        return [between.T - means - self.Gamma.T @ T_X, T_X]

    def _left(self, chunk: Transitions) -> list[tuple[Any, Any]]:
        """Return the totals of ξ and of T."""
        both = self.features.xi(chunk), self.effects.dummies(chunk)
        return chunk.remembered(
            (self, "left"), lambda: [self.effects.totals(chunk, X) for X in both]
        )

    def _demeaning(self, chunk: Transitions, X_R: Any, X_T: Any) -> tuple[Floats, Floats]:
        """Return what demeaning takes from ξᵀWX, and TᵀWMX."""
        (xi_R, _), (T_R, _) = self._left(chunk)
        return dense(xi_R @ X_R.T), dense(X_T).T - dense(T_R @ X_R.T)

    def _sums(self, chunk: Transitions) -> list[Any]:
        T, W = self.effects.dummies(chunk), _weights(chunk)
        shares = (W * self.effects.shares(chunk))[:, 0]
        (means, T_xi), (_, T_T) = (self._demeaning(chunk, *each) for each in self._left(chunk))
        return [means, T_xi, T_T, T.T @ W[:, 0], T.T @ shares, shares.sum()]


class AbsorbedEquation(Equation):
    """A `pooled` equation with another instrument. Support and leverage stay the pooled ones."""

    def __init__(self, pooled: Equation, instrument: Instrument, sums: list[Any]) -> None:
        vars(self).update(vars(pooled))
        self.instrument, self.effects = instrument, instrument.effects
        self.has_effects, self.by_subject = True, self.effects.absorption.subjects
        self._known = {}
        xi, ahead, Y, self.exposure = sums
        G, C = dense(pooled.G.matrix), dense(pooled.C.matrix)
        # What the ridge adds does not depend on the instrument.
        ones, ridge = pooled.moments.ones, pooled.ridge
        added = ridge * (G - np.outer(ones, ones / pooled.moments.weight))
        self.G, self.b = G + xi[0] + added, pooled.b + Y[0]
        self.C = Cross(C + ahead[0], sparse.eye_array(len(G)))
        self.effects_of = [instrument.T_inverse @ x[1] for x in (Y, ahead, xi)]

    @staticmethod
    def sums(pooled: Equation, instrument: Instrument, chunk: Transitions) -> list[Any]:
        """Return the instrument's products with ξ, g·U(X′) and Y, and any exposure."""
        products, imputation = partial(instrument.products, chunk), pooled.imputation
        xi = chunk.remembered((instrument, "ξ"), products)
        exposure = imputation and imputation.exposure_to(chunk, instrument.matrix(chunk))
        return [xi, products(pooled.ahead(chunk)), products(chunk.rewards), exposure]

    def Z(self, chunk: Transitions) -> Operator:
        instrument = self.instrument
        return Operator(
            lambda d: instrument.times(chunk, d), lambda z: instrument.matrix(chunk).T @ z
        )

    def of_effects(self, chunk: Transitions) -> Floats:
        effects, sizes = self.effects, self.instrument.T_sizes
        own = effects.shares(chunk)[:, 0] * effects.absorption.subjects * (1 + effects.halves)
        return np.asarray(own + chunk.weight * (effects.dummies(chunk) @ (1 / sizes)))

    def net(self, chunk: Transitions, errors: BellmanErrors) -> Floats:
        fitted = self.effects.dummies(chunk) @ self._fitted_effects(errors)
        return self.effects.demeaned(chunk, errors.raw(chunk) - fitted)

    def lasting(self, chunk: Transitions, errors: BellmanErrors) -> Floats:
        """Time's effects are held at their mean, but the others are a sample from a population."""
        of_time = self.effects.is_time[:, None] * self._fitted_effects(errors)
        passing = self.effects.dummies(chunk) @ of_time - self.instrument.T_mean @ of_time
        return np.asarray(errors.raw(chunk) - passing - self.net(chunk, errors))

    def shared(self, chunk: Transitions, errors: BellmanErrors, d: Floats) -> Floats:
        between = Operator(partial(self.instrument.between, chunk), NotImplemented)
        return paired(between, d, self.lasting(chunk, errors))

    def _fitted_effects(self, errors: BellmanErrors) -> Floats:
        Y, ahead, xi = self.effects_of
        of_Y = Y[:, [errors.of.reward]] * errors.rewards
        return np.asarray(of_Y + ahead @ errors.onward - xi @ errors.own)

    def _system(self, carry: float) -> System:
        S = self.G - carry * self.C.A
        if self.penalty is not None:
            return self.penalty.system(S, None)
        return DenseSystem(S, self.instrument.span, None)


def _inverse_of_groups(T_T: Floats, sizes: Floats) -> Any:
    """Invert TᵀWMT on its span. It is diagonal if one grouping is all that is absorbed."""
    if np.count_nonzero(T_T) == np.count_nonzero(own := np.diag(T_T)) > 0:
        return sparse.diags_array(1 / np.where(own > _NOTHING_LEFT * sizes, own, np.inf))
    scale = 1 / np.sqrt(sizes)
    variances, directions = np.linalg.eigh(T_T * scale * scale[:, None])
    root = scale[:, None] * directions[:, variances > _NOTHING_LEFT]
    return (root / variances[variances > _NOTHING_LEFT]) @ root.T


def _weights(chunk: Transitions) -> Floats:
    """A sampling weight is the same on all of a subject's rows, so demeaning passes it by."""
    return np.asarray(chunk.weight * np.ones(len(chunk)))[:, None]


def _absorbed(sample: Sample, pooled: Sequence[Equation], effects: Effects) -> list[Equation]:
    """Policies with the same ξ share an instrument, and all share the pass that follows.

    The behavior has a ξ of its own, and so has a policy for which a table is written out.
    """
    kinds = [(type(each.features), each.features.policy.is_stated) for each in pooled]
    examples = dict(zip(kinds, pooled, strict=True))
    shared = {kind: Instrument(sample, equation, effects) for kind, equation in examples.items()}
    pairs = [(equation, shared[kind]) for equation, kind in zip(pooled, kinds, strict=True)]
    sums = sample.total(lambda chunk: [AbsorbedEquation.sums(*pair, chunk) for pair in pairs])
    return [AbsorbedEquation(*pair, own) for pair, own in zip(pairs, sums, strict=True)]
