"""DRL with boosted trees on 20 state variables: python -m benchmarks.many_variables"""

from sklearn.ensemble import HistGradientBoostingRegressor

import rlinfer as rl
from benchmarks.harness import main
from benchmarks.processes import wide


def boosted(study):
    """A nonlinear process, with no propensities given."""
    trees = HistGradientBoostingRegressor(max_iter=30, learning_rate=0.2, max_depth=3, max_bins=32)
    methods = {"DRL, boosted trees": rl.DRL(regressor=trees, folds=2), "sieve": "sieve"}
    yield study(wide(), "x1 > 0", 250, n=100, horizon=30, methods=methods)


if __name__ == "__main__":
    main(__doc__, [boosted])
