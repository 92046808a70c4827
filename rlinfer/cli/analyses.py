"""The analyses that ``rlinfer fit`` can add to its report, for each policy against the baseline."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from rlinfer.analyses.report import interval_table
from rlinfer.cli.inputs import Inputs, action_column
from rlinfer.cli.syntax import (
    parse_assignments,
    parse_literal,
    split_assignments,
    split_commas,
    split_list,
)
from rlinfer.errors import RLInferError, listed
from rlinfer.inference.ratios import SCALES
from rlinfer.policies import BEHAVIOR
from rlinfer.reports import Summary, Table
from rlinfer.results import Sensitivity, ValueResults

# The attributes of a `Sensitivity` that go into the JSON.
_SENSITIVITY_FIELDS = (
    "cf_y",
    "cf_d",
    "rho",
    "estimate",
    "lower",
    "upper",
    "conf_low",
    "conf_high",
    "robustness_value",
    "robustness_value_of_limit",
)


@dataclass(frozen=True)
class AnalysisRequest:
    """A fit, with the command that asks for analyses of it and the name of the baseline policy."""

    results: ValueResults
    arguments: argparse.Namespace
    inputs: Inputs
    baseline: str

    @property
    def contrasts(self) -> list[tuple[str, str | None]]:
        """Each policy that has a value, with the baseline; or the only policy alone."""
        others = self.results.params.dropna().index.drop(self.baseline, errors="ignore")
        return [(name, self.baseline) for name in others] or [(self.baseline, None)]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The `contrasts`, for an analysis that is only of a difference."""
        pairs = [(name, versus) for name, versus in self.contrasts if versus is not None]
        if not pairs:
            raise RLInferError(
                "A ranking is by the gain from one policy over another, and only one has a value. "
                "Give a second with --policy."
            )
        return pairs

    @property
    def stated_policies(self) -> list[str]:
        """Each policy that has a value, but for the behavior unless it is the only one."""
        names = list(self.results.params.dropna().index)
        return [name for name in names if name not in BEHAVIOR] or names


@dataclass(frozen=True)
class AnalysisOutput:
    """What one analysis adds: `tables` and `notes` to the report, and `records` to JSON's `key`.

    If it has a `plot`, ``--plot`` draws that.
    """

    key: str
    tables: Sequence[Table]
    notes: Sequence[str]
    records: Sequence[dict[str, Any]]
    plot: Callable[[], Any] | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add an option for each analysis."""
    add = parser.add_argument_group("further analyses").add_argument
    add("--versus", metavar="NAME", help="the baseline of differences (default: the behavior)")
    add("--curve", action="store_true", help="the running totals of a finite horizon")
    add("--each-step", action="store_true", help="the curve of each step's own reward")
    add("--ratio", action="store_true", help="each value divided by the baseline's")
    add(
        "--scale",
        choices=list(SCALES),
        default="difference",
        help="how each policy is compared with the baseline, also by --by and --moderators",
    )
    add("--by", metavar="GROUPS", help="the differences in subgroups: a column or an expression")
    add("--moderators", metavar="TERMS", help='effect modifiers, as in "day + place"')
    add("--importance", action="store_true", help="which variables tell who gains")
    add(
        "--gain-curve",
        action="store_true",
        help="the gain from treating the top-ranked share; --joint, --seed and --plot apply to it",
    )
    add(
        "--joint",
        action="store_true",
        help="simultaneous intervals for a curve, subgroups or doses",
    )
    add(
        "--sensitivity",
        nargs="?",
        const="cf_y=0.03",
        metavar="STRENGTHS",
        help='bounds under unmeasured confounding; by default "cf_y=0.03, cf_d=0.03, rho=1"',
    )
    add("--benchmark", metavar="COLUMN", help="bounds for a confounder as strong as this column")
    add(
        "--dropout-shift",
        action="append",
        metavar="SHIFT",
        help='if censored subjects did this much worse: a number, or "high=1, low=0"; repeatable',
    )
    add("--dropout-cause", metavar="CONDITION", help="shift only the losses where this is true")
    add(
        "--compare",
        action="append",
        nargs=2,
        metavar=("A", "B"),
        help='two values of any outcomes, such as "died[low]" "low", on the --scale; repeatable',
    )
    add(
        "--delayed",
        nargs=2,
        metavar=("A", "B"),
        help="one decision's effect on later rewards, between two policies or actions; "
        "--by, --scale and --plot then apply to it",
    )
    add(
        "--delayed-steps",
        nargs=2,
        type=int,
        metavar=("FIRST", "LAST"),
        help="the steps of --delayed (default: -3 8)",
    )
    add(
        "--dose-response",
        nargs="*",
        metavar="DOSES",
        help='the value of each constant dose, as in 0.5 1 2, or "price=[2, 3]" channel=web '
        "(default: the deciles); --joint, --plot and --versus, which may be a dose, apply to it",
    )
    add("--natural-course", action="store_true", help="the behavior's curve beside the observed")
    add("--balance", action="store_true", help="the state's balance under each policy's weights")
    add("--adherence", action="store_true", help="how many subjects follow each policy, by step")


def run(request: AnalysisRequest) -> list[AnalysisOutput]:
    """Run the analyses that the command names."""
    analyses: dict[str, Callable[[AnalysisRequest], Iterator[AnalysisOutput]]] = {
        "curve": partial(_curves, cumulative=True),
        "each_step": partial(_curves, cumulative=False),
        "ratio": partial(_ratios, scale="ratio"),
        "scale": _on_scale,
        "by": _subgroups,
        "compare": _comparisons,
        "moderators": _moderation,
        "importance": _importance,
        "gain_curve": _gain_curve,
        "sensitivity": _sensitivity,
        "benchmark": _benchmark,
        "dropout_shift": _dropout,
        "delayed": _delayed,
        "natural_course": _natural_course,
        "balance": _balance,
        "adherence": _adherence,
    }
    if request.arguments.dropout_cause and not request.arguments.dropout_shift:
        raise RLInferError("--dropout-cause needs a --dropout-shift to apply.")
    if request.arguments.delayed:
        del analyses["by"], analyses["scale"]
    elif request.arguments.delayed_steps:
        raise RLInferError("--delayed-steps needs --delayed, with the two actions to compare.")
    outputs: list[AnalysisOutput] = []
    for option, analysis in analyses.items():
        if getattr(request.arguments, option):
            outputs += analysis(request)
    if request.arguments.dose_response is not None:
        outputs += _dose_response(request)
    return outputs


def extended(summary: Summary, outputs: Sequence[AnalysisOutput]) -> Summary:
    """Return `summary` with the analyses' tables and notes after its own, and no note twice."""
    tables = list(summary.tables)
    notes = list(summary.notes)
    for output in outputs:
        tables += output.tables
        notes += output.notes
    return replace(summary, tables=tables, notes=list(dict.fromkeys(notes)))


