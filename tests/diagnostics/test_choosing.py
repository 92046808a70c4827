"""The choice among remedies, on made-up verdicts, and the form in which advice is kept."""

from dataclasses import asdict

import numpy as np
import pytest

from rlinfer.diagnostics.advice import Verdict, _changes
from rlinfer.diagnostics.notes import Note
from rlinfer.diagnostics.remedies import Remedy
from tests.diagnostics.test_advice import advised, fit, healthy
from tests.shared import quiet_fit

THIN, FAR, BASIS = ("thin data", "a"), ("far end", "a"), ("basis", "a")
POOLED, NEAR, NEARER = {"reference": "pooled"}, {"horizon": 9}, {"horizon": 3}


def verdict(*faults, missing=()):
    return Verdict(frozenset(faults), frozenset(missing))


def chosen(offers, first, outcomes):
    """`outcomes` pairs a change with its verdict. Any other change does nothing."""

    def refit(change):
        return next((after for made, after in outcomes if made == change), first)

    offers = [(fault, Remedy(change)) for fault, change in offers]
    return {fault: piece.change for fault, piece in _changes(offers, first, refit).items()}


@pytest.mark.parametrize("outcome", [None, verdict(THIN), verdict(BASIS), verdict(missing="a")])
def test_what_is_refused_or_useless_or_loses_an_estimate_is_passed_over(outcome):
    offers = [(THIN, POOLED), (THIN, NEAR)]
    assert chosen(offers, verdict(THIN), [(POOLED, outcome), (NEAR, verdict())]) == {THIN: NEAR}
    assert chosen(offers, verdict(THIN), [(POOLED, outcome)]) == {}


def test_each_warning_gets_the_least_change_that_clears_it():
    outcomes = [(NEAR, verdict(THIN)), (NEAR | POOLED, verdict())]
    found = chosen([(FAR, NEAR), (THIN, POOLED)], verdict(FAR, THIN), outcomes)
    assert found == {FAR: NEAR, THIN: NEAR | POOLED}


def test_two_warnings_never_advise_two_values_of_one_argument():
    offers = [(FAR, NEAR), (THIN, NEARER)]
    outcomes = [(NEAR, verdict(THIN)), (NEARER, verdict())]
    assert chosen(offers, verdict(FAR, THIN), outcomes) == {FAR: NEARER, THIN: NEARER}
    untried = _changes([(fault, Remedy(each)) for fault, each in offers], verdict(FAR, THIN), None)
    assert {fault: piece.change for fault, piece in untried.items()} == {FAR: NEAR}


def test_many_columns_of_whole_numbers_are_one_piece_of_advice():
    rng = np.random.default_rng(0)
    names = [f"k{index}" for index in range(10)]
    table = healthy(60).assign(**{name: lambda d: rng.integers(30, size=len(d)) for name in names})
    table["reward"] += 3 * table.s**2 * table.action
    state = " + ".join(["linear(s)", *names])
    reference = {"s": 0.0, **dict.fromkeys(names, 15)}
    results = fit(table, state, gamma=0, reference=reference, method="sieve")
    notes = results._record.notes_table().query("failed")
    assert " ".join(notes.text).count("are codes") == 1
    assert notes.advice.map(len).max() == 2


def test_a_lag_that_is_there_already_is_not_advised():
    table = healthy(600, 4, trait=1.0, treated=lambda state: 0.2 + 0.6 * (state["trait"] > 0))
    results = fit(table.dropna(), "s + lag(action == 1)", stationary=False, checks=False)
    assert advised(results, "subjects differ", ".*drove the actions")["formula"].count("lag(") == 1


def test_straight_lines_are_not_advised_to_hide_a_protocol():
    """Nobody with s below 0 was treated, and a line through the rest would look well supported."""
    table = healthy(treated=lambda state: 0.0005 + 0.999 * (state["s"] > 0))
    notes = fit(table, gamma=0, reference="pooled")._record.notes_table().query("failed")
    assert len(notes)
    assert "linear(" not in " ".join(notes.text)


def test_names_that_need_backticks_survive_in_an_advised_formula():
    table = healthy().assign(w=lambda d: (d.id % 7 * 1.5).mask((d.t % 5 == 3) & (d.t > 0)))
    table = table.rename(columns={"w": "body weight", "reward": "the score"})
    formula = "`the score` ~ s + log1p(`body weight`) | action | id | t"
    change = advised(quiet_fit(table, formula, policy=1), "Lost rows", ".*fair guess")
    assert change == {"formula": formula.replace("(`body weight`)", "(carried(`body weight`))")}
    assert not quiet_fit(table, policy=1, **change).notes.failed.any()


def test_a_note_is_restored_with_its_advice_or_from_a_file_that_has_none():
    notes = fit(healthy(trait=1.0), cov_type="HC2")._record.notes
    assert notes[0].change == {"cov_type": "auto"}
    assert [Note.restored(asdict(note)) for note in notes] == list(notes)
    assert Note.restored({"check": "basis", "text": "Basis.", "failed": True}).change == {}
