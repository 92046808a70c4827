"""Whether the basis check's pilot loses any warning: python -m benchmarks.basis_pilot

Each simulated table has 100,000 rows, and a reward that the basis misses by more and more. It is
checked as usual, and again with no pilot. The action follows the state, so the misfit is a bias.
"""

from unittest import mock

import numpy as np
from scipy import special

import rlinfer as rl
from benchmarks.beyond_markov_tables import before, carried, long_table
from benchmarks.harness import main
from rlinfer.diagnostics.of_model import basis

REPLICATIONS = 4
SHAPE = 1_000, 100
# Each has the state's terms, the misfit's shape, its sizes, and the spread of a trait.
MISFITS = {
    "A bend": ("s(s, df=3)", lambda s: np.sin(2 * s), (0, 0.05, 0.15, 0.5), 0),
    "A bend, with a trait": ("s(s, df=3)", lambda s: np.sin(2 * s), (0.15, 0.5, 1, 2), 1),
    "A rare tail": ("s", lambda s: s < -2, (0, 1, 3, 10), 0),
    "A rare tail, with a trait": ("s", lambda s: s < -2, (1, 3, 10, 30), 1),
}


def misfitted(seed, misfit, trait):
    rng = np.random.default_rng(seed)
    s = carried(before(0.87 * rng.normal(size=SHAPE), rng.normal(size=(SHAPE[0], 1))), 0.5)
    a = 1 * (rng.random(SHAPE) < special.expit(s))
    r = s + a * misfit(s) + trait * rng.normal(size=(SHAPE[0], 1)) + rng.normal(size=SHAPE)
    return long_table(s=s, a=a, r=r)


def _checked(table, terms):
    """Return the check's p-value, and whether it warns."""
    with rl.errors.silenced():
        results = rl.fit(table, f"r ~ {terms} | a | id | t", policy=1, progress=False)
    warns = any(note.cause == "basis" and note.failed for note in results._record.notes)
    return results.diagnostics.basis_p.item(), warns


def warnings_lost(study):
    """The tables that the pilot clears, those that the full check warns of, and those in both."""
    for name, (terms, shape, sizes, trait) in MISFITS.items():
        counts = np.zeros(4, dtype=int)
        for size in sizes:
            for seed in range(study.replications or REPLICATIONS):
                table = misfitted(seed, lambda s, size=size, shape=shape: size * shape(s), trait)
                usual_p, _ = _checked(table, terms)
                with mock.patch.object(basis, "_has_pilot", return_value=False):
                    full_p, warns = _checked(table, terms)
                is_cleared = usual_p != full_p
                counts += [1, is_cleared, warns, is_cleared and warns]
        columns = ["tables", "cleared by the pilot", "warned of in full", "both"]
        yield [{"misfit": name, **dict(zip(columns, counts, strict=True))}]


if __name__ == "__main__":
    main(__doc__, [warnings_lost])
