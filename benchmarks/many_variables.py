"""DRL with trees on many state variables: python -m benchmarks.many_variables"""

import time
import warnings
from unittest import mock

from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

import rlinfer as rl
from benchmarks.harness import main
from benchmarks.processes import wide


def boosted(study):
    """A nonlinear process, with no propensities given."""
    trees = HistGradientBoostingRegressor(max_iter=30, learning_rate=0.2, max_depth=3, max_bins=32)
    methods = {"DRL, boosted trees": rl.DRL(regressor=trees, folds=2)}
    yield study(wide(), "x1 > 0", 250, n=100, horizon=30, methods=methods)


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
    main(__doc__, [boosted, speed])
