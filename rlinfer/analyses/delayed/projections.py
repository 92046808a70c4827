"""A design's regression at each step, and the two mean rewards that follow from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rlinfer.analyses.delayed.designs import Design
from rlinfer.analyses.delayed.follow_up import Followed, FollowUp
from rlinfer.analyses.delayed.history import History
from rlinfer.analyses.delayed.levels import LevelColumns
from rlinfer.analyses.delayed.regression import (
    Equations,
    Regression,
    RegressionSums,
    cell_indicators,
)
from rlinfer.arrays import Bools, Floats
from rlinfer.basis.automatic import ROWS_FOR_A_FUNCTION
from rlinfer.data import Sample, States, Transitions
from rlinfer.inference.estimate import Estimate, InfluenceFunction, Scores
from rlinfer.linalg.interactions import products

_ROUNDING = 1e-9
# A step needs so many rows beyond its coefficients and cells, or nothing is left to show the noise.
_MIN_SPARE_ROWS = 1
# Among so many decisions, only those with such a weight in the effect get their full leverage.
_MANY_DECISIONS = 20_000
_HEAVY = 1e-3


@dataclass(frozen=True, eq=False)
class Forecasts:
    """For some steps, the `slopes` of a later reward on the past, and last on the action."""

    design: Design
    slopes: Mapping[int, Floats]

    @classmethod
    def fit(
        cls, sample: Sample, design: Design, follow_up: FollowUp, steps: Sequence[int]
    ) -> "Forecasts":
        """Fit each by least squares, on all the rows whose rewards no adoption has moved."""

        def sums(chunk: Transitions) -> list[RegressionSums]:
            history = design.setting.read(chunk)
            offset, columns = design.predictors(history)
            R = np.hstack([columns, history.action])
            is_fitted = history.has_past & ~history.has_adopted
            found = []
            for step in steps:
                followed = follow_up.to(history, step)
                Y = (_later_reward(history, followed) - offset)[:, None]
                rows = Equations(Y, R, R, followed.weight * is_fitted, history.time)
                found.append(rows.sums(design.setting.times))
            return found

        slopes = [Regression.of(each).coefficients[:, 0] for each in sample.total(sums)]
        return cls(design, dict(zip(steps, slopes, strict=True)))

    def from_the_past(self, history: History, step: int) -> Floats:
        """Return what each row's past says of the reward so many steps on, but for the time."""
        offset, columns = history.rows.cached(self, lambda: self.design.predictors(history))
        return np.asarray(offset + columns @ self.slopes[step][: columns.shape[1]])

    def surprises(self, history: History) -> Floats:
        """Return each reward, less what its own state, action and past predicted of it."""
        of_action = history.action @ self.slopes[0][-history.action.shape[1] :]
        return np.asarray(history.reward - self.from_the_past(history, 0) - of_action)


@dataclass(frozen=True)
class _Rows:
    """A chunk's part in one step.

    Attributes
    ----------
    equations : Equations
        Its rows, of which only the decisions have weight. The outcomes are the reward, and any one
        column of the action.
    share, reward : arrays
        Each decision's weight in the average, and its later reward.
    changes : list of two arrays
        What each side would add to the regressors that are the action's.
    levels : LevelColumns, optional
        As in the design's `Columns`.
    """

    equations: Equations
    share: Floats
    reward: Floats
    changes: list[Floats]
    levels: LevelColumns | None


