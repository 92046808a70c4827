# %% [markdown]
# # Learning a policy without fooling yourself
#
# **I learned a rule from my data. How good is it?**
#
# ## The naive interval fails
#
# In the simulated Scenario D the action does nothing at all. Every policy has the value 0, so any
# gain that we find is false. Learn a rule, and then evaluate it on the same table.

# %%
import rlinfer as rl

null = rl.environments.scenario("D")
formula = "reward ~ x1 + x2 | action | id | t"
data = null.simulate(n=30, horizon=30, seed=0)
rule = rl.ValueModel(data, formula).learn()

# %% tags=["warns"]
naive = rl.fit(data, formula, policy=["behavior", rule])
naive.compare_all().round(3)

# %% [markdown]
# In each state the learner picked the action whose noise was luckier, and the evaluation then met
# the same noise. `rl.fit` recognises the table and warns. It cannot do that for a rule that you
# wrote by hand after looking at the data, though the bias is of the same kind.
#
# ## Sequential evaluation holds
#
# `policy="optimal"` uses sequential value evaluation (SAVE; Shi, Zhang, Lu and Song 2022). It cuts
# the table into ordered blocks. Each block evaluates the rule that was learned on the blocks
# *before* it, so no rule meets its own noise.

# %%
honest = rl.fit(data, formula, policy=["behavior", "optimal"])
honest.compare_all().round(3)

# %% [markdown]
# One table proves nothing, so repeat the study with both methods. A method can be any function
# from a table to results.


# %%
def learn_and_evaluate_on_all(table):
    model = rl.ValueModel(table, formula)
    return model.fit(policy={"optimal": model.learn(), "behavior": "behavior"}, checks=False)


study = rl.coverage_study(
    null,
    "optimal",
    versus="behavior",
    methods={"naive": learn_and_evaluate_on_all, "SAVE": "sieve"},
    n=30,
    horizon=30,
    replications=100,
    checks=False,
    progress=False,
)
study.table[["estimand", "method", "coverage", "coverage_se", "bias", "length"]].round(3)

# %%
study.plot()

# %% [markdown]
# The naive estimate is biased upwards. In the value itself, the uncertainty about the starting
# states hides much of that. In the gain over the behavior it does not, and the interval misses far
# more often than 1 time in 20. SAVE is close to the dashed line. It pays with a longer interval,
# since the first block only learns. It needs no unique best policy: here every policy is the best.
#
# ## When there is something to learn
#
# In Scenario B the action matters.

# %%
env = rl.environments.scenario("B")
data = env.simulate(n=80, horizon=60, seed=0)
results = rl.fit(data, formula, policy=["behavior", "optimal"])
print(f"the true optimum is {env.value('optimal'):.3f}")
results.plot_blocks()

# %% [markdown]
# Each block gives an estimate, and the last line combines them. It can be longer than a block's
# own interval, because it alone allows for the sampling of the starting states.
#
# The interval is for the rules that were learned along the way. They are at best optimal, so its
# lower end is also a lower bound for the optimum. The rule to use in future is the one learned on
# all the data, `results.learned_policy`:

# %%
results.plot_policy("x1", "x2")

# %% [markdown]
# The dots are observed states. Trust the boundary where they are dense. The next map shows how
# much the learned rules gain over the behavior from each state, with contours of the interval's
# half-width. At its rim the data run thin.

# %% tags=["may-warn"]
results.plot_value("x1", "x2", policy="optimal", versus="behavior")

# %% [markdown]
#
# ## On-policy evaluation
#
# If you run the study yourself, later subjects can profit from what earlier ones taught. Each
# batch follows the rule learned so far, with a random action a share ε of the time, and then serves
# as that rule's block. In a real study you would call `act` and `update`; `run` does it for a
# simulator.

# %%
online = rl.OnlineEvaluation(formula, epsilon=0.2, seed=0)
history = online.run(env, batches=6, n=25, horizon=30, progress=False)
rl.reports.forest_plot(
    history, "batch", reference=env.value("optimal"), xlabel="value of the learned policies"
)

# %% [markdown]
# The first batch has nothing to evaluate. After it the interval narrows, near the true optimum
# (dashed). Each line is valid for a number of batches fixed in advance; do not stop at the first
# one that you like. Meanwhile the subjects did better than under the first batch's coin:

# %%
online.data.groupby("batch number")["reward"].mean().round(2)

# %% [markdown]
# ## Exercises
#
# 1. Evaluate the rule learned in Scenario D on a *fresh* table. Is there a warning? A gain?
# 2. The blocks depend on the order of the subjects. Find the option of `rl.Optimal` that removes
#    most of that luck, and see what it costs.
#
# ### Solutions
#
# On new data a learned rule is a fixed policy like any other. There is no warning, and the false
# gain has gone.

# %%
fresh = null.simulate(n=30, horizon=30, seed=1)
rl.fit(fresh, formula, policy=["behavior", rule]).compare_all().round(3)

# %% [markdown]
# `orderings` repeats the analysis over random orders and reports medians. To stay valid it takes
# them from 97.5% intervals, so the result is a little longer.

# %%
policies = {"one order": rl.Optimal(), "five orders": rl.Optimal(orderings=5)}
rl.fit(data, formula, policy=policies).conf_int().round(3)
