"""The horizons as users meet them: tables by stage, one decision, words, warnings and errors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import rlinfer as rl
from benchmarks.horizon_processes import coaching, ward
from tests.shared import FORMULA, PAPERS, QUADRANT, assert_same, failed_checks, quiet_fit

STAGED = "y ~ x + response + lag(arm) | arm | id | week"
PLAN = rl.sequence(["drug", rl.rule("response > 0", "keep", "add")])


def header(results):
    return dict(results.summary().facts)


@pytest.fixture(scope="module")
def smart():
    """Two stages, twelve weeks apart, with other variables and arms at each. `y` comes last."""
    rng, n = np.random.default_rng(0), 1_200
    x, first, second = rng.normal(size=n), rng.random(n) < 0.5, rng.random(n) < 0.5
    response = 0.5 * x + first + rng.normal(size=n)
    y = response + 0.5 * first - second * response + rng.normal(size=n)
    one = {"week": 0, "x": x, "arm": np.where(first, "drug", "talk")}
    two = {"week": 12, "response": response, "arm": np.where(second, "add", "keep"), "y": y}
    return pd.concat(
        [pd.DataFrame({"id": range(n)} | row) for row in (one, two)], ignore_index=True
    )


class TestByStage:
    def test_states_actions_and_the_outcome_may_differ_between_stages(self, smart):
        results = rl.fit(smart, STAGED, stationary=False, policy={"plan": PLAN})
        # The response is N(1, 1.25), and the plan keeps its positive part.
        truth = 0.5 + 0.8145 + np.sqrt(1.25) * 0.2674
        assert results.params.item() == pytest.approx(truth, abs=0.12)
        assert results.nobs == len(smart)
        assert header(results)["Stages"] == (
            "x at stage 1; response at stage 2; lag(arm) at stage 2; y on each trajectory's last "
            "row, which ends it"
        )
        assert len(results.predict({"x": [0.0, 1.0]})) == 2

    def test_it_is_sequential_regression(self, smart):
        formula = "y ~ linear(x) + linear(response) | arm | id | week"
        plan = rl.sequence(["talk", "add"])
        results = quiet_fit(smart, formula, stationary=False, policy=plan, memory=0)
        one, two = (table.set_index("id") for _, table in smart.groupby("week"))
        later = np.polyfit(*two[two.arm == "add"][["response", "y"]].to_numpy().T, 1)
        talk = one.arm == "talk"
        earlier = np.polyfit(one.x[talk], np.polyval(later, two.response[talk]), 1)
        assert results.params.item() == pytest.approx(np.polyval(earlier, one.x).mean(), abs=1e-9)

    def test_the_ways_to_keep_an_outcome_agree(self, smart):
        def fit(table, formula=STAGED):
            return quiet_fit(table, formula, stationary=False, policy=["behavior", PLAN])

        last = smart.dropna(subset="y")[["id", "y"]].assign(week=24)
        trailing = pd.concat([smart.assign(y=np.nan), last])
        for other in (
            fit(smart.fillna({"y": 0})),
            fit(smart.sample(frac=1, random_state=0)),
            fit(trailing),
            fit(pd.concat([smart.assign(y=0.0), last])),
            fit(trailing, STAGED.replace("y ~", "lead(y) ~")),
            fit(smart.sort_values("week"), STAGED.removesuffix(" | week")),
        ):
            assert_same(fit(smart), other)

    def test_an_early_outcome_ends_its_trajectory(self, smart):
        early = smart.id % 4 == 0
        table = smart.assign(y=smart.y.where(~early, 5.0))[~early | (smart.week == 0)]
        results = quiet_fit(table, STAGED, stationary=False, policy="behavior")
        assert results.params.item() == pytest.approx(table.y.mean(), abs=1e-9)

    def test_those_who_stop_early_are_counted_and_the_advice_works(self, smart):
        table = smart[(smart.id % 4 > 0) | (smart.week == 0)]
        with pytest.warns(rl.RLInferWarning, match='300 transitions.*missing="impute".*`terminal`'):
            rl.fit(table, STAGED, stationary=False, policy=PLAN, missing="drop")
        assert not failed_checks(table, STAGED, stationary=False, policy=PLAN, missing="impute")

    def test_a_missed_visit_does_not_shift_the_later_stages(self, scenario_b):
        table = scenario_b.simulate(200, 3, seed=0).dropna()
        table["t"] = table.t.map({0: 0, 1: 4, 2: 24})
        missed = (table.id % 10 == 0) & (table.t == 4)
        blank = table.assign(x1=table.x1.mask(missed))
        fits = [quiet_fit(t, FORMULA, stationary=False, policy=1) for t in (table[~missed], blank)]
        assert_same(*fits)

    def test_the_default_call_learns_a_rule_for_each_stage(self, smart):
        results = rl.fit(smart, STAGED, stationary=False)
        assert results.params.index.tolist() == ["behavior", "optimal"]
        learned = pickle.loads(pickle.dumps(results)).learned_policy
        assert learned({"x": [0.0]}).tolist() == ["drug"]
        later = {"response": [-1.0, 2.0], "lag(arm)": "drug"}
        assert learned(later, stage=2).tolist() == ["add", "keep"]
        assert "stage 2" in results.plot_policy(stage=2).get_title("left")
        assert results.plot_value().get_xlabel() == "x"

    def test_a_regressor_is_fitted_to_each_stage(self, smart):
        model = rl.ValueModel(smart, STAGED, stationary=False)
        learned = model.learn(rl.FQI(LinearRegression()))
        q = learned.q_values({"response": [0.0, 1.0], "lag(arm)": "talk"}, stage=2)
        np.testing.assert_allclose(q[["add", "keep"]], [[0, 0], [0, 1]], atol=0.2)

    def test_a_rule_cannot_read_what_its_stage_lacks(self, smart):
        plan = rl.sequence([rl.rule("response > 0", "drug", "talk"), "add"])
        with pytest.raises(rl.RLInferError, match="reads `response`, which is missing"):
            rl.fit(smart, STAGED, stationary=False, policy=plan)

    def test_a_forgotten_first_arm_gets_its_credit(self, smart):
        table = smart.assign(y=smart.y + 2 * (smart.groupby("id").arm.shift() == "drug"))
        forgetful = STAGED.replace(" + lag(arm)", "")
        truth = 2.5 + 0.8145 + np.sqrt(1.25) * 0.2674
        found = rl.fit(table, forgetful, stationary=False, policy=PLAN)
        assert found.params.item() == pytest.approx(truth, abs=0.15)
        one_step = quiet_fit(table, forgetful, stationary=False, policy=PLAN, memory=0)
        assert one_step.params.item() < truth - 0.5

    def test_the_default_discount_points_here(self, scenario_b, data):
        def points(table, **options):
            notes = quiet_fit(table, FORMULA, policy=1, **options).notes.text
            return notes.str.contains("stationary=False").any()

        short = scenario_b.simulate(200, 3, seed=0)
        assert [points(short), points(short, gamma=0.5), points(data)] == [True, False, False]


class TestOtherPackages:
    def test_polles_two_stages(self, outside_data):
        table = pd.read_csv(outside_data / "polle" / "sim_two_stage_long.csv")
        results = rl.fit(table, "reward ~ L + Cv | A | id | stage", stationary=False, policy=[1, 0])
        assert (abs(results.params - [0.8213, -0.0612]) < [0.1115, 0.0881]).all()

    @pytest.mark.parametrize("state", ["L", "linear(L)"])
    def test_ltmles_risks(self, outside_data, state):
        table = rl.to_long(pd.read_csv(outside_data / "zepid" / "longitudinal.csv"), id="id")
        plans = [rl.sequence(plan) for plan in ([1, 1, 1], [0, 0, 0], [1, 0, 1])]
        options = {"stationary": False, "terminal": "Y", "policy": plans, "memory": 0}
        results = quiet_fit(table, f"Y ~ {state} | A | id | time", **options)
        np.testing.assert_allclose(results.params, [0.4141, 0.6465, 0.4917], atol=0.02)
        assert "lost rows" not in set(results.notes.check)


class TestOneDecision:
    @pytest.fixture
    def rows(self, data):
        return data.dropna().sample(frac=1, random_state=0).drop(columns="t")

    def test_it_is_regression_on_every_row(self, rows):
        results = rl.fit(rows, "reward ~ linear(x1) | action", policy=["behavior", 1])
        line = np.polyfit(*rows[rows.action == 1][["x1", "reward"]].to_numpy().T, 1)
        assert results.params.tolist() == pytest.approx(
            [rows.reward.mean(), np.polyval(line, rows.x1).mean()]
        )
        assert (results.nobs, results.gamma) == (len(rows), 0)

    def test_groups_can_be_absorbed_and_clustered(self, rows):
        options = {"absorb": "id", "cluster": "id", "policy": [0, 1]}
        results = rl.fit(rows, "reward ~ 1 | action", **options)
        within = rows[["reward", "action"]] - rows.groupby("id")[["reward", "action"]].transform(
            "mean"
        )
        slope = within.reward @ within.action / (within.action @ within.action)
        assert results.compare("always 1", "always 0").estimate == pytest.approx(slope)

    def test_a_matrix_is_the_policy_that_made_it(self, rows):
        def softly(states):
            return pd.DataFrame({1: 1 / (1 + np.exp(-states.x1)), 0: 1 / (1 + np.exp(states.x1))})

        frame, formula = softly(rows), "reward ~ x1 + x2 | action"
        for matrix in (frame, frame.iloc[::-1], frame[[0, 1]].to_numpy()):
            assert_same(rl.fit(rows, formula, policy=matrix), rl.fit(rows, formula, policy=softly))

    @pytest.mark.parametrize("state", ["linear(x1)", "I(x1 > 0)"])
    def test_a_matrix_that_knows_more_than_the_state_is_found(self, rows, state):
        matrix = np.column_stack([rows.x2 <= 0, rows.x2 > 0])
        assert "policy" in failed_checks(rows, f"reward ~ {state} | action", policy=matrix)
        assert not failed_checks(rows, "reward ~ x1 + x2 | action", policy=matrix)

    def test_a_list_of_rows_is_not_taken_for_many_policies(self, rows):
        with pytest.raises(rl.RLInferError, match=r"np\.array"):
            rl.fit(rows, "reward ~ x1 | action", policy=[[0.5, 0.5]] * len(rows))

    @pytest.mark.parametrize(
        ("matrix", "message"),
        [
            (np.full((5, 2), 0.5), "one for each row"),
            (np.full((900, 3), 1 / 3), "one for each action"),
            (np.full((900, 2), 0.7), "do not sum to 1"),
            (pd.DataFrame(np.full((900, 2), 0.5), np.arange(900) + 5000), "another index"),
        ],
    )
    def test_a_wrong_matrix_is_refused(self, rows, matrix, message):
        with pytest.raises(rl.RLInferError, match=message):
            rl.fit(rows, "reward ~ x1 | action", policy=matrix)

    @pytest.mark.parametrize(
        ("state", "options"),
        [("lag(x1)", {}), ("x1", {"gamma": 0.9}), ("x1", {"terminal": "x2 > 0"})],
    )
    def test_what_needs_an_id_asks_for_one(self, rows, state, options):
        with pytest.raises(rl.RLInferError, match="no id"):
            rl.fit(rows, f"reward ~ {state} | action", **options)


class TestMinimize:
    @pytest.mark.parametrize("value", [{}, {"horizon": 3}, {"horizon": "average"}], ids=str)
    def test_it_mirrors_the_other_sign(self, data, value):
        low = quiet_fit(data, FORMULA, policy="optimal", minimize=True, **value)
        high = quiet_fit(data.assign(reward=-data.reward), FORMULA, policy="optimal", **value)
        assert low.params.item() == pytest.approx(-high.params.item())
        assert low.params.item() < 0
        pd.testing.assert_frame_equal(
            *(s * r.learned_policy.q_values(data) for s, r in ((1, low), (-1, high)))
        )
        assert low.notes.text.str.contains("upper end").any()

    def test_action_sets_keep_the_lowest(self, scenario_b):
        table = scenario_b.simulate(90, 40, seed=0)
        options = {"target": rl.RewardModel(0.1), "checks": False}
        with rl.errors.silenced():
            low = rl.fit_action_sets(table, FORMULA, minimize=True, **options)
            high = rl.fit_action_sets(table.assign(reward=-table.reward), FORMULA, **options)
        pd.testing.assert_frame_equal(low.predict(table), high.predict(table))
        pd.testing.assert_frame_equal(low.policy.q_values(table), -high.policy.q_values(table))
        np.testing.assert_allclose(low.values.params, -high.values.params)

    def test_maximising_deaths_gets_a_note_and_the_risk_is_named(self):
        env = ward()
        table = env.simulate(400, 8, seed=0)
        options = {"terminal": "terminal", "horizon": 5}
        each = [quiet_fit(table, env.formula, minimize=low, **options) for low in (None, True)]
        assert [r.notes.text.str.contains("minimize=True").any() for r in each] == [True, False]
        assert "the risk of that event" in header(each[1])["Estimand"]
        assert each[1].plot_curve().get_ylabel().startswith("risk of reward")


def test_a_learned_schedule_can_be_valued_on_other_data(scenario_b, data):
    learned = rl.ValueModel(data, FORMULA).learn(horizon=3)
    other = scenario_b.simulate(100, 30, seed=8)
    by_hand = rl.sequence([lambda x, k=k: learned(x, stage=k) for k in (1, 2, 3)])
    assert_same(*(quiet_fit(other, FORMULA, policy=p, horizon=3) for p in (learned, by_hand)))
    with pytest.raises(rl.RLInferError, match="horizon=3"):
        rl.fit(other, FORMULA, policy=learned)
    with pytest.raises(rl.RLInferError, match="`stage` must be a whole number from 1 to 3"):
        learned(other, stage=0)


def test_the_rule_looks_ahead_only_while_there_is_time():
    """Investing costs 1 now and pays 3 at the next step."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.repeat(range(40), 20), "action": rng.integers(2, size=800)})
    table["stock"] = table.groupby("id").action.shift(fill_value=0)
    table["reward"] = 3 * table.stock - table.action + 0.1 * rng.normal(size=800)
    results = quiet_fit(table, "reward ~ stock | action | id", horizon=4, policy=["optimal", 1])
    assert [results.learned_policy({"stock": 0}, stage=k).item() for k in (1, 2, 3, 4)] == [
        1,
        1,
        1,
        0,
    ]
    assert results.params.tolist() == pytest.approx([6, 5], abs=0.1)
    assert results.compare_by_block("optimal", "always 1").estimate == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"horizon": 12}, "total of reward over the first 12 decisions"),
        ({"horizon": "average"}, "reward for each decision, on average in the long run"),
        ({"gamma": 0.9, "discount_per": 7}, "discounted by the time that passes"),
    ],
)
def test_the_estimand_is_said_in_words_and_survives_saving(data, tmp_path, value, words):
    results = quiet_fit(data, FORMULA, policy=["behavior", 0, 1], **value)
    results.save(tmp_path / "fit")
    loaded = rl.load(tmp_path / "fit")
    assert words in header(loaded)["Estimand"]
    assert loaded.plot().get_xlabel() == results.plot().get_xlabel()
    assert loaded.summary(versus="always 0").tables[1].title == "Differences from always 0"
    with pytest.raises(rl.RLInferError, match="saved file does not hold"):
        loaded.curve("always 1")


