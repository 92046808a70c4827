"""``rlinfer fit``, which reports the values of policies and their differences."""

import argparse
from typing import Any

import rlinfer as rl
from rlinfer.arguments import number_in
from rlinfer.cli import analyses, options, output
from rlinfer.cli.inputs import Inputs, load_inputs
from rlinfer.cli.syntax import parse_literal
from rlinfer.policies import BEHAVIOR

NAME = "fit"
PURPOSE = "Estimate the values of policies, each with an interval."
EXAMPLES = """examples:
  The behavior, each constant action and the best rule that can be learned:
    rlinfer fit trial.csv "reward ~ activity + location | prompt | person | decision"

  Named policies, as JSON in a file:
    rlinfer fit trial.csv "reward ~ activity + location | prompt | person | decision" \\
        --available available --gamma 0.7 --policy behavior --policy never=0 \\
        --policy "idle=activity < 0 and location == 'home'" --output values.json

  The total over the next 20 decisions, step by step and by place:
    rlinfer fit trial.csv "reward ~ activity + location | prompt | person | decision" \\
        --horizon 20 --policy 0 --policy 1 --curve --by location

policies:
  behavior    optimal    optimal(blocks=4)    low    always(low)    x > 0 and y < 2
  rule(x > 0, high, low)    randomized({low: 0.4, high: 0.6})    epsilon_greedy(x > 0, 0.1)
  sequence(high, rule(x > 0, high, low))    optimal(tree(depth=2), cost=prompt, budget=0.3)
  odds(2, action=high)    start_when(x > 0, high, grace=2)

`rlinfer dataset simulated_trial --output trial.csv` writes the table of these examples.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    estimation = options.add_trajectory_arguments(parser)
    options.add_policy_argument(estimation, "repeatable (default: behavior, each action, optimal)")
    options.add_estimator_arguments(estimation)
    estimation.add_argument("--weights", metavar="COLUMN", help="each subject's sampling weight")
    estimation.add_argument(
        "--period-weights", metavar="COLUMN", help="the share of each row's period that was seen"
    )
    estimation.add_argument(
        "--alpha",
        type=float,
        default=0.05,
        metavar="A",
        help="1 - the confidence level (default: 0.05)",
    )
    value = parser.add_argument_group("what the value is")
    add = value.add_argument
    add(
        "--horizon",
        type=parse_literal,
        metavar="H",
        help="the number of rewards that count, or average",
    )
    add(
        "--by-stage",
        dest="stationary",
        action="store_const",
        const=False,
        help="each subject's first, second, ... decision has its own coefficients",
    )
    options.add_value_arguments(value)
    add(
        "--outcome",
        action="append",
        metavar="[NAME=]REWARD",
        help="one more reward for the same policies; repeatable",
    )
    add(
        "--competing",
        action="append",
        metavar="[NAME=]EVENT",
        help="true at an event that ends follow-up and is not the reward; repeatable",
    )
    analyses.add_arguments(parser)
    add = output.add_arguments(parser, plot=True).add_argument
    add("--save", metavar="FILE", help="store the results for rlinfer.load")
    add("--influence", metavar="FILE", help="write each transition's influence as CSV")


def run(arguments: argparse.Namespace) -> list[str]:
    """Fit, write the report and any other files, and return the notes on reading."""
    alpha = number_in("alpha", arguments.alpha, 0, 1)
    inputs = load_inputs(arguments)
    results = rl.fit(inputs.table, inputs.formula, **inputs.options)

    baseline = _named_baseline(arguments, results) or _default_baseline(results, inputs)
    summary = results.summary(alpha, versus=baseline)
    added = analyses.run(analyses.AnalysisRequest(results, arguments, inputs, baseline))

    if arguments.save:
        results.save(arguments.save)
    if arguments.plot:
        plots = [analysis.plot for analysis in added if analysis.plot is not None]
        if plots:
            axes = plots[0]()
        elif arguments.curve or arguments.each_step:
            axes = results.plot_curve(
                versus=arguments.versus,
                alpha=alpha,
                joint=arguments.joint,
                cumulative=not arguments.each_step,
            )
        else:
            axes = results.plot(versus=arguments.versus, alpha=alpha)
        output.write_plot(axes, arguments.plot)
    if arguments.influence:
        output.write_frame(results.influence(), arguments.influence)

    def fields() -> dict[str, Any]:
        of_fit = json_fields(results, inputs.formula, baseline, alpha, inputs.notes)
        return of_fit | analyses.json_fields(added)

    output.report(arguments, analyses.extended(summary, added), fields)
    return inputs.notes


def _named_baseline(arguments: argparse.Namespace, results: rl.ValueResults) -> str | None:
    """Return the policy that ``--versus`` names, unless that is a dose for ``--dose-response``."""
    versus: str | None = arguments.versus
    if versus is None or versus in results.params.index or arguments.dose_response is None:
        return versus
    return versus if isinstance(parse_literal(versus), str) else None


def _default_baseline(results: rl.ValueResults, inputs: Inputs) -> str:
    """Return the name given to the behavior policy, or else that of the first policy."""
    policies: dict[str, Any] = inputs.options.get("policy", {})
    for name, policy in policies.items():
        if policy in BEHAVIOR:
            return name
    return str(results.params.index[0])


def json_fields(
    results: rl.ValueResults, formula: str, baseline: str, alpha: float, file_notes: list[str]
) -> dict[str, Any]:
    """Return what JSON has of any results: the values, their differences and the notes."""
    differences = results.compare_all(baseline, None, alpha=alpha)
    holm = results.compare_all(baseline, alpha=alpha)["p_value"]
    fields = {
        "formula": formula,
        "gamma": results.gamma,
        "alpha": alpha,
        "cov_type": results.cov_type,
        "nobs": results.nobs,
        "subjects": results.nsubjects,
        "values": results.tidy(alpha),
        "baseline": baseline,
        "differences": differences.assign(p_holm=holm).rename_axis("term").reset_index(),
        "diagnostics": results.diagnostics.rename_axis("term").reset_index(),
        "notes": results.notes[["check", "text", "failed"]],
        "file_notes": file_notes,
    }
    if results.outcomes:
        fields["outcomes"] = {name: results.outcome(name).tidy(alpha) for name in results.outcomes}
    return fields
