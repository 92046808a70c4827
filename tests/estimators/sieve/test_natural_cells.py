"""Policies that read the natural action on a table of cells, whose matrices stay sparse."""

import numpy as np
import pandas as pd
import pytest

import rlinfer as rl
from rlinfer import limits
from tests.shared import PAPERS, quiet_fit

FORMULA = "y ~ C(s) | a | id | t"
SHIFT = "a - (a >= 2)"


def chain(cells, actions, subjects, length):
    """Every other subject's last row has the state alone, and the rest are censored."""
    rng = np.random.default_rng(0)
    s = rng.integers(0, cells, (subjects, length))
    a = rng.integers(0, actions, s.shape)
    for t in range(1, length):
        s[:, t] = np.where(rng.random(subjects) < 0.5, s[:, t], (s[:, t - 1] + a[:, t - 1]) % cells)
        a[:, t] = np.where(rng.random(subjects) < 0.7, a[:, t], a[:, t - 1])
    subject, time = np.indices(s.shape).reshape(2, -1)
    table = pd.DataFrame({"id": subject, "t": time, "s": s.ravel(), "a": 1.0 * a.ravel()})
    table["y"] = np.sin(table.s) * table.a + rng.normal(size=len(table))
    table.loc[(table.t == length - 1) & (table.id % 2 == 0), ["a", "y"]] = np.nan
    return table.assign(w=1 + table.id % 3)


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 0.8, "weights": "w", "reference": {"s": 1}, **PAPERS},
        {"horizon": 3, "ridge": 0.01, **PAPERS},
        {"horizon": "average", **PAPERS},
        {"gamma": 0.6, "absorb": ["id", "t"], "memory": 2},
    ],
    ids=str,
)
def test_a_table_gives_what_its_indicators_give_as_a_sieve(options, monkeypatch):
    table = chain(cells=4, actions=3, subjects=120, length=7)
    # A rare state lacks an action that the shift takes, so its weight has to be moved.
    table.loc[(table.t == 3) & (table.id < 20) & (table.a != 1), "s"] = 4
    policy = {"shift": rl.rule("s > 0", SHIFT, "behavior")}

    def numbers():
        results = quiet_fit(table, FORMULA, policy=policy, **options)
        overlap = results.diagnostics[["support", "effective_n", "df"]]
        return np.concatenate([results.params, results.bse, overlap.iloc[0]])

    sparse = numbers()
    monkeypatch.setattr(
        "rlinfer.estimators.sieve.equation.keeps_table", lambda policy, _: policy.is_identity
    )
    np.testing.assert_allclose(sparse, numbers(), rtol=1e-8)


def test_a_table_may_have_more_pairs_than_a_sieve_has_functions():
    cells = 1_600
    actions = 4
    assert cells * actions > limits.BASIS_FOR_ALL_ACTIONS
    # Each cell takes each action twice, and each next state shows its natural action.
    rng = np.random.default_rng(1)
    s, a = np.divmod(rng.permutation(2 * cells * actions) // 2, actions)
    table = pd.DataFrame({"id": 1, "t": range(len(s) + 1), "s": [*s, s[0]], "a": [*a, a[0]]})
    table["y"] = [*(np.sin(s) * a + rng.normal(size=len(s))), np.nan]
    options = {"gamma": 0.5, "reference": "pooled", "checks": False, **PAPERS}
    results = quiet_fit(table, FORMULA, policy=[SHIFT, "behavior"], **options)

    def iterated(here, chosen):
        """Return the mean value, by fitted value iteration on the codes of what is fitted."""
        values = np.zeros(here.max() + 1)
        for _ in range(60):
            targets = table.y[:-1] + 0.5 * values[np.roll(chosen, -1)]
            values = np.bincount(here, targets) / np.bincount(here)
        return values[chosen]

    pair = s * actions + a
    change = iterated(pair, pair - (a >= 2)) - iterated(pair, pair)
    at_states = np.append(change, change[0])
    assert results.compare(SHIFT, "behavior").estimate == pytest.approx(at_states.mean(), abs=1e-9)
