"""Positivity for doses, the default shifts, and the other checks where the action is a dose."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rlinfer as rl

pytestmark = pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")

FORMULA = "y ~ x + z | continuous(d) | id | t"
SUBJECTS = 75
STEPS = 20
ROWS = SUBJECTS * STEPS


def table(dose, response=lambda data: 0.0):
    """Simulate independent states, with a `dose` that is a function of them and of some noise."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(ROWS) // STEPS, "t": np.arange(ROWS) % STEPS})
    for name in ("x", "z", "noise", "other"):
        data[name] = rng.normal(size=ROWS)
    data["uniform"] = rng.random(ROWS)
    data["trait"] = rng.normal(size=SUBJECTS)[data.id]
    data["label"] = rng.choice(["a", "b"], ROWS)
    data["d"] = dose(data)
    return data.assign(y=data.x + response(data) + rng.normal(size=ROWS))


def warned(results):
    return {note.cause: note for note in results._record.notes if note.failed}


def definitions(results):
    """Read each default shift's text from the note on them, by its name."""
    (note,) = (note for note in results._record.notes if note.cause == "default shifts")
    return {name: text for text, name in re.findall('"(.+?)" for `(.+?)`', note.text)}


def normal(data):
    return 0.5 * data.x + data.noise


def zero_or_five(data):
    return (data.other > 0) * (4 + 2 * data.uniform)


def counts(data):
    return np.floor(7 * data.uniform)


@pytest.mark.parametrize(
    ("dose", "shifts"),
    [
        (lambda data: 1.5 * normal(data), ["d - 0.5", "d + 0.5"]),
        (lambda data: 20 * np.exp(0.3 * data.noise), ["0.9 * d", "1.1 * d"]),
        (lambda data: (data.other > 0) * np.exp(0.6 * data.noise), ["0.9 * d", "1.1 * d"]),
        (lambda data: data.uniform, ["0.9 * d", "np.minimum(1.1 * d, 1)"]),
        (counts, ["np.maximum(d - 1, 0)", "np.minimum(d + 1, 6)"]),
        (
            lambda data: 25 + 25 * counts(data),
            ["np.maximum(d - 25, 25)", "np.minimum(d + 25, 175)"],
        ),
        (lambda data: 37 + data.x + 0.06 * data.noise, ["d - 0.02", "d + 0.02"]),
        (lambda data: data.trait + 0.12 * data.noise, ["d - 0.05", "d + 0.05"]),
        (zero_or_five, ["0.95 * d", "np.minimum(1.05 * d, 6)"]),
    ],
)
def test_the_default_policies_are_a_small_round_shift_each_way(dose, shifts):
    results = rl.fit(table(dose), FORMULA, checks=False)
    assert list(results.params.index) == ["behavior", *definitions(results)]
    assert list(definitions(results).values()) == shifts
    assert not warned(results)


@pytest.mark.parametrize(
    ("action", "count"), [("d:other", 5), ("label:d", 3), ("np.log(d)", 3), ("d + uniform", 3)]
)
def test_the_default_policies_can_be_pasted_back(action, count):
    data = table(lambda data: np.exp(0.4 * data.noise))
    formula = f"y ~ x | {action} | id | t"
    default = rl.fit(data, formula, checks=False)
    policies = {"behavior": "behavior", **definitions(default)}
    pasted = rl.fit(data, formula, policy=policies, checks=False)
    assert len(default.params) == count
    pd.testing.assert_series_equal(default.params, pasted.params)


@pytest.mark.parametrize(
    ("action", "names"),
    [
        ("d", ["d down 10%", "d up 10%"]),
        ("log(d)", ["log(d) down 0.1", "log(d) up 0.1"]),
        ("log(d / 100 + 1e-9)", ["dose down 0.1", "dose up 0.1"]),
    ],
)
def test_the_default_shifts_have_plain_names(action, names):
    data = table(lambda data: 20 * np.exp(0.3 * data.noise))
    results = rl.fit(data, f"y ~ x | {action} | id | t", checks=False)
    assert list(results.params.index) == ["behavior", *names]
    assert "`beyond` is the share" in str(results.summary())