class TestWarnings:
    def test_a_clock_has_no_long_run_but_a_horizon_within_the_data(self, data):
        formula = "reward ~ x1 + x2 + t | action | id | t"
        assert "extrapolation" in failed_checks(data, formula, policy=QUADRANT, horizon=60)
        assert "extrapolation" in failed_checks(data, formula, policy=QUADRANT, horizon="average")
        assert "extrapolation" not in failed_checks(data, formula, policy="behavior", horizon=20)

    def test_a_state_that_hardly_changes_has_no_long_run_in_the_data(self, data):
        rng = np.random.default_rng(0)
        data["weight"] = rng.normal(size=31)[data.id] + 0.003 * rng.normal(size=len(data))
        data["reward"] += data.weight
        options = {"policy": "behavior", "horizon": "average"}
        formula = "reward ~ x1 + x2 + {} | action | id | t"
        assert "horizon" in failed_checks(data, formula.format("weight"), **options)
        assert "horizon" not in failed_checks(data, formula.format("baseline(weight)"), **options)
        assert "horizon" not in failed_checks(data, formula.format("weight"), horizon=30, policy=1)

    def test_an_end_far_beyond_the_data(self, scenario_b):
        table = scenario_b.simulate(500, 4, seed=0)
        table["end"] = (table.t == 3) & (table.id <= 8)
        table = table[(table.t < 4) | (table.id > 8)]
        formula, options = "reward ~ 1 | action | id | t", {"terminal": "end", "policy": "behavior"}
        with pytest.warns(rl.RLInferWarning, match=r"\(250 steps\).*horizon=4"):
            rl.fit(table, formula, gamma=1, checks=False, absorb=None, **options)

    def test_support_is_the_share_of_the_steps_that_have_data(self):
        """The policy takes action 1 at the last of four states, where nobody did."""
        table = pd.DataFrame({"id": np.repeat(range(40), 5), "s": np.tile([0, 1, 2, 3, 0], 40)})
        table = table.assign(action=(table.id % 2) * (table.s < 3), reward=np.arange(200) % 7)
        for horizon, support in ((3, 1.0), (4, 0.75), (8, 3 / 8), ("average", 0.75)):
            results = quiet_fit(table, "reward ~ s | action | id", policy=[0, 1], horizon=horizon)
            assert results.diagnostics.support.tolist() == pytest.approx([1.0, support])

    @pytest.mark.parametrize("horizon", [10, "average"])
    def test_a_forgotten_lag_and_a_coarse_basis_are_found(self, scenario_b, horizon):
        table = scenario_b.simulate(60, 60, seed=0)
        options = {"policy": 1, "horizon": horizon}
        lagged = table.assign(reward=table.reward + table.groupby("id").action.shift(fill_value=0))
        assert "markov" in failed_checks(lagged, FORMULA, **options, **PAPERS)
        assert not failed_checks(lagged, FORMULA.replace("x2", "x2 + lag(action)"), **options)
        curved = table.assign(reward=table.reward + 2 * table.action * table.x1**2)
        linear = "reward ~ linear(x1) + linear(x2) | action | id | t"
        assert "basis" in failed_checks(curved, linear, policy="abs(x1) > 1", horizon=horizon)


