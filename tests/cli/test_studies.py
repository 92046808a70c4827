"""The commands for the choice of basis and for action sets."""

from pathlib import Path

import numpy as np
import pytest

import rlinfer as rl
from rlinfer.action_sets import NearOptimal, RewardModel, SoftmaxSelector, fit_action_sets

pytestmark = pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")
FORMULA = "reward ~ activity | prompt | person | decision"
STUDY = ("trial.csv", FORMULA, "--format", "json")


def test_select_basis(trial, run):
    flags = ("--method=cv", "-p=WALK", "--candidate=2", "--candidate=s(ACTIVITY, df=6)")
    document = run("select-basis", *STUDY, *flags)
    candidates = [2, "s(activity, df=6)"]
    expected = rl.select_basis(trial, FORMULA, policy="walk", method="cv", candidates=candidates)
    assert document["formula"] == expected.formula
    errors = [row["cv_error"] for row in document["candidates"]]
    assert errors == pytest.approx(list(expected.table["cv_error"]))


def test_action_sets_from_a_reward_model(trial, run):
    flags = ("--epsilon=0.1", "--alpha=0.2", "--temperature=2", "--cap=1", "--no-checks")
    document = run("action-sets", *STUDY, *flags)
    options = {"alpha": 0.2, "selector": SoftmaxSelector(2), "cap": 1, "checks": False}
    expected = fit_action_sets(trial, FORMULA, target=RewardModel(0.1), **options)
    assert document["threshold"] == pytest.approx(expected.threshold)
    assert document["values"][0]["estimate"] == pytest.approx(expected.values.params["pruned"])


def test_near_optimal_action_sets_and_their_map(trial, run, refusal):
    pytest.importorskip("matplotlib")
    flags = ("--near-optimal=0.1", "--gamma=0", "--order=ids", "--no-checks", "--plot=map.png")
    document = run("action-sets", *STUDY, *flags)
    options = {"target": NearOptimal(0.1), "gamma": 0, "order": "ids", "checks": False}
    expected = fit_action_sets(trial, FORMULA, **options)
    assert [row["kept"] for row in document["actions"]] == list(expected.actions["kept"])
    assert [row["kept"] for row in document["regions"]] == expected.regions.to_dict("records")
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    assert "near-optimal" in refusal("action-sets", *STUDY, "--near-optimal=-1")


@pytest.mark.parametrize(
    ("labels", "cells"),
    [((0, 1), ("0", "1,0")), (("No", "Yes"), ("no", "YES, no")), (("A", "B"), ("a", "b; a"))],
)
def test_a_column_lists_the_acceptable_actions(trial, run, labels, cells):
    idle = trial["activity"] < 0
    good = np.where(idle, "walk, no prompt", "no prompt")
    expected = fit_action_sets(trial.assign(good=good), FORMULA, target="good", checks=False)
    prompt = np.take(labels, trial["prompt"] == "walk")
    trial.assign(prompt=prompt, Good=np.take(cells, idle)).to_csv("trial.csv", index=False)
    document = run("action-sets", *STUDY, "--target", "good", "--no-checks")
    assert [row["estimate"] for row in document["sets"]] == pytest.approx(
        list(expected.tidy()["estimate"])
    )


def test_action_sets_need_a_target(trial, refusal):
    assert "--target" in refusal("action-sets", *STUDY)
    assert "no column `goal`" in refusal("action-sets", *STUDY, "--target", "goal")


def test_a_candidate_with_another_column_is_refused_for_that_reason(trial, refusal):
    message = refusal("select-basis", *STUDY, "--method=cv", "--candidate=activity + location")
    assert "must use the same columns as the formula" in message
