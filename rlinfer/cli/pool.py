"""``rlinfer pool``, which combines the saved fits to several imputed tables."""

import argparse

import rlinfer as rl
from rlinfer.arguments import number_in
from rlinfer.cli import output
from rlinfer.cli.fit import json_fields

NAME = "pool"
PURPOSE = "Combine the saved fits to several imputations of one table, by Rubin's rules."
EXAMPLES = """examples:
  Fit each imputed table in the same way, and then pool the fits:
    for table in imputed*.csv; do
        rlinfer fit $table "y ~ x | a | id | t" --policy 0 --policy 1 --save $table.rlinfer
    done
    rlinfer pool imputed*.rlinfer
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("fits", nargs="+", metavar="FIT", help="a file from rlinfer fit --save; two or more")
    add("--versus", metavar="NAME", help="the baseline of differences (default: the behavior)")
    add(
        "--alpha",
        type=float,
        default=0.05,
        metavar="A",
        help="1 - the confidence level (default: 0.05)",
    )
    add = output.add_arguments(parser, plot=True).add_argument
    add("--save", metavar="FILE", help="store the pooled results for rlinfer.load")


def run(arguments: argparse.Namespace) -> list[str]:
    """Pool the fits, and write the report and any other files."""
    alpha = number_in("alpha", arguments.alpha, 0, 1)
    output.check_destinations(arguments, *arguments.fits)
    results = rl.pool(map(rl.load, arguments.fits))
    summary = results.summary(alpha, versus=arguments.versus)
    baseline = arguments.versus or results._record.baseline or results.params.index[0]

    if arguments.save:
        results.save(arguments.save)
    if arguments.plot:
        output.write_plot(results.plot(versus=arguments.versus, alpha=alpha), arguments.plot)
    fields = json_fields(results, results.model.formula, baseline, alpha, file_notes=[])
    output.report(arguments, summary, lambda: fields | {"imputations": len(arguments.fits)})
    return []
