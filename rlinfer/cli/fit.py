"""``rlinfer fit``."""

import argparse
from typing import Any

import rlinfer as rl
from rlinfer.arguments import number_in
from rlinfer.cli import output, study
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

policies:
  behavior    optimal    optimal(blocks=4)    low    always(low)    x > 0 and y < 2
  rule(x > 0, high, low)    randomized({low: 0.4, high: 0.6})    epsilon_greedy(x > 0, 0.1)

`rlinfer dataset simulated_trial --output trial.csv` writes the table of these examples.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    estimation = study.add_arguments(parser)
    study.add_policy_argument(estimation, "repeatable (default: behavior, each action, optimal)")
    study.add_estimator_arguments(estimation)
    estimation.add_argument(
        "--alpha", type=float, default=0.05, metavar="A", help="1 - coverage (default: 0.05)"
    )
    output.add_arguments(parser, plot=True).add_argument(
        "--save", metavar="FILE", help="store the results for rlinfer.load"
    )


def run(arguments: argparse.Namespace) -> list[str]:
    alpha = number_in("alpha", arguments.alpha, 0, 1)
    loaded = study.load(arguments)
    results = rl.fit(loaded.wording.table, loaded.formula, **loaded.options)

    def fields() -> dict[str, Any]:
        policies = loaded.options.get("policy", {}).items()
        usual = (name for name, policy in policies if policy in BEHAVIOR)
        baseline = next(usual, results.params.index[0])
        differences = results.compare_all(baseline, None, alpha=alpha)
        holm = results.compare_all(baseline, alpha=alpha)["p_value"]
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
        }

    if arguments.save:
        results.save(arguments.save)
    if arguments.plot:
        output.write_plot(results.plot(alpha=alpha), arguments.plot)
    output.report(arguments, results.summary(alpha), fields)
    return loaded.notes
