"""``final(y)``: one outcome for each subject, over stages and for one decision."""

import io
import pickle
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import rlinfer as rl
from tests.shared import assert_same, failed_checks, quiet_fit

PAIR = {"always": 1, "never": 0}
FORMULA = "final(y) ~ linear(x) | a | id | t"
CELLS = "final(y) ~ 1 | a | id | t"
PAPERS = {"memory": 0, "cov_type": "HC0"}


def trial(n=300, stages=3, seed=0):
    """The outcome stands on every row. An action moves the state, which drives the next action."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    steps = []
    for t in range(stages):
        a = 1 * (rng.random(n) < 1 / (1 + np.exp(-0.5 * x)))
        steps.append(pd.DataFrame({"id": range(n), "t": t, "x": x, "a": a}))
        x = 0.8 * x + 0.5 * a + rng.normal(size=n)
    table = pd.concat(steps).sort_values(["id", "t"], ignore_index=True)
    return table.assign(y=(5 + x)[table.id])


TRIAL = trial()
# A third of the subjects have one row, and a third have two.
UNEVEN = TRIAL[TRIAL.t <= TRIAL.id % 3].reset_index(drop=True)


def on_last_row(table):
    return table.assign(y=table.y.mask(table.duplicated("id", keep="last")))


def fit(table, formula=FORMULA, **options):
    return quiet_fit(table, formula, **{"policy": PAIR, **options})


def backwards(table, action, stages=3, terms="x"):
    """Regress the outcome, or else the next stage's prediction, stage by stage."""
    table = table[table.t < stages].copy()
    table["target"] = table.y.mask(table.duplicated("id", keep="last"))
    for t in reversed(range(stages)):
        rows = table[table.t == t]
        model = smf.ols(f"target ~ {terms}", rows[rows.a == action]).fit()
        predicted = pd.Series(np.asarray(model.predict(rows)), rows.id)
        earlier = (table.t == t - 1) & table.id.isin(rows.id)
        table.loc[earlier, "target"] = table.id[earlier].map(predicted)
    return predicted.mean()


def layouts(table):
    last = table.drop_duplicates("id", keep="last")
    own_row = last[["id", "y"]].assign(t=last.t + 1)
    yield table.sample(frac=1, random_state=0)
    yield on_last_row(table)
    yield table.assign(y=table.y.where(table.t == 0))
    yield pd.concat([table.drop(columns="y"), own_row])
    yield pd.concat([table.drop(columns="y"), own_row.assign(t=np.nan)])
    yield rl.to_long(
        table.pivot(index=["id", "y"], columns="t", values=["x", "a"])
        .pipe(lambda wide: wide.set_axis([f"{name}_{t}" for name, t in wide], axis=1))
        .reset_index(),
        time="t",
    )


@pytest.mark.parametrize("table", [TRIAL, UNEVEN], ids=["even", "uneven"])
@pytest.mark.parametrize("options", [{}, {"horizon": 2}, {"gamma": 0}], ids=str)
def test_it_does_not_matter_where_the_outcome_stands(table, options):
    results = fit(table, **options, **PAPERS)
    if "gamma" not in options:
        expected = [backwards(table, action, options.get("horizon", 3)) for action in (1, 0)]
        np.testing.assert_allclose(results.params, expected)
    for other in layouts(table):
        assert_same(fit(other, **options, **PAPERS), results)


@pytest.mark.parametrize("method", ["sieve", "ipw", "aipw", "drl"])
def test_it_is_the_staged_fit_of_an_outcome_on_the_last_row(method):
    table = TRIAL.assign(w=1 + TRIAL.id % 2, site=TRIAL.id % 20, y=TRIAL.y.mask(TRIAL.id % 9 == 0))
    options = {"method": method, "weights": "w", "cluster": "site", "memory": 0}
    plain = fit(on_last_row(table), "y ~ linear(x) | a | id | t", stationary=False, **options)
    assert_same(fit(table, **options), plain)
    assert_same(fit(table, horizon=3, **options), plain)


