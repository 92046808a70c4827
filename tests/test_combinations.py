"""Every cell of the manual's table of what combines with what.

Each row of the table has some checks, which hold estimates and standard errors to a naive twin or
to an identity. A cell that says Yes must pass them, and one that says No must be refused in each,
for the reason that its note gives.
"""

import io
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from unittest.mock import patch

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import rlinfer as rl
from rlinfer.analyses.ranking import Request
from rlinfer.analyses.ranking.validated import Validated
from tests import naive_delayed, naive_methods, naive_steps
from tests.cases import CASES, DECISIONS, PAIR, RULE, always, assert_twins, rule
from tests.estimators.weighting.folds import folds_by_first_state
from tests.naive_sieve import NaiveSieve
from tests.shared import PAPERS, assert_same, quiet_fit

PAGE = Path(__file__).parents[1] / "docs" / "combinations.md"
STATES = pd.DataFrame({"x1": [0.0, 1.0, -0.5], "x2": [0.0, 0.0, 1.0]})
# What a refusal must mention, by its note; and for a note with several reasons, by its column.
CAUSES = {
    "No¹": "finite horizon",
    "No²": "does not estimate the long-run average",
    "No³": {
        "Average": "for ever, and `terminal` ends|at the end, so it has no long",
        "One decision": "no id.*`terminal`",
    },
    "No⁴": {
        "By stage": "cannot be absorbed.*each stage",
        "To the end": "cannot be absorbed.*select the rows",
        "By time": "cannot be absorbed.*discount differs",
    },
    "No⁵": "does not change a long-run average",
    "No⁶": "no id is one decision on each row",
}
CHECKS = defaultdict(list)

assert_close = partial(np.testing.assert_allclose, rtol=1e-7, atol=1e-9, equal_nan=False)


def checks(*features):
    """Register a function of a `Case` as a check of these rows of the table."""

    def register(function):
        for feature in features:
            CHECKS[feature].append(function)
        return function

    return register


def also_in_a_survey(check):
    """Run a check as it is, and again with a trace, sampling weights and clusters all at once."""

    @wraps(check)
    def twice(case):
        check(case)
        check(case.survey)

    return twice


def assert_fit_is_twin(case, **options):
    """Check two policies and their difference. The `options` go to rlinfer alone."""
    results = case.fit(PAIR, **options)
    one, other = case.rule.value(), case.never.value()
    assert_twins(results, [one, other])
    assert_twins(pd.DataFrame([dict(results.compare("rule", "never"))]), [one - other])


# Fixed policies


@checks("The behavior, and fixed policies")
def fixed_policies(case):
    results = case.fit(["behavior", RULE, 1, rl.randomized({0: 0.7, 1: 0.3})])
    twins = [case.twin(policy).value() for policy in (None, rule, always(1), always(0.3))]
    assert_twins(results, twins)
    assert_twins(results.compare_all(), [twin - twins[0] for twin in twins[1:]])


@checks("A matrix as the policy")
def matrix(case):
    """The table is shuffled, so the matrix must follow its rows."""

    def logistic(rows, step=0):
        return 1 / (1 + np.exp(-2 * rows.x2.to_numpy()))

    shuffled = case.table.sample(frac=1, random_state=0)
    chances = np.column_stack([1 - logistic(shuffled), logistic(shuffled)])
    assert_twins(case.on(shuffled).fit(chances), [case.twin(logistic).value()])


@checks("`rl.sequence`")
@also_in_a_survey
def sequence(case):
    rules = [always(1), rule, always(0)]
    results = case.fit(rl.sequence([1, RULE, 0]))
    assert_twins(results, [case.twin(lambda rows, step: rules[step](rows, step)).value()])


@checks("A policy that reads the natural action")
@also_in_a_survey
def natural_action(case):
    """To keep the natural action is the behavior, and to overrule it is a fixed policy."""
    policies = {"same": "action", "always": "np.maximum(action, 1)", "never": "0 * action"}
    results = case.fit(policies)
    assert_twins(results.tidy()[:1], [case.twin(None).value()])
    difference = case.twin(always(1)).value() - case.never.value()
    assert_twins(pd.DataFrame([dict(results.compare("always", "never"))]), [difference])


@checks("A dose")
@also_in_a_survey
def dose(case):
    """A line in a dose of 0 or 1 spans the same functions as two labels do."""
    formula = case.formula.replace("| action", "| linear(action)")
    policies = {"rule": f"1.0 * ({RULE})", "never": 0}
    results = quiet_fit(case.table, formula, policy=policies, **case.options)
    assert_twins(results, [case.rule.value(), case.never.value()])


@checks("`rl.odds`")
@also_in_a_survey
def odds(case):
    """Odds that are left alone are the behavior, and raising one action's lowers the other's."""
    known = partial(rl.odds, propensity="propensity")
    table = case.fit(["behavior", rl.odds(1), known(2), known(0.5, action=0)], checks=False).tidy()
    behavior, unchanged, raised, lowered = table[["estimate", "std_error"]].to_numpy(float)
    assert_close(unchanged, behavior)
    assert_close(raised, lowered)


@checks("`rl.start_when`")
def start_when(case):
    """On a table of cells it is the rule of a state in which the memory is written out."""
    table = case.table.assign(high=case.table.x2 > 0)
    table["started"] = table.groupby("id").action.shift().eq(1)
    options = case.options | {"memory": 0, "absorb": None, "cov_type": "HC0", "checks": False}

    def fit(state, policy):
        formula = case.formula.replace("linear(x1) + linear(x2)", state)
        return rl.fit(table, formula, policy={"start": policy}, **options)

    assert_close(
        fit("high", rl.start_when("high")).conf_int(),
        fit("high + started", "high or started").conf_int(),
    )


