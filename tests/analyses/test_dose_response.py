"""The dose-response curve is the fit of each constant dose, and a regression where it must be."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

import rlinfer as rl
from rlinfer.analyses.dose_grid import DECILES, typical_doses
from rlinfer.errors import silenced
from tests.shared import PAPERS, quiet_fit

FORMULA = "reward ~ severity | dose | id | t"
NUMBERS = ["estimate", "std_error", "conf_low", "conf_high"]


@pytest.fixture(scope="module")
def table():
    table = rl.environments.scenario("dose").simulate(80, 12, seed=0)
    rng = np.random.default_rng(0)
    size = len(table)
    return table.assign(route=rng.choice(["oral", "drip"], size), spend=rng.gamma(4, size=size))


@pytest.fixture(scope="module")
def results(table):
    policies = {"usual": "behavior", "less": "0.9 * dose"}
    return quiet_fit(table, FORMULA, policy=policies, method="sieve")


def response(results, *arguments, **options):
    with silenced():
        return results.dose_response(*arguments, **options)


@pytest.mark.parametrize("options", [{}, {"absorb": ["id", "t"], "memory": 2, "horizon": 3}])
def test_each_row_is_what_fit_gives(table, options):
    """That holds for the doses that are flagged or withheld too."""
    doses = [0.5, 1.5, 3.5, 12]
    direct = quiet_fit(table, FORMULA, policy=["behavior", *doses], **options)
    found = response(quiet_fit(table, FORMULA, policy="0.9 * dose", **options), doses).table
    np.testing.assert_allclose(found[NUMBERS], direct.tidy()[NUMBERS][1:], rtol=1e-9)
    overlap = direct.diagnostics.reindex(columns=["beyond", "effective_n"])
    np.testing.assert_allclose(found[["beyond", "effective_n"]], overlap[1:], rtol=1e-9)
    assert found["flags"].ne("").tolist() == [False, False, True, True]
    assert np.isnan(found.estimate[12])


def test_differences_at_one_step_are_a_regressions(table):
    formula = "reward ~ 1 | poly(dose, 2) | id | t"
    results = quiet_fit(table, formula, policy="behavior", gamma=0, cov_type="HC0", **PAPERS)
    found = response(results, [0, 1, 2], versus=0.5).table
    regression = smf.ols("reward ~ dose + I(dose ** 2)", table).fit(cov_type="HC0")
    expected = regression.t_test([[0, dose - 0.5, dose**2 - 0.25] for dose in (0, 1, 2)])
    np.testing.assert_allclose(found.estimate, expected.effect, rtol=1e-8)
    np.testing.assert_allclose(found.std_error, expected.sd, rtol=1e-8)


def test_a_baseline_may_be_a_policy_of_the_fit(table, results):
    policies = {"behavior": "behavior", "less": "0.9 * dose", "c": 1}
    direct = quiet_fit(table, FORMULA, policy=policies, method="sieve")
    for versus, name in (("less", "less"), ("usual", "behavior"), ("behaviour", "behavior")):
        found = response(results, 1, versus).table.iloc[0]
        expected = dict(direct.compare("c", name))
        np.testing.assert_allclose(list(found[list(expected)]), list(expected.values()), rtol=1e-8)


def test_joint_intervals_lie_between_pointwise_and_bonferroni(results):
    def lengths(**options):
        found = response(results, [0.5, 1, 1.5, 2], "behavior", **options).table
        return found.conf_high - found.conf_low

    joint = lengths(joint=True)
    assert (lengths() < joint).all()
    assert (joint < lengths(alpha=0.05 / 4)).all()


def test_doses_that_leave_the_data_warn(results):
    results.dose_response([1])
    with pytest.warns(rl.RLInferWarning, match="dose = 12"):
        found = results.dose_response([1, 12])
    assert [row[-1] != "" for row in found.summary().tables[0].rows] == [False, True]
    labels = [text.get_text() for text in found.plot(ax=Figure().subplots()).get_legend().texts]
    assert labels == ["behavior", "no estimate"]


def test_typical_doses():
    assert typical_doses(np.array([3.0, 1, 1, 2]), DECILES) == [1, 2, 3]
    spread = np.arange(1, 1001) / 7
    assert typical_doses(spread, DECILES) == [14, 29, 43, 57, 71, 86, 100, 114, 129]
    mostly_zero = np.concatenate([np.zeros(9_000), spread])
    assert typical_doses(mostly_zero, (0.25, 0.75)) == [0, 40, 110]


def test_an_action_with_a_label(table):
    formula = "reward ~ linear(severity) | route:poly(dose, 2) | id | t"
    policies = {"drip": ("drip", 1), "oral": ("oral", 1), "base": ("oral", 2), "any": {"dose": 1}}
    direct = quiet_fit(table, formula, policy=policies)
    crossed = response(direct, [1, 2], versus=2).table
    assert crossed.index.tolist() == [(1, "drip"), (2, "drip"), (1, "oral"), (2, "oral")]
    assert crossed.estimate[1, "oral"] == pytest.approx(direct.compare("oral", "base").estimate)
    whole = response(direct, [("drip", 1)], versus=("oral", 2)).table
    assert whole.std_error.item() == pytest.approx(direct.compare("drip", "base").std_error)
    natural = response(direct, {"dose": 1})
    assert natural.table.estimate.item() == pytest.approx(direct.params["any"])
    assert "as it would have been" in str(natural)


def test_two_doses(table):
    formula = "reward ~ linear(severity) | poly(dose, 2):linear(spend) | id | t"
    direct = quiet_fit(table, formula, policy={"both": (1, 3)})
    found = response(direct, {"spend": [3, 5], "dose": [1, 2]})
    assert found.table.estimate[3, 1] == pytest.approx(direct.params["both"])
    assert found.plot(ax=Figure().subplots()).get_xlabel() == "spend"
    assert response(direct, [1, 2]).table.index.levshape == (2, 3)


def test_it_serves_outcomes_and_pickles_and_keeps_the_fits_reference(table):
    states = pd.DataFrame({"severity": [0.0, 1.0]})
    results = quiet_fit(table, FORMULA, policy=1, outcomes=["spend"], reference=states)
    states["severity"] = 2.0
    results = pickle.loads(pickle.dumps(results))
    for own in (results, results.outcome("spend")):
        assert response(own, 1).table.estimate.item() == pytest.approx(own.params.item())


def test_saved_files(results):
    """A fit's file has no rows for more doses, but the curve's own results can be saved."""
    found = response(results, [1, 2])
    for own in (found.results, results):
        file = io.BytesIO()
        own.save(file)
        loaded = rl.load(io.BytesIO(file.getvalue()))
        assert str(loaded.summary()) == str(own.summary())
    with pytest.raises(rl.RLInferError, match="needs the transitions"):
        loaded.dose_response()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"doses": []}, "makes 0 actions"),
        ({"doses": range(101)}, "takes 1 to 100"),
        ({"doses": [1, np.nan]}, "finite numbers"),
        ({"doses": "0.9 * dose"}, "a `policy` of rl.fit"),
        ({"doses": {"price": 1}}, "the action's parts are 'dose'"),
        ({"versus": "more"}, "No policy here is named"),
        ({"versus": [1, 2]}, "one policy, dose or action"),
        ({"alpha": 5}, "alpha"),
    ],
)
def test_bad_arguments(results, arguments, message):
    with pytest.raises(rl.RLInferError, match=message):
        results.dose_response(**arguments)


def test_labels_are_refused(table):
    results = quiet_fit(table, "reward ~ linear(severity) | dose > 1 | id | t", policy="behavior")
    with pytest.raises(rl.RLInferError, match="read as labels"):
        results.dose_response()
