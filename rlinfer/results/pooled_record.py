"""One record from those of the fits to several imputed tables: its numbers, header and notes."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rlinfer.arrays import Floats
from rlinfer.diagnostics.notes import Note
from rlinfer.errors import listed
from rlinfer.inference.pooling import Pooled, total_covariance
from rlinfer.results.record import Record

_NUMBER = re.compile(r"[<=] (?=\d)|-?\d[\d,]*(\.\d+)?(e[-+]?\d+)?")
_CHECK = "imputations"


def pooled_record(records: Sequence[Record]) -> Record:
    """Combine the records of fits that ask the same question."""
    first = records[0]
    inference = Pooled.of([record.inference for record in records])
    outcomes = {
        name: pooled_record([record.outcomes[name] for record in records])
        for name in first.outcomes
    }
    notes = [*_own_notes(records, inference), *_carried_notes(records)]
    return replace(
        first,
        inference=inference,
        cov_type=Counter(record.cov_type for record in records).most_common(1)[0][0],
        facts=_facts(records),
        notes=sorted(notes, key=lambda note: not note.failed),
        diagnostics=_diagnostics(records, inference),
        blocks=None,
        rules={},
        outcomes=outcomes,
        joint_covariance=_joint_covariance(records, inference, outcomes),
    )


def _without_numbers(text: str) -> str:
    """Blank out the counts and statistics in a text, which differ between imputations."""
    return _NUMBER.sub("#", text)


def _facts(records: Sequence[Record]) -> list[tuple[str, str]]:
    """Give each version of each line of the header, with the number of fits that have it."""
    count = len(records)
    by_line: dict[tuple[str, int], list[str]] = {}
    for record in records:
        repeats = Counter[str]()
        for label, text in record.facts:
            repeats[label] += 1
            by_line.setdefault((label, repeats[label]), []).append(text)

    facts = []
    for (label, _), texts in by_line.items():
        for version, alike in Counter(map(_without_numbers, texts)).most_common():
            text = next(text for text in texts if _without_numbers(text) == version)
            if alike < count:
                text = f"in {alike} of the {count} fits, {text}"
            elif len(set(texts)) > 1:
                text += " (the first fit's figures)"
            facts.append((label, text))
    pooling = f"{count}, by Rubin's rules, with Barnard and Rubin's degrees of freedom"
    return [*facts, ("Imputations", pooling)]


def _carried_notes(records: Sequence[Record]) -> Iterator[Note]:
    """Yield the fits' notes. Those that differ only in their figures are given once."""
    found: dict[object, dict[int, Note]] = {}
    for number, record in enumerate(records, start=1):
        repeats = Counter[object]()
        for note in record.notes:
            kind = (_without_numbers(note.text), note.policies, note.failed)
            repeats[kind] += 1
            found.setdefault((kind, repeats[kind]), {})[number] = note
    for by_fit in found.values():
        number, note = next(iter(by_fit.items()))
        if len(by_fit) == 1:
            note = replace(note, text=f"In fit {number} of {len(records)}. {note.text}")
        elif len(by_fit) < len(records) or len({own.text for own in by_fit.values()}) > 1:
            where = f"In {len(by_fit)} of the {len(records)} fits, such as fit {number}."
            note = replace(note, text=f"{where} {note.text}")
        yield note


def _own_notes(records: Sequence[Record], inference: Pooled) -> Iterator[Note]:
    """Yield what only the fits together can show."""
    sizes = [record.nobs for record in records]
    if min(sizes) < max(sizes):
        text = (
            f"The fits have from {min(sizes):,} to {max(sizes):,} transitions, and imputations of "
            "one table have the same rows. Leave out any fit to the original table, or to other "
            "data: Rubin's rules are not a meta-analysis."
        )
        yield Note(_CHECK, text)
    if len(inference.values) and len({part.values.tobytes() for part in inference.parts}) == 1:
        text = (
            "The fits all have the same estimates, so the intervals allow for no imputation. "
            "Unless nothing that they read was missing, draw each imputation with its own seed."
        )
        yield Note(_CHECK, text)
    lacking = [
        name
        for name in inference.names
        if not inference.knows(name) and any(part.knows(name) for part in inference.parts)
    ]
    if lacking:
        text = (
            f"There is no pooled estimate for {listed(lacking)}, since some of the fits have none. "
            "The notes on those fits say why."
        )
        yield Note(_CHECK, text, policies=tuple(lacking))
    yield Note(_CHECK, _meaning(records[0], inference), failed=False)


def _meaning(record: Record, inference: Pooled) -> str:
    """Say what the pooled intervals assume, and whether more imputations would steady them."""
    text = (
        "`fmi` is the fraction of the information that the gaps cost. Pooling assumes that values "
        "are missing at random, and were drawn from a model with the reward, the action and their "
        "interactions with the state."
    )
    baseline = record.baseline or inference.names[0]
    contrasts = [inference.weights(name, b) for name in inference.names for b in (None, baseline)]
    fractions = np.array(list(map(inference.missing_information, contrasts)))
    # The usual rule is one imputation for each percent of the information that is missing.
    advised = math.ceil(100 * np.nan_to_num(fractions).max())
    if advised > len(inference.parts):
        text += f" About {advised} imputations would make the results depend less on the seed."
    return text


def _diagnostics(records: Sequence[Record], inference: Pooled) -> pd.DataFrame:
    """Return the median of each diagnostic, with the pooled `df` and `fmi`."""
    names = pd.Index(inference.names, name="policy")
    by_policy = pd.concat([record.diagnostics for record in records]).groupby(level=0)
    table = by_policy.median().reindex(names)
    if all("one_step" in record.diagnostics for record in records):
        table["one_step"] = by_policy["one_step"].mean()
    else:
        table = table.drop(columns="one_step", errors="ignore")
    each = np.eye(len(names))
    table["df"] = list(map(inference.degrees_of_freedom, each))
    table["fmi"] = list(map(inference.missing_information, each))
    return table


def _joint_covariance(
    records: Sequence[Record], inference: Pooled, outcomes: dict[str, Record]
) -> Floats | None:
    """Pool the covariance of all the outcomes' values, if every fit has it."""
    estimates = []
    matrices = []
    for number, record in enumerate(records):
        if record.joint_covariance is None:
            return None
        sizes = [len(own.inference.values) for own in (record, *record.outcomes.values())]
        firsts = dict(zip(record.outcomes, np.cumsum(sizes), strict=False))
        each = [inference.places[number]]
        for name, outcome in outcomes.items():
            assert isinstance(outcome.inference, Pooled)
            each.append(firsts[name] + outcome.inference.places[number])
        places = np.concatenate(each)
        reported = [own.inference.reported for own in (record, *record.outcomes.values())]
        estimates.append(np.concatenate(reported)[places])
        matrices.append(record.joint_covariance[np.ix_(places, places)])
    return total_covariance(np.array(estimates), matrices)
