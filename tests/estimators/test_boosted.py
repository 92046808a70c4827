"""The sieve with boosted trees: its parts against twins, and the whole against exact values."""

import pickle
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import rlinfer as rl
from rlinfer.estimators.boosted.folds import Folds
from rlinfer.estimators.boosted.lasso import _PENALTIES, Lasso
from rlinfer.estimators.boosted.observations import Observations, Regressors
from rlinfer.estimators.boosted.outcomes import Within, later_rewards
from rlinfer.estimators.boosted.shortlist import Shortlist
from rlinfer.estimators.boosted.stack import Stack
from rlinfer.estimators.sieve import Effects
from rlinfer.table.build import build_design
from rlinfer.table.layout import Layout

pytestmark = pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")


def corner(table):
    return 1.0 * ((table.x1 > 0.3) & (table.x2 < 0.4))


def confounded(n=900, variables=3, steps=1, noise=0.3, seed=0):
    """A corner of a state that is drawn afresh drives the action and reward. Treating adds 1."""
    rng = np.random.default_rng(seed)
    names = [f"x{j + 1}" for j in range(variables)]
    table = pd.DataFrame(rng.normal(size=(n * steps, variables)), columns=names)
    table["p"] = expit(2.4 * corner(table) - 1)
    table["a"] = (rng.random(len(table)) < table.p).astype(int)
    table["y"] = 5 * corner(table) + table.a + noise * rng.normal(size=len(table))
    table["id"], table["t"] = np.divmod(table.index, steps)
    return table, f"y ~ {' + '.join(names)} | a" + " | id | t" * (steps > 1)


def effect(results):
    return results.compare("always 1", "always 0")


def method_line(results):
    return dict(results._record.facts).get("Method")


@cache
def one_decision():
    table, formula = confounded()
    return table, formula, rl.fit(table, formula, policy=[0, 1], method="boosted")


def rows_of(table, formula, gamma=1.0, **layout):
    sample = build_design(table, formula, Layout(**layout), {}).sample.carrying(gamma=gamma)
    return sample, sample.gather()


def observations(x, y):
    return Observations(Regressors(x, x[:, :0]), y, np.ones(len(y)), np.arange(len(y)) % 3)


class TestParts:
    def test_the_lasso_soft_thresholds_orthogonal_columns(self):
        rng = np.random.default_rng(0)
        x = np.linalg.qr(np.column_stack([np.ones(200), rng.normal(size=(200, 4))]))[0][:, 1:]
        x *= np.sqrt(200)
        y = 3 + x @ [2, -1, 0.05, 0] + rng.normal(size=200)
        plain = x.T @ y / 200
        expected = np.sign(plain) * np.maximum(np.abs(plain) - _PENALTIES[5] * y.std(), 0)
        lasso = Lasso.fit(x, observations(x, y), penalty=5)
        assert lasso.slopes == pytest.approx(expected, abs=1e-9)
        assert lasso.intercept == pytest.approx(y.mean())

    def test_the_shortlist_finds_a_step_and_a_product_whose_factors_do_nothing_alone(self):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(900, 14))
        y = 2 * (np.abs(x[:, 11]) > 1) + x[:, 3] * x[:, 7] + 3 * x[:, 0] + rng.normal(size=900)
        shortlist = Shortlist.of([observations(x, y)], x)
        assert set(shortlist.ranked[:3]) == {3, 7, 11}
        assert 0 in shortlist.ranked[:8]

    def test_a_folds_model_never_sees_its_outcomes(self):
        table, _ = confounded(300)
        x = table[["x1", "x2"]].to_numpy()
        rows = observations(x, table.y.to_numpy())
        first = Stack.fit(Shortlist.of([rows], x), rows, folds=3).models[0]
        moved = rows.less(100.0 * (rows.fold == 1))
        assert first.count
        for fold, is_same in ((1, True), (2, False)):
            fits = [first.fit(own.split(fold)[0]).parts(rows.regressors) for own in (rows, moved)]
            assert np.array_equal(*fits) == is_same

    @pytest.mark.parametrize(("subjects", "steps"), [(41, 5), (2, 200)])
    def test_folds_are_even_and_keep_subjects_whole_unless_they_are_few(self, subjects, steps):
        sample, rows = rows_of(*confounded(subjects, steps=steps))
        fold = Folds.of(sample, seed=0).of_rows(rows)
        assert np.bincount(fold) == pytest.approx(np.full(5, len(rows) / 5), rel=0.15)
        assert (pd.Series(fold).groupby(rows.subject).nunique() == 1).all() == (subjects == 41)
        assert (fold != Folds.of(sample, seed=1).of_rows(rows)).any()

    def test_later_rewards_against_a_loop(self):
        table, formula = confounded(6, steps=5)
        table["end"] = (table.t == 4) & (table.id < 3)
        _, rows = rows_of(table, formula, gamma=0.9, terminal="end", missing="drop")
        mean = rows.reward.mean()
        expected = []
        for subject in np.unique(rows.subject):
            rewards = rows.reward[rows.subject == subject]
            ever_after = np.append(rewards, np.full(60, 0.0 if subject < 3 else mean)) - mean
            weights = 0.5 ** np.arange(1, 51)
            expected += [weights @ ever_after[t + 1 : t + 51] for t in range(len(rewards))]
        later, is_seen = later_rewards(rows)
        assert later == pytest.approx(expected)
        assert (~is_seen).sum() == 3

    def test_fixed_effects_are_those_of_a_regression_with_dummies(self):
        table, formula = confounded(8, steps=6)
        _, rows = rows_of(table, formula)
        x = rows.here.frame().to_numpy() + rows.subject[:, None]
        dummies = np.eye(8)[rows.subject]
        levels = dummies @ np.linalg.lstsq(np.hstack([x, dummies]), rows.reward, rcond=None)[0][3:]
        within = Within(Effects(subjects=True), rows)
        net = within.net(rows.reward, Regressors(x, x[:, :0]), np.ones(len(x), dtype=bool))
        assert net == pytest.approx(rows.reward - levels + levels.mean())


