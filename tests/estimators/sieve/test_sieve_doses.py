"""The sieve on a dose: against a naive twin, and the exact values of a process with no noise."""

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests import naive_doses
from tests.naive import kron
from tests.shared import PAPERS, assert_same, quiet_fit

WRITTEN = "r ~ linear(s) | poly(a, 2) | id | t"
AUTOMATIC = "r ~ s | a | id | t"
POLICIES = {
    "behavior": ("behavior", lambda row: row["a"]),
    "shift": ("0.8 * a + 0.3", lambda row: 0.8 * row["a"] + 0.3),
    "constant": (0.5, lambda row: 0.5),
    "by the state": ("0.2 - 0.4 * s", lambda row: 0.2 - 0.4 * row["s"]),
}


def phi(row, dose):
    return kron([1.0, dose, dose**2], [1.0, row["s"]])


def simulate(subjects, steps, noise=1.0, seed=0, policy=lambda row: row["a"]):
    """A linear process with a quadratic reward. Each natural dose recalls the last one given."""
    rng = np.random.default_rng(seed)
    s, natural = rng.normal(size=(2, subjects))
    rows = []
    for t in range(steps + 1):
        a = policy({"s": s, "a": natural}) + np.zeros(subjects)
        r = a + 0.3 * s * a - s**2 - 0.5 * a**2 + noise * rng.normal(size=subjects)
        rows.append({"id": np.arange(subjects), "t": t, "s": s, "a": a, "r": r})
        s = 0.6 * s + 0.5 * a + noise * rng.normal(size=subjects) / 2
        natural = 0.5 * a - 0.3 * s + noise * rng.normal(size=subjects)
    table = pd.concat(map(pd.DataFrame, rows), ignore_index=True)
    return table.assign(r=table.r.where(table.t < steps))


@pytest.fixture(scope="module")
def table():
    return simulate(40, 6)


VALUES = {
    "discounted": ({"gamma": 0.8}, lambda *given: naive_doses.discounted(*given, 0.8)),
    "HC2": (
        {"gamma": 0.8, "cov_type": "HC2"},
        lambda *given: naive_doses.discounted(*given, 0.8, hc2=True),
    ),
    "four steps": ({"horizon": 4}, lambda *given: naive_doses.finite(*given, 4)),
    "stages": (
        {"stationary": False},
        lambda *given: naive_doses.finite(*given, 6, by_stage=True),
    ),
    "average": ({"horizon": "average"}, naive_doses.average),
}


@pytest.mark.parametrize("value", VALUES)
def test_values_and_errors_are_the_twins(table, value):
    options, twin = VALUES[value]
    policies = {name: written for name, (written, _) in POLICIES.items()}
    found = quiet_fit(table, WRITTEN, policy=policies, **PAPERS | {"cov_type": "HC0"} | options)
    for name, (_, function) in POLICIES.items():
        estimate, variance = twin(table, phi, function)
        assert found.params[name] == pytest.approx(estimate, abs=1e-8)
        assert found.bse[name] ** 2 == pytest.approx(variance, rel=1e-7)


@pytest.mark.parametrize("absorb", [(), ("id", "t")], ids=str)
@pytest.mark.parametrize(
    ("options", "solve"),
    [
        ({"gamma": 0.8}, lambda twin: twin.discounted()),
        ({"horizon": 3, "gamma": 0.9}, lambda twin: twin.over(3)),
        ({"horizon": "average"}, lambda twin: twin.average()),
    ],
    ids=["discounted", "three steps", "average"],
)
def test_the_panel_model_is_the_twins(options, solve, absorb):
    table = simulate(20, 9)
    ragged = table[table.t <= np.where(table.id < 3, 4, 7 + table.id % 3)]
    ragged = ragged.assign(r=ragged.r.where(ragged.groupby("id").t.diff(-1) == -1))
    policies = {name: written for name, (written, _) in POLICIES.items()}
    found = quiet_fit(ragged, WRITTEN, policy=policies, absorb=absorb, memory=3, **options)
    for name, (_, function) in POLICIES.items():
        model = options.get("gamma", 1.0), 0.75, absorb, 5 * bool(absorb)
        reads_dose = name in ("behavior", "shift")
        twin = naive_doses.NaiveDosePanel(ragged, function, *model, reads_dose=reads_dose)
        assert found.params[name] == pytest.approx(solve(twin)[0], abs=1e-8)


