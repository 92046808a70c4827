"""Absorbed effects and clusters, against least squares with dummies and a naive jackknife."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import rlinfer as rl
from benchmarks.panel_processes import panel, rollout_during_a_trend
from tests.shared import PAPERS, assert_same, failed_checks, quiet_fit

LINEAR, PLAIN = "reward ~ linear(s) | action | id | t", "reward ~ s | action | id | t"
ONE_STEP = {"absorb": "id", "memory": 0, "missing": "drop"}
GAIN = -0.3 / 0.1 + 0.06 * 0.9 / (0.1 * 0.55)


@pytest.fixture(scope="module")
def ragged():
    table = panel("traits", 1.0).simulate(30, 16, seed=0)
    table = table[table.t <= 8 + table.id % 9].reset_index(drop=True)
    return table.assign(clinic=table.id % 6, weekday=(table.t + table.id) % 3)


def transitions(table):
    return table.assign(next_s=table.groupby("id").s.shift(-1)).dropna(subset=["next_s", "action"])


def gain(results):
    return results.compare("always 1", "always 0")


@pytest.mark.parametrize(
    "absorb", [["id"], ["t"], ["clinic"], ["id", "t"], ["id", "t", "weekday", "clinic"]]
)
def test_without_discount_it_is_least_squares_with_dummies(ragged, absorb):
    # A clinic's effect is among its subjects'.
    dummies = " + ".join(f"C({c})" for c in absorb if c != "clinic" or "id" not in absorb)
    rows = ragged.dropna().assign(s=lambda d: d.s - 0.7)
    design = smf.ols(f"reward ~ action * s + {dummies}", rows)
    options = {"gamma": 0, "reference": {"s": 0.7}, "absorb": absorb, "jackknife": False}
    found = gain(quiet_fit(ragged, LINEAR, policy=[0, 1], cov_type="HC0", **options))
    ols = design.fit(cov_type="HC0")
    assert found.estimate == pytest.approx(ols.params.action, abs=1e-9)
    assert found.std_error == pytest.approx(ols.bse.action, rel=1e-7)


def within(table, groups, gamma):
    """Always treating's value from the first states: two-stage least squares with dummies."""
    rows = transitions(table)
    xi = np.column_stack([rows.action, rows.s * (1 - rows.action), rows.s * rows.action])
    ahead = np.column_stack([np.ones(len(rows)), np.zeros(len(rows)), rows.next_s])
    dummies = pd.get_dummies(groups(rows)).to_numpy(float)
    instruments, regressors = np.hstack([xi, dummies]), np.hstack([xi - gamma * ahead, dummies])
    beta = np.linalg.solve(instruments.T @ regressors, instruments.T @ rows.reward)[:3]
    own = (rows.reward - (xi - gamma * ahead) @ beta).groupby(rows.id).mean() / (1 - gamma)
    return (own + beta[0] + beta[2] * table.groupby("id").s.first()).mean()


def test_the_jackknife_is_twice_the_within_fit_less_that_by_halves(ragged):
    def halves(rows):
        return 2 * rows.id + (2 * rows.t >= rows.groupby("id").t.transform("size"))

    whole, halved = (within(ragged, groups, 0.8) for groups in (lambda rows: rows.id, halves))
    options = {"policy": 1, "gamma": 0.8, **ONE_STEP}
    assert quiet_fit(ragged, LINEAR, jackknife=False, **options).params.item() == pytest.approx(
        whole
    )
    assert quiet_fit(ragged, LINEAR, **options).params.item() == pytest.approx(2 * whole - halved)


def test_the_jackknife_takes_a_numpy_flag(ragged):
    found = quiet_fit(ragged, LINEAR, policy=1, gamma=0.8, jackknife=np.False_, **ONE_STEP)
    assert found.params.item() == pytest.approx(within(ragged, lambda rows: rows.id, 0.8))


