import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import rlinfer as rl
from tests.shared import FORMULA, QUADRANT, assert_same, failed_checks, quiet_fit


@pytest.fixture(scope="module")
def study(scenario_b):
    return scenario_b.simulate(n=200, horizon=12, seed=6, propensity=True)


def test_ipw_is_the_mean_of_weighted_returns(study):
    rows = study.dropna()
    ratio = (rows.eval(QUADRANT) == rows.action) / rows.propensity
    returns = (ratio.groupby(rows.id).cumprod() * 0.5**rows.t * rows.reward).groupby(rows.id).sum()
    results = quiet_fit(study, FORMULA, policy=QUADRANT, method=rl.IPW(propensity="propensity"))
    assert results.params.item() == pytest.approx(returns.mean())
    assert results.bse.item() == pytest.approx(returns.sem())


def test_every_way_of_giving_propensities_agrees(study, scenario_b):
    table = study.assign(treated=scenario_b.behavior(study)[1])
    first, *others = (
        quiet_fit(table, FORMULA, policy=QUADRANT, method=rl.AIPW(propensity=given))
        for given in ("propensity", {1: "treated"}, scenario_b.behavior)
    )
    for other in others:
        assert_same(first, other)


@pytest.mark.parametrize(
    "method",
    [
        "drl",
        "ipw",
        "aipw",
        rl.DRL(propensity="propensity"),
        rl.DRL(regressor=DecisionTreeRegressor(min_samples_leaf=30), folds=2),
        rl.AIPW(propensity=LogisticRegression(), regressor=LinearRegression(), folds=2),
    ],
)
def test_each_method_is_near_the_truth(study, method):
    results = quiet_fit(study, FORMULA, policy=[QUADRANT, "behavior"], method=method)
    assert abs(results.params[QUADRANT] - 0.2883) < 3 * results.bse[QUADRANT] < 1
    difference = results.compare(QUADRANT, "behavior")
    assert abs(difference.estimate - 0.0141) < 3 * difference.std_error


def test_drl_survives_a_useless_q_function(scenario_b):
    table, reference = scenario_b.simulate(200, 50, seed=0), scenario_b.reference() / 2
    stump = DecisionTreeRegressor(min_samples_leaf=10**6)
    method = rl.DRL(regressor=stump, propensity=scenario_b.behavior, folds=2)
    results = quiet_fit(table, FORMULA, policy="x1 > 0", method=method, reference=reference)
    truth = scenario_b.value("x1 > 0", reference=reference)
    assert abs(results.params.item() - truth) < 3 * results.bse.item() < truth / 3


def test_drl_on_discrete_states_and_on_one_subject(scenario_b):
    cliff = rl.environments.scenario("C")
    table = cliff.simulate(300, seed=0)
    for method in ("drl", rl.DRL(propensity=cliff.behavior)):
        options = {"policy": cliff.optimal, "terminal": "terminal", "method": method}
        results = quiet_fit(table, cliff.formula, **options)
        assert abs(results.params.item() - cliff.value("optimal")) < 3 * results.bse.item() < 0.2
    table, state = scenario_b.simulate(1, 1500, seed=0), {"x1": 0.5, "x2": 0.5}
    results = quiet_fit(table, FORMULA, policy=QUADRANT, method="drl", reference=state)
    assert abs(results.params.item() + 0.0634) < 3 * results.bse.item()


def test_ipw_warns_when_it_is_cut_short(study):
    assert "truncation" in failed_checks(study[study.t < 3], FORMULA, policy=1, method="ipw")
    assert "truncation" not in failed_checks(study, FORMULA, policy=1, method="ipw")


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "missing"), (0, "not in"), (1.2, "not in")]
)
def test_impossible_propensities_are_refused(study, value, message):
    table = study.copy()
    table.loc[[3, 5], "propensity"] = value
    with pytest.raises(rl.RLInferError, match=f"{message}.* 2 transitions"):
        rl.fit(table, FORMULA, policy=1, method=rl.IPW(propensity="propensity"))


def test_propensities_that_the_actions_contradict_are_refused(study):
    with pytest.raises(rl.RLInferError, match="contradict"):
        rl.fit(study.assign(p=0.3), FORMULA, policy=1, method=rl.IPW(propensity="p"))


def test_a_request_that_the_method_cannot_serve_is_refused(study):
    with pytest.raises(rl.RLInferError, match='reference="initial"'):
        rl.fit(study, FORMULA, policy=1, method="ipw", reference="pooled")
    with pytest.raises(rl.RLInferError, match="unbroken"):
        rl.fit(study.drop(index=4), FORMULA, policy=1, method="aipw")
    with pytest.raises(rl.RLInferError, match="fixed policies"):
        rl.fit(study, FORMULA, policy="optimal", method="drl")
    with pytest.raises(rl.RLInferError, match="sieve"):
        quiet_fit(study, FORMULA, policy=1, method="drl").predict(study)


def test_a_dot_leaves_out_the_propensity(study):
    method = rl.DRL(propensity="propensity")
    assert_same(
        quiet_fit(study, "reward ~ . | action | id | t", policy=1, method=method),
        quiet_fit(study, FORMULA, policy=1, method=method),
    )
