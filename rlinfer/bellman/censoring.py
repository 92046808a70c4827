"""Censored transitions: those that went on to a next state which was not observed.

Dropping them selects on the outcome: where a process can end, it keeps the last rows that had a
terminal event and loses those that did not. So they are kept, and what lies ahead of each is
predicted from the observed rows with a like state, action and reward. That assumes censoring at
random, given those three. See "Censored next states" in docs/methods.md.

The prediction is one least-squares fit, `NextStateRegression`. What it predicts depends on what is
known of V, which gives three cases:

- `ImputedFeatures`, for the sieve. V is linear in the features of X′, so those are predicted once,
  from sums over chunks, before any coefficient is known.
- `ImputedValues`, for DRL and AIPW. V is of any kind, so its values are predicted afresh for each
  V, in memory. A model of censoring can then correct a wrong regression.
- `with_donors`, for the learners and for regressors. A maximum over actions, or a forest, is not
  linear in the features, and needs an actual state. So the nearest observed row lends its own.
  That adds noise and has no influence function, which will do where no standard error is needed.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from rlinfer.arrays import Array, Floats, Ints
from rlinfer.bellman.predictors import Predictors, by_stage, known_rewards
from rlinfer.data import Sample, Transitions, add_up
from rlinfer.data.transitions import by_chunk, pieces
from rlinfer.linalg.blocks import Block, Blocks, products_with
from rlinfer.linalg.matrices import Matrix, Operator

# A predictor of which ξ leaves less than this share of its squared range is left out.
_NOTHING_LEFT = 1e-10
# Past this many cells times pairs, a slope on E would fill the sparse system, and is left out.
_MAX_FILLED = 20_000_000
# A donor's distance, in standard deviations of a state variable: a level must match, and chance
# breaks the ties.
_LEVEL = 100.0
_REWARD = 0.5
_CHANCE = 0.1
# In more dimensions a k-d tree visits nearly every point, and a matrix product is far quicker.
_MAX_DIMENSIONS_OF_A_TREE = 15


class RegressionBasis(Protocol):
    """A basis in the state and the action, on which to regress."""

    def xi(self, chunk: Transitions) -> Matrix:
        """Return the matrix with ξ for each transition as a row."""

    def gram(self, chunk: Transitions, weight: Floats | float) -> Matrix:
        """Return Σ weight·ξξᵀ."""


class LinearValues(RegressionBasis, Protocol):
    """A basis, with features F(x) in which V is linear. F's last entry marks having no data."""

    @property
    def xi_key(self) -> Hashable:
        """What is equal for all the features that have this ξ."""

    def F_next(self, chunk: Transitions) -> Matrix:
        """Return the matrix with F(X′) for each transition as a row, or zeros if there is none."""

    def cross(self, chunk: Transitions, weight: Floats) -> Matrix:
        """Return Σ weight·ξF(X′)ᵀ."""


class NextStateRegression:
    """Least squares on ξ and a few predictors E, over the rows whose next state was observed.

    Any target T is fitted as ξᵀM + ẼᵀΛ. The *remainder* Ẽ = E − ξᵀK is what ξ leaves of E, so that
    M and Λ are found apart, and M keeps the sparsity of ξ.

    E has the constant first. Its remainder is zero wherever the observed rows cover ξ, and
    elsewhere marks a row of which they say nothing. Its slope is left at zero, for each case to
    say what such a row gets.

    Parameters
    ----------
    xi_inverse : matrix of shape (p, p)
        The inverse of Σξξᵀ, on its span or with a penalty.
    xi_E, E_E : arrays of shapes (p, q) and (q, q)
        ΣξEᵀ and ΣEEᵀ.
    has_slopes : bool
        Whether E counts, or ξ alone.
    """

    def __init__(
        self, xi_inverse: Matrix, xi_E: Floats, E_E: Floats, has_slopes: bool = True
    ) -> None:
        self.xi_inverse = xi_inverse
        self.K = xi_inverse @ xi_E
        variances, directions = np.linalg.eigh((E_E - xi_E.T @ self.K)[1:, 1:])
        kept = (variances > _NOTHING_LEFT * E_E[0, 0]) & has_slopes
        inverse = (directions[:, kept] / variances[kept]) @ directions.T[kept]
        self.remainder_inverse = np.pad(inverse, (1, 0))

    def remainder(self, xi: Matrix, E: Floats) -> Floats:
        """Return Ẽ for some rows."""
        return np.asarray(E - xi @ self.K)

    def coefficients(self, xi_T: Matrix, remainder_T: Floats) -> tuple[Matrix, Floats]:
        """Return M and Λ for some targets T, given ΣξTᵀ and ΣẼTᵀ."""
        return self.xi_inverse @ xi_T, self.remainder_inverse @ remainder_T