# Learned policies


class _TwoWaves:
    """A policy that is `learned` on the first wave alone, and SAVE's `results` on the two."""

    def __init__(self, case, learner, **budget):
        self.first, self.second = (case.on(rows) for _, rows in case.table.groupby("wave"))
        self.reference = case.table.groupby("id").head(1)[["x1", "x2"]]
        optimal = rl.Optimal(learner, blocks="wave", **budget)
        self.results = case.fit(optimal, reference=self.reference)

        options = case.options | budget
        terminal = options.pop("terminal", None)
        stationary = options.get("stationary", True)
        model = rl.ValueModel(
            self.first.table, case.formula, terminal=terminal, stationary=stationary
        )
        self.learned = model.learn(learner, reference=self.reference, **options)

    def policy(self, rows, step):
        """The learned policy, as the twin reads it."""
        stage = step + 1 if self.learned.stages else 1
        return self.learned.probabilities(rows[["x1", "x2"]], stage=stage)[1].to_numpy()

    def training_value(self, policy, **options):
        return self.first.twin(policy, **options).value(self.reference).value

    def assert_is_second_waves(self, results, **options):
        assert_twins(results, [self.second.twin(self.policy, **options).value(self.reference)])


def _assert_meets_bellmans_optimality(case, learner):
    """A best policy is greedy for its own Q, so the learner's Q is the twin's for that policy."""
    waves = _TwoWaves(case, learner)
    waves.assert_is_second_waves(waves.results)
    twin = waves.first.twin(waves.policy)
    if twin.is_average:
        # The learner stands in for the long run with a discount of 1 − 10⁻⁵.
        twin = waves.first.twin(waves.policy, horizon=None, gamma=1 - 1e-5)
    advantage = (twin.loadings(STATES, action=1) - twin.loadings(STATES, action=0)) @ twin.beta
    found = waves.learned.q_values(STATES)
    np.testing.assert_allclose(found[1] - found[0], advantage, atol=1e-5)


@checks("`optimal`, and `minimize`")
def fitted_q_iteration(case):
    _assert_meets_bellmans_optimality(case, rl.FQI(tolerance=1e-9))


@checks("`optimal`, and `minimize`")
def minimizing_is_maximizing_the_negative(case):
    highest = case.fit("optimal")
    lowest = case.on(case.table.assign(reward=-case.table.reward)).fit("optimal", minimize=True)
    assert_close([-lowest.params, lowest.bse], [highest.params, highest.bse])
    assert highest.params.item() > max(case.twin(always(a)).value().value for a in (0, 1))


@checks("A learned dose")
def learned_dose(case):
    """A line in a dose of 0 or 1 leaves the learner the same choice as two labels do."""
    optimal = rl.Optimal(rl.FQI(tolerance=1e-9), blocks="wave")
    of_labels, of_dose = (
        quiet_fit(case.table, formula, policy=optimal, **case.options)
        for formula in (case.formula, case.formula.replace("| action", "| linear(action)"))
    )
    assert_same(of_dose, of_labels, 1e-6)


@checks("`rl.GGQ`")
def greedy_gradient_q_learning(case):
    _assert_meets_bellmans_optimality(case, "ggq")


def _assert_beats_thresholds(case, learner):
    """Each class holds the thresholds on x2, so its best rule gains about what their best does."""
    waves = _TwoWaves(case, learner)
    waves.assert_is_second_waves(waves.results)
    value = waves.training_value
    constant = max(value(always(action)) for action in (0, 1))
    cuts = np.linspace(-1, 1, 5)
    best = max(value(lambda rows, step, cut=cut: rows.x2.to_numpy() > cut) for cut in cuts)
    assert value(waves.policy) - constant > 0.9 * (best - constant) > 0


@checks("`rl.Tree`")
def tree(case):
    _assert_beats_thresholds(case, rl.Tree(1))


@checks("`rl.LinearRule`")
def linear_rule(case):
    _assert_beats_thresholds(case, rl.LinearRule())


@checks("`cost` and `budget`")
def budget(case):
    case = case.on(case.table.assign(one=1.0))
    waves = _TwoWaves(case, "fqi", cost="action", budget=0.2)
    waves.assert_is_second_waves(waves.results)
    waves.assert_is_second_waves(waves.results.outcome("cost"), outcome="action")
    cost, length = (waves.training_value(waves.policy, outcome=name) for name in ("action", "one"))
    # The header gives what the learner spends, which is less if it keeps a reserve.
    aim = re.search(r"aiming at ([\d.]+)", dict(waves.learned.summary().facts)["Budget"])
    assert round(cost / length, 12) <= 0.2
    assert cost / length == pytest.approx(float(aim[1]) if aim else 0.2, rel=0.05)


# Weighting methods


def _soft(row):
    return np.array([0.2, 0.8] if row["x2"] > 0 else [0.8, 0.2])


