"""The gain curve and the variables' importance, against exact gains and identities."""

import io
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.tree import DecisionTreeRegressor

import rlinfer as rl
from rlinfer.analyses.ranking import Request
from rlinfer.analyses.ranking.boosting import Booster, Regression, factors_of
from rlinfer.analyses.ranking.validated import Validated
from tests.shared import PAPERS, quiet_fit

POLICIES = {"a": 1, "b": 0}
SHARES = np.array([0.1, 0.3, 0.5, 1.0])
LINES = "y ~ linear(x0) + linear(x1) + linear(x2)"


def single_decisions(size=2_000, variables=3, noise=0.05, seed=0):
    """The action adds 2 where x0 is in its top three tenths, and takes 1 away elsewhere."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((size, variables))).add_prefix("x")
    table["x0"] = rng.permutation(np.arange(size) % 10) / 10
    table["a"] = rng.integers(2, size=size)
    table["gain"] = np.where(table.x0 > 0.65, 2.0, -1.0)
    table["y"] = table.x1 + table.a * table.gain + noise * rng.standard_normal(size)
    return table


def trajectories(subjects=300, steps=8, lasts=True, spread=0.0):
    """The same at each step, where x0 never changes or else is drawn afresh."""
    table = single_decisions(subjects * steps)
    table = table.assign(id=table.index // steps, t=table.index % steps)
    if lasts:
        table["x0"] = table.id % 10 / 10
    level = spread * np.random.default_rng(1).standard_normal(subjects)[table.id]
    gain = np.where(table.x0 > 0.65, 2.0, -1.0)
    return table.assign(y=table.y + level + table.a * (gain - table.gain), gain=gain)


def exact(top=2.0, rest=-1.0, size=0.3):
    """Return the gain at `SHARES` when a group of this `size` is ranked first."""
    return top * np.minimum(SHARES, size) + rest * np.maximum(SHARES - size, 0)


def fit(table, formula=f"{LINES} | a", **options):
    return quiet_fit(table, formula, **{"policy": POLICIES, **options})


def validated(results):
    return Validated.of(results._functions, results._record, Request("a", "b", 5, 0))


@pytest.fixture(scope="module")
def results():
    return fit(single_decisions())


def test_a_basis_of_lines_gives_the_exact_curve_of_a_threshold(results):
    """The fit's own line puts the top three tenths' gain at 1.2 each, and not 2."""
    assert results.compare_by("a", "b", "x0 > 0.65").table.estimate[True] < 1.5
    curve = results.gain_curve("a", "b", SHARES)
    np.testing.assert_allclose(curve.table.estimate, exact(), atol=0.04)
    np.testing.assert_allclose(curve.toc.estimate, (exact() / SHARES + 0.1)[:-1], atol=0.12)
    areas = [-3 * 0.3 * np.log(0.3), 3 * 0.3 * 0.7 / 2]
    np.testing.assert_allclose(curve.areas.estimate, areas, rtol=0.05)
    assert curve.heterogeneity.p_value < 1e-10
    ranks = curve.rank({"x0": [0.9, 0.1], "x1": [0.5, 0.5], "x2": [0.5, 0.5]})
    assert ranks[0] < 0.3 < ranks[1]


def test_its_errors_are_those_of_doubly_robust_scores():
    """The twin knows the propensity and the outcome's mean, and takes only the ranks and folds."""
    table = single_decisions(noise=2.0)
    results = fit(table, "y ~ C(x0) + linear(x1) | a")
    own = validated(results)
    residuals = table.y - table.x1 - table.a * table.gain
    scores = (table.gain + (4 * table.a - 2) * residuals).to_numpy()
    terms = []
    for fold, ranking in enumerate(own.rankings[:-1], start=1):
        ranks = ranking.ranks[ranking.levels(own.judge.rows.here)]
        terms += list(((0.5 - ranks) * (scores - scores.mean()))[own.judge.folds.of_rows == fold])
    std_error = np.std(terms) / np.sqrt(len(terms))
    found = results.gain_curve("a", "b").areas.loc["Qini"]
    assert found.estimate == pytest.approx(np.mean(terms), abs=std_error / 2)
    assert found.std_error == pytest.approx(std_error, rel=0.08)


