"""An ending that was not named is noticed, and subjects who merely leave are not taken for one."""

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.shared import quiet_fit

HAZARD, STEPS = 0.15, 8


def cohort(n=1500):
    """Each row earns about 1, and `died` has a constant hazard. Follow-up is 3 to 8 rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.repeat(range(n), STEPS), "t": np.tile(range(STEPS), n)})
    table["a"] = rng.integers(0, 2, len(table))
    table["r"] = rng.normal(1, 0.5, len(table))
    table["died"] = (rng.random(len(table)) < HAZARD).astype(int)
    alive = table.groupby("id").died.cumsum() == table.died
    return table[alive & (table.t <= 2 + table.id % 6)]


def fit(table, reward="r", **options):
    options = {"policy": "behavior", "horizon": STEPS, "missing": "impute"} | options
    return quiet_fit(table, f"{reward} ~ 1 | a | id | t", **options)


def advised(results):
    notes = results._record.notes_table().query("failed and check == 'endings'")
    return next((advice[0]["change"]["terminal"] for advice in notes.advice), None)


@pytest.mark.parametrize("options", [{}, {"missing": "drop"}, {"stationary": False}])
@pytest.mark.parametrize("reward", ["died", "died == 1", "-5 * died", "1 - died"])
def test_an_event_as_the_reward(reward, options):
    table = cohort()
    terminal = advised(fit(table, reward, **options))
    found = fit(table, reward, terminal=terminal)
    assert found.params.item() == fit(table, reward, terminal="died").params.item()


@pytest.mark.parametrize("labels", [(0, 1), (1, 0), (1, 2), (False, True), ("alive", "dead")])
def test_a_column_that_marks_the_ending(labels):
    table = cohort()
    table["died"] = table.died.map(dict(enumerate(labels)))
    found = fit(table, terminal=advised(fit(table)))
    assert found.params.item() == pytest.approx((1 - (1 - HAZARD) ** STEPS) / HAZARD, abs=0.15)


def test_the_reward_is_examined_on_dask():
    table = pytest.importorskip("dask.dataframe").from_pandas(cohort(), npartitions=3)
    assert advised(fit(table, "died")) == "died"


def test_subjects_who_merely_stop_or_leave_after_a_bad_reward():
    table = cohort().drop(columns="died")
    table["once"] = table.groupby("id").t.transform("size") == 1
    table["closing"] = table.t == STEPS - 1
    table["notes"] = [[]] * len(table)
    is_bad = table.r < 0.4
    left = table[is_bad.groupby(table.id).cumsum() == is_bad]
    for each in (table, left):
        assert advised(fit(each)) is None


def test_an_ending_does_not_matter_to_one_decision():
    assert advised(fit(cohort(), "died", horizon=None, gamma=0)) is None


def test_a_table_in_which_no_row_is_followed_has_no_future():
    first = cohort().query("t == 0")
    with pytest.raises(rl.RLInferError, match="no usable transitions"):
        fit(first)
    assert fit(first, horizon=None, gamma=0).params.item() == pytest.approx(first.r.mean())


def test_dropped_rows_are_examined_under_a_discount_by_time():
    options = {"missing": "drop", "horizon": None, "gamma": 0.9, "discount_per": 2}
    assert advised(fit(cohort(), "died", **options)) == "died"