def _weighting_twin(case, name):
    """Return the twin of this name, with all its arguments but the number of folds."""
    options = case.options
    if "horizon" in options:
        question = naive_steps.Question([_soft] * 3, 1.0, by_stage="stationary" in options)
        return partial(getattr(naive_steps, name), case.table, question)

    def discount(step):
        elapsed = step.after["t"] - step.row["t"]
        return options["gamma"] ** (elapsed / options.get("discount_per", 1))

    twin = getattr(naive_methods, name)
    if case.is_one_decision:
        return partial(twin, case.table.assign(terminal=True), _soft, 0)
    return partial(twin, case.table, _soft, discount)


def _weighted(case, method):
    """Return a part of the study, since these twins are slow, and the fit of `_soft` to it."""
    case = case.on(case.table[case.table.id < 100])
    # The twins draw their folds from the ids, and rlinfer from pseudonyms.
    with patch("rlinfer.data.subject_order._by_data", lambda sample: np.asarray):
        return case, case.fit(rl.epsilon_greedy(RULE, 0.4), method=method)


def _assert_is_mean_of_terms(case, method, folds):
    case, results = _weighted(case, method)
    terms = _weighting_twin(case, "importance_weighting")(folds)
    assert_close([results.params.item(), results.bse.item()], [terms.mean(), stats.sem(terms)])


@checks("IPW")
def ipw(case):
    _assert_is_mean_of_terms(case, rl.IPW(propensity="propensity", normalize=False), None)


@checks("AIPW")
def aipw(case):
    _assert_is_mean_of_terms(case, rl.AIPW(propensity="propensity", normalize=False, folds=2), 2)


@checks("DRL")
def drl(case):
    """With one decision it is AIPW, but only the states' part of its variance has n/(n − 1)."""
    case, results = _weighted(case, rl.DRL(propensity="propensity", folds=2))
    if case.is_one_decision:
        terms = _weighting_twin(case, "importance_weighting")(2)
        assert_close(results.params.item(), terms.mean())
        assert stats.sem(terms, ddof=0) < results.bse.item() < stats.sem(terms, ddof=1)
    else:
        expected = _weighting_twin(case, "drl")(2)
        assert_close([results.params.item(), results.bse.item() ** 2], expected)


def _each_method(case, *kinds):
    """Return the methods with the sieve as their critic, and with trees where those may be."""
    methods = [kind(propensity="propensity", folds=2) for kind in kinds]
    if case.options.get("gamma") != 1:
        tree = DecisionTreeRegressor(min_samples_leaf=40)
        methods += [replace(method, regressor=tree) for method in methods]
    return methods


@checks("`compare_by` and `moderation` with DRL, IPW and AIPW")
def groups_average_to_the_whole(case):
    """And the regression on a constant alone is the estimate, with its standard error."""
    # IPW needs trajectories that reach most of the future.
    if "terminal" in case.options:
        table = case.table[case.table.t < 6]
        case = case.on(table.assign(terminal=table.terminal | (table.t == 5)))
    elif case.options.get("gamma"):
        case = case.using(gamma=0.4)
    soft = {name: rl.epsilon_greedy(policy, 0.7) for name, policy in PAIR.items()}
    for method in [rl.IPW(), *_each_method(case, rl.DRL, rl.AIPW)]:
        results = case.fit(soft, method=method)
        whole = results.compare("rule", "never")
        groups = results.compare_by("rule", "never", "x1 > 0")
        assert_close(np.average(groups.table.estimate, weights=groups.sizes), whole.estimate)
        constant = results.moderation("rule", "never", "1")
        assert_close([*constant.params, *constant.bse], [whole.estimate, whole.std_error])


@checks("`curve` with DRL, IPW and AIPW")
def each_point_is_the_fit_of_its_horizon(case):
    """By stage, the folds depend on the stages that are kept, so they are drawn from the ids."""
    plain = rl.IPW(propensity="propensity", normalize=False)
    for method in [rl.IPW(), plain, *_each_method(case, rl.DRL, rl.AIPW)]:
        with patch("rlinfer.data.subject_order._by_data", lambda sample: np.asarray):
            curve = case.fit(RULE, method=method).curve()
            fits = [case.fit(RULE, method=method, horizon=steps).tidy() for steps in (1, 2, 3)]
        numbers = ["estimate", "std_error"]
        # In a table of one stage every row is a first one, and DRL fits no ratio.
        first = 1 if isinstance(method, rl.DRL) and "stationary" in case.options else 0
        assert_close(curve[numbers][first:], pd.concat(fits)[numbers][first:])


@checks("`predict` and `q_values` with DRL and AIPW")
def predictions_are_near_the_sieves(case):
    """The sieve is right here, and is the more precise, so it lies within their own errors."""
    for method in _each_method(case, rl.DRL, rl.AIPW):
        results = case.fit(RULE, method=method)
        found = results.q_values(STATES)
        sieve = case.results.q_values(STATES, "rule")
        assert (abs(found.estimate - sieve.estimate) < 3 * found.std_error).all()
        chosen = found[found.action.to_numpy() == (STATES.x2 > 0).repeat(2).to_numpy()]
        assert_close(results.predict(STATES), chosen.drop(columns="action"))


@checks("Both sensitivities with DRL and AIPW")
def sensitivities_start_from_the_estimate(case):
    """The bias is about the sieve's, whose weights are smoother. A shift moves them alike."""
    case = case.censored()
    sieve = case.fit({"always": 1}, **PAPERS)
    moves = np.diff(sieve.dropout_sensitivity("always", shift=[0, 2]).table.estimate)
    bias = sieve.sensitivity("always").upper - sieve.params.item()
    for method in _each_method(case, rl.DRL, rl.AIPW):
        results = case.fit({"always": 1}, method=method)
        none = results.sensitivity("always", cf_y=0, alpha=0.025)
        assert_close([none.conf_low, none.conf_high], results.conf_int().iloc[0])
        assert results.sensitivity("always").upper - none.estimate == pytest.approx(bias, rel=0.3)
        shifted = results.dropout_sensitivity("always", shift=[0, 2]).table
        assert_close(shifted.estimate, results.params.item() + np.append(0, moves))


