"""Choosing the setting and the design that suit a fit, whatever the steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from rlinfer.analyses.delayed.action_columns import ActionColumns
from rlinfer.analyses.delayed.contrast import Contrast
from rlinfer.analyses.delayed.covariance import GroupedCovariance
from rlinfer.analyses.delayed.designs import Adoption, AgainstLaterActions, Design, GivenThePast
from rlinfer.analyses.delayed.history import History, Setting
from rlinfer.analyses.delayed.regression import Equations, Regression, RegressionSums
from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arrays import Floats
from rlinfer.basis import Sieve
from rlinfer.basis.automatic import ROWS_FOR_A_FUNCTION
from rlinfer.data import Sample, States, Transitions
from rlinfer.data.groupings import Grouping
from rlinfer.errors import RLInferError
from rlinfer.estimators.sieve import Effects, Lines, Panel, SieveEstimator
from rlinfer.inference.contrasts import Inference
from rlinfer.inference.estimate import Estimate, InfluenceFunction, Scores
from rlinfer.inference.sandwich import Clustered

# Adoption is staggered if at least this share of the changes of action leave one and the same.
_MIN_ADOPTIONS = 0.9
# The level at which the actions are found to follow a trait, and the most columns that are tested.
_TRAIT_LEVEL = 0.05
_TESTED_ACTIONS = 2
# With n subjects of T rows, the bias from a mean over all of them is about √(n/T³) standard errors.
_ROWS_FOR_A_CUBE_ROOT = 3
# Where the fit has no clusters and there are fewer subjects, the clusters are blocks of time.
_MIN_SUBJECTS = 5
_BLOCKS = 20
# Where adoption needs a time that the fit did not absorb, it has at most so many groups.
_MAX_TIMES = 100


def choose_setting(functions: ValueFunctions, sample: Sample, contrast: Contrast) -> Setting:
    """Take the fit's fixed effects and formula, for a `sample` of its transitions."""
    sieve = functions.evaluate.sieve
    effects = sieve.panel.effects
    fitted = functions.sample
    rows = fitted.gather()
    base = None if effects.by_arm else _action_before_adoption(rows, contrast.columns)
    setting = Setting(
        contrast=contrast,
        clock=functions.clock,
        has_terminal=fitted.summary.has_terminal,
        curves=_curves(sieve, fitted),
        lines=Lines.of(fitted),
        groupings=_groupings(effects, fitted, needs_time=base is not None),
        has_subject_effects=effects.subjects and not effects.by_arm,
        centre=float(rows.reward.mean()),
        spread=float(rows.reward.std()) or 1.0,
        base=base,
    )
    return setting.with_trend(sample)


def _curves(sieve: SieveEstimator, sample: Sample) -> Sieve:
    """Return the formula's functions of the state, with any that are needed to predict a dose."""
    # Whatever the fit's discount, the basis is sized for rows that share their rewards.
    basis = replace(sieve, panel=Panel(decay=1.0)).plain_basis(sample)
    basis = sieve.completed(basis, sample).written_out(len(sample.space.actions))
    if basis.stages or not basis.doses:
        return basis.pooled
    of_state = [
        factors
        for factors in basis.by_action[0].products
        if not any(factor.variable in basis.doses for factor in factors)
    ]
    return replace(basis.pooled, products=Sieve.of([*basis.pooled.products, *of_state]).products)


def _action_before_adoption(rows: Transitions, columns: ActionColumns) -> Floats | None:
    """Return the action that subjects leave once and for all, if nearly every change is such."""
    following = np.flatnonzero(rows.follows)
    action = rows.distinct_action
    before = action[following - 1]
    has_changed = before != action[following]
    departures = np.bincount(before[has_changed], minlength=1)
    base = departures.argmax()
    is_ever_kept = (before[~has_changed] == base).any()
    if not is_ever_kept or departures[base] < max(_MIN_ADOPTIONS * departures.sum(), 1):
        return None
    return np.asarray(columns.taken(rows.take(np.flatnonzero(action == base)[:1]))[0])


def _groupings(effects: Effects, sample: Sample, needs_time: bool) -> tuple[Grouping, ...]:
    """Put the time first, or else the grouping with the most groups."""
    groupings = list(effects.groupings)
    if needs_time and not effects.has_time:
        times = Grouping.by_time("the time", sample)
        if len(times) > _MAX_TIMES:
            times = Grouping.by_period(f"the time in {_MAX_TIMES} periods", sample, _MAX_TIMES)
        groupings.append(times)
    return tuple(sorted(groupings, key=lambda item: (not item.is_time, -len(item))))


def choose_sandwich(functions: ValueFunctions) -> Clustered:
    """Keep the fit's clusters. Without any, take the subjects, or blocks of time for a few."""
    sandwich = functions.sandwich
    if sandwich.shocks is not None:
        raise RLInferError(
            "All subjects switch action together, and seldom, so what came so many steps after a "
            "switch cannot be told from whatever else happened at that time. Delayed effects need "
            "subjects who switch at other times or never, or else many switches."
        )
    if sandwich.is_clustered or functions.sample.summary.subjects >= _MIN_SUBJECTS:
        return Clustered(sandwich.clusters)
    return Clustered(Grouping.by_period("blocks of time", functions.sample, _BLOCKS))


def choose_design(sample: Sample, setting: Setting, sandwich: Clustered) -> Design:
    """Choose how decisions are compared, from how the actions lie in the table."""
    if setting.base is not None:
        return _adoption(sample, setting)
    design = GivenThePast(setting)
    if not setting.has_subject_effects:
        return design
    if _trait_p_value(sample, design, sandwich) < _TRAIT_LEVEL:
        return _against_later_actions(sample, setting)
    return replace(design, hindsight=_hindsight(sample, design))


