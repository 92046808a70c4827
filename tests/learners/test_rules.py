"""Trees and linear rules, as users learn, read, reuse and save them."""

import io
import itertools
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.shared import FORMULA, assert_same, quiet_fit

CLASSES = [rl.Tree(), rl.LinearRule()]
ODD = "y ~ `blood sugar` + `where?` + class + lag(`blood sugar`) | `what to do` | id"
LABELS = ["it's $a$, <b>", "optimal", "wait: 5"]
LIMITS = {LABELS[1]: "can 1", LABELS[2]: "can 2"}
BUDGET = {"cost": "`what to do` == 'optimal'", "budget": 0.1}


def odd_table(seed=0, n=60, length=25):
    """Three actions with awkward labels, of which each is best somewhere."""
    rng, size = np.random.default_rng(seed), n * length
    sugar, place = rng.normal(140, 30, size), rng.choice(["gym", 'the "office"', "home"], size)
    flag, open_1, open_2 = rng.random((3, size)) < [[0.5], [0.7], [0.8]]
    allowed = np.column_stack([np.ones(size), open_1, open_2])
    action = (rng.random((size, 3)) * allowed).argmax(axis=1)
    gains = [0 * sugar, (sugar - 140) / 20, 2 * (place == "gym") + flag - 1.2]
    columns = {
        "blood sugar": sugar,
        "where?": place,
        "class": flag,
        "id": np.arange(size) // length,
    }
    columns |= {"what to do": np.take(LABELS, action), "can 1": open_1, "can 2": open_2}
    return pd.DataFrame(columns).assign(y=np.choose(action, gains) + rng.normal(0, 0.3, size))


def reloaded(results, change=None):
    file = io.BytesIO()
    results.save(file)
    if change:
        document = json.loads(zipfile.ZipFile(file).read("results.json"))
        change(document)
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            archive.writestr("results.json", json.dumps(document))
    return rl.load(io.BytesIO(file.getvalue()))


def assert_acts_as_its_expression(rule, table, formula, **options):
    text = rule.expression
    written = rl.sequence(text) if isinstance(text, list) else text
    both = [quiet_fit(table, formula, policy={"p": p}, **options) for p in (rule, written)]
    assert_same(*both, tolerance=1e-10)


@pytest.mark.parametrize("learner", CLASSES)
@pytest.mark.parametrize(
    ("budget", "available"),
    [({}, None), ({}, LIMITS), (BUDGET, LIMITS)],
    ids=["", "some", "budget"],
)
def test_the_expression_and_the_saved_rule_act_as_the_rule(learner, budget, available):
    policy = rl.Optimal(learner, blocks=2, **budget)
    results = quiet_fit(odd_table(), ODD, policy=policy, available=available)
    rule, other = results.learned_policy, odd_table(seed=1)
    assert_acts_as_its_expression(rule, other, ODD, available=available)
    saved, states = reloaded(results).learned_policy, other.assign(**{"lag(blood sugar)": 130.0})
    assert (str(saved), saved.expression) == (str(rule), rule.expression)
    assert saved.summary().as_text() == rule.summary().as_text()
    assert (rule.probabilities(states).mean() > 0.03).all()
    for copy in (saved, pickle.loads(pickle.dumps(rule))):
        pd.testing.assert_frame_equal(copy.probabilities(states), rule.probabilities(states))
    assert_acts_as_its_expression(saved, other, ODD, available=available)
    if available:
        assert not rule.probabilities(states)[LABELS[1]][~other["can 1"]].any()


@pytest.mark.parametrize("learner", [rl.Tree, rl.LinearRule])
@pytest.mark.parametrize(
    ("term", "over"),
    [
        ("scale(x1)", None),
        ("I(x1 - x2)", "I(x1 - x2)"),
        ("I(x1 > 0)", "x1>0"),
        ("np.exp(x1)", "x1"),
        ("carried(x1)", "carried(x1)"),
        ("band", "band"),
        ("C(whole)", "whole"),
    ],
)
def test_any_term_can_be_written_out(scenario_b, learner, term, over):
    first, second = (
        table.assign(band=pd.cut(table.x1, [-99, -1, 0, 1, 99]), whole=table.x1.round().clip(-1, 1))
        for table in (scenario_b.simulate(30, 30, seed=seed) for seed in (0, 1))
    )
    formula = f"reward ~ {term} + x2 | action | id | t"
    rule = rl.ValueModel(first, formula).learn(learner(over=over))
    assert not rule.expression.startswith("always")
    assert over is None or "x2" in over or "x2" not in rule.expression
    assert_acts_as_its_expression(rule, second, formula)