@checks("`weights` with DRL, IPW and AIPW")
def weighting_repeats_subjects(case):
    """Each copy of a subject is put in that subject's fold."""
    table = case.table
    copies = [table[table.w > k].assign(id=table.id + 1_000 * k) for k in range(table.w.max())]
    repeated = case.on(pd.concat(copies, ignore_index=True))
    line = LinearRegression() if case.options.get("gamma") != 1 else None
    methods = [rl.IPW(propensity="propensity")]
    for kind in (rl.DRL, rl.AIPW):
        methods += [kind(propensity="propensity", regressor=critic) for critic in (None, line)]
    with folds_by_first_state():
        for method in methods:
            weighted = case.fit(RULE, method=method, weights="w")
            assert_close(weighted.params, repeated.fit(RULE, method=method).params)


# Options of the fit


@checks("`terminal`")
def terminal(case):
    """Over H steps, the default would give each period a baseline, which the twin lacks."""
    assert_fit_is_twin(case.ending(), absorb=None)


@checks("`terminal`")
def nothing_follows_a_terminal_event(case):
    """If every row is terminal, the value is that of one decision, whatever the horizon."""
    table = case.table.groupby("id").head(1).assign(terminal=True)
    stages = {"horizon": 1} if "stationary" in case.options else {}
    results = case.on(table).fit(RULE, terminal="terminal", **stages)
    assert_twins(results, [CASES["One decision"].on(table).rule.value()])


@checks("`competing`")
def competing(case):
    """It is `terminal`, with the event as a further outcome."""
    ending = case.ending().using(absorb=None)
    options = {name: value for name, value in ending.options.items() if name != "terminal"}
    results = replace(ending, options=options).fit(RULE, competing="terminal")
    assert_twins(results, [ending.rule.value()])
    table = ending.table.assign(ends=1.0 * ending.table.terminal)
    of_event = ending.on(table).twin(rule, outcome="ends").value()
    np.testing.assert_allclose(results.outcome("terminal").bse, of_event.std_error, atol=1e-9)
    assert_close(results.outcome("terminal").params, min(of_event.value, 1))


@checks("`absorb`")
def absorb(case):
    case = case.on(case.table.assign(reward=case.table.reward + case.table.clinic % 4))
    case = case.using(absorb="clinic", memory=0)
    assert_fit_is_twin(case.using(cluster="clinic"))
    assert_fit_is_twin(case.using(weights="w", cov_type="HC2"))


@checks("`memory`")
def memory(case):
    assert_fit_is_twin(case.using(memory=2))


@checks("`cluster`")
def cluster(case):
    assert_fit_is_twin(case.using(cluster="clinic"))


@checks("`weights`")
def weights(case):
    weighted = case.using(weights="w")
    assert_fit_is_twin(weighted.using(cov_type="HC2"))
    assert_fit_is_twin(weighted.using(cluster="clinic"))


@checks("`weights`")
def whole_weights_are_repeated_subjects(case):
    table = case.table
    copies = [table[table.w > k].assign(id=table.id + 1_000 * k) for k in range(table.w.max())]
    repeated = case.on(pd.concat(copies, ignore_index=True)).fit(RULE, **PAPERS)
    assert_close(case.fit(RULE, weights="w").params, repeated.params)


class _NoSlopes(NaiveSieve):
    """Q has a level for each action and one for each stage, which are never shrunk."""

    def basis(self, rows, chance, stage):
        later = [] if self.stationary else [stage == k for k in range(1, self.horizon)]
        return np.column_stack([np.ones(len(rows)) * each for each in (1, chance, *later)])


@checks("`penalty`")
def penalty(case):
    """A learned penalty spares straight lines with rows enough, and a huge one flattens them."""
    for strength, sieve in (("auto", NaiveSieve), (1e9, _NoSlopes)):
        results = case.fit(RULE, penalty=strength, cov_type="HC2", **PAPERS)
        twin = sieve(case.table, rule, **case.options).value()
        # A coefficient that is not shrunk still has a prior variance, of 10,000 times the noise's.
        np.testing.assert_allclose(
            [results.params.item(), results.bse.item()], [twin.value, twin.std_error], atol=1e-5
        )


@checks("A condition as `reference`")
def condition(case):
    """By stage, the states are those of the first stage."""
    states = case.table[case.table.x1 > 0]
    if "stationary" in case.options:
        states = states[states.t == 0]
    assert_twins(case.fit(RULE, reference="x1 > 0"), [case.rule.value(states)])


@checks("`outcomes`")
@also_in_a_survey
def outcomes(case):
    results = case.fit(RULE, outcomes={"further": "other"})
    assert_twins(results, [case.rule.value()])
    assert_twins(results.outcome("further"), [case.twin(rule, outcome="other").value()])


@checks("Contrasts across outcomes")
@also_in_a_survey
def across_outcomes(case):
    results = case.fit(PAIR, outcomes=["other"])
    found = pd.DataFrame([dict(results.compare("rule", "other[never]"))])
    assert_twins(found, [case.rule.value() - case.twin(always(0), outcome="other").value()])