# The first case: V is linear in the features of the next state.


@dataclass(frozen=True)
class Exposure:
    """Σ g·ξZᵀ and Σ g·ẼZᵀ over the censored rows: how far estimates lean on the regression."""

    xi: Matrix
    remainder: Floats


@dataclass(frozen=True, eq=False)
class ScaledPredictors:
    """How the `predictors` E are standardised. `gamma` is the censored rows' largest discount."""

    predictors: Predictors
    center: Floats
    spread: Floats
    gamma: float

    @classmethod
    def of(cls, sample: Sample, predictors: Predictors) -> "ScaledPredictors | None":
        """Return those of a sample, unless it has nothing to impute."""
        if not (sample.summary.censored and sample.summary.discount):
            return None
        return sample.cached(predictors, partial(cls._of, sample, predictors))

    @classmethod
    def _of(cls, sample: Sample, predictors: Predictors) -> "ScaledPredictors":
        some = predictors(sample.gather())
        spread = np.ptp(some, axis=0)
        spread[spread == 0] = np.inf
        gamma = max(sample.parts.collect(_censored_gamma))
        return cls(predictors, some.mean(axis=0), spread, gamma)

    def standardised(self, chunk: Transitions) -> Floats:
        """Return (1, E) for each transition."""

        def compute() -> Floats:
            E = np.ones((len(chunk), 1 + len(self.center)), order="F")
            E[:, 1:] = (self.predictors(chunk) - self.center) / self.spread
            return E

        return chunk.cached(self, compute)

    def stretch(self, chunk: Transitions) -> Floats:
        """Return each step's discount over `gamma`, as a column or as one number for all.

        A censored step's length is unknown too, so the regression takes in the discount.
        """
        return np.reshape(chunk.gamma / self.gamma if self.gamma else 1.0, (-1, 1))


@dataclass(frozen=True)
class CensoringSums:
    """The regression's moments over the observed rows, and two over the censored ones.

    Here E has the constant first. The censored rows are weighted by their discount.
    """

    xi_xi: Matrix
    xi_F: Matrix
    xi_E: Floats
    E_E: Floats
    E_F: Floats
    censored_xi_xi: Matrix
    censored_xi_E: Floats

    @classmethod
    def of_each(
        cls, each: Sequence[LinearValues], scaling: ScaledPredictors, chunk: Transitions
    ) -> list["CensoringSums"]:
        """Sum over one chunk for each policy's features, which share what they have in common."""
        if not each:
            return []
        E = scaling.standardised(chunk)
        stretch = scaling.stretch(chunk)
        observed = chunk.weight * chunk.has_next
        censored = chunk.weight * chunk.discount * chunk.censored
        observed_E = np.ascontiguousarray(observed[:, None] * E)
        rows = _censored_rows(chunk)
        censored_E = censored[rows, None] * E[rows]

        distinct = {features.xi_key: features for features in each}
        of_xi = {
            key: {
                "xi_xi": observed_gram(features, chunk),
                "xi_E": features.xi(chunk).T @ observed_E,
                "E_E": E.T @ observed_E,
                "censored_xi_xi": features.gram(chunk, censored),
                "censored_xi_E": _censored_xi(features, chunk).T @ censored_E,
            }
            for key, features in distinct.items()
        }
        ahead = [features.F_next(chunk) for features in each]
        sums = []
        for features, F_E in zip(each, products_with(ahead, stretch * observed_E), strict=True):
            xi_F = features.cross(chunk, observed * stretch[:, 0])
            sums.append(cls(xi_F=xi_F, E_F=F_E.T, **of_xi[features.xi_key]))
        return sums


def observed_gram(features: LinearValues, chunk: Transitions) -> Matrix:
    """Return Σ weight·ξξᵀ over the rows whose next state was observed."""
    gram = partial(features.gram, chunk, chunk.weight * chunk.has_next)
    return chunk.cached((features.xi_key, "observed"), gram)


