"""DRL with trees on many state variables: python -m benchmarks.many_variables"""

import time
import warnings
from unittest import mock

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import rlinfer as rl
from benchmarks.harness import B, main
from benchmarks.processes import QUADRANT, wide

SHOWN = ["failed", "coverage", "length", "bias", "alarm_rate", "silent_miss_rate"]


def boosted(study):
    """A nonlinear process, with no propensities given."""
    trees = HistGradientBoostingRegressor(max_iter=30, learning_rate=0.2, max_depth=3, max_bins=32)
    methods = {"DRL, boosted trees": rl.DRL(regressor=trees, folds=2)}
    yield study(wide(), "x1 > 0", 250, n=100, horizon=30, methods=methods, show=SHOWN)


def strained(study):
    """Where trees stay wrong: a state that an action slowly pushes, and a single state."""
    methods = {"DRL, a tree": rl.DRL(regressor=DecisionTreeRegressor(min_samples_leaf=30), folds=3)}
    options = {"methods": methods, "n": 100, "horizon": 30, "show": SHOWN}
    for push, gamma in ((0.2, 0.9), (0.1, 0.99), (0.2, 0.99)):
        truth = (0.3 + gamma * push / 2 / (1 - 0.95 * gamma)) / (1 - gamma)
        table = study(sluggish(push), {"always": 1}, 200, gamma=gamma, truth=truth, **options)
        yield table.assign(gamma=gamma)
    point = {"x1": 0.5, "x2": 0.5}
    yield study(B, {"quadrant": QUADRANT}, 200, reference=point, **options).assign(gamma=0.5)


def sluggish(push):
    """Always treating moves a slow state by 10 x `push`, where the data's SD is about 1."""

    def step(rng, state, action):
        slow, quick = state["slow"], state["quick"]
        following = {
            "slow": 0.95 * slow + push * (action - 0.5) + rng.normal(0, 0.3, len(slow)),
            "quick": 0.3 * quick + rng.normal(0, 0.5, len(slow)),
        }
        return following, slow + quick + 0.3 * action + rng.normal(size=len(slow))

    return rl.environments.Environment(
        lambda rng, n: {"slow": rng.normal(size=n), "quick": rng.normal(size=n)},
        step,
        [0, 1],
        lambda state: np.full((len(state["slow"]), 2), 0.5),
        name=f"a push of {push}",
    )


def seconds(work, *arguments, **options):
    start = time.process_time()
    work(*arguments, **options)
    return time.process_time() - start


def speed(_):
    """A whole fit on 15,000 rows of 33 variables, against one fit of its regressor to them."""
    warnings.simplefilter("ignore")
    data = wide(33).simulate(n=500, horizon=30, seed=0)
    rows, formula = data.dropna(), "reward ~ . | action | id | t"
    X = rows.filter(regex="^x").to_numpy()
    # A forest's time is in proportion to its trees, so a few of them show the ratio at its worst.
    for model in (HistGradientBoostingRegressor(), RandomForestRegressor(5, min_samples_leaf=5)):
        single = min(seconds(clone(model).fit, X, rows.reward) for _ in range(3))
        kind = type(model)
        for gamma in (0.5, 0.9, 0.99):
            options = {"policy": "x1 > 0", "gamma": gamma, "method": rl.DRL(regressor=model)}
            with mock.patch.object(kind, "fit", autospec=True, side_effect=kind.fit) as counted:
                whole = seconds(rl.fit, data, formula, **options)
            row = {"regressor": kind.__name__, "gamma": gamma, "fits": counted.call_count}
            yield [row | {"seconds": whole, "single fit": single, "ratio": whole / single}]


if __name__ == "__main__":
    main(__doc__, [boosted, strained, speed])
