"""`rl.pool`, against Rubin's rules as a textbook writes them."""

import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rlinfer as rl

FORMULA = "reward ~ x1 + x2 | action | id | t"
CALL = {"policy": [0, 1], "horizon": 3, "checks": False, "outcomes": {"cost": "x1**2"}}
A, B = "always 1", "always 0"


def rubin(estimates, errors, complete=np.inf):
    """Return the estimate, its standard error and Barnard and Rubin's degrees of freedom."""
    estimates, errors = np.array(estimates), np.array(errors)
    m = len(estimates)
    between = estimates.var(axis=0, ddof=1)
    total = (errors**2).mean(axis=0) + (1 + 1 / m) * between
    share = (1 + 1 / m) * between / total
    df = (m - 1) / share**2
    if np.isfinite(complete):
        observed = (complete + 1) / (complete + 3) * complete * (1 - share)
        df = df * observed / (df + observed)
    return estimates.mean(axis=0), np.sqrt(total), df


def assert_pools(analysis, fits):
    """Check the table that an `analysis` gives of the pooled fits against those of each."""
    each = [analysis(fit) for fit in fits]
    estimate, error, _ = rubin([t["estimate"] for t in each], [t["std_error"] for t in each])
    found = analysis(rl.pool(fits))
    np.testing.assert_allclose(found["estimate"], estimate, rtol=1e-8)
    np.testing.assert_allclose(found["std_error"], error, rtol=1e-8)
    assert np.all(found["std_error"] ** 2 > np.mean([t["std_error"] ** 2 for t in each], axis=0))


def imputed(data, columns, count=3):
    """Return copies in which a third of some columns is drawn afresh."""
    rng = np.random.default_rng(1)
    gaps = rng.random(len(data)) < 1 / 3
    draws = (
        {name: data[name].mask(gaps, rng.permutation(data[name])) for name in columns}
        for _ in range(count)
    )
    return [data.assign(**drawn) for drawn in draws]


def reloaded(results):
    file = io.BytesIO()
    results.save(file)
    return rl.load(io.BytesIO(file.getvalue()))


@pytest.fixture(scope="module")
def tables():
    data = rl.environments.scenario("A").simulate(n=40, horizon=15, seed=0).dropna()
    return imputed(data, ["x2", "reward"], count=4)


@pytest.fixture(scope="module")
def fits(tables):
    return [rl.fit(table, FORMULA, **CALL) for table in tables]


def test_a_difference_follows_the_textbook(fits):
    each = [fit.compare(A, B) for fit in fits]
    complete = stats.hmean([fit.t_test(f"{A} = {B}").df_denom.item() for fit in fits])
    estimate, error, df = rubin([x.estimate for x in each], [x.std_error for x in each], complete)
    found = rl.pool(fits).compare(A, B)
    half = stats.t.ppf(0.975, df) * error
    assert df < complete
    assert found.estimate == pytest.approx(estimate)
    assert (found.conf_low, found.conf_high) == pytest.approx((estimate - half, estimate + half))
    assert found.p_value == pytest.approx(2 * stats.t.sf(abs(estimate) / error, df))


def test_the_fraction_of_missing_information(fits):
    complete = stats.hmean([fit.t_test(f"{A} = 0").df_denom.item() for fit in fits])
    errors = np.array([fit.bse[A] for fit in fits])
    _, error, df = rubin([fit.params[A] for fit in fits], errors, complete)
    information = (df + 1) / (df + 3) / error**2
    if_complete = (complete + 1) / (complete + 3) / np.mean(errors**2)
    pooled = rl.pool(fits)
    assert pooled.diagnostics.fmi[A] == pytest.approx(1 - information / if_complete)
    assert all(table.columns[-1] == "fmi" for table in pooled.summary().tables)