@pytest.mark.parametrize(
    ("lasts", "options", "top", "rest"),
    [
        (True, {"gamma": 0.5, **PAPERS}, 4.0, -2.0),
        (True, {"horizon": 3, "absorb": "id", "memory": 1}, 6.0, -3.0),
        (True, {"horizon": "average", **PAPERS}, 2.0, -1.0),
        (True, {"horizon": 3, "stationary": False}, 6.0, -3.0),
        (False, {"horizon": 6, "reference": "pooled", **PAPERS}, 1.5, -1.5),
    ],
)
def test_a_threshold_counts_for_as_long_as_it_lasts(lasts, options, top, rest):
    table = trajectories(subjects=600, lasts=lasts, spread=bool(options.get("absorb")))
    results = fit(table, f"{LINES} | a | id | t", **options)
    found = results.gain_curve("a", "b", 0.3).toc.estimate[0.3]
    assert found == pytest.approx(0.7 * (top - rest), rel=0.15)


@pytest.mark.parametrize(
    "method", [rl.DRL(), rl.IPW(), rl.AIPW(regressor=DecisionTreeRegressor(max_depth=4))]
)
def test_the_weighting_methods_find_the_same(method):
    curve = fit(single_decisions(), method=method).gain_curve("a", "b", SHARES)
    np.testing.assert_allclose(curve.table.estimate, exact(), atol=0.08)


class MeanByAction:
    """An estimator whose Q-function knows nothing of the state."""

    def estimate(self, sample, estimands):
        rows = sample.gather(len(sample))
        return [rl.Estimate.of_q_fit(Mean(rows, key), key, rows, self) for key in estimands]


class Mean:
    def __init__(self, rows, estimand):
        self.follows = rows.action == estimand.policy.probabilities(rows.here)[:, 1]
        self.mean = rows.reward[self.follows].mean()

    def values(self, states, action):
        return np.full(len(states), self.mean)

    def residuals(self, rows):
        return rows.reward - self.mean

    def representer(self, rows, states, coefficients, action):
        ratio = self.follows / self.follows.mean()
        return ratio[:, None] * coefficients * len(rows)


def test_any_q_fit_has_a_curve():
    curve = fit(single_decisions(), method=MeanByAction()).gain_curve("a", "b", SHARES)
    np.testing.assert_allclose(curve.table.estimate, exact(), atol=0.08)


def test_a_dose_whose_slope_jumps():
    table = single_decisions()
    dose = np.random.default_rng(2).standard_normal(len(table))
    table = table.assign(a=dose, y=table.y + (dose - table.a) * table.gain)
    results = fit(table, policy={"a": "a + 0.5", "b": "behavior"})
    np.testing.assert_allclose(
        results.gain_curve("a", "b", SHARES).table.estimate, exact() / 2, atol=0.04
    )


def test_sampling_weights_count_in_the_shares():
    table = single_decisions()
    table["w"] = np.where(table.gain > 0, 7, 3)
    curve = fit(table, weights="w").gain_curve("a", "b", SHARES)
    np.testing.assert_allclose(curve.table.estimate, exact(size=0.5), atol=0.06)


def test_a_condition_is_ranked_within_itself():
    """Outside it the order is the other way round, and far stronger."""
    table = single_decisions().eval("high = x0 > 0.65").eval("inside = x2 > 0.5")
    table["y"] -= table.x1 + 9 * ~table.inside * table.a * table.gain
    curve = fit(table, "y ~ high + inside | a", reference="inside").gain_curve("a", "b", SHARES)
    expected = exact(size=table.high[table.inside].mean())
    np.testing.assert_allclose(curve.table.estimate, expected, atol=0.01)


