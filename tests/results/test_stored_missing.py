"""Stored fits with missing values, which have the optional keys of pooling and of filled gaps."""

from pathlib import Path

import numpy as np

import rlinfer as rl

STORED = Path(__file__).parents[1] / "data"


def test_pooled_imputations_open_for_ever():
    loaded = rl.load(STORED / "pooled_v1.rlinfer")
    limits = [[-0.4908885, 0.9405440], [-1.8782674, 0.4157255]]
    np.testing.assert_allclose(loaded.conf_int(), limits, atol=1e-6)
    np.testing.assert_allclose(loaded.diagnostics.fmi, [0.1871398, 0.1696759], atol=1e-6)


def test_a_stored_rule_tells_a_gap_from_the_value_that_fills_it():
    rule = rl.load(STORED / "rule_with_gaps_v1.rlinfer").learned_policy
    assert rule({"x": [-3, 0, 2, np.nan]}).tolist() == [0, 1, 1, 0]