def test_the_whole_covariance_serves_joint_tests_and_outcomes(fits):
    estimates = np.array([[*fit.params, *fit.outcome("cost").params] for fit in fits])
    within = np.mean([fit.cov_params(outcomes=True) for fit in fits], axis=0)
    total = within + (1 + 1 / len(fits)) * np.cov(estimates.T)
    pooled = rl.pool(fits)
    np.testing.assert_allclose(pooled.cov_params(outcomes=True), total)
    mean = estimates.mean(axis=0)[:2]
    test = pooled.wald_test(f"{A} = 0, {B} = 0", use_f=False)
    assert test.statistic == pytest.approx(mean @ np.linalg.solve(total[:2, :2], mean))
    assert_pools(lambda fit: fit.compare(f"cost[{A}]", A), fits)

    costs = estimates.mean(axis=0)[2:]
    gradient = np.array([-1, 1]) / costs
    ratio = pooled.outcome("cost").compare(A, B, scale="ratio")
    assert ratio.estimate == pytest.approx(costs[1] / costs[0])
    relative_error = np.sqrt(gradient @ total[2:, 2:] @ gradient)
    assert ratio.std_error == pytest.approx(ratio.estimate * relative_error)


STATES = pd.DataFrame({"x1": [0.0, 0.5], "x2": [0.3, -0.4]})
ANALYSES = {
    "curve": lambda fit: fit.curve(A, B, joint=True),
    "steps": lambda fit: fit.curve(A, cumulative=False),
    "of an outcome": lambda fit: fit.outcome("cost").predict(STATES, A),
    "groups": lambda fit: fit.compare_by(A, B, by="x2 > 0").table,
    "moderation": lambda fit: fit.moderation(A, B, "x1 + x2").tidy(),
    "predict": lambda fit: fit.predict(STATES, A, versus=B, joint=True),
    "q_values": lambda fit: fit.q_values(STATES, A),
    "delayed": lambda fit: fit.delayed_effects(1, 0, steps=[0, 1]).table,
}


@pytest.mark.parametrize("analysis", ANALYSES)
def test_the_analyses_pool(fits, analysis):
    assert_pools(ANALYSES[analysis], fits[:3])


@pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")
def test_a_dose_response_pools():
    rng = np.random.default_rng(0)
    x, dose, noise = rng.normal(size=(3, 300))
    data = pd.DataFrame({"x": x, "dose": dose, "y": x + dose + noise})
    tables = imputed(data, ["x"], count=2)
    fits = [rl.fit(table, "y ~ x | dose", policy="behavior", checks=False) for table in tables]
    assert_pools(lambda fit: fit.dose_response([-0.5, 0.5]).table, fits)


@pytest.mark.parametrize(
    "analysis",
    [
        lambda fit: fit.sensitivity(A, B),
        lambda fit: fit.influence(),
        lambda fit: fit.coefficients(A),
        lambda fit: fit.balance(A),
        lambda fit: fit.blocks,
        lambda fit: rl.plan_sample_size(fit, A, length=1),
        lambda fit: fit.learned_policies,
    ],
)
def test_what_belongs_to_one_table_is_refused(fits, analysis):
    with pytest.raises(rl.RLInferError, match="belongs to one table"):
        analysis(rl.pool(fits))


def test_rare_events_keep_their_score_intervals():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": np.arange(200) % 2, "x": rng.integers(2, size=200)})
    data["y"] = (data.a == 0) * (rng.random(200) < 0.3) * 1
    tables = [data.assign(y=np.where(data.a, 0, t.y)) for t in imputed(data, ["y"])]
    fits = [rl.fit(table, "y ~ C(x) | a", policy=[0, 1], checks=False) for table in tables]
    pooled = rl.pool(fits)
    low, high = pooled.conf_int().loc[A]
    assert (pooled.params[A], low) == (0, 0)
    assert high == pytest.approx(fits[0].conf_int().loc[A, 1], rel=1e-6)
    widths = [np.ptp(fit.conf_int().loc[B]) for fit in fits]
    assert np.ptp(pooled.conf_int().loc[B]) > max(widths)
    assert 0 < pooled.compare(A, B, scale="ratio").conf_high < 0.5
    assert (pooled.compare_by(A, B, "x", scale="ratio").table.conf_high > 0).all()


