"""The summary of a fit."""

import math
from collections.abc import Sequence

import numpy as np

from rlinfer.reports import Cell, Summary, Table, count, decimals_for, fixed, p_value
from rlinfer.results.inference import Comparison
from rlinfer.results.record import Record


def adjusted(p_values: Sequence[float], method: str) -> list[float]:
    """Correct for multiplicity, passing over the missing p-values."""
    from statsmodels.stats.multitest import multipletests

    corrected = np.array(p_values, dtype=float)
    if (known := ~np.isnan(corrected)).sum() > 1:
        corrected[known] = multipletests(corrected[known], method=method)[1]
    return list(corrected)


def summarise(record: Record, alpha: float) -> Summary:
    inference, names = record.inference, record.inference.names
    values = {name: inference.test(inference.weights(name), alpha) for name in names}
    baseline = record.baseline or names[0]
    differences = {
        name: inference.test(inference.weights(name, baseline), alpha)
        for name in names
        if name != baseline
    }
    decimals = decimals_for(found.std_error for found in values.values())
    ends = [f"[{alpha / 2:.4g}", f"{1 - alpha / 2:.4g}]"]

    def interval(found: Comparison) -> list[Cell]:
        numbers = found.estimate, found.std_error, found.conf_low, found.conf_high
        return [fixed(number, decimals) for number in numbers]

    def health(name: str) -> list[Cell]:
        support, size = record.diagnostics.loc[name, ["support", "effective_n"]]
        known = math.isfinite(size) and math.isfinite(values[name].estimate)
        return [fixed(support, 3), count(round(size)) if known else fixed(math.nan)]

    columns = ["policy", "estimate", "std err", *ends]
    rows = [[name, *interval(found), *health(name)] for name, found in values.items()]
    tables = [Table("Values", [*columns, "support", "eff. n"], rows)]
    if differences:
        holm = adjusted([found.p_value for found in differences.values()], "holm")
        many = len(differences) > 1
        rows = [
            [name, *interval(found), fixed(found.statistic, 2), p_value(found.p_value)]
            + [p_value(corrected)] * many
            for (name, found), corrected in zip(differences.items(), holm, strict=True)
        ]
        columns += ["t", "P>|t|"] + ["Holm p"] * many
        tables.append(Table(f"Differences from {baseline}", columns, rows))
    return Summary("Policy values", record.facts, tables, [note.text for note in record.notes])