@dataclass(frozen=True, eq=False)
class Projection:
    """The regression of the reward at one `step`, on the decisions in a `group` of states.

    `counted` finds the cells that hold a comparison, and whether the comparisons are so many that
    the regression `has_room` for an effect that varies with the state.
    """

    design: Design
    follow_up: FollowUp
    forecasts: Forecasts
    step: int
    group: Callable[[Transitions], Bools] | None = None
    has_comparison: Bools | None = None
    has_room: bool = False

    def decisions(self, history: History) -> tuple[Bools, Followed]:
        """Mark the decisions that count, and say where all the rows lead."""
        followed = self.follow_up.to(history, self.step)
        counts = self.design.decisions(history, self.step) & (followed.weight > 0)
        if self.group is not None:
            counts &= self.group(history.rows)
        if self.has_comparison is not None:
            counts &= self.has_comparison[self.design.cell(history)]
        return counts, followed

    def tally(self, history: History) -> Floats:
        """Return each cell's number of decisions, and its sums and squares of what is compared."""
        at = np.flatnonzero(self.decisions(history)[0])
        compared = self.design.compared(history)[at]
        in_cell = cell_indicators(
            self.design.cell(history)[at], np.ones(len(at)), self.design.cells
        )
        return np.asarray(in_cell @ np.column_stack([np.ones(len(at)), compared, compared**2]))

    def counted(self, tally: Floats) -> "Projection":
        """Return it with what the whole sample's `tally` shows."""
        sums, squares = np.hsplit(tally[:, 1:], 2)
        variation = squares - sums**2 / np.maximum(tally[:, :1], 1)
        has_comparison = np.asarray((variation > _ROUNDING * squares).any(axis=1))
        lines = len(self.design.setting.lines.names)
        has_room = variation.sum(axis=0).min() >= ROWS_FOR_A_FUNCTION * lines
        return replace(self, has_comparison=has_comparison, has_room=bool(has_room))

    def rows(self, history: History) -> _Rows:
        """Return a chunk's rows of the regression."""
        design = self.design
        counts, followed = self.decisions(history)
        reward = _later_reward(history, followed)
        columns = design.columns(history, self.step, self.has_room)
        outcomes = [reward]
        if self.step < 0:
            outcomes = [self.forecasts.surprises(history)[followed.row]]
        elif design.subtracts_forecast:
            outcomes = [reward - self.forecasts.from_the_past(history, self.step)]
        elif columns.levels is not None:
            outcomes = [reward - history.net_level[:, 0]]
        if history.action.shape[1] == 1:
            outcomes.append(history.action[followed.row, 0] * ~followed.has_ended)

        weight = followed.weight * counts
        Y = np.column_stack(outcomes)
        baseline = design.baseline(history)
        return _Rows(
            equations=Equations(Y, columns.R, columns.Z, weight, design.cell(history), baseline),
            share=weight * design.averaged(history),
            reward=reward,
            changes=[products(columns.moderators, own - history.action) for own in history.chosen],
            levels=columns.levels,
        )


@dataclass(frozen=True)
class _Sums:
    """A regression's sums, and those of the fields of `_Rows` over the decisions."""

    regression: RegressionSums
    decisions: int
    share: float
    reward: float
    changes: Floats
    levels: LevelColumns | None


