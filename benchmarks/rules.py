"""Trees, linear rules and budgets: python -m benchmarks.rules"""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.stats import norm

import rlinfer as rl
from benchmarks.budget_program import COST, FORMULA, best_value, random_mdp, value_and_cost
from benchmarks.harness import main
from benchmarks.locations import OUTSIDE_DATA
from rlinfer.learners.rules.tree_search import best_tree, tree_actions

# Treating pays 0.5 more than these at once, and adds a burden that costs 0.5 later at γ = 0.5. So
# they are its long-run advantages, and a short-sighted rule would treat too many.
ADVANTAGES = {
    "jump": lambda x1, x2: np.where((x1 > 0.3) & (x2 > -0.5), 0.7, -0.3),
    "kink": lambda x1, x2: np.minimum(x1 - 0.3, x2 + 0.5),
}


def process(shape):
    """A process whose best policy is to treat where x1 > 0.3 and x2 > -0.5."""

    def initial(rng, n):
        return {name: rng.normal(size=n) for name in ("x1", "x2", "burden")}

    def step(rng, state, action):
        noise = rng.normal(size=(4, len(action)))
        later = {name: 0.5 * x + 0.75**0.5 * e for (name, x), e in zip(state.items(), noise)}  # noqa: B905
        later["burden"] += 0.5 * action
        effect = ADVANTAGES[shape](state["x1"], state["x2"]) + 0.5
        return later, state["x1"] - 1.5 * state["burden"] + action * effect + noise[3]

    return rl.environments.Environment(initial, step, name=shape)


def optimum(shape):
    """x1 and x2 stay standard normal, so the best value is twice the mean positive advantage."""
    grid = norm.ppf((np.arange(4_000) + 0.5) / 4_000)
    return 2 * ADVANTAGES[shape](grid, grid[:, None]).clip(min=0).mean()


def regret_of(env, act):
    """Add up the advantages that a rule forgoes on 4,000 simulated paths of its own."""
    rng, regret = np.random.default_rng(0), 0.0
    state = env.initial(rng, 4_000)
    for step in range(9):
        action, advantage = act(state), ADVANTAGES[env.name](state["x1"], state["x2"])
        regret += 0.5**step * (advantage.clip(min=0) - action * advantage).mean()
        state = env.step(rng, state, action)[0]
    return regret


def search(_):
    """The tree search alone: policytree's example, and the CPU time on pure noise."""
    if OUTSIDE_DATA.is_dir():
        files = (OUTSIDE_DATA / "policytree" / f"data_clf_{name}.csv" for name in "XY")
        columns, scores = (pd.read_csv(file).to_numpy().T for file in files)
        actions = tree_actions(best_tree(columns, scores, 2), columns)
        yield [{"policytree's example": np.choose(actions, scores).sum()}]
    rng = np.random.default_rng(0)
    for actions in (2, 3, 5):
        start = time.process_time()
        best_tree(rng.normal(size=(10, 10_000)), rng.normal(size=(actions, 10_000)), 2)
        yield [{"actions": actions, "seconds": time.process_time() - start}]


def speed(_):
    """CPU time of whole calls on 10,000 transitions and 10 continuous variables."""
    table, rng = process("jump").simulate(400, 25, seed=0), np.random.default_rng(0)
    table = table.assign(**{f"z{n}": rng.normal(size=len(table)) for n in range(7)})
    model = rl.ValueModel(table, "reward ~ . | action | id | t")
    calls = {
        "learn a tree": lambda: model.learn(rl.Tree()),
        "learn a linear rule": lambda: model.learn(rl.LinearRule()),
        "fit a tree": lambda: model.fit(rl.Optimal(rl.Tree())),
        "fit a tree under a budget": lambda: model.fit(
            rl.Optimal(rl.Tree(), cost="action", budget=0.15)
        ),
    }
    for name, call in calls.items():
        start = time.process_time()
        call()
        yield [{"call": name, "seconds": time.process_time() - start}]


def regret(study):
    """The optimal value less the learned rule's: the mean over 20 tables, and its error."""
    learners = {"tree": rl.Tree(), "linear": rl.LinearRule(), "double FQI": "double_fqi"}
    for env in map(process, ADVANTAGES):
        for n in (40, 160, 640):
            row = {"process": env.name, "optimum": optimum(env.name), "N": 25 * n}
            tables = (env.simulate(n, 25, seed=seed) for seed in range(study.replications or 20))
            models = [rl.ValueModel(table, env.formula) for table in tables]
            for name, learner in learners.items():
                rules = (model.learn(learner) for model in models)
                found = pd.Series(regret_of(env, lambda x, f=f: f(x).to_numpy()) for f in rules)
                row[name] = f"{found.mean():.4f} ({found.sem():.4f})"
            yield [row]


def coverage(study):
    """How often the tree's interval covers: the blocks' trees, the final tree, and the optimum."""
    for env in map(process, ADVANTAGES):
        best = optimum(env.name)
        runs = pd.DataFrame(_covering(env, best, seed) for seed in range(study.replications or 500))
        yield [{"process": env.name, "replications": len(runs), **runs.mean()}]


def _covering(env, best, seed):
    policy = rl.Optimal(rl.Tree())
    results = rl.fit(env.simulate(100, 25, seed=seed), env.formula, policy=policy, checks=False)
    space, (low, high) = results._functions.sample.space, results.conf_int().iloc[0]

    def value(rule):
        read = lambda state: space.read(pd.DataFrame(state), "states")  # noqa: E731
        return best - regret_of(env, lambda state: rule.probabilities(read(state))[:, 1])

    blocks = results._functions.policies("optimal")
    truths = {
        "blocks' trees": results.blocks.weight @ np.array(list(map(value, blocks))),
        "final tree": value(results.learned_policy._policy),
        "optimum": best,
    }
    return {**{name: low <= x <= high for name, x in truths.items()}, "length": high - low}


def budget(study):
    """A budget of 0.3 on 20 random MDPs: true cost over the budget, and share of the best gain."""
    learners = {"FQI": "fqi", "double FQI": "double_fqi", "GGQ": "ggq"}
    learners |= {"tree": rl.Tree(depth=3), "linear": rl.LinearRule()}
    for n in (100, 1_000):
        found = {name: [] for name in learners}
        for seed in range(study.replications or 20):
            mdp, moves, rewards = random_mdp(seed)
            free, best = (best_value(mdp, moves, rewards, cap)[0] for cap in (0, 0.3))
            model = rl.ValueModel(mdp.simulate(n, 20, seed=seed, noise=1), FORMULA)
            for name, learner in learners.items():
                policy = rl.Optimal(learner, blocks=2, cost=COST, budget=0.3)
                rule = model.fit(policy, gamma=mdp.gamma, checks=False).learned_policy
                value, cost = value_and_cost(mdp, moves, rule)
                found[name].append((cost / 0.3, (value - free) / (best - free)))
        for name, pairs in found.items():
            costs, gains = np.transpose(pairs)
            cost = {"cost": costs.mean(), "lowest": costs.min(), "highest": costs.max()}
            gain = {"gain": gains.mean(), "lowest gain": gains.min()}
            yield [{"learner": name, "N": 20 * n, **cost, **gain}]


if __name__ == "__main__":
    warnings.simplefilter("ignore", rl.RLInferWarning)
    main(__doc__, [search, speed, regret, coverage, budget])
