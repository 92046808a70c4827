"""The smoothing penalty Ω, and solving S + Ω with its bias corrected."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from scipy import linalg

from rlinfer.arrays import Bools, Floats, Ints
from rlinfer.basis.automatic import ROWS_FOR_A_FUNCTION
from rlinfer.basis.components import Components
from rlinfer.basis.smoothing import Smoothing
from rlinfer.basis.variables.periods import Periods
from rlinfer.data import Sample
from rlinfer.estimators.sieve.features.protocol import Features
from rlinfer.estimators.sieve.features.splines import SplineFeatures
from rlinfer.estimators.sieve.prior import FREE, VariancePrior
from rlinfer.linalg.matrices import BlockGram, DenseSystem
from rlinfer.linalg.span import Span, inverted

# The bias is corrected with weights from a penalty so many times lighter.
LIGHTER = 5.0


@dataclass(frozen=True, eq=False)
class Penalty:
    """The penalty Ω for one policy's coefficients, of which there are `size`.

    Row a of `at` says where action a's smoothed coefficients lie. The rest were added for a
    boundary, and are not penalised.
    """

    smoothing: Smoothing
    components: Components
    prior: VariancePrior
    at: Ints
    size: int

    @classmethod
    def of_each(cls, each: Sequence[Features], sample: Sample) -> list["Penalty | None"]:
        """Return the penalties of some policies on one basis. Those with the same ξ share one."""
        examples = {features.pools_actions: features for features in each}
        found = {kind: cls.of(features, sample) for kind, features in examples.items()}
        return [found[features.pools_actions] for features in each]

    @classmethod
    def of(cls, features: Features, sample: Sample) -> "Penalty | None":
        """Return the penalty as it is before any learning, or None if nothing is smoothed."""
        smoothing = features.basis.smoothing
        if smoothing is None:
            return None
        assert isinstance(features, SplineFeatures)
        sieve = replace(features.sieves[0], added=())
        components = sample.cached(
            (Components, sieve), lambda: Components.of(sieve, sample.gather().here)
        )
        starts = np.array([slot.start for slot in features.slots[: len(features.sieves)]])
        counts = sample.summary.actions
        rows = np.bincount(features.slot_of(np.arange(len(counts))), counts).astype(int)
        free = _free(smoothing, components, rows, _in_thinnest_period(features, sample))
        at = starts[:, None] + np.arange(len(sieve))
        return cls(
            smoothing, components, VariancePrior.of(components, free), at, len(features.constant)
        )

    @cached_property
    def matrix(self) -> Floats:
        """The precision of the coefficients, with the shared parts integrated out."""
        R = self.components.inverse
        precision = self.prior.precision
        precision = precision * np.where(self.prior.free, 1.0, self.smoothing.strength)
        shared = precision[0]
        own = precision[1:]
        pulls = np.vstack(R.T * (own / np.sqrt(shared + own.sum(axis=0)))[:, None])
        smoothed = linalg.block_diag(*((R.T * own[:, None]) @ R)) - pulls @ pulls.T
        matrix = np.diag(np.full(self.size, 1 / FREE))
        matrix[np.ix_(self.at.ravel(), self.at.ravel())] = smoothed
        return matrix

    def inverse(self, S: Floats) -> Floats:
        """Return what stands for S⁻¹.

        Solving S + Ω, and then adding Σw·e with the weights of S + Ω/k, comes to this one matrix.
        It cancels the bias that is linear in Ω.
        """
        key = sha256(np.ascontiguousarray(S).data).digest()
        if key not in self._inverses:
            light = inverted(S + self.matrix / LIGHTER)
            heavy = inverted(S + self.matrix)
            self._inverses[key] = (LIGHTER * light - heavy) / (LIGHTER - 1)
        return self._inverses[key]

    @cached_property
    def _inverses(self) -> dict[bytes, Floats]:
        """Those found so far. Policies on one basis invert the same Gram matrices."""
        return {}

    def system(self, S: Floats, Pi: Any) -> "SmoothedSystem":
        """Return S with this penalty, ready to be solved."""
        return SmoothedSystem(S, self, Pi)

    def learned(self, G: BlockGram, beta: Floats, score: Floats, sigma: float) -> "Penalty":
        """Return the penalty that is learned from the regression of Y + g·V(X′) on ξ.

        At `beta` its residuals e have the standard deviation `sigma`, and Σξe is the `score`.
        """
        T = self.components.coefficients
        size = self.at.shape[1]
        blocks = np.array([block[:size, :size] for block in G.blocks])
        t = np.einsum("aij,aj->ai", blocks, beta[self.at]) + score[self.at]
        return replace(self, prior=self.prior.learned(T.T @ blocks @ T, t @ T / sigma))

    def knowing(self, features: Features, G: BlockGram) -> Features:
        """Return features that allow for any gaps in G.

        Smoothing reaches every state, but an action has no data at a level where nobody took it,
        nor for an added function that is zero on all its rows.
        """
        assert isinstance(features, SplineFeatures)
        levels = np.flatnonzero(self.components.are_levels)
        smoothed = self.at.shape[1]
        empty = [smoothed + np.flatnonzero(np.diag(block)[smoothed:] == 0) for block in G.blocks]
        spans = tuple(map(_span_of_some, G.blocks, (np.append(levels, own) for own in empty)))
        return features if all(span.is_full for span in spans) else replace(features, spans=spans)


class SmoothedSystem(DenseSystem):
    """A penalised system. `used` is its effective number of coefficients."""

    def __init__(self, S: Floats, penalty: Penalty, Pi: Any) -> None:
        self.inverse = penalty.inverse(S)
        self.Pi = Pi
        self.used = float(np.vdot(self.inverse.T, S))


def _free(smoothing: Smoothing, components: Components, rows: Ints, thinnest: Floats) -> Bools:
    """Mark the parts that are not shrunk, given each action's `rows` and its `thinnest` period's.

    A policy is chosen to exploit the actions' different slopes, so shrinking those would understate
    it. A learned penalty therefore spares every straight line that has rows enough: those that the
    actions share, an action's own, and its own in each period.
    """
    free = np.zeros((1 + len(rows), len(components.degree)), dtype=bool)
    lines = components.are_lines & ~components.by_period
    baselines = components.by_period & (components.order == 0)
    needed = ROWS_FOR_A_FUNCTION * lines.sum()
    free[0] = [smoothing.unchanging >= variables for variables in components.variables]
    free[0] |= baselines
    free[0] |= [variables in smoothing.confounding for variables in components.variables]
    if smoothing.is_learned:
        free[0] |= lines & (rows.sum() >= needed)
    if smoothing.is_learned and not smoothing.shares_means:
        free[1:] = lines & (rows >= needed)[:, None]
        free[1:] |= baselines & (thinnest >= ROWS_FOR_A_FUNCTION)[:, None]
        free[1:] |= components.are_lines & (thinnest >= needed)[:, None]
    free[1:, 0] = not smoothing.shares_means
    return free


def _in_thinnest_period(features: SplineFeatures, sample: Sample) -> Floats:
    """Return the fewest rows that each action has in a period, among those where it has any."""
    slots = len(features.sieves)
    found = (own[0] for own in features.sieves[0].products if isinstance(own[0], Periods))
    periods = next(found, None)
    if periods is None:
        return np.zeros(slots)
    rows = sample.gather()
    taken = features.slot_of(rows.action)
    counts = np.array([periods.counts(rows, taken == slot) for slot in range(slots)])
    return np.asarray(np.where(counts > 0, counts, np.inf).min(axis=1) * len(sample) / len(rows))


def _span_of_some(gram: Floats, some: Ints) -> Span:
    span = Span.of(gram[np.ix_(some, some)])
    place = np.eye(len(gram))[:, some]
    return Span(place @ span.basis, place @ span.null, place @ span.scale)
