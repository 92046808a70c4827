"""The doses that are seen in like states, against distributions that are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from rlinfer.basis.doses.ranges import DoseRange
from rlinfer.table.build import build_design
from rlinfer.table.layout import Layout

ROWS = 6_000
POINTS = np.array([-1.2, 0.0, 1.2])


def fitted(action="continuous(d)", **columns):
    row = np.arange(len(columns["x"]))
    table = pd.DataFrame({"id": row // 30, "y": row % 7, **columns})
    design = build_design(table, f"y ~ x | {action} | id", Layout(), {})
    return DoseRange.of(design.sample, design.formula), design.space


def at_points(space, *doses):
    states = space.read(pd.DataFrame({"x": POINTS}), "states")
    return states.with_doses(np.ones((len(POINTS), 1)) * doses) if doses else states


DISTRIBUTIONS = {
    "narrow and curved": lambda x: stats.norm(3 * np.sin(1.5 * x), 0.15),
    "heteroscedastic": lambda x: stats.norm(x, np.exp(0.6 * x)),
    "log-normal": lambda x: stats.lognorm(0.7, scale=np.exp(x)),
    "gamma": lambda x: stats.gamma(2, scale=np.exp(0.4 * x)),
    "uniform": lambda x: stats.uniform(0, 3 + 2 * np.tanh(x)),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_the_bounds_leave_out_their_tails_in_every_state(name):
    """A uniform dose's tail is steep in its bound, so it takes many rows to pin down."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=8 * ROWS)
    seen, space = fitted(x=x, d=DISTRIBUTIONS[name](x).rvs(random_state=rng))
    bounds = seen.bounds(at_points(space), np.zeros(3))
    true = DISTRIBUTIONS[name](POINTS)
    assert true.cdf(bounds.low[:, 0]) == pytest.approx(0.025, abs=0.02)
    assert true.cdf(bounds.median[:, 0]) == pytest.approx(0.5, abs=0.07)
    assert true.sf(bounds.high[:, 0]) == pytest.approx(0.025, abs=0.02)


def test_zero_is_seen_only_where_it_is_given_and_the_gap_above_it_nowhere():
    rng = np.random.default_rng(1)
    x = rng.normal(size=ROWS)
    is_zero = rng.random(ROWS) < special.expit(-5 * x)
    seen, space = fitted(x=x, d=np.where(is_zero, 0, rng.uniform(4, 6, ROWS)))
    codes = np.zeros(3)
    assert seen.holds(at_points(space, 0), codes).tolist() == [True, True, False]
    assert seen.holds(at_points(space, 5), codes).tolist() == [False, True, True]
    assert not seen.holds(at_points(space, 2), codes).any()


def test_whole_doses_have_whole_bounds():
    rng = np.random.default_rng(2)
    x = rng.normal(size=ROWS)
    seen, space = fitted(x=x, d=np.rint(2 * x) + rng.integers(9, 12, ROWS))
    bounds = seen.bounds(at_points(space), np.zeros(3))
    assert [bounds.low[1, 0], bounds.median[1, 0], bounds.high[1, 0]] == [9, 10, 11]


def test_two_doses_are_seen_only_together():
    rng = np.random.default_rng(3)
    d = rng.normal(size=ROWS)
    e = d + 0.2 * rng.normal(size=ROWS)
    seen, space = fitted("d:e", x=rng.normal(size=ROWS), d=d, e=e)
    assert seen.holds(at_points(space, 1, 1), np.zeros(3)).all()
    assert not seen.holds(at_points(space, 1, -1), np.zeros(3)).any()


def test_each_label_has_its_own_doses_and_its_own_states():
    rng = np.random.default_rng(4)
    x = rng.normal(size=ROWS)
    is_b = (x > -0.5) & (rng.random(ROWS) < 0.5)
    d = np.where(is_b, rng.normal(10, 1, ROWS), 0.0)
    seen, space = fitted("d:drug", x=x, d=d, drug=np.where(is_b, "b", "a"))
    assert seen.holds(at_points(space, 0), np.zeros(3)).all()
    assert not seen.holds(at_points(space, 10), np.zeros(3)).any()
    assert seen.holds(at_points(space, 10), np.ones(3)).tolist() == [False, True, True]
