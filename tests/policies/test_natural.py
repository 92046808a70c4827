"""Policies that read the natural action, against exact values and a row-by-row LSTD."""

import pickle
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from rlinfer.cli import main
from tests.shared import PAPERS, assert_same, quiet_fit

GAMMA = 0.8
# Two states and three doses. The probabilities are in quarters, so a table can match them.
BEHAVIOR = np.array([[2, 1, 1], [1, 1, 2]])
MOVES = np.array([[[3, 1], [1, 3], [2, 2]], [[1, 3], [3, 1], [2, 2]]])
REWARDS = np.array([[0.0, 1.0, 0.5], [2.0, -1.0, 3.0]])
MDP = rl.FiniteMDP(MOVES / 4, REWARDS, GAMMA, initial=[0.5, 0.5])
USUAL = BEHAVIOR / 4
SHIFT = "np.minimum(a + 1, 2)"
SHIFTED = np.array([[0, 2, 2], [0, 1, 3]]) / 4
BY_CELL = "y ~ C(s) | a | id | t"


@cache
def every_path():
    """Two steps from each state, with each path as often as its probability says."""
    paths = [
        (s0, a0, s1, a1, s2)
        for s0, a0, s1, a1, s2 in product(range(2), range(3), range(2), range(3), range(2))
        for _ in range(BEHAVIOR[s0, a0] * MOVES[s0, a0, s1] * BEHAVIOR[s1, a1] * MOVES[s1, a1, s2])
    ]
    rows = []
    for subject, (s0, a0, s1, a1, s2) in enumerate(paths):
        rows.append((subject, 0, s0, a0, REWARDS[s0, a0], s1))
        rows.append((subject, 1, s1, a1, REWARDS[s1, a1], s2))
        rows.append((subject, 2, s2, np.nan, np.nan, np.nan))
    return pd.DataFrame(rows, columns=["id", "t", "s", "a", "y", "next_s"])


def value(table, formula, policy, **options):
    return quiet_fit(table, formula, policy=[policy], **{**PAPERS, **options}).params.item()


WRITTEN = {
    "expression": (SHIFT, SHIFTED),
    "function": (lambda frame: np.minimum(frame.a + 1, 2), SHIFTED),
    "function by key": (lambda frame: frame["a"].clip(upper=1) + 1, SHIFTED),
    "condition": (rl.rule("a == 0", 1, 2), SHIFTED),
    "condition as a function": (rl.rule(lambda frame: frame.a == 0, 1, 2), SHIFTED),
    "branch": (rl.rule("a < 2", "a + 1", "behavior"), SHIFTED),
    "function as a branch": (rl.rule("a < 2", lambda frame: frame.a + 1, 2), SHIFTED),
    "usual care in a rule": (rl.rule("s == 1", 0, "behavior"), [USUAL[0], [1, 0, 0]]),
    "epsilon_greedy": (rl.epsilon_greedy("behavior", 0.3), 0.7 * USUAL + 0.1),
    "mixture": ("mixture(0.25, 2, behavior)", 0.75 * USUAL + [0, 0, 0.25]),
}


@pytest.mark.parametrize("form", WRITTEN)
def test_every_way_of_writing_one_has_the_exact_value(form):
    policy, probabilities = WRITTEN[form]
    found = value(every_path(), BY_CELL, policy, gamma=GAMMA)
    assert found == pytest.approx(MDP.value(probabilities), abs=1e-9)


@pytest.mark.parametrize("state", ["C(s)", "linear(s)"])
@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({"gamma": GAMMA}, {}),
        ({"horizon": 4}, {"horizon": 4, "gamma": 1}),
        ({"horizon": 2, "stationary": False}, {"horizon": 2, "gamma": 1}),
        ({"horizon": "average"}, {"horizon": "average"}),
        ({"gamma": 0}, {"gamma": 0}),
    ],
    ids=["discounted", "finite", "stages", "average", "one step"],
)
def test_a_shift_is_exact_for_each_kind_of_value(state, options, truth):
    table = every_path().query("t < 2") if "stationary" in options else every_path()
    found = value(table, f"y ~ {state} | a | id | t", SHIFT, **options)
    assert found == pytest.approx(MDP.value(SHIFTED, **truth), abs=1e-9)


