import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.shared import FORMULA, quiet_fit

VERSION_1 = Path(__file__).parents[1] / "data" / "results_v1.rlinfer"


def positive(states):
    return states.x1 > 0


@pytest.fixture(scope="module")
def results(_trial):
    table = _trial.assign(id=_trial.id.map("patient-{:02d}".format))
    policies = {"behavior": "behavior", "<é>": positive, "best": rl.Optimal(orderings=3)}
    return quiet_fit(
        table, "reward ~ x1 + np.tanh(x2) | action | id | t", policy=policies, checks=True
    )


def rewritten(tmp_path, change):
    with zipfile.ZipFile(VERSION_1) as archive:
        document = json.loads(archive.read("results.json"))
    change(document)
    with zipfile.ZipFile(tmp_path / "changed", "w") as archive:
        archive.writestr("results.json", json.dumps(document))
    return tmp_path / "changed"


def test_saving_restores_the_tables_and_tests_but_no_rows(results, tmp_path):
    results.save(tmp_path / "fit")
    loaded = rl.load(tmp_path / "fit")
    assert loaded.summary(0.1).as_csv() == results.summary(0.1).as_csv()
    for member in ("diagnostics", "blocks", "notes"):
        pd.testing.assert_frame_equal(getattr(loaded, member), getattr(results, member))
    hypothesis = "best = behavior, <é> = behavior"
    assert loaded.wald_test(hypothesis).pvalue == results.wald_test(hypothesis).pvalue
    assert b"patient" not in zipfile.ZipFile(tmp_path / "fit").read("results.json")
    with pytest.raises(rl.RLInferError, match="pickle"):
        loaded.predict({"x1": 0, "x2": 0}, "best")


def test_a_missing_estimate_survives(data, tmp_path):
    quiet_fit(data.head(70), FORMULA).save(tmp_path / "fit")
    assert rl.load(tmp_path / "fit").params.isna().tolist() == [False, False, False, True]


def test_version_1_opens_for_ever():
    loaded = rl.load(VERSION_1)
    assert (loaded.nobs, len(loaded.blocks)) == (3000, 3)
    np.testing.assert_allclose(
        loaded.params, [0.1231284, 0.4219692, -0.0733792, 2.3340849], atol=1e-6
    )
    np.testing.assert_allclose(
        loaded.compare_all().conf_low, [-0.4548929, -0.8532271, 1.7933773], atol=1e-6
    )
    assert "gamma = 0.5" in str(loaded.summary())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document.update(version=2), "Upgrade"),
        (lambda document: document.update(format="other"), "damaged"),
        (lambda document: document.pop("covariance"), "damaged"),
        (lambda document: document["values"].pop(), "damaged"),
        (lambda document: document.update(baseline="nobody"), "damaged"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, change, message):
    with pytest.raises(rl.RLInferError, match=message):
        rl.load(rewritten(tmp_path, change))


def test_a_broken_file_is_refused(tmp_path):
    whole = VERSION_1.read_bytes()
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for contents in (b"", whole[:500], flipped, pickle.dumps([1])):
        (tmp_path / "broken").write_bytes(contents)
        with pytest.raises(rl.RLInferError, match="damaged"):
            rl.load(tmp_path / "broken")
    with pytest.raises(rl.RLInferError, match="Check the path"):
        rl.load(tmp_path / "absent")


def test_a_failed_save_leaves_the_old_file(results, tmp_path, monkeypatch):
    (tmp_path / "fit").write_text("old")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(rl.RLInferError, match="No space"):
        results.save(tmp_path / "fit")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_pickle_keeps_prediction(results):
    again, new = pickle.loads(pickle.dumps(results)), {"x1": [0.3, -1], "x2": [0.1, 0.5]}
    pd.testing.assert_frame_equal(
        again.predict(new, "best", versus="<é>"), results.predict(new, "best", versus="<é>")
    )
    assert again.compare_by_block("best") == results.compare_by_block("best")


def test_pickle_names_the_policy_that_it_cannot_keep(data):
    results = quiet_fit(data, FORMULA, policy={"fine": 1, "mine": lambda states: 1})
    with pytest.raises(rl.RLInferError, match="`mine` cannot be pickled"):
        pickle.dumps(results)


def test_a_model_can_be_pickled(data):
    model = pickle.loads(
        pickle.dumps(rl.ValueModel(data, "reward ~ np.tanh(x1) + x2 | action | id"))
    )
    assert model.fit("x1 > 0", checks=False).nobs == 900


def test_a_stored_file_with_the_covariance_across_outcomes():
    """Its values are the Aalen–Johansen estimates of the simulated cohort that it was fitted to."""
    loaded = rl.load(VERSION_1.with_name("outcomes_v1.rlinfer"))
    found = loaded.compare("always 1", "died[always 1]")
    assert (found.estimate, found.std_error) == pytest.approx((0.0480792, 0.0484402), abs=1e-6)
    assert loaded.cov_params(outcomes=True).shape == (4, 4)
    assert "outcome died" in str(loaded.summary())
