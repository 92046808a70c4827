"""The options that several commands share."""

import argparse
from typing import Any, TypeAlias

from rlinfer.cli.syntax import parse_literal

ArgumentGroup: TypeAlias = argparse._ArgumentGroup


def add_trajectory_arguments(parser: argparse.ArgumentParser) -> ArgumentGroup:
    """Add the file, the formula and their options, and return the group for estimation."""
    parser.add_argument(
        "file", metavar="FILE", help="CSV, Excel, Parquet, Stata, SAS, SPSS, R or JSON Lines"
    )
    parser.add_argument("formula", metavar="FORMULA", help='"reward ~ state | action | id | time"')
    estimation = parser.add_argument_group("estimation")
    add = estimation.add_argument
    add("--gamma", type=float, metavar="G", help="the discount factor per step (default: 0.5)")
    add(
        "--reference",
        metavar="STATES",
        help="the distribution of starting states: initial (default), pooled, a condition, a file "
        'of states, or "x1=0.5, x2=low"',
    )
    add("--seed", type=int, metavar="N", help="the seed of every random choice (default: 0)")

    add = parser.add_argument_group("trajectories").add_argument
    add("--terminal", metavar="COLUMN", help="true at a terminal event; or an expression")
    add(
        "--available",
        action="append",
        metavar="[ACTION=]COLUMN",
        help="false where treatment, or that action, was impossible; repeat for each action",
    )
    add(
        "--next-state",
        action="append",
        metavar="COLUMN=NEXT",
        help="for one (s, a, r, s') on a row; repeat for each state column",
    )
    add(
        "--step",
        type=parse_literal,
        help="the time between decisions: auto (default), a number, 3h or irregular",
    )
    add(
        "--max-gap",
        type=parse_literal,
        metavar="GAP",
        help="with irregular times, the longest gap that is one step",
    )
    add(
        "--missing",
        choices=["impute", "indicator", "drop", "raise"],
        help="how to handle missing values (default: impute)",
    )
    add_reading_arguments(parser)
    return estimation


def add_estimator_arguments(estimation: ArgumentGroup) -> None:
    """Add the options of the estimator, for the commands that report values."""
    estimation.add_argument(
        "--cov-type", metavar="TYPE", help="the sandwich: auto (default), HC2, HC0 or cluster"
    )
    estimation.add_argument(
        "--cluster", metavar="COLUMN", help="cluster the standard errors by this column"
    )
    estimation.add_argument(
        "--absorb",
        action="append",
        metavar="COLUMN",
        help="absorb fixed effects for this column; repeatable, or auto (default), or none",
    )
    estimation.add_argument(
        "--no-jackknife",
        dest="jackknife",
        action="store_const",
        const=False,
        help="skip the jackknife's correction for the bias of subject fixed effects",
    )
    estimation.add_argument(
        "--memory",
        type=parse_literal,
        metavar="M",
        help="later rewards credited to an action directly: auto (default), or a number from 0",
    )
    estimation.add_argument(
        "--penalty",
        type=parse_literal,
        metavar="P",
        help="the smoothing penalty: auto, a strength, or 0 (default: only where it is needed)",
    )
    estimation.add_argument(
        "--ridge", type=float, metavar="R", help="a ridge penalty on Q's variation (default: 0)"
    )
    estimation.add_argument(
        "--method",
        dest="estimator",
        metavar="METHOD",
        help="auto (the default), sieve, boosted, drl, ipw or aipw; or a call, as in "
        "ipw(propensity=COLUMN)",
    )
    estimation.add_argument(
        "--basis-exponent",
        type=float,
        metavar="E",
        help="the automatic sieve has about N**E functions (default: 3/7)",
    )
    estimation.add_argument(
        "--no-checks",
        dest="checks",
        action="store_const",
        const=False,
        help="skip the diagnostic checks that refit the model",
    )


def add_value_arguments(group: ArgumentGroup) -> None:
    """Add the options about the value that `fit` and the action sets share."""
    add = group.add_argument
    add(
        "--discount-per",
        type=parse_literal,
        metavar="TIME",
        help="the time that gamma discounts, such as 30D",
    )
    add("--minimize", action="store_const", const=True, help="a smaller reward is better")
    add(
        "--maximize",
        dest="minimize",
        action="store_const",
        const=False,
        help="a larger reward is better, even if it marks a terminal event",
    )


def add_policy_argument(group: ArgumentGroup, how_many: str) -> None:
    """Add ``--policy``, whose help ends with `how_many`."""
    group.add_argument(
        "-p",
        "--policy",
        action="append",
        metavar="[NAME=]POLICY",
        help=f"a keyword, an action, an expression or rule(...); {how_many}",
    )


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `read_table`."""
    group = parser.add_argument_group("reading the file (each is detected unless given)")
    add = group.add_argument
    add("--separator", metavar="MARK", help="what separates the fields: a character, tab or space")
    add("--decimal", metavar="MARK", help="the decimal mark, '.' or ','; it settles 1,234")
    order = group.add_mutually_exclusive_group().add_argument
    order("--dayfirst", action="store_const", const=True, help="01/02/2024 is 1 February")
    order(
        "--monthfirst", action="store_const", const=False, dest="dayfirst", help="it is 2 January"
    )
    add("--date-format", metavar="FORMAT", help="an unusual spelling of dates, such as %%Y%%m%%d")
    add("--encoding", metavar="NAME", help="the text's encoding, such as cp1251")
    add("--sheet", metavar="NAME", help="a workbook's sheet, or an R workspace's data frame")
    add("--header-line", type=int, metavar="N", help="the line with the column names, from 1")
    add("--text", action="append", metavar="COLUMN", help="keep this column as text; repeatable")
    add("--na-values", action="append", metavar="TEXT", help="means missing, in place of NA etc.")
    add("--max-bytes", type=int, metavar="N", help="the size limit (default: 2000000000)")


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the options that the user gave, so that the rest keep the library's defaults."""
    values = {name: getattr(arguments, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}
