"""HeartSteps V1 (Klasnja et al. 2019, CC BY 4.0), as R wrote it."""

import pandas as pd
import pytest

from tests.shared import quiet_fit

KEYS = "send | user | decision.index.nogap"


@pytest.fixture(scope="module")
def trial(outside_data):
    return pd.read_csv(outside_data / "heartsteps" / "HS1_cleaned.csv")


def test_the_immediate_effect(trial):
    results = quiet_fit(
        trial,
        f"jbsteps30.log ~ jbsteps30pre.log | {KEYS}",
        policy={"send": True, "never": False},
        gamma=0,
        available="avail",
        reference=trial[trial.avail],
        cov_type="cluster",
    )
    effect = results.compare("send", "never")
    assert effect.estimate == pytest.approx(0.140, abs=0.005)
    assert effect.std_error == pytest.approx(0.067, abs=0.003)


@pytest.mark.parametrize("more", ["", "+ study.day.nogap", "+ study.day.nogap + sugg.select.slot"])
def test_the_default_call(trial, more):
    results = quiet_fit(
        trial, f"jbsteps30.log ~ jbsteps30pre.log {more} | {KEYS}", available="avail"
    )
    assert results.params.between(4, 10).all()
    assert "7,540, all used" in str(results.summary())
    assert max(map(len, str(results.summary()).splitlines())) <= 88
