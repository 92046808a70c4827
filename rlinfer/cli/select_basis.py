"""``rlinfer select-basis``."""

import argparse

import rlinfer as rl
from rlinfer.cli import output, study

NAME = "select-basis"
PURPOSE = "Choose the size of the basis for one policy's value."
EXAMPLES = """examples:
  rlinfer select-basis trial.csv "reward ~ activity + location | prompt | person | decision" \\
      --policy "activity < 0" --method cv --candidate 2 --candidate 4 --candidate 6

The report gives the chosen formula, ready for `rlinfer fit`.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    estimation = study.add_arguments(parser)
    study.add_policy_argument(estimation, "one fixed policy (default: behavior)")
    add = parser.add_argument_group("selection").add_argument
    add("--method", help="simulation (default), or cv, which is much quicker")
    add(
        "--candidate",
        action="append",
        metavar="DF|TERMS",
        help="a size for each continuous variable, or a state written out; repeatable",
    )
    add("--replications", type=int, metavar="N", help="simulated studies (default: 200)")
    output.add_arguments(parser)


def run(arguments: argparse.Namespace) -> list[str]:
    loaded = study.load(arguments)
    options = loaded.options | study.given(arguments, "method", "replications")
    if arguments.candidate:
        options["candidates"] = [
            int(text) if text.isdecimal() else loaded.wording.expression(text)
            for text in arguments.candidate
        ]
    chosen = rl.select_basis(loaded.wording.table, loaded.formula, **options)
    fields = {"formula": chosen.formula, "method": chosen.method, "candidates": chosen.table}
    output.report(arguments, chosen.summary(), lambda: fields | {"file_notes": loaded.notes})
    return loaded.notes