def _hindsight(sample: Sample, design: GivenThePast) -> float:
    """Weigh the bias that a trait could leave against the noise of removing it.

    Were a trait behind all that the action shares with the subject's level, `evidence` would be
    about the squared t statistic of that level, given the state. It is also the ratio of that
    squared bias to that variance.
    """
    by_action = _explained_level(sample, design, design.compared)
    by_state = _explained_level(sample, design, lambda history: history.state)
    evidence = len(sample) * by_action * (1 - by_state)
    return evidence / (1 + evidence)


def _against_later_actions(sample: Sample, setting: Setting) -> AgainstLaterActions:
    """Keep only the state's lines if trajectories are short, since they cannot tell its curves."""
    subjects = sample.summary.subjects
    long = _ROWS_FOR_A_CUBE_ROOT * np.cbrt(subjects)
    if len(sample) < long * subjects:
        setting = replace(setting, curves=Sieve.of([]))
    return AgainstLaterActions(setting, long)


def _adoption(sample: Sample, setting: Setting) -> Adoption:
    """Find how far adoption goes with the subjects' levels, if they have any."""
    for side in setting.contrast.sides:
        if side.reads_natural:
            raise RLInferError(
                f"Subjects adopt an action once and keep it, so the delayed effects compare "
                f"adopting with waiting, and `{side.name}` does some of each. Name the two "
                "actions by their labels."
            )
    if not setting.has_subject_effects:
        return Adoption(setting)

    def adoptions(chunk: Transitions) -> int:
        history = setting.read(chunk)
        return int(np.count_nonzero(history.may_adopt & history.has_adopted))

    # Each function of the state is told from a trait by the adoptions alone, so few bear no curves.
    if sample.total(adoptions) < ROWS_FOR_A_FUNCTION * len(setting.curves):
        setting = replace(setting, curves=Sieve.of([]))
    design = Adoption(setting)
    return replace(design, imbalance=_explained_level(sample, design, design.compared))


def _explained_level(sample: Sample, design: Design, columns: Callable[[History], Floats]) -> float:
    """Return the R² of the subject's past mean reward on some `columns`, within the cells."""

    def sums(chunk: Transitions) -> RegressionSums:
        history = design.setting.read(chunk)
        level = history.net_level
        R = np.hstack([columns(history), level])
        weight = history.weight * design.decisions(history, 0)
        return Equations(level, R, R, weight, design.cell(history)).sums(design.cells)

    regression = Regression.of(sample.total(sums))
    if not regression.kept[-1]:
        return 1.0
    return float(1 - 1 / (regression.inverse[-1, -1] * regression.moments[-1, -1]))


def _trait_p_value(sample: Sample, design: GivenThePast, sandwich: Clustered) -> float:
    """Test whether a subject's earlier rows predict its action, beyond what may drive it."""
    propensity = _Propensity(design)
    sums = sample.total(lambda chunk: propensity.equations(chunk).sums(design.cells))
    regression = Regression.of(sums)

    size, outcomes = regression.coefficients.shape
    first = size - 2 - len(design.setting.contrast.columns)
    propensity = replace(propensity, regression=regression, first=first)
    traits = [column for column in range(first, first + 2 + outcomes) if regression.kept[column]]
    if not traits:
        return 1.0
    estimates = [
        Estimate(regression.coefficients[at], (InfluenceFunction(_Slope(propensity, *at)),))
        for at in product(traits, range(outcomes))
    ]
    inference = Inference(
        names=tuple(map(str, range(len(estimates)))),
        columns=np.arange(len(estimates))[None],
        values=np.array([estimate.value for estimate in estimates]),
        covariance=GroupedCovariance.of(estimates, estimates, sample, sandwich, unit=1.0),
    )
    # Each has its own degrees of freedom, so Bonferroni's bound serves better than one F test.
    return len(estimates) * min(inference.test(row).p_value for row in np.eye(len(estimates)))


@dataclass(frozen=True, eq=False)
class _Propensity:
    """The `regression` of the action on what may drive it, and from `first` on the traits."""

    design: GivenThePast
    regression: Regression | None = None
    first: int = 0

    def equations(self, chunk: Transitions) -> Equations:
        history = self.design.setting.read(chunk)
        controls = self.design.controls(history, np.ones((len(chunk), 1)))
        R = np.hstack([controls, history.past_trend, history.traits])
        weight = history.weight * self.design.decisions(history, 0)
        actions = history.action[:, :_TESTED_ACTIONS]
        return Equations(actions, R, R, weight, self.design.cell(history))

    def parts(self, chunk: Transitions) -> tuple[Floats, Floats, Floats]:
        """Return the rows' weights in each trait's slope, their leverage, and their residuals."""
        assert self.regression is not None
        rows = self.equations(chunk)
        weights = self.regression.weights(rows, np.eye(len(self.regression.kept))[self.first :])
        leverage = self.regression.leverage(rows, rows.weight > 0)
        return weights, leverage, self.regression.residuals(rows)


@dataclass(frozen=True)
class _Slope:
    """The influence function of one `column`'s coefficient, for one `outcome`."""

    propensity: _Propensity
    column: int
    outcome: int

    def scores(self, chunk: Transitions) -> Scores:
        weights, leverage, residuals = chunk.cached(
            self.propensity, lambda: self.propensity.parts(chunk)
        )
        weight = weights[:, [self.column - self.propensity.first]]
        return Scores(weight * residuals[:, [self.outcome]], weight, leverage=leverage.view)

    def deviations(self, starts: States) -> Floats:
        return np.zeros(len(starts))