@pytest.mark.parametrize(("subjects", "values", "error"), [(30, 2, 1e-3), (1_000, None, 1e-2)])
def test_the_error_allows_for_the_next_doses_regression(subjects, values, error):
    """The reward is the dose, so the effect of a shift rests on how far it carries on alone.

    With two values the fit is exact. A spline leaves residuals, and so a term of the second order.
    """
    table = simulate(subjects, 8)
    if values is not None:
        table["a"] = 1.0 + pd.qcut(table.a, values, labels=False)
    table = table.assign(r=(table.a + table.t).where(table.r.notna()), w=1.0)

    def fitted(table):
        policy = {"shift": "a + 1", "behavior": "behavior"}
        options = {"absorb": ["id", "t"], "memory": 4, "gamma": 0.8, "cov_type": "HC0"}
        formula = "r ~ linear(s) | linear(a) | id | t"
        return quiet_fit(
            table.assign(s=0.0 * table.s), formula, policy=policy, **options, weights="w"
        )

    found = fitted(table)
    nudged = fitted(table.assign(w=1 + 1e-5 * (table.id == 7)))
    slope = (
        nudged.compare("shift", "behavior").estimate - found.compare("shift", "behavior").estimate
    ) / 1e-5
    each = [found.influence(name).groupby("id").influence.sum() for name in ("shift", "behavior")]
    influence = each[0] - each[1]
    assert influence[7] == pytest.approx(slope, rel=error)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"gamma": 0.7}, 0.7 ** np.arange(100)),
        ({"gamma": 0.7, "absorb": ["id", "t"], "memory": 3}, 0.7 ** np.arange(100)),
        ({"horizon": 5}, np.ones(5)),
        ({"stationary": False}, np.ones(3)),
        ({"horizon": "average"}, np.eye(100)[-1]),
    ],
    ids=["discounted", "panel", "five steps", "stages", "average"],
)
def test_a_linear_quadratic_process_has_its_exact_values(options, weights):
    """Q is quadratic, so the fit is exact. A shift builds on itself, through the natural dose."""
    policies = {name: written for name, (written, _) in POLICIES.items()}
    formula = "r ~ poly(s, 2) | poly(a, 2) | id | t"
    found = quiet_fit(simulate(60, 3, noise=0), formula, policy=policies, **PAPERS | options)
    for name, (_, function) in POLICIES.items():
        followed = simulate(60, len(weights), noise=0, policy=function).dropna()
        exact = followed.groupby("t").r.mean().to_numpy() @ weights
        assert found.params[name] == pytest.approx(exact, abs=1e-7)


@pytest.mark.parametrize(
    "options",
    [{}, {"absorb": ["id", "t"], "memory": 3}, {"penalty": "auto"}, {"stationary": False}],
    ids=str,
)
def test_the_effect_of_a_shift_vanishes_with_the_shift(table, options):
    unseen = table.assign(a=table.a.where(table.r.notna()))
    policies = {"behavior": "behavior", "none": "a + 0", "tiny": "a + 1e-6"}
    found = quiet_fit(unseen, AUTOMATIC, policy=policies, **options)
    assert found.params["none"] == pytest.approx(found.params["behavior"], abs=1e-9)
    tiny = found.compare("tiny", "behavior")
    assert abs(tiny.estimate) < 1e-4
    assert tiny.std_error < 1e-4


def test_the_doses_unit_is_immaterial(table):
    found = quiet_fit(table, AUTOMATIC, policy={"more": "a + 0.5"})
    scaled = table.assign(a=1e4 * table.a + 3e6)
    assert_same(found, quiet_fit(scaled, AUTOMATIC, policy={"more": "a + 5000"}), 1e-6)