def test_labels_and_gaps_can_moderate():
    table = single_decisions()
    table["place"] = np.where(table.gain > 0, "m", np.where(table.x2 > 0.5, "a", "z"))
    by_label = fit(table, "y ~ place + I(x1 > 0.5) | a")
    assert by_label.importance("a", "b").table.share["place"] > 0.99
    table["x2"] = table.x2.mask(table.gain > 0)
    by_gap = fit(table, "y ~ x1 + x2 | a", missing="indicator")
    assert "x2" in by_gap.importance("a", "b").table.index[0]
    for results in (by_label, by_gap):
        found = results.gain_curve("a", "b", SHARES).table.estimate
        np.testing.assert_allclose(found, exact(), atol=0.06)


def test_a_moderator_is_found_among_forty():
    table = single_decisions(variables=40, noise=2.0)
    formula = " + ".join(f"linear(x{number})" for number in range(40))
    found = fit(table, f"y ~ {formula} | a").importance("a", "b").table
    assert found.index[0] == "x0"
    assert found.share["x0"] > 0.9
    # Scrambling the only moderator loses the whole area.
    assert found.estimate["x0"] == pytest.approx(3 * 0.3 * 0.7 / 2, rel=0.2)
    assert found.estimate.drop("x0").abs().max() < 0.03
    assert found.std_error.isna().sum() > 30


def test_boosting_finds_a_product_and_leaves_noise_out():
    rng = np.random.default_rng(0)
    X = rng.random((10, 3_000))
    signal = (X[0] > 0.5) * (1 + 2 * (X[1] > 0.5))
    noise = 0.3 * rng.standard_normal(3_000)
    booster = Booster(X, factors_of(X, [False] * 10), np.arange(3_000))
    found = booster.fit(signal + noise, noise, np.ones(3_000), Regression({}))
    assert np.corrcoef(found.at(X), signal)[0, 1] > 0.98
    assert len(booster.fit(noise, noise, np.ones(3_000), Regression({})).terms) <= 2