def test_a_missing_outcome_is_censoring():
    """Those with a high state are lost, so the subjects with an outcome have too low a mean."""
    is_lost = TRIAL.id.isin(TRIAL.id[(TRIAL.t == 1) & (TRIAL.x > 0.5) & (TRIAL.id % 2 == 0)])
    table = TRIAL.assign(y=TRIAL.y.mask(is_lost))
    for lost, stages in [(table, 3), (table, 2), (table[~(is_lost & (table.t == 2))], 3)]:
        results = fit(lost, horizon=stages, **PAPERS)
        np.testing.assert_allclose(results.params, [backwards(lost, a, stages) for a in (1, 0)])
    with pytest.warns(rl.RLInferWarning, match="Lost rows"):
        assert "with no `final(y)`" in str(rl.fit(table, FORMULA, policy=PAIR).summary())
    with pytest.raises(rl.RLInferError, match=r"with no `final\(y\)`"):
        fit(table, missing="raise")


def ending(lost):
    """Half of 400 subjects end at once with an outcome of 1, and the rest later with one of 0."""
    first = pd.DataFrame({"id": range(400), "t": 0, "y": np.repeat([1.0, 0.0], 200)})
    table = pd.concat([first.assign(done=first.y == 1), first[200:].assign(t=1, done=True)])
    return table.assign(a=0, y=table.y.mask(lost(table)))


def test_lost_outcomes_do_not_make_an_early_end_look_rare():
    table = ending(lambda rows: rows.id % 4 == 0)
    results = fit(table, CELLS, policy=0, terminal="done")
    assert results.params.item() == pytest.approx(0.5)
    assert results.notes.text.str.contains("like the others who ended").any()
    on_dask = fit(dd.from_pandas(table, npartitions=2), CELLS, policy=0, terminal="done")
    assert_same(on_dask, results)
    assert "reward" in failed_checks(table, CELLS, policy=0)
    never_seen = ending(lambda rows: rows.id < 200)
    assert "reward" in failed_checks(never_seen, CELLS, policy=0, terminal="done")


@pytest.mark.parametrize("method", ["ipw", "aipw", "drl"])
def test_the_weighting_methods_see_that_a_row_with_no_outcome_ended(method):
    """Taken as censored, those rows would give 3/7."""
    results = fit(
        ending(lambda rows: rows.id % 4 == 0), CELLS, policy=0, terminal="done", method=method
    )
    assert results.params.item() == pytest.approx(0.5, abs=0.005)


def test_an_early_action_is_credited_with_what_no_test_can_see():
    """The first action adds 0.1, which no later state holds, and the noise is balanced exactly."""
    first, second, noise = np.tile(list(product([0, 1], [0, 1], [-1, 1])), (10, 1)).T
    rows = [{"t": 0, "a": first}, {"t": 1, "a": second}]
    table = pd.concat(pd.DataFrame({"id": range(80), "y": 0.1 * first + noise, **x}) for x in rows)
    assert fit(table, CELLS).compare(*PAIR).estimate == pytest.approx(0.1)


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize(
    ("before", "options"),
    [
        (0.0, {"stationary": False}),
        (np.nan, {"stationary": False}),
        (0.0, {"horizon": 3}),
        (0.0, {"horizon": 3, "terminal": "t == 2"}),
        (np.nan, {"horizon": 3, "terminal": "t == 2"}),
    ],
)
def test_a_plain_reward_on_the_last_row_is_the_same_outcome(before, is_binary, options):
    table = TRIAL.assign(y=1.0 * (TRIAL.y > 6)) if is_binary else TRIAL
    plain = table.assign(y=table.y.where(table.t == 2, before))
    assert_same(fit(plain, "y ~ linear(x) | a | id | t", **options), fit(table))


def test_studies_refuse_what_they_cannot_answer():
    formula = "final(reward) ~ x1 | action | id | t"
    with pytest.raises(rl.RLInferError, match="reward of the last step"):
        rl.coverage_study(rl.environments.scenario("A"), 1, formula=formula)
    pilot = fit(TRIAL, gamma=0)
    goal = {"policy": "always", "versus": "never", "length": pilot.compare(*PAIR).std_error}
    assert rl.plan_sample_size(pilot, **goal).n == pytest.approx(300 * 3.92**2, rel=0.05)
    with pytest.raises(rl.RLInferError, match="each subject has one outcome"):
        rl.plan_sample_size(pilot, horizon=10, **goal)


