"""The Markov check: a residual must be unrelated to all that was known before its action."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from rlinfer.arrays import Floats
from rlinfer.design import Transitions
from rlinfer.estimators.sieve import Solution

_MOST_INDICATORS = 10
_MOST_GROUPS = 3
# The first few residuals say little of a subject, so their mean is shrunk towards zero.
_PRIOR_ROWS = 10


@dataclass(frozen=True)
class Scores:
    """Σz·e for the past's summaries z, the subject's mean residual first, and its covariance.

    `pooled` is the covariance if all residuals had one variance, and `raw` its diagonal before
    allowing for the estimated β. Scores of separate blocks add up.
    """

    total: Floats
    robust: Floats
    pooled: Floats
    raw: Floats

    def p_values(self) -> tuple[float, float]:
        """Test for lasting differences between subjects; then, given those, for a memory.

        Each takes the larger of two p-values, since with rare rewards the robust covariance can
        be far too small.
        """
        tests = np.array([self._test(covariance) for covariance in (self.robust, self.pooled)])
        subject, memory = tests.max(axis=0)
        return float(subject), float(memory)

    def _test(self, covariance: Floats) -> tuple[float, float]:
        scale = 1 / np.sqrt(np.where(self.raw > 0, self.raw, np.inf))
        total, covariance = self.total * scale, covariance * scale * scale[:, None]
        subject = 1.0
        if covariance[0, 0] > 1e-8:
            subject = special.ndtr(-total[0] / np.sqrt(covariance[0, 0]))
            slope = covariance[0] / covariance[0, 0]
            total, covariance = (
                total - slope * total[0],
                covariance - np.outer(slope, covariance[0]),
            )
        variances, directions = np.linalg.eigh(covariance)
        kept = variances > 1e-6
        statistic = np.sum((total @ directions[:, kept]) ** 2 / variances[kept])
        return subject, special.chdtrc(kept.sum(), statistic) if kept.any() else 1.0


def markov_scores(solution: Solution, rows: Transitions, unit: float, clustered: bool) -> Scores:
    """Score a solution on the transitions that it was fitted to, with residuals in this `unit`."""
    chunks = list(rows.chunks())
    residuals = np.concatenate([solution.residuals(chunk) for chunk in chunks]) / unit
    residuals[np.abs(residuals) < 1e-9] = 0.0
    equation = solution.equation
    past = _past(rows, residuals, equation.features.policy.is_stated, clustered)
    pieces = zip(chunks, np.split(past, np.cumsum(list(map(len, chunks)))[:-1]), strict=True)
    d = solution.S.solve_transposed(sum(equation.D(chunk).T @ z for chunk, z in pieces))
    adjusted = past - np.vstack([equation.Z(chunk) @ d for chunk in chunks])
    influence, variance = adjusted * residuals[:, None], np.mean(np.square(residuals))
    return Scores(
        total=residuals @ adjusted,
        robust=influence.T @ influence,
        pooled=variance * adjusted.T @ adjusted,
        raw=variance * np.einsum("ij,ij->j", past, past),
    )


def _past(rows: Transitions, residuals: Floats, by_action: bool, differenced: bool) -> Floats:
    """The subject's mean residual so far; then the previous residual, state and action."""
    first = np.searchsorted(rows.subject, rows.subject)
    before = np.cumsum(residuals) - residuals
    so_far = (before - before[first]) / (np.arange(len(rows)) - first + _PRIOR_ROWS)
    space = rows.states.space
    columns = [residuals]
    for variable in space.variables.values():
        values = rows.states.values(variable)[rows.current]
        if variable.coding.kind == "labels":
            columns += [values == level for level in (variable.levels or ())[1:_MOST_INDICATORS]]
        else:
            columns.append(np.arcsinh((values - values.mean()) / (values.std() or 1.0)))
    columns += [rows.action == action for action in range(1, len(space.actions))[:_MOST_INDICATORS]]
    present = np.array(columns, dtype=float)
    present -= present.mean(axis=1, keepdims=True)
    previous = np.roll(present, 1, axis=1) * rows.follows
    if differenced:
        # Clustering allows for lasting differences, so they must not pass for a memory.
        previous = (previous - np.roll(previous, 1, axis=1)) * (
            rows.follows & np.roll(rows.follows, 1)
        )
    # The past may act in opposite ways on two actions' outcomes. The behaviour's residual holds
    # the action's own effect, though, so it cannot be split by action.
    groups = min(len(space.actions), _MOST_GROUPS) if by_action else 1
    split = [previous * (np.minimum(rows.action, groups - 1) == group) for group in range(groups)]
    return np.vstack([so_far, *split]).T