class TestRefusals:
    @pytest.mark.parametrize("horizon", [0, -3, 2.5, True, "forever", np.inf, 10_001, [3]])
    def test_a_horizon_that_is_no_count(self, data, horizon):
        with pytest.raises(rl.RLInferError, match="whole number from 1 to 10,000"):
            rl.fit(data, FORMULA, horizon=horizon)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"gamma": 1}, "no row here ends it"),
            ({"horizon": "average", "terminal": "x1 > 2"}, "goes on for ever"),
            ({"horizon": "average", "gamma": 0.9}, "Leave `gamma`"),
            ({"horizon": 3, "discount_per": 2}, "gamma is 1 here"),
            ({"gamma": 0.9, "discount_per": "3D"}, "a positive number"),
            ({"gamma": 0.9, "discount_per": 3, "absorb": "id"}, "differs from row to row"),
            ({"stationary": False, "horizon": 31}, "Stage 31 has 0 usable rows"),
            ({"stationary": False, "horizon": 3, "absorb": "id"}, "its own coefficients"),
            ({"stationary": "no"}, "True or False"),
            ({"policy": rl.sequence([1, 0]), "horizon": 3}, "2 stages, and the horizon has 3"),
            ({"policy": rl.sequence([1, 0]), "stationary": False}, "the horizon has 30"),
            ({"policy": rl.epsilon_greedy(rl.sequence([1, 0]))}, "needs a finite horizon"),
        ],
    )
    def test_what_cannot_be_meant(self, data, options, message):
        with pytest.raises(rl.RLInferError, match=message):
            rl.fit(data, FORMULA, **options)

    def test_a_thin_last_stage_names_the_horizon_that_works(self, scenario_b):
        table = scenario_b.simulate(200, 4, seed=0)
        table.loc[(table.t == 3) & (table.id > 3), ["action", "reward"]] = np.nan
        with pytest.raises(rl.RLInferError, match=r"Stage 4 has 3 usable rows.*horizon=3"):
            rl.fit(table, FORMULA, stationary=False)
        assert rl.fit(table, FORMULA, stationary=False, horizon=3, policy="behavior").nobs == 600

    def test_a_policy_that_may_never_end(self):
        env = rl.environments.scenario("C")
        table, options = env.simulate(300, seed=0), {"gamma": 1, "terminal": "terminal"}
        with pytest.raises(rl.RLInferError, match=r"`always left`.*never end"):
            rl.fit(table, env.formula, policy=["behavior", "left"], **options)
        results = quiet_fit(table, env.formula, **options)
        assert results.params.isna().tolist() == [False, True, True, False, True, False]
        assert results.params["optimal"] == pytest.approx(-13, abs=2.5)

    def test_so_on_a_sieve(self, data):
        data["end"] = (data.action == 1) & (data.x1 > 0.5)
        with pytest.raises(rl.RLInferError, match="never end"):
            rl.fit(data, FORMULA, policy=0, gamma=1, terminal="end")

    def test_what_a_horizon_does_not_have(self, data):
        results = quiet_fit(data, FORMULA, policy=1, horizon="average")
        for ask, message in ((results.curve, "finite horizon"), (results.coefficients, "long-run")):
            with pytest.raises(rl.RLInferError, match=message):
                ask()