def test_a_shift_is_exact_until_a_terminal_event():
    # Half of the rows end, so the total is the value at a discount of a half.
    first = every_path().query("t == 0")
    table = pd.concat([first.assign(done=True), first.assign(done=False, id=first.id + 1000)])
    found = value(table, BY_CELL, SHIFT, gamma=1, terminal="done", next_state={"s": "next_s"})
    assert found == pytest.approx(MDP.value(SHIFTED, gamma=0.5), abs=1e-9)


@pytest.mark.parametrize("steps", ["t == 0", "t < 2"], ids=["no next action", "some"])
def test_a_shift_is_exact_on_whole_transitions(steps):
    table = every_path().query(steps)
    found = value(table, BY_CELL, SHIFT, gamma=GAMMA, next_state={"s": "next_s"})
    assert found == pytest.approx(MDP.value(SHIFTED), abs=1e-9)


@pytest.mark.parametrize("stationary", [True, False])
def test_usual_care_at_one_stage(stationary):
    policy = rl.sequence(["behavior", 2])
    found = value(every_path().query("t < 2"), BY_CELL, policy, horizon=2, stationary=stationary)
    later = (MOVES / 4) @ REWARDS[:, 2]
    assert found == pytest.approx((USUAL * (REWARDS + later)).sum(axis=1).mean(), abs=1e-9)


def test_an_unseen_next_action_follows_the_last_one_as_the_seen_ones_do():
    # Nobody changes the dose, so a subject's first one is shifted for good.
    kept = every_path().groupby("id").filter(lambda rows: rows.a.nunique() == 1)
    whole = kept.assign(y=kept.a + kept.s)
    filled = whole.assign(a=whole.a.ffill())
    options = {"policy": ["behavior", "np.maximum(a, 1)"], "gamma": GAMMA, **PAPERS}
    imputed, seen = (quiet_fit(table, BY_CELL, **options) for table in (whole, filled))
    np.testing.assert_allclose(imputed.params, seen.params, atol=1e-9)


def test_states_without_an_action_have_the_value_over_usual_care():
    states = pd.DataFrame({"s": [0, 1]})
    results = quiet_fit(every_path(), BY_CELL, policy=SHIFT, gamma=GAMMA, **PAPERS)
    exact = MDP.state_values(SHIFTED)
    np.testing.assert_allclose(results.predict(states).estimate, exact, atol=1e-9)
    q_values = results.q_values(states).estimate
    np.testing.assert_allclose(q_values, MDP.q_values(SHIFTED).ravel(), atol=1e-9)
    given = value(every_path(), BY_CELL, SHIFT, gamma=GAMMA, reference={"s": 1})
    assert given == pytest.approx(exact[1], abs=1e-9)


def test_a_reference_of_the_treated_keeps_their_action():
    table = every_path().query("t == 0")
    policies = {"behavior": "behavior", "same": "a", "lower": "np.maximum(a - 1, 0)"}
    results = quiet_fit(table, "y ~ C(s) | a", policy=policies, reference="a == 2")
    treated = table.query("a == 2")
    lowered = REWARDS[treated.s, 1].mean()
    np.testing.assert_allclose(results.params, [treated.y.mean(), treated.y.mean(), lowered])


@pytest.mark.parametrize(
    ("action", "policy"),
    [
        ("a > 0", "a > 1"),
        ("a > 0", lambda frame: frame.a > 1),
        ("some:most", "most:most"),
        ("word", rl.rule("word == 'low'", "none", "behavior")),
        ("word", lambda frame: frame.word.replace("low", "none")),
    ],
)
def test_the_action_may_be_an_expression_a_combination_or_words(action, policy):
    table = every_path().query("t == 0")
    words = table.a.map({0: "none", 1: "low", 2: "high"})
    table = table.assign(some=table.a > 0, most=table.a > 1, word=words)
    table["y"] = table.y.where(table.a != 1, REWARDS[table.s, 2])
    expected = np.where(table.a == 2, table.y, REWARDS[table.s, 0]).mean()
    assert value(table, f"y ~ C(s) | {action}", policy) == pytest.approx(expected, abs=1e-9)