class ImputedFeatures:
    """The regression F̂ = ξᵀM + ẼᵀΛ of the next state's features, for one policy.

    Λ is `slopes`, and `A` is what the censored rows add to the cross moment Σ ξ·g·F(X′)ᵀ. A row
    that the observed ones do not cover goes to F's last entry, and so counts against the support.
    Where a basis is smoothed, the `penalised_inverse` turns Σξξᵀ into what stands for its inverse.
    """

    def __init__(
        self,
        features: LinearValues,
        scaling: ScaledPredictors,
        sums: CensoringSums,
        penalised_inverse: Callable[[Floats], Floats] | None,
    ) -> None:
        self.features = features
        self._scaling = scaling

        # Regress F(X′) on ξ and E.
        G = sums.xi_xi
        inverse = G.pseudo_inverse if penalised_inverse is None else penalised_inverse(G.matrix)
        is_table = sparse.issparse(inverse)
        would_fill = is_table and np.prod(sums.xi_F.shape, dtype=float) > _MAX_FILLED
        self.regression = NextStateRegression(inverse, sums.xi_E, sums.E_E, not would_fill)
        K = self.regression.K
        remainder_F = sums.E_F - (sums.xi_F.T @ K).T
        self.M, self.slopes = self.regression.coefficients(sums.xi_F, remainder_F)
        self.slopes[0, -1] = 1.0

        # Add up the fitted values over the censored rows.
        G_censored = sums.censored_xi_xi.matrix
        xi_remainder = sums.censored_xi_E - G_censored @ K
        xi_remainder[np.abs(xi_remainder) <= 1e-9 * np.abs(sums.censored_xi_E).max()] = 0.0
        self.exposure = Exposure(G_censored, xi_remainder.T)
        as_A = sparse.csr_array if is_table else np.asarray
        self.A = G_censored @ self.M + as_A(xi_remainder) @ as_A(self.slopes)

    def censored(self, chunk: Transitions) -> Blocks:
        """Return g·F̂ on the censored rows, and zeros on the others."""
        rows, xi, remainder = self._of_censored(chunk)
        fitted = Operator(
            times=lambda v: xi @ (self.M @ v) + remainder @ (self.slopes @ v),
            transposed_times=lambda z: self.M.T @ (xi.T @ z) + self.slopes.T @ (remainder.T @ z),
        )
        width = self.slopes.shape[1]
        block = Block(rows, slice(0, width), fitted.T, chunk.discount[rows])
        return Blocks([block] if len(rows) else [], (len(chunk), width), are_apart=True)

    def exposed(self, chunk: Transitions) -> Blocks:
        """Return g·(ξ, Ẽ) on the censored rows. Times an instrument, it is the `Exposure`."""
        rows, xi, remainder = self._of_censored(chunk)
        written = Blocks.of(xi, (len(rows), len(self.regression.K))).written()
        values = np.hstack([written, remainder]).T * chunk.discount[rows]
        block = Block(rows, slice(0, len(values)), values)
        return Blocks([block] if len(rows) else [], (len(chunk), len(values)))

    def pull(self, chunk: Transitions, exposure: Exposure) -> Operator:
        """Return what turns a representer into the weight that imputing gives each observed row."""

        def times(d: Floats) -> Floats:
            M, slopes = self.regression.coefficients(exposure.xi @ d, exposure.remainder @ d)
            return self._at(chunk, M, slopes)

        return Operator(times, NotImplemented)

    def surprise(self, chunk: Transitions, v: Floats) -> Floats:
        """Return the regression's residuals for the columns V = Fᵀv, on the observed rows."""
        values = self._scaling.stretch(chunk) * (self.features.F_next(chunk) @ v)
        residuals = values - self._at(chunk, self.M @ v, self.slopes @ v)
        return np.asarray((chunk.weight * chunk.has_next)[:, None] * residuals)

    def _of_censored(self, chunk: Transitions) -> tuple[Ints, Matrix, Floats]:
        """Return the positions of the censored rows that have a future, and their ξ and Ẽ."""

        def compute() -> tuple[Ints, Matrix, Floats]:
            rows = _censored_rows(chunk)
            xi = _censored_xi(self.features, chunk)
            return rows, xi, self.regression.remainder(xi, self._scaling.standardised(chunk)[rows])

        return chunk.cached((self, "censored"), compute)

    def _at(self, chunk: Transitions, M: Floats, slopes: Floats) -> Floats:
        """Return ξᵀM + ẼᵀΛ for each transition, without writing out the remainder."""
        of_xi = self.features.xi(chunk) @ (M - self.regression.K @ slopes)
        return np.asarray(of_xi + self._scaling.standardised(chunk) @ slopes)


