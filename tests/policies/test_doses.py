"""Policies that give doses, where the reward is a known function of the state and the action."""

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.shared import PAPERS, quiet_fit

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=300), "kind": RNG.choice(["pill", "shot"], 300)})
TABLE["p"] = 5 + 0.5 * TABLE.x + RNG.normal(size=300)
TABLE["q"] = RNG.uniform(1, 3, 300)
TABLE["usual"] = 5 + 0.5 * TABLE.x
X, P, Q, KIND = (TABLE[name] for name in ("x", "p", "q", "kind"))
ONE = "linear(x) | poly(p, 2)"
TWO = "linear(x) | poly(p, 2):linear(q)"
LABELLED = "linear(x) | kind:poly(p, 2)"


def reward(formula, p=P, q=Q, kind=KIND):
    """The reward has no noise, and lies in each formula's basis. So the values are exact."""
    y = X * p - 0.3 * p**2
    return y + (formula == TWO) * q * X + (formula == LABELLED) * (kind == "shot") * p


def value(formula, policy):
    table = TABLE.assign(y=reward(formula))
    return quiet_fit(table, f"y ~ {formula}", policy=[policy]).params.item()


FORMS = {
    "number": (ONE, 4.5, {"p": 4.5}),
    "number as text": (ONE, "4.5", {"p": 4.5}),
    "always": (ONE, rl.always(4), {"p": 4}),
    "proportion": (ONE, "0.9 * p", {"p": 0.9 * P}),
    "capped shift": (ONE, "np.minimum(p + 1, 6)", {"p": np.minimum(P + 1, 6)}),
    "min and max": (ONE, "max(min(p + 1, 6), 5, x)", {"p": (P + 1).clip(5, 6)}),
    "of the state": (ONE, "5 + x", {"p": 5 + X}),
    "of another column": (ONE, rl.rule("x > 0", "usual", 4), {"p": TABLE.usual.where(X > 0, 4)}),
    "function of the state": (ONE, lambda frame: 5 + frame.x, {"p": 5 + X}),
    "function of the dose": (ONE, lambda frame: frame.p - frame.x, {"p": P - X}),
    "the whole table": (ONE, lambda frame: frame.assign(p=frame.p - 1), {"p": P - 1}),
    "rule": (ONE, rl.rule("p > 5", "p - 1", "behavior"), {"p": P - (P > 5)}),
    "undefined where not followed": (
        ONE,
        rl.rule("x > 0", "5 + np.sqrt(x)", "behavior"),
        {"p": P.where(X <= 0, 5 + np.sqrt(X.abs()))},
    ),
    "colons": (TWO, "p - 0.5 : 2", {"p": P - 0.5, "q": 2}),
    "a blank": (TWO, ": q + 0.1", {"q": Q + 0.1}),
    "tuple": (TWO, (5, "q / 2 + 1"), {"p": 5, "q": Q / 2 + 1}),
    "dict": (TWO, {"p": "p + q - 2"}, {"p": P + Q - 2}),
    "rule for a part": (TWO, {"q": rl.rule("x > 0", 2, "behavior")}, {"q": Q.where(X <= 0, 2)}),
    "function of a tuple": (TWO, lambda frame: (frame.p + 1, 2), {"p": P + 1, "q": 2}),
    "function of a dict": (TWO, lambda frame: {"p": 5 + frame.x}, {"p": 5 + X}),
    "label and dose": (LABELLED, "shot : 0.9 * p", {"kind": "shot", "p": 0.9 * P}),
    "both fixed": (LABELLED, rl.always(("pill", 5)), {"kind": "pill", "p": 5}),
    "label alone": (LABELLED, {"kind": "shot"}, {"kind": "shot"}),
    "dose by label": (LABELLED, {"p": "p + (kind == 'pill')"}, {"p": P + (KIND == "pill")}),
    "function of a label": (LABELLED, lambda frame: {"kind": "shot"}, {"kind": "shot"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_its_doses(form):
    formula, policy, action = FORMS[form]
    assert value(formula, policy) == pytest.approx(reward(formula, **action).mean(), abs=1e-8)


@pytest.mark.parametrize(
    ("formula", "policy", "mixture"),
    [
        (ONE, rl.randomized({4: 0.25, 6.0: 0.75}), [(0.25, {"p": 4}), (0.75, {"p": 6})]),
        (ONE, lambda frame: {4: 0.25, 6: 0.75}, [(0.25, {"p": 4}), (0.75, {"p": 6})]),
        (ONE, "mixture(0.3, p + 1, behavior)", [(0.3, {"p": P + 1}), (0.7, {})]),
        (
            TWO,
            rl.randomized({(4, 1): 0.2, (5, 2): 0.3, (6, None): 0.5}),
            [(0.2, {"p": 4, "q": 1}), (0.3, {"p": 5, "q": 2}), (0.5, {"p": 6})],
        ),
    ],
)
def test_a_random_dose_has_the_mean_value(formula, policy, mixture):
    expected = sum(chance * reward(formula, **action).mean() for chance, action in mixture)
    assert value(formula, policy) == pytest.approx(expected, abs=1e-8)


def test_exploring_draws_from_the_range_of_the_doses():
    uniform = np.mean([reward(ONE, p).mean() for p in np.linspace(P.min(), P.max(), 2001)])
    expected = 0.8 * reward(ONE).mean() + 0.2 * uniform
    assert value(ONE, rl.epsilon_greedy("behavior", 0.2)) == pytest.approx(expected, abs=1e-3)


def test_a_dict_of_parts_is_one_policy_and_a_dict_of_names_is_several():
    table = TABLE.assign(y=reward(TWO))
    one = quiet_fit(table, f"y ~ {TWO}", policy={"p": "p - 1", "q": 2})
    assert one.params.index.tolist() == ["p = p - 1, q = 2"]
    several = quiet_fit(table, "y ~ x | q", policy={"low": 0.25, "high": 0.75})
    assert several.params.index.tolist() == ["low", "high"]


@pytest.mark.parametrize(
    ("formula", "policy", "message"),
    [
        (ONE, "np.log(x)", r"missing, infinite or not a number in \d+ states \(first: nan, at"),
        (ONE, "p / (x > 0)", "first: inf"),
        (ONE, lambda frame: frame.x.where(frame.x > 0), "missing, infinite or not a number"),
        (ONE, np.inf, "Give a finite number"),
        (ONE, np.nan, "Give a finite number"),
        (ONE, "kind", "not a number in 300 states"),
        (ONE, "high", "fails as an expression for the dose `p`"),
        (ONE, (4, 5), "must give one dose"),
        (ONE, np.ones((300, 1)), "Put each row's dose in a column"),
        (TWO, "p + 1", "what to do with each part of `p:q`"),
        (ONE, "+0.5", r'0.5 for the one, or "p \+ 0.5"'),
        (ONE, lambda frame, dose: dose, "may also read the natural action there, as 'p'"),
        (TWO, 4, "what to do with each part of `p:q`"),
        (TWO, {"r": 1}, "keys are among"),
        (TWO, lambda frame: frame.x, "keys are among"),
        (TWO, {"p": rl.sequence([4, 5])}, "rl.sequence on the outside"),
        (LABELLED, "patch : 5", "one of the actions"),
    ],
)
def test_a_fault_is_named(formula, policy, message):
    with pytest.raises(rl.RLInferError, match=message):
        value(formula, policy)


PANEL = rl.environments.scenario("dose").simulate(n=40, horizon=10, seed=0)
FORMULA = "reward ~ severity | continuous(dose) | id | t"


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 0.7, **PAPERS},
        {"gamma": 0.7, "absorb": "id", "memory": 2, "reference": "pooled"},
        {"horizon": 3, "stationary": False},
        {"horizon": "average", "reference": {"severity": 0.0}},
    ],
    ids=str,
)
def test_the_identity_is_the_behavior(options):
    # The reward jumps where the rule switches, so the rule's basis gets a boundary.
    table = PANEL.assign(reward=PANEL.reward + 5 * (PANEL.severity > 0.3))
    in_a_rule = rl.rule("severity > 0.3", "dose", "behavior")
    results = quiet_fit(table, FORMULA, policy=["behavior", "1 * dose", in_a_rule], **options)
    assert np.ptp(results.params.to_numpy()) < 1e-9
    assert np.ptp(results.cov_params().to_numpy()) < 1e-9


