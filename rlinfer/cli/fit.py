"""``rlinfer fit``."""

import argparse
from functools import partial
from typing import Any

import rlinfer as rl
from rlinfer.arguments import number_in
from rlinfer.cli import analyses, output, study
from rlinfer.cli.wording import literal
from rlinfer.policies import BEHAVIOR

NAME = "fit"
PURPOSE = "Estimate the values of policies, each with an interval."
EXAMPLES = """examples:
  The behaviour, each constant action and the best rule that can be learned:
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

`rlinfer dataset simulated_trial --output trial.csv` writes the table of these examples.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    estimation = study.add_arguments(parser)
    study.add_policy_argument(estimation, "repeatable (default: behavior, each action, optimal)")
    study.add_estimator_arguments(estimation)
    estimation.add_argument("--weights", metavar="COLUMN", help="each subject's sampling weight")
    estimation.add_argument(
        "--alpha", type=float, default=0.05, metavar="A", help="1 - coverage (default: 0.05)"
    )
    add = parser.add_argument_group("what the value is").add_argument
    add("--horizon", type=literal, metavar="H", help="the number of rewards that count, or average")
    add(
        "--by-stage",
        dest="stationary",
        action="store_const",
        const=False,
        help="each subject's first, second, ... decision has its own coefficients",
    )
    study.add_value_arguments(add)
    add(
        "--outcome",
        action="append",
        metavar="[NAME=]REWARD",
        help="one more reward for the same policies; repeatable",
    )
    analyses.add_arguments(parser)
    add = output.add_arguments(parser, plot=True).add_argument
    add("--save", metavar="FILE", help="store the results for rlinfer.load")
    add("--influence", metavar="FILE", help="write each transition's influence as CSV")


def run(arguments: argparse.Namespace) -> list[str]:
    alpha = number_in("alpha", arguments.alpha, 0, 1)
    loaded = study.load(arguments)
    results = rl.fit(loaded.wording.table, loaded.formula, **loaded.options)

    policies = loaded.options.get("policy", {}).items()
    usual = (name for name, policy in policies if policy in BEHAVIOR)
    baseline = arguments.versus or next(usual, results.params.index[0])
    summary = results.summary(alpha, versus=baseline)
    added = analyses.additions(analyses.Asked(results, arguments, loaded.wording, baseline))

    def fields() -> dict[str, Any]:
        differences = results.compare_all(baseline, None, alpha=alpha)
        holm = results.compare_all(baseline, alpha=alpha)["p_value"]
        outcomes = {name: results.outcome(name).tidy(alpha) for name in results.outcomes}
        return {
            "formula": loaded.formula,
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
            "file_notes": loaded.notes,
            **({"outcomes": outcomes} if outcomes else {}),
            **analyses.fields(added),
        }

    if arguments.save:
        results.save(arguments.save)
    if arguments.plot:
        draw = (
            partial(results.plot_curve, joint=arguments.joint) if arguments.curve else results.plot
        )
        output.write_plot(draw(versus=arguments.versus, alpha=alpha), arguments.plot)
    if arguments.influence:
        output.write_frame(results.influence(), arguments.influence)
    output.report(arguments, analyses.extended(summary, added), fields)
    return loaded.notes