def test_the_clustered_error_is_near_that_of_leaving_each_subject_out():
    table = panel("traits", 1.0).simulate(80, 12, seed=1)
    left_out = [within(table[table.id != id], lambda rows: rows.id, 0.8) for id in range(1, 81)]
    results = quiet_fit(table, LINEAR, policy=1, gamma=0.8, jackknife=False, **ONE_STEP)
    assert results.bse.item() == pytest.approx(np.std(left_out) * np.sqrt(79), rel=0.03)


@pytest.mark.parametrize("state", ["s", "I(s > 0)", "s + sex"])
def test_a_shift_of_each_subjects_rewards_moves_no_difference(ragged, state):
    table, formula = ragged.assign(sex=ragged.id % 2), f"reward ~ {state} | action | id | t"
    shifts = np.random.default_rng(0).normal(3, 5, 31)
    options = {"policy": [0, 1, "behavior"], "gamma": 0.8, **ONE_STEP}
    before = quiet_fit(table, formula, **options)
    after = quiet_fit(table.assign(reward=table.reward + shifts[table.id]), formula, **options)
    np.testing.assert_allclose(after.params - before.params, shifts[1:].mean() / 0.2)
    assert gain(after).std_error == pytest.approx(gain(before).std_error, rel=0.02)


@pytest.mark.parametrize("absorb", ["id", "t"])
def test_on_a_table_a_policy_that_reads_more_than_the_state_goes_with_others(ragged, absorb):
    table, formula = ragged.assign(high=ragged.s > 0), "reward ~ high | action | id | t"
    policies = [1, "weekday > 0", "behavior"]
    together = quiet_fit(table, formula, policy=policies, absorb=absorb)
    alone = [quiet_fit(table, formula, policy=policy, absorb=absorb) for policy in policies]
    assert together.params.tolist() == pytest.approx([each.params.item() for each in alone])
    assert together.bse.tolist() == pytest.approx([each.bse.item() for each in alone])


def test_clusters_are_sums_corrected_for_their_share(ragged):
    rows = ragged.dropna()
    sums = (rows.reward - rows.reward.mean()).groupby(rows.clinic).agg(["sum", "size"])
    variance = (sums["sum"] ** 2 / (1 - sums["size"] / len(rows))).sum() / (
        len(rows) * (len(rows) - 1)
    )
    options = {"policy": "behavior", "gamma": 0, "absorb": None, "cluster": "clinic"}
    results = quiet_fit(ragged, "reward ~ 1 | action | id | t", **options)
    assert results.bse.item() ** 2 == pytest.approx(variance)
    assert results.diagnostics.df.item() <= 5
    assert "clustered by clinic" in str(results.summary())


@pytest.mark.parametrize(("n", "horizon"), [(60, 100), (800, 8)])
def test_the_default_absorbs_subjects_who_differ(n, horizon):
    table = panel("traits", 1.0).simulate(n, horizon, seed=2)
    results = rl.fit(table, PLAIN, policy=[0, 1], gamma=0.9)
    assert results.cov_type == "cluster"
    assert "panel, since subjects differ" in dict(results.summary().facts)["Model"]
    one_step = gain(rl.fit(table, PLAIN, policy=[0, 1], gamma=0.9, memory=0))
    assert abs(one_step.estimate - GAIN) < 2.5 * one_step.std_error < 1.5
    assert gain(results).conf_low < GAIN < gain(results).conf_high
    assert gain(quiet_fit(table, PLAIN, policy=[0, 1], gamma=0.9, **PAPERS)).conf_low > GAIN
    assert_same(results, quiet_fit(table, PLAIN, policy=[0, 1], gamma=0.9, cov_type="cluster"))


def test_the_default_absorbs_a_trend():
    table = rollout_during_a_trend(0.03).simulate(100, 40, seed=0)
    results = rl.fit(table, PLAIN, policy=[0, 1], gamma=0.9, memory=0)
    assert "t fixed effects" in dict(results.summary().facts)["Absorbed"]
    assert abs(gain(results).estimate - GAIN) < 2.5 * gain(results).std_error < 1