@pytest.mark.parametrize("stationary", [True, False])
def test_a_sequence_of_doses(stationary):
    policies = [rl.sequence(["0.9 * dose"] * 2), "0.9 * dose", rl.sequence([0.5, "behavior"])]
    results = quiet_fit(PANEL, FORMULA, policy=policies, horizon=2, stationary=stationary)
    assert results.params.iloc[0] == pytest.approx(results.params.iloc[1], abs=1e-9)
    once = quiet_fit(PANEL, FORMULA, policy=0.5, horizon=2, stationary=stationary)
    assert results.params.iloc[2] != pytest.approx(once.params.item())


@pytest.mark.parametrize("action", ["level", "continuous(level)"])
def test_ordered_categories_that_are_numbers_can_be_shifted(action):
    levels = np.floor(2 * Q).astype(int)
    table = TABLE.assign(level=pd.Categorical(levels, ordered=True), y=X + 2 * levels)
    results = quiet_fit(table, f"y ~ linear(x) | {action}", policy="np.minimum(level + 1, 5)")
    assert results.params.item() == pytest.approx((X + 2 * np.minimum(levels + 1, 5)).mean())


@pytest.mark.parametrize(
    "policy", ["0.9 * q", lambda frame: frame.q + 0.1, rl.rule("x > 0", "0.9 * q", "behavior")]
)
def test_a_change_of_the_column_is_not_taken_for_one_of_its_logarithm(policy):
    with pytest.raises(rl.RLInferError, match=r"amounts of `q`, but the dose is `log\(q\)`"):
        quiet_fit(TABLE.assign(y=X), "y ~ x | log(q)", policy=policy)