@checks("Dask")
def on_dask(case):
    """A clinic's subjects lie in different partitions."""
    case = case.survey
    with dask.config.set(scheduler="synchronous"):
        results = case.on(dd.from_pandas(case.table, npartitions=2)).fit(RULE)
    assert_twins(results, [case.rule.value()])


@checks('`method="boosted"`')
def boosted(case):
    """With trees for a step in the rewards, it is the same on Dask, and for the rewards doubled."""
    reward = case.table.reward + 30.0 * ((case.table.x1 > 0) & (case.table.x2 < 0.3))
    doubled = dd.from_pandas(case.table.assign(reward=2 * reward), npartitions=2)
    options = {"method": "boosted", "checks": False}
    with patch("rlinfer.estimators.boosted.trees._ROUNDS", (3,)):
        results = case.on(case.table.assign(reward=reward)).fit(RULE, **options)
        with dask.config.set(scheduler="synchronous"):
            other = case.on(doubled).fit(RULE, **options)
    assert "predictions of the reward" in dict(results._record.facts)["Method"]
    assert_close([other.params, other.bse], [2 * results.params, 2 * results.bse])


@checks('`missing="indicator"`')
@also_in_a_survey
def indicator(case):
    """It is the fit to a table whose gaps were filled and marked beforehand."""
    x2 = case.table.x2.mask(case.table.index % 5 == 3)
    policies = {"rule": f"x2.notna() and {RULE}", "never": 0}
    found = case.on(case.table.assign(x2=x2)).fit(policies, missing="indicator")
    filled = case.table.assign(x2=x2.fillna(x2.quantile(interpolation="lower")), gap=x2.isna())
    formula = case.formula.replace(" | action", " + C(gap) | action")
    policies["rule"] = f"not gap and {RULE}"
    expected = quiet_fit(filled, formula, policy=policies, **case.options)
    assert_close(found.params, expected.params)
    assert_close(found.cov_params(), expected.cov_params())


@checks("`rl.pool`")
def pooling(case):
    """Two tables' twins give Rubin's estimate and variance."""
    other = case.on(case.table.assign(reward=case.table.reward + 0.3 * case.table.x1))
    twins = [each.rule.value() - each.never.value() for each in (case, other)]
    found = rl.pool([case.results, other.results]).compare("rule", "never")
    values = [twin.value for twin in twins]
    within = np.mean([twin.std_error**2 for twin in twins])
    assert_close(found.estimate, np.mean(values))
    assert_close(found.std_error**2, within + 1.5 * np.var(values, ddof=1))


# Analyses of a fit


@checks("`predict`")
@also_in_a_survey
def predict(case):
    results = case.results
    one = [case.rule.estimate(u) for u in case.rule.loadings(STATES)]
    other = [case.never.estimate(u) for u in case.never.loadings(STATES)]
    assert_twins(results.predict(STATES, "rule"), one)
    assert_twins(results.predict(STATES, "rule", versus="never"), np.subtract(one, other))


@checks("`q_values`, `coefficients`")
@also_in_a_survey
def q_values(case):
    found = case.results.q_values(STATES, "rule")
    twin = case.rule
    for action, rows in found.groupby("action"):
        assert_twins(rows, map(twin.estimate, twin.loadings(STATES, action)))
    assert found.action.tolist() == [0, 1] * len(STATES)


@checks("`q_values`, `coefficients`")
def coefficients(case):
    """They are Q at the origin and its slopes, for each action and any stage.

    A later stage's intercept is its difference from the first's.
    """
    found = case.results.coefficients("rule")
    twin = case.rule
    corners = pd.DataFrame({"x1": [0, 1, 0], "x2": [0, 0, 1]})
    expected = []
    for action in (0, 1):
        first_intercept = twin.loadings(corners, action)[0]
        for stage in range(1 if twin.stationary else twin.horizon):
            at_corners = twin.basis(corners, action, stage)
            origin, *others = np.pad(at_corners, ((0, 0), (0, len(twin.beta) - twin.xi.shape[1])))
            intercept = origin - first_intercept if stage else origin
            expected += map(twin.estimate, [intercept, *(others - origin)])
    assert_twins(found, expected)


@checks("`curve`")
@also_in_a_survey
def curve(case):
    """Its last point is the fit, and each earlier one the value of that shorter horizon."""
    results = case.results
    found = results.curve("rule", "never")
    assert_close(found.iloc[-1], [results.compare("rule", "never")[name] for name in found])
    if "memory" not in case.options:
        twins = [
            case.twin(rule, horizon=steps).value() - case.twin(always(0), horizon=steps).value()
            for steps in (1, 2, 3)
        ]
        assert_twins(found, twins)


def _projected_differences(case, regressors):
    """`regressors` is a function of the first states."""
    one, other = case.rule, case.never
    columns = np.column_stack(regressors(one.starts)).astype(float)
    return np.subtract(one.projection(columns), other.projection(columns))


@checks("`compare_by`")
@also_in_a_survey
def compare_by(case):
    found = case.results.compare_by("rule", "never", "x1 > 0")
    assert_twins(found.table, _projected_differences(case, lambda x: [x.x1 <= 0, x.x1 > 0]))


@checks("`moderation`")
@also_in_a_survey
def moderation(case):
    found = case.results.moderation("rule", "never", "x1 + x2")
    assert_twins(found, _projected_differences(case, lambda x: [np.ones(len(x)), x.x1, x.x2]))


