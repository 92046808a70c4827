"""Runs that release 0.1.0 stored must be found, whole, by every later release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from rlinfer import recsys

RELEASED = Path(__file__).parents[1] / "data" / "recommendation_runs_v1"


def study(**options):
    """The stored study. Its model is in eighths, so that its digest is the same on any machine."""

    def eighths(*shape):
        return (np.arange(np.prod(shape)).reshape(shape) * 5 % 11 - 5) / 8

    users = np.arange(3, dtype=np.int64)
    model = recsys.ResponseModel(
        kinds=("click",),
        base_rates=np.array([0.5]),
        user_bias=eighths(3, 1),
        item_bias=eighths(8, 1),
        user_vectors=eighths(3, 2),
        item_vectors=eighths(8, 2),
        loading=np.ones(1),
        mood=eighths(1, 1),
        drift=eighths(1),
        starts=recsys.Histories(users, users[:, None], np.ones((3, 1, 1), bool)),
    )
    settings = recsys.Settings(iterations=40, sessions=8, users=4, epsilon=0.25)
    return recsys.run_study(model, recsys.Configuration(), settings=settings, **options)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "runs")


def test_every_released_run_is_read_and_none_is_repeated(folder, seeds_run):
    runs = study(seeds=1, folder=folder).runs.set_index("agent")
    assert not seeds_run
    stored = {}
    for file in RELEASED.iterdir():
        stored |= json.loads(file.read_text())["measures"]
    assert set(stored) == set(recsys.AGENTS)
    for agent, measures in stored.items():
        assert dict(runs.loc[agent, list(measures)]) == measures


def test_a_released_study_resumes_with_the_same_users(folder, seeds_run):
    resumed = study(seeds=2, agents="Random", folder=folder).tidy()
    assert seeds_run == [1]
    afresh = study(seeds=2, agents="Random").tidy()
    assert list(resumed["estimate"]) == pytest.approx(list(afresh["estimate"]))