@pytest.mark.parametrize(
    ("action", "policy", "dose"),
    [
        ("log(q)", "log(0.9 * q)", np.log(0.9 * Q)),
        ("log(q)", "np.where(q > 2, 1, 0.5)", np.where(Q > 2, 1, 0.5)),
        ("q - 0.1", "(q - 0.1) + 0.1", Q),
        ("np.minimum(q, 2.8)", "0.9 * q", 0.9 * Q),
    ],
)
def test_a_policy_on_the_scale_of_a_computed_dose_is_taken(action, policy, dose):
    table = TABLE.assign(y=eval(action, {"np": np, "log": np.log, "q": Q}))
    results = quiet_fit(table, f"y ~ linear(x) | linear({action})", policy=policy)
    assert results.params.item() == pytest.approx(dose.mean())


def test_a_policy_may_read_the_time_that_names_its_stage():
    table = TABLE.assign(id=np.arange(300) // 2, t=np.arange(300) % 2, y=P)
    policies = ["p - 0.5 * (t == 1)", rl.sequence(["behavior", "p - 0.5"])]
    results = quiet_fit(table, "y ~ x | p | id | t", policy=policies, stationary=False)
    assert results.params.iloc[0] == pytest.approx(results.params.iloc[1])
    assert not results.notes.text.str.contains("state does not hold").any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_shift_of_fractional_labels_allows_for_rounding(dtype):
    steps = np.floor(2 * Q) - 1
    table = TABLE.assign(level=(steps / 10).astype(dtype), y=steps)
    results = quiet_fit(table, "y ~ 1 | level", policy="min(level + 0.1, 0.4)")
    assert results.params.item() == pytest.approx(np.minimum(steps + 1, 4).mean())
    with pytest.raises(rl.RLInferError, match=r"np.minimum\(level \+ 0.1, 0.4\)"):
        quiet_fit(table, "y ~ 1 | level", policy="min(level + 0.101, 0.4)")
