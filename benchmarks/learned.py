"""The value of a learned policy: python -m benchmarks.learned"""

import time
import warnings
from functools import partial
from unittest.mock import patch

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

import rlinfer as rl
from benchmarks.harness import NORMAL, B, D, main
from benchmarks.panel_processes import bus
from benchmarks.processes import clinic, shop


def regular(study):
    """Coverage of the optimal value in B."""
    for n, horizon in [(50, 60), (100, 120), (6, 400), (25, 30)]:
        yield study(B, "optimal", 1_000 if n >= 50 else 500, n=n, horizon=horizon, reference=NORMAL)


def _naive(table):
    learned = rl.ValueModel(table, D.formula).learn()
    policies = {"optimal": learned, "behavior": "behavior"}
    return rl.fit(table, D.formula, policy=policies, reference=NORMAL, checks=False)


def non_regular(study):
    """Scenario D, where every policy is optimal, beside evaluation on the training data."""
    methods = {"default": "sieve", "naive": _naive}
    yield study(
        D, "optimal", 500, n=50, horizon=60, versus="behavior", reference=NORMAL, methods=methods
    )


def on_policy(study):
    """Four batches of 50 subjects by 15 decisions, all but the first collected 0.1-greedily."""
    for env in (B, D):

        def collect(first, env=env):
            # The first batch is the study's own table, and it seeds the rest.
            rng = np.random.default_rng(first.x1.to_numpy().view(np.uint64)[0])
            online = rl.OnlineEvaluation(env.formula, env.actions, reference=NORMAL)
            online.update(first)
            for _ in range(3):
                online.update(env.simulate(50, 15, online.probabilities, rng))
            return online.results(checks=False)

        yield study(
            env, "optimal", 500, n=50, horizon=15, reference=NORMAL, methods={"online": collect}
        )


def thirds(study):
    """A large table's thirds beside halves, in miniature: each learner reads 1,000 rows."""
    for env, count in ((B, 150), (D, 300)):
        for name, most in (("thirds", 1_000), ("halves", 10**9)):
            fit = partial(_in_miniature, env, most)
            size = {"n": 80, "horizon": 40}
            table = study(env, "optimal", count, reference=NORMAL, methods={name: fit}, **size)
            # How far the seed moves the estimate, in standard errors.
            tables = (env.simulate(**size, seed=seed) for seed in range(20))
            pairs = [(fit(each, seed=1), fit(each, seed=2)) for each in tables]
            moves = [(one.params - other.params).item() / one.bse.item() for one, other in pairs]
            yield table.assign(seed_sd=np.sqrt(np.mean(np.square(moves)) / 2))


def _in_miniature(env, most_for_thirds, table, seed=0):
    with (
        patch("rlinfer.learners.training.MAX_ROWS", 1_000),
        patch("rlinfer.estimators.save.rotation.MAX_ROWS", most_for_thirds),
    ):
        options = {"reference": NORMAL, "checks": False, "seed": seed}
        return rl.fit(table, env.formula, policy="optimal", **options)


def regret(_):
    """The optimal value less each learner's in B: the mean over 8 tables, and its error."""
    trees = ExtraTreesRegressor(20, min_samples_leaf=20)
    learners = {"FQI": "fqi", "double FQI": "double_fqi", "not shrunk": rl.DoubleFQI(shrink=False)}
    learners |= {"GGQ": "ggq", "FQI, trees": rl.FQI(trees)}
    best = B.value("optimal")
    for n in (10, 40, 160):
        models = [rl.ValueModel(B.simulate(n, 50, seed=seed), B.formula) for seed in range(8)]
        for name, learner in learners.items():
            regrets = [best - B.value(model.learn(learner)) for model in models]
            error = np.std(regrets, ddof=1) / np.sqrt(len(regrets))
            yield [{"learner": name, "N": 50 * n, "regret": np.mean(regrets), "error": error}]


def discounts(_):
    """The default learner's mean CPU seconds over 8 tables, and how many did not converge."""
    ends = {"terminal": "terminal"}
    for env, size, layout in [(B, (100, 50), {}), (bus(), (92, 90), {})] + [
        (process(), (400, 25), ends) for process in (clinic, shop)
    ]:
        tables = (env.simulate(*size, seed=seed) for seed in range(8))
        models = [rl.ValueModel(table, env.formula, **layout) for table in tables]
        for gamma in (0.5, 0.99, 0.999, 0.9999):
            with warnings.catch_warnings(record=True) as raised:
                warnings.simplefilter("always")
                start = time.process_time()
                for model in models:
                    model.learn(gamma=gamma, absorb=None)
                seconds = (time.process_time() - start) / len(models)
            failed = sum("converge" in str(item.message) for item in raised)
            yield [{"process": env.name, "gamma": gamma, "seconds": seconds, "failed": failed}]


if __name__ == "__main__":
    main(__doc__, [regular, non_regular, on_policy, thirds, regret, discounts])
