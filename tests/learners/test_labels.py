"""A learned rule does what it was learned to do, or says that it cannot."""

import datetime as dt
import io
import json
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.shared import FORMULA, failed_checks, quiet_fit

GROUPS = "r ~ g | a"
DAYS = pd.to_datetime(["2020-01-01", "2021-06-01"])
DURATIONS = pd.to_timedelta(["1D", "36h"])
KINDS = {
    "bands": pd.cut([30, 60], [20, 50, 80]),
    "open bands": pd.cut([0.1, 7], [-np.inf, 0.5, np.inf], right=False),
    "unordered bands": pd.IntervalIndex.from_breaks([0, 1, 2]),
    "bands of dates": pd.Categorical(pd.interval_range(DAYS[0], periods=2)),
    "dates": pd.Index([dt.date(2020, 1, 1), dt.date(2021, 6, 1)]),
    "timestamps": pd.Categorical(DAYS),
    "zoned timestamps": pd.Categorical(DAYS.tz_localize("Europe/Oslo")),
    "periods": pd.period_range("2020Q1", periods=2, freq="Q"),
    "bands of durations": pd.cut(DURATIONS, pd.to_timedelta(["0h", "30h", "2D"])),
    "times of day": pd.Index([dt.time(8), dt.time(20, 30)]),
    "booleans": pd.Index([False, True]),
    "categorical booleans": pd.Categorical([False, True]),
    "categorical numbers": pd.Categorical([2.5, 1.0], [2.5, 1.0], ordered=True),
    "decimals": pd.Categorical([Decimal("0.1"), Decimal("0.3")]),
    "tuples": pd.Index([("a", 1), ("a", 2)], tupleize_cols=False),
    "bytes": pd.Index([b"home", b"work"]),
}


def two_groups(labels, seed=0, actions=None):
    """Each group gains 3 from the action of its own number."""
    rng = np.random.default_rng(seed)
    group, action = rng.integers(0, 2, (2, 400))
    reward = 3 * (group == action) + rng.normal(0, 0.3, 400)
    taken = action if actions is None else actions.take(action)
    return pd.DataFrame({"g": labels.take(group), "a": taken, "r": reward})


def saved(results):
    file = io.BytesIO()
    results.save(file)
    return file.getvalue()


def reloaded(results):
    return rl.load(io.BytesIO(saved(results))).learned_policy


def value(table, policy, formula=GROUPS):
    return quiet_fit(table, formula, policy={"rule": policy}).params.item()


@pytest.mark.parametrize("learner", [rl.Tree(1), rl.LinearRule()])
@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_rule_reads_every_kind_of_label(kind, learner):
    results = quiet_fit(two_groups(KINDS[kind]), GROUPS, policy=rl.Optimal(learner, 2))
    other = two_groups(KINDS[kind], seed=1)
    rule = reloaded(results)
    pd.testing.assert_series_equal(rule(other), results.learned_policy(other))
    assert value(other, rule) == pytest.approx(3, abs=0.1)
    assert value(other, rule.expression) == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("actions", [*KINDS.values(), DURATIONS, DAYS])
def test_a_saved_rule_gives_its_actions_as_they_were(actions):
    table, other = (two_groups(np.array([0.0, 1.0]), seed, actions) for seed in (0, 1))
    results = quiet_fit(table, GROUPS, policy=rl.Optimal(rl.Tree(1), 2))
    rule = reloaded(results)
    assert rule({"g": [0, 1]}).tolist() == results.learned_policy({"g": [0, 1]}).tolist()
    assert value(other, rule) == pytest.approx(3, abs=0.1)


def test_bands_that_became_text_in_a_file_are_still_those_bands():
    rule = rl.ValueModel(two_groups(KINDS["bands"]), GROUPS).learn()
    other = two_groups(KINDS["bands"], seed=1).astype({"g": str})
    assert value(other, rule) == pytest.approx(3, abs=0.1)


def test_a_rule_on_bands_from_before_labels_had_types():
    rule = rl.load(Path(__file__).parents[1] / "data" / "rule_on_bands_v1.rlinfer").learned_policy
    assert value(two_groups(KINDS["bands"], seed=1), rule) == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("learner", ["double_fqi", rl.Tree(1), rl.LinearRule()])
def test_labels_that_it_never_saw_are_named_with_the_nearest(learner):
    rule = rl.ValueModel(two_groups(np.array(["home", "work"])), GROUPS).learn(learner)
    other = two_groups(np.array(["Home", "work."]), seed=1)
    for use in (lambda: value(other, rule), lambda: rule(other)):
        with pytest.raises(rl.RLInferError, match="labels of `g`") as raised:
            use()
        assert "'Home' (nearest: 'home')" in str(raised.value)
        assert "'work.' (nearest: 'work')" in str(raised.value)
    assert len(rule.probabilities(other, allow_unseen=True)) == len(other)


def test_other_bands_are_refused_after_saving_too():
    results = quiet_fit(two_groups(KINDS["bands"]), GROUPS, policy=rl.Optimal(rl.Tree(1), 2))
    with pytest.raises(rl.RLInferError, match="never had"):
        value(two_groups(pd.cut([30, 60], [20, 40, 80]), seed=1), reloaded(results))


def test_a_new_number_suits_a_threshold_but_not_a_table_of_levels():
    model = rl.ValueModel(two_groups(np.array([1, 2])), GROUPS)
    other = two_groups(np.array([1, 3]), seed=1)
    assert value(other, model.learn(rl.Tree(1))) == pytest.approx(3, abs=0.1)
    with pytest.raises(rl.RLInferError, match=r"`g` has a level that the data never had"):
        value(other, model.learn())


def test_a_saved_rule_knows_its_training_data(data, scenario_b):
    rule = reloaded(quiet_fit(data, FORMULA, policy=rl.Optimal(rl.Tree(1), 2)))
    through_text = pd.read_csv(io.StringIO(data.to_csv()))
    for own in (data, data.assign(id=-data.id), data[data.id <= 20], through_text):
        assert "policy" in failed_checks(own, FORMULA, policy=rule, checks=False)
    for seed in range(2, 6):
        fresh = scenario_b.simulate(n=30, horizon=30, seed=seed)
        assert "policy" not in failed_checks(fresh, FORMULA, policy=rule, checks=False)


def test_it_knows_a_table_of_binary_rewards_too():
    own, fresh = (two_groups(np.array([0, 1]), seed).eval("r = r > 2.9") for seed in (0, 1))
    rule = reloaded(quiet_fit(own, GROUPS, policy=rl.Optimal(rl.Tree(1), 2)))
    assert "policy" in failed_checks(own, GROUPS, policy=rule, checks=False)
    assert "policy" not in failed_checks(fresh, GROUPS, policy=rule, checks=False)


def test_the_file_keeps_one_number_and_some_signs_of_the_rows(data):
    file = io.BytesIO(saved(quiet_fit(data, FORMULA, policy=rl.Optimal(rl.Tree(1), 2))))
    digest = json.loads(zipfile.ZipFile(file).read("results.json"))["rules"]["optimal"]["digest"]
    assert set(digest) == {"checksum", "run", "sketch"}
    assert len(digest["sketch"]) == 256
    assert set(digest["sketch"]) <= {-1, 0, 1}
