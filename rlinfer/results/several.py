"""Several fits in one table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rlinfer.analyses.report import rounded
from rlinfer.errors import RLInferError, counted, shown
from rlinfer.inference.contrasts import Comparison
from rlinfer.reports import Cell, Number, Summary, Table
from rlinfer.results.record import Record
from rlinfer.results.tabulation import estimates
from rlinfer.results.value_results import ValueResults

_TIDY_COLUMNS = ["fit", "policy", "estimate", "std_error", "conf_low", "conf_high"]


def side_by_side(
    fits: Mapping[Any, ValueResults] | Iterable[ValueResults],
    *,
    versus: str | None = None,
    alpha: float = 0.05,
) -> Summary:
    """Report several fits with a column for each, as a sensitivity analysis does.

    Parameters
    ----------
    fits : dict or list of ValueResults
        A dict's keys head the columns; a list's fits are numbered. Loaded results serve too.
    versus : str, optional
        The policy that differences are taken from, which every fit must have. By default it is
        the behavior, in those fits that have it.
    alpha : float
        The intervals have the level 1 − `alpha`.

    Returns
    -------
    Summary
        What the fits share, their values and differences, what sets them apart, and all their
        notes. A failed check is marked in its fit's heading.

    Examples
    --------
    >>> import rlinfer as rl
    >>> data = rl.environments.scenario("A").simulate(n=40, horizon=40, seed=0)
    >>> model = rl.ValueModel(data, "reward ~ x1 + x2 | action | id | t")
    >>> fits = {f"gamma {g}": model.fit(policy=["behavior", 1], gamma=g) for g in (0.3, 0.7)}
    >>> rl.side_by_side(fits).tables[0].columns
    ['policy', 'gamma 0.3', 'gamma 0.7']
    """
    records = records_of(fits)
    notes, headings = _notes(records)
    values = {name: estimates(record, alpha) for name, record in records.items()}
    differences: dict[str, dict[str, Comparison]] = {name: {} for name in records}
    for name, record in records.items():
        baseline = versus or record.baseline
        if baseline is not None:
            position = record.inference.index(baseline)
            differences[name] = estimates(record, alpha, record.inference.names[position])
    tables = [_estimates("Values", headings, values)]
    if any(differences.values()):
        tables.append(_estimates(f"Differences from {versus or 'behavior'}", headings, differences))

    shared, distinct = _settings(records)
    if distinct:
        tables.append(Table("How the fits differ", ["setting", "fits", "value"], distinct))
    key = (
        f"Under each estimate are its standard error and its {100 * (1 - alpha):g}% interval. Fits "
        "to the same data are correlated, so the intervals do not test one column against another."
    )
    return Summary("Policy values, side by side", shared, tables, [key, *notes])


def records_of(fits: Any) -> dict[str, Record]:
    """Read the argument `fits`, and return each one's record by its name."""
    if isinstance(fits, Mapping):
        named = [(str(name), fit) for name, fit in fits.items()]
    else:
        listing = fits if isinstance(fits, Iterable) else [fits]
        named = [(f"({number})", fit) for number, fit in enumerate(listing, 1)]
    if not named:
        raise RLInferError("`fits` is empty. Give a list or a dict of the results of rl.fit.")
    strays = [fit for _, fit in named if not isinstance(fit, ValueResults)]
    if strays:
        raise RLInferError(
            f"`fits` holds {counted(len(strays), 'item')} that rl.fit or rl.load did not return "
            f"(first: {shown(strays[0])}). Give a list or a dict of their results."
        )
    if len(dict(named)) < len(named):
        raise RLInferError("Two keys of `fits` read the same as text. Give each fit its own name.")
    return {name: fit._record for name, fit in named}


def _settings(records: Mapping[str, Record]) -> tuple[list[tuple[str, str]], list[list[str]]]:
    """Return the facts that all the fits share, and rows for the others."""
    holders: dict[str, dict[str, list[str]]] = {}
    for name, record in records.items():
        for label, value in record.facts:
            holders.setdefault(label, {}).setdefault(value, []).append(name)
    shared = []
    distinct = []
    for label, values in holders.items():
        for value, names in values.items():
            if len(names) == len(records):
                shared.append((label, value))
            else:
                distinct.append([label, ", ".join(names), value])
    return shared, distinct


def _notes(records: Mapping[str, Record]) -> tuple[list[str], list[str]]:
    """Return each note once, with the fits it concerns, and headings that cite the failures."""
    concerned: dict[str, list[str]] = {}
    for name, record in records.items():
        for note in record.notes:
            concerned.setdefault(note.text, []).append(name)
    notes = [
        text if len(names) == len(records) else f"For {', '.join(names)} only. {text}"
        for text, names in concerned.items()
    ]
    # The key to the table is note 1.
    numbers = {text: number for number, text in enumerate(concerned, 2)}
    headings = [
        name + "".join(f" [{numbers[note.text]}]" for note in record.notes if note.failed)
        for name, record in records.items()
    ]
    return notes, headings


def _estimates(
    title: str, headings: Sequence[str], found: Mapping[str, Mapping[str, Comparison]]
) -> Table:
    numbers = {
        fit: dict(zip(rows, rounded(rows.values()), strict=True)) for fit, rows in found.items()
    }
    rows: list[Sequence[Cell]] = []
    for policy in dict.fromkeys(policy for each in found.values() for policy in each):
        columns = [_stacked(each.get(policy)) for each in numbers.values()]
        rows += zip([policy, "", ""], *columns, strict=True)
    tidy: list[list[Cell]] = [
        [fit, policy, *cells] for fit, each in numbers.items() for policy, cells in each.items()
    ]
    return Table(title, ["policy", *headings], rows, Table(title, _TIDY_COLUMNS, tidy))


def _stacked(numbers: Sequence[Number] | None) -> list[Cell]:
    if numbers is None:
        return ["", "", ""]
    estimate, std_error, low, high = numbers
    if math.isnan(estimate.value):
        return [estimate, "", ""]
    spread = Number(std_error.value, f"({std_error})")
    return [estimate, spread, Number(estimate.value, f"[{low}, {high}]")]