def panel(subjects=40, length=8, seed=0):
    """Some subjects end, some are censored, and some have a last row with the state alone."""
    rng = np.random.default_rng(seed)
    s = rng.normal(size=(subjects, length))
    a = np.zeros(s.shape)
    for t in range(length):
        if t:
            s[:, t] += 0.5 * s[:, t - 1] + 0.3 * a[:, t - 1] - 0.3
        a[:, t] = rng.binomial(2, 1 / (1 + np.exp(-s[:, t] / 2)))
    index = np.indices(s.shape).reshape(2, -1)
    table = pd.DataFrame({"id": index[0], "t": index[1], "s": s.ravel(), "a": a.ravel()})
    table["y"] = np.sin(table.s) * table.a + rng.normal(size=len(table))
    is_last = table.t == length - 1
    table["done"] = is_last & (table.id % 3 == 0)
    table.loc[is_last & (table.id % 3 == 1), ["a", "y"]] = np.nan
    return table


FORMULA = "y ~ s | a | id | t"
SAME = {"behavior": "behavior", "same": "a", "in a rule": rl.rule("s > 0", "a", "behavior")}


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 0.7, **PAPERS},
        {"gamma": 0.7, "penalty": "auto"},
        {"gamma": 0.7, "absorb": ["id", "t"], "memory": 3},
        {"horizon": 4, "absorb": "id", "memory": 3},
        {"horizon": 3, "stationary": False},
        {"horizon": "average"},
        {"gamma": 1, "terminal": "done"},
        {"gamma": 0.5, "reference": "pooled", "missing": "drop"},
        {"gamma": 0.5, "reference": {"s": 0.3}, "cov_type": "cluster"},
        {"gamma": 0.5, "reference": "a == 1"},
    ],
    ids=str,
)
def test_the_identity_is_the_behavior(options):
    results = quiet_fit(panel(), FORMULA, policy=SAME, **options)
    assert np.ptp(results.params.to_numpy()) < 1e-9
    assert np.ptp(results.cov_params().to_numpy()) < 1e-9


def test_the_effect_and_its_error_vanish_with_the_change():
    policies = {f"{chance}": f"mixture({chance}, 2, behavior)" for chance in (1e-3, 1e-5)}
    options = {"gamma": 0.7, "absorb": "id", "memory": 2}
    results = quiet_fit(panel(), FORMULA, policy={"behavior": "behavior", **policies}, **options)
    larger, smaller = results.compare_all("behavior")[["estimate", "std_error"]].to_numpy()
    np.testing.assert_allclose(larger, 100 * smaller, rtol=0.01)


@pytest.mark.parametrize(
    ("formula", "options"),
    [(FORMULA, {"gamma": 0.6}), ("y ~ C(s > 0) | a | id | t", {"horizon": 3})],
)
def test_no_other_policy_is_moved(formula, options):
    others = {"behavior": "behavior", "never": 0, "optimal": "optimal"}
    alone = quiet_fit(panel(), formula, policy=others, **options).tidy()
    beside = quiet_fit(panel(), formula, policy={**others, "shift": SHIFT}, **options).tidy()
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(beside[columns][:3], alone[columns], rtol=0, atol=1e-12)


def naive_value(table, at):
    """Return behavior + (shift − identity) at the state `at`, on a quadratic in s."""
    rows = table.dropna(subset="y").query("t < 7")
    following = table.shift(-1).loc[rows.index]

    def psi(s):
        return np.vander(np.nan_to_num(np.atleast_1d(s)), 3)

    def xi(s, a):
        return np.hstack([psi(s) * (np.asarray(a) == label)[:, None] for label in range(3)])

    def solved(own, ahead):
        return np.linalg.solve(own.T @ (own - GAMMA * ahead), own.T @ rows.y)

    def of_policy(change):
        M = np.linalg.lstsq(psi(rows.s), xi(rows.s, change(rows.a)), rcond=None)[0]
        ahead = xi(following.s, change(following.a))
        is_seen = following.a.notna().to_numpy()
        usual = psi(following.s) @ M
        carried_on = xi(following.s, rows.a)
        stickiness = np.linalg.lstsq(carried_on[is_seen], (ahead - usual)[is_seen], rcond=None)[0]
        ahead[~is_seen] = (usual + carried_on @ stickiness)[~is_seen]
        return psi(at) @ M @ solved(xi(rows.s, rows.a), ahead)

    behavior = psi(at) @ solved(psi(rows.s), psi(following.s))
    return (behavior + of_policy(lambda a: np.minimum(a + 1, 2)) - of_policy(lambda a: a)).item()


