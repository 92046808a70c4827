"""The plots of a fit along its state, which need the transitions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from rlinfer.analyses.dose_grid import describe_action
from rlinfer.analyses.prediction import Intervals, predict, q_values
from rlinfer.analyses.value_functions import ValueFunctions
from rlinfer.arguments import whole_number
from rlinfer.data import States
from rlinfer.diagnostics.notes import notes_of, warn_of
from rlinfer.errors import RLInferError, shown
from rlinfer.finding import Finding
from rlinfer.policies import Policy
from rlinfer.policies.doses import dose_index
from rlinfer.reports.plots.canvas import Grid, caption
from rlinfer.reports.plots.curves import curve_plot
from rlinfer.reports.plots.maps import add_observations, region_plot, step_plot, surface_plot
from rlinfer.results.plotting.given_doses import dose_variation, draw_doses
from rlinfer.results.plotting.overview import horizon_and_level
from rlinfer.results.plotting.sections import Observed, describe, section
from rlinfer.results.record import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS = 100
_SURFACE_POINTS = 36
_POLICY_POINTS = 200
_MAX_CURVES = 16
_GRID = "the plot's grid"


@dataclass(frozen=True)
class Quantity:
    """What `plot_value` draws: values, differences from `versus`, or with `q` the Q-function.

    It may be an `average` over the other columns.
    """

    functions: ValueFunctions
    versus: str | None
    q: bool
    action: Any
    level: Intervals
    average: bool

    def __post_init__(self) -> None:
        if self.q and self.versus is not None:
            raise RLInferError("`versus` compares values, not Q-functions. Leave it or `q` out.")
        if self.q and self.average:
            raise RLInferError("`average` is for values, not Q-functions. Leave it or `q` out.")

    @property
    def name(self) -> str:
        """The quantity's name on an axis."""
        if self.q:
            return "Q-function"
        return "value" if self.versus is None else f"difference from {self.versus}"

    def policies(self) -> list[str]:
        """List those that have this quantity: the learned ones first, and the behavior last."""
        learned = self.functions.learned
        names = [name for name in self.functions.predictable if name != self.versus]
        fixed = [name for name in names if name not in learned and _rules(self.functions, [name])]
        if self.q and self.functions.sample.space.actions.doses:
            fixed += [name for name in names if name not in learned]
        ranked = fixed if self.q else [*(n for n in names if n in learned), *fixed, *names]
        if not ranked:
            raise RLInferError(
                f"No policy here has a {self.name} to plot. Fit a fixed one by the sieve, DRL or "
                "AIPW, or see results.plot()."
            )
        return list(dict.fromkeys(ranked))

    def tables(
        self, policy: str, states: pd.DataFrame, others: pd.DataFrame
    ) -> tuple[dict[str, pd.DataFrame], list[Finding]]:
        """Return the intervals at these states for each action asked for, and any doubts."""
        if not self.q:
            crossed = states.merge(others, how="cross").set_axis(states.index.repeat(len(others)))
            table, findings = predict(
                [self.functions],
                crossed,
                policy,
                self.versus,
                self.level,
                argument="at",
                where=_GRID,
                run=len(others),
            )
            return {"": table}, findings
        actions = self.functions.sample.space.actions
        if actions.doses:
            return self._at_doses(policy, states), []
        table = q_values([self.functions], states, policy, self.level, "at")
        asked = actions.labels if self.action is None else [self.action]
        codes = (actions.code(label, "`action`") for label in asked)
        return {
            f"{actions.name} = {actions.labels[c]}": table[c :: len(actions)] for c in codes
        }, []

    def _at_doses(self, policy: str, states: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Return the Q-function at these states, for each of the doses that are asked for."""
        table = q_values([self.functions], states, policy, self.level, "at", self.action)
        parts = [part.name for part in self.functions.sample.space.actions.parts]
        chosen = table.iloc[:, : len(parts)].set_axis(parts, axis=1)
        count = len(table) // len(states)
        return {describe_action(dict(chosen.iloc[at])): table[at::count] for at in range(count)}


def plot_value(
    record: Record,
    wanted: Quantity,
    x: Any,
    y: Any,
    policies: Sequence[str] | None,
    at: Mapping[Hashable, Any] | None,
    ax: "Axes | None",
) -> "Axes":
    """Draw curves along one column of the state, or a map over two, as `plot_value` describes."""
    at = _settings(at)
    varies = y is not None or wanted.q or any(map(is_list_like, at.values()))
    if not policies:
        able = wanted.policies()
        policies = able[:1] if varies else [n for n in record.inference.names if n in able]
    rules = _rules(wanted.functions, [*policies, *filter(None, [wanted.versus])])
    inputs = [key for rule in rules for key in rule.named_inputs]
    observed = Observed.of(wanted.functions.sample, inputs)
    names = sorted(observed.axes(x, y, 1, at), key=observed.is_discrete)
    is_surface = len(names) == 2 and not observed.is_discrete(names[1])
    if len(names) == 2 and not is_surface:
        levels = observed.scale(names.pop(), _CURVE_POINTS)
        at = {levels.name: levels.values, **at}
    scales = [observed.scale(n, _SURFACE_POINTS if is_surface else _CURVE_POINTS) for n in names]
    held = _held(observed, names, at)
    if wanted.average and is_surface:
        raise RLInferError("`average` is for a curve. Leave it out, or name one continuous column.")
    averaged = [name for name in held if name not in at] if wanted.average else []
    others = observed.some(averaged) if averaged else pd.DataFrame(index=[0])
    held = {name: value for name, value in held.items() if name not in averaged}
    series = {name: list(held.pop(name)) for name, value in at.items() if is_list_like(value)}
    settings = [dict(zip(series, values, strict=True)) for values in product(*series.values())]
    if not 0 < len(settings) <= _MAX_CURVES:
        raise RLInferError(
            f"That makes {len(settings):,} curves for each policy, and a plot holds 1 to "
            f"{_MAX_CURVES}. Choose a few values with `at`, such as at={{column: [a, b]}}."
        )

    grid = section(scales, held)
    drawn = grid[observed.surrounds(grid[names])] if is_surface else grid
    tables = {}
    findings = []
    for policy, setting in product(policies, settings):
        near = drawn if is_surface else grid[observed.borders(scales[0], held | setting)]
        states = pd.DataFrame({**(near if len(near) else drawn), **setting})
        by_action, doubts = wanted.tables(policy, states, others)
        findings += doubts
        for action, table in by_action.items():
            parts = [policy if len(policies) > 1 else "", action, describe(setting)]
            tables[", ".join(filter(None, parts))] = table.reindex(grid.index)
    warn_of(notes_of(findings))
    if all(table["estimate"].isna().all() for table in tables.values()):
        raise RLInferError("The data support no estimate at these states. Choose others with `at`.")

    level = horizon_and_level(record, wanted.level.alpha, wanted.level.joint)
    label = caption(wanted.name, level, width=45)
    signed = wanted.versus is not None
    if not is_surface:
        ax = curve_plot(scales[0], tables, reference=0 if signed else None, ax=ax)
        ax.set_ylabel(label)
    elif len(tables) == 1:
        (table,) = tables.values()
        ax = surface_plot(scales[0], scales[1], table, label, signed=signed, ax=ax)
    else:
        raise RLInferError(
            f"A map of two continuous variables shows one function, not {len(tables)}. Name one "
            "`policy`, one `action` for a Q-function, and single values in `at`."
        )
    if not scales[0].discrete:
        add_observations(ax, *observed.dots(names))
    # Whatever the legend need not tell apart goes into the title.
    subject: list[str] = []
    if len(policies) == 1:
        subject += policies
    if len(tables) == 1:
        subject += tables
    if averaged:
        subject.append(f"mean over {len(others)} values of {', '.join(map(str, averaged))}")
    return _titled(ax, ", ".join(filter(None, subject)), held)


def plot_policy(
    functions: ValueFunctions,
    x: Any,
    y: Any,
    name: str | None,
    at: Mapping[Hashable, Any] | None,
    stage: int,
    dose: str | None,
    ax: "Axes | None",
) -> "Axes":
    """Draw a policy's likeliest action, or its mean dose, over one or two columns of the state."""
    name, policy = _one_rule(functions, name)
    at = _settings(at)
    step = whole_number("stage", stage, 1, functions.horizon.steps) - 1
    title = name
    if policy.stages or functions.sample.space.stages:
        title += f", at stage {stage}"
    if name in functions.learned:
        title += ", learned on all the data"
    policy = policy.at(step)
    if policy.reads_natural:
        raise RLInferError(
            f"`{name}` depends on the action that would have been taken, so a map of the states "
            "cannot show what it does. See plot_value for what it gains in each state."
        )
    observed = Observed.of(functions.sample, policy.named_inputs, step)
    space = functions.sample.space
    index = dose_index([own.name for own in space.actions.doses], dose)
    if any(map(is_list_like, at.values())):
        raise RLInferError("A policy's map is for one state. Give each column of `at` one value.")

    def along(names: Sequence[Hashable]) -> tuple[list[Grid], States]:
        scales = [observed.scale(column, _POLICY_POINTS) for column in names]
        table = section(scales, _held(observed, names, at))
        return scales, space.read_complete(table, "at", policy.named_inputs, stage=step)[1]

    names = observed.axes(x, y, 2, at)
    if space.actions.doses and x is None and y is None:
        free = sorted((name for name in observed.keys if name not in at), key=observed.is_discrete)
        names = [max(free, key=lambda name: dose_variation(policy, along([name])[1], index))]
    scales, states = along(names)
    held = _held(observed, names, at)
    if space.actions.doses:
        return _titled(draw_doses(functions, policy, scales, states, index, ax), title, held)
    shares = np.vstack([policy.probabilities(chunk) for chunk in states.chunks()])
    codes = shares.argmax(axis=1)
    labels = space.actions.labels
    key = f"likeliest {space.actions.name}" if shares.max(1).min() < 1 else space.actions.name
    if len(scales) == 1:
        ax = step_plot(scales[0], codes, labels, key, ax=ax)
    else:
        grid = codes.reshape(len(scales[1].values), -1)
        ax = region_plot(scales[0], scales[1], grid, labels, key, ax=ax)
        if not any(scale.discrete for scale in scales):
            add_observations(ax, *observed.dots(names))
    return _titled(ax, title, held)


def _one_rule(functions: ValueFunctions, name: str | None) -> tuple[str, Policy]:
    for candidate in [*functions.learned, *functions.summands] if name is None else [name]:
        if candidate in functions.learned:
            return candidate, functions.learned[candidate]._policy
        if _rules(functions, [candidate]):
            return candidate, functions.estimands[candidate].policy
    raise RLInferError(
        f"There is no rule to draw{'' if name is None else f' for `{name}`'}. Name a learned "
        "policy, or a fixed one other than the behavior, fitted by the sieve, DRL or AIPW."
    )


def _rules(functions: ValueFunctions, names: Sequence[str]) -> list[Policy]:
    """Return the rules that were evaluated under these names. The behavior has none."""
    return [policy for policy in functions.policies(*names) if policy.is_stated]


def _settings(at: object) -> dict[Hashable, Any]:
    if at is None or isinstance(at, Mapping | pd.Series):
        return {} if at is None else dict(at)
    raise RLInferError(f"`at` must be a dict from column to value, not {shown(at)}.")


def _held(
    observed: Observed, varying: Sequence[Hashable], at: Mapping[Hashable, Any]
) -> dict[Hashable, Any]:
    return {name: observed.typical(name) for name in observed.keys if name not in varying} | {**at}


def _titled(ax: "Axes", subject: str, held: Mapping[Hashable, Any]) -> "Axes":
    ax.set_title(
        caption(subject, f"at {describe(held)}" if held else ""), loc="left", size="medium"
    )
    return ax
