"""From a fit to its delayed effects: read the call, choose a design, solve, and infer."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from rlinfer import limits
from rlinfer.analyses.delayed.choice import choose_design, choose_sandwich, choose_setting
from rlinfer.analyses.delayed.contrast import Contrast
from rlinfer.analyses.delayed.covariance import GroupedCovariance
from rlinfer.analyses.delayed.designs import Design
from rlinfer.analyses.delayed.follow_up import FollowUp
from rlinfer.analyses.delayed.history import Extent, uncached
from rlinfer.analyses.delayed.one_step import implied_means
from rlinfer.analyses.delayed.pre_trend import MAX_FLIPPED, pre_trend_test
from rlinfer.analyses.delayed.projections import Forecasts, Projection, Solved, counted, solved
from rlinfer.analyses.delayed.result import DelayedEffects
from rlinfer.analyses.regressors import Regressors, groups_by, refuse_other_groups
from rlinfer.analyses.report import FitRecord
from rlinfer.analyses.subgroups import JointTest
from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arguments import as_list, number_in, true_or_false, whole_number
from rlinfer.arrays import Bools, Floats
from rlinfer.data import Sample, Transitions
from rlinfer.data.states import CHUNK
from rlinfer.errors import RLInferError, listed, warn
from rlinfer.estimands.horizons import Finite, OneDecision
from rlinfer.estimands.reference import Reference
from rlinfer.inference.bounds import Bounds
from rlinfer.inference.contrasts import INTERVAL, Inference
from rlinfer.inference.estimate import Estimate
from rlinfer.inference.pooling import pooled
from rlinfer.inference.ratios import Ratio, RatioScale, logarithms, ratio_table, read_scale
from rlinfer.inference.sandwich import Clustered
from rlinfer.progress import progress_bar
from rlinfer.selection.panel.obstacles import MAX_ROWS_OF_A_SUBJECT

DEFAULT_STEPS = range(-3, 9)
# With fewer effective clusters, one alone carries the estimate and its residual is zero.
_MIN_CLUSTERS = 1.5
# The one-step model is only drawn, so it is fitted to about so many transitions.
_ROWS_FOR_THE_MODEL = 20_000
_STAGES_OF_WORK = 5
Group = Callable[[Transitions], Bools] | None


def delayed_effects(
    fits: Sequence[ValueFunctions],
    record: FitRecord,
    a: Any,
    b: Any,
    steps: Any,
    *,
    by: Hashable | None,
    scale: str,
    alpha: float,
    joint: bool,
) -> DelayedEffects:
    """Estimate the effect of one decision, `a` against `b`, on the reward at each of the steps.

    Several `fits` are to imputations of one table, and are pooled.
    """
    number_in("alpha", alpha, 0, 1)
    true_or_false("joint", joint)
    ratio_scale = read_scale(scale)
    _refuse_without_later_rewards(fits[0])
    grouped = [None if by is None else groups_by(_over_all_states(own), by) for own in fits]
    refuse_other_groups([own for own in grouped if own is not None])
    regressors = grouped[0]

    with progress_bar(fits[0].progress, "Delayed effects", _STAGES_OF_WORK * len(fits)) as bar:
        each = []
        for own, by_group in zip(fits, grouped, strict=True):
            each.append(_estimated(own, (a, b), steps, by_group, ratio_scale, bar.update))
    first = each[0]
    design = first.design
    wanted = first.steps
    if any(own.steps != wanted for own in each):
        raise RLInferError("The imputed tables reach different steps. Name those as `steps`.")
    found = _Found.pooled([own.found for own in each])
    implied = np.mean([own.implied for own in each], axis=0)
    contrast = design.setting.contrast

    index = pd.Index(wanted, name="step")
    if regressors is not None:
        levels = pd.Index(regressors.names, tupleize_cols=False)
        index = pd.MultiIndex.from_product([levels, wanted], names=[by, "step"])
    places = [_place(label, by) for label in index]
    table, effects, contrasts = found.compared(contrast.names, places, ratio_scale, alpha, joint)
    table = table.set_axis(index)
    details = found.details().assign(one_step=implied).set_axis(index)

    step = index.get_level_values("step").to_numpy()
    has_interval = table.std_error.notna().to_numpy()
    is_shown = np.ones(len(index), dtype=bool)
    if steps is DEFAULT_STEPS:
        is_shown = np.isin(step, step[table.estimate.notna()])
    doubts = list(_doubts(table[is_shown]))
    for text in doubts:
        warn(text)
    differences = _between_groups(contrasts, has_interval & (step >= 0), step)
    pre_trend = first.pre_trend
    # Only the pooled covariance has the variance between imputations.
    if pre_trend is None or len(each) > 1:
        pre_trend = JointTest.of(effects, contrasts[has_interval & (step < 0)])
    return DelayedEffects(
        _inference=effects,
        _record=record,
        _what=" against ".join(contrast.names),
        _notes=[],
        table=table[is_shown],
        details=details[is_shown],
        pre_trend=pre_trend,
        heterogeneity=JointTest.of(effects, differences),
        _facts=_facts(design, first.sandwich, has_state=bool(fits[0].sample.space.variables)),
        _doubts=doubts,
        _scale="difference" if ratio_scale is None else ratio_scale.words,
        _is_adoption=design.setting.base is not None,
        _alpha=alpha,
        _joint=joint,
    )


@dataclass(frozen=True)
class _Estimated:
    """One table's effects at the `steps`, as they were `found` and as its model `implied`."""

    design: Design
    sandwich: Clustered
    steps: list[int]
    found: "_Found"
    implied: Floats
    pre_trend: JointTest | None