QUADRATIC = "y ~ linear(s) + linear(I(s**2)) | a | id | t"


def test_it_is_what_lstd_gives_row_by_row():
    options = {"gamma": GAMMA, "missing": "drop", "reference": {"s": 0.4}}
    found = value(panel(), QUADRATIC, SHIFT, **options)
    assert found == pytest.approx(naive_value(panel(), 0.4), abs=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": GAMMA, **PAPERS},
        {"horizon": 3, **PAPERS},
        {"horizon": "average", **PAPERS},
        {"horizon": 3, "absorb": None, "memory": 1e-9},
    ],
    ids=str,
)
def test_a_subjects_influence_is_the_derivative_by_its_weight(options):
    table = panel(subjects=30, length=4)
    policy = rl.rule("s > 0", SHIFT, "behavior")

    def fitted(step):
        weighted = table.assign(w=1 + step * (table.id == 4))
        return quiet_fit(
            weighted, QUADRATIC, policy=[policy], reference={"s": 0.4}, weights="w", **options
        )

    slope = (fitted(1e-4).params.item() - fitted(-1e-4).params.item()) / 2e-4
    influence = fitted(0.0).influence().query("id == 4").influence.sum()
    assert influence == pytest.approx(slope, rel=1e-5)


def test_the_action_of_a_row_with_no_reward_is_used():
    table = panel().assign(a=lambda rows: rows.a.fillna(0))
    other = table.assign(a=table.a.where(table.y.notna(), 2))
    assert value(table, QUADRATIC, SHIFT) != pytest.approx(value(other, QUADRATIC, SHIFT))


def test_a_shift_is_kept_to_what_is_available():
    table = every_path().query("t == 0 and (s == 1 or a == 0)").assign(free=lambda rows: rows.s)
    expected = REWARDS[table.s, np.minimum(table.a + 1, 2).astype(int) * table.s].mean()
    assert value(table, "y ~ 1 | a", SHIFT, available="free") == pytest.approx(expected, abs=1e-9)


def test_dask_gives_the_same():
    dask = pytest.importorskip("dask.dataframe")
    options = {"policy": [SHIFT, rl.rule("s > 0", 1, "behavior")], "absorb": "id", "memory": 2}
    parts = dask.from_pandas(panel(), npartitions=3)
    assert_same(quiet_fit(parts, FORMULA, **options), quiet_fit(panel(), FORMULA, **options))


@pytest.mark.parametrize("options", [{"horizon": 3}, {"absorb": "id", "memory": 2}], ids=str)
def test_the_analyses_find_no_effect_of_the_identity(options):
    table = panel().query("id % 5 > 0 or t < 5")
    results = quiet_fit(table, FORMULA, policy={**SAME, "shift": SHIFT}, **options)
    results = pickle.loads(pickle.dumps(results))
    pair = "in a rule", "behavior"
    tables = [
        results.predict({"s": [-1, 1]}, pair[0], versus=pair[1]),
        results.compare_by(*pair, by="s > 0").table,
        results.dropout_sensitivity(*pair, shift=[1]).table,
    ]
    for found in tables:
        np.testing.assert_allclose(found[["estimate", "std_error"]], 0, atol=1e-9)
    assert results.sensitivity(*pair).upper == pytest.approx(0, abs=1e-9)
    assert results.sensitivity("shift", "behavior").upper > results.params.diff()["shift"] + 0.01


def test_the_bound_on_confounding_is_that_of_the_change_in_the_weights():
    table = every_path().query("t == 0").assign(y=lambda rows: rows.y + rows.next_s)
    results = quiet_fit(table, "y ~ C(s) | a", policy=SHIFT)
    residuals = table.y - table.groupby(["s", "a"]).y.transform("mean")
    change = (SHIFTED / USUAL - 1)[table.s, table.a.astype(int)]
    bias = np.sqrt(0.1 * 0.2 / 0.8 * np.mean(residuals**2) * np.mean(change**2))
    found = results.sensitivity(SHIFT, cf_y=0.1, cf_d=0.2)
    assert found.upper - found.estimate == pytest.approx(bias)


