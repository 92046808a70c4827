"""An event that ends the process may be good or bad, and only the user can say which."""

import numpy as np
import pandas as pd
import pytest

from rlinfer.cli import main
from tests.shared import quiet_fit

FORMULA = "died ~ 1 | action | id | t"
RISK = {"terminal": "died", "horizon": 3}


@pytest.fixture(scope="module")
def cohort():
    """Action 1 cuts the hazard from 0.4 to 0.1."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.repeat(range(300), 3), "t": np.tile(range(3), 300)})
    table["action"] = rng.integers(0, 2, len(table))
    table["died"] = (rng.random(len(table)) < 0.4 - 0.3 * table.action).astype(int)
    return table[table.groupby("id").died.cumsum() == table.died]


def mentions_direction(results):
    return results.notes.text.str.contains("minimize=True").any()


def test_no_optimum_is_learned_unasked(cohort):
    results = quiet_fit(cohort, FORMULA, **RISK)
    assert list(results.params.index) == ["behavior", "always 0", "always 1"]
    assert mentions_direction(results)


@pytest.mark.parametrize(("minimize", "hazard"), [(True, 0.1), (False, 0.4)])
def test_either_direction_brings_it_back(cohort, minimize, hazard):
    results = quiet_fit(cohort, FORMULA, minimize=minimize, **RISK)
    assert results.params["optimal"] == pytest.approx(1 - (1 - hazard) ** 3, abs=0.08)
    assert not mentions_direction(results)


def test_an_optimum_that_is_asked_for_says_which_way_it_went(cohort):
    assert mentions_direction(quiet_fit(cohort, FORMULA, policy="optimal", **RISK))


@pytest.mark.parametrize(("flags", "is_learned"), [([], False), (["--maximize"], True)])
def test_the_command_line_can_give_the_direction(cohort, tmp_path, flags, is_learned):
    cohort.to_csv(tmp_path / "cohort.csv", index=False)
    call = ["fit", str(tmp_path / "cohort.csv"), FORMULA, "--terminal", "died", "--horizon", "3"]
    main([*call, *flags, "--output", str(tmp_path / "values.csv")])
    assert ("\noptimal," in (tmp_path / "values.csv").read_text()) == is_learned