def test_a_learner_does_not_chase_the_state():
    model = rl.ValueModel(panel("traits", 1.0).simulate(100, 100, seed=3), PLAIN)
    states = {"s": np.linspace(-2, 2, 41)}
    assert model.learn(gamma=0.9)(states).mean() < 0.1
    assert model.learn(gamma=0.9, **PAPERS)(states).mean() > 0.9


def test_prediction_pickling_and_saving(ragged, tmp_path):
    options = {"policy": ["s > 0", "behavior", rl.Optimal(blocks=2)], "absorb": ["id", "t"]}
    results = quiet_fit(ragged, PLAIN, reference={"s": 0.3}, **options)
    results.save(tmp_path / "fit")
    assert str(rl.load(tmp_path / "fit").summary()) == str(results.summary())
    for name in ("s > 0", "optimal"):
        found = pickle.loads(pickle.dumps(results)).predict({"s": 0.3}, name, versus="behavior")
        expected = results.compare(name, "behavior")
        assert found.iloc[0].to_dict() == pytest.approx({key: expected[key] for key in found})
    assert np.isfinite(results.compare_by_block().std_error)
    q_value = results.q_values({"s": 0.3}, "s > 0").estimate.iloc[1]
    assert q_value == pytest.approx(results.params["s > 0"])


def test_imputing_beside_absorbing():
    table = panel("traits", 1.0).simulate(150, 60, seed=4)
    table = table[np.random.default_rng(0).random(len(table)) > 0.25]
    found = gain(quiet_fit(table, LINEAR, policy=[0, 1], gamma=0.9, memory=0, step=1))
    assert abs(found.estimate - GAIN) < 2.5 * found.std_error < 0.8


def test_chunks_change_nothing(ragged, monkeypatch):
    options = {"absorb": ["id", "t"], "cluster": "clinic", "missing": "impute", "checks": True}
    whole = quiet_fit(ragged, PLAIN, **options)
    for module in ("states", "transitions"):
        monkeypatch.setattr(f"rlinfer.data.{module}.CHUNK", 11)
    assert_same(whole, quiet_fit(ragged, PLAIN, **options))


@pytest.mark.parametrize("absorb", [None, ["id", "t"]])
def test_many_predictions_in_shorter_chunks_are_the_same(ragged, absorb, monkeypatch):
    results = quiet_fit(ragged, PLAIN, policy=1, absorb=absorb, missing="impute")
    states = ragged.dropna().head(20)
    whole = results.predict(states)
    monkeypatch.setattr("rlinfer.inference.variance._MAX_INFLUENCES", 20 * 11)
    pd.testing.assert_frame_equal(whole, results.predict(states), rtol=1e-9)


def test_action_sets_absorb_too():
    table = panel("traits", 1.0).simulate(150, 60, seed=5).assign(good=0)
    with rl.errors.silenced():
        results = rl.fit_action_sets(table, PLAIN, target="good", gamma=0.9)
    assert "Absorbed" in dict(results.values.summary().facts)
    assert results.values.compare("greedy", "behavior").estimate == pytest.approx(
        -GAIN / 2, abs=0.6
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"action": lambda d: d.clinic % 2}, {"absorb": "clinic"}, "action never changes"),
        (
            {"end": lambda d: d.t == 7},
            {"absorb": "id", "terminal": "end"},
            "terminal events select",
        ),
        ({}, {"cluster": "weekday"}, "changes within 30 subjects"),
        ({"clinic": 1}, {"cluster": "clinic"}, "one value"),
        ({"clinic": lambda d: d.clinic.mask(d.id == 3)}, {"absorb": "clinic"}, "missing"),
        ({}, {"cluster": "clinic", "cov_type": "HC2"}, "contradicts"),
        ({}, {"absorb": "id", "method": "drl"}, "only the sieve"),
        ({}, {"absorb": "clinc"}, "Did you mean `clinic`"),
        ({}, {"jackknife": "yes"}, "True or False"),
    ],
)
def test_what_cannot_be_done_is_refused(ragged, change, options, message):
    with pytest.raises(rl.RLInferError, match=message):
        rl.fit(ragged.assign(**change), LINEAR, policy=1, **options)


