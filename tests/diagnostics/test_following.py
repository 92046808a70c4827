"""Advice is tried before it is given, and following it leads somewhere."""

import io

import pytest

import rlinfer as rl
from benchmarks.advice import GOOD_ENDS, QUIET, follow, refusals
from benchmarks.real_tables import TABLES
from tests.diagnostics.test_advice import fit, healthy

# A share of what `python -m benchmarks.advice` runs, with each sort of remedy.
CALLS = [
    ("epil", "default"),
    ("dietox", "far-sighted"),
    ("sitka", "average"),
    ("chicks", "one step"),
    ("cgd", "average"),
    ("pbcseq", "default"),
    ("heart", "to the end"),
    ("fatalities", "three stages"),
    ("seat belts", "one step"),
    ("job training", "average"),
    ("varying survival", "default"),
    ("opioid trial", "one step"),
]


@pytest.mark.parametrize(("name", "kind"), CALLS)
def test_following_the_advice_on_a_real_table(name, kind):
    entry = TABLES[name]
    if entry.absence:
        pytest.skip(entry.absence)
    table = entry.read()
    call = entry.call(kind) | {"policy": entry.fixed_policies(table)}
    path = follow(table, call)
    assert path.ended in GOOD_ENDS
    assert len(path.changes) <= 2
    assert all(len(advice) <= 2 for notes in path.warned for advice in notes.advice)
    assert not list(refusals(table, call, path.warned[0]))


def test_the_time_is_not_added_only_to_be_taken_out():
    """The effect fades, and at this discount a clock in the state runs far past the data."""
    table = healthy(200, 20, extra=lambda s, a: a * (2 - s["day"] / 5))
    call = {"formula": "reward ~ s | action | id | t", "policy": [0, 1], "gamma": 0.95}
    path = follow(table, call)
    assert path.ended == QUIET
    assert path.changes == [{"formula": "reward ~ s + t | action | id | t", "horizon": 20}]


def test_advice_is_tried_only_where_it_will_be_read():
    table = healthy()

    def is_tried(**options):
        notes = fit(table, "s + linear(t)", gamma=0.95, **options).notes
        return notes.advice[0][0]["is_tried"]

    assert is_tried()
    assert not is_tried(checks=False)
    with rl.errors.silenced():
        assert not is_tried()


def test_trying_advice_changes_neither_the_numbers_nor_the_model():
    model = rl.ValueModel(
        healthy(extra=lambda s, a: a * (1 - s["day"] / 20)), "reward ~ s | action | id | t"
    )
    with pytest.warns(rl.RLInferWarning, match="To clear this, add t to the state"):
        tried = model.fit([0, 1])
    assert tried.tidy().equals(model.fit([0, 1], checks=False).tidy())


def test_the_change_survives_saving():
    table = healthy()
    call = {"formula": "reward ~ s + linear(t) | action | id | t", "policy": 1, "gamma": 0.95}
    results = fit(table, **call)
    file = io.BytesIO()
    results.save(file)
    file.seek(0)
    notes = rl.load(file).notes
    assert notes.equals(results.notes)
    assert not rl.fit(table, **{**call, **notes.change[0]}).notes.failed.any()
