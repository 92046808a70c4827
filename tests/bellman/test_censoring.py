"""The three cases of imputing a censored next state, against plain least squares."""

from dataclasses import replace

import numpy as np
import pytest

import rlinfer as rl
from rlinfer.basis import build_basis
from rlinfer.bellman.censoring import ImputedValues, NextValues, _nearest, with_donors
from rlinfer.data import Sample
from rlinfer.estimators.sieve import fit_q
from rlinfer.policies.base import MarginalPolicy


def censored_study(is_weighted):
    """Return some rows, of which a fifth are censored, with a linear Q-function on them."""
    table = rl.environments.scenario("A").simulate(40, 6, seed=0)
    design = rl.ValueModel(table, "reward ~ linear(x1) | action | id | t")._design
    rows = design.sample.gather()
    censored = np.random.default_rng(0).random(len(rows)) < 0.2
    weight = 1.0 + rows.subject % 3 if is_weighted else 1.0
    following = np.where(censored, rows.current, rows.following)
    rows = replace(rows, censored=censored, following=following, gamma=0.8, weight=weight)
    sample = Sample.of(rows)
    return rows, fit_q(sample, build_basis(design.formula, sample), MarginalPolicy.of(sample))


def state_values(rows, function):
    (variable,) = rows.states.space.variables.values()
    return function(rows.states.values(variable))[:, None]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_any_value_is_imputed_by_weighted_least_squares(is_weighted):
    rows, q = censored_study(is_weighted)
    values = state_values(rows, np.sin)
    x = state_values(rows, np.asarray)[rows.current, 0]
    X = np.column_stack([np.ones(len(x)), x, rows.action, rows.action * x, rows.reward])
    targets = 0.8 * values[rows.following, 0]
    root = np.sqrt(rows.weight * ~rows.censored)
    slopes = np.linalg.lstsq(root[:, None] * X, root * targets, rcond=None)[0]

    found = NextValues.of(rows, lambda: q).ahead(values)[:, 0]
    np.testing.assert_allclose(found, np.where(rows.censored, X @ slopes, targets), atol=1e-10)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_imputing_the_features_of_a_linear_value_is_imputing_the_value(is_weighted):
    rows, q = censored_study(is_weighted)
    of_values = NextValues.of(rows, lambda: q).ahead(q.values(rows.states)[:, None])
    np.testing.assert_allclose(q.ahead(rows) @ q.beta, of_values[:, 0], atol=1e-10)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_onward_weights_give_the_same_sum_from_the_observed_states(is_weighted):
    rows, q = censored_study(is_weighted)
    rng = np.random.default_rng(1)
    imputed = ImputedValues(rows, q, chances=rng.uniform(0.5, 1, len(rows)))
    values = state_values(rows, np.sin)
    w = rng.normal(size=(len(rows), 1))
    total = np.sum(imputed.onward(w) * values[rows.following])
    assert total == pytest.approx(np.sum(w * imputed.ahead(values)))


def test_a_donor_is_an_observed_row_with_the_same_action():
    rows, _ = censored_study(is_weighted=False)
    lent = with_donors(rows, seed=0)
    before = state_values(rows, np.asarray)[rows.following, 0]
    after = state_values(lent, np.asarray)[lent.following, 0]
    assert lent.has_next.all()
    np.testing.assert_array_equal(after[rows.has_next], before[rows.has_next])
    for action in (0, 1):
        own = rows.action == action
        assert np.isin(after[own & rows.censored], before[own & rows.has_next]).all()


@pytest.mark.parametrize("dimensions", [3, 40])
def test_the_nearest_neighbours_are_those_of_all_the_distances(dimensions):
    among, points = np.split(500 + np.random.default_rng(0).normal(size=(260, dimensions)), [200])
    distances = np.linalg.norm(points[:, None] - among, axis=2)
    assert _nearest(among, points).tolist() == distances.argmin(axis=1).tolist()