@pytest.mark.parametrize("rows_kept", [1, 2, 4])
def test_losing_subjects_does_not_shrink_what_no_state_holds(rows_kept):
    """Each of four actions adds 1, and a third of the subjects with each sequence are lost."""
    actions = np.tile(list(product([0, 1], repeat=4)), (15, 1))
    subject, t = np.divmod(np.arange(actions.size), 4)
    y = np.where(subject < 80, np.nan, actions.sum(axis=1)[subject])
    table = pd.DataFrame({"id": subject, "t": t, "a": actions.ravel(), "y": y})
    results = fit(table[table.y.notna() | (table.t < rows_kept)], CELLS)
    np.testing.assert_allclose(results.params, [4, 0], atol=1e-9)
    assert dict(results.summary().facts)["Model"].startswith("panel")


def test_a_process_that_runs_until_it_ends():
    table = UNEVEN.assign(done=~UNEVEN.duplicated("id", keep="last"), cost=1.0)
    options = {"terminal": "done", "gamma": 1}
    plain = table.assign(y=table.y * table.done)
    expected = fit(plain, "y ~ linear(x) | a | id | t", **options)
    assert_same(fit(table, **options), expected)
    after = table[table.done].assign(t=table.t + 1, a=np.nan, done=False)
    assert_same(fit(pd.concat([table.assign(y=np.nan), after]), **options), expected)
    of_cost = fit(table, "cost ~ linear(x) | a | id | t", outcomes={"y": "final(y)"}, **options)
    np.testing.assert_allclose(of_cost.outcome("y").params, expected.params)
    episodes = table.assign(id=table.id // 2, t=table.t + 3 * (table.id % 2))
    np.testing.assert_allclose(
        fit(episodes, **options, **PAPERS).params, fit(table, **options, **PAPERS).params
    )


def test_one_decisions_effect_is_a_clustered_regression():
    results = fit(TRIAL, gamma=0, cov_type="auto", policy=PAIR | {"best": "optimal"})
    centred = TRIAL.assign(x=TRIAL.x - TRIAL.x.mean())
    model = smf.ols("y ~ a * x", centred).fit(cov_type="cluster", cov_kwds={"groups": TRIAL.id})
    found = results.compare("always", "never")
    assert found.estimate == pytest.approx(model.params["a"])
    assert found.std_error == pytest.approx(model.bse["a"], rel=0.01)
    slope = results.moderation("always", "never", "x").tidy().iloc[1]
    assert slope.estimate == pytest.approx(model.params["a:x"])
    assert slope.std_error == pytest.approx(model.bse["a:x"], rel=0.02)
    groups = results.compare_by("always", "never", "x > 0")
    assert np.average(groups.table.estimate, weights=groups.sizes) == pytest.approx(found.estimate)
    assert "Absorbed" not in dict(results.summary().facts)
    assert np.isfinite(results.params["best"])
    by_drl = fit(TRIAL, gamma=0, method="drl").compare("always", "never")
    np.testing.assert_allclose(
        [by_drl.estimate, by_drl.std_error], [found.estimate, found.std_error], 0.1
    )
    assert_same(fit(dd.from_pandas(TRIAL, npartitions=3), gamma=0), fit(TRIAL, gamma=0))


def test_the_checks_of_one_decisions_effect():
    assert not failed_checks(TRIAL, "final(y) ~ x | a | id | t", gamma=0, policy=PAIR)
    assert failed_checks(TRIAL, FORMULA, gamma=0, policy=PAIR, cov_type="HC2") == {"markov"}
    repeats = (TRIAL.t > 0) & (TRIAL.id % 2 == 0)
    sticky = TRIAL.assign(a=TRIAL.a.mask(repeats).ffill())
    assert failed_checks(sticky, FORMULA, gamma=0, policy=PAIR) == {"markov"}
    state = "linear(x) + C(decayed(a, 0)) + C(t) + C(id % 2):C(decayed(a, 0)):C(t)"
    held = f"final(y) ~ {state} | a | id | t"
    assert "markov" not in failed_checks(sticky, held, gamma=0, policy="behavior")


def test_functions_of_it_further_outcomes_and_other_ways_in():
    table = on_last_row(TRIAL).assign(
        base=TRIAL.x.where(TRIAL.t == 0), z=(TRIAL.y > 5).map({True: "cured", False: "ill"})
    )
    outcomes = {"cured": "final(z) == 'cured'", "high": "final(y > 5)", "doses": "a"}
    results = fit(table, outcomes=outcomes)
    assert_same(results.outcome("cured"), results.outcome("high"))
    assert results.outcome("cured").compare("always", "never", scale="odds_ratio").estimate > 1
    np.testing.assert_allclose(results.outcome("doses").params, [3, 0], atol=1e-9)
    change = TRIAL.assign(y=TRIAL.y - TRIAL.groupby("id").x.transform("first"))
    assert_same(fit(table, "final(y) - base ~ linear(x) | a | id | t"), fit(change))
    other_way = fit(table, "a ~ linear(x) | a | id | t", stationary=False, outcomes=["final(y)"])
    assert_same(other_way.outcome("final(y)"), results)

    assert_same(rl.ValueModel(table, FORMULA).fit(PAIR), results)
    assert_same(fit(dd.from_pandas(table, npartitions=3)), results)
    assert_same(
        fit(table.rename(columns={"y": "final"}), "final(final) ~ linear(x) | a | id | t"), results
    )
    assert_same(pickle.loads(pickle.dumps(results)), results)
    file = io.BytesIO()
    results.save(file)
    assert str(rl.load(io.BytesIO(file.getvalue())).summary()) == str(results.summary())
    first = TRIAL[TRIAL.t == 0]
    assert_same(fit(first, "final(y) ~ x | a"), fit(first, "y ~ x | a"))
    assert rl.ValueModel(TRIAL, FORMULA).learn()(pd.DataFrame({"x": [0.0]}), stage=3).tolist() == [
        1
    ]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("final(x) ~ 1 | a | id | t", {}, r"`final\(x\)` differs from.* 600 rows.*id 0, t 1"),
        ("final(y) - a ~ x | a | id | t", {}, "All of it counts once"),
        ("x ~ final(y) | a | id | t", {}, "no state, action or policy"),
        ("x ~ 1 | final(y) > 5 | id | t", {}, "no state, action or policy"),
        (FORMULA, {"policy": "final(y) > 5"}, "no state, action or policy"),
        ("final(y) ~ lag(y) | a | id | t", {}, "cannot be in the state too"),
        ("final(y, 2) ~ x | a | id | t", {}, r"Write it as in final\(y\)"),
        (FORMULA, {"horizon": "average"}, "no long-run average"),
        (FORMULA, {"horizon": 5}, "Pass horizon=3, or pass gamma=0"),
        (FORMULA, {"gamma": 0, "horizon": 2}, "takes neither"),
        (FORMULA, {"gamma": 0, "absorb": "id"}, "the whole of its final outcome"),
        (FORMULA, {"gamma": 0, "policy": rl.Optimal(blocks="t")}, "split subjects"),
        (FORMULA, {"competing": "x > 9"}, "would be 0 there"),
        ("final(y) ~ x | t > 0 | id", {"gamma": 0}, "same action at the same time"),
        ("x ~ 1 | a | id | t", {"outcomes": ["final(y)"]}, "has no end"),
        ("x ~ 1 | a | id | t", {"outcomes": ["final(y)"], "gamma": 0}, "Say which count"),
        ("y ~ x | a | id | t", {}, r"same on all of a subject's rows.*final\(y\)"),
    ],
)
def test_what_is_refused(formula, options, message):
    with pytest.raises(rl.RLInferError, match=message):
        fit(TRIAL, formula, **options)


def test_a_repeated_reward_is_told_of_final():
    for options in ({"stationary": False}, {"absorb": None}):
        with pytest.warns(rl.RLInferWarning) as caught:
            rl.fit(TRIAL, "y ~ x | a | id | t", policy=PAIR, checks=False, **options)
        assert any("final(y)" in str(warning.message) for warning in caught)
