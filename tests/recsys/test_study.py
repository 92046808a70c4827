import dataclasses
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rlinfer import RLInferError, RLInferWarning, recsys

BRIEF = recsys.Settings(iterations=4, sessions=4, users=4, batch_size=8, epsilon=1)


def random_study(model, **options):
    options = {"agents": "Random", "settings": BRIEF} | options
    return recsys.run_study(model, recsys.Configuration(), **options)


@pytest.fixture
def results():
    diversity = {
        "RLCP": [30, 36, 39],
        "RLCP-Single": [9, 9, 9],
        "TD3": [10, 14, 18],
        "A2C": [5] * 3,
        "Random": [150] * 3,
    }
    rows = [
        {"reward": "$like_", "patience": "(1, 2)", "slate_size": 5, "agent": agent, "seed": seed}
        | {"depth": 20.0, "diversity": value, "ild": 0.5, "set_size": 4 if agent == "RLCP" else 5}
        for agent, values in diversity.items()
        for seed, value in enumerate(values)
    ]
    return recsys.StudyResults(pd.DataFrame(rows), recsys.Settings())


def test_intervals_are_students_over_seeds(results):
    row = results.tidy(alpha=0.1).query("agent == 'RLCP' and metric == 'diversity'").iloc[0]
    expected = stats.ttest_1samp([30, 36, 39], 0).confidence_interval(0.9)
    assert (row["conf_low"], row["conf_high"]) == pytest.approx(expected)
    gap = results.compare("RLCP", "TD3").set_index("metric").loc["diversity"]
    expected = stats.ttest_rel([30, 36, 39], [10, 14, 18]).confidence_interval()
    assert (gap["conf_low"], gap["conf_high"]) == pytest.approx(expected)


def test_one_seed_gives_no_interval(model):
    study = random_study(model, seeds=1)
    assert study.tidy()[["std_error", "conf_low", "conf_high"]].isna().all(axis=None)
    assert "±" not in str(study.summary()).split("Notes")[0]


def test_the_ratio_is_the_best_variant_over_the_most_diverse_baseline(results):
    assert results.diversity_ratios().loc[0, ["baseline", "ratio"]].tolist() == ["TD3", 35 / 14]


def test_the_radar_shows_shares_of_the_best(results):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = results.plot_radar()
    lines = {line.get_label(): line.get_ydata() for line in figure.axes[0].lines}
    figure.canvas.draw()
    pyplot.close(figure)
    assert lines["TD3"] == pytest.approx([1, 14 / 35, 1, 4 / 5, 1])
    assert "Random" not in lines


def test_an_interrupted_study_resumes(model, tmp_path, seeds_run):
    random_study(model, seeds=2, folder=tmp_path)
    resumed = random_study(model, seeds=3, folder=tmp_path)
    assert seeds_run == [0, 1, 2]
    assert resumed.tidy().equals(random_study(model, seeds=3).tidy())


def test_a_saved_run_is_not_used_for_another_model_or_other_settings(model, tmp_path, seeds_run):
    longer = dataclasses.replace(BRIEF, sessions=8)
    for world, settings in [(model, BRIEF), (model.squeezed(), BRIEF), (model, longer)]:
        random_study(world, seeds=1, settings=settings, folder=tmp_path)
    assert seeds_run == [0, 0, 0]


@pytest.mark.parametrize("damage", ['{"measures": {"Ra', '{"measures": {}}', "[]"])
def test_a_damaged_run_is_repeated(model, tmp_path, damage):
    first = random_study(model, seeds=1, folder=tmp_path)
    next(tmp_path.iterdir()).write_text(damage)
    with pytest.warns(RLInferWarning, match="will be run again"):
        assert random_study(model, seeds=1, folder=tmp_path).tidy().equals(first.tidy())


def test_a_missing_pytorch_names_the_extra(model, monkeypatch, seeds_run):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(RLInferError, match=r"rlinfer\[deep\]"):
        random_study(model, agents=["Random", "TD3"])
    assert not seeds_run


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [1, 1]}, "holds 1 twice"),
        ({"seeds": 0}, "at least 1"),
        ({"agents": ["PPO"]}, "must be one of 'RLCP'"),
        ({"agents": []}, "empty"),
        ({"settings": {"iterations": 5}}, "Settings"),
    ],
)
def test_a_study_that_cannot_run_is_refused(model, options, message):
    with pytest.raises(RLInferError, match=message):
        random_study(model, **options)


def test_all_agents_repeat_exactly_and_leave_global_state_alone(torch, model, capsys):
    state = torch.get_rng_state()
    whole_catalogue = recsys.Configuration(slate_size=model.n_items)
    options = {"seeds": 1, "agents": recsys.ALL_AGENTS, "settings": BRIEF}
    first, second = (
        recsys.run_study(model, whole_catalogue, progress=progress, **options)
        for progress in (True, False)
    )
    assert tuple(first.runs["agent"]) == recsys.ALL_AGENTS
    assert np.isfinite(first.tidy()["estimate"]).all()
    assert first.tidy().equals(second.tidy())
    assert torch.get_rng_state().equal(state)
    assert "0/36" in capsys.readouterr().err
    assert max(map(len, str(first.summary()).splitlines())) <= 88


def test_a_cap_too_small_for_alpha_is_a_warning_and_a_note(torch, model):
    exact = dataclasses.replace(BRIEF, epsilon=0)
    with pytest.warns(RLInferWarning, match="no threshold could hold"):
        study = random_study(model, agents="RLCP", seeds=1, settings=exact)
    assert study.capacity_warning in study.summary().notes


def test_the_summary_can_be_printed_to_a_windows_console(results):
    missing_often = dataclasses.replace(
        results, runs=results.runs.assign(top_miss=0.9, miss_bound=0.5, overall_raw_miss=0.2)
    )
    printed = str(missing_often.summary()).encode("cp1252")
    assert b"at alpha" in printed