def json_fields(outputs: Sequence[AnalysisOutput]) -> dict[str, list[dict[str, Any]]]:
    """Gather the analyses' records under their keys."""
    fields: dict[str, list[dict[str, Any]]] = {}
    for output in outputs:
        fields.setdefault(output.key, []).extend(output.records)
    return fields


def _curves(request: AnalysisRequest, cumulative: bool) -> Iterator[AnalysisOutput]:
    alpha = request.arguments.alpha
    joint = request.arguments.joint
    notes = ["Each curve's intervals hold together."] if joint else []
    key = "curves" if cumulative else "steps"
    title = "Running total of" if cumulative else "Each step under"
    for policy in request.results.params.dropna().index:
        curve = request.results.curve(policy, alpha=alpha, joint=joint, cumulative=cumulative)
        table = interval_table(f"{title} {policy}", curve, alpha)
        yield AnalysisOutput(key, [table], notes, _records(curve.reset_index(), term=policy))


def _on_scale(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    """Add the ratios that ``--scale`` names, unless ``--ratio`` has added them."""
    scale = request.arguments.scale
    if scale != "difference" and not (scale == "ratio" and request.arguments.ratio):
        yield from _ratios(request, scale)


def _ratios(request: AnalysisRequest, scale: str) -> Iterator[AnalysisOutput]:
    alpha = request.arguments.alpha
    rows = {
        policy: vars(request.results.compare(policy, versus, alpha=alpha, scale=scale))
        for policy, versus in request.contrasts
        if versus
    }
    if rows:
        ratios = pd.DataFrame.from_dict(rows, orient="index").rename_axis("policy")
        title = f"{scale.replace('_', ' ').capitalize()}s to {request.baseline}"
        table = interval_table(title, ratios, alpha)
        yield AnalysisOutput(f"{scale}s", [table], [], _records(ratios.reset_index(names="term")))


def _comparisons(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    alpha = request.arguments.alpha
    scale = request.arguments.scale
    rows = {
        f"{a} against {b}": vars(request.results.compare(a, b, alpha=alpha, scale=scale))
        for a, b in request.arguments.compare
    }
    found = pd.DataFrame.from_dict(rows, orient="index").rename_axis("comparison")
    table = interval_table(f"Comparisons, by their {scale.replace('_', ' ')}", found, alpha)
    yield AnalysisOutput("comparisons", [table], [], _records(found.reset_index(names="term")))


def _subgroups(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    alpha = request.arguments.alpha
    joint = request.arguments.joint
    by = request.inputs.matcher.column_or_expression(request.arguments.by)
    scale = request.arguments.scale
    for policy, versus in request.contrasts:
        groups = request.results.compare_by(
            policy, versus, by, alpha=alpha, joint=joint, scale=scale
        )
        fields = {
            "scale": scale,
            "table": groups.table.reset_index(names="group"),
            "test": vars(groups.heterogeneity),
        }
        yield _contrast_output("groups", policy, versus, groups.summary(), fields)


def _moderation(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    alpha = request.arguments.alpha
    terms = request.inputs.matcher.expression(request.arguments.moderators)
    scale = request.arguments.scale
    for policy, versus in request.contrasts:
        moderation = request.results.moderation(policy, versus, terms, scale=scale)
        fields = {
            "scale": scale,
            "table": moderation.tidy(alpha),
            "test": vars(moderation.heterogeneity),
        }
        yield _contrast_output("moderation", policy, versus, moderation.summary(alpha), fields)


def _importance(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    for policy, versus in request.pairs:
        found = request.results.importance(policy, versus, **_ranking_options(request))
        fields = {"table": found.table.reset_index(), "test": vars(found.heterogeneity)}
        yield _contrast_output("importance", policy, versus, found.summary(), fields)


def _gain_curve(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    for policy, versus in request.pairs:
        curve = request.results.gain_curve(policy, versus, **_ranking_options(request))
        fields = {
            "table": curve.table.reset_index(),
            "toc": curve.toc.reset_index(),
            "areas": curve.areas.reset_index(),
            "test": vars(curve.heterogeneity),
        }
        output = _contrast_output("gain_curve", policy, versus, curve.summary(), fields)
        yield replace(output, plot=curve.plot)


def _ranking_options(request: AnalysisRequest) -> dict[str, Any]:
    arguments = request.arguments
    return {"alpha": arguments.alpha, "joint": arguments.joint, "seed": arguments.seed or 0}


def _sensitivity(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    for policy, versus in request.contrasts:
        bounds = _bounds(request, policy, versus)
        fields = {name: getattr(bounds, name) for name in _SENSITIVITY_FIELDS}
        yield _contrast_output(
            "sensitivity", policy, versus, bounds.summary(), fields, bounds.conclusion
        )


def _benchmark(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    column = request.inputs.matcher.column(request.arguments.benchmark)
    for policy, versus in request.contrasts:
        bounds = _bounds(request, policy, versus).benchmark(column)
        fields = {name: getattr(bounds, name) for name in _SENSITIVITY_FIELDS}
        yield _contrast_output(
            "benchmark", policy, versus, bounds.summary(), fields, bounds.conclusion
        )


def _bounds(request: AnalysisRequest, policy: str, versus: str | None) -> Sensitivity:
    """Bound one contrast under the confounding that ``--sensitivity`` describes."""
    text = request.arguments.sensitivity
    strengths = parse_assignments("--sensitivity", text) if text else {}
    unknown = strengths.keys() - {"cf_y", "cf_d", "rho", "null"}
    if unknown:
        raise RLInferError(f"--sensitivity takes cf_y, cf_d, rho and null, not {listed(unknown)}.")
    return request.results.sensitivity(policy, versus, alpha=request.arguments.alpha, **strengths)


def _dropout(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    alpha = request.arguments.alpha
    shifts = [_shift(text, request.inputs) for text in request.arguments.dropout_shift]
    cause = request.inputs.dropout_cause
    for policy, versus in request.contrasts:
        shifted = request.results.dropout_sensitivity(
            policy, versus, shift=shifts, cause=cause, alpha=alpha
        )
        fields = {"table": shifted.table.reset_index(), "tipping_point": shifted.tipping_point}
        yield _contrast_output(
            "dropout", policy, versus, shifted.summary(), fields, shifted.conclusion
        )


def _delayed(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    arguments = request.arguments
    a, b = (_policy_or_action(text, request) for text in arguments.delayed)
    options = {"scale": arguments.scale, "alpha": arguments.alpha, "joint": arguments.joint}
    if arguments.delayed_steps:
        first, last = arguments.delayed_steps
        options["steps"] = range(first, last + 1)
    if arguments.by:
        options["by"] = request.inputs.matcher.column_or_expression(arguments.by)
    effects = request.results.delayed_effects(a, b, **options)

    table = effects.table.join(effects.details)
    record = {
        "term": arguments.delayed[0],
        "versus": arguments.delayed[1],
        "table": table.reset_index(names=["group", "step"][-table.index.nlevels :]),
        "pre_trend": vars(effects.pre_trend),
    }
    if arguments.by:
        record["test"] = vars(effects.heterogeneity)
    summary = effects.summary()
    facts = dict(summary.facts)
    tables = [replace(own, title=f"Delayed effects. {own.title}") for own in summary.tables]
    design = f"The delayed effects are of {facts['Compared']}. The design {facts['Design']}."
    yield AnalysisOutput("delayed", tables, [design, *summary.notes], [record], effects.plot)


def _policy_or_action(text: str, request: AnalysisRequest) -> Any:
    if text in request.results.params.index:
        return text
    return request.inputs.matcher.label(parse_literal(text), action_column(request.inputs.formula))


def _dose_response(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    arguments = request.arguments
    versus = arguments.versus
    if versus is not None and versus not in request.results.params.index:
        versus = parse_literal(versus)
    response = request.results.dose_response(
        _doses(arguments.dose_response, request.inputs),
        versus,
        alpha=arguments.alpha,
        joint=arguments.joint,
    )
    summary = response.summary()
    tables = [_with_flags(table, response.table["flags"]) for table in summary.tables]
    record = {"versus": arguments.versus, "table": response.table.reset_index()}
    yield AnalysisOutput("dose_response", tables, summary.notes, [record], response.plot)


def _with_flags(table: Table, flags: Iterable[str]) -> Table:
    """Name each dose's failed checks, since the notes have other numbers in the whole report."""
    rows = [[*row[:-1], flag] for row, flag in zip(table.rows, flags, strict=True)]
    return Table(f"Dose response. {table.title}", [*table.columns[:-1], "flags"], rows)


def _doses(texts: Sequence[str], inputs: Inputs) -> Any:
    """Read some amounts, or the amounts or labels of some parts of the action."""
    pieces = [piece for text in texts for piece in split_commas(text)]
    if not any("=" in piece for piece in pieces):
        return [parse_literal(item) for piece in pieces for item in split_list(piece)] or None
    return {
        name: [inputs.matcher.label(parse_literal(item), name) for item in split_list(values)]
        for name, values in split_assignments("--dose-response", pieces)
    }


def _natural_course(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    course = request.results.natural_course(alpha=request.arguments.alpha)
    fields = {
        "table": course.table.reset_index(),
        "groups": course.groups.reset_index(),
        "p_value": course.p_value,
    }
    summary = course.summary()
    tables = [replace(table, title=f"Natural course. {table.title}") for table in summary.tables]
    yield AnalysisOutput("natural_course", tables, summary.notes, [fields])


def _balance(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    for policy in request.stated_policies:
        found = request.results.balance(policy)
        summary = found.summary()
        conclusion, *notes = summary.notes
        fields = {"table": found.table.reset_index(), "effective_n": found.effective_n}
        summary = replace(summary, notes=notes)
        yield _contrast_output("balance", policy, None, summary, fields, conclusion)


def _adherence(request: AnalysisRequest) -> Iterator[AnalysisOutput]:
    for policy in request.stated_policies:
        found = request.results.adherence(policy)
        fields = {"table": found.table.reset_index()}
        yield _contrast_output("adherence", policy, None, found.summary(), fields)


def _shift(text: str, inputs: Inputs) -> Any:
    """Read one number, or a number for each action."""
    if "=" not in text:
        return parse_literal(text)
    action = action_column(inputs.formula)
    return {
        inputs.matcher.label(parse_literal(label), action): size
        for label, size in parse_assignments("--dropout-shift", text).items()
    }


def _contrast_output(
    key: str,
    policy: str,
    versus: str | None,
    summary: Summary,
    fields: dict[str, Any],
    conclusion: str | None = None,
) -> AnalysisOutput:
    """Mark an analysis's tables, conclusion and JSON fields with the contrast that it is about."""
    contrast = policy if versus is None else f"{policy} - {versus}"
    if fields.get("scale", "difference") != "difference":
        contrast = f"{fields['scale'].replace('_', ' ')} of {policy} to {versus}"
    tables = [replace(table, title=f"{table.title}: {contrast}") for table in summary.tables]
    conclusions = [] if conclusion is None else [f"For {contrast}: {conclusion}"]
    record = {"term": policy, "versus": versus, **fields}
    return AnalysisOutput(key, tables, [*conclusions, *summary.notes], [record])


def _records(table: pd.DataFrame, **leading: Any) -> list[dict[str, Any]]:
    """Return a record for each row, each beginning with the `leading` fields."""
    return [leading | row for row in table.rename(columns=str).to_dict("records")]