@checks("`gain_curve` and `importance`")
@also_in_a_survey
def rankings(case):
    """Treating all is the twins' difference, and one fold's covariance with x2 is theirs too."""
    results = case.results
    curve = results.gain_curve("rule", "never", folds=2)
    assert_close(curve.table.estimate[1.0], (case.rule.value() - case.never.value()).value)
    found = results.importance("rule", "never", folds=2)
    assert_close(found.heterogeneity.estimate, curve.areas.estimate["Qini"])

    request = Request("rule", "never", folds=2, seed=0)
    judge = Validated.of(results._functions, results._record, request).judge
    found = judge.covariances(1, lambda states: states.frame()[["x2"]].to_numpy())
    is_held = judge.folds.of_rows == 1
    expected = _held_covariance(case.rule, is_held) - _held_covariance(case.never, is_held)
    assert_close(found.value, expected, atol=1e-7)


def _held_covariance(twin, is_held):
    """Estimate the covariance of x2 and the value, as the rows that are held out have it."""
    starts = twin.starts
    shares = (starts.sampling_weight / starts.sampling_weight.sum()).to_numpy()
    centred = starts.x2.to_numpy() - shares @ starts.x2.to_numpy()
    loadings = twin.loadings(starts)
    influence = twin.influence(shares * centred @ loadings) / (1 - twin.leverage)
    of_rows = influence @ (is_held / np.average(is_held, weights=twin.W) - 1)
    values = loadings @ twin.beta
    held_shares = shares * starts.id.isin(twin.rows.id[is_held]).to_numpy()
    return of_rows + np.average(centred * (values - shares @ values), weights=held_shares)


@checks('`scale="ratio"` in `compare_by` and `moderation`')
@also_in_a_survey
def ratios(case):
    """Two groups have the twins' log ratios, which are also an intercept and a slope."""
    case = case.on(case.table.assign(reward=case.table.reward + 5))
    groups = case.results.compare_by("rule", "never", "x1 > 0", scale="ratio").table
    columns = np.column_stack([case.rule.starts.x1 <= 0, case.rule.starts.x1 > 0]).astype(float)
    pairs = zip(case.rule.projection(columns), case.never.projection(columns), strict=True)
    logs = [
        (np.log(a.value / b.value), a.times(1 / a.value) - b.times(1 / b.value)) for a, b in pairs
    ]
    assert_close(np.log(groups.estimate), [log for log, _ in logs])
    assert_close(groups.std_error / groups.estimate, [error.std_error for _, error in logs])
    line = case.results.moderation("rule", "never", "I(x1 > 0)", scale="ratio")
    (first, of_first), (second, of_second) = logs
    assert_close(line.params, [first, second - first], atol=1e-7)
    assert_close(line.bse, [of_first.std_error, (of_second - of_first).std_error], rtol=1e-5)


@checks("`final(y)` as the reward")
@also_in_a_survey
def final_outcome(case):
    """It is a reward of 0 until the last decision that counts, and then of the outcome."""
    table = case.table.dropna(subset="action")
    table = table.assign(reward=table.groupby("id").reward.transform("sum"))
    formula = case.formula.replace("reward", "final(reward)")
    found = quiet_fit(table, formula, policy=PAIR, **case.options)
    if "horizon" in case.options:
        table = table.groupby("id").head(case.options["horizon"])
    is_last = ~table.duplicated("id", keep="last")
    plain = case.on(table.assign(reward=table.reward * is_last, terminal=is_last))
    if not (case.is_one_decision or "terminal" in case.options):
        plain = plain.using(stationary=False)
    assert_same(found, plain.results)


@checks("`delayed_effects`")
@also_in_a_survey
def delayed_effects(case):
    """By stage, the effect may differ between the two stages that have a next one."""
    found = case.fit([0], absorb=None).delayed_effects(1, 0, 1).table.loc[1]
    steps = case.options["horizon"] if "stationary" in case.options else DECISIONS
    rows = case.table.assign(t=case.table.groupby("id").cumcount()).query(f"t < {steps}")
    rows = rows.assign(a=rows.action, y=rows.reward, w=rows.w if "weights" in case.options else 1.0)
    rows["last"] = rows.groupby("id").a.shift().fillna(-1)
    later = np.where(rows.t < steps - 1, np.nan_to_num(naive_delayed.shifted(rows, "y", 1)), np.nan)
    is_by_age = "stationary" in case.options or "terminal" in case.options
    twin = naive_delayed.local_projection(
        rows,
        later,
        controls="a:I(t - 0.5)" if "stationary" in case.options else "1",
        cells=["t", "last"] if is_by_age else ["last"],
        cluster=case.options.get("cluster", "id"),
        state=["x1", "x2"],
    )
    assert_close([found.estimate, found.std_error], twin)


def _mean_loading(twin):
    return np.average(twin.loadings(twin.starts), axis=0, weights=twin.starts.sampling_weight)


@checks("`influence`")
@also_in_a_survey
def influence(case):
    found = case.results.influence("rule")
    twin = case.rule
    assert_close(found.influence, twin.influence(_mean_loading(twin)))
    if not case.is_one_decision:
        assert_close(found[["id", "time"]].to_numpy(float), twin.rows[["id", "t"]].to_numpy(float))