def test_a_dose_with_few_values_is_saturated():
    """On a discrete state, the sieve then spans the table of cells."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(1_500) // 10, "t": np.arange(1_500) % 10})
    table = table.assign(s=rng.integers(0, 3, 1_500), a=rng.choice([0, 1, 2, 5], 1_500))
    table["r"] = np.sin(table.s * table.a) + rng.normal(size=1_500)
    options = {"policy": {"two": 2, "capped": "np.minimum(a, 2)"}, "missing": "drop", **PAPERS}
    labels = quiet_fit(table, AUTOMATIC, **options).params
    doses = quiet_fit(table, "r ~ s | continuous(a) | id | t", **options).params
    assert doses["two"] == pytest.approx(labels["two"], abs=1e-9)


def one_decision(dose, reward, n=1_500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=n), "label": rng.choice(["pill", "shot"], n)})
    table["a"] = dose(table.x, rng)
    table["b"] = rng.normal(size=n)
    return table.assign(y=reward(table))


def effect(table, formula, policy, **options):
    found = quiet_fit(table, formula, policy={"new": policy, "old": "behavior"}, **options)
    return found.compare("new", "old")


@pytest.mark.parametrize(
    ("dose", "reward", "policy"),
    [
        (lambda x, rng: x + rng.normal(size=len(x)), "x + a - 0.5 * a**2 + x * a", "a + 1.5"),
        (lambda x, rng: rng.uniform(size=len(x)), "9 * x + 2 * a", "a + 0.2"),
        (lambda x, rng: rng.lognormal(0, 1.5, len(x)), "x + a + x * a", "1.5 * a"),
        (lambda x, rng: rng.normal(1.5, 1, len(x)).clip(0), "x + a + 3 * (a > 0)", "a + 0.2"),
    ],
    ids=["a parabola", "past the extremes", "skewed", "a jump at zero"],
)
def test_the_automatic_sieve_holds_the_plainest_responses(dose, reward, policy):
    table = one_decision(dose, lambda table: table.eval(reward))
    exact = (table.assign(a=table.eval(policy)).eval(reward) - table.y).mean()
    assert effect(table, "y ~ x | a", policy).estimate == pytest.approx(exact, rel=1e-6)
    assert effect(table.assign(x=0.0).eval(f"y = {reward}"), "y ~ 1 | a", policy).std_error < 1


def test_two_doses_and_a_label():
    def reward(table):
        return table.x + table.a * table.b + np.where(table.label == "shot", 2, -1) * table.a

    table = one_decision(lambda x, rng: x + rng.normal(size=len(x)), reward)
    changed = table.assign(a=table.a + 1, b=0.5, label="shot")
    found = effect(table, "y ~ x | a:b:label", ("a + 1", 0.5, "shot"))
    assert found.estimate == pytest.approx((reward(changed) - table.y).mean(), abs=1e-8)


def test_a_forced_dose_is_kept():
    table = one_decision(lambda x, rng: (x > 0) * rng.gamma(3, size=len(x)), lambda t: 2 * t.a)
    found = effect(table.assign(open=table.x > 0), "y ~ x | a", "a + 1", available="open")
    assert found.estimate == pytest.approx(2 * (table.x > 0).mean(), abs=1e-7)


@pytest.mark.parametrize("penalty", [None, "auto"])
def test_the_states_curvature_is_not_taken_for_the_doses_effect(penalty):
    """The dose does nothing. A sieve of the usual size would credit it with most of the wave."""
    table = one_decision(
        lambda x, rng: np.sin(4 * x) + 0.3 * rng.normal(size=len(x)), lambda t: np.sin(4 * t.x)
    )
    assert abs(effect(table, "y ~ x + b | a", "a + 0.1", penalty=penalty).estimate) < 0.005


def test_a_dose_that_the_state_determines_has_no_estimate():
    table = one_decision(lambda x, rng: 2 * x, lambda table: table.x + table.b)
    with pytest.warns(rl.RLInferWarning, match="no estimate"):
        assert rl.fit(table, "y ~ x | a", policy="a + 0.5").params.isna().all()


@pytest.mark.parametrize(
    "options",
    [{"policy": 0.5, "method": "drl"}, {"policy": rl.Optimal(rl.Tree())}],
)
def test_methods_for_labels_are_refused(table, options):
    with pytest.raises(rl.RLInferError, match="needs discrete actions, and `a` is a dose"):
        rl.fit(table, AUTOMATIC, **options)