def _censored_rows(chunk: Transitions) -> Ints:
    return chunk.cached("censored", lambda: np.flatnonzero(chunk.censored * chunk.discount))


def _censored_xi(features: LinearValues, chunk: Transitions) -> Matrix:
    rows = _censored_rows(chunk)
    return chunk.cached((features.xi_key, "censored"), lambda: features.xi(chunk)[rows])


def _censored_gamma(part: Transitions) -> float:
    return float(np.max(part.gamma * part.censored, initial=0))


# The second case: V is of any kind, and is known by its values.


class NextValues:
    """What lies ahead of some rows, where no next state is censored.

    `values` are those of V at all the rows' states, and `w` has a weight for each row. Both have a
    column for each step of the horizon.
    """

    def __init__(self, rows: Transitions) -> None:
        self.rows = rows
        self.g = rows.discount[:, None]
        self.observed = 1.0 * rows.has_next[:, None]

    @staticmethod
    def of(
        rows: Transitions, regressors: Callable[[], RegressionBasis], chances: Floats | float = 1.0
    ) -> "NextValues":
        """Return `ImputedValues` if a censored row has a future. Only then are regressors made."""
        if np.any(rows.censored * rows.discount):
            return ImputedValues(rows, regressors(), chances)
        return NextValues(rows)

    def ahead(self, values: Floats) -> Floats:
        """Return g·V(X′) for each row."""
        return np.asarray(self.g * values[self.rows.following])

    def onward(self, w: Floats) -> Floats:
        """Return the weight that Σ w·ahead puts on each observed V(X′)."""
        return w * self.g * self.observed

    def influence(self, w: Floats, values: Floats) -> Floats:
        """Return the influence that each row has on Σ w·ahead by standing in for censored ones."""
        return np.zeros(len(w))


class ImputedValues(NextValues):
    """What lies ahead of some rows, with the regression of g·V(X′) in place of a censored one's.

    A row that the observed ones do not cover gets their mean. An observed row's *surprise*, its own
    g·V(X′) less the regression's, is weighted by one over its chance of being observed. That makes
    up for the censored rows' surprises, should the regression be wrong.

    Parameters
    ----------
    rows : Transitions
        All the transitions, in memory, with any sampling weights.
    regressors : RegressionBasis
        The basis ξ. The predictors E are the rewards.
    chances : array of shape (rows,), or float
        Each next state's chance of being observed, or 1 if censoring is not modelled.
    """

    def __init__(
        self, rows: Transitions, regressors: RegressionBasis, chances: Floats | float
    ) -> None:
        super().__init__(rows)
        self.inverse_chances = np.reshape(np.logical_not(rows.censored) / chances, (-1, 1))
        self._xi = regressors.xi
        # The weight of each row in the regression, and its share of them all.
        self._weight = self.observed * np.reshape(rows.weight, (-1, 1))
        self._shares = self._weight[:, 0] / (self._weight.sum() or 1.0)

        rewards = known_rewards(rows)
        spread = np.ptp(rewards, axis=0)
        rewards = (rewards - self._shares @ rewards) / np.where(spread > 0, spread, 1.0)
        E = np.column_stack([np.ones(len(rows)), by_stage(rows, rewards)])
        gram = add_up(regressors.gram(*piece) for piece in pieces(rows, self._weight[:, 0]))
        weighted = self._weight * E
        regression = NextStateRegression(gram.pseudo_inverse, self._xi_T(weighted), E.T @ weighted)
        self._regression = regression
        self._remainder = np.vstack(
            [regression.remainder(self._xi(chunk), own) for chunk, own in pieces(rows, E)]
        )

    def ahead(self, values: Floats) -> Floats:
        """Return the regression's g·V(X′), plus each observed row's weighted surprise."""
        plain = super().ahead(values)
        return np.asarray(plain + (self.inverse_chances - 1) * (plain - self._fitted(plain)))

    def surprises(self, values: Floats) -> Floats:
        """Return the part of `ahead` that is weighted by one over the chance of being observed."""
        plain = super().ahead(values)
        return np.asarray(self.observed * self.inverse_chances * (plain - self._fitted(plain)))

    def onward(self, w: Floats) -> Floats:
        """Return the weight on each observed V(X′), directly and through the regression."""
        return super().onward(w * self.inverse_chances + self._pull(w))

    def influence(self, w: Floats, values: Floats) -> Floats:
        """Return each observed row's surprise, times its weight through the regression."""
        plain = super().ahead(values)
        return np.asarray((self._pull(w) * (plain - self._fitted(plain))).sum(axis=1))

    def _fitted(self, targets: Floats) -> Floats:
        mean = self._shares @ targets
        return np.asarray(mean + self._projected(self._weight * (targets - mean)))

    def _pull(self, w: Floats) -> Floats:
        """Return the weights on the observed rows' targets in the fitted part of Σ w·ahead."""
        imputed = w * (1 - self.inverse_chances)
        pull = self._weight * self._projected(imputed)
        return np.asarray(pull + np.outer(self._shares, (imputed - pull).sum(axis=0)))

    def _projected(self, z: Floats) -> Floats:
        """Return X(XᵀWX)⁻¹Xᵀz, where X holds ξ and Ẽ, and W is the regression's weight."""
        M, slopes = self._regression.coefficients(self._xi_T(z), self._remainder.T @ z)
        return by_chunk(self.rows, lambda chunk: self._xi(chunk) @ M) + self._remainder @ slopes

    def _xi_T(self, z: Floats) -> Floats:
        total: Floats = add_up(self._xi(chunk).T @ own for chunk, own in pieces(self.rows, z))
        return total