@checks("`sensitivity`")
@also_in_a_survey
def sensitivity(case):
    """The bias is at most √(cf_y·cf_d/(1 − cf_d)) times Σσν, over the steps."""
    results = case.results
    twin = case.rule
    w = twin.representer(_mean_loading(twin))
    sigma_nu = np.sqrt((twin.residuals**2 @ twin.W) * (w**2 @ (1 / twin.W))).sum()
    bias = np.sqrt(0.02 * 0.2 / 0.8) * sigma_nu
    found = results.sensitivity("rule", cf_y=0.02, cf_d=0.2)
    assert_close([found.lower, found.upper], twin.value().value + np.array([-bias, bias]))
    none = results.sensitivity("rule", cf_y=0, alpha=0.025)
    assert_close([none.conf_low, none.conf_high], results.conf_int().iloc[0])


@checks("`sensitivity`")
def benchmark(case):
    """cf_y is the rise in σ², corrected for leverage, if Y + g·V(X′) is regressed without x2."""
    found = case.results.sensitivity("rule").benchmark("x2")
    twin = case.rule
    first_step = twin.beta[: twin.xi.shape[1]]
    target = twin.raw_residuals[0] + twin.xi @ first_step

    def variance(xi):
        hat = np.linalg.pinv(xi)
        return np.sum((target - xi @ (hat @ target)) ** 2 / (1 - np.sum(xi * hat.T, axis=1)))

    assert_close(found.cf_y, variance(case.twin(rule, state=("x1",)).xi) / variance(twin.xi) - 1)


@checks("`dropout_sensitivity`")
def dropout_sensitivity(case):
    """A shift of δ is a reward of −g·δ on each censored row, or of −δ if it has no reward."""
    case = case.censored().using(cov_type="HC0")
    results = case.fit(RULE)
    found = results.dropout_sensitivity(RULE, shift=[0, 1, 2.5]).table
    table, options = case.table, case.options
    if case.is_one_decision:
        marked = case.on(table.assign(reward=1.0 * table.would_leave))
        slope = marked.rule.value()
        whole = case.rule.value()
        by_row = np.zeros(len(table))
        by_row[~table.would_leave] = whole.by_row
        whole = replace(whole, by_row=by_row)
    else:
        usual_step = table.groupby("id").t.diff().median()
        discount = options.get("gamma", 1) ** (usual_step / options.get("discount_per", 1))
        whole = case.rule.value()
        is_censored = table.index.isin(whole.sieve.rows.index[whole.sieve.is_censored])
        marked = case.on(table.assign(moved=discount * is_censored))
        # Over H steps, nothing counts after the last.
        shorter = {"horizon": 2} if whole.sieve.is_finite else {}
        slope = marked.twin(rule, outcome="moved", **shorter).value()
    assert slope.value > 0.05
    assert_twins(found, [whole - slope.times(shift) for shift in (0, 1, 2.5)])


@checks("`dropout_sensitivity`")
def dropout_by_cause(case):
    """The shifts of two causes add up to the shift of all."""
    results = case.censored().fit(RULE)
    causes = [None, "clinic < 8", "clinic >= 8"]
    tables = [results.dropout_sensitivity(RULE, shift=[0, 1], cause=x).table for x in causes]
    whole, *parts = (table.estimate.diff().iloc[1] for table in tables)
    assert max(parts) < 0
    assert_close(sum(parts), whole)


@checks("Planning from a pilot")
def planning(case):
    """An interval a tenth as long takes a hundred times the subjects."""
    case = case.using(cluster="id")
    difference = case.rule.value() - case.never.value()
    length = 2 * stats.norm.isf(0.025) * difference.std_error / 10
    plan = rl.plan_sample_size(case.results, "rule", versus="never", length=length)
    assert plan.n == pytest.approx(100 * case.table.id.nunique(), rel=1e-3)


@checks("`natural_course`")
@also_in_a_survey
def natural_course(case):
    """The modelled curve is the behavior's, and the observed one adds up the steps' means."""
    found = case.results.natural_course().table
    rows = case.table[case.table.t < 3]
    weight = rows.w if "weights" in case.options else pd.Series(1, rows.index)
    means = (weight * rows.reward).groupby(rows.t).sum() / weight.groupby(rows.t).sum()
    assert_close(found.observed, means.cumsum())
    assert_close(found.modelled, case.fit("behavior").curve().estimate)


@checks("`balance`")
@also_in_a_survey
def balance(case):
    """The sieve's weights balance its own functions exactly."""
    found = case.results.balance("rule").table
    assert_close(found.after[["x1", "x2", "action = 1", "x1 * (action = 1)"]], 0)
    assert found.before.abs().max() > 0.05


@checks("`adherence`")
def adherence(case):
    rows = case.table.dropna(subset="reward")
    follows = (rows.action == (rows.x2 > 0)).groupby(rows.id).cumprod()
    expected = follows.groupby(rows.groupby("id").cumcount()).sum()
    found = case.results.adherence("rule").table.following
    steps = 3 if case.options.get("horizon") == 3 else None
    assert found.tolist() == expected.tolist()[:steps]


@checks("`save`")
def save(case):
    results = case.results
    file = io.BytesIO()
    results.save(file)
    loaded = rl.load(io.BytesIO(file.getvalue()))
    assert_same(loaded, results, tolerance=1e-12)
    assert str(loaded.summary()) == str(results.summary())
    difference = case.rule.value() - case.never.value()
    assert_twins(loaded.compare_all("never"), [difference])


# The analyses of doses and of usual care


def _as_labels(case):
    return case.fit({"always": 1, "never": 0})