@dataclass(frozen=True, eq=False)
class Solved:
    """A solved projection.

    Attributes
    ----------
    decisions : int
        The number of decisions that were compared.
    share, reward : float
        The total weight of the average, and the mean later reward, standardised.
    changes : array of shape (2, p)
        The mean of what each side adds to the regressors.
    first : int
        The first of the regressors that are the action's.
    """

    projection: Projection
    regression: Regression
    decisions: int
    share: float
    reward: float
    changes: Floats
    first: int

    @classmethod
    def of(cls, projection: Projection, sums: _Sums) -> "Solved | None":
        """Solve it, or return None if its decisions cannot tell the two sides apart."""
        if not sums.share > 0:
            return None
        regression = Regression.of(sums.regression)
        first = len(regression.kept) - sums.changes.shape[1]
        changes = np.pad(sums.changes / sums.share, ((0, 0), (first, 0)))
        # An effect may fail to vary with one of the state's lines, but not with the contrast.
        contrast = projection.design.setting.contrast
        needed = slice(first, first + len(contrast.columns) * (1 + len(contrast.varying)))
        if regression.unidentified(changes[0] - changes[1])[needed].any():
            return None
        fitted = regression.kept.sum() + np.isfinite(regression.cell_weight).sum()
        if sums.decisions - fitted < _MIN_SPARE_ROWS:
            return None
        if sums.levels is not None:
            weight = projection.design.penalty(sums.decisions)
            regression = sums.levels.penalised(regression, sums.regression, weight)
        reward = sums.reward / sums.share
        return cls(projection, regression, sums.decisions, sums.share, reward, changes, first)

    @property
    def estimates(self) -> list[Estimate]:
        """The mean reward at the step, had each side made the decision."""
        setting = self.projection.design.setting
        values = setting.centre + setting.spread * self._means
        return [
            Estimate(float(value), (InfluenceFunction(_Side(self, side)),))
            for side, value in enumerate(values)
        ]

    @property
    def on_the_action(self) -> float:
        """The effect on the action at that step, as a share of the sides' difference in it.

        It is NaN unless the action is one column, in which they differ alike in all states.
        """
        contrast = self.projection.design.setting.contrast
        if len(contrast.columns) > 1 or len(contrast.varying) or self.projection.step < 0:
            return np.nan
        difference = self.changes[0] - self.changes[1]
        return float(difference @ self.regression.coefficients[:, 1] / difference[self.first])

    def scores(self, chunk: Transitions) -> list[Scores]:
        """Return the influence of each decision on each side's mean."""
        setting = self.projection.design.setting
        rows = self.projection.rows(setting.read(chunk))
        beta = self.regression.coefficients[:, 0]
        residual = self.regression.residuals(rows.equations)[:, 0]
        in_effects = self.regression.weights(rows.equations, self.changes).T
        counts = rows.equations.weight > 0
        if self.decisions > _MANY_DECISIONS:
            counts &= np.abs(in_effects[0] - in_effects[1]) > _HEAVY * self._size
        leverage = self.regression.leverage(rows.equations, counts)
        share = rows.share / self.share

        found = []
        for mean, in_effect, changes in zip(self._means, in_effects, rows.changes, strict=True):
            own = rows.reward + changes @ beta[self.first :]
            influence = setting.spread * (in_effect * residual + share * (own - mean))
            found.append(
                Scores(influence[:, None], (in_effect + share)[:, None], None, leverage.view)
            )
        return found

    @property
    def _size(self) -> float:
        """How far apart the sides are, which is 1 for two labels."""
        return float(np.abs(self.changes[0] - self.changes[1]).max())

    @property
    def _means(self) -> Floats:
        return np.asarray(self.reward + self.changes @ self.regression.coefficients[:, 0])


@dataclass(frozen=True)
class _Side:
    """The influence function of one side's mean."""

    solved: Solved
    side: int

    def scores(self, chunk: Transitions) -> Scores:
        return chunk.cached(self.solved, lambda: self.solved.scores(chunk))[self.side]

    def deviations(self, starts: States) -> Floats:
        return np.zeros(len(starts))


def counted(sample: Sample, projections: Sequence[Projection]) -> list[Projection]:
    """Make the pass that finds which cells of each projection hold a comparison."""
    setting = projections[0].design.setting

    def tallies(chunk: Transitions) -> list[Floats]:
        history = setting.read(chunk)
        return [projection.tally(history) for projection in projections]

    return list(map(Projection.counted, projections, sample.total(tallies)))


def solved(sample: Sample, projections: Sequence[Projection]) -> list[Solved | None]:
    """Make the pass for the sums of all the projections, which have been counted."""
    return list(map(Solved.of, projections, sample.total(partial(_sums, projections))))


def _sums(projections: Sequence[Projection], chunk: Transitions) -> list[_Sums]:
    history = projections[0].design.setting.read(chunk)
    found: list[_Sums] = []
    last = None
    for projection in projections:
        rows = projection.rows(history)
        equations = rows.equations
        cells = projection.design.cells
        columns = None
        if last is not None and last.Z is equations.Z:
            columns = equations.column_sums_after(last.weight, found[-1].regression.columns, cells)
        last = equations
        sums = _Sums(
            regression=equations.sums(cells, columns),
            decisions=int(np.count_nonzero(equations.weight)),
            share=float(rows.share.sum()),
            reward=float(rows.share @ rows.reward),
            changes=np.array([rows.share @ changes for changes in rows.changes]),
            levels=rows.levels,
        )
        found.append(sums)
    return found


def _later_reward(history: History, followed: Followed) -> Floats:
    """Return the standardised reward that each row leads to. It is 0 after a terminal event."""
    zero = -history.setting.centre / history.setting.spread
    return np.where(followed.has_ended, zero, history.reward[followed.row])