def test_learned_policies_pool_in_any_order_of_the_names(tables):
    learned = rl.Optimal(rl.Tree(depth=1), orderings=2)
    policies = {"best": learned, "none": 0}
    calls = [policies, dict(reversed(policies.items()))]
    pairs = zip(tables, calls, strict=False)
    fits = [rl.fit(table, FORMULA, policy=p, gamma=0.3, checks=False) for table, p in pairs]
    pooled = rl.pool(fits)
    # The median of two orderings is their mean.
    pd.testing.assert_series_equal(pooled.params, (fits[0].params + fits[1].params) / 2)
    assert pooled.bse["none"] == pytest.approx(
        rubin([fit.params["none"] for fit in fits], [fit.bse["none"] for fit in fits])[1]
    )
    assert reloaded(pooled).summary().as_text() == pooled.summary().as_text()


def test_files_and_pickles(fits):
    pooled = rl.pool(fits)
    text = pooled.summary().as_text()
    of_loaded = rl.pool(dict(enumerate(map(reloaded, fits))))
    for again in (reloaded(pooled), of_loaded):
        assert again.summary().as_text() == text
        assert again.compare(f"cost[{A}]", B) == pooled.compare(f"cost[{A}]", B)
        with pytest.raises(rl.RLInferError, match="saved file does not hold"):
            again.curve(A)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(pooled)).curve(A), pooled.curve(A))


def test_a_reader_that_knows_no_imputations_has_wider_intervals(fits):
    pooled = rl.pool(fits)
    file, older = io.BytesIO(), io.BytesIO()
    pooled.save(file)
    document = json.loads(zipfile.ZipFile(file).read("results.json"))
    del document["imputations"]
    with zipfile.ZipFile(older, "w") as archive:
        archive.writestr("results.json", json.dumps(document))
    loaded = rl.load(older)
    np.testing.assert_allclose(loaded.bse, pooled.bse)
    assert (loaded.conf_int()[1] > pooled.conf_int()[1]).all()


def test_warnings_are_carried_over_once(tables):
    gapped = [
        table.assign(x1=table.x1.mask(table.index % 8 == at)) for at, table in enumerate(tables)
    ]
    with pytest.warns(rl.RLInferWarning):
        fits = [rl.fit(table, FORMULA, policy=0, gamma=0.3) for table in (*gapped[:2], tables[2])]
    with pytest.warns(rl.RLInferWarning) as caught:
        notes = rl.pool(fits).notes
    (lost,) = notes.text[notes.check == "lost rows"]
    assert lost.startswith("In 2 of the 3 fits")
    texts = [str(warning.message) for warning in caught]
    assert lost in texts
    assert any("imputations of one table have the same rows" in text for text in texts)


def test_fits_that_are_all_alike_get_a_warning(fits):
    with pytest.warns(rl.RLInferWarning, match="its own seed"):
        pooled = rl.pool([fits[0], fits[0]])
    np.testing.assert_allclose(pooled.bse, fits[0].bse)


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"formula": "reward ~ x1 | action | id | t"}, "formula"),
        ({"policy": {"q": "x1 > 0"}}, "policies"),
        ({"policy": {"p": "x1 > 1"}}, "policy `p`"),
        ({"gamma": 0.2}, "kind of value"),
        ({"horizon": 2}, "kind of value"),
        ({"reference": "pooled"}, "estimand"),
        ({"outcomes": ["x1"]}, "further outcomes"),
    ],
)
def test_other_questions_are_refused(tables, change, part):
    call = {"formula": FORMULA, "policy": {"p": "x1 > 0"}, "gamma": 0.3, "checks": False}
    fits = [rl.fit(tables[0], **call), rl.fit(tables[1], **call | change)]
    with pytest.raises(rl.RLInferError, match=f"differ in their {part}"):
        rl.pool(map(reloaded, fits))


def test_bad_arguments(fits, tables):
    for given, message in [
        ([], "is empty"),
        (fits[0], "two or more"),
        (tables, "did not return"),
        ([rl.pool(fits), fits[0]], "pooled already"),
    ]:
        with pytest.raises(rl.RLInferError, match=message):
            rl.pool(given)
