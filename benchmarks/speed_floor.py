"""The array work that a panel fit cannot avoid, with nothing around it. A part of benchmarks.speed.

It has the shapes of two fixed policies on 1,000 subjects × 100 decisions, and random numbers in
them. The features are ready-made, and there is no reading, imputing, solving or check of the basis.
"""

from functools import partial

import numpy as np
from scipy import sparse

from benchmarks.speed_panel import drifting, panel_fit, two_way_regression
from benchmarks.timing import in_turn, report
from rlinfer.data.runs import Runs, traced

SUBJECTS = 1_000
LENGTH = 100
CHUNK = 8_000
FUNCTIONS = 16
LAGGED_TERMS = 3
TESTED_ROWS = 50_000
TESTED_TERMS = 16


class Chunk:
    """Some whole subjects' features, with what adds them up by time, subject and half."""

    def __init__(self, rng):
        row = np.arange(CHUNK)
        action = rng.integers(2, size=CHUNK)
        self.features = rng.normal(size=(FUNCTIONS, CHUNK + 1))
        self.rows = [np.flatnonzero(action == own) for own in (0, 1)]
        self.subjects = Runs.of(row // LENGTH)
        self.kept = 0.5 * (row % LENGTH > 0)
        groups = row % LENGTH, row // LENGTH, 2 * row // LENGTH
        each = [sparse.csr_array((np.ones(CHUNK), (own, row))) for own in groups]
        self.adding = sparse.vstack(each, format="csc")
        self.adding_own = [self.adding[:, rows] for rows in self.rows]

    def by_action(self):
        """Return each action's rows, with their features and those of their next states."""
        take = partial(self.features.take, axis=1, mode="clip")
        return [(rows, take(rows), take(rows + 1)) for rows in self.rows]

    def demeaned(self, columns):
        return columns - self.subjects.spread(self.subjects.sums(columns) / LENGTH)


def _tests(chunk, terms):
    """Fit the paper's model, and score some terms against its residuals."""
    adjusted = terms.copy()
    for rows, here, ahead in chunk.by_action():
        here @ here.T
        here @ ahead.T
        gradient = (here - ahead) @ terms[rows]
        adjusted[rows] -= here.T @ gradient
    influence = adjusted * terms[:, :1]
    return adjusted.T @ adjusted, influence.T @ influence


def _moments(chunk):
    """Sum the paper's moments, and the products with the panel model's instrument."""
    by_action = chunk.by_action()
    xi = np.zeros((CHUNK, 2 * FUNCTIONS + LAGGED_TERMS))
    for action, (rows, here, _) in enumerate(by_action):
        xi[rows, action * FUNCTIONS : (action + 1) * FUNCTIONS] = here.T
    z = traced(chunk.demeaned(xi), chunk.kept)
    sums = [chunk.adding @ xi, chunk.adding @ z, xi[:, -LAGGED_TERMS:].T @ z]
    for (rows, here, ahead), adding in zip(by_action, chunk.adding_own, strict=True):
        own = z.take(rows, axis=0)
        sums += [here @ here.T, here @ ahead.T, here @ own, ahead @ own, adding @ ahead.T]
    return sums


def _variance(chunk, square):
    """Find the leverages, and the weights and residuals of both fits of both policies."""
    w, e = np.empty((2, CHUNK, 4))
    for rows, here, ahead in chunk.by_action():
        for other in (here, ahead, ahead):
            np.einsum("ij,ij->j", other, square @ here)
        w[rows] = here.T @ square[:, :4]
        e[rows] = ahead.T @ square[:, :4] - here.T @ square[:, 4:8]
    w = chunk.demeaned(traced(chunk.demeaned(w), chunk.kept))
    return chunk.subjects.sums(w * chunk.demeaned(e))


def panel_floor():
    rng = np.random.default_rng(0)
    chunks = [Chunk(rng) for _ in range(SUBJECTS * LENGTH // CHUNK)]
    terms = rng.normal(size=(CHUNK, TESTED_TERMS))
    square = rng.normal(size=(FUNCTIONS, FUNCTIONS))

    def passes():
        for chunk in chunks[: TESTED_ROWS // CHUNK]:
            _tests(chunk, terms)
        for chunk in chunks:
            _moments(chunk)
        for chunk in chunks:
            _variance(chunk, square)

    table = drifting(SUBJECTS, LENGTH)
    fit = partial(panel_fit, table, policy=[0, 1])
    works = [partial(two_way_regression, table), passes, partial(fit, checks=False), fit]
    theirs, *ours = in_turn(works, 6)
    labels = "The bare passes", "Two fixed policies with checks=False", "Two fixed policies"
    for label, taken in zip(labels, ours, strict=True):
        report(f"{label}, on a panel of {len(table):,} rows", taken, "pyfixest", theirs)
