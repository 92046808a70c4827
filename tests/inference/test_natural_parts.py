"""Standard errors of changes to usual care, where the action's effect dwarfs the noise.

The natural actions are then nearly all of the error. They are drawn afresh at each step.
"""

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.shared import quiet_fit

POLICIES = {"usual": "behavior", "apart": "c + (c == 2) - (c == 1)", "high": "max(c, 2)"}
POOLED = {"memory": 0, "absorb": None}


def table(subjects, steps):
    rng = np.random.default_rng(0)
    rows = subjects * steps
    data = pd.DataFrame({"id": np.arange(rows) // steps, "t": np.arange(rows) % steps})
    data["s"] = rng.integers(0, 2, rows)
    data["c"] = rng.choice(4, rows, p=[0.1, 0.4, 0.4, 0.1])
    return data.assign(y=3 * data.c + 0.01 * rng.normal(size=rows))


@pytest.mark.parametrize("action", ["c", "continuous(c)"])
@pytest.mark.parametrize("reference", ["initial", "pooled", "s == 1"])
def test_one_decision_has_the_standard_error_of_a_mean(action, reference):
    data = table(1_000, 1)
    results = quiet_fit(data, f"y ~ s | {action}", policy=POLICIES, reference=reference)
    c = data.c[data.s == 1] if reference == "s == 1" else data.c
    rewards = 3 * pd.DataFrame({"usual": c, "apart": c + (c == 2) - (c == 1), "high": c.clip(2)})
    gains = rewards.drop(columns="usual").sub(rewards.usual, axis=0)
    np.testing.assert_allclose(results.bse, rewards.sem(), rtol=0.02)
    np.testing.assert_allclose(results.compare_all("usual").std_error, gains.sem(), rtol=0.02)


def test_multiplied_odds_have_the_delta_methods_standard_error():
    data = table(1_000, 1).assign(a=lambda data: data.c % 2)
    data["y"] = 3.0 * data.a + 0.01 * np.sin(data.id)
    p = data.a.mean()
    slope = 4 / (4 * p + 1 - p) ** 2
    results = quiet_fit(data, "y ~ s | a", policy=rl.odds(4))
    assert results.bse.item() == pytest.approx(3 * slope * data.a.sem(), rel=0.03)


def test_a_reference_that_names_the_action_holds_it_fixed():
    results = quiet_fit(table(1_000, 1), "y ~ s | c", policy=POLICIES, reference="c > 0")
    assert (results.bse < 0.001).all()


@pytest.mark.parametrize(
    ("action", "shows_last_state", "options"),
    [
        ("c", False, {"gamma": 0.5}),
        ("c", True, {"horizon": 3}),
        ("c", False, {"horizon": "average"}),
        ("c", False, {"stationary": False}),
        ("continuous(c)", False, {"gamma": 0.7}),
        ("continuous(c)", True, {"gamma": 0.7}),
        ("continuous(c)", False, {"gamma": 0.7, "reference": "pooled"}),
        ("continuous(c)", True, {"gamma": 0.7, "reference": {"s": 1}}),
    ],
)
def test_sums_by_row_agree_with_sums_by_subject(action, shows_last_state, options):
    # Clustering allows for any covariance of neighbouring rows. These rows fill two chunks.
    data = table(3_000, 3)
    if shows_last_state:
        data.loc[data.t == 2, ["c", "y"]] = np.nan
    call = {"formula": f"y ~ s | {action} | id | t", "policy": POLICIES, **POOLED, **options}
    by_row, by_subject = (quiet_fit(data, cov_type=kind, **call) for kind in ("HC2", "cluster"))
    np.testing.assert_allclose(by_row.bse, by_subject.bse, rtol=0.07)
    differences = [each.compare_all("usual").std_error for each in (by_row, by_subject)]
    np.testing.assert_allclose(*differences, rtol=0.07)


def test_where_the_chunks_end_does_not_matter():
    data = table(3_000, 3)
    call = {"formula": "y ~ s | c | id | t", "policy": POLICIES, "cov_type": "HC2", **POOLED}
    reversed_ids = data.assign(id=-data.id)
    np.testing.assert_allclose(*(quiet_fit(each, **call).bse for each in (data, reversed_ids)))