def test_a_tree_says_what_it_does_and_for_what_share():
    rng = np.random.default_rng(0)
    day, place = rng.integers(1, 21, 4_000), rng.choice(["gym", "home", "shop", "work"], 4_000)
    send, wanted = rng.integers(2, size=4_000), (day <= 7) & np.isin(place, ["home", "work"])
    table = pd.DataFrame({"day": day, "place": place, "send": send, "id": np.arange(4_000) // 20})
    table["y"] = send * np.where(wanted, 1, -1) + rng.normal(0, 0.1, 4_000)
    rule = rl.ValueModel(table, "y ~ day + place | send | id").learn(rl.Tree(), gamma=0)
    assert (rule(table) == wanted).all()
    (line,) = (line for line in str(rule).splitlines() if "send = 1" in line)
    share = wanted.mean()
    assert all(words in line for words in ("day <= 7", "home or work", f"{share:.0%}"))
    assert str(rule).count("send = 0") == 2


def test_a_rule_with_nothing_to_ask_is_a_constant(data):
    data["reward"] = data.action + data.x1
    for learner in CLASSES:
        rule = rl.ValueModel(data, FORMULA).learn(learner, gamma=0)
        assert rule.expression == "always 1"
        assert "Always action = 1 (100% of states)" in str(rule)


@pytest.mark.parametrize(("kind", "most"), [(rl.Tree, 1.3), (rl.LinearRule, 2)])
def test_a_rule_leaves_out_most_of_what_is_noise(kind, most):
    """One of three variables matters."""

    def size(learner, seed):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(2_000, 4)), columns=["x", "z", "w", "y"])
        table["a"] = rng.integers(2, size=2_000)
        table["y"] += table.a * table.x
        text = rl.ValueModel(table, "y ~ x + z + w | a").learn(learner).expression
        return sum(map(text.count, "xzw"))

    pruned, whole = (np.mean([size(k, s) for s in range(10)]) for k in (kind(), kind(prune=0)))
    assert pruned <= most < whole


def test_two_questions_about_one_variable_are_said_as_one():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": rng.integers(1, 21, 3_000), "a": rng.integers(2, size=3_000)})
    table["y"] = table.a * np.where(table.day.between(6, 12), 1, -1)
    table["band"] = pd.cut(table.day, [0, 5, 9, 12, 20], labels=["a", "b", "c", "d"])
    for variable, words in [("day", "5 < day <= 12"), ("band", "band is b or c")]:
        rule = rl.ValueModel(table, f"y ~ {variable} | a").learn(rl.Tree())
        assert f"If {words}, a = 1" in str(rule)
        assert " and " not in str(rule)


@pytest.mark.parametrize("learner", CLASSES)
def test_a_rule_is_learned_where_there_is_a_choice(data, learner):
    data["open"] = data.t % 3 > 0
    data["action"] *= data.open
    rule = rl.ValueModel(data, FORMULA, available="open").learn(learner)
    assert "open" not in rule.expression
    assert str(rule).endswith("take the one that is available.")
    assert not rule(data)[~data.open].any()


def wear():
    """Running a machine pays more at once, and wears it. Mending is best from some wear on."""
    moves = np.zeros((6, 2, 6))
    for state in range(6):
        np.add.at(moves[state, 0], [state, min(state + 1, 5)], 0.5)
        moves[state, 1, :2] = 0.5
    rewards = np.column_stack([2 - 0.4 * np.arange(6), np.full(6, -0.8)])
    return rl.FiniteMDP(moves, rewards, 0.9, np.full(6, 1 / 6)), moves, rewards


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"gamma": 0.9}, 0.9 ** np.arange(200)),
        ({"horizon": 8}, np.ones(8)),
        ({"horizon": "average"}, np.arange(200) == 199),
    ],
)
@pytest.mark.parametrize("minimize", [False, True])
def test_a_tree_is_the_best_of_its_class_under_each_horizon(options, weights, minimize):
    mdp, moves, rewards = wear()

    def value(actions):
        step, paid = moves[range(6), actions], rewards[range(6), actions]
        visits = itertools.accumulate([step] * len(weights), np.matmul, initial=mdp.initial)
        return sum(weight * (where @ paid) for weight, where in zip(weights, visits, strict=False))

    table = mdp.simulate(600, 8, seed=0, noise=0.1)
    table["reward"] *= -1 if minimize else 1
    model = rl.ValueModel(table, "reward ~ state | action | id | t")
    rule = model.learn(rl.Tree(depth=1), minimize=minimize, **options)
    cuts = [(np.arange(6) >= cut) ^ flip for cut in range(6) for flip in (False, True)]
    best = max(value(actions.astype(int)) for actions in cuts)
    assert value(rule({"state": range(6)}).to_numpy()) == pytest.approx(best)
    assert best > value(rewards.argmax(axis=1)) + 0.1


@pytest.mark.parametrize("learner", CLASSES)
def test_by_stage_each_stage_has_its_own_rule(learner):
    def trial(seed):
        rng = np.random.default_rng(seed)
        x, action = rng.normal(size=(2, 1_500)), rng.integers(2, size=(2, 1_500))
        outcome = action * [x[0] - 0.5, -x[1]] + rng.normal(0, 0.1, x.shape)
        columns = {"x": x.ravel(), "a": action.ravel(), "y": outcome.ravel()}
        return pd.DataFrame(columns).assign(id=[*range(1_500)] * 2, t=np.repeat([1, 2], 1_500))

    formula = "y ~ x | a | id | t"
    results = quiet_fit(trial(0), formula, policy=rl.Optimal(learner), stationary=False)
    states = {"x": [-0.4, 0.25, 0.9]}
    for rule in (results.learned_policy, reloaded(results).learned_policy):
        assert [rule(states, stage=k).tolist() for k in (1, 2)] == [[0, 0, 1], [1, 0, 0]]
        assert_acts_as_its_expression(rule, trial(1), formula, stationary=False)
        assert "At stage 2:" in str(rule)


