"""What may not move the learned optimum: python -m benchmarks.steadiness

The parts `seeds` and `names` need the public data sets.
"""

import warnings

import numpy as np
import pandas as pd

import rlinfer as rl
from benchmarks.harness import main
from benchmarks.real_panels import heartsteps, opioid_trial

NOISY = "y ~ " + " + ".join(f"x{number}" for number in range(8)) + " | a"
ADVANTAGES = {
    "constant": lambda table: 0.15 + 0 * table.x1,
    "one moderator": lambda table: 0.15 + 0.3 * table.x1,
    "an interaction": lambda table: 0.3 * table.x1 * table.x2,
}


def _optimum(model, seed=0):
    results = model.fit(["optimal", "behavior"], seed=seed, checks=False)
    gain = results.compare("optimal", "behavior")
    return results.params["optimal"], results.bse["optimal"], gain.estimate, gain.std_error


def seeds(study):
    """Over 20 seeds, in mean standard errors: the standard deviation and range of the estimate."""
    for trial in (heartsteps, opioid_trial):
        table, formula, layout = next(trial())
        model = rl.ValueModel(table, formula, **layout)
        runs = np.array([_optimum(model, seed) for seed in range(study.replications or 20)])
        for name, (estimates, errors) in (("value", runs.T[:2]), ("gain", runs.T[2:])):
            row = {"table": trial.__name__, "of": name}
            row |= {"mean": estimates.mean(), "std err": errors.mean()}
            row["sd"] = estimates.std(ddof=1) / errors.mean()
            yield [row | {"range": np.ptp(estimates) / errors.mean()}]


def names(_):
    """The largest change in the value, the gain or their errors, with new ids and shuffled rows."""
    for trial, key in ((heartsteps, "user"), (opioid_trial, "who")):
        table, formula, layout = next(trial())
        codes, ids = pd.factorize(table[key])
        new = np.random.default_rng(0).permutation(len(ids))[codes]
        renamed = table.assign(**{key: [f"P{each}" for each in new]}).sample(frac=1, random_state=0)
        before, after = (_optimum(rl.ValueModel(t, formula, **layout)) for t in (table, renamed))
        yield [{"table": trial.__name__, "change": f"{abs(np.subtract(before, after)).max():.0e}"}]


def _decisions(advantage, seed, size=3_000):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(size, 8))).add_prefix("x")
    table["a"] = rng.integers(2, size=size)
    return table.assign(y=table.a * advantage(table) + 0.5 * table.x0 + rng.normal(size=size))


def noise(study):
    """Eight variables and 3,000 single decisions: the true gain over never acting, in 20 tables."""
    learners = {"default": "double_fqi", "not shrunk": rl.DoubleFQI(shrink=False)}
    for name, advantage in ADVANTAGES.items():
        new = _decisions(advantage, 10_000, 20_000)
        gains = advantage(new)
        row = {"advantage": name, "best": gains.clip(lower=0).mean()}
        row["best single action"] = max(gains.mean(), 0.0)
        tables = (_decisions(advantage, seed) for seed in range(study.replications or 20))
        models = [rl.ValueModel(table, NOISY) for table in tables]
        for label, learner in learners.items():
            found = [(model.learn(learner)(new) * gains).mean() for model in models]
            row[label] = f"{np.mean(found):.3f} (lowest {min(found):.3f})"
        yield [row]


def no_advantage(study):
    """1,000 single decisions whose actions are all alike: how often the intervals miss."""
    for actions, variables in ((2, 1), (2, 6), (8, 1)):
        misses = []
        for seed in range(study.replications or 400):
            rng = np.random.default_rng(seed)
            table = pd.DataFrame(rng.normal(size=(1_000, variables))).add_prefix("x")
            table = table.assign(a=rng.integers(actions, size=1_000), y=rng.normal(size=1_000))
            results = rl.fit(table, "y ~ . | a", policy=["optimal", "behavior"], checks=False)
            low, high = results.conf_int().loc["optimal"]
            gain = results.compare("optimal", "behavior")
            misses.append([not low <= 0 <= high, gain.conf_low > 0, not gain.conf_high >= 0])
        value, above, below = np.mean(misses, axis=0)
        row = {"actions": actions, "variables": variables, "value": value}
        yield [row | {"gain, too high": above, "gain, too low": below}]


if __name__ == "__main__":
    warnings.simplefilter("ignore", rl.RLInferWarning)
    main(__doc__, [seeds, names, noise, no_advantage])
