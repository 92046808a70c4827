"""The value and the Q-function at given states, and a linear fit's coefficients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rlinfer.analyses.dose_grid import FirstActions, action_columns
from rlinfer.analyses.pointwise import (
    AtStates,
    Coefficients,
    covariance_of,
    pointwise,
    pointwise_event_weights,
    variance_between_folds,
)
from rlinfer.analyses.value_functions import Summands, ValueFunctions, progress_of, subtracted
from rlinfer.arguments import true_or_false
from rlinfer.arrays import Array, Bools, Floats, Ints
from rlinfer.basis.doses.distance import DoseDistance
from rlinfer.data import States
from rlinfer.data.frames import as_frame
from rlinfer.diagnostics.notes import text_of
from rlinfer.diagnostics.of_estimates.thin_data import MIN_DF
from rlinfer.diagnostics.of_table.outliers import beyond_fences, fence_findings
from rlinfer.errors import RLInferError, counted
from rlinfer.estimands.horizons import Average
from rlinfer.finding import Finding
from rlinfer.inference.bounds import bounded_at_states
from rlinfer.inference.contrasts import INTERVAL, infer, intervals
from rlinfer.inference.pivots import Pivot
from rlinfer.inference.pooling import pooled_pivot
from rlinfer.inference.q_fit.value_function import FULL_SUPPORT, MIN_SUPPORT
from rlinfer.inference.simultaneous import joint_alpha
from rlinfer.policies import Behavior
from rlinfer.progress import with_clock

# A joint band needs the covariance of every pair of states.
MAX_JOINT_STATES = 2_500


@dataclass(frozen=True)
class Intervals:
    """Intervals at the level 1 − `alpha`, each alone or else `joint`."""

    alpha: float
    joint: bool = False


@dataclass(frozen=True)
class _Predicted:
    """One ordering's estimates at some states, and the `support` of each.

    `df` has the degrees of freedom of one table, which the pivot's are not if it is pooled.
    """

    pivot: Pivot
    support: Floats
    df: Floats


@with_clock("Predicting", progress_of)
def predict(
    fits: Sequence[ValueFunctions],
    newdata: Any,
    name: str,
    versus: str | None,
    level: Intervals,
    *,
    argument: str = "newdata",
    where: str = "`newdata`",
    run: int = 1,
) -> tuple[pd.DataFrame, list[Finding]]:
    """Return the intervals of a value or a difference at some states, and the doubts about them.

    Errors name the `argument` that gave the states, and warnings say `where` they are. Each
    estimate is the mean over a `run` of so many of them. Several `fits` are to imputations of one
    table, and are pooled.
    """
    sides = [own.sides(name, versus) for own in fits]
    read = [_read(own, newdata, [name, versus], argument) for own in fits]
    found, alpha = _pooled(fits, sides, [AtStates(own, run=run) for _, own in read], level)
    functions = fits[0]
    index, states = read[0]
    table = _table(found, alpha, index[::run])
    policies = [functions.estimands[item].policy for item in (name, versus or name)]
    if any(isinstance(policy, Behavior) for policy in policies):
        table.attrs["note"] = text_of(Finding("smooth behavior"))
    findings = list(_findings(functions, found[0], states, where))
    return table, [*findings, *_doubts_of_doses(functions, [name, versus], states, where)]


@with_clock("Predicting", progress_of)
def q_values(
    fits: Sequence[ValueFunctions],
    newdata: Any,
    name: str,
    level: Intervals,
    argument: str = "newdata",
    doses: Any = None,
) -> pd.DataFrame:
    """Return the intervals of a fixed policy's Q-function, for each state and then each action."""
    sides = [[[_q_function(own, name, "Q-function")]] for own in fits]
    functions = fits[0]
    actions = functions.sample.space.actions
    if any(own.sample.space.actions.labels != actions.labels for own in fits):
        raise RLInferError("The imputed tables have different actions. Ask each of the fits.")
    if not (functions.estimands[name].policy.is_stated or actions.doses):
        raise RLInferError(
            "The behavior's value is estimated without a Q-function. Name a fixed policy."
        )
    frame = as_frame(newdata, argument)
    read = [_read(own, frame, [name], argument) for own in fits]
    index, states = read[0]
    first = FirstActions.of(functions.sample, frame, doses, argument)

    tables = []
    for code, amounts in zip(first.codes, first.doses, strict=True):
        # Any finite dose will do where there is none, since that row has no estimate.
        targets = [AtStates(own.with_doses(np.nan_to_num(amounts)), code) for _, own in read]
        (found,), alpha = _pooled(fits, sides, targets, level)
        is_possible = _is_possible(functions, states, code, amounts)
        table = _table([replace(found, support=found.support * is_possible)], alpha, index)
        for position, (column, values) in enumerate(action_columns(actions, code, amounts).items()):
            table.insert(position, column, values, allow_duplicates=True)
        tables.append(table)
    by_state = np.arange(len(tables) * len(states)).reshape(len(tables), -1).T.ravel()
    return pd.concat(tables).iloc[by_state]