def test_the_democracy_panel(outside_data):
    table = pd.read_csv(outside_data / "democracy" / "dem.csv")
    rows = table.assign(last=table.groupby("wbcode2").y.shift() - 750).dropna(
        subset=["y", "last", "dem"]
    )
    ols = smf.ols("y ~ dem * last + C(wbcode2) + C(year)", rows).fit()
    options = {"absorb": ["wbcode2", "year"], "jackknife": False, "gamma": 0, "missing": "impute"}
    formula = "y ~ linear(lag(y)) | dem | wbcode2 | year"
    results = quiet_fit(table, formula, policy=[0, 1], reference={"lag(y)": 750}, **options)
    assert results.nobs == len(rows) == 6_790
    assert gain(results).estimate == pytest.approx(ols.params.dem, abs=1e-8)


def test_a_rules_boundary_joins_the_sieve_where_the_reward_jumps():
    table = panel("a jump", extra=lambda s, a: 3 * a * (s["s"] > 0)).simulate(60, 50, seed=0)
    table[["u", "v", "w"]] = np.random.default_rng(0).normal(size=(len(table), 3))
    formula, options = (
        "reward ~ s + u + v + w | action | id | t",
        {"gamma": 0, "reference": {"s": 0.1, "u": 0, "v": 0, "w": 0}},
    )
    results = quiet_fit(table, formula, policy="s > 0", **options)
    assert "its own boundary" in dict(results.summary().facts)["Basis"]
    assert results.params.item() == pytest.approx(0.02 - 0.3 + 3, abs=0.25)
    assert quiet_fit(table, formula, policy=1, method="sieve", **options).params.item() < 2.2
    assert "basis" in failed_checks(table, LINEAR, policy="s > 0", gamma=0, reference={"s": 0.1})


def test_a_learned_policy_gets_no_credit_for_a_trend():
    table = panel("a trend", extra=lambda s, a: 0.002 * s["day"]).simulate(3, 1_500, seed=0)
    policies = {"fixed": 1, "learned": rl.Optimal(lambda table: 1)}
    found = quiet_fit(table, LINEAR, policy=policies).compare("learned", "fixed")
    assert abs(found.estimate) < 2.5 * found.std_error < 0.2


def test_subjects_who_differ_only_in_their_response_are_clustered():
    """Each subject's mean reward is the same, so nothing is there to absorb."""
    rng, n, length = np.random.default_rng(0), 60, 60
    table = pd.DataFrame({"id": np.repeat(range(n), length), "x": rng.normal(size=n * length)})
    table["action"], effects = rng.integers(2, size=len(table)), rng.normal(0, 0.5, n)
    table["reward"] = effects[table.id] * (table.action - 0.5) + rng.normal(size=len(table))
    results = rl.fit(table, "reward ~ x | action | id", gamma=0, policy=[0, 1], reference="pooled")
    truth = np.sqrt(0.25 / n + 4 / len(table))
    assert results.cov_type == "cluster"
    assert results.compare("always 1", "always 0").std_error == pytest.approx(truth, rel=0.15)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_trait_that_each_reward_reveals_is_absorbed(noise):
    """The last reward then says all that the running means do. Pooled, the gain is about 10."""

    def initial(rng, n):
        return {"trait": (trait := rng.normal(0, 2, n)), "x": 2 * trait}

    def step(rng, state, action):
        x = 0.5 * state["x"] + state["trait"] + action + rng.normal(size=len(action))
        return {**state, "x": x}, 3 * state["trait"] - 0.3 * action + rng.normal(0, noise, len(x))

    env = rl.environments.Environment(initial, step, hidden=["trait"])
    table, options = env.simulate(60, 50, seed=0), {"gamma": 0.8, "policy": [1, 0]}
    results = quiet_fit(table, env.formula, **options)
    assert results.compare("always 1", "always 0").estimate == pytest.approx(-1.5, abs=0.3)
    ending = table.assign(end=table.t == 49).dropna()
    found = quiet_fit(ending, env.formula, terminal="end", **options).compare(
        "always 1", "always 0"
    )
    assert found.conf_low < -1.5 < found.conf_high