@pytest.mark.parametrize("seed", [4, 5])
def test_a_cycle_among_ties_is_no_failure_to_converge(seed):
    env = coaching(effect=False)
    results = quiet_fit(env.simulate(50, 50, seed=seed), env.formula, horizon="average")
    assert "learner" not in set(results.notes.check)


@pytest.mark.parametrize("seed", [7, 9])
def test_nor_is_a_cycle_that_no_discount_damps(seed):
    env, value = ward(effect=False, censoring=True), {"gamma": 1, "minimize": True}
    table = env.simulate(600, 10, seed=seed)
    results = quiet_fit(table, env.formula, terminal="terminal", policy="optimal", **value)
    assert "learner" not in set(results.notes.check)


def test_a_long_walk_to_a_prize_is_not_taken_for_a_cycle():
    cell, walks = np.divmod(np.arange(400), 2)
    table = pd.DataFrame({"cell": cell, "walks": walks, "then": (cell + walks).clip(max=199)})
    table["prize"] = np.where(walks, 5.0 * (cell == 199), 1.0)
    table["ends"] = (walks == 0) | (cell == 199)
    table = pd.concat([table] * 4, ignore_index=True).reset_index(names="id")
    layout = {"next_state": {"cell": "then"}, "terminal": "ends"}
    model = rl.ValueModel(table, "prize ~ C(cell) | walks | id", **layout)
    q = model.learn(rl.FQI(), gamma=1).q_values({"cell": [0, 100]})
    np.testing.assert_allclose(q, [[1, 5], [1, 5]], atol=1e-3)


