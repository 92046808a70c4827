import pickle

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from tests.naive import naive_fit
from tests.naive_methods import phi, rotation
from tests.shared import FORMULA, PAPERS, assert_same, failed_checks, quiet_fit

PROBES = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x1", "x2"])
LINEAR = "reward ~ linear(x1) + linear(x2) | action | id | t"


@pytest.fixture(scope="module")
def study(scenario_b):
    return scenario_b.simulate(n=40, horizon=40, seed=4)


def q_on_each_block(table, optimal):
    results = quiet_fit(table, FORMULA, policy=optimal, reference=PROBES)
    functions = results._functions
    states = functions.sample.space.read(PROBES, "probes")
    return [
        p.q_function(states) for p in dict.fromkeys(functions.policies("optimal")) if p.is_stated
    ]


@pytest.mark.parametrize("learner", ["double_fqi", "fqi", "ggq"])
@pytest.mark.parametrize(
    ("blocks", "third_on"),
    [(4, "id > 20"), ((40, 10), "t > 20"), ((20, 20), "t > 20")],
)
def test_later_blocks_do_not_touch_the_policy(study, learner, blocks, third_on):
    changed, later = study.copy(), study.eval(third_on)
    changed.loc[later, ["x1", "x2"]] *= [1.3, -0.8]
    changed.loc[study.eval(third_on.replace("t >", "t >=")), "reward"] += 1
    before, after = (
        q_on_each_block(t, rl.Optimal(learner, blocks, order="ids")) for t in (study, changed)
    )
    np.testing.assert_array_equal(before[:2], after[:2])
    assert not np.allclose(before[2], after[2])


def test_a_learner_sees_only_the_earlier_blocks(study):
    seen = []

    def learner(table):
        seen.append(table)
        return "x1 > 0"

    quiet_fit(study, FORMULA, policy=rl.Optimal(learner, blocks=4, order="ids"))
    assert [table.id.max() for table in seen] == [10, 20, 30, 40]
    assert list(seen[0]) == ["id", "t", "x1", "x2", "action", "reward", "next_x1", "next_x2"]
    original = study.assign(next_x1=study.x1.shift(-1)).dropna().head(400)
    np.testing.assert_array_equal(seen[0][list(original)], original)


