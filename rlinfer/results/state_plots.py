"""The plots of a fit along its state, which need the transitions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from rlinfer.diagnostics.notes import notes_of, warn_of
from rlinfer.errors import RLInferError, shown
from rlinfer.finding import Finding
from rlinfer.policies import Policy
from rlinfer.reports.plots.canvas import caption
from rlinfer.reports.plots.curves import curve_plot
from rlinfer.reports.plots.maps import add_observations, region_plot, step_plot, surface_plot
from rlinfer.results.plots import terms_of
from rlinfer.results.record import Record
from rlinfer.results.sections import Observed, describe, section
from rlinfer.results.value_functions import ValueFunctions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS, _SURFACE_POINTS, _POLICY_POINTS = 100, 36, 200
_MOST_CURVES = 16
_GRID = "the plot's grid"


@dataclass(frozen=True)
class Quantity:
    """What `plot_value` draws: values, differences from `versus`, or with `q` the Q-function."""

    functions: ValueFunctions
    versus: str | None
    q: bool
    action: Any
    alpha: float

    def __post_init__(self) -> None:
        if self.q and self.versus is not None:
            raise RLInferError("`versus` compares values, not Q-functions. Leave it or `q` out.")

    @property
    def name(self) -> str:
        if self.q:
            return "Q-function"
        return "value" if self.versus is None else f"difference from {self.versus}"

    def policies(self) -> list[str]:
        """Those that have this quantity: the learned ones first, and the behavior last."""
        summands, learned = self.functions.summands, self.functions.learned
        names = [n for n in summands if n != self.versus and not isinstance(summands[n], str)]
        fixed = [name for name in names if name not in learned and _rules(self.functions, [name])]
        ranked = fixed if self.q else [*(n for n in names if n in learned), *fixed, *names]
        if not ranked:
            raise RLInferError(
                f"No policy here has a {self.name} to plot. Fit a fixed one with "
                'method="sieve", or see results.plot().'
            )
        return list(dict.fromkeys(ranked))

    def tables(
        self, policy: str, states: pd.DataFrame
    ) -> tuple[dict[str, pd.DataFrame], list[Finding]]:
        """Return the intervals at these states for each action asked for, and any doubts."""
        if not self.q:
            table, findings = self.functions.predict(
                states, policy, self.versus, self.alpha, "at", _GRID
            )
            return {"": table}, findings
        actions = self.functions.sample.space.actions
        table = self.functions.q_values(states, policy, self.alpha, "at")
        asked = actions.labels if self.action is None else [self.action]
        codes = (actions.code(label, "`action`") for label in asked)
        return {
            f"{actions.name} = {actions.labels[c]}": table[c :: len(actions)] for c in codes
        }, []


def plot_value(
    record: Record,
    wanted: Quantity,
    x: Any,
    y: Any,
    policies: Sequence[str] | None,
    at: Mapping[Hashable, Any] | None,
    ax: "Axes | None",
) -> "Axes":
    at = _settings(at)
    varies = y is not None or wanted.q or any(map(is_list_like, at.values()))
    if not policies:
        able = wanted.policies()
        policies = able[:1] if varies else [n for n in record.inference.names if n in able]
    involved = [*policies, *filter(None, [wanted.versus])]
    observed = _observed(wanted.functions, _rules(wanted.functions, involved))
    names = sorted(observed.axes(x, y, 1, at), key=observed.is_discrete)
    is_surface = len(names) == 2 and not observed.is_discrete(names[1])
    if len(names) == 2 and not is_surface:
        levels = observed.scale(names.pop(), _CURVE_POINTS)
        at = {levels.name: levels.values, **at}
    scales = [observed.scale(n, _SURFACE_POINTS if is_surface else _CURVE_POINTS) for n in names]
    held = _held(observed, names, at)
    series = {name: list(held.pop(name)) for name, value in at.items() if is_list_like(value)}
    settings = [dict(zip(series, values, strict=True)) for values in product(*series.values())]
    if not 0 < len(settings) <= _MOST_CURVES:
        raise RLInferError(
            f"That makes {len(settings):,} curves for each policy, and a plot holds 1 to "
            f"{_MOST_CURVES}. Choose a few values with `at`, such as at={{column: [a, b]}}."
        )

    grid = section(scales, held)
    drawn = grid[observed.surrounds(grid[names])] if is_surface else grid
    tables, findings = {}, []
    for policy, setting in product(policies, settings):
        by_action, doubts = wanted.tables(policy, pd.DataFrame({**drawn, **setting}))
        findings += doubts
        for action, table in by_action.items():
            parts = [policy * (len(policies) > 1), action, describe(setting)]
            tables[", ".join(filter(None, parts))] = table.reindex(grid.index)
    warn_of(notes_of(findings))
    if all(table["estimate"].isna().all() for table in tables.values()):
        raise RLInferError("The data support no estimate at these states. Choose others with `at`.")

    label = caption(wanted.name, terms_of(record, wanted.alpha), width=45)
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
    subject = [policies[0]] * (len(policies) == 1) + list(tables) * (len(tables) == 1)
    return _titled(ax, ", ".join(filter(None, subject)), held)


def plot_policy(
    functions: ValueFunctions,
    x: Any,
    y: Any,
    name: str | None,
    at: Mapping[Hashable, Any] | None,
    ax: "Axes | None",
) -> "Axes":
    name, policy = _one_rule(functions, name)
    at = _settings(at)
    observed = _observed(functions, [policy])
    names = observed.axes(x, y, 2, at)
    scales = [observed.scale(column, _POLICY_POINTS) for column in names]
    held = _held(observed, names, at)
    if any(map(is_list_like, held.values())):
        raise RLInferError("A policy's map is for one state. Give each column of `at` one value.")
    space = functions.sample.space
    _, states = space.read_complete(section(scales, held), "at", policy.named_inputs)
    shares = np.vstack([policy.probabilities(chunk) for chunk in states.chunks()])
    codes, labels = shares.argmax(axis=1), space.actions.labels
    key = f"likeliest {space.actions.name}" if shares.max(1).min() < 1 else space.actions.name
    if len(scales) == 1:
        ax = step_plot(scales[0], codes, labels, key, ax=ax)
    else:
        grid = codes.reshape(len(scales[1].values), -1)
        ax = region_plot(scales[0], scales[1], grid, labels, key, ax=ax)
        if not any(scale.discrete for scale in scales):
            add_observations(ax, *observed.dots(names))
    return _titled(ax, name + ", learned on all the data" * (name in functions.learned), held)


def _one_rule(functions: ValueFunctions, name: str | None) -> tuple[str, Policy]:
    for candidate in [*functions.learned, *functions.summands] if name is None else [name]:
        if candidate in functions.learned:
            return candidate, functions.learned[candidate]._policy
        for rule in _rules(functions, [candidate]):
            return candidate, rule
    raise RLInferError(
        f"There is no rule to draw{'' if name is None else f' for `{name}`'}. Name a learned "
        'policy, or a fixed one other than the behavior that was fitted with method="sieve".'
    )


def _rules(functions: ValueFunctions, names: Sequence[str]) -> list[Policy]:
    """Return the rules that were evaluated under these names. The behavior has none."""
    return [policy for policy in functions.policies(*names) if policy.is_stated]


def _observed(functions: ValueFunctions, rules: Sequence[Policy]) -> Observed:
    return Observed.of(functions.sample, [key for rule in rules for key in rule.named_inputs])


def _settings(at: object) -> dict[Hashable, Any]:
    if at is None or isinstance(at, Mapping | pd.Series):
        return {} if at is None else dict(at)
    raise RLInferError(f"`at` must be a dict from column to value, not {shown(at)}.")


def _held(
    observed: Observed, varying: Sequence[Hashable], at: Mapping[Hashable, Any]
) -> dict[Hashable, Any]:
    return {name: observed.typical(name) for name in observed.keys if name not in varying} | {**at}


def _titled(ax: "Axes", subject: str, held: Mapping[Hashable, Any]) -> "Axes":
    ax.set_title(caption(subject, f"at {describe(held)}" * bool(held)), loc="left", size="medium")
    return ax