class TestEstimates:
    def test_it_removes_the_confounding_that_the_sieve_leaves(self):
        table, formula, results = one_decision()
        sieve = effect(rl.fit(table, formula, policy=[0, 1], method="sieve"))
        assert sieve.estimate > 1.4
        assert effect(results).estimate == pytest.approx(1, abs=0.1)
        assert effect(results).std_error < sieve.std_error / 1.5

    def test_it_is_the_jackknife_of_two_regressions_on_the_predictions(self):
        results = one_decision()[2]
        rows = results._functions.sample.gather()
        summands = results._functions.first_ordering["always 1"]
        assert [own.scale for own in summands] == [2, -1]
        treated = rows.action == 1
        values = []
        for summand in summands:
            X = summand.fit.equation.features.basis.by_action[1].features(rows.here).T
            values.append(
                X.mean(axis=0) @ np.linalg.lstsq(X[treated], rows.reward[treated], None)[0]
            )
        assert values[0] != pytest.approx(values[1], abs=1e-4)
        assert results.params["always 1"] == pytest.approx(2 * values[0] - values[1], abs=1e-7)

    def test_known_propensities_need_no_jackknife(self):
        table, formula, _ = one_decision()
        results = rl.fit(table, formula, policy=[0, 1], method=rl.Boosted(propensity={1: "p"}))
        assert effect(results).estimate == pytest.approx(1, abs=0.1)
        assert "propensity" in method_line(results)
        assert "jackknife" not in method_line(results)

    def test_names_units_and_the_order_of_rows_change_nothing(self):
        table, formula, results = one_decision()
        other = table.sample(frac=1, random_state=0).assign(x1=lambda own: 100 * own.x1 + 7)
        again = rl.fit(other.assign(y=10 * other.y), formula, policy=[0, 1], method="boosted")
        assert again.params.to_numpy() == pytest.approx(10 * results.params.to_numpy(), rel=1e-3)

    def test_new_states_get_the_step_and_survive_pickling(self):
        results = pickle.loads(pickle.dumps(one_decision()[2]))
        states = pd.DataFrame({"x1": [0.6, 0.0, 0.6], "x2": [0.0, 0.0, 0.7], "x3": 0.0})
        found = results.predict(states, "always 1")
        assert found.estimate.round().tolist()[:2] == [6, 1]
        assert ((found.conf_low < [6, 1, 1]) & (found.conf_high > [6, 1, 1])).all()
        # Beside the corner the folds' trees disagree, which they do not far from it.
        far = results.predict({"x1": -0.8, "x2": 0.0, "x3": 0.0}, "always 1").std_error.item()
        edge = results.predict({"x1": 0.3, "x2": 0.0, "x3": 0.0}, "always 1").std_error.item()
        assert edge > 3 * far

    @pytest.mark.parametrize(
        ("options", "truth"),
        [
            ({"gamma": 0.5}, 2),
            ({"gamma": 0.5, "absorb": ["id", "t"], "memory": 1}, 2),
            ({"horizon": 3}, 3),
            ({"horizon": "average"}, 1),
            ({"horizon": 3, "stationary": False}, 3),
        ],
    )
    def test_every_kind_of_value(self, options, truth):
        steps = 12 if options.get("stationary", True) else 3
        table, formula = confounded(1_500 // steps, variables=2, steps=steps)
        sieve, boosted = (
            effect(rl.fit(table, formula, policy=[0, 1], method=method, checks=False, **options))
            for method in ("sieve", "boosted")
        )
        assert abs(boosted.estimate - truth) < min(2 * boosted.std_error, sieve.estimate - truth)

    def test_a_given_state_has_the_interval_of_predict_in_the_fit_and_its_curve(self):
        table, formula = confounded(100, variables=2, steps=8)
        state = {"x1": 0.3, "x2": 0.0}
        options = {"reference": state, "horizon": 2, "method": "boosted", "checks": False}
        results = rl.fit(table, formula, policy=1, **options)
        expected = results.predict(state).std_error.item()
        assert results.bse.item() == pytest.approx(expected)
        assert results.curve().std_error.iloc[-1] == pytest.approx(expected)
        groups = rl.fit(table, formula, policy=[0, 1], **options | {"reference": table[:200]})
        by = groups.compare_by("always 1", "always 0", by="x2 > 0").table
        assert by.estimate.tolist() == pytest.approx([2, 2], abs=0.5)

    def test_the_analyses_of_a_fit_with_trees(self):
        results = one_decision()[2]
        pair = "always 1", "always 0"
        assert results.compare_by(*pair, by="x3 > 0").table.estimate.tolist() == pytest.approx(
            [1, 1], abs=0.15
        )
        bounds = results.sensitivity(*pair)
        assert bounds.benchmark("x1").cf_y > 10 * bounds.benchmark("x3").cf_y
        assert len(results.influence("always 1"))

    def test_a_shift_of_a_dose(self):
        table, formula = confounded(variables=2)
        table["a"] = 2 * corner(table) + np.random.default_rng(1).normal(size=len(table))
        table["y"] = 5 * corner(table) + table.a
        shifts = {"more": "a + 0.5", "usual": "behavior"}
        sieve, boosted = (
            rl.fit(table, formula, policy=shifts, method=method).compare("more", "usual").estimate
            for method in ("sieve", "boosted")
        )
        assert sieve > 0.6
        assert boosted == pytest.approx(0.5, abs=0.05)

    def test_a_learned_policy_is_judged_with_the_trees(self):
        table, formula, results = one_decision()
        learned = rl.fit(table, formula, policy=["optimal", 0], method="boosted")
        assert learned.compare("optimal", "always 0").estimate == pytest.approx(1, abs=0.15)
        assert learned.params["always 0"] == pytest.approx(results.params["always 0"])


class TestTheDefault:
    def test_it_turns_when_the_basis_is_too_stiff_whatever_the_checks(self):
        table, formula, asked = one_decision()
        results = rl.fit(table, formula, policy=[0, 1], checks=False)
        assert method_line(results).startswith("boosted, since the basis alone was too stiff")
        assert results.params.to_numpy() == pytest.approx(asked.params.to_numpy())

    def test_it_turns_when_the_state_is_wide(self):
        results = rl.fit(*confounded(variables=12), policy=[0, 1])
        assert method_line(results).startswith("boosted, since the state has 12 variables")
        assert "lines in 4 variables" in dict(results._record.facts)["Basis"]
        assert effect(results).estimate == pytest.approx(1, abs=0.12)

    def test_it_obeys_a_written_basis_a_penalty_and_the_sieve(self):
        table, formula, _ = one_decision()
        assert not method_line(rl.fit(table, "y ~ s(x1) + s(x2) | a", policy=[0, 1]))
        assert not method_line(rl.fit(table, formula, policy=[0, 1], penalty="auto"))
        assert not method_line(rl.fit(table, formula, policy=[0, 1], method="sieve"))

    def test_a_smooth_process_keeps_the_sieve(self):
        table = rl.environments.scenario("B").simulate(n=50, horizon=30, seed=0)
        assert not method_line(rl.fit(table, "reward ~ x1 + x2 | action | id | t", policy=1))


class TestMessages:
    def test_it_warns_while_the_trees_are_still_learning(self):
        table, formula = confounded(1_200, variables=3)
        board = 1.0 * (np.sin(3 * table.x1) * np.sin(3 * table.x2) + 0.5 * np.sin(4 * table.x3) > 0)
        table["a"] = (np.random.default_rng(1).random(len(table)) < 0.15 + 0.7 * board).astype(int)
        table["y"] = 5 * board + table.a
        with pytest.warns(rl.RLInferWarning, match="Confounding: the boosted trees are still"):
            rl.fit(table, formula, policy=[0, 1], method="boosted")
        assert "confounding" not in set(one_decision()[2].notes.check)

    def test_a_table_of_cells_is_left_as_it_is(self):
        table, _ = confounded(200)
        fits = [
            rl.fit(table.assign(c=corner(table)), "y ~ c | a", policy=[0, 1], method=method)
            for method in ("sieve", "boosted")
        ]
        assert fits[0].params.equals(fits[1].params)
        assert method_line(fits[1]).startswith("the sieve alone")

    @pytest.mark.parametrize("rows", [6, 30])
    def test_a_tiny_table_is_fitted(self, rows):
        table, formula = confounded(rows, variables=2)
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            results = rl.fit(table, formula, policy="behavior", method="boosted")
        assert results.params.item() == pytest.approx(table.y.mean())

    def test_a_classifier_or_half_a_propensity_is_refused(self):
        from sklearn.linear_model import LogisticRegression

        with pytest.raises(rl.RLInferError, match="not for a classifier"):
            rl.Boosted(propensity=LogisticRegression())
        table, formula = confounded(300)
        table = table.assign(a=table.index % 3, p=1 / 3)
        with pytest.raises(rl.RLInferError, match="probability of every action"):
            rl.fit(table, formula, policy=0, method=rl.Boosted(propensity="p"))