def test_many_predictions_have_the_errors_of_a_few():
    results = quiet_fit(panel(), FORMULA, policy=[rl.rule("s > 0", SHIFT, "behavior")])
    many = results.predict({"s": np.linspace(-1, 1, 70_000)}).iloc[[0, -1]]
    np.testing.assert_allclose(many.std_error, results.predict({"s": [-1, 1]}).std_error)


def test_the_command_line_reads_usual_care(tmp_path):
    every_path().to_csv(tmp_path / "paths.csv", index=False)
    policy = "shift=rule(a < 2, a + 1, behavior)"
    saved = str(tmp_path / "results.json")
    arguments = ["--policy", policy, "--gamma", str(GAMMA), "--save", saved]
    assert main(["fit", str(tmp_path / "paths.csv"), BY_CELL, *arguments]) == 0
    assert rl.load(saved).params["shift"] == pytest.approx(MDP.value(SHIFTED), abs=1e-9)


@pytest.mark.parametrize("method", ["drl", "ipw", "aipw"])
@pytest.mark.parametrize("policy", [SHIFT, lambda frame: frame.a], ids=["expression", "function"])
def test_the_weighting_methods_refuse(method, policy):
    with pytest.raises(rl.RLInferError, match="for policies of the state alone"):
        quiet_fit(panel(), FORMULA, policy=policy, method=method, horizon=2)


def test_a_function_that_fails_for_another_reason_says_so():
    with pytest.raises(rl.RLInferError, match="KeyError: 'age'"):
        quiet_fit(panel(), FORMULA, policy=lambda frame: frame["age"] > 0)


@pytest.mark.parametrize("options", [PAPERS, {"absorb": "id", "memory": 2}], ids=["paper", "panel"])
def test_the_weights_of_the_rows_give_the_estimate_of_a_shift(options):
    table = every_path().iloc[:900]
    table = table.assign(y=table.y + np.random.default_rng(0).normal(size=len(table)))
    results = quiet_fit(table, BY_CELL, policy=SHIFT, gamma=GAMMA, **options)
    rows = results.influence().merge(table, left_on=["id", "time"], right_on=["id", "t"])
    assert rows.weight @ rows.y == pytest.approx(results.params.item(), abs=1e-9)
    assert rows.residual.isna().all()


def test_packed_features_give_the_same_as_dense_ones(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(900) // 6, "t": np.arange(900) % 6})
    table = table.assign(s=rng.integers(0, 5, 900), a=rng.integers(0, 3, 900) * 1.0)
    table["y"] = table.s * table.a + rng.normal(size=900)
    table.loc[table.t == 5, ["a", "y"]] = np.nan
    table["x"] = rng.normal(size=900)
    formula = "y ~ C(s) + linear(x) | a | id | t"

    def fitted():
        return quiet_fit(table, formula, policy="a * (s > 1)", absorb="id", memory=2)

    dense = fitted()
    monkeypatch.setattr("rlinfer.basis.products._MIN_PACKED", 1)
    monkeypatch.setattr("rlinfer.basis.products._SPARSITY", 1)
    packed = fitted()
    np.testing.assert_allclose([packed.params, packed.bse], [dense.params, dense.bse], rtol=1e-9)


@pytest.mark.parametrize("action", ["a", "continuous(a)"])
def test_a_sequence_may_mix_fixed_steps_with_usual_care_under_the_panel_model(action):
    table = panel(60, 12)
    table["y"] = (table.a + table.id % 5 + table.t).where(table.y.notna())
    policies = {
        "mixed": rl.sequence([1, 2, "behavior"]),
        "less": rl.sequence([0, 2, "behavior"]),
        "fixed": 1,
    }
    options = {"horizon": 3, "absorb": ["id", "t"], "memory": 2}
    results = quiet_fit(table, f"y ~ s | {action} | id | t", policy=policies, **options)
    alone = quiet_fit(table, f"y ~ s | {action} | id | t", policy=1, **options)
    assert results.params["fixed"] == pytest.approx(alone.params.item(), abs=1e-8)
    # Only the first reward differs, but for what the first action does to the third.
    difference = results.compare("mixed", "less")
    assert difference.estimate == pytest.approx(1, abs=0.3)
    assert difference.conf_low < 1 < difference.conf_high
