import re

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.shared import FORMULA, quiet_fit


def coin_first(rng, n):
    return {"x": np.zeros(n)}


def coin_step(rng, state, action):
    return state, 0.5 * action + rng.normal(size=len(action))


COIN = rl.environments.Environment(coin_first, coin_step)
MEANS = {"gamma": 0, "truth": {"always 1": 0.5, "always 0": 0.0}, "checks": False}


def test_a_study_measures_what_theory_gives_for_two_means():
    study = rl.coverage_study(COIN, 1, versus=0, n=50, horizon=4, replications=100, **MEANS)
    row = study.table.set_index("estimand").loc["always 1 - always 0"]
    assert row.truth == 0.5
    assert row.length == pytest.approx(2 * 1.99 * np.sqrt(4 / 200), rel=0.03)
    assert abs(row.mse - 0.02) < 3 * row.mse_se
    assert abs(row.coverage - 0.95) < 0.07
    assert abs(row.power - 0.94) < 0.07


def test_workers_and_the_rest_of_the_grid_change_nothing():
    options = {"horizon": 4, "replications": 12, **MEANS, "truth": 0.5}
    alone = rl.coverage_study(COIN, 1, n=20, **options).replications
    shared = rl.coverage_study(COIN, 1, n=[20, 10], n_jobs=2, **options).replications
    pd.testing.assert_frame_equal(alone, shared[shared.n == 20])


def test_failures_are_counted_and_shown():
    def fussy(table):
        if table.reward[0] > 0:
            raise rl.RLInferError("the first reward is positive")
        return rl.fit(table, COIN.formula, policy=1, gamma=0)

    study = rl.coverage_study(
        COIN, 1, methods={"fussy": fussy}, replications=20, gamma=0, truth=0.5
    )
    row = study.table.iloc[0]
    assert 0 < row.failed < row.replications == 20
    assert row.coverage <= 1 - row.failed / 20
    assert "the first reward is positive" in str(study.summary())
    with pytest.raises(rl.RLInferError, match=r"Every replication failed.*no column"):
        rl.coverage_study(COIN, 1, formula="y ~ x | action | id", replications=2, truth=0)


def steady(**options):
    """A decision earns 1 + A, with little noise, and takes two units of time."""

    def step(rng, state, action):
        return {"day": state["day"] + 2}, 1 + action + 0.01 * rng.normal(size=len(action))

    return rl.environments.Environment(lambda rng, n: {"day": np.zeros(n)}, step, **options)


@pytest.mark.parametrize(
    ("options", "truths", "header"),
    [
        ({"value_horizon": 4}, [8, 8], "4 decisions"),
        ({"value_horizon": "average"}, [2, 2], "long-run average"),
        ({"stationary": False}, [4, 6], r"truth \S+ at T = 2, \S+ at T = 3"),
        ({"gamma": 0.25, "discount_per": 4}, [4, 4], "for each 4"),
    ],
)
def test_the_fits_and_the_truth_answer_the_same_question(options, truths, header):
    design = {"n": 60, "horizon": [2, 3], "replications": 2, "checks": False}
    study = rl.coverage_study(steady(clock="day"), 1, **design, **options)
    assert study.table.truth.tolist() == pytest.approx(truths, abs=1e-3)
    assert study.replications.estimate.to_numpy() == pytest.approx(np.repeat(truths, 2), abs=0.03)
    assert re.search(header, str(study))


def test_a_study_of_the_worst_policy(scenario_b):
    options = {"n": 60, "replications": 2, "checks": False, "minimize": True, "value_horizon": 2}
    row = rl.coverage_study(scenario_b, "optimal", **options).table.iloc[0]
    assert row.truth < -2
    assert abs(row.bias) < 0.5


def test_stages_fix_the_length_of_a_trajectory():
    with pytest.raises(rl.RLInferError, match="plan for `n`"):
        rl.plan_sample_size(COIN, 1, length=1, n=20, stationary=False)
    with pytest.raises(rl.RLInferError, match="its own truth"):
        rl.coverage_study(COIN, 1, horizon=[2, 3], stationary=False, truth=1.0)


def test_a_plan_names_its_method_among_several():
    methods = {"robust": {}, "plain": {"cov_type": "HC0"}}
    options = {"versus": 0, "horizon": 2, "methods": methods, **MEANS}
    plan = rl.plan_sample_size(COIN, 1, length=1, replications=2, **options)
    assert plan.goal.endswith("always 0, by plain")


def test_the_planner_finds_the_textbook_sample_size():
    options = {"versus": 0, "horizon": 2, **MEANS}
    assert rl.plan_sample_size(COIN, 1, length=0.5, replications=10, **options).n == pytest.approx(
        127, rel=0.12
    )
    assert rl.plan_sample_size(COIN, 1, power=0.8, replications=40, **options).n == pytest.approx(
        65, rel=0.35
    )
    with pytest.raises(rl.RLInferError, match="do not reach"):
        rl.plan_sample_size(COIN, 1, length=0.01, replications=2, most_transitions=500, **options)


@pytest.mark.parametrize("method", ["cv", "simulation"])
def test_a_curved_reward_needs_a_curved_basis(data, method):
    data = data.assign(reward=data.reward + 3 * np.cos(2 * data.x1)).rename(columns={"x2": "x 2"})
    options = {"policy": 1, "reference": {"x1": 0, "x 2": 0}}
    formula = FORMULA.replace("x2", "`x 2`")
    with rl.errors.silenced():
        found = rl.select_basis(
            data, formula, method=method, candidates=[2, 5], replications=10, **options
        )
    assert found.formula == "reward ~ te(x1, `x 2`, df=5) | action | id | t"
    assert found.formula in str(found.summary())
    assert quiet_fit(data, found.formula, **options).nobs == 900


def test_selection_simulates_discrete_columns_and_endings():
    from benchmarks.processes import SHOP_POLICY, shop

    env = shop()
    with rl.errors.silenced():
        found = rl.select_basis(
            env.simulate(60, 10),
            env.formula,
            policy=SHOP_POLICY,
            candidates=[2],
            replications=5,
            terminal="terminal",
        )
    assert found.formula.startswith("reward ~ te(spend, interest, df=2):C(plan) |")
    assert abs(found.table.bias.item()) < found.table.length.item()


def test_selection_needs_one_fixed_policy(data):
    with pytest.raises(rl.RLInferError, match="one fixed policy"):
        rl.select_basis(data, FORMULA, policy="optimal")