@pytest.mark.parametrize(
    "options", [PAPERS, {"absorb": ["id", "t"], "memory": 2}, PAPERS | {"method": "boosted"}]
)
def test_no_outcome_reaches_its_own_folds_ranking(options):
    table = trajectories(subjects=60, lasts=False).assign(site=lambda rows: rows.id // 3)
    options = {"cluster": "site", "reference": "pooled", **options}
    before = validated(fit(table, "y ~ x0 + x1 | a | id | t", **options))
    folds = before.judge.folds.of_rows
    assert (table.groupby("site").apply(lambda rows: len(set(folds[rows.index]))) == 1).all()
    table["y"] += 9 * (folds >= 2) * table.a * table.x1
    after = validated(fit(table, "y ~ x0 + x1 | a | id | t", **options))
    pairs = zip(before.rankings, after.rankings, strict=True)
    assert [one.regression == other.regression for one, other in pairs] == [True] * 2 + [False] * 3


def test_what_only_the_first_fold_shows_is_no_gain(results):
    """The whole fit sees the moderator, and every ranking learns it, but no judge confirms it."""
    table = single_decisions()
    is_first = validated(results).judge.folds.of_rows == 0
    table["y"] += table.a * (10 * is_first * (table.x2 - 0.5) - table.gain)
    misled = fit(table)
    assert misled.moderation("a", "b", "x2").params["x2"] > 1.5
    found = misled.importance("a", "b")
    assert found.table.index[0] == "x2"
    # The whole fit's own area is 2 / 12.
    assert abs(found.heterogeneity.estimate) < 0.03
    assert "may be noise" in str(found)


def test_to_minimize_turns_the_gain_round(results):
    table = single_decisions()
    turned = fit(table.assign(y=-table.y), minimize=True).gain_curve("a", "b")
    pd.testing.assert_frame_equal(turned.table, results.gain_curve("a", "b").table)
    assert dict(turned.summary().facts)["Compared"] == "b - a"


def test_the_order_and_partitions_of_the_rows_do_not_matter():
    table = trajectories(subjects=40)
    formula = f"{LINES} | a | id | t"
    expected = fit(table, formula).gain_curve("a", "b").table
    with dask.config.set(scheduler="synchronous"):
        for other in (table.sample(frac=1, random_state=0), dd.from_pandas(table, 3)):
            pd.testing.assert_frame_equal(fit(other, formula).gain_curve("a", "b").table, expected)


@pytest.mark.parametrize(
    "policy",
    [rl.odds(3), rl.start_when("x1 > 0.5"), "x1 > 0.5", rl.rule("x1 > 0.5", 1, "behavior")],
)
def test_other_policies_have_their_moderator_found(policy):
    results = fit(trajectories(100), f"{LINES} | a | id | t", policy={"a": policy, "b": "behavior"})
    found = results.importance("a", "b")
    assert found.table.index[0] == "x0"
    assert found.heterogeneity.p_value < 0.01


def test_imputations_are_pooled(results):
    table = single_decisions()
    other = fit(table.assign(x2=table.x2.to_numpy()[::-1]))
    both = rl.pool([results, other])
    for analysis in ("gain_curve", "importance"):
        each = [getattr(own, analysis)("a", "b").table.estimate for own in (results, other, both)]
        pd.testing.assert_series_equal(((each[0] + each[1]) / 2)[each[2].index], each[2])


def test_reports_plots_and_pickles(results):
    curve = results.gain_curve("a", "b", joint=True)
    assert (curve.toc.conf_low < results.gain_curve("a", "b").toc.conf_low).all()
    assert "hold together" in str(curve)
    at_random = curve.plot(ax=Figure().subplots()).lines[-1]
    np.testing.assert_allclose(at_random.get_ydata(), [0, curve.table.estimate[1.0]])
    assert curve.plot(toc=True, ax=Figure().subplots()).has_data()
    assert results.importance("a", "b").plot(ax=Figure().subplots()).has_data()
    again = pickle.loads(pickle.dumps(results)).gain_curve("a", "b", joint=True)
    pd.testing.assert_frame_equal(again.table, curve.table)
    assert not results.gain_curve("a", "b", seed=1).toc.equals(results.gain_curve("a", "b").toc)


def test_a_constant_reward_gains_nothing():
    results = fit(single_decisions(200).assign(y=1.0))
    curve = results.gain_curve("a", "b")
    assert curve.heterogeneity.p_value == 1
    np.testing.assert_allclose(curve.table.estimate, 0, atol=1e-9)
    assert "may be noise" in str(results.importance("a", "b"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"b": "a"}, "over itself"),
        ({"b": None}, "second policy"),
        ({"shares": [0, 0.5]}, "`shares` must be"),
        ({"shares": []}, "from 1 to 100"),
        ({"folds": 1}, "`folds` must be"),
        ({"seed": 0.5}, "`seed` must be"),
    ],
)
def test_bad_arguments(results, arguments, message):
    with pytest.raises(rl.RLInferError, match=message):
        results.gain_curve(**{"a": "a", "b": "b", **arguments})


def test_fits_that_cannot_be_ranked(results, monkeypatch):
    formula = f"{LINES} | a | id | t"
    few = fit(trajectories(subjects=7, steps=30, lasts=False), formula)
    table = trajectories(subjects=20, steps=20)
    file = io.BytesIO()
    results.save(file)
    refusals = {
        "Pass folds=3": few,
        "one schedule": fit(table.assign(a=1 * (table.t > 9), y=table.y + table.t), formula),
        "every subject's outcomes": fit(table, formula, policy={"a": "optimal", "b": 0}),
        "all alike": fit(table, formula, reference={"x0": 0.5, "x1": 0.5, "x2": 0.5}),
        "saved file": rl.load(io.BytesIO(file.getvalue())),
    }
    for message, own in refusals.items():
        with pytest.raises(rl.RLInferError, match=message):
            own.importance("a", "b")
    assert len(few.gain_curve("a", "b", folds=3).table) == 10
    monkeypatch.setattr(rl.limits, "RANKED_TRANSITIONS", 100)
    with pytest.raises(rl.RLInferError, match="limit of 100"):
        results.gain_curve("a", "b")