def test_a_tree_does_not_chase_what_a_trait_raises():
    def initial(rng, n):
        return {"trait": (trait := rng.normal(0, 2, n)), "x": 2 * trait}

    def step(rng, state, action):
        x = 0.5 * state["x"] + state["trait"] + action + rng.normal(size=len(action))
        return {**state, "x": x}, 3 * state["trait"] - 0.3 * action + rng.normal(0, 0.3, len(x))

    env = rl.environments.Environment(initial, step, hidden=["trait"])
    table = env.simulate(60, 50, seed=0)
    model = rl.ValueModel(table, env.formula)
    treated = [model.learn(rl.Tree(), gamma=0.8, absorb=a)(table).mean() for a in ("id", None)]
    assert treated[0] < 0.1 < 0.6 < treated[1]


def test_the_summary_sets_the_rule_beside_the_unrestricted_optimum(scenario_b):
    policies = {"tree": rl.Optimal(rl.Tree(depth=1, over="x2")), "free": "optimal"}
    results = quiet_fit(scenario_b.simulate(60, 50, seed=0), FORMULA, policy=policies)
    assert results.params.index.tolist() == ["tree", "free"]
    summary = results.learned_policy.summary()
    rows = [[cell.value for cell in row[1:3]] for row in summary.tables[1].rows]
    gap = results.compare("tree", "free")
    expected = [*zip(results.params, results.bse, strict=True), (gap.estimate, gap.std_error)]
    np.testing.assert_allclose(rows, expected)
    assert gap.conf_high < 0
    final = results.learned_policy._policy
    states = results._functions.sample.gather().here
    blocks = results._functions.policies("tree")
    same = np.mean([(b.probabilities(states) == final.probabilities(states)) for b in blocks])
    assert f"final one in {same:.0%}" in dict(results.summary().facts)["Agreement"]
    assert "best of their class" in results.summary().as_text().replace("\n    ", " ")


def test_another_outcome_is_not_shown_with_the_rewards_comparison(data):
    results = quiet_fit(data, FORMULA, policy=rl.Optimal(rl.Tree()), outcomes={"sent": "action"})
    assert "unrestricted" in results.summary().as_text()
    assert "unrestricted" not in results.outcome("sent").summary().as_text()


def test_every_learned_policy_gives_the_share_of_each_action(data):
    rule = rl.ValueModel(data, FORMULA).learn()
    shares = [row[-1].value for row in rule.summary().tables[0].rows]
    assert shares[1] == pytest.approx(rule(data.dropna()).mean())
    assert sum(shares) == pytest.approx(1)
    with pytest.raises(rl.RLInferError, match=r"rl\.Tree"):
        rule.expression  # noqa: B018


def test_labels_stay_text_in_reports_and_plots():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    rule = rl.ValueModel(odd_table(), ODD).learn(rl.Tree())
    assert "&lt;b&gt;" in rule.summary().as_html()
    assert "$a$" not in rule.summary().as_latex()
    texts = [text.get_text().replace("\n", " ") for text in rule.plot().texts]
    pyplot.close("all")
    assert any(r"\$a\$" in text for text in texts)
    assert sum("% of states" in text for text in texts) == str(rule).count("% of states")


def test_dask_learns_the_same_rule(data):
    dask = pytest.importorskip("dask.dataframe")
    policy = rl.Optimal(rl.Tree(), blocks=2, cost="action", budget=0.2)
    both = [quiet_fit(t, FORMULA, policy=policy) for t in (data, dask.from_pandas(data, 3))]
    assert both[0].learned_policy.expression == both[1].learned_policy.expression
    assert_same(*both)


def test_a_damaged_rule_is_refused(data):
    results = quiet_fit(data, FORMULA, policy=rl.Optimal(rl.Tree()))

    def damage(document):
        document["rules"]["optimal"]["rule"]["tree"] = [7, 0.0, 0, 1]

    with pytest.raises(rl.RLInferError, match="damaged"):
        reloaded(results, damage)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (lambda: rl.Tree(depth=5), "`depth` must be a whole number from 1 to 4"),
        (lambda: rl.Tree(depth=0), "`depth` must be a whole number from 1 to 4"),
        (lambda: rl.LinearRule(prune=-1), "`prune` must be a number"),
        (lambda: rl.Tree(over=[]), "`over` is empty"),
        (lambda: rl.Tree(over=["x1", "t"]), "`over` names `t`, which is not in the state"),
        (lambda: rl.LinearRule(over="x22"), "Did you mean `x2`"),
    ],
)
def test_a_class_that_cannot_be_searched_is_an_error(data, learner, message):
    with pytest.raises(rl.RLInferError, match=message):
        quiet_fit(data, FORMULA, policy=rl.Optimal(learner()))
