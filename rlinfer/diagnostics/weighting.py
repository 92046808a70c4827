"""What must be said of DRL, IPW and AIPW in particular."""

from collections.abc import Iterator

import numpy as np

from rlinfer.design.table.sample import Sample
from rlinfer.diagnostics.notes import Note
from rlinfer.estimators.methods import AIPW, DRL, Method


def method_notes(method: Method, sample: Sample, gamma: float, std_error: float) -> Iterator[Note]:
    if isinstance(method, DRL) and not method.rests_on_sieve:
        text = (
            "The basis and Markov checks apply to the sieve, so DRL's estimates have not had them."
        )
        yield Note("checks", text, failed=False)
    if isinstance(method, DRL | AIPW):
        return
    rows = sample.gather(len(sample))
    first = np.flatnonzero(~rows.follows)
    lengths = np.diff(first, append=len(rows))
    truncation = float(np.mean(gamma**lengths * rows.continues[first + lengths - 1]))
    lost = truncation * np.abs(rows.reward).mean() / (1 - gamma)
    yield Note(
        "truncation",
        f"IPW stops at the end of each trajectory, where the discount gamma^T averages "
        f"{truncation:.2g}, so it leaves out rewards worth about {lost:.2g} in size. AIPW and the "
        "sieve do not.",
        failed=bool(lost > std_error / 2),
    )
