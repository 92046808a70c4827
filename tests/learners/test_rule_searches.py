"""The searches for a tree and for a linear score, against brute force and outside answers."""

import numpy as np
import pandas as pd
import pytest

from rlinfer.learners.rules.linear_search import best_coefficients, linear_actions
from rlinfer.learners.rules.pruning import Pruning
from rlinfer.learners.rules.tree_search import Split, best_tree, short_number, tree_actions


def total(actions, scores):
    return scores[actions, np.arange(scores.shape[1])].sum()


def splits(tree):
    return 1 + splits(tree.low) + splits(tree.high) if isinstance(tree, Split) else 0


def brute_force(columns, scores, depth, charge=0.0):
    best = scores.sum(axis=1).max()
    for column in columns if depth else ():
        for cut in np.unique(column)[:-1]:
            sides = column <= cut, column > cut
            parts = (brute_force(columns[:, s], scores[:, s], depth - 1, charge) for s in sides)
            best = max(best, sum(parts) - charge)
    return best


@pytest.mark.parametrize("seed", range(24))
def test_the_tree_is_the_best_that_brute_force_finds(seed):
    rng = np.random.default_rng(seed)
    size, charge = rng.integers(2, 40), 1.5 * (seed % 3 == 0)
    columns = np.array([rng.normal(size=size), rng.integers(5, size=size), rng.random(size) < 0.3])
    scores = rng.normal(size=(2 + seed % 4, size)).round(seed % 2 * 8)
    for depth in (1, 2):
        tree = best_tree(columns, scores, depth, charge)
        found = total(tree_actions(tree, columns), scores) - charge * splits(tree)
        assert found == pytest.approx(brute_force(columns, scores, depth, charge))


def test_the_tree_has_the_total_that_policytree_finds(outside_data):
    columns, scores = (
        pd.read_csv(outside_data / "policytree" / f"data_clf_{name}.csv").to_numpy().T
        for name in "XY"
    )
    assert total(tree_actions(best_tree(columns, scores, 2), columns), scores) == 1083.0


def test_a_split_that_gains_nothing_is_left_out():
    columns = np.random.default_rng(0).normal(size=(3, 500))
    scores = np.array([np.zeros(500), np.where(columns[1] > 0.5, 1.0, -1.0)])
    assert best_tree(columns, scores, 3) == Split(1, 0.5, 0, 1)
    assert best_tree(columns, np.abs(scores), 2) == 1
    assert best_tree(columns[:0], scores, 2) == 0


def test_a_deeper_tree_finds_what_a_shallow_one_cannot():
    columns = np.random.default_rng(0).normal(size=(4, 400))
    wanted = (columns[:3] > -0.5).all(axis=0)
    scores = np.array([~wanted, wanted], dtype=float)
    totals = [total(tree_actions(best_tree(columns, scores, d), columns), scores) for d in (2, 3)]
    assert totals[0] < totals[1] == 400


@pytest.mark.parametrize(
    ("low", "high", "short"),
    [
        (-0.013, 0.4, 0),
        (6, 7, 6),
        (0, 1, 0),
        (139.2, 141.7, 140),
        (0.12341, 0.12362, 0.1235),
        (2e-9, 3e-9, 2e-9),
        (0.1, np.nextafter(0.1, 1), 0.1),
    ],
)
def test_a_threshold_is_the_shortest_number_in_its_gap(low, high, short):
    assert short_number(low, high) == short


def test_the_linear_score_is_near_the_best_of_a_fine_grid():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 1_000))
    scores = np.array([np.zeros(1_000), np.exp(x[0]) - 1.5 + x[1] * (x[0] > 0)])
    best = max(
        np.cumsum(scores[1, np.argsort(np.cos(angle) * x[0] + np.sin(angle) * x[1])]).max()
        for angle in np.linspace(0, 2 * np.pi, 720)
    )
    columns, allowed = x * [[1e-3], [50]] + [[7], [2_000]], np.ones((2, 1_000), dtype=bool)
    weights = best_coefficients(columns, scores, allowed, Pruning(0.1, 0))
    assert total(linear_actions(weights, columns, allowed), scores) > 0.99 * best


def test_the_linear_score_recovers_three_actions_and_drops_an_idle_variable():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(3, 2_000))
    scores = np.array([0 * columns[0], columns[0] - 0.5, columns[1] - columns[0]])
    allowed = np.array([[True] * 2_000, rng.random(2_000) < 0.7, [True] * 2_000])
    weights = best_coefficients(columns, scores, allowed, Pruning(1.0, 0))
    wanted = np.where(allowed, scores, -np.inf).argmax(axis=0)
    assert (linear_actions(weights, columns, allowed) == wanted).mean() > 0.97
    assert not weights[:, 3].any()


@pytest.mark.parametrize("actions", [2, 4])
def test_among_many_columns_with_few_values_the_tree_is_still_the_best(actions):
    rng = np.random.default_rng(actions)
    columns = rng.integers(3, size=(12, 60)).astype(float)
    scores = rng.normal(size=(actions, 60))
    tree = best_tree(columns, scores, 2, 0.5)
    found = total(tree_actions(tree, columns), scores) - 0.5 * splits(tree)
    assert found == pytest.approx(brute_force(columns, scores, 2, 0.5))


def test_among_many_numbers_a_tree_finds_a_pair_that_neither_shows_alone():
    columns = np.random.default_rng(0).normal(size=(30, 800))
    columns[3] = np.maximum(columns[3], 1.0)
    wanted = (columns[17] > 0.03) == (columns[25] > -0.06)
    scores = np.array([~wanted, wanted], dtype=float)
    assert (tree_actions(best_tree(columns, scores, 2), columns) == wanted).all()
