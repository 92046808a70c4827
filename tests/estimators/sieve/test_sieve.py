from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import rlinfer as rl
from tests.naive import covariance, kron, naive_fit
from tests.shared import FORMULA, QUADRANT, assert_same, quiet_fit, uncensored

CUBIC = "reward ~ te(x1, x2, df=4, kind='bspline') | action | id | t"
COV_TYPES = ["HC0", "HC2", "cluster"]


def cubics(row):
    return kron(row["x1"] ** np.arange(4), row["x2"] ** np.arange(4))


def quadrant(row):
    return np.eye(2)[int(row["x1"] > 0 and row["x2"] > 0)]


@pytest.fixture
def awkward(data):
    """Ragged, gapped and shuffled, with terminal rows in mid-trajectory."""
    rng = np.random.default_rng(0)
    data["terminal"] = (rng.random(len(data)) < 0.05) & data["reward"].notna()
    return data[rng.random(len(data)) > 0.04].sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("state", "value", "std_error"),
    [
        ((0.5, 0.5), -0.0492529, 0.1538837),
        ((-0.5, -0.5), 0.4509741, 0.1657309),
        ((1, -1), -1.7950453, 0.1720361),
    ],
)
def test_agrees_with_the_program_of_the_papers_authors(state, value, std_error):
    table = pd.read_csv(Path(__file__).parents[2] / "data" / "scenario_b_25x30.csv")
    formula = (
        "reward ~ te(stats.norm.cdf(x1), stats.norm.cdf(x2), df=4, kind='bspline') | action | id"
    )
    assert stats.norm.cdf(0) == 0.5
    model = rl.ValueModel(table, formula)
    reference = dict(zip(["x1", "x2"], state, strict=True))
    with rl.errors.silenced():
        results = model.fit(QUADRANT, reference=reference, cov_type="HC0")
    assert results.params.item() == pytest.approx(value, abs=1e-6)
    assert results.bse.item() == pytest.approx(std_error, abs=1e-6)


@pytest.mark.parametrize("cov_type", COV_TYPES)
@pytest.mark.parametrize(("fixed", "ridge"), [(False, 0.0), (True, 0.0), (False, 0.05)])
def test_agrees_with_a_naive_implementation(awkward, cov_type, fixed, ridge):
    awkward = uncensored(awkward)
    reference = awkward[["x1", "x2"]].head(7) if fixed else None
    naive = [
        naive_fit(awkward, cubics, policy, 0.7, reference=reference, ridge=ridge)
        for policy in (quadrant, lambda row: [0.3, 0.7], None)
    ]
    results = quiet_fit(
        awkward,
        CUBIC,
        policy=[QUADRANT, rl.randomized({0: 0.3, 1: 0.7}), "behavior"],
        gamma=0.7,
        terminal="terminal",
        reference=reference if fixed else "initial",
        cov_type=cov_type,
        ridge=ridge,
    )
    expected = [[covariance(a, b, cov_type) for b in naive] for a in naive]
    np.testing.assert_allclose(results.params, [fit.value for fit in naive], atol=1e-9, rtol=0)
    np.testing.assert_allclose(results.cov_params(), expected, atol=1e-9, rtol=0)


def test_degrees_of_freedom_are_satterthwaites(data):
    reference = data[["x1", "x2"]].head(20)
    policies = {"a": QUADRANT, "b": "behavior"}
    results = quiet_fit(data, CUBIC, policy=policies, reference=reference, cov_type="HC0")
    a, b = (naive_fit(data, cubics, p, 0.5, reference=reference) for p in (quadrant, None))
    influence = np.array([x[1] - y[1] for x, y in zip(a.by_row, b.by_row, strict=True)])
    df = np.sum(influence**2) ** 2 / np.sum(influence**4)
    found = results.compare("a", "b")
    assert found.conf_high - found.estimate == pytest.approx(
        stats.t.ppf(0.975, df) * found.std_error
    )
    assert found.p_value == pytest.approx(2 * stats.t.sf(abs(found.statistic), df))


@pytest.mark.parametrize("cov_type", ["HC0", "HC2"])
def test_without_discount_it_is_least_squares(data, cov_type):
    formula = "reward ~ linear(x1) + linear(x2) | action | id | t"
    table = quiet_fit(data, formula, policy=1, gamma=0, cov_type=cov_type).coefficients()
    ols = smf.ols("reward ~ x1 + x2", data[data.action == 1]).fit(cov_type=cov_type)
    treated = table[table.action == 1]
    assert treated.term.tolist() == ["Intercept", "x1", "x2"]
    np.testing.assert_allclose(treated.estimate, ols.params)
    np.testing.assert_allclose(treated.std_error, ols.bse)


@pytest.mark.parametrize("cov_type", COV_TYPES)
def test_the_size_of_a_chunk_changes_nothing(awkward, cov_type, monkeypatch):
    def fit():
        return quiet_fit(awkward, FORMULA, terminal="terminal", cov_type=cov_type, checks=True)

    whole = fit()
    for module in ("states", "transitions"):
        monkeypatch.setattr(f"rlinfer.data.{module}.CHUNK", 97)
    chunked = fit()
    assert_same(whole, chunked, 1e-9)
    pd.testing.assert_frame_equal(whole.diagnostics, chunked.diagnostics, rtol=1e-6)


def test_overlapping_terms_change_nothing(data):
    overlapping = "reward ~ te(x1, x2) + linear(x1) + s(x2, df=4) + x1:x2 | action | id | t"
    plain = quiet_fit(data, "reward ~ te(x1, x2) | action | id | t", policy=[QUADRANT, "behavior"])
    assert_same(plain, quiet_fit(data, overlapping, policy=[QUADRANT, "behavior"]))


def test_pooled_is_every_observed_state(data):
    assert_same(
        quiet_fit(data, FORMULA, policy=QUADRANT, reference="pooled"),
        quiet_fit(data, FORMULA, policy=QUADRANT, reference=data),
    )


def test_one_subject_starts_from_its_first_state(scenario_b):
    table = scenario_b.simulate(n=1, horizon=400, seed=2)
    assert_same(
        quiet_fit(table, FORMULA, policy=QUADRANT),
        quiet_fit(table, FORMULA, policy=QUADRANT, reference=table.head(1)),
    )
    with pytest.raises(rl.RLInferError, match="at least 2 subjects"):
        rl.fit(table, FORMULA, cov_type="cluster")


def test_a_level_without_an_action_falls_back_rather_than_to_zero(data):
    data["site"] = np.where((data.action == 0) & (data.index % 40 == 0), "rare", "usual")
    data["reward"] += 100
    results = quiet_fit(data, "reward ~ linear(x1) + C(site) | action | id | t", policy=1)
    assert 0.9 < results.diagnostics.support.item() < 0.995
    assert results.params.item() == pytest.approx(200, abs=2)


def test_estimates_are_near_the_truth_in_a_large_study(scenario_b):
    policies = ["behavior", QUADRANT, 1]
    table = scenario_b.simulate(n=400, horizon=40, seed=3)
    results = quiet_fit(table, FORMULA, policy=policies, reference=scenario_b.reference())
    assert (abs(results.params - [0.2742, 0.2883, -0.5]) < 3 * results.bse).all()
    assert results.bse.max() < 0.06