def _estimated(
    functions: ValueFunctions,
    sides: tuple[Any, Any],
    steps: Any,
    regressors: Regressors | None,
    scale: RatioScale | None,
    tick: Callable[[], object],
) -> _Estimated:
    """Choose the design for one table, and solve each group and step."""
    wanted = _read_steps(steps)
    contrast = Contrast.read(functions, *sides)
    groups = _groups(regressors, len(wanted))
    sandwich = choose_sandwich(functions)
    sample = _in_whole_runs(functions)
    setting = choose_setting(functions, sample, contrast)
    extent = Extent.of(sample, setting)
    wanted = _within_reach(wanted, extent.reach, functions.sample, steps is DEFAULT_STEPS)
    design = choose_design(sample, setting, sandwich)
    tick()
    projections = _projections(sample, design, extent, groups, wanted)
    tick()
    solutions = solved(sample, projections)
    tick()
    _refuse_without_comparisons(design, solutions, wanted)
    found = _Found.of(functions, sample, sandwich, solutions)
    pre_trend = None
    if found.means.covariance.count <= MAX_FLIPPED:
        pre_trend = pre_trend_test(found.backward(), sample, sandwich, setting.spread)
    tick()
    implied = _implied(design, sample, groups, wanted, scale)
    tick()
    return _Estimated(design, sandwich, wanted, found, implied, pre_trend)


def _refuse_without_later_rewards(functions: ValueFunctions) -> None:
    reward = functions.evaluate.sieve.formula.reward
    if reward.is_final:
        raise RLInferError(
            f"`{reward.text}` is one outcome for each subject, so it has no steps. For one "
            "decision's effect on it, fit with gamma=0 and use `compare`."
        )
    if isinstance(functions.horizon, OneDecision):
        raise RLInferError(
            "Delayed effects follow a subject from one decision to the next, and a formula with no "
            'id is one decision on each row. Name the id, as in "reward ~ state | action | id".'
        )


def _read_steps(steps: Any) -> list[int]:
    """Return the steps in order, without repeats."""
    if isinstance(steps, range):
        steps = steps[: limits.DELAYED_EFFECTS + 1]
    given = as_list(steps)
    if not 0 < len(given) <= limits.DELAYED_EFFECTS:
        raise RLInferError(
            f"`steps` must hold from 1 to {limits.DELAYED_EFFECTS} steps, as range(-3, 9) does."
        )
    furthest = limits.HORIZON
    return sorted({whole_number("steps", step, -furthest, furthest) for step in given})


def _over_all_states(functions: ValueFunctions) -> ValueFunctions:
    """Return the fit with every observed state as its reference, as the decisions have."""
    reference = Reference.pooled(functions.sample.parts)
    estimands = {
        name: replace(own, reference=reference) for name, own in functions.estimands.items()
    }
    return replace(functions, estimands=estimands)


def _groups(regressors: Regressors | None, steps: int) -> list[Group]:
    """Return a function for each group, which marks the decisions that were made in it."""
    if regressors is None:
        return [None]
    count = len(regressors.names)
    if count * steps > limits.DELAYED_EFFECTS:
        raise RLInferError(
            f"`by` makes {count} groups, each with {steps} steps, and the limit is "
            f"{limits.DELAYED_EFFECTS} effects in all. Ask for fewer steps or groups."
        )
    return [partial(_in_group, regressors.at, index) for index in range(count)]


def _in_group(indicators: Callable[[Any], Floats], index: int, rows: Transitions) -> Bools:
    return np.asarray(rows.cached(indicators, lambda: indicators(rows.here))[:, index] > 0)


