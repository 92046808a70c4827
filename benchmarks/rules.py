"""Trees, linear rules and budgets: python -m benchmarks.rules"""

import time
import warnings
from functools import partial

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


def optimum(shape, budget=1.0):
    """x1 and x2 stay standard normal, so the best value is twice the mean advantage taken."""
    grid = norm.ppf((np.arange(2_000) + 0.5) / 2_000)
    ranked = np.sort(ADVANTAGES[shape](grid, grid[:, None]).clip(min=0), axis=None)[::-1]
    return 2 * ranked[: round(budget * len(ranked))].sum() / len(ranked)


def follow(env, probabilities):
    """Return the advantages that a rule forgoes, and the share that it treats, on 4,000 paths."""
    rng, regret, treated = np.random.default_rng(0), 0.0, 0.0
    state = env.initial(rng, 4_000)
    for step in range(10):
        share = np.asarray(probabilities(state))[:, 1]
        advantage = ADVANTAGES[env.name](state["x1"], state["x2"])
        regret += 0.5**step * (advantage.clip(min=0) - share * advantage).mean()
        treated += 0.5 ** (step + 1) * share.mean()
        state = env.step(rng, state, rng.random(4_000) < share)[0]
    return regret, treated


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
    """The optimal value less the learned rule's, and its terms: means over 20 tables."""
    learners = {"tree": rl.Tree(), "linear": rl.LinearRule(), "double FQI": "double_fqi"}
    for env in map(process, ADVANTAGES):
        for n in (40, 160, 640):
            row = {"process": env.name, "optimum": optimum(env.name), "N": 25 * n}
            tables = (env.simulate(n, 25, seed=seed) for seed in range(study.replications or 20))
            models = [rl.ValueModel(table, env.formula) for table in tables]
            rules = {name: [m.learn(learner) for m in models] for name, learner in learners.items()}
            for name, each in rules.items():
                found = pd.Series(follow(env, rule.probabilities)[0] for rule in each)
                row[name] = f"{found.mean():.3f} ({found.sem():.3f})"
            questions = np.mean([rule.expression.count(" if ") for rule in rules["tree"]])
            yield [{**row, "the tree's questions": questions}]


def coverage(study):
    """How often a tree's interval covers the value of the blocks' trees, and other values."""
    for shape in ADVANTAGES:
        env, best, seeds = process(shape), optimum(shape), range(study.replications or 500)
        runs = pd.DataFrame(_covering(env, best, seed) for seed in seeds)
        yield [{"process": shape, "runs": len(runs), **runs.mean()}]


def _covering(env, best, seed):
    policies = {"rule": rl.Optimal(rl.Tree()), "free": "optimal"}
    table = env.simulate(100, 25, seed=seed)
    results = rl.fit(table, env.formula, policy=policies | {"never": 0}, checks=False)
    rule, free = (
        weighted(results, name, lambda shares: best - follow(env, shares)[0]) for name in policies
    )
    final = best - follow(env, results.learned_policy.probabilities)[0]
    (low, high), gap = results.conf_int().loc["rule"], results.compare("rule", "free")
    # Never treating is worth 0. The difference from it is free of the first states' spread.
    gain = results.compare("rule", "never")
    return {
        "blocks' rules": low <= rule <= high,
        "final rule": low <= final <= high,
        "optimum": low <= best <= high,
        "difference from unrestricted": gap.conf_low <= rule - free <= gap.conf_high,
        "gain over never": gain.conf_low <= rule <= gain.conf_high,
        "optimum's gain": gain.conf_low <= best <= gain.conf_high,
    }


def weighted(results, name, measure):
    """Return what the interval is for: a `measure` of each block's policy, with its weight."""
    space = results._functions.sample.space

    def as_function(policy):
        return lambda states: policy.probabilities(space.read(pd.DataFrame(states), "states"))

    blocks = results._functions.block_policies[name][0].values()
    measures = [measure(as_function(policy)) for policy in blocks]
    return results.blocks.query("policy == @name").weight.to_numpy() @ np.array(measures)