def _is_possible(functions: ValueFunctions, states: States, code: int, doses: Floats) -> Bools:
    """Tell in which states an action is available, with doses like those that were seen there."""
    available = states.available()
    is_possible = np.ones(len(states), dtype=bool) if available is None else available[:, code]
    if not doses.size:
        return is_possible
    is_possible = is_possible & (states.allowed(doses) == doses).all(axis=1)
    is_beyond = _is_beyond(functions, states, np.full(len(states), code), doses)
    return np.asarray(is_possible & ~is_beyond)


def _is_beyond(functions: ValueFunctions, states: States, codes: Array, doses: Floats) -> Bools:
    """Tell which actions lie beyond the doses seen in like states. A missing dose does not."""
    seen = DoseDistance.of(functions.sample, functions.evaluate.sieve.formula)
    at = np.flatnonzero(np.isfinite(doses).all(axis=1) & np.isfinite(codes))
    is_beyond = np.zeros(len(states), dtype=bool)
    if len(at):
        is_beyond[at] = seen.excess(states.take(at), codes[at], doses[at]) > 0
    return is_beyond


def _doubts_of_doses(
    functions: ValueFunctions, names: Sequence[str | None], states: States, where: str
) -> Iterator[Finding]:
    """Find the states in which a policy's first dose is unlike those that were seen there."""
    if not functions.sample.space.actions.doses or isinstance(functions.horizon, Average):
        return
    is_beyond = np.zeros(len(states), dtype=bool)
    for policy in dict.fromkeys(functions.policies(*names)):
        chosen = policy.on(states)
        if chosen.doses is None:
            continue
        each = zip(chosen.weights.T, chosen.actions.T, chosen.doses.swapaxes(0, 1), strict=True)
        for weight, codes, doses in each:
            is_beyond |= (weight != 0) & _is_beyond(functions, states, codes, doses)
    if is_beyond.any():
        count = counted(int(is_beyond.sum()), "state")
        yield Finding("states beyond the doses", facts={"states": count, "where": where})


@with_clock("Coefficients", progress_of)
def coefficients(functions: ValueFunctions, name: str, alpha: float) -> pd.DataFrame:
    """Return the coefficients of a fixed policy's Q-function, with their tests and intervals."""
    summands = _q_function(functions, name, "set of coefficients")
    fit = summands[0].fit.linear
    if fit is None:
        raise RLInferError(
            f'The method of `{name}` shows no coefficients. See q_values, or use method="sieve".'
        )
    labels, is_identified = fit.terms(functions.sample)
    found = pointwise(summands, Coefficients(len(labels)), functions.sample, functions.sandwich)
    table = pd.DataFrame(infer(found.estimate[None], found.std_error[None], found.df[None], alpha))
    table.loc[~is_identified] = np.nan
    return pd.concat([labels, table], axis=1)


def _q_function(functions: ValueFunctions, name: str, what: str) -> Summands:
    if isinstance(functions.horizon, Average):
        raise RLInferError(
            f"One action does not change a long-run average, so there is no {what} to show. "
            "Fit with a `horizon` or a `gamma` to see what an action is worth."
        )
    summands = functions.fixed(name, what)
    # One that reads the natural action also has the behavior's summands, which cancel on average.
    return [summand for summand in summands if summand.fit.policy.is_stated] or summands


def _read(
    functions: ValueFunctions, newdata: Any, names: Sequence[str | None], argument: str
) -> tuple[pd.Index, States]:
    """Read states that have the formula's columns, and any others that the policies read."""
    others = [key for policy in functions.policies(*names) for key in policy.named_inputs]
    return functions.sample.space.read_complete(newdata, argument, others)


def _pooled(
    fits: Sequence[ValueFunctions],
    sides: Sequence[Sequence[Sequence[Summands]]],
    targets: Sequence[AtStates],
    level: Intervals,
) -> tuple[list[_Predicted], float]:
    """Do `_at_states` for each fit, and combine the estimates ordering by ordering."""
    each = [_at_states(*own, level) for own in zip(fits, sides, targets, strict=True)]
    found = []
    for ordering in range(max(len(predicted) for predicted, _ in each)):
        own = [predicted[ordering % len(predicted)] for predicted, _ in each]
        support = np.min([item.support for item in own], axis=0)
        df = np.median([item.df for item in own], axis=0)
        found.append(_Predicted(pooled_pivot([item.pivot for item in own]), support, df))
    return found, min(alpha for _, alpha in each)


