"""``rlinfer person-periods``, which cuts a cohort's follow-up into periods for ``rlinfer fit``."""

import argparse
from collections.abc import Iterator

import pandas as pd

import rlinfer as rl
from rlinfer.cli import options, output
from rlinfer.cli.inputs import read_file
from rlinfer.cli.matching import NameMatcher
from rlinfer.cli.syntax import parse_literal, split_name
from rlinfer.errors import listed
from rlinfer.formula.names import quoted
from rlinfer.reports.csv import guarded

NAME = "person-periods"
PURPOSE = "Cut visits or start-stop rows into periods of equal length, and write them as CSV."
EXAMPLES = """examples:
  Visits, each with the subject's end of follow-up and a code for why it ended:
    rlinfer person-periods visits.csv --id id --time day --end futime --every 365.25 \\
        --event "died=status == 2" --event "transplant=status == 1" --output years.csv

  Start-stop rows with dates:
    rlinfer person-periods spells.csv --id id --time start --end stop --event died \\
        --every "3 months" --output quarters.csv
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "file", metavar="FILE", help="CSV, Excel, Parquet, Stata, SAS, SPSS, R or JSON Lines"
    )
    add = parser.add_argument_group("the follow-up").add_argument
    add("--id", required=True, metavar="COLUMN", help="the subject")
    add("--time", required=True, metavar="COLUMN", help="the time of the visit, or the row's start")
    add("--end", required=True, metavar="COLUMN", help="the end of follow-up, or the row's stop")
    add(
        "--event",
        required=True,
        action="append",
        metavar="EVENT",
        help="what happened at --end: a column, or NAME=CONDITION; repeatable",
    )
    add = parser.add_argument_group("the periods").add_argument
    add(
        "--every",
        required=True,
        type=parse_literal,
        metavar="LENGTH",
        help='the length of a period: a number, 30D or "3 months"',
    )
    add(
        "--origin",
        type=parse_literal,
        metavar="TIME",
        help="when the first period begins: auto (default), entry, or a time",
    )
    add(
        "--period-weights",
        metavar="NAME",
        help="add a column with the share of each period that was seen, for fit --period-weights",
    )
    options.add_reading_arguments(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write the table here, atomically")


def run(arguments: argparse.Namespace) -> list[str]:
    """Write the periods, and return the notes on reading and cutting."""
    output.check_destinations(arguments, arguments.file)
    matcher = NameMatcher(read_file(arguments, arguments.file))
    settings = options.given(arguments, "every", "origin", "period_weights")
    for role in ("id", "time", "end"):
        settings[role] = matcher.column(getattr(arguments, role))
    events = {}
    for name, condition in map(split_name, arguments.event):
        if name:
            events[name] = matcher.expression(condition)
        else:
            column = matcher.column(condition)
            events[column] = quoted(column)
    periods = rl.person_periods(matcher.table, event=events, **settings)
    output.write_frame(periods, arguments.output)
    return [*matcher.notes, *periods.attrs["notes"], *_guarded_labels(periods)]


def _guarded_labels(periods: pd.DataFrame) -> Iterator[str]:
    """Name the labels that `fit` will meet with an apostrophe before them."""
    for name, column in periods.items():
        cells = column.unique() if column.dtype.kind in "OU" else []
        changed = [cell for cell in cells if isinstance(cell, str) and guarded(cell) != cell]
        if changed:
            yield (
                f"In `{name}`, an apostrophe was put before {listed(changed)}, so that no "
                "spreadsheet runs it as a formula. It is now part of the label."
            )
