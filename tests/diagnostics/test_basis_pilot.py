"""On a large table the basis check starts from a pilot, which must lose no warning."""

import numpy as np
import pytest

from benchmarks.basis_pilot import misfitted
from rlinfer.diagnostics.of_model import basis
from rlinfer.diagnostics.of_model.basis import Evidence
from tests.shared import quiet_fit


def checked(table, monkeypatch):
    """Return the warnings' causes, and the number of rows in each of the check's refits."""
    sizes = []
    compare = basis._compare

    def counting(coarse, rich, part, *others):
        sizes.append(len(part))
        return compare(coarse, rich, part, *others)

    monkeypatch.setattr(basis, "_compare", counting)
    results = quiet_fit(table, "r ~ s(s, df=3) | a | id | t", policy=1, checks=True)
    return [note.cause for note in results._record.notes if note.failed], sizes


def test_a_sound_basis_is_cleared_by_the_pilot(monkeypatch):
    causes, sizes = checked(misfitted(0, np.zeros_like, trait=3), monkeypatch)
    assert not causes
    assert sizes == [pytest.approx(basis.PILOT, rel=0.3)]


def test_a_coarse_basis_goes_on_to_the_whole_check(monkeypatch):
    causes, sizes = checked(misfitted(0, lambda s: np.sin(2 * s), trait=0), monkeypatch)
    assert causes == ["basis"]
    assert sizes[1] == pytest.approx(50_000, rel=0.1)


@pytest.mark.parametrize(
    ("change", "variance", "clears"),
    [(0.3, 0.01, True), (-0.4, 0.01, False), (0, 0.04, False), (0, 0, False), (0, np.nan, False)],
)
def test_only_a_change_that_is_surely_small_clears(change, variance, clears):
    assert Evidence(change, variance).clears_basis(std_error=1) == clears