def _in_whole_runs(functions: ValueFunctions) -> Sample:
    """Keep a subject's rows in one chunk, or long runs of them, and leave the fit's caches be."""
    has_effects = functions.evaluate.sieve.panel.effects.subjects
    sample = functions.sample.carrying(together=MAX_ROWS_OF_A_SUBJECT if has_effects else CHUNK)
    return Sample(sample.space, sample.parts.view(uncached))


def _within_reach(steps: Sequence[int], reach: int, sample: Sample, is_default: bool) -> list[int]:
    """Refuse a step at which there can be nothing to see, or drop it if it was not asked for."""
    summary = sample.summary
    comes_last = summary.has_terminal and summary.onward_rewards == (0, 0)
    earliest = 0 if comes_last else -reach
    if is_default:
        return [step for step in steps if earliest <= step <= reach]
    beyond = [step for step in steps if abs(step) > reach]
    if beyond:
        raise RLInferError(
            f"`steps` has {listed(beyond)}, beyond every trajectory: no subject has two rewards "
            f"more than {reach} apart. Give steps from {earliest} to {reach}."
        )
    if steps[0] < earliest:
        raise RLInferError(
            "`steps` looks back, but a reward comes only as the process ends, so every reward "
            f"before a decision is 0. Give steps from 0 to {reach}."
        )
    return list(steps)


def _projections(
    sample: Sample, design: Design, extent: Extent, groups: Sequence[Group], steps: Sequence[int]
) -> list[Projection]:
    """Fit what the steps share, and return the projection of each group and step."""
    follow_up = FollowUp.fit(sample, design.setting, extent)
    # A backward step needs each reward's own forecast.
    forecast = {max(step, 0) for step in steps if step < 0 or design.subtracts_forecast}
    forecasts = Forecasts.fit(sample, design, follow_up, sorted(forecast))
    pairs = product(groups, steps)
    return counted(sample, [Projection(design, follow_up, forecasts, k, own) for own, k in pairs])


def _refuse_without_comparisons(
    design: Design, solutions: Sequence[Solved | None], steps: Sequence[int]
) -> None:
    if not any(solutions):
        a, b = design.setting.contrast.names
        raise RLInferError(
            f"Nothing in the table compares `{a}` with `{b}` at the steps {listed(steps)}. That "
            f"takes comparing {design.description}, and following both so far. Try nearer steps, "
            "and see that the state and the last action do not settle the action."
        )


@dataclass(frozen=True)
class _Found:
    """The `solutions`, and the `means` of both sides at each, with NaN where there is none."""

    solutions: Sequence[Solved | None]
    means: Inference
    has_interval: Bools

    @classmethod
    def of(
        cls,
        functions: ValueFunctions,
        sample: Sample,
        sandwich: Clustered,
        solutions: Sequence[Solved | None],
    ) -> "_Found":
        known = [item for item in solutions if item is not None]
        pairs = [item.estimates for item in known]
        estimates = [estimate for pair in pairs for estimate in pair]
        differences = [first - second for first, second in pairs]
        unit = functions.sample.summary.unit
        covariance = GroupedCovariance.of(estimates, differences, sample, sandwich, unit)

        is_solved = np.array([item is not None for item in solutions])
        columns = np.full(2 * len(solutions), -1)
        columns[is_solved.repeat(2)] = np.arange(len(estimates))
        values = np.array([estimate.value for estimate in estimates])
        names = tuple(map(str, range(len(columns))))
        bounds = _bounds(functions, sample, estimates)
        has_interval = is_solved.copy()
        of_a_side = covariance.own_clusters.reshape(-1, 2).min(axis=1)
        has_interval[is_solved] = np.minimum(covariance.clusters, of_a_side) >= _MIN_CLUSTERS
        return cls(
            solutions, Inference(names, columns[None], values, covariance, bounds), has_interval
        )

    @classmethod
    def pooled(cls, each: Sequence["_Found"]) -> "_Found":
        """Combine the means over the imputations of a table. The solutions are the first one's."""
        has_interval = np.all([own.has_interval for own in each], axis=0)
        return cls(each[0].solutions, pooled([own.means for own in each]), has_interval)

    def compared(
        self,
        names: tuple[str, str],
        places: Sequence[str],
        scale: RatioScale | None,
        alpha: float,
        joint: bool,
    ) -> tuple[pd.DataFrame, Inference, Floats]:
        """Return the table, and some joint estimates with the contrasts of them that are tested."""
        count = len(self.solutions)
        means = self.means.without(~self.has_interval.repeat(2))
        if scale is None:
            effects = means
            contrasts = np.kron(np.eye(count), [1.0, -1.0])
            table = means.table(contrasts, alpha, joint)
        else:
            ratios = [
                Ratio(means, scale, 2 * at, 2 * at + 1, names, places[at]) for at in range(count)
            ]
            table = ratio_table(ratios, alpha, joint)
            effects = logarithms(ratios)
            contrasts = np.eye(count)
        reported = np.append(self.means.reported, np.nan)[self.means.columns[0]]
        table["estimate"] = table.estimate.where(
            self.has_interval, _on_scale(reported.reshape(-1, 2), scale)
        )
        return table[INTERVAL], effects, contrasts

    def backward(self) -> list[Estimate]:
        """Return the backward steps' effects, less any with no interval or exactly at zero."""
        found = []
        contrasts = np.kron(np.eye(len(self.solutions)), [1.0, -1.0])
        for at, item in enumerate(self.solutions):
            if item is None or item.projection.step >= 0 or not self.has_interval[at]:
                continue
            pivot = self.means.pivots(contrasts[at])[0]
            if pivot.estimate != 0 or pivot.std_error > 0:
                first, second = item.estimates
                found.append(first - second)
        return found

    def details(self) -> pd.DataFrame:
        """Return the number of decisions behind each effect, and the effect on the later action."""
        rows = [
            (item.decisions, item.on_the_action) if item else (0, np.nan) for item in self.solutions
        ]
        return pd.DataFrame(rows, columns=["decisions", "later_action"])


