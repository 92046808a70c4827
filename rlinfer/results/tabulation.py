"""The summary of a fit."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rlinfer.analyses.report import interval_columns, rounded
from rlinfer.inference.contrasts import Comparison
from rlinfer.inference.pooling import Pooled
from rlinfer.reports import Cell, Summary, Table, count, decimals_by_row, fixed, p_value
from rlinfer.results.record import Record


def adjusted(p_values: Sequence[float], method: str) -> list[float]:
    """Correct for multiplicity, passing over the missing p-values."""
    corrected = np.array(p_values, dtype=float)
    known = np.argsort(corrected)[: np.count_nonzero(~np.isnan(corrected))]
    if method == "holm":
        # Every summary needs Holm's, and statsmodels' runs the garbage collector each time.
        steps = corrected[known] * np.arange(len(known), 0, -1)
        corrected[known] = np.maximum.accumulate(steps).clip(max=1)
    elif len(known) > 1:
        from statsmodels.stats.multitest import multipletests

        corrected[known] = multipletests(corrected[known], method=method)[1]
    return list(corrected)


def estimates(record: Record, alpha: float, versus: str | None = None) -> dict[str, Comparison]:
    """Return each policy's value, or else each other policy's difference from `versus`."""
    inference = record.inference
    return {
        name: inference.test(inference.weights(name, versus), alpha)
        for name in inference.names
        if name != versus
    }


def summarise(record: Record, alpha: float, versus: str | None = None) -> Summary:
    """Lay out the values, their differences from `versus`, any learned rules, and the notes."""
    values = estimates(record, alpha)
    columns = ["policy", *interval_columns(alpha)]
    rows: list[list[Cell]] = [
        [name, *numbers, *_health(record, name, values[name])]
        for name, numbers in zip(values, rounded(values.values()), strict=True)
    ]
    beyond = ["beyond"] if "beyond" in record.diagnostics else []
    tables = [_with_fmi(Table("Values", [*columns, "support", *beyond, "eff. n"], rows), record)]
    baseline = versus or record.baseline or record.inference.names[0]
    differences = estimates(record, alpha, baseline)
    if differences:
        table = _differences(f"Differences from {baseline}", columns, differences)
        tables.append(_with_fmi(table, record, baseline))
        if "one_step" in record.diagnostics:
            tables.append(_one_step(record, baseline, differences))
    for name, outcome in record.outcomes.items():
        found = estimates(outcome, alpha)
        rows = [[policy, *row] for policy, row in zip(found, rounded(found.values()), strict=True)]
        tables.append(_with_fmi(Table(f"Values of the outcome {name}", columns, rows), outcome))
    notes = [note.text for note in record.notes]
    for name, rule in record.rules.items():
        if rule is not None:
            tables += rule._policy_summary.tables(name)
            notes += [note for note in rule._policy_summary.notes if note not in notes]
    return Summary("Policy values", record.facts, tables, notes)


def _with_fmi(table: Table, record: Record, versus: str | None = None) -> Table:
    """Add each policy's fraction of missing information, if the results are pooled."""
    inference = record.inference
    if not isinstance(inference, Pooled):
        return table
    rows = []
    for row in table.rows:
        fraction = inference.missing_information(inference.weights(str(row[0]), versus))
        rows.append([*row, fixed(fraction, 2)])
    return Table(table.title, [*table.columns, "fmi"], rows)


def _health(record: Record, name: str, value: Comparison) -> list[Cell]:
    support, size = record.diagnostics.loc[name, ["support", "effective_n"]]
    known = math.isfinite(size) and math.isfinite(value.estimate)
    shares = [support]
    if "beyond" in record.diagnostics:
        shares.append(record.diagnostics.loc[name, "beyond"])
    cells: list[Cell] = [fixed(share, 3) for share in shares]
    return [*cells, count(round(size)) if known else fixed(math.nan)]


def _one_step(record: Record, baseline: str, found: Mapping[str, Comparison]) -> Table:
    """Set each difference beside the paper's, to show how much the choice of model matters."""
    values = record.diagnostics["one_step"]
    places = decimals_by_row(
        [row.estimate for row in found.values()], [row.std_error for row in found.values()]
    )
    rows: list[list[Cell]] = []
    for (name, row), decimals in zip(found.items(), places, strict=True):
        papers = values[name] - values[baseline] if math.isfinite(row.estimate) else math.nan
        rows.append([name, fixed(row.estimate, decimals), fixed(papers, decimals)])
    title = "The same differences by a one-step Markov fit with no fixed effects (Shi et al. 2022)"
    return Table(title, ["policy", "this fit", "one-step"], rows)


def _differences(title: str, columns: Sequence[str], found: Mapping[str, Comparison]) -> Table:
    """Lay out the differences with their tests, and Holm's p-values if there are several."""
    columns = [*columns, "t", "P>|t|"]
    rows: list[list[Cell]] = [
        [name, *numbers, fixed(row.statistic, 2), p_value(row.p_value)]
        for (name, row), numbers in zip(found.items(), rounded(found.values()), strict=True)
    ]
    if len(found) > 1:
        columns = [*columns, "Holm p"]
        holm = adjusted([row.p_value for row in found.values()], "holm")
        for cells, corrected in zip(rows, holm, strict=True):
            cells.append(p_value(corrected))
    return Table(title, columns, rows)
