"""What policies and passes share must change no number, and must not pile up."""

import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import rlinfer as rl
from rlinfer.basis.variables.marginals import Spline, _natural_slopes
from rlinfer.data.chunks.cache import ChunkCache, KeptArrays
from rlinfer.linalg.matrices import BlockGram, Cross
from rlinfer.linalg.span import Span
from tests.shared import QUADRANT, quiet_fit

FORMULA = "reward ~ te(x1, x2, df=4) | action | id | t"


def test_the_natural_splines_are_scipys_with_straight_tails():
    knots, x = np.array([-2, -1.9, 0, 0.001, 3.0]), np.linspace(-4, 5, 181)
    at_knots = np.vstack([np.eye(5), _natural_slopes(knots)]).T
    ours = Spline(None, tuple(knots))._interpolated(at_knots, x)
    theirs, inside = CubicSpline(knots, np.eye(5), bc_type="natural"), x.clip(-2, 3)
    expected = theirs(inside) + theirs(inside, 1) * (x - inside)[:, None]
    np.testing.assert_allclose(ours.T, expected, atol=1e-9)


@pytest.mark.parametrize(("noise", "rank"), [(1, 4), (1e-4, 4), (1e-7, 3), (0, 3)])
def test_a_span_drops_only_what_is_negligible(noise, rank):
    X = np.random.default_rng(0).normal(size=(50, 4))
    X[:, 3] = 1e6 * (X[:, 0] + noise * X[:, 3])
    basis = Span.of(X.T @ X).basis
    np.testing.assert_allclose((X @ basis).T @ (X @ basis), np.eye(rank), atol=1e-6)


@pytest.mark.parametrize("taken", [[], [1], [0, 2], [0, 1, 2]])
def test_only_the_actions_that_are_taken_need_inverting(taken):
    rng, sizes = np.random.default_rng(1), [3, 2, 4]
    G = BlockGram([X.T @ X for X in (rng.normal(size=(30, size)) for size in sizes)])
    C = rng.normal(size=(9, 9)) * np.repeat(np.isin(range(3), taken), sizes)
    inverse = (G - Cross(C, np.eye(9))).inverse
    np.testing.assert_allclose(inverse, np.linalg.inv(G.matrix - C), atol=1e-12)


@pytest.mark.parametrize("subjects", [40, 300])
def test_a_policy_has_the_same_numbers_in_any_company(scenario_b, subjects):
    data = scenario_b.simulate(subjects, 40, seed=3)
    policies = {"rule": QUADRANT, "behavior": "behavior", "never": 0, "other": "x2 < 0.3"}
    policies["soft"] = rl.epsilon_greedy("x1 > 0", 0.3)
    together = quiet_fit(data, FORMULA, policy=policies)
    for name, policy in policies.items():
        alone = quiet_fit(data, FORMULA, policy={name: policy})
        for part in ("params", "bse", "diagnostics"):
            found, expected = (getattr(each, part).loc[name] for each in (together, alone))
            np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_small_arrays_last_between_passes_and_features_do_not():
    lasting, computed = KeptArrays(10), []

    def ask(width):
        ChunkCache(lasting).recall(width, lambda: computed.append(width) or np.ones((width, 10)))

    for width in (1, 100, 1, 100):
        ask(width)
    assert computed == [1, 100, 100]
    assert pickle.loads(pickle.dumps(lasting)).get(1) is None
    for width in range(2, 21):
        ask(width)
    assert lasting.get(1) is None
    assert lasting.get(20) is not None


def test_a_model_keeps_nothing_of_its_fits_chunks(scenario_b):
    model = rl.ValueModel(scenario_b.simulate(300, 40, seed=3), FORMULA)
    tracemalloc.start()
    held = []
    for _ in range(3):
        with rl.errors.silenced():
            model.fit(QUADRANT)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[0] < 1e6


def test_a_long_subjects_features_are_computed_once(monkeypatch, scenario_b):
    table = scenario_b.simulate(1_000, 30, seed=0).dropna()
    table = table.assign(t=np.arange(len(table)), id=1 * (np.arange(len(table)) >= 1_000))
    sizes = []
    evaluate = Spline.evaluate

    def counting(spline, states):
        sizes.append(len(states))
        return evaluate(spline, states)

    monkeypatch.setattr(Spline, "evaluate", counting)
    quiet_fit(table, "reward ~ s(x1, df=4) | action | id | t", policy=[0, 1], absorb="id")
    assert sizes.count(29_000) == 1


def test_an_owners_array_outlasts_all_others_and_goes_with_its_owner():
    class Owner:
        pass

    kept = KeptArrays(10)
    owner = Owner()
    array = weakref.ref(ChunkCache(kept).recall_for(owner, "h", lambda: np.ones(10)))
    for key in range(500):
        kept.offer(key, np.zeros(10))
    assert kept.get(0) is None
    assert ChunkCache(kept).recall_for(owner, "h", list) is array()
    del owner
    assert array() is None