def _bounds(functions: ValueFunctions, sample: Sample, means: Sequence[Estimate]) -> Bounds | None:
    """Give the means of a reward that records events their range, and so score intervals."""
    rewards = functions.rewards
    if not rewards.event:
        return None
    allowed = rewards.at(1, Finite(1.0, steps=2), functions.reference)
    pairs = [(at, at + 1) for at in range(0, len(means), 2)]
    return Bounds.of_policies(means, allowed, rewards.event, sample, pairs)


def _on_scale(means: Floats, scale: RatioScale | None) -> Floats:
    """Compare the two sides, which lie along the last axis."""
    first, second = np.moveaxis(means, -1, 0)
    if scale is None:
        return np.asarray(first - second)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.divide(scale.transformed(first), scale.transformed(second)))


def _implied(
    design: Design,
    sample: Sample,
    groups: Sequence[Group],
    steps: Sequence[int],
    scale: RatioScale | None,
) -> Floats:
    """Return what the one-step model implies for each group and step, and NaN looking back."""
    means = implied_means(design, sample.gather(_ROWS_FOR_THE_MODEL), groups, max(steps[-1], 0))
    effects = _on_scale(means, scale)[:, np.maximum(steps, 0)]
    return np.where(np.array(steps) >= 0, effects, np.nan).ravel()


def _place(label: Any, by: Hashable | None) -> str:
    """Say, for a message, where in the table a row is."""
    if by is None:
        return f" at step {label}"
    return f" at step {label[1]}, where `{by}` is {label[0]},"


def _between_groups(contrasts: Floats, is_tested: Bools, step: Any) -> Floats:
    """Return the differences of each group's effect from the first group's, step by step."""
    blocks = [contrasts[is_tested & (step == each)] for each in np.unique(step)]
    return np.vstack([block[1:] - block[:1] for block in blocks])


def _doubts(table: pd.DataFrame) -> Iterator[str]:
    """Explain the effects that have no estimate, and those that have no interval."""
    is_unknown = table.estimate.isna()
    if is_unknown.any():
        yield (
            f"There is no estimate at {_steps_named(table.index[is_unknown])}, since too few "
            "comparable decisions could be followed so far."
        )
    is_alone = table.std_error.isna() & ~is_unknown
    if is_alone.any():
        yield (
            f"There is no interval at {_steps_named(table.index[is_alone])}, since a single "
            "subject or cluster carries one side of the comparison."
        )


def _steps_named(index: pd.Index) -> str:
    if index.nlevels > 1:
        return f"these groups and steps: {listed(index)}"
    return f"step{'s' if len(index) > 1 else ''} {listed(index)}"


def _facts(design: Design, sandwich: Clustered, has_state: bool) -> list[tuple[str, str]]:
    """Return the header's lines on how the effects were estimated."""
    setting = design.setting
    adjusted = ["the state"] if has_state else []
    if setting.base is None:
        adjusted.append("the last action")
    adjusted += [grouping.name for grouping in setting.groupings]
    if setting.has_subject_effects:
        adjusted.append("each subject's earlier rewards")
    return [
        ("Design", f"compares {design.description}"),
        ("Averaged over", design.population),
        ("Adjusted for", ", ".join(adjusted)),
        ("Covariance", sandwich.description),
    ]