def test_a_staged_trial_may_start_in_one_given_state(smart):
    options = {"stationary": False, "policy": {"plan": PLAN}}
    results = quiet_fit(smart, STAGED, reference={"x": 1.0}, **options)
    predicted = quiet_fit(smart, STAGED, **options).predict({"x": 1.0})
    assert results.params.item() == pytest.approx(predicted.estimate.item())
    assert header(results)["Estimand"].endswith("starting in the state x = 1")


@pytest.mark.parametrize("periods", [6, 7, 9])
@pytest.mark.parametrize("policy", ["behavior", 1])
def test_the_period_as_the_state_of_a_cohort_gives_the_product_limit(periods, policy):
    """No row of the last period has a next state, so one spline is zero on all that have one."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(2_000).repeat(periods), "t": [*range(periods)] * 2_000})
    table["a"] = rng.integers(2, size=len(table))
    table["y"] = 1 * (rng.random(len(table)) < 0.1)
    table = table[table.groupby("id").y.cumsum() == table.y]
    found = quiet_fit(table, "y ~ t | a | id | t", policy=policy, terminal="y", horizon=periods)
    own = table if policy == "behavior" else table[table.a == 1]
    assert found.params.item() == pytest.approx(
        1 - (1 - own.groupby("t").y.mean()).prod(), abs=0.005
    )
