"""Shrinking a Q-function of doses towards one curve that is the same in every state.

As for labels, Q is the state's level, an advantage that is constant, the trends of some moderators,
and the rest. The fit is cut into those parts in turn, each orthogonal to the ones before it:

1. The state's own functions, and a parabola in each dose for each label. These are kept whole.
2. The finer shape of each dose's curve, which is shrunk by James and Stein's rule.
3. For each state variable, its products with the doses and labels. Breiman's garrote shrinks each
   from the critical value of its test, as in `moderators`.
4. All else that the basis has, again by James and Stein's rule.

A flat or noisy curve has its maximum at an end of the range, by chance. So a margin is also taken
off each candidate, which grows with its distance from the usual dose and falls as 1/√N.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import linalg, special

from rlinfer.arrays import Floats, Ints
from rlinfer.basis import Sieve, SplineBasis
from rlinfer.basis.doses.planner import DoseProfile
from rlinfer.basis.moments import ActionRows
from rlinfer.data.transitions import Transitions
from rlinfer.learners.q_learning.dose_q import DoseQFunction
from rlinfer.learners.q_learning.dose_sweeps import sieves_by_stage
from rlinfer.learners.q_learning.moderators import LEVEL, Moderator
from rlinfer.learners.q_learning.q_function import QFunction
from rlinfer.linalg.span import Span

# The margin, in standard errors of a candidate's Q.
MARGIN = 0.5
# A direction is new if the earlier ones leave more than this share of its length.
_NEW = 1e-5


@dataclass(frozen=True)
class _Part:
    """Orthonormal `directions`, of which nothing is kept below a `critical` chi-square."""

    directions: Floats
    critical: float

    def shrunk(self, theta: Floats, covariance: Floats) -> Floats:
        """Return the part of θ that lies in these directions, as much of it as is kept."""
        own = self.directions.T @ theta
        if not (self.critical and own.any()):
            return np.asarray(self.directions @ own)
        variance = np.sum(self.directions * (covariance @ self.directions)) / len(own)
        share = max(1 - float(self.critical * variance / (own @ own)), 0.0)
        return np.asarray(share * self.directions @ own)


class _StageShrinker:
    """The regression of one stage. θ is in coordinates that make the Gram matrix the identity."""

    def __init__(self, sieves: Sequence[Sieve], rows: Transitions) -> None:
        self._rows = rows
        self._here = rows.here
        self._sieves = sieves
        self._weight = rows.row_weights
        self._own = []
        for code, sieve in enumerate(sieves):
            at = np.flatnonzero(rows.action == code)
            self._own.append(ActionRows(at, sieve.columns(self._here).take(at, axis=1), at))
        self._spans = [Span.of(own.gram(rows.weight)) for own in self._own]
        self._ends = np.cumsum([span.basis.shape[1] for span in self._spans])

        self._parts = []
        so_far = np.zeros((self._ends[-1], 0))
        for directions, tests in self._directions() if len(rows) else ():
            new = _orthogonal_to(so_far, directions)
            so_far = np.hstack([so_far, new])
            self._parts.append(_Part(new, _critical(new.shape[1], tests)))

    def __call__(self, targets: Floats) -> tuple[list[Floats], float]:
        """Return each label's shrunk coefficients, and the residuals' standard deviation."""
        theta = self._regressed(targets[:, None])[:, 0]
        residuals = targets.copy()
        for own, beta in zip(self._own, self._raw(theta), strict=True):
            residuals[own.rows] -= beta @ own.here
        spare = max(len(targets) - len(theta), 1)
        squares = np.square(self._weight * residuals) * len(targets) / spare
        pairs = zip(self._own, self._spans, strict=True)
        covariance = linalg.block_diag(
            *(s.basis.T @ own.gram(squares) @ s.basis for own, s in pairs)
        )
        shrunk = sum((part.shrunk(theta, covariance) for part in self._parts), 0 * theta)
        sigma = math.sqrt(len(targets) * squares.sum()) / (self._weight.sum() or 1.0)
        return self._raw(shrunk), sigma

    def _directions(self) -> Iterator[tuple[Floats, int | None]]:
        """Yield the directions of each part in turn, and the number of tests that it is among.

        That is 0 for a part that is kept whole, and None for James and Stein's rule.
        """
        here = self._here
        doses = here.space.dose_variables
        profiles = [DoseProfile(dose, self._rows, complete=False) for dose in doses]
        lines = np.vstack([profile.line().evaluate(here) for profile in profiles])
        parabolas = [profile.curve(3).evaluate(here) for profile in profiles]
        crossed = [first * second for first, second in combinations(lines, 2)]
        yield self._of_state(), 0
        yield self._by_label(np.vstack([np.ones(len(here)), *parabolas, *crossed]).T), 0

        curves = [
            span.basis.T @ own.gram(self._rows.weight)[:, sieve.is_of_only(doses)]
            for sieve, own, span in zip(self._sieves, self._own, self._spans, strict=True)
        ]
        yield linalg.block_diag(*curves), None

        found = (Moderator.of(variable, here) for variable in here.space.variables.values())
        moderators = [moderator for moderator in found if moderator is not None]
        for moderator in moderators:
            products = moderator.columns(here).T[:, None] * np.vstack([np.ones(len(here)), lines])
            columns = products.reshape(-1, len(here)).T
            # For one label alone, the product with the constant is among the state's functions.
            yield self._by_label(columns), len(moderators)
        yield np.eye(self._ends[-1]), None

    def _of_state(self) -> Floats:
        """Return the directions of the commonest label's functions of the state, on all rows."""
        sieve = self._sieves[int(np.bincount(self._rows.action).argmax())]
        is_of_state = sieve.is_of_only(self._here.space.variables.values())
        is_of_state[0] = True
        features = sieve.columns(self._here)
        each = []
        for own, span in zip(self._own, self._spans, strict=True):
            cross = own.cross(slice(None), self._weight[own.rows], features.take(own.rows, axis=1))
            each.append(span.basis.T @ cross[:, is_of_state])
        return np.vstack(each)

    def _by_label(self, columns: Floats) -> Floats:
        """Return the directions of some columns times each label's indicator."""
        return np.asarray(linalg.block_diag(*np.split(self._regressed(columns), self._ends[:-1])))

    def _regressed(self, columns: Floats) -> Floats:
        weighted = self._weight[:, None] * columns
        pairs = zip(self._own, self._spans, strict=True)
        return np.vstack([span.basis.T @ own.totals(weighted) for own, span in pairs])

    def _raw(self, theta: Floats) -> list[Floats]:
        pairs = zip(self._spans, np.split(theta, self._ends[:-1]), strict=True)
        return [span.basis @ own for span, own in pairs]