def test_the_papers_interval(study):
    """With equal blocks and HC0: weights 1/σ, and the harmonic mean of σ over √(N(K − 1)/K)."""
    optimal = rl.Optimal(lambda table: "x1 > 0", blocks=(10, 40), weights="block", order="ids")
    options = {"reference": PROBES, "cov_type": "HC0", **PAPERS}
    results = quiet_fit(study, FORMULA, policy=optimal, **options)
    blocks = [
        quiet_fit(study[(study.id - 1) // 10 == k], FORMULA, policy="x1 > 0", **options)
        for k in (1, 2, 3)
    ]
    values = np.array([block.params.item() for block in blocks])
    sigmas = np.array([block.bse.item() * np.sqrt(400) for block in blocks])
    assert results.params.item() == pytest.approx(np.average(values, weights=1 / sigmas))
    assert results.bse.item() == pytest.approx(3 / np.sum(1 / sigmas) / np.sqrt(1200))
    np.testing.assert_allclose(results.blocks.estimate, values)
    assert results.blocks.trained_on.tolist() == [400, 800, 1200]


def test_the_difference_by_block_and_its_floor(study):
    optimal = rl.Optimal(lambda table: "x1 > 0", blocks=(20, 40), order="ids")
    options = {"reference": PROBES, "cov_type": "HC0", **PAPERS}
    results = quiet_fit(study, FORMULA, policy=[optimal, "behavior"], **options)
    last = quiet_fit(study[study.id > 20], FORMULA, policy=["x1 > 0", "behavior"], **options)
    assert dict(results.compare_by_block()) == pytest.approx(
        dict(last.compare("x1 > 0", "behavior"))
    )
    assert results.compare_by_block(floor=50).std_error == pytest.approx(50 / np.sqrt(800))


def test_prediction_combines_the_blocks_as_the_fit_did(study):
    state = {"x1": 0.5, "x2": -0.5}
    results = quiet_fit(study, FORMULA, policy=["optimal", "behavior"], reference=state)
    found = results.predict(state, "optimal", versus="behavior").iloc[0]
    expected = results.compare("optimal", "behavior")
    assert found.to_dict() == pytest.approx({name: expected[name] for name in found.index})


def test_orderings_report_medians_and_wider_intervals(study):
    results = quiet_fit(study, FORMULA, policy=rl.Optimal(orderings=5), reference=PROBES)
    each = (
        results.blocks.assign(part=lambda b: b.weight * b.estimate).groupby("ordering").part.sum()
    )
    assert each.nunique() == 5
    assert results.params.item() == pytest.approx(each.median())
    assert np.diff(results.conf_int()).item() > 2 * 2.15 * results.bse.item()


def test_few_subjects_are_cut_by_time_and_ragged_ones_evenly(scenario_b):
    few = quiet_fit(scenario_b.simulate(3, 500, seed=0), FORMULA, policy="optimal")
    assert few.blocks.subjects.tolist() == [3]
    long = scenario_b.simulate(60, 100, seed=0)
    ragged = quiet_fit(long[long.t <= 1.6 * long.id], FORMULA, policy=rl.Optimal(weights="block"))
    assert len(ragged.blocks) == 3
    assert ragged.blocks.nobs.max() < 1.25 * ragged.blocks.nobs.min()


def test_too_little_data_is_a_note_by_default_and_an_error_alone(study):
    tiny = study[(study.id <= 5) & (study.t <= 12)]
    assert "optimal" in failed_checks(tiny, FORMULA)
    results = quiet_fit(tiny, FORMULA)
    assert results.params.isna().tolist() == [False, False, False, True]
    assert np.isnan(results.compare("optimal", "behavior").p_value)
    with pytest.raises(rl.RLInferError, match="too few data to learn a policy"):
        rl.fit(tiny, FORMULA, policy="optimal")


def test_an_unsound_block_gives_no_number(study):
    with pytest.raises(rl.RLInferError, match="block 2"):
        rl.fit(study, LINEAR, policy="optimal", reference={"x1": 40.0, "x2": -40.0})


def test_the_learned_policy_travels(study, scenario_b):
    learned = pickle.loads(pickle.dumps(quiet_fit(study, FORMULA).learned_policy))
    assert (learned(PROBES) == (1.5 * PROBES.x1 - 0.75 * PROBES.x2 > 0.25)).mean() > 0.9
    assert "policy" in failed_checks(study, FORMULA, policy=learned)
    assert "policy" in failed_checks(study.assign(id=study.id + 500), FORMULA, policy=learned)
    fresh = scenario_b.simulate(n=40, horizon=40, seed=5)
    assert "policy" not in failed_checks(fresh, FORMULA, policy=learned)
    assert_same(
        quiet_fit(fresh, FORMULA, policy=learned),
        quiet_fit(fresh, FORMULA, policy=lambda states: learned(states)),
    )


@pytest.mark.parametrize(
    "options",
    [{"blocks": 1}, {"blocks": (1, 2, 3)}, {"weights": "x"}, {"orderings": 0}, {"learner": "dqn"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(rl.RLInferError, match=next(iter(options))):
        rl.Optimal(**options)


def test_blocks_from_a_column_must_follow_time(study):
    with pytest.raises(rl.RLInferError, match="falls within a subject"):
        rl.fit(study.assign(wave=study.t % 2), FORMULA, policy=rl.Optimal(blocks="wave"))


def test_a_policy_does_not_beat_itself_when_ids_follow_sites(scenario_b):
    table = scenario_b.simulate(200, 10, seed=0)
    table["reward"] += table.id > 100
    policies = {"fixed": 1} | {
        o: rl.Optimal(lambda table: 1, 2, order=o) for o in ("random", "ids")
    }
    results = quiet_fit(table, FORMULA, policy=policies, **PAPERS)
    assert results.compare("random", "fixed").p_value > 0.05
    assert results.compare("ids", "fixed").p_value < 1e-4


def test_a_noisy_block_is_not_favoured(study):
    noise = np.random.default_rng(0).normal(0, 8, len(study))
    for noisy in range(3):
        wave = (study.id - 1) // 10
        table = study.assign(wave=wave, reward=study.reward + noise * (wave == noisy))
        blocks = quiet_fit(
            table, LINEAR, policy=rl.Optimal(lambda t: 1, "wave"), cov_type="HC2"
        ).blocks
        worst = blocks.std_error.idxmax()
        assert (
            blocks.weight[worst]
            <= blocks.weight[blocks.std_error < blocks.std_error[worst] / 4].min()
            or noisy == 0
        )


def test_the_floor_holds_where_the_baseline_is_the_learned_policy(study):
    results = quiet_fit(study, LINEAR, policy=[rl.Optimal(lambda table: 1, blocks=2), 1])
    floor = study.reward.std(ddof=0) * 1_600 ** (-1 / 7) / 0.5
    found = results.compare_by_block("optimal", "always 1")
    assert found.std_error == pytest.approx(floor / np.sqrt(800))


@pytest.mark.parametrize("rare", [False, True])
def test_large_blocks_are_weighed_as_on_all_their_rows(scenario_b, monkeypatch, rare):
    table = scenario_b.simulate(1_700, 100, seed=0)
    if rare:
        table["reward"] = table.reward.where(table.reward.isna(), table.reward > 7).astype(float)
    optimal = rl.Optimal(lambda _: "x1 > 0", blocks=3)

    def blocks():
        formula = "reward ~ linear(x1) + linear(x2) | action | id | t"
        found = quiet_fit(table, formula, policy=optimal, checks=False, absorb=None).blocks
        return found.select_dtypes(float)

    quick = blocks()
    monkeypatch.setattr("rlinfer.estimators.save.evaluation._is_steady", lambda *_: False)
    pd.testing.assert_frame_equal(quick, blocks(), rtol=1e-9 if rare else 0.05)


def test_the_rotation_against_its_twin(study, monkeypatch):
    monkeypatch.setattr("rlinfer.data.subject_order._by_data", lambda sample: np.asarray)
    seen = []

    def learner(table):
        seen.append(table.id.unique())
        return f"x1 > {table.reward.mean()}"

    def learn(other):
        threshold = other.reward.mean()
        return lambda row: np.eye(2)[int(row["x1"] > threshold)]

    options = {"gamma": 0.6, "reference": PROBES, **PAPERS}
    results = quiet_fit(study, LINEAR, policy=rl.Optimal(learner), **options)
    assert [len(ids) for ids in seen] == [20, 20, 20, 20, 40]
    assert set(seen[0]).isdisjoint(seen[1])
    value, variance = rotation(study, [seen[0], seen[2]], learn, 0.6, PROBES)
    assert results.params.item() == pytest.approx(value, abs=1e-9)
    assert results.bse.item() ** 2 == pytest.approx(variance, abs=1e-9)
    assert results.blocks.nobs.sum() == 2 * results.nobs


def test_a_large_table_is_cut_into_thirds_that_learn_in_a_circle(study, monkeypatch):
    monkeypatch.setattr("rlinfer.estimators.save.rotation.MAX_ROWS", 500)
    seen = []

    def learner(table):
        seen.append(table.id.unique())
        return f"x1 > {table.reward.mean()}"

    options = {"gamma": 0.6, "reference": PROBES, **PAPERS}
    results = quiet_fit(study, LINEAR, policy=rl.Optimal(learner), **options)
    *thirds, _ = (study[study.id.isin(ids)] for ids in seen)
    assert sorted(np.concatenate(seen[:3])) == sorted(seen[3])
    value = variance = 0.0
    for own, other in zip([thirds[-1], *thirds[:-1]], thirds, strict=True):
        threshold = other.reward.mean()

        def rule(row, threshold=threshold):
            return np.eye(2)[int(row["x1"] > threshold)]

        fit = naive_fit(own, phi, rule, 0.6, reference=PROBES)
        share = len(fit.by_row) / results.nobs
        value += share * fit.value
        variance += sum((share * term) ** 2 / (1 - leverage) for _, term, leverage in fit.by_row)
    assert results.params.item() == pytest.approx(value, abs=1e-9)
    assert results.bse.item() ** 2 == pytest.approx(variance, abs=1e-9)
    assert "thirds" in dict(results.summary().facts)["Learner"]


@pytest.mark.parametrize("others", [{}, {"one": 1, "zero": 0}], ids=["alone", "with constants"])
@pytest.mark.parametrize("options", [{}, {"absorb": "id"}, {"horizon": 3}], ids=str)
def test_a_constant_that_every_half_learns_is_valued_on_all_the_rows(study, others, options):
    table = study.assign(other=study.x2)
    options = {"outcomes": ["other"], **options}
    policies = {"learned": rl.Optimal(lambda table: "x1 < 100"), **others}
    results = quiet_fit(table, FORMULA, policy=policies, **options)
    fixed = quiet_fit(table, FORMULA, policy=1, **options)
    for found, expected in ((results, fixed), (results.outcome("other"), fixed.outcome("other"))):
        assert found.params["learned"] == pytest.approx(expected.params.item(), abs=1e-9)
        assert found.bse["learned"] == pytest.approx(expected.bse.item(), abs=1e-9)
    assert results.blocks[["trained_on", "nobs", "weight"]].to_numpy().tolist() == [[800, 1600, 1]]


def test_halves_that_learn_different_constants_are_each_evaluated(study):
    answers = iter([1, 1, 1, 0, 1, 1, 1])
    results = quiet_fit(study, FORMULA, policy=[rl.Optimal(lambda table: next(answers)), 0, 1])
    assert len(results.blocks) == 4


def test_a_steady_rule_is_valued_as_precisely_as_a_fixed_one(study):
    policies = {"learned": rl.Optimal(lambda table: "x1 > 0"), "fixed": "x1 > 0"}
    options = {"policy": policies, "reference": PROBES, **PAPERS}
    each = [quiet_fit(study, LINEAR, seed=seed, **options) for seed in range(5)]
    error = each[0].bse["fixed"]
    for results in each:
        assert results.bse["learned"] == pytest.approx(error, rel=0.05)
        assert results.params["learned"] == pytest.approx(results.params["fixed"], abs=0.2 * error)


def test_a_learner_that_memorises_its_rows_gains_nothing():
    """Evaluated on the rows that it learned from, it would gain about 0.35."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(60, size=1_800), "a": rng.integers(2, size=1_800)})
    table["y"] = rng.normal(0, 2.4, 1_800)
    results = quiet_fit(table, "y ~ C(x) | a", policy=[rl.Optimal("fqi"), "behavior"])
    assert len(results.blocks) == 4
    gain = results.compare("optimal", "behavior")
    assert gain.conf_low < 0 < gain.conf_high < 0.3


@pytest.mark.parametrize(
    "options", [{"blocks": 2}, {"weights": "block"}, {"order": "ids"}, {"orderings": 2}]
)
def test_any_option_of_the_papers_evaluation_selects_it(study, options):
    results = quiet_fit(study, LINEAR, policy=rl.Optimal(**options))
    assert "evaluated in turn" in dict(results.summary().facts)["Learner"]
    assert results.blocks.block.min() == 2


def test_a_split_that_learned_the_opposite_is_outvoted(study):
    answers = iter(["x1 > 0", "x1 <= 0", *["x1 > 0"] * 5])
    policies = {"learned": rl.Optimal(lambda table: next(answers)), "fixed": "x1 > 0"}
    results = quiet_fit(study, LINEAR, policy=policies, reference=PROBES, **PAPERS)
    assert next(answers, None) is None
    assert results.blocks.block.tolist() == [1, 2, 3, 4]
    assert abs(results.params.diff().iloc[1]) < 0.2 * results.bse["fixed"]