def _as_a_dose(case):
    """Fit a line in a dose of 0 or 1, which spans the same functions as the two labels."""
    formula = case.formula.replace("| action", "| linear(action)")
    return quiet_fit(case.table, formula, policy={"always": 1, "never": 0}, **case.options)


def _overruling_usual_care(case):
    """Fit policies that read the natural action, and give one action whatever it is."""
    return case.fit({"always": "np.maximum(action, 1)", "never": "0 * action"})


def _assert_as_for_labels(case, analysis, fits=(_as_a_dose, _overruling_usual_care)):
    """Each analysis of labels is held to its twin above, and the others are held to that."""
    numbers = ["estimate", "std_error"]
    expected = analysis(_as_labels(case))[numbers]
    for fit in fits:
        np.testing.assert_allclose(analysis(fit(case))[numbers], expected, rtol=1e-6, atol=1e-8)


def _clustered(case):
    """Cluster, since the leverages of HC2 are those of each equation, and do not cancel."""
    return case.using(memory=0, absorb=None, weights="w", cluster="clinic")


@checks("`dose_response`")
@also_in_a_survey
def dose_response(case):
    results = _as_a_dose(case.using(checks=False))
    never, ever = (case.twin(always(action)).value() for action in (0, 1))
    assert_twins(results.dose_response().table, [never, ever])
    assert_twins(results.dose_response(1, versus=0).table, [ever - never])


@checks("`predict`, groups and moderators, for doses and usual care")
def by_state_with_doses_and_usual_care(case):
    def analyses(results):
        tables = [
            results.predict(STATES, "always", versus="never"),
            results.compare_by("always", "never", "x1 > 0").table,
            results.moderation("always", "never", "x1 + x2").tidy(),
            results.compare_all("never").loc[["always"]],
        ]
        return pd.concat(tables)

    _assert_as_for_labels(_clustered(case), analyses)


@checks("`q_values` and `coefficients`, for doses and usual care")
def q_values_with_doses_and_usual_care(case):
    case = _clustered(case)
    _assert_as_for_labels(case, lambda results: results.q_values(STATES, "always"))
    _assert_as_for_labels(
        case, lambda results: results.coefficients("always"), [_overruling_usual_care]
    )
    slopes = _as_labels(case).coefficients("always").query("term.str.contains('x1')").estimate
    found = _as_a_dose(case).coefficients("always").query("term.str.contains('x1')").estimate
    assert_close(found.sum(), slopes[len(slopes) // 2 :].sum())


@checks("`curve`, for doses and usual care")
def curve_with_doses_and_usual_care(case):
    _assert_as_for_labels(_clustered(case), lambda fit: fit.curve("always", "never"))


@checks("`influence` and both sensitivities, for doses and usual care")
def sensitivities_with_doses_and_usual_care(case):
    def influences(results):
        rows = results.influence().pivot(index=["id", "time"], columns="policy", values="influence")
        return rows["always"] - rows["never"]

    def shifted(results):
        return results.dropout_sensitivity("always", "never", shift=[0, 2]).table

    case = _clustered(case)
    _assert_as_for_labels(case.censored(), shifted)
    for fit in (_as_a_dose, _overruling_usual_care):
        assert_close(influences(fit(case)), influences(_as_labels(case)), atol=1e-8)
    bounds = [fit.sensitivity("always", "never") for fit in (_as_a_dose(case), _as_labels(case))]
    assert_close(*[[each.lower, each.conf_low] for each in bounds])
    # What a policy leaves as it was cannot be confounded.
    unchanged = case.fit(["behavior", "action"]).sensitivity("action", "behavior")
    assert_close([unchanged.lower, unchanged.upper], 0)


@checks("`outcomes`, Dask and `save`, for doses and usual care")
def elsewhere_with_doses_and_usual_care(case):
    case = _clustered(case)
    twins = [case.twin(policy, outcome="other").value() for policy in (always(1), always(0))]
    case = case.on(dd.from_pandas(case.table, npartitions=2)).using(outcomes=["other"])
    for fit in (_as_a_dose, _overruling_usual_care):
        file = io.BytesIO()
        with dask.config.set(scheduler="synchronous"):
            fit(case).save(file)
        found = rl.load(io.BytesIO(file.getvalue())).outcome("other").compare_all("never")
        assert_twins(found.loc[["always"]], [twins[0] - twins[1]])


# The table


def _cells():
    """Read the page's first table, as a dict from a row's name and a column's to the cell."""
    lines = re.search(r"(?m)(^\|.*\n)+", PAGE.read_text("utf-8"))[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {
        (feature, kind): cell
        for feature, *cells in rows
        for kind, cell in zip(header[1:], cells, strict=True)
    }


CELLS = _cells()
RUNS = [
    pytest.param(check, kind, cell, id=f"{check.__name__}-{kind}")
    for (feature, kind), cell in CELLS.items()
    for check in CHECKS.get(feature, [])
]


def test_the_table_is_whole():
    assert set(CELLS) == {(feature, kind) for feature in CHECKS for kind in CASES}


@pytest.mark.filterwarnings("ignore::rlinfer.RLInferWarning")
@pytest.mark.parametrize(("check", "kind", "cell"), RUNS)
def test_a_cell(check, kind, cell):
    if cell == "Yes":
        check(CASES[kind])
        return
    cause = CAUSES[cell]
    with pytest.raises(rl.RLInferError, match=cause if isinstance(cause, str) else cause[kind]):
        check(CASES[kind])