class DoseShrinker:
    """Regresses targets on φ(x, a), with all the rows, and shrinks the result at each stage."""

    def __init__(self, basis: SplineBasis, rows: Transitions) -> None:
        stages = rows.stage
        self._stages: list[tuple[Ints, _StageShrinker]] = []
        for stage, sieves in enumerate(sieves_by_stage(basis)):
            at = np.flatnonzero(stages == stage)
            self._stages.append((at, _StageShrinker(sieves, rows.take(at))))

    def __call__(self, plain: QFunction, targets: Floats) -> QFunction:
        """Return the `plain` Q-function with the shrunk regression, and with margins."""
        assert isinstance(plain, DoseQFunction)
        model, sigmas = zip(*(shrink(targets[at]) for at, shrink in self._stages), strict=True)
        return replace(plain, models=[model], caution=[MARGIN * sigma for sigma in sigmas])


def _critical(df: int, tests: int | None) -> float:
    """Return the chi-square below which nothing of a part is kept."""
    if tests is None:
        return df
    return float(special.chdtri(df, LEVEL / tests)) if df and tests else 0.0


def _orthogonal_to(earlier: Floats, directions: Floats) -> Floats:
    """Return an orthonormal basis for what some directions add to `earlier` orthonormal ones."""
    lengths = np.linalg.norm(directions, axis=0)
    units = directions[:, lengths > 0] / lengths[lengths > 0]
    left = units - earlier @ (earlier.T @ units)
    vectors, sizes, _ = np.linalg.svd(left, full_matrices=False)
    return np.asarray(vectors[:, sizes > _NEW])