def budget(study):
    """A budget of 0.3 on 20 random MDPs: true cost over the budget, and share of the best gain."""
    learners = {"FQI": "fqi", "double FQI": "double_fqi", "GGQ": "ggq"}
    learners |= {"tree": rl.Tree(depth=3), "linear": rl.LinearRule()}
    for n in (30, 100, 1_000):
        found = {name: [] for name in learners}
        for seed in range(study.replications or 20):
            mdp, moves, rewards = random_mdp(seed)
            free, best = (best_value(mdp, moves, rewards, cap)[0] for cap in (0, 0.3))
            model = rl.ValueModel(mdp.simulate(n, 20, seed=seed, noise=1), FORMULA)
            for name, learner in learners.items():
                rule = model.learn(learner, gamma=mdp.gamma, cost=COST, budget=0.3)
                value, cost = value_and_cost(mdp, moves, rule.probabilities)
                found[name].append((cost / 0.3, (value - free) / (best - free)))
        yield from ([_spending(name, 20 * n, pairs)] for name, pairs in found.items())


def budget_continuous(study):
    """The same for a budget of 0.1 on 20 tables of the kink, whose best policy treats 0.26."""
    env, learners = process("kink"), {"double FQI": "double_fqi", "tree": rl.Tree()}
    free, best = optimum("kink"), optimum("kink", 0.1)
    for n in (40, 160, 640):
        tables = (env.simulate(n, 25, seed=seed) for seed in range(study.replications or 20))
        models = [rl.ValueModel(table, env.formula) for table in tables]
        for name, learner in learners.items():
            rules = (model.learn(learner, cost="action", budget=0.1) for model in models)
            found = (follow(env, rule.probabilities) for rule in rules)
            yield [_spending(name, 25 * n, [(c / 0.1, (free - r) / best) for r, c in found])]


def budget_one_decision(study):
    """The same for a budget of 0.2 on 20 tables of single decisions, whose gain is x + 1."""
    grid = norm.ppf((np.arange(2_000) + 0.5) / 2_000)
    best = (grid[-400:] + 1).sum()
    for n in (200, 1_000, 5_000):
        found = []
        for seed in range(study.replications or 20):
            rng = np.random.default_rng(seed)
            table = pd.DataFrame({"x": rng.normal(size=n), "a": rng.integers(2, size=n)})
            table["y"] = table.a * (table.x + 1) + rng.normal(size=n)
            rule = rl.ValueModel(table, "y ~ x | a").learn(cost="a", budget=0.2)
            share = rule.probabilities({"x": grid})[1]
            found.append((share.mean() / 0.2, share @ (grid + 1) / best))
        yield [_spending("double FQI", n, found)]


def _spending(learner, size, pairs):
    costs, gains = np.transpose(pairs)
    cost = {"cost": costs.mean(), "lowest": costs.min(), "highest": costs.max()}
    cost["over 1.1"] = int((costs > 1.1).sum())
    gain = {"gain": gains.mean(), "lowest gain": gains.min()}
    return {"learner": learner, "N": size, **cost, **gain}


def budget_coverage(study):
    """Under that budget, with a new MDP each time: how often the two intervals cover."""
    runs = pd.DataFrame(map(_covering_within_budget, range(study.replications or 500)))
    yield [{"runs": len(runs), **runs.mean()}]


def _covering_within_budget(seed):
    mdp, moves, rewards = random_mdp(seed)
    table, policy = mdp.simulate(150, 20, seed=seed, noise=1), rl.Optimal(cost=COST, budget=0.3)
    results = rl.fit(table, FORMULA, policy=policy, gamma=mdp.gamma, checks=False)
    value, cost = weighted(results, "optimal", partial(value_and_cost, mdp, moves))

    def covers(fit, truth):
        low, high = fit.conf_int().iloc[0]
        return low <= truth <= high

    return {
        "blocks' value": covers(results, value),
        "blocks' cost": covers(results.outcome("cost"), cost / (1 - mdp.gamma)),
        "linear program's value": covers(results, best_value(mdp, moves, rewards, 0.3)[0]),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", rl.RLInferWarning)
    budgets = [budget, budget_continuous, budget_one_decision, budget_coverage]
    main(__doc__, [search, speed, regret, coverage, *budgets])