def test_a_dose_that_subjects_keep_has_constant_defaults():
    results = rl.fit(table(lambda data: 10 * (data.id % 4)), FORMULA, checks=False)
    assert all(name.startswith("always ") for name in results.params.index[1:])
    assert not warned(results)


@pytest.mark.parametrize(
    "value", [{"gamma": 0}, {"gamma": 0.8}, {"horizon": 4}, {"horizon": "average"}]
)
def test_the_share_beyond_is_that_of_the_known_distribution(value):
    # A uniform dose has a sixth of its range as a spread, and half of that is bridged.
    shifts = np.array([0.05, 0.25, 0.6])
    policies = [f"d + {shift}" for shift in shifts]
    data = table(lambda data: data.uniform)
    results = rl.fit(data, FORMULA, policy=policies, reference="pooled", checks=False, **value)
    expected = np.maximum(shifts - 1 / 12, 0)
    assert results.diagnostics.beyond.to_numpy() == pytest.approx(expected, abs=0.04)
    assert results.params.isna().tolist() == [False, False, True]
    assert warned(results)["beyond the doses"].policies == ("d + 0.25",)
    assert warned(results)["far beyond the doses"].policies == ("d + 0.6",)


def test_each_stage_has_its_own_doses():
    data = table(lambda data: data.uniform + 10 * (data.t % 2))
    data = data.assign(id=np.arange(ROWS) // 2, t=data.t % 2)
    policies = {"own": rl.sequence([0.5, 10.5]), "first's": 0.5}
    results = rl.fit(data, FORMULA, policy=policies, stationary=False, checks=False)
    assert results.diagnostics.beyond.tolist() == pytest.approx([0, 0.5], abs=0.01)


def test_a_shift_that_builds_on_itself_is_judged_where_it_leads():
    def lasting(data):
        return data.groupby("id").noise.transform(lambda own: own.ewm(alpha=0.1).mean())

    data = table(lasting).query("t > 3")
    call = {"formula": "y ~ lag(d) | d | id | t", "policy": "d + 0.15", "checks": False}
    now, later = (rl.fit(data, gamma=gamma, **call) for gamma in (0, 0.9))
    assert not warned(now)
    assert later.diagnostics.beyond.iloc[0] > now.diagnostics.beyond.iloc[0]
    assert warned(later)


@pytest.mark.parametrize(
    ("dose", "action", "policy", "nearer"),
    [
        (normal, "d", "d + 5", "np.minimum(d + 1, 3.6)"),
        (counts, "continuous(d)", "d + 1", "np.minimum(d + 1, 6)"),
        (
            lambda data: (data.other > 0) * np.exp(data.noise),
            "d",
            "d - 0.2",
            "np.maximum(d - 0.2, 0)",
        ),
        (zero_or_five, "d", "d + 0.2", "np.where(d == 0, 0, np.minimum(d + 0.2, 6))"),
        (lambda data: data.other + 0.2 * data.noise, "d:other", "d + 1:", "d + 0.2 : behavior"),
        (lambda data: data.trait + 0.1 * data.noise, "d", "d + 0.25", "d + 0.1"),
    ],
)
def test_the_advised_shift_was_tried_and_clears_the_warning(dose, action, policy, nearer):
    call = {"data": table(dose), "formula": f"y ~ x | {action} | id | t"}
    (note,) = warned(rl.fit(**call, policy=["behavior", policy])).values()
    assert note.advice[0].is_tried
    assert note.change == {"policy": ["behavior", nearer]}
    assert not warned(rl.fit(**call, **note.change))


def test_advice_keeps_a_users_names_and_is_saved(tmp_path):
    data = table(lambda data: data.uniform)
    results = rl.fit(data, FORMULA, policy={"usual": "behavior", "more": "d + 0.2"})
    results.save(tmp_path / "results.json")
    loaded = rl.load(tmp_path / "results.json")
    nearer = {"usual": "behavior", "more": "np.minimum(d + 0.2, 1)"}
    assert loaded.notes.change[0] == {"policy": nearer}
    assert "beyond" in str(loaded.summary()).partition("Values")[2]
    assert str(loaded.summary()) == str(results.summary())


def test_a_call_with_a_rule_gets_its_advice_in_words():
    policies = ["d + 0.2", rl.rule("x > 0", 0.5, "behavior")]
    results = rl.fit(table(lambda data: data.uniform), FORMULA, policy=policies, checks=False)
    assert 'put "np.minimum(d + 0.2, 1)" for `d + 0.2`' in warned(results)["beyond the doses"].text


def test_a_few_doses_that_are_very_far_out_are_warned_of():
    policy = rl.rule("x > 2", 60, "behavior")
    results = rl.fit(table(normal), FORMULA, policy=policy, reference="pooled", checks=False)
    assert results.diagnostics.beyond.iloc[0] == pytest.approx(stats.norm.sf(2), abs=0.01)
    assert "beyond the doses" in warned(results)


@pytest.mark.parametrize(
    ("dose", "seen", "unseen"),
    [
        (zero_or_five, [0, 5], [2, -0.1]),
        (lambda data: np.where(data.other > data.x, 5, 1) + 0.1 * data.noise, [1, 5], [3]),
        (lambda data: 10 * 2 ** np.floor(3 * data.uniform), [15, 30], [60]),
        (lambda data: (data.x > 0) * (4 + 2 * data.uniform), [], [0, 5]),
    ],
)
def test_gaps_and_protocols_have_no_estimate(dose, seen, unseen):
    results = rl.fit(table(dose), FORMULA, policy=[*seen, *unseen], checks=False)
    assert results.params.isna().tolist() == [False] * len(seen) + [True] * len(unseen)


def on_a_ridge(data):
    return 5 * data.x + 0.2 * data.noise


def test_doses_that_other_states_got_are_extrapolated_with_their_bend():
    # The shift is of 15 standard deviations, and the bend takes 0.3 * 3² from each changed reward.
    data = table(on_a_ridge)
    data["y"] = data.d - 0.3 * (data.d - 5 * data.x) ** 2 + 0.02 * data.other
    policies = {"usual": "behavior", "some": "d - 3 * (x > 0.3)", "all": "d - 3"}
    results = rl.fit(data, "y ~ x | d", policy=policies, checks=False)
    truth = (data.x > 0.3).mean() * (-3 - 0.3 * 3**2)
    found = results.compare("some", "usual")
    assert found.estimate == pytest.approx(truth, rel=0.04)
    assert found.conf_low < truth < found.conf_high
    assert warned(results)["doses of other states"].policies == ("some",)
    assert warned(results)["far beyond the doses"].policies == ("all",)


@pytest.mark.parametrize(
    ("action", "policy", "options"),
    [
        ("d", "d - 3 * (x > 0.3)", {"absorb": "id", "memory": 1}),
        ("d", "d - 3 * (x > 0.3)", {"stationary": False}),
        ("d:label", "d - 3 * (x > 0.3) :", {"horizon": 2}),
    ],
)
def test_every_kind_of_fit_has_room_for_the_bend(action, policy, options):
    data = table(on_a_ridge)
    if "stationary" in options:
        data = data.assign(id=np.arange(ROWS) // 2, t=data.t % 2)
    formula = f"y ~ x | {action} | id | t"
    results = rl.fit(data, formula, policy={"some": policy}, checks=False, **options)
    assert "bend(d)" in results.coefficients("some").to_string()


@pytest.mark.parametrize(("gamma", "is_given"), [(0, True), (0.1, False)])
def test_a_far_dose_that_enters_the_next_state_is_not_extrapolated(gamma, is_given):
    call = {"policy": "d - 3 * (x > 0.3)", "gamma": gamma, "reference": "pooled", "checks": False}
    results = rl.fit(table(on_a_ridge), "y ~ x + lag(d) | d | id | t", **call)
    assert 0.25 < results.diagnostics.beyond.item() < 0.5
    assert results.params.notna().item() == is_given


@pytest.mark.parametrize("policy", ["d + 30 * (x > 0.3)", "np.where(x > 0.3, -20, d)"])
def test_doses_that_nobody_got_are_not_extrapolated(policy):
    results = rl.fit(table(on_a_ridge), FORMULA, policy=["behavior", policy], checks=False)
    assert results.diagnostics.beyond[policy] < 0.5
    assert np.isnan(results.params[policy])


def test_a_basis_that_the_user_chose_keeps_its_number():
    data = table(normal, lambda data: data.d)
    results = rl.fit(data, "y ~ x | linear(d) | id | t", policy=["behavior", "d + 6"], gamma=0)
    assert results.compare("d + 6", "behavior").estimate == pytest.approx(6, abs=0.4)
    assert "beyond the doses" in warned(results)


@pytest.mark.parametrize(
    "protocol",
    ["2 * x + z", "np.sin(3 * x) + z**2", "np.round(2 * x)", "np.maximum(x * z, 0)", "np.abs(x)"],
)
def test_a_dose_that_the_state_determines_has_only_its_own_value(protocol):
    data = table(lambda data: eval(protocol, {"np": np, "x": data.x, "z": data.z}))
    with pytest.warns(rl.RLInferWarning, match="the state determines `d`.*no estimate"):
        results = rl.fit(data, FORMULA, policy=[protocol, "d + 0.001"], checks=False)
    assert results.params.isna().tolist() == [False, True]
    with pytest.warns(rl.RLInferWarning, match="only the behavior is estimated"):
        rl.fit(data, FORMULA, checks=False)


def test_no_dose_is_learned_in_silence_where_the_state_determines_it():
    results = rl.fit(table(lambda data: 2 * data.x), FORMULA, policy="optimal", checks=False)
    assert warned(results)["fixed dose"].policies == ("optimal",)


def test_fixed_effects_cannot_help_a_dose_that_subjects_keep():
    data = table(lambda data: data.trait, lambda data: data.trait)
    results = rl.fit(data, FORMULA, policy=[0, "d + 0.1"], absorb="id", checks=False)
    assert set(warned(results)) == {"dose by subject", "no changes of dose"}
    assert warned(results)["no changes of dose"].policies == ("d + 0.1",)


def test_a_label_that_never_changes_is_noticed_beside_a_dose_that_does():
    data = table(normal).assign(label=lambda data: np.where(data.id % 2, "a", "b"))
    policy = {"d": "behavior", "label": rl.rule("x > 0", "a", "b")}
    results = rl.fit(data, "y ~ x | d:label | id | t", policy=policy, checks=False)
    assert "no switches" in warned(results)


@pytest.mark.parametrize(
    ("policy", "message"),
    [("d / 0", "missing, infinite or not a number"), ("np.log(d)", "defined in every state")],
)
def test_a_dose_that_is_not_finite_is_refused(policy, message):
    with pytest.raises(rl.RLInferError, match=message):
        rl.fit(table(normal), FORMULA, policy=policy)


@pytest.mark.parametrize(
    ("action", "response", "policy", "mended"),
    [
        ("linear(d)", np.square, 0, "continuous(d)"),
        ("d", lambda dose: 2 * np.cos(5 * dose), 0, "s(d, df="),
    ],
)
def test_a_dose_response_that_is_too_stiff_is_seen(action, response, policy, mended):
    data = table(lambda data: 4 * data.uniform - 2, lambda data: response(data.d))
    results = rl.fit(data, f"y ~ x | {action} | id | t", policy=policy, gamma=0)
    assert mended in warned(results)["basis"].change["formula"]


def test_partitions_do_not_change_the_share_or_the_defaults():
    dask = pytest.importorskip("dask.dataframe")
    data = table(lambda data: data.uniform)
    parts = dask.from_pandas(data, npartitions=3)
    for policy in (None, "d + 0.2"):
        whole, split = (
            rl.fit(each, FORMULA, policy=policy, checks=False) for each in (data, parts)
        )
        pd.testing.assert_series_equal(whole.diagnostics.beyond, split.diagnostics.beyond)