# The third case: only an actual next state will do.


def with_donors(rows: Transitions, seed: int) -> Transitions:
    """Lend each censored row the next state of the nearest observed row with the same action.

    The distance is in the state, any doses and the reward, and `seed` breaks the ties.
    """
    if not np.any(rows.censored):
        return rows
    points = _points(rows, seed)
    censored = np.flatnonzero(rows.censored)
    lent = rows.following[censored]
    observed = np.flatnonzero(rows.has_next)
    if len(observed):
        lent = rows.following[observed[_nearest(points[observed], points[censored])]]

    # A lent state is copied to just after its row's own, so that a chunk's states lie together.
    following = rows.following.astype(np.intp)
    following[censored] = len(rows.states) + np.arange(len(censored))
    positions, needed = pd.factorize(np.column_stack([rows.current, following]).ravel())
    states = rows.states.take(np.append(np.arange(len(rows.states)), lent)[needed])
    current, following = positions.reshape(-1, 2).T.copy()
    fields: dict[str, Any] = rows.by_row() | {"censored": False}
    return Transitions(states, current, following, rows.ids, **fields)


def _nearest(among: Floats, points: Floats) -> Ints:
    """Return the position of each point's nearest neighbour."""
    if among.shape[1] > _MAX_DIMENSIONS_OF_A_TREE:
        from sklearn.metrics import pairwise_distances_argmin

        centre = among.mean(axis=0)
        return np.asarray(pairwise_distances_argmin(points - centre, among - centre))
    from scipy.spatial import KDTree

    # A tree that is searched so few times is not worth balancing.
    tree = KDTree(among, leafsize=64, compact_nodes=False, balanced_tree=False)
    return np.asarray(tree.query(points)[1])


def _points(rows: Transitions, seed: int) -> Floats:
    """Return the coordinates, of shape (rows, dimensions), in which a donor is nearest."""
    here = rows.here
    variables = rows.states.space.variables.values()
    columns = [(rows.reward, _REWARD), (_by_first_use(rows.action), _LEVEL)]
    columns += [(dose, 1.0) for dose in rows.doses.T]
    for variable in variables:
        values = here.values(variable)
        if variable.coding.kind == "labels":
            values = _by_first_use(values)
        columns.append((values, 1.0 if variable.levels is None else _LEVEL))
    columns.append((np.random.default_rng(seed).random(len(rows)), _CHANCE))
    return np.column_stack([scale * x / (x.std() or 1.0) for x, scale in columns])


def _by_first_use(codes: Array) -> Array:
    """Recode labels, so that which of them are neighbours does not depend on their spelling."""
    return np.asarray(pd.factorize(codes)[0])
