"""A stored fit with doses, which has the optional keys `beyond` and `learned_doses`."""

from pathlib import Path

import numpy as np

import rlinfer as rl

WITH_DOSES = Path(__file__).parents[1] / "data" / "doses_v1.rlinfer"


def test_a_fit_with_doses_opens_for_ever():
    loaded = rl.load(WITH_DOSES)
    np.testing.assert_allclose(loaded.params, [0.0949259, 0.1677248, np.nan, 0.5777274], atol=1e-6)
    np.testing.assert_allclose(loaded.diagnostics.beyond, [0, 0, 0.2979060, np.nan], atol=1e-6)
    assert loaded.notes.change[0]["policy"][2] == "np.maximum(dose - 0.3, 0)"
    assert "beyond" in str(loaded.summary())


def test_its_learned_policy_gives_the_doses_that_it_gave():
    doses = rl.load(WITH_DOSES).learned_policy({"severity": [-1.0, 0.0, 1.0]})
    np.testing.assert_allclose(doses, [0.2306454, 1.0576590, 1.1258225], atol=1e-6)