def _at_states(
    functions: ValueFunctions,
    orderings: Sequence[Sequence[Summands]],
    targets: AtStates,
    level: Intervals,
) -> tuple[list[_Predicted], float]:
    """Return the estimates from each ordering's sides, and the α for each interval."""
    fits = [summand.fit.linear for summand in subtracted(orderings[0])]
    is_tabular = any(fit is not None and fit.is_tabular for fit in fits)
    position: Ints | slice = slice(None)
    if len(targets) and targets.run == 1 and (level.joint or is_tabular):
        distinct, position = _distinct(targets.states)
        targets = replace(targets, states=distinct)
    alpha = level.alpha
    if true_or_false("joint", level.joint) and len(targets):
        alpha = _joint_alpha(functions, orderings, targets, alpha)
    return [_bounded(functions, sides, targets, position) for sides in orderings], alpha


def _distinct(states: States) -> tuple[States, Ints]:
    """Return the different states, and each state's position among them."""
    columns = np.column_stack([np.zeros(len(states)), *states.columns.values()])
    # A gap is alike in every state, and unlike any number.
    columns = np.nan_to_num(columns, nan=np.inf)
    _, first, position = np.unique(columns, axis=0, return_index=True, return_inverse=True)
    return states.take(first), np.ravel(position)


def _joint_alpha(
    functions: ValueFunctions,
    orderings: Sequence[Sequence[Summands]],
    targets: AtStates,
    alpha: float,
) -> float:
    """Return the α for each interval at which all hold together."""
    if len(targets) > MAX_JOINT_STATES:
        raise RLInferError(
            f"Joint intervals are for at most {MAX_JOINT_STATES:,} different states, and "
            f"there are {len(targets):,}. Give a grid of states."
        )
    levels = [alpha]
    for sides in orderings:
        covariance = covariance_of(subtracted(sides), targets, functions.sample, functions.sandwich)
        covariance[np.diag_indices_from(covariance)] += _local_variance(functions, sides, targets)
        without_events = int(np.sum(np.diag(covariance) <= 0)) if functions.rewards.event else 0
        levels.append(joint_alpha(covariance, alpha, len(orderings), without_events))
    return min(levels)


def _bounded(
    functions: ValueFunctions, sides: Sequence[Summands], targets: AtStates, position: Ints | slice
) -> _Predicted:
    """Estimate the targets within what is possible, and return the result at each `position`."""
    found = pointwise(subtracted(sides), targets, functions.sample, functions.sandwich)
    std_error = np.hypot(found.std_error, np.sqrt(_local_variance(functions, sides, targets)))
    pivot = Pivot(found.estimate[position], std_error[position], found.df[position])
    raw = [pivot.estimate]
    if len(sides) == 2:
        first, second = np.split(found.terms[position], [len(sides[0])], axis=1)
        raw = [first.sum(axis=1), -second.sum(axis=1)]
    event = functions.rewards.event
    weights = None
    if event:
        weights = pointwise_event_weights(sides, targets, functions.sample)[position]
    pivot = bounded_at_states(pivot, raw, functions.allowed.anywhere(), event, weights)
    return _Predicted(pivot, found.support[position], pivot.df)


def _local_variance(
    functions: ValueFunctions, sides: Sequence[Summands], targets: AtStates
) -> Floats | float:
    """Return what any boosted trees' own errors add to each target's variance."""
    each = functions.evaluate.sieve.by_fold(targets.states)
    return variance_between_folds(subtracted(sides), [replace(targets, states=own) for own in each])


def _findings(
    functions: ValueFunctions, found: _Predicted, states: States, where: str
) -> Iterator[Finding]:
    is_unsupported = found.support < FULL_SUPPORT
    is_thin = (found.df < MIN_DF / 4) & (found.support >= MIN_SUPPORT)
    for cause, marked in (("unsupported states", is_unsupported), ("thin states", is_thin)):
        if marked.any():
            count = counted(int(marked.sum()), "state")
            yield Finding(cause, facts={"states": count, "where": where, "least": MIN_SUPPORT})
    basis = functions.basis
    if not basis.is_table:
        yield from fence_findings(basis, beyond_fences(basis, states), where)


def _table(found: Sequence[_Predicted], alpha: float, index: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame(intervals([each.pivot for each in found], alpha), columns=INTERVAL)
    support = np.min([each.support for each in found], axis=0)
    table.loc[~(support >= MIN_SUPPORT)] = np.nan
    return table.set_axis(index)
