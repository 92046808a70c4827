"""Missing values from the command line: the indicator, and `rlinfer pool`."""

import numpy as np
import pytest

import rlinfer as rl

pytestmark = pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")
FORMULA = "reward ~ activity + location | prompt | person | decision"
OPTIONS = ("--no-checks", "-p", "behavior", "-p", "walk")


def test_the_indicator(trial, run):
    holes = trial.assign(activity=trial.activity.mask(trial.index % 5 == 2))
    holes.to_csv("holes.csv", index=False)
    found = run("fit", "holes.csv", FORMULA, *OPTIONS, "--missing", "indicator", "--format", "json")
    expected = rl.fit(holes, FORMULA, policy=["behavior", "walk"], missing="indicator")
    assert found["nobs"] == trial.reward.count()
    assert [row["estimate"] for row in found["values"]] == pytest.approx(list(expected.params))


def test_saved_fits_are_pooled(trial, run, refusal):
    files = ["0.rlinfer", "1.rlinfer"]
    for seed, file in enumerate(files):
        noise = np.random.default_rng(seed).normal(size=len(trial))
        trial.assign(activity=trial.activity + noise).to_csv("imputed.csv", index=False)
        run("fit", "imputed.csv", FORMULA, *OPTIONS, "--save", file)
    found = run("pool", *files, "--save", "pooled.rlinfer", "--format", "json")
    expected = rl.pool(map(rl.load, files))
    assert found["imputations"] == 2
    assert found["differences"][0]["conf_low"] == expected.compare_all().conf_low.item()
    assert rl.load("pooled.rlinfer").conf_int().equals(expected.conf_int())
    assert "fmi" in run("pool", *files)

    assert "two or more" in refusal("pool", files[0])
    assert "would overwrite" in refusal("pool", *files, "--save", files[0])
    assert "not written by results.save" in refusal("pool", files[0], "imputed.csv")
